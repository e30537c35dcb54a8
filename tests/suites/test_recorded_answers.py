"""Reading a file of recorded answers, and matching it with rows."""

import csv
import json
import random

import pytest

from evals_api.v1.rows_pb2 import RowResult
from evals_server.core.errors import InvalidInput
from evals_server.core.rows import Message, Row
from evals_server.datasets.answers import read_answers
from evals_server.engine.recorded import match_answers

NAMES = [
    "id",
    "row_id",
    "input",
    "question",
    "output",
    "answer",
    "contexts",
    "tool_calls",
    "error",
    "latency_ms",
]
NAMES += ["role", "round", "scores", "messages"]
VALUES = [
    None,
    "",
    " ",
    "q",
    "'=1",
    "[",
    "\ud800",
    0,
    -1,
    1e999,
    True,
    [],
    ["a"],
    [{}],
    {},
    {"a": {"value": "x"}},
]


def test_any_record_is_read_or_refused_with_its_line(tmp_path):
    chance, path, read = random.Random(1), tmp_path / "answers.jsonl", 0
    for _ in range(400):
        record = {
            name: chance.choice(VALUES) for name in chance.sample(NAMES, chance.choice([2, 4, len(NAMES)]))
        }
        path.write_text(json.dumps({"input": "q", "answer": "a"} | record))
        try:
            read += len(read_answers(path).answers)
        except InvalidInput as error:
            assert str(error).startswith(f"{path}:")  # noqa: PT017

    assert read > 40


def test_an_exported_table_gives_back_text_that_looks_like_a_formula(tmp_path):
    with (path := tmp_path / "answers.csv").open("w", newline="", encoding="utf-8-sig") as file:
        header = ["role", "row_id", "round", "input", "answer", "contexts", "error"]
        csv.writer(file).writerows([header, ["adhoc", "r1", 1, "'=2+2", "'-4", "One.\n\nTwo.", ""]])

    [answer] = read_answers(path).answers

    assert (answer.input, answer.answer, answer.contexts) == ("=2+2", "-4", ["One.", "Two."])


def test_both_sides_of_a_gate_in_one_file_are_refused(tmp_path):
    record = {"row_id": "r1", "round": 1, "answer": "a", "error": ""}
    (path := tmp_path / "gate.json").write_text(json.dumps([record | {"role": role} for role in "ab"]))

    with pytest.raises(InvalidInput, match="both sides of a gate"):
        read_answers(path)


CHAT = (Message("user", "Hello"), Message("assistant", "Hi"), Message("user", "q"))


@pytest.mark.parametrize(
    ("rows", "given", "expected"),
    [
        pytest.param([Row("a", "q")], [("old", "q", "1"), ("old", "q", "2")], [["1", "2"]], id="a-new-id"),
        pytest.param(
            [Row("a", "q"), Row("b", "r")], [("a", "r", "1")], [[], ["1"]], id="the-question-decides"
        ),
        pytest.param(
            [Row("a", "q"), Row("b", "q")], [("", "q", "1"), ("", "q", "2")], [["1"], ["2"]], id="twins"
        ),
        pytest.param(
            [Row("a", "q"), Row("b", "q")], [("a", "q", "1")], [["1"], []], id="not-its-twins-answer"
        ),
        pytest.param(
            [Row("a", "q", messages=CHAT), Row("b", "q")], [("", "q", "1")], [[], ["1"]], id="a-chat"
        ),
    ],
)
def test_an_answer_goes_to_the_row_that_asks_its_question(rows, given, expected):
    results = [RowResult(row_id=row_id, input=asked, answer=text) for row_id, asked, text in given]

    recording = match_answers(rows, results, "the file")

    assert [[answer.text for answer in answers] for answers in recording.answers] == expected


@pytest.mark.parametrize(
    "stored", [{"answer": "The key is [redacted]."}, {"answer": "Long…", "shortened": True}]
)
def test_an_answer_that_was_changed_in_the_store_counts_as_missing(stored):
    [[answer]] = match_answers([Row("a", "q")], [RowResult(row_id="a", **stored)], "the run").answers

    assert "cannot be scored" in answer.interrupted
