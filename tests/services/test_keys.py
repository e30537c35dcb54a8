import json

import pytest
from aiohttp import web

from evals_api.v1.results_pb2 import VERDICT_PASS
from evals_server.config.app_files import parse_app_files
from evals_server.core.caller import LOCAL, Caller
from evals_server.core.errors import InvalidAppFile
from evals_server.core.secrets import redact
from tests.support.gates import QuizApp, events_of, gate, quiz_suite
from tests.support.waiting import eventually

KEY = "sk-target-0123456789"
GATE = Caller("ci", scopes=frozenset({"gate"}))
PLATFORM = Caller("platform", scopes=frozenset({"platform"}))


@pytest.fixture(autouse=True)
def _key(monkeypatch):
    monkeypatch.setenv("APP_KEY", KEY)


def stored_bytes(svc):
    return b"".join(path.read_bytes() for path in svc.home.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    ("caller", "instance", "allow_host", "sent"),
    [
        pytest.param(GATE, "", False, False, id="any-address"),
        pytest.param(GATE, "shop-1", False, False, id="watched-instance-without-the-platform-scope"),
        pytest.param(PLATFORM, "", False, False, id="platform-without-an-instance"),
        pytest.param(PLATFORM, "bank", False, False, id="platform-and-an-unwatched-instance"),
        pytest.param(PLATFORM, "shop-1", False, True, id="platform-and-a-watched-instance"),
        pytest.param(GATE, "", True, True, id="allowed-host"),
        pytest.param(LOCAL, "", False, True, id="typed-on-the-command-line"),
    ],
)
async def test_where_the_key_goes(services, http_app, caller, instance, allow_host, sent):
    main, candidate = QuizApp(), QuizApp()
    main_url, url = await http_app(main.handler), await http_app(candidate.handler)
    settings = {"instances": ["shop-*"], "allowed_hosts": [url.removeprefix("http://")] if allow_host else []}
    svc = await services(quiz_suite(main_url, 1, target={"api_key_env": "APP_KEY"}, top={"gate": settings}))

    result = await gate(svc, url, caller=caller, candidate={"instance": instance}, main={"url": main_url})

    assert main.requests[0].headers["Authorization"] == f"Bearer {KEY}"
    assert ("Authorization" in candidate.requests[0].headers) == sent
    assert ("gate.allowed_hosts" in "".join(result.notes)) != sent


@pytest.mark.parametrize("status", [200, 500])
async def test_an_echoed_key_reaches_neither_the_stream_nor_the_store(services, http_app, status):
    async def echo(request):
        return web.json_response({"answer": request.headers["Authorization"]}, status=status)

    svc = await services(quiz_suite(await http_app(QuizApp().handler), 2, target={"api_key_env": "APP_KEY"}))

    events = await events_of(svc, "Gate.Evaluate", candidate={"url": await http_app(echo)})

    assert "[redacted]" in str(events)
    assert KEY not in str(events)
    assert KEY.encode() not in stored_bytes(svc)


async def test_a_query_in_a_given_address_is_sent_but_never_stored_in_the_clear(services, http_app):
    candidate = QuizApp()
    svc = await services(quiz_suite(await http_app(QuizApp().handler), 2))

    result = await gate(svc, await http_app(candidate.handler) + "/ask?signature=s3cr3t-value", caller=GATE)

    assert (result.verdict, candidate.requests[0].query["signature"]) == (VERDICT_PASS, "s3cr3t-value")
    assert b"s3cr3t-value" not in stored_bytes(svc)


async def test_the_suites_key_in_the_path_of_a_given_address_is_never_stored(services, http_app, monkeypatch):
    monkeypatch.setenv("APP_KEY", key := "sk-only-in-this-path")
    candidate = QuizApp()
    candidate.hold_from = 0
    svc = await services(quiz_suite(await http_app(QuizApp().handler), 2, target={"api_key_env": "APP_KEY"}))

    await gate(svc, f"{await http_app(candidate.handler)}/{key}/ask", wait=False)

    await eventually(lambda: candidate.calls)
    assert candidate.requests[0].path == f"/{key}/ask"
    assert key.encode() not in stored_bytes(svc)


@pytest.mark.parametrize("query", ["keyword=a0-a1", "max_tokens=1000"])
async def test_a_plain_value_in_a_callers_query_is_not_masked(services, http_app, query):
    svc = await services(quiz_suite(await http_app(QuizApp().handler), 1))

    await gate(svc, f"{await http_app(QuizApp().handler)}/ask?{query}")

    assert redact(query) == query


@pytest.mark.parametrize(("caller", "sent"), [(GATE, False), (LOCAL, True)])
async def test_a_token_from_auth_goes_only_where_a_key_would(services, http_app, caller, sent):
    main, candidate = QuizApp(), QuizApp()
    target = {"auth": {"command": ["printenv", "APP_KEY"]}}
    svc = await services(quiz_suite(await http_app(main.handler), 1, target=target))

    await gate(svc, await http_app(candidate.handler), caller=caller)

    assert main.requests[0].headers["Authorization"] == f"Bearer {KEY}"
    assert ("Authorization" in candidate.requests[0].headers) == sent
    assert KEY.encode() not in stored_bytes(svc)


def test_an_apps_own_file_cannot_set_auth():
    with pytest.raises(InvalidAppFile, match="auth"):
        parse_app_files(b"auth: {command: [echo]}", None)


async def test_a_get_keeps_its_question_at_an_address_that_is_sent_no_secrets(services, http_app):
    queries = []

    async def app(request):
        queries.append(dict(request.query))
        return web.json_response({"answer": "a0"})

    url = await http_app(app) + "/ask?key=${APP_KEY}&q={{input}}"
    target = {"type": "http-json", "method": "GET", "url": url}
    suite = {"name": "quiz", "target": target, "dataset": {"rows": [{"input": "Hi"}]}}
    text = json.dumps({"suites": [suite | {"thresholds": {"errors": {"max": 0}}}]})
    await gate(await services(text), await http_app(app), caller=GATE)

    assert {tuple(query) for query in queries} == {("key", "q"), ("q",)}
