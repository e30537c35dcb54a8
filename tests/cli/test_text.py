"""An app's text stays text, and production's questions stay out of logs."""

import csv
import json
import os
import re
from pathlib import Path

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from evals_server.cli.commands.runs import spreadsheet_text
from evals_server.cli.terminal import safe
from tests.support.gates import quiz_suite
from tests.support.judges import GOOD, ScriptedJudge

UNRULY = "=1+1 \x1b[2J\x1b]0;title\x07\x9b31m\x00\u202e [bold]x[/]\r\n::error::boom\n##[error]boom \U0001f600"
CONTROLS = re.compile("[\x00-\x09\x0b\x0c\x0e-\x1f\x7f-\x9f\u202e]")
PRIVATE = "Nora Vik"
FILES = ["--junit", "junit.xml", "--markdown", "summary.md", "--html", "report.html"]


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        pytest.param("\x1b[31mred\x1b[0m", "red", id="colour"),
        pytest.param("a\x1b]52;c;ZXZpbA==\x07b", "ab", id="clipboard"),
        pytest.param("fail\rpass", "fail pass", id="overwriting"),
        pytest.param("fail\b\b\b\bpass", "failpass", id="backspace"),
        pytest.param("a\u202eb", "ab", id="direction"),
        pytest.param("  ::add-mask::x", "  : :add-mask::x", id="actions-command"),
        pytest.param(":\x00:error::x", ": :error::x", id="command-in-pieces"),
        pytest.param("x ##vso[task.complete]", "x ## vso[task.complete]", id="azure-command"),
        pytest.param("[bold]naïve 東京 a::b", "[bold]naïve 東京 a::b", id="ordinary-text"),
    ],
)
def test_safe(text, shown):
    assert safe(text) == shown


@given(st.lists(st.sampled_from([*"\x1b\x9b\x00\r\n\x07[]:# m", "\u202e", "##[", "::"])).map("".join))
def test_no_command_survives(text):
    shown = safe(text)

    assert shown.isprintable()
    assert not shown.lstrip().startswith("::")
    assert "##[" not in shown


@pytest.mark.parametrize("text", ["=A1", "+1", "-1", "@SUM(A1)", " =A1", "\t=A1", "\r1", "\n=A1", "＝A1"])
def test_a_formula_is_quoted(text):
    assert spreadsheet_text(text) == f"'{text}"


@pytest.fixture
def saying(http_app):
    def serve_reply(reply, status=200):
        async def app(request):
            return web.json_response({"answer": reply((await request.json())["q"])}, status=status)

        return http_app(app)

    return serve_reply


@pytest.mark.parametrize("status", [200, 500], ids=["answer", "error"])
async def test_an_answer_commands_nothing(evals, saying, monkeypatch, status):
    monkeypatch.setenv("CI", "true")
    rows = [{"input": UNRULY, "expected": "yes", "tags": {"area": UNRULY + str(n)}} for n in range(2)]
    Path("suites.yaml").write_text(quiz_suite(await saying(lambda _: "yes"), dataset={"path": "rows.json"}))
    Path("rows.json").write_text(json.dumps(rows))
    unruly = await saying(lambda _: UNRULY, status)

    for command in (
        ["check", "suites.yaml", "--url", unruly],
        ["run", "suites.yaml", "--url", unruly],
        ["gate", "suites.yaml", "--candidate", unruly],
        ["runs", "compare"],
        ["runs", "show", "--json"],
        ["runs", "export"],
        ["runs", "export", "--format", "jsonl"],
    ):
        result = await evals(*command)
        log = result.out + result.err
        assert "=1+1" in log, command
        assert not CONTROLS.search(log), command
        assert not re.search(r"^\s*::|##\[", log, re.MULTILINE), command


async def test_an_export_keeps_the_text_but_no_formula(evals, saying):
    Path("suites.yaml").write_text(quiz_suite(await saying(lambda _: UNRULY), rows=1))
    await evals("run", "suites.yaml")

    await evals("runs", "export", "--output", "rows.csv")
    lines = await evals("runs", "export", "--json")

    assert _read_csv("rows.csv")[0]["answer"] == "'" + UNRULY.replace("\x00", "\ufffd")
    assert lines.json["answer"] == UNRULY


def _read_csv(name):
    with Path(name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def judge():
    return ScriptedJudge(lambda call: {"reason": call.user[-600:], "score": float("yes, " in call.user)})


@pytest.fixture
async def private_suite(evals, saying, http_app, judge):
    """Its app, and its judge, repeat a reviewed question."""
    settings = {"type": "openai-chat", "url": await http_app(judge.handle), "model": "m"}
    scorers = ["contains", {"judge": {"rubric": "Is it right?"}}]
    main = await saying(lambda question: f"yes, {question}")
    dataset = {"rows": [{"input": "Open?", "expected": "Open?"}]}
    text = quiz_suite(main, dataset=dataset, scorers=scorers, rounds=1, top={"judge": settings})
    Path("suites.yaml").write_text(text)
    row = {
        "id": "tr-1",
        "input": f"I am {PRIVATE}",
        "expected": f"yes, I am {PRIVATE}",
        "tags": {"u": PRIVATE},
    }
    reviewed = Path(os.environ["EVALS_HOME"], "datasets", "quiz", "reviewed.jsonl")
    reviewed.parent.mkdir(parents=True)
    reviewed.write_text(json.dumps(row) + "\n")
    return reviewed


@pytest.mark.parametrize("status", [200, 500], ids=["answer", "error"])
async def test_a_production_question_is_only_an_id_in_ci(evals, private_suite, saying, monkeypatch, status):
    monkeypatch.setenv("CI", "true")
    candidate = await saying(lambda question: f"no, {question}", status)

    for command in (
        ["run", "suites.yaml", "--url", candidate, "--rows", "tr-1", *FILES],
        ["gate", "suites.yaml", "--candidate", candidate, "--commit", "abcdef1", *FILES],
        ["runs", "show", "--json"],
        ["runs", "compare"],
        ["runs", "compare", "--json"],
        ["runs", "export"],
        ["runs", "export", "--json"],
        ["promote", "check", "suites.yaml", "--commit", "abcdef1", "--json"],
    ):
        result = await evals(*command)
        for text in (result.out, *(Path(name).read_text() for name in FILES[1::2])):
            assert "tr-1" in text, command
            assert PRIVATE not in text + result.err, command


@pytest.mark.parametrize("status", [200, 400, 401], ids=["unreadable", "refused", "denied"])
async def test_a_broken_judge_does_not_quote_one_either(evals, private_suite, saying, judge, github, status):
    def reply(call):
        if PRIVATE not in call.user:
            return GOOD
        return PRIVATE if status == 200 else web.json_response({"error": {"message": PRIVATE}}, status=status)

    judge.replies = [reply]
    suites = json.loads(Path("suites.yaml").read_text())
    suites["suites"][0]["thresholds"] = {"judge": {"min": 0.9}}
    Path("suites.yaml").write_text(json.dumps(suites))
    commit = github.commit("acme/shop")

    result = await evals(
        *("gate", "suites.yaml", "--candidate", await saying(lambda question: question)),
        *("--repo", "acme/shop", "--commit", commit, *FILES),
    )

    assert (result.code, github.states(commit)[-1]) == (2, "error")
    files = [Path(name).read_text() for name in FILES[1::2]]
    assert not [text for text in (result.out, result.err, str(github.statuses), *files) if PRIVATE in text]


async def test_waiting_does_not_quote_a_production_question(evals, private_suite, saying):
    text = quiz_suite(await saying(lambda question: question, 503), dataset={"path": str(private_suite)})
    Path("suites.yaml").write_text(text)

    candidate = await saying(lambda question: question, 503)
    gate = await evals(
        "gate", "suites.yaml", "--candidate", candidate, "--wait", 1, "--markdown", "summary.md"
    )
    check = await evals("check", "suites.yaml")

    assert (gate.code, check.code) == (2, 2)
    assert PRIVATE not in gate.out + gate.err + check.out + Path("summary.md").read_text()


async def test_its_owner_can_read_a_production_question(evals, private_suite, saying):
    piped = await evals("gate", "suites.yaml", "--candidate", await saying(lambda _: "no"))
    shown = await evals("runs", "show", "--show-personal", *FILES)

    assert PRIVATE not in piped.out
    assert PRIVATE in shown.out
    assert PRIVATE in (await evals("runs", "export")).out
    assert not any(PRIVATE in Path(name).read_text() for name in FILES[1::2])


async def test_forgetting_leaves_no_trace_in_the_database(evals, private_suite, saying):
    kept = (await evals("run", "suites.yaml", "--json")).json["id"]
    await evals("gate", "suites.yaml", "--candidate", await saying(lambda question: question))

    result = await evals("runs", "forget-personal", "--json")

    assert result.json == {"removed": 1}
    assert (await evals("runs", "show", "--json")).json["id"] == kept
    assert PRIVATE.encode() not in _database_bytes()
    assert PRIVATE in private_suite.read_text()


def _database_bytes():
    return b"".join(path.read_bytes() for path in Path(os.environ["EVALS_HOME"]).glob("evals.db*"))
