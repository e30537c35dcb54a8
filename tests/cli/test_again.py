"""Trying again cheaply: on some rows, on stored answers, and against recorded ones."""

import json
from pathlib import Path

import pytest

from evals_api.v1.results_pb2 import VERDICT_FAIL, VERDICT_PASS
from evals_server.core.caller import Caller
from evals_server.core.errors import InvalidInput, PermissionDenied
from evals_server.jobs.reporting import reports_of
from tests.support.gates import QuizApp, call, finished, gate, interrupt, quiz_suite, run
from tests.support.judges import ScriptedJudge
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

BLOCK = {"gate": {"mode": "block"}}
COMMIT = ["--commit", "c0ffee1"]
CI = Caller("ci", frozenset({"gate", "read"}))


def tagged(count=10, **changes):
    rows = [
        {"id": f"r{n}", "input": f"q{n}", "expected": f"a{n}.", "tags": {"area": "ab"[n % 2], "hard": n > 5}}
        for n in range(count)
    ]
    return {"rows": [row | changes.get(row["id"], {}) for row in rows]}


def right(numbers=range(10)):
    return [{"input": f"q{n}", "answer": f"It is a{n}."} for n in numbers]


def write(name, records):
    Path(name).write_text("".join(json.dumps(record) + "\n" for record in records))
    return name


def ids(run):
    return [row["row_id"] for row in run["results"]]


@pytest.mark.parametrize(
    ("choice", "asked"),
    [
        pytest.param(["--rows", "r3,r1"], ["r1", "r3"], id="ids"),
        pytest.param(["--tag", "area=a", "--tag", "hard=true"], ["r6", "r8"], id="all-keys"),
        pytest.param(["--tag", "area=a", "--tag", "area=b", "--rows", "r0,r1"], ["r0", "r1"], id="any-value"),
    ],
)
async def test_only_the_chosen_rows_are_asked(evals, suite_source, quiz_url, choice, asked):
    source = await suite_source(quiz_suite(await quiz_url(), dataset=tagged(), rounds=1))

    gated = (await evals("gate", *source, "--candidate", await quiz_url(), *choice, "--json")).json

    assert ids(gated["candidate"]) == ids(gated["baseline"]) == asked
    assert ids((await evals("run", *source, *choice, "--json")).json) == asked


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        (["--rows", "r33"], "no row with the id 'r33'. Did you mean 'r3'?"),
        (["--tag", "area=c"], "No row has the tag 'area=c'"),
        (["--tag", "area"], "Write KEY=VALUE"),
        (["--tag", "area=a", "--rows", "r1"], "No row has all"),
    ],
)
async def test_a_choice_that_picks_nothing_is_an_error(evals, quiz_url, choice, message):
    Path("suites.yaml").write_text(quiz_suite(await quiz_url(), dataset=tagged()))

    outcome = await evals("run", "suites.yaml", *choice)

    assert (outcome.code, message in outcome.out + outcome.err) == (2, True)


@pytest.mark.parametrize("choice", [["--rows", "r1"], ["--tag", "area=b"]])
async def test_thresholds_on_other_rows_are_left_out(evals, quiz_url, choice):
    thresholds = {"contains[area=a]": {"min": 1}, "rows": {"min": 10}}
    Path("suites.yaml").write_text(quiz_suite(await quiz_url(), dataset=tagged(), thresholds=thresholds))

    outcome = await evals("run", "suites.yaml", *choice)

    assert (outcome.code, "1.000" in outcome.out) == (0, True)
    assert "do not apply to the chosen rows: contains[area=a], rows" in outcome.out


@pytest.mark.parametrize("kind", ["partial", "rescored", "recorded"])
@pytest.mark.parametrize("earlier", [None, VERDICT_FAIL, VERDICT_PASS])
async def test_such_a_gate_changes_nothing_about_a_release(served_github, services, quiz_url, kind, earlier):
    text = quiz_suite(await quiz_url(), rounds=1, top=BLOCK)
    svc, sha = await services(text), served_github.commit("acme/shop")
    build, wrong = {"repository": "acme/shop", "commit": sha}, [3] if earlier == VERDICT_FAIL else []
    first = await gate(svc, await quiz_url(wrong=wrong), candidate=build if earlier else {})
    await reports_of(svc, first.id)
    statuses = served_github.states(sha)
    # It comes to the opposite verdict.
    fails = earlier == VERDICT_PASS

    if kind == "partial":
        again = await gate(svc, await quiz_url(wrong=[0] * fails), candidate=build, row_ids=["r0"])
    elif kind == "recorded":
        answers = [each | {"answer": "no"} if fails else each for each in right()]
        again = await gate(svc, "", caller=CI, candidate=build, candidate_answers={"answers": answers})
    else:
        rules = {"contains": {"min": 0.5}} | ({"rows": {"min": 11}} if fails else {})
        svc = await services(quiz_suite("http://127.0.0.1:1", top=BLOCK, thresholds=rules))
        again = (await call(svc, "Gate.Rescore", id=first.id, wait=True)).result.evaluation
    await reports_of(svc, again.id)

    assert (again.verdict, bool(again.advisory)) == (VERDICT_FAIL if fails else VERDICT_PASS, True)
    check = await call(svc, "Gate.CheckPromotion", deployment=build)
    assert (check.allowed, check.evaluation.id) == (fails, first.id if earlier else "")
    assert served_github.states(sha) == statuses


async def test_a_partial_gate_neither_voids_an_override_nor_shows_that_there_is_a_main(services, quiz_url):
    main = await quiz_url()
    svc = await services(quiz_suite(main, top=BLOCK, thresholds={"contains": {"min": 0.5}}))
    overridden, gated = ({"instance": "shop", "commit": commit} for commit in ("aaaaaaa", "bbbbbbb"))
    await call(svc, "Gate.OverridePromotion", deployment=overridden, actor="Ada", reason="It is urgent.")
    await gate(svc, await quiz_url(), candidate=gated)

    await gate(svc, await quiz_url(), candidate=overridden, main={"url": main}, row_ids=["r0"])

    for build in (overridden, gated):
        assert (await call(svc, "Gate.CheckPromotion", deployment=build)).allowed


async def test_rescoring_applies_todays_suite_without_a_call(evals, http_app):
    main, app = QuizApp(), QuizApp(wrong=[3])
    url = await http_app(main.handler)
    # Without ids, a row's id changes with its expected answer.
    rows = [{"input": f"q{n}", "expected": f"a{n}."} for n in range(10)]
    Path("suites.yaml").write_text(quiz_suite(url, dataset={"rows": rows}, rounds=1))
    first = await evals("gate", "suites.yaml", "--candidate", await http_app(app.handler), "--json")
    calls = main.calls, app.calls

    same = await evals("runs", "rescore", "latest", "suites.yaml", "--json")
    rows[3]["expected"] = ["a3.", "no idea"]
    Path("suites.yaml").write_text(
        quiz_suite(url, dataset={"rows": rows}, scorers=["contains", "latency_ms"])
    )
    mended = await evals("runs", "rescore", first.json["id"], "suites.yaml")

    assert (first.code, same.code, mended.code) == (1, 1, 0)
    assert same.json["comparison"]["metrics"] == first.json["comparison"]["metrics"]
    assert (same.json["usage"].get("target", {}).get("calls", 0), (main.calls, app.calls)) == (0, calls)
    assert ("latency_ms" in mended.out, "only scored the answers" in mended.out) == (True, True)
    assert (await evals("runs", "show", first.json["id"], "--json")).json == first.json


async def test_rescoring_keeps_what_the_gate_found_out(evals, suite_source, quiz_url):
    thresholds = {"contains": {"tolerance": 0.2}, "broken": {"max": 0}}
    main = await quiz_url(broken=[9])
    source = await suite_source(quiz_suite(main, 20, thresholds=thresholds))
    first = (await evals("gate", *source, "--candidate", await quiz_url(wrong=[3, 9]), "--json")).json

    again = (await evals("runs", "rescore", first["id"], *source, "--json")).json

    assert (first["comparison"]["broken_count"], first["verdict"]) == (1, "VERDICT_FAIL")
    assert (again["reasons"], again["rounds"]) == (first["reasons"], first["rounds"])
    assert again["comparison"]["metrics"] == first["comparison"]["metrics"]


async def test_a_new_or_reworded_question_is_missing_and_a_partial_run_stays_partial(evals, quiz_url):
    url, limit = await quiz_url(), {"contains": {"min": 1}}
    Path("suites.yaml").write_text(quiz_suite(url, dataset=tagged(), thresholds=limit))
    whole = (await evals("run", "suites.yaml", "--json")).json["id"]
    part = (await evals("run", "suites.yaml", "--rows", "r1,r2", "--rounds", 2, "--json")).json["id"]
    Path("suites.yaml").write_text(quiz_suite(url, dataset=tagged(11, r0={"input": "q00"}), thresholds=limit))

    missing = await evals("runs", "rescore", whole, "suites.yaml")
    partial = await evals("runs", "rescore", part, "suites.yaml", "--json")

    assert (missing.code, f"{whole} has no answer to 2 questions" in missing.out) == (2, True)
    assert (partial.code, ids(partial.json)) == (0, ["r1", "r1", "r2", "r2"])


@pytest.mark.parametrize("baseline", ["baseline.jsonl", "baseline.csv", "the run's id"])
async def test_a_team_without_a_live_main_commits_its_baseline(
    evals, suite_source, http_app, quiz_url, baseline
):
    main = QuizApp(wrong=[9])
    source = await suite_source(quiz_suite(await http_app(main.handler), top=BLOCK, allow_recorded=["main"]))
    stored = (await evals("run", *source, "--rounds", 2, "--json")).json["id"]
    if baseline.startswith("baseline"):
        await evals("runs", "export", stored, *source, "--output", baseline)
    else:
        baseline = stored

    async def gated(*options, **behaviour):
        return await evals(
            "gate", *source, "--candidate", await quiz_url(**behaviour), "--main", baseline, *options
        )

    worse, same = await gated(wrong=range(5)), await gated(*COMMIT, "--json", wrong=[9])

    assert (worse.code, same.code, main.calls) == (1, 0, 20)
    assert f"the answers in {baseline}" in worse.out
    assert (same.json["baseline"]["rounds"], same.json["baseline"]["metrics"]["contains"]["mean"]) == (2, 0.9)
    assert (await evals("promote", "check", *source, *COMMIT)).code == 0


@pytest.mark.parametrize(
    ("allowed", "side", "counts"),
    [([], "main", False), (["main"], "main", True), (["main"], "candidate", False)],
)
async def test_a_server_counts_only_the_recorded_sides_that_the_suite_allows(
    services, quiz_url, allowed, side, counts
):
    svc = await services(quiz_suite(await quiz_url(), top=BLOCK, allow_recorded=allowed))
    url, build = await quiz_url() if side == "main" else "", {"commit": "c0ffee1"}

    result = await gate(svc, url, caller=CI, candidate=build, **{f"{side}_answers": {"answers": right()}})

    assert result.verdict == VERDICT_PASS
    assert (await call(svc, "Gate.CheckPromotion", deployment=build)).allowed == counts


@pytest.mark.parametrize("allowed", [[], ["candidate"]])
async def test_a_pull_request_cannot_supply_a_recorded_targets_answers(served_github, services, allowed):
    row = {"input": "q0", "expected": "a0.", "output": "a0."}
    suite = {
        "name": "quiz",
        "target": {"type": "recorded"},
        "dataset": {"rows": [row]},
        "scorers": ["contains"],
    }
    suite |= {"thresholds": {"contains": {"min": 1}}, "allow_recorded": allowed}
    svc = await services(json.dumps({"suites": [suite]} | BLOCK))
    sha = served_github.commit("acme/shop", {".seagit/evals/golden.jsonl": json.dumps(row | {"input": "q1"})})
    build = {"instance": "shop", "repository": "acme/shop", "commit": sha}

    assert (await gate(svc, "", caller=CI, candidate=build)).candidate.rows == 2
    assert (await call(svc, "Gate.CheckPromotion", deployment=build)).allowed == bool(allowed)


@pytest.mark.parametrize(
    "gap",
    [
        pytest.param([], id="left-out"),
        pytest.param([{"input": "q3", "answer": ""}], id="blank"),
        pytest.param([{"input": "q3", "error": "HTTP 500"}], id="failed"),
        pytest.param([{"id": "r3", "input": "an older wording", "answer": "no"}], id="reworded"),
    ],
)
async def test_a_gap_in_mains_answers_never_helps(evals, quiz_url, gap):
    Path("suites.yaml").write_text(quiz_suite("http://127.0.0.1:1"))
    baseline = write("main.jsonl", [*right({*range(10)} - {3}), *gap])

    lost = await evals("gate", "suites.yaml", "--candidate", await quiz_url(wrong=[3]), "--main", baseline)
    kept = await evals("gate", "suites.yaml", "--candidate", await quiz_url(), "--main", baseline)

    assert (lost.code, kept.code) == (2, 0)


async def test_a_gap_in_the_candidates_answers_never_helps(evals, quiz_url):
    thresholds = {"contains": {"tolerance": 0.05}, "latency_ms": {"max": 9000}}
    Path("suites.yaml").write_text(quiz_suite(await quiz_url(), thresholds=thresholds))

    whole = await evals("gate", "suites.yaml", "--candidate", write("all.jsonl", right()))
    lacking = await evals("gate", "suites.yaml", "--candidate", write("some.jsonl", right(range(9))))

    assert (whole.code, lacking.code) == (0, 2)
    assert "latency_ms was not measured" in whole.out
    assert "some.jsonl has no answer to 1 question" in lacking.out


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ([], "has no answers"),
        ([{"input": "q0"}], "main.jsonl:1: has no `output`"),
        ([{"output": "a0."}], "main.jsonl:1: has neither"),
        ([{"input": "q0", "output": "a", "latency_ms": "soon"}], "`latency_ms` is 'soon'"),
        ([{"input": "another", "output": "a"}], "No answer in main.jsonl fits"),
    ],
)
async def test_a_file_that_cannot_be_used_is_named(evals, quiz_url, records, message):
    Path("suites.yaml").write_text(quiz_suite(await quiz_url()))

    outcome = await evals("gate", "suites.yaml", "--main", write("main.jsonl", records))

    assert (outcome.code, message in outcome.out + outcome.err) == (2, True)


async def test_a_stored_run_stands_only_for_its_own_app_and_commit(services, quiz_url):
    svc = await services(quiz_suite(await quiz_url()))
    stored = {"run_id": (await run(svc, deployment={"instance": "shop", "commit": "aaaaaaa"})).id}
    bank = Caller("bank", instances=("bank",))

    with pytest.raises(PermissionDenied):
        await gate(svc, await quiz_url(), caller=bank, candidate={"instance": "bank"}, main_answers=stored)
    with pytest.raises(InvalidInput, match="not of 'bank'"):
        await gate(svc, await quiz_url(), candidate={"instance": "bank"}, main_answers=stored)
    with pytest.raises(InvalidInput, match="not of bbbbbbb"):
        await gate(svc, "", candidate={"commit": "bbbbbbb"}, candidate_answers=stored)


async def test_a_gate_against_recorded_answers_goes_on_after_a_crash(services, http_app):
    from evals_server.jobs.submit import resume

    svc, app = await services(quiz_suite("http://127.0.0.1:1")), QuizApp()
    app.hold_from = 4
    started = await gate(svc, await http_app(app.handler), main_answers={"answers": right()}, wait=False)
    await eventually(lambda: app.calls == 10)
    await interrupt(svc)
    app.release.set()

    await resume(svc, started.id)

    result = await finished(svc, started)
    assert (result.verdict, result.baseline.metrics["contains"].scored) == (VERDICT_PASS, 10)


async def test_a_missing_answer_that_cannot_matter_is_no_error(evals, quiz_url):
    url, limit = await quiz_url(), {"contains": {"min": 0.5}}
    Path("suites.yaml").write_text(quiz_suite(url, thresholds=limit))
    await evals("run", "suites.yaml", "--rounds", 2)
    Path("suites.yaml").write_text(quiz_suite(url, 11, thresholds=limit))

    assert (await evals("runs", "rescore", "suites.yaml")).code == 0


async def test_conversations_are_scored_again_turn_by_turn(evals, quiz_url):
    def suite(first):
        turns = [{"input": "q1", "expected": first}, {"input": "q2", "expected": "a2."}]
        target = {"request": {"q": "{{input}}", "session": "{{session}}"}}
        rows = {"rows": [{"turns": turns}]}
        Path("suites.yaml").write_text(
            quiz_suite(url, dataset=rows, target=target, thresholds={"contains": {"min": 1}})
        )

    url = await quiz_url()
    suite("wrong")
    failed = await evals("run", "suites.yaml")
    suite("a1.")

    assert (failed.code, (await evals("runs", "rescore", "suites.yaml")).code) == (1, 0)


async def test_a_dry_run_counts_no_call_to_a_recorded_side(evals, quiz_url):
    Path("suites.yaml").write_text(quiz_suite(await quiz_url()))
    options = ["--main", write("main.jsonl", right()), "--max-calls", 10]

    estimate = (await evals("gate", "suites.yaml", *options, "--dry-run", "--json")).json

    assert estimate.get("estimate", estimate)["fewest"]["target"]["calls"] == 10
    assert (await evals("gate", "suites.yaml", *options)).code == 0


async def test_a_file_too_large_for_a_server_is_refused(evals, serve, quiz_url, monkeypatch):
    server = await serve(quiz_suite(await quiz_url()))
    monkeypatch.setenv("EVALS_API_TOKEN", server.token)
    large = write("large.jsonl", [each | {"answer": "a" * 500_000} for each in right()])

    outcome = await evals("gate", "--server", server.grpc_address, "--main", large)

    assert (outcome.code, "large.jsonl" in outcome.err, "run's id" in outcome.err) == (2, True, True)


async def test_recorded_sides_are_compared_by_a_judge(services, http_app, quiz_url):
    def a_real_answer_wins(asked):
        return {
            "reason": "It answers.",
            "winner": "B" if "no idea" in asked.user.split("<answer_B")[0] else "A",
        }

    top = {"judge": {"url": await http_app(ScriptedJudge(a_real_answer_wins).handle), "model": "m"}}
    rules = {"scorers": ["preference"], "thresholds": {"preference": {"tolerance": 0.1}}, "rounds": 1}
    svc = await services(quiz_suite(await quiz_url(), top=top, **rules))
    url, worse = await quiz_url(wrong=range(4)), [each | {"answer": "no idea"} for each in right(range(4))]

    live = await gate(svc, url)
    results = [
        live,
        (await call(svc, "Gate.Rescore", id=live.id, wait=True)).result.evaluation,
        await gate(svc, url, main_answers={"answers": right()}),
        await gate(svc, "", candidate_answers={"answers": worse + right(range(4, 10))}),
    ]

    assert {(each.verdict, each.candidate.metrics["preference"].mean) for each in results} == {
        (VERDICT_FAIL, 0.3)
    }
