"""A gate that would ask the wrong app, or check nothing, gives no pass."""

import pytest

from benchmarks.weather.apps import App
from evals_api.v1.results_pb2 import VERDICT_ERROR, VERDICT_FAIL, VERDICT_PASS
from evals_server.core.errors import EvalsError, InvalidInput
from tests.support.gates import gate
from tests.support.weather_fixtures import COMMIT, NEXT_COMMIT, TOLERANCE_ONLY, USUAL

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("build", [{"commit": COMMIT}, {"id": "deploy-7"}])
async def test_production_is_not_graded_in_the_name_of_a_build_without_an_address(pair, build):
    p = await pair(App(range(10)), App(), 10)
    await p.gate()

    with pytest.raises(InvalidInput, match="no address"):
        await gate(p.svc, "", candidate={"instance": "shop"} | build)

    assert not await p.allowed()


@pytest.mark.parametrize("address", [[], ["--candidate", ""], ["--candidate", " "]])
async def test_the_command_refuses_a_build_without_an_address(pair, evals, address):
    p = await pair(App(), App(), 10)

    result = await evals("gate", "suites.yaml", "--instance", "shop", "--commit", COMMIT, *address)

    assert (result.code, p.main.calls) == (2, 0)


@pytest.mark.parametrize(
    "spelling",
    [
        "http://localhost:{port}",
        "http://LOCALHOST:{port}/",
        "http://127.0.0.1:{port}/",
        "http://127.0.0.1:{port}/#preview",
        "http://127.0.0.1:{port}/?",
        "http://ana@127.0.0.1:{port}",
        "http://127.0.0.1:{port}/v2/..",
    ],
)
async def test_main_under_another_spelling_is_no_candidate(pair, spelling):
    p = await pair(App(), App(), 10)
    p.url = spelling.format(port=p.main_url.rpartition(":")[2])

    result = await p.gate()

    assert (result.verdict, "same call" in result.reasons[0].message) == (VERDICT_ERROR, True)


TAGGED = {
    "rows": [
        {"id": f"r{n}", "input": f"q{n}", "expected": f"a{n}.", "tags": {"critical": "true"}}
        for n in range(30)
    ]
}


@pytest.mark.parametrize("name", ["critcal=true", "critical=yes", "id=q8", "source=golden"])
async def test_a_filter_that_no_row_can_meet_is_refused(pair, evals, name):
    p = await pair(App(), App(), thresholds=USUAL | {f"contains[{name}]": {"min": 1}}, dataset=TAGGED)

    for result in (await evals("check", "suites.yaml"), await p.command(evals)):
        assert (result.code > 0, "picks no row" in " ".join((result.out + result.err).split())) == (
            True,
            True,
        )
    assert p.candidate.calls == 0


@pytest.mark.parametrize(
    ("name", "wrong", "code"), [("id=r8", 8, 1), ("id=r8", 9, 0), ("source=reviewed", 8, 0)]
)
async def test_a_filter_may_name_one_row_or_a_source_that_is_still_empty(pair, evals, name, wrong, code):
    p = await pair(App({wrong}), App(), 30, USUAL | {f"contains[{name}]": {"min": 1}})

    assert (await p.command(evals)).code == code


@pytest.mark.parametrize(
    ("thresholds", "verdict"),
    [
        pytest.param(TOLERANCE_ONLY, VERDICT_ERROR, id="a-tolerance"),
        pytest.param({"contains": {"tolerance": "5%"}}, VERDICT_ERROR, id="a-share"),
        pytest.param(
            {"contains": {"min": 0, "tolerance": 0.05}}, VERDICT_ERROR, id="a-limit-that-cannot-fail"
        ),
        pytest.param(USUAL, VERDICT_FAIL, id="a-limit"),
        pytest.param(
            {"contains": {"tolerance": 0.05, "lower_is_better": True}}, VERDICT_PASS, id="zero-is-best"
        ),
    ],
)
async def test_two_sides_that_score_zero_have_not_been_compared(pair, thresholds, verdict):
    p = await pair(App(range(10)), App(range(10)), 10, thresholds)

    assert (await p.gate()).verdict == verdict


@pytest.mark.parametrize("change", [{"commit": NEXT_COMMIT}, {"main_commit": NEXT_COMMIT}, {"main": {}}])
async def test_a_request_id_does_not_lend_its_pass_to_another_request(pair, change):
    p = await pair(App(), App(), 10)
    first = await p.gate(request_id="deploy-7")

    with pytest.raises(EvalsError, match="request_id"):
        await p.gate(request_id="deploy-7", **change)

    assert (await p.gate(request_id="deploy-7")).id == first.id
