"""Endless and compressed replies, from a target and from each type of judge."""

import asyncio
import tracemalloc

import pytest

from evals_server.core import limits
from evals_server.core.rows import Row
from evals_server.http.event_stream import EventStream
from evals_server.judges.base import JudgeFailed
from tests.support.floods import Endless, compressed
from tests.support.judges import grade

EVENTS = "text/event-stream"
BEDROCK = pytest.param("bedrock", marks=pytest.mark.slow)

pytestmark = pytest.mark.usefixtures("quick_retries")


@pytest.fixture
def failure_of(target_on, judge_on):
    async def ask(caller, handler):
        if caller == "target":
            return (await (await target_on(handler)).ask(Row("q1", "Capital?"))).error
        with pytest.raises(JudgeFailed) as failed:
            await grade(await judge_on(handler, type=caller))
        return str(failed.value)

    return ask


@pytest.mark.parametrize("caller", ["target", "openai-chat", BEDROCK])
@pytest.mark.parametrize("content_type", ["application/json", EVENTS])
async def test_an_endless_reply_is_refused_at_the_limit_and_not_asked_again(failure_of, caller, content_type):
    server = Endless(content_type=content_type)

    assert "larger than 16 MB" in await failure_of(caller, server.handle)
    assert server.requests == 1
    # The rest was in the sockets' buffers.
    assert server.sent < 3 * limits.REPLY_BYTES


@pytest.mark.parametrize(
    ("caller", "message"),
    [
        ("target", "HTTP 403"),
        ("openai-chat", "HTTP 403"),
        pytest.param("bedrock", "16 MB", marks=pytest.mark.slow),
    ],
)
async def test_an_endless_error_page_is_cut(failure_of, caller, message):
    failure = await failure_of(caller, Endless(status=403, content_type="text/html").handle)

    assert message in failure
    assert len(failure) < 1000


@pytest.mark.slow
@pytest.mark.parametrize(
    ("caller", "encoding", "message"),
    [
        ("target", "gzip", "16 MB"),
        ("target", "deflate", "16 MB"),
        ("openai-chat", "gzip", "16 MB"),
        pytest.param("bedrock", "gzip", "not in Bedrock's form", id="bedrock-never-unpacks"),
    ],
)
async def test_a_compressed_reply_is_refused_before_it_fills_memory(failure_of, caller, encoding, message):
    handler = compressed(b" ", 128, encoding=encoding)
    await failure_of(caller, handler)  # The imports are not what is measured.
    tracemalloc.start()
    try:
        assert message in await failure_of(caller, handler)
        assert tracemalloc.get_traced_memory()[1] < 3 * limits.REPLY_BYTES
    finally:
        tracemalloc.stop()


@pytest.mark.slow
@pytest.mark.parametrize("caller", ["target", "openai-chat"])
@pytest.mark.parametrize(
    ("unit", "message"),
    [(b"\n", "800,000 lines"), (b": ping\n", "800,000 lines"), (b"data: {}\n\n", "200,000 events")],
)
async def test_a_flood_of_small_events_is_refused_without_holding_up_the_loop(
    failure_of, monkeypatch, caller, unit, message
):
    feed, fed_per_turn = EventStream.feed, [0]

    def counted(stream, chunk):
        fed_per_turn[-1] += len(chunk)
        feed(stream, chunk)

    async def count_turns():
        while True:
            fed_per_turn.append(0)
            await asyncio.sleep(0)

    monkeypatch.setattr(EventStream, "feed", counted)
    turns = asyncio.create_task(count_turns())
    failure = await failure_of(caller, compressed(unit, 20, content_type=EVENTS))
    turns.cancel()

    assert message in failure
    assert max(fed_per_turn) <= 64 * limits.KB
