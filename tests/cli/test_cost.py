"""What a gate will cost, the caps on it, and stopping at a certain fail."""

import asyncio
import json

import pytest
from aiohttp import web

from evals_api.v1.results_pb2 import VERDICT_ERROR, VERDICT_FAIL, VERDICT_PASS, VERDICT_WARN
from evals_server import agate
from tests.support.gates import QuizApp, call, events_of, gate, quiz_suite
from tests.support.judges import ScriptedJudge

PRICE = {"price": {"input": 1000, "output": 1000}}
BUILD = {"instance": "shop", "commit": "abcdef1"}


class Metered(QuizApp):
    """Each answer is 10 tokens, and so costs a cent at PRICE."""

    async def __call__(self, request):
        await super().__call__(request)
        answer = self.reply(int((await request.json())["q"][1:]))
        return web.json_response({"answer": answer, "usage": {"prompt_tokens": 4, "completion_tokens": 6}})


@pytest.fixture
def command(evals, http_app, tmp_path):
    async def run(candidate, main, *arguments, rows=30, **settings):
        urls = run.urls = getattr(run, "urls", None) or [await http_app(a.handler) for a in (candidate, main)]
        (tmp_path / "suites.yaml").write_text(quiz_suite(urls[1], rows, **settings))
        return await evals("gate", "suites.yaml", "--candidate", urls[0], *arguments)

    return run


async def test_a_dry_run_calls_nothing_and_learns_from_earlier_gates(command, evals):
    apps, options = (Metered(), Metered()), ("--main-commit", "1111111")

    first = await command(*apps, *options, "--dry-run", target=PRICE)

    assert (first.code, apps[0].calls, apps[1].calls) == (0, 0, 0)
    assert "fewest 60 most 590" in " ".join(first.out.split())
    assert (await evals("runs", "list", "--json")).out.count("ev_") == 0

    await command(*apps, *options, target=PRICE)
    estimate = (await command(*apps, *options, "--dry-run", "--json", target=PRICE)).json

    assert (estimate["reusable"], estimate["earlier_gates"], apps[0].calls) == (30, 1, 30)
    assert [estimate[case]["target"]["calls"] for case in ("fewest", "usual", "most")] == [30, 60, 560]
    assert (estimate["usual"]["target"]["output_tokens"], estimate["usual"]["target"]["cost_usd"]) == (
        360,
        pytest.approx(0.6),
    )


async def test_the_most_calls_include_those_that_a_threshold_on_broken_takes(command):
    apps = QuizApp(wrong=range(12)), QuizApp()
    settings = {"rounds": 1, "thresholds": {"contains": {"tolerance": 0.9}, "broken": {"max": 0}}}

    most = (await command(*apps, "--dry-run", "--json", **settings)).json["most"]["target"]["calls"]
    await command(*apps, **settings)

    assert 150 < apps[0].calls + apps[1].calls <= most


async def test_the_most_judge_calls_do_not_count_on_its_cache(command, http_app):
    judge = {"type": "openai-chat", "url": await http_app(ScriptedJudge().handle), "model": "m"}
    settings = {"scorers": [{"judge": {"rubric": "Right?"}}], "thresholds": {"judge": {"min": 0.1}}}
    apps, settings = (QuizApp(), QuizApp()), settings | {"top": {"judge": judge}, "rows": 5}
    await command(*apps, **settings)

    estimate = (await command(*apps, "--dry-run", "--json", **settings)).json

    assert estimate["usual"]["judge"]["calls"] == 5
    assert estimate["most"]["judge"]["calls"] == estimate["most"]["target"]["calls"]


async def test_a_dry_run_of_a_run_counts_its_rounds(evals, tmp_path):
    (tmp_path / "suites.yaml").write_text(quiz_suite("http://127.0.0.1:9"))

    estimate = (await evals("run", "suites.yaml", "--rounds", 3, "--dry-run", "--json")).json

    assert {estimate[case]["target"]["calls"] for case in ("fewest", "usual", "most")} == {30}


@pytest.mark.parametrize(
    ("arguments", "settings", "words"),
    [
        pytest.param(["--max-calls", 59], {}, "one round takes up to 60", id="calls"),
        pytest.param([], {"max_calls": 59}, "one round takes up to 60", id="the-suites"),
        pytest.param(["--max-calls", 999], {"max_calls": 59}, "cap of 59", id="a-caller-cannot-raise-it"),
        pytest.param(["--max-cost", 5], {}, "needs prices", id="no-price"),
        pytest.param(["--max-cost", "nan"], {}, "not an amount", id="not-a-number"),
    ],
)
async def test_a_cap_that_cannot_work_is_refused_before_any_call(command, arguments, settings, words):
    apps = QuizApp(), QuizApp()

    outcome = await command(*apps, *arguments, **settings)

    assert (outcome.code, apps[0].calls + apps[1].calls) == (2, 0)
    assert words in " ".join((outcome.out + outcome.err).split())


async def test_a_cap_on_cost_that_one_round_would_pass_is_an_error(command):
    apps = Metered(), Metered()

    unknown = await command(*apps, "--max-cost", 0.2, target=PRICE)
    assert (unknown.code, apps[0].calls + apps[1].calls < 45) == (2, True)

    await command(*apps, target=PRICE)
    before = apps[0].calls
    known = await command(*apps, "--max-cost", 0.2, target=PRICE)
    assert (known.code, apps[0].calls, "about $0.6" in " ".join(known.out.split())) == (2, before, True)


@pytest.mark.parametrize(
    ("fields", "settings", "allowed"),
    [
        pytest.param({"max_calls": 100}, {}, False, id="the-callers-calls"),
        pytest.param({"max_cost_usd": 1.0}, {}, False, id="the-callers-dollars"),
        pytest.param({}, {"max_calls": 100}, True, id="the-operators"),
    ],
)
async def test_only_the_operators_cap_lets_a_close_call_count(services, http_app, fields, settings, allowed):
    apps = Metered(wrong={0}), Metered()
    url, main_url = [await http_app(app.handler) for app in apps]
    svc = await services(quiz_suite(main_url, 30, target=PRICE, top={"gate": {"mode": "block"}}, **settings))

    result = await gate(svc, url, candidate=BUILD, main={"url": main_url}, **fields)

    assert (result.verdict, result.rounds, result.cut_short) == (VERDICT_WARN, 1, True)
    assert "cut short" in result.reasons[0].message
    assert apps[0].calls + apps[1].calls <= 100
    assert (await call(svc, "Gate.CheckPromotion", deployment=BUILD)).allowed == allowed


async def test_a_cap_leaves_a_clear_pass_alone(services, http_app):
    main_url = await http_app(QuizApp().handler)
    svc = await services(quiz_suite(main_url, 30, top={"gate": {"mode": "block"}}))

    url = await http_app(QuizApp().handler)
    result = await gate(svc, url, candidate=BUILD, main={"url": main_url}, max_calls=60)

    assert (result.verdict, result.cut_short) == (VERDICT_PASS, False)
    assert (await call(svc, "Gate.CheckPromotion", deployment=BUILD)).allowed


@pytest.mark.parametrize("fail_fast", [False, True])
async def test_the_stream_says_when_a_fail_is_certain(services, http_app, fail_fast):
    candidate, limits = QuizApp(wrong=range(30), delay=0.01), {"contains": {"min": 0.9}}
    main_url = await http_app(QuizApp(delay=0.01).handler)
    svc = await services(quiz_suite(main_url, 100, thresholds=limits, target={"concurrency": 2}))

    request = {"candidate": {"url": await http_app(candidate.handler)}, "fail_fast": fail_fast}
    events = await events_of(svc, "Gate.Evaluate", **request)

    [at] = [at for at, event in enumerate(events) if event.HasField("certain_fail")]
    assert (events[at].certain_fail.metric, at < 150) == ("contains", True)
    assert (events[-1].finished.evaluation.verdict, candidate.calls < 100) == (VERDICT_FAIL, fail_fast)


async def test_early_losses_that_later_gains_could_offset_are_no_certain_fail(services, http_app):
    candidate, main = QuizApp(wrong=range(10), delay=0.005), QuizApp(wrong=range(30, 40), delay=0.005)
    svc = await services(quiz_suite(await http_app(main.handler), 40, target={"concurrency": 1}, rounds=1))

    result = await gate(svc, await http_app(candidate.handler), fail_fast=True)

    assert result.verdict == VERDICT_PASS


async def test_a_gate_that_stopped_early_gives_only_the_finding_that_is_certain(services, http_app):
    limits = {"contains": {"min": 0.9}, "contains[id=r0]": {"tolerance": 1}, "broken": {"max": 0}}
    main_url = await http_app(QuizApp(delay=0.01).handler)
    svc = await services(quiz_suite(main_url, 100, thresholds=limits, target={"concurrency": 2}))
    candidate = QuizApp(wrong=range(30), delay=0.01)

    result = await gate(svc, await http_app(candidate.handler), fail_fast=True)

    [reason] = result.reasons
    assert reason.message.endswith(f"The gate stopped there, after {candidate.calls} of 100 questions.")
    assert {row.metric: row.verdict for row in result.comparison.metrics if row.verdict} == {
        "contains": VERDICT_FAIL
    }


async def test_a_limit_on_errors_is_certain_once_it_is_passed(services, http_app):
    candidate, limits = QuizApp(broken={0, 1}, delay=0.01), {"errors": {"max": "1%"}}
    main_url = await http_app(QuizApp(delay=0.01).handler)
    settings = {"thresholds": limits, "target": {"concurrency": 2}}
    svc = await services(quiz_suite(main_url, 100, **settings))

    result = await gate(svc, await http_app(candidate.handler), fail_fast=True)

    assert (result.verdict, result.reasons[0].metric, candidate.calls < 100) == (VERDICT_FAIL, "errors", True)


@pytest.mark.slow
async def test_no_fail_is_certain_against_reused_answers_that_main_no_longer_gives(services, http_app):
    class Worsening(QuizApp):
        def reply(self, number):
            return f"Not {number}." if number in self.wrong else super().reply(number)

    main, candidate = Worsening(), Worsening()
    svc = await services(quiz_suite(await http_app(main.handler), 40, target={"concurrency": 2}))
    url, reused = await http_app(candidate.handler), {"commit": "1111111"}
    await gate(svc, url, main=reused)
    main.wrong = candidate.wrong = set(range(20))
    candidate.delay = 0.01

    events = await events_of(svc, "Gate.Evaluate", candidate={"url": url}, main=reused, fail_fast=True)

    assert not any(event.HasField("certain_fail") for event in events)
    assert events[-1].finished.evaluation.verdict == VERDICT_PASS


async def test_a_recorded_candidates_failed_calls_are_counted_against_all_of_its_rounds(tmp_path):
    rows = [{"id": f"r{n}", "input": f"q{n}", "expected": "yes"} for n in range(20)]
    answers = [
        {"id": f"r{n}", "error": "down"} if n < 4 else {"id": f"r{n}", "output": "yes"} for n in range(20)
    ]
    (path := tmp_path / "answers.jsonl").write_text("\n".join(map(json.dumps, answers * 3)))

    async def main(question):
        await asyncio.sleep(0.04)
        return "yes"

    limits = {"contains": {"min": 0.5}, "errors": {"max": 5}}
    result = await agate(path, main, rows=rows, scorers=["contains"], thresholds=limits, fail_fast=True)

    assert result.verdict == "warn"


async def test_failing_fast_spares_the_judge_the_answers_that_wait_for_it(services, http_app):
    judge = ScriptedJudge({"reason": "Wrong.", "score": 0}, delay=0.02)
    top = {
        "judge": {"type": "openai-chat", "url": await http_app(judge.handle), "model": "m", "concurrency": 2}
    }
    settings = {"scorers": [{"judge": {"rubric": "Right?"}}], "thresholds": {"judge": {"min": 1}}}
    svc = await services(quiz_suite(await http_app(QuizApp().handler), 60, top=top, **settings))

    result = await gate(svc, await http_app(QuizApp(wrong=range(60)).handler), fail_fast=True)

    assert (result.verdict, len(result.reasons), len(judge.calls) < 60) == (VERDICT_FAIL, 1, True)
    assert result.usage.judge.calls == len(judge.calls)


async def test_a_cap_holds_when_the_judge_takes_more_calls_than_were_planned(services, http_app):
    judge, apps = ScriptedJudge("Hard to say."), (QuizApp(wrong=range(10)), QuizApp())
    top = {"judge": {"type": "openai-chat", "url": await http_app(judge.handle), "model": "m"}}
    settings = {"scorers": [{"judge": {"rubric": "Right?"}}], "thresholds": {"judge": {"min": 0.5}}}
    svc = await services(quiz_suite(await http_app(apps[1].handler), 10, top=top, max_calls=40, **settings))

    result = await gate(svc, await http_app(apps[0].handler))

    assert (result.verdict, apps[0].calls + apps[1].calls + len(judge.calls)) == (VERDICT_ERROR, 40)
    assert "cut short by the cap of 40 calls" in result.reasons[-1].message
