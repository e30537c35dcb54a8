"""The words that the server sends, and that every surface shows."""

import pytest

from evals_api.v1 import results_pb2 as pb
from evals_server.reporters.privacy import public_subject
from evals_server.reporters.row_wording import change_details
from evals_server.reporters.wire_wording import word_subject


def worded(**comparison):
    evaluation = pb.Evaluation(baseline={"id": "run_1"}, comparison=comparison)
    word_subject(evaluation)
    return evaluation


@pytest.mark.parametrize(
    ("metric", "change", "words"),
    [
        pytest.param("errors", 34, ("+34", "worse"), id="a-count-that-rose"),
        pytest.param("errors[area=tax]", -2, ("-2", "better"), id="a-count-that-fell"),
        pytest.param("errors", 0, ("0", "same"), id="a-count-that-stayed"),
        pytest.param("latency_ms.p95", 34, ("+34.0", ""), id="a-percentile-has-no-trend"),
    ],
)
def test_a_change_without_an_interval(metric, change, words):
    figures = {"baseline": 2, "candidate": 2 + change, "change": change, "lower_is_better": True}

    [row] = worded(metrics=[{"metric": metric, "trend": pb.TREND_UNCLEAR, **figures}]).wording.metrics

    assert (row.change, row.trend) == words


def test_a_public_copy_has_no_personal_text_in_its_words():
    lost = {"row_id": "r1", "metric": "judge", "expected": ["Dana"], "reason": "Dana", "personal": True}
    evaluation = worded(lost=[lost])

    public = public_subject(evaluation)

    assert "Dana" in str(evaluation.wording)
    assert public.wording.lost
    assert "Dana" not in str(public)


def test_one_line_of_each_answer_shows_where_they_differ():
    opening = "All rides are covered. " * 15
    change = pb.QuestionChange(baseline_answer=f"{opening}Pay 5.", candidate_answer=f"{opening}Pay 9.")

    details = dict(change_details(change))

    assert details["main"] == "…All rides are covered. Pay 5."
    assert details["candidate"] == "…All rides are covered. Pay 9."
