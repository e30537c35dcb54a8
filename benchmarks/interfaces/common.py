"""Suites, servers and timers that the parts share."""

import asyncio
import json
import os
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

from aiohttp import ClientSession

from benchmarks.peers.job import PATTERN
from benchmarks.process import time_process
from benchmarks.stub import Stub, row
from evals_api import AsyncClient
from tests.support.fleet import Replica, open_fleet


def suite(stub: Stub, folder: Path, name: str, rows: int, **settings: Any) -> dict[str, Any]:
    path = folder / f"{name}.jsonl"
    path.write_text("".join(json.dumps(row(number)) + "\n" for number in range(rows)))
    target = {
        "type": "http-json",
        "url": stub.main_url,
        "request": {"question": "{{input}}"},
        "answer_path": "$.answer",
        "contexts_path": "$.sources[*].text",
        "concurrency": 64,
    }
    return {
        "name": name,
        "target": target,
        "dataset": {"path": str(path)},
        "scorers": ["contains", {"regex": {"pattern": PATTERN}}],
        "thresholds": {"contains": {"tolerance": 0.01}},
    } | settings


@asynccontextmanager
async def scratch() -> AsyncIterator[Path]:
    with TemporaryDirectory(prefix="evals-interfaces-") as name:
        yield Path(name)


@dataclass(frozen=True, slots=True)
class Served:
    grpc: AsyncClient
    http: ClientSession
    replica: Replica
    home: Path


@asynccontextmanager
async def serving(
    settings: dict[str, Any], database_url: str = "", replicas: int = 1
) -> AsyncIterator[Served]:
    """Both clients talk to the first replica. Any of them may do the work."""
    async with scratch() as folder, open_fleet(folder, json.dumps(settings), database_url) as fleet:
        first = (await fleet.start_together(replicas))[0]
        headers = {"Authorization": f"Bearer {fleet.token}"}
        async with ClientSession(first.http_url, headers=headers, raise_for_status=True) as http:
            yield Served(fleet.client(first), http, first, fleet.home)


async def median_seconds(repeats: int, work: Callable[[], Awaitable[object]]) -> float:
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        await work()
        times.append(time.perf_counter() - started)
    return median(times)


async def command_seconds(repeats: int, settings: dict[str, Any], *arguments: str, **env: str) -> float:
    """Of the whole process, each time with an empty store. The settings are in suites.yaml."""
    times = []
    for _ in range(repeats):
        async with scratch() as folder:
            (folder / "suites.yaml").write_text(json.dumps(settings))
            times.append(await run_command(folder, *arguments, **env))
    return median(times)


async def run_command(folder: Path, *arguments: str, **env: str) -> float:
    """Runs `evals` with the store in `folder`, and returns its seconds. Raises unless it exits with 0."""
    command = [str(Path(sys.executable).with_name("evals")), *arguments]
    own = {"PATH": os.environ["PATH"], "HOME": str(folder), "DO_NOT_TRACK": "1"}
    timing = await asyncio.to_thread(time_process, command, folder, own | env, 300)
    if timing.exit_code:
        raise RuntimeError("".join((folder / name).read_text() for name in ("stdout", "stderr")))
    return timing.seconds


def ms(seconds: float) -> str:
    return f"{seconds * 1000:.1f} ms" if seconds < 0.02 else f"{seconds * 1000:,.0f} ms"
