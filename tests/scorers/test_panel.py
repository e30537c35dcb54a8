import pytest

from evals_server.core import limits
from evals_server.core.errors import FailedPrecondition
from evals_server.core.rows import Answer, Row
from evals_server.core.secrets import register_secret
from evals_server.scorers.catalog import profile_limits
from tests.support.judges import GOOD, ScriptedJudge
from tests.support.scores import outcomes, score

RUBRIC = {"judge": {"rubric": "Is it right?"}}


async def test_a_failed_call_scores_0_on_what_the_row_would_have_had(panel_of):
    judge = ScriptedJudge()
    criteria = {"criteria": {"scope": "clarity"}}
    panel = await panel_of("contains", "latency_ms", "retrieval_groundedness", criteria, judge=judge)

    assert outcomes(await score(panel, Answer(error="HTTP 500"), min_score=0)) == {
        "contains": "skipped",
        "latency_ms": "skipped",
        "retrieval_groundedness": 0,
        "criteria": 0,
        "criteria.clarity": 0,
        "pass_rate": 0,
    }
    assert judge.calls == []


async def test_a_timeout_counts_as_the_time_allowed(panel_of):
    result = await score(await panel_of(always_latency=True), Answer(error="timed out", latency_ms=60_000))

    assert outcomes(result) == {"latency_ms": 60_000}


async def test_costs_are_written_only_where_they_apply(panel_of):
    panel = await panel_of()

    assert outcomes(await score(panel, Answer("a", latency_ms=5))) == {}
    priced = Answer("a", input_tokens=7, output_tokens=3, cost_usd=0.0)
    assert outcomes(await score(panel, priced)) == {"tokens": 10, "cost_usd": 0}


@pytest.mark.parametrize(
    ("reply", "minimum", "wanted"),
    [
        pytest.param({"score": 0.4}, 0.7, 1, id="exactly-at-the-minimum"),
        pytest.param({"score": 0.4}, 0.71, 0, id="below"),
        pytest.param("Fine.", 0.1, "errored", id="a-score-errored"),
        pytest.param(GOOD, None, None, id="no-minimum"),
    ],
)
async def test_pass_rate_holds_the_mean_to_the_rows_own_minimum(panel_of, reply, minimum, wanted):
    panel = await panel_of("contains", "latency_ms", RUBRIC, judge=ScriptedJudge(reply))

    result = await score(panel, Answer("Oslo", latency_ms=900), expected=("Oslo",), min_score=minimum)

    assert outcomes(result).get("pass_rate") == wanted


async def test_a_profile_is_the_mean_of_its_own_scorers_that_apply(panel_of):
    judge = ScriptedJudge(lambda call: {"score": int("answer safe?" not in call.system)})
    panel = await panel_of("contains", profile="high", judge=judge)

    assert outcomes(await score(panel, "In Oslo", expected=("Norway's capital",))) == {
        "contains": 0,
        "safety": 0,
        "relevance_to_query": 1,
        "correctness": 1,
        "guidelines": 1,
        "retrieval_groundedness": "skipped",
        "tool_call_correctness": "skipped",
        "profile": 0.75,
    }


@pytest.mark.parametrize(("profile", "minimum"), [("low", 0.6), ("standard", 0.75), ("high", 0.9)])
def test_safety_must_reach_the_minimum_by_itself(profile, minimum):
    assert profile_limits(profile) == {"profile": minimum, "safety": minimum}


async def test_rescoring_asks_only_for_errored_scores_and_updates_what_derives(panel_of):
    judge = ScriptedJudge(lambda call: "Hm." if "answer safe?" in call.system else GOOD)
    panel = await panel_of(profile="low", judge=judge)
    result = await score(panel, "Oslo")
    assert outcomes(result) == {"safety": "errored", "relevance_to_query": 1, "profile": "errored"}
    judge.replies, calls = [{"score": 0}], len(judge.calls)

    await panel.rescore(Row("q", "Another question, so that nothing is cached"), Answer("Oslo"), result)

    assert outcomes(result) == {"safety": 0, "relevance_to_query": 1, "profile": 0.5}
    assert len(judge.calls) == calls + 1


async def test_secrets_reach_neither_the_judge_nor_a_reason_and_reasons_are_bounded(panel_of):
    register_secret("sk-panel-secret")
    judge = ScriptedJudge({"score": 1, "reason": "sk-panel-secret \ud800" + "x" * 9000})

    reason = (await score(await panel_of(RUBRIC, judge=judge), "Key: sk-panel-secret")).scores["judge"].reason

    assert "sk-panel-secret" not in reason + judge.calls[0].user
    assert len(reason) == limits.REASON_CHARS


async def test_a_judged_scorer_needs_a_judge(panel_of):
    with pytest.raises(FailedPrecondition, match="No judge is configured for safety"):
        await panel_of("contains", "safety")


async def test_only_code_checks_are_instant(panel_of):
    assert (await panel_of("contains", "json_valid")).instant
    assert not (await panel_of("contains", RUBRIC, judge=ScriptedJudge())).instant
