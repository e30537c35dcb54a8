import asyncio
import signal
import time

import aiohttp
import psycopg
import pytest
from aiohttp import web

from evals_api.v1.gate_pb2 import CancelEvaluationRequest, WatchEvaluationRequest
from evals_api.v1.results_pb2 import STATE_CANCELLED, VERDICT_FAIL, VERDICT_PASS
from evals_server.store.connect import MIGRATIONS
from tests.support.fleet import Watcher, open_fleet
from tests.support.gates import QuizApp, quiz_suite
from tests.support.waiting import eventually

ROWS = 40


@pytest.fixture
def main():
    return QuizApp(delay=0.01)


@pytest.fixture
async def fleet(postgres_url, http_app, main, tmp_path):
    async with open_fleet(tmp_path, quiz_suite(await http_app(main.handler), ROWS), postgres_url) as fleet:
        yield fleet


async def stalled_gate(fleet, replicas, app, url):
    """A gate whose candidate has answered half of its rows, and its replica, through which it is watched."""
    app.hold_from = app.calls + ROWS // 2
    watcher = Watcher(fleet.client(*replicas), candidate={"url": url})
    gate_id = await watcher.id()
    await eventually(lambda: len(watcher.rows()) == ROWS + ROWS // 2)
    (worker,) = (replica for replica in replicas if replica.logged("Started", gate_id))
    return watcher, worker


def replay(fleet, replica, gate_id):
    return fleet.client(replica).stream("Gate.WatchEvaluation", WatchEvaluationRequest(id=gate_id))


async def test_of_three_replicas_another_finishes_the_gate_of_one_that_was_killed(
    fleet, http_app, postgres_url
):
    replicas, app = await fleet.start_together(3), QuizApp(wrong=range(0, ROWS, 2))
    watcher, worker = await stalled_gate(fleet, replicas, app, await http_app(app.handler))

    await worker.end()
    killed_at = time.monotonic()
    app.asked.clear()
    app.release.set()

    result = await watcher.result()
    print(f"Finished {time.monotonic() - killed_at:.1f} s after the kill")
    assert time.monotonic() - killed_at < 30
    assert (result.verdict, result.candidate.metrics["contains"].mean) == (VERDICT_FAIL, 0.5)
    assert app.calls == ROWS // 2
    assert sum(replica.logged("Started, attempt 2", result.id) for replica in replicas) == 1
    with psycopg.connect(postgres_url) as connection:
        (applied,) = connection.execute("SELECT COUNT(*) FROM migrations").fetchone()
    assert applied == len(list(MIGRATIONS.glob("*.sql")))


async def test_a_paused_replica_cannot_write_over_its_successor(fleet, http_app):
    replicas, app = await fleet.start_together(2), QuizApp()
    watcher, paused = await stalled_gate(fleet, replicas, app, await http_app(app.handler))
    (successor,) = (replica for replica in replicas if replica is not paused)
    gate_id = await watcher.id()

    # The paused replica wakes up to wrong answers, while its successor is still waiting for right ones.
    await eventually(lambda: app.calls == app.hold_from + 8)
    paused.process.send_signal(signal.SIGSTOP)
    app.wrong = set(range(ROWS))
    app.release.set()
    app.release = asyncio.Event()
    await eventually(lambda: successor.logged("Started, attempt 2", gate_id), 60)
    app.wrong = set()
    paused.process.send_signal(signal.SIGCONT)
    await eventually(lambda: paused.logged("Left", gate_id))
    app.release.set()

    result = await watcher.result()
    assert (result.verdict, result.candidate.metrics["contains"].mean) == (VERDICT_PASS, 1)
    for replica in replicas:
        assert [event async for event in replay(fleet, replica, gate_id)] == watcher.events


async def test_replicas_share_mains_rounds_and_can_cancel_each_others_gates(fleet, http_app, main):
    replicas, app = await fleet.start_together(2), QuizApp(wrong=range(3))
    request = {"candidate": {"url": await http_app(app.handler)}, "main": {"commit": "a" * 40}}

    watchers = [Watcher(fleet.client(replicas[number % 2]), **request) for number in range(10)]

    (rounds,) = {(await watcher.result()).rounds for watcher in watchers}
    assert rounds > 1
    # The three rows that were lost are also asked again, to see whether they are broken.
    assert {main.asked[row] for row in range(3, ROWS)} == {rounds}
    assert {app.asked[row] for row in range(3, ROWS)} == {10 * rounds}

    watcher, worker = await stalled_gate(fleet, replicas, app, request["candidate"]["url"])
    (other,) = (replica for replica in replicas if replica is not worker)
    await fleet.client(other).call("Gate.CancelEvaluation", CancelEvaluationRequest(id=await watcher.id()))
    assert (await watcher.result()).state == STATE_CANCELLED


async def test_one_replica_at_a_time_makes_an_online_pass(mlflow_url, postgres_url, http_app, tmp_path):
    create = f"{mlflow_url}/api/2.0/mlflow/experiments/create"
    async with aiohttp.request("POST", create, json={"name": tmp_path.name}, raise_for_status=True):
        pass
    searching, seen = set(), []

    async def slow_mlflow(request):
        replica, _, path = request.path_qs[1:].partition("/")
        if "traces" in path:
            searching.add(replica)
            seen.append((replica, len(searching)))
            await asyncio.sleep(0.2)
            searching.discard(replica)
        body, kind = await request.read(), {"Content-Type": "application/json"}
        async with aiohttp.request(request.method, f"{mlflow_url}/{path}", data=body, headers=kind) as reply:
            return web.Response(status=reply.status, body=await reply.read(), headers=kind)

    proxy, online = (
        await http_app(slow_mlflow),
        {"mode": "review", "experiment": tmp_path.name, "interval": 0.1},
    )
    async with open_fleet(tmp_path, quiz_suite(proxy, top={"online": online}), postgres_url) as fleet:
        replicas = {name: await fleet.start(MLFLOW_TRACKING_URI=f"{proxy}/{name}") for name in "ab"}
        seen.clear()
        await eventually(lambda: len(seen) >= 15, 120)
        assert {at_once for _, at_once in seen} == {1}

        busy = seen[-1][0]
        await replicas[busy].end(signal.SIGTERM)
        await eventually(lambda: seen[-1][0] != busy, 60)
