"""A person corrects a score."""

import json
from dataclasses import replace

import pytest

from evals_api.v1.results_pb2 import VERDICT_ERROR, VERDICT_FAIL, VERDICT_PASS
from evals_server.core.caller import Caller
from evals_server.core.errors import FailedPrecondition, InvalidInput, NotFound, PermissionDenied
from evals_server.core.rows import Row
from evals_server.jobs.reporting import reports_of
from evals_server.jobs.retention import forget_personal, prune
from tests.support.gates import QuizApp, call, events_of, gate, quiz_suite, run

pytestmark = pytest.mark.slow

BLOCK = {"gate": {"mode": "block"}}
BUILD = {"commit": "c0ffee1"}


async def correct(svc, result, row_id, value=1, *, caller=(), **fields):
    fields = {"actor": "Ada", "reason": "It is right."} | fields
    response = await call(
        svc, "Gate.CorrectScore", *caller, run_id=result.id, row_id=row_id, value=value, **fields
    )
    return response.result.run if response.result.HasField("run") else response.result.evaluation


async def score_of(svc, result, row_id, metric="contains"):
    rows = (await call(svc, "Runs.ListRows", id=result.id)).rows
    return next(row.scores[metric] for row in rows if row.row_id == row_id)


@pytest.fixture
def quiz(services, quiz_url):
    async def open_quiz(main=None, **settings):
        return await services(
            quiz_suite(await quiz_url(**main or {}), **{"top": BLOCK, "rounds": 1} | settings)
        )

    return open_quiz


async def test_a_correction_changes_the_verdict_everywhere(either_database, quiz, quiz_url):
    svc = await quiz()
    failed = await gate(svc, await quiz_url(wrong=[3]), candidate=BUILD)
    sides = {"candidate_id": failed.candidate.id, "baseline_id": failed.baseline.id}
    assert (await call(svc, "Runs.CompareRuns", **sides)).comparison.lost_count == 1

    passed = await correct(svc, failed, "r3")

    assert (failed.verdict, passed.verdict, passed.candidate.verdict) == (VERDICT_FAIL, *[VERDICT_PASS] * 2)
    assert (passed.comparison.lost_count, passed.candidate.metrics["contains"].mean) == (0, 1)
    assert (passed.finished_at, passed.usage, passed.rounds) == (failed.finished_at, failed.usage, 1)
    assert (await call(svc, "Gate.GetEvaluation", id=failed.id)).evaluation == passed
    assert (await events_of(svc, "Gate.WatchEvaluation", id=failed.id))[-1].finished.evaluation == passed
    assert (await call(svc, "Gate.CheckPromotion", deployment=BUILD)).allowed
    assert not (await call(svc, "Gate.ListEvaluations", verdict=VERDICT_FAIL)).evaluations
    assert (await call(svc, "Runs.CompareRuns", **sides)).comparison.lost_count == 0
    score, [entry] = (
        await score_of(svc, failed.candidate, "r3"),
        (await call(svc, "Gate.ListCorrections")).corrections,
    )
    assert (score.value, score.reason) == (1, "corrected by Ada: It is right.")
    assert (score.corrected.id, score.corrected.original_value) == (entry.id, 0)
    assert score.corrected.scorer_revision == entry.scorer_revision != ""
    assert (entry.token, entry.answer.answer, entry.row.input) == ("local", "no idea", "q3")
    assert (entry.verdict_before, entry.verdict_after) == (VERDICT_FAIL, VERDICT_PASS)


async def test_the_newest_correction_holds_and_keeps_the_scorers_own_value(quiz, quiz_url):
    svc, url = await quiz(), await quiz_url(wrong=[3])
    first = await gate(svc, url)
    await correct(svc, first, "r3")

    assert (await correct(svc, first, "r3", 0.25)).verdict == VERDICT_FAIL
    for result in (first, await gate(svc, url)):
        score = await score_of(svc, result.candidate, "r3")
        assert (score.value, score.corrected.original_value) == (0.25, 0)


async def test_only_the_same_answer_to_the_same_question_of_the_same_app_gets_it(
    services, quiz_url, http_app
):
    class Rambling(QuizApp):
        def reply(self, number):
            return super().reply(number).replace("no idea", "who knows")

    main, url = await quiz_url(), await quiz_url(wrong=[3, 4])
    svc = await services(quiz_suite(main))
    await correct(svc, await run(svc, deployment={"url": url, "instance": "shop"}), "r3")

    async def value(svc, row_id="r3", **deployment):
        result = await run(svc, deployment={"url": url, "instance": "shop"} | deployment)
        return (await score_of(svc, result, row_id)).value

    assert await value(svc) == 1
    assert await value(svc, "r4") == await value(svc, instance="bank") == await value(svc, instance="") == 0
    assert await value(svc, url=await http_app(Rambling(wrong=[3]).handler)) == 0
    for changed in (
        quiz_suite(main, name="other"),
        quiz_suite(main).replace('"a3."', '"b3."'),
        quiz_suite(main, scorers=[{"exact_match": {"name": "contains"}}]),
    ):
        assert await value(await services(changed)) == 0


async def test_reused_answers_of_main_get_it_only_in_their_own_suite(services, quiz_url):
    [suite] = json.loads(quiz_suite(await quiz_url(wrong=[3]), rounds=1))["suites"]
    svc = await services(json.dumps({"suites": [suite, suite | {"name": "other"}]}))
    url, main = await quiz_url(), {"commit": "1111111"}
    first = await gate(svc, url, main=main)
    await correct(svc, await run(svc), "r3")

    second = await gate(svc, url, main=main)
    await correct(svc, first.baseline, "r3")
    other = await gate(svc, url, main=main, suite="other")

    assert all(each.HasField("baseline_asked_at") for each in (second, other))
    assert [each.baseline.metrics["contains"].mean for each in (second, other)] == [1, 0.9]
    assert any("corrected" in note for note in second.notes)


async def test_derived_metrics_follow(services, quiz_url):
    rows = [{"id": "r0", "input": "q0", "expected": "a0.", "min_score": 1}]
    svc = await services(
        quiz_suite(await quiz_url(wrong=[0]), dataset={"rows": rows}, thresholds={"pass_rate": {"min": 1}})
    )
    failed = await run(svc)

    assert (failed.verdict, (await correct(svc, failed, "r0")).verdict) == (VERDICT_FAIL, VERDICT_PASS)


async def test_another_fail_stands(quiz, quiz_url):
    svc = await quiz(thresholds={"contains": {"tolerance": 0.15}, "errors": {"max": 0}})
    failed = await gate(svc, await quiz_url(wrong=[3], broken=[4]))

    still = await correct(svc, failed, "r3")

    assert (still.verdict, [reason.metric for reason in still.reasons]) == (VERDICT_FAIL, ["errors"])
    with pytest.raises(FailedPrecondition, match="its call failed"):
        await correct(svc, failed, "r4")


async def test_mains_confirmed_failures_stay_confirmed(quiz, quiz_url):
    svc = await quiz(main={"broken": [9]})
    failed = await gate(svc, await quiz_url(wrong=[3, 9]))

    assert (failed.verdict, (await correct(svc, failed, "r3")).verdict) == (VERDICT_FAIL, VERDICT_PASS)


async def test_mains_outage_stays_an_error(quiz, quiz_url):
    svc = await quiz(main={"broken": range(10)})
    broken = await gate(svc, await quiz_url(wrong=[3]))

    assert (broken.verdict, (await correct(svc, broken, "r3")).verdict) == (VERDICT_ERROR, VERDICT_ERROR)


async def test_a_fail_that_the_scores_do_not_explain_stands(quiz, quiz_url):
    svc = await quiz()
    failed = await gate(svc, await quiz_url(wrong=[3]))
    failed.reasons.add(metric="rule", verdict=VERDICT_FAIL, message="A rule of another release failed.")
    await svc.db.write(lambda tx: tx.execute("UPDATE jobs SET snapshot = ?", failed.SerializeToString()))

    assert [reason.metric for reason in (await correct(svc, failed, "r3")).reasons] == ["rule"]


async def test_an_earlier_attempt_counts_with_the_correction_and_no_more(quiz, http_app):
    svc, app = await quiz(), QuizApp(wrong=[3])
    url = await http_app(app.handler)
    same = [await gate(svc, url, candidate=BUILD) for _ in range(2)]
    app.wrong = {4}
    await gate(svc, url, candidate={"commit": "decade1"})
    app.wrong = {5}
    other = await gate(svc, url, candidate={"commit": "decade1"})

    assert (await correct(svc, same[1], "r3")).verdict == VERDICT_PASS
    held = await correct(svc, other, "r5")
    assert (held.verdict, "earlier attempt" in held.reasons[0].message) == (VERDICT_FAIL, True)


async def test_a_pass_needs_the_evidence_that_the_gate_would_have_gathered(quiz, quiz_url):
    svc, url = await quiz(rows=50, rounds=5), await quiz_url(wrong=range(20))
    result = await gate(svc, url)
    assert (result.verdict, result.rounds) == (VERDICT_FAIL, 1)

    verdicts = [(await correct(svc, result, f"r{number}")).verdict for number in range(20)]

    assert (verdicts[0], verdicts[17], verdicts[19]) == (VERDICT_FAIL, VERDICT_ERROR, VERDICT_PASS)


async def test_unchecked_answers_of_main_make_it_an_error(quiz, quiz_url):
    svc = await quiz(main={"wrong": [7, 8]})
    failed = await gate(svc, await quiz_url(wrong=[3, 7, 8]))

    result = await correct(svc, failed, "r3")

    assert (result.verdict, "not asked again" in result.reasons[0].message) == (VERDICT_ERROR, True)


async def test_a_cancelled_gate_gets_no_verdict(quiz, http_app):
    svc, app = await quiz(), QuizApp(wrong=range(10))
    app.hold_from = 1
    started = await gate(svc, await http_app(app.handler), wait=False)
    with pytest.raises(FailedPrecondition, match="has not ended"):
        await correct(svc, started, "r0")
    while not (rows := (await call(svc, "Runs.ListRows", id=started.candidate.id)).rows):
        pass
    await call(svc, "Gate.CancelEvaluation", id=started.id)
    app.release.set()

    assert (await correct(svc, started, rows[0].row_id)).verdict == VERDICT_ERROR


async def test_the_commits_status_follows(served_github, quiz, quiz_url):
    svc, sha = await quiz(), served_github.commit("acme/shop")
    failed = await gate(svc, await quiz_url(wrong=[3]), candidate={"repository": "acme/shop", "commit": sha})
    await reports_of(svc, failed.id)

    for value in (1, 0):
        await correct(svc, failed, "r3", value)
        await reports_of(svc, failed.id)

    assert served_github.states(sha)[-3:] == ["failure", "success", "failure"]


async def test_a_token_corrects_and_reads_only_its_own_app(quiz):
    svc = await quiz(main={"wrong": [3]})
    result = await run(svc, deployment={"instance": "shop"})
    bank = Caller("bank", frozenset({"override"}), instances=("bank",))

    with pytest.raises(PermissionDenied):
        await correct(svc, result, "r3", caller=[bank])
    await correct(svc, result, "r3", caller=[replace(bank, instances=("shop",))])

    assert not (await call(svc, "Gate.ListCorrections", bank)).corrections


@pytest.mark.parametrize(
    ("fields", "error", "message"),
    [
        pytest.param({"row_id": "r33"}, NotFound, "no row with the id 'r33'", id="row"),
        pytest.param({"round": 2}, NotFound, "in round 2", id="round"),
        pytest.param(
            {"metric": ""}, InvalidInput, "Name the metric.*contains, exact_match", id="which-metric"
        ),
        pytest.param({"metric": "latency_ms"}, InvalidInput, "not a score that can be", id="a-cost"),
        pytest.param({"value": 5}, InvalidInput, "from 0 to 1", id="range"),
        pytest.param({"value": float("nan")}, InvalidInput, "from 0 to 1", id="nan"),
        pytest.param({"value": None}, InvalidInput, "value are required", id="no-value"),
        pytest.param({"reason": " "}, InvalidInput, "reason is required", id="no-reason"),
        pytest.param({"actor": ""}, InvalidInput, "actor is required", id="no-actor"),
    ],
)
async def test_a_correction_that_does_not_fit_is_refused(quiz, fields, error, message):
    svc = await quiz(scorers=["contains", "exact_match", "latency_ms"])

    with pytest.raises(error, match=message):
        await correct(svc, await run(svc), **{"row_id": "r3", "metric": "contains"} | fields)
    assert not (await call(svc, "Gate.ListCorrections")).corrections


async def test_answers_that_differ_need_their_round(quiz, http_app):
    class Varying(QuizApp):
        def reply(self, number):
            return f"guess {self.asked[number] % 2}"

    svc = await quiz(rows=1)
    result = await run(svc, deployment={"url": await http_app(Varying().handler)}, rounds=3)

    with pytest.raises(InvalidInput, match=r"2 different answers. Name a round: 1, 2, 3"):
        await correct(svc, result, "r0")
    assert (await correct(svc, result, "r0", round=1)).metrics["contains"].mean == pytest.approx(2 / 3)


async def test_retention_spares_a_correction_that_is_in_use(either_database, quiz):
    svc = await quiz(main={"wrong": [3, 4]})
    result = await run(svc)
    for row_id in ("r3", "r4"):
        await correct(svc, result, row_id)
    await svc.db.write(lambda tx: tx.execute("UPDATE corrections SET used_at = 0"))
    await run(svc, row_ids=["r3"])

    await prune(svc, 1)

    assert [entry.row.id for entry in (await call(svc, "Gate.ListCorrections")).corrections] == ["r3"]


async def test_forgetting_removes_corrections_of_production_questions(quiz, quiz_url):
    svc = await quiz()
    await svc.folder.append("quiz/reviewed.jsonl", [Row("t1", "q4155550123", ("other",))])
    result = await gate(svc, await quiz_url(wrong=[3]))
    await correct(svc, result, "t1", reason="Call 4155550123.")
    await correct(svc, result, "r3")

    await forget_personal(svc)

    assert [entry.row.id for entry in (await call(svc, "Gate.ListCorrections")).corrections] == ["r3"]
    assert not any(b"4155550123" in file.read_bytes() for file in svc.home.glob("evals.db*"))


async def test_the_command_corrects_lists_and_calibrates(evals, suite_source, quiz_url, tmp_path):
    text = quiz_suite(await quiz_url(), rounds=1)
    source = await suite_source(text)
    await evals("gate", *source, "--candidate", await quiz_url(wrong=[3]))
    why = ["--reason", "It is right.", "--actor", "Ada"]

    passed = await evals("runs", "correct", "latest", *source, "--row", "r3", "--score", 1, *why)
    await evals("runs", "correct", "latest", *source, "--row", "r4", "--score", 0, "--main", *why)
    log = await evals("runs", "corrections", *source)
    (tmp_path / "suites.yaml").write_text(text)
    server = source if "--server" in source else []
    [report] = (await evals("calibrate", "suites.yaml", "--corrections", *server, "--json")).json["scorers"]

    assert (passed.code, "PASS" in passed.out) == (0, True)
    assert "contains of r3, 0 -> 1. The verdict went from fail to pass." in passed.err
    assert [line.split()[4:9] for line in log.out.splitlines()[1:]] == [
        ["r4", "contains", "1", "->", "0"],
        ["r3", "contains", "0", "->", "1"],
    ]
    assert (report["rows"], report["misses"], report["false_passes"]) == (2, 1, 1)


async def test_a_question_that_the_change_dropped_still_counts(served_github, quiz, quiz_url):
    svc, own = await quiz(), [{"id": f"own{n}", "input": f"q{n}", "expected": f"a{n}."} for n in (77, 78)]
    old = served_github.commit("acme/shop", {".seagit/evals/golden.jsonl": "\n".join(map(json.dumps, own))})
    new = served_github.commit("acme/shop", {".seagit/evals/golden.jsonl": json.dumps(own[0])})
    build = {"repository": "acme/shop", "commit": new}
    failed = await gate(svc, await quiz_url(wrong=[3, 78]), candidate=build, main={"commit": old})

    still = await correct(svc, failed, "r3")

    assert (still.verdict, "main's own commit" in still.reasons[0].message) == (VERDICT_FAIL, True)
    assert (await correct(svc, failed, "own78")).verdict == VERDICT_PASS


async def test_answers_that_the_gate_doubted_stay_missing(quiz, http_app):
    class Cached(QuizApp):
        async def __call__(self, request):
            response = await super().__call__(request)
            response.headers["X-Cache"] = "HIT"
            return response

    svc = await quiz()
    doubted = await gate(svc, await http_app(Cached(wrong=[3]).handler))
    again = (await call(svc, "Gate.Rescore", id=doubted.id, wait=True)).result.evaluation

    assert [each.verdict for each in (doubted, again, await correct(svc, doubted, "r3"))] == [
        VERDICT_ERROR
    ] * 3


async def test_a_person_can_score_what_the_scorer_could_not(quiz, tmp_path):
    (tmp_path / "touchy.py").write_text("def score(input):\n    return 1 / int(input[1:]) > 0\n")
    scorer = {"python": {"function": "touchy:score", "name": "fine", "range": [0, 1]}}
    svc = await quiz(scorers=[scorer], thresholds={"fine": {"min": 1}})
    errored = await run(svc)

    assert (errored.verdict, (await correct(svc, errored, "r0")).verdict) == (VERDICT_ERROR, VERDICT_PASS)
    assert (await run(svc)).verdict == VERDICT_PASS
