import pytest
from playwright.async_api import expect

from evals_server.production import received
from evals_server.store.tokens import create_token
from tests.support.otlp import answered, export, new_trace_id
from tests.web.browsing import audit, button, link

pytestmark = pytest.mark.slow


async def test_scores_are_drawn_over_time_above_the_flagged_traces(page, open_site, http_client):
    scorers = ["contains", "latency_ms", {"regex": {"pattern": "^[A-Z]"}}]
    online = {"source": "otlp", "settle": 0}
    site = await open_site(scorers=scorers, thresholds={"regex": {"min": 1}}, online=online)
    await page.goto(link(site.server, "online"))
    await expect(page.get_by_role("heading", name="No trace was scored in this time")).to_be_visible()
    answers = {-5: "Because.", -3: "<b>no idea</b>", -1: "It is raining."}
    spans = [
        answered(new_trace_id(), "Why?", answer, start=hours * 3600, end=hours * 3600 + 0.2)
        for hours, answer in answers.items()
    ]
    headers = {"Content-Type": "application/x-protobuf"}
    await http_client(site.server).post("/v1/traces", content=export(*spans), headers=headers)
    await received.score_due(site.server.services)

    await page.reload()
    regex, traces = page.locator("section", has_text="regex"), page.locator(".flush tbody tr")
    await expect(regex).to_contain_text("Mean 0.667 · 3 scored · 1 outside its limits")
    await expect(regex.locator("circle")).to_have_count(3)
    await expect(regex.locator(".trace-candidate")).to_have_count(0)
    await expect(traces).to_contain_text(["<b>no idea</b>"])
    await expect(traces).to_contain_text(["regex 0.000 outside its limits"])
    await regex.get_by_text("The figures").click()
    await audit(page, "online")
    await page.get_by_label("Traces", exact=True).select_option("All")
    await button(page, "Apply").click()
    await expect(traces).to_have_count(3)

    reader = await create_token(site.server.services.db, "reader", ["read"])
    await page.goto(link(site.server, "online", reader))
    await expect(page.get_by_text("they need a token with the scope")).to_be_visible()
    await expect(regex.locator("circle")).to_have_count(3)
