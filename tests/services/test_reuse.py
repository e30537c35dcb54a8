import asyncio

import pytest
from aiohttp import web

from evals_api.v1.results_pb2 import VERDICT_PASS
from evals_server.jobs import submit as jobs
from evals_server.store import answers
from tests.support.gates import QuizApp, call, every_page, finished, gate, interrupt, quiz_suite
from tests.support.waiting import eventually

MAIN = {"commit": "1111111"}


@pytest.fixture
async def apps(http_app):
    main = QuizApp()
    return main, await http_app(main.handler), await http_app(QuizApp().handler)


async def test_the_next_gate_reuses_main_and_says_how_old_it_is(either_database, services, apps):
    main, main_url, url = apps
    svc = await services(quiz_suite(main_url))

    first, second = await gate(svc, url, main=MAIN), await gate(svc, url, main=MAIN)

    assert (main.calls, second.verdict) == (10, VERDICT_PASS)
    assert (first.HasField("baseline_asked_at"), second.HasField("baseline_asked_at")) == (False, True)
    assert (second.baseline.usage.target.calls, second.baseline.metrics) == (0, first.baseline.metrics)
    rows = await every_page(svc, "Runs.ListRows", "rows", id=second.baseline.id)
    assert [row.reused for row in rows] == [True] * 10


@pytest.mark.parametrize(
    ("settings", "fields"),
    [
        pytest.param({}, {"main": {}}, id="no-commit"),
        pytest.param({}, {"main": {"commit": "2222222"}}, id="another-commit"),
        pytest.param({}, {"main": MAIN | {"deployed_at": {"seconds": 1}}}, id="deployed-again"),
        pytest.param({}, {"fresh_main": True}, id="fresh-main"),
        pytest.param({"scorers": ["contains", "exact_match"]}, {}, id="other-scorers"),
        pytest.param({"target": {"headers": {"X-Mode": "b"}}}, {}, id="other-target-settings"),
        pytest.param({"thresholds": {"latency_ms": {"tolerance": 9000}}}, {}, id="tolerance-on-latency"),
    ],
)
async def test_main_is_asked_again(services, apps, settings, fields):
    main, main_url, url = apps
    base = {"scorers": ["contains", "latency_ms"]}
    await gate(await services(quiz_suite(main_url, **base)), url, main=MAIN)

    await gate(await services(quiz_suite(main_url, **base | settings)), url, **{"main": MAIN} | fields)

    assert main.calls >= 20


async def test_one_instances_main_does_not_serve_another(services, apps):
    main, main_url, url = apps
    svc = await services(quiz_suite(main_url))

    for instance in ("a", "b", "a"):
        await gate(svc, url, candidate={"instance": instance}, main=MAIN | {"url": main_url})

    assert main.calls == 20


async def test_main_expires(services, apps, monkeypatch):
    main, main_url, url = apps
    svc = await services(quiz_suite(main_url))
    await gate(svc, url, main=MAIN)
    monkeypatch.setattr(answers, "REUSE_SECONDS", 0)

    await gate(svc, url, main=MAIN)

    assert main.calls == 20


async def test_adding_or_editing_a_row_asks_main_only_that_row(either_database, services, apps):
    main, main_url, url = apps
    await gate(await services(quiz_suite(main_url)), url, main=MAIN)
    rows = [{"id": f"r{n}", "input": f"q{n}", "expected": f"a{n}."} for n in (10, *range(10))]
    rows[4]["input"] = "q33"
    rows[4]["expected"] = "a33."
    main.asked.clear()

    result = await gate(await services(quiz_suite(main_url, dataset={"rows": rows})), url, main=MAIN)

    assert (result.verdict, main.asked) == (VERDICT_PASS, {10: 1, 33: 1})


async def test_a_failed_call_of_main_is_never_reused(services, apps):
    main, main_url, url = apps
    main.broken = {0}
    svc = await services(quiz_suite(main_url))
    await gate(svc, url, main=MAIN)
    main.broken = set()
    main.asked.clear()

    result = await gate(svc, url, main=MAIN)

    assert (result.baseline.errors, main.asked) == (0, {0: 1})


@pytest.mark.slow
async def test_ten_gates_ask_main_once(either_database, services, apps):
    main, main_url, url = apps
    main.delay = 0.05
    svc = await services(quiz_suite(main_url))

    results = await asyncio.gather(*(gate(svc, url, main=MAIN) for _ in range(10)))

    assert ({result.verdict for result in results}, main.calls) == ({VERDICT_PASS}, 10)


async def test_a_cancelled_gates_asking_passes_to_a_waiter_and_is_no_baseline(services, apps):
    main, main_url, url = apps
    main.hold_from = 5
    svc = await services(quiz_suite(main_url, rows=50))
    first = await gate(svc, url, main=MAIN, wait=False)
    await eventually(lambda: main.calls > 5)
    waiter = await gate(svc, url, main=MAIN, wait=False)

    await call(svc, "Gate.CancelEvaluation", id=first.id)
    main.release.set()

    result = await finished(svc, waiter)
    assert (result.verdict, result.baseline.usage.target.calls) == (VERDICT_PASS, 50)


async def test_errored_scores_are_scored_again_without_asking_main(services, apps, tmp_path):
    main, main_url, url = apps
    flag = tmp_path / "works"
    (tmp_path / "flaky_scorer.py").write_text(
        f"import os\n\ndef score(*args, **kwargs):\n    os.stat({str(flag)!r})\n    return 1\n"
    )
    scorers = ["contains", {"python": {"function": "flaky_scorer:score", "name": "flaky"}}]
    svc = await services(quiz_suite(main_url, scorers=scorers))
    assert (await gate(svc, url, main=MAIN)).baseline.metrics["flaky"].errored == 10
    flag.touch()

    summary = (await gate(svc, url, main=MAIN)).baseline.metrics["flaky"]

    assert (summary.scored, summary.errored, main.calls) == (10, 0, 10)


async def test_an_answer_that_was_stored_changed_is_asked_again_not_scored_again(
    services, apps, tmp_path, monkeypatch
):
    main, main_url, url = apps
    monkeypatch.setenv("APP_KEY", "sk-echoed-by-main")
    main.reply = lambda number: f"a{number}. sk-echoed-by-main" if number < 3 else f"a{number}."
    flag = tmp_path / "works"
    (tmp_path / "mask_scorer.py").write_text(
        f"import os\n\ndef score(answer):\n    os.stat({str(flag)!r})\n"
        "    return 0 if 'redacted' in answer else 1\n"
    )
    scorers = ["contains", {"python": {"function": "mask_scorer:score", "name": "whole"}}]
    svc = await services(quiz_suite(main_url, scorers=scorers, target={"api_key_env": "APP_KEY"}))
    await gate(svc, url, main=MAIN)
    flag.touch()

    summary = (await gate(svc, url, main=MAIN)).baseline.metrics["whole"]

    assert (summary.scored, summary.mean, main.calls) == (10, 1, 13)


async def test_answers_whose_commit_was_not_checked_do_not_serve_a_gate_that_checks(services, apps, http_app):
    main, _, url = apps

    async def versioned(request):
        return web.Response(text=MAIN["commit"]) if request.path == "/version" else await main(request)

    main_url = await http_app(versioned)
    await gate(await services(quiz_suite(main_url)), url, main=MAIN)

    await gate(await services(quiz_suite(main_url, main={"version_path": "/version"})), url, main=MAIN)

    assert main.calls == 20


async def test_a_round_that_spans_an_interruption_is_no_baseline_for_others(services, apps):
    """Main may have been replaced meanwhile, and so may a scorer's code."""
    main, main_url, url = apps
    main.hold_from = 5
    svc = await services(quiz_suite(main_url))
    first = await gate(svc, url, main=MAIN, wait=False)

    async def five_stored():
        running = (await call(svc, "Gate.GetEvaluation", id=first.id)).evaluation
        return running.baseline.metrics["contains"].scored == 5

    await eventually(five_stored)
    await interrupt(svc)
    main.release.set()
    await jobs.resume(svc, first.id)
    await finished(svc, first)

    assert (await gate(svc, url, main=MAIN)).baseline.usage.target.calls == 10
