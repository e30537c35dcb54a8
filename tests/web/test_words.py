"""The server words a result, and each surface lays the same words out."""

import json

import pytest
from playwright.async_api import expect

from evals_server.cli.result import print_result
from evals_server.reporters import row_wording, wording
from evals_server.reporters.figures import Table
from evals_server.reporters.markdown import render_markdown
from evals_server.reporters.row_wording import Examples
from tests.support.gates import QuizApp
from tests.web.browsing import PHONE, audit, button, held, link

pytestmark = pytest.mark.slow


def detail(page):
    return page.get_by_role("group", name="The picked question")


async def test_a_line_added_on_the_server_shows_everywhere(page, open_site, tmp_path, monkeypatch, capsys):
    table = Table(["Variant", "Score"], [["short prompt", "0.900"]])
    section = wording.Section("Causes", [("retrieval", "Six lost their passage.")], table)
    monkeypatch.setattr(wording, "sections", lambda *_, **__: [section])
    monkeypatch.setattr(row_wording, "change_remarks", lambda _: [("history", "It failed last week too.")])
    monkeypatch.setattr(row_wording, "answer_remarks", lambda _: [("assertion", "It names no price.")])
    lines = ["Causes", "Six lost their passage.", "short prompt", "It failed last week too."]
    site = await open_site()
    evaluation = await site.gate("v2", QuizApp(wrong=range(6)))

    print_result(evaluation, Examples())
    for text in (capsys.readouterr().out, render_markdown(evaluation, Examples())):
        assert [line for line in lines if line not in text] == []
    await site.open_dialog(page, "v2")
    for line in lines:
        await expect(page.get_by_text(line).first).to_be_visible()
    await audit(page, "dialog-section")
    for url in await site.result_pages(evaluation, tmp_path):
        await page.goto(url)
        for line in [*lines, "It names no price."]:
            await expect(page.get_by_text(line).first).to_be_visible()
    await audit(page, "report-section")


async def test_failed_calls_are_named_for_what_they_are(page, open_site, tmp_path):
    site = await open_site(main=QuizApp(broken=[9]), rounds=1)
    evaluation = await site.gate("v2", QuizApp(broken=range(4)))

    for url in await site.result_pages(evaluation, tmp_path):
        await page.goto(url)
        await page.get_by_text("more without a threshold").click()
        await expect(page.get_by_role("row", name="errors")).to_contain_text("+3 worse")
        await page.get_by_role("listbox").press("End")
        await page.get_by_role("option", name="q9").click()
        await expect(page.get_by_role("option", selected=True)).to_contain_text("Not compared")
        await expect(detail(page)).to_contain_text("main's call failed")
    await audit(page, "not-compared")


class Wordy(QuizApp):
    def reply(self, number):
        filler = "A day pass covers every ride until midnight. " * 200
        return f"{filler}{super().reply(number)} {filler}"


async def test_long_answers_show_where_they_differ(page, open_site):
    site = await open_site(main=Wordy())
    evaluation = await site.gate("v2", Wordy(wrong=range(6)))
    await site.open_dialog(page, "v2")
    await expect(page.locator("details[open] ins").first).to_have_text("no idea")
    await audit(page, "dialog-long")

    await page.goto(link(site.server, f"evaluations/{evaluation.id}"))
    await expect(button(page, "All 10")).to_be_visible()
    await expect(detail(page).locator("ins")).to_have_text("no idea")
    await audit(page, "evaluation-long")
    await page.set_viewport_size(PHONE)
    folded = (await detail(page).bounding_box())["height"]
    assert folded < 2 * PHONE["height"]
    await detail(page).get_by_role("button", name="more characters").first.click()
    assert (await detail(page).bounding_box())["height"] > 3 * folded


async def test_a_phone_shows_the_verdict_and_the_first_lost_question(page, open_site):
    limits = {"contains": {"min": 0.8, "tolerance": 0.05}, "exact_match": {"min": 0.5}}
    site = await open_site(scorers=list(limits), thresholds=limits)
    await site.gate("v2", QuizApp(wrong=range(6)))
    await page.set_viewport_size(PHONE)

    await site.open_dialog(page, "v2")

    await expect(page.locator(".headline")).to_be_in_viewport(ratio=1)
    await expect(page.locator(".lost summary").first).to_be_in_viewport(ratio=1)
    await audit(page, "dialog-phone")


async def test_the_assertion_that_failed_is_named(page, open_site, tmp_path):
    checks = [{"type": "contains", "value": "It is"}, {"type": "not-contains", "value": "sorry"}]
    rows = [{"id": f"r{n}", "input": f"q{n}", "assert": checks} for n in range(4)]
    site = await open_site(dataset={"rows": rows}, scorers=["assert"], thresholds={"assert": {"min": 1}})
    evaluation = await site.gate("v2", QuizApp(wrong=range(3)))
    reason = evaluation.comparison.lost[0].reason
    assert "It is" in reason

    await site.open_dialog(page, "v2")
    await expect(page.locator(".lost details[open]")).to_contain_text(reason)
    for url in await site.result_pages(evaluation, tmp_path):
        await page.goto(url)
        await expect(detail(page).get_by_role("row", name="assert")).to_contain_text(reason)


async def test_progress_says_why_rows_are_asked_again_and_when_a_fail_is_certain(page, open_site):
    site = await open_site()
    await site.gate("v2", held(2), wait=False)
    events = [
        {"sequence": 1, "round": {"round": {"number": 1}, "rows": 10, "sides": 2}},
        {"sequence": 2, "recheck": {"why": "Main's stored answers are being checked."}},
        {"sequence": 3, "certain_fail": {"message": "contains cannot reach 0.8."}},
    ]
    stream = "".join(f"data: {json.dumps({'event': event})}\n\n" for event in events)
    await page.route(
        "**/*:watch*", lambda route: route.fulfill(body=stream, content_type="text/event-stream")
    )

    await site.open_dialog(page, "v2")

    await expect(page.locator(".banner")).to_contain_text("Main's stored answers are being checked.")
    await expect(page.get_by_text("This gate will fail. contains cannot reach 0.8.")).to_be_visible()
    await audit(page, "dialog-certain-fail")
