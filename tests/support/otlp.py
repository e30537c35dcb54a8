"""Builds OTLP exports by hand, for tests that need spans in a chosen order or shape."""

import json
import secrets
import time

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span

ROOT_ID = b"rootspan"


def new_trace_id():
    return secrets.token_hex(16)


def span(trace_id, attributes, *, root=False, name="step", start=0.0, end=0.12, failed=False):
    """`start` and `end` are seconds after a moment just past."""
    origin = (int(time.time()) - 1) * 10**9
    made = Span(
        trace_id=bytes.fromhex(trace_id),
        span_id=ROOT_ID if root else secrets.token_bytes(8),
        parent_span_id=b"" if root else ROOT_ID,
        name=name,
        start_time_unix_nano=origin + round(start * 1e9),
        end_time_unix_nano=origin + round(end * 1e9),
        status={"code": 2 if failed else 0},
    )
    set_attributes(made, attributes)
    return made


def answered(trace_id, question="Why?", answer="Because.", *, tags=None, **options):
    attributes = {"openinference.span.kind": "CHAIN", "input.value": question, "output.value": answer}
    return span(trace_id, attributes | (tags or {}), **{"root": True} | options)


def retrieved(trace_id, *passages):
    documents = {f"retrieval.documents.{n}.document.content": text for n, text in enumerate(passages)}
    return span(trace_id, {"openinference.span.kind": "RETRIEVER", "input.value": "query", **documents})


def export(*spans, resource=None):
    request = ExportTraceServiceRequest()
    group = request.resource_spans.add()
    set_attributes(group.resource, {"service.name": "shop"} | (resource or {}))
    group.scope_spans.add().spans.extend(spans)
    return request.SerializeToString()


def set_attributes(holder, attributes):
    for key, value in attributes.items():
        text = value if isinstance(value, str) else json.dumps(value)
        holder.attributes.add(key=key).value.string_value = text
