"""Rate limits in every form are waited for, and a reply from a cache is marked."""

import asyncio
import json
import random
import time

import pytest
from aiohttp import web

from evals_api.v1.results_pb2 import VERDICT_PASS
from evals_server.core.rows import Row
from evals_server.http.failures import Throttled, raise_if_throttled
from evals_server.http.pool import Pool
from tests.support.gates import QuizApp, quiz_suite, run
from tests.support.judges import GOOD, ScriptedJudge, grade

ROW = Row(id="r", input="Capital?")
GOOGLE = {
    "error": {
        "code": 429,
        "status": "RESOURCE_EXHAUSTED",
        "details": [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "0.1s"}],
    }
}
OPENROUTER = {"error": {"code": 429, "message": "Provider returned error"}}
ANTHROPIC = {"type": "error", "error": {"type": "rate_limit_error", "message": "Slow down"}}


def stream(text):
    return web.Response(text=text, content_type="text/event-stream")


@pytest.mark.parametrize(
    "refuse",
    [
        pytest.param(lambda: web.json_response(GOOGLE, status=429), id="wait-in-the-body"),
        pytest.param(lambda: web.json_response(OPENROUTER), id="inside-a-200"),
        pytest.param(lambda: web.json_response({"choices": [OPENROUTER]}), id="inside-a-choice"),
        pytest.param(lambda: stream(f"data: {json.dumps(OPENROUTER)}\n\n"), id="inside-a-stream"),
        pytest.param(lambda: stream(f"event: error\ndata: {json.dumps(ANTHROPIC)}\n\n"), id="error-event"),
    ],
)
async def test_a_throttled_app_loses_no_row(services, http_app, quick_retries, refuse):
    app, refused = QuizApp(), []

    async def throttled(request):
        if len(refused) < 4:
            refused.append(request)
            return refuse()
        return await app(request)

    result = await run(
        await services(quiz_suite(await http_app(throttled), thresholds={"contains": {"min": 1}}))
    )

    assert (result.verdict, app.calls) == (VERDICT_PASS, 10)


async def test_a_judge_waits_as_long_as_the_body_asks(judge_on, quick_retries):
    judge = await judge_on(ScriptedJudge(web.json_response(GOOGLE), GOOD).handle)
    began = time.monotonic()

    assert await grade(judge) == 1
    assert time.monotonic() - began >= 0.1


@pytest.mark.parametrize(
    ("body", "seconds"),
    [
        ('{"retryDelay": "34s"}', 34),
        (r'{"message": "{\"retryDelay\": \"7s\"}"}', 7),
        ("Please retry in 12.5s.", 12.5),
        ("Please try again in 250ms.", 0.25),
        ("Please try again in 1m3s. Visit", 63),
        ("Please retry after 20 seconds.", 20),
        ("Try again in 2 minutes", 120),
        ('{"retry_after": 3}', 3),
        ('{"retryAfterMs": 500}', 0.5),
        ('{"retry_after_seconds": 9}', 9),
        ("Limit 500, used 500. Try again later.", None),
    ],
)
def test_the_wait_that_a_body_asks_for(body, seconds):
    assert Throttled(body.encode()).after == seconds


def test_any_body_gives_a_wait_or_none():
    pieces = [
        "retry",
        " in ",
        "Delay",
        "_ms",
        '":',
        "1",
        ".",
        "9" * 40,
        "m",
        "s",
        " ",
        '{"error":',
        "}",
        "\xff",
    ]
    chance = random.Random(1)
    for _ in range(500):
        body = "".join(chance.choices(pieces, k=12)).encode("latin-1")
        raise_if_throttled(body)
        assert (Throttled(body).after or 0) >= 0


async def test_an_answer_about_rate_limits_is_an_answer(target_on):
    async def app(_):
        return web.json_response({"answer": json.dumps(OPENROUTER), "error": None, "sources": [OPENROUTER]})

    answer = await (await target_on(app)).ask(ROW)

    assert (answer.error, answer.calls) == ("", 1)


class _FastLoop(asyncio.SelectorEventLoop):
    """Jumps to its next timer instead of sleeping, so that minutes pass at once."""

    now = 0.0

    def time(self):
        return self.now

    def _run_once(self):
        if self._scheduled and not self._ready:
            self.now = max(self.now, self._scheduled[0].when())
        super()._run_once()


def ask_under_quota(rows, per_minute, *, body=b"", spent=0, renews=True):
    """Returns the number of rows that were answered, and the seconds that it took."""
    used, left, answered = {0: spent}, iter(range(rows)), []

    async def call():
        await asyncio.sleep(0.2)
        minute = int(asyncio.get_running_loop().time() // 60) if renews else 0
        if used.get(minute, 0) >= per_minute:
            raise Throttled(body)
        used[minute] = used.get(minute, 0) + 1
        answered.append(minute)

    async def work(limiter):
        for _ in left:
            await asyncio.gather(limiter.run(call), return_exceptions=True)

    async def ask():
        with Pool().limiter("app", 8) as limiter:
            await asyncio.gather(*(work(limiter) for _ in range(8)))
        return len(answered), asyncio.get_running_loop().time()

    with asyncio.Runner(loop_factory=_FastLoop) as runner:
        return runner.run(ask())


@pytest.mark.parametrize("per_minute", [3, 15, 50])
@pytest.mark.parametrize("body", [b"", b"try again in 1s", b"try again in 30s"])
def test_a_quota_that_renews_each_minute_is_outlasted(per_minute, body):
    answered, seconds = ask_under_quota(60, per_minute, body=body)

    assert answered == 60
    assert seconds < 60 * (60 / per_minute + 1)


def test_a_quota_that_was_spent_before_the_first_call_is_outlasted():
    assert ask_under_quota(20, 50, body=b"Rate limit exceeded", spent=50)[0] == 20


def test_a_quota_that_never_renews_is_waited_for_only_once():
    answered, seconds = ask_under_quota(40, 10, renews=False)

    assert answered == 10
    assert seconds < 150


@pytest.mark.parametrize(
    ("header", "cached"),
    [
        ("Age: 12", True),
        ("Age: 0", False),
        ("X-Cache: Hit from cloudfront", True),
        ("X-Cache: MISS, HIT", True),
        ("X-Cache: TCP_MEM_HIT", True),
        ("X-Cache: MISS", False),
        ("X-Cache: hit-for-pass", False),
        ("X-Cache-Status: Hit", True),
        ("X-Cache-Status: Refresh", False),
        ("X-Cache-Hits: 0", False),
        ("CF-Cache-Status: STALE", True),
        ("CF-Cache-Status: DYNAMIC", False),
        ("cf-aig-cache-status: HIT", True),
        ("Cache-Status: Origin; fwd=miss, Edge; hit; ttl=30", True),
        ("Cache-Status: Edge; fwd=stale", False),
        ("Helicone-Cache: HIT", True),
        ("x-portkey-cache-status: SEMANTIC HIT", True),
        ("x-portkey-cache-status: SEMANTIC MISS", False),
        ("x-litellm-cache-key: 6b86d8cb", True),
        ("X-Prompt-Cache: hit", False),
        ("Cache-Control: stale-while-revalidate=5", False),
    ],
)
async def test_a_reply_from_a_cache_is_marked(target_on, header, cached):
    async def app(_):
        return web.json_response({"answer": "Oslo"}, headers=[header.split(": ")])

    answer = await (await target_on(app)).ask(ROW)

    assert (answer.text, answer.cached) == ("Oslo", cached)
