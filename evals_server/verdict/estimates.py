"""The few statistics that a verdict needs, in plain Python.

What a threshold's name measures: its level on one side, and its change between two.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from operator import sub

from evals_server.core.metric import LATENCY, Metric
from evals_server.verdict.scoreboard import Column, Positions, Scoreboard, percentile, pick, total
from evals_server.verdict.thresholds import COUNTS, ROWS, Threshold, compass, lower_is_better, parse_name

Z95 = 1.959964
_T95 = (12.706, 4.303, 3.182, 2.776)

_ROUNDING = 1e-9
"""Relative. Far above the error of summing floats, and far below one row in 200,000."""


def rounding(*figures: float) -> float:
    """Differences between figures of this size are mere floating-point error up to here."""
    return _ROUNDING * max(map(abs, figures))


@dataclass(frozen=True, slots=True)
class Noise:
    """A standard error, and the degrees of freedom of its estimate. With none, nothing is known of it."""

    error: float = 0.0
    freedom: float = 0.0

    def reach(self) -> float | None:
        """Half the width of the 95% interval, by Student's t."""
        if self.freedom < 1:
            return None
        z, n = Z95, self.freedom
        # The Cornish-Fisher expansion is within 1% from five degrees of freedom on.
        expansion = z + (z**3 + z) / (4 * n) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * n * n)
        return (expansion if n >= 5 else _T95[int(n) - 1]) * self.error


def spread(values: Sequence[float]) -> Noise:
    """The noise of a mean, judged from how its terms differ. All that a single round can offer."""
    size = len(values)
    if size < 2:
        return Noise()
    mean = math.fsum(values) / size
    squares = sum([(value - mean) * (value - mean) for value in values])
    return Noise(math.sqrt(squares / (size - 1) / size), size - 1)


def repeat_noise(columns: Sequence[Column], positions: Positions) -> Noise | None:
    """The run-to-run noise of a mean, or of a difference of two, from each row's own variance.

    Every row must have a value in every column. None if a column has no row with two.
    """
    variance = uncertainty = 0.0
    for column in columns:
        if len(column.rounds) < 2:
            return None
        counts, squares = pick(column.counts, positions), pick(column.squares, positions)
        repeated = [(square / (n - 1), n) for square, n in zip(squares, counts, strict=True) if n > 1]
        if not repeated:
            return None
        # A row with a single value is taken to vary as the others do on average.
        single = (len(counts) - len(repeated)) * sum([own for own, _ in repeated]) / len(repeated)
        variance += single + sum([own / n for own, n in repeated])
        uncertainty += sum([own * own / (n * n * (n - 1)) for own, n in repeated])
    # Welch-Satterthwaite: when few rows vary, the variance is itself a rough estimate.
    freedom = max(1.0, variance * variance / uncertainty) if uncertainty else math.inf
    return Noise(math.sqrt(variance) / len(positions), freedom)


def percentile_reach(ordered: Sequence[float], percent: float) -> tuple[float, float] | None:
    """How far a percentile's 95% interval reaches down and up, by ranks. None with too few values."""
    size, share = len(ordered), percent / 100
    ranks = Z95 * math.sqrt(size * share * (1 - share))
    low, high = math.floor(size * share - ranks) - 1, math.ceil(size * share + ranks)
    if low < 0 or high >= size:
        return None
    middle = percentile(ordered, percent)
    return middle - ordered[low], ordered[high] - middle


@dataclass(frozen=True, slots=True)
class Level:
    """A figure on one side."""

    value: float | None = None
    """From values only."""
    scored: int = 0
    errored: int = 0
    extremes: tuple[float, ...] = ()
    """The figure with every errored score at its lowest, and at its highest. Empty on an unbounded metric."""

    @property
    def measured(self) -> bool:
        return self.value is not None or self.errored > 0

    @property
    def possible(self) -> tuple[float, ...]:
        return self.extremes or (() if self.errored or self.value is None else (self.value,))


@dataclass(frozen=True, slots=True)
class Pair:
    """A figure on both sides, over the rows that both scored and main answered."""

    candidate: Level
    main: Level
    noise: Noise = field(default_factory=Noise)
    reach: tuple[float, float] | None = None
    """How far the 95% interval of the change reaches down and up."""

    @property
    def change(self) -> float | None:
        if self.candidate.value is None or self.main.value is None:
            return None
        return self.candidate.value - self.main.value


class Figure:
    def __init__(self, name: str, thresholds: Mapping[str, Threshold], candidate: Scoreboard) -> None:
        self.name = name
        selector = parse_name(name)
        self.metric = COUNTS.get(selector.metric) or candidate.metrics.get(
            selector.metric, Metric(selector.metric)
        )
        self.is_count = selector.metric in COUNTS
        self.percentile = selector.percentile
        self.positions = candidate.positions(selector.tag)
        self.lower_is_better = lower_is_better(self.metric, compass(name, thresholds))
        self._candidate = candidate

    def _column(self, board: Scoreboard) -> Column:
        """Without failed calls on main, and where their 0 would flatter the candidate."""
        answered_only = board is not self._candidate or (self.metric.quality and self.lower_is_better)
        return board.column(self.metric.name, answered_only=answered_only)

    @property
    def earns_rounds(self) -> bool:
        return not self.is_count and self.percentile is None and self.metric.name != LATENCY.name

    def level(self, board: Scoreboard) -> Level:
        if self.is_count:
            return self._count(board)
        column = self._column(board)
        scored, errored = _tallies(column, self.positions)
        if self.percentile is not None:
            value = percentile(sorted(column.values(self.positions)), self.percentile) if scored else None
            return Level(value, scored, errored, self._extremes(column, self.positions) if errored else ())
        summed = total(column.totals, self.positions)
        extremes = tuple((summed + errored * end) / (scored + errored) for end in self._ends if errored)
        return Level(summed / scored if scored else None, scored, errored, extremes)

    def level_noise(self) -> Noise:
        """Of the candidate's mean."""
        column = self._column(self._candidate)
        rows = _having(self.positions, column.counts)
        return repeat_noise([column], rows) or spread(pick(column.means, rows))

    def pair(self, main: Scoreboard) -> Pair:
        if self.is_count:
            return Pair(self._count(self._candidate), self._count(main))
        ours, theirs = self._column(self._candidate), self._column(main)
        rows = tried = _having(_having(self.positions, ours.counts), theirs.counts)
        if any(ours.errored) or any(theirs.errored):
            tried = [
                at
                for at in self.positions
                if (ours.counts[at] or ours.errored[at]) and (theirs.counts[at] or theirs.errored[at])
            ]
        levels = self._paired(ours, rows, tried), self._paired(theirs, rows, tried)
        if not rows:
            return Pair(*levels)
        if self.percentile is not None:
            return Pair(*levels, reach=_percentile_change_reach(ours, theirs, rows, self.percentile))
        noise = repeat_noise([ours, theirs], rows) or spread(
            list(map(sub, pick(ours.means, rows), pick(theirs.means, rows)))
        )
        reach = noise.reach()
        return Pair(*levels, noise, None if reach is None else (reach, reach))

    def _count(self, board: Scoreboard) -> Level:
        if self.metric is ROWS:
            return Level(len(self.positions))
        return Level(board.errors(self.positions) if self.positions else None)

    def _paired(self, column: Column, rows: Positions, tried: Positions) -> Level:
        """Each row counts once, however many of its rounds were scored, so both sides weigh it alike."""
        if not rows:
            value = None
        elif self.percentile is not None:
            value = percentile(sorted(column.values(rows)), self.percentile)
        else:
            value = total(column.means, rows) / len(rows)
        scored, errored = _tallies(column, tried)
        # The other side's errored rows join the comparison too, so they move this side's figure as well.
        extremes = self._extremes(column, tried) if errored or len(tried) > len(rows) else ()
        return Level(value, scored, errored, extremes)

    @property
    def _ends(self) -> tuple[float, ...]:
        return (self.metric.low, self.metric.high) if self.metric.bounded else ()

    def _extremes(self, column: Column, rows: Positions) -> tuple[float, ...]:
        if self.percentile is not None:
            values, errored = column.values(rows), _tallies(column, rows)[1]
            return tuple(percentile(sorted(values + [end] * errored), self.percentile) for end in self._ends)
        return tuple(
            math.fsum(
                (column.totals[at] + column.errored[at] * end) / (column.counts[at] + column.errored[at])
                for at in rows
            )
            / len(rows)
            for end in self._ends
        )


def _having(positions: Positions, counts: Sequence[float]) -> Positions:
    picked = pick(counts, positions)
    return positions if all(picked) else list(compress(positions, picked))


def _tallies(column: Column, positions: Positions) -> tuple[int, int]:
    return int(sum(pick(column.counts, positions))), int(sum(pick(column.errored, positions)))


def _percentile_change_reach(
    ours: Column, theirs: Column, rows: Positions, percent: float
) -> tuple[float, float] | None:
    """Joins each side's own interval (the method of variance estimates recovery)."""
    one, other = (percentile_reach(sorted(column.values(rows)), percent) for column in (ours, theirs))
    if one is None or other is None:
        return None
    return math.hypot(one[0], other[1]), math.hypot(one[1], other[0])
