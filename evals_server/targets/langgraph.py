"""The `langgraph` target, which runs a graph on LangGraph's server."""

from functools import partial
from typing import Any
from uuid import uuid4

from evals_server.core.rows import Row
from evals_server.core.text import well_formed
from evals_server.http.endpoint import Reply
from evals_server.http.event_stream import EventStream, parse_json
from evals_server.http.failures import CallFailed, excerpt
from evals_server.models.completions import (
    Completion,
    as_object,
    as_objects,
    as_text,
    content_text,
    distinct_texts,
    first_token_ms,
    read_finish_reason,
    tool_calls_in,
    total_tokens,
    turns,
)
from evals_server.targets.base import Session
from evals_server.targets.json_paths import compile_path, find_items
from evals_server.targets.live import Call, Dialect
from evals_server.targets.settings import LangGraphSettings

Json = dict[str, Any]


class LangGraph(Dialect):
    """A graph with `messages` in its state, on LangGraph's server. Each session is a new thread."""

    stream_end = ""

    def __init__(self, settings: LangGraphSettings) -> None:
        self._settings = settings
        self._contexts = compile_path(settings.contexts_path) if settings.contexts_path else None

    async def ask(self, row: Row, call: Call) -> Completion:
        settings, session = self._settings, call.session
        params = settings.templates["params"].fill(row, call.session_id)
        # The thread holds the earlier turns, unless the row brought them along.
        messages = turns(row.conversation[-1:] if session.turns else row.conversation)
        messages[-1]["id"] = str(uuid4())
        body = {
            "assistant_id": settings.assistant,
            "if_not_exists": "create",
            "on_disconnect": "cancel",
            **params,
            "input": {**as_object(params.get("input")), "messages": messages},
        }
        if session.state.get("interrupted"):
            del body["input"]
            body["command"] = {"resume": row.input}
        else:
            session.state["latest"] = messages[-1]["id"]
        if settings.stream:
            body["stream_mode"] = ["values", "messages-tuple"]
        path = f"/threads/{session.id}/runs/{'stream' if settings.stream else 'wait'}"
        return await call.send(body, partial(self.read, session=session), path=path)

    def read(self, reply: Reply, session: Session) -> Completion:
        """Read what the graph added since the session's latest message, and note where it stopped."""
        state, pieces = _last_state(reply.stream) if reply.stream else (as_object(parse_json(reply.body)), {})
        if "__error__" in state:
            raise CallFailed(f"the graph failed: {excerpt(as_text(state['__error__']))}")
        messages = _added(as_objects(state.get("messages")), session.state.get("latest"))
        said = [message for message in messages if _role(message) in ("ai", "assistant")]
        # A graph that stops to ask the user something has that question for its answer.
        questions = [as_text(stop.get("value")) for stop in as_objects(state.get("__interrupt__"))]
        session.state["interrupted"] = bool(questions)
        if messages:
            session.state["latest"] = messages[-1].get("id")
        if not said and not questions:
            raise CallFailed(f"the graph added no AI message to `messages`: {excerpt(as_text(state))}")
        last = said[-1] if said else {}
        metadata = as_object(last.get("response_metadata"))
        return Completion(
            well_formed("\n".join(questions) or content_text(last.get("content")) or ""),
            read_finish_reason(metadata.get("finish_reason") or metadata.get("stop_reason")),
            total_tokens(message.get("usage_metadata") for message in said),
            tool_calls_in(said),
            self._passages(state | {"messages": messages}),
            first_token_ms(pieces.get(str(last.get("id")), ())),
        )

    def _passages(self, state: Json) -> tuple[str, ...]:
        """Return what `contexts_path` picks, or else the Documents in the state and in tools' results."""
        if self._contexts:
            return distinct_texts(map(as_text, find_items(self._contexts, [state])))
        holders = [*state.values(), *(message.get("artifact") for message in state["messages"])]
        return distinct_texts(item.get("page_content") for holder in holders for item in as_objects(holder))


def _last_state(stream: EventStream) -> tuple[Json, dict[str, list[tuple[str, float]]]]:
    """Return a streamed run's final state, and the timed pieces of each message's text, by its id."""
    stream.check_json()
    state: Json = {}
    pieces: dict[str, list[tuple[str, float]]] = {}
    last_name = b""
    for event, (name, _, ms) in zip(stream.events, stream.arrivals, strict=True):
        if name == b"values":
            # An interrupt may come by itself, after the state.
            state = (
                state | event if isinstance(event, dict) and "__interrupt__" in event else as_object(event)
            )
        elif name == b"messages":
            for chunk in as_objects(event)[:1]:
                text = content_text(chunk.get("content")) or ""
                pieces.setdefault(str(chunk.get("id")), []).append((text, ms))
        else:
            continue
        last_name = name
    if last_name != b"values":
        raise CallFailed("the stream was cut off before the graph's final state")
    return state, pieces


def _role(message: Json) -> object:
    return message.get("role") or message.get("type")


def _added(messages: list[Json], latest: object) -> list[Json]:
    """Return the messages after the one whose id is `latest`, or else after the user's last.

    The id is surer, since a graph may write in the user's name, as one that rewrites the question does.
    """
    places = [place for place, message in enumerate(messages) if latest and message.get("id") == latest]
    places = places or [at for at, message in enumerate(messages) if _role(message) in ("human", "user")]
    return messages[places[-1] + 1 :] if places else messages
