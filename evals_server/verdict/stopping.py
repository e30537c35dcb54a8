"""Says when to stop asking: when noise cannot change the verdict, a fail is certain, or a cap is reached."""

import math
from collections.abc import Iterator, Mapping

from evals_api.v1.results_pb2 import VERDICT_FAIL, Reason
from evals_api.v1.rows_pb2 import SCORE_STATE_SKIPPED
from evals_server.verdict.checks import Check, bound, number
from evals_server.verdict.decision import Assessment, assess
from evals_server.verdict.estimates import Figure, rounding, spread
from evals_server.verdict.scoreboard import Scoreboard, whole_calls
from evals_server.verdict.table import Table
from evals_server.verdict.thresholds import ERRORS, Threshold, resolve

_CERTAINTY = 1.7
"""In standard deviations of what the remaining rounds could still move. About 1 in 22 would reverse."""
_ROUNDS_AFTER_A_FAIL = 5


def clear_at(done: int, limit: int) -> float:
    """Return how many standard errors from a threshold settle it. The bar falls as the rounds run out."""
    # A higher limit gives more chances to stop on a lucky round, so each must be a little surer.
    return _CERTAINTY * max(1.0, math.pow(limit / 5, 0.15)) * math.sqrt(1 - done / limit)


def open_checks(assessment: Assessment, errors: float) -> list[Check] | None:
    """Return the checks within that many standard errors of their threshold, or None after a clear fail."""
    doubtful = [check for check in assessment.checks if check.within(errors)]
    failures = sum(reason.verdict == VERDICT_FAIL for reason in assessment.reasons)
    clear = any(check.verdict == VERDICT_FAIL and check not in doubtful for check in assessment.checks)
    return None if clear or failures > sum(c.verdict == VERDICT_FAIL for c in doubtful) else doubtful


def next_round(
    candidate: Scoreboard,
    main: Scoreboard | None,
    thresholds: Mapping[str, Threshold],
    *,
    limit: int,
    failed_before: bool,
) -> str:
    """Say why noise calls for another round of these scores, or return "" if it does not."""
    if candidate.rounds >= limit:
        return ""
    return why_again(assess(candidate, main, thresholds, gate=True), candidate.rounds, limit, failed_before)


def why_again(assessment: Assessment, done: int, limit: int, failed_before: bool) -> str:
    doubtful = open_checks(assessment, clear_at(done, limit))
    if doubtful is None or not assessment.checks:
        return ""
    if doubtful:
        check = min(doubtful, key=lambda check: abs(check.margin or 0) / check.error)
        margin = check.margin or 0
        where = (
            f"{number(abs(margin), 2)} {'inside' if margin > 0 else 'outside'}" if margin else "exactly at"
        )
        return (
            f"{check.name} is too close to call: {where} its {bound(check)}, "
            f"and noise could move it by about {number(check.error, 2)}."
        )
    if failed_before and done < (rounds := min(limit, _ROUNDS_AFTER_A_FAIL)):
        return f"This commit has failed before, so it must hold up over {rounds} rounds to pass."
    return ""


def cap_in_the_way(table: Table, answers: int) -> str:
    """Name the cap that this many more answers would pass, at what an answer has cost so far, if any."""
    caps, (calls, cost), share = table.rules.caps, table.spent(), answers / max(1, table.fresh_answers)
    if not (caps.calls or caps.cost_usd):
        return ""
    # The rows to be asked may be the longest conversations.
    longest = sorted([row.most_calls for row in table.candidate.rows] * len(table.sides), reverse=True)
    judge_calls = share * sum(usage.judge.calls for usage in table.usage)
    further = max(max(answers, sum(longest[:answers])) + judge_calls, calls * share)
    return caps.passed_by(calls + further, cost * (1 + share))


def certain_fail(table: Table) -> Reason | None:
    """During the first round, return a threshold that is clearly broken however the other rows turn out."""
    rules, candidate = table.rules, table.candidate
    # Recorded rounds are all scored, so the first of them proves nothing.
    if not candidate.by_round or len(table.recorded) == len(table.sides):
        return None
    failed, _ = candidate.calls(rules.changes.dropped)
    if failed * 2 > len(candidate.rows) * candidate.rounds:
        return Reason(metric=ERRORS.name, verdict=VERDICT_FAIL, message="Over half of the calls have failed.")
    for name, threshold in rules.thresholds.items():
        if what := _certainly_broken(table, Figure(name, rules.thresholds, candidate), threshold):
            message = f"{name} will break its {what}, however well the remaining questions are answered."
            return Reason(metric=name, verdict=VERDICT_FAIL, message=message)
    return None


def _certainly_broken(table: Table, figure: Figure, threshold: Threshold) -> str:
    """Return "limit" or "tolerance" if that part of the threshold cannot be kept any more."""
    if figure.metric is ERRORS and threshold.max is not None:
        own = [at for at in figure.positions if at not in table.rules.changes.dropped]
        return "limit" if whole_calls(table.candidate.errors(own)) > resolve(threshold.max, len(own)) else ""
    if not (figure.earns_rounds and figure.metric.bounded):
        return ""
    for what, margins in _best_margins(table, figure, threshold):
        noise = 0 if what == "perfect" else clear_at(1, table.rules.rounds) * spread(margins).error
        if margins and math.fsum(margins) / len(margins) < -noise - rounding(1):
            return "tolerance" if what == "tolerance" else "limit"
    return ""


def _best_margins(table: Table, figure: Figure, threshold: Threshold) -> Iterator[tuple[str, list[float]]]:
    """Yield each row's distance from the threshold, with unknown scores in the candidate's favour."""
    sign = -1 if figure.lower_is_better else 1
    worst, best = sorted((sign * figure.metric.low, sign * figure.metric.high))
    states = table.candidate.by_round[1].cells[figure.metric.name].states
    rows = [
        at
        for at in figure.positions
        if states[at] != SCORE_STATE_SKIPPED and at not in table.rules.changes.dropped
    ]

    def scores(board: Scoreboard, unknown: float) -> list[float]:
        column = figure.column(board)
        return [sign * column.means[at] if column.counts[at] else unknown for at in rows]

    ours = scores(table.candidate, best)
    if (limit := threshold.max if figure.lower_is_better else threshold.min) is not None:
        lowest = sign * resolve(limit, 0)
        yield "perfect" if lowest == best else "limit", [score - lowest for score in ours]
    # After a fail, reused answers are checked, and main may turn out to have become worse too.
    if threshold.tolerance is not None and table.main and not table.main.reused:
        allowed = resolve(threshold.tolerance, max(abs(worst), abs(best)))
        yield "tolerance", [allowed + a - b for a, b in zip(ours, scores(table.main, worst), strict=True)]
