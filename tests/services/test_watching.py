import asyncio
from contextlib import aclosing

import pytest

from evals_api.v1.gate_pb2 import WatchEvaluationRequest
from evals_api.v1.results_pb2 import VERDICT_PASS
from evals_server.core import limits
from evals_server.core.caller import LOCAL
from evals_server.core.errors import Exhausted, NotFound, OutOfRange
from evals_server.jobs import watching
from evals_server.services import rpcs
from evals_server.store import events as feeds
from tests.support.gates import QuizApp, events_of, finished, gate, quiz_suite


def watcher(svc, evaluation):
    return aclosing(rpcs.stream(svc, LOCAL, "Gate.WatchEvaluation", WatchEvaluationRequest(id=evaluation.id)))


async def test_a_watcher_resumes_from_any_number(services, http_app):
    svc = await services(quiz_suite(await http_app(QuizApp().handler), 2))
    result = await gate(svc, await http_app(QuizApp().handler))
    whole = await events_of(svc, "Gate.WatchEvaluation", id=result.id)

    for after in range(len(whole) + 1):
        assert (
            await events_of(svc, "Gate.WatchEvaluation", id=result.id, after_sequence=after) == whole[after:]
        )
    with pytest.raises(OutOfRange):
        await events_of(svc, "Gate.WatchEvaluation", id=result.id, after_sequence=len(whole) + 1)
    with pytest.raises(NotFound):
        await events_of(svc, "Gate.WatchEvaluation", id="ev_0")


async def test_another_replica_serves_the_same_events(either_database, services, http_app):
    text = quiz_suite(await http_app(QuizApp(delay=0.02).handler), 40)
    here, there = await services(text), await services(text)
    started = await gate(here, await http_app(QuizApp(delay=0.02).handler), wait=False)

    near, far = await asyncio.gather(
        *(events_of(svc, "Gate.WatchEvaluation", id=started.id) for svc in (here, there))
    )

    assert near == far
    assert [event.sequence for event in far] == list(range(1, 84))


async def test_a_stalled_watcher_slows_nothing_and_misses_nothing(services, http_app, monkeypatch):
    monkeypatch.setattr(feeds, "_BACKLOG_BYTES", 500)
    svc = await services(quiz_suite(await http_app(QuizApp().handler), 200))
    started = await gate(svc, await http_app(QuizApp().handler), wait=False)

    async with watcher(svc, started) as stalled:
        first = await anext(stalled)
        assert (await finished(svc, started)).verdict == VERDICT_PASS
        numbers = [first.event.sequence] + [response.event.sequence async for response in stalled]

    assert numbers == list(range(1, 404))


async def test_a_quiet_stream_has_heartbeats_and_watchers_are_limited(services, http_app, monkeypatch):
    monkeypatch.setattr(watching, "HEARTBEAT_SECONDS", 0.05)
    monkeypatch.setattr(limits, "WATCHERS", 1)
    url = await http_app(QuizApp(delay=30).handler)
    svc = await services(quiz_suite(await http_app(QuizApp(delay=30).handler)))
    started = await gate(svc, url, wait=False)

    async with watcher(svc, started) as stream:
        async for response in stream:
            if response.event.HasField("heartbeat"):
                break
        assert response.event.sequence == 0
        with pytest.raises(Exhausted):
            await events_of(svc, "Gate.Evaluate", candidate={"url": url})

    assert (svc.feeds.watchers, len(svc.tasks)) == (0, 1)
