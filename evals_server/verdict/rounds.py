"""Whether to ask every question again. docs/verdict.md explains the rule and measures it."""

import math
from collections.abc import Mapping

from evals_api.v1.results_pb2 import VERDICT_FAIL
from evals_server.verdict.checks import Check, bound, number
from evals_server.verdict.decision import Assessment, assess
from evals_server.verdict.scoreboard import Scoreboard
from evals_server.verdict.thresholds import Threshold

_CERTAINTY = 1.7
"""In standard deviations of what the remaining rounds could still move. About 1 in 22 would reverse."""


def clear_at(done: int, limit: int) -> float:
    """How many standard errors from a threshold settle it: fewer when few rounds are left to overturn it."""
    return _CERTAINTY * math.sqrt(1 - done / limit)


def open_checks(assessment: Assessment, errors: float) -> list[Check] | None:
    """The checks within that many standard errors of their threshold, or None if it fails beyond doubt."""
    doubtful = [check for check in assessment.checks if check.within(errors)]
    failures = sum(reason.verdict == VERDICT_FAIL for reason in assessment.reasons)
    return None if failures > sum(check.verdict == VERDICT_FAIL for check in doubtful) else doubtful


def next_round(
    candidate: Scoreboard,
    main: Scoreboard | None,
    thresholds: Mapping[str, Threshold],
    *,
    limit: int,
    failed_before: bool,
) -> str:
    """Why another round is needed, or "" if the verdict can be given now."""
    if candidate.rounds >= limit:
        return ""
    assessment = assess(candidate, main, thresholds, gate=True)
    doubtful = open_checks(assessment, clear_at(candidate.rounds, limit))
    if doubtful is None or not assessment.checks:
        return ""
    if doubtful:
        return _doubt(min(doubtful, key=lambda check: abs(check.margin or 0) / check.error))
    if failed_before:
        return "This commit has failed before, so it must hold up over every round to pass."
    return ""


def _doubt(check: Check) -> str:
    margin = check.margin or 0
    side = "inside" if margin > 0 else "outside"
    where = f"{number(abs(margin), 2)} {side}" if margin else "exactly at"
    return (
        f"{check.name} is too close to call: {where} its {bound(check)}, "
        f"and noise could move it by about {number(check.error, 2)}."
    )
