import json
import subprocess
import sys

import pytest

from tests.support.gates import quiz_suite

pytestmark = pytest.mark.slow


@pytest.fixture
def evals(tmp_path, monkeypatch):
    monkeypatch.delenv("CI", raising=False)
    (tmp_path / "suites.yaml").write_text(quiz_suite("http://127.0.0.1:9"))

    def run(*arguments, code=0):
        command = [sys.executable, "-m", "evals_server.cli", *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == code, done.stderr
        return done.stdout + (done.stderr if code else "")

    return run


def test_an_answer_is_rated_listed_and_accepted(evals, monkeypatch):
    rate = [
        "review",
        "feedback",
        "suites.yaml",
        "c1",
        "--value=2",
        "--scale=five",
        "--input=I am Ann\x1b[2J?",
    ]
    assert "in the review queue" in evals(*rate)

    assert "Ann" not in evals("review", "list")
    shown = evals("review", "list", "--show-personal")
    assert "I am Ann" in shown
    assert "\x1b" not in shown
    assert "Accepted c1" in evals("review", "accept", "suites.yaml", "c1", "--expected=Yes", "--input=Who?")
    assert "already accepted" in evals("review", "dismiss", "c1", code=2)

    row = json.loads(evals("dataset", "show", "quiz/reviewed.jsonl"))
    assert (row["input"], row["expected"]) == ("Who?", "Yes")
    monkeypatch.setenv("CI", "true")
    assert "Who?" not in evals("dataset", "show", "quiz/reviewed.jsonl", code=2)
    assert "open again" in evals("review", "reopen", "c1")
    assert "1 open item" in evals("review", "list")


def test_a_table_is_appended_without_its_repeats(evals, tmp_path):
    (tmp_path / "rows.csv").write_text("question,expected\nWhy?,007\n")
    append = ["dataset", "append", "mine.jsonl", "--file=rows.csv"]

    assert evals(*append) == "Added 1 row to mine.jsonl.\n"
    assert evals(*append) == "Added 0 rows to mine.jsonl and skipped 1 repeat.\n"


def test_a_starter_dataset_has_distinct_real_questions(evals, experiment, tmp_path):
    follow_up = {"messages": [["user", "When?"], ["assistant", "At 9."], ["user", "And Sundays?"]]}
    asked = ["Où est-ce?", " où  EST-CE ", "q1", follow_up, {"a": "x", "b": "y"}, "How much?"]
    experiment.add_many([(question, "So.") for question in asked])
    command = ["dataset", "from-traces", "suites.yaml", f"--experiment={experiment.name}"]

    assert "Wrote 2 distinct questions from 6 traces (1 unreadable)" in evals(*command)

    rows = [json.loads(line) for line in (tmp_path / "golden.jsonl").read_text("utf-8").splitlines()]
    assert [(row["input"], row["expected"]) for row in rows] == [("Où est-ce?", ""), ("How much?", "")]
    assert "never overwritten" in evals(*command, code=2)
