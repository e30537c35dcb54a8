"""Each type of target, against replies of the shape that its real server sends."""

import json
from contextlib import suppress
from functools import partial

import pytest
from aiohttp import web
from hypothesis import given, settings
from hypothesis import strategies as st

from evals_server.core.rows import Message, Row, ToolCall
from evals_server.http.endpoint import Reply
from evals_server.http.event_stream import EventStream
from evals_server.http.failures import CallFailed
from evals_server.models import CHAT_APIS
from evals_server.models.completions import Tokens, read_tokens
from evals_server.targets.a2a import A2A
from evals_server.targets.base import Session
from evals_server.targets.http_json import HttpJson
from evals_server.targets.langgraph import LangGraph
from evals_server.targets.settings import parse_target
from tests.support.judges import ScriptedJudge, completion, grade
from tests.support.protocols import PASSAGE, STREAMED, TARGETS, Shop
from tests.targets.test_streams import DONE, delta, lines, streaming

ROW = Row("q1", "Price?", tags={"area": "bikes & more"})
INLINE_THINKERS = ("openai-chat", "vercel-ai", "langgraph", "ark")
WHOLE = [pytest.param(kind, {}, id=kind) for kind in TARGETS if kind != "vercel-ai"]
STREAMS = [pytest.param(kind, more, id=f"{kind}-streamed") for kind, more in STREAMED.items()]


def replying(*documents):
    """Gives each document in turn, and then repeats the last."""
    waiting = list(documents)

    async def handle(_):
        document = waiting.pop(0) if len(waiting) > 1 else waiting[0]
        return web.Response(status=document) if isinstance(document, int) else web.json_response(document)

    return handle


@pytest.fixture
def ask(target_on):
    async def asked(app, kind="http-json", row=ROW, **more):
        return await (await target_on(app, type=kind, **TARGETS.get(kind, {}) | more)).ask(row)

    return asked


@pytest.mark.parametrize(("kind", "more"), WHOLE + STREAMS)
async def test_the_answer_its_calls_passages_and_tokens(ask, kind, more):
    answer = await ask(Shop(gap=0.01).handle, kind, **more)
    assert (answer.text, answer.error, answer.calls, answer.cut) == ("It costs 12 euros.", "", 1, False)
    if kind != "a2a":
        assert answer.tool_calls == (ToolCall("price", '{"item": "bike"}'),)
    assert (answer.input_tokens, answer.output_tokens) == (20, 10)
    assert answer.contexts == (() if kind in ("openai-chat", "vercel-ai", "ark") else (PASSAGE,))
    if more or kind == "vercel-ai":
        assert 0 < answer.first_token_ms <= answer.latency_ms
    else:
        assert answer.first_token_ms is None


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "more"), STREAMS)
async def test_the_first_token_is_timed_when_it_arrives(ask, kind, more):
    answer = await ask(Shop(delay=0.05, gap=0.3).handle, kind, **more)
    assert 50 <= answer.first_token_ms < answer.latency_ms - 150


@pytest.mark.parametrize(("kind", "more"), [each for each in STREAMS if each.id != "ark-streamed"])
async def test_a_stream_that_stops_halfway_is_a_failed_call(ask, kind, more):
    class Stopping(Shop):
        def _stream(self, request, events, **options):
            first = next(at for at, event in enumerate(events) if '"It costs "' in json.dumps(event))
            return super()._stream(request, events[: first + 1], **options)

    answer = await ask(Stopping().handle, kind, **more)
    assert (bool(answer.error), answer.text) == (True, "")


@pytest.mark.parametrize("kind", TARGETS)
async def test_another_protocols_reply_is_a_failed_call(ask, kind):
    assert "Oslo" in (await ask(replying({"answer": "Oslo"}), kind)).error


@pytest.mark.parametrize(
    ("kind", "app"),
    [
        ("openai-chat", replying({"choices": [{"message": {"content": "It"}, "finish_reason": "length"}]})),
        ("anthropic", replying({"content": [{"type": "text", "text": "It"}], "stop_reason": "max_tokens"})),
        (
            "openai-responses",
            replying(
                {
                    "status": "incomplete",
                    "incomplete_details": {"reason": "max_output_tokens"},
                    "output": [{"type": "message", "content": [{"type": "output_text", "text": "It"}]}],
                }
            ),
        ),
        (
            "vercel-ai",
            streaming(
                {"type": "text-delta", "delta": "It"}, {"type": "finish", "finishReason": "length"}, DONE
            ),
        ),
        (
            "langgraph",
            replying(
                {
                    "messages": [
                        {"type": "ai", "content": "It", "response_metadata": {"finish_reason": "length"}}
                    ]
                }
            ),
        ),
        ("http-json", replying({"answer": "It", "done_reason": "length"})),
        ("http-json", replying({"answer": "It", "candidates": [{"finishReason": "MAX_TOKENS"}]})),
    ],
)
async def test_a_reply_at_its_token_limit_is_an_answer_marked_as_cut(ask, kind, app):
    answer = await ask(app, kind)
    assert (answer.text, answer.cut) == ("It", True)


@pytest.mark.parametrize(
    ("usages", "tokens"),
    [
        pytest.param(
            [{"prompt_tokens": 10, "completion_tokens": 20, "total_tokens": 1030}], (10, 1020), id="xai"
        ),
        pytest.param(
            [{"promptTokenCount": 10, "candidatesTokenCount": 20, "thoughtsTokenCount": 7}],
            (10, 27),
            id="gemini",
        ),
        pytest.param(
            [{"inputTokens": 1, "cacheReadInputTokens": 9, "outputTokens": 2}], (10, 2), id="bedrock"
        ),
        pytest.param([{"prompt_tokens": 10, "cache_read_input_tokens": 9}], (10, 0), id="gateway"),
        pytest.param([{"prompt_eval_count": 10, "eval_count": 2}], (10, 2), id="ollama"),
        pytest.param(
            [{"input_tokens": 10, "output_tokens": 1}, {"input_tokens": 0, "output_tokens": 9}],
            (10, 9),
            id="split",
        ),
        pytest.param([{"totalTokens": 30}], (0, 30), id="only-a-total"),
        pytest.param([{"seconds": 3, "prompt_tokens": -1, "total_tokens": True}, None], None, id="none"),
    ],
)
def test_every_reported_token_counts(usages, tokens):
    assert read_tokens(*usages) == (tokens and Tokens(*tokens))


async def test_a_server_that_refuses_stream_options_is_asked_without_them(target_on):
    bodies = []

    async def handle(request):
        bodies.append(await request.json())
        if "stream_options" in bodies[-1]:
            return web.json_response({"detail": "Extra inputs are not permitted"}, status=422)
        return await streaming(delta(content="Oslo"), DONE)(request)

    target = await target_on(handle, type="openai-chat", model="m", params={"stream": True})
    assert [(await target.ask(ROW)).text for _ in range(2)] == ["Oslo", "Oslo"]
    assert ["stream_options" in body for body in bodies] == [True, False, False]


def texts(*pieces):
    return [f"data: {piece}\n\n" for piece in pieces]


@pytest.mark.parametrize(
    ("events", "path", "text"),
    [
        pytest.param(texts("The", " price", " ", "12", " [1]"), "$.answer", "The price 12 [1]", id="plain"),
        pytest.param(
            ["data: a\ndata: b\n\n", *texts("1.10", "null")], "$.answer", "a\nb1.10null", id="as-written"
        ),
        pytest.param(texts('"The"', '" price"'), "$.answer", "The price", id="json-strings"),
        pytest.param(texts('"Hi"', " she said"), "$.answer", '"Hi" she said', id="quotation"),
        pytest.param(
            ['event: sources\ndata: {"a": 1}\n\n', *texts("Os", "lo")], "$", "Oslo", id="beside-json"
        ),
        pytest.param([{"a": "Par"}, {"a": "is"}, {"a": "Paris"}], "$.a", "Paris", id="last-repeats"),
        pytest.param([{"a": "Paris"}, {"a": "Paris"}], "$.a", "Paris", id="one-piece-repeated"),
        pytest.param([{"a": "No"}, {"a": "No", "done": True}], "$.a", "No", id="short-and-repeated"),
        pytest.param([{"a": "P"}, {"a": "Par"}, {"a": "Paris"}], "$.a", "Paris", id="growing"),
        pytest.param([{"a": "Oslo"}] * 3, "$.a", "OsloOsloOslo", id="a-model-that-loops"),
        pytest.param([{"a": "20"}, {"a": "20"}], "$.a", "2020", id="equal-tokens"),
        pytest.param(
            [{"k": "a", "t": "hm"}, {"k": "b", "t": "Oslo"}], "$[?@.k != 'a'].t", "Oslo", id="filter"
        ),
    ],
)
async def test_streams_of_other_shapes(ask, events, path, text):
    answer = await ask(streaming(*events, DONE), answer_path=path)
    assert (answer.text, answer.error) == (text, "")
    assert answer.first_token_ms > 0


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "more"), [each for each in STREAMS if each.values[0] in INLINE_THINKERS])
async def test_thoughts_in_the_text_are_not_the_first_token(ask, kind, more):
    shop = Shop(gap=0.2)
    shop.words = lambda _: ["<thought>", "It costs ", "99?</thought>\n", "12 euros."]
    assert (await ask(shop.handle, kind, **more)).first_token_ms >= 200


@pytest.mark.parametrize(("status", "error"), [(503, "Ark's broker gave no stream: HTTP 503"), (200, "")])
async def test_an_ark_stream_that_is_missing_or_cut(ask, status, error):
    shop = Shop()

    async def handle(request):
        if "broker" in request.path:
            assert dict(request.query).items() >= {("namespace", "shop"), ("watch", "true")}
            return web.Response(status=status, content_type="text/event-stream")
        return await shop.handle(request)

    answer = await ask(handle, "ark", path="/v1/queries/?namespace=shop", stream=True)
    assert (answer.error, bool(answer.text), answer.first_token_ms) == (error, not error, None)


async def test_a_graph_that_rewrites_the_question_keeps_its_earlier_calls_and_tokens(ask):
    async def handle(request):
        said = {"type": "ai", "content": "Oslo", "usage_metadata": {"total_tokens": 5}}
        added = [said | {"tool_calls": [{"name": "search"}]}, {"type": "human", "content": "Again"}, said]
        return web.json_response({"messages": [said, *(await request.json())["input"]["messages"], *added]})

    answer = await ask(handle, "langgraph")
    assert (answer.tool_calls, answer.output_tokens) == ((ToolCall("search", "{}"),), 10)


async def test_json_lines_have_a_first_token(ask):
    assert (await ask(lines({"answer": "Os"}, {"answer": "lo"}), stream_end="")).first_token_ms > 0


async def test_a_get_carries_the_row_in_its_address(ask):
    async def handle(request):
        return web.json_response({"answer": [request.method, request.raw_path, await request.text()]})

    row = Row("a/b", "1+1 & %41 é?", tags=ROW.tags)
    answer = await ask(handle, row=row, method="get", path="/{{tags.area}}/{{id}}?k=1&q={{input}}")
    path = "/bikes%20%26%20more/a%2Fb?k=1&q=1%2B1%20%26%20%2541%20%C3%A9%3F"
    assert json.loads(answer.text) == ["GET", path, ""]


@pytest.mark.parametrize(
    ("more", "sent"),
    [
        ({"prompt": "On {{tags.area}}: {{input}}"}, ["Hi", "Hello", "On bikes: Price?"]),
        (
            {"prompt": [{"role": "user", "content": "{{input}}"}, {"role": "assistant", "content": "A:"}]},
            ["Hi", "Hello", "Price?", "A:"],
        ),
        (
            {
                "system": "Sell {{ tags.area }}. Greet as {{name}}.",
                "prompt": [
                    {"role": "system", "content": "Be brief."},
                    {"role": "user", "content": "Q: {{input}}"},
                ],
            },
            ["Sell bikes. Greet as {{name}}.\n\nBe brief.", "Hi", "Hello", "Q: Price?"],
        ),
    ],
)
async def test_a_prompt_and_a_system_prompt_are_filled_in(ask, more, sent):
    shop, messages = Shop(), (Message("user", "Hi"), Message("assistant", "Hello"), Message("user", "Price?"))
    row = Row("q1", "Price?", tags={"area": "bikes"}, messages=messages)
    await ask(shop.handle, "openai-chat", row, params={"user": "{{id}}"}, **more)
    assert ([turn["content"] for turn in shop.bodies[0]["messages"]], shop.bodies[0]["user"]) == (sent, "q1")


@pytest.mark.parametrize(
    ("kind", "path", "key", "sent"),
    [
        ("openai-chat", "/openai/deployments/d", "key-12345", {"api-key": "key-12345"}),
        ("openai-chat", "/openai/deployments/d", "eyJa.b1.c", {"Authorization": "Bearer eyJa.b1.c"}),
        ("anthropic", "", "key-12345", {"Authorization": "Bearer key-12345", "x-api-key": "key-12345"}),
    ],
)
async def test_a_key_goes_where_the_provider_takes_it(ask, monkeypatch, kind, path, key, sent):
    monkeypatch.setenv("KEY", key)
    model = ScriptedJudge("Oslo")
    await ask(model.handle, kind, path=path, api_key_env="KEY")
    headers = model.calls[0].headers
    assert {
        name: headers[name] for name in ("api-key", "x-api-key", "Authorization") if name in headers
    } == sent


def task(state, **fields):
    return {"result": {"kind": "task", "id": "t", "contextId": "c", "status": {"state": state}, **fields}}


def part(text, **metadata):
    return {"kind": "text", "text": text, "metadata": metadata}


async def test_an_a2a_task_is_polled_until_it_ends(ask):
    call = {"kind": "data", "data": {"name": "price"}, "metadata": {"adk_type": "function_call"}}
    done = task(
        "completed",
        artifacts=[{"artifactId": "a", "parts": [part("hm", adk_thought=True), part("Oslo")]}],
        history=[{"role": "user", "parts": [part("Hi")]}, {"role": "agent", "parts": [call]}],
        metadata={"adk_usage_metadata": {"totalTokenCount": 5}},
    )
    answer = await ask(replying(task("submitted"), task("working"), done), "a2a", version=0.3)
    assert (answer.text, answer.tool_calls, answer.calls) == ("Oslo", (ToolCall("price", "{}"),), 1)
    assert answer.output_tokens is None, "the task has the tokens of only the second of two model calls"


@pytest.mark.parametrize(
    ("kind", "reply", "error"),
    [
        ("a2a", task("working"), "timeout of 0.05 s: the task is still working"),
        (
            "ark",
            {"name": "q", "status": {"phase": "running"}},
            "timeout of 0.05 s: the query is still running",
        ),
        ("a2a", task("failed"), "ended as failed"),
        ("a2a", task("completed"), "holds no text"),
        ("a2a", {"error": {"code": -32601}}, 'may need `version: "0.3"`'),
        ("ark", {"name": "q", "status": {"phase": "error", "response": {"content": "no model"}}}, "no model"),
        ("langgraph", {"__error__": {"message": "boom"}}, "boom"),
        ("langgraph", {"messages": [{"type": "ai", "content": "Old"}, {"type": "human"}]}, "no AI message"),
        ("openai-responses", {"status": "failed", "output": [], "error": {"message": "boom"}}, "boom"),
        ("anthropic", {"content": [{"type": "text", "text": "It"}], "stop_reason": "refusal"}, "stopped"),
    ],
)
async def test_work_that_fails_or_never_ends_is_a_failed_call(ask, kind, reply, error):
    assert error in (await ask(replying(reply), kind, timeout=0.05 if "timeout" in error else 9)).error


@pytest.mark.slow
async def test_polling_survives_a_failed_poll_and_learns_when_to_look(ask, target_on):
    done = {"name": "q", "status": {"phase": "done", "response": {"content": "Oslo"}}}
    assert (await ask(replying({"name": "q"}, 503, done), "ark")).text == "Oslo"
    shop = Shop(delay=0.3)
    target = await target_on(shop.handle, type="ark", agent="team/shop")
    await target.ask(ROW)
    first = shop.polls
    assert (await target.ask(ROW)).latency_ms >= 300
    assert shop.polls - first < first / 2


@pytest.mark.parametrize("kind", ["anthropic", "openai-responses"])
@pytest.mark.parametrize("stream", [False, True])
async def test_a_judge_speaks_the_same_formats(judge_on, kind, stream):
    model = Shop()
    model.words = lambda _: ['{"score":', "0.5}"]
    assert await grade(await judge_on(model.handle, path="/v1", type=kind, params={"stream": stream})) == 0.5
    [body] = model.bodies
    assert (
        "reason" in body["output_config" if kind == "anthropic" else "text"]["format"]["schema"]["properties"]
    )


async def test_a_cut_grade_is_asked_again_only_with_more_room(judge_on):
    limits = []

    async def handle(request):
        limits.append((await request.json())["max_tokens"])
        reason = "max_tokens" if limits[-1] < 10_000 else "end_turn"
        return web.json_response(
            {"content": [{"type": "text", "text": '{"score": 1}'}], "stop_reason": reason}
        )

    judge = await judge_on(handle, type="anthropic")
    assert [await grade(judge), await grade(judge, "Bergen")] == [1, 1]
    with pytest.raises(Exception, match="token limit"):
        await grade(await judge_on(handle, type="anthropic", params={"max_tokens": 9}))
    assert limits == [8192, 32768, 32768, 9]


@pytest.mark.parametrize(("model", "sent"), [("google/gemini-3.1-pro", None), ("gemini-2.5-flash", 0)])
async def test_gemini_3_judges_at_its_own_temperature(judge_on, model, sent):
    server = ScriptedJudge(completion('{"score": 1}'))
    await grade(await judge_on(server.handle, model=model))
    assert server.calls[0].body.get("temperature") == sent


NAMES = (
    "type content text output status result task parts artifacts messages tool_calls usage delta message "
    "name index response artifact state input citations content_block"
)
WORDS = "text ai tool_use completed content_block_delta text_delta text-delta \ud800"
VALUES = st.recursive(
    st.sampled_from([None, True, -1, 1e999, "", *WORDS.split()]),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(NAMES.split()), inner, max_size=4)
    ),
    max_leaves=8,
)
READERS = [
    *(api.read for api in CHAT_APIS.values()),
    HttpJson(parse_target({"type": "vercel-ai", "url": "http://app"})).read,
    partial(LangGraph(parse_target({"type": "langgraph", "url": "http://app"})).read, session=Session()),
    A2A(parse_target({"type": "a2a", "url": "http://app"}))._read_task,
]


@settings(max_examples=30)
@given(VALUES)
def test_any_json_is_read_or_is_a_failed_call(value):
    holder = {"content": [value], "output": [value], "messages": [value], "result": value}
    for document in (value, holder):
        body, stream = json.dumps(document).encode(), EventStream()
        stream.feed(b"event: values\ndata: " + body + b"\n\n" + DONE.encode())
        for read in READERS:
            for reply in (Reply(body, None, 1), Reply(b"", stream, 1)):
                with suppress(CallFailed):
                    text = getattr(read(reply), "text", None) or ""
                    assert text.encode().decode() == text
