"""What the engine returns, and the messages that show it to users: `Evaluation` and `Run`."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from evals_api.v1.results_pb2 import (
    LOSS_BROKEN,
    LOSS_FLAKY,
    STATE_FINISHED,
    TREND_BETTER,
    TREND_WORSE,
    Comparison,
    Evaluation,
    Reason,
    Round,
    State,
    Verdict,
)
from evals_api.v1.rows_pb2 import RowResult
from evals_api.v1.runs_pb2 import RowComparison
from evals_server.core.wire import Subject, merge_usage, runs_of
from evals_server.engine.plan import AnswerKey
from evals_server.verdict.asks import Step
from evals_server.verdict.changes import Change, describe, ranked_changes
from evals_server.verdict.decision import ALLOWING, Decision
from evals_server.verdict.table import CANDIDATE, MAIN, Table
from evals_server.verdict.thresholds import best_at_zero

FetchAnswers = Callable[[Sequence[AnswerKey]], Awaitable[list[RowResult]]]

_LISTED = 20
_EXPLAINED_AT_ONCE = 100


@dataclass(frozen=True, slots=True)
class Result:
    table: Table
    decision: Decision

    def write_into(self, subject: Subject) -> None:
        """Give an `Evaluation` or a `Run` its final figures and its verdict."""
        write_progress(self.table, subject, final=True)
        subject.comparison.CopyFrom(self.decision.comparison)
        if line := self.table.describe_asked_again():
            subject.notes.append(line)
        if self.table.cut_short and isinstance(subject, Evaluation) and not subject.advisory:
            subject.cut_short = True
            if self.table.rules.caps.by_caller and self.decision.verdict in ALLOWING:
                subject.advisory = "The caller's own cap cut it short."
        close(subject, STATE_FINISHED, self.decision.verdict, self.decision.reasons)

    def write_over(self, subject: Subject) -> None:
        """Replace the figures and the verdict of a job that has ended, and keep what it spent and when."""
        runs, finished_at = runs_of(subject), subject.finished_at.ToNanoseconds()
        self.table.rounds = subject.rounds
        for usage, run in zip(self.table.usage, runs, strict=True):
            usage.CopyFrom(run.usage)
        # The candidate's earlier builds are the same as before.
        histories = {(lost.row_id, lost.metric): list(lost.history) for lost in subject.comparison.lost}
        for lost in self.decision.comparison.lost:
            lost.history.extend(histories.get((lost.row_id, lost.metric), ()))
        del subject.reasons[:]
        self.write_into(subject)
        for part in (subject, *runs):
            part.finished_at.FromNanoseconds(finished_at)


def write_progress(table: Table, subject: Subject, *, final: bool = False) -> None:
    """Bring the figures of an `Evaluation` or a `Run` up to date."""
    subject.rounds = table.rounds
    answered_only = best_at_zero(table.candidate.metrics, table.rules.thresholds) if final else ()
    for run, board, usage in zip(runs_of(subject), table.sides, table.usage, strict=True):
        board.summarise(run, final=final, answered_only=answered_only)
        run.rounds = board.rounds if final else table.rounds
        run.usage.CopyFrom(usage)
    if isinstance(subject, Evaluation):
        subject.usage.Clear()
        for usage in table.usage:
            merge_usage(subject.usage, usage)


def log_round(table: Table, step: Step, subject: Subject) -> Round:
    """Record the round that a step begins."""
    round = Round(number=step.round, limit=max(step.round, table.rules.rounds), why=step.why)
    if isinstance(subject, Evaluation):
        subject.round_log.append(round)
    return round


def close(
    subject: Subject, state: State.ValueType, verdict: Verdict.ValueType, reasons: Sequence[Reason]
) -> None:
    runs = runs_of(subject)
    for part in (subject, *runs):
        part.state = state
        part.finished_at.GetCurrentTime()
    subject.verdict = runs[0].verdict = verdict
    subject.reasons.extend(reasons)


def changes_of(table: Table, reasons: Sequence[Reason], *, include_unchanged: bool = False) -> list[Change]:
    """List the rows that a gate lost and gained, with those that decided it first."""
    if table.main is None:
        return []
    changes = ranked_changes(
        *(table.candidate, table.main, table.rules.thresholds),
        include_unchanged=include_unchanged,
        failed=[reason.metric for reason in reasons if reason.verdict not in ALLOWING],
        broken=table.candidate.broken or (),
    )
    return table.lost.label(changes) if table.lost else changes


async def side_by_side(changes: Sequence[Change], fetch: FetchAnswers) -> list[RowComparison]:
    """Put both sides' answers beside each change."""
    keys = [
        (side, change.position, round)
        for change in changes
        for side, round in ((CANDIDATE, change.candidate_round), (MAIN, change.baseline_round))
    ]
    results = await fetch(keys) if keys else []
    pairs = zip(changes, results[::2], results[1::2], strict=True)
    rows = (
        RowComparison(change=describe(change, new, old), trend=change.trend, candidate=new, baseline=old)
        for change, new, old in pairs
    )
    # Finding a cause reads every passage.
    return await asyncio.to_thread(list, rows) if results else []


async def explain(comparison: Comparison, changes: Sequence[Change], fetch: FetchAnswers) -> None:
    """Add the questions that were lost and gained to a comparison, and count the causes of all lost ones."""
    lost = [change for change in changes if change.trend == TREND_WORSE]
    gained = [change for change in changes if change.trend == TREND_BETTER]
    comparison.lost_count, comparison.gained_count = len(lost), len(gained)
    comparison.broken_count = sum(change.loss == LOSS_BROKEN for change in lost)
    comparison.flaky_count = sum(change.loss == LOSS_FLAKY for change in lost)
    for row in await side_by_side(lost[:_LISTED] + gained[:_LISTED], fetch):
        (comparison.lost if row.trend == TREND_WORSE else comparison.gained).append(row.change)
    causes = Counter(change.cause for change in comparison.lost)
    for start in range(_LISTED, len(lost), _EXPLAINED_AT_ONCE):
        rows = await side_by_side(lost[start : start + _EXPLAINED_AT_ONCE], fetch)
        causes.update(row.change.cause for row in rows)
    for cause, number in sorted(causes.items(), key=lambda item: (-item[1], item[0])):
        comparison.causes.add(cause=cause, count=number)
