import math

import pytest

from evals_api.v1.review_pb2 import FEEDBACK_SCALE_FIVE as FIVE
from evals_api.v1.review_pb2 import FEEDBACK_SCALE_THUMBS as THUMBS
from evals_api.v1.review_pb2 import FEEDBACK_SCALE_UNIT as UNIT
from evals_server.core.errors import InvalidInput
from evals_server.integrations.mlflow.traces import Trace
from evals_server.production.feedback import complaint, is_negative


@pytest.mark.parametrize(
    ("scale", "negative", "positive"),
    [
        pytest.param(UNIT, [0, 0.59], [0.6, 1], id="under-0.6-of-1"),
        pytest.param(FIVE, [1, 2.9], [3, 5], id="under-3-of-5"),
        pytest.param(THUMBS, [0, -1], [1], id="thumbs-down"),
    ],
)
def test_what_is_negative(scale, negative, positive):
    assert [value for value in negative + positive if is_negative(value, scale)] == negative


@pytest.mark.parametrize(
    ("value", "scale"), [(2, UNIT), (-1, UNIT), (math.nan, UNIT), (0, FIVE), (6, FIVE), (0.5, THUMBS), (1, 9)]
)
def test_a_value_off_its_scale_is_refused(value, scale):
    with pytest.raises(InvalidInput, match="not on its scale"):
        is_negative(value, scale)


def rating(value, kind="HUMAN", source="ann", name="helpful", **more):
    origin = {"source_type": kind, "source_id": source}
    return {"assessment_name": name, "source": origin, "feedback": {"value": value}} | more


def rated(*assessments):
    return Trace("tr-1", "1", 0, 1.0, "OK", {}, {}, list(assessments))


@pytest.mark.parametrize(
    ("assessment", "down"),
    [
        pytest.param(rating(False), True, id="false"),
        pytest.param(rating(True), False, id="true"),
        pytest.param(rating("Thumbs down"), True, id="words"),
        pytest.param(rating("yes"), False, id="other-words"),
        pytest.param(rating(0.5), True, id="half-of-one"),
        pytest.param(rating(1), False, id="a-bare-one-is-a-thumbs-up"),
        pytest.param(rating(1, metadata={"scale": "five"}), True, id="one-star"),
        pytest.param(rating(2), True, id="two-stars"),
        pytest.param(rating("4"), False, id="four-stars-as-text"),
        pytest.param(rating(40), False, id="on-no-known-scale"),
        pytest.param(rating("NaN"), False, id="not-a-number"),
        pytest.param(rating({"tone": False}), False, id="structured"),
        pytest.param(rating(False, valid=False), False, id="overridden"),
        pytest.param(rating(False, "LLM_JUDGE"), False, id="a-judge-is-no-user"),
        pytest.param(rating(False, source="evals/rating_1"), False, id="our-own-copy"),
        pytest.param(rating(False, "CODE", "default", "user_feedback"), True, id="log-feedback-by-default"),
        pytest.param(rating(False, "CODE", "default", "has_citation"), False, id="a-check-in-code"),
        pytest.param({"source": {"source_type": "HUMAN"}, "expectation": {"value": 0}}, False, id="expected"),
    ],
)
def test_which_feedback_in_mlflow_is_a_complaint(assessment, down):
    assert (complaint(rated(assessment)) is not None) == down


def test_a_complaint_holds_the_comments_of_those_who_disliked_the_answer():
    trace = rated(rating(0, rationale="Wrong"), rating(1, rationale="Fine"), rating(0, rationale="Rude"))

    assert complaint(trace) == "Wrong\nRude"
