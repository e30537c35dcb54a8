"""The connections that calls to targets and judges share, and the limits on calls in flight."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar, cast

from evals_server.http.failures import CallFailed, Throttled, backoff

if TYPE_CHECKING:
    from aiohttp import ClientSession

T = TypeVar("T")
THROTTLE_RETRIES = 5
_SHORTEST_STREAK = 4
_QUOTA_SECONDS = 75.0
"""How long a call waits for a quota that lets no refused call through. One per minute has renewed by then."""
_PROBE_SECONDS = 4.0
"""The longest pause between two tries during that wait. With jitter, the mean is three quarters of it."""


class Pool:
    """Holds the sessions and limiters of one event loop, so that concurrent jobs share them."""

    def __init__(self) -> None:
        self._sessions: dict[bool, ClientSession] = {}
        self._limiters: dict[str, Limiter] = {}
        self._shared: dict[type, object] = {}

    def session(self, *, fresh: bool = False) -> ClientSession:
        """Return the shared aiohttp session. A `fresh` one opens a new connection for each request."""
        if fresh not in self._sessions:
            from evals_server.http.endpoint import new_session

            self._sessions[fresh] = new_session(keep_alive=not fresh)
        return self._sessions[fresh]

    @contextmanager
    def limiter(self, name: str, limit: int) -> Iterator[Limiter]:
        """Yield the limiter of this name, which allows at most `limit` calls until the block ends."""
        limiter = self._limiters.setdefault(name, Limiter())
        limiter.add_limit(limit)
        try:
            yield limiter
        finally:
            limiter.remove_limit(limit)
            if not limiter.held:
                del self._limiters[name]

    def shared(self, kind: type[T]) -> T:
        """Return this pool's one instance of `kind`, creating it on first use."""
        if kind not in self._shared:
            self._shared[kind] = kind()
        return cast(T, self._shared[kind])

    async def aclose(self) -> None:
        while self._sessions:
            await self._sessions.popitem()[1].close()


def _is_worth_a_wait(failure: CallFailed) -> bool:
    return failure.status == 429 and failure.transient and (failure.after or 0) <= _QUOTA_SECONDS


class Limiter:
    """Bounds the calls in flight to one service, and finds how many it takes when it answers 429.

    The lowest of its users' limits applies. Slots are given in order of arrival, with background work last.
    """

    def __init__(self) -> None:
        self._limits: list[int] = []
        self._limit = 1
        self._window: int | None = None
        """A lower limit, while backing off."""
        self._active = 0
        self._queue: deque[asyncio.Future[None]] = deque()
        self._background: deque[asyncio.Future[None]] = deque()
        self._streak = 0
        self._step = 1
        self._struggling = 0
        """Calls that were refused twice or more and are still trying."""
        self._has_answered = False
        self._out_of_quota = False
        """A wait for the quota was in vain, so no call waits for it again until one has been answered."""
        self._first_in_line = asyncio.Lock()
        self._waited = 0.0
        """Seconds spent waiting for the quota so far. It is the clock that `_renewed_at` is read from."""
        self._renewed_at = 0.0

    @property
    def capacity(self) -> int:
        return self._limit if self._window is None else min(self._limit, self._window)

    @property
    def held(self) -> bool:
        return bool(self._limits)

    def add_limit(self, limit: int) -> None:
        self._limits.append(limit)
        self._limit = min(self._limits)

    def remove_limit(self, limit: int) -> None:
        self._limits.remove(limit)
        self._limit = min(self._limits, default=limit)
        self._admit()

    async def acquire(self, *, background: bool = False) -> None:
        if self._has_room(background):
            self._active += 1
            return
        turn = asyncio.get_running_loop().create_future()
        (self._background if background else self._queue).append(turn)
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self.release()
            raise

    def release(self) -> None:
        self._active -= 1
        self._admit()

    async def run(self, call: Callable[[], Awaitable[T]]) -> T:
        """Makes the call in a slot, and again after a 429. The slot is free during the wait."""
        refusals = 0
        try:
            while True:
                try:
                    return await self._attempt(call, again=refusals > 0)
                except CallFailed as failure:
                    if not _is_worth_a_wait(failure):
                        raise
                    if refusals == THROTTLE_RETRIES:
                        return await self._outlast_quota(call, failure)
                    refusals += 1
                    self._struggling += refusals == 2
                    await asyncio.sleep(max(failure.after or 0, backoff(refusals)))
        finally:
            self._struggling -= refusals >= 2

    async def _attempt(self, call: Callable[[], Awaitable[T]], *, again: bool) -> T:
        await self.acquire()
        try:
            result = await call()
        except CallFailed as failure:
            if failure.status == 429 and failure.transient:
                self._narrow()
            raise
        else:
            self._has_answered, self._out_of_quota = True, False
            if again:
                self._renewed_at = self._waited
            if self._window is not None:
                self._widen(self._window)
            return result
        finally:
            self.release()

    async def _outlast_quota(self, call: Callable[[], Awaitable[T]], refusal: CallFailed) -> T:
        """Waits for a quota to renew. Refused calls line up, and only the first keeps asking."""
        has_a_quota = self._has_answered or (isinstance(refusal, Throttled) and refusal.names_a_limit)
        if not has_a_quota or self._out_of_quota:
            raise refusal
        joined_at = self._waited
        async with self._first_in_line:
            while True:
                try:
                    return await self._attempt(call, again=True)
                except CallFailed as failure:
                    if not _is_worth_a_wait(failure):
                        raise
                    if self._waited - max(joined_at, self._renewed_at) >= _QUOTA_SECONDS:
                        self._out_of_quota = True
                        raise
                    self._waited += max(failure.after or 0, _PROBE_SECONDS * 0.75)
                    await asyncio.sleep(max(failure.after or 0, backoff(1, _PROBE_SECONDS)))

    def _narrow(self) -> None:
        # Refusals come back first, so the calls that stay in flight are those that the service took.
        self._window = max(1, min(self.capacity, self._active - 1))
        self._streak, self._step = 0, 1

    def _widen(self, window: int) -> None:
        self._streak += 1
        # Trying for more causes refusals, which must not use up the retries of one unlucky call.
        if self._streak >= max(window, _SHORTEST_STREAK) and not self._struggling:
            self._window = window + self._step if window + self._step < self._limit else None
            self._streak, self._step = 0, self._step * 2

    def _has_room(self, background: bool) -> bool:
        # Background work leaves half of the slots free, so that a gate starts at once.
        return self._active < (max(1, self.capacity // 2) if background else self.capacity)

    def _admit(self) -> None:
        for queue in (self._queue, self._background):
            while queue and self._has_room(queue is self._background):
                turn = queue.popleft()
                if not turn.done():
                    self._active += 1
                    turn.set_result(None)
