"""A whole gate through the command line, a gRPC stream and server-sent events."""

import time
from collections.abc import AsyncIterator, Collection
from contextlib import ExitStack
from itertools import product
from statistics import median
from typing import Any

from benchmarks.interfaces.common import Served, command_seconds, ms, scratch, serving, suite
from benchmarks.speed.report import table
from benchmarks.stub import Behaviour, Stub
from evals_api.v1.gate_pb2 import EvaluateRequest
from evals_api.v1.results_pb2 import VERDICT_PASS
from tests.support.postgres import PostgresServer

LONG = Behaviour(answer_chars=20_000, passages=10, passage_chars=2_000)
SLOW = Behaviour(app_seconds=0.2)
GATES = {
    "small": ("20 rows, instant app", 20, Behaviour()),
    "usual": ("50 rows, 200 ms app, the default 8 in flight", 50, SLOW),
    "slow": ("500 rows, 200 ms app", 500, SLOW),
    "large": ("5,000 rows, instant app", 5_000, Behaviour()),
    "long": ("1,000 rows of 40,000 characters", 1_000, LONG),
}
SERVERS = {"SQLite": 0, "Postgres": 1, "Postgres, 2 replicas": 2}


async def measure(
    stub: Stub, postgres: PostgresServer, repeats: int, *, only: Collection[str] = (*GATES, *SERVERS)
) -> str:
    """`only` names the gates and the servers to time."""
    gates = {name: gate for name, gate in GATES.items() if name in only}
    servers = {name: replicas for name, replicas in SERVERS.items() if name in only}
    async with scratch() as folder:
        suites = {name: suite(stub, folder, name, rows) for name, (_, rows, _) in GATES.items()}
        del suites["usual"]["target"]["concurrency"]
        settings = {"suites": list(suites.values())}
        local, lines, first_rows = {}, {}, {}
        for name, (title, _, behaviour) in gates.items():
            stub.reset(behaviour)
            gate = ("gate", "suites.yaml", "--suite", name, "--candidate", stub.candidate_url)
            local[name] = await command_seconds(repeats, settings, *gate)
            lines[name] = [title, f"{local[name]:.2f} s"]
            if behaviour.app_seconds:
                first_rows[name] = [f"First row of: {title}", ""]
        for replicas in servers.values():
            with ExitStack() as stack:
                database = stack.enter_context(postgres.database()) if replicas else ""
                async with serving(settings, database, replicas or 1) as server:
                    for follow, (name, (_, rows, behaviour)) in product(WAYS.values(), gates.items()):
                        stub.reset(behaviour)
                        request = {"suite": name, "candidate": {"url": stub.candidate_url}}
                        runs = [await _time(follow(server, request), rows) for _ in range(repeats)]
                        first, whole = map(median, zip(*runs, strict=True))
                        lines[name].append(f"{whole / local[name]:.2f}×")
                        if name in first_rows:
                            first_rows[name].append(f"+{ms(first - behaviour.app_seconds)}")
    header = ["Gate", "CLI", *(f"{server}: {way}" for server in servers for way in WAYS)]
    return table(header, [*lines.values(), *first_rows.values()])


async def _time(is_row: AsyncIterator[bool], rows: int) -> tuple[float, float]:
    """Seconds to the first row, and to the end."""
    started, first, seen = time.perf_counter(), 0.0, 0
    async for row in is_row:
        first = first or (time.perf_counter() - started) * row
        seen += row
    if seen != 2 * rows:
        raise RuntimeError(f"The stream had {seen} rows, for {rows} questions on each side.")
    return first, time.perf_counter() - started


async def _over_grpc(server: Served, request: dict[str, Any]) -> AsyncIterator[bool]:
    async for event in server.grpc.stream("Gate.Evaluate", EvaluateRequest(**request)):
        yield event.HasField("row")
    if event.finished.evaluation.verdict != VERDICT_PASS:
        raise RuntimeError(f"The gate did not pass: {event.finished.evaluation.reasons}")


async def _over_http(server: Served, request: dict[str, Any]) -> AsyncIterator[bool]:
    async with server.http.post("/v1/gate:stream", json=request, read_bufsize=2**22) as reply:
        async for line in reply.content:
            if line.startswith(b"data:"):
                yield b'"row":' in line[:100]


WAYS = {"gRPC": _over_grpc, "HTTP": _over_http}
