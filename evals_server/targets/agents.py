"""The `langgraph`, `a2a` and `ark` targets: agents that keep a conversation's history themselves."""

import asyncio
import math
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar
from uuid import uuid4

from evals_server.core.rows import Row, ToolCall
from evals_server.core.text import well_formed
from evals_server.http.endpoint import Reply
from evals_server.http.event_stream import EventStream, parse_json
from evals_server.http.failures import CallFailed, TimedOut, excerpt
from evals_server.models.completions import (
    Completion,
    Tokens,
    as_object,
    as_objects,
    as_text,
    content_text,
    distinct_texts,
    read_finish_reason,
    read_tokens,
    read_tool_call,
    turns,
)
from evals_server.targets.json_paths import compile_path, find_items
from evals_server.targets.live import Call, Dialect
from evals_server.targets.settings import A2ASettings, ArkSettings, LangGraphSettings

T = TypeVar("T")
Json = dict[str, Any]

_SHORTEST_PAUSE = 0.005
_PAUSE_SHARE = 0.04
"""The pause between two polls, as a share of the time so far. It bounds the error in the latency."""
_PAUSE_AFTER_FAILURE = 0.25


class LangGraph(Dialect):
    """A graph with `messages` in its state, on LangGraph's server. Each session is a new thread."""

    stream_end = ""

    def __init__(self, settings: LangGraphSettings) -> None:
        self._settings = settings
        self._contexts = compile_path(settings.contexts_path) if settings.contexts_path else None

    async def ask(self, row: Row, call: Call) -> Completion:
        settings, session = self._settings, call.session
        params = settings.templates["params"].fill(row, session.id)
        # The thread holds the earlier turns, unless the row brought them along.
        messages = turns(row.conversation[-1:] if session.turns else row.conversation)
        body = {
            "assistant_id": settings.assistant,
            "if_not_exists": "create",
            "on_disconnect": "cancel",
            **params,
            "input": {**as_object(params.get("input")), "messages": messages},
        }
        if settings.stream:
            body["stream_mode"] = ["values", "messages-tuple"]
        path = f"/threads/{session.id}/runs/{'stream' if settings.stream else 'wait'}"
        return await call.send(body, self.read, path=path)

    def read(self, reply: Reply) -> Completion:
        state, first_tokens = (
            _last_state(reply.stream) if reply.stream else (as_object(parse_json(reply.body)), {})
        )
        if "__error__" in state:
            raise CallFailed(f"the graph failed: {excerpt(as_text(state['__error__']))}")
        messages = _since_the_question(as_objects(state.get("messages")))
        said = [message for message in messages if _role(message) in ("ai", "assistant")]
        # A graph that stops to ask the user something has that question for its answer.
        questions = [as_text(stop.get("value")) for stop in as_objects(state.get("__interrupt__"))]
        if not said and not questions:
            raise CallFailed(f"the graph added no AI message to `messages`: {excerpt(as_text(state))}")
        last = said[-1] if said else {}
        metadata = as_object(last.get("response_metadata"))
        counts = [tokens for message in said if (tokens := read_tokens(message.get("usage_metadata")))]
        return Completion(
            well_formed("\n".join(questions) or content_text(last.get("content")) or ""),
            read_finish_reason(metadata.get("finish_reason") or metadata.get("stop_reason")),
            Tokens(sum(t.input for t in counts), sum(t.output for t in counts)) if counts else None,
            _tool_calls(said),
            self._passages(state | {"messages": messages}),
            first_tokens.get(str(last.get("id"))),
        )

    def _passages(self, state: Json) -> tuple[str, ...]:
        """Return what `contexts_path` picks, or else the Documents in the state and in tools' results."""
        if self._contexts:
            return distinct_texts(map(as_text, find_items(self._contexts, [state])))
        holders = [*state.values(), *(message.get("artifact") for message in state["messages"])]
        return distinct_texts(item.get("page_content") for holder in holders for item in as_objects(holder))


def _last_state(stream: EventStream) -> tuple[Json, dict[str, float]]:
    """Return a streamed run's final state, and when the text of each message began, by the message's id."""
    stream.check_json()
    state: Json = {}
    first_tokens: dict[str, float] = {}
    last_name = b""
    for event, (name, _, ms) in zip(stream.events, stream.arrivals, strict=True):
        if name == b"values":
            # An interrupt may come by itself, after the state.
            state = (
                state | event if isinstance(event, dict) and "__interrupt__" in event else as_object(event)
            )
        elif name == b"messages":
            for chunk in as_objects(event)[:1]:
                if content_text(chunk.get("content")):
                    first_tokens.setdefault(str(chunk.get("id")), ms)
        else:
            continue
        last_name = name
    if last_name != b"values":
        raise CallFailed("the stream was cut off before the graph's final state")
    return state, first_tokens


def _role(message: Json) -> object:
    return message.get("role") or message.get("type")


def _since_the_question(messages: list[Json]) -> list[Json]:
    asked = [place for place, message in enumerate(messages) if _role(message) in ("human", "user")]
    return messages[asked[-1] + 1 :] if asked else messages


def _tool_calls(messages: Iterable[Json]) -> tuple[ToolCall, ...]:
    return tuple(
        read_tool_call(call) for message in messages for call in as_objects(message.get("tool_calls"))
    )


class _Poller:
    """Waits for work that an agent does in the background, and learns how soon it is worth looking."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._too_early: deque[float] = deque(maxlen=16)
        """For each recent answer, the latest time at which it was not ready, in seconds."""

    async def wait(
        self, call: Call, look: Callable[[], Awaitable[T]], unfinished: Callable[[T], str], seen: T
    ) -> T:
        """Call `look` until `unfinished`, which describes work that is still under way, returns ""."""
        if not (status := unfinished(seen)):
            return seen
        first_look = min(self._too_early, default=0.0)
        # If the first look already finds the answer, the next call looks sooner.
        too_early, pause = first_look * 0.8, first_look - call.seconds
        try:
            async with asyncio.timeout(self._timeout - call.seconds):
                while True:
                    await asyncio.sleep(max(pause, _SHORTEST_PAUSE))
                    looked_at = call.seconds
                    pause = looked_at * _PAUSE_SHARE
                    try:
                        seen = await look()
                    except CallFailed as failure:
                        if not failure.transient:
                            raise
                        status, pause = f"the last poll failed: {failure}", max(pause, _PAUSE_AFTER_FAILURE)
                        continue
                    if not (status := unfinished(seen)):
                        self._too_early.append(too_early)
                        return seen
                    too_early = looked_at
        except TimeoutError:
            raise TimedOut(self._timeout, status) from None


@dataclass(slots=True)
class _Task:
    """An A2A task as its events have built it so far. A plain message counts as a completed task."""

    id: str = ""
    context: str = ""
    state: str = ""
    message: Json = field(default_factory=dict)
    history: list[Json] = field(default_factory=list)
    artifacts: dict[str, list[Json]] = field(default_factory=dict)
    first_token_ms: float | None = None

    def update(self, result: Json, ms: float | None) -> None:
        # Version 1.0 wraps each kind of event in a key of its name, and 0.3 gives it a `kind`.
        wrapper = next(
            (key for key in ("task", "message", "statusUpdate", "artifactUpdate") if key in result), ""
        )
        event = as_object(result[wrapper]) if wrapper else result
        self.context = str(event.get("contextId") or self.context)
        self.id = str(event.get("taskId") or event.get("id") or self.id)
        if "parts" in event:
            self.state, self.message = "completed", event
        elif status := as_object(event.get("status")):
            self.state = str(status.get("state")).lower().removeprefix("task_state_").replace("_", "-")
            self.history = as_objects(event.get("history")) or [*self.history, self.message]
            self.message = as_object(status.get("message"))
        for artifact in as_objects(event.get("artifacts") or [event.get("artifact")]):
            name, parts = str(artifact.get("artifactId")), as_objects(artifact.get("parts"))
            if event.get("append"):
                self.artifacts.setdefault(name, []).extend(parts)
            elif parts:
                self.artifacts[name] = parts
            if self.first_token_ms is None and "artifact" in event and _parts_text(parts):
                self.first_token_ms = ms
        if self.first_token_ms is None and not self.unfinished():
            self.first_token_ms = ms

    def unfinished(self) -> str:
        return f"the task is still {self.state}" if self.state in ("submitted", "working") else ""


class A2A(Dialect):
    """An agent that speaks the Agent2Agent protocol over JSON-RPC. Each session is a new context."""

    stream_end = ""

    def __init__(self, settings: A2ASettings) -> None:
        self._settings = settings
        self._old = settings.version == "0.3"
        self.headers = {"A2A-Version": settings.version}
        self._poller = _Poller(settings.timeout)

    async def ask(self, row: Row, call: Call) -> Completion:
        session = call.session
        # A task that asked the user something goes on with the next turn.
        waiting = earlier if isinstance(earlier := session.state.pop("task", None), _Task) else None
        message: Json = {"messageId": str(uuid4()), "role": "ROLE_USER", "parts": [{"text": row.input}]}
        if self._old:
            message |= {"kind": "message", "role": "user", "parts": [{"kind": "text", "text": row.input}]}
        if session.turns:
            message["contextId"] = session.issued or session.id
        if waiting:
            message["taskId"] = waiting.id
        params = {**self._settings.templates["params"].fill(row, session.id), "message": message}
        methods = (
            ("SendStreamingMessage", "message/stream")
            if self._settings.stream
            else ("SendMessage", "message/send")
        )
        task = await call.send(self._rpc(*methods, params), self._read_task)
        look = partial(call.poll, self._rpc("GetTask", "tasks/get", {"id": task.id}), self._read_task)
        task = await self._poller.wait(call, look, _Task.unfinished, task)
        if task.state == "input-required":
            session.state["task"] = task
        return _task_completion(task, waiting.artifacts if waiting else {})

    def _rpc(self, method: str, old_method: str, params: Json) -> Json:
        return {"jsonrpc": "2.0", "id": 1, "method": old_method if self._old else method, "params": params}

    def _read_task(self, reply: Reply) -> _Task:
        task = _Task()
        for document, ms in (
            reply.stream.objects() if reply.stream else [(as_object(parse_json(reply.body)), None)]
        ):
            if error := as_object(document.get("error")):
                other = "1.0" if self._old else "0.3"
                advice = (
                    f' The agent may need `version: "{other}"`.'
                    if error.get("code") in (-32601, -32009)
                    else ""
                )
                raise CallFailed(f"the agent answered with an error: {excerpt(as_text(error))}{advice}")
            task.update(as_object(document.get("result")), ms)
        if not task.state:
            raise CallFailed(f"the reply holds no A2A task or message: {excerpt(reply.body)}")
        return task


def _task_completion(task: _Task, earlier_artifacts: dict[str, list[Json]]) -> Completion:
    said = _parts_text(as_objects(task.message.get("parts")))
    # An agent that declines a task and says why has answered, as a model that refuses has.
    if task.state not in ("completed", "input-required") and not (task.state == "rejected" and said):
        raise CallFailed(f"the task ended as {excerpt(task.state)}" + (f": {excerpt(said)}" if said else ""))
    made = [parts for name, parts in task.artifacts.items() if parts != earlier_artifacts.get(name)]
    asked = [place for place, turn in enumerate(task.history) if turn.get("role") in ("user", "ROLE_USER")]
    spoken = [as_objects(turn.get("parts")) for turn in task.history[asked[-1] + 1 if asked else 0 :]]
    texts = [text for parts in made if (text := _parts_text(parts))]
    if said and (not texts or task.state == "input-required"):
        texts.append(said)
    texts = texts or [text for parts in spoken if (text := _parts_text(parts))][-1:]
    # The protocol has no tool calls. Google's ADK reports them as data parts, which it marks in this way.
    calls = tuple(
        read_tool_call(part.get("data"))
        for parts in (*spoken, *made)
        for part in parts
        if as_object(part.get("metadata")).get("adk_type") == "function_call"
    )
    if not texts and not calls:
        raise CallFailed(f"the task is {task.state}, but holds no text")
    return Completion(
        well_formed("\n\n".join(texts)),
        tool_calls=calls,
        first_token_ms=task.first_token_ms,
        session=task.context,
    )


def _parts_text(parts: list[Json]) -> str:
    """Join the text of A2A parts, or else their data as JSON. ADK's thoughts and calls are left out."""
    shown = [
        part
        for part in parts
        if not any(as_object(part.get("metadata")).get(mark) for mark in ("adk_thought", "adk_type"))
    ]
    text = content_text([part.get("text") for part in shown])
    return text or "\n".join(as_text(part["data"]) for part in shown if part.get("data"))


class Ark(Dialect):
    """An agent or a team on Ark, which is asked by creating a Query and polling it."""

    def __init__(self, settings: ArkSettings) -> None:
        self._settings = settings
        kind, _, name = settings.agent.rpartition("/")
        self._target = {"type": kind or "agent", "name": name}
        self._poller = _Poller(settings.timeout)

    async def ask(self, row: Row, call: Call) -> Completion:
        name, session = f"evals-{uuid4().hex}", call.session
        body = {
            # Ark then stops a query that we have given up on, and deletes each one later.
            "timeout": f"{math.ceil(self._settings.timeout)}s",
            "ttl": "24h",
            **self._settings.templates["params"].fill(row, session.id),
            "name": name,
            "input": row.input,
            "target": self._target,
            "sessionId": session.id,
            "conversationId": session.issued or session.id,
        }
        status = await call.send(body, _query_status)
        look = partial(call.poll, None, _query_status, path=f"/{name}")
        status = await self._poller.wait(call, look, _query_unfinished, status)
        response = as_object(status.get("response"))
        if status["phase"] != "done" or not response:
            why = response.get("content") or [
                each.get("message") for each in as_objects(status.get("conditions"))
            ]
            raise CallFailed(
                f"the query ended as {excerpt(as_text(status['phase']))}: {excerpt(as_text(why))}"
            )
        messages = []
        with suppress(CallFailed):
            messages = as_objects(parse_json(as_text(response.get("raw")).encode()))
        return Completion(
            as_text(response.get("content") or ""),
            tokens=read_tokens(status.get("tokenUsage")),
            tool_calls=_tool_calls(_since_the_question(messages)),
            session=as_text(status.get("conversationId") or ""),
        )


def _query_status(reply: Reply) -> Json:
    query = as_object(parse_json(reply.body))
    if "name" not in query:
        raise CallFailed(f"the reply is not an Ark query: {excerpt(reply.body)}")
    return as_object(query.get("status"))


def _query_unfinished(status: Json) -> str:
    phase = status.get("phase") or "pending"
    return (
        ""
        if phase in ("done", "error", "canceled", "input-required")
        else f"the query is still {excerpt(as_text(phase))}"
    )
