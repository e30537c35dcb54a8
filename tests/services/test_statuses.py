"""A commit has one status on GitHub, however many gates it has."""

import asyncio
import json
import tempfile

import pytest

from evals_api.v1.results_pb2 import Report
from evals_server.integrations.github import GitHub
from evals_server.jobs.context import open_services
from evals_server.jobs.reporting import report_again, reports_of
from evals_server.store import jobs
from tests.support.gates import QuizApp, call, finished, gate, quiz_suite


class Commit:
    def __init__(self, svc, github, http_app, main_url):
        self.svc, self.github, self.http_app, self.main_url = svc, github, http_app, main_url
        self.sha = github.commit("acme/shop")

    async def gate(self, app, *, instance="shop", main=True, wait=True, **fields):
        build = {"instance": instance, "repository": "acme/shop", "commit": self.sha}
        url, baseline = await self.http_app(app.handler), {"url": self.main_url} if main else {}
        result = await gate(self.svc, url, candidate=build, main=baseline, wait=wait, **fields)
        await reports_of(self.svc, result.id)
        return result

    @property
    def status(self):
        return self.github.statuses[self.sha][-1]


@pytest.fixture
async def commit(served_github, services, http_app, monkeypatch):
    monkeypatch.setenv("EVALS_PUBLIC_URL", "https://evals.example")
    main_url = await http_app(QuizApp().handler)
    thresholds = {"contains": {"min": 0.5, "tolerance": 0.05}}
    [suite] = json.loads(quiz_suite(main_url, 4, thresholds=thresholds, rounds=1))["suites"]
    svc = await services(json.dumps({"suites": [suite, suite | {"name": "easy"}]}))
    return Commit(svc, served_github, http_app, main_url)


@pytest.mark.parametrize(
    "second",
    [
        pytest.param({"main": False}, id="limits-only"),
        pytest.param({"suite": "easy"}, id="another-suite"),
        pytest.param({"instance": "shop-admin"}, id="another-app-of-the-repository"),
    ],
)
async def test_a_failure_stands_until_its_own_gate_passes(either_database, commit, second):
    failed = await commit.gate(QuizApp(wrong=range(4)))

    await commit.gate(QuizApp(), **second)

    assert (commit.status["state"], failed.id in commit.status["description"]) == ("failure", True)
    assert commit.status["target_url"] == f"https://evals.example/ui/evaluations/{failed.id}"
    await commit.gate(QuizApp())
    assert commit.status["state"] == "success"


@pytest.mark.parametrize(("cancel", "state"), [(False, "success"), (True, "error")])
async def test_a_commit_is_pending_until_its_last_gate_ends(commit, cancel, state):
    slow = QuizApp()
    slow.hold_from = 0
    running = await commit.gate(slow, wait=False)

    await commit.gate(QuizApp(), suite="easy")

    assert commit.status["state"] == "pending"
    if cancel:
        await call(commit.svc, "Gate.CancelEvaluation", id=running.id)
    slow.release.set()
    await reports_of(commit.svc, (await finished(commit.svc, running)).id)
    assert commit.status["state"] == state
    await commit.gate(QuizApp(), suite="easy")
    assert commit.status["state"] == "success"


async def test_an_earlier_attempt_that_is_reported_late_does_not_replace_its_rerun(commit):
    failed = await commit.gate(QuizApp(wrong=range(4)))
    slow = QuizApp()
    slow.hold_from = 0
    stuck = await commit.gate(slow, wait=False)
    await commit.gate(QuizApp())
    shown = commit.status

    await call(commit.svc, "Gate.CancelEvaluation", id=stuck.id)
    slow.release.set()
    await reports_of(commit.svc, stuck.id)
    await report_again(commit.svc, failed.id)

    assert (commit.status, shown["state"]) == (shown, "success")


async def test_two_gates_that_end_together_do_not_leave_the_commit_pending(commit, monkeypatch):
    apps = {"shop": QuizApp(), "shop-admin": QuizApp()}
    for app in apps.values():
        app.hold_from = 0
    gates = [await commit.gate(app, instance=name, wait=False) for name, app in apps.items()]
    post = GitHub.post_status

    async def slow_to_say_pending(github, sha, status):
        if status["state"] == "pending":
            apps["shop"].release.set()
            await finished(commit.svc, gates[0])
            await asyncio.sleep(0.5)
        await post(github, sha, status)

    monkeypatch.setattr(GitHub, "post_status", slow_to_say_pending)
    apps["shop-admin"].release.set()
    for each in gates:
        await reports_of(commit.svc, (await finished(commit.svc, each)).id)

    assert commit.status["state"] == "success"


@pytest.mark.slow
async def test_jobs_with_separate_databases_do_not_hide_each_others_failures(commit, monkeypatch, tmp_path):
    async def ci_job(suite, app):
        monkeypatch.setenv("EVALS_HOME", tempfile.mkdtemp(dir=tmp_path))
        async with open_services(commit.svc.config) as svc:
            commit.svc, app.hold_from = svc, 0
            started = await commit.gate(app, suite=suite, wait=False)
            app.release.set()
            await finished(svc, started)
            await reports_of(svc, started.id)
        return commit.status["state"]

    steps = [("quiz", range(4)), ("easy", range(4)), ("easy", ()), ("quiz", ())]

    states = [await ci_job(suite, QuizApp(wrong)) for suite, wrong in steps]

    assert states == ["failure", "failure", "failure", "success"]


async def test_a_paused_replica_cannot_overwrite_newer_reports(either_database, commit):
    result = await commit.gate(QuizApp())
    stale = await jobs.get(commit.svc.db, result.id)
    del stale.subject.reports[:]

    await jobs.save_reports(commit.svc.db, stale, [Report(reporter="github", error="It timed out.")])

    assert [report.delivered for report in await reports_of(commit.svc, result.id)] == [True]
