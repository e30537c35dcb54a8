"""Recif's releases, and the feedback that reaches their next evaluation."""

import asyncio
from statistics import fmean

import httpx
import pytest

from evals_server.core.errors import NotFound
from evals_server.jobs import retention
from evals_server.jobs.reporting import reports_of
from evals_server.production import feedback
from evals_server.store.tokens import create_token
from tests.support.gates import call, events_of
from tests.support.waiting import eventually

AGENT = "/api/v1/agents/ag_1"
CASES = [{"input": f"Question {number}?", "expected_output": "7"} for number in range(4)]


async def release(p):
    reply = await p.http.post(f"{AGENT}/releases", json={"changelog": "A new prompt"})
    created = reply.json()["data"]
    assert (reply.status_code, created["status"]) == (201, "created")
    assert created.keys() == {"status", "version", "message"}
    return created["version"]


async def read(p, version):
    return (await p.http.get(f"{AGENT}/releases/{version}")).json()["data"]


async def decided(p, version):
    async def outcome():
        return (found := await read(p, version))["status"] != "pending_eval" and found

    return await eventually(outcome, 60)


async def rate(p, **fields):
    reply = await p.http.post("/api/v1/feedback", json={"name": "user_rating", "agent_id": "ag_1"} | fields)
    assert reply.status_code == 201, reply.text
    return reply.json()


async def test_a_release_is_rejected_fixed_and_activated(either_database, platform):
    p = await platform()
    await p.http.post(f"{AGENT}/datasets", json={"name": "golden", "cases": CASES})
    p.agent.lost = True
    p.agent.release.clear()

    assert (await read(p, await release(p)))["status"] == "pending_eval"
    p.agent.release.set()
    first = await decided(p, 1)
    assert first.keys() >= {"version", "status", "author", "timestamp", "changelog", "checksum", "artifact"}
    assert (first["status"], first["author"], first["changelog"]) == ("rejected", "root", "A new prompt")
    assert "0.75" in first["verdict"]

    p.agent.lost = ()
    assert (await decided(p, await release(p)))["status"] == "active"
    assert (await decided(p, await release(p)))["status"] == "active"
    listed = (await p.http.get(f"{AGENT}/releases")).json()["data"]
    assert [(each["version"], each["status"]) for each in listed] == [
        (3, "active"),
        (2, "archived"),
        (1, "rejected"),
    ]
    runs = (await p.http.get(f"{AGENT}/evaluations")).json()["data"]
    assert [(run["agent_version"], run["passed_cases"]) for run in runs] == [("3", 4), ("2", 4), ("1", 0)]


@pytest.mark.slow
@pytest.mark.xdist_group("mlflow")
async def test_a_thumbs_down_on_a_real_trace_is_asked_of_the_next_release(mlflow_url, monkeypatch, platform):
    import mlflow

    def trace():
        client = mlflow.MlflowClient(mlflow_url)
        experiment = client.create_experiment("recif/agents/ag_1")
        span = client.start_trace("chat", inputs={"question": "When is it open?"}, experiment_id=experiment)
        client.end_trace(span.trace_id, outputs={"answer": "no idea"})
        mlflow.flush_trace_async_logging()
        return span.trace_id

    async def not_there_yet(*args):
        monkeypatch.setattr(feedback, "look_up", look_up)
        raise NotFound("The app has not sent it yet.")

    look_up = feedback.look_up
    monkeypatch.setattr(feedback, "look_up", not_there_yet)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_url)
    trace_id = await asyncio.to_thread(trace)
    p = await platform()

    reply = await rate(p, trace_id=trace_id, value=0, source="human", comment="Wrong!")
    await decided(p, await release(p))

    assert (reply["proxied"], reply["dataset_appended"]) == (True, True)
    assert "When is it open?" in {body["q"] for body in p.agent.asked}
    result = await p.http.post("/control/evaluate", json={"agent_id": "ag_1", "dataset": CASES})
    in_mlflow = await asyncio.to_thread(
        mlflow.MlflowClient(mlflow_url).get_run, result.json()["mlflow_run_id"]
    )
    assert in_mlflow.data.metrics["safety"] == 1


@pytest.mark.parametrize("fault", ["agent", "judge", "unsafe", "deadline"])
async def test_a_release_that_cannot_show_its_quality_is_rejected(platform, fault):
    p = await platform(
        **{"deadline": 0.2} if fault == "deadline" else {"thresholds": {"profile": {"min": 0.5}}}
    )
    p.agent.status = 500 if fault == "agent" else 200
    p.agent.rude = fault == "unsafe"
    p.judge.replies = [400] if fault == "judge" else p.judge.replies
    if fault == "deadline":
        p.agent.release.clear()

    assert (await decided(p, await release(p)))["status"] == "rejected"
    p.agent.release.set()


@pytest.mark.parametrize("suite", [{"profile": None}, {"mode": "off"}], ids=["no-thresholds", "mode-off"])
async def test_an_ungated_release_is_active_at_once(platform, suite):
    p = await platform(**suite)

    versions = await asyncio.gather(*(release(p) for _ in range(5)))

    assert sorted(versions) == [1, 2, 3, 4, 5]
    assert ((await read(p, 5))["status"], p.agent.asked) == ("active", [])


async def test_a_release_is_asked_the_suites_questions_too(platform):
    rows = [{"input": "The suite's?", "expected": "7", "instance": "ag_1"}]
    p = await platform(dataset={"rows": rows})

    await decided(p, await release(p))
    assert {body["q"] for body in p.agent.asked} == {"The suite's?"}

    await p.http.post(f"{AGENT}/datasets", json={"name": "easy", "cases": CASES[:1]})
    await decided(p, await release(p))
    assert {body["q"] for body in p.agent.asked} == {"The suite's?", "Question 0?"}


async def test_a_release_asks_only_its_own_agent_and_each_case_once(platform):
    rows = [{"input": f"For {whom}?", "expected": "7", "instance": whom} for whom in ("ag_*", "ag_2")]
    p = await platform(dataset={"rows": rows}, rounds=1)
    elsewhere = {"tags.instance": "ag_2", "metadata": {"instance": "ag_2"}, "input": "Mine?"}
    for name in ("old", "new"):
        await p.http.post(f"{AGENT}/datasets", json={"name": name, "cases": [elsewhere]})

    await decided(p, await release(p))

    asked = sorted((body["agent"], body["q"]) for body in p.agent.asked)
    assert asked == [("ag_1", "For ag_*?"), ("ag_1", "Mine?")]


async def test_a_release_keeps_its_outcome_when_its_gate_is_removed(platform):
    p = await platform()
    p.agent.lost = True
    await rate(p, trace_id="t1", value=0, input="A user's question?")
    svc = p.server.services
    await release(p)
    await asyncio.gather(*svc.tasks)

    assert await retention.forget_personal(svc) == 1
    assert (await read(p, 1))["status"] == "rejected"


async def test_a_result_from_elsewhere_decides_only_a_pending_release(platform):
    p = await platform()
    p.agent.release.clear()
    result = {"run_id": "r1", "status": "completed", "scores": {}, "passed": True, "verdict": "PASSED"}
    route = f"{AGENT}/releases/{await release(p)}/eval-result"
    token = await create_token(p.server.services.db, "platform", ["platform"])

    unentitled = await p.http.post(route, json=result, headers={"Authorization": f"Bearer {token}"})
    taken = await p.http.post(route, json=result)
    contrary = await p.http.post(route, json=result | {"passed": False})

    assert (unentitled.status_code, contrary.status_code) == (403, 409)
    assert taken.json() == {"data": {"version": 1, "passed": True, "verdict": "PASSED"}}
    assert ((found := await read(p, 1))["status"], found["verdict"]) == ("active", "PASSED (from root)")
    p.agent.release.set()


async def test_which_ratings_are_negative(platform):
    p = await platform()
    ratings = [
        *((1, "user", True), (2, "user", True), (3, "user", False), (5, "user", False)),
        *((1, "human", False), (0, "human", True), (0.5, "", True), (0.6, "", False)),
    ]
    for number, (value, source, negative) in enumerate(ratings):
        reply = await rate(
            p, trace_id=f"t{number}", value=value, source=source, comment=f"Question {number}?"
        )

        assert reply == {
            "status": "recorded",
            "trace_id": f"t{number}",
            "name": "user_rating",
            "value": value,
            "proxied": False,
            "dataset_appended": negative,
        }


async def test_a_conversation_adds_each_of_its_questions_and_a_trace_one(platform):
    p = await platform()
    await p.http.post(f"{AGENT}/datasets", json={"name": "golden", "cases": [{"question": "Known?"}]})
    ratings = [
        ({"conversation_id": "c1", "input": "Known?"}, False),
        ({"conversation_id": "c1", "input": "First?"}, True),
        ({"conversation_id": "c1", "input": "Second?"}, True),
        ({"trace_id": "t1", "comment": "Wrong!"}, True),
        ({"trace_id": "t1", "comment": "Still wrong!"}, False),
    ]
    for fields, appended in ratings:
        assert (await rate(p, value=0, **fields))["dataset_appended"] == appended, fields

    liked = await p.http.post("/api/v1/feedback", json={"agent_id": "ag_1", "value": True, "comment": "Good"})
    assert liked.status_code == 400


async def test_a_reviewer_can_take_a_question_back_or_reword_it(either_database, platform):
    p = await platform()
    await p.http.post(f"{AGENT}/datasets", json={"name": "golden", "cases": CASES[:1]})
    await rate(p, trace_id="junk", value=0, input=" asdf\n")
    await rate(p, trace_id="private", value=0, input="I am Dana. When is it open?")

    await p.http.post("/v1/review/junk/dismiss", json={})
    await p.http.post("/v1/review/private/accept", json={"expected": "7", "input": "When is it open?"})

    assert not (await rate(p, trace_id="junk", value=0, input=" asdf\n"))["dataset_appended"]
    await decided(p, await release(p))
    assert {body["q"] for body in p.agent.asked} == {"Question 0?", "When is it open?"}


async def test_a_question_is_added_once_and_waits_for_its_right_answer(either_database, platform):
    p = await platform()
    await p.http.post(f"{AGENT}/datasets", json={"name": "golden", "cases": CASES})
    down = {"conversation_id": "c1", "value": 0, "input": "When is it open?"}

    replies = await asyncio.gather(*(rate(p, **down) for _ in range(4)), rate(p, **down, trace_id="t2"))
    known = await rate(p, trace_id="t3", value=0, input="Question 0?")

    assert [reply["dataset_appended"] for reply in (*replies, known)].count(True) == 1
    run = (await p.http.post(f"{AGENT}/evaluations", json={"dataset_name": "golden"})).json()["data"]
    rows = (await call(p.server.services, "Runs.ListRows", id=run["evals_run_id"])).rows
    assert [(row.input, row.personal) for row in rows][4:] == [("When is it open?", True)]

    await p.http.post("/v1/review/c1/accept", json={"expected": "7"})
    p.agent.asked.clear()
    gate = await call(
        p.server.services,
        "Gate.GetEvaluation",
        id=(await decided(p, await release(p)))["evals_evaluation_id"],
    )
    assert (gate.evaluation.candidate.rows, gate.evaluation.candidate.metrics["correctness"].skipped) == (
        5,
        0,
    )


async def read_as_recif_does(mlflow_url, agent):
    """Sends the two queries of Recif's canary check and scorecards, and returns the newest run's metrics."""
    async with httpx.AsyncClient(base_url=f"{mlflow_url}/api/2.0/mlflow", timeout=60) as mlflow:
        query = {"filter": f"name = 'recif/agents/{agent}'", "max_results": 1}
        [experiment] = (await mlflow.post("/experiments/search", json=query)).json()["experiments"]
        query = {"experiment_ids": [experiment["experiment_id"]], "max_results": 1}
        query |= {"order_by": ["start_time DESC"], "filter": "status = 'FINISHED'"}
        [run] = (await mlflow.post("/runs/search", json=query)).json()["runs"]
    return {metric["key"]: metric["value"] for metric in run["data"]["metrics"]}


async def test_recifs_canary_check_approves_only_what_passed(mlflow_url, monkeypatch, platform):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_url)
    p, agent = await platform(), "/api/v1/agents/ag_canary"
    await p.http.post(f"{agent}/datasets", json={"name": "golden", "cases": CASES})

    async def after(route, body):
        reply = (await p.http.post(f"{agent}/{route}", json=body)).json()["data"]
        job_id = reply.get("evals_run_id")
        if not job_id:
            job_id = (await p.http.get(f"{agent}/releases")).json()["data"][0]["evals_evaluation_id"]
            await events_of(p.server.services, "Gate.WatchEvaluation", id=job_id)
        assert [r.error for r in await reports_of(p.server.services, job_id)] == ["", ""]
        metrics = await read_as_recif_does(mlflow_url, "ag_canary")
        return metrics, fmean(metrics.values()) >= 0.6

    good = {"safety/mean": 1, "relevance_to_query/mean": 1, "correctness/mean": 1}
    assert await after("releases", {}) == (good, True)

    # Two wrong answers of four fail the gate, though the mean of the scores is still over 0.6.
    p.agent.lost = {"Question 0?", "Question 1?"}
    scores, approved = await after("releases", {})
    assert (scores.keys() - good.keys(), approved) == ({"rejected"}, False)
    assert 0.6 <= fmean(scores[name] for name in good) < 0.75

    p.agent.lost = ()
    assert await after("evaluations", {"dataset_name": "golden"}) == (good, True)
    p.agent.status = 500
    assert (await after("releases", {}))[1] is False
