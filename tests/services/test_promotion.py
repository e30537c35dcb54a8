import time

import pytest

from evals_api.v1.results_pb2 import VERDICT_ERROR, VERDICT_FAIL, VERDICT_PASS
from evals_server.core.errors import FailedPrecondition, InvalidInput
from tests.support.gates import call, finished
from tests.support.promotion_fixtures import BUILD, COMMIT


@pytest.mark.parametrize("mode", ["off", "warn", "block"])
async def test_the_table(promoting, mode):
    p = await promoting(mode=mode)

    for number, outcome in enumerate(["warn", "pass", "fail", "error", "none", "running"]):
        build = {"instance": "shop", "commit": str(number) * 8}
        if outcome != "none":
            await p.evaluate(outcome, build)
        answer = await p.check(build)

        assert answer.allowed == (mode != "block" or outcome in ("pass", "warn")), outcome
        assert answer.HasField("evaluation") == (mode != "off" and outcome != "none"), outcome
        assert answer.offer_evaluation == (mode != "off" and outcome in ("error", "none")), outcome
        assert answer.warning == (answer.allowed and mode != "off" and outcome != "pass"), outcome


async def test_what_a_result_is_matched_by(either_database, promoting):
    p = await promoting(instances=["shop", "bank"])
    await p.evaluate("pass")
    await p.evaluate("pass", {"instance": "shop", "commit": "7654321"})
    await p.evaluate("pass", {"instance": "shop", "id": "deploy-9"})

    cases = [
        ({"commit": COMMIT[:7].upper()}, True),
        ({"commit": COMMIT[:6]}, False),
        ({"commit": COMMIT[:7] + "0"}, False),
        ({"commit": "7654321" + "f" * 33}, True),
        ({"id": "deploy-9"}, True),
        ({"id": "deploy-10"}, False),
        ({"commit": COMMIT, "instance": "bank"}, False),
        ({"commit": "0000000", "instance": "unwatched"}, True),
    ]
    for build, allowed in cases:
        assert (await p.check({"instance": "shop"} | build)).allowed == allowed, build
    with pytest.raises(InvalidInput, match="commit or an id"):
        await p.check({"instance": "shop"})


async def test_a_result_stops_counting(promoting):
    p, now = await promoting(), int(time.time())
    dated = {"instance": "shop", "commit": "2222222"}
    await p.evaluate("pass")
    await p.evaluate("pass", dated | {"deployed_at": {"seconds": now - 100}})

    assert (await p.check(BUILD | {"deployed_at": {"seconds": now - 100}})).allowed
    assert "deployed again" in (await p.check(BUILD | {"deployed_at": {"seconds": now + 100}})).message
    assert (await p.check(dated | {"deployed_at": {"seconds": now - 100}})).allowed
    assert not (await p.check(dated | {"deployed_at": {"seconds": now - 99}})).allowed
    assert (await p.check(main={"commit": "1111111aaa"})).allowed
    moved = await p.check(main={"commit": "3333333"})
    assert (moved.allowed, moved.offer_evaluation) == (False, True)


@pytest.mark.parametrize(
    ("outcomes", "verdict"),
    [
        (["fail", "warn"], VERDICT_FAIL),
        (["fail", "error", "warn"], VERDICT_ERROR),
        (["fail", "pass"], VERDICT_PASS),
        (["fail", "pass", "warn"], VERDICT_PASS),
        (["pass", "fail"], VERDICT_FAIL),
    ],
)
async def test_a_limits_only_result_never_replaces_a_fail(promoting, outcomes, verdict):
    p = await promoting()
    for outcome in outcomes:
        await p.evaluate(outcome)

    answer = await p.check()

    assert (answer.evaluation.verdict, answer.earlier_attempts) == (verdict, len(outcomes) - 1)


async def test_an_override_covers_one_deployment_and_one_result(either_database, promoting):
    p, build = await promoting(), BUILD | {"id": "deploy-1"}
    failed = await p.evaluate("fail", build)

    entry = await p.override(build)

    answer = await p.check(build)
    assert (answer.allowed, answer.warning, answer.override) == (True, True, entry)
    assert (entry.evaluation_id, entry.verdict, entry.token) == (failed.id, VERDICT_FAIL, "local")
    assert not (await p.check(BUILD | {"id": "deploy-2"})).allowed
    await p.evaluate("fail", build)
    assert not (await p.check(build)).allowed
    assert (await call(p.svc, "Gate.ListOverrides")).overrides == [entry]
    with pytest.raises(FailedPrecondition):
        await p.override(build, evaluation_id=failed.id)


async def test_an_override_while_it_runs_does_not_cover_its_later_fail(promoting):
    p = await promoting()
    running = await p.evaluate("running")
    await p.override()
    assert (await p.check()).allowed

    p.app.wrong = set(range(4))
    p.app.release.set()
    await finished(p.svc, running)

    assert not (await p.check()).allowed


@pytest.mark.parametrize("fields", [{"actor": " "}, {"reason": " \n"}, {"reason": "x" * 2001}])
async def test_an_override_needs_an_actor_and_a_reason(promoting, fields):
    with pytest.raises(InvalidInput, match=next(iter(fields))):
        await (await promoting()).override(**fields)
