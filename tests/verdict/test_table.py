"""Each line of the verdict table, on both sides of its edge."""

import math

import pytest

from evals_api.v1.results_pb2 import Verdict
from evals_server.core.rows import Row
from evals_server.core.wire import to_json
from evals_server.verdict.decision import decide
from evals_server.verdict.thresholds import merge_thresholds
from tests.support.boards import ABSENT, DOWN, ERR, METRICS, SKIP, board, limits, result, right

MIN, TOLERANCE = {"score": {"min": 0.8}}, {"score": {"tolerance": 0.05}}
LENIENT = {"score": {"min": 0}}
ANY_ERRORS = LENIENT | {"errors": {"max": "100%"}}
RISE = {"score": {"tolerance": 0.05, "lower_is_better": True}}
PERFECT = right(20, 20)


def case(id, candidate, main, thresholds, verdict, words="", metric="score"):
    sides = (board(candidate, metric=metric), main and board(main, metric=metric))
    return pytest.param(*sides, thresholds, verdict, words, id=id)


def timed(id, candidate, main, written, verdict, words="", name="latency_ms"):
    return case(id, candidate, main, {name: written}, verdict, words, "latency_ms")


def some(count, cell, rest=1.0, of=20):
    return [cell] * count + [rest] * (of - count)


LIMITS = [
    case("over-the-minimum", PERFECT, PERFECT, MIN, "pass"),
    case("exactly-at-the-minimum", right(16, 20), PERFECT, MIN, "pass"),
    case("at-it-but-for-float-error", [0.1, 0.7] * 5, [1] * 10, {"score": {"min": 0.4}}, "pass"),
    case("under-the-minimum", right(15, 20), PERFECT, MIN, "fail", "0.75, under the minimum of 0.8."),
    case("barely-under-reads-as-under", [0.7996] * 20, PERFECT, MIN, "fail", "0.7996, under"),
    case("main-breaks-it-too", right(5, 20), right(6, 20), MIN, "fail", "Main breaks this limit too, at 0.3"),
    case("a-score-of-zero-is-a-value", right(0, 20), PERFECT, MIN, "fail", "score is 0,"),
    case(
        "a-maximum-of-zero-is-a-limit", right(1, 20), PERFECT, {"score": {"max": 0}}, "fail", "maximum of 0"
    ),
    case("skipped-is-not-zero", some(2, SKIP), some(2, SKIP), {"score": {"min": 1}}, "pass"),
    timed("slow-on-average", [900] * 20, [10] * 20, {"max": 500}, "fail", "900, over the maximum of 500"),
    timed("slow-tail-mean", some(3, 2000, 10), [10] * 20, {"max": 500}, "pass"),
    timed("slow-tail-p95", some(3, 2000, 10), [10] * 20, {"max": 500}, "fail", "2,000", "latency_ms.p95"),
    case("too-few-rows", PERFECT, PERFECT, {"rows": {"min": 21}}, "fail", "rows is 20"),
    case("an-error-too-many", some(1, DOWN), PERFECT, {"errors": {"max": 0}}, "fail", "errors is 1"),
    case("errors-at-their-share", some(1, DOWN), PERFECT, {"errors": {"max": "5%"}}, "pass"),
    case("errors-over-their-share", some(2, DOWN), PERFECT, {"errors": {"max": "5%"}}, "fail", "of 1 (5%)"),
]

DROPS = [
    case("exactly-at-the-tolerance", right(15, 20), right(16, 20), TOLERANCE, "pass"),
    case("over-it", right(14, 20), right(16, 20), TOLERANCE, "fail", "fell by 0.1, from 0.8 on main to 0.7"),
    case("tolerance-zero", right(99, 100), right(100, 100), {"score": {"tolerance": 0}}, "fail", "by 0.01"),
    case("tolerance-zero-unchanged", PERFECT, PERFECT, {"score": {"tolerance": 0}}, "pass"),
    case("a-gain-is-no-drop", PERFECT, right(2, 20), TOLERANCE, "pass"),
    case("no-tolerance-no-comparison", right(16, 20), PERFECT, MIN, "pass"),
    case("at-a-share-of-main", right(9, 20), right(10, 20), {"score": {"tolerance": "10%"}}, "pass"),
    case("over-that", right(8, 20), right(10, 20), {"score": {"tolerance": "10%"}}, "fail", "0.05 (10%)"),
    timed("a-rise-in-latency", [130] * 20, [100] * 20, {"tolerance": "20%"}, "fail", "rose by 30"),
    timed("a-fall-in-latency", [10] * 20, [100] * 20, {"tolerance": 0}, "pass"),
    case("a-rise-in-tokens", [9] * 5, [5] * 5, {"tokens": {"tolerance": 3}}, "fail", "rose by 4", "tokens"),
    case("a-rise-in-errors", some(2, DOWN), PERFECT, {"errors": {"tolerance": 1}}, "fail", "rose by 2"),
    case("only-a-max-rise", [0.3] * 9, [0.1] * 9, {"score": {"max": 0.5, "tolerance": 0.1}}, "fail", "rose"),
    case("only-a-max-fall", [0.1] * 9, [0.3] * 9, {"score": {"max": 0.5, "tolerance": 0.1}}, "pass"),
    case(
        "a-percentile-follows-its-metric",
        [0.3] * 9,
        [0.1] * 9,
        {"score": {"max": 0.5}, "score.p95": {"tolerance": 0.1}},
        "fail",
        "score.p95 rose",
    ),
    case(
        "a-metric-follows-its-percentile",
        [0.3] * 9,
        [0.1] * 9,
        {"score.p95": {"max": 0.5}, "score": {"tolerance": 0.1}},
        "fail",
        "score rose",
    ),
    case(
        "but-not-a-tag",
        [0.1] * 9,
        [0.3] * 9,
        {"score[a=b]": {"max": 0.5}, "score": {"tolerance": 0.1}},
        "fail",
        "score fell",
    ),
    case("mains-skips-could-hide-a-drop", some(2, 0.0), some(2, SKIP), TOLERANCE, "error", "2 of main's"),
    case("mains-failed-call-hides-no-drop", some(3, 0.0), [1.0] * 18 + [DOWN] * 2, TOLERANCE, "fail"),
    case("a-failed-call-is-a-drop", some(2, DOWN), PERFECT, TOLERANCE, "fail", "fell by 0.1"),
]

COVERAGE = [
    case("failed-calls-flatter-no-maximum", some(2, DOWN, 0.11), PERFECT, {"score": {"max": 0.1}}, "fail"),
    case("nor-hide-a-rise", some(10, DOWN, 0.4), [0.2] * 20, RISE, "fail", "rose by 0.2, from 0.2"),
    case("a-tenth-of-calls-fail", some(2, DOWN), PERFECT, LENIENT, "pass"),
    case("over-a-tenth-more-than-main", some(3, DOWN), PERFECT, LENIENT, "fail", "10 points above main's"),
    case("mains-outage-excuses-none", some(3, DOWN), some(3, DOWN), LENIENT, "fail", "10 points"),
    case("over-a-tenth-fail", some(3, DOWN), PERFECT, ANY_ERRORS, "warn", "3 of the candidate's 20 calls"),
    case("half-fail", some(10, DOWN), PERFECT, ANY_ERRORS, "warn"),
    case("over-half-fail", some(11, DOWN), PERFECT, ANY_ERRORS, "fail", "11 of the candidate's 20 calls"),
    timed("down-with-only-a-latency-limit", [DOWN] * 20, [10] * 20, {"max": 500}, "fail", "calls failed"),
    case("skipped-on-a-tenth", some(2, SKIP), PERFECT, MIN, "pass"),
    case("skipped-on-over-a-tenth", some(3, SKIP), PERFECT, MIN, "warn", "3 of the 20 answers that main"),
    case("skipped-on-half", some(10, SKIP), PERFECT, LENIENT, "warn"),
    case("skips-that-could-hide-a-fail", some(5, SKIP), PERFECT, MIN, "error", "5 of the candidate's"),
    case("failed-calls-that-could-hide-a-rise", some(2, DOWN, 0.1), [0.1] * 20, RISE, "error"),
    case("both-sides-at-zero", right(0, 20), right(0, 20), TOLERANCE, "error", "0 on both sides"),
    case("both-at-zero-is-best", right(0, 20), right(0, 20), RISE, "pass"),
    case("unreported-tokens", some(5, SKIP), PERFECT, {"tokens": {"max": 9}}, "error", "5 of the", "tokens"),
    case("skipped-on-over-half", some(11, SKIP), PERFECT, MIN, "fail"),
    case("no-passages-on-30-of-40", some(30, SKIP, of=40), right(40, 40), MIN, "fail", "30 of the 40"),
    case("skipped-on-all", [SKIP] * 20, PERFECT, MIN, "fail", "20 of the 20"),
    case("no-score-at-all-counts-as-skipped", some(11, ABSENT), PERFECT, MIN, "fail"),
    case("skipped-on-both-sides", some(15, SKIP), some(15, SKIP), MIN, "pass"),
    case("skipped-without-a-threshold", [SKIP] * 20, PERFECT, {"rows": {"min": 1}}, "pass"),
    case("not-measured", PERFECT, PERFECT, MIN | {"other": {"min": 1}}, "warn", "other was not measured"),
    case("no-such-tag", PERFECT, PERFECT, MIN | {"score[a=b]": {"min": 1}}, "warn", "no question has that"),
    case("nothing-measured", [SKIP] * 20, [SKIP] * 20, MIN, "error", "No threshold could be checked"),
    case("no-thresholds", PERFECT, PERFECT, {}, "error", "add `thresholds`"),
]

MAIN = [
    case("no-main", PERFECT, None, MIN | {"other": {"tolerance": 0}}, "warn", "no main"),
    case("no-main-and-a-broken-limit", right(5, 20), None, MIN, "fail", "no main"),
    case("no-main-and-only-a-tolerance", PERFECT, None, TOLERANCE, "error", "No threshold could be checked"),
    case("a-tenth-of-main-fails", PERFECT, some(2, DOWN), TOLERANCE, "pass"),
    case("over-a-tenth-of-main", PERFECT, some(3, DOWN), TOLERANCE, "warn", "3 of main's 20 calls"),
    case("an-outage-could-hide-a-drop", some(3, 0.0), some(3, DOWN), TOLERANCE, "error", "hide a fail"),
    case("half-of-main", PERFECT, some(10, DOWN), TOLERANCE, "warn"),
    case("over-half-of-main", PERFECT, some(11, DOWN), TOLERANCE, "error", "Check main's address and key"),
    case("over-half-without-a-tolerance", PERFECT, some(11, DOWN), MIN, "warn"),
    case("main-answers-401", PERFECT, [DOWN] * 20, TOLERANCE, "error", "No threshold could be checked"),
    case("fail-outranks-error", right(1, 20), [DOWN] * 20, {"score": {"min": 1, "tolerance": 0}}, "fail"),
]

ERRORED = [
    case("two-of-ten-scored", some(8, ERR, of=10), [1] * 10, MIN, "error", "2 of 10 scored"),
    case("kept-at-their-worst", some(4, ERR), PERFECT, MIN, "pass"),
    case("one-more-could-break-it", some(5, ERR), PERFECT, MIN, "error", "5 errored scores could change"),
    case("broken-at-their-best", some(15, ERR, 0.0), PERFECT, MIN, "fail"),
    case("could-just-be-kept", some(16, ERR, 0.0), PERFECT, MIN, "error"),
    case("all-errored", [ERR] * 20, PERFECT, MIN, "error", "0 of 20 scored"),
    case("all-errored-keeps-no-limit", [ERR] * 20, PERFECT, LENIENT, "error"),
    case("not-a-number", [math.nan] * 20, PERFECT, MIN, "error", "0 of 20 scored"),
    case("infinite", some(5, math.inf), PERFECT, MIN, "error", "15 of 20 scored"),
    case("drop-kept-at-their-worst", some(1, ERR), PERFECT, TOLERANCE, "pass"),
    case("drop-in-doubt", some(2, ERR), PERFECT, TOLERANCE, "error", "18 of 20 scored"),
    case("drop-in-doubt-by-main", some(2, 0.0), some(2, ERR), TOLERANCE, "error", "18 of 20 scored on main"),
    case("drop-beyond-doubt", some(2, ERR, 0.0), PERFECT, TOLERANCE, "fail"),
    case("mains-do-not-touch-a-limit", PERFECT, [ERR] * 20, MIN, "pass"),
    case("unbounded", some(1, ERR), PERFECT, {"tokens": {"max": 1000}}, "error", "19 of 20", "tokens"),
]


@pytest.mark.parametrize(
    ("candidate", "main", "thresholds", "verdict", "words"), LIMITS + DROPS + COVERAGE + MAIN + ERRORED
)
def test_gate(candidate, main, thresholds, verdict, words):
    decision = decide(candidate, main, limits(thresholds), gate=True)

    assert Verdict.Name(decision.verdict) == f"VERDICT_{verdict.upper()}"
    assert words in " ".join(reason.message for reason in decision.reasons)
    assert "NaN" not in str(to_json(decision.comparison))


@pytest.mark.parametrize(
    ("candidate", "main", "thresholds", "verdict", "words"),
    [
        case("no-thresholds", PERFECT, None, {}, "pass"),
        case("only-a-tolerance", PERFECT, None, TOLERANCE, "pass"),
        case("a-kept-limit-is-never-close", right(16, 20), None, MIN, "pass"),
        case("a-broken-limit", right(15, 20), None, MIN, "fail", "minimum of 0.8."),
        case("down-without-limits", [DOWN] * 20, None, {}, "fail", "calls failed."),
        case("an-unmeasured-limit", [SKIP] * 20, None, MIN, "error", "no answer got a score."),
    ],
)
def test_run(candidate, main, thresholds, verdict, words):
    decision = decide(candidate, main, limits(thresholds), gate=False)

    assert Verdict.Name(decision.verdict) == f"VERDICT_{verdict.upper()}"
    assert decision.reasons[-1].message.endswith(words) if words else not decision.reasons


@pytest.mark.parametrize(
    ("floor", "app", "verdict"),
    [
        pytest.param({"other": {"min": 0.8}}, {"rows": {"min": 0}}, "error", id="a-threshold-of-its-own"),
        pytest.param(TOLERANCE, LENIENT, "error", id="a-limit-beside-the-suites-tolerance"),
        pytest.param(MIN, {"other": {"min": 0.8}}, "warn", id="the-suites-was-checked"),
        pytest.param({}, MIN, "warn", id="the-suite-leaves-it-to-the-app"),
    ],
)
def test_an_apps_thresholds_do_not_stand_in_for_the_suites(floor, app, verdict):
    merged, _ = merge_thresholds(limits(floor), limits(app), METRICS)

    decision = decide(board(PERFECT), None, merged, gate=True, floor=limits(floor))

    assert Verdict.Name(decision.verdict) == f"VERDICT_{verdict.upper()}"


def test_every_reason_is_listed_the_worst_first():
    candidate = board([{"score": 0.0, "other": ERR}] * 17 + [{"score": DOWN}] * 3)
    thresholds = limits({"tokens": {"max": 9}, "other": {"min": 0.5}} | MIN)

    reasons = decide(candidate, None, thresholds, gate=True).reasons

    assert [(Verdict.Name(reason.verdict), reason.metric) for reason in reasons] == [
        ("VERDICT_FAIL", "errors"),
        ("VERDICT_FAIL", "score"),
        ("VERDICT_ERROR", "other"),
        ("VERDICT_WARN", "tokens"),
        ("VERDICT_WARN", ""),
    ]


@pytest.mark.parametrize(
    ("candidate", "failed", "thresholds", "verdict"),
    [
        pytest.param(PERFECT, 10, TOLERANCE, "pass", id="half-of-main-is-enough"),
        pytest.param(PERFECT, 11, TOLERANCE, "error", id="over-half-is-too-little"),
        pytest.param(PERFECT, 20, TOLERANCE, "error", id="main-is-down"),
        pytest.param(PERFECT, 11, MIN | {"other": {"tolerance": 0}}, "pass", id="a-limit-needs-no-main"),
        pytest.param(right(1, 20), 11, {"score": {"min": 1, "tolerance": 0}}, "fail", id="fail-is-worse"),
    ],
)
def test_a_metric_shows_that_main_left_too_little_for_its_tolerance(candidate, failed, thresholds, verdict):
    decision = decide(board(candidate), board(some(failed, DOWN)), limits(thresholds), gate=True)

    shown = {row.metric: Verdict.Name(row.verdict) for row in decision.comparison.metrics}
    assert shown["score"] == f"VERDICT_{verdict.upper()}"


def test_five_good_rows_of_fifty_are_no_pass():
    candidate = board([], rows=[Row(f"q{at}", "?") for at in range(50)])
    for position in range(5):
        candidate.add(result(1, position, {"score": 1.0}))

    decision = decide(candidate, None, limits(MIN), gate=False)

    assert decision.verdict == Verdict.VERDICT_ERROR
    assert decision.reasons[0].message == "Only 5 of 50 questions were asked."


@pytest.mark.parametrize(
    ("name", "verdict"),
    [
        ("score", Verdict.VERDICT_PASS),
        ("score[area=finance]", Verdict.VERDICT_FAIL),
        ("score[area=legal]", Verdict.VERDICT_PASS),
        ("score[source=reviewed]", Verdict.VERDICT_FAIL),
        ("score[source=shared]", Verdict.VERDICT_PASS),
        ("score.p50[area=finance]", Verdict.VERDICT_FAIL),
    ],
)
def test_a_tag_picks_its_rows(name, verdict):
    rows = [Row(f"q{at}", "?", tags={"area": "legal"}) for at in range(19)]
    rows.append(Row("last", "?", tags={"area": "finance"}, source="reviewed"))
    sides = board(right(19, 20), rows=rows), board(PERFECT, rows=rows)

    for written in ({"min": 0.8}, {"tolerance": 0.05}):
        assert decide(*sides, limits({name: written}), gate=True).verdict == verdict
