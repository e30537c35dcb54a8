"""What release 0.1 itself stores, on SQLite and on Postgres, opens whole. A gate that it left is finished."""

import asyncio
import json
import os
import secrets
import shutil
import subprocess
import sys
from contextlib import asynccontextmanager

import httpx
import pytest

from tests.stored.test_releases import (  # noqa: F401
    test_a_token_still_works,
    test_an_agents_dataset_evaluation_and_release_are_there,
    test_an_interrupted_run_goes_on,
    test_an_old_result_is_sent_with_its_words,
    test_results_overrides_reviews_and_datasets_read_as_they_did,
)
from tests.support.gates import QuizApp, quiz_suite
from tests.support.network import free_port
from tests.support.programs import REPOSITORY

pytestmark = pytest.mark.compat

RELEASE = "f11e568"
ROWS, ASKED_BEFORE_THE_KILL = 40, 15


@pytest.fixture(scope="session")
def old_code(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    archive = subprocess.run(["git", "archive", RELEASE], cwd=REPOSITORY, capture_output=True, check=True)
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    assert not (folder / "evals_server" / "jobs").exists()
    return folder


@asynccontextmanager
async def python_in(code, *arguments):
    """Run the release whose code is in this folder, and kill it at the end of the block."""
    env = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (code, code / "clients" / "python")))}
    process = await asyncio.create_subprocess_exec(sys.executable, *map(str, arguments), cwd=code, env=env)
    try:
        yield process
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()


@pytest.fixture
async def stored(either_database, old_code, services, tmp_path):
    """Replaces the fixture of that name, so that its tests read what the release has just written."""
    async with python_in(old_code, "-m", "tests.stored.write", folder := tmp_path / "written") as process:
        assert await process.wait() == 0
    shutil.copytree(folder / "home", os.environ["EVALS_HOME"])
    assert (folder / "home" / "evals.db").exists() == (either_database == "sqlite")
    svc = await services((folder / "suites.yaml").read_text())
    return svc, json.loads((folder / "expected.json").read_text())


@pytest.fixture
async def halting(either_database, http_app, tmp_path):
    """A suite file, and a candidate that stops answering part of the way through."""
    candidate = QuizApp(wrong=range(0, ROWS, 2))
    candidate.hold_from = ASKED_BEFORE_THE_KILL
    url, main_url = await http_app(candidate.handler), await http_app(QuizApp().handler)
    (path := tmp_path / "suites.yaml").write_text(
        quiz_suite(main_url, ROWS, thresholds={"contains": {"tolerance": 0.05}})
    )
    yield path, url, candidate
    candidate.release.set()


async def until(condition):
    async with asyncio.timeout(120):
        while not (found := await condition()):  # noqa: ASYNC110
            await asyncio.sleep(0.1)
    return found


async def until_halted(candidate):
    async def halted():
        return candidate.calls > ASKED_BEFORE_THE_KILL

    await until(halted)
    # The answers so far are saved in a batch, a moment later.
    await asyncio.sleep(2)
    return candidate.calls


def assert_finished(evaluation, candidate, calls_at_the_kill):
    [figures] = (row for row in evaluation["comparison"]["metrics"] if row["metric"] == "contains")
    assert (evaluation["verdict"], figures["candidate"], figures["baseline"]) == ("VERDICT_FAIL", 0.5, 1)
    assert (evaluation["comparison"]["lost_count"], evaluation["rounds"]) == (ROWS // 2, 1)
    # What 0.1 had stored is not asked again.
    assert candidate.calls - calls_at_the_kill == ROWS - ASKED_BEFORE_THE_KILL


async def test_the_command_finishes_a_gate_that_was_killed(halting, old_code, evals):
    path, url, candidate = halting
    async with python_in(old_code, "-m", "evals_server.cli", "gate", path, "--candidate", url):
        calls = await until_halted(candidate)
    candidate.release.set()

    unfinished = (await evals("runs", "show", "latest", "--json")).json
    finished = await evals("runs", "resume", unfinished["id"], "--json")

    assert (unfinished["state"], finished.code) == ("STATE_RUNNING", 1)
    assert_finished(finished.json, candidate, calls)


async def test_a_new_server_finishes_the_gate_of_one_that_was_killed(halting, old_code, monkeypatch):
    path, url, candidate = halting
    monkeypatch.setenv("EVALS_API_TOKEN", token := secrets.token_hex(16))
    port = free_port()
    serve = ("-m", "evals_server.cli", "serve", path, "--grpc-port", free_port(), "--http-port", port)

    async with httpx.AsyncClient(
        base_url=f"http://127.0.0.1:{port}", headers={"Authorization": f"Bearer {token}"}
    ) as http:

        async def is_ready():
            try:
                return (await http.get("/readyz")).is_success
            except httpx.TransportError:
                return False

        async def finished():
            evaluation = (await http.get(f"/v1/gate/{gate_id}")).json()["evaluation"]
            return evaluation["state"] == "STATE_FINISHED" and evaluation

        async with python_in(old_code, *serve):
            await until(is_ready)
            started = await http.post("/v1/gate", json={"candidate": {"url": url}})
            gate_id = started.json()["evaluation"]["id"]
            calls = await until_halted(candidate)
        candidate.release.set()
        async with python_in(REPOSITORY, *serve):
            await until(is_ready)
            assert_finished(await until(finished), candidate, calls)
