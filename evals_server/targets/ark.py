"""The `ark` target, which asks an agent through Ark's API."""

import math
from contextlib import suppress
from functools import partial
from typing import Any
from uuid import uuid4

from evals_server.core.rows import Row
from evals_server.http.endpoint import Reply
from evals_server.http.event_stream import parse_json
from evals_server.http.failures import CallFailed, TimedOut, excerpt
from evals_server.models.completions import (
    Completion,
    as_object,
    as_objects,
    as_text,
    read_tokens,
    tool_calls_in,
)
from evals_server.models.openai import CHAT_API
from evals_server.targets.live import Call, Dialect, Poller
from evals_server.targets.settings import ArkSettings

Json = dict[str, Any]

_STREAMING = "ark.mckinsey.com/streaming-enabled"


class Ark(Dialect):
    """An agent or a team on Ark, which is asked by creating a Query and polling it."""

    def __init__(self, settings: ArkSettings) -> None:
        self._settings = settings
        kind, _, name = settings.agent.rpartition("/")
        self._target = {"type": kind or "agent", "name": name}
        self._poller = Poller(settings.timeout)

    async def ask(self, row: Row, call: Call) -> Completion:
        name, session = f"evals-{uuid4().hex}", call.session
        body: Json = {
            # Ark then stops a query that we have given up on, and deletes each one later.
            "timeout": f"{math.ceil(self._settings.timeout)}s",
            "ttl": "24h",
            **self._settings.templates["params"].fill(row, call.session_id),
            "name": name,
            "input": row.input,
            "target": self._target,
            "sessionId": session.id,
            "conversationId": session.issued or session.id,
        }
        if self._settings.stream:
            metadata = as_object(body.get("metadata"))
            annotations = as_object(metadata.get("annotations")) | {_STREAMING: "true"}
            body["metadata"] = metadata | {"annotations": annotations}
        status = await call.send(body, _query_status, path="/queries")
        began_ms = await _watch(call, name) if self._settings.stream else None
        look = partial(call.poll, None, _query_status, path=f"/queries/{name}")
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
        asked = [place for place, message in enumerate(messages) if message.get("role") == "user"]
        return Completion(
            as_text(response.get("content") or ""),
            tokens=read_tokens(status.get("tokenUsage")),
            tool_calls=tool_calls_in(messages[asked[-1] + 1 if asked else 0 :]),
            first_token_ms=began_ms,
            session=as_text(status.get("conversationId") or ""),
        )


async def _watch(call: Call, name: str) -> float | None:
    """Follow the query's stream at Ark's broker, and return when its text began.

    The stream mixes all that a team's members say, so the answer is still read from the query.
    """
    opened_ms = call.seconds * 1000
    try:
        began_ms = await call.poll(None, _text_began, path=f"/broker/chunks?watch=true&query-id={name}")
    except TimedOut:
        raise
    except CallFailed as failure:
        if failure.status:
            raise CallFailed(f"Ark's broker gave no stream: {failure}", status=failure.status) from None
        # The query says best why it failed.
        return None
    return None if began_ms is None else opened_ms + began_ms


def _text_began(reply: Reply) -> float | None:
    return CHAT_API.read(reply).first_token_ms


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
