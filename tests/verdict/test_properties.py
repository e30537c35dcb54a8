"""What must hold of the verdict on any scores."""

import json
import math
from itertools import product

from hypothesis import given
from hypothesis import strategies as st

from evals_api.v1.results_pb2 import VERDICT_ERROR, VERDICT_FAIL, VERDICT_PASS, VERDICT_WARN
from evals_server.core.wire import to_json
from evals_server.verdict.decision import assess, decide
from evals_server.verdict.stopping import next_round
from evals_server.verdict.thresholds import merge_thresholds
from tests.support.boards import ABSENT, DOWN, ERR, METRICS, SKIP, board, limits, result, tagged_rows

VALUES = st.sampled_from([0.0, 0.1, 0.5, 0.7, 1.0])
CELLS = st.one_of(VALUES, VALUES, st.sampled_from([SKIP, ERR, DOWN, ABSENT]))
ODD_NUMBERS = st.floats() | st.sampled_from([5e-324, 1e-160, 1e-80, 1e59, -1e59])
TOLERANCES = st.sampled_from([0, 0.05, 0.3, "10%", "50%"])
NAMES = st.sampled_from(["score", "score", "score.p50", "score[area=0]", "score[area=1]", "other"])
UPWARD = st.fixed_dictionaries({}, optional={"min": VALUES, "tolerance": TOLERANCES}).filter(bool)
ANY_WAY = st.fixed_dictionaries(
    {}, optional={"min": VALUES, "max": VALUES, "tolerance": TOLERANCES, "lower_is_better": st.booleans()}
).filter(lambda written: written.keys() - {"lower_is_better"})


def thresholds_of(kind, names=NAMES):
    return st.dictionaries(names, kind, min_size=1, max_size=3).map(limits)


@st.composite
def sides(draw, cells=CELLS, most_rounds=3, most_rows=6):
    """The candidate's rounds and main's."""
    rows, rounds = draw(st.integers(1, most_rows)), draw(st.integers(1, most_rounds))
    side = st.lists(st.lists(cells, min_size=rows, max_size=rows), min_size=rounds, max_size=rounds)
    return draw(side), draw(side)


def boards(*each):
    return [board(*rounds, rows=tagged_rows(len(rounds[0]))) for rounds in each]


def outcomes(each, thresholds):
    checks = assess(*boards(*each), thresholds, gate=True).checks
    return {(check.name, check.kind): check.verdict for check in checks}


@given(sides(CELLS | ODD_NUMBERS), thresholds_of(ANY_WAY))
def test_any_scores_give_a_verdict_with_its_reason_and_only_finite_figures(each, thresholds):
    decision = decide(*boards(*each), thresholds, gate=True)
    next_round(*boards(*each), thresholds, limit=5, failed_before=False)

    text = json.dumps(to_json(decision.comparison))
    assert "NaN" not in text
    assert "Infinity" not in text
    assert decision.verdict == (decision.reasons[0].verdict if decision.reasons else VERDICT_PASS)
    for metric in decision.comparison.metrics:
        assert not metric.HasField("change_low") or metric.change_low <= metric.change <= metric.change_high


@given(sides(), thresholds_of(ANY_WAY), st.randoms(use_true_random=False))
def test_the_order_in_which_answers_arrive_changes_nothing(each, thresholds, random):
    candidate, main = boards(*each)
    answers = [
        result(number, position, {"score": cell})
        for number, cells in enumerate(each[0], 1)
        for position, cell in enumerate(cells)
    ]
    random.shuffle(answers)
    shuffled = board([], rows=candidate.rows)
    for answer in answers:
        shuffled.add(answer)

    assert decide(shuffled, main, thresholds, gate=True) == decide(candidate, main, thresholds, gate=True)


@given(sides(VALUES | st.just(SKIP)), TOLERANCES)
def test_the_same_scores_on_both_sides_break_no_tolerance(each, tolerance):
    decision = decide(*boards(each[0], each[0]), limits({"score": {"tolerance": tolerance}}), gate=True)

    assert decision.verdict != VERDICT_FAIL
    assert (decision.comparison.lost_count, decision.comparison.gained_count) == (0, 0)


@given(sides(), thresholds_of(UPWARD), VALUES)
def test_better_scores_never_lose_a_threshold(each, thresholds, least):
    better = [[max(cell, least) if isinstance(cell, float) else cell for cell in cells] for cells in each[0]]
    best_first = [VERDICT_PASS, VERDICT_ERROR, VERDICT_FAIL]

    before, after = outcomes(each, thresholds), outcomes((better, each[1]), thresholds)

    assert before.keys() == after.keys()
    assert all(best_first.index(after[key]) <= best_first.index(before[key]) for key in before)


@given(sides(VALUES | st.sampled_from([ERR, ERR, SKIP]), 2, 2), thresholds_of(ANY_WAY))
def test_a_pass_or_a_fail_stands_whatever_the_errored_scores_were(each, thresholds):
    decided = {key: found for key, found in outcomes(each, thresholds).items() if found != VERDICT_ERROR}
    unknown = sum(cells.count(ERR) for rounds in each for cells in rounds)

    for guesses in map(iter, product((0.0, 1.0), repeat=unknown)):
        filled = [[[next(guesses) if c == ERR else c for c in cells] for cells in side] for side in each]
        assert decided.items() <= outcomes(filled, thresholds).items()


@given(sides(most_rounds=1, most_rows=12), thresholds_of(ANY_WAY), st.integers(2, 20))
def test_a_deterministic_app_never_needs_a_third_round(each, thresholds, limit):
    twice = boards(*(rounds * 2 for rounds in each))

    assert next_round(*twice, thresholds, limit=limit, failed_before=False) == ""


@given(sides(), thresholds_of(ANY_WAY), st.integers(1, 6))
def test_a_commit_that_failed_never_passes_before_the_last_round(each, thresholds, limit):
    stops = not next_round(*boards(*each), thresholds, limit=limit, failed_before=True)
    allowed = decide(*boards(*each), thresholds, gate=True).verdict in (VERDICT_PASS, VERDICT_WARN)

    assert (stops and allowed) <= (len(each[0]) >= limit)
    assert stops >= (len(each[0]) >= limit)


@given(sides(), thresholds_of(ANY_WAY), thresholds_of(ANY_WAY))
def test_no_apps_file_lets_through_what_the_floor_stops(each, floor, app):
    merged, _ = merge_thresholds(floor, app, METRICS)

    after = outcomes(each, merged)

    for key, verdict in outcomes(each, floor).items():
        assert verdict == VERDICT_PASS or after[key] in (verdict, VERDICT_FAIL)


@given(sides(VALUES))
def test_the_change_is_the_difference_of_the_pooled_means(each):
    ours, theirs = (math.fsum(map(sum, side)) / sum(map(len, side)) for side in each)

    [found] = decide(*boards(*each), {}, gate=False).comparison.metrics

    assert math.isclose(found.change, ours - theirs, abs_tol=1e-9)
