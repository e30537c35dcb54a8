"""Checks the simulation against a running `evals serve`, on real answers.

    python -m benchmarks.verdicts.served [--gates 300]

The app answers each of 50 EVOUNA questions with the reply of one of five systems, picked at random.
Each served gate must end as the simulation does on the same picks, and the rates must agree with a
larger simulation on other picks.
"""

import argparse
import asyncio
import json
import math
import os
import secrets
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from random import Random
from statistics import fmean
from typing import Any

from aiohttp import web

from benchmarks.verdicts.apps import App, Question, damaged
from benchmarks.verdicts.grid import ALLOWED, DROP
from benchmarks.verdicts.trials import LIMIT, ONE, OURS, Outcomes, run_gates
from evals_api import AsyncClient
from evals_api.v1.gate_pb2 import StartEvaluationRequest
from evals_api.v1.results_pb2 import VERDICT_FAIL, VERDICT_PASS, Deployment
from evals_server.scorers.matching import normalise, occurs
from evals_server.verdict.thresholds import Threshold
from tests.support.environment import isolated_environment
from tests.support.http_apps import serve
from tests.support.network import free_port, responds
from tests.support.processes import running
from tests.support.programs import shared_data_folder
from tests.support.public_data import EVOUNA_SYSTEMS, evouna

_TOLERANCE = Threshold(tolerance=ALLOWED)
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
        self._due: dict[tuple[str, int], list[str]] = defaultdict(list)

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

    def prepare(self, candidate: App, seed: str) -> None:
        """Picks the next gate's replies, in the order in which the simulation picks them."""
        random = Random(seed)
        self._due.clear()
        for _ in range(LIMIT):
            for path, app in (("/candidate", candidate), ("/main", self.main)):
                for at, question in enumerate(app):
                    picked = question.pick(random)
                    self._due[path, at].append("?" if picked is None else self._replies[at][picked])

    async def handle(self, request: web.Request) -> web.Response:
        position = int((await request.json())["id"])
        return web.json_response({"answer": self._due[request.path, position].pop(0)})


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
        twin = run_gates(candidate, systems.main, _TOLERANCE, 1, picks)[OURS]
        verdict = VERDICT_FAIL if twin.failed[0] else VERDICT_PASS
        unlike += (result.verdict, result.rounds) != (verdict, twin.rounds[0])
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


def _report(systems: RandomSystems, build: str, served: Served, seed: int) -> bool:
    """Prints a line of the table, and returns whether the service agrees with the simulation."""
    candidate, gates = systems.builds()[build], len(served.outcomes.failed)
    should_fail = candidate != systems.main
    simulated = run_gates(candidate, systems.main, _TOLERANCE, 5_000, f"{seed} {build}")
    one_pass, expected, found = (
        outcomes.wrong(should_fail=should_fail)
        for outcomes in (simulated[ONE], simulated[OURS], served.outcomes)
    )
    error = math.sqrt(expected * (1 - expected) / gates)
    print(
        f"| {build} | {one_pass:.1%} | {expected:.1%} ± {2 * error:.1%} | {found:.1%} "
        f"| {simulated[OURS].mean_rounds:.2f} | {served.outcomes.mean_rounds:.2f} "
        f"| {gates - served.unlike} of {gates} |",
        flush=True,
    )
    return not served.unlike and abs(found - expected) <= 3 * error


async def _compare(systems: RandomSystems, gates: int, seed: int) -> bool:
    unstable = fmean(len(set(question.scores)) > 1 for question in systems.main)
    print(
        f"{len(systems.main)} questions, {unstable:.0%} unstable; ± is two standard errors of {gates} gates\n"
    )
    print(
        "| Build | Wrong in one pass | Wrong, simulated | Wrong, served | Rounds, simulated | Rounds, served "
        f"| Same ending on the same picks |\n{'|---' * 7}|"
    )
    agreed = []
    async with serve(systems.handle) as url:
        with _service(systems.suite_file(url)) as (address, token):
            async with AsyncClient(address, token) as client:
                for build in systems.builds():
                    served = await serve_gates(client, systems, url, build, gates, seed)
                    agreed.append(await asyncio.to_thread(_report, systems, build, served, seed))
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
