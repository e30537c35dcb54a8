"""What happens around every call on either transport: authentication, errors, metrics, logs and shutdown."""

import asyncio
import logging
import re
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from google.rpc import code_pb2
from google.rpc.error_details_pb2 import ErrorInfo
from google.rpc.status_pb2 import Status
from starlette.responses import JSONResponse

from evals_server.api.monitoring import Metrics
from evals_server.core.caller import Caller
from evals_server.core.errors import EvalsError, TooLarge, Unauthenticated, Unavailable
from evals_server.core.secrets import redact, secret_scope
from evals_server.core.wire import to_json
from evals_server.jobs.context import Services
from evals_server.store import tokens

log = logging.getLogger(__name__)

DOMAIN = "evals_api.v1"
RECHECK_SECONDS = 5.0

# gRPC sends the message twice in about 8 KB of metadata, once percent-encoded.
_MESSAGE_BYTES = 1_400

# As in google/rpc/code.proto.
_HTTP_STATUS = {
    "INVALID_ARGUMENT": 400,
    "FAILED_PRECONDITION": 400,
    "OUT_OF_RANGE": 400,
    "UNAUTHENTICATED": 401,
    "PERMISSION_DENIED": 403,
    "NOT_FOUND": 404,
    "ALREADY_EXISTS": 409,
    "ABORTED": 409,
    "RESOURCE_EXHAUSTED": 429,
    "CANCELLED": 499,
    "UNIMPLEMENTED": 501,
    "UNAVAILABLE": 503,
    "DEADLINE_EXCEEDED": 504,
}


def status_of(error: EvalsError) -> Any:
    """Build a google.rpc.Status. Its reason is the error's class, so `InvalidInput` gives INVALID_INPUT."""
    text = redact(str(error)).encode(errors="replace")
    message = text[:_MESSAGE_BYTES].decode(errors="ignore") + ("…" if len(text) > _MESSAGE_BYTES else "")
    reason = re.sub(r"(?<!^)(?=[A-Z])", "_", type(error).__name__).upper()
    status = Status(code=code_pb2.Code.Value(error.code), message=message)
    status.details.add().Pack(ErrorInfo(reason=reason, domain=DOMAIN))
    return status


def error_response(error: EvalsError, http_status: int | None = None) -> JSONResponse:
    http_status = http_status or (413 if isinstance(error, TooLarge) else _HTTP_STATUS.get(error.code, 500))
    headers = {"WWW-Authenticate": "Bearer"} if http_status == 401 else None
    return JSONResponse(to_json(status_of(error)), http_status, headers)


class Abandoned(EvalsError):
    """The caller left before the end."""

    code = "CANCELLED"


@dataclass(slots=True)
class Call:
    name: str
    """An RPC or a route's pattern. It becomes a metric's label, so it is never the caller's text."""
    token: str = ""
    """The name of the token that made it."""
    bearer: str = field(default="", repr=False)
    """The token itself, to check again while the call lasts."""
    code: str = "OK"
    error: EvalsError | None = None


_current: ContextVar[Call] = ContextVar("current_call")


class Calls:
    def __init__(self, svc: Services, root_token: str) -> None:
        self.svc = svc
        self.metrics = Metrics(svc)
        self._root_token = root_token
        self._open: dict[asyncio.Timeout, Call] = {}
        self._rechecking: asyncio.Task[None] | None = None
        self._deadline: float | None = None

    async def authenticate(self, token: str) -> Caller:
        caller = await tokens.authenticate(self.svc.db, self._root_token, token)
        call = _current.get()
        call.token, call.bearer = caller.name, token
        if (
            caller is not tokens.ROOT
            and self._deadline is None
            and (not self._rechecking or self._rechecking.done())
        ):
            self._rechecking = asyncio.create_task(self._end_revoked_calls())
        return caller

    async def _end_revoked_calls(self) -> None:
        """End the calls of tokens that were revoked, since a stream can last for an hour."""
        while self._open:
            await asyncio.sleep(RECHECK_SECONDS)
            for bearer in {call.bearer for call in self._open.values() if call.bearer}:
                try:
                    with suppress(Unavailable):
                        await tokens.authenticate(self.svc.db, self._root_token, bearer)
                except Unauthenticated as refusal:
                    for timer, call in self._open.items():
                        if call.bearer == bearer and not timer.expired():
                            call.error = refusal
                            timer.reschedule(0)

    def drain(self, seconds: float) -> None:
        """Call still open after this time fail with UNAVAILABLE, which makes a client resume elsewhere."""
        self._deadline = asyncio.get_running_loop().time() + seconds
        if self._rechecking:
            self._rechecking.cancel()
        for timer in self._open:
            if not timer.expired():
                timer.reschedule(self._deadline)

    @asynccontextmanager
    async def track(self, transport: str, name: str) -> AsyncIterator[Call]:
        """Catches whatever the body raises, and leaves it in `Call.error` for the transport to send."""
        call, began = Call(name), time.monotonic()
        _current.set(call)
        timer = asyncio.timeout_at(self._deadline)
        with secret_scope():
            try:
                async with timer:
                    self._open[timer] = call
                    yield call
            except asyncio.CancelledError:
                call.code = "CANCELLED"
                raise
            except Exception as error:
                call.error = call.error or _explain(error, call, stopping=timer.expired())
                call.code = call.error.code
                # The error is sent after the call's secrets have been forgotten.
                call.error.args = (redact(str(call.error)),)
                # Its traceback holds the call's frames, and all that they hold, in a cycle.
                call.error.__traceback__ = None
            finally:
                self._open.pop(timer, None)
                self._record(transport, call, time.monotonic() - began)

    def _record(self, transport: str, call: Call, seconds: float) -> None:
        self.metrics.count_call(transport, call.name, call.code, seconds)
        fields = {"transport": transport, "call": call.name, "code": call.code, "token": call.token}
        # Probes, scrapes and pages would drown the rest.
        routine = call.code == "OK" and (not call.token or call.name == "/metrics")
        level = logging.DEBUG if routine else logging.INFO
        log.log(level, "%s %s", call.name, call.code, extra={"fields": fields | {"ms": round(seconds * 1e3)}})


def _explain(error: Exception, call: Call, *, stopping: bool) -> EvalsError:
    if stopping:
        return Unavailable("This server is shutting down. Accepted work is kept: ask again in a moment.")
    if isinstance(error, EvalsError):
        return error
    log.error("%s broke", call.name, exc_info=error)
    return EvalsError("The server broke on this call. Its log has the cause; please report it.")
