"""The verdict: every rule that can give one, and the figures that a result shows beside it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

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
from evals_server.core.metric import LATENCY, TIMES
from evals_server.verdict.changes import breakdowns, moves
from evals_server.verdict.checks import CLOSE, Check, Finding, describe_check, examine, limit_margin
from evals_server.verdict.estimates import Figure, rounding
from evals_server.verdict.scoreboard import Positions, Scoreboard
from evals_server.verdict.thresholds import BROKEN, ERRORS, ROWS, Threshold, best_at_zero, metric_of, resolve

WORST_FIRST = (VERDICT_FAIL, VERDICT_ERROR, VERDICT_WARN, VERDICT_PASS)
ALLOWING = (VERDICT_PASS, VERDICT_WARN)

_MORE_FAILURES = 0.1
"""How far the candidate's share of failed calls may lie above main's, unless the suite limits `errors`."""
_NOTICED_MS, _NOTICED_SHARE = 20.0, 0.1
_CACHE_ADVICE = "Give the gate an address that bypasses the cache, or make it obey `Cache-Control: no-cache`."


@dataclass(frozen=True, slots=True)
class RowChanges:
    """How the candidate's rows differ from those that main's own commit is asked. The sets hold positions."""

    added: frozenset[int] = frozenset()
    dropped: frozenset[int] = frozenset()
    mains_thresholds: Mapping[str, Threshold] = field(default_factory=dict)
    """The thresholds at main's own commit, if the change alters them, their scorers or the rows."""


@dataclass(frozen=True, slots=True)
class Assessment:
    findings: list[Finding]
    """There is one finding for each threshold, on the candidate's own rows."""
    on_mains_rows: list[Finding]
    """The findings on main's rows and by its thresholds, when the candidate has changed them."""
    reasons: list[Reason]
    """The worst comes first."""

    @property
    def verdict(self) -> Verdict.ValueType:
        return self.reasons[0].verdict if self.reasons else VERDICT_PASS

    @property
    def checks(self) -> list[Check]:
        return [check for finding in self.findings + self.on_mains_rows for check in finding.checks]

    def adding(self, *reasons: Reason) -> "Assessment":
        ranked = sorted([*self.reasons, *reasons], key=lambda reason: WORST_FIRST.index(reason.verdict))
        if ranked and ranked[0].verdict not in ALLOWING:
            ranked = [reason for reason in ranked if reason.verdict != VERDICT_PASS]
        return replace(self, reasons=ranked)


@dataclass(frozen=True, slots=True)
class Decision:
    verdict: Verdict.ValueType
    reasons: list[Reason]
    comparison: Comparison
    """It is whole but for `lost` and `gained`, which need the answers' texts."""


def assess(
    candidate: Scoreboard,
    main: Scoreboard | None,
    thresholds: Mapping[str, Threshold],
    *,
    gate: bool,
    floor: Mapping[str, Threshold] | None = None,
    changes: RowChanges | None = None,
) -> Assessment:
    """Apply every rule. A new rule is a function that yields `Reason`s, called from here.

    Without `gate`, it is no finding to have no main or no limits. `floor` is the suite's own thresholds,
    where an app's may have joined them.
    """
    floor, changes = thresholds if floor is None else floor, changes or RowChanges()
    everything = candidate.positions()
    own = set(everything) - changes.dropped if changes.dropped else None
    findings = [examine(name, thresholds, candidate, main, own) for name in thresholds]
    on_mains_rows = list(_examine_mains_rows(candidate, main, thresholds, floor, changes))

    reasons = [*_candidates_calls(candidate, main, changes, strict=gate and ERRORS.name not in floor)]
    # A threshold of the app's that only dropped rows call for, as their assertions do, goes with them.
    dropped_with_rows = {f.figure.name for f in on_mains_rows if f.candidate.value is not None} - {*floor}
    for finding in findings:
        if finding.checks or finding.figure.name not in dropped_with_rows:
            reasons += _threshold(finding, candidate, main, gate)
    broken = {reason.metric for reason in reasons if reason.verdict == VERDICT_FAIL}
    reasons += _mains_rows([f for f in on_mains_rows if f.figure.name not in broken], thresholds, floor)
    if main:
        reasons += _mains_calls(main, changes, any(t.tolerance is not None for t in thresholds.values()))
    elif gate:
        message = "There is no main to compare with, so only limits were checked."
        reasons.append(Reason(verdict=VERDICT_WARN, message=message))
    reasons += _nothing_checked(findings, thresholds, floor, gate)
    if any(check.missing for finding in findings + on_mains_rows for check in finding.checks):
        # The cause goes before its effects.
        reasons[:0] = _caches(candidate, main)
    return Assessment(findings, on_mains_rows, []).adding(*reasons)


def decide(
    candidate: Scoreboard,
    main: Scoreboard | None,
    thresholds: Mapping[str, Threshold],
    *,
    gate: bool,
    floor: Mapping[str, Threshold] | None = None,
    changes: RowChanges | None = None,
    objections: Sequence[Reason] = (),
    reasons: Sequence[Reason] = (),
) -> Decision:
    """Give the verdict with its figures.

    `reasons` join those of the rules, and so do `objections` if the build would otherwise be allowed.
    """
    assessment = assess(candidate, main, thresholds, gate=gate, floor=floor, changes=changes).adding(*reasons)
    if assessment.verdict in ALLOWING:
        assessment = assessment.adding(*objections)
    comparison = Comparison(
        breakdowns=breakdowns(candidate, main, best_at_zero(candidate.metrics, thresholds))
    )
    for finding in assessment.findings:
        entry = _entry(finding)
        verdicts = [check.verdict for check in finding.checks]
        verdicts += [reason.verdict for reason in assessment.reasons if reason.metric == entry.metric]
        compared = finding.threshold and finding.threshold.tolerance is not None
        if (
            main
            and compared
            and _severity(*main.calls(changes.dropped if changes else frozenset())) == VERDICT_FAIL
        ):
            verdicts.append(VERDICT_ERROR)
        if verdicts:
            entry.verdict = min(verdicts, key=WORST_FIRST.index)
        entry.close = any(_is_close(check, candidate, gate) for check in finding.checks)
        comparison.metrics.append(entry)
    for name in _other_metrics(candidate, main):
        if name not in thresholds:
            comparison.metrics.append(_entry(examine(name, thresholds, candidate, main)))
    if main:
        moved = moves(candidate, main, thresholds)
        comparison.lost_count = sum(move < 0 for move, _ in moved.values())
        comparison.gained_count = len(moved) - comparison.lost_count
    return Decision(assessment.verdict, assessment.reasons, comparison)


def _examine_mains_rows(
    candidate: Scoreboard,
    main: Scoreboard | None,
    thresholds: Mapping[str, Threshold],
    floor: Mapping[str, Threshold],
    changes: RowChanges,
) -> Iterator[Finding]:
    """Make sure that a change gains nothing by adding easy rows, or by dropping rows or thresholds."""
    if not (changes.added or changes.dropped or changes.mains_thresholds):
        return

    def only(finding: Finding, *kinds: str) -> Finding:
        return replace(finding, checks=[check for check in finding.checks if check.kind in kinds])

    def kept_by_main(finding: Finding) -> Iterator[str]:
        value = finding.main.value if finding.main else None
        for check in finding.checks:
            if (
                value is None
                or check.kind == "tolerance"
                or limit_margin(check.kind, check.limit, value) >= 0
            ):
                yield check.kind

    mains = set(candidate.positions()) - changes.added
    kept = set(candidate.positions()) - changes.added - changes.dropped
    for name, threshold in thresholds.items():
        if metric_of(name) == ROWS.name or not (changes.added or changes.dropped):
            continue
        if name in floor and changes.added:
            yield only(examine(name, floor, candidate, main, kept), "min", "max")
        if threshold.tolerance is not None:
            yield only(examine(name, thresholds, candidate, main, mains), "tolerance")
        elif changes.dropped:
            # With no tolerance to go by, a limit holds on the dropped rows if main shows that it fits them.
            finding = examine(name, floor if name in floor else thresholds, candidate, main, mains)
            yield only(finding, *kept_by_main(finding))
    for name, threshold in changes.mains_thresholds.items():
        if metric_of(name) == ROWS.name or threshold == floor.get(name):
            continue
        altered = threshold != thresholds.get(name)
        for rows in (mains, None) if altered and changes.added else (mains,):
            finding = examine(name, changes.mains_thresholds, candidate, main, rows)
            yield only(finding, *kept_by_main(finding))


def _mains_rows(
    findings: list[Finding], thresholds: Mapping[str, Threshold], floor: Mapping[str, Threshold]
) -> list[Reason]:
    reasons: dict[str, Reason] = {}
    for finding in findings:
        where = f"On the {len(finding.figure.positions):,} questions that main's own commit is asked"
        if finding.threshold not in (thresholds.get(finding.figure.name), floor.get(finding.figure.name)):
            where = "By the threshold at main's own commit, which still holds for this change"
        for check in finding.checks:
            if check.verdict != VERDICT_PASS:
                message = f"{where}, {describe_check(finding, check)}"
                reasons[message] = Reason(metric=check.name, verdict=check.verdict, message=message)
    return list(reasons.values())


def _severity(part: int, whole: int) -> Verdict.ValueType:
    if part * 2 > whole:
        return VERDICT_FAIL
    return VERDICT_WARN if part * 10 > whole else VERDICT_PASS


def _candidates_calls(
    candidate: Scoreboard, main: Scoreboard | None, changes: RowChanges, *, strict: bool
) -> Iterator[Reason]:
    def fails_more_than_main(rows: Positions) -> bool:
        more = candidate.errors(rows) - (main.errors(rows, confirmed_only=True) if main else 0)
        return round(more, 6) > round(_MORE_FAILURES * len(rows), 6)

    failed, asked = candidate.calls(changes.dropped)
    verdict, message = _severity(failed, asked), f"{failed:,} of the candidate's {asked:,} calls failed."
    if failed and strict and verdict != VERDICT_FAIL:
        everything = candidate.positions()
        if any(map(fails_more_than_main, (everything, [at for at in everything if at not in changes.added]))):
            verdict = VERDICT_FAIL
            message += " That share is over 10 points above main's. A threshold on `errors` sets another bar."
    if verdict != VERDICT_PASS:
        yield Reason(metric=ERRORS.name, verdict=verdict, message=message)
    done, due = sum(map(candidate.done, candidate.by_round)), len(candidate.rows) * max(1, candidate.rounds)
    if done < due:
        yield Reason(verdict=VERDICT_ERROR, message=f"Only {done:,} of {due:,} questions were asked.")


def _mains_calls(main: Scoreboard, changes: RowChanges, has_tolerance: bool) -> Iterator[Reason]:
    failed, asked = main.calls(changes.dropped)
    fact = f"{failed:,} of main's {asked:,} calls failed"
    if has_tolerance and _severity(failed, asked) == VERDICT_FAIL:
        message = f"{fact}, which leaves too little to measure a drop against. Check main's address and key."
        yield Reason(verdict=VERDICT_ERROR, message=message)
    elif _severity(failed, asked) != VERDICT_PASS:
        yield Reason(verdict=VERDICT_WARN, message=f"{fact}, so it is a weak baseline.")


def _caches(candidate: Scoreboard, main: Scoreboard | None) -> Iterator[Reason]:
    for whose, side in (("the candidate's", candidate), ("main's", main)):
        if side and (cached := sum(len(each.cached & each.doubted) for each in side.by_round.values())):
            message = f"{cached:,} of {whose} replies came from a cache, and may be the other side's answers."
            yield Reason(verdict=VERDICT_ERROR, message=f"{message} {_CACHE_ADVICE}")


def _nothing_checked(
    findings: list[Finding], thresholds: Mapping[str, Threshold], floor: Mapping[str, Threshold], gate: bool
) -> Iterator[Reason]:
    checks = [check for finding in findings for check in finding.checks]
    limits = (t for name, t in thresholds.items() if metric_of(name) != BROKEN.name)
    has_limits = any(t.min is not None or t.max is not None for t in limits)
    of_the_suite = (c.name in floor and getattr(floor[c.name], c.kind) is not None for c in checks)
    if (gate or has_limits) and not checks:
        advice = "" if thresholds else " The suite has none: add `thresholds`."
        yield Reason(verdict=VERDICT_ERROR, message=f"No threshold could be checked.{advice}")
    elif gate and floor and not any(of_the_suite):
        message = "No threshold of the suite's could be checked, and the app's own cannot stand in for them."
        yield Reason(verdict=VERDICT_ERROR, message=message)
    for finding in filter(_compares_zeros, findings) if gate else ():
        message = (
            f"{finding.figure.name} is 0 on both sides, so its tolerance checked nothing. Check that the "
            "scorer fits the answers, and that both apps work."
        )
        yield Reason(metric=finding.figure.name, verdict=VERDICT_ERROR, message=message)


def _compares_zeros(finding: Finding) -> bool:
    """Say whether a whole metric is at 0 on both sides, and has a tolerance but no limit to say so."""
    figure, pair = finding.figure, finding.pair
    if figure.is_count or figure.tag or figure.percentile is not None or figure.lower_is_better:
        return False
    kinds = {check.kind for check in finding.checks if check.kind == "tolerance" or check.limit}
    return kinds == {"tolerance"} and pair is not None and pair.candidate.value == pair.main.value == 0


def _threshold(
    finding: Finding, candidate: Scoreboard, main: Scoreboard | None, gate: bool
) -> Iterator[Reason]:
    name = finding.figure.name
    # Like a tolerance, it needs a main. A gate that has none already says so.
    if finding.figure.metric is BROKEN and not main:
        return
    for check in finding.checks:
        close = check.verdict != VERDICT_ERROR and _is_close(check, candidate, gate)
        if close or check.verdict != VERDICT_PASS:
            remark = " This is a close call: asking again could change it." if close else ""
            yield Reason(metric=name, verdict=check.verdict, message=describe_check(finding, check) + remark)
    if main and not finding.figure.is_count:
        skipped, scored = _skipped_by_candidate(finding.figure, candidate, main)
        if (verdict := _severity(skipped, scored)) != VERDICT_PASS:
            # Without a range, nothing bounds what so many missing scores could have been.
            if verdict == VERDICT_WARN and not finding.figure.metric.bounded:
                verdict = VERDICT_ERROR
            share = f"{skipped:,} of the {scored:,} answers that main scored"
            message = f"{name} was skipped for the candidate on {share}."
            yield Reason(metric=name, verdict=verdict, message=message)
    if why := _unmeasured(finding):
        yield Reason(metric=name, verdict=VERDICT_WARN, message=f"{name} was not {why}.")


def _is_close(check: Check, candidate: Scoreboard, gate: bool) -> bool:
    # A single pass of `evals run` knows nothing of noise, and would call most deterministic results close.
    return (gate or candidate.rounds > 1) and check.within(CLOSE)


def _unmeasured(finding: Finding) -> str:
    if not finding.figure.positions and finding.candidate.value is None:
        return "measured: no question has that tag"
    if finding.candidate.value is None and not finding.checks:
        return "measured: no answer got a score"
    compared = any(check.kind == "tolerance" for check in finding.checks)
    if finding.pair and finding.threshold and finding.threshold.tolerance is not None and not compared:
        return "compared with main: no question got a score on both sides"
    return ""


def _skipped_by_candidate(figure: Figure, candidate: Scoreboard, main: Scoreboard) -> tuple[int, int]:
    """Count the candidate's unscored answers, and all of its answers, on the rows that main scored."""
    ours = candidate.column(figure.metric.name)
    # Only a recorded answer lacks a latency, and that is no fault of the candidate's.
    if min(ours.counts, default=0) == len(ours.rounds) or figure.metric.name == LATENCY.name:
        return 0, 0
    theirs = main.column(figure.metric.name, answered_only=True)
    skipped = scored = 0
    for number, cells in ours.rounds.items():
        scores, same_round = candidate.by_round[number], theirs.rounds.get(number)
        due = {
            at
            for at in figure.positions
            if (same_round.states[at] == SCORE_STATE_SCORED if same_round else theirs.counts[at])
        }
        scored += len(due)
        due -= scores.failed | scores.doubted | scores.repeats
        skipped += sum(cells.states[at] not in (SCORE_STATE_SCORED, SCORE_STATE_ERRORED) for at in due)
    return skipped, scored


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
    """Return the change that is too small to call a trend. Latency drifts with the load of its machine."""
    if finding.figure.metric.name not in TIMES:
        return 0.0
    tolerances = [check.limit for check in finding.checks if check.kind == "tolerance"]
    return min([max(_NOTICED_MS, _NOTICED_SHARE * main), *tolerances])
