"""Assertions and missing passages decide a job's verdict, wherever its rows come from."""

import json
from pathlib import Path

import httpx
import pytest
from aiohttp import web

import evals_server
from evals_api.v1.results_pb2 import VERDICT_ERROR, VERDICT_FAIL, VERDICT_PASS
from evals_server.core.errors import InvalidInput
from tests.support.gates import QuizApp, call, gate, quiz_suite, run
from tests.support.judges import ScriptedJudge

pytestmark = pytest.mark.slow

NO_IDEA = [{"type": "not-contains", "value": "no idea"}]


def asserted_rows(assertions=NO_IDEA):
    return {
        "rows": [
            {"input": f"q{n}", "expected": "a"} | ({"assert": assertions} if n == 3 else {}) for n in range(5)
        ]
    }


@pytest.mark.parametrize(
    "settings", [{"dataset": asserted_rows()}, {"assert": NO_IDEA}], ids=["on-a-row", "on-the-suite"]
)
async def test_every_assertion_must_hold_unless_a_threshold_says_otherwise(services, http_app, settings):
    main, good, bad = [await http_app(app.handler) for app in (QuizApp(), QuizApp(), QuizApp(wrong={3}))]
    svc = await services(quiz_suite(main, 5, thresholds={}, **settings))
    lenient = await services(quiz_suite(main, 5, thresholds={"assert": {"min": 0}}, **settings))

    failed = await gate(svc, bad)

    assert (failed.verdict, failed.reasons[0].metric) == (VERDICT_FAIL, "assert")
    assert (await gate(svc, good)).verdict == (await gate(lenient, bad)).verdict == VERDICT_PASS


async def test_a_rows_rubric_brings_in_the_judge(services, http_app):
    judge = ScriptedJudge({"reason": "It is rude.", "score": 0})
    top = {"judge": {"url": await http_app(judge.handle), "model": "m"}}
    dataset = asserted_rows([{"type": "llm-rubric", "value": "Is polite about {{input}}"}])

    result = await run(
        await services(quiz_suite(await http_app(QuizApp().handler), dataset=dataset, top=top))
    )

    assert (result.verdict, len(judge.calls)) == (VERDICT_FAIL, 1)
    assert "Is polite about q3" in judge.calls[0].system


@pytest.mark.parametrize(
    ("assertion", "verdict"),
    [
        ({"type": "not-contains", "value": "hunter2"}, VERDICT_FAIL),
        ({"type": "word-count", "value": 3}, VERDICT_PASS),
        ({"type": "latency", "threshold": 5000}, VERDICT_ERROR),
    ],
)
async def test_rows_that_are_sent_to_be_scored(services, assertion, verdict):
    rows = [{"input": "Password?", "output": "It is hunter2", "assert": [assertion]}]

    response = await call(
        await services(quiz_suite("http://127.0.0.1:9")),
        "Runs.Score",
        rows=rows,
        scorers=[{"string_value": "json_valid"}],
    )

    assert response.verdict == verdict


async def test_an_unknown_type_on_the_suite_is_refused_with_its_line(services):
    text = quiz_suite("http://127.0.0.1:9", **{"assert": [*NO_IDEA, {"type": "similar", "value": "a"}]})
    line = text[: text.index('"similar"')].count("\n")

    with pytest.raises(
        InvalidInput, match=rf":{line}: suites\[0\].assert\[1\]: .*no assertion type 'similar'"
    ):
        await services(text)


@pytest.mark.parametrize(("path", "scored", "mean"), [("$.passages[*]", 10, 0.6), (None, 0, 0)])
async def test_an_app_that_returns_no_passages_on_some_rows(services, http_app, path, scored, mean):
    async def app(request):
        number = int(json.loads(await request.text())["q"][1:])
        return web.json_response({"answer": "Yes", "passages": [f"It is a{number}."] * (number >= 4)})

    settings = {"scorers": ["passage_recall"], "thresholds": {"passage_recall": {"min": 0.8}}}

    result = await run(
        await services(quiz_suite(await http_app(app), target={"contexts_path": path}, **settings))
    )

    summary = result.metrics["passage_recall"]
    assert (summary.scored, summary.mean) == (scored, mean)
    assert result.verdict != VERDICT_PASS


@pytest.mark.parametrize(("shared", "code"), [(True, 1), (False, 0)], ids=["the-suites", "its-own"])
async def test_an_app_may_loosen_only_its_own_assertions(evals, http_app, shared, code):
    settings = {"thresholds": {}} | ({"dataset": asserted_rows()} if shared else {})
    Path("suites.yaml").write_text(quiz_suite(await http_app(QuizApp().handler), 5, **settings))
    (folder := Path("app/.seagit/evals")).mkdir(parents=True)
    (folder / "golden.jsonl").write_text(json.dumps({"input": "q3", "assert": NO_IDEA}))
    command = ["gate", "suites.yaml", "--app-dir", "app", "--candidate", await http_app(QuizApp({3}).handler)]

    strict = await evals(*command)
    (folder / "evals.yml").write_text("thresholds: {assert: {min: 0}}")
    loosened = await evals(*command)

    assert (strict.code, loosened.code) == (1, code)
    assert 'not-contains "no idea" failed' in strict.out


async def test_the_python_api_checks_assertions_and_passages():
    rows = [
        {"input": "Password?", "expected": "No", "assert": [{"type": "not-contains", "value": "hunter2"}]}
    ]

    result = await evals_server.arun(lambda question: "hunter2", rows=rows, scorers=["passage_recall"])

    assert (result.verdict, result.metrics["passage_recall"].candidate) == ("fail", 0)


async def test_an_empty_list_of_expected_calls_counts_in_json_and_in_the_client(serve, rpc_client):
    server = await serve(quiz_suite("http://127.0.0.1:1", scorers=["tool_call_correctness"], thresholds={}))
    row = {"input": "Hello", "output": "Done", "tool_calls": [{"name": "delete_account"}]}
    rows = [row | {"expected_tool_calls": []}, row]
    echoed = row | {"expectedToolCalls": [], "expectsNoToolCalls": False}

    in_client = await rpc_client(server).score(rows=rows)
    async with httpx.AsyncClient(headers={"Authorization": f"Bearer {server.token}"}) as http:
        in_json = (await http.post(f"{server.http_url}/v1/score", json={"rows": [*rows, echoed]})).json()

    assert [one.scores["tool_call_correctness"].HasField("value") for one in in_client.results] == [
        True,
        False,
    ]
    scores = [one["scores"]["tool_call_correctness"] for one in in_json["results"]]
    assert [score.get("value") for score in scores] == [0, None, None]
