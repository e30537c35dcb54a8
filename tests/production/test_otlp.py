"""Traces sent over OTLP, from the HTTP port to scores, ratings and their removal."""

import asyncio
import gzip
import json
import os
import time

import pytest
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from evals_server.config.loading import load_config
from evals_server.core.caller import Caller
from evals_server.core.errors import InvalidInput, NotFound
from evals_server.jobs import retention
from evals_server.production import feedback, received
from evals_server.store import online as store
from tests.support.gates import quiz_suite
from tests.support.judges import GOOD, ScriptedJudge
from tests.support.otlp import answered, export, new_trace_id, retrieved, span
from tests.support.reviews import accept, dislike, queue, review, rows_in
from tests.support.serving import token_for
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

CAPITAL = {"regex": {"pattern": "^[A-Z]"}}
PROTOBUF = {"Content-Type": "application/x-protobuf"}


def suite_text(scorers=(), top=None, **online):
    return quiz_suite(
        "http://127.0.0.1:9",
        scorers=["contains", CAPITAL, *scorers],
        thresholds={"regex": {"min": 1}},
        online={"source": "otlp", "settle": 0} | online,
        top=top,
    )


class Service:
    def __init__(self, server, http):
        self.server, self.svc, self.http = server, server.services, http

    async def send(self, *spans, resource=None, token=None):
        headers = PROTOBUF | ({"Authorization": f"Bearer {token}"} if token else {})
        return await self.http.post("/v1/traces", content=export(*spans, resource=resource), headers=headers)

    async def score(self, *spans, **options):
        if spans:
            assert (await self.send(*spans, **options)).status_code == 200
        await received.score_due(self.svc)

    async def overall(self, **filters):
        """Each metric's mean, and how many traces were scored, errored and outside its limits."""
        series = (await review(self.svc, "GetOnlineScores", **filters)).series
        return {
            s.metric: (s.overall.mean, s.overall.scored, s.overall.errored, s.overall.outside_limits)
            for s in series
        }

    async def traces(self, **filters):
        return list((await review(self.svc, "ListScoredTraces", **filters)).traces)


@pytest.fixture
def start(serve, http_client, http_app):
    async def start(text=None, *, judge=None, durable=False, **options):
        if judge:
            options["top"] = {"judge": {"url": await http_app(judge.handle), "model": "m"}}
        server = await serve(text or suite_text(**options), durable=durable)
        return Service(server, http_client(server))

    return start


@pytest.mark.parametrize("compression", ["none", "gzip"])
async def test_the_sdks_exporter_gets_its_traces_scored(start, compression):
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    service = await start(durable=True)
    token = await token_for(service.server, "traces")
    os.environ.update(
        OTEL_EXPORTER_OTLP_ENDPOINT=service.server.http_url,
        OTEL_EXPORTER_OTLP_HEADERS=f"Authorization=Bearer%20{token}",
        OTEL_EXPORTER_OTLP_COMPRESSION=compression,
    )
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    tracer = provider.get_tracer("shop")
    for answer in ("Because.", "no idea"):
        with tracer.start_as_current_span("POST /ask"):
            tracer.start_span("chain", attributes={"input.value": "Why?", "output.value": answer}).end()
    await asyncio.to_thread(provider.shutdown)

    await eventually(lambda: service.svc.counters["online_traces", "scored"] == 2)

    assert (await service.overall())["regex"] == (0.5, 2, 0, 1)
    [flagged] = (await service.http.get("/v1/online/traces?flagged=true")).json()["traces"]
    assert (flagged["result"]["answer"], flagged["outside_limits"]) == ("no idea", ["regex"])
    assert [row.input for row in await rows_in(service.svc, "quiz/from-traces.jsonl")] == ["Why?"]
    metrics = (await service.http.get("/metrics")).text
    assert 'evals_online_score{metric="regex",suite="quiz"} 0.5' in metrics
    assert "evals_online_backlog 0.0" in metrics


async def test_json_has_its_ids_in_hexadecimal(start):
    service, trace_id, now = await start(), new_trace_id(), time.time_ns()
    attributes = [{"key": f"{key}.value", "value": {"stringValue": "Hi"}} for key in ("input", "output")]
    one = {"traceId": trace_id.upper(), "spanId": "0123456789abcdef", "parentSpanId": "", "kind": 2, "new": 1}
    one |= {"startTimeUnixNano": str(now), "endTimeUnixNano": now + 10**6, "attributes": attributes}

    reply = await service.http.post(
        "/v1/traces", json={"resourceSpans": [{"scopeSpans": [{"spans": [one]}]}]}
    )
    await service.score()

    assert (reply.status_code, reply.json()) == (200, {})
    assert [trace.trace_id for trace in await service.traces()] == [trace_id]


async def test_spans_that_come_twice_late_and_out_of_order_count_once(either_database, start):
    judge = ScriptedJudge()
    service, trace_id = await start(judge=judge, scorers=["retrieval_groundedness"]), new_trace_id()
    first, root, late = retrieved(trace_id, "Early."), answered(trace_id), retrieved(trace_id, "Late.")

    await service.score(first)
    assert await service.overall() == {}
    await service.score(root, root)
    await service.score(first, root)
    await service.score(span(trace_id, {"input.value": "An inner step"}))
    assert len(judge.calls) == 1
    await service.score(late)

    assert ["Late." in call.user for call in judge.calls] == [False, True]
    assert {figures[1] for figures in (await service.overall()).values()} == {1}
    assert [service.svc.counters["online_traces", kind] for kind in ("scored", "rescored")] == [1, 1]


async def test_a_trace_whose_root_is_elsewhere_is_scored_after_a_longer_wait(start, monkeypatch):
    monkeypatch.setattr(received, "ROOTLESS_SECONDS", 0)
    service = await start()

    await service.score(answered(new_trace_id(), root=False))

    assert (await service.overall())["latency_ms"] == (120, 1, 0, 0)


async def test_a_scorer_that_outlived_its_lease_counts_nothing_twice(either_database, start):
    service = await start()
    await service.send(answered(new_trace_id()))
    stale = await store.due(service.svc.db, 10)

    await service.score()
    await received._Batch(service.svc, stale).run()

    assert (await service.overall())["regex"] == (1, 1, 0, 0)
    assert service.svc.counters["online_traces", "scored"] == 1


async def test_a_judge_that_fails_is_an_error_until_it_is_tried_again(start, monkeypatch):
    monkeypatch.setattr(received, "_FIRST_RETRY_SECONDS", 0.3)
    judge = ScriptedJudge(400)
    service = await start(judge=judge, scorers=["safety"])

    await service.score(answered(new_trace_id()))
    assert (await service.overall())["safety"] == (0, 0, 1, 0)
    judge.replies = [GOOD]
    await asyncio.sleep(0.3)
    await service.score()

    assert (await service.overall())["safety"] == (1, 1, 0, 0)
    assert await service.traces(flagged=True) == []


async def test_only_selected_and_sampled_traces_are_scored_but_any_can_be_rated(start):
    service = await start(sample="50%", selector={"matchLabels": {"env": "prod"}})
    ids = [f"{number:032x}" for number in range(1, 41)]
    await service.send(*(answered(each) for each in ids), resource={"env": "prod"})
    await service.score(*(answered(new_trace_id()) for _ in ids), resource={"env": "test"})
    scored = {trace.trace_id for trace in await service.traces()}
    unsampled = next(each for each in ids if each not in scored)

    await dislike(service.svc, unsampled, comment="Wrong")
    await accept(service.svc, unsampled, "It just is.")

    assert service.svc.counters["online_traces", "unselected"] > 0
    assert scored == {each for each in ids if received.is_sampled(each, 0.5)}
    assert [(row.input, row.expected) for row in await rows_in(service.svc)] == [("Why?", ("It just is.",))]


async def test_a_rating_waits_for_its_trace(start):
    service, trace_id = await start(mode="review"), new_trace_id()

    rating = asyncio.create_task(dislike(service.svc, trace_id))
    await service.send(retrieved(trace_id, "A passage."))
    await service.score(answered(trace_id))

    assert (await rating).queued
    assert [(item.answer, item.contexts) for item in await queue(service.svc)] == [
        ("Because.", ["A passage."])
    ]
    assert await service.traces() == []


async def test_an_app_can_neither_pose_as_another_nor_touch_its_traces(start, monkeypatch):
    monkeypatch.setattr(feedback, "ARRIVAL_SECONDS", 0)
    [suite] = json.loads(suite_text())["suites"]
    service = await start(
        json.dumps({"suites": [suite | {"name": n, "instances": [n]} for n in ("bank", "shop")]})
    )
    token, shop = (
        await token_for(service.server, "traces", instances=["shop"]),
        Caller("s", instances=("shop",)),
    )
    shared, private = new_trace_id(), new_trace_id()
    await service.send(answered(shared, "Balance?"), answered(private, "PIN?"), resource={"instance": "bank"})

    posing = await service.send(answered(new_trace_id()), resource={"instance": "bank"}, token=token)
    await service.score(answered(shared, "Price?", tags={"instance": "bank"}), token=token)

    assert posing.status_code == 403
    found = {(t.suite, t.instance, t.result.input) for t in await service.traces(trace_id=shared)}
    assert found == {("bank", "bank", "Balance?"), ("shop", "shop", "Price?")}
    assert [t.result.input for t in (await review(service.svc, "ListScoredTraces", shop)).traces] == [
        "Price?"
    ]
    scores = await review(service.svc, "GetOnlineScores", shop)
    assert (scores.suites, scores.series[0].overall.scored) == (["shop"], 1)
    reader = await token_for(service.server, "read", instances=["shop"])
    metrics = (await service.http.get("/metrics", headers={"Authorization": f"Bearer {reader}"})).text
    assert ('suite="shop"' in metrics, "bank" in metrics) == (True, False)
    with pytest.raises(NotFound):
        await dislike(service.svc, private, shop, instance="shop")


async def test_one_apps_refused_spans_do_not_lose_the_others_in_the_request(start):
    service = await start()
    token = await token_for(service.server, "traces", instances=["shop"])
    # Serialized messages that are joined are read as one, with both resources.
    body = b"".join(export(answered(new_trace_id()), resource={"instance": n}) for n in ("bank", "shop"))

    reply = await service.http.post(
        "/v1/traces", content=body, headers=PROTOBUF | {"Authorization": f"Bearer {token}"}
    )
    await service.score()

    partial = ExportTraceServiceResponse.FromString(reply.content).partial_success
    assert (partial.rejected_spans, "bank" in partial.error_message) == (1, True)
    assert [trace.instance for trace in await service.traces()] == ["shop"]


async def test_a_request_of_the_size_that_otlp_recommends_is_taken(start):
    service = await start()
    filler = span(new_trace_id(), {"screenshot": "x" * (20 * 2**20 - 1000)})

    await service.score(filler, answered(new_trace_id()))

    assert len(await service.traces()) == 1


async def test_bad_requests_are_refused_in_their_own_encoding(start):
    service, body = await start(), export(answered(new_trace_id()))
    reader = await token_for(service.server, "read", "feedback")
    gzipped = PROTOBUF | {"Content-Encoding": "gzip"}

    for content, headers, status, words in [
        (body, PROTOBUF | {"Authorization": "Bearer evals_unknown"}, 401, "token"),
        (body, PROTOBUF | {"Authorization": f"Bearer {reader}"}, 403, "'traces'"),
        (b"\xff\xff", PROTOBUF, 400, "not an OTLP trace export"),
        (gzip.compress(body)[:-9], gzipped, 400, "whole gzip"),
        (gzip.compress(bytes(21 * 2**20)), gzipped, 413, "fewer spans"),
    ]:
        reply = await service.http.post("/v1/traces", content=content, headers=headers)

        assert reply.status_code == status
        assert words in Status.FromString(reply.content).message


async def test_bad_spans_are_counted_and_the_rest_are_kept(start):
    service = await start()

    reply = await service.send(
        answered("00" * 16), answered(new_trace_id(), start=-8 * 86_400), answered(new_trace_id())
    )
    await service.score(span(new_trace_id(), {"http.route": "/healthz"}, root=True))

    assert ExportTraceServiceResponse.FromString(reply.content).partial_success.rejected_spans == 2
    assert [service.svc.counters["online_traces", kind] for kind in ("scored", "unreadable")] == [1, 1]


async def test_a_trace_over_the_limit_is_not_scored_in_part(start, monkeypatch):
    monkeypatch.setattr(store, "TRACE_BYTES", 1000)
    service, trace_id = await start(), new_trace_id()

    await service.score(answered(trace_id), retrieved(trace_id, "long " * 200))

    assert (await service.overall(), service.svc.counters["otlp_spans", "rejected"]) == ({}, 1)


@pytest.mark.parametrize("limit", ["EVALS_OTLP_SPANS_PER_SECOND", "EVALS_OTLP_BACKLOG"])
async def test_past_a_limit_the_sender_is_told_to_try_later(start, limit):
    os.environ[limit] = "4"
    service, refused = await start(), answered(new_trace_id())
    await service.send(*(answered(new_trace_id()) for _ in range(16)))
    await asyncio.sleep(1.05)

    reply = await service.send(refused)
    await service.score()
    await asyncio.sleep(1.05)
    await service.score(refused)

    assert (reply.status_code, reply.headers["Retry-After"]) == (503, "1")
    assert (await service.overall())["regex"][1] == 17


async def test_bodies_in_flight_are_bounded_and_their_room_is_given_back(start, monkeypatch):
    monkeypatch.setattr("evals_server.api.otlp._IN_FLIGHT_BYTES", 1000)
    service = await start()

    statuses = [(await service.send(answered(new_trace_id(), "?" * n))).status_code for n in (1000, 500, 500)]

    assert statuses == [503, 200, 200]


async def test_a_body_that_stalls_is_asked_for_again(start, monkeypatch):
    monkeypatch.setattr("evals_server.integrations.inbound.BODY_SECONDS", 0.05)
    service, body = await start(), export(answered(new_trace_id()))

    async def slowly():
        yield body[:10]
        await asyncio.sleep(0.5)
        yield body[10:]

    assert (await service.http.post("/v1/traces", content=slowly(), headers=PROTOBUF)).status_code == 503


async def test_a_request_that_stands_for_too_much_is_refused_whole(start):
    service, trace_id = await start(), new_trace_id()
    resource = {f"{n:0200}": "x" * 200 for n in range(100)}

    reply = await service.send(*(answered(trace_id, root=False) for _ in range(2000)), resource=resource)

    assert (reply.status_code, await store.find(service.svc.db, trace_id)) == (413, [])


async def test_two_replicas_score_each_trace_once_though_one_is_killed(postgres_url, tmp_path):
    from benchmarks.otlp import strain

    assert (await strain(postgres_url, tmp_path, 2000)).wrong == []


async def test_scored_traces_are_listed_in_pages(either_database, start):
    service, ids = await start(), [new_trace_id() for _ in range(5)]
    await service.score(*(answered(each) for each in ids))

    listed, token = [], ""
    for _ in range(3):
        page = await review(service.svc, "ListScoredTraces", page_size=2, page_token=token)
        listed, token = [*listed, *(trace.trace_id for trace in page.traces)], page.next_page_token

    assert (sorted(listed), token) == (sorted(ids), "")


async def test_forgetting_leaves_no_text_on_disk_and_retention_takes_the_totals(start, monkeypatch):
    service = await start(judge=ScriptedJudge(GOOD | {"reason": "It names Zebulon."}), scorers=["safety"])
    await service.score(answered(new_trace_id(), "Who is Zebulon?"))
    await service.send(answered(new_trace_id(), "Where is Zebulon?"))
    await service.svc.cache.flush()

    await retention.prune(service.svc, 1)
    assert len(await service.traces()) == 1
    await retention.forget_personal(service.svc)

    assert not any(b"Zebulon" in file.read_bytes() for file in service.svc.home.glob("evals.db*"))
    assert (await service.overall())["regex"] == (1, 1, 0, 0)
    await service.score(answered(new_trace_id()))
    await retention.prune(service.svc, -1)
    assert (await service.overall(), await service.traces()) == ({}, [])


async def test_a_judges_reply_about_a_trace_expires_with_it_and_a_gates_reply_stays(either_database, start):
    judge = ScriptedJudge(GOOD | {"reason": "It names Zebulon."})
    service = await start(judge=judge, scorers=["safety"])
    for _ in range(2):
        await service.score(answered(new_trace_id(), "Who is Zebulon?"))
    await service.svc.cache.put("of-a-gate", "{}")
    await service.svc.cache.flush()

    await store.remove_texts(service.svc.db, time.time())

    kept = await service.svc.db.read(lambda tx: tx.all("SELECT key FROM judge_cache"))
    assert (kept, len(judge.calls)) == ([("of-a-gate",)], 1)


async def test_a_service_that_takes_no_traces_says_what_to_add(start):
    reply = await (await start(quiz_suite("http://127.0.0.1:9"))).send(answered(new_trace_id()))

    assert (reply.status_code, b"source: otlp" in reply.content) == (400, True)


@pytest.mark.parametrize("setting", [{"experiment": "shop"}, {"interval": 5}, {"source": "mlflow"}])
def test_a_setting_of_the_other_source_is_refused(setting, tmp_path):
    (tmp_path / "suites.yaml").write_text(suite_text(**setting))

    with pytest.raises(InvalidInput, match="has no effect"):
        load_config(tmp_path / "suites.yaml")
