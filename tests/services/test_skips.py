"""With no main to show what a scorer should have scored, a gate still says how much it skipped."""

import pytest

from evals_api.v1.results_pb2 import VERDICT_WARN
from tests.support.gates import QuizApp, gate, quiz_suite

pytestmark = pytest.mark.slow


async def reasons_without_main(services, http_app, wrong, **settings):
    url = await http_app(QuizApp(wrong=wrong).handler)
    result = await gate(await services(quiz_suite(url, 50, **settings)), url, candidate={"instance": "shop"})
    assert (result.verdict, result.HasField("baseline")) == (VERDICT_WARN, False)
    return [reason.message for reason in result.reasons if "skipped" in reason.message]


@pytest.mark.parametrize(("wrong", "told"), [(40, True), (5, False)])
async def test_a_scorer_that_skips_most_answers_is_named(services, http_app, tmp_path, wrong, told):
    code = "def score(answer):\n    return None if 'no idea' in str(answer) else 1\n"
    (tmp_path / "picky_scorer.py").write_text(code)
    scorers = [{"python": {"function": "picky_scorer:score", "name": "picky"}}]

    said = await reasons_without_main(
        services, http_app, range(wrong), scorers=scorers, thresholds={"picky": {"min": 0.9}}
    )

    assert said == ["picky skipped 40 of the 50 answers that it was shown, so they were not checked."] * told


async def test_rows_that_lack_a_scorers_input_are_not_counted_as_its_skips(services, http_app):
    rows = [{"input": f"q{n}"} | ({"expected": f"a{n}."} if n < 10 else {}) for n in range(50)]

    said = await reasons_without_main(
        services, http_app, (), dataset={"rows": rows}, thresholds={"contains": {"min": 0.5}}
    )

    assert said == []
