"""Assertions, conversations, comparing, rescoring and dry runs, through each interface, beside a plain run.

The command is a whole process. The server is warm, and Python is a call with everything imported.
"""

import json
import re
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any

import evals_server
from benchmarks.interfaces.common import Served, median_seconds, ms, run_command, scratch, serving, suite
from benchmarks.speed.report import table
from benchmarks.stub import Behaviour, Stub, row
from evals_api.v1.results_pb2 import VERDICT_PASS
from evals_api.v1.runs_pb2 import CompareVariantsRequest
from tests.support.postgres import PostgresServer

Way = Callable[[], Awaitable[object]]

SIZES = (20, 2_000)


async def measure(stub: Stub, postgres: PostgresServer, repeats: int) -> str:
    stub.reset(Behaviour())
    lines = []
    for rows in SIZES:
        async with scratch() as folder, serving(settings := _write_suites(stub, folder, rows)) as server:
            (folder / "suites.yaml").write_text(json.dumps(settings))
            for title, (calls_for_a_row, ways) in (await _tasks(server, folder)).items():
                cells = []
                for way in ways:
                    stub.reset(Behaviour())
                    cells.append(ms(await median_seconds(repeats, way)) if way else "")
                    calls = sum(stub.traffic().calls.values())
                    if way and calls != calls_for_a_row * rows * repeats:
                        raise RuntimeError(f"{title}: {calls} calls for {repeats} times {rows} rows.")
                lines.append([f"{title}, {rows:,} rows", *cells])
    return table(["With an instant app", "CLI", "gRPC", "HTTP", "Python"], lines)


def _write_suites(stub: Stub, folder: Path, rows: int) -> dict[str, Any]:
    def with_assertions(one: dict[str, str]) -> dict[str, Any]:
        checks = {"icontains": one["expected"], "regex": "^[A-Z]", "not-contains": "sorry"}
        return one | {"assert": [{"type": kind, "value": value} for kind, value in checks.items()]}

    def with_turns(one: dict[str, str]) -> dict[str, Any]:
        return {"id": one["id"], "turns": [{"input": one["input"], "expected": one["expected"]}] * 3}

    suites = {
        name: suite(stub, folder, name, rows, thresholds={"contains": {"min": 1}})
        for name in ("plain", "assertions", "conversations", "variants")
    }
    for name, change in (("assertions", with_assertions), ("conversations", with_turns)):
        changed = (json.dumps(change(row(number))) + "\n" for number in range(rows))
        Path(suites[name]["dataset"]["path"]).write_text("".join(changed))
    suites["conversations"]["target"]["request"]["session"] = "{{session}}"
    suites["variants"]["variants"] = {"old": {"url": stub.main_url}, "new": {"url": stub.candidate_url}}
    return {"suites": list(suites.values())}


async def _tasks(server: Served, folder: Path) -> dict[str, tuple[int, list[Way | None]]]:
    """Returns for each task the calls that a row takes, and how each interface does it."""
    path, command = folder / "suites.yaml", partial(run_command, folder)

    async def over_grpc(**request: Any) -> Any:
        run = (await server.grpc.start_run(**request)).run
        if request.get("wait") and run.verdict != VERDICT_PASS:
            raise RuntimeError(f"The run did not pass: {run.reasons}")
        return run

    async def over_http(route: str, **request: Any) -> None:
        async with server.http.post(route, json=request) as reply:
            await reply.read()

    async def in_python(name: str, app: Any = None) -> Any:
        result = await evals_server.arun(app, suites=path, suite=name)
        result.assert_passed()
        return result

    async def compare_over_grpc() -> None:
        async for _ in server.grpc.stream("Runs.CompareVariants", CompareVariantsRequest(suite="variants")):
            pass

    def served(**request: Any) -> list[Way]:
        return [partial(over_grpc, **request), partial(over_http, "/v1/runs", **request)]

    def run(name: str) -> list[Way | None]:
        local = partial(command, "run", path.name, "--suite", name)
        return [local, *served(suite=name, wait=True), partial(in_python, name)]

    await command("run", path.name, "--suite", "plain", "--json")
    local_id = re.findall(r"run_[0-9a-f]+", (folder / "stdout").read_text())[0]
    stored, result = await over_grpc(suite="plain", wait=True), await in_python("plain")
    compare: list[Way | None] = [
        partial(command, "compare", path.name, "--suite", "variants"),
        compare_over_grpc,
        partial(over_http, "/v1/variants:compare", suite="variants"),
        partial(evals_server.acompare, suites=path, suite="variants"),
    ]
    rescore: list[Way | None] = [
        partial(command, "runs", "rescore", local_id, path.name),
        *served(suite="plain", answers={"run_id": stored.id}, wait=True),
        partial(in_python, "plain", result),
    ]
    dry_run = partial(command, "run", path.name, "--suite", "plain", "--dry-run")
    return {
        "A plain run": (1, run("plain")),
        "Three assertions on each row": (1, run("assertions")),
        "Conversations of three turns": (3, run("conversations")),
        "Comparing two variants": (2, compare),
        "Rescoring": (0, rescore),
        "A dry run": (0, [dry_run, *served(suite="plain", dry_run=True), None]),
    }
