"""Runs `evals serve` with its default settings, and gates pairs of apps through it."""

import asyncio
import json
import os
import secrets
import sys
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from benchmarks.weather.apps import App
from evals_api import AsyncClient
from evals_api.v1.gate_pb2 import CheckPromotionRequest, StartEvaluationRequest
from evals_api.v1.results_pb2 import Deployment, Evaluation, Verdict
from tests.support.environment import isolated_environment
from tests.support.http_apps import serve
from tests.support.network import free_port, responds
from tests.support.processes import running

T = TypeVar("T")

SIZES = (20, 50, 100, 200)
TOLERANCE = 0.05
IN_FLIGHT = 48
_MAIN_COMMIT = "1111111"


@dataclass(frozen=True, slots=True)
class Gated:
    evaluation: Evaluation
    allowed: bool
    """What CheckPromotion says afterwards, in the mode `block`."""

    @property
    def verdict(self) -> str:
        return Verdict.Name(self.evaluation.verdict).removeprefix("VERDICT_").lower()


Gate = Callable[[str], Awaitable[Gated]]
"""Gates the candidate under this commit."""


class Service:
    def __init__(self, client: AsyncClient) -> None:
        self._client = client

    @asynccontextmanager
    async def deploy(
        self, candidate: App, main: App, rows: int, *, reuse: bool = True, versioned: bool = False
    ) -> AsyncIterator[Gate]:
        """Serve both sides as a new instance. Without `reuse`, gates are not told main's commit."""
        instance, main.commit = f"{_suite_name(rows, versioned)}-{secrets.token_hex(6)}", _MAIN_COMMIT
        # Each side has its own port, since the service limits the calls in flight to each origin.
        async with serve(candidate.handle) as url, serve(main.handle) as main_url:
            live = Deployment(url=main_url, commit=_MAIN_COMMIT if reuse else "")

            async def gate(commit: str) -> Gated:
                build, candidate.commit = Deployment(url=url, instance=instance, commit=commit), commit
                request = StartEvaluationRequest(candidate=build, main=live, wait=True)
                evaluation = (await self._client.call("Gate.StartEvaluation", request)).evaluation
                check = CheckPromotionRequest(deployment=build, main=live)
                return Gated(evaluation, (await self._client.call("Gate.CheckPromotion", check)).allowed)

            yield gate


async def in_flight(work: Iterable[Awaitable[T]]) -> list[T]:
    """Do many trials at once, so that waiting for an outage to end costs no time."""
    slots = asyncio.Semaphore(IN_FLIGHT)

    async def in_turn(trial: Awaitable[T]) -> T:
        async with slots:
            return await trial

    return await asyncio.gather(*map(in_turn, work))


@asynccontextmanager
async def open_service() -> AsyncIterator[Service]:
    grpc_port, http_port, token = str(free_port()), str(free_port()), secrets.token_hex(16)
    suites = [_suite(rows, versioned) for rows in SIZES for versioned in (False, True)]
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "suites.yaml")).write_text(
            json.dumps({"suites": suites, "gate": {"mode": "block"}})
        )
        settings = {
            "EVALS_HOME": folder,
            "EVALS_API_TOKEN": token,
            "EVALS_MAX_RUNNING": str(IN_FLIGHT),
            "EVALS_OUTAGE_WAIT": "",
        }
        ports = ["--grpc-port", grpc_port, "--http-port", http_port]
        with running(
            [sys.executable, "-m", "evals_server.cli", "serve", path, *ports],
            log=Path(folder, "server.log"),
            ready=lambda: responds(f"http://127.0.0.1:{http_port}/readyz"),
            env=isolated_environment(os.environ) | settings,
        ):
            async with AsyncClient(f"127.0.0.1:{grpc_port}", token) as client:
                yield Service(client)


def _suite_name(rows: int, versioned: bool) -> str:
    return f"{'versioned' if versioned else 'plain'}{rows}"


def _suite(rows: int, versioned: bool) -> dict[str, Any]:
    """Return a suite with a tolerance alone. A limit would catch a worse build without main's help."""
    name = _suite_name(rows, versioned)
    call = {"url": "http://127.0.0.1:1", "request": {"q": "{{input}}"}, "answer_path": "$.answer"}
    return {
        "name": name,
        "instances": [f"{name}-*"],
        "target": {"type": "http-json"} | call | ({"version_path": "/version"} if versioned else {}),
        "dataset": {"rows": [{"id": f"r{n}", "input": f"q{n}", "expected": f"a{n}."} for n in range(rows)]},
        "scorers": ["contains"],
        "thresholds": {"contains": {"tolerance": TOLERANCE}},
    }
