"""Lists and reads MLflow's traces, and writes feedback onto them."""

import asyncio
import json
from collections.abc import AsyncGenerator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from evals_server.core.errors import EvalsError, NotFound, Unavailable
from evals_server.core.limits import KB, MB, REPLY_BYTES
from evals_server.core.text import fingerprint
from evals_server.http.failures import TryAgain
from evals_server.http.rest import Refused, Reply, segment
from evals_server.integrations.mlflow.client import OLDEST_FOR_TRACES, V3, Mlflow, has_code
from evals_server.integrations.spans import Exchange, TraceInfo, UnreadableTrace, read_exchange

PAGE_SIZE = 500
SOURCE_PREFIX = "evals/"
"""The source id of all the feedback that we write starts with this."""

# A listed trace carries its feedback and the start of its texts.
_PAGE_BYTES = 64 * MB
BATCH_PATH = f"{V3}/traces/batchGet"
BATCH = 50
"""Traces read in one call. Their ids go in the address, which some servers limit to 4 KB."""

# MLflow converts each value of a batch, but sends a single trace as it is stored. So large ones go singly.
_SMALL_BYTES = 32 * KB
_WANTED = ("mlflow.spanType", "mlflow.spanInputs", "mlflow.spanOutputs")

Spans = list[dict[str, Any]]


class TraceUnderWay(Unavailable):
    """Some of the trace's spans have not reached MLflow yet."""


@dataclass(frozen=True, slots=True)
class Trace(TraceInfo):
    """What a listing tells of a trace. Its texts are left out, since a listing cuts them."""

    experiment_id: str
    state: str
    metadata: Mapping[str, str]
    assessments: list[dict[str, Any]]

    @classmethod
    def from_json(cls, info: Mapping[str, Any]) -> "Trace":
        duration = info.get("execution_duration")
        return cls(
            id=info["trace_id"],
            experiment_id=info.get("trace_location", {})
            .get("mlflow_experiment", {})
            .get("experiment_id", ""),
            started_ms=round(datetime.fromisoformat(info["request_time"]).timestamp() * 1000),
            latency_ms=round(float(duration.removesuffix("s")) * 1000, 3) if duration else None,
            state=info.get("state", ""),
            tags=info.get("tags", {}),
            metadata=info.get("trace_metadata", {}),
            assessments=info.get("assessments", []),
        )

    @property
    def ended(self) -> bool:
        return self.state != "IN_PROGRESS"

    def size(self, measure: Literal["num_spans", "total_size_bytes"]) -> int:
        """Return the size that the app's tracing client stated, or 0 if it stated none."""
        try:
            return int(json.loads(self.metadata["mlflow.trace.sizeStats"])[measure])
        except (ValueError, LookupError, TypeError, OverflowError):
            return 0


@dataclass(frozen=True, slots=True)
class Feedback:
    name: str
    source_type: Literal["HUMAN", "LLM_JUDGE", "CODE"]
    source: str
    value: float | bool | None
    """None records an error, which `rationale` then explains."""
    rationale: str
    metadata: Mapping[str, str]


async def pages(
    mlflow: Mlflow, experiment_id: str, *, since_ms: int = 0, until_ms: int | None = None
) -> AsyncGenerator[list[Trace], None]:
    """Yield pages of the traces that started between two times, newest first. A few may come twice."""
    location = {"type": "MLFLOW_EXPERIMENT", "mlflow_experiment": {"experiment_id": experiment_id}}
    token = ""
    while True:
        until = "" if until_ms is None else f" AND timestamp_ms <= {until_ms:d}"
        search = {
            "locations": [location],
            "filter": f"timestamp_ms >= {since_ms:d}{until}",
            "order_by": ["timestamp_ms DESC"],
            "max_results": PAGE_SIZE,
            "page_token": token,
        }
        reply = await mlflow.request("POST", f"{V3}/traces/search", json=search, limit=_PAGE_BYTES)
        found = await asyncio.to_thread(mlflow.parse, reply, _PAGE_BYTES)
        if page := [Trace.from_json(info) for info in found.get("traces", [])]:
            yield page
        if not page or not (token := found.get("next_page_token", "")):
            return
        # Tokens are offsets, which shift as traces come and go. They serve only within one millisecond.
        if page[-1].started_ms != until_ms:
            until_ms, token = page[-1].started_ms, ""


async def get_trace(mlflow: Mlflow, trace_id: str) -> Trace:
    try:
        reply = await mlflow.json("GET", f"{V3}/traces/{segment(trace_id)}")
        return Trace.from_json(reply["trace"]["trace_info"])
    except Refused as refusal:
        # An id with a slash, or one such as "search", meets another route or none.
        if refusal.reply.status not in (400, 404, 405):
            raise
    await mlflow.require(OLDEST_FOR_TRACES, "Traces")
    raise NotFound(f"{mlflow.where} has no trace {trace_id!r}. An app may take a few seconds to send one.")


async def read_trace(mlflow: Mlflow, trace: Trace) -> Exchange:
    """Read a trace's whole question, answer and passages. Raises UnreadableTrace if it has none."""
    # Unlike the other routes, this one also finds spans that are kept as artifacts or archived.
    path = "/ajax-api/2.0/mlflow/get-trace-artifact"
    reply = await mlflow.request("GET", path, params={"request_id": trace.id})
    if len(reply.body) > REPLY_BYTES:
        raise UnreadableTrace(f"The trace is over the limit of {REPLY_BYTES // MB} MB.")
    return exchange_of(mlflow, trace, mlflow.parse(reply).get("spans") or [])


def exchange_of(mlflow: Mlflow, trace: Trace, spans: Sequence[Any]) -> Exchange:
    if not trace.ended or len(spans) < max(trace.size("num_spans"), 1):
        raise TraceUnderWay(f"Trace {trace.id!r} has not fully reached {mlflow.where}. Try again shortly.")
    return read_exchange(spans, failed=trace.state == "ERROR")


async def write_feedback(mlflow: Mlflow, trace: Trace, feedback: Feedback) -> None:
    """Write feedback once for each trace, source and name, however many replicas try."""
    # The id is MLflow's primary key, so it refuses a second write even from a replica that has just died.
    identity = f"a-{fingerprint([trace.id, feedback.source, feedback.name])[:32]}"
    if any(assessment.get("assessment_id") == identity for assessment in trace.assessments):
        return
    rationale = feedback.rationale.replace("\0", "")
    error = {"error": {"error_code": "SCORER_ERROR", "error_message": rationale}}
    assessment = {
        "assessment_id": identity,
        "assessment_name": feedback.name,
        "source": {"source_type": feedback.source_type, "source_id": SOURCE_PREFIX + feedback.source},
        "feedback": error if feedback.value is None else {"value": feedback.value},
        "rationale": rationale,
        "metadata": dict(feedback.metadata),
    }
    path = f"{V3}/traces/{segment(trace.id)}/assessments"

    async def write() -> None:
        try:
            await mlflow.attempt("POST", path, json={"assessment": assessment})
        except (TryAgain, Refused):
            # A repeat is refused with a 500 that only some releases explain, so look.
            if not await _exists(mlflow, f"{path}/{identity}"):
                raise

    await mlflow.persist(write)


async def _exists(mlflow: Mlflow, path: str) -> bool:
    try:
        await mlflow.attempt("GET", path)
    except Refused as refusal:
        if has_code(refusal, "RESOURCE_DOES_NOT_EXIST"):
            return False
        raise
    return True


class BatchReader:
    """Reads many small traces in one call, which costs MLflow a tenth as much as a call for each.

    A trace that the batch did not bring is read on its own, so none is lost.
    """

    def __init__(self, mlflow: Mlflow) -> None:
        self._mlflow = mlflow
        self._spans: dict[str, Spans] = {}
        self._worthwhile = True

    async def fetch(self, traces: Sequence[Trace]) -> None:
        """Load up to `BATCH` traces for `read`, and drop those that were loaded before."""
        self._spans = {}
        ids = [trace.id for trace in traces if _suits_a_batch(trace)]
        if len(ids) < 2 or not self._worthwhile:
            return
        try:
            reply = await self._mlflow.request("GET", BATCH_PATH, params={"trace_ids": ids})
            self._spans = await asyncio.to_thread(self._parse, reply)
            # Only MLflow's own client states a trace's size beforehand.
            self._worthwhile = len(reply.body) <= len(ids) * _SMALL_BYTES
        except (EvalsError, LookupError, ValueError, TypeError, RecursionError):
            self._worthwhile = False

    async def read(self, trace: Trace) -> Exchange:
        if spans := self._spans.pop(trace.id, None):
            return exchange_of(self._mlflow, trace, spans)
        return await read_trace(self._mlflow, trace)

    def _parse(self, reply: Reply) -> dict[str, Spans]:
        return {
            trace["trace_info"]["trace_id"]: [_as_stored(span) for span in trace.get("spans", [])]
            for trace in self._mlflow.parse(reply).get("traces", [])
        }


def _suits_a_batch(trace: Trace) -> bool:
    # One trace whose spans are an artifact would fail the whole batch.
    in_database = trace.tags.get("mlflow.trace.spansLocation") == "TRACKING_STORE"
    return in_database and trace.size("total_size_bytes") <= _SMALL_BYTES


def _as_stored(span: dict[str, Any]) -> dict[str, Any]:
    attributes = {
        pair["key"]: json.dumps(_value(pair)) for pair in span.get("attributes", []) if pair["key"] in _WANTED
    }
    return span | {"attributes": attributes}


def _value(pair: Mapping[str, Any]) -> object:
    return _plain(pair.get("value", {}))


def _plain(value: Mapping[str, Any]) -> object:
    """Convert OpenTelemetry's AnyValue, as JSON, to a plain value."""
    match value:
        case {"kvlist_value": pairs}:
            return {pair.get("key", ""): _value(pair) for pair in pairs.get("values", [])}
        case {"array_value": items}:
            return [_plain(item) for item in items.get("values", [])]
        case {"int_value": number}:
            return int(number)
        case {"double_value": number}:
            return float(number)
    return next(iter(value.values()), None)
