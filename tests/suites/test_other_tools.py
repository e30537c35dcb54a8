"""Datasets in the shapes that other tools save. tests/compat checks the same against the tools themselves."""

import csv
import io
import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from evals_server.core.errors import InvalidInput
from evals_server.core.rows import ToolCall
from evals_server.datasets.files import parse_dataset
from evals_server.datasets.rows import parse_row, row_from_message, row_to_json, row_to_message
from evals_server.datasets.tables import BracketedCell


def as_lines(record, **options):
    return parse_dataset(json.dumps(record).encode(), "d.jsonl", **options)[0]


def as_table(record, **options):
    table = io.StringIO()
    cells = [json.dumps(cell) if isinstance(cell, dict | list) else cell for cell in record.values()]
    csv.writer(table).writerows([record, cells])
    return parse_dataset(table.getvalue().encode(), "d.csv", **options)[0]


def user(text):
    return {"role": "user", "content": text}


ASKED = {"input": "q", "expected": ("a",)}
SEARCH = (ToolCall("search", '{"q": "x"}'),)
DEEPEVAL = {
    "input": "q",
    "actual_output": "o",
    "expected_output": "a",
    "retrieval_context": "r1|deepeval_source=a.txt,deepeval_context=r2",
    "context": ["c1", "c2"],
    "tools_called": None,
    "expected_tools": [{"name": "search", "reasoning": "r", "inputParameters": {"q": "x"}}],
    "additional_metadata": {"area": "tax"},
}
PASSAGES = {"contexts": ("c1", "c2"), "output_contexts": ("r1", "r2"), "output": "o"}
SHAPES = {
    "deepeval": (DEEPEVAL, ASKED | PASSAGES | {"expected_tool_calls": SEARCH, "tags": {"area": "tax"}}),
    "deepeval-with-no-retrieval": (
        DEEPEVAL | {"retrieval_context": None, "actual_output": None},
        {"contexts": ("c1", "c2"), "output_contexts": None, "output": None},
    ),
    "ragas": (
        {"user_input": "q", "reference": "a", "response": "o"}
        | {"reference_contexts": ["c1", "c2"], "retrieved_contexts": ["r1", "r2"]},
        ASKED | PASSAGES,
    ),
    "ragas-that-retrieved-nothing": (
        {"user_input": "q", "response": "o", "reference_contexts": ["c"], "retrieved_contexts": []},
        {"contexts": ("c",), "output_contexts": ()},
    ),
    "ragas-conversation": (
        {
            "user_input": [{"content": "q", "type": "human"}],
            "reference_tool_calls": [{"name": "search", "args": {"q": "x"}}],
        },
        {"input": "q", "expected_tool_calls": SEARCH},
    ),
    "ragas-0.1": (
        {"question": "q", "contexts": ["c"], "ground_truth": "a", "answer": "o", "metadata": [{"page": 1}]},
        ASKED | {"output": "o", "tags": {"metadata": '[{"page": 1}]'}},
    ),
    "langfuse": (
        {"id": "i", "input": {"question": "q"}, "expectedOutput": {"answer": "a"}, "sourceTraceId": None},
        ASKED | {"id": "i"},
    ),
    "langsmith": ({"inputs": {"question": "q"}, "outputs": {"answer": "a"}, "metadata": {}}, ASKED),
    "langsmith-table": ({"input_question": "q", "output_answer": "a"}, ASKED),
    "langsmith-chat": (
        {
            "inputs": {"messages": [user("q")]},
            "outputs": {"output": {"type": "ai", "data": {"content": "a"}}},
        },
        ASKED,
    ),
    "mlflow": (
        {"inputs": {"question": "q"}, "outputs": "o", "expectations": {"expected_response": "a"}},
        ASKED | {"output": "o"},
    ),
    "braintrust": (
        {"input": {"text": "q", "top_k": 3}, "expected": {"city": "a"}, "tags": ["smoke"]},
        ASKED | {"tags": {"smoke": "true", "top_k": "3"}},
    ),
    "squad": (
        {"context": "c", "question": "q", "answers": {"text": ["a"], "answer_start": [3]}},
        ASKED | {"contexts": ("c",)},
    ),
    "squad-unanswerable": ({"question": "q", "answers": {"text": [], "answer_start": []}}, {"expected": ()}),
    "bfcl": (
        {
            "question": [[user("q")]],
            "function": [{"name": "search"}],
            "ground_truth": [{"search": {"q": ["x"]}}],
        },
        {"input": "q", "expected": (), "expected_tool_calls": SEARCH},
    ),
    "promptfoo": (
        {"text": "q", "__expected1": "icontains:bonjour", "__expected2": "latency(500)"},
        {
            "input": "q",
            "expected": (),
            "assertions": (
                '{"type": "icontains", "value": "bonjour"}',
                '{"threshold": 500.0, "type": "latency"}',
            ),
        },
    ),
    "promptfoo-plain-text": (
        {"question": "q", "__expected": "Note: a"},
        {"expected": ("Note: a",), "assertions": ('{"type": "equals", "value": "Note: a"}',)},
    ),
}


@pytest.mark.parametrize("read", [as_lines, as_table])
@pytest.mark.parametrize("tool", SHAPES)
def test_another_tools_row_loads_unchanged(tool, read):
    record, wanted = SHAPES[tool]

    row = read(record)

    assert {field: getattr(row, field) for field in wanted} == wanted
    assert parse_row(row_to_json(row)) == row_from_message(row_to_message(row)) == row


@pytest.mark.parametrize("read", [as_lines, as_table])
@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ({"question_id": 1, "turns": ["q", "r"], "reference": ["a", "b"]}, [("a",), ("b",)]),
        ({"prompt_id": 1, "prompt": ["q", "r"], "reference": ["a", ""]}, [("a",), ()]),
        ({"id": "bfcl", "question": [[user("q")], [user("r")]]}, [(), ()]),
    ],
)
def test_a_benchmarks_turns_each_keep_their_own_reference(record, expected, read):
    row = read(record)

    assert [turn.get("input") for turn in row_to_json(row)["turns"]] == ["q", "r"]
    assert [turn.expected for turn in row.turns] == expected


def test_langfuses_table_quotes_plain_text():
    row = as_table({"input": '"q"', "expectedOutput": '"a"', "metadata": "null", "sourceTraceId": ""})

    assert (row.input, row.expected, row.tags) == ("q", ("a",), {})


@pytest.mark.parametrize("read", [as_lines, as_table])
@pytest.mark.parametrize("wanted", [{"city": "Oslo"}, {"city": "Oslo", "nights": 2}, {"a": "x", "b": ["y"]}])
def test_an_expected_object_stays_json(read, wanted):
    row = read({"input": "q", "expected": wanted})

    assert (row.expected, row.tags) == ((json.dumps(wanted),), {})


@pytest.mark.parametrize("read", [as_lines, as_table])
@pytest.mark.parametrize("answer", [{"role": "admin"}, {"result": 5}, {"message": "ok"}])
def test_json_that_an_app_may_give_is_not_opened(answer, read):
    assert read({"input": "q", "expected": answer}).expected == (json.dumps(answer),)


@pytest.mark.parametrize("read", [as_lines, as_table])
@pytest.mark.parametrize(
    "record",
    [
        {"input": "q", "expected": {"answer": "yes", "confidence": 0.9}},
        {"inputs": {"question": "q"}, "outputs": {"answer": 42, "explanation": "Six sevens."}},
        {"inputs": {"question": "q"}, "outputs": {"answer": "", "explanation": "Nobody knows."}},
        {"inputs": {"question": "q"}, "outputs": {"toxic": True, "reason": "It is rude."}},
    ],
)
def test_a_text_beside_the_answer_is_never_taken_for_it(record, read):
    with pytest.raises(InvalidInput, match="holds several values"):
        read(record)


def test_a_table_that_only_shares_names_with_our_export_keeps_its_columns():
    row = as_table({"role": "admin", "row_id": 7, "round": 2, "input": "q", "output": "o", "area": "tax"})

    assert (row.output, row.tags["area"]) == ("o", "tax")


@pytest.mark.parametrize(
    "record",
    [
        {"input": "q", "expected_tools": "search, book"},
        {"question": [[user("q")]], "ground_truth": ["search(q='x')", "book()"]},
        {
            "question": [[user("q")]],
            "ground_truth": [{"search": {"by": [{"k": ["v"]}]}}, {"book": {"n": [1, 2]}}],
        },
    ],
)
def test_calls_whose_arguments_cannot_be_compared_keep_their_names(record):
    assert as_table(record).expected_tool_calls == (ToolCall("search"), ToolCall("book"))


@pytest.mark.parametrize("rest", ["input: Where is order #12?", "input: q\n  expected: #1 pick"])
def test_yaml_text_that_a_comment_would_cut_is_refused(rest):
    whole = b'- input: "order #12" # asked often\n- input: |\n    order #12\n'

    assert [row.input.strip() for row in parse_dataset(whole, "d.yaml")] == ["order #12"] * 2
    with pytest.raises(InvalidInput, match="Put the text in quotes"):
        parse_dataset(whole + f"- {rest}\n".encode(), "d.yaml")


def test_tool_parts_of_a_conversation_become_text():
    call = {"id": "1", "function": {"name": "add", "arguments": '{"a": 1}'}}
    openai = [{"role": "assistant", "content": None, "tool_calls": [call]}, {"role": "tool", "content": "2"}]
    anthropic = [
        {"role": "assistant", "content": [{"type": "tool_use", "name": "add", "input": {"a": 1}}]},
        {"role": "user", "content": [{"type": "tool_result", "content": [{"type": "text", "text": "2"}]}]},
    ]

    for turns in (openai, anthropic):
        row = as_lines({"messages": [user("Add."), *turns, user("q")]})

        assert [turn.content for turn in row.messages[1:3]] == ['Tool call: add({"a": 1})', "Tool result: 2"]


@pytest.mark.parametrize("read", [as_lines, as_table])
@pytest.mark.parametrize(
    "record",
    [
        pytest.param({"input": {"lang": "en", "question": "q"}, "expected": "a"}, id="object-of-two-texts"),
        pytest.param({"input": "q", "expected": {"answer": "a", "source": "s"}}, id="answer-with-its-source"),
        pytest.param(
            {"inputs": {"query": "q", "user": "u"}, "outputs": {"answer": "a", "why": "w"}}, id="both"
        ),
        pytest.param({"input_lang": "en", "input_question": "q", "output_answer": "a"}, id="several-inputs"),
        pytest.param({"question": "q", "answer": "a"}, id="right-or-recorded"),
        pytest.param({"Question": "q", "Best Answer": "a", "Correct Answers": "a; b"}, id="truthfulqa"),
        pytest.param({"item": {"id": "7", "problem": "q"}, "gold": {"answers": ["a"]}}, id="nested"),
        pytest.param({"messages": [user("q"), {"role": "assistant", "content": "a"}]}, id="fine-tuning-file"),
        pytest.param({"question": "q", "prompt": "p", "expected": "a"}, id="two-names-for-the-question"),
    ],
)
def test_an_ambiguous_file_prints_columns_that_work_when_pasted(record, read):
    with pytest.raises(InvalidInput) as refusal:
        read(record)

    row = read(record, **yaml.safe_load(str(refusal.value).partition("under `dataset`: ")[2]))

    assert (row.input, row.expected) == ("q", ("a",))


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("gold.spans.text", ("a", "b")),
        ("gold.spans[1].text", ("b",)),
        ("$.gold.spans[*].text", ("a", "b")),
        ("GOLD.spans.0.Text", ("a",)),
        ("gold.spans[0][json]", ('{"text": "a"}',)),
    ],
)
def test_columns_reach_into_nested_data(path, expected):
    record = {"input": "q", "gold": {"spans": [{"text": "a"}, {"text": "b"}], "by": "Ada"}}

    for read in (as_lines, as_table):
        row = read(record, columns={"expected": path})

        assert (row.expected, row.tags) == (expected, {"by": "Ada"})


def test_a_path_that_no_row_has_is_refused():
    with pytest.raises(InvalidInput, match=r"no column 'gold\.txt'"):
        as_lines({"input": "q", "gold": {"text": "a"}}, columns={"expected": "gold.txt"})


@pytest.mark.parametrize(
    "cell",
    [
        """['say \\'no\\' \\'never\\'', 'b']""",
        """["say 'no' 'never'", 'b']""",
        """["say 'no' 'never'"\n 'b']""",
        """[np.str_("say 'no' 'never'"), np.str_('b'), nan]""",
    ],
)
def test_a_list_is_read_in_each_form_that_pandas_writes(cell):
    assert as_table({"input": "q", "contexts": cell}).contexts == ("say 'no' 'never'", "b")


def test_arrays_inside_a_cell_are_read_unless_they_were_cut_short():
    cell = "{'text': array(['a'], dtype=object), 'answer_start': array([5], dtype=int32)}"

    assert as_table({"question": "q", "answers": cell}).expected == ("a",)
    with pytest.raises(InvalidInput, match="cut short"):
        as_table({"input": "q", "contexts": "['a' ... 'z']"})


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("d.json", '{"input": {"0": "q", "1": "r"}, "expected": {"0": "007", "1": 1.10}}'),
        ("d.json", '{"0": {"input": "q", "expected": "007"}, "1": {"input": "r", "expected": 1.10}}'),
        (
            "d.json",
            '{"columns": ["input", "expected"], "index": [0, 1], "data": [["q", "007"], ["r", 1.10]]}',
        ),
        (
            "d.json",
            '{"data": [{"input": "q", "expected": "007"}, {"input": "r", "expected": 1.10}], "meta": {}}',
        ),
        ("d.json", '{"question": ["q", "r"], "ground_truth": ["007", 1.10]}'),
        (
            "d.json",
            '{"version": "2", "data": [{"paragraphs": [{"context": "c", "qas": ['
            '{"question": "q", "answers": [{"text": "007", "answer_start": 0}]},'
            '{"question": "r", "answers": [{"text": "1.10", "answer_start": 0}]}]}]}]}',
        ),
        ("d.yaml", "- {input: q, expected: 007}\n- input: r\n  expected: 1.10\n"),
    ],
)
def test_other_layouts_of_a_table(name, text):
    rows = parse_dataset(text.encode(), name)

    assert [(row.input, *row.expected) for row in rows] == [("q", "007"), ("r", "1.10")]


def test_an_assertion_that_cannot_run_is_refused():
    for cell in ("javascript:output.length > 1", "similar(0.8):hello", "fn:true"):
        with pytest.raises(InvalidInput, match="in 'assert'"):
            as_table({"input": "q", "__expected": cell})


NAMES = sorted(
    {name for record, _ in SHAPES.values() for name in record} | {"vars", "role", "content", "data"}
)
VALUES = st.recursive(
    st.sampled_from([None, "", "q", 1, "user", '{"a": 1}']),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(NAMES), inner, max_size=2),
    max_leaves=4,
)


@given(st.sampled_from(list(SHAPES)), st.dictionaries(st.sampled_from(NAMES), VALUES, max_size=2), st.data())
def test_a_damaged_shape_is_read_or_refused(tool, extra, data):
    record = SHAPES[tool][0] | extra
    record[data.draw(st.sampled_from(list(record)))] = data.draw(VALUES)
    try:
        row = data.draw(st.sampled_from([as_lines, as_table]))(record)
    except InvalidInput:
        return
    assert row_to_message(row).input.strip()


@given(st.lists(st.text(max_size=8), max_size=3))
def test_any_list_of_texts_survives_python_and_numpy(texts):
    for cell in (repr(texts), f"[{' '.join(map(repr, texts))}]"):
        assert BracketedCell(cell).parse() == texts
