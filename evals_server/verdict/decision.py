"""The verdict table: every finding, and the verdict that it alone would give.

The verdict, its reasons and the figures behind it.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from evals_api.v1.results_pb2 import (
    TREND_BETTER,
    TREND_UNCLEAR,
    TREND_WORSE,
    VERDICT_ERROR,
    VERDICT_FAIL,
    VERDICT_PASS,
    VERDICT_WARN,
    Comparison,
    MetricComparison,
    Reason,
    Verdict,
)
from evals_api.v1.rows_pb2 import SCORE_STATE_ERRORED, SCORE_STATE_SCORED
from evals_server.core.metric import LATENCY
from evals_server.verdict.changes import breakdowns, moves
from evals_server.verdict.checks import CLOSE, Check, Finding, examine, standing
from evals_server.verdict.estimates import Figure, rounding
from evals_server.verdict.scoreboard import Scoreboard
from evals_server.verdict.thresholds import ERRORS, Threshold, best_at_zero, resolve

WORST_FIRST = (VERDICT_FAIL, VERDICT_ERROR, VERDICT_WARN, VERDICT_PASS)


@dataclass(frozen=True, slots=True)
class Assessment:
    findings: list[Finding]
    """One for each threshold."""
    reasons: list[Reason]
    """The worst first."""

    @property
    def verdict(self) -> Verdict.ValueType:
        return self.reasons[0].verdict if self.reasons else VERDICT_PASS

    @property
    def checks(self) -> list[Check]:
        return [check for finding in self.findings for check in finding.checks]


def assess(
    candidate: Scoreboard,
    main: Scoreboard | None,
    thresholds: Mapping[str, Threshold],
    *,
    gate: bool,
    floor: Mapping[str, Threshold] | None = None,
) -> Assessment:
    findings = [examine(name, thresholds, candidate, main) for name in thresholds]
    reasons = [*_calls(candidate)]
    for finding in findings:
        reasons += _threshold(finding, candidate, main, gate)
    if main:
        reasons += _main_calls(main, any(t.tolerance is not None for t in thresholds.values()))
    elif gate:
        message = "There is no main to compare with, so only limits were checked."
        reasons.append(Reason(verdict=VERDICT_WARN, message=message))
    has_limits = any(t.min is not None or t.max is not None for t in thresholds.values())
    if (gate or has_limits) and not any(finding.checks for finding in findings):
        advice = "" if thresholds else " The suite has none: add `thresholds`."
        reasons.append(Reason(verdict=VERDICT_ERROR, message=f"No threshold could be checked.{advice}"))
    elif gate and floor and not _checked_any(floor, findings):
        message = "No threshold of the suite's could be checked, and the app's own cannot stand in for them."
        reasons.append(Reason(verdict=VERDICT_ERROR, message=message))
    reasons.sort(key=lambda reason: WORST_FIRST.index(reason.verdict))
    if reasons and reasons[0].verdict in (VERDICT_FAIL, VERDICT_ERROR):
        reasons = [reason for reason in reasons if reason.verdict != VERDICT_PASS]
    return Assessment(findings, reasons)


def _checked_any(floor: Mapping[str, Threshold], findings: list[Finding]) -> bool:
    checks = (check for finding in findings for check in finding.checks)
    return any(check.name in floor and getattr(floor[check.name], check.kind) is not None for check in checks)


def is_close(check: Check, candidate: Scoreboard, gate: bool) -> bool:
    # A single pass of `evals run` knows nothing of noise, and would call most deterministic results close.
    return (gate or candidate.rounds > 1) and check.within(CLOSE)


def _severity(part: int, whole: int) -> Verdict.ValueType:
    if part * 2 > whole:
        return VERDICT_FAIL
    return VERDICT_WARN if part * 10 > whole else VERDICT_PASS


def _calls(candidate: Scoreboard) -> Iterator[Reason]:
    failed, asked = candidate.calls()
    if (verdict := _severity(failed, asked)) != VERDICT_PASS:
        message = f"{failed:,} of the candidate's {asked:,} calls failed."
        yield Reason(metric="errors", verdict=verdict, message=message)
    if asked < (due := len(candidate.rows) * max(1, candidate.rounds)):
        yield Reason(verdict=VERDICT_ERROR, message=f"Only {asked:,} of {due:,} questions were asked.")


def answered_too_little(main: Scoreboard) -> bool:
    """Whether no tolerance can be said to be kept."""
    return _severity(*main.calls()) == VERDICT_FAIL


def _main_calls(main: Scoreboard, has_tolerance: bool) -> Iterator[Reason]:
    failed, asked = main.calls()
    fact = f"{failed:,} of main's {asked:,} calls failed"
    if has_tolerance and answered_too_little(main):
        message = f"{fact}, which leaves too little to measure a drop against. Check main's address and key."
        yield Reason(verdict=VERDICT_ERROR, message=message)
    elif _severity(failed, asked) != VERDICT_PASS:
        yield Reason(
            verdict=VERDICT_WARN, message=f"{fact}, so it is compared only on those that it answered."
        )


def _threshold(
    finding: Finding, candidate: Scoreboard, main: Scoreboard | None, gate: bool
) -> Iterator[Reason]:
    name = finding.figure.name
    for check in finding.checks:
        close = check.verdict != VERDICT_ERROR and is_close(check, candidate, gate)
        if close or check.verdict != VERDICT_PASS:
            remark = " This is a close call: asking again could change it." if close else ""
            yield Reason(metric=name, verdict=check.verdict, message=standing(finding, check) + remark)
    if main and not finding.figure.is_count:
        skipped, scored = _coverage(finding.figure, candidate, main)
        if (verdict := _severity(skipped, scored)) != VERDICT_PASS:
            share = f"{skipped:,} of the {scored:,} answers that main scored"
            message = f"{name} was skipped for the candidate on {share}."
            yield Reason(metric=name, verdict=verdict, message=message)
    if why := _unmeasured(finding):
        yield Reason(metric=name, verdict=VERDICT_WARN, message=f"{name} was not {why}.")


def _unmeasured(finding: Finding) -> str:
    if not finding.figure.positions and finding.candidate.value is None:
        return "measured: no question has that tag"
    if finding.candidate.value is None and not finding.checks:
        return "measured: no answer got a score"
    compared = any(check.kind == "tolerance" for check in finding.checks)
    if finding.pair and finding.threshold and finding.threshold.tolerance is not None and not compared:
        return "compared with main: no question got a score on both sides"
    return ""


def _coverage(figure: Figure, candidate: Scoreboard, main: Scoreboard) -> tuple[int, int]:
    """Of the answers that main scored, how many went unscored for the candidate in the same round."""
    ours = candidate.column(figure.metric.name)
    theirs = main.column(figure.metric.name, answered_only=True)
    if min(ours.counts, default=0) == len(ours.rounds):
        return 0, 0
    skipped = scored = 0
    for number in ours.rounds.keys() & theirs.rounds.keys():
        own, other = ours.rounds[number].states, theirs.rounds[number].states
        failed = set(candidate.askings[number].failed)
        due = [at for at in figure.positions if other[at] == SCORE_STATE_SCORED]
        scored += len(due)
        skipped += sum(
            own[at] not in (SCORE_STATE_SCORED, SCORE_STATE_ERRORED) and at not in failed for at in due
        )
    return skipped, scored


_NOTICED_MS, _NOTICED_SHARE = 20.0, 0.1


@dataclass(frozen=True, slots=True)
class Decision:
    verdict: Verdict.ValueType
    reasons: list[Reason]
    comparison: Comparison
    """Whole but for `lost` and `gained`, which need the answers' texts: see `changes`."""


def decide(
    candidate: Scoreboard,
    main: Scoreboard | None,
    thresholds: Mapping[str, Threshold],
    *,
    gate: bool,
    floor: Mapping[str, Threshold] | None = None,
) -> Decision:
    """Without `gate`, having no main or no limits is no finding.

    `floor` is the suite's own thresholds, where an app's may have joined them.
    """
    assessment = assess(candidate, main, thresholds, gate=gate, floor=floor)
    comparison = Comparison(
        breakdowns=breakdowns(candidate, main, best_at_zero(candidate.metrics, thresholds))
    )
    for finding in assessment.findings:
        entry = _entry(finding)
        verdicts = [check.verdict for check in finding.checks]
        verdicts += [reason.verdict for reason in assessment.reasons if reason.metric == entry.metric]
        if (
            main
            and finding.threshold
            and finding.threshold.tolerance is not None
            and answered_too_little(main)
        ):
            verdicts.append(VERDICT_ERROR)
        if verdicts:
            entry.verdict = min(verdicts, key=WORST_FIRST.index)
        entry.close = any(is_close(check, candidate, gate) for check in finding.checks)
        comparison.metrics.append(entry)
    for name in _other_metrics(candidate, main):
        if name not in thresholds:
            comparison.metrics.append(_entry(examine(name, thresholds, candidate, main)))
    if main:
        moved = moves(candidate, main, thresholds)
        comparison.lost_count = sum(move < 0 for move, _ in moved.values())
        comparison.gained_count = len(moved) - comparison.lost_count
    return Decision(assessment.verdict, assessment.reasons, comparison)


def _other_metrics(candidate: Scoreboard, main: Scoreboard | None) -> list[str]:
    sides = [candidate, main] if main else [candidate]
    names = [name for name in candidate.metrics if any(side.has_scores(name) for side in sides)]
    return [*names, ERRORS.name] if any(side.calls()[0] for side in sides) else names


def _entry(finding: Finding) -> MetricComparison:
    threshold, pair = finding.threshold, finding.pair
    entry = MetricComparison(
        metric=finding.figure.name,
        candidate=finding.candidate.value,
        baseline=finding.main.value if finding.main else None,
        lower_is_better=finding.figure.lower_is_better,
    )
    if threshold:
        if threshold.min is not None:
            entry.min = threshold.min
        if threshold.max is not None:
            entry.max = resolve(threshold.max, len(finding.figure.positions))
        if isinstance(threshold.tolerance, float):
            entry.tolerance = threshold.tolerance
        for check in finding.checks:
            if check.kind == "tolerance":
                entry.tolerance = check.limit
    if pair is None or pair.change is None:
        return entry
    nothing = rounding(pair.candidate.value or 0, pair.main.value or 0)
    entry.change = pair.change if abs(pair.change) > nothing else 0.0
    entry.trend = TREND_UNCLEAR
    if pair.reach:
        span = max(finding.figure.metric.high - finding.figure.metric.low, abs(entry.change))
        entry.change_low = max(-span, entry.change - pair.reach[0])
        entry.change_high = min(span, entry.change + pair.reach[1])
        beyond_noise = entry.change_low > nothing or entry.change_high < -nothing
        if beyond_noise and abs(entry.change) > _negligible(finding, pair.main.value or 0):
            entry.trend = TREND_BETTER if (entry.change < 0) == entry.lower_is_better else TREND_WORSE
    return entry


def _negligible(finding: Finding, main: float) -> float:
    """The calls of one run share their machine's load, so the interval of latency is too narrow to go by."""
    if finding.figure.metric.name != LATENCY.name:
        return 0.0
    tolerances = [check.limit for check in finding.checks if check.kind == "tolerance"]
    return min([max(_NOTICED_MS, _NOTICED_SHARE * main), *tolerances])
