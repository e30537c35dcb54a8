"""Finding a gate or a question, and finding it again."""

import re

import pytest
from playwright.async_api import expect

from tests.support.gates import QuizApp, call
from tests.web.browsing import audit, button, held, in_both_browsers, link, refuse

pytestmark = pytest.mark.slow


@in_both_browsers
async def test_the_address_keeps_the_group_the_search_and_the_question(page, open_site, tmp_path):
    rows = [
        {"id": f"r{n}", "input": f"q{n}", "expected": f"a{n}.", "tags": {"area": area, "region": "North"}}
        for n in range(450)
        for area in ["Warranty" if n % 2 else "Billing"]
    ]
    site = await open_site(dataset={"rows": rows}, rounds=1)
    evaluation = await site.gate("v2", QuizApp(wrong=range(440)))
    search, picked = page.get_by_label("Search questions"), page.get_by_role("option", selected=True)

    for url in await site.result_pages(evaluation, tmp_path):
        await page.goto(url)
        await button(page, "Lost 440").click()
        await expect(page.locator("#tags option[value='area=Warranty']")).to_have_count(1)
        await search.fill("north q43 area=warranty")
        await expect(page.get_by_role("listbox").get_by_role("option")).to_have_count(6)
        await page.get_by_role("option", name="q437").click()
        shared = await page.evaluate("location.href")
        await page.goto("about:blank")
        await page.goto(shared)

        await expect(picked).to_contain_text("q437")
        await expect(picked).to_be_in_viewport()
        await expect(search).to_have_value("north q43 area=warranty")
        await expect(button(page, "Lost 440")).to_have_attribute("aria-pressed", "true")
    await audit(page, "report-searched")


async def test_part_of_a_name_finds_it_and_names_are_offered(page, open_site):
    site = await open_site(rounds=1)
    for commit, instance in (("80db4f1c2e", "shop-eu"), ("77aa000", "shop-us"), ("5eed123", "bank")):
        await site.gate(commit, instance=instance)
    builds = page.locator("tbody a")
    await page.goto(link(site.server, "evaluations", commit="80DB"))
    await expect(builds).to_have_text(["80db4f1"])

    await page.get_by_label("Commit").fill("")
    await page.get_by_label("App").fill("Shop")
    await expect(page.locator("#names-instance option")).to_have_count(3)
    await page.keyboard.press("Enter")
    await expect(page.locator(".empty a")).to_have_text(["shop-us", "shop-eu"])
    await audit(page, "evaluations-several")
    await page.get_by_role("link", name="shop-us").click()
    await expect(builds).to_have_text(["77aa000"])

    await page.goto(link(site.server, "history", instance="BAN"))
    await expect(builds).to_have_text(["5eed123"])
    await page.goto(link(site.server, "evaluations", instance="absent"))
    await expect(page.get_by_role("heading", name="Nothing matches")).to_be_visible()


async def test_a_running_row_gets_its_verdict(page, open_site):
    site, app = await open_site(), held(2)
    await site.gate("v2", app, wait=False)
    await page.goto(link(site.server, "evaluations"))
    await expect(page.locator("tbody .badge")).to_have_text(re.compile("Running|Queued"))

    app.release.set()

    await expect(page.locator("tbody .badge")).to_have_text("Pass")


async def test_a_list_outlives_a_failed_show_more_and_a_reload(page, open_site):
    site = await open_site()
    for number in range(51):
        build = {"instance": "bot", "commit": f"v{number}"}
        await call(site.server.services, "Gate.OverridePromotion", deployment=build, actor="Ada", reason="Go")
    await page.goto(link(site.server, "overrides"))
    await page.route("**/*page_token=*", refuse, times=1)

    await button(page, "Show more").click()
    await expect(page.get_by_role("alert")).to_contain_text("No more could be loaded")
    await expect(page.locator("tbody tr")).to_have_count(50)
    await audit(page, "overrides-no-more")
    await button(page, "Show more").click()
    await expect(page.locator("tbody tr")).to_have_count(51)
    await expect(page.get_by_role("alert")).to_have_count(0)
    await page.reload()
    await expect(page.locator("tbody tr")).to_have_count(51)


async def test_history_keeps_each_build_in_place_and_each_metric_to_its_own_verdict(page, open_site):
    limits = {"contains": {"min": 0.6}, "latency_ms": {"max": 60_000}}
    site = await open_site(rounds=1, scorers=list(limits), thresholds=limits)
    for commit, wrong in (("v1", 0), ("v2", 9), ("v3", 2), ("v1", 1)):
        evaluation = await site.gate(commit, QuizApp(wrong=range(wrong)), instance="")
    await site.gate("v9", instance="shop")
    await page.goto(link(site.server, f"evaluations/{evaluation.id}"))

    await page.get_by_role("link", name="History of this app").click()
    points = page.locator(".point title")
    await expect(points).to_have_text(["v1: 0.900, Pass", "v2: 0.100, Fail", "v3: 0.800, Pass"])
    await page.get_by_label("Metric", exact=True).select_option("latency_ms")
    await button(page, "Apply").click()

    await expect(points).to_have_text([re.compile(f"v{number}: .*, Pass") for number in (1, 2, 3)])
    await expect(page.locator(".point .fail, tbody .fail")).to_have_count(0)
    await audit(page, "history-latency")
