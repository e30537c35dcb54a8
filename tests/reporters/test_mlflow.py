import asyncio
import json
import os
import secrets
from importlib.metadata import version

import aiohttp
import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from evals_api.v1.results_pb2 import VERDICT_ERROR, VERDICT_FAIL, VERDICT_PASS
from evals_server import __version__
from evals_server.core.errors import EvalsError
from evals_server.integrations.mlflow.client import OLDEST_FOR_TRACES, Mlflow
from evals_server.jobs.reporting import report_again, reports_of
from evals_server.reporters import mlflow as reporter
from tests.support.gates import QuizApp, call, gate, quiz_suite, run
from tests.support.judges import ScriptedJudge
from tests.support.network import free_port
from tests.support.waiting import eventually


@pytest.fixture
def client(mlflow_url, monkeypatch):
    """MLflow's own."""
    from mlflow import MlflowClient

    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_url)
    for patience in ("FIRST_ANSWER_SECONDS", "LATER_ANSWER_SECONDS"):
        monkeypatch.setattr(reporter, patience, 60)
    return MlflowClient(mlflow_url, mlflow_url)


@pytest.fixture
def name():
    return f"quiz-{secrets.token_hex(4)}"


@pytest.fixture
def judged(services, http_app, name):
    async def start(app, judge, **rubric):
        top = {"judge": {"url": await http_app(judge.handle), "model": "grader"}}
        scorers = ["contains", "latency_ms", {"judge": rubric}]
        return await services(quiz_suite(await http_app(app.handler), 4, name=name, scorers=scorers, top=top))

    return start


def runs(client, suite, where=""):
    experiment = client.get_experiment_by_name(f"evals/{suite}")
    return client.search_runs([experiment.experiment_id], where) if experiment else []


def table(client, found):
    return client.load_table(found.info.experiment_id, "rows.json", [found.info.run_id])


async def test_the_official_client_finds_both_runs_by_tag_and_loads_their_rows(
    client, judged, http_app, name
):
    svc = await judged(QuizApp(), ScriptedJudge(), rubric="Is it right?")
    deployment = {"commit": "c" * 40, "id": 'it\'s "7" `%`'}

    url = await http_app(QuizApp(wrong={0, 1}, broken={2}).handler)
    result = await gate(svc, url, candidate=deployment, main={"commit": "a" * 40})
    [report] = await reports_of(svc, result.id)

    [candidate] = runs(client, name, f"tags.sg.role = 'candidate' AND tags.sg.commit_sha = '{'c' * 40}'")
    [baseline] = runs(client, name, f"tags.sg.role = 'baseline' AND tags.sg.commit_sha = '{'a' * 40}'")
    assert report.url.endswith(f"/runs/{candidate.info.run_id}")
    tags = {key.removeprefix("sg."): value for key, value in candidate.data.tags.items() if "sg." in key}
    assert tags.pop("judge_rubric_ref").startswith("inline@")
    assert "contains fell by 0.75" in tags.pop("reasons")
    assert tags == {
        "role": "candidate",
        "verdict": "fail",
        "run_id": result.candidate.id,
        "evaluation_id": result.id,
        "deployment_id": deployment["id"],
        "commit_sha": "c" * 40,
        "main_commit_sha": "a" * 40,
        "dataset_sha256": baseline.data.tags["sg.dataset_sha256"],
        "judge_model": "grader",
        "evals_version": __version__,
        "mlflow_version": version("mlflow"),
        "ragas_version": version("ragas"),
    }
    for found, figures in ((candidate, [0.25, 0.75, 4, 1]), (baseline, [1, 1, 4, 0])):
        assert [found.data.metrics[key] for key in ("contains", "judge", "rows", "errors")] == figures
        assert found.info.status == "FINISHED"
    rows = table(client, candidate).sort_values("row_id")
    assert list(rows["input"]) == ["q0", "q1", "q2", "q3"]
    assert list(rows["answer"]) == ["no idea", "no idea", "", "It is a3."]
    assert list(rows["contains/value"]) == [0, 0, 0, 1]
    assert list(table(client, baseline)["judge/reason"]) == ["It is right."] * 4


async def test_a_run_is_open_while_it_runs_and_killed_when_cancelled(client, services, http_app, name):
    app = QuizApp()
    app.hold_from = 0
    svc = await services(quiz_suite(await http_app(app.handler), name=name))

    started = await run(svc, wait=False)
    [running] = await eventually(lambda: runs(client, name), interval=0.2)
    await call(svc, "Runs.CancelRun", id=started.id)
    await reports_of(svc, started.id)
    app.release.set()

    assert (running.info.status, running.data.tags["sg.role"]) == ("RUNNING", "adhoc")
    assert [(each.info.run_id, each.info.status) for each in runs(client, name)] == [
        (running.info.run_id, "KILLED")
    ]


async def test_an_experiment_that_keeps_its_own_artifacts_gets_the_table(
    client, services, http_app, name, tmp_path
):
    client.create_experiment(f"evals/{name}", artifact_location=(tmp_path / "artifacts").as_uri())
    svc = await services(quiz_suite(await http_app(QuizApp().handler), name=name))

    [report] = await reports_of(svc, (await run(svc, rounds=2)).id)

    assert report.error == ""
    assert sorted(table(client, *runs(client, name))["round"]) == [1] * 10 + [2] * 10


async def test_a_report_that_was_not_delivered_can_be_sent_again(
    client, services, http_app, name, monkeypatch
):
    svc = await services(quiz_suite(await http_app(QuizApp().handler), name=name))
    with monkeypatch.context() as outage:
        outage.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{free_port()}")
        result = await gate(svc, await http_app(QuizApp(wrong=range(8)).handler))
        [lost] = await reports_of(svc, result.id)
    assert (result.verdict, lost.delivered) == (VERDICT_FAIL, False)
    assert "cannot be reached" in lost.error

    for _ in range(2):
        assert [report.delivered for report in await report_again(svc, result.id)] == [True]

    found = runs(client, name)
    assert sorted(each.data.tags["sg.role"] for each in found) == ["baseline", "candidate"]
    assert len(client.get_metric_history(found[0].info.run_id, "contains")) == 1
    assert len(table(client, found[0])) == 10


async def test_first_runs_at_once_share_one_experiment(client, services, http_app, name):
    svc = await services(quiz_suite(await http_app(QuizApp().handler), rows=1, name=name))

    results = await asyncio.gather(*(run(svc) for _ in range(3)))

    assert [report.error for each in results for report in await reports_of(svc, each.id)] == [""] * 3
    assert len(runs(client, name)) == 3


async def test_a_table_that_the_server_lost_is_not_delivered(client, mlflow_url, services, http_app, name):
    async def gateway(request):
        body = b"" if request.method == "PUT" else await request.read()
        headers = {"Content-Type": "application/json"}
        url = mlflow_url + request.path_qs
        async with aiohttp.request(request.method, url, data=body, headers=headers) as reply:
            return web.Response(status=reply.status, body=await reply.read())

    os.environ["MLFLOW_TRACKING_URI"] = await http_app(gateway)
    svc = await services(quiz_suite(await http_app(QuizApp().handler), name=name))

    [report] = await reports_of(svc, (await run(svc)).id)

    assert not report.delivered
    assert "kept 0 of the" in report.error


async def test_a_server_that_is_too_old_is_refused_by_its_version(http_app):
    async def version(request):
        return web.Response(text="3.1.4")

    async with Mlflow({"MLFLOW_TRACKING_URI": await http_app(version)}) as mlflow:
        assert await mlflow.require((2, 4), "Reports") == "3.1.4"
        with pytest.raises(EvalsError, match=r"is version 3\.1\.4\. Traces need MLflow 3\.2 or later"):
            await mlflow.require(OLDEST_FOR_TRACES, "Traces")


async def test_a_hanging_mlflow_delays_no_verdict_and_is_given_up_on(services, http_app, monkeypatch):
    answering = asyncio.Event()

    async def hang(request):
        await answering.wait()
        return web.Response(status=401)

    monkeypatch.setenv("MLFLOW_TRACKING_URI", await http_app(hang))
    monkeypatch.setattr(reporter, "FIRST_ANSWER_SECONDS", 3600)
    svc = await services(quiz_suite(await http_app(QuizApp().handler)))

    result = await gate(svc, await http_app(QuizApp().handler))
    answering.set()
    await reports_of(svc, result.id)
    answering.clear()
    monkeypatch.setattr(reporter, "FIRST_ANSWER_SECONDS", 0.2)
    [report] = await report_again(svc, result.id)
    answering.set()

    assert (result.verdict, list(result.reports)) == (VERDICT_PASS, [])
    assert "gave no usable answer in 0.2 s" in report.error


@pytest.mark.slow
@given(st.text(min_size=1) | st.sampled_from(["recall@5, strict", "a//b", "..", "/a", "x" * 300]))
def test_every_metric_gets_a_key_of_its_own_that_mlflow_takes(metric):
    from mlflow.utils.validation import _validate_metric

    _validate_metric(f"{reporter.metric_key(metric)}/skipped", 1, 0, 0)
    assert reporter.metric_key(metric) != reporter.metric_key(metric + "@")


async def test_a_rubric_comes_from_the_prompt_registry(client, judged, name):
    for text in ("Be strict.", "Be kind."):
        client.register_prompt(name, text)
    judge = ScriptedJudge()
    svc = await judged(QuizApp(), judge, rubric_ref=f"prompts:/{name}/1")

    await reports_of(svc, (await run(svc)).id)

    assert "Be strict." in judge.calls[0].system + judge.calls[0].user
    assert [each.data.tags["sg.judge_rubric_ref"] for each in runs(client, name)] == [f"prompts:/{name}/1"]


@pytest.mark.parametrize(
    ("template", "number", "why"),
    [
        pytest.param("Be strict.", 2, "has no prompts:/", id="no-such-version"),
        pytest.param("Is {{ answer }} right?", 1, "nothing would fill in", id="variables"),
        pytest.param([{"role": "user", "content": "Hi"}], 1, "not a text prompt", id="chat"),
    ],
)
async def test_a_rubric_that_does_not_load_stops_the_run_unasked(client, judged, name, template, number, why):
    client.register_prompt(name, template)
    app = QuizApp()

    result = await run(await judged(app, ScriptedJudge(), rubric_ref=f"prompts:/{name}/{number}"))

    assert (result.verdict, app.calls) == (VERDICT_ERROR, 0)
    assert why in result.reasons[0].message


@pytest.mark.parametrize(
    ("variables", "header"),
    [
        pytest.param({}, None, id="none"),
        pytest.param({"TOKEN": "mlflow-token"}, "Bearer mlflow-token", id="token"),
        pytest.param({"TOKEN": "t", "USERNAME": "u", "PASSWORD": "p"}, "Basic dTpw", id="a-password-wins"),
    ],
)
async def test_credentials_are_those_of_the_official_client(http_app, variables, header):
    async def echo(request):
        return web.json_response({"got": request.headers.get("Authorization"), "path": request.path})

    variables = variables | {"URI": f"{await http_app(echo)}/behind/a/proxy/"}
    async with Mlflow({f"MLFLOW_TRACKING_{key}": value for key, value in variables.items()}) as mlflow:
        assert await mlflow.json("GET", "/api") == {"got": header, "path": "/behind/a/proxy/api"}


@pytest.mark.parametrize(
    ("status", "body", "advice"),
    [
        pytest.param(403, "Invalid Host header", "MLFLOW_SERVER_ALLOWED_HOSTS", id="host-check"),
        pytest.param(401, json.dumps({"message": "Bad mlflow-token"}), "MLFLOW_TRACKING_TOKEN", id="key"),
        pytest.param(200, "<html>Sign in</html>", "Check the address", id="a-login-page"),
        pytest.param(200, "{}", "does not answer as MLflow", id="another-service"),
    ],
)
async def test_a_refusal_says_what_to_do_and_holds_no_key(http_app, status, body, advice):
    async def refuse(request):
        return web.Response(status=status, text=body)

    settings = {"MLFLOW_TRACKING_URI": await http_app(refuse), "MLFLOW_TRACKING_TOKEN": "mlflow-token"}
    async with Mlflow(settings) as mlflow:
        with pytest.raises(EvalsError, match=advice) as raised:
            await mlflow.find_experiment("app")

    assert "mlflow-token" not in str(raised.value)


async def test_a_corrected_score_replaces_the_figures_and_the_table(client, services, quiz_url, name):
    svc = await services(quiz_suite(await quiz_url(), 4, name=name, thresholds={"contains": {"min": 1}}))
    result = await run(svc)
    await reports_of(svc, result.id)

    await call(svc, "Gate.CorrectScore", run_id=result.id, row_id="r0", value=0, actor="Ada", reason="Rude.")
    await reports_of(svc, result.id)

    [found] = runs(client, name)
    assert (found.data.metrics["contains"], found.data.tags["sg.verdict"]) == (0.75, "fail")
    assert "corrected by Ada" in table(client, found).to_string()
