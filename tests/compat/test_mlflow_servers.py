"""Reports and online scoring against older MLflow servers, each in an environment of its own."""

import asyncio
import json
import os
import subprocess

import pytest

from evals_server.core.errors import FailedPrecondition
from evals_server.jobs.reporting import reports_of
from evals_server.production import mlflow_scan
from evals_server.reporters import mlflow as reporter
from tests.compat.environments import python_with
from tests.support.environment import isolated_environment
from tests.support.gates import QuizApp, quiz_suite, run
from tests.support.mlflow_server import run_mlflow
from tests.support.reviews import dislike, queue

pytestmark = [pytest.mark.compat, pytest.mark.timeout(900)]

# Each is installed as it would have been in its day, since later dependencies break it.
RELEASED_BY = {"2.4.0": "2023-07-01", "3.2.0": "2025-09-01", "3.11.1": "2026-05-01"}

LOAD_TABLE = """
import sys, mlflow
run = mlflow.search_runs(experiment_names=["evals/quiz"]).iloc[0]
print(mlflow.MlflowClient().load_table(run.experiment_id, "rows.json", [run.run_id])["answer"].to_json())
"""
TRACE = """
import mlflow
mlflow.set_experiment("shop")
mlflow.trace(lambda question: "Because.")("Why?")
print(mlflow.get_last_active_trace_id())
"""
READ_SCORES = """
import sys, mlflow
print(sorted(each.name for each in mlflow.get_trace(sys.argv[1]).info.assessments))
"""


@pytest.fixture(scope="module", params=RELEASED_BY)
def server(request):
    """The version, the server's address, and a way to run a script with that version's own client."""
    version = request.param
    python = python_with(f"mlflow=={version}", "setuptools", f"--exclude-newer={RELEASED_BY[version]}")
    with run_mlflow([python, "-m", "mlflow"]) as url:

        def client(script, *arguments):
            environment = isolated_environment(os.environ) | {"MLFLOW_TRACKING_URI": url}
            command = [python, "-c", script, *arguments]
            return subprocess.check_output(command, env=environment, text=True).splitlines()[-1]

        yield version, url, lambda *arguments: asyncio.to_thread(client, *arguments)


@pytest.fixture(autouse=True)
def _connected(server, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server[1])
    for patience in ("FIRST_ANSWER_SECONDS", "LATER_ANSWER_SECONDS"):
        monkeypatch.setattr(reporter, patience, 60)


async def test_its_own_client_loads_the_table_back(server, services, http_app):
    svc = await services(quiz_suite(await http_app(QuizApp().handler), 3))

    [report] = await reports_of(svc, (await run(svc)).id)

    assert (report.delivered, report.error) == (True, "")
    assert sorted(json.loads(await server[2](LOAD_TABLE)).values()) == [f"It is a{n}." for n in range(3)]


async def test_traces_are_scored_and_rated_or_the_version_is_refused(server, services):
    version, _, client = server
    if version.startswith("2."):
        svc = await services(quiz_suite("http://127.0.0.1:9", online={"experiment": "Default"}))
        with pytest.raises(FailedPrecondition, match=f"is version {version}. Traces need MLflow 3.2"):
            await mlflow_scan.scan(svc, "quiz")
        return
    trace_id = await client(TRACE)
    svc = await services(quiz_suite("http://127.0.0.1:9", online={"experiment": "shop"}))

    await dislike(svc, trace_id)
    await mlflow_scan.scan(svc, "quiz")

    assert [(item.input, item.answer) for item in await queue(svc)] == [("Why?", "Because.")]
    assert await client(READ_SCORES, trace_id) == "['latency_ms', 'user_feedback']"
