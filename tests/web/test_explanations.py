"""What a real gate finds out shows in the dialog, on the result's page and in the report alike."""

import pytest
from aiohttp import web
from playwright.async_api import expect

from evals_server.store.tokens import create_token
from tests.support.gates import QuizApp, call, gate
from tests.web.browsing import MAIN_COMMIT, audit, button, hold_requests, link, refuse

pytestmark = pytest.mark.slow

PRICE = {"price": {"input": 1000, "output": 1000}}


def detail(page):
    return page.get_by_role("group", name="The picked question")


class Metered(QuizApp):
    """Each answer costs a cent. The first call for each question in `slips` or `outages` goes wrong."""

    def __init__(self, slips=(), outages=(), **options):
        super().__init__(**options)
        self.slips, self.outages = slips, outages

    async def __call__(self, request):
        await super().__call__(request)
        number = int((await request.json())["q"][1:])
        first = self.asked[number] == 1
        if first and number in self.outages:
            return web.Response(status=500)
        answer = "I'm sorry, but I can't help with that." if number in self.wrong else self.reply(number)
        usage = {"prompt_tokens": 4, "completion_tokens": 6}
        return web.json_response(
            {"answer": "no" if first and number in self.slips else answer, "usage": usage}
        )


async def says_everywhere(page, site, evaluation, folder, name, lines):
    await site.open_dialog(page, evaluation.candidate.deployment.commit)
    addresses = [None, *await site.result_pages(evaluation, folder)]
    for surface, address in zip(("dialog", "page", "report"), addresses, strict=True):
        if address:
            await page.goto(address)
            await expect(page.locator("[aria-labelledby=questions]")).to_have_attribute("aria-busy", "false")
        for line in lines:
            await expect(page.get_by_text(line).first).to_be_visible()
        # The report is laid out by the same code as the page.
        if surface != "report":
            await audit(page, f"{surface}-{name}")


async def test_a_pass_explains_its_lost_questions_and_what_it_asked_again(page, open_site, tmp_path):
    loose = {"contains": {"tolerance": 0.3}}
    site = await open_site(40, main=Metered(outages={2}), target=PRICE, thresholds=loose)
    first = await site.gate("v1", Metered())
    await site.gate("v2", Metered(wrong={7}))
    evaluation = await site.gate("v3", Metered(wrong={7}, slips={5}))

    lines = [
        "but 1 question is broken",
        "2 questions lost (1 broken, 1 flaky)",
        "it refused (1)",
        "right answers: main",
        "1, 0 (2 earlier builds, the oldest first)",
        "told broken questions from flaky ones",
        f"tokens, ${evaluation.usage.target.cost_usd:.1f}"[:-1],
    ]
    await says_everywhere(page, site, evaluation, tmp_path, "broken", lines)
    await expect(page.get_by_role("option", name="q5")).to_contain_text("Lost, flaky")
    await says_everywhere(
        page, site, first, tmp_path, "retried", ["1 of main's calls failed and were made again"]
    )


async def test_a_gate_that_was_cut_short_says_that_it_does_not_count(page, open_site, tmp_path):
    site = await open_site(30)
    evaluation = await gate(
        site.server.services,
        await site.http_app(QuizApp(wrong={0}).handler),
        candidate={"commit": "v2", "instance": "bot"},
        main={"url": site.main_url, "commit": MAIN_COMMIT},
        max_calls=100,
    )

    await says_everywhere(page, site, evaluation, tmp_path, "cut-short", ["does not count", "cut it short"])


async def test_a_lost_conversation_shows_turn_by_turn(page, open_site, tmp_path):
    turns = [*(f"q{n}" for n in range(10, 17)), {"input": "q1", "expected": "a1."}, "q2"]
    rows = [{"id": f"r{n}", "turns": [f"q{20 + n}", *turns], "expected": "a2."} for n in range(4)]
    request = {"q": "{{input}}", "session": "{{session}}"}
    site = await open_site(dataset={"rows": rows}, target={"request": request})
    await site.gate("v1")
    evaluation = await site.gate("v2", QuizApp(wrong={1}))

    await site.open_dialog(page, "v2")
    await expect(page.get_by_text("1 (1 earlier build").first).to_be_visible()
    await page.get_by_text("The conversation up to here").first.click()
    shown = page.locator(".conversation[open] .passages", has_text="Candidate").locator(".quoted")
    await expect(shown.locator(".label")).to_have_text(
        [*(f"Turn {n}" for n in range(4, 9)), "Turn 9 · the replies differ"]
    )
    await expect(shown.last.locator("dd")).to_have_text(["q1", "no idea"])
    await shown.first.scroll_into_view_if_needed()
    await audit(page, "dialog-conversation")
    for url in await site.result_pages(evaluation, tmp_path):
        await page.goto(url)
        shown = detail(page).locator(".passages", has_text="Conversation of the candidate").locator(".quoted")
        await expect(shown).to_have_count(10)
        await expect(shown.nth(8).locator("dd")).to_have_text(["q1", "no idea"])
    await audit(page, "report-conversation")


async def test_a_score_is_corrected_from_its_question(page, open_site, tmp_path):
    site = await open_site(rounds=1, thresholds={"contains": {"min": 0.95}})
    evaluation = await site.gate("v2", QuizApp(wrong={3}))
    address, report = await site.result_pages(evaluation, tmp_path)
    value, reason = page.get_by_label("The right score"), page.get_by_label("Why was the scorer wrong?")
    await page.goto(address)
    await button(page, "Correct contains of the candidate").click()
    await value.fill("7")
    await reason.fill("Nobody could <b>know</b>.")
    await page.get_by_label("Your name").fill("Ada")
    await button(page, "Save the correction").click()
    await expect(page.get_by_role("alert")).to_contain_text("takes a number from 0 to 1")
    await audit(page, "correction-refused")

    await page.reload()
    await button(page, "Correct contains of the candidate").click()
    await expect(reason).to_have_value("Nobody could <b>know</b>.")
    await value.fill("1")
    saves = await hold_requests(page, "**/v1/corrections")
    await value.press("Enter")
    save = await saves.get()
    for key in ("Enter", "Escape", "Escape"):
        await page.keyboard.press(key)
    await expect(page.get_by_text("Saving, and working")).to_be_visible()
    await refuse(save)
    await expect(page.get_by_role("alert")).to_be_in_viewport()
    await button(page, "Save the correction").click()
    await (await saves.get()).continue_()

    await expect(page.get_by_text("The verdict went from Fail to Pass.")).to_be_in_viewport()
    await expect(page.locator(".headline")).to_contain_text("Pass")
    await expect(detail(page)).to_contain_text("corrected by Ada: Nobody could <b>know</b>.")
    await audit(page, "corrected")
    (entry,) = (await call(site.server.services, "Gate.ListCorrections")).corrections
    assert (entry.run_id, entry.row.id, entry.value) == (evaluation.candidate.id, "r3", 1)

    await button(page, "Correct contains of main").click()
    await value.fill("0")
    await reason.fill("It is out of date.")
    await value.press("Enter")
    await (await saves.get()).continue_()
    await expect(button(page, "Gained 1")).to_be_visible()

    reader = await create_token(site.server.services.db, "reader", ["read"])
    for url in (link(site.server, f"evaluations/{evaluation.id}", reader), report):
        await page.goto(url)
        await expect(detail(page).get_by_role("row", name="contains")).to_be_visible()
        await expect(page.get_by_text("Correct…")).to_have_count(0)


class Recovered(QuizApp):
    """Gets its first answer to most questions wrong."""

    def reply(self, number):
        return f"unsure of {number}" if number < 12 and self.asked[number] == 1 else super().reply(number)


async def test_a_further_round_of_main_is_explained(page, open_site, tmp_path):
    site = await open_site(30, main=Recovered())
    evaluation = await site.gate("v2", QuizApp(wrong=range(8)))

    lines = ["1 of main's rounds did not count", "8 questions lost"]
    await says_everywhere(page, site, evaluation, tmp_path, "main-again", lines)
