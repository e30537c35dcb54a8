"""Online scoring of traces from OpenTelemetry's own exporter, on two replicas of which one is killed.

    python -m benchmarks.otlp [--traces 20000]

It starts a real Postgres and two `evals serve` processes. Each trace has three spans, which go to different
replicas, and every tenth batch is sent twice. The replica that is scoring is killed at 40%. A batch that
fails goes to the other replica, as it would through a load balancer. Memory is read from Linux's /proc.
"""

import argparse
import asyncio
import json
import logging
import os
import re
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExportResult
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tests.support.fleet import Fleet, Replica, open_fleet
from tests.support.postgres import run_postgres

METRICS = ("latency_ms", "regex")
SUITE = {
    "name": "live",
    "target": {"type": "recorded"},
    "dataset": {"rows": [{"input": "Hi", "output": "Hello"}]},
    "scorers": [{"regex": {"pattern": "^[A-Z]"}}],
    "thresholds": {"regex": {"min": 1}},
    "online": {"source": "otlp", "settle": 1},
}
_BATCH_SPANS = 512


@dataclass(frozen=True)
class Outcome:
    wrong: list[str]
    """What was missing, repeated or miscounted."""
    seconds: float
    """From the first export to the last score, with the wait for the killed replica's lease."""
    peak_mb: float
    """Of the larger replica."""


def _make_spans(traces: int) -> list[list]:
    """Returns batches of the SDK's spans. Those of one trace are in three batches that follow each other."""
    made, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(made))
    tracer = provider.get_tracer("benchmark")
    passage = "A passage of some length. " * 20
    for number in range(traces):
        answer = "no idea" if number % 50 == 0 else f"Answer {number}."
        said = {"input": ("user", f"Question {number}?"), "output": ("assistant", answer)}
        chat = {
            f"gen_ai.{key}.messages": json.dumps(
                [{"role": role, "parts": [{"type": "text", "content": text}]}]
            )
            for key, (role, text) in said.items()
        }
        found = {"openinference.span.kind": "RETRIEVER", "retrieval.documents.0.document.content": passage}
        with tracer.start_as_current_span("POST /ask"):
            tracer.start_span("search", attributes=found).end()
            tracer.start_span("chat", attributes=chat).end()
    spans, step = made.get_finished_spans(), 3 * _BATCH_SPANS
    return [list(spans[at + kind : at + step : 3]) for at in range(0, len(spans), step) for kind in range(3)]


def _send(batches: list[list], replicas: list[Replica], token: str) -> None:
    headers = {"Authorization": f"Bearer {token}"}
    exporters = [OTLPSpanExporter(f"{each.http_url}/v1/traces", headers=headers) for each in replicas]
    turn = 0
    for number, batch in enumerate(batches):
        copies = 2 if number % 10 == 0 else 1
        while copies:
            turn = (turn + 1) % len(replicas)
            if replicas[turn].process.poll() is None:
                copies -= exporters[turn].export(batch) == SpanExportResult.SUCCESS


def _peak_mb(replica: Replica) -> float:
    status = Path(f"/proc/{replica.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e6


async def _progress(fleet: Fleet, replica: Replica) -> tuple[float, float]:
    """Returns how many traces have been scored in all, and how many by this replica."""
    metrics = await fleet.metrics(replica)
    in_all = metrics.get("evals_online_scores scored regex live", 0)
    return in_all, metrics.get("evals_online_traces_total scored", 0)


async def strain(database_url: str, folder: Path, traces: int) -> Outcome:
    batches = _make_spans(traces)
    async with open_fleet(folder, json.dumps({"suites": [SUITE]}), database_url) as fleet:
        replicas = await fleet.start_together(2)
        began = time.monotonic()
        sending = asyncio.create_task(asyncio.to_thread(_send, batches, replicas, fleet.token))
        async with asyncio.timeout(120 + traces / 20):
            before = [0.0, 0.0]
            while (now := [await _progress(fleet, each) for each in replicas])[0][0] < traces * 0.4:
                before = [own for _, own in now]
                await asyncio.sleep(0.25)
            gains = [own - earlier for (_, own), earlier in zip(now, before, strict=True)]
            killed, survivor = replicas if gains[0] > gains[1] else replicas[::-1]
            peak = _peak_mb(killed)
            await killed.end()
            while (await _progress(fleet, survivor))[0] < traces:  # noqa: ASYNC110
                await asyncio.sleep(0.25)
            await sending
        seconds = time.monotonic() - began
        wrong = await _check(
            fleet, survivor, {f"{span.context.trace_id:032x}" for b in batches for span in b}
        )
        return Outcome(wrong, seconds, max(peak, _peak_mb(survivor)))


async def _check(fleet: Fleet, replica: Replica, sent: set[str]) -> list[str]:
    client, listed, token = fleet.client(replica), [], ""
    while not listed or token:
        page = await client.list_scored_traces(page_size=1000, page_token=token)
        listed += [trace.trace_id for trace in page.traces if tuple(sorted(trace.result.scores)) == METRICS]
        token = page.next_page_token
    totals = {series.metric: series.overall for series in (await client.get_online_scores()).series}
    checks = {
        "each trace is listed once with every score": sorted(listed) == sorted(sent),
        "each trace is counted once": [totals[name].scored for name in METRICS] == [len(sent)] * len(METRICS),
        "every fiftieth answer is outside the limit": totals["regex"].outside_limits == -(-len(sent) // 50),
    }
    return [claim for claim, holds in checks.items() if not holds]


def main() -> int:
    parser = argparse.ArgumentParser(description="OTLP traces on two replicas, of which one is killed.")
    parser.add_argument("--traces", type=int, default=20_000)
    traces = parser.parse_args().traces
    logging.getLogger("opentelemetry").setLevel(logging.CRITICAL)
    with run_postgres() as postgres, postgres.database() as url, tempfile.TemporaryDirectory() as folder:
        outcome = asyncio.run(strain(url, Path(folder), traces))
    print(f"{traces:,} traces in {outcome.seconds:.1f} s: {traces / outcome.seconds:,.0f} a second")
    print(f"Peak memory of a replica: {outcome.peak_mb:.0f} MB")
    print(f"Not so: {'; '.join(outcome.wrong)}" if outcome.wrong else "Each trace was scored exactly once")
    print(f"Load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")
    return int(bool(outcome.wrong))


if __name__ == "__main__":
    sys.exit(main())
