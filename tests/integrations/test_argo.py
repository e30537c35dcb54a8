import asyncio

import pytest

from evals_server.core.errors import Exhausted
from evals_server.integrations import rollouts
from evals_server.jobs import submit as jobs
from tests.support.network import free_port
from tests.support.rollouts import AnalysisRun, manifest
from tests.support.serving import serve_quiz, token_for
from tests.support.waiting import eventually


@pytest.fixture
def analyse(http_client):
    tokens = {}

    async def start(quiz, args=None, *, latest="5d9f", stable="77c4", **changes):
        server = quiz.server
        if not tokens:
            tokens["token"] = await token_for(server, "gate", instances=["support-bot"])
        addresses = {"evals-url": server.http_url, "canary-url": quiz.url, "stable-url": quiz.main_url}
        return AnalysisRun(
            http_client(server, ""),
            addresses | (args or {}),
            secrets={"evals-token": tokens},
            hashes={"Latest": latest, "Stable": stable},
            **changes,
        )

    return start


async def evaluations(client):
    return (await client.list_evaluations()).evaluations


@pytest.mark.parametrize(
    ("wrong", "phase", "message"),
    [
        pytest.param((), "Successful", "Every threshold is kept.", id="a-good-build"),
        pytest.param(range(8), "Failed", "contains", id="a-regression"),
    ],
)
async def test_the_analysis_waits_for_the_verdict(
    serve, http_app, analyse, rpc_client, wrong, phase, message
):
    quiz = await serve_quiz(serve, http_app, wrong=wrong, hold_from=0)
    run = await analyse(quiz)

    assert [await run.measure() for _ in range(3)] == ["Running"] * 3
    quiz.candidate.release.set()
    await eventually(run.ended)

    [gate] = await evaluations(rpc_client(quiz.server))
    assert (run.phase, run.result["evaluation_id"], gate.baseline.rows) == (phase, gate.id, 10)
    assert message in run.result["message"]


@pytest.mark.parametrize("success_limit", [pytest.param(1, id="1.8-and-later"), pytest.param(0, id="older")])
async def test_running_out_of_time_is_never_a_success(serve, http_app, analyse, success_limit):
    [metric] = manifest("argo/analysis-template.yaml")["spec"]["metrics"]
    shortened = {"count": 4, "inconclusiveLimit": metric["inconclusiveLimit"] - metric["count"] + 4}
    quiz = await serve_quiz(serve, http_app, hold_from=0)
    run = await analyse(quiz, consecutiveSuccessLimit=success_limit, **shortened)

    await eventually(run.ended)

    assert (run.phase, run.result["status"]) == ("Inconclusive", "pending")
    assert (
        metric["count"] * int(metric["interval"].removesuffix("s"))
        > quiz.server.services.config.suite().deadline
    )


async def test_an_error_is_tried_three_more_times_and_is_no_success(serve, http_app, analyse, rpc_client):
    quiz = await serve_quiz(serve, http_app)
    quiz.main.broken = set(range(10))
    run = await analyse(quiz)

    async def gave_up():
        return await run.measure() == "Running" and run.result["status"] == "error"

    await eventually(gave_up)

    assert (await gave_up(), run.result["attempt"]) == (True, 4)
    assert len(await evaluations(rpc_client(quiz.server))) == 4


async def test_an_error_that_passes_ends_in_the_real_verdict(serve, http_app, analyse):
    quiz = await serve_quiz(serve, http_app)
    quiz.main.broken = set(range(10))
    run = await analyse(quiz)
    await run.measure()
    await eventually(lambda: not quiz.server.services.tasks)

    quiz.main.broken = set()
    await eventually(run.ended)

    assert (run.phase, run.result["attempt"]) == ("Successful", 2)


async def test_a_cancelled_gate_is_not_started_again(serve, http_app, analyse, rpc_client):
    quiz = await serve_quiz(serve, http_app, hold_from=0)
    run = await analyse(quiz)
    await run.measure()

    await rpc_client(quiz.server).cancel_evaluation(id=run.result["evaluation_id"])

    assert (await run.measure(), run.result["status"], run.result["attempt"]) == ("Running", "error", 1)


async def test_polls_at_the_same_time_start_one_gate(either_database, serve, http_app, analyse, rpc_client):
    quiz = await serve_quiz(serve, http_app, hold_from=0)
    runs = [await analyse(quiz) for _ in range(8)]

    await asyncio.gather(*(run.measure() for run in runs))

    [gate] = await evaluations(rpc_client(quiz.server))
    assert {run.result["evaluation_id"] for run in runs} == {gate.id}


async def test_a_verdict_holds_only_for_its_release_its_main_and_a_day(serve, http_app, analyse, monkeypatch):
    quiz = await serve_quiz(serve, http_app)

    async def gate_of(*args, **hashes):
        run = await analyse(quiz, *args, **hashes)
        await eventually(run.ended)
        return run.result["evaluation_id"]

    first = await gate_of()
    assert await gate_of() == first
    others = [await gate_of(latest="0a1b"), await gate_of(stable="0a1b"), await gate_of({"request-id": "2"})]
    assert len({first, *others}) == 4

    monkeypatch.setattr(rollouts, "PASS_SECONDS", -1)
    quiz.candidate.hold_from = 0
    assert await (await analyse(quiz)).measure() == "Running"


async def test_a_full_queue_does_not_abort_the_rollout(serve, http_app, analyse, monkeypatch):
    async def full(*arguments):
        raise Exhausted("The queue is full.")

    monkeypatch.setattr(jobs, "start", full)
    run = await analyse(await serve_quiz(serve, http_app))

    assert [await run.measure() for _ in range(6)] == ["Running"] * 6
    assert run.result["message"] == "The queue is full."


@pytest.mark.parametrize(
    ("args", "advice"),
    [
        pytest.param({"token": "wrong"}, "does not know the token", id="wrong-token"),
        pytest.param({"instance": "bank"}, "limited to the instances", id="another-app"),
        pytest.param({"canary-hash": " "}, "podTemplateHashValue", id="nothing-names-the-release"),
        pytest.param({"canary-url": ""}, "candidate.url is required", id="no-address"),
    ],
)
async def test_a_wrong_set_up_ends_as_an_error(serve, http_app, analyse, args, advice):
    run = await analyse(await serve_quiz(serve, http_app), args)

    await eventually(run.ended, interval=0)

    assert run.phase == "Error"
    assert advice in run.result["message"]


async def test_a_gate_that_is_down_ends_as_an_error(serve, http_app, analyse):
    run = await analyse(await serve_quiz(serve, http_app), {"evals-url": f"http://127.0.0.1:{free_port()}"})

    await eventually(run.ended, interval=0)

    assert run.phase == "Error"
