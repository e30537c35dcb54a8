import pytest
from playwright.async_api import expect

from evals_api.v1.review_pb2 import SubmitFeedbackRequest
from evals_server.core.caller import LOCAL
from evals_server.core.rows import Message
from evals_server.integrations.spans import Exchange
from evals_server.production.feedback import new_item
from evals_server.services import rpcs
from evals_server.store import review
from tests.support.gates import call
from tests.web.browsing import audit, button, link

pytestmark = pytest.mark.slow


async def test_the_queue_is_worked_by_keyboard(page, open_site):
    site = await open_site()
    svc, keys = site.server.services, page.keyboard
    for number, question in enumerate(["Can I park here?", "asdf", "Is a helmet included?"]):
        rating = {"trace_id": f"tr-{number}", "value": 0, "comment": "Not helpful", "answer": "I cannot say."}
        await rpcs.call(svc, LOCAL, "Review.SubmitFeedback", SubmitFeedbackRequest(input=question, **rating))
    await page.goto(link(site.server, "review"))
    picked = page.get_by_role("group", name="The picked answer").get_by_role("heading")
    await expect(picked).to_have_text("Can I park here?")

    await keys.press("a")
    await keys.type("Yes, at a dock; just ask")
    await keys.press("Escape")
    await keys.press("j")
    await expect(picked).to_have_text("asdf")
    await expect(page.get_by_label("What should the app have answered?")).to_be_empty()
    await keys.press("d")
    await expect(button(page, "Dismiss for good")).to_be_focused()
    await keys.press("Enter")
    await expect(picked).to_have_text("Is a helmet included?")
    await audit(page, "review")
    await keys.press("k")
    await keys.press("a")
    await keys.press("Control+Enter")

    await expect(page.get_by_role("status")).to_have_text("Accepted. The question is now a test of quiz.")
    await expect(page.get_by_role("listbox").get_by_role("option")).to_have_count(1)
    [row] = (await call(svc, "Runs.ReadDataset", name="quiz/reviewed.jsonl")).rows
    assert (row.input, row.expected) == ("Can I park here?", ["Yes, at a dock; just ask"])
    await page.get_by_label("State").select_option("Dismissed")
    await button(page, "Apply").click()
    await expect(picked).to_have_text("asdf")
    await expect(page.get_by_text("Dismissed by root.")).to_be_visible()


async def test_a_follow_up_shows_its_conversation_and_can_be_reworded(page, open_site):
    site = await open_site()
    svc, keys = site.server.services, page.keyboard
    turns = (Message("user", "When do you open?"), Message("assistant", "At 9."), Message("user", "Sundays?"))
    await review.add(svc.db, new_item("c1", "quiz", "", Exchange("Sundays?", "At 9.", messages=turns), ""))
    await page.goto(link(site.server, "review"))
    await expect(page.get_by_text("When do you open?")).to_be_visible()

    await keys.press("a")
    await keys.type("At 10.")
    await keys.press("Control+Enter")
    await expect(page.get_by_role("alert")).to_contain_text("stands on its own")
    await expect(page.get_by_label("Reword the question")).to_be_focused()
    await audit(page, "review-follow-up")
    await keys.type("When do you open on Sundays?")
    await keys.press("Control+Enter")

    await expect(page.get_by_role("status")).to_contain_text("Accepted.")
    [row] = (await call(svc, "Runs.ReadDataset", name="quiz/reviewed.jsonl")).rows
    assert (row.input, row.expected, row.messages) == ("When do you open on Sundays?", ["At 10."], [])
