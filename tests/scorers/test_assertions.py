import json
import re
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evals_api.v1.rows_pb2 import RowResult
from evals_server.core.errors import InvalidInput
from evals_server.core.rows import Answer
from evals_server.datasets.files import parse_dataset
from evals_server.datasets.rows import parse_row, row_from_message, row_to_json, row_to_message
from evals_server.scorers.assertions import TYPES, read_assertions
from evals_server.scorers.catalog import parse_scorer
from tests.support.assertion_cases import BERGEN, OSLO, ROWS, TAGS
from tests.support.judges import ScriptedJudge
from tests.support.scores import outcome, outcomes


def grading_judge():
    return ScriptedJudge(
        lambda call: {"reason": "So.", "score": float(re.search(r"grade (\S+)", call.user)[1])}
    )


async def check(panel, record, answer):
    result = RowResult()
    answer = Answer(answer) if isinstance(answer, str) else Answer("Oslo", **answer)
    await panel.score(parse_row({"input": "Where?", "tags": TAGS} | record), answer, result)
    return outcomes(result)["assert"], result.scores["assert"].reason


@pytest.mark.slow
async def test_each_of_promptfoos_types_passes_and_fails(panel_of):
    # The suite's own assertion brings the judge, and has no say.
    panel = await panel_of(
        {"assert": [{"type": "llm-rubric", "value": "x", "weight": 0}]}, judge=grading_judge()
    )
    plain = await panel_of({"assert": []})

    for record, passing, failing in ROWS:
        used = panel if "llm-rubric" in str(record) else plain
        passed = [answer for answer in passing + failing if (await check(used, record, answer))[0] == 1]
        assert passed == passing, record


@pytest.mark.parametrize(
    ("assertion", "answer", "wanted"),
    [
        pytest.param({"type": "number", "value": 4183}, "It is $4,183.00", 1, id="number"),
        pytest.param({"type": "number", "value": 5}, "It is -5 [5]", 0, id="sign-and-citation"),
        pytest.param({"type": "number", "value": 0.3, "tolerance": 0.1}, "0.4", 1, id="at-the-tolerance"),
        pytest.param({"type": "number", "value": 200, "tolerance": "1%"}, "202.5", 0, id="past-a-share"),
        pytest.param({"type": "number"}, "12.0", 1, id="the-expected-number"),
        pytest.param({"type": "icontains", "value": "{{expected}}"}, "13", 1, id="any-expected"),
        pytest.param({"type": "not-contains", "value": "{{expected}}"}, "13", 0, id="no-expected"),
        pytest.param({"type": "contains", "value": "{{tags.size}}"}, "Oslo", "errored", id="no-such-tag"),
        pytest.param({"type": "contains"}, "120", 0, id="our-contains"),
        pytest.param({"type": "exact_match", "value": "oslo"}, "OSLO", 1, id="scorer-with-a-value"),
        pytest.param({"type": "not-json_match", "value": {"a": 1}}, '{"a": 2}', 1, id="scorer-turned-round"),
        pytest.param({"type": "not-passage_recall"}, "Oslo", "errored", id="a-skip-never-passes"),
        pytest.param({"type": "not-latency", "threshold": 5}, "Oslo", "errored", id="nothing-measured"),
        pytest.param({"type": "not-contains", "value": "x"}, Answer(error="HTTP 500"), 0, id="failed-call"),
    ],
)
async def test_our_own_types(panel_of, assertion, answer, wanted):
    assert await outcome(await panel_of({"assert": [assertion]}), answer, expected=("12", "13")) == wanted


async def test_the_reason_names_each_assertion_that_failed(panel_of):
    panel = await panel_of({"assert": [{"type": "not-contains", "value": "hunter2", "metric": "secrecy"}]})
    record = {"assert": [OSLO, {"type": "word-count", "value": {"max": 1}}, {"type": "cost", "threshold": 1}]}

    value, reason = await check(panel, record, "Oslo hunter2")

    assert value == 0
    assert reason.split("; ")[:2] == [
        'secrecy: not-contains "hunter2" failed',
        'word-count {"max": 1} failed (it has 2)',
    ]
    assert "cost 1 could not be checked" in reason


async def test_a_rows_threshold_does_not_excuse_the_suites_assertions(panel_of):
    record = {"assert": [OSLO], "threshold": 0}

    assert (await check(await panel_of({"assert": [BERGEN]}), record, "Oslo"))[0] == 0


@pytest.mark.parametrize(
    ("assertion", "message"),
    [
        ({"type": "icontans", "value": "a"}, "Did you mean 'icontains'"),
        ({"type": "javascript", "value": "true"}, "is not run"),
        ({"type": "python", "config": {"function": "os:getcwd"}}, "only the operator's"),
        ({"type": "assert-set", "assert": [{"type": "not-python", "value": "1"}]}, "only the operator's"),
        ({"type": "contains", "value": "a", "transform": "output"}, "unknown key 'transform'"),
        ({"type": "contains", "value": "a", "threshold": 1}, "takes no `threshold`"),
        ({"type": "not-contains", "value": ""}, "needs a `value`"),
        ({"type": "contains", "value": None}, "needs a `value`"),
        ({"type": "contains", "value": ["a"]}, "is one text"),
        ({"type": "equals", "value": "file://answer.txt"}, "not read from a file"),
        ({"type": "contains", "value": "{{ city | upper }}"}, "only placeholders"),
        ({"type": "not-contains", "value": "{{city}}"}, "nothing to put in {{city}}"),
        ({"type": "regex", "value": "("}, "not a valid regular expression"),
        ({"type": "latency"}, "needs a `threshold`"),
        ({"type": "number", "value": "five"}, "must hold one number"),
        ({"type": "exact_match"}, "no expected answer"),
        ("contains", "is a mapping"),
    ],
    ids=str,
)
def test_a_faulty_assertion_is_refused_with_its_line(assertion, message):
    lines = [{"input": "a"}, {"input": "b", "assert": [assertion]}]

    with pytest.raises(InvalidInput, match=rf"^rows\.jsonl:2: .*{re.escape(message)}"):
        parse_dataset("\n".join(map(json.dumps, lines)).encode(), "rows.jsonl")


def test_a_row_keeps_its_assertions_in_every_form():
    asserted = '[{"type": "contains-any", "value": [9.90, 7]}, {"type": "word-count", "value": {"max": 5}}]'
    line = f'{{"input": "a", "assert": {asserted}, "threshold": 0.5, "expected_tool_calls": []}}'
    cell = asserted.replace('"', '""')

    [row] = parse_dataset(line.encode(), "rows.jsonl")

    assert '["9.90", 7]' in row.assertions[0]
    assert (row.expects_no_tool_calls, row.tags) == (True, {})
    assert parse_row(row_to_json(row)) == row_from_message(row_to_message(row)) == row
    assert parse_dataset(
        f'input,assert,threshold,expected_tool_calls\na,"{cell}",0.5,[]'.encode(), "a.csv"
    ) == [row]


def test_the_suites_assertions_survive_the_store():
    scorer = parse_scorer({"assert": [OSLO, {"type": "is-json"}, {"type": "contains"}]})

    assert parse_scorer(json.loads(json.dumps(scorer.to_entry()))) == scorer


values = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text('a{}",(5²\r', max_size=6),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["min", "type"]), inner),
    max_leaves=3,
)
keys = st.sampled_from(["value", "threshold", "tolerance", "weight", "config", "assert"])


@given(st.sampled_from(TYPES[:17]), st.dictionaries(keys, values, max_size=2))
def test_any_assertion_is_read_or_refused(kind, rest):
    found = ()
    with suppress(ValueError):
        found = read_assertions({"type": kind} | rest)

    assert read_assertions([json.loads(text) for text in found]) == found
