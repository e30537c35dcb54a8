"""A reply in one form for every wire format, and the readers that the formats share."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from yarl import URL

from evals_server.core.rows import Message, ToolCall
from evals_server.core.text import after_thoughts, well_formed
from evals_server.http.failures import CallFailed, excerpt

if TYPE_CHECKING:
    from evals_server.http.endpoint import Reply

_ARGUMENT_KEYS = ("arguments", "args", "input", "parameters", "params", "tool_input", "input_parameters")
_MOST_TOKENS = 2**32
# Whatever has passed through protobuf, as A2A's metadata has, holds 10 as 10.0.
_NUMBERS = (int, float)
# Anthropic, Bedrock and Gemini leave these out of their count of input.
_FURTHER_INPUT = (
    *("cache_creation_input_tokens", "cache_read_input_tokens"),
    *("cacheWriteInputTokens", "cacheReadInputTokens", "toolUsePromptTokenCount"),
)
_COUNTS = {
    **{name: name for name in ("prompt_tokens", "thoughtsTokenCount", *_FURTHER_INPUT)},
    **dict.fromkeys(("input_tokens", "promptTokens", "inputTokens"), "input"),
    **dict.fromkeys(("promptTokenCount", "prompt_eval_count"), "input"),
    **dict.fromkeys(("completion_tokens", "output_tokens", "completionTokens", "outputTokens"), "output"),
    **dict.fromkeys(("candidatesTokenCount", "eval_count"), "output"),
    **dict.fromkeys(("total_tokens", "totalTokens", "totalTokenCount"), "total"),
}
"""What each provider's name for a number of tokens counts."""
_FINISH_REASONS = {
    **dict.fromkeys(("max_tokens", "max_output_tokens", "model_context_window_exceeded"), "length"),
    **dict.fromkeys(("content-filter", "content_filtered", "guardrail_intervened"), "content_filter"),
    **dict.fromkeys(("malformed_model_output", "malformed_tool_use", "schema_enforcement_failed"), "error"),
}


@dataclass(slots=True)
class ChatRequest:
    model: str
    messages: tuple[Message, ...]
    params: Mapping[str, Any]
    schema: Mapping[str, Any] | None = None
    """The JSON Schema that the reply must fit."""
    defaults: frozenset[str] = frozenset()
    """The `params` that nobody asked for, which are dropped for a model that refuses a temperature."""


@dataclass(slots=True)
class Tokens:
    input: int
    output: int


@dataclass(slots=True)
class Completion:
    text: str | None
    finish_reason: str = ""
    """Why the model stopped. "length", "content_filter" and "error" mean that it had not finished."""
    tokens: Tokens | None = None
    tool_calls: tuple[ToolCall, ...] = ()
    contexts: tuple[str, ...] = ()
    first_token_ms: float | None = None
    """When the first piece of the text arrived, if the reply was streamed."""
    session: str = ""
    """The id that the app gave this conversation, if it gave one."""


@dataclass(frozen=True, slots=True)
class ChatApi:
    """The wire format of one chat API."""

    address: Callable[[str], URL]
    """Turns the API's base address, or its full one, into the address to call."""
    body: Callable[[ChatRequest], dict[str, Any]]
    read: Callable[[Reply], Completion]
    """Reads a whole or a streamed reply. Raises CallFailed."""
    own_params: tuple[str, ...]
    """The fields that are set for each call, which `params` must therefore not hold."""
    stream_end: str = "[DONE]"
    headers: Mapping[str, str] = field(default_factory=dict)
    key_header: str = ""
    """A header in which the API's servers look for a key, besides Authorization."""


def api_url(url: str, route: str, own_route: str = "") -> URL:
    """Return a route's address, given the API's base or the address of `own_route`. Azure needs the query."""
    parsed = URL(url)
    base = parsed.raw_path.rstrip("/").removesuffix(own_route or route)
    return parsed.with_path(base + route, encoded=True, keep_query=True)


def check_params(params: Mapping[str, Any], own: Iterable[str]) -> None:
    """Raise ValueError unless `params` is JSON data without any of the fields in `own`."""
    for name in own:
        if name in params:
            raise ValueError(f"{name!r} is set for each call. Remove it from params.")
    try:
        json.dumps(params, allow_nan=False)
    except (TypeError, ValueError):
        raise ValueError("params must be JSON data. Quote dates, and avoid .nan and .inf.") from None


def turns(messages: Iterable[Message]) -> list[dict[str, str]]:
    return [{"role": message.role, "content": message.content} for message in messages]


def read_finish_reason(reason: object) -> str:
    """Translate any provider's reason for stopping early into OpenAI's word for it."""
    word = str(reason or "").lower()
    return _FINISH_REASONS.get(word, word)


def read_tokens(*usages: object) -> Tokens | None:
    """Count every token that a reply reports, in any provider's form.

    A stream may report its usage in several events, each with running totals of some of the counts.
    """
    counts: dict[str, float] = {}
    for usage in usages:
        for name, value in as_object(usage).items():
            if (
                (kind := _COUNTS.get(name))
                and type(value) in _NUMBERS
                and counts.get(kind, 0) <= value < _MOST_TOKENS
            ):
                counts[kind] = value
    if not counts:
        return None
    # Gateways pass Anthropic's counts on beside a prompt_tokens that already includes them.
    given = counts.get("prompt_tokens") or sum([counts.get(name, 0) for name in ("input", *_FURTHER_INPUT)])
    made = counts.get("output", 0) + counts.get("thoughtsTokenCount", 0)
    # Gemini and xAI count thinking only in the total, and bill it as output.
    return Tokens(int(given), int(max(made, counts.get("total", 0) - given)))


def total_tokens(usages: Iterable[object]) -> Tokens | None:
    """Add up the usage of each call that an agent made to its model."""
    counts = list(filter(None, map(read_tokens, usages)))
    return Tokens(sum(each.input for each in counts), sum(each.output for each in counts)) if counts else None


def first_token_ms(pieces: Sequence[tuple[str, float]]) -> float | None:
    """Return when the answer began after any thoughts, given a stream's pieces with their times."""
    text = "".join([piece for piece, _ in pieces])
    skipped = len(text) - len((after_thoughts(text) or "").lstrip())
    for piece, ms in pieces:
        if (skipped := skipped - len(piece)) < 0:
            return ms
    return None


def read_tool_call(call: object) -> ToolCall:
    """Read OpenAI's form, `{name, arguments}` under any of their usual names, or a bare name."""
    if isinstance(call, str):
        return ToolCall(well_formed(call))
    fields = as_object(as_object(call).get("function")) or as_object(call)
    if not isinstance(name := fields.get("name") or fields.get("toolName"), str) or not name:
        raise CallFailed(f"a tool call has no name: {excerpt(as_text(call))}")
    arguments = next((fields[key] for key in _ARGUMENT_KEYS if fields.get(key)), "{}")
    return ToolCall(well_formed(name), as_text(arguments))


def tool_calls_in(messages: Iterable[Mapping[str, Any]]) -> tuple[ToolCall, ...]:
    calls = [call for message in messages for call in as_objects(message.get("tool_calls"))]
    return tuple(map(read_tool_call, calls))


def content_text(content: object) -> str | None:
    """Return the text of a message's content, which is text or a list of parts. Thoughts are left out."""
    if not isinstance(content, list):
        return content if isinstance(content, str) else None
    parts = [{"text": part} if isinstance(part, str) else as_object(part) for part in content]
    texts = (part.get("text") for part in parts if part.get("type", "text") in ("text", "output_text"))
    return "".join(text for text in texts if isinstance(text, str))


def distinct_texts(values: Iterable[object]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(well_formed(value) for value in values if value and isinstance(value, str)))


def as_text(value: object) -> str:
    return well_formed(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


def as_object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def as_objects(value: object) -> list[dict[str, Any]]:
    return [as_object(item) for item in value] if isinstance(value, list) else []
