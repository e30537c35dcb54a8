import pytest
from playwright.async_api import expect

from evals_api.v1.review_pb2 import REVIEW_STATE_DISMISSED, DismissItemRequest, SubmitFeedbackRequest
from evals_server.core.caller import LOCAL, Caller
from evals_server.core.rows import Message
from evals_server.integrations.spans import Exchange
from evals_server.production.feedback import new_item
from evals_server.services import rpcs
from evals_server.store import review
from tests.support.gates import call
from tests.support.reviews import accept, dislike, queue, rows_in
from tests.web.browsing import PHONE, audit, button, hold_requests, in_both_browsers, link, refuse

pytestmark = pytest.mark.slow


QUESTIONS = ["Where is the order of Dana Levi?", "When do I get my money back?", "Is a helmet included?"]


@pytest.fixture
async def svc(page, open_site):
    """The services behind a page that shows three complaints."""
    site = await open_site()
    for number, question in enumerate(QUESTIONS):
        await dislike(site.server.services, f"tr-{number}", input=question, answer="I cannot say.")
    await page.goto(link(site.server, "review"))
    await expect(picked(page)).to_have_text(QUESTIONS[0])
    return site.server.services


def picked(page):
    return page.get_by_role("group", name="The picked answer").get_by_role("heading")


def answer_box(page):
    return page.get_by_label("What should the app have answered?")


async def accept_by_keyboard(page, answer):
    await answer_box(page).fill(answer)
    await page.keyboard.press("Control+Enter")


async def test_the_queue_is_worked_by_keyboard(page, open_site):
    site = await open_site()
    svc, keys = site.server.services, page.keyboard
    for number, question in enumerate(["Can I park here?", "asdf", "Is a helmet included?"]):
        rating = {"trace_id": f"tr-{number}", "value": 0, "comment": "Not helpful", "answer": "I cannot say."}
        await rpcs.call(svc, LOCAL, "Review.SubmitFeedback", SubmitFeedbackRequest(input=question, **rating))
    await page.goto(link(site.server, "review"))
    await expect(picked(page)).to_have_text("Can I park here?")

    await keys.press("a")
    await keys.type("Yes, at a dock; just ask")
    await keys.press("Escape")
    await keys.press("j")
    await expect(picked(page)).to_have_text("asdf")
    await expect(page.get_by_label("What should the app have answered?")).to_be_empty()
    await keys.press("d")
    await expect(button(page, "Yes, dismiss")).to_be_focused()
    await keys.press("Enter")
    await expect(picked(page)).to_have_text("Is a helmet included?")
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
    await expect(picked(page)).to_have_text("asdf")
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


@in_both_browsers
async def test_running_text_decides_nothing(page, svc):
    await accept_by_keyboard(page, "It is on its way.")
    await page.keyboard.type("Refunded in 30 days")
    await expect(page.get_by_role("status")).to_contain_text("Accepted.")
    await expect(answer_box(page)).to_have_value("Refunded in 30 days")

    for text in ("Refunded in 30 days\n", "do add a day\n", "d d \n"):
        await answer_box(page).fill("")
        await page.keyboard.press("Escape")
        await page.keyboard.type(text)
        await expect(answer_box(page)).to_have_value(text)
    await answer_box(page).fill("")
    for key in ("Escape", "d", "Backspace", "Enter", "N", "o"):
        await page.keyboard.press(key)
    await expect(answer_box(page)).to_have_value("No")
    assert len(await queue(svc)) == 2


@in_both_browsers
async def test_slow_saves_lose_no_decision_and_no_letter(page, svc):
    saves = await hold_requests(page, "**/v1/review/*/*")
    await accept_by_keyboard(page, "It is on its way.")
    await button(page, "Dismiss…").click()
    await button(page, "Yes, dismiss").click()
    await expect(page.get_by_role("status")).to_have_text("Saving 2 decisions…")
    await audit(page, "review-saving")

    await page.keyboard.type("Yes, and ")
    for left in (2, 1):
        await (await saves.get()).continue_()
        await expect(page.get_by_role("listbox").get_by_role("option")).to_have_count(left)
    await page.keyboard.type("do add a lock")

    await expect(answer_box(page)).to_have_value("Yes, and do add a lock")
    assert [row.input for row in await rows_in(svc)] == QUESTIONS[:1]
    assert [item.input for item in await queue(svc, state=REVIEW_STATE_DISMISSED)] == QUESTIONS[1:2]


@in_both_browsers
async def test_a_failed_save_is_in_view_on_a_phone_and_keeps_its_draft(page, svc):
    await page.set_viewport_size(PHONE | {"height": 480})
    await page.route("**/accept", refuse, times=1)
    await answer_box(page).fill("It is on its way.")
    await button(page, "Accept as a test").click()

    await expect(page.get_by_role("alert")).to_contain_text("Dana Levi?” was not saved.")
    await expect(page.get_by_role("alert")).to_be_in_viewport(ratio=1)
    assert await page.evaluate("scrollY") > 300
    await audit(page, "review-not-saved")
    await page.keyboard.type("In 30 days")
    await page.reload()
    await expect(picked(page)).to_have_text(QUESTIONS[1])
    await expect(answer_box(page)).to_have_value("In 30 days")

    await page.get_by_role("option", name="Dana").click()
    await button(page, "Accept as a test").dblclick()
    await expect(page.get_by_role("status")).to_contain_text("Accepted.")
    assert [row.expected for row in await rows_in(svc)] == [("It is on its way.",)]


async def test_either_decision_can_be_undone(page, svc):
    await accept_by_keyboard(page, "It is lost.")
    await expect(button(page, "Undo")).to_be_visible()
    await audit(page, "review-undo")
    await button(page, "Undo").click()
    await expect(answer_box(page)).to_have_value("It is lost.")
    assert await rows_in(svc) == []

    await button(page, "Dismiss…").click()
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("status")).to_contain_text("Dismissed “Where")
    await page.get_by_label("State").select_option("Dismissed")
    await button(page, "Apply").click()
    await button(page, "Reopen").click()
    await page.get_by_role("link", name="Review it").click()
    await expect(answer_box(page)).to_have_value("It is lost.")
    assert len(await queue(svc)) == 3


async def test_a_second_reviewer_is_told_and_can_still_reword(page, svc):
    await accept(svc, "tr-0", "It is on its way.", Caller("ann"))
    await page.get_by_label("Reword the question").fill("Where is my order?")
    await accept_by_keyboard(page, "It is on its way.")
    await expect(page.get_by_role("alert")).to_contain_text("ann accepted it first")
    await button(page, "Show it").click()
    await audit(page, "review-conflict")

    await button(page, "Replace with mine").click()

    await expect(page.get_by_role("status")).to_contain_text("Accepted.")
    await expect(page.get_by_role("alert")).to_have_count(0)
    assert [row.input for row in await rows_in(svc)] == ["Where is my order?"]
    await page.get_by_label("State").select_option("Accepted")
    await button(page, "Apply").click()
    await expect(page.locator(".quoted", has_text="The test asks this")).to_contain_text("Where is my order?")
    await audit(page, "review-accepted")


async def test_an_item_that_another_reviewer_dismissed_can_still_be_accepted(page, svc):
    await rpcs.call(svc, Caller("ann"), "Review.DismissItem", DismissItemRequest(trace_id="tr-0"))
    await accept_by_keyboard(page, "It is on its way.")

    await page.get_by_role("link", name="See their decision").click()
    await expect(page.get_by_text("Dismissed by ann.")).to_be_visible()
    await button(page, "Reopen").click()
    await page.get_by_role("link", name="Review it").click()
    await button(page, "Accept as a test").click()

    await expect(page.get_by_role("status")).to_contain_text("Accepted.")
    assert [row.expected for row in await rows_in(svc)] == [("It is on its way.",)]


async def test_text_runs_in_the_direction_of_most_of_its_words(page, svc):
    hebrew, english = "iPhone 15 שלי לא נטען מאז העדכון!", "שלום is all that the app said!"
    await dislike(svc, "tr-mixed", input=hebrew, answer=english)
    await page.reload()
    await page.get_by_role("option", name="iPhone").click()
    await answer_box(page).fill("USB-C הוא הכבל הנכון.")

    await expect(picked(page)).to_have_css("direction", "rtl")
    await expect(answer_box(page)).to_have_css("direction", "rtl")
    await expect(page.get_by_text(english)).to_have_css("direction", "ltr")
    await audit(page, "review-mixed")
