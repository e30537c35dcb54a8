"""Serves every RPC as HTTP and JSON by its `google.api.http` option, with streams as server-sent events."""

import asyncio
import json
import re
from collections.abc import AsyncGenerator, Coroutine
from contextlib import aclosing, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from google.api import annotations_pb2
from google.protobuf.message import Message
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from evals_api.methods import METHODS, Method
from evals_server.api.calls import Abandoned, Calls, status_of
from evals_server.core.errors import EvalsError, InvalidInput
from evals_server.core.limits import KB
from evals_server.core.text import shorten
from evals_server.core.wire import to_json
from evals_server.integrations.inbound import fill, read_message, token_of
from evals_server.services import rpcs

# Escaping all but ASCII keeps U+2028 and its like from ending a line for a careless reader.
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
MEDIA_TYPE = "text/event-stream"
_BATCH_BYTES = 64 * KB
# A refusal comes before the first event and deserves its own status, but a quiet stream needs its headers.
_REFUSAL_SECONDS = 2.0
# The second keeps nginx from holding events back.
_HEADERS = [(b"content-type", MEDIA_TYPE.encode()), (b"x-accel-buffering", b"no")]
_BOOLEANS = {"true": True, "false": False}
_VARIABLE = re.compile(r"\{(\w+)(?:=\*\*?)?\}")


@dataclass(frozen=True, slots=True)
class HttpRule:
    method: Method
    verb: str
    path: str
    """Such as "/v1/gate/{id}:watch"."""
    variables: tuple[str, ...]
    has_body: bool
    """The fields that are not in the path come in the body. Otherwise they come in the query."""

    @property
    def other_fields(self) -> dict[str, Any]:
        fields = self.method.descriptor.input_type.fields
        return {field.name: field for field in fields if field.name not in self.variables}


def _rule(method: Method) -> HttpRule:
    extensions: Any = method.descriptor.GetOptions().Extensions
    option = extensions[annotations_pb2.http]
    if option.body not in ("", "*") or option.additional_bindings or option.response_body:
        raise NotImplementedError(f'{method.name}: the transcoder takes one route, with `body: "*"` or none.')
    verb = option.WhichOneof("pattern")
    template = getattr(option, verb)
    path = _VARIABLE.sub(r"{\1}", template)
    return HttpRule(method, verb.upper(), path, tuple(_VARIABLE.findall(template)), bool(option.body))


RULES = [_rule(method) for method in METHODS.values()]


def write_json(message: Message) -> bytes:
    return _encode(to_json(message)).encode()


def error_event(error: EvalsError) -> bytes:
    return b"event: error\ndata: %b\n\n" % write_json(status_of(error))


def _event(response: Any) -> bytes:
    if sequence := response.event.sequence:
        return b"id: %d\ndata: %b\n\n" % (sequence, write_json(response))
    return b"data: %b\n\n" % write_json(response)


class EventStream(Response):
    """Events that are ready together leave in one write, and none waits for a later one."""

    def __init__(self, responses: AsyncGenerator[Any, None]) -> None:
        self._responses = responses
        self._batch = bytearray()
        self._has_news = asyncio.Event()
        self._has_room = asyncio.Event()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        reading, leaving = asyncio.create_task(self._read()), asyncio.create_task(_disconnected(receive))
        for task in (reading, leaving):
            task.add_done_callback(lambda _: self._has_news.set())
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(_REFUSAL_SECONDS):
                    await self._has_news.wait()
            if reading.done() and not self._batch:
                reading.result()
            await send({"type": "http.response.start", "status": 200, "headers": _HEADERS})
            while self._batch or not reading.done():
                if leaving.done():
                    raise Abandoned
                await self._flush(send)
            reading.result()
            await send({"type": "http.response.body"})
        finally:
            reading.cancel()
            leaving.cancel()
            await asyncio.gather(reading, leaving, return_exceptions=True)

    async def _flush(self, send: Send) -> None:
        if self._batch:
            body, self._batch = self._batch, bytearray()
            # In slices, so that no large event is copied whole into the buffer of a stalled peer.
            for start in range(0, len(body), 2 * _BATCH_BYTES):
                part = bytes(body[start : start + 2 * _BATCH_BYTES])
                await send({"type": "http.response.body", "body": part, "more_body": True})
            if len(self._batch) < _BATCH_BYTES:
                self._has_room.set()
        else:
            self._has_news.clear()
            await self._has_news.wait()

    async def _read(self) -> None:
        async with aclosing(self._responses) as responses:
            async for response in responses:
                self._batch += _event(response)
                self._has_news.set()
                if len(self._batch) >= _BATCH_BYTES:
                    self._has_room.clear()
                    await self._has_room.wait()


async def _disconnected(receive: Receive) -> None:
    """Return when the caller hangs up."""
    while (await receive())["type"] != "http.disconnect":
        pass


def routes(calls: Calls) -> list[Route]:
    # A variable may hold slashes, as a trace's id can, so "{id}/rows" must be tried before "{id}".
    return [
        Route(
            rule.path.replace("}", ":path}"),
            partial(_answer, calls, rule),
            methods=[rule.verb],
            name=rule.method.name,
        )
        for rule in sorted(RULES, key=lambda rule: rule.path.endswith("}"))
    ]


async def _answer(calls: Calls, rule: HttpRule, request: Request) -> Response:
    caller = await calls.authenticate(token_of(request))
    message = await _read(rule, request)
    if not rule.method.streams:
        answer = rpcs.call(calls.svc, caller, rule.method.name, message)
        response = await (_while_connected(request, answer) if getattr(message, "wait", False) else answer)
        return Response(write_json(response), media_type="application/json")
    seen = _resume(message, request.headers.get("last-event-id", ""))
    return EventStream(_events_after(seen, rpcs.stream(calls.svc, caller, rule.method.name, message)))


async def _while_connected(request: Request, answer: Coroutine[Any, Any, Any]) -> Any:
    """Await the answer, or raise Abandoned if the caller hangs up first. The job itself goes on."""
    tasks = (asyncio.create_task(answer), asyncio.create_task(_disconnected(request.receive)))
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        if not tasks[0].done():
            raise Abandoned
        return tasks[0].result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _read(rule: HttpRule, request: Request) -> Any:
    if not rule.has_body:
        message = fill(rule.method.request(), _query(rule, request))
    elif request.query_params:
        raise InvalidInput(f"{rule.verb} {rule.path} takes no query. Put its fields in the JSON body.")
    else:
        message = await read_message(request, rule.method.request)
    for name, value in request.path_params.items():
        if getattr(message, name) not in ("", value):
            raise InvalidInput(f"{name} is in the path, and is given again with another value. Keep one.")
    return fill(message, request.path_params)


def _query(rule: HttpRule, request: Request) -> dict[str, Any]:
    """Read a query's values. They stay text, which proto3 JSON takes for every scalar but a boolean."""
    fields = rule.other_fields.values()
    flags = {name for f in fields if f.type == f.TYPE_BOOL for name in (f.name, f.json_name)}
    data: dict[str, Any] = {}
    for name, value in request.query_params.multi_items():
        if name in data:
            raise InvalidInput(f"The query has {shorten(name, 80)!r} twice. Keep one.")
        if name in flags and value not in _BOOLEANS:
            raise InvalidInput(f"{name} must be true or false.")
        data[name] = _BOOLEANS[value] if name in flags else value or None
    return data


def _resume(message: Any, last_event_id: str) -> int:
    """Apply Last-Event-ID. Returns the number of the last event that the caller has."""
    if not last_event_id:
        return 0
    if not (last_event_id.isascii() and last_event_id.isdigit() and len(last_event_id) < 10):
        raise InvalidInput("Last-Event-ID must be the number of the last event that you handled.")
    if hasattr(message, "after_sequence"):
        # It outranks the query, which a reconnecting client sends again unchanged.
        message.after_sequence = int(last_event_id)
    elif not message.request_id:
        raise InvalidInput(
            "Last-Event-ID without a request_id would start the work again. Resume at the :watch route."
        )
    return int(last_event_id)


async def _events_after(seen: int, responses: AsyncGenerator[Any, None]) -> AsyncGenerator[Any, None]:
    async with aclosing(responses):
        async for response in responses:
            if not 0 < response.event.sequence <= seen:
                yield response
