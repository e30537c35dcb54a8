"""Copies results with each production question replaced by its id, for code hosts and CI logs."""

from collections.abc import Iterable
from copy import deepcopy
from typing import TypeVar

from evals_api.v1.gate_pb2 import Correction
from evals_api.v1.results_pb2 import Evaluation, QuestionChange, Run
from evals_api.v1.rows_pb2 import Row, RowResult, Score
from evals_api.v1.runs_pb2 import CompareRunsResponse
from evals_server.core.wire import runs_of
from evals_server.reporters.row_wording import withheld_input
from evals_server.reporters.wire_wording import word_subject

S = TypeVar("S", bound=Evaluation | Run)


def public_subject(subject: S) -> S:
    copy = deepcopy(subject)
    for holder in (copy, *runs_of(copy)):
        _withhold([*holder.comparison.lost, *holder.comparison.gained])
    _withhold(result for run in runs_of(copy) for result in run.results)
    if copy.HasField("wording"):
        word_subject(copy)
    return copy


def public_comparison(response: CompareRunsResponse) -> CompareRunsResponse:
    copy = deepcopy(response)
    _withhold([*copy.comparison.lost, *copy.comparison.gained])
    for row in copy.rows:
        row.ClearField("wording")
        if row.change.personal or row.candidate.personal or row.baseline.personal:
            # Writing to an absent part would give a run on its own a main.
            parts = [getattr(row, name) for name in ("change", "candidate", "baseline") if row.HasField(name)]
            for part in parts:
                part.personal = True
            _withhold(parts)
    return copy


def public_correction(entry: Correction) -> Correction:
    if not entry.answer.personal:
        return entry
    copy = deepcopy(entry)
    copy.answer.CopyFrom(public_row(entry.answer))
    copy.row.CopyFrom(Row(id=entry.row.id, input=copy.answer.input))
    copy.ClearField("reason")
    return copy


def _withhold(messages: Iterable[RowResult | QuestionChange]) -> None:
    for message in messages:
        if isinstance(message, RowResult):
            message.CopyFrom(public_row(message))
        else:
            message.CopyFrom(_public_change(message))


# These two name what to keep, so that a field added later is withheld until someone decides otherwise.
def public_row(result: RowResult) -> RowResult:
    if not result.personal:
        return result
    return RowResult(
        row_id=result.row_id,
        round=result.round,
        position=result.position,
        source=result.source,
        personal=True,
        reused=result.reused,
        usage=result.usage,
        latency_ms=result.latency_ms if result.HasField("latency_ms") else None,
        input=withheld_input(result.row_id),
        error="the call failed" if result.error else "",
        scores={
            name: Score(state=score.state, value=score.value if score.HasField("value") else None)
            for name, score in result.scores.items()
        },
    )


def _public_change(change: QuestionChange) -> QuestionChange:
    if not change.personal:
        return change
    return QuestionChange(
        row_id=change.row_id,
        metric=change.metric,
        candidate_score=change.candidate_score,
        baseline_score=change.baseline_score,
        counts=change.counts,
        cause=change.cause,
        loss=change.loss,
        loss_counts=change.loss_counts,
        history=change.history,
        personal=True,
        input=withheld_input(change.row_id),
    )
