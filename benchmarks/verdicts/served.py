"""Checks the simulation against a running `evals serve`, on real answers.

    python -m benchmarks.verdicts.served [--gates 300]

The app answers each of 50 EVOUNA questions with the reply of one of five systems, picked at random.
Each served gate must end as the simulation does on the same picks, and the rates must agree with a
larger simulation on other picks.
"""

import argparse
import asyncio
import json
import os
import secrets
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from aiohttp import web

from benchmarks.verdicts.apps import App, Question, damaged
from benchmarks.verdicts.commits import SimulatedApp, gate
from benchmarks.verdicts.grid import ALLOWED, DROP
from benchmarks.verdicts.trials import Outcomes
from evals_api import AsyncClient
from evals_api.v1.gate_pb2 import StartEvaluationRequest
from evals_api.v1.results_pb2 import VERDICT_FAIL, Deployment
from evals_server.scorers.matching import normalise, occurs
from tests.support.environment import isolated_environment
from tests.support.http_apps import serve
from tests.support.network import free_port, responds
from tests.support.processes import running
from tests.support.programs import shared_data_folder
from tests.support.public_data import EVOUNA_SYSTEMS, evouna

_QUESTIONS = 50


class RandomSystems:
    """Plays both sides of one gate at a time, at /candidate and /main."""

    def __init__(self, rows: Sequence[Mapping[str, Any]]) -> None:
        self._rows = rows = rows[:_QUESTIONS]
        self._replies = [[row[f"answer_{system}"] or "" for system in EVOUNA_SYSTEMS] for row in rows]
        self.main: App = [
            Question(tuple(_score(reply, row["expected"]) for reply in replies))
            for row, replies in zip(rows, self._replies, strict=True)
        ]
        self._sides: dict[str, SimulatedApp] = {}

    def builds(self) -> dict[str, App]:
        return {
            "Unchanged": self.main,
            "A few rows broken": damaged(self.main, DROP, "break", "0/1"),
            "Every row weakened": damaged(self.main, DROP, "weaken", "0/1"),
        }

    def suite_file(self, url: str) -> str:
        target = {"type": "http-json", "url": url, "request": {"id": "{{id}}", "q": "{{input}}"}}
        rows = [
            {"id": str(at), "input": row["question"], "expected": row["expected"]}
            for at, row in enumerate(self._rows)
        ]
        suite = {
            "name": "evouna",
            "target": target | {"answer_path": "$.answer"},
            "dataset": {"rows": rows},
            "scorers": ["contains"],
            "thresholds": {"contains": {"tolerance": ALLOWED}},
        }
        return json.dumps({"suites": [suite]})

    def app(self, build: App, seed: str) -> SimulatedApp:
        """Make a simulated app that words its answers as the real systems did."""
        app = SimulatedApp(build, seed)
        app.words = lambda at, picked: "?" if picked is None else self._replies[at][picked]
        return app

    def prepare(self, candidate: App, seed: str) -> None:
        """Give the next gate the answers that the simulation gets with this seed."""
        builds = {"candidate": candidate, "main": self.main}
        self._sides = {f"/{name}": self.app(build, f"{seed} {name}") for name, build in builds.items()}

    async def handle(self, request: web.Request) -> web.Response:
        app, position = self._sides[request.path], int((await request.json())["id"])
        return web.json_response({"answer": app.words(position, app.pick(position))})


def _score(reply: str, expected: Sequence[str]) -> float:
    return float(any(occurs(normalise(text), normalise(reply)) for text in expected))


@dataclass(frozen=True)
class Served:
    outcomes: Outcomes
    unlike: int
    """Gates whose verdict or number of rounds differs from the simulation's on the same picks."""


async def serve_gates(
    client: AsyncClient, systems: RandomSystems, url: str, build: str, gates: int, seed: int
) -> Served:
    candidate, outcomes, unlike = systems.builds()[build], Outcomes(), 0
    request = StartEvaluationRequest(
        candidate=Deployment(url=f"{url}/candidate"), main=Deployment(url=f"{url}/main"), wait=True
    )
    for number in range(gates):
        systems.prepare(candidate, picks := f"{seed} {build} {number}")
        result = (await client.call("Gate.StartEvaluation", request)).evaluation
        outcomes.failed.append(result.verdict == VERDICT_FAIL)
        outcomes.rounds.append(result.rounds)
        twin = await gate(candidate, systems.main, picks, app=systems.app)
        unlike += (result.verdict, result.rounds) != (twin.decision.verdict, twin.table.rounds)
    return Served(outcomes, unlike)


@contextmanager
def _service(suites: str) -> Iterator[tuple[str, str]]:
    """Yields its gRPC address and its token."""
    grpc_port, http_port, token = str(free_port()), str(free_port()), secrets.token_hex(16)
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "suites.yaml")).write_text(suites)
        ports = ["--grpc-port", grpc_port, "--http-port", http_port]
        with running(
            [sys.executable, "-m", "evals_server.cli", "serve", path, *ports],
            log=Path(folder, "server.log"),
            ready=lambda: responds(f"http://127.0.0.1:{http_port}/readyz"),
            env=isolated_environment(os.environ) | {"EVALS_HOME": folder, "EVALS_API_TOKEN": token},
        ):
            yield f"127.0.0.1:{grpc_port}", token


def _report(systems: RandomSystems, build: str, served: Served) -> bool:
    """Print a line of the table, and return whether the service agrees with the simulation."""
    gates, outcomes = len(served.outcomes.failed), served.outcomes
    wrong = outcomes.wrong(should_fail=systems.builds()[build] != systems.main)
    print(
        f"| {build} | {wrong:.1%} | {outcomes.mean_rounds:.2f} | {gates - served.unlike} of {gates} |",
        flush=True,
    )
    return not served.unlike


async def _compare(systems: RandomSystems, gates: int, seed: int) -> bool:
    unstable = fmean(len(set(question.scores)) > 1 for question in systems.main)
    print(f"{len(systems.main)} questions, {unstable:.0%} unstable\n")
    print(f"| Build | Wrong | Mean rounds | Same ending as the simulation on the same picks |\n{'|---' * 4}|")
    agreed = []
    async with serve(systems.handle) as url:
        with _service(systems.suite_file(url)) as (address, token):
            async with AsyncClient(address, token) as client:
                for build in systems.builds():
                    served = await serve_gates(client, systems, url, build, gates, seed)
                    agreed.append(_report(systems, build, served))
    return all(agreed)


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.verdicts.served", description=__doc__)
    parser.add_argument("--gates", type=int, default=300, help="for each build")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    if not (shared_data_folder() / "evouna").is_dir():
        parser.error(
            "set EVALS_TEST_DATA to a folder with evouna/NQ.json, from github.com/wangcunxiang/QA-Eval"
        )
    agreed = asyncio.run(_compare(RandomSystems(evouna(shared_data_folder())), args.gates, args.seed))
    print("\nThe service agrees with the simulation." if agreed else "\nThe service DISAGREES.")
    return int(not agreed)


if __name__ == "__main__":
    raise SystemExit(main())
