"""Conversations in gates that crash, reuse main, or meet a cache or a failure in one turn."""

import asyncio
from collections import defaultdict

import pytest
from aiohttp import web

from evals_api.v1.results_pb2 import VERDICT_PASS
from evals_server.jobs import submit as jobs
from tests.support.gates import finished, gate, interrupt, quiz_suite
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

MAIN = {"commit": "1111111"}


class Recalling:
    """Answers with the first message of the session. `first_turn` holds settings of its first reply."""

    def __init__(self, **first_turn):
        self.sessions, self.first_turn = defaultdict(list), first_turn
        self.may_go_on = asyncio.Event()
        self.may_go_on.set()

    async def handle(self, request):
        body = await request.json()
        heard = self.sessions[body["thread_id"]]
        heard.append(body["q"])
        if len(heard) == 1:
            return web.json_response({"answer": "Hello"}, **self.first_turn)
        await self.may_go_on.wait()
        return web.json_response({"answer": heard[0]})


def suite(url, openings=("Kari", "Ola")):
    rows = [{"id": f"r{at}", "turns": [name, "Who?"], "expected": "Kari"} for at, name in enumerate(openings)]
    request = {"q": "{{input}}", "thread_id": "{{session}}"}
    return quiz_suite(url, target={"request": request}, dataset={"rows": rows})


async def test_after_a_crash_a_conversation_starts_again_in_a_new_session(services, http_app):
    candidate, text = Recalling(), suite(await http_app(Recalling().handle), ["Kari"])
    candidate.may_go_on.clear()
    svc = await services(text)
    started = await gate(svc, await http_app(candidate.handle), wait=False)
    await eventually(lambda: ["Kari", "Who?"] in candidate.sessions.values())
    await interrupt(svc)
    candidate.may_go_on.set()
    await jobs.resume(successor := await services(text), started.id)
    assert (await finished(successor, started)).verdict == VERDICT_PASS
    assert list(candidate.sessions.values()) == [["Kari", "Who?"]] * 2


async def test_main_is_reused_only_where_every_turn_is_the_same(services, http_app):
    main, url = Recalling(), await http_app(Recalling().handle)
    main_url = await http_app(main.handle)
    await gate(await services(suite(main_url)), url, main=MAIN)
    main.sessions.clear()
    await gate(await services(suite(main_url, ["Kari", "Per"])), url, main=MAIN)
    assert {heard[0] for heard in main.sessions.values()} == {"Per"}


@pytest.mark.parametrize("first_turn", [{"headers": {"X-Cache": "HIT"}}, {"status": 500}])
async def test_a_cached_or_failed_first_turn_cannot_pass(services, http_app, first_turn):
    svc = await services(suite(await http_app(Recalling().handle)))
    assert (await gate(svc, await http_app(Recalling(**first_turn).handle))).verdict != VERDICT_PASS
