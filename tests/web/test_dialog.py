import asyncio

import pytest
from playwright.async_api import expect

from evals_api.v1.results_pb2 import VERDICT_FAIL
from evals_server.store.tokens import create_token
from tests.support.gates import QuizApp, call, gate, quiz_suite
from tests.support.network import free_port
from tests.web.browsing import (
    BLOCKING,
    audit,
    button,
    held,
    hold_requests,
    in_both_browsers,
    link,
    open_dialog,
    promotions,
    refuse,
)

pytestmark = pytest.mark.slow

REGRESSED = range(6)


def headline(page):
    return page.locator(".headline")


@in_both_browsers
async def test_runs_an_evaluation_row_by_row_and_then_promotes(page, open_site, http_app):
    site, app = await open_site(), held(4)
    await site.open_dialog(page, "v2", url=await http_app(app.handler), main_url=site.main_url)
    await expect(headline(page)).to_have_text("No result yet")
    await expect(button(page, "Promote")).to_be_disabled()
    await audit(page, "dialog-none")

    await button(page, "Run evaluation").press("Enter")
    candidate = page.get_by_role("group", name="Candidate")
    await expect(candidate).to_contain_text("4 of 10")
    await expect(candidate.get_by_role("definition")).to_have_text(["1.000"])
    await expect(page.locator(".feed li")).to_have_count(4)
    await expect(button(page, "Promote")).to_be_disabled()
    await audit(page, "dialog-running")

    app.release.set()
    await expect(headline(page)).to_have_text("Pass: the candidate keeps every threshold")
    await audit(page, "dialog-pass")
    assert await promotions(page) == []

    await button(page, "Promote").dblclick()
    await expect(page.get_by_text("Promotion requested.")).to_be_visible()
    assert await promotions(page) == ["v2"]
    await audit(page, "dialog-promoted")


async def test_a_fail_shows_why_and_takes_an_override_by_keyboard(page, open_site):
    site = await open_site(thresholds={"contains": {"min": 0.8, "tolerance": 0.05}})
    evaluation = await site.gate("v2", QuizApp(wrong=REGRESSED))
    await site.open_dialog(page, "v2")
    await expect(headline(page)).to_have_text("Fail: the candidate is worse than allowed")
    await expect(page.locator(".reasons li")).to_have_text([one.message for one in evaluation.reasons])
    await expect(page.get_by_role("row", name="contains")).to_contain_text("1.000 0.400 -0.600 worse")
    await expect(page.get_by_role("heading", name="6 questions lost, 0 gained")).to_be_visible()
    await expect(page.locator("details[open] ins")).to_have_text("no idea")
    await expect(button(page, "Promote")).to_be_disabled()
    # The axis is linear, so the candidate's 0.4 and main's 1.0 fix where both thresholds belong.
    candidate, main, *bounds = [
        float((await shape.get_attribute(name)).rstrip("%"))
        for selector, name in ((".candidate", "cx"), (".main", "cx"), (".bound", "x1"))
        for shape in await page.locator(f".plot {selector}").all()
    ]
    assert [0.4 + 0.6 * (x - candidate) / (main - candidate) for x in bounds] == pytest.approx([0.8, 0.95])
    await audit(page, "dialog-fail")

    await button(page, "Override…").press("Enter")
    reason = page.get_by_label("Why should this ship anyway?")
    await expect(reason).to_be_focused()
    await page.keyboard.press("Escape")
    await expect(button(page, "Override…")).to_be_focused()
    await page.keyboard.press("Enter")
    await expect(reason).to_be_focused()
    for keys in ("Space", "Tab", "A", "d", "a", "Enter"):
        await page.keyboard.press(keys)
    await expect(reason).to_be_focused()
    assert not (await call(site.server.services, "Gate.ListOverrides")).overrides
    await page.keyboard.type("The dataset is out of date")
    await audit(page, "dialog-override")

    await page.keyboard.press("Tab")
    await page.keyboard.press("Enter")
    await expect(page.get_by_text("Promotion requested, under the override by Ada.")).to_be_visible()
    assert await promotions(page) == ["v2"]
    [entry] = (await call(site.server.services, "Gate.ListOverrides")).overrides
    assert (entry.actor, entry.reason) == ("Ada", "The dataset is out of date")
    assert (entry.evaluation_id, entry.verdict) == (evaluation.id, VERDICT_FAIL)

    await page.reload()
    await expect(button(page, "Promote with a warning")).to_be_enabled()
    await expect(page.get_by_text("Ada overrode this: The dataset is out of date")).to_be_visible()
    await audit(page, "dialog-overridden")
    await page.get_by_role("link", name="Overrides").click()
    await expect(page.get_by_role("row", name="Ada")).to_contain_text("The dataset is out of date")
    await audit(page, "overrides")


async def test_warn_error_and_cancelled_each_say_so_in_words(page, open_site):
    site = await open_site(thresholds={"contains": {"min": 0.8}})
    await site.gate("alone", with_main=False)
    await site.open_dialog(page, "alone")
    await expect(headline(page)).to_contain_text("Warn:")
    await audit(page, "dialog-warn")
    await button(page, "Promote with a warning").click()
    await expect(page.get_by_text("Promotion requested.")).to_be_visible()

    running = await site.gate("stopped", held(2), wait=False)
    await site.open_dialog(page, "stopped", url=site.main_url, start=1)
    await expect(headline(page)).to_contain_text("Running")
    await call(site.server.services, "Gate.CancelEvaluation", id=running.id)
    await expect(headline(page)).to_have_text("Cancelled: stopped before it had a verdict")
    await expect(button(page, "Run evaluation")).to_be_enabled()
    await expect(button(page, "Promote")).to_be_disabled()
    await audit(page, "dialog-cancelled")

    site = await open_site(main=QuizApp(broken=range(1, 10)))
    await site.gate("unlucky")
    await site.open_dialog(page, "unlucky", url=site.main_url)
    await expect(headline(page)).to_have_text("Error: could not evaluate, so this is not a pass")
    await expect(button(page, "Run evaluation")).to_be_enabled()
    await expect(button(page, "Promote")).to_be_disabled()
    await audit(page, "dialog-error")


@pytest.mark.parametrize(
    ("mode", "shown", "label"),
    [
        pytest.param("warn", "Fail:", "Promote with a warning", id="warn-shows-a-fail-and-allows-it"),
        pytest.param("off", "The gate is off", "Promote", id="off-shows-no-result"),
    ],
)
async def test_milder_modes(page, open_site, mode, shown, label):
    site = await open_site(top={"gate": {"mode": mode}})
    await site.gate("v2", QuizApp(wrong=REGRESSED))
    await site.open_dialog(page, "v2")
    await expect(headline(page)).to_contain_text(shown)
    await expect(button(page, "Override…")).to_have_count(0)
    await audit(page, f"dialog-mode-{mode}")

    await button(page, label).click()

    await expect(page.get_by_text("Promotion requested.")).to_be_visible()
    assert await promotions(page) == ["v2"]


async def test_a_result_that_changed_or_cannot_be_confirmed_is_not_promoted(page, open_site):
    site = await open_site()
    await site.gate("v2")
    # Without its timer, the dialog learns nothing until the button is pressed.
    await page.add_init_script("window.setInterval = () => 0")
    await site.open_dialog(page, "v2")
    await expect(headline(page)).to_contain_text("Pass:")

    await page.route("**/v1/promotion:check", lambda route: route.abort(), times=1)
    await button(page, "Promote").click()
    await expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    await expect(button(page, "Promote")).to_be_disabled()
    await audit(page, "dialog-unreachable")
    await button(page, "Try again").click()
    await expect(button(page, "Promote")).to_be_enabled()

    await site.gate("v2", QuizApp(wrong=REGRESSED))
    await button(page, "Promote").click()
    await expect(page.get_by_role("alert")).to_contain_text("The result has changed")
    await expect(headline(page)).to_contain_text("Fail:")

    await button(page, "Override…").click()
    await page.get_by_label("Why should this ship anyway?").fill("Seen it")
    await page.get_by_label("Your name").fill("Ada")
    await site.gate("v2", QuizApp(wrong=range(10)))
    await button(page, "Override and promote").click()
    await expect(page.get_by_role("alert")).to_contain_text("not the one you saw")
    assert await promotions(page) == []
    assert not (await call(site.server.services, "Gate.ListOverrides")).overrides


async def test_a_link_without_a_token_cannot_point_a_gate_at_an_address(page, open_site, http_app):
    site, app = await open_site(), QuizApp()
    await site.open_dialog(page, "v1")
    await expect(headline(page)).to_have_text("No result yet")

    url = await http_app(app.handler)
    await page.goto(f"{site.server.http_url}/ui/promote?instance=bot&commit=v2&url={url}&start=1")

    await expect(page.get_by_text("Start an evaluation from your pipeline")).to_be_visible()
    await expect(button(page, "Run evaluation")).to_have_count(0)
    await site.gate("v2")
    await expect(headline(page)).to_contain_text("Pass:")
    assert app.calls == 0


async def test_a_link_with_a_bad_token_gains_nothing_from_a_later_sign_in(page, open_site, http_app):
    site, app = await open_site(), QuizApp()
    url = await http_app(app.handler)
    await page.goto(link(site.server, "promote", "bad", instance="bot", commit="v2", url=url, start=1))
    await page.get_by_role("link", name="Runs").click()
    await page.wait_for_url("**/ui/runs")
    await page.get_by_label("Token").fill(site.server.token)
    await button(page, "Sign in").click()
    await expect(page.get_by_role("heading", name="Runs", exact=True)).to_be_visible()

    await page.go_back()

    await expect(headline(page)).to_be_visible()
    assert await page.locator("evals-promote").get_attribute("url") is None
    assert app.calls == 0


async def test_says_why_a_later_pass_did_not_lift_a_fail(page, open_site):
    site = await open_site(thresholds={"contains": {"min": 0.8}})
    await site.gate("v2", QuizApp(wrong=REGRESSED))
    await site.gate("v2", with_main=False)

    await site.open_dialog(page, "v2")

    await expect(page.locator(".ruling")).to_contain_text("A later one does not replace it")
    await expect(button(page, "Promote")).to_be_disabled()
    await audit(page, "dialog-not-lifted")


async def test_says_how_old_mains_answers_are(page, open_site):
    site = await open_site()
    await site.gate("v1")
    await site.gate("v2")

    await site.open_dialog(page, "v2")

    await expect(page.locator(".head")).to_contain_text("Against main 0a1b2c3, answers reused from")


async def test_follows_a_gate_through_a_server_restart(page, serve_process, http_app):
    app, main_url = held(4, wrong=REGRESSED), await http_app(QuizApp().handler)
    suite = quiz_suite(main_url, top=BLOCKING)
    server = await asyncio.to_thread(serve_process, suite)
    await open_dialog(page, server, "v2", url=await http_app(app.handler), main_url=main_url, start=1)
    candidate = page.get_by_role("group", name="Candidate")
    await expect(candidate).to_contain_text("4 of 10")

    server.process.kill()
    await expect(page.get_by_text("The connection dropped.")).to_be_visible()
    await expect(candidate).to_contain_text("4 of 10")
    await audit(page, "dialog-reconnecting")
    async with page.expect_response(lambda reply: "after_sequence=" in reply.url and reply.ok):
        await asyncio.to_thread(serve_process, suite, replacing=server)
    await expect(page.get_by_text("The connection dropped.")).to_have_count(0)
    app.release.set()

    await expect(headline(page)).to_contain_text("Fail:")
    await expect(page.get_by_role("heading", name="6 questions lost")).to_be_visible()
    await expect(page.get_by_text("other evaluation")).to_have_count(0)


async def write_override(page, reason):
    await button(page, "Override…").click()
    await page.get_by_label("Your name").fill("Ada")
    await page.get_by_label("Why should this ship anyway?").fill(reason)


async def test_a_slow_override_shows_its_wait_which_ends(page, open_site):
    site = await open_site()
    await site.gate("v2", QuizApp(wrong=REGRESSED))
    await page.clock.install()
    await site.open_dialog(page, "v2")
    overrides = await hold_requests(page, "**/v1/promotion:override")
    await write_override(page, "A security fix")

    await button(page, "Override and promote").click()
    await expect(page.get_by_text("Logging the override")).to_be_visible()
    await expect(button(page, "Back")).to_be_disabled()
    await page.keyboard.press("Escape")
    await audit(page, "dialog-waiting")
    await expect(button(page, "Back")).to_be_disabled()
    await overrides.get()
    await page.clock.fast_forward(21_000)
    await expect(page.get_by_role("alert")).to_contain_text("did not answer in time")
    await expect(button(page, "Back")).to_be_enabled()
    await expect(page.get_by_label("Why should this ship anyway?")).to_have_value("A security fix")

    # A host that hides the dialog has cancelled, although the override itself is already on its way.
    await button(page, "Override and promote").click()
    await page.evaluate("document.querySelector('evals-promote').hidden = true")
    await (await overrides.get()).continue_()
    await expect(page.locator(".ruling")).to_contain_text("Ada overrode this")
    assert await promotions(page) == []


async def test_a_dialog_that_was_hidden_and_shown_again_does_not_promote_by_itself(page, open_site):
    site = await open_site()
    await site.gate("v2", QuizApp(wrong=REGRESSED))
    await site.open_dialog(page, "v2")
    overrides = await hold_requests(page, "**/v1/promotion:override")
    await write_override(page, "A security fix")
    await button(page, "Override and promote").click()

    await page.locator("evals-promote").evaluate(
        """async (dialog) => {
            dialog.hidden = true;
            for (const _ of [1, 2]) await new Promise(requestAnimationFrame);
            dialog.hidden = false;
        }"""
    )
    await (await overrides.get()).continue_()

    await expect(page.locator(".ruling")).to_contain_text("Ada overrode this")
    assert await promotions(page) == []
    await button(page, "Promote with a warning").click()
    await expect(page.get_by_text("Promotion requested")).to_be_visible()


async def test_a_verdict_that_arrives_under_the_form_loses_no_letter(page, open_site):
    site, app = await open_site(), held(2, wrong=REGRESSED)
    evaluation = await site.gate("v2", app, wait=False)
    await site.open_dialog(page, "v2")
    await write_override(page, "The fix cannot")

    app.release.set()
    await expect(page.get_by_role("alert")).to_contain_text("The result has changed")
    await page.keyboard.type(" wait until Monday")
    await page.get_by_label("Your name").press("Enter")
    await audit(page, "dialog-changed")
    await expect(page.get_by_role("alert")).to_contain_text("The result has changed")
    assert not (await call(site.server.services, "Gate.ListOverrides")).overrides

    await button(page, "I have read it").click()
    await button(page, "Override and promote").click()
    await expect(page.get_by_text("Promotion requested")).to_be_visible()
    [entry] = (await call(site.server.services, "Gate.ListOverrides")).overrides
    assert (entry.reason, entry.evaluation_id) == ("The fix cannot wait until Monday", evaluation.id)
    assert entry.verdict == VERDICT_FAIL


async def test_an_unlucky_fail_can_be_run_again(page, open_site):
    site = await open_site(rounds=1)
    builds = {
        "close": QuizApp(wrong=[0]),
        "clear": QuizApp(wrong=range(10)),
        "down": QuizApp(broken=range(10)),
    }
    for commit, app in builds.items():
        await site.gate(commit, app)
        await site.open_dialog(page, commit, url=site.main_url, main_url=site.main_url)
        await expect(headline(page)).to_contain_text("Fail:")
        await expect(button(page, "Run it again")).to_have_count(int(commit != "clear"))
    absent = {"commit": "down", "instance": "bot"}
    main = {"url": site.main_url}
    nowhere = f"http://127.0.0.1:{free_port()}"
    await gate(site.server.services, nowhere, candidate=absent, main=main)
    await site.open_dialog(page, "down", url=site.main_url, main_url=site.main_url)
    await expect(page.locator(".head")).to_contain_text("1 other evaluation")
    await page.route("**/v1/gate", refuse, times=1)
    await button(page, "Run it again").click()
    await expect(page.get_by_role("alert")).to_contain_text("HTTP 502")
    await audit(page, "dialog-again")

    await site.gate("down")

    await expect(headline(page)).to_contain_text("Pass:")
    await expect(page.get_by_role("alert")).to_have_count(0)


async def test_a_token_that_only_reads_is_offered_no_override(page, open_site):
    site = await open_site()
    await site.gate("v2", QuizApp(wrong=REGRESSED))
    reader = await create_token(site.server.services.db, "reader", ["read"])

    await page.goto(link(site.server, "promote", reader, instance="bot", commit="v2"))

    await expect(button(page, "Promote")).to_be_disabled()
    await expect(headline(page)).to_contain_text("Fail:")
    await expect(button(page, "Override…")).to_have_count(0)
