import asyncio
import re

import pytest

import evals_api
from evals_api import AsyncClient, Client, EvalsApiError
from evals_api.methods import METHODS
from evals_api.v1.gate_pb2 import GetEvaluationRequest
from evals_api.v1.results_pb2 import VERDICT_FAIL, VERDICT_PASS
from evals_api.v1.rows_pb2 import Row
from evals_server.jobs import submit as jobs
from tests.support.gates import QuizApp, quiz_suite
from tests.support.network import free_port
from tests.support.relay import relay
from tests.support.serving import serve_quiz
from tests.support.waiting import eventually


@pytest.fixture(params=["sync", "async"])
def follow(request):
    """`await follow(address, token, name, events, **fields)` fills `events` with either client."""

    def blocking(address, token, name, events, patience=120, **fields):
        with Client(address, token, patience=patience) as client:
            for event in getattr(client, name)(**fields):
                events.append(event)

    async def on_the_loop(address, token, name, events, patience=120, **fields):
        async with AsyncClient(address, token, patience=patience) as client:
            async for event in getattr(client, name)(**fields):
                events.append(event)

    def start(*arguments, **fields):
        if request.param == "sync":
            return asyncio.create_task(asyncio.to_thread(blocking, *arguments, **fields))
        return asyncio.create_task(on_the_loop(*arguments, **fields))

    return start


def numbers(events):
    return [event.sequence for event in events]


async def test_it_runs_a_gate(serve, http_app, follow):
    quiz, events = await serve_quiz(serve, http_app, wrong=range(8)), []

    await follow(quiz.server.grpc_address, quiz.server.token, "evaluate", events, **quiz.request)

    # The warning comes only if the server looks while answers are still outstanding.
    total = 23 + any(event.HasField("certain_fail") for event in events)
    assert numbers(events) == list(range(1, total + 1))
    assert events[-1].finished.evaluation.verdict == VERDICT_FAIL


async def test_it_follows_a_gate_past_the_warning_of_a_certain_fail(serve, http_app, follow):
    quiz, events = await serve_quiz(serve, http_app, 20, wrong=range(20), hold_from=18), []

    following = follow(quiz.server.grpc_address, quiz.server.token, "evaluate", events, **quiz.request)
    await eventually(lambda: any(event.HasField("certain_fail") for event in events))
    quiz.candidate.release.set()
    await following

    assert (numbers(events), events[-1].finished.evaluation.verdict) == (list(range(1, 45)), VERDICT_FAIL)


@pytest.mark.parametrize(
    ("name", "field", "total"), [("evaluate", "candidate", 23), ("run_suite", "deployment", 13)]
)
async def test_it_resumes_a_dropped_stream_without_a_gap_or_a_repeat(
    serve, http_app, follow, name, field, total
):
    quiz, events = await serve_quiz(serve, http_app, hold_from=4), []

    async with relay(quiz.server.grpc_address) as network:
        following = follow(network.address, quiz.server.token, name, events, **{field: {"url": quiz.url}})
        await eventually(lambda: len(events) >= 6)
        network.cut()
        quiz.candidate.release.set()
        await eventually(lambda: not quiz.server.services.tasks)
        network.mend()
        await following

    assert (numbers(events), quiz.candidate.calls) == (list(range(1, total + 1)), 10)


async def test_a_start_whose_reply_is_lost_starts_one_gate(serve, http_app, follow, monkeypatch):
    monkeypatch.setattr("evals_api._cursor._FIRST_CONTACT_SECONDS", 60)
    quiz, events, started, start = await serve_quiz(serve, http_app), [], [], jobs.start

    async def start_and_lose_the_first_reply(*arguments):
        started.append(job := await start(*arguments))
        if len(started) == 1:
            network.cut()
            network.mend()
        return job

    monkeypatch.setattr(jobs, "start", start_and_lose_the_first_reply)
    async with relay(quiz.server.grpc_address) as network:
        await follow(network.address, quiz.server.token, "evaluate", events, **quiz.request)

    assert [job.id for job in started] == [events[0].started.evaluation.id] * 2
    assert (numbers(events), quiz.candidate.calls) == (list(range(1, 24)), 10)


async def test_it_gives_up_when_its_patience_ends(serve, http_app, follow):
    quiz, events = await serve_quiz(serve, http_app, hold_from=0), []

    async with relay(quiz.server.grpc_address) as network:
        following = follow(network.address, quiz.server.token, "evaluate", events, 0.1, **quiz.request)
        await eventually(lambda: events)
        network.cut()

        with pytest.raises(EvalsApiError, match="No evals server answers"):
            await following


async def test_a_refusal_is_raised_with_its_code_and_reason(serve, http_app, follow):
    server = (await serve_quiz(serve, http_app)).server

    with pytest.raises(EvalsApiError, match="Did you mean 'quiz'") as refusal:
        await follow(server.grpc_address, server.token, "evaluate", [], suite="quizz")

    assert (refusal.value.code, refusal.value.reason) == ("NOT_FOUND", "NOT_FOUND")


@pytest.mark.slow
async def test_a_stream_outlives_a_restart_of_the_server(serve_process, http_app, rpc_client):
    candidate = QuizApp()
    candidate.hold_from = 4
    suite = quiz_suite(await http_app(QuizApp().handler))
    first = await asyncio.to_thread(serve_process, suite)
    stream = rpc_client(first).evaluate(candidate={"url": await http_app(candidate.handler)})
    events = [await anext(stream) for _ in range(6)]

    first.process.terminate()
    assert await asyncio.to_thread(first.process.wait) == 0
    candidate.release.set()

    async def follow_on():
        events.extend([event async for event in stream])

    await asyncio.gather(follow_on(), asyncio.to_thread(serve_process, suite, replacing=first))

    assert (numbers(events), events[-1].finished.evaluation.verdict) == (list(range(1, 24)), VERDICT_PASS)


async def test_the_blocking_client_takes_its_token_from_the_environment(serve, http_app, monkeypatch):
    quiz = await serve_quiz(serve, http_app)
    monkeypatch.setenv("EVALS_API_TOKEN", quiz.server.token)

    with Client(quiz.server.grpc_address) as client:
        reply = await asyncio.to_thread(client.start_evaluation, **quiz.request, wait=True)

    assert reply.evaluation.verdict == VERDICT_PASS


def test_every_rpc_has_a_method_and_little_else_is_public():
    names = {re.sub("(?<!^)(?=[A-Z])", "_", method.descriptor.name).lower() for method in METHODS.values()}

    for client, closing in ((Client, "close"), (AsyncClient, "aclose")):
        assert {name for name in dir(client) if name[0] != "_"} == names | {"call", "stream", closing}
    assert evals_api.__all__ == ["AsyncClient", "Client", "EvalsApiError"]


def test_a_mistake_is_named():
    address = f"127.0.0.1:{free_port()}"

    with Client(address) as client:
        with pytest.raises(EvalsApiError, match=f"No evals server answers at {address}"):
            client.list_suites()
        with pytest.raises(TypeError, match="takes a GetRunRequest"):
            client.call("Runs.GetRun", GetEvaluationRequest())
    with pytest.raises(EvalsApiError, match="host:port"):
        Client(f"http://{address}/v1/gate")
    with pytest.raises(EvalsApiError, match="no token has"):
        Client(address, "a\nb")


async def test_one_text_in_place_of_a_list_is_one_item(serve, http_app, rpc_client):
    client = rpc_client((await serve_quiz(serve, http_app)).server)
    row = {"input": "How long?", "expected": "30 days", "contexts": "A passage.", "output": "I have no idea"}

    scored = await client.score(rows=[row])
    await client.append_dataset(name="more.jsonl", rows=[row])
    started = await client.start_run(row_ids="r1", wait=True)

    [stored] = (await client.read_dataset(name="more.jsonl")).rows
    assert scored.results[0].scores["contains"].value == 0
    assert (stored.expected, stored.contexts) == (["30 days"], ["A passage."])
    assert started.run.metrics["contains"].scored == 1
    with pytest.raises(EvalsApiError, match="letters of '30 days'"):
        await client.score(rows=[Row(**row)])
