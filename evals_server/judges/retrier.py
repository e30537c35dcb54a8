"""Retries calls to a judge, and stops calling one that is down so that a run ends in seconds."""

import asyncio
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import TypeVar

from evals_api.v1.rows_pb2 import ModelUsage
from evals_server.http.failures import LONGEST_WAIT, CallFailed, TimedOut, backoff
from evals_server.http.pool import Limiter
from evals_server.judges.base import before_judge_call

T = TypeVar("T")

DOUBTFUL_AFTER = 8
"""After this many calls in a row have been given up, further calls are not retried."""
DOWN_AFTER = 20
"""After this many calls in a row have been given up, none is sent for PAUSE seconds."""
PATIENCE = 60.0
"""Calls also pause after this many seconds of only failures, unless they are waiting for a quota."""
PAUSE = 15.0

_FEWEST_FAILURES = 5
# These are about one prompt, such as its length, and show that the judge is there.
_ABOUT_THE_PROMPT = (400, 413, 422)

RETRIES = 3
TIMEOUT_RETRIES = 1


class JudgeRetrier:
    """The concurrency limit, retries and circuit breaker for judge calls.

    `calls` limits the calls under way, including those that wait to retry, so that one outage does not use
    up the retries of every row. `origin` limits the requests in flight to the judge's server.
    """

    def __init__(self, calls: Limiter, origin: Limiter, *, background: bool) -> None:
        self._calls = calls
        self._origin = origin
        self._background = background
        self._breaker = _CircuitBreaker()

    async def send(self, request: Callable[[], Awaitable[T]], usage: ModelUsage) -> T:
        """Make the request, with retries, and count each try in `usage`. Raises CallFailed."""
        await self._calls.acquire(background=self._background)
        try:
            return await self._retry(request, usage)
        except CallFailed:
            self._breaker.gave_up()
            raise
        finally:
            self._calls.release()

    async def _retry(self, request: Callable[[], Awaitable[T]], usage: ModelUsage) -> T:
        failures = 0
        while True:
            try:
                return await self._origin.run(lambda: self._attempt(request, usage))
            except CallFailed as failure:
                failures += 1
                if (wait := self._wait(failure, failures)) is None:
                    raise
            await asyncio.sleep(wait)

    def _wait(self, failure: CallFailed, failures: int) -> float | None:
        """Return the seconds until the next try, or None to give up."""
        allowed = TIMEOUT_RETRIES if isinstance(failure, TimedOut) else RETRIES
        # The limiter has already waited out a 429 for as long as that is of use.
        if not failure.transient or failure.status == 429:
            return None
        if failures > allowed or (failure.after or 0) > LONGEST_WAIT:
            return None
        return max(failure.after or 0, backoff(failures))

    async def _attempt(self, request: Callable[[], Awaitable[T]], usage: ModelUsage) -> T:
        self._breaker.check()
        before_judge_call.get()()
        usage.calls += 1
        started = monotonic()
        try:
            result = await request()
        except CallFailed as failure:
            failure.transient &= self._breaker.failed(failure, started)
            raise
        self._breaker.answered()
        return result


class _CircuitBreaker:
    """Counts a judge's failures during one job, and refuses calls for a while once it seems to be down."""

    def __init__(self) -> None:
        self._given_up = 0
        self._failures = 0
        self._failing_since = 0.0
        self._paused_until = 0.0
        self._last_failure = ""

    def check(self) -> None:
        if monotonic() < self._paused_until:
            raise CallFailed(f"it keeps failing, so it was not asked. The last failure: {self._last_failure}")

    def answered(self) -> None:
        self._given_up = self._failures = 0
        self._paused_until = 0.0

    def failed(self, failure: CallFailed, started: float) -> bool:
        """Record the failure of a request that began at `started`, and return whether to try again."""
        if failure.status in _ABOUT_THE_PROMPT:
            self.answered()
            return False
        if not self._failures:
            self._failing_since = started
        self._failures += 1
        self._last_failure = str(failure)
        exhausted = self._failures >= _FEWEST_FAILURES and monotonic() - self._failing_since >= PATIENCE
        if (exhausted and failure.status != 429) or self._given_up >= DOWN_AFTER:
            self._paused_until = monotonic() + PAUSE
            return False
        return self._given_up < DOUBTFUL_AFTER

    def gave_up(self) -> None:
        self._given_up += bool(self._failures)
