"""Tells the lost rows that are broken from those that are only flaky, and says which to ask to find out."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from statistics import median

from evals_api.v1.results_pb2 import LOSS_BROKEN, LOSS_FLAKY, LOSS_UNSPECIFIED, Loss
from evals_api.v1.rows_pb2 import SCORE_STATE_SCORED, RowResult
from evals_server.verdict.changes import Change, moves
from evals_server.verdict.estimates import Figure
from evals_server.verdict.scoreboard import Column, Scoreboard
from evals_server.verdict.thresholds import Threshold

_FALSE_ALARMS = 0.004
"""The chance that an unchanged build has any row named as broken."""
MOST_TRIES = 30
"""The most calls to both sides that one lost row is given."""
_MAINS_MISSES = 1 / 5
"""A row that main gets wrong more often than this was never reliable, so it cannot be broken."""


@dataclass(slots=True)
class LostRow:
    """A lost row's scores on both sides, on a scale from 0 for the worst to 1 for the best."""

    metric: str
    worst: float
    best: float
    usual: float = 0.0
    """What main usually scores."""
    scores: tuple[list[float], list[float]] = field(default_factory=lambda: ([], []))
    """The candidate's scores on this row, and then main's."""
    tries: int = 0

    def add(self, side: int, value: float) -> None:
        self.scores[side].append((value - self.worst) / (self.best - self.worst))

    @property
    def right(self) -> tuple[int, int]:
        """Count each side's answers that are less than half of the range below main's usual score."""
        ours, theirs = (sum(value > self.usual - 0.5 for value in values) for values in self.scores)
        return ours, theirs

    def chance(self) -> float:
        """Return how likely these answers are if both sides are alike, at the rate that suits them best."""
        return _chance(len(self.scores[0]), len(self.scores[1]), self.right[1])

    def calls_to_confirm(self, bar: float) -> int:
        """Return how many more answers show that it is broken, if only the candidate keeps failing."""
        (ours, theirs), right, calls = map(len, self.scores), self.right[1], 0
        while _chance(ours, theirs, right) > bar and calls < MOST_TRIES:
            asks_ours, asks_theirs = _whom_to_ask(ours, theirs)
            ours, theirs, right = ours + asks_ours, theirs + asks_theirs, right + asks_theirs
            calls += asks_ours + asks_theirs
        return calls

    def could_be_broken(self) -> bool:
        (ours, theirs), asked = self.right, len(self.scores[1])
        return not ours and asked - theirs <= _MAINS_MISSES * asked

    def counts(self) -> str:
        (ours, theirs), (own, others) = self.right, self.scores
        return f"main {theirs}/{len(others)}, candidate {ours}/{len(own)}"


def _chance(ours: int, theirs: int, right: int) -> float:
    asked = ours + theirs
    rate = right / asked
    return math.comb(theirs, right) * rate**right * (1 - rate) ** (asked - right)


def _whom_to_ask(ours: int, theirs: int) -> tuple[bool, bool]:
    """Say whether to ask the candidate, and main. Even numbers of answers tell the most."""
    return ours <= theirs + 1, theirs < ours


def _scale(figure: Figure, columns: Sequence[Column]) -> tuple[float, float]:
    """Return a metric's worst and best score. Without a range, scores that lie close together are alike."""
    low, high = figure.ends(columns)
    if not figure.metric.bounded:
        low, high = min(low, 0), max(high, 1)
    return (high, low) if figure.lower_is_better else (low, high)


def _unanswered(
    candidate: Scoreboard, main: Scoreboard, thresholds: Mapping[str, Threshold]
) -> dict[int, tuple[float, str]]:
    """Return as losses the rows that main scored and the candidate never answered.

    Where lower is better, a failed call has no score, and so moves nothing.
    """
    never = [at for at, failed in candidate.failures().items() if failed == candidate.rounds]
    return {
        at: (-1, name)
        for name, metric in candidate.metrics.items()
        if never and metric.quality and (figure := Figure(name, thresholds, candidate)).lower_is_better
        for at in never
        if figure.column(main).counts[at]
    }


class LostRows:
    """The rows on which the candidate did worse than main. Answers that are added later count only here."""

    def __init__(self, candidate: Scoreboard, main: Scoreboard, thresholds: Mapping[str, Threshold]) -> None:
        self.rows: dict[int, LostRow] = {}
        unanswered, scales = _unanswered(candidate, main, thresholds), {}
        moved = unanswered | moves(candidate, main, thresholds)
        varying = set(moved)
        for at, (move, name) in moved.items():
            if name not in scales:
                figure = Figure(name, thresholds, candidate)
                columns = [figure.column(candidate), figure.column(main)]
                scales[name] = (columns, _scale(figure, columns))
                varying.update(
                    at for column in columns for at, squares in enumerate(column.squares) if squares
                )
            if move < 0:
                columns, ends = scales[name]
                row = self.rows[at] = LostRow(name, *ends)
                for side, column in enumerate(columns):
                    for value in column.history(at).values():
                        row.add(side, value)
                if not row.scores[0]:
                    row.scores[0].extend([0.0] * candidate.rounds)
                row.usual = median(row.scores[1])
        wavers = any(any(column.squares) for columns, _ in scales.values() for column in columns)
        self.looks_noisy = len(varying) - len(self.rows) > 1 or wavers
        # Every unstable row is a chance of a false alarm, and one round shows only half of them.
        self._bar = _FALSE_ALARMS / max(4, len(varying) * (2 if candidate.rounds + main.rounds < 4 else 1))
        self._open_before = math.inf

    def add(self, side: int, result: RowResult) -> None:
        if (row := self.rows.get(result.position)) is None:
            return
        row.tries += 1
        score = result.scores.get(row.metric)
        # A failed call is the candidate's worst answer, but says nothing of what main would have answered.
        if result.error and side == 0:
            row.add(side, row.worst)
        elif score and score.state == SCORE_STATE_SCORED and not (result.error or result.cached):
            row.add(side, score.value)

    def loss(self, position: int) -> Loss.ValueType:
        if (row := self.rows.get(position)) is None:
            return LOSS_UNSPECIFIED
        if row.could_be_broken():
            return LOSS_BROKEN if row.chance() <= self._bar else LOSS_UNSPECIFIED
        return LOSS_FLAKY if any(len(set(values)) > 1 for values in row.scores) else LOSS_UNSPECIFIED

    def with_loss(self, loss: Loss.ValueType) -> set[int]:
        return {at for at in self.rows if self.loss(at) == loss}

    def label(self, changes: Sequence[Change]) -> list[Change]:
        """Say of each change whether it is a broken row or a flaky one."""
        return [
            replace(change, loss=loss, loss_counts=self.rows[change.position].counts())
            if (loss := self.loss(change.position))
            else change
            for change in changes
        ]

    def undecided(self) -> list[int]:
        return sorted(at for at in self.with_loss(LOSS_UNSPECIFIED) if self.rows[at].could_be_broken())

    def to_ask(self, budget: float = math.inf) -> tuple[list[int], list[int]]:
        """Return the undecided rows to ask the candidate next, and main.

        Once asking them all finds no flaky one, the `budget` of calls goes to as many as it can confirm.
        """
        rows = [at for at in self.undecided() if self.rows[at].tries < MOST_TRIES]
        steady, self._open_before = len(rows) == self._open_before, len(rows)
        if steady:
            needed = accumulate(self.rows[at].calls_to_confirm(self._bar) for at in rows)
            rows = [at for at, calls in zip(rows, needed, strict=True) if calls <= budget]
        whom = {at: _whom_to_ask(*map(len, self.rows[at].scores)) for at in rows}
        return [at for at in rows if whom[at][0]], [at for at in rows if whom[at][1]]
