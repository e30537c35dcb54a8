"""Signing in and out, across tabs and the back/forward cache."""

import pytest
from playwright.async_api import expect

from evals_server.store.tokens import create_token
from tests.support.reviews import dislike
from tests.web.browsing import audit, button, in_both_browsers, link

pytestmark = pytest.mark.slow

COMPLAINT = "Where is the order of Dana Levi?"


def sign_in_form(page):
    return page.get_by_role("heading", name="Sign in")


async def sign_in(page, token):
    await page.get_by_label("Token").fill(token)
    await page.keyboard.press("Enter")


@pytest.fixture
async def site(open_site):
    site = await open_site()
    await dislike(site.server.services, "tr-1", input=COMPLAINT)
    return site


@in_both_browsers
async def test_signing_out_reaches_other_tabs_and_pages_behind(page, site):
    await page.goto(link(site.server, "review"))
    await page.get_by_label("What should the app have answered?").fill("Ask Dana")
    other = await page.context.new_page()
    await other.goto(f"{site.server.http_url}/ui/review")
    await expect(other.get_by_role("heading", name=COMPLAINT)).to_be_visible()
    await page.bring_to_front()
    await page.get_by_role("link", name="Runs").click()
    await page.wait_for_url("**/ui/runs")

    await button(page, "Sign out").click()

    await expect(sign_in_form(other)).to_be_visible()
    await expect(sign_in_form(page)).to_be_visible()
    await page.evaluate("history.back()")
    await page.wait_for_url("**/ui/review*")
    await expect(sign_in_form(page)).to_be_visible()
    assert "Dana" not in await page.evaluate("JSON.stringify([sessionStorage, localStorage])")


async def test_a_page_from_the_back_forward_cache_is_emptied_after_a_sign_out(page, site):
    # A message between tabs would throw the page out of the cache, and leave nothing to test.
    await page.add_init_script("BroadcastChannel.prototype.postMessage = () => {}")
    await page.add_init_script(
        """addEventListener("pageshow", ({persisted}) => persisted && addEventListener(
            "pagehide", () => localStorage.setItem("restored", `[${document.body.innerText}]`)))"""
    )
    await page.goto(link(site.server, "review"))
    await expect(page.get_by_role("heading", name=COMPLAINT)).to_be_visible()
    await page.get_by_role("link", name="Runs").click()
    await page.wait_for_url("**/ui/runs")
    await button(page, "Sign out").click()
    await expect(sign_in_form(page)).to_be_visible()

    await page.evaluate("history.back()")

    await page.wait_for_url("**/ui/review*")
    await expect(sign_in_form(page)).to_be_visible()
    assert await page.evaluate("localStorage.restored") == "[]"


async def test_a_reviewers_token_leads_to_the_queue_and_outlives_a_mistyped_one(page, site):
    reviewer = await create_token(site.server.services.db, "reviewer", ["review"])
    await page.goto(site.server.http_url)
    await sign_in(page, f" Bearer {reviewer} ")
    await expect(page.get_by_role("heading", name=COMPLAINT)).to_be_visible()

    await page.get_by_role("link", name="Runs").click()
    await expect(page.get_by_role("alert")).to_contain_text("lacks the scope")
    await sign_in(page, "mistyped")
    await expect(page.get_by_role("alert")).to_contain_text("does not know the token")
    await audit(page, "sign-in-second")
    await page.goto(link(site.server, "overrides", "mistyped"))
    await expect(page.get_by_role("alert")).to_contain_text("does not know the token")

    await page.get_by_role("main").get_by_role("link", name="Review").click()
    await expect(page.get_by_role("heading", name=COMPLAINT)).to_be_visible()


async def test_a_gate_opened_in_a_new_tab_is_signed_in(page, site):
    await site.gate("v2")
    await page.goto(link(site.server, "evaluations"))

    async with page.context.expect_page() as opened:
        await page.locator("tbody a").click(modifiers=["Control"])

    await expect((await opened.value).locator(".headline")).to_contain_text("Pass:")
    assert await page.evaluate("localStorage.length") == 0
