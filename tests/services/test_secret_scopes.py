"""A job's secrets end with it, and masking changes neither a score nor what a person wrote."""

import re
from pathlib import Path

import pytest

from evals_api.v1.results_pb2 import VERDICT_FAIL, VERDICT_PASS
from evals_server.core.rows import Row
from evals_server.core.secrets import MASK, redact, register_secret
from tests.support.gates import QuizApp, events_of, gate, quiz_suite
from tests.support.judges import ScriptedJudge
from tests.support.reviews import accept, dislike, rows_in


def saying(text):
    app = QuizApp()
    app.reply = lambda _: text
    return app.handler


@pytest.fixture
def judged(services, http_app):
    """Opens a suite of one row, whose judge passes an answer that is the expected one."""

    def same(call):
        shown = dict(re.findall(r"<(\w+)-\w+>\n(.*)\n", call.user))
        return {"reason": "Compared.", "score": float(shown["answer"] == shown["expected_answer"])}

    async def open_suite(expected):
        judge = ScriptedJudge(same)
        text = quiz_suite(
            await http_app(saying(expected)),
            top={"judge": {"type": "openai-chat", "url": await http_app(judge.handle), "model": "m"}},
            dataset={"rows": [{"input": "q0", "expected": expected}]},
            scorers=[{"judge": {"rubric": "Is it right?"}}],
            thresholds={"judge": {"min": 0.8}},
        )
        return await services(text), judge

    return open_suite


@pytest.mark.parametrize(
    ("right", "wrong"), [("true", "false"), ("Oslo", "Bergen"), ("ORDER-10001", "ORDER-20002")]
)
async def test_a_callers_query_changes_no_verdict_and_no_other_job(judged, http_app, right, wrong):
    svc, _ = await judged(right)
    url = await http_app(saying(wrong))

    own = await gate(svc, f"{url}/?auth={right}&key={wrong}")
    later = await events_of(svc, "Gate.Evaluate", candidate={"url": url})

    assert own.verdict == later[-1].finished.evaluation.verdict == VERDICT_FAIL
    assert wrong in str(later)
    assert MASK not in str(later)
    assert redact(f"{right} {wrong}") == f"{right} {wrong}"


async def test_a_callers_key_is_kept_from_the_store_and_the_judge_sees_only_its_shape(judged, http_app):
    svc, judge = await judged("Oslo")
    key = "sk-caller-12345678"

    events = await events_of(
        svc, "Gate.Evaluate", candidate={"url": f"{await http_app(saying(key))}?key={key}"}
    )

    shown = "".join(call.user for call in judge.calls)
    assert MASK in str(events)
    assert key not in str(events) + shown
    assert re.search(r"\bsk-[a-z]{6}-[0-9]{8}\b", shown)


@pytest.mark.parametrize(
    "headers", [{"X-Auth-Type": "kerberos"}, {"X-Auth": "basic"}, {"X-Api-Key-Required": "always"}]
)
async def test_a_header_that_only_describes_a_key_is_no_secret(services, http_app, headers):
    [word] = headers.values()
    url = await http_app(saying(f"a0. {word}"))
    svc = await services(quiz_suite(url, 1, target={"headers": headers}))

    events = await events_of(svc, "Gate.Evaluate", candidate={"url": f"{url}/new"})

    assert events[-1].finished.evaluation.verdict == VERDICT_PASS
    assert MASK not in str(events)


async def test_what_a_person_writes_is_stored_as_written(services):
    register_secret("swordfish")
    svc = await services(quiz_suite("http://127.0.0.1:9"))

    await dislike(svc, "c1", input="Is swordfish on the menu?")
    await accept(svc, "c1", "swordfish")

    [row] = await rows_in(svc)
    assert (row.input, row.expected) == ("Is swordfish on the menu?", ("swordfish",))


async def test_check_names_rows_that_were_masked(evals, services):
    Path("suites.yaml").write_text(text := quiz_suite("http://127.0.0.1:9"))
    damaged = Row(id="review-1", input="Which plan?", expected=(MASK,), tags={"instance": "shop"})
    await (await services(text)).folder.append("quiz/reviewed.jsonl", [damaged])

    result = await evals("check", "suites.yaml", "--offline")

    assert re.search(r"stored as \[redacted\].*review-1", result.out, re.DOTALL)
