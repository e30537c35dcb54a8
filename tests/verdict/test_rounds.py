import pytest

from evals_api.v1.results_pb2 import VERDICT_FAIL, VERDICT_PASS, Run
from evals_server.verdict.decision import decide
from evals_server.verdict.stopping import next_round
from tests.support.boards import DOWN, ERR, SKIP, board, limits, result, right

TOLERANCE = {"score": {"tolerance": 0.05}}
PERFECT = right(50, 50)
ODD, EVEN = [1.0, 0.0] * 25, [0.0, 1.0] * 25


def why(candidate, main, thresholds=TOLERANCE, *, metric="score", limit=5, failed_before=False):
    sides = board(*candidate, metric=metric), board(*main, metric=metric) if main else None
    return next_round(*sides, limits(thresholds), limit=limit, failed_before=failed_before)


@pytest.mark.parametrize(
    ("candidate", "main", "thresholds"),
    [
        pytest.param([ODD], [ODD], TOLERANCE, id="the-same-scores"),
        pytest.param([PERFECT], [ODD], TOLERANCE, id="clearly-better"),
        pytest.param([ODD], [PERFECT], TOLERANCE, id="clearly-worse"),
        pytest.param([right(49, 50)], None, {"score": {"min": 0.8}}, id="clearly-over-a-limit"),
        pytest.param([PERFECT], [PERFECT], {"score": {"tolerance": 0, "min": 1}}, id="at-it-without-noise"),
        pytest.param([right(48, 50)] * 2, [PERFECT] * 2, TOLERANCE, id="close-but-deterministic"),
        pytest.param([ODD], [EVEN], {"score": {"tolerance": 0.05, "min": 0.9}}, id="close-but-another-fails"),
        pytest.param([ODD], [EVEN], TOLERANCE | {"rows": {"min": 51}}, id="close-but-a-count-fails"),
        pytest.param([[DOWN] * 26 + [1.0] * 24], None, {"score": {"min": 0.5}}, id="close-but-mostly-down"),
        pytest.param([[ERR] * 50], [PERFECT], TOLERANCE, id="nothing-scored"),
        pytest.param([ODD], None, {"score.p50": {"min": 0.5}}, id="a-percentile"),
        pytest.param([[DOWN] + [1.0] * 49], None, {"errors": {"max": 1}}, id="a-count"),
        pytest.param([ODD] * 4 + [EVEN], [EVEN] * 4 + [ODD], TOLERANCE, id="the-limit-is-reached"),
    ],
)
def test_it_stops(candidate, main, thresholds):
    assert why(candidate, main, thresholds) == ""


@pytest.mark.parametrize(
    ("candidate", "main", "thresholds", "words"),
    [
        pytest.param([right(48, 50)], [PERFECT], TOLERANCE, "0.01 inside its tolerance of 0.05", id="inside"),
        pytest.param([right(47, 50)], [PERFECT], TOLERANCE, "0.01 outside", id="outside"),
        pytest.param([ODD], None, {"score": {"min": 0.5}}, "exactly at its minimum of 0.5", id="at-a-limit"),
        pytest.param([ODD], [EVEN], TOLERANCE, "move it by about 0.14", id="equal-means-other-rows"),
        pytest.param([ODD, EVEN], [EVEN, ODD], TOLERANCE, "move it by about 0.1.", id="each-rows-variance"),
    ],
)
def test_a_close_call_earns_a_round_and_says_why(candidate, main, thresholds, words):
    assert words in why(candidate, main, thresholds)


@pytest.mark.parametrize(("metric", "again"), [("latency_ms", False), ("tokens", True)])
def test_of_the_costs_latency_earns_no_round(metric, again):
    assert bool(why([[100, 900] * 10], None, {metric: {"max": 501}}, metric=metric)) == again


def test_the_bar_falls_when_few_rounds_are_left_to_overturn_the_result():
    candidate, main = [ODD, EVEN], [EVEN, ODD]
    within_1_2_errors = {"score": {"tolerance": 0.12}}

    assert why(candidate, main, within_1_2_errors, limit=5)
    assert not why(candidate, main, within_1_2_errors, limit=3)


def test_a_commit_that_failed_cannot_pass_early_but_can_fail_early():
    assert "failed before" in why([PERFECT] * 4, [PERFECT] * 4, failed_before=True)
    assert not why([PERFECT] * 5, [PERFECT] * 5, failed_before=True)
    assert not why([ODD], [PERFECT], failed_before=True)


@pytest.mark.parametrize(("last", "verdict"), [(45, VERDICT_PASS), (44, VERDICT_FAIL)])
def test_the_table_is_applied_to_the_pooled_means_and_a_close_call_is_told(last, verdict):
    sides = board(PERFECT, right(last, 50)), board(PERFECT, PERFECT)

    decision = decide(*sides, limits(TOLERANCE), gate=True)

    assert decision.verdict == verdict
    assert decision.comparison.metrics[0].close
    assert "close call" in decision.reasons[0].message


def test_over_several_rounds_latency_is_the_firsts_and_errors_are_averaged_up():
    def asked(*scores, ms):
        return [{"score": score, "latency_ms": SKIP if score == DOWN else ms} for score in scores]

    scores = board(asked(1, 1, 1, ms=900), asked(DOWN, SKIP, 1, ms=3), asked(ERR, 1, 1, ms=3))
    run = Run()

    scores.summarise(run, final=True)

    summary = run.metrics["score"]
    assert (run.rows, run.errors, run.metrics["latency_ms"].mean) == (3, 1, 900)
    assert (summary.scored, summary.skipped, summary.errored) == (7, 1, 1)
    assert summary.mean == pytest.approx((0.5 + 1 + 1) / 3)
    assert decide(scores, None, limits({"latency_ms": {"max": 500}}), gate=False).verdict == VERDICT_FAIL


def test_a_result_that_is_replayed_counts_once():
    scores = board([1.0, 0.0])

    scores.add(result(1, 1, {"score": 1.0}))

    assert (scores.calls(), scores.means()) == ((0, 2), {"score": 0.5})
