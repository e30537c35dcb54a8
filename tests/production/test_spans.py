import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evals_server.core.rows import Message, ToolCall
from evals_server.integrations.spans import QUESTION_CHARS, UnreadableTrace, read_exchange


def span(inputs, outputs, kind="CHAIN", **fields):
    values = {"spanType": kind, "spanInputs": inputs, "spanOutputs": outputs}
    return {"attributes": {f"mlflow.{k}": json.dumps(v) for k, v in values.items() if v is not None}} | fields


def said(role, content):
    return {"role": role, "content": content}


@pytest.mark.parametrize(
    "inputs",
    [
        pytest.param("Why?", id="bare-text"),
        pytest.param({"session": "s1", "question": "Why?"}, id="a-usual-name"),
        pytest.param({"self": "<Bot>", "frage": "Why?", "k": 3}, id="the-only-text"),
        pytest.param({"request": {"user": "u1", "query": "Why?"}}, id="in-a-request-object"),
        pytest.param({"messages": [said("system", "Be brief."), said("user", "Why?")]}, id="openai"),
        pytest.param({"messages": [said("user", [{"type": "text", "text": "Why?"}])]}, id="content-parts"),
        pytest.param({"messages": [said("user", "Why?"), said("tool", "42")]}, id="after-a-tool"),
        pytest.param({"contents": [{"role": "user", "parts": [{"text": "Why?"}]}]}, id="gemini"),
        pytest.param([[{"type": "human", "content": "Why?"}]], id="langchain"),
        pytest.param({"messages": [["user", "Why?"]]}, id="langgraph"),
    ],
)
def test_finds_the_question(inputs):
    exchange = read_exchange([span(inputs, "So.")])

    assert (exchange.question, exchange.messages) == ("Why?", ())


@pytest.mark.parametrize(
    ("outputs", "answer"),
    [
        pytest.param({"answer": "So.", "sources": ["a"]}, "So.", id="a-usual-name"),
        pytest.param({"choices": [{"message": said("assistant", t)} for t in "AB"]}, "A", id="first-choice"),
        pytest.param([{"choices": [{"delta": {"content": t}}]} for t in "So."], "So.", id="streamed"),
        pytest.param({"content": [{"type": "thinking", "text": "Hm"}, {"text": "So."}]}, "So.", id="thought"),
        pytest.param({"messages": [said("user", "Why?"), said("ai", "So.")]}, "So.", id="a-graph's-state"),
        pytest.param({"city": "Tromsø"}, '{"city": "Tromsø"}', id="data-is-its-json"),
        pytest.param("", "", id="empty"),
    ],
)
def test_finds_the_answer(outputs, answer):
    assert read_exchange([span("Why?", outputs)]).answer == answer


def test_passages_and_tool_calls_come_from_inner_spans():
    exchange = read_exchange(
        [
            span("q", [{"page_content": "One"}, {"content": "Two"}], "RETRIEVER", parent_span_id="1"),
            span("q", {"documents": [{"text": "Three"}, "One"]}, "RETRIEVER", parent_span_id="1"),
            span({"city": "Oslo"}, "Rain", "TOOL", parent_span_id="1", name="weather"),
            span("Why?", "So."),
        ]
    )

    assert exchange.passages == ("One", "Two", "Three")
    assert exchange.tool_calls == (ToolCall("weather", '{"city": "Oslo"}'),)


def test_a_long_conversation_keeps_its_end():
    turns = [said("user", "x" * QUESTION_CHARS), said("assistant", "At 9."), said("user", "And Sundays?")]

    exchange = read_exchange([span({"messages": turns}, "At 10.")])

    assert exchange.messages == (Message("assistant", "At 9."), Message("user", "And Sundays?"))


@pytest.mark.parametrize(
    ("spans", "why"),
    [
        pytest.param([span("q", "a", parent_span_id="1")], "no root span", id="no-root"),
        pytest.param([span({"a": "s1", "b": "Why?"}, "So.")], "shows no question", id="never-a-guess"),
        pytest.param([span("Why?", None)], "no outputs", id="no-answer"),
        pytest.param([span("x" * (QUESTION_CHARS + 1), "a")], "over the limit", id="too-long"),
    ],
)
def test_an_unreadable_trace_says_why(spans, why):
    with pytest.raises(UnreadableTrace, match=why):
        read_exchange(spans)


KEYS = st.sampled_from(["messages", "role", "type", "content", "question", "choices", "text", "documents"])
DATA = st.recursive(
    st.none() | st.integers() | st.sampled_from(["user", "assistant", "", "\ud800"]) | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=8,
)


@given(DATA, DATA)
def test_any_trace_gives_text_that_can_be_stored_or_is_unreadable(inputs, outputs):
    try:
        exchange = read_exchange([span(inputs, outputs), span(0, outputs, "RETRIEVER", parent_span_id="1")])
    except UnreadableTrace:
        return
    assert exchange.question.strip()
    assert "".join([exchange.question, exchange.answer, *exchange.passages]).encode()
