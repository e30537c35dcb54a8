"""Lost questions are asked again until each is known to be broken or flaky."""

import pytest

from evals_api.v1.results_pb2 import LOSS_BROKEN, LOSS_FLAKY, VERDICT_ERROR, VERDICT_FAIL, VERDICT_PASS
from evals_server import agate
from tests.support.gates import QuizApp, call, gate, quiz_suite, run

LOOSE = {"contains": {"tolerance": 0.3}}


class Slipping(QuizApp):
    """Also gets question 5 wrong, the first time only."""

    def reply(self, number):
        return "no idea" if number == 5 and self.asked[5] == 1 else super().reply(number)


async def test_a_pass_names_its_broken_question_and_the_checks_move_no_figure(services, http_app):
    svc = await services(quiz_suite(await http_app(QuizApp().handler), 40, thresholds=LOOSE))

    result = await gate(svc, await http_app(Slipping(wrong={7}).handler))

    assert (result.verdict, result.rounds, result.candidate.metrics["contains"].mean) == (
        VERDICT_PASS,
        1,
        0.95,
    )
    assert [(lost.row_id, lost.loss) for lost in result.comparison.lost] == [
        ("r7", LOSS_BROKEN),
        ("r5", LOSS_FLAKY),
    ]
    assert "1 question is broken" in result.wording.headline
    assert result.usage.target.calls <= 80 + 0.3 * 80
    runs = {"candidate_id": result.candidate.id, "baseline_id": result.baseline.id}
    listed = (await call(svc, "Runs.CompareRuns", **runs)).rows
    assert [row.change.loss for row in listed] == [LOSS_BROKEN, LOSS_FLAKY]


@pytest.mark.parametrize(
    ("wrong", "limit", "fields", "verdict"),
    [
        pytest.param((), {"broken": {"max": 0}}, {}, VERDICT_PASS, id="flaky-is-not-broken"),
        pytest.param({7}, {"broken": {"max": 0}}, {}, VERDICT_FAIL, id="one-too-many"),
        pytest.param({7}, {"broken": {"max": 1}}, {}, VERDICT_PASS, id="at-the-limit"),
        pytest.param({7}, {"broken[id=r8]": {"max": 0}}, {}, VERDICT_PASS, id="another-row"),
        pytest.param({7}, {"broken": {"max": 0}}, {"max_calls": 80}, VERDICT_ERROR, id="a-cap-hides-none"),
    ],
)
async def test_broken_takes_a_threshold(services, http_app, wrong, limit, fields, verdict):
    svc = await services(quiz_suite(await http_app(QuizApp().handler), 40, thresholds=LOOSE | limit))

    assert (await gate(svc, await http_app(Slipping(wrong=wrong).handler), **fields)).verdict == verdict


async def test_a_lost_question_shows_its_record_in_earlier_builds(evals, http_app, tmp_path):
    (tmp_path / "suites.yaml").write_text(quiz_suite(await http_app(QuizApp().handler), 20, thresholds=LOOSE))
    app = QuizApp()
    url = await http_app(app.handler)
    for commit, wrong in (("aaaaaaa", set()), ("bbbbbbb", {3}), ("ccccccc", set()), ("ddddddd", {3})):
        app.wrong = wrong
        outcome = await evals("gate", "suites.yaml", "--candidate", url, "--commit", commit)

    text = " ".join(outcome.out.split())
    assert "1 question lost (1 broken), 0 gained" in text
    assert "before 1, 0, 1 (3 earlier builds, the oldest first)" in text


async def test_python_says_which_lost_rows_are_broken():
    candidate, main = Slipping(wrong={7}), QuizApp()

    async def ours(question):
        candidate.asked[int(question)] += 1
        return candidate.reply(int(question))

    rows = [{"id": f"r{n}", "input": str(n), "expected": f"a{n}."} for n in range(40)]
    result = await agate(
        ours, lambda q: main.reply(int(q)), rows=rows, scorers=["contains"], thresholds=LOOSE
    )

    assert [(row.id, row.loss) for row in result.lost] == [("r7", "broken"), ("r5", "flaky")]


@pytest.mark.parametrize(
    ("usual", "seventh", "limit", "verdict"),
    [
        pytest.param("0.8", "0.79", {"tolerance": 0.1}, "pass", id="a-little-worse"),
        pytest.param("0.8", "0.1", {"tolerance": 0.1}, "fail", id="far-worse"),
        pytest.param("100", "101", {"max": 200}, "pass", id="a-little-higher"),
        pytest.param("0", "1", {"max": 0.2}, "fail", id="far-higher"),
        pytest.param("0", None, {"max": 0.2}, "fail", id="a-failed-call-has-no-score-to-rise"),
    ],
)
async def test_only_a_far_worse_grade_is_broken(usual, seventh, limit, verdict):
    def grade(output):
        return float(output)

    async def candidate(question):
        return str(float(seventh)) if question == "7" else usual

    rows, limits = [{"input": str(n)} for n in range(20)], {"grade": limit, "broken": {"max": 0}}
    result = await agate(candidate, lambda _: usual, rows=rows, scorers=[grade], thresholds=limits)

    assert (result.verdict, result.metrics["broken"].verdict) == (verdict, verdict)


async def test_of_more_dead_questions_than_the_checks_can_confirm_some_are_named(services, http_app):
    svc = await services(quiz_suite(await http_app(QuizApp().handler), 50, thresholds=LOOSE))

    result = await gate(svc, await http_app(QuizApp(wrong=range(5)).handler))

    assert (result.verdict, result.comparison.broken_count) == (VERDICT_PASS, 3)
    assert "2 lost questions could not be told broken or flaky" in result.notes[-1]
    assert result.usage.target.calls <= 100 + 40


async def test_a_cap_that_leaves_a_question_undecided_says_so(services, http_app):
    limits = LOOSE | {"broken": {"max": 0}}
    svc = await services(quiz_suite(await http_app(QuizApp().handler), 20, thresholds=limits))

    result = await gate(svc, await http_app(QuizApp(wrong={7}).handler), max_calls=42)

    assert [reason.message for reason in result.reasons] == [
        "broken cannot be checked against its maximum of 0: "
        "1 lost question could not be told broken or flaky.",
        "It was cut short by the cap of 42 calls.",
    ]
    assert result.notes[-1].startswith("1 call told")


@pytest.mark.parametrize("limit", [{"min": 0.5}, {"tolerance": 0.1}])
async def test_a_run_leaves_a_threshold_on_broken_out(services, http_app, limit):
    limits = {"contains": limit, "broken": {"max": 0}}
    svc = await services(quiz_suite(await http_app(QuizApp().handler), thresholds=limits))

    assert (await run(svc)).verdict == VERDICT_PASS


async def test_a_rescored_gate_is_not_its_own_earlier_build(evals, http_app, tmp_path):
    (tmp_path / "suites.yaml").write_text(quiz_suite(await http_app(QuizApp().handler), thresholds=LOOSE))
    await evals("gate", "suites.yaml", "--candidate", await http_app(QuizApp(wrong={3}).handler))

    out = (await evals("runs", "rescore", "latest", "suites.yaml")).out

    assert ("1 question lost" in out, "earlier build" in out) == (True, False)
