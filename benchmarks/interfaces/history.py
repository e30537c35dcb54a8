"""Queries on a store that holds 100,000 evaluations."""

import hashlib
import os
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

from benchmarks.interfaces.common import Served, median_seconds, ms, scratch, serving, suite
from benchmarks.speed.report import table
from benchmarks.stub import Behaviour, Stub
from evals_api.methods import METHODS
from evals_api.v1.results_pb2 import VERDICT_FAIL, VERDICT_PASS, Evaluation
from evals_server.core.names import build_key
from evals_server.store.connect import open_database
from evals_server.store.database import Tx
from tests.support.postgres import PostgresServer

STORED = 100_000
APPS = 50
CALLS = 25


async def measure(stub: Stub, postgres: PostgresServer, repeats: int) -> str:
    stub.reset(Behaviour())
    lines: dict[str, list[str]] = {}
    async with scratch() as folder:
        settings = {"suites": [suite(stub, folder, "usual", 50), suite(stub, folder, "large", 5_000)]}
        for on_postgres in (False, True):
            with ExitStack() as stack:
                database = stack.enter_context(postgres.database()) if on_postgres else ""
                async with serving(settings, database) as server:
                    await _fill(server.home, database, await _gate(server, stub, "usual"))
                    for title, (name, route, fields) in _QUERIES.items():
                        request = METHODS[name].request(**fields)
                        ways = (
                            partial(server.grpc.call, name, request),
                            partial(_fetch, server, route, fields),
                        )
                        lines.setdefault(title, []).extend(
                            [ms(await median_seconds(CALLS, way)) for way in ways]
                        )
                    for name, title in (("usual", "Compare, 50 rows"), ("large", "Compare, 5,000 rows")):
                        lines.setdefault(title, []).extend(await _compare(server, stub, name))
    header = [
        f"With {STORED:,} evaluations",
        "SQLite: gRPC",
        "SQLite: HTTP",
        "Postgres: gRPC",
        "Postgres: HTTP",
    ]
    return table(header, [[title, *cells] for title, cells in lines.items()])


def _commit(number: int) -> str:
    return hashlib.sha1(str(number).encode()).hexdigest()


_QUERIES: dict[str, tuple[str, str, dict[str, Any]]] = {
    "`CheckPromotion`": (
        "Gate.CheckPromotion",
        "/v1/promotion:check",
        {"deployment": {"instance": "app-7", "commit": _commit(50_007)}},
    ),
    "A page of evaluations": ("Gate.ListEvaluations", "/v1/gate", {}),
    "Those of one app that failed": (
        "Gate.ListEvaluations",
        "/v1/gate",
        {"instance": "app-7", "verdict": "VERDICT_FAIL"},
    ),
    "Those of one commit": ("Gate.ListEvaluations", "/v1/gate", {"commit": _commit(50_007)[:7]}),
    "A page of one app's runs": ("Runs.ListRuns", "/v1/runs", {"instance": "app-7"}),
}


async def _fetch(server: Served, route: str, fields: dict[str, Any]) -> None:
    call = server.http.post(route, json=fields) if ":" in route else server.http.get(route, params=fields)
    async with call as reply:
        await reply.read()


async def _gate(server: Served, stub: Stub, name: str) -> Evaluation:
    started = await server.grpc.start_evaluation(suite=name, candidate={"url": stub.candidate_url}, wait=True)
    return started.evaluation


async def _compare(server: Served, stub: Stub, name: str) -> list[str]:
    """The first page, of runs that were not compared before."""
    gates = [await _gate(server, stub, name) for _ in range(2)]
    one, other = ({"candidate_id": gate.candidate.id, "baseline_id": gate.baseline.id} for gate in gates)

    async def over_http() -> None:
        async with server.http.get("/v1/runs:compare", params=other) as reply:
            await reply.read()

    return [ms(await median_seconds(1, way)) for way in (partial(server.grpc.compare_runs, **one), over_http)]


async def _fill(home: Path, database_url: str, gate: Evaluation) -> None:
    """Stores copies of a real gate's summary, each with its own app, commit and ids, but not its rows."""
    same = "kind, state, suite, served, last_sequence, job_order, deployment_id, created_at, deadline_at"
    same += ", alive_at"

    def copy(tx: Tx, numbers: range) -> None:
        [shared] = tx.all(f"SELECT {same} FROM jobs WHERE id = ?", original)
        jobs, runs = [], []
        for number in numbers:
            deployment, seq = gate.candidate.deployment, 1_000_000 + number
            gate.id, gate.verdict = f"ev_{number}", VERDICT_FAIL if number % 11 == 0 else VERDICT_PASS
            deployment.instance, deployment.commit = f"app-{number % APPS}", _commit(number)
            own = (seq, gate.id, gate.verdict, deployment.instance, build_key(deployment.commit))
            jobs.append((*shared, *own, deployment.commit, gate.SerializeToString()))
            runs += [(seq, run.role, f"run_{number}_{run.role}") for run in (gate.candidate, gate.baseline)]
        tx.insert("jobs", f"{same}, seq, id, verdict, instance, build, commit_sha, snapshot", jobs)
        tx.insert("runs", "job, role, id", runs)

    original = gate.id
    with mock.patch.dict(os.environ, EVALS_DATABASE_URL=database_url):
        db = await open_database(home)
    for start in range(0, STORED, 1000):
        await db.write(partial(copy, numbers=range(start, start + 1000)))
    if database_url:
        # As autovacuum would have by the time that a store has grown so large.
        await db.write(lambda tx: tx.execute("ANALYZE"))
    await db.aclose()
