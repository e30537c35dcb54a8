"""Helpers for the API's protobuf messages: JSON, rows, answers, usage, and a job's Evaluation or Run."""

from typing import Any

from google.protobuf.message import Message as ProtoMessage

from evals_api.v1 import rows_pb2 as pb
from evals_api.v1.events_pb2 import Snapshot
from evals_api.v1.results_pb2 import STATE_CANCELLED, STATE_FINISHED, Evaluation, Run, Verdict
from evals_server.core.rows import Answer, Row, ToolCall, Turn

Subject = Evaluation | Run
"""What a job produces: a gate's Evaluation, or a Run on its own."""

_UINT32_MAX = 2**32 - 1


def to_json(message: ProtoMessage) -> dict[str, Any]:
    """Return the JSON that every interface gives: the proto's own names, with zero values printed."""
    from google.protobuf.json_format import MessageToDict

    return MessageToDict(message, preserving_proto_field_name=True, always_print_fields_with_no_presence=True)


def tool_call_messages(calls: tuple[ToolCall, ...]) -> list[pb.ToolCall]:
    return [pb.ToolCall(name=call.name, arguments=call.arguments) for call in calls]


def chat_messages(row: Row) -> list[pb.ChatMessage]:
    return [pb.ChatMessage(role=turn.role, content=turn.content) for turn in row.messages]


def answer_of(result: pb.RowResult) -> Answer:
    """Turn a stored result back into an answer that can be scored again."""
    return Answer(
        text=result.answer,
        contexts=tuple(result.contexts),
        tool_calls=tuple(ToolCall(call.name, call.arguments) for call in result.tool_calls),
        latency_ms=result.latency_ms if result.HasField("latency_ms") else None,
        error=result.error,
        transcript=tuple(Turn(turn.input, _answer_in(turn)) for turn in result.transcript),
        interrupted=result.interrupted,
    )


def _answer_in(turn: pb.Turn) -> Answer:
    calls = tuple(ToolCall(call.name, call.arguments) for call in turn.tool_calls)
    return Answer(
        turn.answer, tuple(turn.contexts), calls, turn.latency_ms if turn.HasField("latency_ms") else None
    )


def add_usage(
    total: pb.ModelUsage,
    *,
    calls: int = 0,
    input_tokens: int = 0,
    output_tokens: int = 0,
    cost_usd: float = 0.0,
    cache_hits: int = 0,
) -> None:
    """Add to `total`. An app can claim any number of tokens, so those counts stop at the 32-bit limit."""
    # Writing to a message is slow, this runs for each row, and most of these are 0.
    total.calls += calls
    if input_tokens or output_tokens:
        total.input_tokens = min(total.input_tokens + input_tokens, _UINT32_MAX)
        total.output_tokens = min(total.output_tokens + output_tokens, _UINT32_MAX)
    if cost_usd:
        total.cost_usd += cost_usd
    if cache_hits:
        total.cache_hits += cache_hits


def merge_usage(total: pb.Usage, more: pb.Usage) -> None:
    for side, part in more.ListFields():
        add_usage(
            getattr(total, side.name),
            calls=part.calls,
            input_tokens=part.input_tokens,
            output_tokens=part.output_tokens,
            cost_usd=part.cost_usd,
            cache_hits=part.cache_hits,
        )


def runs_of(subject: Subject) -> list[Run]:
    """Return the run under test, and then main's if there is one."""
    if isinstance(subject, Run):
        return [subject]
    return [subject.candidate, subject.baseline] if subject.HasField("baseline") else [subject.candidate]


def is_for_release(subject: Subject) -> bool:
    """Say whether it is a gate that was started to decide a release, unlike one on a few chosen rows."""
    return isinstance(subject, Evaluation) and (subject.cut_short or not subject.advisory)


def has_ended(subject: Subject) -> bool:
    return subject.state in (STATE_FINISHED, STATE_CANCELLED)


def mlflow_link(subject: Subject) -> str:
    """Return the address of the job's MLflow run, or "" if it was not reported there."""
    return next((report.url for report in subject.reports if report.reporter == "mlflow"), "")


def snapshot_of(subject: Subject) -> Snapshot:
    return Snapshot(run=subject) if isinstance(subject, Run) else Snapshot(evaluation=subject)


def subject_of(snapshot: Snapshot) -> Subject:
    return snapshot.run if snapshot.HasField("run") else snapshot.evaluation


def verdict_word(verdict: Verdict.ValueType) -> str:
    return Verdict.Name(verdict).removeprefix("VERDICT_").lower() if verdict else ""
