"""<evals-promote> in a page of another origin, with a token of its own and no proxy."""

import pytest
from aiohttp import web
from playwright.async_api import expect

from evals_server.store.tokens import create_token
from tests.support.gates import QuizApp, gate
from tests.support.programs import REPOSITORY
from tests.web.browsing import audit, button

pytestmark = pytest.mark.slow

DEPLOYED_AT = "2026-05-01T09:30:00.123456Z"
_ELEMENT = REPOSITORY / "evals_server/web/promote.js"
_HOST = """<!doctype html><html lang="en"><title>Host</title><meta name="color-scheme" content="light dark">
<script type="module" src="/promote.js"></script><main><h1>Host</h1></main></html>"""
_EMBED = """([token, attributes]) => {
    window.gate = Object.assign(document.createElement("evals-promote"), { token });
    for (const [name, value] of Object.entries(attributes)) gate.setAttribute(name, value);
    document.querySelector("main").append(gate);
}"""


async def test_attributes_pick_the_build_and_may_change(page, open_site, http_app, monkeypatch):
    async def host(request):
        if request.path == "/promote.js":
            return web.FileResponse(_ELEMENT)
        return web.Response(text=_HOST, content_type="text/html")

    origin = await http_app(host)
    monkeypatch.setenv("EVALS_CORS_ORIGINS", origin)
    site = await open_site()
    svc, headline = site.server.services, page.locator(".headline")
    deployment = {
        "instance": "bot",
        "id": "dep-1",
        "deployed_at": {"seconds": 1777627800, "nanos": 123456000},
    }
    await gate(svc, await http_app(QuizApp().handler), candidate=deployment, main={"url": site.main_url})
    token = await create_token(svc.db, "page", ["read"])
    attributes = {
        "endpoint": site.server.http_url,
        "instance": "bot",
        "no-override": "",
        "url": site.main_url,
    }

    async def change(name, value):
        await page.evaluate("([name, value]) => gate.setAttribute(name, value)", [name, value])

    await page.goto(origin)
    await page.evaluate(_EMBED, [token, attributes])
    await expect(headline).to_have_text("The gate could not be checked")
    await expect(page.get_by_text("needs a commit or an id")).to_be_visible()
    await audit(page, "element-unchecked")

    await change("deployed-at", DEPLOYED_AT)
    await change("deployment-id", "dep-1")
    await button(page, "Promote").click()
    await expect(page.get_by_text("Promotion requested.")).to_be_visible()
    await page.evaluate("gate.refresh()")
    await expect(button(page, "Promote")).to_be_enabled()

    await change("deployed-at", "2026-05-02T00:00:00Z")
    await expect(page.get_by_text("it has been deployed again")).to_be_visible()
    await expect(button(page, "Override…")).to_have_count(0)
    await expect(button(page, "Run evaluation")).to_have_count(0)
    await audit(page, "element-refused")

    await change("deployed-at", "yesterday")
    await expect(page.get_by_role("alert")).to_contain_text("deployed-at must be a time")
    await expect(button(page, "Promote")).to_have_count(0)
