"""`POST /v1/traces`: OTLP over HTTP, with limits on what senders may put on this replica and the database."""

import asyncio
import time
from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager
from typing import Any

from google.protobuf.json_format import MessageToJson
from google.protobuf.message import Message
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute

from evals_server.api.calls import status_of
from evals_server.core import environment
from evals_server.core.caller import Caller
from evals_server.core.errors import EvalsError, InvalidInput, TooLarge, Unavailable
from evals_server.core.limits import MB
from evals_server.integrations import otlp
from evals_server.integrations.inbound import (
    Authenticate,
    RefusalFormat,
    read_body,
    route,
    token_of,
)
from evals_server.jobs.context import Services
from evals_server.production import received
from evals_server.store import online as store

EXPORT_BYTES = 20 * MB
"""The most that one request may hold, before and after decompression. OTLP has senders keep to this size."""

_IN_FLIGHT_BYTES = 64 * MB
_DECODING_AT_ONCE = 2
_BURST_SECONDS = 2
_RETRY_AFTER = "1"
_PROTOBUF, _JSON = "application/x-protobuf", "application/json"


class TryLater(Unavailable):
    """It is sent as 503. OTLP also allows 429, but Python's exporter long dropped its spans on that."""


class Receiver:
    def __init__(self, svc: Services, authenticate: Authenticate) -> None:
        self._svc = svc
        self._authenticate = authenticate
        self._rate = environment.otlp_spans_per_second()
        self._most_waiting = environment.otlp_backlog()
        self._paid_until: dict[str, float] = {}
        """For each token, the time at which the spans that it has sent are within its rate."""
        self._in_flight = 0
        self._decoding = asyncio.Semaphore(_DECODING_AT_ONCE)
        self._waiting, self._counted_at = 0, 0.0

    async def export(self, request: Request) -> Response:
        caller = await self._authenticate(token_of(request))
        caller.require("traces")
        received.require_a_suite(self._svc)
        if _media_type(request) not in (_PROTOBUF, _JSON):
            raise InvalidInput(f"Content-Type must be {_PROTOBUF} or {_JSON}.")
        with self._counting(request) as counted:
            # The body is read first, since some senders take an early reply for a broken connection.
            try:
                body = await read_body(counted, EXPORT_BYTES)
            except InvalidInput as stalled:
                # On a 400, the sender would drop spans that only a slow network held up.
                raise TryLater(str(stalled)) from None
            async with self._decoding:
                await self._admit(caller)
                export = await asyncio.to_thread(_decode, caller, request, body)
                owed_from = max(self._paid_until.get(caller.name, 0), time.monotonic())
                self._paid_until[caller.name] = owed_from + export.received / self._rate
                await received.store_export(self._svc, export)
        reply = ExportTraceServiceResponse()
        if export.rejected:
            reply.partial_success.rejected_spans = export.rejected
            reply.partial_success.error_message = export.why
        return _response(request, reply, 200)

    @contextmanager
    def _counting(self, request: Request) -> Iterator[Request]:
        """Yield the request, with its body counted as in flight from its arrival until the block ends."""
        size = 0

        async def receive() -> MutableMapping[str, Any]:
            nonlocal size
            message = await request.receive()
            size += len(body := message.get("body", b""))
            self._in_flight += len(body)
            if self._in_flight > _IN_FLIGHT_BYTES:
                raise TryLater(f"This replica is already reading {_IN_FLIGHT_BYTES // MB} MB of traces.")
            return message

        try:
            yield Request(request.scope, receive)
        finally:
            self._in_flight -= size

    async def _admit(self, caller: Caller) -> None:
        now = time.monotonic()
        if self._paid_until.get(caller.name, 0) > now + _BURST_SECONDS:
            raise TryLater(f"Token {caller.name!r} sends over {self._rate:,} spans a second to this replica.")
        if now > self._counted_at + 1:
            self._waiting, self._counted_at = await store.backlog(self._svc.db), now
        if self._waiting >= self._most_waiting:
            raise TryLater(
                f"{self._waiting:,} traces wait to be scored. Lower `online.sample` if this lasts."
            )


def routes(svc: Services, authenticate: Authenticate) -> list[BaseRoute]:
    return [route("/v1/traces", ["POST"], Receiver(svc, authenticate).export, _refusal)]


def _decode(caller: Caller, request: Request, body: bytearray) -> received.Export:
    data = otlp.decompress(bytes(body), request.headers.get("content-encoding", "").lower(), EXPORT_BYTES)
    if len(data) > EXPORT_BYTES:
        raise TooLarge(f"The request expands to over {EXPORT_BYTES:,} bytes. Send fewer spans at a time.")
    return received.prepare(caller, otlp.read_export(data, is_json=_media_type(request) == _JSON))


def _media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


def _refusal(request: Request) -> RefusalFormat:
    def render(error: EvalsError, status: int, message: str) -> Response:
        response = _response(request, status_of(error), status)
        if status == 503:
            response.headers["Retry-After"] = _RETRY_AFTER
        return response

    return render


def _response(request: Request, message: Message, status: int) -> Response:
    """Reply in the request's own encoding, as OTLP requires."""
    if _media_type(request) == _PROTOBUF:
        return Response(message.SerializeToString(), status, media_type=_PROTOBUF)
    return Response(MessageToJson(message, indent=None), status, media_type=_JSON)
