"""Decodes OTLP trace exports, and reduces each span to what scoring needs.

Instrumentations name the same things differently. This reads OpenTelemetry's GenAI conventions, in their
current and earlier forms, OpenInference, and the attributes of Langfuse's, Traceloop's and MLflow's SDKs.
"""

import base64
import json
import re
import time
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from google.protobuf import json_format
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1 import trace_pb2

from evals_server.core.errors import InvalidInput
from evals_server.core.limits import NAME_CHARS
from evals_server.core.secrets import redact_keys
from evals_server.core.text import one_line
from evals_server.integrations.spans import (
    Exchange,
    Span,
    TraceInfo,
    UnreadableTrace,
    exchange_in,
    parse_if_json,
    shows_a_question,
)

_KIND_KEYS = (
    *("openinference.span.kind", "gen_ai.operation.name"),
    *("langfuse.observation.type", "traceloop.span.kind", "mlflow.spanType"),
)
_KINDS = {
    **dict.fromkeys(("retriever", "retrieval"), "RETRIEVER"),
    **dict.fromkeys(("tool", "execute_tool"), "TOOL"),
    # These have inputs and outputs too, but neither is the user's question or the app's answer.
    **dict.fromkeys(("embedding", "embeddings", "reranker", "guardrail", "evaluator", "prompt"), "OTHER"),
}
# A key that ends in a dot is a list, flattened as in `llm.input_messages.0.message.role`.
_INPUT_KEYS = (
    *("gen_ai.tool.call.arguments", "gen_ai.input.messages", "llm.input_messages.", "input.value"),
    *("langfuse.observation.input", "mlflow.spanInputs", "traceloop.entity.input"),
    *("gen_ai.prompt.", "gen_ai.prompt", "langfuse.trace.input"),
)
_OUTPUT_KEYS = (
    *("gen_ai.retrieval.documents", "retrieval.documents.", "gen_ai.output.messages", "llm.output_messages."),
    *("output.value", "langfuse.observation.output", "mlflow.spanOutputs", "traceloop.entity.output"),
    *("gen_ai.completion.", "gen_ai.completion", "langfuse.trace.output"),
)
_NOT_TAGS = (*_INPUT_KEYS, *_OUTPUT_KEYS, "gen_ai.system_instructions", "llm.tools.")
_MESSAGE_EVENTS = {"gen_ai.user.message": "user", "gen_ai.assistant.message": "assistant"}
_ITEM = re.compile(
    r"([0-9]{1,6})\.(?:message\.|document\.)?(role|content|contents\.[0-9]+\.message_content\.text)"
)
_MOST_TAGS = 100


@dataclass(slots=True)
class ReceivedSpan:
    """What is stored of a span."""

    name: str
    kind: str
    is_root: bool
    failed: bool
    start_ns: int
    end_ns: int
    inputs: Any = None
    outputs: Any = None
    tags: dict[str, str] = field(default_factory=dict)

    def encode(self) -> bytes:
        try:
            text = json.dumps([getattr(self, name) for name in self.__slots__], separators=(",", ":"))
        except RecursionError:
            raise InvalidInput("A span's input or output is nested too deeply.") from None
        return redact_keys(text).encode()


@dataclass(frozen=True, slots=True)
class Arrival:
    """A span from an export. `span` is None if it says nothing that scoring needs."""

    trace_id: str
    span_id: str
    resource: Mapping[str, str]
    span: ReceivedSpan | None


def decompress(body: bytes, encoding: str, limit: int) -> bytes:
    """Undo a Content-Encoding. The result is cut one byte past `limit`, however far it would expand."""
    if encoding in ("", "identity"):
        return body
    if encoding not in ("gzip", "deflate"):
        raise InvalidInput(
            f"Content-Encoding {encoding!r:.40} is not supported. Send gzip, or no compression."
        )
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
    try:
        data = inflater.decompress(body, limit + 1)
    except zlib.error as error:
        raise InvalidInput(f"The body is not valid {encoding}: {error}.") from None
    if len(data) <= limit and (not inflater.eof or inflater.unused_data):
        raise InvalidInput(f"The body is not one whole {encoding} stream.")
    return data


def read_export(body: bytes, *, is_json: bool) -> Iterator[Arrival]:
    """Yield each span of an ExportTraceServiceRequest. A malformed id is given as an empty one."""
    request = ExportTraceServiceRequest()
    try:
        if is_json:
            json_format.Parse(body.decode("utf-8-sig"), request, ignore_unknown_fields=True)
        else:
            request.ParseFromString(body)
    except (DecodeError, json_format.ParseError, ValueError, RecursionError) as error:
        raise InvalidInput(f"The body is not an OTLP trace export: {one_line(str(error), 200)}") from None
    for group in request.resource_spans:
        resource = _tags(_plain_map(group.resource.attributes))
        for span in (span for scope in group.scope_spans for span in scope.spans):
            ids = _hex(span.trace_id, 16, is_json), _hex(span.span_id, 8, is_json)
            yield Arrival(*ids, resource, _reduce(span, resource, not _hex(span.parent_span_id, 8, is_json)))


def read_trace(trace_id: str, payloads: Iterable[bytes]) -> tuple[TraceInfo, Exchange]:
    """Put stored spans together. Raises UnreadableTrace if they show no question and answer."""
    received = sorted(
        (ReceivedSpan(*json.loads(each)) for each in payloads), key=lambda s: (s.start_ns, s.name)
    )
    root = next((span for span in received if span.is_root), None)
    asked = [span for span in received if not span.kind and shows_a_question(span.inputs)]
    if not asked:
        raise UnreadableTrace(
            "No span shows a question. Turn on the capture of message content in the app's instrumentation."
        )
    # The root is often a bare HTTP span. An agent ends after its steps, and the last step answers.
    main = max(asked, key=lambda span: (span.is_root, span.end_ns))
    whole = root or main
    spans = [Span(span.name, span.kind, span.inputs, span.outputs) for span in received]
    # An app that streams its answer often leaves the root's outputs empty.
    last = max(asked, key=lambda span: (span.outputs is not None, span.end_ns))
    outputs = last.outputs if main.outputs is None else main.outputs
    exchange = exchange_in(
        Span(main.name, "", main.inputs, outputs), spans, failed=main.failed or whole.failed
    )
    started_ms = min(whole.start_ns, time.time_ns()) // 1_000_000
    latency_ms = (whole.end_ns - whole.start_ns) / 1e6 if whole.end_ns >= whole.start_ns else None
    return TraceInfo(trace_id, started_ms, latency_ms, whole.tags | main.tags), exchange


def _hex(value: bytes, size: int, is_json: bool) -> str:
    # OTLP's JSON has ids in hexadecimal, which protobuf's parser has taken for base64.
    text = base64.b64encode(value).decode().lower() if is_json and len(value) != size else value.hex()
    return text if len(text) == 2 * size and text.strip("0") and not text.strip("0123456789abcdef") else ""


def _reduce(span: trace_pb2.Span, resource: Mapping[str, str], is_root: bool) -> ReceivedSpan | None:
    attributes = _plain_map(span.attributes)
    events = [(event.name, _plain_map(event.attributes)) for event in span.events]
    # Earlier versions of the GenAI conventions put the same keys on events.
    content = {key: value for _, event in events for key, value in event.items()} | attributes
    stated = (_KINDS.get(str(attributes[key]).strip('"').lower()) for key in _KIND_KEYS if key in attributes)
    kind = next(filter(None, stated), "")
    inputs, outputs = _first(content, _INPUT_KEYS), _first(content, _OUTPUT_KEYS)
    if inputs is None and events:
        inputs, outputs = _from_events(events, outputs)
    if kind == "OTHER":
        inputs = outputs = None
    if not (is_root or inputs is not None or kind in ("RETRIEVER", "TOOL")):
        return None
    return ReceivedSpan(
        name=str(attributes.get("gen_ai.tool.name") or attributes.get("tool.name") or span.name),
        kind=kind,
        is_root=is_root,
        failed=span.status.code == trace_pb2.Status.STATUS_CODE_ERROR,
        start_ns=span.start_time_unix_nano,
        end_ns=span.end_time_unix_nano,
        inputs=None if kind == "RETRIEVER" else inputs,
        outputs=None if kind == "TOOL" else outputs,
        tags=_tags(attributes) | dict(resource) if is_root or not kind else {},
    )


def _first(attributes: Mapping[str, Any], keys: Sequence[str]) -> Any:
    for key in keys:
        if key.endswith("."):
            if items := _unflatten(attributes, key):
                return items
        elif key in attributes:
            return _parsed(key, attributes)
    return None


def _parsed(key: str, attributes: Mapping[str, Any]) -> Any:
    value = attributes[key]
    if attributes.get(key.replace(".value", ".mime_type")) == "text/plain":
        return value
    # An answer such as "42" or "true" is text, though it could be read as JSON.
    parsed = parse_if_json(value)
    return parsed if isinstance(parsed, str | list | dict) else value


def _unflatten(attributes: Mapping[str, Any], prefix: str) -> list[dict[str, str]]:
    items: dict[int, dict[str, str]] = {}
    for key, value in attributes.items():
        if key.startswith(prefix) and (found := _ITEM.fullmatch(key, len(prefix))):
            item, name = items.setdefault(int(found[1]), {}), "role" if found[2] == "role" else "content"
            item[name] = item.get(name, "") + str(value)
    return [items[index] for index in sorted(items)]


def _from_events(events: Sequence[tuple[str, Mapping[str, Any]]], outputs: Any) -> tuple[Any, Any]:
    turns = []
    for name, event in events:
        if name in _MESSAGE_EVENTS and "content" in event:
            turns.append({"role": _MESSAGE_EVENTS[name], "content": _parsed("content", event)})
        elif name == "gen_ai.choice" and "message" in event:
            outputs = _parsed("message", event)
    return turns or None, outputs


def _tags(attributes: Mapping[str, Any]) -> dict[str, str]:
    tags: dict[str, str] = {}
    for key, value in attributes.items():
        if isinstance(value, str | int | float) and not key.startswith(_NOT_TAGS) and len(tags) < _MOST_TAGS:
            text = value if isinstance(value, str) else json.dumps(value)
            if max(len(key), len(text)) <= NAME_CHARS:
                tags[key] = text
    return tags


def _plain_map(pairs: Iterable[KeyValue]) -> dict[str, Any]:
    return {pair.key: value for pair in pairs if (value := _plain(pair.value)) is not None}


def _plain(value: AnyValue) -> Any:
    match kind := value.WhichOneof("value"):
        case "array_value":
            return [_plain(item) for item in value.array_value.values]
        case "kvlist_value":
            return _plain_map(value.kvlist_value.values)
        case "string_value" | "bool_value" | "int_value" | "double_value":
            return getattr(value, kind)
    return None
