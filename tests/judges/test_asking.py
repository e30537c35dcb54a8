import asyncio

import pytest
from aiohttp import web

from evals_api.v1.rows_pb2 import ModelUsage
from evals_server.core.rows import Message
from evals_server.judges import retrier as health
from evals_server.judges.base import JudgeFailed
from tests.support.judges import GOOD, ScriptedJudge, completion, grade
from tests.support.network import free_port
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("quick_retries")


def grade_all(judge, rows, usage=None):
    return asyncio.gather(*(grade(judge, f"row {n}", usage) for n in range(rows)), return_exceptions=True)


async def test_an_unusable_reply_is_asked_again_then_kept_in_the_error(judge_on):
    model, usage = ScriptedJudge("Looks fine to me."), ModelUsage()
    with pytest.raises(JudgeFailed, match=r"no JSON object\. It was: Looks fine to me"):
        await grade(await judge_on(model.handle, price={"input": 1, "output": 10}), usage=usage)
    assert (usage.calls, usage.input_tokens, usage.cost_usd) == (3, 300, pytest.approx(0.0006))
    assert model.calls[1].system != model.calls[0].system


@pytest.mark.parametrize("text", ['{"score":0.', '{"score":1}'])
async def test_a_cut_reply_names_the_token_limit_and_is_not_cached(judge_on, text):
    judge = await judge_on(ScriptedJudge(completion(text, "length"), GOOD).handle)
    with pytest.raises(JudgeFailed, match="token limit"):
        await grade(judge)
    assert await grade(judge) == 1


async def test_the_cache_misses_on_each_change_that_matters(judge_on, http_app, monkeypatch):
    model, usage = ScriptedJudge(), ModelUsage()
    url = await http_app(model.handle)
    monkeypatch.setenv("JUDGE_KEY", "rotated-key")
    await grade(await judge_on(url))
    await grade(await judge_on(url, api_key_env="JUDGE_KEY", concurrency=3), usage=usage)
    assert (usage.calls, usage.cache_hits) == (0, 1)

    for settings in ({"model": "n"}, {"path": "/v2"}, {"params": {"seed": 1}}, {"headers": {"Route": "b"}}):
        await grade(await judge_on(url, **settings))
    for prompt in ({"system": "Other rubric"}, {"user": "Other passages"}, {"model": "o"}, {"sample": 1}):
        await grade(await judge_on(url), **prompt)
    assert len(model.calls) == 9


@pytest.mark.parametrize("reply", [GOOD, 404])
async def test_equal_prompts_share_one_call_across_runs(judge_on, http_app, reply):
    model = ScriptedJudge(reply, delay=0.01)
    url = await http_app(model.handle)
    judges = [await judge_on(url), await judge_on(url)]
    results = await asyncio.gather(*(grade(judge) for judge in judges * 5), return_exceptions=True)
    assert (len(model.calls), len(set(map(str, results)))) == (1, 1)


async def test_a_cancelled_call_passes_to_a_waiter(judge_on):
    model = ScriptedJudge(lambda _: asyncio.sleep(60), GOOD)
    judge = await judge_on(model.handle)
    first, second = asyncio.create_task(grade(judge)), asyncio.create_task(grade(judge))
    await eventually(lambda: model.calls)
    first.cancel()
    assert await second == 1


@pytest.mark.parametrize("concurrency", [8, 64])
async def test_a_judge_that_takes_two_at_once_scores_all(judge_on, concurrency):
    model = ScriptedJudge(delay=0.005, capacity=2)
    assert await grade_all(await judge_on(model.handle, concurrency=concurrency), 40) == [1] * 40
    assert model.refused


async def test_passing_failures_are_retried(judge_on):
    model = ScriptedJudge(500, web.json_response({"choices": []}), 429, 503, GOOD)
    assert await grade(await judge_on(model.handle)) == 1


async def test_some_failing_rows_do_not_stop_the_others(judge_on):
    model = ScriptedJudge(lambda call: GOOD if call.user in ("row 8", "row 9") else 500)
    assert (await grade_all(await judge_on(model.handle, concurrency=1), 10))[8:] == [1, 1]


async def test_prompts_that_are_refused_do_not_count_as_an_outage(judge_on):
    model = ScriptedJudge(lambda call: GOOD if call.user == "row 24" else 413)
    assert (await grade_all(await judge_on(model.handle, concurrency=1), 25))[-1] == 1


@pytest.mark.parametrize(
    "reply", [500, 429, 401, lambda _: web.Response(status=429, headers={"Retry-After": "86400"}), None]
)
async def test_a_judge_that_is_down_fails_a_whole_run_in_few_calls(judge_on, reply):
    app, usage = ScriptedJudge(reply).handle if reply else f"http://127.0.0.1:{free_port()}", ModelUsage()
    results = await grade_all(await judge_on(app), 300, usage)
    assert all(isinstance(result, JudgeFailed) for result in results)
    assert "The last failure: " in str(results[-1])
    assert usage.calls < 120


async def test_a_judge_that_hangs_is_given_up_after_a_while(judge_on, monkeypatch):
    monkeypatch.setattr(health, "PATIENCE", 0.02)
    usage = ModelUsage()
    results = await grade_all(await judge_on(ScriptedJudge(delay=60).handle, timeout=0.03), 100, usage)
    assert "timeout" in str(results[-1])
    assert usage.calls <= 16


async def test_a_judge_that_came_back_is_asked_again(judge_on, http_app, monkeypatch):
    model = ScriptedJudge(401)
    url = await http_app(model.handle)
    judge = await judge_on(url)
    await grade_all(judge, 40)
    model.replies = [GOOD]
    assert await grade(await judge_on(url), "in the next run") == 1
    monkeypatch.setattr(health, "monotonic", lambda: float("inf"))
    assert await grade(judge, "after the pause") == 1


async def test_background_work_yields_to_a_gate(judge_on, http_app):
    release = asyncio.Event()

    async def reply(call):
        if call.user != "gate":
            await release.wait()
        return GOOD

    model = ScriptedJudge(reply)
    url = await http_app(model.handle)
    backlog = grade_all(await judge_on(url, background=True, concurrency=4), 10)
    await eventually(lambda: len(model.calls) == 2)
    assert await grade(await judge_on(url), "gate") == 1
    assert len(model.calls) == 3
    release.set()
    assert await backlog == [1] * 10


async def test_write_is_plain_and_uncached(judge_on):
    model = ScriptedJudge("<think>hm</think>Oslo", "Bergen")
    judge = await judge_on(model.handle)
    texts = [await judge.write([Message("user", "Capital?")], ModelUsage()) for _ in range(2)]
    assert (texts, model.calls[0].schema) == (["Oslo", "Bergen"], None)


async def test_a_quota_that_ran_out_is_waited_for(judge_on):
    model = ScriptedJudge(GOOD, *[429] * 20, GOOD)
    assert await grade_all(await judge_on(model.handle, concurrency=1), 3) == [1] * 3


async def test_a_prompt_that_no_quota_fits_is_given_up(judge_on):
    model = ScriptedJudge(lambda call: 429 if call.user == "row 1" else GOOD)
    first, second, third = await grade_all(await judge_on(model.handle, concurrency=1), 3)
    assert (first, "quota" in str(second), third) == (1, True, 1)


async def test_a_wait_of_a_day_is_an_error_at_once(judge_on):
    model = ScriptedJudge(GOOD, web.Response(status=429, headers={"Retry-After": "86400"}))
    judge = await judge_on(model.handle)
    await grade(judge)
    with pytest.raises(JudgeFailed, match="retry after 86400 s"):
        await grade(judge, "Bergen")
    assert len(model.calls) == 2
