"""What a gate will cost, the caps on it, and stopping at a certain fail."""

import pytest
from aiohttp import web

from evals_api.v1.results_pb2 import VERDICT_FAIL, VERDICT_PASS, VERDICT_WARN
from tests.support.gates import QuizApp, call, events_of, gate, quiz_suite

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
