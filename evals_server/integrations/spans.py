"""Finds the question, the answer and the passages in a trace's spans, as apps and frameworks write them."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from evals_server.core.errors import FailedPrecondition
from evals_server.core.limits import ROW_BYTES
from evals_server.core.rows import Message, ToolCall
from evals_server.core.secrets import redact_keys
from evals_server.core.text import well_formed

QUESTION_CHARS = ROW_BYTES // 10
"""Even with every character escaped, the question fits in a dataset's row."""

_QUESTION_KEYS = (
    *("messages", "question", "query", "input", "user_input", "user_message", "message", "prompt"),
    *("q", "query_str", "text", "contents", "inputs", "request", "body", "payload", "kwargs", "args"),
)
_ANSWER_KEYS = (
    *("choices", "candidates", "answer", "output_text", "response", "output", "result", "reply"),
    *("message", "messages", "delta", "content", "parts", "text", "completion"),
)
_PASSAGE_KEYS = ("page_content", "content", "text")
_ROLES = {"user": "user", "human": "user", "assistant": "assistant", "ai": "assistant", "model": "assistant"}
_NOT_SAID = ("reasoning", "thinking", "tool_call_response", "tool_result", "blob")
_DEEPEST = 8
_TURNS = 100


class UnreadableTrace(FailedPrecondition):
    """The trace does not hold what we need, and never will. The message never quotes it."""


@dataclass(frozen=True, slots=True)
class Exchange:
    """One question to an app in production, with what the app did about it."""

    question: str
    answer: str
    passages: tuple[str, ...] = ()
    messages: tuple[Message, ...] = ()
    """The conversation up to the question, if there were earlier turns: its end, if it is long."""
    tool_calls: tuple[ToolCall, ...] = ()
    failed: bool = False
    """The app raised an error in place of answering."""


@dataclass(frozen=True, slots=True)
class TraceInfo:
    """What is known of a trace apart from its texts."""

    id: str
    started_ms: int
    latency_ms: float | None
    tags: Mapping[str, str]


class Span(NamedTuple):
    name: str
    kind: str
    """Only "RETRIEVER" and "TOOL" have a meaning here."""
    inputs: Any
    outputs: Any


def read_exchange(spans: Sequence[Any], *, failed: bool = False) -> Exchange:
    """Read the spans of a trace as MLflow stores them."""
    spans = [span for span in spans if isinstance(span, dict) and isinstance(span.get("attributes"), dict)]
    roots = (at for at, span in enumerate(spans) if not (span.get("parent_span_id") or span.get("parent_id")))
    if (root := next(roots, None)) is None:
        raise UnreadableTrace("The trace has no root span.")
    keys = ("mlflow.spanType", "mlflow.spanInputs", "mlflow.spanOutputs")
    read = [
        Span(str(span.get("name")), *(parse_if_json(span["attributes"].get(key)) for key in keys))
        for span in spans
    ]
    return exchange_in(read[root], read, failed=failed)


def shows_a_question(inputs: Any) -> bool:
    return any(turn.role == "user" for turn in _turns(inputs))


def exchange_in(root: Span, spans: Sequence[Span], *, failed: bool) -> Exchange:
    """Take the question and the answer from `root`, and the passages and tool calls from all the spans."""
    turns = _turns(root.inputs)
    while turns and turns[-1].role != "user":
        turns.pop()
    if not turns:
        raise UnreadableTrace(
            "The trace's root span shows no question. Name that input `question`, `query` or `messages`."
        )
    if len(turns[-1].content) > QUESTION_CHARS:
        raise UnreadableTrace(f"The trace's question is over the limit of {QUESTION_CHARS:,} characters.")
    turns = turns[-_TURNS:]
    while sum(len(turn.content) for turn in turns) > QUESTION_CHARS:
        del turns[0]
    outputs = root.outputs
    if outputs is None and not failed:
        raise UnreadableTrace("The trace's root span has no outputs. Return the answer from it.")
    answer = "" if outputs is None else _text(outputs, _ANSWER_KEYS)
    return Exchange(
        question=turns[-1].content,
        # An app that answers with data is scored on its JSON.
        answer=_json(outputs) if answer is None else answer,
        passages=tuple(
            dict.fromkeys(p for span in spans if span.kind == "RETRIEVER" for p in _passages(span))
        ),
        messages=tuple(turns) if len(turns) > 1 else (),
        tool_calls=tuple(
            ToolCall(_clean(span.name), _json(span.inputs or {})) for span in spans if span.kind == "TOOL"
        ),
        failed=failed,
    )


def parse_if_json(value: Any) -> Any:
    try:
        return json.loads(value)
    except (ValueError, TypeError, RecursionError):
        return value


def _turns(inputs: Any, depth: int = 0) -> list[Message]:
    """Return the user's and the assistant's turns. The system prompt is the app's, and is left out."""
    if isinstance(inputs, str):
        return [Message("user", _clean(inputs))] if inputs.strip() else []
    if depth > _DEEPEST:
        return []
    if isinstance(inputs, list):
        if turns := [turn for item in inputs if (turn := _turn(item))]:
            return turns
        return _turns(inputs[0], depth + 1) if len(inputs) == 1 else []
    if not isinstance(inputs, dict):
        return []
    if turn := _turn(inputs):
        return [turn]
    for key in _QUESTION_KEYS:
        if turns := _turns(inputs.get(key), depth + 1):
            return turns
    # With several unknown names, a guess could score a session's id as the question.
    others = [
        value for key, value in inputs.items() if key != "self" and isinstance(value, str | list | dict)
    ]
    return _turns(others[0], depth + 1) if len(others) == 1 else []


def _turn(item: Any) -> Message | None:
    if isinstance(item, list) and len(item) == 2:
        item = {"role": item[0], "content": item[1]}
    if isinstance(item, dict) and (role := _ROLES.get(str(item.get("role") or item.get("type")))):
        text = _text(item, ("content", "parts", "text"))
        return Message(role, text) if text and text.strip() else None
    return None


def _text(value: Any, keys: Sequence[str], depth: int = 0) -> str | None:
    if isinstance(value, str):
        return _clean(value)
    if depth > _DEEPEST:
        return None
    if isinstance(value, list):
        # Parts of one message, or a stream's chunks, are joined.
        parts = [text for item in value if (text := _text(item, keys, depth + 1)) is not None]
        return redact_keys("".join(parts)) if parts else None
    if isinstance(value, dict) and value.get("type") not in _NOT_SAID:
        for key in keys:
            inner = value.get(key)
            if isinstance(inner, list) and key in ("choices", "candidates", "messages"):
                inner = inner[-1:] if key == "messages" else inner[:1]
            if (text := _text(inner, keys, depth + 1)) is not None:
                return text
    return None


def _passages(span: Span) -> list[str]:
    found = span.outputs
    if isinstance(found, dict):
        found = found.get("documents", found)
    documents = found if isinstance(found, list) else [found]
    return [text for document in documents if (text := _text(document, _PASSAGE_KEYS))]


def _json(value: object) -> str:
    try:
        return _clean(json.dumps(value, ensure_ascii=False))
    except RecursionError:
        raise UnreadableTrace("The trace is nested too deeply.") from None


def _clean(text: str) -> str:
    return redact_keys(well_formed(text))
