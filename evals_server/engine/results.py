"""Turns a row and its answer into a scored result that is fit to store and send."""

from evals_api.v1.rows_pb2 import RowResult
from evals_server.core.limits import ROW_RESULT_BYTES
from evals_server.core.rows import Answer, Row
from evals_server.core.secrets import redact
from evals_server.core.text import shorten
from evals_server.core.wire import add_usage, chat_messages
from evals_server.scorers.panel import Panel


async def scored(panel: Panel, row: Row, answer: Answer, *, position: int, round: int = 1) -> RowResult:
    """Scorers see the answer as it came. The result holds it without secrets."""
    result = RowResult(
        row_id=row.id,
        round=round,
        position=position,
        input=row.input,
        expected=row.expected,
        answer=redact(answer.text),
        error=answer.error,
        source=row.source,
        personal=row.personal,
        latency_ms=answer.latency_ms,
    )
    if answer.contexts:
        result.contexts.extend(map(redact, answer.contexts))
    if row.tags:
        result.tags.update(row.tags)
    if row.messages:
        result.messages.extend(chat_messages(row))
    for call in answer.tool_calls:
        result.tool_calls.add(name=redact(call.name), arguments=redact(call.arguments))
    add_usage(
        result.usage.target,
        calls=answer.calls,
        input_tokens=answer.input_tokens or 0,
        output_tokens=answer.output_tokens or 0,
        cost_usd=answer.cost_usd or 0.0,
    )
    await panel.score(row, answer, result)
    if result.ByteSize() > ROW_RESULT_BYTES:
        _cut_to_fit(result)
    return result


def _cut_to_fit(result: RowResult) -> None:
    result.shortened = True
    limit = ROW_RESULT_BYTES // 2
    while limit > 16 and result.ByteSize() > ROW_RESULT_BYTES:
        most = limit // 16
        result.input, result.answer = shorten(result.input, limit), shorten(result.answer, limit)
        for texts in (result.contexts, result.expected):
            texts[:] = [shorten(text, limit) for text in texts[:most]]
        del result.tool_calls[most:], result.messages[:-most]
        for call in result.tool_calls:
            call.name, call.arguments = shorten(call.name, limit), shorten(call.arguments, limit)
        for turn in result.messages:
            turn.content = shorten(turn.content, limit)
        limit //= 2
