"""A build that failed must not get through by being gated again in a weaker way."""

import pytest

from evals_api.v1.results_pb2 import VERDICT_FAIL, VERDICT_PASS, VERDICT_WARN
from evals_server.config.app_files import SETTINGS_PATH
from evals_server.core.errors import InvalidInput
from evals_server.jobs.retention import prune
from tests.support.gates import QuizApp, finished, gate
from tests.support.promotion_fixtures import BUILD, COMMIT
from tests.support.waiting import eventually

MAIN = {"commit": "1111111"}


def deployed(seconds_ago):
    return BUILD | {"deployed_at": {"seconds": 1_700_000_000 - seconds_ago}}


@pytest.mark.parametrize(
    ("outcome", "allowed"), [("fail", False), ("error", False), ("running", False), ("pass", True)]
)
async def test_an_older_pass_does_not_hide_a_newer_result_against_another_main(promoting, outcome, allowed):
    p = await promoting()
    await p.evaluate("pass")
    await p.evaluate(outcome, main="")

    assert (await p.check(main=MAIN)).allowed == allowed


async def test_an_override_of_no_result_does_not_come_back_when_a_later_fail_goes_stale(promoting):
    p = await promoting()
    await p.override()
    assert (await p.check(main=MAIN)).allowed
    await p.evaluate("fail")
    moved = {"commit": "2222222"}

    assert not (await p.check(main=moved)).allowed
    await p.override(main=moved)
    assert (await p.check(main=moved)).allowed


async def test_deploying_again_and_leaving_main_out_does_not_lift_a_fail(promoting):
    p = await promoting()
    await p.evaluate("fail", deployed(100))
    await p.evaluate("warn", deployed(50))

    answer = await p.check(deployed(50))

    assert (answer.allowed, "left out main" in answer.message) == (False, True)
    await p.evaluate("pass", deployed(50))
    assert (await p.check(deployed(50))).allowed
    await p.evaluate("warn", deployed(10))
    assert not (await p.check(deployed(10))).allowed


async def test_an_app_without_a_main_starts_afresh_when_it_is_deployed_again(promoting):
    p = await promoting()
    p.app.wrong = set(range(4))
    assert (await gate(p.svc, p.url, candidate=deployed(100))).verdict == VERDICT_FAIL
    await p.evaluate("warn", deployed(50))

    assert (await p.check(deployed(50))).allowed


async def test_a_limits_only_result_does_not_overtake_a_comparison_that_is_running(promoting, http_app):
    p = await promoting()
    running = await p.evaluate("running")
    quick = await gate(p.svc, await http_app(QuizApp().handler), candidate=BUILD)

    answer = await p.check()

    assert (quick.verdict, answer.allowed, answer.evaluation.id) == (VERDICT_WARN, False, running.id)


async def test_leaving_out_the_repository_does_not_lift_a_fail_of_the_apps_own_bar(served_github, promoting):
    p = await promoting()
    strict = {SETTINGS_PATH: "{scorers: [exact_match], thresholds: {exact_match: {min: 1}}}"}
    served_github.commit("acme/shop", strict, sha=COMMIT)
    failed = await p.evaluate("pass", BUILD | {"repository": "acme/shop"})
    passed = await p.evaluate("pass")

    answer = await p.check()

    assert (failed.verdict, passed.verdict) == (VERDICT_FAIL, VERDICT_PASS)
    assert (answer.allowed, answer.evaluation.id) == (False, failed.id)


async def test_a_gate_uses_every_round_when_its_twin_fails_meanwhile(promoting, http_app):
    p = await promoting()
    running = await p.evaluate("running")
    await eventually(lambda: p.app.calls)
    twin = await gate(p.svc, await http_app(QuizApp(wrong=range(4)).handler), candidate=BUILD)

    p.app.release.set()

    assert (twin.verdict, (await finished(p.svc, running)).rounds) == (VERDICT_FAIL, 5)


async def test_pruning_keeps_the_pass_that_lifted_a_fail(either_database, promoting):
    p = await promoting()
    for outcome in ("fail", "pass", "warn"):
        await p.evaluate(outcome)

    await prune(p.svc, -1)

    assert (await p.check()).allowed


async def test_a_forgotten_instance_does_not_switch_a_blocking_gate_off(promoting):
    p = await promoting(instances=["shop"])
    await p.evaluate("fail")

    with pytest.raises(InvalidInput, match=r"deployment\.instance"):
        await p.check({"commit": COMMIT})
    assert (await (await promoting(instances=["shop"], mode="warn")).check({"commit": COMMIT})).allowed
