"""A server's first gate, and its memory after large work. The memory is read from Linux's /proc."""

import asyncio
import re
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.interfaces.common import Served, ms, scratch, serving, suite
from benchmarks.speed.report import table
from benchmarks.stub import Behaviour, Stub
from evals_api.v1.results_pb2 import VERDICT_PASS
from tests.support.postgres import PostgresServer

_LARGE_RUNS = (5_000, 50_000)
_REST_SECONDS = 3


async def measure(stub: Stub, postgres: PostgresServer, repeats: int) -> str:
    async with scratch() as folder:
        judged = {"scorers": ["contains", {"judge": {"rubric": "Is it correct?", "name": "correct"}}]}
        suites = [suite(stub, folder, "small", 20, **judged)]
        suites += [suite(stub, folder, f"of-{rows}", rows) for rows in _LARGE_RUNS]
        settings = {"suites": suites, "judge": {"url": stub.judge_url, "model": "stub"}}
        first_gates = await _first_gates(stub, postgres, settings | {"suites": suites[:1]}, repeats)
        return f"{first_gates}\n\n{await _memory(stub, settings)}"


async def _first_gates(stub: Stub, postgres: PostgresServer, settings: dict[str, Any], repeats: int) -> str:
    lines = []
    for name in ("SQLite", "Postgres"):
        waits = []
        for _ in range(repeats):
            with ExitStack() as stack:
                database = stack.enter_context(postgres.database()) if name == "Postgres" else ""
                async with serving(settings, database) as server:
                    waits.append([await _until_first_call(stub, server) for _ in range(2)])
        lines.append([name, *(ms(median(gate)) for gate in zip(*waits, strict=True))])
    return table(["From the request to the first call, on a new database", "First gate", "Second"], lines)


async def _until_first_call(stub: Stub, server: Served) -> float:
    stub.reset(Behaviour())
    asked_at = time.time()
    await server.grpc.start_evaluation(suite="small", candidate={"url": stub.candidate_url}, wait=True)
    return stub.traffic().first_call_at - asked_at


async def _memory(stub: Stub, settings: dict[str, Any]) -> str:
    async with serving(settings) as server:
        await _until_first_call(stub, server)
        lines = [["After a gate of 20 rows", *_megabytes(server)]]
        for rows in _LARGE_RUNS:
            if (await server.grpc.start_run(suite=f"of-{rows}", wait=True)).run.verdict != VERDICT_PASS:
                raise RuntimeError(f"The run of {rows} rows did not pass.")
            await asyncio.sleep(_REST_SECONDS)
            lines.append([f"{_REST_SECONDS} s after a run of {rows:,} rows", *_megabytes(server)])
    return table(["A server's memory", "Peak so far", "Now"], lines)


def _megabytes(server: Served) -> list[str]:
    status = Path(f"/proc/{server.replica.process.pid}/status").read_text()
    return [f"{int(kb) * 1024 / 1e6:.0f} MB" for kb in re.findall(r"Vm(?:HWM|RSS):\s*(\d+)", status)]
