import json

import pytest
from aiohttp import web

from evals_api.v1.results_pb2 import (
    ROLE_ADHOC,
    ROLE_BASELINE,
    ROLE_CANDIDATE,
    TREND_BETTER,
    TREND_UNCLEAR,
    TREND_WORSE,
    VERDICT_ERROR,
    VERDICT_FAIL,
    VERDICT_PASS,
)
from evals_server.core.caller import Caller
from evals_server.core.errors import FailedPrecondition, InvalidInput
from tests.support.gates import QuizApp, call, events_of, every_page, gate, quiz_suite, run


async def test_a_run_without_limits_passes(services, http_app):
    svc = await services(quiz_suite(await http_app(QuizApp(wrong={1}).handler)))

    result = await run(svc)

    assert (result.verdict, result.role, result.rows, result.rounds) == (VERDICT_PASS, ROLE_ADHOC, 10, 1)
    assert result.metrics["contains"].mean == pytest.approx(0.9)
    assert len(result.dataset_sha256) == 64


async def test_each_round_is_a_live_call(services, http_app):
    class Alternating(QuizApp):
        def reply(self, number):
            return super().reply(number) if self.asked[number] % 2 else "no idea"

    app = Alternating()

    result = await run(await services(quiz_suite(await http_app(app.handler))), rounds=4)

    assert (set(app.asked.values()), result.metrics["contains"].mean, result.rows) == ({4}, 0.5, 10)


async def test_an_app_that_became_slow_fails_the_second_run(services, http_app):
    app = QuizApp(delay=0.01)
    limits = {"latency_ms": {"max": 500}}
    svc = await services(
        quiz_suite(await http_app(app.handler), 2, scorers=["latency_ms"], thresholds=limits)
    )
    assert (await run(svc)).verdict == VERDICT_PASS
    app.delay = 0.9

    assert (await run(svc)).verdict == VERDICT_FAIL


async def test_only_the_named_rows_are_asked(services, http_app):
    app = QuizApp()
    svc = await services(quiz_suite(await http_app(app.handler)))

    assert (await run(svc, row_ids=["r7", "r2"])).rows == 2
    unknown = await run(svc, row_ids=["r77"])

    assert app.asked == {2: 1, 7: 1}
    assert unknown.verdict == VERDICT_ERROR
    assert "'r7'" in unknown.reasons[0].message


@pytest.mark.parametrize(("caller", "in_flight"), [(Caller("ci"), 2), (Caller("me", local=True), 6)])
async def test_only_the_command_line_may_raise_the_concurrency(services, http_app, caller, in_flight):
    app, seen, active = QuizApp(delay=0.05), [], set()

    async def counting(request):
        active.add(id(request))
        seen.append(len(active))
        try:
            return await app(request)
        finally:
            active.remove(id(request))

    svc = await services(quiz_suite(await http_app(counting), 6, target={"concurrency": 2}))

    await run(svc, caller=caller, concurrency=6)

    assert max(seen) == in_flight


async def test_any_text_is_stored_and_read_back(either_database, services, http_app):
    texts = [
        "nul \x00 byte",
        "\x1b[31m'; DROP TABLE jobs; --",
        "🙂 \u202e \ufeff \uffff",
        "lone \ud800",
        "%s ? %",
        "\\u0000 \\ \r\n" + "long é\x00" * 100_000,
    ]

    async def awkward(request):
        return web.Response(text=json.dumps({"answer": texts[int((await request.json())["q"][1:])]}))

    svc = await services(quiz_suite(await http_app(awkward), len(texts)))

    rows = await every_page(svc, "Runs.ListRows", "rows", id=(await run(svc)).id, page_size=2)

    assert [row.answer for row in rows] == [text.replace("\ud800", "\ufffd") for text in texts]


@pytest.mark.slow
async def test_long_answers_are_scored_whole_and_no_message_nears_the_limit(
    either_database, services, http_app
):
    class Wordy(QuizApp):
        def reply(self, number):
            return "é " * 1_000_000 + super().reply(number)

    svc = await services(quiz_suite(await http_app(Wordy().handler), 4))

    events = await events_of(svc, "Gate.Evaluate", candidate={"url": await http_app(Wordy().handler)})

    result = events[-1].finished.evaluation
    assert result.candidate.metrics["contains"].mean == 1
    assert max(event.ByteSize() for event in events) < 1_600_000
    rows = await every_page(svc, "Runs.ListRows", "rows", id=result.candidate.id)
    assert [row.shortened for row in rows] == [True] * 4
    ids = {"candidate_id": result.candidate.id, "baseline_id": result.baseline.id}
    assert len(await every_page(svc, "Runs.CompareRuns", "rows", include_unchanged=True, **ids)) == 4


async def test_runs_are_compared_by_row_id(either_database, services, http_app):
    old = await run(await services(quiz_suite(await http_app(QuizApp(wrong={5}).handler), 8)))
    rows = [{"id": f"r{n}", "input": f"q{n}", "expected": f"a{n}."} for n in (9, 5, 4, 3, 2)]
    svc = await services(quiz_suite(await http_app(QuizApp(wrong={2, 3}).handler), dataset={"rows": rows}))
    ids = {"candidate_id": (await run(svc)).id, "baseline_id": old.id}

    figures = (await call(svc, "Runs.CompareRuns", **ids)).comparison
    moved = await every_page(svc, "Runs.CompareRuns", "rows", page_size=2, **ids)
    everything = await every_page(svc, "Runs.CompareRuns", "rows", page_size=1, include_unchanged=True, **ids)

    assert (figures.lost_count, figures.gained_count, figures.metrics[0].change) == (2, 1, -0.25)
    assert not figures.metrics[0].HasField("tolerance")
    assert [row.trend for row in everything] == [TREND_WORSE, TREND_WORSE, TREND_BETTER, TREND_UNCLEAR]
    assert moved == everything[:3]
    assert all(row.candidate.row_id == row.baseline.row_id == row.change.row_id for row in everything)


async def test_a_gates_runs_are_listed_but_only_the_gate_can_be_watched(either_database, services, http_app):
    svc = await services(quiz_suite(await http_app(QuizApp().handler), 1))
    await run(svc)
    result = await gate(svc, await http_app(QuizApp().handler))

    listed = await every_page(svc, "Runs.ListRuns", "runs", page_size=1)

    assert [item.role for item in listed] == [ROLE_CANDIDATE, ROLE_BASELINE, ROLE_ADHOC]
    assert (await call(svc, "Runs.ListRuns", role=ROLE_BASELINE)).runs == [result.baseline]
    with pytest.raises(FailedPrecondition, match=result.id):
        await events_of(svc, "Runs.WatchRun", id=result.candidate.id)
    with pytest.raises(InvalidInput, match="negative"):
        await call(svc, "Runs.ListRuns", page_size=-1)
