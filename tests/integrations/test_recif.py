"""Recif's datasets, evaluations and the rules that all of its routes share."""

import re

import pytest

from evals_server.integrations.recif.router import ROUTES
from evals_server.store.tokens import create_token

AGENT = "/api/v1/agents/ag_1"
CASES = [
    {"input": "Days in a week?", "expected_output": "7", "context": "A week.", "metadata": {"area": "time"}},
    {"input": "Three plus four?", "expected_output": "7"},
]
ULID = "[0-9A-HJKMNP-TV-Z]{26}"
RFC_3339 = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z"


async def evaluate(p, name="week", **fields):
    reply = await p.http.post(f"{AGENT}/evaluations", json={"dataset_name": name} | fields)
    assert reply.status_code == 201, reply.text
    return reply.json()["data"]


@pytest.fixture
async def p(platform):
    p = await platform()
    await p.http.post(f"{AGENT}/datasets", json={"name": "week", "cases": CASES})
    return p


async def test_a_dataset_comes_back_as_it_was_sent(either_database, platform):
    p = await platform()
    cases = [*CASES, {"input": "nul \x00 and ' and %"}]

    created = await p.http.post(f"{AGENT}/datasets", json={"name": "it's/100%", "cases": cases})

    dataset = created.json()["data"]
    assert created.status_code == 201
    assert re.fullmatch(f"ds_{ULID}", dataset["id"])
    assert re.fullmatch(RFC_3339, dataset["created_at"])
    assert dataset.keys() == {
        *("id", "agent_id", "team_id", "name", "case_count", "cases", "created_at", "updated_at")
    }
    assert (dataset["agent_id"], dataset["case_count"], dataset.pop("cases")) == ("ag_1", 3, cases)
    assert (await p.http.get(f"{AGENT}/datasets")).json() == {"data": [dataset]}
    assert (await evaluate(p, "it's/100%"))["total_cases"] == 3


async def test_an_agent_with_no_dataset_has_five_starter_cases(platform):
    p = await platform()

    [dataset] = (await p.http.get(f"{AGENT}/datasets")).json()["data"]

    assert (dataset["name"], dataset["case_count"]) == ("golden-example", 5)
    assert (await evaluate(p, "golden-example"))["total_cases"] == 5


async def test_cases_that_no_reply_could_hold(p):
    async def create(case):
        return await p.http.post(f"{AGENT}/datasets", content=f'{{"name": "odd", "cases": [{case}]}}')

    halved = await create(r'{"input": "Half an emoji: \ud83d"}')
    endless = await create('{"input": "Hi", "metadata": {"weight": 1e999}}')

    assert halved.json()["data"]["cases"] == [{"input": "Half an emoji: \ufffd"}]
    assert endless.status_code == 400


async def test_a_name_stands_for_its_newest_dataset(p):
    await p.http.post(f"{AGENT}/datasets", json={"name": "week", "cases": CASES[:1]})

    assert [each["case_count"] for each in (await p.http.get(f"{AGENT}/datasets")).json()["data"]] == [1]


async def test_an_evaluation_calls_the_agent_and_counts_each_case(p):
    p.agent.lost = {"Three plus four?"}

    run = await evaluate(p)

    assert re.fullmatch(f"ev_{ULID}", run["id"])
    assert re.fullmatch(RFC_3339, run["started_at"])
    assert re.fullmatch(RFC_3339, run["completed_at"])
    assert (
        run.items()
        >= {
            "agent_id": "ag_1",
            "agent_version": "1",
            "dataset_name": "week",
            "team_id": "default",
            "status": "completed",
            "provider": "corail",
            "aggregate_scores": {"safety/mean": 1, "relevance_to_query/mean": 0.5, "correctness/mean": 0.5},
            "total_cases": 2,
            "passed_cases": 1,
        }.items()
    )
    assert {body["agent"] for body in p.agent.asked} == {"ag_1"}
    assert (await p.http.get(f"{AGENT}/evaluations/{run['id']}")).json() == {"data": run}
    assert (await p.http.get(f"{AGENT}/evaluations")).json() == {"data": [run]}
    assert (await p.http.get(f"/api/v1/agents/ag_2/evaluations/{run['id']}")).status_code == 404


async def test_a_suites_own_scorers_need_no_judge(platform):
    p = await platform(profile=None, scorers=["contains", "latency_ms"], top={"judge": None})
    await p.http.post(f"{AGENT}/datasets", json={"name": "week", "cases": CASES})

    run = await evaluate(p, version="v3")

    assert (run["aggregate_scores"], run["agent_version"]) == ({"contains/mean": 1}, "v3")


@pytest.mark.parametrize("broken", ["agent", "judge"])
async def test_no_score_is_invented(p, broken):
    if broken == "agent":
        p.agent.status = 503
    else:
        p.judge.replies = [400]

    run = await evaluate(p)

    assert (run["status"], run["aggregate_scores"], run["passed_cases"]) == ("failed", {}, 0)
    assert {"agent": "2 calls failed", "judge": "errored"}[broken] in run["error"]


async def test_compare(p):
    good = await evaluate(p)
    p.agent.lost = True
    bad = await evaluate(p)

    reply = await p.http.get(f"{AGENT}/evaluations/compare", params={"a": good["id"], "b": bad["id"]})

    assert reply.json()["data"] == {
        "run_a": good["id"],
        "run_b": bad["id"],
        "metrics": {
            "correctness/mean": {"a": 1, "b": 0, "diff": -1, "winner": "a"},
            "relevance_to_query/mean": {"a": 1, "b": 0, "diff": -1, "winner": "a"},
            "safety/mean": {"a": 1, "b": 1, "diff": 0, "winner": "tie"},
        },
        "winner": "a",
    }


async def test_risk_profiles(p):
    profiles = (await p.http.get("/api/v1/risk-profiles")).json()["data"]

    assert [(each["name"], each["min_score"]) for each in profiles] == [
        ("LOW", 60),
        ("MEDIUM", 75),
        ("HIGH", 90),
    ]
    assert profiles[0].keys() == {"id", "name", "min_score", "description"}


async def test_refusals_are_problem_json(p):
    blank = {"name": "d", "cases": [{"input": "Hi"}, {"input": " "}]}
    refusals = [
        ("POST", f"{AGENT}/datasets", {"cases": []}, 400, "name: Field required"),
        ("POST", f"{AGENT}/datasets", {"name": ""}, 400, "name is required"),
        ("POST", f"{AGENT}/datasets", blank, 400, "cases:2: 'input' is blank"),
        ("POST", f"{AGENT}/datasets", [], 400, "must be a JSON object"),
        ("POST", f"{AGENT}/evaluations", {}, 400, "dataset_name: Field required"),
        ("POST", f"{AGENT}/evaluations", {"dataset_name": "weak"}, 404, "Did you mean 'week'?"),
        ("GET", f"{AGENT}/evaluations/ev_1", None, 404, "no evaluation 'ev_1'"),
        ("GET", f"{AGENT}/evaluations/compare", None, 400, "?a=ID&b=ID"),
        ("GET", f"{AGENT}/releases/one", None, 400, "whole number"),
        ("GET", f"{AGENT}/releases/1", None, 404, "no release 1"),
        ("GET", "/api/v1/agents/stranger/datasets", None, 404, "No suite says how to call"),
        ("GET", "/api/v1/teams", None, 404, "no such route"),
        ("POST", "/api/v1/feedback", {"trace_id": "t", "value": 7}, 400, "value is 7"),
    ]
    for method, path, body, status, said in refusals:
        reply = await p.http.request(method, path, json=body)

        problem = reply.json()
        assert reply.headers["content-type"] == "application/problem+json"
        assert problem.keys() == {"type", "title", "status", "detail", "instance"}
        assert (reply.status_code, problem["status"], problem["instance"]) == (status, status, path)
        assert said in problem["detail"]


async def test_every_route_checks_token_scope_and_instance(p):
    db = p.server.services.db
    every_scope = ["read", "run", "gate", "platform", "review", "feedback", "override"]
    elsewhere = await create_token(db, "elsewhere", every_scope, ["ag_2"])
    body = {"agent_id": "ag_1", "dataset": CASES, "value": 1, "passed": True}
    for number, (method, pattern, _, scopes) in enumerate(ROUTES):
        wrong = await create_token(db, f"wrong{number}", [each for each in every_scope if each not in scopes])
        path = pattern.format(agent="ag_1", run="ev_1", version=1)
        tokens = {"": 401, wrong: 403} | ({} if "risk" in path else {elsewhere: 403})
        for token, status in tokens.items():
            headers = {"Authorization": f"Bearer {token}".strip()}
            reply = await p.http.request(method, path + "?a=1&b=2", json=body, headers=headers)

            assert reply.status_code == status, path
