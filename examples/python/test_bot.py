"""Gates a function in pytest. Run it with `pytest` in this folder."""

from pathlib import Path

from bot import new_answer, old_answer

from evals_server import gate, run

QUESTIONS = Path(__file__).with_name("questions.csv")


def is_short(answer):
    return len(answer) <= 100


def test_the_new_version_is_no_worse():
    limits = {"answer_match": {"tolerance": 0.05}}

    result = gate(new_answer, old_answer, rows=QUESTIONS, scorers=["answer_match"], thresholds=limits)

    result.assert_passed()


def test_answers_are_short():
    run(new_answer, rows=QUESTIONS, scorers=[is_short], thresholds={"is_short": {"min": 1}}).assert_passed()
