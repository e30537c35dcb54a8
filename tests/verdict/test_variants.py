"""Which of several variants is the best, on scores that are made up for each test."""

import random

import pytest

from benchmarks.variants import false_winners, scored
from evals_api.v1.results_pb2 import TREND_BETTER, TREND_WORSE
from evals_server.verdict.thresholds import Threshold

GOOD, POOR = [1] * 30, [1] * 15 + [0] * 15


@pytest.mark.parametrize(
    ("scores", "status", "best"),
    [
        pytest.param([POOR, GOOD, POOR], "best", "b", id="clear-winner"),
        pytest.param([POOR, GOOD, GOOD], "too close", "", id="two-at-the-top"),
        pytest.param([[0] * 5, [1] * 5], "too close", "", id="five-rows-are-too-few"),
        pytest.param([[0] * 6, [1] * 6], "best", "b", id="six-rows-tell-two-variants-apart"),
        pytest.param([[0] * 6] * 5 + [[1] * 6], "too close", "", id="but-not-six-variants"),
        pytest.param([[1] * 15 + ["failed"] * 15, GOOD], "incomplete", "", id="a-rivals-outage"),
        pytest.param([[1] * 15 + ["errored"] * 15, GOOD], "incomplete", "", id="a-rivals-broken-judge"),
        pytest.param([POOR, [1] * 15 + ["errored"] * 15], "incomplete", "", id="its-own-broken-judge"),
        pytest.param([POOR, [1] * 15 + ["skipped"] * 15], "incomplete", "", id="skipping-the-hard-rows"),
        pytest.param([POOR, [*GOOD[1:], "errored"]], "best", "b", id="a-gap-that-cannot-matter"),
        pytest.param([["skipped"] * 5] * 2, "incomplete", "", id="nothing-was-scored"),
    ],
)
def test_the_outcome(scores, status, best):
    result = scored(scores)

    assert (result.wording.status, result.best) == (status, best)


def test_each_variant_is_paired_with_the_first():
    result = scored([POOR, GOOD, [0] * 30])

    first, better, worse = (variant.metrics[0] for variant in result.variants)
    assert (first.mean, round(first.low, 3), round(first.high, 3)) == (0.5, 0.332, 0.668)
    assert (better.change, better.trend, worse.change, worse.trend) == (0.5, TREND_BETTER, -0.5, TREND_WORSE)
    assert 0 < better.change_low < 0.5 < better.change_high
    assert result.wording.headline == "b is the best on score"


def test_a_threshold_says_when_lower_is_better_and_failed_calls_then_do_not_win():
    at_most = {"score": Threshold(max=0.6)}

    assert scored([POOR, GOOD], at_most).best == "a"
    assert scored([["failed"] * 30, GOOD], at_most).best == ""


def test_only_the_leaders_are_named_when_it_is_too_close():
    assert "between b and c is too small to tell" in scored([POOR, GOOD, GOOD]).wording.headline


def test_turning_a_score_into_a_gap_never_makes_a_new_winner():
    chance = random.Random(1)
    for _ in range(60):
        scores = [[int(chance.random() < skill) for _ in range(25)] for skill in (0.4, 0.9, 0.5)]
        whole = scored(scores).best
        for _ in range(3):
            chance.choice(scores)[chance.randrange(25)] = chance.choice(["failed", "errored", "skipped"])

        assert scored(scores).best in ("", whole)


@pytest.mark.slow
@pytest.mark.parametrize("variants", [2, 6])
def test_equal_variants_seldom_have_a_winner(variants):
    assert false_winners(variants, rows=60, trials=400) <= 0.05
