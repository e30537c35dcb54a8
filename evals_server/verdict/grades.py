"""Tells whether the judge still grades as it did when main got its grades.

A provider may change the model behind a name. The candidate's new answers then get the new model's grades,
while main keeps the old one's, from the cache or with its reused answers.
"""

import math
from collections.abc import Collection
from random import Random

from evals_server.verdict import drift
from evals_server.verdict.decision import ALLOWING
from evals_server.verdict.estimates import rounding
from evals_server.verdict.scoreboard import Scoreboard
from evals_server.verdict.table import Table

_BEYOND_NOISE = 1.5
"""In standard deviations. It is low, since a false alarm only costs calls to the judge."""


class GradeCheck:
    """A sample of main's earlier grades, if a pass depends on comparing them with fresh ones.

    It is not chosen by score, so a judge that is only noisy moves it up as often as down.
    """

    def __init__(self, table: Table, main: Scoreboard, graded_metrics: Collection[str]) -> None:
        self._candidate, self._main = table.candidate, main
        self._suspects: list[tuple[drift.Comparison, list[int]]] = []
        self.rounds: dict[int, int] = {}
        """For each row of the sample, the round of main's answer that is to be graded again."""
        earlier = _earlier_grades(table.candidate, main)
        if not earlier or (assessment := table.assess()).verdict not in ALLOWING:
            return
        groups: list[list[int]] = []
        for each in sorted(drift.comparisons(assessment), key=lambda c: len(c.figure.positions)):
            figure, column = each.figure, each.figure.column(main)
            if figure.metric.name not in graded_metrics:
                continue
            rows = [at for at in figure.positions if earlier.get(at) in column.history(at)]
            end = max(each.sign * value for value in figure.ends([figure.column(table.candidate), column]))
            if each.matters(main, sum(end - each.sign * column.means[at] for at in rows)):
                self._suspects.append((each, rows))
                groups.append(sorted(set(rows).difference(*groups)))
        budget, offset = drift.most_spot_checks(len(main.rows)), Random(table.rules.seed).random()
        self.rounds = {at: earlier[at] for at in drift.sample(groups, budget, offset)}

    def is_better(self, fresh: Scoreboard) -> bool:
        """Say whether the fresh grades are better beyond noise, and by enough to matter."""
        for each, rows in self._suspects:
            gaps = list(self._gaps(each, rows, fresh).values())
            total, noise = sum(gaps), math.hypot(*gaps)
            if total <= rounding(1, total):
                continue
            # A sample may find less than its share, but one that holds every row misses nothing.
            whole = len(gaps) == len(rows)
            shift = total if whole else (total + 2 * noise) * len(rows) / len(gaps)
            if (whole or total > _BEYOND_NOISE * noise) and each.matters(self._main, shift):
                return True
        return False

    def unchecked(self, fresh: Scoreboard) -> set[int]:
        """Return the sampled rows that got no fresh grade or, if most got none, all that they stand for."""
        found: set[int] = set()
        for each, rows in self._suspects:
            sampled = self.rounds.keys() & rows
            missing = sampled - self._gaps(each, rows, fresh).keys()
            found.update(rows if 2 * len(missing) > len(sampled) else missing)
        return found

    def _gaps(self, each: drift.Comparison, rows: list[int], fresh: Scoreboard) -> dict[int, float]:
        old, new = each.figure.column(self._main), fresh.column(each.figure.metric.name)
        return {
            at: each.sign * (new.means[at] - old.history(at)[self.rounds[at]])
            for at in rows
            if new.counts[at]
        }


def _earlier_grades(candidate: Scoreboard, main: Scoreboard) -> dict[int, int]:
    """Return the rows on which a fresh grade meets one of main's from an earlier job, with main's round."""
    ours = {at for scores in candidate.by_round.values() for at in scores.graded}
    graded_here = {
        (at, scores.texts[at])
        for scores in (*candidate.by_round.values(), *main.by_round.values())
        for at in scores.graded - scores.graded_before
    }
    return {
        at: round
        for round, scores in main.by_round.items()
        for at in scores.graded_before & ours
        if at not in scores.failed and (scores.reused or (at, scores.texts[at]) not in graded_here)
    }
