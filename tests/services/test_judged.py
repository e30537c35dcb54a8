import asyncio

import pytest

from evals_api.v1.results_pb2 import VERDICT_ERROR, VERDICT_FAIL, VERDICT_PASS
from tests.support.gates import QuizApp, finished, gate, quiz_suite, run
from tests.support.judges import ScriptedJudge
from tests.support.waiting import eventually

RIGHT = {"reason": "It is right.", "score": 1}
MAIN = {"commit": "a" * 40}


async def judged_suite(http_app, judge, app, rows=10, **settings):
    price = {"input": 1, "output": 2}
    block = {"type": "openai-chat", "url": await http_app(judge.handle), "model": "m", "price": price}
    settings = {
        "scorers": [{"judge": {"rubric": "Is it right?"}}],
        "thresholds": {"judge": {"min": 0.8}},
    } | settings
    return quiz_suite(await http_app(app.handler), rows, top={"judge": block}, **settings)


async def test_equal_answers_are_judged_once_and_a_second_gate_makes_no_judge_call(
    either_database, services, http_app
):
    judge = ScriptedJudge(RIGHT)
    text, url = await judged_suite(http_app, judge, QuizApp()), await http_app(QuizApp(wrong={3}).handler)
    svc = await services(text)
    first = await gate(svc, url)
    await svc.cache.flush()

    second = await gate(await services(text), url)

    assert (first.verdict, len(judge.calls)) == (VERDICT_PASS, 11)
    assert (first.usage.judge.calls, first.usage.judge.cache_hits) == (11, 9)
    assert (second.usage.judge.calls, second.usage.judge.cache_hits) == (0, 20)
    assert first.usage.judge.cost_usd > second.usage.judge.cost_usd == 0
    assert (first.candidate.judge_model, first.candidate.judge_rubric_ref[:7]) == ("m", "inline@")


async def test_grades_of_over_a_week_ago_are_not_compared_with_todays(either_database, services, http_app):
    usual = 0.6
    judge = ScriptedJudge(lambda call: RIGHT | {"score": usual - 0.25 * ("no idea" in call.user)})
    limits = {"judge": {"tolerance": 0.05}}
    svc = await services(await judged_suite(http_app, judge, QuizApp(), thresholds=limits))
    await run(svc)
    await svc.cache.flush()
    await svc.db.write(lambda tx: tx.execute("UPDATE judge_cache SET created_at = created_at - 8 * 86400"))
    usual = 0.9

    result = await gate(svc, await http_app(QuizApp(wrong=range(10)).handler))
    await svc.cache.flush()

    assert result.verdict == VERDICT_FAIL
    assert (await run(svc)).usage.judge.calls == 0


@pytest.mark.slow
async def test_a_judge_that_scores_two_of_ten_gives_an_error_not_a_pass(services, http_app):
    judge = ScriptedJudge(lambda call: RIGHT if "a0." in call.user or "a1." in call.user else 500)

    result = await run(await services(await judged_suite(http_app, judge, QuizApp())))

    assert result.verdict == VERDICT_ERROR
    assert "2 of 10 scored" in result.reasons[0].message


async def test_judging_overlaps_asking(services, http_app):
    release = asyncio.Event()

    async def slow(call):
        await release.wait()
        return RIGHT

    judge, candidate = ScriptedJudge(slow), QuizApp()
    candidate.hold_from = 30
    svc = await services(await judged_suite(http_app, judge, QuizApp(), 40))
    started = await gate(svc, await http_app(candidate.handler), wait=False)

    # The judge has begun before the asking has ended, and the asking has not waited for it.
    await eventually(lambda: judge.calls and candidate.calls > 30)

    release.set()
    candidate.release.set()
    assert (await finished(svc, started)).verdict == VERDICT_PASS


class MovingJudge(ScriptedJudge):
    """Gives `usual` to a right answer, and a quarter less to a wrong one."""

    def __init__(self):
        super().__init__(lambda call: RIGHT | {"score": self.usual - 0.25 * ("no idea" in call.user)})
        self.usual = 0.6


@pytest.fixture
async def graded_before(services, http_app):
    """A service in which the judge's old model has graded main, and a way to gate a build in it."""
    judge, main = MovingJudge(), QuizApp()
    limits = {"judge": {"tolerance": 0.05}}
    svc = await services(await judged_suite(http_app, judge, main, 40, thresholds=limits))

    async def gate_it(wrong=(), **request):
        return await gate(svc, await http_app(QuizApp(wrong=wrong).handler), **request)

    assert (await gate_it(main=MAIN)).verdict == VERDICT_PASS
    judge.calls.clear()
    return judge, gate_it


@pytest.mark.slow
@pytest.mark.parametrize("asked", [{"main": MAIN}, {}, {"main": MAIN, "fresh_main": True}], ids=str)
async def test_a_more_lenient_model_behind_the_judges_name_does_not_hide_a_drop(graded_before, asked):
    judge, gate_it = graded_before
    judge.usual = 0.9

    worse, same = await gate_it(range(30), **asked), await gate_it(main=MAIN)

    assert (worse.verdict, same.verdict, same.usage.judge.calls) == (VERDICT_FAIL, VERDICT_PASS, 0)
    for result, change in ((worse, -0.25 * 30 / 40), (same, 0)):
        entry = result.comparison.metrics[0]
        assert (entry.baseline, entry.change) == pytest.approx((0.9, change))


@pytest.mark.slow
async def test_a_steady_judge_grades_only_a_few_of_mains_answers_again(graded_before):
    judge, gate_it = graded_before

    result = await gate_it(range(6), main=MAIN)

    assert (result.verdict, result.HasField("baseline_asked_at")) == (VERDICT_PASS, True)
    assert 6 < len(judge.calls) == result.usage.judge.calls <= 12


@pytest.mark.slow
async def test_grades_of_main_that_cannot_be_checked_do_not_help_a_build_pass(graded_before):
    judge, gate_it = graded_before
    judge.replies = [lambda call: RIGHT | {"score": 0.65} if "no idea" in call.user else 400]

    assert (await gate_it(range(40), main=MAIN)).verdict == VERDICT_ERROR


@pytest.mark.slow
async def test_a_recorded_mains_earlier_grades_are_checked_too(services, http_app):
    judge, limits = MovingJudge(), {"judge": {"tolerance": 0.05}}
    svc = await services(await judged_suite(http_app, judge, QuizApp(), 40, thresholds=limits))
    baseline = await run(svc)
    judge.usual = 0.9

    url = await http_app(QuizApp(wrong=range(30)).handler)
    result = await gate(svc, url, main_answers={"run_id": baseline.id})

    assert (result.verdict, result.comparison.metrics[0].baseline) == (VERDICT_FAIL, pytest.approx(0.9))
