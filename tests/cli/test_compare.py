"""`evals compare`, and the RPC behind it."""

import asyncio
import json
from collections import Counter
from contextlib import aclosing
from pathlib import Path

import httpx
import pytest
from aiohttp import web

from evals_api import AsyncClient
from evals_server.core.errors import InvalidInput

ROWS = [{"id": f"q{number}", "input": str(number), "expected": "right"} for number in range(12)]
MODELS = {"small": {"model": "small"}, "large": {"model": "large"}}
PROMPTS = {"plain": None, "careful": {"prompt": "Think. {{input}}"}}


class App:
    """Only the large model is right, and only when it is told to think."""

    def __init__(self, fails=lambda model, row, times: False, pause=0):
        self.calls, self._fails, self._pause = Counter(), fails, pause

    async def handle(self, request):
        body = await request.json()
        model, text = body["model"], body["messages"][-1]["content"]
        self.calls[model, text] += 1
        await asyncio.sleep(self._pause)
        if self._fails(model, int(text.split()[-1]), self.calls[model, text]):
            return web.json_response({"error": {"message": "no such model"}}, status=400)
        answer = "right" if model == "large" and "Think" in text else "<script>alert(1)</script> | no"
        usage = {"prompt_tokens": 100, "completion_tokens": 10}
        return web.json_response({"choices": [{"message": {"content": answer}}], "usage": usage})


def suite(url="http://127.0.0.1:9", variants=(PROMPTS, MODELS), rows=ROWS, **target):
    target = {"type": "openai-chat", "url": url, "price": {"input": 10, "output": 100}, **target}
    block = {"name": "bot", "target": target, "variants": variants, "dataset": {"rows": rows}}
    block |= {"scorers": ["contains"], "thresholds": {"contains": {"min": 0.8}}}
    return json.dumps({"suites": [block]}, indent=1)


@pytest.mark.slow
async def test_every_output_gives_the_same_table(evals, suite_source, http_app):
    app = App()
    source = await suite_source(suite(await http_app(app.handle)))

    shown = await evals("compare", *source, "--html", "grid.html", "--markdown", "summary.md")
    assert set(app.calls.values()) == {1}
    data = (await evals("compare", *source, "--json")).json

    page, summary = Path("grid.html").read_text(), Path("summary.md").read_text()
    assert (shown.code, data["best"], len(app.calls)) == (0, "careful / large", 48)
    winner = data["wording"]["sections"][0]["rows"][3]["cells"]
    assert winner[:3] == ["careful / large", "1.000 (0.758 to 1.000)", "+1.000 (+0.226 to +1.000) better"]
    assert winner[4:] == ["1,320", "$0.0240", "pass"]
    for text in (data["wording"]["headline"], *winner[:3], *winner[4:]):
        assert text in shown.out
        assert text in page
        assert text in summary.replace("\\", "")
    assert (page.count("&lt;script&gt;"), page.count("<script")) == (36, 0)


@pytest.mark.slow
async def test_check_tries_every_variant_once(evals, http_app):
    app = App(fails=lambda model, row, times: model == "large")
    Path("suites.yaml").write_text(suite(await http_app(app.handle), MODELS))

    findings = (await evals("check", "suites.yaml", "--json")).json["findings"]

    assert [found["part"] for found in findings if found["level"] == "error"] == ["large"]
    assert app.calls.total() == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cap", "calls", "message"), [(23, 0, "is too low"), (30, 24, "cut short by the cap")]
)
async def test_the_suites_cap_holds_for_all_variants_together(evals, http_app, cap, calls, message):
    app = App()
    [block] = json.loads(suite(await http_app(app.handle), MODELS))["suites"]
    Path("suites.yaml").write_text(json.dumps({"suites": [block | {"max_calls": cap}]}))

    outcome = await evals("compare", "suites.yaml", "--rounds", 3)

    assert (app.calls.total(), message in outcome.out + outcome.err) == (calls, True)
    assert "72/72" not in outcome.err


@pytest.mark.slow
async def test_production_questions_stay_out_of_the_grid(evals, http_app):
    rows = [{"id": "r", "input": "My card is 4111", "expected": "right", "trace_id": "t"}]
    Path("suites.yaml").write_text(suite(await http_app(App().handle), rows=rows))

    outcome = await evals("compare", "suites.yaml", "--html", "grid.html")

    assert outcome.out.split()[:2] == ["TOO", "CLOSE"]
    assert "My card" not in Path("grid.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fails", "outcome", "failed"),
    [
        pytest.param(lambda model, row, times: row > 2 and times == 1, "TOO_CLOSE", 0, id="a-bad-moment"),
        pytest.param(lambda model, row, times: row > 2, "BEST", 9, id="rows-that-always-fail"),
        pytest.param(lambda model, row, times: True, "INCOMPLETE", 12, id="down-throughout"),
    ],
)
async def test_a_rivals_failed_calls_count_only_if_they_are_its_real_behaviour(
    evals, http_app, fails, outcome, failed
):
    urls = [await http_app(app.handle) for app in (App(), App(fails))]
    variants = {"steady": {}, "rival": {"url": urls[1]}}
    Path("suites.yaml").write_text(suite(urls[0], variants, model="large", **PROMPTS["careful"]))

    compared = await evals("compare", "suites.yaml", "--json")

    assert compared.json["outcome"] == f"VARIANT_OUTCOME_{outcome}"
    assert compared.json["variants"][1]["failed_calls"] == failed
    assert compared.code == (2 if outcome == "INCOMPLETE" else 0)


@pytest.mark.slow
async def test_a_variant_does_not_win_on_latency_by_failing_rows(evals, http_app):
    urls = [await http_app(app.handle) for app in (App(pause=0.3), App(lambda model, row, times: row > 19))]
    rows = [{"input": str(number), "expected": "right"} for number in range(24)]
    variants = {"slow": {}, "failing": {"url": urls[1]}}
    Path("suites.yaml").write_text(suite(urls[0], variants, rows, model="large"))

    compared = await evals("compare", "suites.yaml", "--metric", "latency_ms", "--json")

    assert (compared.json["outcome"], compared.code) == ("VARIANT_OUTCOME_INCOMPLETE", 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--variant", "smal", "--variant", "large"), "Did you mean 'small'"),
        (("--variant", "small"), "at least two"),
        (("--metric", "contain"), "Did you mean 'contains'"),
        (("--rows", "q99"), "no row with the id"),
    ],
)
@pytest.mark.slow
async def test_a_bad_request_is_refused_before_any_call(evals, arguments, message):
    Path("suites.yaml").write_text(suite(variants=MODELS))

    outcome = await evals("compare", "suites.yaml", *arguments)

    assert (outcome.code, message in outcome.err) == (2, True)


@pytest.mark.parametrize(
    ("variants", "message"),
    [
        ([MODELS, {"hot": {"temprature": 1}}], r"variants\[1\].hot.temprature: unknown key"),
        ({"small": {"model": "a"}, "bare": {}}, "variants.bare.model: this key is required"),
        ({"only": {"model": "a"}}, "from 2 to 64"),
        ([MODELS] * 40, "from 2 to 64"),
        (["small", "large"], "give each variant a name"),
    ],
)
def test_a_bad_variant_is_refused_where_it_is_written(load_suites, variants, message):
    with pytest.raises(InvalidInput, match=message):
        load_suites(suite(variants=variants))


@pytest.mark.slow
async def test_the_stream_carries_each_answer_and_leaving_it_stops_the_work(serve, http_app):
    app = App(pause=0.02)
    server = await serve(suite(await http_app(app.handle), concurrency=1))
    async with httpx.AsyncClient(headers={"Authorization": f"Bearer {server.token}"}) as http:
        reply = await http.post(f"{server.http_url}/v1/variants:compare", json={"row_ids": ["q1"]})
    events = [json.loads(line[5:])["event"] for line in reply.text.splitlines() if line.startswith("data:")]

    async with (
        AsyncClient(server.grpc_address, server.token) as client,
        aclosing(client.compare_variants()) as stream,
    ):
        await anext(stream)
        await anext(stream)
    await asyncio.sleep(0.3)

    assert [event["sequence"] for event in events] == [1, 2, 3, 4, 5, 6]
    assert {event["variant_answer"]["variant"] for event in events[1:-1]} == {0, 1, 2, 3}
    assert events[-1]["variants"]["outcome"] == "VARIANT_OUTCOME_TOO_CLOSE"
    assert app.calls.total() < 15
    assert not server.services.variant_tasks
