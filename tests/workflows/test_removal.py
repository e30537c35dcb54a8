"""Removing results changes no decision, and leaves no work hanging."""

import asyncio

import pytest

from evals_server.core.errors import NotFound
from evals_server.core.rows import Row
from evals_server.jobs import watching
from evals_server.jobs.context import Queue
from evals_server.jobs.retention import forget_personal, prune
from evals_server.jobs.worker import execute
from evals_server.store import jobs, releases
from tests.support.waiting import eventually

AGENT = "/api/v1/agents/ag_1"
CASES = [{"input": "Question 0?", "expected_output": "7"}]


@pytest.mark.parametrize(
    "history",
    [
        pytest.param([("pass", "1111111"), ("pass", "2222222")], id="main-was-rolled-back"),
        pytest.param([("pass", "1111111"), ("warn", "")], id="a-later-gate-left-main-out"),
        pytest.param([("error", "1111111"), ("pass", "1111111")], id="earlier-attempts"),
    ],
)
async def test_pruning_changes_no_answer_of_promotion(promoting, history):
    p = await promoting()
    for outcome, main in history:
        await p.evaluate(outcome, main=main)

    async def answer():
        found = await p.check(main={"commit": "1111111"})
        return found.allowed, found.evaluation.id, found.earlier_attempts

    before = await answer()
    await prune(p.svc, -1)

    assert await answer() == before


@pytest.mark.slow
async def test_an_agents_run_goes_whole_and_its_datasets_and_releases_stay(either_database, platform):
    p = await platform()
    svc = p.server.services
    await p.http.post(f"{AGENT}/datasets", json={"name": "golden", "cases": CASES})
    await p.http.post("/control/evaluate", json={"agent_id": "ag_1", "dataset": CASES})
    await p.http.post(f"{AGENT}/releases", json={"changelog": "New"})
    await asyncio.gather(*svc.tasks)

    async def sizes():
        tables = ("agent_runs", "agent_datasets", "releases")
        return await svc.db.read(lambda tx: [len(tx.all(f"SELECT 1 FROM {table}")) for table in tables])

    assert await sizes() == [2, 1, 1]
    await prune(svc, -1)
    assert await sizes() == [1, 1, 1]


@pytest.mark.parametrize("remove", [forget_personal, lambda svc: prune(svc, -1)], ids=["forget", "prune"])
async def test_a_queued_job_keeps_the_questions_that_it_came_with(platform, remove):
    p = await platform()
    svc, queued = p.server.services, asyncio.Queue()
    svc.queue = Queue(queued.put, 10)
    await p.http.post(f"{AGENT}/datasets", json={"name": "golden", "cases": CASES})
    await p.http.post(f"{AGENT}/releases", json={"changelog": "New"})

    await remove(svc)
    await execute(svc, await queued.get())

    assert (await releases.of_instance(svc.db, "ag_1"))[0].allowed


async def test_forgetting_a_running_gate_leaves_no_release_pending(platform):
    p = await platform()
    svc = p.server.services
    p.agent.release.clear()
    rating = {"name": "user_rating", "agent_id": "ag_1", "trace_id": "t1", "value": 0, "input": "Mine?"}
    await p.http.post("/api/v1/feedback", json=rating)
    await p.http.post(f"{AGENT}/releases", json={"changelog": "New"})
    await eventually(lambda: p.agent.asked)

    assert await forget_personal(svc) == 1

    p.agent.release.set()
    assert (await p.http.get(f"{AGENT}/releases/1")).json()["data"]["status"] == "rejected"
    assert await svc.db.read(lambda tx: tx.all("SELECT id FROM agent_runs")) == []


async def test_whoever_waits_for_a_removed_gate_is_told(promoting, monkeypatch):
    monkeypatch.setattr(watching, "HEARTBEAT_SECONDS", 0.05)
    p = await promoting()
    await p.svc.folder.append("quiz/reviewed.jsonl", [Row("t1", "q77", ("a77",))])
    running = await p.evaluate("running")
    await eventually(lambda: p.app.calls)
    job = await jobs.get(p.svc.db, running.id)

    await forget_personal(p.svc)

    p.app.release.set()
    with pytest.raises(NotFound, match="removed"):
        await asyncio.wait_for(watching.outcome(p.svc, job), 10)
