"""The ways in which an HTTP call fails, and how long to wait before trying it again."""

import asyncio
import json
import math
import random
import re
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import TypeVar

from evals_server.core import limits
from evals_server.core.errors import Unavailable
from evals_server.core.secrets import redact
from evals_server.core.text import one_line, well_formed

T = TypeVar("T")

LONGEST_WAIT = 60.0
"""The longest wait before a retry, in seconds. A server that asks for more has in effect refused."""

_QUOTED_CHARS = 500
_SEARCHED_CHARS = 64_000

# OpenAI also answers 429 to an account that is out of credit, and Google when the day's quota is spent.
_NOT_RENEWED_SOON = re.compile(r'"insufficient_quota"|"quotaId":\s*"\w{0,99}PerDay')
_RATE_LIMIT = re.compile(r"quota|rate.?limit|per.?min|resource.?exhausted|too.?many|throttl", re.IGNORECASE)
_THROTTLING_CODES = re.compile(r"429|rate_limit(_error|_exceeded|ed)?|resource_exhausted|too_many_requests")
_UNITS = {"ms": 0.001, "milli": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0}
_AMOUNT = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,12})?) ?(ms|milli|s|m|h)?")
# Such as Google's `"retryDelay": "34s"`, OpenAI's "try again in 1m3s" and Azure's "retry after 20 seconds".
_ASKS_TO_WAIT = re.compile(
    r"(?:retry.?(?:delay|after|in)|try again (?:in|after))(?:_?(ms)|_?s[a-z]{0,6})?[\\\"':= ]{1,8}"
    rf"((?:{_AMOUNT.pattern}){{1,3}})"
)


class CallFailed(Exception):
    """A call to a target or a judge failed.

    `status` is the HTTP status, if one came. `after` is the wait in seconds that the server asked for.
    """

    def __init__(
        self, message: str, *, status: int = 0, transient: bool = False, after: float | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.transient = transient
        self.after = after


class TimedOut(CallFailed):
    def __init__(self, seconds: float, detail: str = "") -> None:
        message = f"no whole reply within the timeout of {seconds:g} s"
        super().__init__(f"{message}: {detail}" if detail else message, transient=True)


class Throttled(CallFailed):
    """The server refused the call for its rate, with a 429 or with an error in a 200 that says the same."""

    def __init__(self, body: bytes, after: float | None = None) -> None:
        text = body[:_SEARCHED_CHARS].decode(errors="replace")
        after = _wait_in(text) if after is None else after
        message = "HTTP 429" + (f" (retry after {after:g} s)" if after else "")
        super().__init__(
            f"{message}: {excerpt(body)}" if body else message,
            status=429,
            transient=not _NOT_RENEWED_SOON.search(text),
            after=after,
        )
        self.names_a_limit = after is not None or bool(_RATE_LIMIT.search(text))


class TooLarge(CallFailed):
    def __init__(self) -> None:
        super().__init__(f"the reply is larger than {limits.REPLY_BYTES // limits.MB} MB")


def is_transient(status: int) -> bool:
    return status in (408, 429) or (status >= 500 and status != 501)


def raise_if_throttled(body: bytes) -> None:
    """Finds a 429 in the JSON of a 200 or of an event, where gateways put it after sending the status."""
    if b'"error"' not in body or len(body) > _SEARCHED_CHARS:
        return
    try:
        reply = json.loads(body)
    except (ValueError, RecursionError):
        return
    match reply:
        case {"error": dict(error)} | [{"error": dict(error)}] | {"choices": [{"error": dict(error)}]}:
            codes = [error.get(name) for name in ("code", "status", "type")]
        case {"type": "error", "code": code} | {"response": {"error": {"code": code}}}:
            codes = [code]
        case _:
            return
    if any(isinstance(code, int | str) and _THROTTLING_CODES.fullmatch(str(code).lower()) for code in codes):
        raise Throttled(body)


def _wait_in(text: str) -> float | None:
    """Returns the wait in seconds that the body of a refusal asks for."""
    if not (asked := _ASKS_TO_WAIT.search(text.lower())):
        return None
    return sum(float(number) * _UNITS[unit or asked[1] or "s"] for number, unit in _AMOUNT.findall(asked[2]))


def excerpt(reply: str | bytes) -> str:
    """Return the start of what a server sent, masked and on one line, for an error message."""
    start = reply[:_SEARCHED_CHARS]
    text = start.decode(errors="replace") if isinstance(start, bytes) else well_formed(start)
    return one_line(redact(text), _QUOTED_CHARS) or "(empty)"


class TryAgain(Unavailable):
    """A failure that may pass. `after` is the wait in seconds that the server asked for."""

    def __init__(self, message: str, after: float | None = None) -> None:
        super().__init__(message)
        self.after = after


def retry_after(headers: Mapping[str, str]) -> float | None:
    """Return the wait in seconds that a reply's headers ask for. `headers` must ignore case."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        if (text := headers.get(name)) is None:
            continue
        try:
            seconds = float(text) * unit
        except ValueError:
            seconds = _until(text)
        if math.isfinite(seconds):
            return max(seconds, 0.0)
    return None


def _until(date: str) -> float:
    from email.utils import parsedate_to_datetime

    try:
        return parsedate_to_datetime(date).timestamp() - time.time()
    except (ValueError, OverflowError):
        return math.nan


def backoff(failures: int, first: float = 0.25) -> float:
    """Return a wait that doubles with each failure, with jitter so that callers do not return together."""
    return min(first * 2.0 ** (failures - 1), LONGEST_WAIT) * random.uniform(0.5, 1.0)


async def retrying(call: Callable[[], Awaitable[T]], *, retries: int = 3, first_wait: float = 0.25) -> T:
    """Repeats `call` while it raises TryAgain, and raises the last one."""
    failures = 0
    while True:
        try:
            return await call()
        except TryAgain as failure:
            failures += 1
            if failures > retries or (failure.after or 0) > LONGEST_WAIT:
                raise
            await asyncio.sleep(max(failure.after or 0, backoff(failures, first_wait)))
