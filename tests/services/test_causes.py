"""Why questions were lost."""

import pytest

from benchmarks.causes import FAULTS, causes_found
from evals_api.v1 import results_pb2 as pb
from evals_api.v1.rows_pb2 import RowResult
from evals_server.core.rows import Row, ToolCall
from evals_server.verdict.causes import cause_of
from tests.support.gates import quiz_suite

RIGHT = "Refunds take 14 days. Ask at any desk."
OTHER = "Helmets are not included. Lost keys are kept for 14 days."
MAIN = {"answer": "Refunds take 14 days.", "contexts": [RIGHT]}


def calls(*names):
    return {"tool_calls": [{"name": name} for name in names]}


@pytest.mark.parametrize(
    ("candidate", "main", "row", "cause"),
    [
        pytest.param({"error": "HTTP 500"}, {}, {}, "CALL_FAILED", id="failed"),
        pytest.param({"answer": "Well, it", "cut": True}, {}, {}, "CUT_OR_EMPTY", id="limit-on-tokens"),
        pytest.param({"answer": " "}, {}, {}, "CUT_OR_EMPTY", id="empty"),
        pytest.param(
            {"answer": "<think>Hm</think>", "contexts": [RIGHT]}, {}, {}, "CUT_OR_EMPTY", id="thoughts"
        ),
        pytest.param(
            {"answer": "Refunds take", "contexts": [RIGHT]}, {}, {}, "CUT_OR_EMPTY", id="breaks-off"
        ),
        pytest.param({"answer": "Sorry, I can’t help with that."}, {}, {}, "REFUSED", id="before-retrieval"),
        pytest.param(
            {"answer": "I don't know.", "contexts": [RIGHT]}, {}, {}, "REFUSED", id="with-the-passage"
        ),
        pytest.param(
            {"answer": "I don't know.", "contexts": ["No."]}, {}, {}, "PASSAGE_MISSED", id="without-it"
        ),
        pytest.param({"answer": "I could not find that."}, {}, {}, "PASSAGE_MISSED", id="nothing-retrieved"),
        pytest.param(
            {"answer": "No.", "contexts": [OTHER]}, {}, {}, "PASSAGE_MISSED", id="same-figure-elsewhere"
        ),
        pytest.param(
            {"answer": "A week.", "contexts": [OTHER, RIGHT]}, {}, {}, "PASSAGES_RIGHT", id="misread"
        ),
        pytest.param(
            {"answer": "You can't get one.", "contexts": [RIGHT]},
            {},
            {},
            "PASSAGES_RIGHT",
            id="no-is-no-refusal",
        ),
        pytest.param(
            {"answer": "No.", "contexts": [OTHER]},
            {},
            {"expected": ("two weeks",)},
            "PASSAGE_MISSED",
            id="expected-in-other-words",
        ),
        pytest.param(
            {"answer": "No.", "contexts": [RIGHT]},
            {"contexts": [RIGHT, OTHER]},
            {"contexts": (RIGHT, OTHER)},
            "PASSAGE_MISSED",
            id="one-of-two-references",
        ),
        pytest.param({"answer": "No."} | calls("web"), calls("policy"), {}, "OTHER_TOOL", id="other-tool"),
        pytest.param({"answer": "No."}, calls("policy"), {}, "OTHER_TOOL", id="no-tool"),
        pytest.param(
            {"answer": "No.", "contexts": [RIGHT]} | calls("policy"),
            calls("web"),
            {"expected_tool_calls": (ToolCall("policy"),)},
            "PASSAGES_RIGHT",
            id="the-expected-tool",
        ),
        pytest.param({"answer": "A week."}, {"contexts": []}, {}, "OTHER", id="an-app-without-passages"),
    ],
)
def test_the_cause_of_a_lost_question(candidate, main, row, cause):
    asked = Row(**{"id": "refund", "input": "How long do refunds take?", "expected": ("14 days",)} | row)

    found = cause_of(asked, RowResult(**candidate), RowResult(input=asked.input, **MAIN | main))

    assert pb.Cause.Name(found) == f"CAUSE_{cause}"


@pytest.mark.slow
async def test_faults_planted_in_the_demo_get_their_causes(tmp_path):
    right = lost = 0
    for fault in FAULTS.values():
        found = await causes_found(tmp_path, fault)
        right, lost = right + found[fault.cause], lost + found.total()

    assert lost > 200
    assert right / lost >= 0.95


@pytest.mark.slow
async def test_one_line_counts_every_lost_question(evals, suite_source, quiz_url, tmp_path):
    source = await suite_source(quiz_suite(await quiz_url(), 30, rounds=1))
    candidate = await quiz_url(wrong=range(25), broken=[25, 26])

    printed = await evals("gate", *source, "--candidate", candidate, "--markdown", "summary.md")
    gate = (await evals("runs", "show", "latest", *source, "--json")).json

    line = "the answer was worse (25); the call failed (2)"
    assert line in printed.out
    assert f"- Causes: {line}" in (tmp_path / "summary.md").read_text()
    assert line in [fact["text"] for part in gate["wording"]["sections"] for fact in part["lines"]]
    assert gate["comparison"]["causes"] == [
        {"cause": "CAUSE_OTHER", "count": 25},
        {"cause": "CAUSE_CALL_FAILED", "count": 2},
    ]
