import json
import re
from pathlib import Path

import pytest
from aiohttp import web

from evals_api.v1.results_pb2 import VERDICT_FAIL
from evals_server.jobs.reporting import report_again, reports_of
from tests.support.gates import QuizApp, call, finished, gate, quiz_suite, run
from tests.support.waiting import eventually

KEY = "platform-key-0123"


class Webhook:
    def __init__(self):
        self.status, self.headers, self.requests, self.bodies = 204, {}, [], []

    async def handle(self, request):
        self.requests.append(request)
        self.bodies.append(await request.json())
        echo = f"{request.path_qs} {request.headers['Authorization']}" if self.status >= 400 else None
        return web.Response(status=self.status, text=echo, headers=self.headers)


@pytest.fixture
async def webhook(http_app, monkeypatch):
    hook = Webhook()
    monkeypatch.setenv("SEAGIT_URL", f"{await http_app(hook.handle)}/hooks/evals?team=7")
    monkeypatch.setenv("SEAGIT_API_KEY", KEY)
    monkeypatch.setattr("evals_server.http.rest._FIRST_WAIT", 0)
    return hook


@pytest.fixture
async def svc(webhook, services, http_app):
    return await services(quiz_suite(await http_app(QuizApp().handler)))


async def test_the_platform_hears_of_the_start_and_then_of_the_result(webhook, svc, http_app):
    app = QuizApp(wrong=range(8))
    app.hold_from = 0
    candidate, main = {"commit": "abcdef1", "id": "d-7"}, {"commit": "1234567"}

    started = await gate(svc, await http_app(app.handler), candidate=candidate, main=main, wait=False)
    await eventually(lambda: webhook.bodies)
    app.release.set()
    result = await finished(svc, started)
    await reports_of(svc, started.id)

    running, ended = webhook.bodies
    assert (running["sequence"], running["state"], running["verdict"]) == (1, "running", None)
    assert (ended["sequence"], ended["state"], ended["verdict"]) == (2, "finished", "fail")
    assert (ended["commit"], ended["main_commit"], ended["deployment_id"]) == ("abcdef1", "1234567", "d-7")
    assert ended["reasons"] == [
        {"metric": "contains", "verdict": "fail", "message": result.reasons[0].message}
    ]
    assert [
        (r.path_qs, r.headers["Authorization"], r.headers["Idempotency-Key"]) for r in webhook.requests
    ] == [("/hooks/evals?team=7", f"Bearer {KEY}", f"{started.id}-{sequence}") for sequence in (1, 2)]
    page = (Path(__file__).parents[2] / "docs/reporters.md").read_text("utf-8")
    assert list(json.loads(re.search(r"```json\n(.*?)```", page, re.DOTALL)[1])) == list(ended)


async def test_an_outage_changes_no_verdict_and_the_report_can_be_sent_again(webhook, svc, http_app):
    webhook.status = 503
    result = await gate(svc, await http_app(QuizApp(wrong=range(8)).handler))
    await reports_of(svc, result.id)

    stored = (await call(svc, "Gate.GetEvaluation", id=result.id)).evaluation
    [lost] = stored.reports
    assert (stored.verdict, lost.reporter, lost.delivered) == (VERDICT_FAIL, "seagit", False)
    assert "answered 503" in lost.error
    assert not any(secret in lost.error for secret in (KEY, "team=7", "/hooks/evals"))
    assert [body["state"] for body in webhook.bodies].count("finished") == 4

    webhook.status = 200
    assert [report.delivered for report in await report_again(svc, result.id)] == [True]


async def test_the_key_does_not_follow_a_redirect(webhook, svc, http_app):
    elsewhere = Webhook()
    webhook.status, webhook.headers = 307, {"Location": await http_app(elsewhere.handle)}

    [report] = await reports_of(svc, (await gate(svc, await http_app(QuizApp().handler))).id)

    assert (report.delivered, elsewhere.requests) == (False, [])


async def test_a_run_on_its_own_is_not_news_for_the_platform(webhook, svc):
    assert (await reports_of(svc, (await run(svc)).id), webhook.requests) == ([], [])
