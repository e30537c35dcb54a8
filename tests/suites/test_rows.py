import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evals_api.v1 import rows_pb2 as pb
from evals_server.core.rows import Message, ToolCall
from evals_server.datasets.fields import OTHER_NAMES
from evals_server.datasets.rows import content_id, parse_row, row_from_message, row_to_json, row_to_message

TURNS = [
    {"role": "user", "content": "I am Ada."},
    {"role": "assistant", "content": "Hello."},
    {"role": "user", "content": "Who am I?"},
]
FULL = {
    "id": "one",
    "input": TURNS,
    "expected": ["Ada", "Lovelace"],
    "contexts": ["A passage."],
    "tags": {"area": "memory"},
    "output": "",
    "tool_calls": [{"name": "recall", "arguments": "{broken"}],
    "guidelines": ["Be brief."],
    "expected_facts": ["She is Ada."],
    "expected_tool_calls": [{"name": "recall"}],
    "min_score": 0.0,
}


@pytest.mark.parametrize(
    ("record", "field", "value"),
    [
        pytest.param({"expected": ""}, "expected", (), id="blank-is-none"),
        pytest.param({"expected": None}, "expected", (), id="null-is-none"),
        pytest.param({"expected": [" ", None, "a"]}, "expected", ("a",), id="blank-items-are-dropped"),
        pytest.param({"expected": 0}, "expected", ("0",), id="zero-is-a-value"),
        pytest.param({"expected": False}, "expected", ("false",), id="false-is-a-value"),
        pytest.param({"Ground Truth": "a"}, "expected", ("a",), id="other-name-in-any-case"),
        pytest.param({"expected": '["a"]'}, "expected", ('["a"]',), id="json-text-stays-text"),
        pytest.param({"expected": "a\ud800"}, "expected", ("a\ufffd",), id="lone-surrogate"),
        pytest.param({"question_id": 7, "x": None}, "tags", {"question_id": "7"}, id="other-fields-are-tags"),
        pytest.param({"tags.answer": "a"}, "tags", {"answer": "a"}, id="explicit-tag"),
        pytest.param({"tags": ["smoke"]}, "tags", {"smoke": "true"}, id="labels"),
        pytest.param({"more": {"b": 1, "a": [2]}}, "tags", {"more": '{"a": [2], "b": 1}'}, id="nested-tag"),
        pytest.param({"guidelines": "Be brief."}, "guidelines", ("Be brief.",), id="one-guideline"),
        pytest.param({"expectedMinScore": "0.8"}, "min_score", 0.8, id="arks-minimum"),
        pytest.param({"metadata": {"source": "negative_feedback"}}, "personal", True, id="from-feedback"),
        pytest.param({"trace_id": "tr-1"}, "personal", True, id="from-a-trace"),
        pytest.param(
            {
                "expected_tool_calls": [
                    "a",
                    {"type": "function", "function": {"name": "b", "arguments": '{"x":1}'}},
                ]
            },
            "expected_tool_calls",
            (ToolCall("a"), ToolCall("b", '{"x": 1}')),
            id="tool-calls-by-name-and-in-openais-form",
        ),
    ],
)
def test_a_field_is_read(record, field, value):
    assert getattr(parse_row({"input": "q", **record}), field) == value


@pytest.mark.parametrize(
    ("record", "message"),
    [
        pytest.param({"expcted": "x"}, "'expcted'. Did you mean 'expected'", id="near-miss"),
        pytest.param({"expected_result": "x"}, "Did you mean 'expected'", id="would-be-a-lost-tag"),
        pytest.param({"answer": "x"}, "right answer or a recorded one", id="ambiguous"),
        pytest.param({"question": "x"}, "both mean 'input'", id="two-names-for-one-field"),
        pytest.param({"input": " "}, "is blank", id="blank-input"),
        pytest.param({"input": {"q": "x"}}, "must be text", id="mapping-input"),
        pytest.param({"input": TURNS[:2]}, "must end with", id="conversation-without-a-question"),
        pytest.param({"input": [{"role": "robot", "content": "x"}]}, "'role' must be", id="unknown-role"),
        pytest.param({"min_score": 80}, "from 0 to 1", id="minimum-out-of-range"),
        pytest.param({"min_score": "nan"}, "from 0 to 1", id="minimum-not-a-number"),
        pytest.param({"id": "a\x1b[2J"}, "printable", id="escape-in-id"),
        pytest.param({"expected_tool_calls": [{"name": "a", "args": {}}]}, "not 'args'", id="lost-arguments"),
    ],
)
def test_a_row_is_refused(record, message):
    with pytest.raises(ValueError, match=message):
        parse_row({"input": "q", **record})


def test_a_conversation_asks_its_last_message():
    row = parse_row({"messages": TURNS})

    assert row.input == "Who am I?"
    assert row.messages[0] == Message("user", "I am Ada.")
    assert parse_row({"input": TURNS[2:]}) == parse_row({"input": "Who am I?"})


def test_a_derived_id_never_changes():
    row = parse_row({"input": "a", "expected": "b"})

    assert row.id == content_id(row) == "318d0b67280d"


def test_every_field_survives_a_line_and_a_message():
    row = parse_row(FULL)

    assert row_to_json(row) == FULL
    assert row_from_message(row_to_message(row)) == row


def test_a_message_with_two_different_questions_is_refused():
    with pytest.raises(ValueError, match="differs"):
        row_from_message(pb.Row(input="a", messages=[pb.ChatMessage(role="user", content="b")]))


KEYS = st.sampled_from([*OTHER_NAMES, "role", "content", "name", "arguments", "function", "text", "area"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8) | st.just("user"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)


@given(st.dictionaries(KEYS, VALUES, max_size=3))
def test_any_record_is_refused_or_survives_being_written(record):
    try:
        row = parse_row({"input": "q", **record})
    except ValueError:
        return

    assert parse_row(json.loads(json.dumps(row_to_json(row), allow_nan=False))) == row
    assert row_from_message(row_to_message(row)) == row
