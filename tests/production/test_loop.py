"""From traces that MLflow's own client made, through review and S3, to a gate."""

import asyncio
import json
import os
import re
import secrets
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
from aiohttp import web

from evals_api.v1.results_pb2 import VERDICT_FAIL, VERDICT_PASS
from evals_server.integrations.mlflow.client import Mlflow
from evals_server.integrations.mlflow.traces import BatchReader, get_trace, read_trace
from evals_server.jobs.reporting import reports_of
from tests.support.gates import gate, quiz_suite
from tests.support.http_apps import serve_in_thread
from tests.support.judges import completion
from tests.support.processes import running
from tests.support.reviews import dislike, queue
from tests.support.waiting import eventually


def chat_app(wrong=()):
    """An OpenAI-style app that answers "q7" with "a7", unless `wrong` has 7."""

    async def handle(request):
        body = await request.json()
        number = int(body["messages"][-1]["content"][1:])
        answer = "no idea" if number in wrong else f"It is a{number}."
        if not body.get("stream"):
            return completion(answer)
        chunk = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m"}
        events = [json.dumps(chunk | {"choices": [{"index": 0, "delta": {"content": c}}]}) for c in answer]
        text = "".join(f"data: {event}\n\n" for event in [*events, "[DONE]"])
        return web.Response(text=text, content_type="text/event-stream")

    return handle


@pytest.fixture(scope="module")
def traced(mlflow_url):
    experiment = f"app-{secrets.token_hex(4)}"
    with serve_in_thread(chat_app(wrong={77})) as url:
        printed = subprocess.run(
            [sys.executable, "-m", "tests.support.traced_app", experiment, url],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"MLFLOW_TRACKING_URI": mlflow_url, "MLFLOW_MODEL_CATALOG_URI": ""},
            stdout=subprocess.PIPE,
            check=True,
        ).stdout
    return SimpleNamespace(experiment=experiment, ids=json.loads(printed.splitlines()[-1]))


async def test_the_clients_traces_are_read_whole(traced, mlflow_url):
    async with Mlflow({"MLFLOW_TRACKING_URI": mlflow_url}) as mlflow:
        read = {way: await read_trace(mlflow, await get_trace(mlflow, id)) for way, id in traced.ids.items()}

    long = read.pop("decorated")
    texts = [long.question, long.answer, *long.passages]
    assert [(len(text), text[-6:]) for text in texts] == [
        (2011, "is q1?"),
        (2209, "is a1."),
        (2208, "e end."),
    ]
    assert {way: (e.question, e.answer, len(e.messages), e.failed) for way, e in read.items()} == {
        "crashed": ("Crash?", "", 0, True),
        "openai": ("q77", "no idea", 0, False),
        "streamed": ("q2", "It is a2.", 0, False),
        "follow-up": ("q4", "It is a4.", 3, False),
    }


async def test_a_batch_gives_what_single_reads_give(traced, experiment, monkeypatch):
    data = {"n": [1, 2.0, 2**62, None, True, "", "7", '{"a": 1}', [], {}], "": "Tromsø 🙂"}
    odd = experiment.add_many([("Q?", answer) for answer in (data, "42", "", 0, '"Quoted"')], passages=["P"])

    async with Mlflow() as mlflow:
        traces = [await get_trace(mlflow, id) for id in [*traced.ids.values(), *odd]]
        singly = [await read_trace(mlflow, trace) for trace in traces]
        reader = BatchReader(mlflow)
        await reader.fetch(traces)
        monkeypatch.delattr(Mlflow.__base__, "request")

        assert [await reader.read(trace) for trace in traces] == singly


async def test_a_demo_apps_answer_can_be_rated_before_its_trace_is_sent(
    experiment, services, tmp_path, monkeypatch
):
    monkeypatch.setattr("evals_server.production.feedback.ARRIVAL_SECONDS", 90)
    svc = await services(quiz_suite("http://127.0.0.1:9"))
    log = tmp_path / "apps.log"
    with running(
        [sys.executable, "-m", "evals_server.cli", "demo", "--apps", "--port=0"],
        log=log,
        ready=lambda: "Ctrl-C" in log.read_text(),
        env=os.environ | {"MLFLOW_EXPERIMENT_NAME": experiment.name, "MLFLOW_MODEL_CATALOG_URI": ""},
    ):
        url = re.search(r"http://\S+/ask", log.read_text())[0]
        async with httpx.AsyncClient(timeout=60) as http:
            reply = (await http.post(url, json={"question": "A deposit?"})).json()
        await dislike(svc, reply["trace_id"])

    [item] = await queue(svc)
    assert (item.input, item.answer) == ("A deposit?", reply["answer"])
    assert list(item.contexts) == [source["text"] for source in reply["sources"]] != []


async def test_a_disliked_answer_fails_each_gate_until_the_app_is_fixed(
    traced, mlflow_url, s3_server, s3_bucket, github, serve, http_app, monkeypatch
):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_url)
    monkeypatch.setenv("DATASET_BUCKET", s3_bucket)
    main, unfixed, fixed = [await http_app(chat_app(wrong)) for wrong in ({77}, {77}, ())]
    suite = json.loads(
        quiz_suite(
            main,
            rows=3,
            thresholds={"contains": {"tolerance": 0.05}, "contains[source=reviewed]": {"min": 1}},
            online={"experiment": traced.experiment, "interval": 1, "instance": "shop"},
        )
    )
    suite["suites"][0]["target"] = {"type": "openai-chat", "url": main, "model": "m"}
    server = await serve(json.dumps(suite), durable=True)
    svc, token = server.services, {"Authorization": f"Bearer {server.token}"}

    async with httpx.AsyncClient(base_url=server.http_url, headers=token, timeout=60) as http:

        async def queued():
            return (await http.get("/v1/review")).json().get("items")

        [item] = await eventually(queued, 90, interval=0.2)
        accepted = await http.post(f"/v1/review/{traced.ids['openai']}/accept", json={"expected": "a77"})
        assert (item["input"], item["answer"], item["comment"]) == ("q77", "no idea", "Useless")
        assert (accepted.status_code, await queued() or []) == (200, [])

    stored = await asyncio.to_thread(
        s3_server.client.get_object, Bucket=s3_bucket, Key="datasets/quiz/reviewed.jsonl"
    )
    assert json.loads(stored["Body"].read())["expected"] == "a77"
    for url, verdict, state in ((unfixed, VERDICT_FAIL, "failure"), (fixed, VERDICT_PASS, "success")):
        sha = github.commit("acme/shop")
        candidate = {"instance": "shop", "repository": "acme/shop", "commit": sha}
        result = await gate(svc, url, candidate=candidate, main={"url": main})
        await reports_of(svc, result.id)
        assert (result.verdict, github.states(sha)[-1]) == (verdict, state)
        assert ("contains[source=reviewed] is 0" in str(github.statuses[sha])) == (verdict == VERDICT_FAIL)
    assert "q77" not in str(github.statuses)
