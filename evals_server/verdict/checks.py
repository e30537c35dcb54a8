"""One threshold against the scores: each of its min, max and tolerance is a check.

The sentences that explain a check.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from evals_api.v1.results_pb2 import VERDICT_ERROR, VERDICT_FAIL, VERDICT_PASS, Verdict
from evals_server.core.text import count
from evals_server.verdict.estimates import Figure, Level, Pair, rounding
from evals_server.verdict.scoreboard import Scoreboard
from evals_server.verdict.thresholds import ERRORS, Amounts, Threshold, resolve

Kind = Literal["min", "max", "tolerance"]

CLOSE = 1.3
"""A call is reported as close when its threshold lies within this many standard errors of the estimate."""


@dataclass(frozen=True, slots=True)
class Check:
    name: str
    kind: Kind
    limit: float
    """In the metric's units."""
    verdict: Verdict.ValueType
    """Pass, fail, or error when errored scores could change the outcome."""
    margin: float | None
    """How far inside the threshold the values are: negative when it is broken, exactly 0 at it."""
    error: float
    """The standard error of the margin. 0 for a figure that never earns a round."""
    candidate: Level
    main: Level | None = None
    """For a tolerance."""

    def within(self, errors: float) -> bool:
        return self.margin is not None and abs(self.margin) < errors * self.error


@dataclass(frozen=True, slots=True)
class Finding:
    """A figure, and how it stands against its threshold, if it has one."""

    figure: Figure
    threshold: Threshold | None
    candidate: Level
    main: Level | None
    pair: Pair | None
    checks: list[Check]


def examine(
    name: str, thresholds: Mapping[str, Threshold], candidate: Scoreboard, main: Scoreboard | None
) -> Finding:
    figure, threshold = Figure(name, thresholds, candidate), thresholds.get(name)
    finding = Finding(
        figure,
        threshold,
        figure.level(candidate),
        figure.level(main) if main else None,
        figure.pair(main) if main else None,
        [],
    )
    if threshold is None:
        return finding
    if finding.candidate.measured:
        if threshold.min is not None:
            finding.checks.append(_limit(finding, "min", threshold.min))
        if threshold.max is not None:
            finding.checks.append(_limit(finding, "max", resolve(threshold.max, len(figure.positions))))
    if threshold.tolerance is not None and finding.pair and finding.pair.candidate.measured:
        finding.checks.append(_tolerance(finding, finding.pair, threshold.tolerance))
    # Errored scores alone can keep a threshold that nothing could break, but they measure nothing.
    finding.checks[:] = [c for c in finding.checks if c.margin is not None or c.verdict != VERDICT_PASS]
    return finding


def limit_margin(kind: Kind, limit: float, value: float) -> float:
    return _settled(value - limit if kind == "min" else limit - value, value, limit)


def _limit(finding: Finding, kind: Kind, limit: float) -> Check:
    figure, level = finding.figure, finding.candidate
    verdict = _outcome([limit_margin(kind, limit, value) for value in level.possible])
    if level.value is None:
        return Check(figure.name, kind, limit, verdict, None, 0.0, level)
    error = _settled(figure.level_noise().error, level.value) if figure.earns_rounds else 0.0
    return Check(figure.name, kind, limit, verdict, limit_margin(kind, limit, level.value), error, level)


def _tolerance(finding: Finding, pair: Pair, tolerance: Amounts) -> Check:
    figure = finding.figure

    def allowed(main: float) -> float:
        # Main usually has no failed calls, and any share of none is none.
        return resolve(tolerance, len(figure.positions) if figure.metric is ERRORS else main)

    def margin(candidate: float, main: float) -> float:
        drop = candidate - main if figure.lower_is_better else main - candidate
        return _settled(allowed(main) - drop, candidate, main)

    verdict = _outcome(
        [margin(ours, theirs) for ours in pair.candidate.possible for theirs in pair.main.possible]
    )
    ours, theirs = pair.candidate.value, pair.main.value
    if ours is None or theirs is None:
        limit = allowed(max(pair.main.possible, default=0.0))
        return Check(figure.name, "tolerance", limit, verdict, None, 0.0, pair.candidate, pair.main)
    error = _settled(pair.noise.error, ours, theirs) if figure.earns_rounds else 0.0
    return Check(
        figure.name,
        "tolerance",
        allowed(theirs),
        verdict,
        margin(ours, theirs),
        error,
        pair.candidate,
        pair.main,
    )


def _settled(difference: float, *figures: float) -> float:
    """0.8 - 0.75 is a little over 0.05 in floating point, and must count as exactly 0.05."""
    return 0.0 if abs(difference) <= rounding(*figures) else difference


def _outcome(margins: list[float]) -> Verdict.ValueType:
    """From the margin in each extreme case. There is none when the errored scores are unbounded."""
    if margins and min(margins) >= 0:
        return VERDICT_PASS
    return VERDICT_FAIL if margins and max(margins) < 0 else VERDICT_ERROR


_NOUNS = {"min": "minimum", "max": "maximum", "tolerance": "tolerance"}


def number(value: float, digits: int = 3) -> str:
    """To that many significant digits, but never with an exponent or with whole digits rounded away."""
    if value == 0:
        return "0"
    decimals = max(0, digits - 1 - math.floor(math.log10(abs(value))))
    text = f"{value:,.{decimals}f}"
    return text.rstrip("0").rstrip(".") if decimals else text


def _digits(one: float, other: float, margin: float | None) -> int:
    """Enough of them that 0.7996 is not said to be under 0.8 while both read 0.8."""
    apart = (digits for digits in range(3, 12) if number(one, digits) != number(other, digits))
    return next(apart, 3) if margin else 3


def bound(check: Check) -> str:
    return f"{_NOUNS[check.kind]} of {number(check.limit)}"


def standing(finding: Finding, check: Check) -> str:
    """Where the values stand against the threshold."""
    value, main = check.candidate.value, check.main.value if check.main else None
    if check.verdict == VERDICT_ERROR:
        return _undecidable(check)
    if value is None or check.margin is None:
        return f"{check.name} breaks its {bound(check)} whatever its errored scores would have been."
    if main is not None:
        return _change(check, value, main, check.margin, finding)
    digits = _digits(value, check.limit, check.margin)
    side = "over" if value > check.limit else "under"
    sentence = (
        f"{check.name} is {number(value, digits)}, {side if check.margin else 'exactly at'} "
        f"the {_NOUNS[check.kind]} of {number(check.limit, digits)}{_share(finding, check)}."
    )
    main = finding.main.value if finding.main else None
    if check.margin < 0 and main is not None and limit_margin(check.kind, check.limit, main) < 0:
        sentence += f" Main breaks this limit too, at {number(main, _digits(main, check.limit, 1))}."
    return sentence


def _change(check: Check, value: float, main: float, margin: float, finding: Finding) -> str:
    size = abs(value - main)
    digits = _digits(size, check.limit, margin)
    allowed = f"the tolerance is {number(check.limit, digits)}{_share(finding, check)}."
    shown = max(digits, _digits(value, main, size))
    if number(value, shown) == number(main, shown):
        return f"{check.name} is {number(value)}, as on main; {allowed}"
    return (
        f"{check.name} {'rose' if value > main else 'fell'} by {number(size, digits)}, "
        f"from {number(main, shown)} on main to {number(value, shown)}; {allowed}"
    )


def _share(finding: Finding, check: Check) -> str:
    written = getattr(finding.threshold, check.kind)
    return f" ({written})" if isinstance(written, str) else ""


def _undecidable(check: Check) -> str:
    sides = [("", check.candidate)] + ([(" on main", check.main)] if check.main else [])
    scored = " and ".join(
        f"{level.scored:,} of {level.scored + level.errored:,} scored{where}"
        for where, level in sides
        if level.errored
    )
    errored = count(sum(level.errored for _, level in sides), "errored score")
    return (
        f"{check.name} cannot be checked against its {bound(check)}: {scored}, "
        f"and the {errored} could change the outcome."
    )
