"""How a call to a target or a judge fails.

When and how long to wait before trying again, whichever HTTP client made the call.
"""

import asyncio
import math
import random
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import TypeVar

from evals_server.core import limits
from evals_server.core.errors import Unavailable
from evals_server.core.secrets import redact
from evals_server.core.text import one_line, well_formed

_QUOTED_CHARS = 500
_SEARCHED_CHARS = 64_000


class CallFailed(Exception):
    """`status` is the HTTP status, if one came. `after` is the wait in seconds that the server asked for."""

    def __init__(
        self, message: str, *, status: int = 0, transient: bool = False, after: float | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.transient = transient
        self.after = after


class TimedOut(CallFailed):
    def __init__(self, seconds: float) -> None:
        super().__init__(f"no whole reply within the timeout of {seconds:g} s", transient=True)


class TooLarge(CallFailed):
    def __init__(self) -> None:
        super().__init__(f"the reply is larger than {limits.REPLY_BYTES // limits.MB} MB")


def is_transient(status: int) -> bool:
    return status in (408, 429) or (status >= 500 and status != 501)


def excerpt(reply: str | bytes) -> str:
    """The start of what a server sent, fit for an error message."""
    start = reply[:_SEARCHED_CHARS]
    text = start.decode(errors="replace") if isinstance(start, bytes) else well_formed(start)
    return one_line(redact(text), _QUOTED_CHARS) or "(empty)"


T = TypeVar("T")

LONGEST_WAIT = 60.0
"""Seconds. A server that asks for more has in effect refused."""


class TryAgain(Unavailable):
    """A failure that may pass. `after` is the wait in seconds that the server asked for."""

    def __init__(self, message: str, after: float | None = None) -> None:
        super().__init__(message)
        self.after = after


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The wait in seconds that a reply asks for. `headers` must ignore case."""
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
    """Doubles with each failure, with jitter so that callers do not return together."""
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
