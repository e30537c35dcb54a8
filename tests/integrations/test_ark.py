"""Ark's evaluator protocol, with the configured judge standing in for the Model."""

import json
import logging
import os
import re
import sys

import httpx
import pytest

from evals_api import AsyncClient
from evals_api.v1.runs_pb2 import ScoreRequest
from evals_server.store.tokens import create_token
from tests.support.agent_fixtures import grade_by_schema
from tests.support.gates import quiz_suite
from tests.support.judges import ScriptedJudge
from tests.support.network import free_port, responds
from tests.support.processes import running

DIRECT = {
    "type": "direct",
    "evaluatorName": "judge",
    "config": {"input": "Days in a week?", "output": "7"},
    "parameters": {"scope": "accuracy", "model.namespace": "shop"},
}
SCORE = r"0(\.[0-9]+)?|1(\.0+)?"
ANNOTATION = r"[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?"
SIX = "relevance,accuracy,completeness,conciseness,clarity,usefulness"


async def post(p, body=DIRECT, token=None, **parameters):
    body = body | {"parameters": body["parameters"] | parameters} if parameters else body
    path = f"{p.server.ark_url}/evaluate/{p.server.token if token is None else token}"
    return await p.http.post(path, json=body, headers={"Authorization": ""})


def baseline(examples, **parameters):
    parameters = {"golden-examples": json.dumps(examples), "scope": "accuracy"} | parameters
    return {"type": "baseline", "config": {}, "parameters": parameters}


async def test_it_is_off_by_default(serve):
    assert (await serve(quiz_suite("http://127.0.0.1:1"))).ark_url == ""


@pytest.mark.slow
async def test_it_needs_no_suite_file(http_app, tmp_path):
    ports = {name: free_port() for name in ("grpc", "http", "ark")}
    ark, token = f"http://127.0.0.1:{ports['ark']}", "a-token-of-some-length"
    judge = {"JUDGE_URL": await http_app(ScriptedJudge(grade_by_schema).handle), "JUDGE_MODEL": "strong"}
    flags = [f"--{name}-port={port}" for name, port in ports.items()]
    server = running(
        [sys.executable, "-m", "evals_server.cli", "serve", *flags],
        log=tmp_path / "server.log",
        ready=lambda: responds(f"{ark}/ready"),
        env=os.environ | judge | {"EVALS_API_TOKEN": token},
    )
    request = ScoreRequest(rows=[{"input": "Days in a week?", "output": "7"}])
    request.scorers.add().string_value = "safety"

    with server:
        async with httpx.AsyncClient() as http, AsyncClient(f"127.0.0.1:{ports['grpc']}", token) as client:
            assert (await http.post(f"{ark}/evaluate/{token}", json=DIRECT, timeout=60)).json()["passed"]
            assert (await client.call("Runs.Score", request)).metrics["safety"].mean == 1


async def test_health_is_open_and_nothing_else_of_ours_is_served(platform):
    p = await platform()

    for path, status in (("health", "healthy"), ("ready", "ready")):
        reply = await p.http.get(f"{p.server.ark_url}/{path}", headers={"Authorization": ""})
        assert reply.json() == {"status": status, "service": "ark-evaluator"}
    assert (await p.http.get(f"{p.server.ark_url}/v1/gate")).status_code == 404
    assert (await p.http.post("/evaluate", json=DIRECT)).status_code == 404


async def test_direct(platform):
    p = await platform()

    assert (await post(p)).json() == {
        "score": "0.90",
        "passed": True,
        "error": None,
        "metadata": {
            "reasoning": "Right.",
            "criteria_scores": "accuracy=0.9",
            "accuracy": "0.9",
            "model_used": "strong",
            "model_base_url": p.judge_url,
            "evaluation_scope": "accuracy",
            "min_score_threshold": "0.7",
            "query_id": "direct-evaluation",
        },
        "tokenUsage": {"promptTokens": 100, "completionTokens": 10, "totalTokens": 110},
    }
    assert len(p.judge.calls) == 1


async def test_the_token_is_checked_and_kept_out_of_logs(monkeypatch, platform, caplog):
    monkeypatch.setenv("ARK_TOKEN", "only-for-ark-0123456789")
    caplog.set_level(logging.DEBUG, "evals_server")
    p = await platform()
    db = p.server.services.db
    statuses = {
        "only-for-ark-0123456789": 200,
        await create_token(db, "runner", ["run"]): 200,
        await create_token(db, "reader", ["read"]): 403,
        await create_token(db, "one-app", ["run"], ["shop"]): 403,
        "a-wrong-token": 401,
        "": 401,
    }
    for token, status in statuses.items():
        assert (await post(p, token=token)).status_code == status
        assert not token or token not in repr([vars(r) for r in caplog.records if "evals_server" in r.name])
    native = await p.http.get("/v1/gate", headers={"Authorization": "Bearer only-for-ark-0123456789"})
    assert native.status_code == 401


async def test_parameters(platform):
    p = await platform()
    cases = [
        ({"scope": "all"}, {"evaluation_scope": SIX}),
        (
            {"scope": "Clarity, ACCURACY vibes"},
            {"evaluation_scope": "accuracy,clarity", "ignored_scope": "vibes"},
        ),
        ({"scope": "vibes"}, {"evaluation_scope": SIX, "ignored_scope": "vibes"}),
        ({"context": "A week has 7."}, {"evaluation_scope": "accuracy,faithfulness", "faithfulness": "0.9"}),
        ({"min_score": "0.9", "duration": "5m"}, {"min_score_threshold": "0.9", "passed": True}),
        ({"min-score": "0.91"}, {"passed": False}),
    ]
    for parameters, expected in cases:
        reply = (await post(p, **parameters)).json()

        assert (reply | reply["metadata"]).items() >= expected.items()

    examples = json.dumps([{"input": "Months in a year?", "expectedOutput": "Twelve"}])
    given = {
        "temperature": "0",
        "max-tokens": "50",
        "evaluator-role": "a pedant",
        "golden-examples": examples,
    }
    await post(p, **given)
    asked = p.judge.calls[-1]
    assert (asked.body["temperature"], asked.body["max_tokens"]) == (0, 50)
    assert ("a pedant" in asked.system, "Twelve" in asked.user) == (True, True)


async def test_bad_input_is_refused_and_nothing_is_graded(platform):
    p = await platform()
    query = {"type": "query", "config": {"queryRef": {"name": "q", "namespace": "shop"}}}
    refusals = [
        (DIRECT | {"parameters": {}}, 422, "parameters is required"),
        (DIRECT | {"type": "dataset"}, 422, "Use direct, query or baseline"),
        (DIRECT | {"config": {"input": "Hi"}}, 422, "config.output"),
        (DIRECT | {"config": {"input": "Hi", "output": " "}}, 422, "config.output"),
        (DIRECT | {"parameters": {"min-score": "70"}}, 422, "parameters.min-score"),
        (DIRECT | {"parameters": {"min-score": "nan"}}, 422, "parameters.min-score"),
        (DIRECT | {"parameters": {"minScore": "0.95"}}, 422, "'minScore' is not a parameter"),
        (DIRECT | {"parameters": {"temperature": "hot"}}, 422, "parameters.temperature"),
        (DIRECT | {"parameters": {"max-tokens": "0"}}, 422, "parameters.max-tokens"),
        (DIRECT | {"parameters": {"golden-examples": "[{"}}, 422, "is not JSON"),
        (DIRECT | {"parameters": {"provider": "langfuse"}}, 400, "Only `ark`"),
        (baseline([]), 422, "needs the parameter golden-examples"),
        (baseline([{"input": "Hi"}]), 422, "no expectedOutput"),
        (DIRECT | query, 500, "only inside a cluster"),
    ]
    for body, status, said in refusals:
        reply = await post(p, body)

        assert (reply.status_code, list(reply.json())) == (status, ["detail"]), reply.text
        assert said in reply.json()["detail"]
    assert not p.judge.calls


@pytest.mark.parametrize(
    ("body", "said"),
    [
        pytest.param(DIRECT, "could not be graded", id="judge-failure"),
        pytest.param(
            {"type": "event", "config": {"rules": []}, "parameters": {}}, "not supported", id="event"
        ),
        pytest.param(
            baseline([{"input": "Hi", "expectedOutput": "7"}]), "answered no example", id="baseline"
        ),
    ],
)
async def test_what_the_controller_should_show_comes_as_an_error_with_200(platform, body, said):
    p = await platform()
    p.judge.replies = [400]

    reply = await post(p, body)

    assert (reply.status_code, reply.json()["score"], reply.json()["passed"]) == (200, None, False)
    assert said in reply.json()["error"]


async def test_baseline(platform):
    p = await platform()
    [grade] = p.judge.replies
    answers = {"a?": "7", "b?": "7", "c?": "no idea", "d?": 400}
    p.judge.replies = [lambda asked: grade(asked) if asked.schema else answers[asked.user]]
    examples = [
        {
            "input": "a?",
            "expectedOutput": "7",
            "category": "time",
            "difficulty": "easy",
            "metadata": {"by": "x"},
        },
        {"input": "b?", "expectedOutput": "7", "category": "time", "expectedMinScore": "0.95"},
        {"input": "c?", "expectedOutput": "7", "category": "maths & logic " * 9},
        {"input": "d?", "expectedOutput": "7", "category": "日本"},
    ]

    reply = (await post(p, baseline(examples, **{"min-score": "0.5"}))).json()

    assert (reply["score"], reply["passed"], reply["error"]) == ("0.5", True, None)
    assert re.fullmatch(SCORE, reply["score"])
    assert reply["tokenUsage"]["totalTokens"] == 6 * 110
    assert (
        reply["metadata"].items()
        >= {
            "total_examples": "4",
            "passed_examples": "1",
            "failed_examples": "3",
            "pass_rate": "0.250",
            "average_score": "0.500",
            "min_score_threshold": "0.5",
            "category_time_count": "2",
            "category_time_passed": "1",
            "category_time_avg_score": "0.900",
            "difficulty_easy_count": "1",
        }.items()
    )
    assert all(re.fullmatch(ANNOTATION, key) and type(text) is str for key, text in reply["metadata"].items())
    assert not (await post(p, baseline(examples, **{"min-score": "0.51"}))).json()["passed"]


async def test_the_same_answer_gets_the_same_scores_through_grpc_ark_and_recif(platform):
    p = await platform()
    p.agent.lost = True
    scope = {"scope": "accuracy clarity"}
    request = ScoreRequest(rows=[{"input": "Days in a week?", "output": "no idea"}])
    request.scorers.add().struct_value.update({"criteria": scope})

    async with AsyncClient(p.server.grpc_address, token=p.server.token) as client:
        native = (await client.call("Runs.Score", request)).metrics
    ark = (
        await post(p, DIRECT | {"config": {"input": "Days in a week?", "output": "no idea"}}, **scope)
    ).json()
    control = {"agent_id": "ag_1", "dataset": [{"input": "Days in a week?"}], "scorers": {"criteria": scope}}
    recif = (await p.http.post("/control/evaluate", json=control)).json()["scores"]

    assert native["criteria"].mean == float(ark["score"]) == recif["criteria/mean"] == 0.55
    for name in ("accuracy", "clarity"):
        assert (
            native[f"criteria.{name}"].mean == float(ark["metadata"][name]) == recif[f"criteria.{name}/mean"]
        )
    assert len(p.judge.calls) == 1
