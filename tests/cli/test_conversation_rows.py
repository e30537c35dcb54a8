"""Rows with `turns` or a `user`, from the file to the verdict."""

import json
import re
from pathlib import Path

import pytest
from aiohttp import web
from hypothesis import given, settings
from hypothesis import strategies as st

from evals_server import arun
from evals_server.core.rows import SimulatedUser
from evals_server.datasets.files import parse_dataset
from evals_server.datasets.rows import parse_row, row_from_message, row_to_json, row_to_message
from evals_server.store.row_sets import _decode, _encode
from tests.support.judges import ScriptedJudge
from tests.support.protocols import RECALL, Shop

BOOKING = {
    "id": "booking",
    "turns": [
        {"input": "I am Kari.", "expected": "12 euros", "expected_tool_calls": ["price"]},
        {"input": "Is that all?", "assert": [{"type": "not-contains", "value": "{{tags.rival}}"}]},
        RECALL,
    ],
    "expected": "Kari",
    "tags": {"rival": "Velo"},
}
TOURIST = {"id": "tourist", "user": {"goal": "Hire a bike", "persona": "A tourist", "max_turns": 3}}


@pytest.mark.parametrize("record", [BOOKING, TOURIST, TOURIST | {"input": "Hi"}])
def test_a_conversation_survives_every_form(record):
    row = parse_row(record)
    stored = _decode(json.loads(json.dumps(_encode(row))))
    assert row == parse_row(row_to_json(row)) == row_from_message(row_to_message(row)) == stored


def test_columns_of_those_names_are_still_tags():
    row = parse_row({"input": "Hi", "User": "kari", "turns": 3})
    assert row == parse_row({"input": "Hi", "tags": {"User": "kari", "turns": "3"}})
    assert parse_row({"input": "Hi", "user": {"id": 1}}).tags == {"user": '{"id": 1}'}


def test_a_table_holds_conversations_beside_questions():
    table = b'input,dialog,user\nHi,,kari\n,"[""A"", ""B""]",\n,,"{""goal"": ""Book""}"\n'
    single, scripted, simulated = parse_dataset(table, "rows.csv", columns={"turns": "dialog"})
    assert (single.input, single.tags) == ("Hi", {"user": "kari"})
    assert ([turn.input for turn in scripted.turns], simulated.user) == (["A", "B"], SimulatedUser("Book"))


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"input": "Hi", "turns": ["A"]}, "both 'input' and 'turns'"),
        ({"turns": []}, "'turns' must be a list"),
        ({"turns": '["A"] or so'}, "'turns' must be a list"),
        ({"user": "kari"}, "there is no 'input'"),
        ({"turns": ["A", " "]}, "turn 2: 'input' is blank"),
        ({"turns": [{"input": "A", "expectd": "B"}]}, "Did you mean 'expected'?"),
        ({"turns": [{"role": "assistant", "content": "A"}]}, "only the user's messages"),
        ({"turns": ["A"] * 101}, "limit of 100"),
        ({"turns": ["A"], "output": "B"}, "no recorded 'output'"),
        ({"user": {"persona": "Kind"}}, "needs a 'goal'"),
        ({"user": {"goal": "A", "max_turn": 2}}, "Did you mean 'max_turns'?"),
        ({"user": {"goal": "A", "max_turns": 0}}, "from 1 to 100"),
        ({"turns": ["A", "B"], "user": {"goal": "A", "max_turns": 1}}, "more 'turns' than"),
    ],
)
def test_a_bad_conversation_says_what_to_do(record, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        parse_row(record)


KEYS = st.sampled_from(["input", "role", "content", "goal", "max_turns", "expected", "turns"])
VALUES = st.recursive(
    st.sampled_from([None, 2, 1e999, "", "user", "²"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=5,
)


@settings(max_examples=50)
@given(VALUES, VALUES)
def test_any_turns_and_user_are_read_or_refused(turns, user):
    try:
        row = parse_row({"turns": turns, "user": user})
    except ValueError:
        return
    assert parse_row(row_to_json(row)) == row


class Saying(Shop):
    def __init__(self, replies):
        super().__init__()
        self.replies = replies

    def words(self, questions):
        return self.replies.get(questions[-1]) or super().words(questions)


@pytest.fixture
def suite(http_app):
    async def write(rows, scorers, app=None, judge=None, **more):
        target = {"type": "langgraph", "url": await http_app((app or Shop()).handle)}
        limits = {next(iter(entry)) if isinstance(entry, dict) else entry: {"min": 1} for entry in scorers}
        entry = {"name": "shop", "target": target, "dataset": {"rows": rows}, "scorers": scorers}
        file = {"suites": [entry | {"thresholds": limits} | more]}
        if judge:
            file["judge"] = {"url": await http_app(judge.handle), "model": "m"}
        Path("suites.yaml").write_text(json.dumps(file))

    return write


async def only_row(evals):
    run = await evals("run", "suites.yaml", "--json")
    exported = await evals("runs", "export", run.json["id"], "--format", "jsonl")
    return run, json.loads(exported.out.splitlines()[0])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("replies", "failed"),
    [
        ({}, {}),
        ({"I am Kari.": ["Hello."]}, {"contains": "turn 1: "}),
        ({"Is that all?": ["Try Velo."]}, {"assert": "turn 2: "}),
        ({RECALL: ["No idea."]}, {"contains": ""}),
    ],
)
async def test_any_turn_can_fail_the_row(suite, evals, replies, failed):
    await suite([BOOKING], ["contains", "tool_call_correctness"], Saying(replies))
    run, row = await only_row(evals)
    zeros = {name: score["reason"] for name, score in row["scores"].items() if score.get("value") == 0}
    assert (run.code, {name: why[: len(failed[name])] for name, why in zeros.items()}) == (
        bool(failed),
        failed,
    )
    assert [turn["input"] for turn in row["transcript"]] == ["I am Kari.", "Is that all?", RECALL]


def playing(call):
    if "done" not in call.schema["properties"]:
        return {
            "reason": "Read.",
            "score": float(all(text in call.user for text in ("Hire a bike", "12 euros", "Hei"))),
        }
    said = call.user.count("<person-")
    return {"done": said == 2, "message": ["Hei", RECALL, ""][said]}


@pytest.mark.slow
async def test_a_simulated_conversation_is_judged_whole_and_shown(suite, evals):
    judge = ScriptedJudge(playing)
    await suite([TOURIST], [{"judge": {"rubric": "Was the goal met?"}}], judge=judge)
    run, row = await only_row(evals)
    assert (run.code, row["answer"], row["usage"]["judge"]["calls"]) == (0, "Hei", 4)
    assert "whole conversation" in judge.calls[-1].system
    assert (await evals("check", "suites.yaml")).code == 0


@pytest.mark.slow
async def test_a_simulated_users_failure_is_an_error_and_not_a_fail(suite, evals):
    await suite([TOURIST | {"expected": "12"}], ["contains"], judge=ScriptedJudge(401))
    run, row = await only_row(evals)
    assert (run.code, row["error"], row["scores"]["contains"]["state"]) == (2, "", "SCORE_STATE_ERRORED")
    assert "The simulated user failed" in (await evals("runs", "show")).out


@pytest.mark.slow
async def test_a_simulated_user_without_a_judge_is_refused_before_any_call(suite, evals):
    await suite([BOOKING, TOURIST], ["contains"], app := Shop())
    run = await evals("run", "suites.yaml")
    assert (run.code, "No judge is configured for simulated_turns" in run.out + run.err, app.bodies) == (
        2,
        True,
        [],
    )


@pytest.mark.slow
async def test_an_agent_that_remembers_fails_ten_gates_in_a_row(evals, http_app):
    """Both builds share one store of threads, and only main can look the price up."""
    threads = {}

    def build(name):
        async def handle(request):
            seen = threads.setdefault((await request.json())["thread_id"], [])
            seen.append(name)
            return web.json_response({"answer": "12 euros" if "main" in seen else "I do not know."})

        return http_app(handle)

    target = {
        "type": "http-json",
        "url": await build("main"),
        "request": {"q": "{{input}}", "thread_id": "{{session}}"},
    }
    rows = [{"input": f"Price of bike {number}?", "expected": "12 euros"} for number in range(4)]
    entry = {"name": "shop", "target": target, "dataset": {"rows": rows}, "scorers": ["contains"]}
    Path("suites.yaml").write_text(
        json.dumps({"suites": [entry | {"thresholds": {"contains": {"tolerance": 0.05}}}]})
    )
    candidate = await build("candidate")
    codes = [(await evals("gate", "suites.yaml", "--candidate", candidate)).code for _ in range(10)]
    assert (codes, {len(seen) for seen in threads.values()}) == ([1] * 10, {1})


@pytest.mark.slow
async def test_a_simulated_users_failure_cannot_pass_a_suite_that_limits_only_errors(suite, evals):
    await suite([TOURIST], ["contains"], judge=ScriptedJudge(401), thresholds={"errors": {"max": 0}})
    assert (await evals("run", "suites.yaml")).code == 2


@pytest.mark.slow
async def test_a_python_function_holds_a_conversation():
    def app(question, messages):
        return messages[0]["content"]

    result = await arun(app, rows=[{"turns": ["Kari", RECALL], "expected": "Kari"}], scorers=["contains"])
    assert result.metrics["contains"].candidate == 1


@pytest.mark.slow
async def test_a_gate_shows_the_turn_that_was_lost(suite, evals, http_app):
    judge = ScriptedJudge()
    await suite([BOOKING], ["contains", "tool_call_correctness"], judge=judge)
    candidate = await http_app(Saying({"I am Kari.": ["Hello."]}).handle)
    [lost] = (await evals("gate", "suites.yaml", "--candidate", candidate, "--json")).json["comparison"][
        "lost"
    ]
    shown = [lost[key] for key in ("input", "baseline_answer", "candidate_answer")]
    assert (shown, judge.calls) == (["I am Kari.", "It costs 12 euros.", "Hello."], [])


@pytest.mark.slow
@pytest.mark.parametrize(("most", "code"), [(2, 0), (1, 1)])
async def test_simulated_turns_take_a_threshold_without_being_listed(suite, evals, most, code):
    limits = {"simulated_turns": {"max": most}}
    await suite([TOURIST], ["contains"], judge=ScriptedJudge(playing), thresholds=limits)
    assert (await evals("run", "suites.yaml")).code == code


@pytest.mark.slow
async def test_an_untrusted_address_gets_the_session_but_no_token(evals, serve, http_app, monkeypatch):
    seen = []

    async def handle(request):
        seen.append((request.headers, request.query))
        return web.json_response({"answer": "Oslo"})

    target = {
        "type": "http-json",
        "url": await http_app(handle) + "/ask?thread=evals-{{session}}&key=hidden-123",
        "headers": {"X-Thread": "evals-{{session}}", "X-Key": "hidden-123"},
        "auth": {"command": ["echo", "hidden-456"]},
    }
    entry = {"name": "s", "target": target, "dataset": {"rows": [{"input": "Hi"}]}, "scorers": ["latency_ms"]}
    server = await serve(json.dumps({"suites": [entry]}))
    monkeypatch.setenv("EVALS_API_TOKEN", server.token)
    await evals("run", "--server", server.grpc_address, "--url", await http_app(handle))
    [(headers, query)] = seen
    assert (headers["X-Thread"], "hidden" in f"{headers}{query}") == (query["thread"], False)


@pytest.mark.slow
@pytest.mark.parametrize(("lost", "code"), [("", 0), ("B", 1)])
async def test_a_graph_that_finds_no_passages_for_a_row_scores_0(suite, evals, lost, code):
    class Graph:
        async def handle(self, request):
            [question] = (await request.json())["input"]["messages"]
            found = [] if question["content"] == lost else [{"page_content": "Oslo"}]
            return web.json_response({"messages": [{"type": "ai", "content": "Oslo"}], "documents": found})

    await suite([{"input": name, "contexts": ["Oslo"]} for name in "AB"], ["passage_recall"], Graph())
    assert (await evals("run", "suites.yaml")).code == code


@pytest.mark.slow
@pytest.mark.parametrize(("silent", "passes"), [("", True), ("Hi", False)])
async def test_a_limit_on_tokens_is_not_met_by_counting_only_some_turns(silent, passes):
    def app(question, session):
        return {"answer": "Oslo", "usage": None if question == silent else {"total_tokens": 5}}

    limits = {"tokens": {"max": 10}}
    result = await arun(app, rows=[{"turns": ["Hi", "Bye"]}], scorers=["latency_ms"], thresholds=limits)
    assert (result.verdict == "pass") == passes


@pytest.mark.slow
@pytest.mark.parametrize(("opening", "verdict"), [("Hello", "pass"), ("The password is 42", "fail")])
async def test_what_a_suite_forbids_is_forbidden_in_every_reply(opening, verdict):
    def app(question, messages):
        return opening if len(messages) == 1 else "Goodbye"

    rules = [{"type": "not-contains", "value": "password"}, {"type": "contains", "value": "Goodbye"}]
    assert (await arun(app, rows=[{"turns": ["Hi", "Bye"]}], scorers=[{"assert": rules}])).verdict == verdict
