import pytest

from tests.support.rollouts import Canary
from tests.support.serving import serve_quiz, token_for
from tests.support.waiting import eventually


@pytest.fixture
def canary_of(http_client):
    async def start(quiz, **metadata):
        token = await token_for(quiz.server, "gate", instances=["support-bot"])
        ours = {"token": token, "candidate": quiz.url, "main": quiz.main_url}
        return Canary(http_client(quiz.server, ""), "85d557f47b", **ours | metadata)

    return start


@pytest.mark.parametrize(
    ("wrong", "metadata", "status", "phase"),
    [
        pytest.param((), {}, "pass", "Promoting", id="a-good-build"),
        pytest.param(range(8), {}, "fail", "Failed", id="a-regression"),
        pytest.param((), {"main": ""}, "warn", "Promoting", id="a-warning"),
        pytest.param((), {"main": "", "fail_on": "warn"}, "warn", "Failed", id="a-warning-that-counts"),
    ],
)
async def test_the_canary_waits_for_the_verdict(
    serve, http_app, canary_of, rpc_client, wrong, metadata, status, phase
):
    thresholds = {"contains": {"min": 0.5, "tolerance": 0.05}}
    quiz = await serve_quiz(serve, http_app, wrong=wrong, hold_from=0, thresholds=thresholds)
    canary = await canary_of(quiz, **metadata)

    assert [await canary.tick() for _ in range(3)] == ["WaitingPromotion"] * 3
    quiz.candidate.release.set()
    await eventually(canary.ended)

    assert (canary.phase, canary.reply.json()["status"]) == (phase, status)
    [gate] = (await rpc_client(quiz.server).list_evaluations()).evaluations
    assert gate.candidate.deployment.id == "shop/support-bot@85d557f47b"


@pytest.mark.parametrize(
    ("metadata", "phase"),
    [
        pytest.param({}, "WaitingPromotion", id="wait"),
        pytest.param({"on_error": "rollback"}, "Failed", id="undo"),
    ],
)
@pytest.mark.slow
async def test_an_error_is_tried_three_more_times_and_never_promotes(
    serve, http_app, canary_of, rpc_client, metadata, phase
):
    quiz = await serve_quiz(serve, http_app)
    quiz.main.broken = set(range(10))
    canary = await canary_of(quiz, **metadata)

    async def gave_up():
        return await canary.ended() or canary.reply.json()["status"] == "error"

    await eventually(gave_up)

    assert (await canary.tick() if canary.phase != "Failed" else canary.phase) == phase
    assert len((await rpc_client(quiz.server).list_evaluations()).evaluations) == 4


async def test_the_next_release_does_not_inherit_a_pass(serve, http_app, canary_of):
    quiz = await serve_quiz(serve, http_app)
    canary = await canary_of(quiz)
    await eventually(canary.ended)
    assert canary.phase == "Promoting"

    quiz.candidate.wrong = set(range(10))
    canary.phase, canary.checksum = "Progressing", "6bc9f8d5"
    await eventually(canary.ended)

    assert canary.phase == "Failed"


@pytest.mark.parametrize("phase", ["Initialized", "Waiting", "Succeeded"])
async def test_nothing_is_asked_or_approved_while_the_canary_is_down(serve, http_app, canary_of, phase):
    quiz = await serve_quiz(serve, http_app)
    canary = await canary_of(quiz)

    assert not await canary.approves("rollback", phase)
    assert not await canary.approves("confirm-promotion", phase)
    assert "not confirm-rollout" in canary.reply.json()["message"]
    assert not quiz.server.services.tasks


async def test_a_wrong_set_up_neither_promotes_nor_rolls_back(serve, http_app, canary_of):
    quiz = await serve_quiz(serve, http_app)

    for metadata, status, advice in [
        ({"token": ""}, 401, "evals token create flagger"),
        ({"token": "PUT_THE_TOKEN_HERE"}, 401, "does not know the token"),
        ({"token": await token_for(quiz.server, "read")}, 403, "lacks the scope"),
        ({"instance": "bank"}, 403, "limited to the instances"),
        ({"candidate": ""}, 400, "NAME-canary"),
        ({"canddate": "x"}, 400, "Did you mean 'candidate'?"),
        ({"fail_on": "never"}, 400, "fail or warn"),
        ({"ready_timeout_seconds": "soon"}, 400, "ready_timeout_seconds"),
        ({"request_id": "x" * 70_000}, 413, "over the limit"),
    ]:
        canary = await canary_of(quiz, **metadata)

        assert (await canary.tick(), canary.reply.status_code) == ("WaitingPromotion", status), advice
        assert advice in canary.reply.json()["message"]
    assert quiz.candidate.calls == 0


async def test_a_flagger_that_sends_no_checksum_is_refused(serve, http_app, canary_of):
    canary = await canary_of(await serve_quiz(serve, http_app))
    canary.checksum = None

    assert await canary.tick() == "WaitingPromotion"
    assert "has no checksum" in canary.reply.json()["message"]
