"""Whole releases, through the real server and a stand-in for GitHub."""

import json
from contextlib import aclosing

import pytest
from aiohttp import web

from evals_api import EvalsApiError
from evals_api.v1.results_pb2 import VERDICT_FAIL, VERDICT_PASS
from evals_server.cli.main import execute
from evals_server.http import failures as retry
from tests.support.gates import QuizApp, quiz_suite
from tests.support.github import error
from tests.support.serving import serve_quiz, token_for
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

KEY = "sk-target-0123456789"


async def test_a_commit_regresses_is_overridden_and_is_fixed(served_github, serve, http_app, rpc_client):
    github = served_github
    quiz = await serve_quiz(
        serve, http_app, 20, wrong=range(12), hold_from=4, options={"durable": True}, mode="block"
    )
    platform = rpc_client(
        quiz.server, await token_for(quiz.server, "platform", instances=["shop"], repositories=["acme/shop"])
    )
    on_call = rpc_client(quiz.server, await token_for(quiz.server, "override", name="on-call"))

    def deployed(url):
        return {
            "url": url,
            "instance": "shop",
            "repository": "acme/shop",
            "commit": github.commit("acme/shop"),
        }

    main, bad, fixed = (
        deployed(quiz.main_url),
        deployed(quiz.url),
        deployed(await http_app(QuizApp().handler)),
    )

    # While the gate runs, the commit is pending and cannot be promoted.
    async with aclosing(platform.evaluate(candidate=bad, main=main)) as events:
        await anext(events)
        await eventually(lambda: github.states(bad["commit"]) == ["pending"])
        decision = await platform.check_promotion(deployment=bad, main=main)
        assert (decision.allowed, decision.message) == (False, "The evaluation is still running.")
        quiz.candidate.release.set()
        failed = [event async for event in events][-1].finished.evaluation

    # It fails, and says why on the commit.
    assert (failed.verdict, failed.comparison.lost_count) == (VERDICT_FAIL, 12)
    await eventually(lambda: github.states(bad["commit"]) == ["pending", "failure"])
    status = github.statuses[bad["commit"]][-1]
    assert (status["context"], "contains" in status["description"]) == ("seagit/evals", True)
    assert status["target_url"] == f"{quiz.server.http_url}/ui/evaluations/{failed.id}"
    decision = await platform.check_promotion(deployment=bad, main=main)
    assert (decision.allowed, decision.evaluation.id) == (False, failed.id)

    # An override needs its scope and a reason, and is logged.
    override = {"deployment": bad, "main": main, "actor": "Ada", "reason": "It ends an outage."}
    with pytest.raises(EvalsApiError, match="lacks the scope 'override'"):
        await platform.override_promotion(**override)
    with pytest.raises(EvalsApiError, match="reason is required"):
        await on_call.override_promotion(**override | {"reason": " "})
    await on_call.override_promotion(**override)
    decision = await platform.check_promotion(deployment=bad, main=main)
    assert (decision.allowed, decision.warning) == (True, True)
    [entry] = (await on_call.list_overrides()).overrides
    assert (entry.actor, entry.reason, entry.token) == ("Ada", "It ends an outage.", "on-call")
    assert (entry.evaluation_id, entry.verdict) == (failed.id, VERDICT_FAIL)

    # The fix earns its own pass, and production is not asked again.
    assert not (await platform.check_promotion(deployment=fixed, main=main)).allowed
    asked_of_main = quiz.main.calls
    passed = (await platform.start_evaluation(candidate=fixed, main=main, wait=True)).evaluation
    assert (passed.verdict, passed.baseline.rows, quiz.main.calls) == (VERDICT_PASS, 20, asked_of_main)
    await eventually(lambda: github.states(fixed["commit"])[-1:] == ["success"])
    decision = await platform.check_promotion(deployment=fixed, main=main)
    assert (decision.allowed, decision.warning) == (True, False)
    assert github.states(bad["commit"]) == ["pending", "failure"]


async def test_the_targets_key_reaches_only_the_allowed_origin(serve, http_app, http_client, monkeypatch):
    monkeypatch.setenv("APP_KEY", KEY)
    monkeypatch.setenv("TENANT", "tenant-4711")
    main, allowed, received = QuizApp(), QuizApp(), []

    async def stranger(request):
        received.append(f"{request.raw_path} {dict(request.headers)} {await request.text()}")
        return web.Response(status=401)

    async def redirect(request):
        raise web.HTTPTemporaryRedirect(stranger_url)

    main_url, allowed_url = await http_app(main.handler), await http_app(allowed.handler)
    stranger_url, redirect_url = await http_app(stranger), await http_app(redirect)
    monkeypatch.setenv("GATE_ALLOWED_HOSTS", f"{allowed_url},{redirect_url}".replace("http://", ""))
    secrets = {"api_key_env": "APP_KEY", "headers": {"X-Tenant": "${TENANT}"}}
    server = await serve(quiz_suite(f"{main_url}/ask?signature=s1gned", 2, target=secrets))
    http = http_client(server, await token_for(server, "gate"))

    async def gate(url):
        reply = await http.post("/v1/gate", json={"candidate": {"url": url}, "wait": True})
        assert KEY not in reply.text
        return reply.json()["evaluation"]

    assert (await gate(allowed_url))["verdict"] == "VERDICT_PASS"
    for request in (main.requests[0], allowed.requests[0]):
        sent = (request.headers["Authorization"], request.headers["X-Tenant"], request.query["signature"])
        assert sent == (f"Bearer {KEY}", "tenant-4711", "s1gned")
    assert ((await gate(redirect_url))["verdict"], received) == ("VERDICT_FAIL", [])

    refused = await gate(stranger_url)
    assert (refused["verdict"], "withheld" in json.dumps(refused)) == ("VERDICT_FAIL", True)
    assert received
    assert [secret for secret in (KEY, "tenant-4711", "s1gned") if secret in str(received)] == []


@pytest.mark.parametrize(
    ("wrong", "verdict", "state"), [((), VERDICT_PASS, "success"), (range(8), VERDICT_FAIL, "failure")]
)
async def test_a_reporter_that_is_down_changes_no_verdict_and_can_be_sent_again(
    served_github, serve, http_app, rpc_client, monkeypatch, capsys, wrong, verdict, state
):
    monkeypatch.setattr(retry, "backoff", lambda *arguments: 0)
    github, down, posted = served_github, True, []

    async def platform(request):
        if down:
            return web.Response(status=503)
        posted.append(await request.json())
        return web.Response()

    monkeypatch.setenv("EVALS_PUBLIC_URL", "https://evals.example")
    monkeypatch.setenv("SEAGIT_URL", await http_app(platform))
    create_status = github._create_status
    github._create_status = lambda *status: error(502, "Server Error") if down else create_status(*status)
    quiz, sha = await serve_quiz(serve, http_app, wrong=wrong), github.commit("acme/shop")
    client = rpc_client(quiz.server)

    async def reports():
        stored = (await client.get_evaluation(id=gate.id)).evaluation
        assert stored.verdict == verdict
        return {report.reporter: (report.delivered, report.error) for report in stored.reports}

    candidate = {"url": quiz.url, "repository": "acme/shop", "commit": sha}
    gate = (await client.start_evaluation(candidate=candidate, wait=True)).evaluation
    undelivered = await eventually(reports)
    assert [(delivered, "50" in why) for delivered, why in undelivered.values()] == [(False, True)] * 2
    assert await execute(["runs", "report", gate.id]) == 2

    down = False
    assert await execute(["runs", "report", gate.id]) == 0, capsys.readouterr()
    assert await reports() == {"github": (True, ""), "seagit": (True, "")}
    assert (github.states(sha), [body["state"] for body in posted]) == ([state], ["finished"])
    assert posted[0]["link"] == f"https://evals.example/ui/evaluations/{gate.id}"
