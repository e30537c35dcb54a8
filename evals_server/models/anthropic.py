"""The wire format of Anthropic's Messages API."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING, Any

from yarl import URL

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
    content_text,
    distinct_texts,
    read_finish_reason,
    read_tokens,
    read_tool_call,
    turns,
)

if TYPE_CHECKING:
    from evals_server.http.endpoint import Reply

MAX_TOKENS = 8192
"""The API demands a limit, and thinking counts towards it."""

_CALL_BLOCKS = ("tool_use", "server_tool_use", "mcp_tool_use")


def _address(url: str) -> URL:
    # Anthropic's own clients take a base without /v1, and most others take one with it.
    whole = URL(url).path.rstrip("/").endswith(("/v1", "/messages"))
    return api_url(url, "/messages" if whole else "/v1/messages")


def _body(request: ChatRequest) -> dict[str, Any]:
    # The API refuses an empty message, such as an earlier reply that held only tool calls.
    said = [message for message in request.messages if message.role != "system" and message.content]
    body = {"model": request.model, "max_tokens": MAX_TOKENS, "messages": turns(said), **request.params}
    if system := [message.content for message in request.messages if message.role == "system"]:
        body["system"] = "\n\n".join(system)
    if request.schema is not None:
        described = {"type": "json_schema", "schema": request.schema}
        body["output_config"] = {"format": described, **as_object(body.get("output_config"))}
    return body


def _read(reply: Reply) -> Completion:
    if reply.stream is not None:
        return _join_events(reply.stream)
    message = as_object(parse_json(reply.body))
    if not isinstance(message.get("content"), list):
        raise CallFailed(f"the reply holds no message: {excerpt(reply.body)}", transient=True)
    return _completion(
        as_objects(message["content"]), message.get("stop_reason"), [message.get("usage")], None
    )


def _join_events(stream: EventStream) -> Completion:
    blocks: dict[str, dict[str, Any]] = defaultdict(dict)
    pieces: dict[tuple[str, str], list[object]] = defaultdict(list)
    usages, reason, first_token_ms = [], None, None
    for event, ms in stream.objects():
        index, delta = str(event.get("index")), as_object(event.get("delta"))
        match event.get("type"), delta.get("type"):
            case "message_start", _:
                usages.append(as_object(event.get("message")).get("usage"))
            case "content_block_start", _:
                blocks[index] = dict(as_object(event.get("content_block")))
            case "content_block_delta", "text_delta":
                pieces[index, "text"].append(delta.get("text"))
                first_token_ms = ms if first_token_ms is None else first_token_ms
            case "content_block_delta", "input_json_delta":
                pieces[index, "input"].append(delta.get("partial_json"))
            case "content_block_delta", "citations_delta":
                pieces[index, "citations"].append(delta.get("citation"))
            case "message_delta", _:
                reason = delta.get("stop_reason") or reason
                usages.append(event.get("usage"))
    if not (stream.done or reason):
        raise CallFailed("the stream was cut off before message_stop", transient=True)
    for (index, key), found in pieces.items():
        blocks[index][key] = found if key == "citations" else content_text(found)
    return _completion(list(blocks.values()), reason, usages, first_token_ms)


def _completion(
    blocks: list[dict[str, Any]], reason: object, usages: list[object], first_token_ms: float | None
) -> Completion:
    text = well_formed(content_text(blocks) or "")
    # "refusal" means that a safety classifier stopped the reply, and "pause_turn" that it is unfinished.
    unfinished = {"refusal": "content_filter", "pause_turn": "length"}.get(str(reason))
    citations = (citation for block in blocks for citation in as_objects(block.get("citations")))
    return Completion(
        text,
        unfinished or read_finish_reason(reason),
        read_tokens(*usages),
        tuple(read_tool_call(block) for block in blocks if block.get("type") in _CALL_BLOCKS),
        distinct_texts(citation.get("cited_text") for citation in citations),
        first_token_ms,
    )


MESSAGES_API = ChatApi(
    _address,
    _body,
    _read,
    ("model", "messages", "system"),
    stream_end="message_stop",
    headers={"anthropic-version": "2023-06-01"},
    key_header="x-api-key",
)
