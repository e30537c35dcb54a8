"""Main's answers are evidence that is checked, whether they are stored or fresh."""

import pytest

from benchmarks.weather.apps import SORRY, App, Spell
from evals_api.v1.results_pb2 import VERDICT_ERROR, VERDICT_FAIL, VERDICT_PASS
from tests.support.gates import every_page
from tests.support.weather_fixtures import NEXT_COMMIT, TOLERANCE_ONLY

pytestmark = pytest.mark.slow

BROKEN = range(88, 100)


async def after_a_stored_apology(pair, after=30, calls=20):
    p = await pair(App(), App(spell=Spell("sorry", after, calls)))
    assert (await p.gate()).verdict == VERDICT_PASS
    p.main.reset()
    p.candidate.wrong = set(BROKEN)
    return p


@pytest.mark.parametrize(("after", "calls"), [(30, 20), (0, 100), (88, 12), (10, 10)])
async def test_stored_apologies_do_not_lower_the_bar_for_the_next_commit(pair, after, calls):
    p = await after_a_stored_apology(pair, after, calls)

    result = await p.gate(NEXT_COMMIT)

    assert (result.verdict, await p.allowed(NEXT_COMMIT)) == (VERDICT_FAIL, False)
    assert result.comparison.metrics[0].change == pytest.approx(-0.12)


async def test_stored_answers_that_cannot_be_checked_do_not_let_a_build_pass(pair):
    p = await after_a_stored_apology(pair)
    p.main.reset(Spell("down"))

    result = await p.gate(NEXT_COMMIT)

    assert (result.verdict in (VERDICT_FAIL, VERDICT_ERROR), await p.allowed(NEXT_COMMIT)) == (True, False)


async def test_stored_answers_that_are_known_to_be_bad_do_not_count_when_a_cap_forbids_new_ones(pair):
    p = await pair(App(), App(spell=Spell("sorry", 0, 40)), rounds=1, max_calls=210)
    await p.gate()
    p.main.reset()
    p.candidate.wrong = set(BROKEN)

    assert (await p.gate(NEXT_COMMIT)).verdict == VERDICT_ERROR


@pytest.mark.parametrize(
    ("stale", "answered"),
    [
        pytest.param(4, 0, id="in-a-further-round"),
        pytest.param(2, 2, id="after-the-check"),
        pytest.param(2, 3, id="as-they-are-replaced"),
    ],
)
async def test_stale_answers_do_not_count_when_main_then_goes_down(pair, stale, answered):
    p = await pair(App(range(16, 16 + stale)), App(range(16, 16 + stale)), 20, TOLERANCE_ONLY)
    await p.gate()
    p.main.wrong, p.candidate.wrong = set(), {16, 17}
    p.main.reset(Spell("down", answered))

    assert (await p.gate(NEXT_COMMIT)).verdict == VERDICT_ERROR


@pytest.mark.parametrize("candidate_too", [False, True], ids=["main-alone", "both-sides"])
@pytest.mark.parametrize(("after", "calls"), [(30, 20), (0, 100), (88, 12)])
async def test_apologies_within_the_gate_do_not_lower_the_bar(pair, after, calls, candidate_too):
    candidate = App(BROKEN, spell=Spell("sorry", after, calls) if candidate_too else None)
    p = await pair(candidate, App(spell=Spell("sorry", after, calls)), thresholds=TOLERANCE_ONLY)

    nothing_to_compare = candidate_too and calls == 100
    assert (await p.gate()).verdict == (VERDICT_ERROR if nothing_to_compare else VERDICT_FAIL)


@pytest.mark.parametrize("after", range(0, 45, 5))
async def test_a_few_apologies_are_found_among_many_honest_mistakes(pair, after):
    mistakes = {n for n in range(50) if n % 5 > 2}
    candidate = App(mistakes | set(range(after, after + 7)))
    candidate.mistake = "It could be c{}."
    p = await pair(candidate, App(mistakes, spell=Spell("sorry", after, 5)), 50, TOLERANCE_ONLY)

    assert (await p.gate()).verdict == VERDICT_FAIL


async def test_gains_over_a_main_that_has_since_improved_do_not_offset_losses(pair):
    p = await pair(App(range(15)), App(range(15)))
    await p.gate()
    p.main.wrong, p.candidate.wrong = set(), set(BROKEN)

    assert (await p.gate(NEXT_COMMIT)).verdict == VERDICT_FAIL


async def test_real_gains_do_offset_losses(pair):
    p = await pair(App(BROKEN), App(range(15)))

    assert (await p.gate()).verdict == VERDICT_PASS


@pytest.mark.parametrize("sorry_for", [5, 20, 100])
async def test_good_stored_answers_are_not_traded_for_a_bad_moments(pair, sorry_for):
    p = await pair(App(), App())
    await p.gate()
    p.main.reset(Spell("sorry", calls=sorry_for))
    p.candidate.wrong = set(BROKEN)

    assert (await p.gate(NEXT_COMMIT)).verdict == VERDICT_FAIL


async def test_a_build_is_not_blamed_for_what_main_has_lost_too(pair):
    p = await pair(App(), App())
    await p.gate()
    p.main.wrong = p.candidate.wrong = set(BROKEN)

    assert (await p.gate(NEXT_COMMIT)).verdict == VERDICT_PASS


@pytest.mark.parametrize(("rows", "budget"), [(20, 10), (50, 10), (200, 40)])
async def test_on_a_calm_day_checking_stored_answers_costs_few_calls(pair, rows, budget):
    mistakes = range(0, rows, 2)
    p = await pair(App(mistakes), App(mistakes), rows, TOLERANCE_ONLY)
    await p.gate()
    p.main.reset()

    result = await p.gate(NEXT_COMMIT)

    assert (result.verdict, 0 < p.main.calls <= budget) == (VERDICT_PASS, True)


async def test_the_gates_of_different_builds_check_different_rows(pair):
    p = await pair(App(range(50)), App(range(50)), thresholds=TOLERANCE_ONLY)
    await p.gate()
    p.main.reset()

    for digit in "3456789":
        await p.gate(digit * 7)

    assert len(p.main.asked) > 40


async def test_a_round_that_was_thrown_away_is_named_listed_only_on_request_and_never_reused(pair):
    p = await after_a_stored_apology(pair)

    result = await p.gate(NEXT_COMMIT)

    [note] = result.notes
    assert ("did not count, because fresh answers were better" in note, "\n" in note) == (True, False)
    counted = await every_page(p.svc, "Runs.ListRows", "rows", id=result.baseline.id)
    everything = await every_page(
        p.svc, "Runs.ListRows", "rows", id=result.baseline.id, include_uncounted=True
    )
    assert len({(row.position, row.round) for row in counted}) == len(counted) == 100 * result.baseline.rounds
    assert [sum(row.answer == SORRY for row in rows) for rows in (counted, everything)] == [0, 20]
    p.main.reset()
    later = await p.gate("4444444")
    assert (later.verdict, later.baseline.metrics["contains"].mean) == (VERDICT_FAIL, 1)
    assert p.main.calls <= 20


@pytest.mark.parametrize("warm", [True, False], ids=["main-filled-it", "both-fill-it"])
@pytest.mark.parametrize("slower", ["candidate", "main"])
async def test_a_cache_that_both_sides_share_never_lets_a_worse_build_pass(pair, warm, slower):
    p = await pair(App(range(20), delay=0.01 * (slower == "candidate")), App(delay=0.01 * (slower == "main")))
    p.main.cache = p.candidate.cache = {n: f"It is a{n}." for n in range(100) if warm}

    result = await p.gate()

    assert result.verdict in (VERDICT_FAIL, VERDICT_ERROR)
    assert not warm or "came from a cache" in result.reasons[0].message


async def test_a_cached_reply_is_no_new_answer_in_a_later_round(pair):
    p = await pair(App({0}), App(), 30)
    p.candidate.cache = {}

    result = await p.gate()

    assert (result.verdict, result.rounds) == (VERDICT_PASS, 2)
    assert result.candidate.metrics["contains"].scored == 30


async def test_on_a_calm_day_a_steady_apps_fail_costs_main_few_calls_beyond_its_rounds(pair):
    p = await pair(App(range(5)), App(), 50, TOLERANCE_ONLY)

    result = await p.gate()

    assert (result.verdict, p.main.calls - 50 * result.rounds <= 10) == (VERDICT_FAIL, True)


async def test_a_pass_does_not_rest_on_stored_answers_that_main_bettered_before_it_went_down(pair):
    p = await pair(App(range(3)), App(range(3)), 20, TOLERANCE_ONLY, target={"concurrency": 1})
    await p.gate()
    p.main.wrong, p.candidate.wrong = set(), {15, 16}
    p.main.reset(Spell("down", 3))

    assert (await p.gate(NEXT_COMMIT)).verdict == VERDICT_ERROR
