"""What a server tells its operators: Prometheus metrics, and whether it is ready for work."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

from grpc_health.v1 import health
from grpc_health.v1.health_pb2 import HealthCheckResponse
from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily, Metric
from prometheus_client.registry import Collector

from evals_api.methods import METHODS
from evals_server import __version__
from evals_server.core.errors import Unavailable
from evals_server.jobs.context import Services
from evals_server.store import online as store
from evals_server.store.database import Database, Where
from evals_server.store.jobs import count_active

log = logging.getLogger(__name__)

CHECK_SECONDS = 1.0
LIVENESS = "liveness"
"""This health service is always up, since restarting a replica would not bring a database back."""

_READINESS_SERVICES = {"", "readiness", *(method.service for method in METHODS.values())}

METRICS_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

# Streams last as long as a gate.
_SECONDS = (0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 300, 1800)
# Prometheus cannot see a counter rise to its first value, so an alert would miss the first error.
_FROM_ZERO = {
    **{("verdicts", verdict): 0 for verdict in ("pass", "warn", "fail", "error")},
    **{("attempts", kind): 0 for kind in ("first", "resumed")},
    ("overrides", ""): 0,
}


@dataclass(frozen=True)
class _Snapshot(Collector):
    families: list[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families


class Metrics:
    def __init__(self, svc: Services) -> None:
        self._svc = svc
        registry = self._registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        labels = ["transport", "call"]
        self._calls = Counter("evals_requests", "Calls that ended.", [*labels, "code"], registry=registry)
        self._seconds = Histogram(
            "evals_request_seconds", "How long calls took.", labels, buckets=_SECONDS, registry=registry
        )

    def count_call(self, transport: str, name: str, code: str, seconds: float) -> None:
        self._calls.labels(transport, name, code).inc()
        self._seconds.labels(transport, name).observe(seconds)

    async def render(self, *, ready: bool, instances: Sequence[str] = ()) -> bytes:
        """Return the text of /metrics. It works without the database, when it is needed most."""
        jobs = GaugeMetricFamily(
            "evals_jobs", "Unfinished gates and runs, on all replicas.", labels=["state"]
        )
        online: list[Metric] = []
        if ready:
            with suppress(Unavailable):
                for state, number in (await count_active(self._svc.db)).items():
                    jobs.add_metric([state], number)
                online = await self._online_gauges(instances)
        families = [
            InfoMetricFamily("evals_build", "The release.", {"version": __version__}),
            GaugeMetricFamily("evals_ready", "1 while the database answers.", int(ready)),
            GaugeMetricFamily("evals_watchers", "Open streams and waiting calls.", self._svc.feeds.watchers),
            jobs,
            *online,
            *self._work_counters(),
            *self._registry.collect(),
        ]
        return generate_latest(_Snapshot(families))

    async def _online_gauges(self, instances: Sequence[str]) -> list[Metric]:
        """Sum up the last hour's online scores, from the database, so that every replica agrees."""
        svc, labels = self._svc, ["suite", "metric"]
        if not (svc.config.online("mlflow") or svc.config.online("otlp")):
            return []
        means = GaugeMetricFamily(
            "evals_online_score", "The mean over the last hour's traces.", labels=labels
        )
        counts = GaugeMetricFamily(
            "evals_online_scores", "Those traces, by outcome.", labels=[*labels, "kind"]
        )
        last_hour = Where().instances("instance", instances).add("minute >= ?", int(time.time() // 60) - 60)
        for total in await store.totals(svc.db, last_hour, step=None):
            if total.scored:
                means.add_metric([total.suite, total.metric], total.total / total.scored)
            kinds = {"scored": total.scored, "errored": total.errored, "outside_limits": total.outside}
            for kind, number in kinds.items():
                counts.add_metric([total.suite, total.metric, kind], number)
        waiting = await store.backlog(svc.db)
        return [
            means,
            counts,
            GaugeMetricFamily("evals_online_backlog", "Traces that wait to be scored.", waiting),
        ]

    def _work_counters(self) -> Iterator[Metric]:
        families: dict[str, CounterMetricFamily] = {}
        undelivered = {("undelivered_reports", reporter.name): 0 for reporter in self._svc.reporters}
        for (name, label), number in sorted({**_FROM_ZERO, **undelivered, **self._svc.counters}.items()):
            if name not in families:
                about = f"{name.replace('_', ' ').capitalize()}, on this replica."
                families[name] = CounterMetricFamily(f"evals_{name}", about, labels=["kind"])
            families[name].add_metric([label], number)
        yield from families.values()


class Health:
    """Checks the database each second. Probes read the last result, so they always answer at once."""

    def __init__(self) -> None:
        self.servicer: Any = health.aio.HealthServicer()
        self.ready = False

    @asynccontextmanager
    async def following(self, db: Database) -> AsyncIterator[None]:
        await self.servicer.set(LIVENESS, HealthCheckResponse.SERVING)
        await self._set(True)
        checks = asyncio.create_task(self._check(db))
        try:
            yield
        finally:
            checks.cancel()
            self.ready = False
            await self.servicer.enter_graceful_shutdown()

    async def _check(self, db: Database) -> None:
        while True:
            await asyncio.sleep(CHECK_SECONDS)
            if (ready := await db.ping()) != self.ready:
                log.warning(
                    "The database answers again." if ready else "The database does not answer, or is full."
                )
                await self._set(ready)

    async def _set(self, ready: bool) -> None:
        self.ready = ready
        status = HealthCheckResponse.SERVING if ready else HealthCheckResponse.NOT_SERVING
        for service in _READINESS_SERVICES:
            await self.servicer.set(service, status)
