"""OpenAI's two wire formats: chat completions, which many other servers also speak, and Responses."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

from evals_server.core.rows import ToolCall
from evals_server.core.text import well_formed
from evals_server.http.event_stream import EventStream, parse_json
from evals_server.http.failures import CallFailed, excerpt
from evals_server.models.completions import (
    ChatApi,
    ChatRequest,
    Completion,
    api_url,
    as_object,
    as_objects,
    as_text,
    content_text,
    distinct_texts,
    first_token_ms,
    read_finish_reason,
    read_tokens,
    read_tool_call,
    tool_calls_in,
    turns,
)

if TYPE_CHECKING:
    from evals_server.http.endpoint import Reply

COMPLETIONS = "/chat/completions"
RESPONSES = "/responses"

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_CALL_ITEMS = ("function_call", "custom_tool_call", "mcp_call")


def _chat_body(request: ChatRequest) -> dict[str, Any]:
    body = {"model": request.model, "messages": turns(request.messages), **request.params}
    if request.schema is not None:
        described = {"name": "reply", "schema": request.schema, "strict": True}
        body["response_format"] = {"type": "json_schema", "json_schema": described}
    return body


def _read_chat(reply: Reply) -> Completion:
    if reply.stream is not None:
        return _join_chunks(reply.stream)
    document = as_object(parse_json(reply.body))
    choice = _first_choice(document)
    message = as_object(choice.get("message"))
    if not message or choice.get("error"):
        # Gateways pass on their backend's failures like this, with status 200.
        raise CallFailed(f"the reply holds no chat completion: {excerpt(reply.body)}", transient=True)
    text = _said(message)
    return Completion(
        text and well_formed(text),
        read_finish_reason(choice.get("finish_reason")),
        read_tokens(document.get("usage")),
        tool_calls_in([message]) if "tool_calls" in message else (),
    )


def _join_chunks(stream: EventStream) -> Completion:
    pieces: list[tuple[str, float]] = []
    parts: list[dict[str, Any]] = []
    usages, reason = [], None
    for event, ms in stream.objects():
        choice = _first_choice(event)
        delta = as_object(choice.get("delta"))
        reason = choice.get("finish_reason") or reason
        if usage := event.get("usage"):
            usages.append(usage)
        if (piece := _said(delta)) is not None:
            pieces.append((piece, ms))
        parts += as_objects(delta.get("tool_calls"))
    if not (stream.done or reason):
        raise CallFailed("the stream was cut off before [DONE]", transient=True)
    return Completion(
        well_formed("".join([piece for piece, _ in pieces])) if pieces else None,
        read_finish_reason(reason),
        read_tokens(*usages),
        join_tool_calls(parts),
        first_token_ms=first_token_ms(pieces),
    )


@dataclass(slots=True)
class _StreamedCall:
    id: object
    name: str = ""
    arguments: list[str] = field(default_factory=list)

    def is_followed_by(self, id: object, name: str, arguments: str) -> bool:
        """Whether a named piece starts another call. Some servers give all calls one index, or none."""
        if id and self.id and id != self.id:
            return True
        if not self.arguments:
            return False
        # Others repeat the name in every piece of one call.
        is_closed = self.arguments[-1].rstrip().endswith("}")
        return name != self.name or (not id and is_closed and arguments.lstrip()[:1] in ("", "{"))


def join_tool_calls(parts: Iterable[Mapping[str, Any]]) -> tuple[ToolCall, ...]:
    """Put together the calls that a stream sends in pieces."""
    calls: list[_StreamedCall] = []
    latest: dict[str, _StreamedCall] = {}
    for part in parts:
        function, index = as_object(part.get("function")), str(part.get("index"))
        name, arguments = (as_text(function.get(key) or "") for key in ("name", "arguments"))
        call = latest.get(index)
        if call is None or (name and call.is_followed_by(part.get("id"), name, arguments)):
            calls.append(call := _StreamedCall(part.get("id")))
            latest[index] = call
        if name != call.name:
            call.name += name
        if arguments:
            # An empty object that opens a call only holds the place of its arguments.
            if call.arguments == ["{}"]:
                call.arguments.clear()
            call.arguments.append(arguments)
    return tuple(read_tool_call({"name": call.name, "arguments": "".join(call.arguments)}) for call in calls)


def _first_choice(document: Mapping[str, Any]) -> dict[str, Any]:
    for choice in as_objects(document.get("choices")):
        if not choice.get("index"):
            return choice
    return {}


def _said(message: Mapping[str, Any]) -> str | None:
    """Return a message's text, or else its refusal."""
    content = content_text(message.get("content"))
    return content or content_text(message.get("refusal")) or content


def _responses_body(request: ChatRequest) -> dict[str, Any]:
    # Unless told otherwise, the provider would keep every question and answer.
    body = {"model": request.model, "input": turns(request.messages), "store": False, **request.params}
    if "max_tokens" in body:
        body.setdefault("max_output_tokens", body.pop("max_tokens"))
    if any(tool.get("type") == "file_search" for tool in as_objects(body.get("tools"))):
        body.setdefault("include", ["file_search_call.results"])
    if request.schema is not None:
        described = {"type": "json_schema", "name": "reply", "schema": request.schema, "strict": True}
        body["text"] = {"format": described, **as_object(body.get("text"))}
    return body


def _read_response(reply: Reply) -> Completion:
    response, began_ms = (
        _last_response(reply.stream) if reply.stream else (as_object(parse_json(reply.body)), None)
    )
    status = response.get("status") or "completed"
    if status not in ("completed", "incomplete") or not isinstance(response.get("output"), list):
        shown = excerpt(as_text(response.get("error") or response))
        raise CallFailed(f"the reply holds no finished response: {shown}", transient=True)
    items = as_objects(response["output"])
    messages = [item for item in items if item.get("type") == "message"]
    # What a model says while it works is commentary, which counts only if no answer follows.
    final = [item for item in messages if item.get("phase") != "commentary"] or messages
    texts = [
        content_text(item.get("content")) or content_text(refusals) or ""
        for item in final
        for refusals in [[part.get("refusal") for part in as_objects(item.get("content"))]]
    ]
    reason = as_object(response.get("incomplete_details")).get("reason") or "length"
    searches = [item for item in items if item.get("type") == "file_search_call"]
    return Completion(
        well_formed("\n\n".join(filter(None, texts))) if messages else None,
        read_finish_reason(reason) if status == "incomplete" else "stop",
        read_tokens(response.get("usage")),
        tuple(read_tool_call(item) for item in items if item.get("type") in _CALL_ITEMS),
        distinct_texts(found.get("text") for item in searches for found in as_objects(item.get("results"))),
        began_ms,
    )


def _last_response(stream: EventStream) -> tuple[dict[str, Any], float | None]:
    """Return the whole response, which a stream's last event holds, and when its first text arrived."""
    items, began_ms = [], None
    for event, ms in stream.objects():
        kind = event.get("type")
        if kind in ("response.output_text.delta", "response.refusal.delta") and began_ms is None:
            began_ms = ms
        elif kind == "response.output_item.done":
            items.append(event.get("item"))
        elif kind in _LAST_EVENTS:
            response = as_object(event.get("response"))
            return response | {"output": response.get("output") or items}, began_ms
    raise CallFailed("the stream was cut off before response.completed", transient=True)


CHAT_API = ChatApi(partial(api_url, route=COMPLETIONS), _chat_body, _read_chat, ("model", "messages"))
RESPONSES_API = ChatApi(
    partial(api_url, route=RESPONSES),
    _responses_body,
    _read_response,
    ("model", "input"),
    stream_end="response.completed",
)
