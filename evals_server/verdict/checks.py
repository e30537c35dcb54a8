"""Holds one threshold against the scores, and words the outcome. Each min, max and tolerance is a check."""

import math
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, replace
from itertools import product
from typing import Literal

from evals_api.v1.results_pb2 import VERDICT_ERROR, VERDICT_FAIL, VERDICT_PASS, Verdict
from evals_server.core.text import count
from evals_server.verdict.estimates import Bounds, Figure, Level, Pair, rounding
from evals_server.verdict.scoreboard import Scoreboard
from evals_server.verdict.thresholds import BROKEN, ERRORS, Amounts, Threshold, resolve

Kind = Literal["min", "max", "tolerance"]

CLOSE = 1.3
"""A call is reported as close when its threshold lies within this many standard errors of the estimate."""

_NOUNS = {"min": "minimum", "max": "maximum", "tolerance": "tolerance"}


@dataclass(frozen=True, slots=True)
class Check:
    name: str
    kind: Kind
    limit: float
    """The threshold in the metric's units."""
    verdict: Verdict.ValueType
    """Pass, fail, or error when errored or missing scores could change the outcome."""
    margin: float | None
    """How far inside the threshold the values are: negative when it is broken, exactly 0 at it."""
    error: float
    """The standard error of the margin. It is 0 where another round cannot help."""
    candidate: Level
    main: Level | None = None
    """Main's level, which only the check of a tolerance has."""
    missing: tuple[int, ...] = ()
    """How many scores each side lacks, if the worst of them would break a threshold that is kept so far."""

    def within(self, errors: float) -> bool:
        return self.margin is not None and abs(self.margin) < errors * self.error


@dataclass(frozen=True, slots=True)
class Finding:
    """A figure, and how it stands against its threshold if it has one."""

    figure: Figure
    threshold: Threshold | None
    candidate: Level
    main: Level | None
    pair: Pair | None
    checks: list[Check]


def examine(
    name: str,
    thresholds: Mapping[str, Threshold],
    candidate: Scoreboard,
    main: Scoreboard | None,
    within: Container[int] | None = None,
) -> Finding:
    """Measure the figure that `name` addresses, on the rows `within` or on all, and check its threshold."""
    figure, threshold = Figure(name, thresholds, candidate, within), thresholds.get(name)
    level, pair = figure.level(candidate), figure.pair(main) if main else None
    checks = []
    if threshold:
        bounds = figure.bounds(main)
        if threshold.min is not None:
            checks.append(_limit(figure, level, bounds, "min", threshold.min))
        if threshold.max is not None:
            checks.append(_limit(figure, level, bounds, "max", resolve(threshold.max, len(figure.positions))))
        if threshold.tolerance is not None and pair:
            checks.append(_tolerance(figure, pair, bounds, threshold.tolerance))
    # A threshold that nothing could break is kept even without a value, but then it has measured nothing.
    checks = [check for check in checks if check.margin is not None or check.verdict != VERDICT_PASS]
    return Finding(figure, threshold, level, figure.level(main) if main else None, pair, checks)


def limit_margin(kind: Kind, limit: float, value: float) -> float:
    return _settled(value - limit if kind == "min" else limit - value, value, limit)


def _limit(figure: Figure, level: Level, bounds: list[Bounds], kind: Kind, limit: float) -> Check:
    def margin(value: float) -> float:
        return limit_margin(kind, limit, value)

    check = Check(figure.name, kind, limit, _outcome(margin, level), None, 0.0, level)
    if level.value is not None:
        # No later answer can make up for a miss when the limit is the best score that there is.
        final = limit == (figure.metric.high if kind == "min" else figure.metric.low)
        error = _settled(figure.level_noise().error, level.value) if figure.earns_rounds and not final else 0
        check = replace(check, margin=margin(level.value), error=error)
    return _at_worst(check, margin, bounds[:1])


def _tolerance(figure: Figure, pair: Pair, bounds: list[Bounds], tolerance: Amounts) -> Check:
    def allowed(main: float) -> float:
        # Main usually has no failed calls, and any share of none is none.
        return resolve(tolerance, len(figure.positions) if figure.metric is ERRORS else main)

    def margin(candidate: float, main: float) -> float:
        drop = candidate - main if figure.lower_is_better else main - candidate
        return _settled(allowed(main) - drop, candidate, main)

    ours, theirs = pair.candidate.value, pair.main.value
    limit = allowed(max(pair.main.possible, default=0.0) if theirs is None else theirs)
    verdict = _outcome(margin, pair.candidate, pair.main)
    check = Check(figure.name, "tolerance", limit, verdict, None, 0.0, pair.candidate, pair.main)
    if ours is not None and theirs is not None:
        error = _settled(pair.noise.error, ours, theirs) if figure.earns_rounds else 0.0
        check = replace(check, margin=margin(ours, theirs), error=error)
    return _at_worst(check, margin, bounds)


def _outcome(margin: Callable[..., float], *levels: Level) -> Verdict.ValueType:
    """Pass or fail only if every value of the errored scores agrees. Unbounded ones never agree."""
    if not levels[0].measured:
        return VERDICT_PASS
    margins = [margin(*values) for values in product(*(level.possible for level in levels))]
    if margins and min(margins) >= 0:
        return VERDICT_PASS
    return VERDICT_FAIL if margins and max(margins) < 0 else VERDICT_ERROR


def _at_worst(check: Check, margin: Callable[..., float], bounds: list[Bounds]) -> Check:
    """Turn a pass into an error if the missing scores could hide a fail."""
    if check.verdict != VERDICT_PASS or not any(side.missing for side in bounds):
        return check
    if min(margin(*values) for values in product(*(side.extremes for side in bounds))) >= 0:
        return check
    return replace(check, verdict=VERDICT_ERROR, missing=tuple(side.missing for side in bounds))


def _settled(difference: float, *figures: float) -> float:
    """Remove floating-point error: 0.8 - 0.75 is a little over 0.05, and must count as exactly 0.05."""
    return 0.0 if abs(difference) <= rounding(*figures) else difference


def number(value: float, digits: int = 3) -> str:
    """Write that many significant digits, but never an exponent, and never round whole digits away."""
    if value == 0:
        return "0"
    decimals = max(0, digits - 1 - math.floor(math.log10(abs(value))))
    text = f"{value:,.{decimals}f}"
    return text.rstrip("0").rstrip(".") if decimals else text


def bound(check: Check) -> str:
    return f"{_NOUNS[check.kind]} of {number(check.limit)}"


def describe_check(finding: Finding, check: Check) -> str:
    """Say in a sentence where the values stand against the threshold."""
    value, main = check.candidate.value, check.main.value if check.main else None
    if check.verdict == VERDICT_ERROR:
        return f"{check.name} cannot be checked against its {bound(check)}: {_describe_gaps(finding, check)}"
    if value is None or check.margin is None:
        return f"{check.name} breaks its {bound(check)} whatever its errored scores would have been."
    if main is not None:
        return _describe_change(check, value, main, finding)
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


def _describe_change(check: Check, value: float, main: float, finding: Finding) -> str:
    size = abs(value - main)
    digits = _digits(size, check.limit, check.margin)
    allowed = f"the tolerance is {number(check.limit, digits)}{_share(finding, check)}."
    shown = max(digits, _digits(value, main, size))
    if number(value, shown) == number(main, shown):
        return f"{check.name} is {number(value)}, as on main; {allowed}"
    return (
        f"{check.name} {'rose' if value > main else 'fell'} by {number(size, digits)}, "
        f"from {number(main, shown)} on main to {number(value, shown)}; {allowed}"
    )


def _describe_gaps(finding: Finding, check: Check) -> str:
    if finding.figure.metric is BROKEN:
        return f"{count(check.candidate.errored, 'lost question')} could not be told broken or flaky."
    if check.missing:
        sides = zip(check.missing, ("the candidate's", "main's"), strict=False)
        answers = " and ".join(f"{missing:,} of {whose} answers" for missing, whose in sides if missing)
        return f"there is no usable score for {answers}, which could hide a fail."
    levels = [("", check.candidate)] + ([(" on main", check.main)] if check.main else [])
    scored = " and ".join(
        f"{level.scored:,} of {level.scored + level.errored:,} scored{where}"
        for where, level in levels
        if level.errored
    )
    errored = count(sum(level.errored for _, level in levels), "errored score")
    return f"{scored}, and the {errored} could change the outcome."


def _digits(one: float, other: float, margin: float | None) -> int:
    """Return enough digits that 0.7996 is not said to be under 0.8 while both read 0.8."""
    apart = (digits for digits in range(3, 12) if number(one, digits) != number(other, digits))
    return next(apart, 3) if margin else 3


def _share(finding: Finding, check: Check) -> str:
    written = getattr(finding.threshold, check.kind)
    return f" ({written})" if isinstance(written, str) else ""
