"""What a result says beside its verdict: changes, intervals, questions and breakdowns."""

import pytest

from evals_api.v1.results_pb2 import TREND_BETTER, TREND_UNCLEAR, TREND_WORSE, Run
from evals_api.v1.rows_pb2 import RowResult, Score
from evals_server.core.rows import Row
from evals_server.verdict.changes import breakdowns, describe, ranked_changes
from evals_server.verdict.decision import decide
from evals_server.verdict.estimates import Noise
from evals_server.verdict.scoreboard import percentile
from evals_server.verdict.thresholds import best_at_zero
from tests.support.boards import DOWN, SKIP, board, limits, right

PERFECT = right(20, 20)


def entry(candidate, main, name="score", metric="score"):
    sides = board(*candidate, metric=metric), board(*main, metric=metric)
    return decide(*sides, limits({name: {"tolerance": 1}}), gate=True).comparison.metrics[0]


@pytest.mark.parametrize(
    ("candidate", "main", "metric", "change", "trend"),
    [
        pytest.param([right(10, 20)], [PERFECT], "score", -0.5, TREND_WORSE, id="worse"),
        pytest.param([PERFECT], [right(10, 20)], "score", 0.5, TREND_BETTER, id="better"),
        pytest.param([PERFECT], [PERFECT], "score", 0, TREND_UNCLEAR, id="unchanged"),
        pytest.param([right(19, 20)], [PERFECT], "score", -0.05, TREND_UNCLEAR, id="one-miss-may-be-luck"),
        pytest.param([right(19, 20)] * 2, [PERFECT] * 2, "score", -0.05, TREND_WORSE, id="unless-it-repeats"),
        pytest.param([[0.1 + 0.2] * 9], [[0.3] * 9], "score", 0, TREND_UNCLEAR, id="float-error"),
        pytest.param([[0.0]], [[1.0]], "score", -1, TREND_UNCLEAR, id="one-answer-has-no-interval"),
        pytest.param([[50, 52] * 9], [[90] * 18], "latency_ms", -39, TREND_BETTER, id="faster-is-better"),
    ],
)
def test_trend(candidate, main, metric, change, trend):
    found = entry(candidate, main, metric, metric)

    assert (found.change, found.trend) == (pytest.approx(change), trend)


@pytest.mark.parametrize(
    ("candidate", "main", "written", "trend"),
    [
        pytest.param(11, 3, {"max": 5000}, TREND_UNCLEAR, id="a-few-milliseconds"),
        pytest.param(1900, 2000, {"max": 5000}, TREND_UNCLEAR, id="a-twentieth"),
        pytest.param(250, 200, {"max": 5000}, TREND_WORSE, id="a-quarter"),
        pytest.param(11, 3, {"tolerance": 5}, TREND_WORSE, id="over-a-tolerance"),
    ],
)
def test_a_trend_in_latency_needs_a_change_that_matters(candidate, main, written, trend):
    sides = (board([each] * 20, metric="latency_ms") for each in (candidate, main))

    assert decide(*sides, limits({"latency_ms": written}), gate=True).comparison.metrics[0].trend == trend


def test_an_interval_stays_within_what_the_metric_allows():
    fell, rose = entry([right(1, 4)], [right(4, 4)]), entry([right(4, 4)], [right(1, 4)])

    assert (fell.change_low, rose.change_high) == (-1, 1)


@pytest.mark.parametrize("name", ["score", "score.p95"])
def test_a_failed_call_is_in_no_figure_of_a_metric_where_lower_is_better(name):
    candidate, main, run = board([DOWN, 0.5]), board([0.5, 0.5]), Run()
    thresholds = limits({name: {"max": 0.5}})

    found = decide(candidate, main, thresholds, gate=True).comparison
    candidate.summarise(run, final=True, answered_only=best_at_zero(candidate.metrics, thresholds))

    [whole] = [figures for figures in found.metrics if figures.metric == "score"]
    assert (whole.candidate, whole.lower_is_better, found.gained_count) == (0.5, True, 0)
    assert found.breakdowns[0].candidate["score"] == 0.5
    assert (run.metrics["score"].mean, run.metrics["score"].scored, run.metrics["score"].skipped) == (
        0.5,
        1,
        1,
    )


def test_the_interval_of_one_round_is_the_paired_t_interval():
    # Student's sleep data (1908), whose paired interval is 0.70 to 2.46.
    before = [0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0]
    after = [1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4]

    found = entry([after], [before], "tokens", "tokens")

    assert (found.change_low, found.change_high) == pytest.approx((0.70, 2.46), abs=0.005)


@pytest.mark.parametrize(
    ("freedom", "t"), [(1, 12.706), (4, 2.776), (5, 2.571), (10, 2.228), (100, 1.984), (float("inf"), 1.96)]
)
def test_intervals_follow_the_t_table(freedom, t):
    assert Noise(1.0, freedom).reach() == pytest.approx(t, rel=0.01)


@pytest.mark.parametrize(("percent", "value"), [(0, 10), (50, 25), (95, 38.5), (100, 40)])
def test_percentiles_interpolate(percent, value):
    assert percentile([10, 20, 30, 40], percent) == pytest.approx(value)


@pytest.mark.parametrize(("rows", "trend"), [(20, TREND_UNCLEAR), (200, TREND_WORSE)])
def test_a_percentile_needs_enough_rows_for_a_trend(rows, trend):
    slow, fast = [500 + at for at in range(rows)], list(range(rows))

    assert entry([slow], [fast], "latency_ms.p95", "latency_ms").trend == trend


def changed(candidate, main, thresholds=None):
    found = ranked_changes(candidate, main, limits(thresholds or {}))
    return [(change.position, change.trend, change.metric) for change in found]


def test_questions_lost_come_first_and_the_largest_move_leads():
    candidate, main = board([0.9, 0.0, 1.0, 0.5, 0.6, SKIP, 1.0]), board([1.0, 1.0, 0.0, 0.5, 0.5, 1.0, DOWN])

    assert [(at, trend) for at, trend, _ in changed(candidate, main)] == [
        (1, TREND_WORSE),
        (0, TREND_WORSE),
        (2, TREND_BETTER),
        (4, TREND_BETTER),
    ]


def test_a_thresholded_metric_explains_a_question_first_and_costs_never():
    candidate = board([{"score": 0.9, "other": 1}, {"score": 1, "other": 1}, {"latency_ms": 900}])
    main = board([{"score": 1, "other": 0}, {"score": 1, "other": 0}, {"latency_ms": 9}])

    assert changed(candidate, main, {"score": {"min": 0.5}}) == [
        (0, TREND_WORSE, "score"),
        (1, TREND_BETTER, "other"),
    ]


def test_a_rise_is_a_loss_on_a_metric_with_only_a_maximum():
    assert changed(board([1.0]), board([0.0]), {"score": {"max": 0.1}}) == [(0, TREND_WORSE, "score")]


@pytest.mark.parametrize(
    ("scores", "counts", "shown"),
    [
        pytest.param([1, 0, 0, 0, 0], "main 5/5, candidate 1/5", 2, id="mostly-wrong"),
        pytest.param([1, 1, 1, 0, 1], "main 5/5, candidate 4/5", 4, id="the-one-miss-is-shown"),
        pytest.param([0.9, 0.5, 0.1], "main 1, candidate 0.5, over 3 rounds", 2, id="graded"),
    ],
)
def test_counts_and_the_answer_that_shows_the_change(scores, counts, shown):
    [change] = ranked_changes(board(*([score] for score in scores)), board(*[[1]] * len(scores)), {})

    assert (change.counts, change.candidate_round) == (counts, shown)


def test_a_change_carries_both_answers_shortened_and_the_worse_sides_reason():
    [change] = ranked_changes(board([DOWN]), board([1.0]), {})
    failed = RowResult(error="HTTP 500", scores={"score": Score(reason="no answer")}, personal=True)

    found = describe(change, failed, RowResult(answer="word " * 1000, scores={"score": Score(reason="ok")}))

    assert (found.candidate_answer, found.reason) == ("(the call failed: HTTP 500)", "no answer")
    assert found.personal
    assert len(found.baseline_answer) <= 500


def test_scores_are_broken_down_by_source_and_tag():
    rows = [
        Row("a", "?", tags={"area": "legal"}),
        Row("b", "?", tags={"area": "finance"}),
        Row("c", "?", tags={"area": "finance", "user": "ann"}, source="reviewed", personal=True),
    ]

    found = breakdowns(board([1, 1, 0], rows=rows), board([1, DOWN, 1], rows=rows))

    assert [(b.tag, b.value, b.rows, b.candidate["score"], b.baseline["score"]) for b in found] == [
        ("source", "shared", 2, 1, 1),
        ("source", "reviewed", 1, 0, 1),
        ("area", "finance", 2, 0.5, 1),
        ("area", "legal", 1, 1, 1),
    ]


@pytest.mark.parametrize("size", [20, 500])
def test_a_tag_that_differs_on_every_row_is_no_breakdown(size):
    rows = [Row(str(at), "?", tags={"ticket": str(at)}) for at in range(size)]

    assert [found.tag for found in breakdowns(board([1] * size, rows=rows), None)] == ["source"]
