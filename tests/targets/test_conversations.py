"""Sessions, and conversations that are held turn by turn."""

import asyncio
from itertools import count

import pytest
from aiohttp import web

from evals_server.core.rows import Row, SimulatedUser
from evals_server.engine.conversation import ask_row
from tests.support.judges import ScriptedJudge
from tests.support.protocols import RECALL, STREAMED, TARGETS, Shop

BYE = {"done": True, "message": ""}


def conversation(*messages, user=None):
    return Row("q1", "", turns=tuple(Row("", message) for message in messages), user=user)


def says(message):
    return {"done": False, "message": message}


async def hold(target, row, judge=None):
    return await ask_row(target, row, judge)


async def first_words(target):
    """Holds two conversations at once, and returns what the app recalls of each."""
    answers = await asyncio.gather(*(hold(target, conversation(name, "Price?", RECALL)) for name in "AB"))
    return [answer.error or answer.text for answer in answers]


@pytest.mark.parametrize("kind", TARGETS)
async def test_each_type_remembers_within_a_conversation_and_not_across_two(target_on, kind):
    target = await target_on(Shop().handle, type=kind, **TARGETS[kind], **STREAMED.get(kind, {}))
    assert await first_words(target) == ["A", "B"]


def remembering(link):
    """An app that keeps each session's first message. `link` is how it tells sessions apart."""
    first, numbers = {}, count()

    async def handle(request):
        body = await request.json()
        given = {
            "body": body.get("thread"),
            "issued": body.get("thread"),
            "path": request.path,
            "header": request.headers.get("X-Thread"),
            "cookie": request.cookies.get("sid"),
        }[link]
        if link in ("issued", "cookie") and given is not None and given not in first:
            return web.Response(status=404)
        session = given or f"s{next(numbers)}"
        response = web.json_response({"answer": first.setdefault(session, body["input"]), "thread": session})
        if link == "cookie" and not given:
            response.set_cookie("sid", session, secure=True)
        return response

    return handle


WITH_THREAD = {"input": "{{input}}", "thread": "{{session}}"}


@pytest.mark.parametrize(
    ("link", "settings"),
    [
        ("body", {"request": WITH_THREAD}),
        ("issued", {"request": WITH_THREAD, "session_path": "$.thread"}),
        ("path", {"path": "/threads/{{session}}"}),
        ("header", {"headers": {"X-Thread": "{{session}}"}}),
        ("cookie", {}),
    ],
)
async def test_each_way_to_name_a_session(target_on, link, settings):
    target = await target_on(remembering(link), **settings)
    assert await first_words(target) == ["A", "B"]
    assert [(await target.ask(Row("q1", name))).text for name in "CD"] == ["C", "D"]


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        ({}, "turn 2: nothing links this turn to the last"),
        (
            {"request": WITH_THREAD, "session_path": "$.nope"},
            "turn 2: the last reply had no id at session_path",
        ),
    ],
)
async def test_turns_that_the_app_could_not_link_are_a_failed_call(target_on, settings, error):
    answer = await hold(await target_on(remembering("body"), **settings), conversation("A", "B"))
    assert (answer.error[: len(error)], answer.text, answer.calls) == (error, "", 1)


async def test_an_a2a_task_that_asks_something_goes_on_with_the_next_turn(target_on):
    sent = []

    async def handle(request):
        sent.append((await request.json())["params"]["message"])
        status = {"state": "TASK_STATE_INPUT_REQUIRED", "message": {"parts": [{"text": "Which day?"}]}}
        return web.json_response({"result": {"task": {"id": "t", "contextId": "c", "status": status}}})

    answer = await hold(await target_on(handle, type="a2a"), conversation("Book one.", "Monday."))
    assert [(each.get("taskId"), each.get("contextId")) for each in sent] == [(None, None), ("t", "c")]
    assert answer.text == "Which day?"


@pytest.fixture
async def shop(target_on):
    return await target_on(Shop().handle, type="anthropic", model="m", price={"input": 1e6, "output": 0})


async def test_a_simulated_user_carries_on_until_it_is_done(shop, judge_on):
    model = ScriptedJudge(says(RECALL), BYE)
    row = conversation("Hi", user=SimulatedUser("Hire a bike", "A tourist", max_turns=2))
    answer = await ask_row(shop, row, await judge_on(model.handle))
    said = [(turn.input, turn.answer.text) for turn in answer.transcript]
    assert said == [("Hi", "It costs 12 euros."), (RECALL, "Hi")]
    assert (answer.text, answer.calls, answer.input_tokens, answer.cost_usd, answer.judge_usage.calls) == (
        "Hi",
        2,
        40,
        40,
        2,
    )
    assert all(text in model.calls[0].user for text in ("Hire a bike", "A tourist", "12 euros"))


async def test_an_endless_conversation_is_a_failed_call(shop, judge_on):
    row = conversation(user=SimulatedUser("Hire a bike", max_turns=3))
    answer = await hold(shop, row, await judge_on(ScriptedJudge(says("And?")).handle))
    assert answer.error == "the user had not finished after 3 turns, which is the row's max_turns"
    assert (answer.calls, len(answer.transcript)) == (3, 3)


@pytest.mark.parametrize("reply", [401, "Hello!", BYE, says(" ")])
async def test_a_simulated_users_failure_is_not_the_apps(shop, judge_on, reply):
    row = conversation(user=SimulatedUser("Hire a bike"))
    answer = await hold(shop, row, await judge_on(ScriptedJudge(reply).handle))
    assert (answer.error, answer.interrupted[:26]) == ("", "The simulated user failed.")


async def test_thoughts_reach_neither_the_history_nor_the_simulated_user(target_on, judge_on):
    app, model = Shop(), ScriptedJudge(says("Sure?"), BYE)
    app.words = lambda _: ["<think>99?</think>", "12 euros."]
    row = conversation("Price?", user=SimulatedUser("Hire a bike"))
    await hold(
        await target_on(app.handle, type="vercel-ai", path="/api/chat"), row, await judge_on(model.handle)
    )
    assert app.bodies[1]["messages"][1]["parts"][0]["text"] == "12 euros."
    assert "99?" not in model.calls[1].user


async def test_a_graph_that_stopped_to_ask_is_resumed_with_the_next_turn(target_on):
    bodies, looked = [], {"type": "ai", "id": "a", "tool_calls": [{"name": "look"}]}

    async def handle(request):
        bodies.append(await request.json())
        messages = [*bodies[0]["input"]["messages"], looked]
        if len(bodies) == 1:
            return web.json_response({"messages": messages, "__interrupt__": [{"value": "Which day?"}]})
        return web.json_response({"messages": [*messages, {"type": "ai", "content": "Booked"}]})

    answer = await hold(await target_on(handle, type="langgraph"), conversation("Book one.", "Monday"))
    assert ([turn.reply for turn in answer.transcript], len(answer.tool_calls)) == (
        ["Which day?", "Booked"],
        1,
    )
    assert (bodies[1]["command"], "input" in bodies[1]) == ({"resume": "Monday"}, False)
