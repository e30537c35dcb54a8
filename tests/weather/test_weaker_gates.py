"""A gate that checks less, by a cap or by what its caller leaves out, does not let a worse build through."""

import pytest

from benchmarks.weather.apps import App, Spell
from evals_api.v1.gate_pb2 import EvaluateRequest
from evals_api.v1.results_pb2 import VERDICT_ERROR, VERDICT_FAIL, VERDICT_PASS
from evals_server.config.app_files import GOLDEN_PATH
from evals_server.core.caller import LOCAL
from evals_server.integrations.rollouts import poll
from tests.support.gates import call, finished, gate

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("cap", [200, 205, 230])
@pytest.mark.parametrize("outage", [False, True])
async def test_the_suites_cap_does_not_hide_a_bad_moment_of_main(pair, cap, outage):
    p = await pair(App(range(88, 100)), App(spell=Spell("sorry", calls=20)), max_calls=cap)
    if outage:
        p.main.spell = Spell("down", calls=1)
        p.main.knows = lambda row: p.main.asked[row] > 1 or row >= 20

    result = await p.gate()

    assert result.verdict in (VERDICT_FAIL, VERDICT_ERROR)
    assert not await p.allowed()
    assert any("cut short" in reason.message for reason in result.reasons)


@pytest.mark.parametrize("left_out", ["repository", "mains-commit"])
async def test_a_gate_that_knows_less_of_the_apps_files_lifts_no_fail(served_github, pair, left_out):
    rows = "".join(f'{{"input": "q{n}", "expected": "a{n}."}}\n' for n in range(100, 110))
    p = await pair(App(range(100, 110)), App(), 50)
    main = {"url": p.main_url, "commit": served_github.commit("acme/shop", {GOLDEN_PATH: rows})}
    build = {"instance": "shop", "repository": "acme/shop", "commit": served_github.commit("acme/shop")}
    assert (await gate(p.svc, p.url, candidate=build, main=main)).verdict == VERDICT_FAIL
    del (build if left_out == "repository" else main)["repository" if left_out == "repository" else "commit"]

    rollout = EvaluateRequest(candidate={"url": p.url} | build, main=main)
    started = await call(p.svc, "Gate.GetEvaluation", id=(await poll(p.svc, LOCAL, rollout)).evaluation_id)

    assert (await finished(p.svc, started.evaluation)).verdict == VERDICT_PASS
    assert not await p.allowed(build["commit"])
    assert (await poll(p.svc, LOCAL, rollout)).status == "error"


async def test_an_unnamed_build_at_another_address_cannot_stand_in_for_main(pair, http_app):
    p = await pair(App(range(12)), App())
    assert (await p.gate()).verdict == VERDICT_FAIL

    result = await p.gate(main={"url": await http_app(App(range(12)).handle)})

    assert (result.verdict, await p.allowed()) == (VERDICT_PASS, False)


@pytest.mark.parametrize("has_had_one", [True, False])
async def test_a_pass_needs_the_repository_of_an_app_that_has_had_one(served_github, pair, has_had_one):
    p = await pair(App(), App(), 10)
    old, new = (
        {"instance": "shop", "repository": "acme/shop", "commit": served_github.commit("acme/shop")}
        for _ in range(2)
    )
    if has_had_one:
        await gate(p.svc, p.url, candidate=old, main={"url": p.main_url})

    assert (await p.gate(new["commit"])).verdict == VERDICT_PASS
    check = await call(p.svc, "Gate.CheckPromotion", deployment=new)
    assert (check.allowed, "left out the repository" in check.message) == (not has_had_one, has_had_one)

    await gate(p.svc, p.url, candidate=new, main={"url": p.main_url})
    assert (await call(p.svc, "Gate.CheckPromotion", deployment=new)).allowed
