"""The `a2a` target, which asks an agent over the Agent2Agent protocol."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any
from uuid import uuid4

from evals_server.core.rows import Row
from evals_server.core.text import well_formed
from evals_server.http.endpoint import Reply
from evals_server.http.event_stream import parse_json
from evals_server.http.failures import CallFailed, excerpt
from evals_server.models.completions import (
    Completion,
    as_object,
    as_objects,
    as_text,
    content_text,
    distinct_texts,
    read_tool_call,
    total_tokens,
)
from evals_server.targets.live import Call, Dialect, Poller
from evals_server.targets.settings import A2ASettings

Json = dict[str, Any]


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
    usages: dict[str, object] = field(default_factory=dict)
    """The usage of each call to the agent's model, by the id of the event that reported it."""
    passages: list[object] = field(default_factory=list)
    streamed: bool = False

    def update(self, result: Json, ms: float | None) -> None:
        # Version 1.0 wraps each kind of event in a key of its name, and 0.3 gives it a `kind`.
        wrapper = next(
            (key for key in ("task", "message", "statusUpdate", "artifactUpdate") if key in result), ""
        )
        event = as_object(result[wrapper]) if wrapper else result
        self.context = str(event.get("contextId") or self.context)
        self.id = str(event.get("taskId") or event.get("id") or self.id)
        self.streamed = ms is not None
        self._note(as_object(event.get("metadata")))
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

    def _note(self, metadata: Json) -> None:
        """Keep the usage and the passages. The protocol has neither, so ADK puts them in the metadata."""
        if usage := metadata.get("adk_usage_metadata") or metadata.get("usage"):
            self.usages[str(metadata.get("adk_event_id"))] = usage
        for chunk in as_objects(as_object(metadata.get("adk_grounding_metadata")).get("groundingChunks")):
            self.passages.append(as_object(chunk.get("retrievedContext")).get("text"))

    def unfinished(self) -> str:
        return f"the task is still {self.state}" if self.state in ("submitted", "working") else ""


class A2A(Dialect):
    """An agent that speaks the Agent2Agent protocol over JSON-RPC. Each session is a new context."""

    stream_end = ""

    def __init__(self, settings: A2ASettings) -> None:
        self._settings = settings
        self._old = settings.version == "0.3"
        self.headers = {"A2A-Version": settings.version}
        self._poller = Poller(settings.timeout)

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
        params = {**self._settings.templates["params"].fill(row, call.session_id), "message": message}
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
    # A whole task of ADK's has the usage of its last model call only, which would let a limit pass.
    is_partial = calls and not task.streamed
    return Completion(
        well_formed("\n\n".join(texts)),
        tokens=None if is_partial else total_tokens(task.usages.values()),
        contexts=distinct_texts(task.passages),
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
