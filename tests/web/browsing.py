"""A browser tab, the checks that every screen must pass, and a server with builds to look at."""

import asyncio
import os
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlencode

import pytest

from evals_server.cli.backend import LocalBackend
from evals_server.cli.jobs import questions_of
from evals_server.reporters.html import render_html
from tests.support.gates import QuizApp, gate
from tests.support.programs import REPOSITORY, unavailable

CLIENT = REPOSITORY / "clients" / "typescript"
DESKTOP, PHONE = {"width": 1200, "height": 900}, {"width": 360, "height": 740}
BLOCKING = {"gate": {"mode": "block"}}
MAIN_COMMIT = "0a1b2c3"

in_both_browsers = pytest.mark.parametrize("browser_name", ["chromium", "firefox"])

_AXE = """async () => (await axe.run({resultTypes: ["violations"], preload: false})).violations.map(
    ({id, impact, nodes}) => `${id} (${impact}): ${nodes[0].html} ${nodes[0].failureSummary}`)"""
_TOO_WIDE = """() => [
    document.documentElement,
    ...document.querySelectorAll(".card, .detail"),
    ...document.querySelector("evals-promote")?.shadowRoot.querySelectorAll(".body, .foot") ?? [],
].filter((box) => box.scrollWidth > box.clientWidth + 1).map((box) => box.className || box.tagName)"""


def built(name):
    path = CLIENT / name
    return path if path.exists() else unavailable(f"{path} is missing. Run scripts/build-web.")


async def audit(page, name):
    """Axe finds nothing and nothing scrolls sideways: in dark on a phone, and in light on a desktop.

    With SCREENSHOTS set to a folder, each is saved there too. Firefox stays in light.
    """
    if not await page.evaluate("'axe' in window"):
        await page.evaluate(built("node_modules/axe-core/axe.min.js").read_text())
    in_chromium = page.context.browser.browser_type.name == "chromium"
    for scheme, size in (("dark", PHONE), ("light", DESKTOP)):
        if in_chromium:
            await page.emulate_media(color_scheme=scheme)
        else:
            scheme = f"firefox-{size['width']}"
        await page.set_viewport_size(size)
        if folder := os.environ.get("SCREENSHOTS"):
            await page.screenshot(path=Path(folder, f"{name}-{scheme}.png"), full_page=True, caret="initial")
        assert await page.evaluate(_AXE) == [], f"{name}, {scheme}"
        assert await page.evaluate(_TOO_WIDE) == [], f"{name}, {scheme}"


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


async def hold_requests(page, pattern):
    """Requests to matching addresses wait in the queue that this returns, until the test lets each go."""
    waiting = asyncio.Queue()
    await page.route(pattern, lambda route: waiting.put_nowait(route))
    return waiting


async def refuse(route):
    """Answer as a proxy does when the service behind it is down."""
    await route.fulfill(status=502, body="Bad Gateway")


def link(server, path, token=None, **query):
    return f"{server.http_url}/ui/{path}?{urlencode(query)}#token={token or server.token}"


@dataclass
class Site:
    server: object
    main_url: str
    http_app: object

    async def gate(self, commit, app=None, *, instance="bot", with_main=True, wait=True):
        return await gate(
            self.server.services,
            await self.http_app((app or QuizApp()).handler),
            candidate={"commit": commit, "instance": instance},
            main={"url": self.main_url, "commit": MAIN_COMMIT} if with_main else None,
            wait=wait,
        )

    async def result_pages(self, evaluation, folder):
        """The addresses of the result's page, and of its one-file report."""
        report, backend = folder / "report.html", LocalBackend(self.server.services)
        report.write_text(render_html(evaluation, await questions_of(backend, evaluation)), "utf-8")
        return link(self.server, f"evaluations/{evaluation.id}"), report.as_uri()

    async def open_dialog(self, page, commit, **query):
        await open_dialog(page, self.server, commit, **query)


async def open_dialog(page, server, commit, **query):
    """`promotions(page)` then lists the events that it has fired."""
    await page.add_init_script(
        "window.promotions = []; addEventListener('evals-promote', ({detail}) => promotions.push(detail))"
    )
    await page.goto(link(server, "promote", instance="bot", commit=commit, **query))


async def promotions(page):
    return await page.evaluate("promotions.map(({deployment}) => deployment.commit)")


def held(after, **options):
    """An app that answers so many questions, and the rest once `release` is set."""
    app = QuizApp(**options)
    app.hold_from = after
    return app
