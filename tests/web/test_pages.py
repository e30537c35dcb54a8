import re

import pytest
from aiohttp import web
from playwright.async_api import expect

from evals_server.store.tokens import create_token
from tests.support.gates import QuizApp, run
from tests.support.judges import ScriptedJudge
from tests.web.browsing import audit, button, held, link

pytestmark = pytest.mark.slow


class RagApp(QuizApp):
    async def __call__(self, request):
        number = int((await request.json())["q"][1:])
        passage = "Unrelated text" if number in self.wrong else f"The manual says a{number}"
        answer = "It is unknown." if number in self.wrong else f"It is a{number}."
        return web.json_response({"answer": answer, "sources": ["Shared preface", passage]})


async def test_an_evaluation_shows_answers_passages_and_the_judges_reasons(page, open_site, http_app):
    def grade(call):
        vague = "It is unknown" in call.user
        return {"reason": "It dodges the question." if vague else "It is direct.", "score": float(not vague)}

    judge = {"type": "openai-chat", "url": await http_app(ScriptedJudge(grade).handle), "model": "scripted"}
    site = await open_site(
        main=RagApp(wrong=[9]),
        target={"contexts_path": "$.sources[*]"},
        scorers=["contains", "latency_ms", {"judge": {"rubric": "Is it direct?"}}],
        top={"judge": judge},
    )
    evaluation = await site.gate("v2", RagApp(wrong=range(2, 8)))
    await page.goto(link(site.server, f"evaluations/{evaluation.id}"))
    detail, options = page.get_by_role("group", name="The picked question"), page.get_by_role("listbox")

    await expect(options.get_by_role("option")).to_have_count(10)
    await expect(detail.get_by_role("heading")).to_have_text("q2")
    await expect(detail.locator("del")).to_have_text("a2")
    await expect(detail.locator("ins")).to_have_text("unknown")
    await expect(detail.get_by_role("row", name="judge")).to_contain_text(
        re.compile(r"1\.000 Correct…\s+It is direct\.\s*0\.000 Correct…\s+It dodges the question\.")
    )
    await expect(detail.locator(".passages .quoted")).to_have_text(
        [
            re.compile(text)
            for text in (
                "1\\s*Shared",
                "only main\\s*The manual",
                "1\\s*Shared",
                "only candidate\\s*Unrelated",
            )
        ]
    )
    await page.get_by_text("more without a threshold").click()
    await audit(page, "evaluation")

    await options.press("ArrowDown")
    await expect(detail.get_by_role("heading")).to_have_text("q3")
    await button(page, "Gained 1").click()
    await expect(detail.get_by_role("heading")).to_have_text("q9")
    await button(page, "All 10").click()
    await page.get_by_role("searchbox").fill("R5")
    await expect(options.get_by_role("option")).to_have_count(1)
    await page.get_by_role("searchbox").fill("absent")
    await expect(page.get_by_text("No question matches.")).to_be_visible()


async def test_evaluations_are_filtered_and_drawn_over_commits(page, open_site):
    site = await open_site(rounds=1, thresholds={"contains": {"min": 0.6, "tolerance": 0.25}})
    await page.goto(link(site.server, "evaluations"))
    await expect(page.get_by_role("heading", name="No evaluations yet")).to_be_visible()
    await audit(page, "evaluations-empty")
    await site.gate("other", instance="shop")
    for commit, wrong in (("a11aa11", 0), ("b22bb22", 9), ("b22bb22", 1), ("c33cc33", 5), ("d44dd44", 2)):
        await site.gate(commit, QuizApp(wrong=range(wrong)))
    await page.reload()
    builds = page.locator("tbody a")
    await expect(builds).to_have_count(6)
    await audit(page, "evaluations")

    await page.get_by_label("Verdict").select_option("Fail")
    await button(page, "Apply").click()
    await expect(builds).to_have_text(["c33cc33", "b22bb22"])
    await page.get_by_label("Commit").fill("b22bb22")
    await page.keyboard.press("Enter")
    await expect(builds).to_have_text(["b22bb22"])
    await builds.click()
    await expect(page).to_have_title("Fail: bot b22bb22 · evals")

    await page.get_by_role("link", name="History of this app").click()
    await expect(page.locator(".point title")).to_have_text(
        ["a11aa11: 1.000, Pass", "b22bb22: 0.900, Pass", "c33cc33: 0.500, Fail", "d44dd44: 0.800, Pass"]
    )
    await expect(builds).to_have_text(["d44dd44", "c33cc33", "b22bb22", "a11aa11"])
    await audit(page, "history")


async def test_a_run_is_followed_to_its_result(page, open_site):
    app = held(3, wrong=[4], broken=[7])
    site = await open_site(main=app, thresholds={"contains": {"min": 0.9}})
    await run(site.server.services, wait=False)
    await page.goto(link(site.server, "runs"))
    await page.locator("tbody a").click()
    await expect(page.get_by_role("group", name="App")).to_contain_text("3 of 10")
    await audit(page, "run-running")

    app.release.set()

    await expect(page.locator(".headline")).to_have_text("Fail: the app is worse than allowed")
    await expect(button(page, "Fell short 2")).to_be_visible()
    await button(page, "Errors 1").click()
    await expect(page.get_by_role("group", name="The picked question")).to_contain_text("The call failed.")
    await audit(page, "run")


async def test_a_token_is_asked_for_and_kept_out_of_addresses(page, open_site):
    site = await open_site()
    await site.gate("v2")
    reader = await create_token(site.server.services.db, "reader", ["read"])
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    await page.goto(site.server.http_url)
    await page.get_by_label("Token").fill("mistyped")
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("alert")).to_contain_text("does not know the token")
    await audit(page, "sign-in")

    await page.get_by_label("Token").fill(reader)
    await page.keyboard.press("Enter")
    await expect(page.locator("tbody a")).to_have_text(["v2"])
    assert await page.evaluate("localStorage.length") == 0
    await page.get_by_role("link", name="Review").click()
    await expect(page.get_by_role("alert")).to_contain_text("review")
    await page.goto(f"{site.server.http_url}/ui/evaluations/ev_unknown")
    await expect(page.get_by_role("alert")).to_contain_text("ev_unknown")
    await audit(page, "not-found")

    await button(page, "Sign out").click()
    await expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    await page.goto(f"{site.server.http_url}/#token={reader}")
    await expect(page.locator("tbody a")).to_have_text(["v2"])
    assert page.url == f"{site.server.http_url}/ui/evaluations"
    assert not any(reader in url for url in asked)
