"""Stores the traces that apps send over OTLP, and scores each once its spans have stopped arriving.

Any replica takes spans, and the database puts a trace together. One replica at a time scores, under a lease.
A span that comes after its trace was scored has it scored again, but only if it changes what was scored.
"""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache

from evals_api.v1.review_pb2 import ScoredTrace
from evals_server.config.suites import Suite
from evals_server.core.caller import Caller
from evals_server.core.errors import EvalsError, FailedPrecondition, PermissionDenied, TooLarge
from evals_server.core.limits import MB
from evals_server.core.text import fingerprint
from evals_server.integrations import otlp
from evals_server.integrations.spans import Exchange, TraceInfo, UnreadableTrace
from evals_server.jobs.context import Services
from evals_server.production.feedback import otlp_watcher, read_received, stated_instance
from evals_server.production.online import (
    describe_errors,
    is_sampled,
    keep_outliers,
    next_try,
    open_online_panel,
    outlier_row,
    score_exchange,
    scored_trace,
)
from evals_server.store import online as store
from evals_server.store.leases import hold
from evals_server.store.online import Key, ReceivedTrace, StoredSpan

log = logging.getLogger(__name__)

ROOTLESS_SECONDS = 120.0
"""How long a trace without a root span waits. The root ends last, or its service sends us nothing."""
LEASE_SECONDS = 5.0
EXPORT_SPANS = 50_000

_EXPORT_STORED_BYTES = 64 * MB
_FIRST_RETRY_SECONDS = 15.0
_BATCH_TRACES = 250
_BATCH_BYTES = 8 * MB


@dataclass(slots=True)
class Export:
    """One request's spans, ready to be stored."""

    spans: list[StoredSpan] = field(default_factory=list)
    received: int = 0
    """All of its spans, with those that scoring has no use for."""
    rejected: int = 0
    why: str = ""

    def reject(self, count: int, why: str) -> None:
        if count:
            self.rejected, self.why = self.rejected + count, why


def require_a_suite(svc: Services) -> None:
    if not svc.config.online("otlp"):
        raise FailedPrecondition("No suite takes traces. Add `online: {source: otlp}` to the app's suite.")


def prepare(caller: Caller, arrivals: Iterable[otlp.Arrival]) -> Export:
    """Check that the caller may send these spans, and encode them. It blocks."""
    export = Export()
    only_instance = (
        caller.instances[0] if len(caller.instances) == 1 and "*" not in caller.instances[0] else ""
    )
    may_send = cache(caller.may_touch)
    size = refused = 0
    oldest_ns = time.time_ns() - store.TEXT_DAYS * 86_400 * 10**9
    for arrival in arrivals:
        export.received += 1
        # Each stored span repeats its resource's attributes, so a small request can stand for much more.
        if export.received > EXPORT_SPANS or size > _EXPORT_STORED_BYTES:
            raise TooLarge(
                f"The request has over {EXPORT_SPANS:,} spans, or over {_EXPORT_STORED_BYTES // MB} MB "
                "with their resources. Send fewer at a time."
            )
        sender = stated_instance(arrival.resource) or only_instance
        if not may_send(sender):
            # A Collector puts several apps' spans in one request, and would not send the others again.
            refused += 1
            export.reject(
                1,
                f"Token {caller.name!r} may not send traces of instance {sender!r}. "
                "Set the resource attribute `instance` to one of its own.",
            )
        elif not (arrival.trace_id and arrival.span_id):
            export.reject(
                1, "A span needs a trace id of 16 bytes and a span id of 8, which are not all zero."
            )
        elif arrival.span and arrival.span.start_ns < oldest_ns:
            # Its trace may have been scored and then removed, and would now be counted again.
            export.reject(1, f"Spans that started over {store.TEXT_DAYS} days ago are not taken.")
        elif span := arrival.span:
            size += len(payload := span.encode())
            export.spans.append(StoredSpan(arrival.trace_id, sender, arrival.span_id, payload, span.is_root))
    if 0 < refused == export.received:
        raise PermissionDenied(export.why)
    return export


async def store_export(svc: Services, export: Export) -> None:
    settings = [online for _, online in svc.config.online("otlp") if online.mode == "score"]
    share = max((online.sample for online in settings), default=0)
    settle = max((online.settle for online in settings), default=0)

    def wait(trace: ReceivedTrace) -> float | None:
        # A trace that is not sampled is still stored, since a user may rate it.
        if not is_sampled(trace.id, share):
            return None
        return settle if trace.has_root else max(settle, ROOTLESS_SECONDS)

    too_many = await store.add_spans(svc.db, export.spans, wait)
    export.reject(too_many, f"A trace is over the limit of {store.TRACE_BYTES // MB} MB.")
    svc.counters["otlp_spans", "accepted"] += export.received - export.rejected
    svc.counters["otlp_spans", "rejected"] += export.rejected


async def score_due(svc: Services) -> None:
    """Score the traces that are due, unless another replica is doing so."""
    if not await store.due(svc.db, 1):
        return
    async with hold(svc.db, "online-otlp", LEASE_SECONDS) as held:
        while held and (traces := await store.due(svc.db, _BATCH_TRACES)):
            size = 0
            batch = [t for t in traces if (size := size + t.size) <= _BATCH_BYTES] or traces[:1]
            await _Batch(svc, batch).run()


@dataclass(frozen=True, slots=True)
class _Ready:
    """A trace that is to be scored."""

    stored: ReceivedTrace
    info: TraceInfo
    exchange: Exchange
    instance: str
    digest: str


class _Batch:
    """Reads, scores and saves some due traces. Nothing counts until the save, so it is safe to repeat."""

    def __init__(self, svc: Services, traces: Sequence[ReceivedTrace]) -> None:
        self._svc = svc
        self._traces = traces
        self._outcomes: dict[Key, str] = {}
        self._scores: dict[Key, ScoredTrace] = {}
        self._warnings: dict[str, str] = {}

    async def run(self) -> None:
        svc = self._svc
        spans = await store.spans_of(svc.db, self._traces)
        by_suite = await asyncio.to_thread(self._read, spans)
        await asyncio.gather(
            *(self._score(svc.config.suite(name), ready) for name, ready in by_suite.items())
        )
        for key in await store.finish(svc.db, self._traces, self._scores):
            if key in self._outcomes:
                svc.counters["online_traces", self._outcomes[key]] += 1
        for outcome, message in self._warnings.items():
            # Only a failure is logged more than once, since health checks would otherwise fill the log.
            so_far = svc.counters["online_traces", outcome]
            if outcome in ("postponed", "failed") or so_far <= len(self._traces):
                log.warning("%s", message)

    def _read(self, spans: dict[Key, list[bytes]]) -> dict[str, list[_Ready]]:
        by_suite = defaultdict(list)
        for trace in self._traces:
            trace.due_at = None
            try:
                info, exchange, instance = read_received(trace, spans[trace.key])
            # Apps write the traces, so not even one that trips a bug of ours may hold up the rest.
            except Exception as error:
                why = (
                    str(error) if isinstance(error, UnreadableTrace) else f"it raised {type(error).__name__}."
                )
                self._note(trace, "unreadable", why)
                continue
            suite = otlp_watcher(self._svc, instance, info.tags)
            if suite is None:
                self._note(trace, "unselected", "No suite's `online.selector` and `instances` take it.")
            elif (online := suite.online) and online.mode == "score":
                digest = fingerprint([suite.name, repr(exchange), info.latency_ms, dict(info.tags)])
                if is_sampled(trace.id, online.sample) and digest != trace.digest:
                    by_suite[suite.name].append(
                        _Ready(trace, info, exchange, online.instance or instance, digest)
                    )
        return by_suite

    async def _score(self, suite: Suite, ready: Sequence[_Ready]) -> None:
        try:
            async with open_online_panel(self._svc, suite) as panel:
                results = await asyncio.gather(*(score_exchange(panel, r.info, r.exchange) for r in ready))
        except EvalsError as error:
            for each in ready:
                self._postpone(each.stored, str(error))
            return
        outliers, unkept = {}, ""
        for each, result in zip(ready, results, strict=True):
            scored = scored_trace(suite, each.instance, each.info, each.exchange, result)
            self._scores[each.stored.key] = scored
            if scored.outside_limits:
                outliers[each.stored.key] = outlier_row(each.info, each.exchange, each.instance)
        try:
            await keep_outliers(self._svc, suite, list(outliers.values()))
        except EvalsError as error:
            unkept = str(error)
        for each, result in zip(ready, results, strict=True):
            if why := describe_errors(result) or (each.stored.key in outliers and unkept):
                self._postpone(each.stored, why)
            else:
                self._outcomes[each.stored.key] = "rescored" if each.stored.digest else "scored"
                each.stored.digest = each.digest

    def _postpone(self, trace: ReceivedTrace, why: str) -> None:
        trace.attempts += 1
        trace.due_at, trace.digest = next_try(trace.attempts, at_least=_FIRST_RETRY_SECONDS), ""
        self._note(trace, "postponed" if trace.due_at else "failed", why)

    def _note(self, trace: ReceivedTrace, outcome: str, why: str) -> None:
        self._outcomes[trace.key] = outcome
        self._warnings.setdefault(outcome, f"Trace {trace.id} is {outcome}, and others may be: {why}")
