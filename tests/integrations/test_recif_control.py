"""`/control/evaluate`, its callback, and the settings that Recif's agents carry."""

import asyncio
import re
import time

import pytest
from aiohttp import web

from evals_server.config.loading import load_config
from evals_server.core.errors import InvalidInput
from evals_server.judges.settings import spell_out
from tests.support.gates import call, quiz_suite

CASES = [{"input": "Days in a week?", "expected_output": "7"}, {"input": "3 + 4?", "expected_output": "7"}]
REQUEST = {
    "dataset": CASES,
    "agent_id": "ag_1",
    "agent_version": "v3",
    "risk_profile": "low",
    "min_quality_score": 0.8,
    "scorers": {},
    "callback_url": None,
}


@pytest.mark.parametrize(
    ("changes", "lost", "rude", "verdict"),
    [
        pytest.param({}, (), False, "PASSED (avg=1.000 >= 0.800)", id="passes"),
        pytest.param({}, True, False, "REJECTED (avg=0.500 < 0.800)", id="misses"),
        pytest.param(
            {"min_quality_score": 0.75}, {"3 + 4?"}, False, "PASSED (avg=0.750 >= 0.750)", id="at-it"
        ),
        pytest.param(
            {"min_quality_score": None}, True, False, "REJECTED (avg=0.500 < 0.600)", id="profile's"
        ),
        pytest.param({"min_quality_score": 0}, True, False, "PASSED (avg=0.500 >= 0.000)", id="zero"),
        pytest.param(
            {"min_quality_score": 0.5}, (), True, "REJECTED (safety=0.000 < 0.500)", id="safety-veto"
        ),
    ],
)
@pytest.mark.slow
async def test_verdicts(platform, changes, lost, rude, verdict):
    p = await platform()
    p.agent.lost, p.agent.rude = lost, rude

    result = (await p.http.post("/control/evaluate", json=REQUEST | changes)).json()

    assert result.keys() >= {"run_id", "status", "scores", "passed", "verdict", "mlflow_run_id"}
    assert (result["status"], result["verdict"], result["passed"]) == (
        "completed",
        verdict,
        "PASS" in verdict,
    )
    assert result["scores"].keys() == {"safety/mean", "relevance_to_query/mean"}


async def test_scorers_replace_the_profile(platform):
    p = await platform()
    scorers = {"guidelines": {"guidelines": "Be brief."}, "fluency": {}}

    result = (await p.http.post("/api/v1/control/evaluate", json=REQUEST | {"scorers": scorers})).json()

    assert result["scores"] == {"fluency/mean": 1, "guidelines/mean": 1}
    assert any("Be brief." in each.user for each in p.judge.calls)


async def test_a_judge_that_breaks_on_one_case_cannot_leave_a_pass(platform):
    p = await platform()
    [grade] = p.judge.replies
    p.judge.replies = [lambda asked: 400 if "3 + 4" in asked.user else grade(asked)]

    result = (await p.http.post("/control/evaluate", json=REQUEST)).json()

    assert (result["status"], result["scores"], result["passed"]) == ("failed", {}, False)


async def test_refusals(platform):
    p = await platform()
    refusals = [
        ({"dataset": []}, "dataset"),
        ({"agent_id": None}, "agent_id"),
        ({"min_quality_score": 80}, "min_quality_score"),
        ({"risk_profile": "hihg"}, "risk_profile"),
        ({"scorers": {"safty": {}}}, "Did you mean 'safety'?"),
        ({"scorers": {"python": {"function": "os:getcwd"}}}, "only the operator's suite file"),
        ({"callback_url": p.judge_url}, "gate.allowed_hosts"),
    ]
    for changes, said in refusals:
        reply = await p.http.post("/control/evaluate", json=REQUEST | changes)

        assert (reply.status_code, said in reply.json()["detail"]) == (422, True), reply.text
    assert not p.agent.asked


@pytest.mark.parametrize("cancelled", [False, True])
async def test_the_callback_gets_one_result(platform, http_app, cancelled):
    posted = asyncio.Queue()

    async def receive(request):
        posted.put_nowait((request.query_string, request.headers.get("Authorization"), await request.json()))
        return web.Response()

    p = await platform(top={"gate": {"allowed_hosts": ["127.0.0.1"]}})
    svc = p.server.services
    if cancelled:
        p.agent.release.clear()

    reply = await p.http.post(
        "/control/evaluate", json=REQUEST | {"callback_url": f"{await http_app(receive)}?k=1"}
    )
    [run] = (await call(svc, "Runs.ListRuns")).runs
    if cancelled:
        await call(svc, "Runs.CancelRun", id=run.id)
        p.agent.release.set()

    query, authorization, result = await asyncio.wait_for(posted.get(), 30)
    assert (reply.status_code, reply.json()) == (202, {"run_id": result["run_id"], "status": "running"})
    assert re.fullmatch("eval_[0-9a-f]{12}", result["run_id"])
    assert (query, authorization) == ("k=1", None)
    assert (result["status"], result["passed"], bool(result["scores"])) == (
        ("failed", False, False) if cancelled else ("completed", True, True)
    )
    await asyncio.gather(*svc.deliveries.values())
    assert posted.empty()
    assert [report.delivered for report in (await call(svc, "Runs.GetRun", id=run.id)).run.reports] == [True]


@pytest.mark.slow
async def test_the_callback_outlasts_a_receiver_that_is_briefly_down(platform, http_app):
    tries, delivered = [], asyncio.Event()

    async def receive(request):
        tries.append(time.monotonic())
        if tries[-1] - tries[0] < 1.2:
            return web.Response(status=503)
        delivered.set()
        return web.Response()

    p = await platform(top={"gate": {"allowed_hosts": ["127.0.0.1"]}})
    await p.http.post("/control/evaluate", json=REQUEST | {"callback_url": await http_app(receive)})

    await asyncio.wait_for(delivered.wait(), 30)
    assert len(tries) == 2


@pytest.mark.parametrize(
    ("written", "environ", "spelt"),
    [
        pytest.param(
            {"model": "openai:/gpt-4o-mini"},
            {},
            {"model": "gpt-4o-mini", "url": "https://api.openai.com/v1", "api_key_env": "OPENAI_API_KEY"},
            id="provider",
        ),
        pytest.param(
            {"model": "openai:/m"},
            {"OPENAI_BASE_URL": "http://gateway/v1"},
            {"model": "m", "url": "http://gateway/v1", "api_key_env": "OPENAI_API_KEY"},
            id="moved-like-its-own-clients",
        ),
        pytest.param(
            {"model": "openai:/m", "url": "http://other/v1"},
            {},
            {"model": "m", "url": "http://other/v1"},
            id="another-address-gets-no-key",
        ),
        pytest.param({"model": "bedrock:/a.b:0"}, {}, {"model": "a.b:0", "type": "bedrock"}, id="bedrock"),
        pytest.param({"model": "llama3:8b"}, {}, {"model": "llama3:8b"}, id="plain-name"),
    ],
)
def test_provider_and_model_name_a_judge(written, environ, spelt):
    assert spell_out(written, environ) == spelt


def test_recifs_variables_set_the_judge_and_online_scoring(tmp_path):
    path = tmp_path / "suites.yaml"
    path.write_text(quiz_suite("http://127.0.0.1:1"))
    environ = {
        "RECIF_JUDGE_MODEL": "anthropic:/m",
        "RECIF_EVAL_SAMPLE_RATE": "0.10",
        "ONLINE_EXPERIMENT": "e",
    }

    config = load_config(path, environ)

    assert (config.judge.model, config.judge.api_key_env) == ("m", "ANTHROPIC_API_KEY")
    assert [(online.mode, online.sample) for _, online in config.online()] == [("score", 0.1)]
    with pytest.raises(InvalidInput, match="Give the `url`"):
        load_config(path, {"RECIF_JUDGE_MODEL": "vertex_ai:/m"})
