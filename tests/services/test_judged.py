import asyncio

from evals_api.v1.results_pb2 import VERDICT_ERROR, VERDICT_FAIL, VERDICT_PASS
from tests.support.gates import QuizApp, finished, gate, quiz_suite, run
from tests.support.judges import ScriptedJudge
from tests.support.waiting import eventually

RIGHT = {"reason": "It is right.", "score": 1}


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
