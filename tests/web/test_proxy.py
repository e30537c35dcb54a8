"""examples/promote-proxy."""

import json
import runpy

import httpx
import pytest
from playwright.async_api import expect

from evals_server.demo import apps
from evals_server.store.tokens import create_token
from tests.support.gates import QuizApp, call
from tests.support.programs import REPOSITORY
from tests.web.browsing import MAIN_COMMIT, audit, button, held, refuse


@pytest.fixture
def open_console(open_site, http_app):
    async def start(app):
        site = await open_site()
        token = await create_token(site.server.services.db, "console", ["platform", "override"])
        builds = {
            "deployment": {"instance": "bot", "commit": "v2", "url": await http_app(app.handler)},
            "main": {"commit": MAIN_COMMIT, "url": site.main_url},
        }
        example = runpy.run_path(str(REPOSITORY / "examples/promote-proxy/console.py"))
        console = example["Console"](site.server.http_url, token, {"next": builds}, "ada@example.com")
        return site, console, await http_app(console.app())

    return start


@pytest.mark.slow
async def test_a_host_promotes_with_no_token_in_the_browser(page, open_console):
    app = held(4, wrong=range(6))
    site, console, url = await open_console(app)
    sent = []
    page.on("request", lambda request: sent.append(request))
    await page.goto(url)
    await button(page, "Promote next…").click()
    await button(page, "Run evaluation").click()
    await expect(page.get_by_role("group", name="Candidate")).to_contain_text("4 of 10")
    await button(page, "Close").click()
    await expect(page.locator("evals-promote")).to_have_count(0)
    app.release.set()
    await button(page, "Promote next…").click()
    await expect(page.locator(".headline")).to_contain_text("Fail:")
    await button(page, "Override…").click()
    await page.get_by_label("Why should this ship anyway?").fill("A security fix")
    await audit(page, "proxy")

    await button(page, "Override and promote").click()

    await expect(page.locator("output")).to_have_text("next is now in production.")
    assert console.promoted == ["next"]
    [entry] = (await call(site.server.services, "Gate.ListOverrides")).overrides
    assert (entry.actor, entry.token) == ("ada@example.com", "console")
    assert all(request.url.startswith(url) and "authorization" not in request.headers for request in sent)


@pytest.mark.slow
async def test_a_host_shows_its_failures_and_offers_to_try_again(page, open_console):
    site, console, url = await open_console(QuizApp())
    await site.gate("v2")
    await page.route("**/promote.js*", refuse, times=1)
    await page.route("**/next/promote", refuse, times=1)
    await page.goto(url)

    await button(page, "Promote next…").click()
    await expect(page.get_by_role("alert")).to_contain_text("did not answer")
    await audit(page, "proxy-down")
    await button(page, "Promote next…").click()
    await button(page, "Promote").click()
    await expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("next was not promoted")
    await expect(page.get_by_text("Promotion requested")).to_have_count(0)
    await audit(page, "proxy-failed")
    await button(page, "Promote").click()

    await expect(page.locator("output")).to_have_text("next is now in production.")
    assert console.promoted == ["next"]


@pytest.mark.slow
async def test_the_example_has_a_build_that_fails_and_one_that_passes(services, tmp_path):
    (tmp_path / "questions.jsonl").write_text(apps.bundled("questions.jsonl"))
    svc = await services(apps.bundled("suites.yaml"))
    listed = (REPOSITORY / "examples/promote-proxy/deployments.json").read_text()
    async with (
        apps.serving_app(apps.MAIN_CHUNK_WORDS) as main,
        apps.serving_app(apps.CANDIDATE_CHUNK_WORDS) as candidate,
    ):
        for port, url in enumerate((main, candidate), apps.MAIN_PORT):
            listed = listed.replace(f'"http://127.0.0.1:{port}"', f'"{url}"')
        gates = [
            await call(svc, "Gate.StartEvaluation", candidate=one["deployment"], main=one["main"], wait=True)
            for one in json.loads(listed).values()
        ]

    assert [gate.evaluation.wording.status for gate in gates] == ["fail", "pass"]


async def test_the_host_trusts_only_its_own_records(open_console, http_app):
    other = QuizApp()
    site, console, url = await open_console(QuizApp(wrong=range(6)))
    elsewhere = await site.gate("v9", instance="shop")
    async with httpx.AsyncClient(base_url=f"{url}/deployments/next") as client:
        assert (await client.post("/promote", json={})).status_code == 409
        assert (await client.post("/evals/v1/gate", content="{}")).status_code == 415
        assert (await client.get("/evals/v1/review")).status_code == 404
        assert (await client.get(f"/evals/v1/gate/{elsewhere.id}:watch")).status_code == 404
        started = await client.post(
            "/evals/v1/gate", json={"candidate": {"url": await http_app(other.handler)}}
        )
        stream = await client.get(f"/evals/v1/gate/{started.json()['evaluation']['id']}:watch", timeout=60)
        assert "VERDICT_FAIL" in stream.text
        assert (await client.post("/promote", json={})).status_code == 409
        logged = await client.post("/evals/v1/promotion:override", json={"actor": "Bob", "reason": "Mine"})

    assert logged.json()["override"]["actor"] == "ada@example.com"
    assert (other.calls, console.promoted) == (0, [])
