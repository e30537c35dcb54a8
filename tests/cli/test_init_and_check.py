"""A newcomer's first two commands."""

import json
import sys
from pathlib import Path

import pytest
from aiohttp import web

from evals_server.config.starters import CHAT_STARTERS
from evals_server.core.errors import install_command
from evals_server.demo.apps import MAIN_CHUNK_WORDS, serving_app
from tests.support.gates import QuizApp, quiz_suite
from tests.support.judges import ScriptedJudge, completion
from tests.support.network import free_port


async def test_the_example_suite_passes_on_the_example_app(evals):
    assert (await evals("init")).code == 0

    async with serving_app(MAIN_CHUNK_WORDS) as url:
        check, run = [await evals(command, "suites.yaml", "--url", url) for command in ("check", "run")]

    assert (check.code, run.code) == (0, 0)
    assert "34 questions, 34 with an expected answer" in check.out


async def test_a_chat_suite_runs_as_written(evals, http_app):
    answers = {row["input"]: str(row["expected"]) for row in CHAT_STARTERS}

    async def model(request):
        return completion(answers[(await request.json())["messages"][-1]["content"]])

    init = await evals("init", "my evals", "--url", f"{await http_app(model)}/v1", "--model", 'a "model": 1')
    run = await evals("run", "my evals/suites.yaml", "--json")

    assert "evals run 'my evals/suites.yaml'" in init.out
    assert (run.code, run.json["metrics"]["answer_match"]["mean"]) == (0, 1)


async def test_a_json_suite_runs_and_says_that_answers_are_missing(evals, http_app):
    async def app(request):
        return web.json_response({"answer": (await request.json())["question"]})

    await evals("init", "--url", await http_app(app))
    check = await evals("check", "suites.yaml")

    assert check.code == 0
    assert "10 questions, 0 with an expected answer" in check.out
    assert "warn   answer_match" in check.out


async def test_init_never_overwrites(evals):
    Path("questions.jsonl").write_text("mine")

    first = await evals("init")
    Path("suites.yaml").write_text("mine too")
    second = await evals("init")

    assert (first.code, second.code) == (0, 2)
    assert "Kept questions.jsonl" in first.out
    assert [Path(name).read_text() for name in ("questions.jsonl", "suites.yaml")] == ["mine", "mine too"]


@pytest.mark.parametrize(
    "options",
    [
        pytest.param(["--model", "m"], id="model-without-url"),
        pytest.param(["--url", "http://127.0.0.1/ask?key=hunter2hunter2"], id="secret-in-query"),
        pytest.param(["--url", "http://me:hunter2hunter2@127.0.0.1/"], id="password"),
    ],
)
async def test_init_refuses(evals, options):
    result = await evals("init", *options)

    assert result.code == 2
    assert "hunter2" not in result.err
    assert not Path("suites.yaml").exists()


async def test_check_asks_one_question_and_offline_none(evals, http_app):
    app = QuizApp()
    Path("suites.yaml").write_text(quiz_suite(await http_app(app.handler)))

    offline = await evals("check", "suites.yaml", "--offline")
    assert (offline.code, app.calls) == (0, 0)

    online = await evals("check", "suites.yaml", "--json")
    assert (online.code, online.json["ok"], app.calls) == (0, True, 1)
    assert [found["part"] for found in online.json["findings"]] == ["dataset", "target", "score"]


@pytest.mark.parametrize(
    ("status", "body", "said"),
    [
        pytest.param(401, {}, "api_key_env", id="no-key"),
        pytest.param(404, {}, "Correct the path", id="wrong-path"),
        pytest.param(422, {}, "`request`", id="wrong-request"),
        pytest.param(200, {"reply": "a0."}, "$.answer", id="wrong-answer-path"),
        pytest.param(None, None, "Start the app", id="not-running"),
    ],
)
async def test_check_says_how_to_fix_the_target(evals, http_app, status, body, said):
    async def app(_):
        return web.json_response(body, status=status)

    url = await http_app(app) if status else f"http://127.0.0.1:{free_port()}"
    Path("suites.yaml").write_text(quiz_suite(url))

    result = await evals("check", "suites.yaml")

    assert result.code == 2
    assert said in result.out


@pytest.mark.parametrize(
    ("judge", "app", "code", "said"),
    [
        pytest.param((), {}, 0, "ok     score       judge 1.000", id="works"),
        pytest.param((401,), {}, 2, "401", id="refuses"),
        pytest.param((), {"broken": [0]}, 2, "ok     judge", id="tried-even-if-the-app-fails"),
    ],
)
async def test_check_tries_the_judge(evals, http_app, quiz_url, judge, app, code, said):
    settings = {"type": "openai-chat", "url": await http_app(ScriptedJudge(*judge).handle), "model": "m"}
    scorers = ["contains", {"judge": {"rubric": "Is it right?"}}]
    Path("suites.yaml").write_text(
        quiz_suite(await quiz_url(**app), scorers=scorers, top={"judge": settings})
    )

    result = await evals("check", "suites.yaml")

    assert result.code == code
    assert said in result.out


JUDGE = {"judge": {"url": "http://127.0.0.1:1/v1", "model": "m"}}


@pytest.mark.parametrize(("limited", "warns"), [("contains", True), ("judge", False), ("pass_rate", False)])
async def test_check_warns_of_a_judge_that_decides_nothing(evals, limited, warns):
    settings = {"scorers": ["contains", {"judge": {"rubric": "Right?"}}], "thresholds": {limited: {"min": 1}}}
    Path("suites.yaml").write_text(quiz_suite("http://127.0.0.1:1", top=JUDGE, **settings))

    result = await evals("check", "suites.yaml", "--offline")

    assert (result.code, "judge has no threshold" in result.out) == (0, warns)


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        pytest.param({"target": {"headers": {"X-Key": "$MY_KEY"}}}, 'as in "${NAME}"', id="no-braces"),
        pytest.param({"target": {"headers": {"Authorization": "Bearer $K"}}}, "Bearer ${NAME}", id="bearer"),
        pytest.param({"thresholds": {"latency_ms": 900}}, "{max: 5000}", id="bare-latency"),
    ],
)
async def test_check_shows_how_a_setting_is_written(evals, settings, said):
    Path("suites.yaml").write_text(quiz_suite("http://127.0.0.1:1", **settings))

    result = await evals("check", "suites.yaml", "--offline")

    assert result.code == 2
    assert said in result.err


@pytest.mark.parametrize("command", ["check --offline", "serve --grpc-port 0 --http-port 0"])
async def test_a_missing_extra_is_found_before_the_first_gate(evals, monkeypatch, command):
    monkeypatch.setitem(sys.modules, "ragas", None)
    monkeypatch.setattr("evals_server.cli.commands.serve.log_as_json", lambda: None)
    scorers = ["contains", "ragas.faithfulness"]
    Path("suites.yaml").write_text(quiz_suite("http://127.0.0.1:1", scorers=scorers, top=JUDGE))

    result = await evals(*command.split(), "suites.yaml")

    assert result.code == 2
    assert install_command("ragas") in " ".join((result.out + result.err).split())


async def test_check_names_the_line_of_a_bad_row(evals):
    Path("rows.jsonl").write_text(json.dumps({"input": "q1"}) + "\n{oops\n")
    Path("suites.yaml").write_text(quiz_suite("http://127.0.0.1:1", dataset={"path": "rows.jsonl"}))

    result = await evals("check", "suites.yaml", "--offline")

    assert result.code == 2
    assert "rows.jsonl:2" in result.out


async def test_check_lists_a_servers_suites(evals, serve, quiz_url, monkeypatch):
    server = await serve(quiz_suite(await quiz_url()))
    monkeypatch.setenv("EVALS_API_TOKEN", server.token)

    result = await evals("check", "--server", server.grpc_address)

    assert result.out.splitlines()[1].split()[:2] == ["quiz", "http-json"]
