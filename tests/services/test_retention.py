import pytest

from evals_server.core.errors import NotFound
from evals_server.core.rows import Row
from evals_server.jobs.retention import forget_personal, prune
from tests.support.gates import QuizApp, call, finished, gate, quiz_suite, run


async def test_pruning_spares_what_promotion_and_the_audit_log_read(either_database, services, http_app):
    main_url, app = await http_app(QuizApp().handler), QuizApp()
    svc = await services(quiz_suite(main_url, 4, top={"gate": {"mode": "block"}}))
    url = await http_app(app.handler)

    async def evaluate(commit, wrong=()):
        app.wrong = set(wrong)
        return await gate(svc, url, candidate={"commit": commit})

    async def rows_of(evaluation):
        return len((await call(svc, "Runs.ListRows", id=evaluation.candidate.id)).rows)

    lone, anonymous, superseded = await run(svc), await evaluate(""), await evaluate("aaaaaaa")
    older, overridden = await evaluate("aaaaaaa"), await evaluate("bbbbbbb", wrong=range(4))
    await call(svc, "Gate.OverridePromotion", deployment={"commit": "bbbbbbb"}, actor="Ana", reason="Urgent.")
    newest = await evaluate("ccccccc")
    await prune(svc, 1)
    assert len((await call(svc, "Runs.ListRuns")).runs) == 11

    await prune(svc, -1)

    for gone in (lone, anonymous.candidate):
        with pytest.raises(NotFound):
            await call(svc, "Runs.GetRun", id=gone.id)
    for commit in ("aaaaaaa", "bbbbbbb", "ccccccc"):
        assert (await call(svc, "Gate.CheckPromotion", deployment={"commit": commit})).allowed
    assert [await rows_of(kept) for kept in (superseded, older, overridden, newest)] == [0, 0, 4, 4]
    assert "retention" in (await finished(svc, older)).notes[0]
    ids = {"candidate_id": newest.candidate.id, "baseline_id": overridden.candidate.id}
    assert (await call(svc, "Runs.CompareRuns", **ids)).comparison.gained_count == 4


async def test_forgetting_leaves_no_trace_of_a_production_question(services, http_app):
    svc = await services(quiz_suite(await http_app(QuizApp().handler), 2))
    url = await http_app(QuizApp().handler)
    public = await gate(svc, url)
    await svc.folder.append("quiz/reviewed.jsonl", [Row("t1", "q4155550123", ("a4155550123",))])
    assert (await gate(svc, url)).candidate.rows == 3

    assert await forget_personal(svc) == 1

    assert all(b"4155550123" not in path.read_bytes() for path in svc.home.glob("evals.db*"))
    assert [kept.id for kept in (await call(svc, "Gate.ListEvaluations")).evaluations] == [public.id]


async def test_forgetting_a_fail_does_not_bring_back_the_pass_before_it(either_database, promoting):
    p, other = await promoting(), {"instance": "shop", "commit": "2222222"}
    await p.evaluate("pass")
    await p.evaluate("pass", other)
    await p.svc.folder.append("quiz/reviewed.jsonl", [Row("t1", "q77", ("a77",))])
    await p.evaluate("fail")

    await forget_personal(p.svc)

    assert ((await p.check()).allowed, (await p.check(other)).allowed) == (False, True)
