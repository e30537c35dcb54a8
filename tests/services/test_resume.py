import asyncio
from collections import defaultdict

import pytest
from aiohttp import web

from evals_api.v1.results_pb2 import VERDICT_ERROR, VERDICT_FAIL, VERDICT_PASS
from evals_server.core.errors import FailedPrecondition
from evals_server.jobs import submit as jobs
from tests.support.gates import QuizApp, call, events_of, finished, gate, interrupt, quiz_suite
from tests.support.waiting import eventually


async def stalled_gate(svc, candidate, url):
    """Starts a gate whose candidate answers 20 questions, then hangs."""
    candidate.hold_from = 20
    started = await gate(svc, url, wait=False)

    async def twenty_stored():
        running = (await call(svc, "Gate.GetEvaluation", id=started.id)).evaluation
        return running.candidate.metrics["contains"].scored == 20

    await eventually(twenty_stored)
    return started


async def test_a_resumed_gate_asks_only_what_it_lacks_of_its_frozen_rows(either_database, services, http_app):
    candidate, main_url = QuizApp(wrong=range(0, 50, 2)), await http_app(QuizApp().handler)
    svc = await services(quiz_suite(main_url, 50))
    started = await stalled_gate(svc, candidate, await http_app(candidate.handler))
    await interrupt(svc)
    candidate.release.set()
    candidate.asked.clear()
    edited = await services(quiz_suite(main_url, 3, thresholds={"contains": {"min": 0}}))

    await jobs.resume(edited, started.id)

    result = await finished(edited, started)
    assert (result.verdict, result.candidate.metrics["contains"].mean) == (VERDICT_FAIL, 0.5)
    assert (result.candidate.metrics["contains"].scored, result.candidate.usage.target.calls) == (50, 50)
    assert candidate.calls == 30
    with pytest.raises(FailedPrecondition, match="already ended"):
        await jobs.resume(edited, started.id)


async def test_a_worker_that_was_only_paused_cannot_write_over_its_successor(
    either_database, services, http_app
):
    candidate, text = QuizApp(), quiz_suite(await http_app(QuizApp().handler), 50)
    paused, successor = await services(text), await services(text)
    started = await stalled_gate(paused, candidate, await http_app(candidate.handler))

    await jobs.resume(successor, started.id)
    await eventually(lambda: successor.heartbeat.has(started.id))
    candidate.release.set()

    events = await events_of(successor, "Gate.WatchEvaluation", id=started.id)
    await eventually(lambda: not paused.tasks)
    rows = [(event.row.role, event.row.result.position) for event in events if event.HasField("row")]
    assert len(rows) == len(set(rows)) == 100
    assert await events_of(paused, "Gate.WatchEvaluation", id=started.id) == events


async def test_answers_from_two_different_targets_are_never_pooled(services, http_app):
    candidate, main_url = QuizApp(), await http_app(QuizApp().handler)
    svc = await services(quiz_suite(main_url, 50))
    started = await stalled_gate(svc, candidate, await http_app(candidate.handler))
    await interrupt(svc)
    edited = await services(quiz_suite(main_url, 50, target={"answer_path": "$.text"}))

    await jobs.resume(edited, started.id)

    result = await finished(edited, started)
    assert result.verdict == VERDICT_ERROR
    assert "was changed" in result.reasons[0].message


async def test_an_unfinished_conversation_starts_again_in_a_new_session(services, http_app):
    sessions, release = defaultdict(list), asyncio.Event()

    async def app(request):
        body = await request.json()
        sessions[body["thread"]].append(body["q"])
        if body["q"] == "B":
            await release.wait()
        return web.json_response({"answer": "".join(sessions[body["thread"]])})

    target = {"request": {"q": "{{input}}", "thread": "{{session}}"}}
    rows = {"rows": [{"turns": ["A", "B"], "expected": "AB"}]}
    text = quiz_suite(
        await http_app(app), 1, target=target, dataset=rows, thresholds={"contains": {"min": 1}}
    )
    svc = await services(text)
    started = await gate(svc, await http_app(app), wait=False)
    await eventually(lambda: list(sessions.values()) == [["A", "B"]] * 2)
    await interrupt(svc)
    release.set()

    await jobs.resume(successor := await services(text), started.id)

    assert (await finished(successor, started)).verdict == VERDICT_PASS
    assert list(sessions.values()) == [["A", "B"]] * 4
