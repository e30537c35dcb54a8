from evals_api.v1.results_pb2 import LOSS_BROKEN, Evaluation, QuestionChange
from evals_server.reporters.privacy import public_subject


def test_a_withheld_question_keeps_its_record_and_loses_its_turns():
    turns = [{"input": "I am Dana Levi.", "answer": "Hello, Dana."}]
    lost = QuestionChange(
        personal=True, loss=LOSS_BROKEN, history=[{"score": 1}], candidate_turns=turns, baseline_turns=turns
    )

    (public,) = public_subject(Evaluation(comparison={"lost": [lost]})).comparison.lost

    assert (public.loss, public.history) == (LOSS_BROKEN, lost.history)
    assert "Dana" not in str(public)
