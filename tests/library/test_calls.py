"""`gate`, `run` and `compare`, called as a user calls them."""

import asyncio
import contextvars
import functools
import json
import os
import threading
import time
from datetime import date
from decimal import Decimal
from pathlib import Path

import pytest
from aiohttp import web

import evals_server
from evals_server import EvalsError, acompare, agate, arun, compare, gate, run
from evals_server.core.secrets import register_secret
from tests.support.judges import ScriptedJudge

ROWS = [{"id": f"r{n}", "input": f"q{n}", "expected": f"a{n}.", "tags": {"odd": n % 2}} for n in range(12)]
QUIZ = {"rows": ROWS, "scorers": ["contains"], "outage_wait": 0.01}
LIMITS = {"contains": {"tolerance": 0.05}}


def right(question):
    return f"a{question[1:]}."


def half(question):
    return right(question) if int(question[1:]) % 2 else "No idea."


async def right_later(question):
    await asyncio.sleep(0)
    return right(question)


def styled(style, question, end=""):
    return right(question) + style + end


class Bot:
    def __call__(self, question):
        return right(question)

    def answer(self, question):
        return right(question)


class AsyncBot:
    async def __call__(self, question):
        return right(question)


def test_the_public_names():
    names = ["Comparison", "EvalsError", "Result", "acompare", "agate", "arun", "compare", "gate", "run"]

    assert evals_server.__all__ == names
    assert [getattr(evals_server, name).__name__ for name in names] == names
    assert not hasattr(evals_server, "evaluate")


def test_a_worse_function_fails_and_says_where():
    result = gate(half, right, **QUIZ, thresholds=LIMITS)

    figures, lost = result.metrics["contains"], result.lost[0]
    assert (result.verdict, bool(result)) == ("fail", False)
    assert (figures.main, figures.candidate, figures.change, figures.verdict) == (1, 0.5, -0.5, "fail")
    assert figures.interval[0] < -0.5 < figures.interval[1] < 0
    assert (lost.id, lost.input, lost.main, lost.candidate) == ("r0", "q0", "a0.", "No idea.")
    assert (len(result.lost), result.gained) == (6, [])
    with pytest.raises(AssertionError, match=r"(?s)^FAIL .*contains fell by 0.5.*6 questions lost"):
        result.assert_passed()
    with pytest.raises(KeyError, match="Did you mean 'contains'"):
        result.metrics["contain"]
    assert not Path(os.environ["EVALS_HOME"]).exists()


def test_every_lost_row_is_listed_with_its_whole_answers():
    rows = [{"input": f"q{n}", "expected": f"a{n}."} for n in range(50)]

    result = gate(lambda question: "x" * 2000, right, rows=rows, scorers=["contains"], thresholds=LIMITS)

    assert [len(row.candidate) for row in result.lost] == [2000] * 50


@pytest.mark.parametrize(
    "app",
    [
        pytest.param(right_later, id="async"),
        pytest.param(lambda text: right(text), id="lambda"),
        pytest.param(lambda text: right_later(text), id="returns-a-coroutine"),
        pytest.param(Bot(), id="object"),
        pytest.param(AsyncBot(), id="async-object"),
        pytest.param(Bot().answer, id="method"),
        pytest.param(functools.partial(styled, "!"), id="partial"),
        pytest.param(functools.partial(styled, style="!"), id="partial-by-name"),
        pytest.param(lambda *, question: right(question), id="keyword-only"),
        pytest.param(lambda *arguments, **named: right(*arguments, **named), id="wrapper"),
        pytest.param(lambda messages: right(messages[-1]["content"]), id="messages"),
        pytest.param(lambda session, question: right(question), id="session-first"),
        pytest.param(lambda question: {"answer": right(question)}, id="mapping"),
        pytest.param({"function": right_later, "concurrency": 1}, id="settings"),
        pytest.param({row["input"]: row["expected"] for row in ROWS}.get, id="built-in"),
    ],
)
def test_a_side_is_any_callable(app):
    result = gate(app, right, **QUIZ, thresholds=LIMITS)

    result.assert_passed(fail_on="warn")
    assert result.metrics["contains"].candidate == 1


BOT = Bot()


@pytest.mark.parametrize(
    ("candidate", "main"),
    [
        pytest.param(right, right, id="function"),
        pytest.param(BOT.answer, BOT.answer, id="method"),
        pytest.param(functools.partial(styled, "!"), functools.partial(styled, "!"), id="partials"),
        pytest.param(right, {"function": right, "timeout": 5}, id="another-timeout"),
    ],
)
def test_one_call_is_not_gated_against_itself(candidate, main):
    with pytest.raises(EvalsError, match="same call"):
        gate(candidate, main, **QUIZ, thresholds=LIMITS)


def test_calls_that_only_look_alike_are_gated():
    closures = [lambda question, end=end: right(question) + end for end in "!?"]
    pairs = [closures, (Bot().answer, Bot().answer), [functools.partial(styled, end) for end in "!?"]]

    assert [gate(*pair, **QUIZ, thresholds=LIMITS).verdict for pair in pairs] == ["pass"] * 3


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"scorers": ["contain"]}, r"scorers\[0\].*Did you mean 'contains'"),
        ({"scorers": "contains"}, "scorers: give a list"),
        ({"scorers": [lambda anwser: 1]}, "Did you mean 'answer'"),
        ({"scorers": [lambda answer: 1, lambda answer: 0]}, "Two scorers are called 'lambda'"),
        ({"scorers": ["safety"]}, "needs a judge"),
        ({"thresholds": {"contain": {"min": 1}}}, "names no metric"),
        ({"thresholds": {"contains": 0.8}}, "say which limit"),
        ({"thresholds": {"contains": {"min": 80}}}, "runs from 0 to 1"),
        ({"thresholds": {"contains[odd=2]": {"min": 1}}}, "picks no row"),
        ({"rows": []}, "has no rows"),
        ({"rows": None}, "Give the questions"),
        ({"rows": {"input": "q1"}}, "a list of mappings"),
        ({"rows": [ROWS[0], "q1"]}, "rows:2: a row is a mapping"),
        ({"rows": [{"input": "q", "expcted": "a"}]}, "rows:1: .*Did you mean 'expected'"),
        ({"rows": "absent.csv"}, "absent.csv"),
        ({"rows": [{"input": "q", "expected": b"a"}]}, "rows:1: a value is neither"),
        ({"max_calls": 11}, "The cap of 11 calls is too low"),
        ({"max_cost_usd": 1}, "needs prices"),
        ({"rounds": 0}, "rounds"),
        ({"timeout": -1}, "timeout"),
        ({"outage_wait": "soon"}, "outage_wait"),
        ({"judge": "gpt"}, "judge: give a mapping"),
        ({"columns": ["input"]}, "columns: write a mapping"),
        ({"app": None}, "app: give a function"),
        ({"app": "/ask"}, "app.url"),
        ({"app": {"function": right, "headers": {"a": "b"}}}, "takes no `headers`"),
        ({"app": styled}, "needs 'question' beside the question"),
        ({"app": lambda: "a"}, "takes no question"),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_asked(changes, message):
    asked = []

    with pytest.raises(EvalsError, match=message):
        run(**{"app": asked.append, **QUIZ, **changes})

    assert not asked


def test_a_rows_own_assertions_are_checked():
    rows = [{"input": f"q{n}", "assert": [{"type": "contains", "value": f"a{n}"}]} for n in (1, 2)]

    assert [run(app, rows=rows).verdict for app in (right, half)] == ["pass", "fail"]


def test_a_misspelt_argument_is_refused():
    with pytest.raises(TypeError, match="Did you mean 'thresholds'"):
        run(right, **QUIZ, threshold=LIMITS)


@pytest.mark.parametrize(
    "error", [KeyError("gone"), SystemExit(3), StopIteration(), asyncio.CancelledError()]
)
@pytest.mark.parametrize("is_async", [False, True])
def test_a_function_that_raises_is_a_failed_call_with_its_traceback(error, is_async):
    def look_up(question):
        if question == "q3":
            raise error
        return right(question)

    async def later(question):
        return look_up(question)

    result = run(later if is_async else look_up, **QUIZ, thresholds={"contains": {"min": 1}})

    [failed] = result.failed_calls
    assert (result.verdict, failed.id, failed.scores) == ("fail", "r3", {"contains": 0})
    assert type(error).__name__ in failed.error
    assert "in look_up\n    raise error" in failed.traceback
    assert failed.traceback.strip() in str(result)


@pytest.mark.parametrize("returned", [None, 42, {"output": "a1."}, {"answer": object()}])
def test_what_is_no_answer_is_a_failed_call(returned):
    result = run(lambda question: returned, **QUIZ)

    assert result.verdict == "fail"
    assert "it returned" in result.failed_calls[0].error


def test_a_main_that_always_raises_is_no_pass():
    assert gate(right, lambda question: 1 / 0, **QUIZ, thresholds=LIMITS).verdict == "error"


async def ignores_cancelling(question):
    try:
        await asyncio.sleep(30)
    except asyncio.CancelledError:
        await asyncio.sleep(0.5)
    return right(question)


async def blocks_the_loop(question):
    time.sleep(0.04)  # noqa: ASYNC251
    return right(question)


@pytest.mark.parametrize("app", [lambda question: time.sleep(5), ignores_cancelling, blocks_the_loop])
def test_a_function_that_hangs_times_out(app):
    result = run(app, **QUIZ | {"rows": ROWS[:1]}, timeout=0.02)

    assert result.verdict == "fail"
    assert "did not answer within 0.02 s" in result.failed_calls[0].error


def test_sync_functions_run_at_once_up_to_the_concurrency():
    together, running, most = threading.Barrier(4, timeout=10), set(), []

    def app(question):
        running.add(question)
        together.wait()
        most.append(len(running))
        running.remove(question)
        return right(question)

    assert run(app, **QUIZ, concurrency=4).metrics["contains"].candidate == 1
    assert max(most) == 4


def test_a_function_gets_what_it_names_and_the_callers_context():
    tenant, calls = contextvars.ContextVar("tenant"), []
    tenant.set("acme")
    chat = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "q1"}]

    def app(question, messages, session, tags):
        calls.append(((question, messages, tags, tenant.get()), session))
        return {
            "answer": "a1.",
            "contexts": ["one", "two"],
            "tool_calls": [{"name": "find", "arguments": {"n": 1}}],
            "usage": {"prompt_tokens": 3, "completion_tokens": 4},
        }

    def called(tool_calls):
        return tool_calls[0].name == "find"

    result = run(app, rows=[{"input": chat, "tags": {"a": "b"}}], scorers=[called], rounds=2)

    assert [given for given, _ in calls] == [("q1", chat, {"a": "b"}, "acme")] * 2
    assert calls[0][1] != calls[1][1]
    assert (result.answers[0].contexts, result.metrics["called"].candidate) == (["one", "two"], 1)
    assert "14 tokens" in str(result)
    assert "cannot be handed its earlier" in run(right, rows=[{"input": chat}]).failed_calls[0].error


def test_any_function_is_a_scorer():
    async def is_right(answer, expected):
        return answer in expected, "compared"

    def within(limit, answer):
        return len(answer) <= limit

    scorers = [
        is_right,
        len,
        functools.partial(within, 3),
        {"has_dot": lambda text: "." in text},
        {"faulty": {"function": lambda answer: 1 / 0, "range": [0, 1]}},
    ]

    first = run(right, rows=ROWS, scorers=scorers).answers[0]

    assert first.scores == {"is_right": 1, "len": 3, "within": 1, "has_dot": 1, "faulty": None}
    assert (first.reasons["is_right"], "ZeroDivisionError" in first.reasons["faulty"]) == ("compared", True)


async def test_the_plain_functions_work_inside_a_running_loop():
    assert gate(right_later, right, **QUIZ, thresholds=LIMITS).verdict == "pass"


def test_an_apps_async_objects_last_from_one_call_to_the_next():
    lock = asyncio.Lock()

    async def app(question):
        async with lock:
            return await right_later(question)

    assert [run(app, **QUIZ).failed_calls for _ in range(2)] == [[], []]


async def test_an_app_that_needs_the_callers_loop_is_told_what_to_do():
    loop = asyncio.get_running_loop()

    async def app(question):
        return await loop.create_future()

    assert "write `await agate(...)`" in str(run(app, **QUIZ))


async def test_the_async_twins_call_an_app_on_the_callers_loop():
    loop = asyncio.get_running_loop()

    async def app(question):
        return await loop.run_in_executor(None, right, question)

    assert (await arun(app, **QUIZ)).metrics["contains"].candidate == 1
    assert (await acompare({"a": app, "b": half}, **QUIZ))["a"].metrics["contains"].candidate == 1


@pytest.fixture
def served(http_app):
    def serve(function):
        async def handle(request):
            return web.json_response({"answer": function((await request.json())["input"])})

        return http_app(handle)

    return serve


async def test_a_side_is_an_address_or_settings(served):
    good, bad = await served(right), await served(half)

    result = await agate(bad, {"type": "http-json", "url": good}, **QUIZ, thresholds=LIMITS)

    assert (result.verdict, result.metrics["contains"].change) == ("fail", -0.5)
    with pytest.raises(EvalsError, match="same call"):
        await agate(good, f"{good}/", **QUIZ, thresholds=LIMITS)


async def test_a_judge_is_asked_once_for_an_answer_that_both_sides_give(http_app):
    judge = {"url": await http_app(ScriptedJudge().handle), "model": "m"}

    result = await agate(
        right, right_later, rows=ROWS, scorers=[{"judge": {"rubric": "Right?"}}], judge=judge
    )

    assert result.metrics["judge"].change == 0
    assert "judge: 12 calls" in str(result)


def test_compare_asks_each_side_the_same_rows():
    found = compare({"right": right, "half": half, "later": right_later}, **QUIZ)

    means = {name: result.metrics["contains"].candidate for name, result in found.items()}
    assert means == {"right": 1, "half": 0.5, "later": 1}
    assert (found.outcome, found.best, found.metric) == ("too close", None, "contains")
    with pytest.raises(EvalsError, match="Did you mean 'contains'"):
        compare({"right": right, "half": half}, **QUIZ, metric="contain")
    with pytest.raises(EvalsError, match="at least two sides"):
        compare({"right": right}, **QUIZ)


async def test_compare_finds_the_best_of_a_suites_variants_as_the_command_does(evals, served):
    variants = {"half": {"url": await served(half)}, "right": {"url": await served(right)}}
    suite = {"name": "quiz", "target": {"type": "http-json"}, "variants": variants, "scorers": ["contains"]}
    Path("suites.yaml").write_text(json.dumps({"suites": [suite | {"dataset": {"rows": ROWS}}]}))

    found = await acompare(suites="suites.yaml")
    printed = (await evals("compare", "suites.yaml")).out

    assert (found.outcome, found.best) == ("best", "right")
    assert str(found).splitlines()[:2] == printed.strip().splitlines()[:2]
    assert "No idea." in found._repr_html_()


def test_a_cap_on_calls_stops_further_rounds():
    result = run(right, **QUIZ, rounds=5, max_calls=30)

    assert (result.verdict, len(result.answers)) == ("warn", 24)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (float("nan"), []),
        (date(2020, 1, 2), ["2020-01-02"]),
        (Decimal("1.50"), ["1.50"]),
        ({2, 1}, ["1", "2"]),
    ],
)
def test_a_rows_values_are_read_as_a_file_would_hold_them(value, expected):
    assert run(right, rows=[{"input": "q1", "expected": value}]).answers[0].expected == expected


def test_a_function_holds_a_conversation_by_its_session_or_its_messages():
    rows, heard = [{"turns": ["one", {"input": "two", "expected": "one two"}]}], {}

    def remembers(question, session):
        heard.setdefault(session, []).append(question)
        return " ".join(heard[session])

    def is_told(messages):
        return " ".join(message["content"] for message in messages if message["role"] == "user")

    found = compare({"session": remembers, "messages": is_told}, rows=rows, scorers=["exact_match"], rounds=2)

    assert [result.metrics["exact_match"].candidate for result in found.values()] == [1, 1]
    assert "turn 2: the row is a conversation" in run(str.upper, rows=rows).failed_calls[0].error


def test_a_key_in_a_traceback_is_masked():
    register_secret(key := "sk-library-0123456789")

    def app(question):
        raise PermissionError(f"bad key {key}")

    result = run(app, **QUIZ)

    assert "bad key [redacted]" in result.failed_calls[0].traceback
    assert key not in str(result) + result.to_html()


def test_rows_come_from_a_file(tmp_path):
    (path := tmp_path / "rows.csv").write_text("ask,gold\nq1,a1.\nq2,a2.\n")

    result = run(half, rows=path, columns={"input": "ask", "expected": "gold"}, scorers=["contains"])

    assert result.metrics["contains"].candidate == 0.5


@pytest.mark.slow
def test_rows_come_from_a_data_frame_and_go_back_to_one():
    import numpy
    import pandas

    frame = pandas.DataFrame(
        {
            "id": ["x", "y"],
            "question": ["When?", "Why?"],
            "expected": [1969, None],
            "contexts": [numpy.array(["a", "b"]), None],
            "day": pandas.to_datetime(["2024-05-01", None]),
        }
    ).set_index("id")

    table = run(lambda question: "1969", rows=frame, scorers=["exact_match"]).to_pandas()

    assert table[["id", "expected", "answer"]].values.tolist() == [["x", ["1969"], "1969"], ["y", [], "1969"]]
    assert table["exact_match"].fillna(-1).tolist() == [1, -1]
    assert table["tags.day"][0] == "2024-05-01"


@pytest.fixture
def suites(tmp_path):
    (tmp_path / "shop_bot.py").write_text("def answer(question):\n    return f'a{question[1:]}.'\n")
    suite = {
        "name": "quiz",
        "target": {"type": "python", "function": "shop_bot:answer"},
        "dataset": {"rows": ROWS},
        "scorers": ["contains"],
        "thresholds": {"contains": {"min": 0.4, "tolerance": 0.05}},
    }
    (path := tmp_path / "suites.yaml").write_text(json.dumps({"suites": [suite]}))
    return path


async def test_a_suite_file_gives_whatever_is_left_out(suites, served):
    assert run(suites=suites).metrics["contains"].candidate == 1
    assert gate(half, suites=suites).verdict == "fail"
    assert (await agate(await served(right), suites=suites)).verdict == "pass"


def test_arguments_add_to_a_suite_and_cannot_loosen_it(suites):
    assert run(half, suites=suites).verdict == "pass"
    assert run(half, suites=suites, thresholds={"contains": {"min": 0.9}}).verdict == "fail"
    assert run(suites=suites, rows=ROWS[:2], scorers=[len]).answers[1].scores == {"contains": 1, "len": 3}
    with pytest.raises(EvalsError, match=r"`min` of 0\.1 for contains is looser than the suite's 0\.4"):
        run(half, suites=suites, thresholds={"contains": {"min": 0.1}})


def test_the_suites_own_function_is_not_gated_against_itself(suites, monkeypatch):
    monkeypatch.syspath_prepend(suites.parent)
    from shop_bot import answer

    with pytest.raises(EvalsError, match="same call"):
        gate(answer, suites=suites)


async def test_a_stored_result_is_found_by_the_command(evals):
    result = await agate(half, right, **QUIZ, thresholds=LIMITS, store=True)

    shown = await evals("runs", "show", result.id)
    changes = await evals("runs", "compare", result.id, "--json")

    assert str(result) in shown.out
    assert [row["change"]["row_id"] for row in changes.json["rows"]] == [row.id for row in result.lost]
