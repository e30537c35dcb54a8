"""What is read from spans, in each convention."""

import contextlib
import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evals_server.core.errors import InvalidInput
from evals_server.core.rows import Message, ToolCall
from evals_server.integrations import otlp
from evals_server.integrations.spans import UnreadableTrace
from tests.support.otlp import answered, export, retrieved, set_attributes, span

ID = "ab" * 16
HTTP_ROOT = span(ID, {"http.route": "/ask"}, root=True, end=2)


def read(*spans):
    arrivals = otlp.read_export(export(*spans), is_json=False)
    return otlp.read_trace(ID, [arrival.span.encode() for arrival in arrivals if arrival.span])


def said(role, text, *other_parts):
    return {"role": role, "parts": [*other_parts, {"type": "text", "content": text}]}


def chat(question, answer, **times):
    messages = {"gen_ai.input.messages": [said("user", question)]}
    return span(ID, messages | {"gen_ai.output.messages": [said("assistant", answer)]}, **times)


@pytest.mark.parametrize(
    "attributes",
    [
        pytest.param(
            {
                "gen_ai.operation.name": "chat",
                "gen_ai.input.messages": [said("system", "Be brief."), said("user", "Why?")],
                "gen_ai.output.messages": [said("assistant", "42", {"type": "reasoning", "content": "Hm."})],
            },
            id="genai",
        ),
        pytest.param(
            {
                **{"gen_ai.prompt.0.role": "system", "gen_ai.prompt.0.content": "Be brief."},
                **{"gen_ai.prompt.1.role": "user", "gen_ai.prompt.1.content": "Why?"},
                **{"gen_ai.completion.0.role": "assistant", "gen_ai.completion.0.content": "42"},
            },
            id="genai-numbered",
        ),
        pytest.param({"input.value": "Why?", "output.value": "42"}, id="openinference-text"),
        pytest.param(
            {"input.value": {"question": "Why?"}, "output.value": {"answer": "42"}}, id="openinference-json"
        ),
        pytest.param(
            {
                "llm.input_messages.0.message.role": "user",
                "llm.input_messages.0.message.contents.0.message_content.text": "Why?",
                "llm.output_messages.0.message.role": "assistant",
                "llm.output_messages.0.message.content": "42",
            },
            id="openinference-messages",
        ),
        pytest.param(
            {
                "langfuse.observation.input": {"args": ["Why?"], "kwargs": {}},
                "langfuse.observation.output": "42",
            },
            id="langfuse",
        ),
        pytest.param({"mlflow.spanInputs": {"q": "Why?"}, "mlflow.spanOutputs": '"42"'}, id="mlflow"),
    ],
)
def test_the_question_and_the_answer_are_found_under_a_bare_root(attributes):
    info, exchange = read(HTTP_ROOT, span(ID, attributes))

    assert (exchange.question, exchange.answer, exchange.messages) == ("Why?", "42", ())
    assert (info.latency_ms, info.tags["http.route"], info.tags["service.name"]) == (2000, "/ask", "shop")
    assert not any("Why?" in value for value in info.tags.values())


def test_messages_in_events_are_read():
    call = span(ID, {"gen_ai.operation.name": "chat"}, root=True)
    for name, fields in [
        ("gen_ai.user.message", {"content": "Hi"}),
        ("gen_ai.assistant.message", {"content": "Hello"}),
        ("gen_ai.user.message", {"content": [{"text": "Why?"}]}),
        ("gen_ai.choice", {"message": [{"text": "Because."}]}),
    ]:
        set_attributes(call.events.add(name=name), fields)

    _, exchange = read(call)

    assert exchange.messages == (
        Message("user", "Hi"),
        Message("assistant", "Hello"),
        Message("user", "Why?"),
    )
    assert exchange.answer == "Because."


@pytest.mark.parametrize(
    "spans",
    [
        pytest.param(
            [HTTP_ROOT, chat("Rewrite it", "x", end=0.1), chat("Why?", "So.", end=0.2)], id="last-call"
        ),
        pytest.param([answered(ID, "Why?", "So."), chat("Write a title", "x", end=9)], id="root-first"),
        pytest.param(
            [span(ID, {"input.value": "Why?"}, root=True), chat("Context: x. Why?", "So.")], id="streamed"
        ),
        pytest.param(
            [
                chat("Why?", "So."),
                span(ID, {"openinference.span.kind": "GUARDRAIL", "input.value": "So."}, end=9),
            ],
            id="not-a-guardrail",
        ),
    ],
)
def test_the_users_exchange_is_told_from_the_apps_own_steps(spans):
    _, exchange = read(*spans)

    assert (exchange.question, exchange.answer) == ("Why?", "So.")


def test_passages_and_tool_calls_come_from_either_convention():
    tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "clock"}
    _, exchange = read(
        answered(ID),
        retrieved(ID, "One.", "Two."),
        span(
            ID, {"gen_ai.operation.name": "retrieval", "gen_ai.retrieval.documents": [{"content": "Three."}]}
        ),
        span(ID, tool | {"gen_ai.tool.call.arguments": {"zone": "UTC"}}, name="a"),
        span(ID, {"openinference.span.kind": "TOOL", "input.value": {"n": 1}}, name="count"),
    )

    assert sorted(exchange.passages) == ["One.", "Three.", "Two."]
    assert set(exchange.tool_calls) == {ToolCall("clock", '{"zone": "UTC"}'), ToolCall("count", '{"n": 1}')}


def test_an_answer_in_json_that_is_marked_as_text_stays_whole():
    _, exchange = read(
        answered(ID, answer='{"answer": 1, "b": "c"}', tags={"output.mime_type": "text/plain"})
    )

    assert exchange.answer == '{"answer": 1, "b": "c"}'


def test_an_error_after_a_good_call_is_a_failed_answer():
    assert read(span(ID, {}, root=True, failed=True), chat("Why?", "So."))[1].failed


def test_a_trace_without_content_says_what_to_turn_on():
    with pytest.raises(UnreadableTrace, match="capture of message content"):
        read(HTTP_ROOT, span(ID, {"gen_ai.operation.name": "chat"}))


def test_a_body_that_expands_is_cut_just_past_the_limit():
    assert len(otlp.decompress(gzip.compress(bytes(10**6)), "gzip", 1000)) == 1001


JSON_VALUES = st.recursive(
    st.none() | st.integers() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["role", "parts", "content", "messages", "args"]), inner, max_size=3
        )
    ),
    max_leaves=6,
)
KEYS = st.sampled_from(
    ["input.value", "output.value", "gen_ai.input.messages", "gen_ai.prompt.0.role", "gen_ai.operation.name"]
)


@given(st.dictionaries(KEYS, JSON_VALUES), st.binary(max_size=20), st.integers(0, 200), st.booleans())
def test_any_body_is_read_or_refused_in_words(attributes, noise, at, is_json):
    body = export(span(ID, attributes, root=True))
    for candidate, as_json in ((body, False), (body[:at] + noise + body[at:], is_json)):
        with contextlib.suppress(InvalidInput, UnreadableTrace):
            arrivals = otlp.read_export(candidate, is_json=as_json)
            _, exchange = otlp.read_trace(ID, [arrival.span.encode() for arrival in arrivals if arrival.span])
            assert exchange.question.strip()
