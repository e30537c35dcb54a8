"""Thresholds: how they are written, what their names address, and how an app's join a suite's."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from evals_server.core.errors import suggest
from evals_server.core.metric import Metric
from evals_server.core.rows import Row
from evals_server.core.settings import Settings
from evals_server.verdict.scoreboard import SOURCES, rows_with

ROWS = Metric("rows", high=math.inf)
ERRORS = Metric.cost("errors")
BROKEN = Metric.cost("broken")
COUNTS = {metric.name: metric for metric in (ROWS, ERRORS, BROKEN)}
"""Figures of a whole run, which take thresholds though no scorer writes them."""

Amount = float | str
"""A number, or a percentage such as "10%"."""
Amounts = Amount | tuple[Amount, ...]
"""Of several, the smallest applies. A number and a percentage cannot be ranked before the run."""

_TAG = re.compile(r"\[([^\[\]=]+)=(.*)\]", re.DOTALL)
_PERCENTILE = re.compile(r"\.p(\d+(?:\.\d+)?)\Z")


def _number(value: object) -> float:
    if isinstance(value, int | float | str) and not isinstance(value, bool):
        try:
            if math.isfinite(number := float(value)):
                return number
        except (ValueError, OverflowError):
            pass
    raise ValueError(f"{value!r:.60} is not a number. Write one such as 0.8, with a decimal point")


def _amount(value: object) -> Amount:
    if isinstance(value, str) and value.rstrip().endswith("%"):
        if (percent := _number(value.rstrip()[:-1])) < 0:
            raise ValueError("a percentage cannot be negative")
        return f"{percent:.15g}%"
    return _number(value)


def _amounts(value: object) -> Amounts | None:
    if isinstance(value, list | tuple):
        return tuple(map(_amount, value)) or None
    return None if value is None else _amount(value)


def _each(amounts: Amounts | None) -> tuple[Amount, ...]:
    if amounts is None:
        return ()
    return amounts if isinstance(amounts, tuple) else (amounts,)


def resolve(amounts: Amounts, whole: float) -> float:
    """Return the amount in the metric's own units. A percentage is taken of `whole`."""
    return min(float(a[:-1]) / 100 * abs(whole) if isinstance(a, str) else a for a in _each(amounts))


class Threshold(Settings):
    """What a metric must keep to. Exactly at a limit passes."""

    min: Annotated[float | None, BeforeValidator(lambda v: None if v is None else _number(v))] = Field(
        default=None, description="The lowest that the candidate may score."
    )
    max: Annotated[Amounts | None, BeforeValidator(_amounts)] = Field(
        default=None, description='The highest that the candidate may score. For `errors`, also "2%".'
    )
    tolerance: Annotated[Amounts | None, BeforeValidator(_amounts)] = Field(
        default=None, description='The drop allowed against main: absolute, or a share such as "10%".'
    )
    lower_is_better: bool | None = Field(
        default=None, description="A rise is the drop. By default, true for costs and with only a `max`."
    )

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if self.min is None and self.max is None and self.tolerance is None:
            raise ValueError("a threshold needs `min`, `max` or `tolerance`")
        if self.tolerance is not None and resolve(self.tolerance, 1) < 0:
            raise ValueError("`tolerance` is the size of the drop allowed, so it cannot be negative")
        return self


def lower_is_better(metric: Metric, threshold: Threshold | None) -> bool:
    if threshold is None:
        return not metric.quality
    if threshold.lower_is_better is not None:
        return threshold.lower_is_better
    return not metric.quality or (threshold.max is not None and threshold.min is None)


@dataclass(frozen=True, slots=True)
class Selector:
    """What a threshold's name addresses."""

    metric: str
    percentile: float | None = None
    tag: tuple[str, str] | None = None


def parse_name(name: str) -> Selector:
    """Read `metric`, `metric.p95` and `metric[tag=value]`; the last two combine in either order."""
    tag = None
    if found := _TAG.search(name):
        tag = (found[1].strip(), found[2].strip())
        name = name[: found.start()] + name[found.end() :]
    if found := _PERCENTILE.search(name):
        return Selector(name[: found.start()], float(found[1]), tag)
    return Selector(name, None, tag)


def metric_of(name: str) -> str:
    return parse_name(name).metric


def directing_threshold(name: str, thresholds: Mapping[str, Threshold]) -> Threshold | None:
    """Return the threshold that says which way is better: its own, the whole metric's, or a percentile's.

    Tags may pull opposite ways, so one is followed only by a metric that has no threshold to turn round.
    """
    metric, own = metric_of(name), thresholds.get(name)
    parts = [
        other
        for other in thresholds
        if (selector := parse_name(other)).metric == metric and not (own and selector.tag)
    ]
    nearest = filter(None, map(thresholds.get, (name, metric, *parts)))
    return next((t for t in nearest if (t.min, t.max, t.lower_is_better) != (None, None, None)), own)


def best_at_zero(metrics: Mapping[str, Metric], thresholds: Mapping[str, Threshold]) -> set[str]:
    """Return the quality metrics on which lower is better, so that a failed call's 0 would flatter them."""
    return {
        name
        for name, metric in metrics.items()
        if metric.quality and lower_is_better(metric, directing_threshold(name, thresholds))
    }


def check_threshold(name: str, threshold: Threshold, metrics: Mapping[str, Metric]) -> None:
    """Refuse a threshold that addresses nothing, or whose numbers do not suit its metric."""
    selector = parse_name(name)
    known = {**metrics, **COUNTS}
    if selector.metric not in known:
        if "[" in selector.metric:
            raise ValueError(
                f"threshold {name!r} is unreadable. Pick rows by tag as in contains[area=finance]."
            )
        raise ValueError(
            f"threshold {name!r} names no metric of this suite. {suggest(selector.metric, known)}"
        )
    if selector.percentile is not None and selector.metric in COUNTS:
        raise ValueError(f"threshold {name!r}: {selector.metric!r} is a count, so it has no percentiles.")
    if selector.percentile is not None and selector.percentile > 100:
        raise ValueError(f"threshold {name!r}: a percentile is at most 100, as in {selector.metric}.p95.")
    if problem := _misfit(threshold, known[selector.metric]):
        raise ValueError(f"threshold {name!r}: {problem}")


def empty_filter(name: str, rows: Sequence[Row]) -> str:
    """Say what is wrong if a threshold's filter picks no row. A source may be empty for now."""
    tag = parse_name(name).tag
    if tag is None or (tag[0] == "source" and tag[1] in SOURCES) or rows_with(tag, rows):
        return ""
    pairs = (
        (("id", row.id) for row in rows[:1000])
        if tag[0] == "id"
        else (t for row in rows[:1000] for t in row.tags.items())
    )
    known = set(map("=".join, pairs))
    hint = suggest("=".join(tag), known)
    return (
        f"The threshold {name!r} picks no row, so it could never fail. "
        f"{hint if 0 < len(hint) < 200 else 'Correct its filter, or tag the rows.'}"
    )


def _misfit(threshold: Threshold, metric: Metric) -> str:
    span = f"{metric.name} runs from {metric.low:g} " + (f"to {metric.high:g}" if metric.bounded else "up")
    for key in ("min", "max"):
        for amount in _each(getattr(threshold, key)):
            if isinstance(amount, str):
                if metric is not ERRORS:
                    return f"only `errors` takes a percentage as its `{key}`. Write a number, such as 0.8."
            elif not metric.low <= amount <= metric.high:
                return f"`{key}` is {amount:g}, but {span}. Write a number in that range."
    for amount in _each(threshold.tolerance):
        if not isinstance(amount, str) and amount > metric.high - metric.low:
            return f'`tolerance` is {amount:g}, but {span}. Did you mean "{amount:g}%"?'
    if threshold.min is not None and isinstance(threshold.max, float) and threshold.min > threshold.max:
        return "`min` is above `max`, so nothing could pass. Swap them."
    return ""


def merge_thresholds(
    floor: Mapping[str, Threshold], app: Mapping[str, Threshold], metrics: Mapping[str, Metric]
) -> tuple[dict[str, Threshold], list[str]]:
    """Return the stricter of each value, and a note for each of the app's values that was ignored.

    The app's thresholds must have passed `check_threshold`.
    """
    known = {**metrics, **COUNTS}
    merged, notes = dict(floor), []
    for name, theirs in app.items():
        if name not in floor:
            merged[name] = theirs
            continue
        ours = floor[name]
        values: dict[str, object] = {"lower_is_better": ours.lower_is_better}
        for key in ("min", "max", "tolerance"):
            values[key], ignored = _stricter(key, getattr(ours, key), getattr(theirs, key))
            notes += [
                f"The app's `{key}` of {_text(looser)} for {name} is looser than the suite's {_text(kept)}, "
                "so it was ignored."
                for looser, kept in ignored
            ]
        merged[name] = Threshold.model_validate(values)
    for name in floor:
        metric = known[metric_of(name)]
        direction = lower_is_better(metric, directing_threshold(name, floor))
        # A new limit must not turn the suite's tolerance round, which would let any drop through.
        if lower_is_better(metric, directing_threshold(name, merged)) != direction:
            merged[name] = merged[name].model_copy(update={"lower_is_better": direction})
        if name in app and app[name].lower_is_better not in (None, direction):
            notes.append(f"The app's `lower_is_better` for {name} contradicts the suite, so it was ignored.")
    return merged, notes


def _stricter(
    key: str, ours: Amounts | None, theirs: Amounts | None
) -> tuple[Amounts | None, list[tuple[Amount, Amount]]]:
    """Return the strictest number and percentage, and each looser one of theirs beside the one kept."""
    sign = -1 if key == "min" else 1

    def looseness(amount: Amount) -> float:
        return sign * resolve(amount, 1)

    kept: list[Amount] = []
    ignored = []
    for kind in (float, str):
        own, new = ([a for a in _each(side) if isinstance(a, kind)] for side in (ours, theirs))
        if own or new:
            kept.append(min(own + new, key=looseness))
        if own and new and looseness(wanted := min(new, key=looseness)) > looseness(kept[-1]):
            ignored.append((wanted, kept[-1]))
    return (kept[0] if len(kept) == 1 else tuple(kept) or None), ignored


def _text(amount: Amount) -> str:
    return amount if isinstance(amount, str) else f"{amount:g}"
