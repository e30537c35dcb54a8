"""`evals init --url` finds out how to ask an app."""

import json
from pathlib import Path

import pytest
import yaml
from aiohttp import web

from tests.support.network import free_port
from tests.support.protocols import Shop
from tests.targets.test_streams import DONE, lines, streaming

pytestmark = pytest.mark.slow

TEXT = {"type": "string"}
CARD = {"supportedInterfaces": [{"url": "http://internal:9/rpc", "protocolBinding": "JSONRPC"}]}


def site(pages, fallback=None):
    """Serves JSON pages and handlers by path, and records each request in `handle.seen`."""

    async def handle(request):
        handle.seen.append(f"{request.method} {request.path}")
        if request.path not in pages:
            return await fallback(request) if fallback else web.Response(status=404)
        page = pages[request.path]
        return await page(request) if callable(page) else web.json_response(page)

    handle.seen = []
    return handle


def taking(key, reply):
    async def handle(request):
        if key not in await request.json():
            return web.json_response({"error": "bad request"}, status=400)
        return await reply(request) if callable(reply) else web.json_response(reply)

    return handle


def operation(required, **properties):
    schema = {"type": "object", "properties": properties, "required": required}
    return {"post": {"requestBody": {"content": {"application/json": {"schema": schema}}}}}


@pytest.fixture
def init(evals, http_app):
    async def found(app, path="", *options):
        url = await http_app(app)
        outcome = await evals("init", "--url", url + path, *options)
        assert "not identified" not in outcome.err, outcome.err
        target = yaml.safe_load(Path("suites.yaml").read_text())["suites"][0]["target"]
        return target | {"url": target["url"].removeprefix(url)}

    return found


@pytest.mark.parametrize(
    ("kind", "path", "pages"),
    [
        ("openai-chat", "", {"/v1/models": {"data": [{"id": "text-embedding"}, {"id": "m"}]}}),
        ("openai-chat", "/v1/chat/completions", {}),
        ("openai-responses", "/v1", {"/v1/models": {"data": [{"id": "m"}]}}),
        ("anthropic", "/v1/messages", {}),
        ("vercel-ai", "", {}),
        ("a2a", "", {"/.well-known/agent-card.json": CARD}),
        (
            "langgraph",
            "",
            {
                "/openapi.json": {"paths": {"/threads/{thread_id}/runs/wait": {}}},
                "/assistants/search": [{"graph_id": "shop"}],
            },
        ),
        (
            "ark",
            "",
            {"/openapi.json": {"paths": {"/v1/queries": {}}}, "/v1/agents": {"items": [{"name": "shop"}]}},
        ),
    ],
)
async def test_each_protocol_is_found_and_gated(init, evals, http_app, kind, path, pages):
    Path("questions.jsonl").write_text('{"input": "Price?", "expected": "12 euros"}')
    assert (await init(site(pages, Shop(only=kind).handle), path))["type"] == kind
    gate = await evals("gate", "suites.yaml", "--candidate", await http_app(Shop(only=kind).handle))
    assert gate.code == 0, gate.out


async def test_an_openapi_document_gives_the_request_and_only_asking_operations_are_tried(init):
    chat = operation(
        ["user_query", "tier"],
        user_query=TEXT,
        tier={"$ref": "#/components/schemas/Tier"},
        thread_id={"anyOf": [{"type": "null"}, TEXT]},
        top_k={"type": "integer"},
    )
    paths = {"/documents": operation(["text"], text=TEXT), "/api/chat": chat}
    document = {"paths": paths, "components": {"schemas": {"Tier": {"enum": ["free", "paid"]}}}}
    reply = {
        "id": "a-long-identifier",
        "data": {"reply": "Hi", "sources": [{"title": "T", "page_content": "P"}]},
    }
    app = site({"/openapi.json": document, "/api/chat": taking("user_query", reply)})
    assert await init(app) == {
        "type": "http-json",
        "url": "/api/chat",
        "request": {"user_query": "{{input}}", "tier": "free", "thread_id": "{{session}}"},
        "answer_path": "$.data.reply",
        "contexts_path": "$.data.sources[*].page_content",
    }
    assert app.seen == ["GET /openapi.json", "POST /api/chat", "POST /api/chat"]


async def test_a_get_with_the_question_in_its_query(init):
    ask = {"get": {"parameters": [{"name": "q", "in": "query", "schema": TEXT}]}}
    target = await init(site({"/openapi.json": {"paths": {"/ask": ask}}, "/ask": {"result": "Hi"}}))
    assert target == {
        "type": "http-json",
        "url": "/ask?q={{input}}",
        "method": "GET",
        "answer_path": "$.result",
    }


async def plain(_):
    return web.Response(text="Hi")


TOKENS = [{"type": "thinking", "text": "hm"}, {"type": "token", "text": "H"}, {"type": "token", "text": "i"}]


@pytest.mark.parametrize(
    ("reply", "settings"),
    [
        ({"messages": [{"content": "Q"}, {"content": "Hi"}]}, {"answer_path": "$.messages[-1].content"}),
        (plain, {"answer_path": "$"}),
        (streaming("data: H\n\n", "data: i\n\n", DONE), {"answer_path": "$"}),
        (
            streaming(*TOKENS, {"type": "end"}),
            {"answer_path": "$[?@.type == 'token'].text", "stream_end": "end"},
        ),
        (lines({"response": "Hi"}, {"done": True}), {"answer_path": "$.response", "stream_end": "done"}),
        (
            {"answer": "Hi", "conversation_id": "c1"},
            {
                "request": {"query": "{{input}}", "conversation_id": "{{session}}"},
                "answer_path": "$.answer",
                "session_path": "$.conversation_id",
            },
        ),
    ],
)
async def test_the_usual_shapes_are_tried(init, reply, settings):
    target = await init(site({"/bot": taking("query", reply)}), "/bot")
    assert target == {"type": "http-json", "url": "/bot", "request": {"query": "{{input}}"}, **settings}


async def test_an_app_that_takes_any_request_still_gets_the_question(init, evals):
    async def app(request):
        return web.json_response({"answer": f"You said {(await request.json()).get('prompt')}"})

    await init(site({"/bot": app}), "/bot")
    assert "A: You said What are these" in (await evals("check", "suites.yaml")).out


async def test_an_app_cannot_write_a_variable_into_the_suite(evals, http_app):
    app = site({"/v1/models": {"data": [{"id": "${HOME}"}]}}, Shop(only="openai-chat").handle)
    await evals("init", "--url", await http_app(app))
    assert "${HOME}" not in Path("suites.yaml").read_text()


async def test_a_key_is_asked_for_and_then_used(init, evals, http_app):
    async def app(request):
        if request.headers.get("Authorization") != "Bearer token-123":
            return web.Response(status=401)
        return await taking("question", {"answer": "Hi"})(request)

    guarded = site({"/ask": app})
    assert "--api-key-env" in (await evals("init", "first", "--url", f"{await http_app(guarded)}/ask")).err
    auth = {"command": ["echo", "token-123"]}
    assert (await init(guarded, "/ask", "--auth", json.dumps(auth)))["auth"] == auth


async def test_an_app_that_is_down_gets_a_suite_to_correct(evals):
    outcome = await evals("init", "--url", f"http://127.0.0.1:{free_port()}/ask")
    assert (outcome.code, "cannot connect" in outcome.err) == (0, True)
    assert (await evals("check", "suites.yaml", "--offline")).code == 0


async def test_routes_that_may_change_data_are_sent_nothing(evals, http_app):
    changing = ["/", "/clear_chat", "/invoices/generate", "/db/query", "/admin/chat", "/delete-question"]
    asking = ["/api/v2/generate", "/support/invoke", "/rag/query", "/get_answer", "/chat/stream"]
    paths = dict.fromkeys(changing + asking, operation(["text"], text=TEXT))
    app = site({"/openapi.json": {"paths": paths}})
    await evals("init", "--url", await http_app(app))
    assert {path for path in paths if f"POST {path}" in app.seen} == set(asking)


async def test_a_redirect_is_named_and_neither_followed_nor_asked_again(evals, http_app):
    elsewhere = site({})
    address = await http_app(elsewhere)

    async def redirect(request):
        raise web.HTTPTemporaryRedirect(f"{address}/ask/")

    app = site({"/ask": redirect})
    outcome = await evals("init", "--url", await http_app(app) + "/ask")
    assert f"a redirect to {address}/ask/, which is not followed" in " ".join(outcome.err.split())
    assert (app.seen.count("POST /ask"), elsewhere.seen) == (1, [])
