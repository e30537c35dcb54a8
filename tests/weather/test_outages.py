"""Failed calls on either side: what is asked again, what counts, and what the result says."""

import asyncio

import pytest
from aiohttp import web

from benchmarks.weather.apps import App, Spell
from evals_api.v1.results_pb2 import VERDICT_ERROR, VERDICT_FAIL, VERDICT_PASS, VERDICT_WARN
from tests.support.gates import every_page
from tests.support.weather_fixtures import COMMIT, NEXT_COMMIT, TOLERANCE_ONLY

pytestmark = pytest.mark.slow


class Refusing(App):
    """Always fails on the rows in `refused`."""

    def __init__(self, refused, *arguments, **options):
        super().__init__(*arguments, **options)
        self.refused = set(refused)

    async def handle(self, request):
        if int((await request.json())["q"][1:]) in self.refused:
            return web.Response(status=500)
        return await super().handle(request)


@pytest.fixture
def patient(monkeypatch):
    monkeypatch.setenv("EVALS_OUTAGE_WAIT", "2")


@pytest.mark.parametrize(
    ("broken", "outage"),
    [
        pytest.param(range(88, 100), {"after": 64, "seconds": 0.6}, id="to-the-end-of-the-round"),
        pytest.param(range(12), {"seconds": 0.3}, id="from-the-first-call"),
        pytest.param(range(40, 52), {"after": 40, "calls": 12}, id="just-the-broken-rows"),
    ],
)
async def test_mains_outage_does_not_hide_broken_rows(patient, pair, broken, outage):
    p = await pair(App(broken), App(spell=Spell("down", **outage)))

    result = await p.gate()

    assert (result.verdict, result.baseline.errors, await p.allowed()) == (VERDICT_FAIL, 0, False)
    assert result.comparison.metrics[0].change == pytest.approx(-0.12)


@pytest.mark.parametrize("target", [{}, {"version_path": "/version"}], ids=["plain", "with-a-version-page"])
@pytest.mark.parametrize("after", [0, 64, 99])
async def test_a_good_build_passes_once_main_is_back(patient, pair, target, after):
    p = await pair(App(), App(spell=Spell("down", after, seconds=0.9)), target=target)

    assert ((await p.gate()).verdict, await p.allowed()) == (VERDICT_PASS, True)


@pytest.mark.parametrize(
    ("broken", "after", "verdict"),
    [
        pytest.param(range(88, 100), 64, VERDICT_ERROR, id="the-missing-rows-could-hide-a-fail"),
        pytest.param(range(12), 64, VERDICT_FAIL, id="the-answered-rows-show-a-fail"),
        pytest.param((), 64, VERDICT_WARN, id="no-answer-of-mains-could-beat-the-candidate"),
    ],
)
async def test_main_stays_down(pair, broken, after, verdict):
    p = await pair(App(broken), App(spell=Spell("down", after)))

    result = await p.gate()

    assert (result.verdict, "stayed down" in result.notes[-1]) == (verdict, True)


async def test_a_row_that_main_keeps_failing_while_it_answers_others_scores_zero(pair):
    p = await pair(App(range(8)), Refusing(range(8)))

    result = await p.gate()

    assert (result.verdict, result.comparison.metrics[0].baseline) == (VERDICT_PASS, pytest.approx(0.92))
    assert "kept failing while main answered others" in result.notes[-1]


async def test_rows_that_main_fails_are_no_gains_that_pay_for_broken_ones(pair):
    """Main's fault is over before the pauses are."""
    p = await pair(App(range(50, 62)), App(spell=Spell("down", 10, calls=12)))

    assert (await p.gate()).verdict == VERDICT_FAIL


@pytest.mark.parametrize(("after", "calls"), [(100, 24), (0, 24), (470, 20)])
async def test_only_the_candidates_calls_that_failed_count_as_failed(patient, pair, after, calls):
    p = await pair(App(spell=Spell("down", after, calls)), App(), 500, rounds=1)

    result = await p.gate()

    assert (result.verdict, result.candidate.errors) == (VERDICT_PASS, calls)


@pytest.mark.parametrize("concurrency", [128, 256])
async def test_quick_refusals_among_slow_answers_do_not_end_the_round(pair, concurrency):
    candidate, main = (Refusing(range(0, 720, 12), delay=0.5) for _ in range(2))
    p = await pair(candidate, main, 720, target={"concurrency": concurrency})

    result = await p.gate()

    assert (result.verdict, result.candidate.errors, result.baseline.errors) == (VERDICT_PASS, 60, 60)


@pytest.mark.parametrize(
    ("failing", "mains_failing", "errors", "verdict"),
    [
        pytest.param(49, 0, {}, VERDICT_FAIL, id="half-of-the-calls"),
        pytest.param(11, 0, {}, VERDICT_FAIL, id="eleven-points-above-main"),
        pytest.param(10, 0, {}, VERDICT_PASS, id="ten-points-above-main"),
        pytest.param(25, 20, {}, VERDICT_WARN, id="much-as-main"),
        pytest.param(49, 0, {"errors": {"max": "50%"}}, VERDICT_WARN, id="the-suite-sets-its-own-bar"),
    ],
)
async def test_failed_calls_fail_a_build_whose_thresholds_never_see_them(
    pair, failing, mains_failing, errors, verdict
):
    candidate, main = (Refusing(range(0, 2 * number, 2)) for number in (failing, mains_failing))
    p = await pair(candidate, main, 100, {"latency_ms": {"max": 60_000}} | errors, scorers=["latency_ms"])

    assert (await p.gate()).verdict == verdict


async def test_failed_calls_on_rows_without_an_expected_answer_fail_a_build(pair):
    rows = [{"input": f"q{n}"} | ({"expected": f"a{n}."} if n % 2 else {}) for n in range(40)]
    p = await pair(Refusing(range(0, 38, 2)), App(), dataset={"rows": rows})

    assert ((await p.gate()).verdict, await p.allowed()) == (VERDICT_FAIL, False)


async def test_a_fail_is_not_lifted_when_main_starts_to_fail_the_broken_rows(pair):
    p = await pair(App(range(12)), Refusing(()))
    assert (await p.gate(main_commit="")).verdict == VERDICT_FAIL
    p.main.refused = set(range(12))

    await p.gate(main_commit="")

    assert not await p.allowed()


async def test_a_gate_without_main_does_not_count_once_the_app_has_had_one(pair):
    p = await pair(App(), App(), 20)
    await p.gate(COMMIT)

    result = await p.gate(NEXT_COMMIT, main={})

    assert (result.verdict, await p.allowed(NEXT_COMMIT)) == (VERDICT_WARN, False)


async def test_rows_are_listed_once_and_failed_tries_only_on_request(pair):
    p = await pair(App(), App(spell=Spell("down", 5, calls=4)), 20, TOLERANCE_ONLY)
    run_id = (await p.gate()).baseline.id

    counted, everything = await asyncio.gather(
        *(
            every_page(p.svc, "Runs.ListRows", "rows", id=run_id, page_size=3, include_uncounted=flag)
            for flag in (False, True)
        )
    )

    assert [(row.position, row.round, row.error) for row in counted] == [(at, 1, "") for at in range(20)]
    assert [row for row in everything if not row.uncounted] == counted
    assert len({(row.row_id, row.attempt) for row in everything}) == len(everything) == p.main.calls
    assert sum(bool(row.error) for row in everything) == 4


async def test_the_terminal_says_in_one_line_what_was_asked_again(pair, evals):
    p = await pair(App(range(88, 100)), App(spell=Spell("down", 88, calls=12)))

    result = await p.command(evals)

    assert (result.code, "12 calls to main failed. Asking again." in result.err) == (1, True)
    assert "Note 12 of main's calls failed and were made again." in " ".join(result.out.split())
