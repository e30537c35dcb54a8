import asyncio
import json
from contextlib import suppress

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from evals_server.core.rows import Row, ToolCall
from evals_server.http.endpoint import Reply
from evals_server.http.event_stream import EventStream
from evals_server.http.failures import CallFailed
from evals_server.targets.chat import Chat
from evals_server.targets.http_json import HttpJson
from evals_server.targets.settings import ChatSettings, HttpJsonSettings

ROW = Row("q1", "Capital?")
CHAT = {"type": "openai-chat", "model": "m"}
DONE = "data: [DONE]\n\n"
OS, LO = {"answer": "Os"}, {"answer": "lo"}


def streaming(*events, then="end"):
    async def handle(request):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream; charset=utf-8"})
        await response.prepare(request)
        for event in events:
            await response.write(
                (event if isinstance(event, str) else f"data: {json.dumps(event)}\n\n").encode()
            )
        if then == "drop":
            request.transport.close()
        elif then == "hang":
            await asyncio.sleep(60)
        return response

    return handle


def sending(body):
    async def handle(_):
        return web.Response(body=body)

    return handle


def lines(*events):
    return sending("".join(json.dumps(event) + "\r\n" for event in events).encode())


def delta(finish_reason=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish_reason}]}


@pytest.mark.parametrize(
    ("app", "settings"),
    [
        pytest.param(streaming(OS, ": hi\n\n", "event: ping\ndata: 1 pm\n\n", LO, DONE), {}, id="heartbeats"),
        pytest.param(streaming(OS, LO, DONE, LO, then="hang"), {}, id="stops-at-done"),
        pytest.param(streaming(OS, LO, "data:[DONE]"), {}, id="no-last-blank-line"),
        pytest.param(streaming(OS, LO, "event: end\n\n"), {"stream_end": "end"}, id="named-end"),
        pytest.param(streaming(OS, LO), {"stream_end": ""}, id="no-end-marker"),
        pytest.param(streaming(OS, LO, {"type": "end"}), {"stream_end": "end"}, id="typed-end"),
        pytest.param(lines(OS, LO), {"stream_end": ""}, id="json-lines"),
        pytest.param(lines(OS | {"done": False}, LO | {"done": True}), {"stream_end": "done"}, id="ollama"),
        pytest.param(
            streaming({"choices": []}, delta(content="Os"), delta(content="lo"), DONE), CHAT, id="chat"
        ),
        pytest.param(streaming(delta(content="Oslo"), delta("stop")), CHAT, id="chat-finish-reason"),
    ],
)
async def test_events_are_joined(target_on, app, settings):
    answer = await (await target_on(app, **settings)).ask(ROW)
    assert (answer.text, answer.error) == ("Oslo", "")


@pytest.mark.parametrize(
    ("app", "settings", "error"),
    [
        (streaming(OS), {}, "cut off before [DONE]"),
        (streaming(OS, then="drop"), {"stream_end": ""}, "cut off"),
        (streaming(OS, then="hang"), {"timeout": 0.05}, "timeout"),
        (streaming(delta(content="Os")), CHAT, "cut off before [DONE]"),
        (streaming(OS, {"error": "boom"}, DONE), {}, "boom"),
        (streaming(OS, "event: error\ndata: boom\n\n", DONE), {}, "boom"),
        (streaming(OS, "data: {broken\n\n", DONE), {}, "not JSON"),
        (streaming(OS, {"type": "end"}), {}, 'last event: {"type": "end"}'),
        (lines(OS | {"done": False}, LO | {"done": False}), {"stream_end": "done"}, "cut off before done"),
        (lines(OS, {"error": "boom"}), {"stream_end": ""}, "boom"),
        (sending(b'{"answer": "Os"}\n{"answer": "l'), {"stream_end": ""}, "not JSON"),
        (streaming(DONE), {}, "nothing at answer_path"),
    ],
)
async def test_a_broken_stream_is_a_failed_call(target_on, app, settings, error):
    answer = await (await target_on(app, **settings)).ask(ROW)
    assert error in answer.error
    assert answer.text == ""


@pytest.mark.parametrize(
    ("body", "path", "text", "error"),
    [
        pytest.param("Zürich,\nI think".encode(), "$", "Zürich,\nI think", "", id="text"),
        pytest.param(b"1.10", "$", "1.10", "", id="number-as-written"),
        pytest.param(b'"Z\\u00fcrich"', "$", "Zürich", "", id="json-string"),
        pytest.param(b"Z\xfcrich", "$", "", "not UTF-8", id="other-encoding"),
        pytest.param(b"Oslo", "$.answer", "", "set answer_path to $", id="says-how"),
    ],
)
async def test_the_whole_reply_can_be_the_answer(target_on, body, path, text, error):
    answer = await (await target_on(sending(body), answer_path=path)).ask(ROW)
    assert (answer.text, bool(answer.error)) == (text, bool(error))
    assert error in answer.error


def test_the_number_of_events_is_bounded(monkeypatch):
    monkeypatch.setattr("evals_server.core.limits.STREAM_EVENTS", 3)
    with pytest.raises(CallFailed, match="more than 3 events"):
        EventStream().feed(b"data: {}\n\n" * 4)


async def test_passages_and_split_characters(target_on):
    sources = {"sources": [{"text": "a"}]}
    app = streaming({"answer": "\ud83d", **sources}, {"answer": "\ude00", **sources}, DONE)
    answer = await (await target_on(app, type="seagit-rag")).ask(ROW)
    assert (answer.text, answer.contexts) == ("😀", ("a",))


@pytest.mark.parametrize(
    "parts",
    [
        pytest.param(
            [(0, "a", "find", '{"q"'), (0, "a", "find", ":1}"), (1, "b", "go", "")], id="repeated-name"
        ),
        pytest.param([(0, None, "find", '{"q"'), (0, None, "find", ":1}"), (0, None, "go", "")], id="no-ids"),
        pytest.param([(None, "a", "find", '{"q":1}'), (None, "b", "go", "")], id="no-index"),
        pytest.param([(0, "b", "go", ""), (0, "a", "find", '{"q":1}')], id="one-index-and-no-arguments"),
        pytest.param(
            [(0, "a", "find", "{}"), (0, "x", None, '{"q":1}'), (1, "a", "go", "{}")], id="placeholder"
        ),
        pytest.param([(0, "a", "fi", ""), (1, "b", "go", ""), (0, None, "nd", '{"q":1}')], id="interleaved"),
    ],
)
async def test_tool_calls_are_joined_however_a_server_chunks_them(target_on, parts):
    events = [
        delta(tool_calls=[{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}])
        for index, id, name, arguments in parts
    ]

    answer = await (await target_on(streaming(*events, DONE), **CHAT)).ask(ROW)

    assert sorted(answer.tool_calls, key=str) == [ToolCall("find", '{"q":1}'), ToolCall("go", "{}")]


@pytest.mark.parametrize(
    "calls",
    [
        pytest.param([{"name": "find", "parameters": {"q": 1}}], id="under-parameters"),
        pytest.param(
            [
                {"index": 0, "function": {"name": "find", "arguments": '{"q"'}},
                {"index": 0, "function": {"arguments": ": 1}"}},
            ],
            id="in-pieces",
        ),
    ],
)
async def test_an_apps_own_stream_gives_whole_tool_calls(target_on, calls):
    app = streaming(*({"call": call} for call in calls), DONE)

    answer = await (await target_on(app, type="http-json", tool_calls_path="$.call")).ask(ROW)

    assert answer.tool_calls == (ToolCall("find", '{"q": 1}'),)


@pytest.mark.parametrize("second_index", [1, 0])
async def test_tool_calls_are_put_together(target_on, second_index):
    def part(index, **function):
        return delta(tool_calls=[{"index": index, "function": function}])

    parts = [
        part(0, name="find"),
        part(0, arguments='{"q"'),
        part(0, arguments=":1}"),
        part(second_index, name="go"),
    ]
    app = streaming(*parts, {"choices": [], "usage": {"prompt_tokens": 7}}, DONE)
    answer = await (await target_on(app, **CHAT)).ask(ROW)
    assert (answer.tool_calls, answer.input_tokens) == (
        (ToolCall("find", '{"q":1}'), ToolCall("go", "{}")),
        7,
    )


@given(st.lists(st.text(), max_size=4), st.sampled_from(["\n", "\r\n", "\r"]), st.integers(1, 9))
def test_chunk_boundaries_and_line_ends_change_nothing(texts, newline, size):
    lines = [f'data: {{"a":\ndata: {json.dumps(text, ensure_ascii=False)}}}\n\n' for text in texts]
    data = ("\ufeff" + "".join(lines) + DONE).replace("\n", newline).encode()
    stream = EventStream()
    for start in range(0, len(data), size):
        stream.feed(data[start : start + size])
    assert (stream.events, stream.done) == ([{"a": text} for text in texts], True)


@given(
    st.lists(
        st.sampled_from([b"data:", b"event:", b"\n", b"\r", b"{", b"}", b"[DONE]"]) | st.binary(min_size=1)
    )
)
def test_any_bytes_give_events_or_a_failed_call(chunks):
    stream = EventStream()
    with suppress(CallFailed):
        for chunk in chunks:
            stream.feed(chunk)
        stream.close()
    assert len(stream.events) <= b"".join(chunks).count(b"data")


KEYS = ["content", "tool_calls", "function", "name", "arguments", "text", "index", "answer", "prompt_tokens"]
VALUES = st.recursive(
    st.sampled_from([None, True, 0, -1, 1e999, 10**30, "", "a", "\ud800", "<think>"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=3),
    max_leaves=6,
)
DIALECTS = [
    Chat(ChatSettings(url="http://app", model="m")),
    HttpJson(HttpJsonSettings(url="http://app", answer_path="$.usage", tool_calls_path="$.usage.tool_calls")),
]


@given(VALUES, st.sampled_from(DIALECTS), st.booleans())
def test_any_json_gives_storable_text_or_a_failed_call(value, dialect, streamed):
    choice = {"message": value, "delta": value}
    body, stream = json.dumps({"choices": [choice], "usage": value}).encode(), EventStream()
    stream.feed(b"data: " + body + b"\n\n" + DONE.encode())
    try:
        content = dialect.read(Reply(body, stream if streamed else None, 1))
        texts = [content.text, *(call.name + call.arguments for call in content.tool_calls)]
    except CallFailed as failure:
        texts = [str(failure)]
    assert "".join(texts).encode().decode() == "".join(texts)
