"""Between the contract's messages and JSON, rows and answers.

A job's subject is an Evaluation or a Run on its own. These treat the two alike.
"""

from typing import Any

from google.protobuf.message import Message as ProtoMessage

from evals_api.v1 import rows_pb2 as pb
from evals_api.v1.events_pb2 import Snapshot
from evals_api.v1.results_pb2 import STATE_CANCELLED, STATE_FINISHED, Evaluation, Run
from evals_server.core.rows import Answer, Row, ToolCall

_UINT32_MAX = 2**32 - 1


def to_json(message: ProtoMessage) -> dict[str, Any]:
    """Proto3 JSON with the proto's own names and zero values printed: the form of every interface."""
    from google.protobuf.json_format import MessageToDict

    return MessageToDict(message, preserving_proto_field_name=True, always_print_fields_with_no_presence=True)


def tool_call_messages(calls: tuple[ToolCall, ...]) -> list[pb.ToolCall]:
    return [pb.ToolCall(name=call.name, arguments=call.arguments) for call in calls]


def chat_messages(row: Row) -> list[pb.ChatMessage]:
    return [pb.ChatMessage(role=turn.role, content=turn.content) for turn in row.messages]


def answer_of(result: pb.RowResult) -> Answer:
    """A stored answer, fit to be scored again."""
    return Answer(
        text=result.answer,
        contexts=tuple(result.contexts),
        tool_calls=tuple(ToolCall(call.name, call.arguments) for call in result.tool_calls),
        latency_ms=result.latency_ms if result.HasField("latency_ms") else None,
        error=result.error,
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
    """Counts are 32-bit, and an app can claim any number of tokens, so they stop at the top."""
    total.calls += calls
    total.input_tokens = min(total.input_tokens + input_tokens, _UINT32_MAX)
    total.output_tokens = min(total.output_tokens + output_tokens, _UINT32_MAX)
    total.cost_usd += cost_usd
    total.cache_hits += cache_hits


def merge_usage(total: pb.Usage, more: pb.Usage) -> None:
    for side, part in more.ListFields():
        add_usage(getattr(total, side.name), **{field.name: value for field, value in part.ListFields()})


Subject = Evaluation | Run


def runs_of(subject: Subject) -> list[Run]:
    """The run under test, then main's if there is one."""
    if isinstance(subject, Run):
        return [subject]
    return [subject.candidate, subject.baseline] if subject.HasField("baseline") else [subject.candidate]


def has_ended(subject: Subject) -> bool:
    return subject.state in (STATE_FINISHED, STATE_CANCELLED)


def mlflow_link(subject: Subject) -> str:
    """Empty unless it was reported there."""
    return next((report.url for report in subject.reports if report.reporter == "mlflow"), "")


def snapshot_of(subject: Subject) -> Snapshot:
    return Snapshot(run=subject) if isinstance(subject, Run) else Snapshot(evaluation=subject)


def subject_of(snapshot: Snapshot) -> Subject:
    return snapshot.run if snapshot.HasField("run") else snapshot.evaluation
