"""Notices that a judge is down, so that a whole run ends in seconds instead of retrying row by row.

The way that each request takes to a judge: its turn, its retries, and giving up.
"""

import asyncio
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import TypeVar

from evals_api.v1.rows_pb2 import ModelUsage
from evals_server.http.failures import LONGEST_WAIT, CallFailed, TimedOut, backoff
from evals_server.http.pool import Limiter

DOUBTFUL_AFTER = 8
"""Calls given up in a row, after which a call gets one try."""
DOWN_AFTER = 20
"""Calls given up in a row, after which none is sent for a while."""
PATIENCE = 60.0
"""Seconds of nothing but failures that mean the same. A quota per minute has been renewed by then."""
PAUSE = 15.0

_FEWEST_FAILURES = 5
# These are about one prompt, such as its length, and show that the judge is there.
_ABOUT_THE_PROMPT = (400, 413, 422)


class Health:
    """Of one run's view of a judge: the next run starts with a clean slate."""

    def __init__(self) -> None:
        self.has_answered = False
        self._given_up = 0
        self._failures = 0
        self._failing_since = 0.0
        self._paused_until = 0.0
        self._last_failure = ""

    def check(self) -> None:
        if monotonic() < self._paused_until:
            raise CallFailed(f"it keeps failing, so it was not asked. The last failure: {self._last_failure}")

    def answered(self) -> None:
        self.has_answered = True
        self._given_up = self._failures = 0
        self._paused_until = 0.0

    def failed(self, failure: CallFailed, started: float) -> bool:
        """Records a request that began at `started`, and returns whether another try is worth making."""
        if failure.status in _ABOUT_THE_PROMPT:
            self.answered()
            return False
        if not self._failures:
            self._failing_since = started
        self._failures += 1
        self._last_failure = str(failure)
        exhausted = self._failures >= _FEWEST_FAILURES and monotonic() - self._failing_since >= PATIENCE
        if exhausted or self._given_up >= DOWN_AFTER:
            self._paused_until = monotonic() + PAUSE
            return False
        return self._given_up < DOUBTFUL_AFTER

    def gave_up(self) -> None:
        self._given_up += bool(self._failures)


T = TypeVar("T")

RETRIES = 3
TIMEOUT_RETRIES = 1
_QUOTA_WAIT = 12.0
"""Seconds. With its doublings and the limiter's own waits, it outlasts a minute."""


class Line:
    """`turns` bounds the calls under way, waits included. `origin` bounds the requests in flight.

    A call keeps its turn while it waits. Otherwise every row of a run would spend its retries on one outage.
    """

    def __init__(self, turns: Limiter, origin: Limiter, *, background: bool) -> None:
        self._turns = turns
        self._origin = origin
        self._background = background
        self._health = Health()

    async def send(self, request: Callable[[], Awaitable[T]], usage: ModelUsage) -> T:
        """Raises CallFailed."""
        await self._turns.acquire(background=self._background)
        try:
            return await self._persist(request, usage)
        except CallFailed:
            self._health.gave_up()
            raise
        finally:
            self._turns.release()

    async def _persist(self, request: Callable[[], Awaitable[T]], usage: ModelUsage) -> T:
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
        """Seconds until the next try, or None to give up."""
        allowed = TIMEOUT_RETRIES if isinstance(failure, TimedOut) else RETRIES
        if not failure.transient or failures > allowed or (failure.after or 0) > LONGEST_WAIT:
            return None
        if failure.status != 429:
            return max(failure.after or 0, backoff(failures))
        # The limiter has retried it for seconds. A judge that answered before has spent this minute's quota.
        return max(failure.after or 0, backoff(failures, _QUOTA_WAIT)) if self._health.has_answered else None

    async def _attempt(self, request: Callable[[], Awaitable[T]], usage: ModelUsage) -> T:
        self._health.check()
        usage.calls += 1
        started = monotonic()
        try:
            result = await request()
        except CallFailed as failure:
            failure.transient &= self._health.failed(failure, started)
            raise
        self._health.answered()
        return result
