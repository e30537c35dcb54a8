import re

import pytest

from evals_api.v1.results_pb2 import ROLE_CANDIDATE, VERDICT_ERROR, VERDICT_FAIL, VERDICT_PASS
from evals_server.jobs import submit
from tests.support.gates import QuizApp, call, events_of, finished, gate, interrupt, quiz_suite, run
from tests.support.judges import ScriptedJudge
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

MAIN = {"main": {"commit": "1111111"}}


class Terse(QuizApp):
    """Answers worse than `QuizApp`, but better than its "no idea"."""

    def reply(self, number):
        return f"a{number}"


def longer_wins(call):
    first, second = (re.search(rf"<answer_{side}-\w+>\n(.*)", call.user)[1] for side in "AB")
    rank = [0 if text == "no idea" else len(text) for text in (first, second)]
    return {"reason": "It says more.", "winner": "A" if rank[0] > rank[1] else "B"}


@pytest.fixture
def suite_of(http_app):
    async def build(judge, main, rows=10, threshold=None, **settings):
        top = {"judge": {"url": await http_app(judge.handle), "model": "m"}}
        thresholds = {"preference": threshold or {"tolerance": 0.1}}
        url = await http_app(main.handler)
        return quiz_suite(url, rows, top=top, scorers=["preference"], thresholds=thresholds, **settings)

    return build


def mean(evaluation):
    return evaluation.candidate.metrics["preference"].mean


async def test_only_answers_that_differ_are_judged_and_in_both_orders(services, http_app, suite_of):
    judge = ScriptedJudge(longer_wins)
    svc = await services(await suite_of(judge, QuizApp(wrong={0}), rounds=1))

    result = await gate(svc, await http_app(QuizApp(wrong={1, 2, 3, 4}).handler))

    assert (result.verdict, mean(result), len(judge.calls)) == (VERDICT_FAIL, 0.35, 10)
    assert result.baseline.metrics["preference"].mean == 0.5
    events = await events_of(svc, "Gate.WatchEvaluation", id=result.id)
    rows = [e.row.result for e in events if e.HasField("row") and e.row.role == ROLE_CANDIDATE]
    assert sorted(row.scores["preference"].value for row in rows) == [0] * 4 + [0.5] * 5 + [1]
    [compared] = (one for one in result.comparison.metrics if one.metric == "preference")
    assert compared.change_low < compared.change == pytest.approx(-0.15)
    assert compared.change_high > 0


async def test_a_judge_that_goes_by_position_gives_ties(services, http_app, suite_of):
    svc = await services(await suite_of(ScriptedJudge({"winner": "A"}), QuizApp(), rounds=1))

    assert mean(await gate(svc, await http_app(Terse().handler))) == 0.5


async def test_a_judge_that_only_goes_by_position_passes_no_build(services, http_app, suite_of):
    svc = await services(await suite_of(ScriptedJudge({"winner": "A"}), QuizApp(), 30))

    worse = await gate(svc, await http_app(QuizApp(range(25)).handler))
    same = await gate(svc, await http_app(QuizApp().handler))

    assert (worse.verdict, same.verdict) == (VERDICT_ERROR, VERDICT_PASS)
    assert "on 25 of 25 questions" in worse.reasons[0].message


@pytest.mark.parametrize("threshold", [{"tolerance": 0.1}, {"min": 0.45}], ids=str)
async def test_a_judgement_that_fails_in_one_order_never_helps(services, http_app, suite_of, threshold):
    judge = ScriptedJudge(lambda call: {"winner": "A"} if longer_wins(call)["winner"] == "B" else "Hm.")
    svc = await services(await suite_of(judge, QuizApp(), threshold=threshold, rounds=1))

    assert (await gate(svc, await http_app(Terse().handler))).verdict == VERDICT_ERROR


async def test_rows_that_main_failed_are_judged_once_it_answers(services, http_app, suite_of):
    class Hiccup(QuizApp):
        async def __call__(self, request):
            self.broken = {n for n in range(5) if not self.asked[n]}
            return await super().__call__(request)

    svc = await services(await suite_of(ScriptedJudge(longer_wins), Hiccup(), rounds=1))

    result = await gate(svc, await http_app(Terse().handler))

    summary = result.candidate.metrics["preference"]
    assert (result.verdict, summary.mean, summary.scored) == (VERDICT_FAIL, 0, 10)
    assert len((await call(svc, "Runs.ListRows", id=result.candidate.id)).rows) == 10


async def test_rows_that_main_never_answers_are_not_wins(services, http_app, suite_of):
    text = await suite_of(
        ScriptedJudge(longer_wins), QuizApp(broken=range(5)), threshold={"min": 0.45}, rounds=1
    )

    assert (await gate(await services(text), await http_app(QuizApp().handler))).verdict == VERDICT_ERROR


async def test_mains_stored_answers_are_compared_with_each_new_candidate(services, http_app, suite_of):
    main = QuizApp()
    svc = await services(await suite_of(ScriptedJudge(longer_wins), main, 40))
    first = await gate(svc, await http_app(QuizApp().handler), **MAIN)
    main.asked.clear()

    second = await gate(svc, await http_app(Terse().handler), **MAIN)

    assert (first.verdict, second.verdict, mean(second)) == (VERDICT_PASS, VERDICT_FAIL, 0)
    assert main.calls < 40


async def test_wins_over_a_bad_moment_of_main_do_not_last(services, http_app, suite_of):
    main = QuizApp(wrong=range(32))
    svc = await services(await suite_of(ScriptedJudge(longer_wins), main, 40))
    await gate(svc, await http_app(QuizApp().handler), **MAIN)
    main.wrong.clear()

    result = await gate(svc, await http_app(Terse().handler), **MAIN)

    assert (result.verdict, mean(result)) == (VERDICT_FAIL, 0)


async def test_a_close_call_is_judged_in_every_round(services, http_app, suite_of):
    class Unsteady(QuizApp):
        def reply(self, number):
            return "no idea" if (number + self.asked[number]) % 5 == 0 else super().reply(number)

    svc = await services(await suite_of(ScriptedJudge(longer_wins), QuizApp(), 20))

    result = await gate(svc, await http_app(Unsteady().handler))

    assert result.rounds > 1
    assert result.candidate.metrics["preference"].scored == 20 * result.rounds
    assert mean(result) == pytest.approx(0.4)


async def test_a_resumed_gate_compares_with_what_main_said_before(services, http_app, suite_of):
    main, candidate = QuizApp(), Terse()
    candidate.hold_from = 10
    text = await suite_of(ScriptedJudge(longer_wins), main, 30, rounds=1)
    svc = await services(text)
    started = await gate(svc, await http_app(candidate.handler), wait=False)

    async def stored():
        running = (await call(svc, "Gate.GetEvaluation", id=started.id)).evaluation
        return [side.metrics["preference"].scored for side in (running.candidate, running.baseline)] == [
            10,
            30,
        ]

    await eventually(stored)
    await interrupt(svc)
    candidate.release.set()
    await submit.resume(svc := await services(text), started.id)

    result = await finished(svc, started)
    assert (mean(result), result.candidate.metrics["preference"].scored, main.calls) == (0, 30, 30)


async def test_a_run_has_nothing_to_compare_with(services, suite_of):
    judge = ScriptedJudge(longer_wins)

    result = await run(await services(await suite_of(judge, QuizApp(), 2)))

    assert (result.metrics["preference"].skipped, judge.calls) == (2, [])
    assert result.verdict != VERDICT_PASS


async def test_failing_fast_does_not_wait_for_answers_that_main_is_no_longer_asked(
    services, http_app, suite_of
):
    judge, limits = ScriptedJudge(longer_wins), {"min": 0.9}
    main, candidate = QuizApp(delay=0.1), QuizApp(wrong=range(200))
    svc = await services(await suite_of(judge, main, 200, limits))

    result = await gate(svc, await http_app(candidate.handler), fail_fast=True)

    assert (result.verdict, len(result.reasons), main.calls < 200) == (VERDICT_FAIL, 1, True)
