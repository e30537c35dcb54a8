"""One side's scores in every round, kept as compact numbers without the texts."""

import math
from array import array
from collections import Counter
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from operator import add
from typing import get_args

from evals_api.v1.results_pb2 import Run
from evals_api.v1.rows_pb2 import SCORE_STATE_ERRORED, SCORE_STATE_SCORED, SCORE_STATE_SKIPPED, RowResult
from evals_server.core.metric import TIMES, Metric
from evals_server.core.rows import Row, Source

Positions = Sequence[int]
"""The positions of some rows among the job's rows, in order."""

SOURCES: tuple[str, ...] = get_args(Source)

_LARGEST = 1e60
"""A larger score counts as errored, since the square of its variance would overflow."""
_SCORED, _ERRORED = (
    bytes(int(byte == state) for byte in range(256)) for state in (SCORE_STATE_SCORED, SCORE_STATE_ERRORED)
)


@dataclass(slots=True)
class Cells:
    """One round of one metric, by position. A value is 0 unless its state is scored."""

    states: bytearray
    values: "array[float]"

    def without(self, positions: Collection[int]) -> "Cells":
        if not positions:
            return self
        cells = Cells(self.states[:], self.values[:])
        for position in positions:
            cells.states[position] = 0
            cells.values[position] = 0.0
        return cells


class Column:
    """One metric's scores summed row by row. It adds whole rounds at a time, which is fast in CPython."""

    def __init__(self, rounds: dict[int, Cells], size: int) -> None:
        self.rounds = rounds
        self._size = size
        self._scored = [cells.states.translate(_SCORED) for cells in rounds.values()]
        self.counts = self._by_row(self._scored, "H")
        self.totals = self._by_row([cells.values for cells in rounds.values()], "d")
        self.errored = self._by_row([cells.states.translate(_ERRORED) for cells in rounds.values()], "H")

    def _by_row(self, rounds: Sequence[Sequence[float]], kind: str) -> Sequence[float]:
        if len(rounds) == 1:
            return rounds[0]
        sums = [0] * self._size
        for values in rounds:
            sums = list(map(add, sums, values))
        return array(kind, sums)

    @cached_property
    def means(self) -> Sequence[float]:
        """Each row's mean, or 0 if it has no value."""
        if len(self.rounds) == 1:
            return self.totals
        return array(
            "d", [total / n if n else 0.0 for total, n in zip(self.totals, self.counts, strict=True)]
        )

    @cached_property
    def squares(self) -> Sequence[float]:
        """Each row's sum of squared distances from its own mean."""
        sums = [0.0] * self._size
        for scored, cells in zip(self._scored, self.rounds.values(), strict=True):
            sums = [
                total + (value - mean) * (value - mean) if has else total
                for total, has, value, mean in zip(sums, scored, cells.values, self.means, strict=True)
            ]
        return array("d", sums)

    def mean(self, positions: Positions) -> float | None:
        """Return the mean of these rows' means, so that a row with more answers weighs no more."""
        rows = having(positions, self.counts)
        return math.fsum(pick(self.means, rows)) / len(rows) if rows else None

    def values(self, positions: Positions) -> list[float]:
        """Return every value of these rows, in no useful order."""
        found: list[float] = []
        for scored, cells in zip(self._scored, self.rounds.values(), strict=True):
            found += compress(pick(cells.values, positions), pick(scored, positions))
        return found

    def history(self, position: int) -> dict[int, float]:
        """Return a row's value in each round that gave one."""
        return {
            number: cells.values[position]
            for number, cells in self.rounds.items()
            if cells.states[position] == SCORE_STATE_SCORED
        }


@dataclass(slots=True)
class RoundScores:
    """One side's answers in one round. The sets hold positions."""

    asked: bytearray
    cells: dict[str, Cells]
    texts: "array[int]"
    """A hash of each answer, which is enough to tell equal answers."""
    done: int = 0
    reused: bool = False
    """Some of the answers were given in an earlier job."""
    failed: set[int] = field(default_factory=set)
    confirmed: set[int] = field(default_factory=set)
    """Failed calls that kept failing while the side answered other rows, and so are its real behaviour."""
    cached: set[int] = field(default_factory=set)
    repeats: set[int] = field(default_factory=set)
    """Cached replies to rows that were answered before. They are not new answers, and have no scores."""
    doubted: set[int] = field(default_factory=set)
    """Answers that may not be this side's own, or may be out of date. Their scores count as missing."""
    graded: set[int] = field(default_factory=set)
    """Answers for which this job called the judge."""
    graded_before: set[int] = field(default_factory=set)
    """Answers that were reused, or have a grade from the judge's cache."""


class Scoreboard:
    def __init__(self, rows: Sequence[Row], metrics: Mapping[str, Metric]) -> None:
        self.rows = rows
        self.metrics = metrics
        self.by_round: dict[int, RoundScores] = {}
        self.broken: set[int] | None = None
        """The rows that main gets right and this side never does, once that has been looked into."""
        self.perhaps_broken: set[int] = set()
        # Running sums, so that progress costs nothing for each row.
        self._totals = dict.fromkeys(metrics, 0.0)
        self._counts = dict.fromkeys(metrics, 0)
        self._columns: dict[tuple[str, bool, bool], Column] = {}

    @property
    def rounds(self) -> int:
        """The number of rounds that have any answer."""
        return len(self.by_round)

    @property
    def whole_rounds(self) -> int:
        return sum(scores.done == len(self.rows) for scores in self.by_round.values())

    @property
    def reused(self) -> bool:
        return any(scores.reused for scores in self.by_round.values())

    def add(self, result: RowResult, position: int | None = None, *, replace: bool = False) -> None:
        """Take a result. Of two for the same round and row the first stands, unless `replace` is set."""
        number = result.round or 1
        at = result.position if position is None else position
        scores = self.by_round.get(number) or self._begin(number)
        if scores.asked[at]:
            if not replace:
                return
            self._remove(number, at)
        self._columns.clear()
        if result.cached:
            repeat = any(other.asked[at] and at not in other.failed for other in self.by_round.values())
            (scores.repeats if repeat else scores.cached).add(at)
        scores.asked[at] = 1
        scores.done += 1
        if at in scores.repeats:
            return
        scores.texts[at] = hash(result.answer)
        if result.error:
            scores.failed.add(at)
        if result.reused:
            scores.reused = True
        if (judge := result.usage.judge).calls:
            scores.graded.add(at)
        if result.reused or judge.cache_hits:
            scores.graded_before.add(at)
        written = result.scores
        for name in written:
            if (cells := scores.cells.get(name)) is None:
                continue
            score = written[name]
            if not score.HasField("value"):
                skipped = score.state == SCORE_STATE_SKIPPED
                cells.states[at] = SCORE_STATE_SKIPPED if skipped else SCORE_STATE_ERRORED
            elif -_LARGEST < (value := score.value) < _LARGEST:
                cells.states[at], cells.values[at] = SCORE_STATE_SCORED, value
                if number == 1 or name not in TIMES:
                    self._totals[name] += value
                    self._counts[name] += 1
            else:
                cells.states[at] = SCORE_STATE_ERRORED

    def add_drawn(self, source: "Scoreboard", rounds: Sequence[int]) -> None:
        """Add a whole round, in which each row repeats its result from the given round of `source`."""
        scores = self._begin(self.rounds + 1)
        scores.asked, scores.done = bytearray([1]) * len(rounds), len(rounds)
        scores.failed = {at for n, past in source.by_round.items() for at in past.failed if rounds[at] == n}
        scores.confirmed = set(scores.failed)
        for name in self.metrics:
            past = {number: other.cells[name] for number, other in source.by_round.items()}
            scores.cells[name] = Cells(
                bytearray([past[number].states[at] for at, number in enumerate(rounds)]),
                array("d", [past[number].values[at] for at, number in enumerate(rounds)]),
            )
        self._columns.clear()

    def discard(self, number: int) -> None:
        for at in self.positions():
            if self.has(number, at):
                self._remove(number, at)
        del self.by_round[number]
        self._columns.clear()

    def confirm_failures(self, positions: Container[int]) -> None:
        """Count these rows' failed calls, and no others, as the side's real behaviour."""
        for scores in self.by_round.values():
            scores.confirmed = {at for at in scores.failed if at in positions}
        self._columns.clear()

    def doubt(self, positions: Iterable[int]) -> None:
        """Count every score that these rows have so far as missing."""
        doubted = list(positions)
        for scores in self.by_round.values():
            scores.doubted.update(at for at in doubted if scores.asked[at] and at not in scores.repeats)
        self._columns.clear()

    def with_rounds(self, by_round: dict[int, RoundScores]) -> "Scoreboard":
        """Return a view of the same rows with other rounds, to ask what the verdict would then be."""
        view = copy(self)
        view.by_round, view._columns = by_round, {}
        return view

    def _begin(self, number: int) -> RoundScores:
        size = len(self.rows)
        cells = {name: Cells(bytearray(size), array("d", bytes(8 * size))) for name in self.metrics}
        scores = RoundScores(bytearray(size), cells, array("q", bytes(8 * size)))
        self.by_round = dict(sorted({**self.by_round, number: scores}.items()))
        return scores

    def _remove(self, number: int, at: int) -> None:
        scores = self.by_round[number]
        scores.asked[at] = 0
        scores.done -= 1
        for marked in (scores.failed, scores.confirmed, scores.cached, scores.repeats, scores.doubted):
            marked.discard(at)
        scores.graded.discard(at)
        scores.graded_before.discard(at)
        for name, cells in scores.cells.items():
            if cells.states[at] == SCORE_STATE_SCORED and (number == 1 or name not in TIMES):
                self._totals[name] -= cells.values[at]
                self._counts[name] -= 1
            cells.states[at], cells.values[at] = 0, 0.0

    def has(self, round: int, position: int) -> bool:
        return round in self.by_round and bool(self.by_round[round].asked[position])

    def done(self, round: int) -> int:
        return self.by_round[round].done if round in self.by_round else 0

    def lacking(self, round: int) -> list[int]:
        """Return the rows that have no answer in this round."""
        if round not in self.by_round:
            return list(self.positions())
        return [at for at, asked in enumerate(self.by_round[round].asked) if not asked]

    def outages(self) -> dict[int, list[int]]:
        """Return, by round, the failed calls that are not known to be the side's real behaviour."""
        found = {number: sorted(each.failed - each.confirmed) for number, each in self.by_round.items()}
        return {number: positions for number, positions in found.items() if positions}

    def has_scores(self, metric: str) -> bool:
        """Say whether any answer has a score on this metric, even a skipped or an errored one."""
        rounds = self.by_round.values() if metric in self.metrics else ()
        return any(scores.cells[metric].states.count(0) < len(self.rows) for scores in rounds)

    def calls(self, left_out: frozenset[int] = frozenset()) -> tuple[int, int]:
        """Return how many calls failed, and how many there were, in all rounds."""
        failed = asked = 0
        for scores in self.by_round.values():
            failed += len(scores.failed - left_out)
            asked += scores.done - sum(scores.asked[at] for at in scores.repeats | left_out)
        return failed, asked

    def answers(self, metric: str) -> Sequence[int]:
        """Return how many answers each row has, with or without a score, in the rounds that count."""
        sums = [0] * len(self.rows)
        for scores in self._rounds_of(metric).values():
            sums = list(map(add, sums, scores.asked))
            for at in scores.repeats:
                sums[at] -= 1
        return sums

    def failures(self, metric: str = "", *, confirmed_only: bool = False) -> Counter[int]:
        """Return how many calls failed on each row, in the rounds that count for the metric."""
        rounds = self._rounds_of(metric).values()
        return Counter(at for each in rounds for at in (each.confirmed if confirmed_only else each.failed))

    def errors(self, positions: Positions, *, confirmed_only: bool = False) -> float:
        """Return the number of failed calls that these rows have in an average round."""
        failures = self.failures(confirmed_only=confirmed_only)
        wanted = positions if isinstance(positions, range) or not failures else set(positions)
        rounds = self.by_round.values()
        return math.fsum(
            failed / sum(each.asked[at] and at not in each.repeats for each in rounds)
            for at, failed in failures.items()
            if at in wanted
        )

    def positions(self, tag: tuple[str, str] | None = None) -> Positions:
        return range(len(self.rows)) if tag is None else rows_with(tag, self.rows)

    def column(self, metric: str, *, answered_only: bool = False, keep_confirmed: bool = False) -> Column:
        """Return the metric's scores, which stay valid until the scoreboard changes.

        `answered_only` leaves out the 0 of each failed call, except for those that `keep_confirmed` spares.
        """
        answered_only = answered_only and any(scores.failed for scores in self.by_round.values())
        key = (metric, answered_only, answered_only and keep_confirmed)
        if key not in self._columns:
            rounds = {}
            for number, scores in self._rounds_of(metric).items() if metric in self.metrics else ():
                failed = scores.failed - scores.confirmed if keep_confirmed else scores.failed
                left_out = scores.doubted | failed if answered_only else scores.doubted
                rounds[number] = scores.cells[metric].without(left_out)
            self._columns[key] = Column(rounds, len(self.rows))
        return self._columns[key]

    def _rounds_of(self, metric: str) -> dict[int, RoundScores]:
        # A gateway may answer repeats from its cache, so only the first round's latency is real.
        return dict(list(self.by_round.items())[:1]) if metric in TIMES else self.by_round

    def means(self) -> dict[str, float]:
        """Return each metric's running mean over all answers so far."""
        return {name: self._totals[name] / count for name, count in self._counts.items() if count}

    def summarise(self, run: Run, *, final: bool, answered_only: Container[str] = ()) -> None:
        """Set the run's `rows`, `errors` and `metrics`.

        The `final` figures have percentiles, and count failed calls as skipped on `answered_only` metrics.
        """
        everything, running = self.positions(), self.means()
        run.rows = len(self.rows)
        run.errors = whole_calls(self.errors(everything))
        run.metrics.clear()
        for name in filter(self.has_scores, self.metrics):
            summary = run.metrics[name]
            states = b"".join(scores.cells[name].states for scores in self.by_round.values())
            summary.scored = states.count(SCORE_STATE_SCORED)
            summary.skipped = states.count(SCORE_STATE_SKIPPED)
            summary.errored = states.count(SCORE_STATE_ERRORED)
            if not final:
                if name in running:
                    summary.mean = running[name]
                continue
            column = self.column(name, answered_only=name in answered_only)
            values = sorted(column.values(everything))
            counted = (scores.cells[name].states for scores in self._rounds_of(name).values())
            left_out = b"".join(counted).count(SCORE_STATE_SCORED) - len(values)
            summary.scored -= left_out
            summary.skipped += left_out
            if (mean := column.mean(everything)) is not None:
                summary.mean, summary.p50, summary.p95 = mean, percentile(values, 50), percentile(values, 95)


def rows_with(tag: tuple[str, str], rows: Sequence[Row]) -> list[int]:
    """Return the positions that a filter such as `area=finance`, `source=app` or `id=q8` picks."""
    name, value = tag
    if name == "source" and value in SOURCES:
        return [at for at, row in enumerate(rows) if row.source == value]
    return [at for at, row in enumerate(rows) if row.tags.get(name) == value or tag == ("id", row.id)]


def whole_calls(errors: float) -> int:
    """Round an average number of failed calls up, ignoring floating-point error."""
    return math.ceil(round(errors, 6))


def having(positions: Positions, counts: Sequence[float]) -> Positions:
    """Return the positions whose count is not 0."""
    picked = pick(counts, positions)
    return positions if all(picked) else list(compress(positions, picked))


def pick(by_row: Sequence[float], positions: Positions) -> Sequence[float]:
    return by_row if len(positions) == len(by_row) else [by_row[position] for position in positions]


def percentile(ordered: Sequence[float], percent: float) -> float:
    """Return a percentile of sorted values. It interpolates between ranks, as NumPy does by default."""
    rank = (len(ordered) - 1) * percent / 100
    below, above = ordered[math.floor(rank)], ordered[math.ceil(rank)]
    return below + (above - below) * (rank - math.floor(rank))
