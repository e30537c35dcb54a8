from datetime import UTC, datetime, timedelta

import pytest

from evals_api.v1 import results_pb2 as pb
from evals_server.core.errors import EvalsError, InvalidAppFile, NotFound
from evals_server.integrations.github import read_files
from evals_server.jobs.reporting import report_again, reports_of
from evals_server.reporters.base import ReportContent
from evals_server.reporters.github import GitHubReporter
from tests.support.gates import QuizApp, finished, gate, quiz_suite
from tests.support.github import error
from tests.support.waiting import eventually

REPO = "acme/shop"


@pytest.fixture
def sha(github):
    return github.commit(REPO, {"evals/golden.jsonl": "0123456789"})


@pytest.fixture
def send(github, sha):
    async def send(verdict=None, reason="", *, id="ev_1", commit=sha, age=0, metric="contains", **fields):
        subject = pb.Evaluation(
            id=id,
            suite="quiz",
            verdict=verdict,
            reasons=[{"message": reason, "metric": metric}] if reason else [],
            candidate={"deployment": {"repository": REPO, "commit": commit}},
            finished_at=datetime.now(UTC) - timedelta(hours=age),
            **{"state": pb.STATE_FINISHED if verdict else pb.STATE_RUNNING} | fields,
        )
        await GitHubReporter(github.url, github.token).send(ReportContent(subject, None, ""))

    return send


async def test_a_gate_is_pending_and_then_shows_its_verdict(github, sha, services, http_app, monkeypatch):
    monkeypatch.setenv("EVALS_PUBLIC_URL", "https://evals.example.com/")
    app = QuizApp(wrong=range(8))
    app.hold_from = 0
    svc = await services(quiz_suite(await http_app(QuizApp().handler)))

    candidate = {"repository": REPO, "commit": sha[:7]}
    started = await gate(svc, await http_app(app.handler), candidate=candidate, wait=False)
    await eventually(lambda: github.states(sha) == ["pending"])
    app.release.set()
    await finished(svc, started)
    await reports_of(svc, started.id)

    assert github.states(sha) == ["pending", "failure"]
    status = github.statuses[sha][-1]
    assert status["context"] == "seagit/evals"
    assert status["description"].startswith("Failed: contains fell by 0.8")
    assert status["target_url"] == f"https://evals.example.com/ui/evaluations/{started.id}"


async def test_the_status_links_to_the_mlflow_run(github, sha, mlflow_url, services, http_app, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_url)
    svc = await services(quiz_suite(await http_app(QuizApp().handler)))

    result = await gate(svc, await http_app(QuizApp().handler), candidate={"repository": REPO, "commit": sha})

    in_mlflow, _ = await reports_of(svc, result.id)
    assert github.statuses[sha][-1]["target_url"] == in_mlflow.url != ""


async def test_a_status_that_was_refused_can_be_sent_again(github, sha, services, http_app):
    app = QuizApp()
    app.hold_from = 0
    svc = await services(quiz_suite(await http_app(QuizApp().handler)))
    candidate = {"repository": REPO, "commit": sha}
    started = await gate(svc, await http_app(app.handler), candidate=candidate, wait=False)
    await eventually(lambda: app.calls and github.states(sha))
    github.remaining = 0
    app.release.set()

    assert (await finished(svc, started)).verdict == pb.VERDICT_PASS
    [lost] = await reports_of(svc, started.id)
    github.remaining = 100
    [sent] = await report_again(svc, started.id)

    assert "rate limit exceeded. It asks for a wait of" in lost.error
    assert (lost.delivered, sent.delivered, github.states(sha)) == (False, True, ["pending", "success"])


async def test_statuses_can_be_turned_off(github, sha, services, http_app, monkeypatch):
    monkeypatch.setenv("GITHUB_STATUS", "false")
    svc = await services(quiz_suite(await http_app(QuizApp().handler)))

    result = await gate(svc, await http_app(QuizApp().handler), candidate={"repository": REPO, "commit": sha})

    assert (await reports_of(svc, result.id), github.states(sha)) == ([], [])


@pytest.mark.parametrize(
    ("verdict", "reason", "fields", "state", "text"),
    [
        (pb.VERDICT_PASS, "", {}, "success", "Passed"),
        (pb.VERDICT_WARN, "There is no main.", {}, "success", "Passed with a warning: There is no main."),
        (pb.VERDICT_ERROR, "2 of 10 scored.", {}, "error", "Could not evaluate: 2 of 10 scored."),
        (pb.VERDICT_ERROR, "It said: I am Ann", {"metric": ""}, "error", "Could not evaluate"),
        (pb.VERDICT_ERROR, "By root.", {"state": pb.STATE_CANCELLED}, "error", "Cancelled"),
        (pb.VERDICT_FAIL, "tone 🙂\nfell", {}, "failure", "Failed: tone fell"),
        (pb.VERDICT_FAIL, "é" * 500, {}, "failure", f"Failed: {'é' * 124}…"),
    ],
    ids=["pass", "warn", "error", "a-quote-stays-private", "cancelled", "no-emoji", "cut-to-fit"],
)
async def test_each_result_has_a_status_that_github_takes(
    github, sha, send, verdict, reason, fields, state, text
):
    await send(verdict, reason, **fields)

    assert [(each["state"], each["description"]) for each in github.statuses[sha]] == [
        (state, f"{text} (ev_1)")
    ]


async def test_a_late_start_or_a_repeat_changes_nothing(github, sha, send):
    for verdict in (pb.VERDICT_FAIL, None, pb.VERDICT_FAIL):
        await send(verdict)

    assert github.states(sha) == ["failure"]


async def test_an_old_pass_cannot_hide_a_newer_failure_but_a_new_one_replaces_it(github, sha, send):
    await send(pb.VERDICT_FAIL, id="ev_2")
    await send(pb.VERDICT_PASS, id="ev_1", age=5)
    assert github.states(sha) == ["failure"]

    await send(pb.VERDICT_PASS, id="ev_3")
    assert github.states(sha) == ["failure", "success"]


@pytest.mark.parametrize(
    ("replies", "refusal", "requests"),
    [
        pytest.param([(502, "Bad gateway")] * 3, None, 5, id="three-retries"),
        pytest.param([(502, "Bad gateway")] * 4, "answered 502", 4, id="and-no-more"),
        pytest.param([(403, "Slow down", {"retry-after": "0"})], None, 3, id="a-short-wait"),
        pytest.param(
            [(403, "You have exceeded a secondary rate limit")], "wait of 60 s", 1, id="a-long-wait"
        ),
        pytest.param([(403, "Resource not accessible by integration")], "write statuses", 1, id="forbidden"),
        pytest.param([(422, "Validation Failed")], "answered 422", 1, id="invalid"),
    ],
)
async def test_only_what_may_pass_is_retried(github, sha, send, monkeypatch, replies, refusal, requests):
    monkeypatch.setattr("evals_server.http.rest._FIRST_WAIT", 0)
    github.interruptions = [error(*reply) for reply in replies]

    if refusal:
        with pytest.raises(EvalsError, match=refusal):
            await send(pb.VERDICT_PASS)
    else:
        await send(pb.VERDICT_PASS)

    assert (len(github.requests), github.states(sha)) == (requests, [] if refusal else ["success"])


async def test_a_file_is_cut_just_past_its_limit_and_a_missing_one_is_none(github, sha):
    github.branches[REPO, "fix/a#b?c"] = sha
    wanted = {"evals/golden.jsonl": 4, "evals/evals.yml": 4}

    files = await read_files(f"{github.url}/api/v3", github.token, REPO, "fix/a#b?c", wanted)

    assert files == {"evals/golden.jsonl": b"01234", "evals/evals.yml": None}


@pytest.mark.parametrize(
    ("changes", "refusal", "words"),
    [
        pytest.param({"token": ""}, NotFound, "shows no repository", id="a-hidden-repository"),
        pytest.param({"token": "ghp_expired"}, EvalsError, "401: Bad credentials", id="a-bad-token"),
        pytest.param({"commit": "f" * 40}, NotFound, "has no commit", id="not-pushed"),
        pytest.param({"limits": {"evals": 1000}}, InvalidAppFile, "is a folder", id="a-folder"),
    ],
)
async def test_what_cannot_be_read_never_looks_absent(github, sha, changes, refusal, words):
    arguments = {"token": github.token, "repository": REPO, "commit": sha, "limits": {"evals/evals.yml": 9}}

    with pytest.raises(refusal, match=words):
        await read_files(github.url, **arguments | changes)
