"""Estimates of what a threshold names: its level on one side, its change between two, and their noise."""

import math
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from operator import sub

from evals_api.v1.rows_pb2 import SCORE_STATE_ERRORED, SCORE_STATE_SCORED
from evals_server.core.metric import TIMES, Metric
from evals_server.verdict.scoreboard import (
    Column,
    Positions,
    Scoreboard,
    having,
    percentile,
    pick,
    whole_calls,
)
from evals_server.verdict.thresholds import (
    BROKEN,
    COUNTS,
    ROWS,
    Threshold,
    directing_threshold,
    lower_is_better,
    parse_name,
)

Z95 = 1.959964
_T95 = (12.706, 4.303, 3.182, 2.776)

_ROUNDING = 1e-9
"""A relative error far above that of summing floats, and far below one row in 200,000."""


def rounding(*figures: float) -> float:
    """Return the largest difference between figures of this size that is mere floating-point error."""
    return _ROUNDING * max(map(abs, figures))


@dataclass(frozen=True, slots=True)
class Noise:
    """A standard error, and the degrees of freedom of its estimate. With none, the noise is unknown."""

    error: float = 0.0
    freedom: float = 0.0

    def reach(self) -> float | None:
        """Return half the width of the 95% interval, by Student's t."""
        if self.freedom < 1:
            return None
        z, n = Z95, self.freedom
        # The Cornish-Fisher expansion is within 1% from five degrees of freedom on.
        expansion = z + (z**3 + z) / (4 * n) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * n * n)
        return (expansion if n >= 5 else _T95[int(n) - 1]) * self.error


@dataclass(frozen=True, slots=True)
class Level:
    """A figure on one side."""

    value: float | None = None
    """The figure from the scores that have a value."""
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
    """A figure on both sides, over the rows that both scored."""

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


@dataclass(frozen=True, slots=True)
class Bounds:
    """The lowest and highest that a side's figure could be, whatever its missing scores were."""

    extremes: tuple[float, float]
    missing: int


class Figure:
    """What a threshold's name measures, such as the mean of `contains` on the rows tagged `area=finance`."""

    def __init__(
        self,
        name: str,
        thresholds: Mapping[str, Threshold],
        candidate: Scoreboard,
        within: Container[int] | None = None,
    ) -> None:
        self.name = name
        selector = parse_name(name)
        self.metric = COUNTS.get(selector.metric) or candidate.metrics.get(
            selector.metric, Metric(selector.metric)
        )
        self.is_count = selector.metric in COUNTS
        self.percentile, self.tag = selector.percentile, selector.tag
        self.positions = candidate.positions(selector.tag)
        if within is not None:
            self.positions = [at for at in self.positions if at in within]
        self.lower_is_better = lower_is_better(self.metric, directing_threshold(name, thresholds))
        self._candidate = candidate

    def column(self, board: Scoreboard) -> Column:
        """Return a side's scores, without those of main's outages and without any 0 that would flatter."""
        flatters = self.metric.quality and self.lower_is_better
        answered_only = flatters or board is not self._candidate
        return board.column(self.metric.name, answered_only=answered_only, keep_confirmed=not flatters)

    @property
    def earns_rounds(self) -> bool:
        return not self.is_count and self.percentile is None and self.metric.name not in TIMES

    def level(self, board: Scoreboard) -> Level:
        if self.is_count:
            return self._count(board)
        column = self.column(board)
        rows = tried = having(self.positions, column.counts)
        if any(column.errored):
            tried = [at for at in self.positions if column.counts[at] or column.errored[at]]
        return self._level(column, rows, tried)

    def level_noise(self) -> Noise:
        """Return the noise of the candidate's mean."""
        column = self.column(self._candidate)
        rows = having(self.positions, column.counts)
        return repeat_noise([column], rows) or spread(pick(column.means, rows))

    def pair(self, main: Scoreboard) -> Pair:
        if self.is_count:
            return Pair(self._count(self._candidate), self._count(main))
        ours, theirs = self.column(self._candidate), self.column(main)
        rows = tried = having(having(self.positions, ours.counts), theirs.counts)
        if any(ours.errored) or any(theirs.errored):
            tried = [
                at
                for at in self.positions
                if (ours.counts[at] or ours.errored[at]) and (theirs.counts[at] or theirs.errored[at])
            ]
        levels = self._level(ours, rows, tried), self._level(theirs, rows, tried)
        if not rows:
            return Pair(*levels)
        if self.percentile is not None:
            return Pair(*levels, reach=_percentile_change_reach(ours, theirs, rows, self.percentile))
        noise = repeat_noise([ours, theirs], rows) or spread(
            list(map(sub, pick(ours.means, rows), pick(theirs.means, rows)))
        )
        reach = noise.reach()
        return Pair(*levels, noise, None if reach is None else (reach, reach))

    def bounds(self, main: Scoreboard | None) -> list[Bounds]:
        """Return the bounds of the candidate and then of main, or nothing if no score is missing.

        A score is missing if the metric applies to its row, which any other answer to that row can show.
        """
        name, sides = self.metric.name, [self._candidate, *([main] if main else [])]
        if self.is_count or name not in self._candidate.metrics:
            return []
        columns = [self._candidate.column(name, answered_only=True), *map(self.column, sides[1:])]
        if all(min(column.counts, default=0) == len(column.rounds) for column in columns):
            return []
        states = [scores.cells[name].states for side in sides for scores in side.by_round.values()]
        tried = (SCORE_STATE_SCORED, SCORE_STATE_ERRORED)
        rows = [at for at in self.positions if any(each[at] in tried for each in states)]
        gaps = []
        for side, column in zip(sides, columns, strict=True):
            missing = list(map(sub, side.answers(name), column.counts))
            if not self.metric.quality:
                # A call that really fails has no latency or cost to go missing. It counts in `errors`.
                for at, failed in side.failures(name, confirmed_only=side is main).items():
                    missing[at] = max(0, missing[at] - failed)
            gaps.append(missing)
            rows = [at for at in rows if column.counts[at] or missing[at]]
        if not any(any(pick(missing, rows)) for missing in gaps):
            return []
        low, high = self.ends(columns)
        return [
            Bounds(
                (self._filled(column, rows, missing, low), self._filled(column, rows, missing, high)),
                int(sum(pick(missing, rows))),
            )
            for column, missing in zip(columns, gaps, strict=True)
        ]

    def ends(self, columns: Sequence[Column]) -> tuple[float, float]:
        """Return the metric's range or, if it has none, that of the values seen."""
        if self.metric.bounded:
            return self.metric.low, self.metric.high
        seen = [value for column in columns for value in column.values(self.positions)]
        # A function that has only returned 0 so far may well return 1.
        seen += (0.0, 1.0) if self.metric.quality and set(seen) <= {0, 1} else ()
        return min(seen, default=0.0), max(seen, default=0.0)

    def _count(self, board: Scoreboard) -> Level:
        if self.metric is ROWS:
            return Level(len(self.positions))
        if self.metric is BROKEN:
            if self._candidate.broken is None:
                return Level()
            sure, unsure = (
                len(rows.intersection(self.positions))
                for rows in (board.broken or set(), board.perhaps_broken)
            )
            return Level(sure, len(self.positions) - unsure, unsure, (sure, sure + unsure) if unsure else ())
        errors = board.errors(self.positions, confirmed_only=board is not self._candidate)
        return Level(whole_calls(errors) if self.positions else None)

    def _level(self, column: Column, rows: Positions, tried: Positions) -> Level:
        """Return the figure over `rows`, and its extremes over `tried`, which adds those that errored."""
        if self.percentile is not None and rows:
            value: float | None = percentile(sorted(column.values(rows)), self.percentile)
        else:
            value = column.mean(rows)
        scored, errored = (int(sum(pick(counts, tried))) for counts in (column.counts, column.errored))
        extremes: tuple[float, ...] = ()
        # The other side's errored rows join the comparison too, so they move this side's figure as well.
        if self.metric.bounded and (errored or len(tried) > len(rows)):
            ends = self.metric.low, self.metric.high
            extremes = tuple(self._filled(column, tried, column.errored, end) for end in ends)
        return Level(value, scored, errored, extremes)

    def _filled(self, column: Column, rows: Positions, gaps: Sequence[float], value: float) -> float:
        """Return the figure if each row had `gaps` further scores, all of this value."""
        if self.percentile is not None:
            filling = [value] * int(sum(pick(gaps, rows)))
            return percentile(sorted(column.values(rows) + filling), self.percentile)
        means = ((column.totals[at] + gaps[at] * value) / (column.counts[at] + gaps[at]) for at in rows)
        return math.fsum(means) / len(rows)


def spread(values: Sequence[float]) -> Noise:
    """Estimate the noise of a mean from how its terms differ, which is all that one round can offer."""
    size = len(values)
    if size < 2:
        return Noise()
    mean = math.fsum(values) / size
    squares = sum([(value - mean) * (value - mean) for value in values])
    return Noise(math.sqrt(squares / (size - 1) / size), size - 1)


def repeat_noise(columns: Sequence[Column], positions: Positions) -> Noise | None:
    """Estimate the run-to-run noise of a mean, or of a difference of two, from each row's own variance.

    Every row must have a value in every column. The result is None if a column has no row with two.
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
    """Return how far a percentile's 95% interval reaches down and up, or None if there are too few values."""
    size, share = len(ordered), percent / 100
    ranks = Z95 * math.sqrt(size * share * (1 - share))
    low, high = math.floor(size * share - ranks) - 1, math.ceil(size * share + ranks)
    if low < 0 or high >= size:
        return None
    middle = percentile(ordered, percent)
    return middle - ordered[low], ordered[high] - middle


def _percentile_change_reach(
    ours: Column, theirs: Column, rows: Positions, percent: float
) -> tuple[float, float] | None:
    """Join the two sides' own intervals, by the method of variance estimates recovery."""
    one, other = (percentile_reach(sorted(column.values(rows)), percent) for column in (ours, theirs))
    if one is None or other is None:
        return None
    return math.hypot(one[0], other[1]), math.hypot(one[1], other[0])
