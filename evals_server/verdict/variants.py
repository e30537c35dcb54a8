"""Compares several variants that were asked the same rows, and says whether one of them is the best.

A variant is the best only if it beats each other one in a paired test. The tests are made stricter by the
number of variants, so that equal variants give a winner in at most 5% of comparisons. A missing score counts
at its worst for the variant that would win, and at its best for the rival.
"""

import math
from collections.abc import Sequence
from operator import sub
from statistics import NormalDist

from evals_api.v1 import variants_pb2 as pb
from evals_api.v1.results_pb2 import TREND_BETTER, TREND_WORSE
from evals_api.v1.rows_pb2 import SCORE_STATE_ERRORED, SCORE_STATE_SCORED
from evals_server.core.metric import LATENCY
from evals_server.verdict.decision import decide
from evals_server.verdict.estimates import Z95, Figure, spread
from evals_server.verdict.scoreboard import percentile
from evals_server.verdict.table import Table
from evals_server.verdict.thresholds import metric_of

_FALSE_WINNERS = 0.05


def compare_variants(table: Table, names: Sequence[str], metric: str = "") -> pb.VariantComparison:
    """Give each side's figures and the outcome.

    Without a `metric`, the first score that has a threshold decides, or else the first score.
    """
    first, thresholds = table.sides[0], table.rules.thresholds
    scored = [name for name in first.metrics if any(side.has_scores(name) for side in table.sides)]
    qualities = [name for name in scored if first.metrics[name].quality]
    limited = [name for name in map(metric_of, thresholds) if name in qualities]
    metric = metric or next(iter([*limited, *qualities, *scored]), "")
    result = pb.VariantComparison(metric=metric, rows=len(first.rows), rounds=table.rounds)
    limits = {name: one for name, one in thresholds.items() if one.min is not None or one.max is not None}
    for name, side, usage in zip(names, table.sides, table.usage, strict=True):
        times = sorted(side.column(LATENCY.name, answered_only=True).values(side.positions()))
        result.variants.add(
            name=name,
            usage=usage,
            latency_ms=percentile(times, 50) if times else None,
            failed_calls=side.calls()[0],
            verdict=decide(side, None, limits, gate=False).verdict if limits else None,
        )
    result.outcome = pb.VARIANT_OUTCOME_INCOMPLETE
    for name in sorted(scored, key=lambda name: name != metric):
        scores = _Scores(table, name)
        for number, variant in enumerate(result.variants):
            variant.metrics.append(scores.figures(number))
        if name == metric and scores.rows:
            _find_the_best(scores, result)
    return result


def _find_the_best(scores: "_Scores", result: pb.VariantComparison) -> None:
    sides = range(len(result.variants))
    leader = max(sides, key=lambda side: math.fsum(scores.worst[side]))
    # The leader was picked after looking, so it may be set against a rival only as one of all the pairs.
    of_any_pair = NormalDist().inv_cdf(1 - _FALSE_WINNERS / (len(sides) * (len(sides) - 1)))
    is_best = all(scores.beats(leader, other) for other in sides if other != leader)
    for side, variant in enumerate(result.variants):
        variant.behind = side != leader and (is_best or scores.beats(leader, side, z=of_any_pair))
    could_win = scores.worst != scores.best and any(
        all(scores.beats(side, other, at_best=True) for other in sides if other != side) for side in sides
    )
    if is_best:
        result.outcome, result.best = pb.VARIANT_OUTCOME_BEST, result.variants[leader].name
    elif not could_win and all(any(column.counts) for column in scores.answered):
        result.outcome = pb.VARIANT_OUTCOME_TOO_CLOSE


class _Scores:
    """Every variant's scores on one metric, on the rows that it applies to."""

    def __init__(self, table: Table, name: str) -> None:
        sides = table.sides
        figure = Figure(name, table.rules.thresholds, sides[0])
        self._metric, self._sign = figure.metric, -1 if figure.lower_is_better else 1
        self._z = NormalDist().inv_cdf(1 - _FALSE_WINNERS / (2 * (len(sides) - 1)))
        # A failed call scores 0, which must not flatter a variant where lower is better.
        flatters = figure.lower_is_better
        self._shown = [side.column(name, answered_only=flatters) for side in sides]
        self.answered = [side.column(name, answered_only=True, keep_confirmed=not flatters) for side in sides]
        states = [scores.cells[name].states for side in sides for scores in side.by_round.values()]
        tried = (SCORE_STATE_SCORED, SCORE_STATE_ERRORED)
        self.rows = [at for at in sides[0].positions() if any(each[at] in tried for each in states)]
        self._ends = figure.ends(self._shown)
        self._missing = [
            list(map(sub, side.answers(name), own.counts))
            for side, own in zip(sides, self.answered, strict=True)
        ]
        worst, best = self._ends[:: self._sign]
        self.worst = [self._filled(side, worst) for side in range(len(sides))]
        """For each variant, each row's mean if its missing scores were the worst. Higher is better."""
        self.best = [self._filled(side, best) for side in range(len(sides))]

    def _filled(self, side: int, value: float) -> list[float]:
        column, missing = self.answered[side], self._missing[side]
        return [
            self._sign
            * (
                (column.totals[at] + missing[at] * value) / n
                if (n := column.counts[at] + missing[at])
                else value
            )
            for at in self.rows
        ]

    def beats(self, one: int, other: int, *, z: float = 0, at_best: bool = False) -> bool:
        """Tell whether a variant beats another whatever the missing scores were, or `at_best` if it could."""
        if not at_best and self._lacks_what_has_no_worst(one, other):
            return False
        own, theirs = (self.best[one], self.worst[other]) if at_best else (self.worst[one], self.best[other])
        mean, reach = self._paired(list(map(sub, own, theirs)), z or self._z)
        return mean > reach

    def _lacks_what_has_no_worst(self, one: int, other: int) -> bool:
        """A call that failed may have been slower or dearer than any that was seen."""
        own, theirs = self._missing[one], self._missing[other]
        return self._sign < 0 and not self._metric.bounded and any(own[at] > theirs[at] for at in self.rows)

    def _paired(self, differences: Sequence[float], z: float) -> tuple[float, float]:
        """Return the mean difference, and how far from it chance alone could take it.

        This is McNemar's test with its continuity correction, extended to any scores. Unlike Student's t, it
        stays honest when only a few rows differ, or when they all differ alike.
        """
        step = max(map(abs, differences)) or self._ends[1] - self._ends[0]
        size = len(differences)
        return math.fsum(differences) / size, (z * math.hypot(*differences) + step) / size

    def figures(self, side: int) -> pb.VariantMetric:
        column, first = self._shown[side], self._shown[0]
        missing = sum(self._missing[side][at] for at in self.rows)
        found = pb.VariantMetric(name=self._metric.name, missing=int(missing), lower_is_better=self._sign < 0)
        if values := [column.means[at] for at in self.rows if column.counts[at]]:
            found.mean = math.fsum(values) / len(values)
            if interval := self._interval(values, found.mean):
                found.low, found.high = interval
        both = [at for at in self.rows if column.counts[at] and first.counts[at]]
        if side and both:
            found.change, reach = self._paired([column.means[at] - first.means[at] for at in both], self._z)
            widest = self._metric.high - self._metric.low
            found.change_low, found.change_high = (
                max(-widest, found.change - reach),
                min(widest, found.change + reach),
            )
            if self.beats(side, 0) or self.beats(0, side):
                found.trend = TREND_BETTER if self.beats(side, 0) else TREND_WORSE
        return found

    def _interval(self, values: Sequence[float], mean: float) -> tuple[float, float] | None:
        if self._metric.quality and set(values) <= {0, 1}:
            # Wilson's interval does not shrink to nothing when every row passes.
            pull = Z95 * Z95 / len(values)
            middle = (mean + pull / 2) / (1 + pull)
            reach: float | None = math.sqrt(pull * (mean * (1 - mean) + pull / 4)) / (1 + pull)
        else:
            middle, reach = mean, spread(values).reach()
        return (
            None
            if reach is None
            else (max(self._metric.low, middle - reach), min(self._metric.high, middle + reach))
        )
