"""The OpenAI-compatible chat format, which targets and judges both speak."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from yarl import URL

from evals_server.core.rows import Message, ToolCall
from evals_server.core.text import well_formed
from evals_server.http.event_stream import EventStream, parse_json
from evals_server.http.failures import CallFailed, excerpt

if TYPE_CHECKING:
    from evals_server.http.endpoint import Reply

COMPLETIONS = "/chat/completions"
THINK, END_THINK = "<think>", "</think>"
_MOST_TOKENS = 2**32


@dataclass(frozen=True, slots=True)
class Tokens:
    input: int
    output: int


@dataclass(frozen=True, slots=True)
class Completion:
    text: str | None
    finish_reason: str = ""
    tokens: Tokens | None = None
    tool_calls: tuple[ToolCall, ...] = ()


def api_url(url: str, route: str) -> URL:
    """Return a route's address, given the API's base or completions address. Azure needs the query kept."""
    parsed = URL(url)
    base = parsed.raw_path.rstrip("/").removesuffix(COMPLETIONS)
    return parsed.with_path(base + route, encoded=True, keep_query=True)


def check_params(params: dict[str, Any]) -> dict[str, Any]:
    for name in ("model", "messages"):
        if name in params:
            raise ValueError(f"{name!r} is set for each call. Remove it from params.")
    try:
        json.dumps(params, allow_nan=False)
    except (TypeError, ValueError):
        raise ValueError("params must be JSON data. Quote dates, and avoid .nan and .inf.") from None
    return params


def turns(messages: Iterable[Message]) -> list[dict[str, str]]:
    return [{"role": message.role, "content": message.content} for message in messages]


def as_text(value: object) -> str:
    return well_formed(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


def read_tokens(usage: object) -> Tokens | None:
    if not isinstance(usage, dict):
        return None
    given = _count(usage.get("prompt_tokens", usage.get("input_tokens")))
    made = _count(usage.get("completion_tokens", usage.get("output_tokens")))
    return None if given is None and made is None else Tokens(given or 0, made or 0)


def _count(value: object) -> int | None:
    return value if type(value) is int and 0 <= value < _MOST_TOKENS else None


def read_tool_call(call: object) -> ToolCall:
    """Read OpenAI's form, `{name, arguments}` with `args` or `input` for the latter, or a bare name."""
    if isinstance(call, str):
        return ToolCall(well_formed(call))
    fields = _object(_object(call).get("function")) or _object(call)
    if not isinstance(name := fields.get("name"), str) or not name:
        raise CallFailed(f"a tool call has no name: {excerpt(as_text(call))}")
    arguments = next((fields[key] for key in ("arguments", "args", "input") if fields.get(key)), "{}")
    return ToolCall(well_formed(name), as_text(arguments))


def without_thinking(text: str) -> str | None:
    """Return what follows a reasoning model's inline thoughts, or None if they never end."""
    thoughts, closed, rest = text.partition(END_THINK)
    if text.lstrip().startswith(THINK):
        return rest.lstrip() if closed else None
    # Some chat templates put the opening tag in the prompt. A pair further in is part of the answer.
    return rest.lstrip() if closed and THINK not in thoughts else text


def read_completion(reply: Reply) -> Completion:
    if reply.stream is not None:
        return _join(reply.stream)
    document = _object(parse_json(reply.body))
    choice = _first_choice(document)
    message = _object(choice.get("message"))
    if not message or choice.get("error"):
        # Gateways pass on their backend's failures like this, with status 200.
        raise CallFailed(f"the reply holds no chat completion: {excerpt(reply.body)}", transient=True)
    text = _content(message)
    return Completion(
        text and well_formed(text),
        str(choice.get("finish_reason") or ""),
        read_tokens(document.get("usage")),
        tuple(read_tool_call(call) for call in _list(message.get("tool_calls"))),
    )


def _join(stream: EventStream) -> Completion:
    pieces: list[str] = []
    calls: list[tuple[list[str], list[str]]] = []
    finish_reason, tokens = "", None
    positions: dict[str, int] = {}
    for event in map(_object, stream.events):
        choice = _first_choice(event)
        delta = _object(choice.get("delta"))
        finish_reason = str(choice.get("finish_reason") or finish_reason)
        tokens = read_tokens(event.get("usage")) or tokens
        if (piece := _content(delta)) is not None:
            pieces.append(piece)
        for part in map(_object, _list(delta.get("tool_calls"))):
            function, index = _object(part.get("function")), str(part.get("index"))
            # Some servers give every call the same index, so a name also starts a new one.
            if index not in positions or (function.get("name") and any(calls[positions[index]][1])):
                positions[index] = len(calls)
                calls.append(([], []))
            for found, key in zip(calls[positions[index]], ("name", "arguments"), strict=True):
                found.append(as_text(function.get(key) or ""))
    if not (stream.done or finish_reason):
        raise CallFailed("the stream was cut off before [DONE]", transient=True)
    return Completion(
        well_formed("".join(pieces)) if pieces else None,
        finish_reason,
        tokens,
        tuple(read_tool_call({"name": "".join(name), "arguments": "".join(rest)}) for name, rest in calls),
    )


def _first_choice(document: Mapping[str, Any]) -> dict[str, Any]:
    choices = map(_object, _list(document.get("choices")))
    return next((choice for choice in choices if not choice.get("index")), {})


def _content(message: Mapping[str, Any]) -> str | None:
    content = message.get("content")
    if isinstance(content, list):
        parts = (part.get("text") for part in map(_object, content) if part.get("type", "text") == "text")
        content = "".join(part for part in parts if isinstance(part, str))
    text = content or message.get("refusal") or content
    return text if isinstance(text, str) else None


def _object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []
