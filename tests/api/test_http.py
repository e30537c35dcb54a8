import pytest

from evals_server.api import transcoder as event_stream
from evals_server.core.errors import InvalidInput
from evals_server.jobs import watching
from evals_server.services import gate
from tests.support.gates import quiz_suite
from tests.support.serving import serve_quiz, server_sent
from tests.support.waiting import eventually

UNUSED = quiz_suite("http://127.0.0.1:9")


async def events_at(http, method, path, **options):
    async with http.stream(method, path, **options) as reply:
        assert (reply.status_code, reply.headers["content-type"]) == (200, "text/event-stream")
        return [event async for event in server_sent(reply.aiter_lines())]


async def test_json_has_the_protos_names_and_its_zero_values(serve, http_app, http_client):
    quiz = await serve_quiz(serve, http_app, wrong=range(10))
    http = http_client(quiz.server)

    reply = await http.post("/v1/gate", json=quiz.request | {"wait": True, "freshMain": True})

    evaluation = reply.json()["evaluation"]
    assert (evaluation["verdict"], evaluation["started_by"]) == ("VERDICT_FAIL", "root")
    assert evaluation["candidate"]["errors"] == evaluation["candidate"]["metrics"]["contains"]["mean"] == 0
    assert (reply.headers["cache-control"], reply.headers["x-content-type-options"]) == (
        "no-store",
        "nosniff",
    )
    assert (await http.get(f"/v1/gate/{evaluation['id']}")).json() == reply.json()
    for verdict, found in (("VERDICT_FAIL", 1), ("VERDICT_PASS", 0), ("", 1)):
        page = await http.get("/v1/gate", params={"verdict": verdict, "page_size": 5})
        assert len(page.json()["evaluations"]) == found


async def test_rows_are_sent_while_others_are_still_being_asked(serve, http_app, http_client):
    quiz = await serve_quiz(serve, http_app, hold_from=3)
    events = []

    async with http_client(quiz.server).stream("POST", "/v1/gate:stream", json=quiz.request) as reply:
        async for event in server_sent(reply.aiter_lines()):
            events.append(event)
            if event["data"]["event"].get("row", {}).get("role") == "ROLE_CANDIDATE":
                quiz.candidate.release.set()

    assert [int(event["id"]) for event in events] == list(range(1, 24))
    assert events[-1]["data"]["event"]["finished"]["evaluation"]["verdict"] == "VERDICT_PASS"


async def test_a_stream_resumes_from_last_event_id(serve, http_app, http_client):
    quiz = await serve_quiz(serve, http_app)
    http, request = http_client(quiz.server), quiz.request | {"request_id": "deploy-7"}
    whole = await events_at(http, "POST", "/v1/gate:stream", json=request)
    watch = f"/v1/gate/{whole[0]['data']['event']['started']['evaluation']['id']}:watch"
    seen = {"Last-Event-ID": "5"}

    assert await events_at(http, "GET", f"{watch}?after_sequence=5") == whole[5:]
    assert await events_at(http, "GET", f"{watch}?after_sequence=2", headers=seen) == whole[5:]
    assert await events_at(http, "POST", "/v1/gate:stream", json=request, headers=seen) == whole[5:]
    assert await events_at(http, "GET", f"{watch}?after_sequence={len(whole)}") == []
    assert (await http.post("/v1/gate:stream", json=quiz.request, headers=seen)).status_code == 400
    assert (await http.get(f"{watch}?after_sequence=99")).json()["details"][0]["reason"] == "OUT_OF_RANGE"
    assert quiz.candidate.calls == 10


async def test_a_quiet_stream_sends_heartbeats_and_leaving_it_stops_nothing(
    serve, http_app, http_client, monkeypatch
):
    monkeypatch.setattr(watching, "HEARTBEAT_SECONDS", 0.05)
    monkeypatch.setattr(event_stream, "_REFUSAL_SECONDS", 0.01)
    quiz = await serve_quiz(serve, http_app, hold_from=0)
    http = http_client(quiz.server)

    async with http.stream("POST", "/v1/gate:stream", json=quiz.request) as reply:
        events = server_sent(reply.aiter_lines())
        started = (await anext(events))["data"]["event"]["started"]["evaluation"]
        while "id" in (event := await anext(events)):
            pass
    await eventually(lambda: quiz.server.services.feeds.watchers == 0)
    quiz.candidate.release.set()

    assert event == {"data": {"event": {"sequence": 0, "heartbeat": {}}}}
    last = (await events_at(http, "GET", f"/v1/gate/{started['id']}:watch"))[-1]
    assert last["data"]["event"]["finished"]["evaluation"]["verdict"] == "VERDICT_PASS"


async def test_an_answer_cannot_forge_an_event(serve, http_app, http_client):
    quiz = await serve_quiz(serve, http_app, 1)
    forged = 'a0.\n\nevent: error\r\ndata: {}\u2028\x85"'
    quiz.candidate.reply = lambda number: forged

    events = await events_at(http_client(quiz.server), "POST", "/v1/gate:stream", json=quiz.request)

    assert all(set(event) == {"id", "data"} for event in events)
    assert forged in [
        event["data"]["event"].get("row", {}).get("result", {}).get("answer") for event in events
    ]


async def test_a_name_in_a_path_may_hold_slashes(serve, http_client):
    http = http_client(await serve(UNUSED))
    await http.post("/v1/datasets/quiz/extra.jsonl:append", json={"rows": [{"input": "q1"}]})
    await http.post("/v1/feedback", json={"trace_id": "chat/7?é", "value": 0, "input": "q2"})

    assert (await http.get("/v1/datasets/quiz/extra.jsonl")).json()["rows"][0]["input"] == "q1"
    assert (await http.post("/v1/review/chat%2F7%3F%C3%A9/dismiss")).json()["item"]["input"] == "q2"


REFUSALS = [
    ("GET /v1/nothing", None, 404, "GET /openapi.json"),
    ("GET /v1/gate/ev_none", None, 404, "No evaluation or run"),
    ("GET /v1/gate/ev_none:watch", None, 404, "No evaluation or run"),
    ("GET /v1/gate:stream", None, 405, "only POST"),
    ("DELETE /v1/gate", None, 405, "takes only GET, POST"),
    ("GET /v1/gate?page_size=-1", None, 400, "cannot be negative"),
    ("GET /v1/gate?page_size=many", None, 400, "page_size"),
    ("GET /v1/gate?verdict=fail", None, 400, "VERDICT_FAIL"),
    ("GET /v1/gate?verdict=77", None, 400, "VERDICT_FAIL"),
    ("GET /v1/gate?suite=a&suite=b", None, 400, "twice"),
    ("GET /v1/gate?instanse=a", None, 400, "Did you mean 'instance'?"),
    ("GET /v1/runs:compare?include_unchanged=yes", None, 400, "true or false"),
    ("GET /v1/datasets/..%2Ftoken", None, 400, ""),
    ("POST /v1/gate?wait=true", "", 400, "JSON body"),
    ("POST /v1/gate", "{", 400, "not JSON"),
    ("POST /v1/gate", "[]", 400, "JSON object"),
    ("POST /v1/gate", b"\xff", 400, "UTF-8"),
    ("POST /v1/gate", "[" * 100_000, 400, "nested"),
    ("POST /v1/gate", '{"suite": "a", "suite": "b"}', 400, "twice"),
    ("POST /v1/gate", '{"fresh_main": true, "freshMain": false}', 400, "twice"),
    ("POST /v1/gate", '{"candidate": "http://app"}', 400, "candidate must be a JSON object"),
    ("POST /v1/gate", '{"candidate": {"comit": "abc"}}', 400, "Did you mean 'commit'?"),
    ("POST /v1/gate", '{"candidate": {"url": "file:///etc/hostname"}}', 400, "candidate.url"),
    ("POST /v1/gate", '{"wait": "yes"}', 400, "wait"),
    ("POST /v1/gate:stream", '{"suite": "quizz"}', 404, "Did you mean 'quiz'?"),
    ("POST /v1/gate/ev_1:cancel", '{"id": "ev_2"}', 400, "in the path"),
    ("POST /v1/feedback", '{"trace_id": "t", "value": NaN}', 400, "not a JSON number"),
    ("POST /v1/feedback", '{"trace_id": "t", "value": "NaN"}', 400, "value"),
]


async def test_a_refusal_is_a_status_in_json_that_says_what_to_do(serve, http_client):
    http, wrong = http_client(await serve(UNUSED)), []

    for route, body, status, advice in REFUSALS:
        reply = await http.request(*route.split(), content=body)
        assert set(reply.json()) == {"code", "message", "details"}, route
        if reply.status_code != status or advice not in reply.json()["message"]:
            wrong.append((route, body and body[:60], reply.status_code, reply.json()["message"]))

    assert wrong == []
    assert (await http.get("/v1/gate")).json()["evaluations"] == []


async def test_a_bug_is_a_500_whose_cause_stays_in_the_log(serve, http_client, monkeypatch, caplog):
    async def broken(*arguments):
        raise RuntimeError("an inner detail")

    monkeypatch.setattr(gate, "_find", broken)

    reply = await http_client(await serve(UNUSED)).get("/v1/gate/ev_1")

    assert (reply.status_code, "an inner detail" in reply.text) == (500, False)
    assert "an inner detail" in caplog.text


async def test_only_probes_and_page_shells_are_open(serve, http_client):
    server = await serve(UNUSED)
    http = http_client(server, "")

    for path in ("/healthz", "/readyz", "/ui/evaluations"):
        assert (path, (await http.get(path)).status_code) == (path, 200)
    for path in ("/metrics", "/openapi.json", f"/v1/suites?access_token={server.token}"):
        reply = await http.get(path)
        assert (path, reply.status_code, reply.headers["www-authenticate"]) == (path, 401, "Bearer")
    assert (await http.get("/v1/suites", headers={"Authorization": f"bearer {server.token}"})).is_success


@pytest.mark.parametrize(
    ("setting", "allowed"),
    [
        pytest.param("", None, id="none-by-default"),
        pytest.param("https://a.example, HTTPS://Console.example/", "https://console.example", id="listed"),
        pytest.param("https://console.example:8443", None, id="another-port"),
        pytest.param("*", "*", id="all"),
    ],
)
async def test_cors(serve, http_client, monkeypatch, setting, allowed):
    monkeypatch.setenv("EVALS_CORS_ORIGINS", setting)
    http, origin = http_client(await serve(UNUSED), ""), {"Origin": "https://console.example"}
    asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}

    preflight = await http.options("/v1/gate", headers=origin | asking)
    refusal = await http.get("/v1/gate", headers=origin)

    assert (preflight.is_success, refusal.status_code) == (bool(allowed), 401)
    for reply in (preflight, refusal):
        assert reply.headers.get("access-control-allow-origin") == allowed
        assert "access-control-allow-credentials" not in reply.headers


async def test_a_cors_origin_with_a_path_stops_start_up(serve, monkeypatch):
    monkeypatch.setenv("EVALS_CORS_ORIGINS", "https://console.example/app")

    with pytest.raises(InvalidInput, match="is not an origin"):
        await serve(UNUSED)
