"""One side's scores on one metric, summed up question by question.

One side's scores in every round: compact numbers, without the texts.
"""

import math
from array import array
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from operator import add
from typing import get_args

from evals_api.v1.results_pb2 import Run
from evals_api.v1.rows_pb2 import SCORE_STATE_ERRORED, SCORE_STATE_SCORED, SCORE_STATE_SKIPPED, RowResult
from evals_server.core.metric import LATENCY, Metric
from evals_server.core.rows import Row, Source

Positions = Sequence[int]


def _only(state: int) -> bytes:
    return bytes(int(byte == state) for byte in range(256))


_SCORED, _ERRORED = _only(SCORE_STATE_SCORED), _only(SCORE_STATE_ERRORED)


@dataclass(slots=True)
class Cells:
    """One round of one metric, by position. A value is 0 unless its state is scored."""

    states: bytearray
    values: "array[float]"

    @classmethod
    def empty(cls, size: int) -> "Cells":
        return cls(bytearray(size), array("d", bytes(8 * size)))

    def without(self, positions: Positions) -> "Cells":
        if not positions:
            return self
        copy = Cells(self.states[:], self.values[:])
        for position in positions:
            copy.states[position] = 0
            copy.values[position] = 0.0
        return copy


class Column:
    """Works on whole rounds at a time, which keeps the loops over rows inside the interpreter's C code."""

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
        """0 for a row that has no value."""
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
        """Pooled over the rounds."""
        count = total(self.counts, positions)
        return total(self.totals, positions) / count if count else None

    def values(self, positions: Positions) -> list[float]:
        """Every value of these rows, in no useful order."""
        found: list[float] = []
        for scored, cells in zip(self._scored, self.rounds.values(), strict=True):
            found += compress(pick(cells.values, positions), pick(scored, positions))
        return found

    def history(self, position: int) -> dict[int, float]:
        """A row's value in each round that gave one."""
        return {
            number: cells.values[position]
            for number, cells in self.rounds.items()
            if cells.states[position] == SCORE_STATE_SCORED
        }


def pick(by_row: Sequence[float], positions: Positions) -> Sequence[float]:
    return by_row if len(positions) == len(by_row) else [by_row[position] for position in positions]


def total(by_row: Sequence[float], positions: Positions) -> float:
    return math.fsum(pick(by_row, positions))


SOURCES: tuple[str, ...] = get_args(Source)

_LARGEST = 1e60
"""Beyond this, a variance's square overflows. No real score comes near it."""


@dataclass(slots=True)
class Asking:
    """One round."""

    asked: bytearray
    cells: dict[str, Cells]
    failed: list[int] = field(default_factory=list)
    done: int = 0


@dataclass(slots=True)
class _Tally:
    """A metric's running figures, so that progress costs nothing per row."""

    first_round_only: bool
    states: list[int] = field(default_factory=lambda: [0] * (SCORE_STATE_ERRORED + 1))
    total: float = 0.0
    count: int = 0


class Scoreboard:
    def __init__(self, rows: Sequence[Row], metrics: Mapping[str, Metric]) -> None:
        self.rows = rows
        self.metrics = metrics
        self.askings: dict[int, Asking] = {}
        # A gateway may answer repeats from its cache, so only the first round's latency is real.
        self._tallies = {name: _Tally(first_round_only=name == LATENCY.name) for name in metrics}
        self._columns: dict[tuple[str, bool], Column] = {}

    @property
    def rounds(self) -> int:
        """Rounds begun."""
        return len(self.askings)

    def add(self, result: RowResult, position: int | None = None) -> None:
        """Takes results in any order. Of two for the same round and row, the first stands."""
        number = result.round or 1
        if position is None:
            position = result.position
        asking = self.askings.get(number) or self._begin(number)
        if asking.asked[position]:
            return
        asking.asked[position] = 1
        asking.done += 1
        if result.error:
            asking.failed.append(position)
        self._columns.clear()
        scores = result.scores
        for name in scores:
            tally = self._tallies.get(name)
            if tally is None:
                continue
            score, cells = scores[name], asking.cells[name]
            if not score.HasField("value"):
                state = SCORE_STATE_SKIPPED if score.state == SCORE_STATE_SKIPPED else SCORE_STATE_ERRORED
            elif -_LARGEST < (value := score.value) < _LARGEST:
                state = SCORE_STATE_SCORED
                cells.values[position] = value
                if number == 1 or not tally.first_round_only:
                    tally.total += value
                    tally.count += 1
            else:
                state = SCORE_STATE_ERRORED
            cells.states[position] = state
            tally.states[state] += 1

    def add_drawn(self, source: "Scoreboard", rounds: Sequence[int]) -> None:
        """Adds a whole round, in which each row repeats its result from the given round of `source`."""
        asking = self._begin(self.rounds + 1)
        asking.asked, asking.done = bytearray([1]) * len(rounds), len(rounds)
        asking.failed = [at for n, past in source.askings.items() for at in past.failed if rounds[at] == n]
        for name, tally in self._tallies.items():
            past = {number: other.cells[name] for number, other in source.askings.items()}
            cells = asking.cells[name] = Cells(
                bytearray([past[number].states[at] for at, number in enumerate(rounds)]),
                array("d", [past[number].values[at] for at, number in enumerate(rounds)]),
            )
            for state in (SCORE_STATE_SCORED, SCORE_STATE_SKIPPED, SCORE_STATE_ERRORED):
                tally.states[state] += cells.states.count(state)
            if self.rounds == 1 or not tally.first_round_only:
                tally.total += sum(cells.values)
                tally.count += cells.states.count(SCORE_STATE_SCORED)
        self._columns.clear()

    def _begin(self, number: int) -> Asking:
        size = len(self.rows)
        asking = Asking(bytearray(size), {name: Cells.empty(size) for name in self.metrics})
        self.askings = dict(sorted({**self.askings, number: asking}.items()))
        return asking

    def has(self, round: int, position: int) -> bool:
        return round in self.askings and bool(self.askings[round].asked[position])

    def done(self, round: int) -> int:
        return self.askings[round].done if round in self.askings else 0

    def failed(self, round: int) -> int:
        return len(self.askings[round].failed) if round in self.askings else 0

    def has_scores(self, metric: str) -> bool:
        """Skipped and errored ones count."""
        return metric in self._tallies and any(self._tallies[metric].states)

    def calls(self) -> tuple[int, int]:
        """How many calls failed, and how many there were, in all rounds."""
        return sum(map(self.failed, self.askings)), sum(map(self.done, self.askings))

    def errors(self, positions: Positions) -> int:
        """Failed calls per round on these rows, rounded up."""
        wanted = positions if isinstance(positions, range) else set(positions)
        failed = sum(position in wanted for asking in self.askings.values() for position in asking.failed)
        return math.ceil(failed / self.rounds) if failed else 0

    def positions(self, tag: tuple[str, str] | None = None) -> Positions:
        """The rows with this tag, or all."""
        if tag is None:
            return range(len(self.rows))
        name, value = tag
        if name == "source" and value in SOURCES:
            return [at for at, row in enumerate(self.rows) if row.source == value]
        return [at for at, row in enumerate(self.rows) if row.tags.get(name) == value]

    def column(self, metric: str, *, answered_only: bool = False) -> Column:
        """Valid until the next `add`. `answered_only` leaves out the scores of failed calls."""
        answered_only = answered_only and any(asking.failed for asking in self.askings.values())
        if (metric, answered_only) not in self._columns:
            rounds = {
                number: asking.cells[metric].without(asking.failed if answered_only else ())
                for number, asking in self.askings.items()
                if metric in self.metrics and (number == 1 or not self._tallies[metric].first_round_only)
            }
            self._columns[metric, answered_only] = Column(rounds, len(self.rows))
        return self._columns[metric, answered_only]

    def means(self) -> dict[str, float]:
        return {name: tally.total / tally.count for name, tally in self._tallies.items() if tally.count}

    def summarise(self, run: Run, *, final: bool, answered_only: Container[str] = ()) -> None:
        """Sets `rows`, `errors` and `metrics`.

        When `final`, with percentiles, and with failed calls as skipped on the `answered_only` metrics.
        """
        everything = self.positions()
        run.rows = len(self.rows)
        run.errors = self.errors(everything)
        run.metrics.clear()
        for name, tally in self._tallies.items():
            if not self.has_scores(name):
                continue
            summary = run.metrics[name]
            summary.scored = tally.states[SCORE_STATE_SCORED]
            summary.skipped = tally.states[SCORE_STATE_SKIPPED]
            summary.errored = tally.states[SCORE_STATE_ERRORED]
            if tally.count and final:
                values = sorted(self.column(name, answered_only=name in answered_only).values(everything))
                summary.scored -= tally.count - len(values)
                summary.skipped += tally.count - len(values)
                if values:
                    # Unlike the running total, this does not depend on the order in which rows finished.
                    summary.mean = math.fsum(values) / len(values)
                    summary.p50, summary.p95 = percentile(values, 50), percentile(values, 95)
            elif tally.count:
                summary.mean = tally.total / tally.count


def percentile(ordered: Sequence[float], percent: float) -> float:
    """Interpolates between ranks, as NumPy does by default."""
    rank = (len(ordered) - 1) * percent / 100
    below, above = ordered[math.floor(rank)], ordered[math.ceil(rank)]
    return below + (above - below) * (rank - math.floor(rank))
