import pytest
from aiohttp import web

from evals_server.core.rows import Answer, Message, Row, ToolCall
from evals_server.targets.base import open_target
from evals_server.targets.settings import parse_target
from tests.support.judges import ScriptedJudge, completion
from tests.support.model import MODEL_NAME

ROW = Row("q1", "Capital?")
TURNS = (Message("user", "Hi"), Message("assistant", "Hello"), Message("user", "Capital?"))
CHAT = {"type": "openai-chat", "model": "m"}


def answering(document, received=None):
    async def handle(request):
        if received is not None:
            received.append(await request.json())
        return web.json_response(document)

    return handle


async def test_the_app_gets_exactly_the_question(target_on):
    received, text = [], 'a "b" \\ c\nd {{id}} 😀'
    target = await target_on(answering({"answer": "x"}, received), request='{"q":"{{input}}","k":3}')
    await target.ask(Row("q1", text))
    assert received == [{"q": text, "k": 3}]


async def test_a_conversation_reaches_a_json_app(target_on):
    received = []
    request = {"all": "{{messages}}", "earlier": "{{ history }}", "last": ["Q: {{input}}"]}
    target = await target_on(answering({"answer": "x"}, received), request=request)
    await target.ask(Row("q1", "Capital?", messages=TURNS))
    sent = [{"role": turn.role, "content": turn.content} for turn in TURNS]
    assert received == [{"all": sent, "earlier": sent[:2], "last": ["Q: Capital?"]}]


async def test_seagit_rag(target_on):
    received = []
    document = {"answer": "Oslo", "sources": [{"text": "a"}, {"text": None}, {"text": "b"}]}
    answer = await (await target_on(answering(document, received), type="seagit-rag")).ask(ROW)
    assert (received, answer.text, answer.contexts) == ([{"question": "Capital?"}], "Oslo", ("a", "b"))


@pytest.mark.parametrize(
    ("value", "text"),
    [(0, "0"), (False, "false"), ("", ""), ({"a": "é"}, '{"a": "é"}'), ("a\ud800", "a\ufffd")],
)
async def test_any_json_value_is_an_answer(target_on, value, text):
    answer = await (await target_on(answering({"answer": value}))).ask(ROW)
    assert (answer.text, answer.error) == (text, "")


async def test_paths_pick_passages_tool_calls_and_tokens(target_on):
    document = {
        "parts": [{"type": "thought", "text": "hm"}, {"type": "text", "text": "Oslo"}],
        "docs": ["a", "b"],
        "steps": [{"name": "find", "args": {"q": 1}}, {"function": {"name": "go", "arguments": "{}"}}, "end"],
        "usage": {"input_tokens": 1000, "output_tokens": 10},
    }
    target = await target_on(
        answering(document),
        answer_path="$.parts[?@.type == 'text'].text",
        contexts_path="$.docs",
        tool_calls_path="$.steps[*]",
        price={"input": 2, "output": 100},
    )
    answer = await target.ask(ROW)
    assert (answer.text, answer.contexts, answer.cost_usd) == ("Oslo", ("a", "b"), 0.003)
    assert answer.tool_calls == (ToolCall("find", '{"q": 1}'), ToolCall("go", "{}"), ToolCall("end"))


@pytest.mark.parametrize(
    ("path", "called"),
    [
        ("", "/chat/completions"),
        ("/v1/", "/v1/chat/completions"),
        ("/v1/chat/completions", "/v1/chat/completions"),
        ("/openai/deployments/d?api-version=1", "/openai/deployments/d/chat/completions?api-version=1"),
    ],
)
async def test_a_chat_request(target_on, path, called):
    model = ScriptedJudge("Oslo")
    target = await target_on(model.handle, path=path, system="Be brief.", params={"seed": 1}, **CHAT)
    answer = await target.ask(Row("q1", "Capital?", messages=TURNS))
    [call] = model.calls
    assert (call.path, call.body["seed"], call.body["model"]) == (called, 1, "m")
    assert [turn["content"] for turn in call.body["messages"]] == ["Be brief.", "Hi", "Hello", "Capital?"]
    assert (answer.text, answer.input_tokens, answer.output_tokens) == ("Oslo", 100, 10)


@pytest.mark.parametrize(
    ("reply", "text"),
    [
        ({"content": "<think>Bergen?</think>\nOslo"}, "Oslo"),
        ({"content": "Bergen?</think>Oslo"}, "Oslo"),
        ({"content": "Use <think>a</think>."}, "Use <think>a</think>."),
        ({"content": "Oslo", "reasoning_content": "Bergen?"}, "Oslo"),
        ({"content": [{"type": "thinking", "text": "Bergen?"}, {"type": "text", "text": "Oslo"}]}, "Oslo"),
        ({"content": None, "refusal": "No."}, "No."),
        ({"content": None, "tool_calls": [{"function": {"name": "find", "arguments": "{}"}}]}, ""),
        ({"content": "Oslo is", "finish_reason": "length"}, "Oslo is"),
        ({"content": "", "finish_reason": "length"}, None),
        ({"content": "Os", "finish_reason": "content_filter"}, None),
        ({"content": "<think>Oslo"}, None),
        ({"content": None}, None),
    ],
)
async def test_chat_replies(target_on, reply, text):
    answer = await (await target_on(ScriptedJudge(completion(**reply)).handle, **CHAT)).ask(ROW)
    assert (None if answer.error else answer.text) == text


@pytest.mark.parametrize("document", [{"choices": []}, {"choices": None, "error": {"message": "x"}}, [1]])
async def test_a_gateways_200_without_a_completion_is_a_failed_call(target_on, document):
    assert "no chat completion" in (await (await target_on(answering(document), **CHAT)).ask(ROW)).error


async def test_recorded(call_pool):
    row = Row("q1", "Capital?", output="Oslo", contexts=("a",), tool_calls=(ToolCall("find"),))
    with open_target(parse_target({"type": "recorded"}), call_pool) as target:
        assert await target.ask(row) == Answer("Oslo", ("a",), (ToolCall("find"),))


async def test_a_real_model_answers_whole_and_streamed(target_on, model_server):
    for stream in (False, True):
        params = {"temperature": 0, "max_tokens": 16, "stream": stream}
        target = await target_on(
            model_server, type="openai-chat", model=MODEL_NAME, params=params, timeout=200
        )
        answer = await target.ask(Row("q1", "What is the capital of France?"))
        assert "Paris" in answer.text, answer


async def test_the_suites_system_prompt_joins_the_rows_own(target_on):
    model = ScriptedJudge("Oslo")
    target = await target_on(model.handle, system="Be brief.", **CHAT)
    await target.ask(Row("q1", "Capital?", messages=(Message("system", "Be kind."), *TURNS)))
    assert model.calls[0].body["messages"][:2] == [
        {"role": "system", "content": "Be brief.\n\nBe kind."},
        {"role": "user", "content": "Hi"},
    ]
