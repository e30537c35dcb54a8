"""Tells a side that has really changed from one that is only noisy.

These tests decide whether main's answers can be trusted, and whether a build that is gated again is still
the build that failed. docs/verdict.md explains them.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from random import Random

from evals_api.v1.results_pb2 import VERDICT_FAIL
from evals_server.verdict.checks import Check
from evals_server.verdict.decision import Assessment
from evals_server.verdict.estimates import Figure, rounding
from evals_server.verdict.scoreboard import Column, Scoreboard
from evals_server.verdict.thresholds import ERRORS, Threshold, metric_of

BEYOND_NOISE = 3.0
"""A difference of this many standard deviations arises by chance about once in 750 tries."""

_FEWEST_CHECKS, _ROWS_PER_CHECK = 10, 5
_COMMON_REPLIES = 3
_BY_CHANCE = 0.001


@dataclass(frozen=True, slots=True)
class Comparison:
    """A tolerance on a quality metric, whose outcome rests on main's answers."""

    figure: Figure
    check: Check
    sign: int
    """Scores times this rise in the direction in which a mistake about main would change the outcome."""

    def matters(self, main: Scoreboard, shift: float) -> bool:
        """Say whether the outcome could change if main's scores moved by this much in all."""
        figure, margin = self.figure, abs(self.check.margin or 0)
        rows = sum(bool(figure.column(main).counts[at]) for at in figure.positions) if shift else 0
        return shift > 0 and (figure.percentile is not None or shift >= margin * rows * (1 - 1e-9))


def comparisons(assessment: Assessment, *, lower: bool = False) -> list[Comparison]:
    """Return the tolerances that a better main could break or, with `lower`, a worse main could mend."""
    return [
        Comparison(finding.figure, check, -1 if finding.figure.lower_is_better != lower else 1)
        for finding in assessment.findings + assessment.on_mains_rows
        for check in finding.checks
        if check.kind == "tolerance" and check.margin is not None
        if finding.figure.metric.quality and (check.verdict == VERDICT_FAIL or not lower)
    ]


def most_spot_checks(rows: int) -> int:
    return max(_FEWEST_CHECKS, rows // _ROWS_PER_CHECK)


class SpotCheck:
    """A sample of the rows on which a mistake about main would change the verdict, to be asked again.

    To uphold a pass, these are rows that main got wrong. With `lower`, to uphold a fail, they are rows on
    which it beat the candidate.
    """

    def __init__(
        self,
        candidate: Scoreboard,
        main: Scoreboard,
        assessment: Assessment,
        seed: str,
        *,
        lower: bool = False,
    ) -> None:
        self._candidate, self._main, self._lower = candidate, main, lower
        self._suspects: list[tuple[Comparison, dict[int, float]]] = []
        groups: list[list[int]] = []
        self.suspects: set[int] = set()
        # A small slice goes first, so that its few rows are sampled as a group of their own.
        for each in sorted(comparisons(assessment, lower=lower), key=lambda c: len(c.figure.positions)):
            if best := self._find_suspects(each):
                self._suspects.append((each, best))
                groups += self._group(each, [at for at in best if at not in self.suspects])
                self.suspects.update(best)
        budget = most_spot_checks(len(main.rows))
        # A main that seems worse is checked twice, so each check gets half.
        self._weights = sample(groups, budget // 2 if lower else budget, Random(seed).random())
        self.rows = sorted(self._weights)

    def _find_suspects(self, each: Comparison) -> dict[int, float]:
        """Return the rows that could matter, each with main's furthest score in the direction of doubt."""
        figure, sign = each.figure, each.sign
        ours, theirs = figure.column(self._candidate), figure.column(self._main)
        end = max(sign * value for value in figure.ends([ours, theirs]))
        failed = self._main.failures(confirmed_only=True)
        furthest = {
            at: max(sign * value for value in theirs.history(at).values())
            for at in figure.positions
            if theirs.counts[at] and ours.counts[at] and sign * theirs.means[at] < end and at not in failed
        }
        best = {at: value for at, value in furthest.items() if value < end}
        if self._lower:
            best = {at: value for at, value in best.items() if value < sign * ours.means[at]}
        elif not self._main.reused:
            # Both sides have just given the same answer, and main gave it to no other row. It is no glitch.
            texts = Counter(_text(self._main, at) for at in best)
            best = {
                at: value
                for at, value in best.items()
                if texts[text := _text(self._main, at)] > 1 or text != _text(self._candidate, at)
            }
        # Rows that main has not answered at all may use up a part of the same margin.
        unanswered = sum(
            end - sign * ours.means[at]
            for at in figure.positions
            if ours.counts[at] and not theirs.counts[at]
        )
        shift = sum(end - value for value in best.values()) + (0 if self._lower else unanswered)
        return best if each.matters(self._main, shift) else {}

    def _group(self, each: Comparison, rows: list[int]) -> list[list[int]]:
        """Set apart the candidate's gains, each of main's commonest replies, and answers that differ.

        An app that is in trouble gives one apology to many rows, which honest mistakes must not hide.
        """
        ours, theirs = each.figure.column(self._candidate), each.figure.column(self._main)
        texts = {at: _text(self._main, at) for at in rows}
        common = {text for text, times in Counter(texts.values()).most_common(_COMMON_REPLIES) if times > 1}
        groups: dict[tuple[bool, int | None, bool], list[int]] = {}
        for at, text in texts.items():
            gained = each.sign * (ours.means[at] - theirs.means[at]) > 0
            differs = not (gained or text in common) and text != _text(self._candidate, at)
            groups.setdefault((gained, text if text in common else None, differs), []).append(at)
        return list(groups.values())

    def differing(self, fresh: Scoreboard) -> list[int]:
        """Return the rows whose fresh answers differ, if they do so beyond noise and by enough to matter."""
        for each, best in self._suspects:
            column = fresh.column(each.figure.metric.name, answered_only=True)
            excess = {
                at: gap
                for at in self.rows
                if at in best and column.counts[at]
                if (gap := each.sign * column.means[at] - best[at]) > rounding(best[at], 1)
            }
            if not excess:
                continue
            size = sum(excess.values()) / len(excess)
            # A sample can find far fewer bad answers than its share, so allow for the most that it may miss.
            unseen = (max(self._weights.values()) - 1) * size * (1 + 3 * math.sqrt(len(excess)))
            shift = sum(gap * self._weights[at] for at, gap in excess.items()) + unseen
            by_chance = self._new_records(each) * min(1, 2 * len(self.rows) / len(best))
            beyond_noise = sum(excess.values()) > by_chance + 2.5 * math.sqrt(by_chance * size)
            if beyond_noise and each.matters(self._main, shift):
                return list(excess)
        return []

    def _new_records(self, each: Comparison) -> float:
        """Estimate how far, in all, one more round would go beyond each row's furthest score so far.

        Any of a row's n answers could have come last, and only the furthest would then have set a record.
        """
        column, total = each.figure.column(self._main), 0.0
        for at in each.figure.positions:
            if column.squares[at]:
                *_, second, first = sorted(each.sign * value for value in column.history(at).values())
                total += (first - second) / column.counts[at]
        return total


def _text(board: Scoreboard, position: int) -> int:
    return next(scores.texts[position] for scores in board.by_round.values() if scores.asked[position])


def sample(groups: Sequence[list[int]], budget: int, offset: float) -> dict[int, float]:
    """Pick rows evenly from each group, and return how many rows each one stands for.

    Rows are asked in order, so even spacing finds a bad moment more surely than chance would.
    """
    weights: dict[int, float] = {}
    for done, group in enumerate(sorted(groups, key=len)):
        size = min(len(group), math.ceil((budget - len(weights)) / (len(groups) - done)))
        for step in range(size):
            weights[group[int((step + offset) * len(group) / size)]] = len(group) / size
    return weights


def is_one_message(board: Scoreboard, positions: Sequence[int]) -> bool:
    """Say whether several rows got the very same answer, as they do from an app that apologises."""
    return len(positions) > 1 and len({_text(board, at) for at in positions}) == 1


def echoes(candidate: Scoreboard, main: Scoreboard) -> list[int]:
    """Return the rows on which main's cached reply may be the candidate's answer, from a cache they share."""
    cached = {at for scores in main.by_round.values() for at in scores.cached}
    same = [at for at in cached if _text(main, at) == _text(candidate, at)]
    separate = len(same) < len(cached) and not any(scores.cached for scores in candidate.by_round.values())
    return [] if separate else same


@dataclass(frozen=True, slots=True)
class WeakRound:
    number: int
    deviations: float
    """How far it lies below the side's other rounds, in standard deviations of chance."""
    one_sided: bool
    """It is better on no row, which noise alone seldom gives."""


def weakest_round(main: Scoreboard, assessment: Assessment, *, lower: bool = False) -> WeakRound | None:
    """Return main's round that is furthest below its others or, with `lower`, furthest above them."""
    if main.rounds < 2:
        return None
    found = (
        weak
        for each in comparisons(assessment, lower=lower)
        for weak in _weak_rounds(each.figure.column(main), each)
    )
    return max(found, key=lambda weak: weak.deviations, default=None)


def _weak_rounds(column: Column, each: Comparison) -> Iterator[WeakRound]:
    """Compare each round with the others. By chance alone, any of a row's scores could be in any round."""
    varying = [at for at in each.figure.positions if column.squares[at] > rounding(column.means[at]) ** 2]
    histories = [(at, column.history(at)) for at in varying]
    for number in column.rounds:
        present = [(at, history[number]) for at, history in histories if number in history]
        gaps = [each.sign * (column.means[at] - value) for at, value in present]
        if sum(gaps) > 0:
            variance = sum(column.squares[at] / column.counts[at] for at, _ in present)
            yield WeakRound(number, sum(gaps) / math.sqrt(variance), min(gaps) > 0)


def has_improved(now: Scoreboard, before: Scoreboard, thresholds: Mapping[str, Threshold]) -> bool:
    """Say whether a build's answers are better than its earlier ones beyond noise, on any threshold."""
    if now.rounds < 2:
        return False
    for name in thresholds:
        figure = Figure(name, thresholds, now)
        if not figure.is_count and metric_of(name) in now.metrics:
            flatters = figure.lower_is_better
            new, old = (board.column(figure.metric.name, answered_only=flatters) for board in (now, before))
            if _is_better(new, old, figure):
                return True
    # Failed calls have no score on some metrics, and a build that was down is not the build that is up.
    rows = now.positions()
    new_errors, old_errors = now.errors(rows), before.errors(rows)
    noise = math.sqrt(new_errors / now.rounds + new_errors / max(1, before.rounds))
    return old_errors - new_errors > BEYOND_NOISE * noise and (old_errors > 1 or ERRORS.name in thresholds)


def _is_better(new: Column, old: Column, figure: Figure) -> bool:
    sign = -1 if figure.lower_is_better else 1
    gain = variance = log_odds = 0.0
    for at in figure.positions:
        n, m = int(new.counts[at]), int(old.counts[at])
        if not n or not m:
            continue
        gap, squares = sign * (new.means[at] - old.means[at]), new.squares[at] + old.squares[at]
        gain += gap
        variance += squares / max(1, n + m - 2) * (1 / n + 1 / m)
        if squares or gap:
            ours, theirs = ([sign * value for value in side.history(at).values()] for side in (new, old))
            log_odds += _log_odds_of_mending(ours, theirs)
    if gain <= rounding(1, gain):
        return False
    # Rows that were mended outright are lost in the sum of many unstable ones, so weigh them too.
    return gain > BEYOND_NOISE * math.sqrt(variance) or log_odds > -math.log(_BY_CHANCE)


def _log_odds_of_mending(new: list[float], old: list[float]) -> float:
    """Weigh whether a row's best scores are its new ones against the chance of that, as a fair bet.

    On an unchanged build, the product of such odds over all rows reaches x at most once in x tries.
    """
    ranked = sorted(new + old)
    best, edge = ranked[len(old) :], ranked[len(old)]
    chance = math.comb(ranked.count(edge), best.count(edge)) / math.comb(len(ranked), len(new))
    if chance == 1:
        return 0.0
    if_mended = chance**0.25
    return math.log(if_mended / chance if min(new) >= max(old) else (1 - if_mended) / (1 - chance))
