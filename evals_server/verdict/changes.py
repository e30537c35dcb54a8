"""Finds where two sides differ: the rows that the candidate lost and gained, and each group's scores."""

import re
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from evals_api.v1.results_pb2 import (
    CAUSE_UNSPECIFIED,
    LOSS_UNSPECIFIED,
    TREND_BETTER,
    TREND_UNCLEAR,
    TREND_WORSE,
    Breakdown,
    Cause,
    Loss,
    QuestionChange,
    Trend,
)
from evals_api.v1.rows_pb2 import RowResult, ToolCall, Turn
from evals_server.core.rows import Row
from evals_server.core.text import count, shorten
from evals_server.verdict.estimates import rounding
from evals_server.verdict.scoreboard import SOURCES, Column, Positions, Scoreboard
from evals_server.verdict.thresholds import Threshold, best_at_zero, metric_of, parse_name

_TEXT_CHARS = 500
_SHARED_CHARS = 200
_TURNS_SHOWN, _CALLS_SHOWN = 6, 3
_TURN_CHARS, _CALL_CHARS = 200, 80
_EXPECTED_SHOWN = 10


@dataclass(frozen=True, slots=True)
class Change:
    position: int
    trend: Trend.ValueType
    candidate_round: int
    """The round of an answer that shows the change."""
    baseline_round: int
    metric: str = ""
    """It is empty when no metric has a value on both sides."""
    candidate_score: float = 0.0
    baseline_score: float = 0.0
    counts: str = ""
    loss: Loss.ValueType = LOSS_UNSPECIFIED
    loss_counts: str = ""
    row: Row | None = None


class _Sides:
    def __init__(self, candidate: Scoreboard, main: Scoreboard, thresholds: Mapping[str, Threshold]) -> None:
        self.candidate, self.main = candidate, main
        self.best_at_zero = best_at_zero(candidate.metrics, thresholds)

    def columns(self, name: str) -> tuple[Column, Column]:
        ours = self.candidate.column(name, answered_only=name in self.best_at_zero)
        return ours, self.main.column(name, answered_only=True, keep_confirmed=name not in self.best_at_zero)


def moves(
    candidate: Scoreboard, main: Scoreboard, thresholds: Mapping[str, Threshold]
) -> dict[int, tuple[float, str]]:
    """Return each changed row's largest move and its metric, by position. A negative move is for the worse.

    Metrics with a threshold come first: another counts only for a row on which none of those moved.
    """
    found: dict[int, tuple[float, str]] = {}
    sides = _Sides(candidate, main, thresholds)
    for names in _quality_metrics(candidate, thresholds):
        settled = set(found)
        for name in names:
            metric = candidate.metrics[name]
            scale = (metric.high - metric.low if metric.bounded else 1) * (
                -1 if name in sides.best_at_zero else 1
            )
            ours, theirs = sides.columns(name)
            for at, (one, other) in enumerate(zip(ours.means, theirs.means, strict=True)):
                if one == other or not ours.counts[at] or not theirs.counts[at] or at in settled:
                    continue
                if abs(one - other) > rounding(one, other):
                    move, (largest, _) = round((one - other) / scale, 12), found.get(at, (0.0, ""))
                    # Of a loss and a gain of one size, the loss is the news.
                    if (abs(move), -move) > (abs(largest), -largest):
                        found[at] = (move, name)
    return found


def _quality_metrics(board: Scoreboard, thresholds: Mapping[str, Threshold]) -> tuple[list[str], list[str]]:
    """Return the quality metrics with a threshold, and those without. Costs move on every row anyway."""
    gated = set(map(metric_of, thresholds))
    names = [name for name, metric in board.metrics.items() if metric.quality]
    return [name for name in names if name in gated], [name for name in names if name not in gated]


def ranked_changes(
    candidate: Scoreboard,
    main: Scoreboard,
    thresholds: Mapping[str, Threshold],
    *,
    include_unchanged: bool = False,
    failed: Iterable[str] = (),
    broken: Container[int] = (),
) -> list[Change]:
    """List the rows lost, the worst first; those gained, the best first; then the rest, if they are wanted.

    Rows that are picked by a threshold that `failed`, such as `contains[critical=true]`, come first, and
    then those that are `broken`.
    """
    tags = {tag for name in failed if (tag := parse_name(name).tag)}
    decisive = {at for tag in tags for at in candidate.positions(tag)}
    moved, sides = moves(candidate, main, thresholds), _Sides(candidate, main, thresholds)
    order = sorted(
        moved, key=lambda at: (moved[at][0] > 0, at not in decisive, at not in broken, -abs(moved[at][0]), at)
    )
    changes = [
        _change(sides, at, moved[at][1], TREND_WORSE if moved[at][0] < 0 else TREND_BETTER) for at in order
    ]
    if include_unchanged:
        gated, others = _quality_metrics(candidate, thresholds)
        rest = (_unchanged(sides, at, gated + others) for at in candidate.positions() if at not in moved)
        changes += filter(None, rest)
    return changes


def _unchanged(sides: _Sides, position: int, names: list[str]) -> Change | None:
    for name in names:
        if all(column.counts[position] for column in sides.columns(name)):
            return _change(sides, position, name, TREND_UNCLEAR)
    boards = sides.candidate, sides.main
    ours, theirs = (next((n for n in board.by_round if board.has(n, position)), 0) for board in boards)
    return Change(position, TREND_UNCLEAR, ours, theirs) if ours and theirs else None


def _change(sides: _Sides, position: int, name: str, trend: Trend.ValueType) -> Change:
    ours, theirs = sides.columns(name)
    one, other = ours.means[position], theirs.means[position]
    own, others = ours.history(position), theirs.history(position)
    if {*own.values(), *others.values()} <= {0, 1}:
        counts = (
            f"main {sum(others.values()):.0f}/{len(others)}, candidate {sum(own.values()):.0f}/{len(own)}"
        )
    else:
        over = f", over {count(len(own), 'round')}" if len(own) == len(others) > 1 else ""
        counts = f"main {other:.3g}, candidate {one:.3g}{over}"
    rounds = _typical(own, one, one > other), _typical(others, other, one < other)
    return Change(position, trend, *rounds, name, one, other, counts, row=sides.candidate.rows[position])


def _typical(history: dict[int, float], mean: float, higher: bool) -> int:
    """Pick the round that shows the change best. For 4 right of 5 against main's 5, that is the miss."""
    return min(
        history, key=lambda n: (history[n] != mean and (history[n] > mean) != higher, abs(history[n] - mean))
    )


def describe(change: Change, candidate: RowResult, baseline: RowResult) -> QuestionChange:
    """Describe a change by the two answers of its `candidate_round` and `baseline_round`."""
    worse = baseline if change.trend == TREND_BETTER else candidate
    reason = worse.scores[change.metric].reason if change.metric in worse.scores else ""
    question, expected = candidate.input, candidate.expected[:_EXPECTED_SHOWN]
    new, old = _answer(candidate), _answer(baseline)
    # Of a conversation, show the turn that the score is about. The row's expected answer is the last turn's.
    end = len(candidate.transcript) if change.trend == TREND_WORSE else 0
    named = re.match(r"turn ([1-9]\d?): ", reason)
    if named and (turn := int(named[1])) < min(len(candidate.transcript), len(baseline.transcript)):
        ours, theirs = candidate.transcript[turn - 1], baseline.transcript[turn - 1]
        if not (candidate.error or baseline.error):
            question, expected, new, old = ours.input, [], ours.answer, theirs.answer
            end = min(end, turn)
    start = max(0, end - _TURNS_SHOWN)
    new, old = from_first_difference(new, old, _SHARED_CHARS)
    return QuestionChange(
        row_id=candidate.row_id,
        metric=change.metric,
        input=shorten(question, _TEXT_CHARS),
        expected=[shorten(text, _TEXT_CHARS) for text in expected],
        candidate_answer=shorten(new, _TEXT_CHARS),
        baseline_answer=shorten(old, _TEXT_CHARS),
        reason=shorten(reason, _TEXT_CHARS),
        candidate_score=change.candidate_score,
        baseline_score=change.baseline_score,
        counts=change.counts,
        loss=change.loss,
        loss_counts=change.loss_counts,
        cause=cause_of_change(change, candidate, baseline),
        personal=candidate.personal or baseline.personal,
        candidate_turns=map(_short_turn, candidate.transcript[start:end]),
        baseline_turns=map(_short_turn, baseline.transcript[start:end]),
        turns_left_out=start,
    )


def _short_turn(turn: Turn) -> Turn:
    calls = [
        ToolCall(name=shorten(call.name, _CALL_CHARS), arguments=shorten(call.arguments, _CALL_CHARS))
        for call in turn.tool_calls[:_CALLS_SHOWN]
    ]
    return Turn(
        input=shorten(turn.input, _TURN_CHARS), answer=shorten(turn.answer, _TURN_CHARS), tool_calls=calls
    )


def cause_of_change(change: Change, candidate: RowResult, baseline: RowResult) -> Cause.ValueType:
    if change.trend != TREND_WORSE or change.row is None:
        return CAUSE_UNSPECIFIED
    from evals_server.verdict.causes import cause_of

    return cause_of(change.row, candidate, baseline)


def _answer(result: RowResult) -> str:
    return f"(the call failed: {result.error})" if result.error else result.answer


def from_first_difference(one: str, other: str, kept: int) -> tuple[str, str]:
    """Cut a long opening that two texts share to its last `kept` characters, so that they differ early."""
    if one == other or one[: 2 * kept] != other[: 2 * kept]:
        return one, other
    shared = next(at for at, (ours, theirs) in enumerate(zip_longest(one, other)) if ours != theirs)
    start = one.find(" ", shared - kept, shared) + 1 or shared - kept
    return f"…{one[start:]}", f"…{other[start:]}"


_GROUPS = 100
_LABEL_CHARS = 100
_FEW_ROWS = 10


def breakdowns(
    candidate: Scoreboard, main: Scoreboard | None, answered_only: Container[str] = ()
) -> list[Breakdown]:
    """Return each group's means. Main's leave out failed calls, as do the candidate's in `answered_only`."""
    return [
        Breakdown(
            tag=shorten(tag, _LABEL_CHARS),
            value=shorten(value, _LABEL_CHARS),
            rows=len(positions),
            candidate=_means(candidate, positions, answered_only),
            baseline=_means(main, positions, main.metrics) if main else None,
        )
        for tag, value, positions in _groups(candidate.rows)
    ]


def _means(board: Scoreboard, positions: Positions, answered_only: Container[str]) -> dict[str, float]:
    means = {
        name: board.column(name, answered_only=name in answered_only).mean(positions)
        for name in board.means()
    }
    return {name: mean for name, mean in means.items() if mean is not None}


def _groups(rows: Sequence[Row]) -> Iterator[tuple[str, str, Positions]]:
    """Yield the groups of rows: by source, and then by tag, starting with the tag that has fewest values."""
    sources: dict[str, list[int]] = {source: [] for source in SOURCES}
    tags: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for position, row in enumerate(rows):
        sources[row.source].append(position)
        for tag, value in row.tags.items():
            if len(values := tags[tag]) <= _GROUPS:
                values[value].append(position)
    yield from (("source", source, positions) for source, positions in sources.items() if positions)
    room = _GROUPS - sum(map(bool, sources.values()))
    for tag, values in sorted(tags.items(), key=lambda item: (len(item[1]), item[0])):
        # A dataset's spare columns become tags too, and one that is different on every row groups nothing.
        if len(values) > room or (
            len(values) > _FEW_ROWS and all(len(rows) == 1 for rows in values.values())
        ):
            continue
        for value, positions in sorted(values.items()):
            # Breakdowns reach code hosts, and a value that only personal rows have may itself be personal.
            if not (tag == "source" and value in SOURCES) and not all(rows[at].personal for at in positions):
                room -= 1
                yield tag, value, positions
