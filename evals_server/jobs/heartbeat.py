"""Renews the lease on each job that this process is working on."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from evals_server.core.errors import Unavailable
from evals_server.store.database import Database
from evals_server.store.jobs import Job, keep_alive

_PULSE = 1.0


class Heartbeat:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._held: dict[tuple[str, int], tuple[Job, asyncio.Timeout]] = {}
        self._pulse: asyncio.Task[None] | None = None

    @asynccontextmanager
    async def keep(self, job: Job) -> AsyncIterator[None]:
        """Renew the job's lease every second. Raise TimeoutError at its deadline, or if the lease is lost."""
        async with asyncio.timeout(job.deadline_at - time.time()) as scope:
            self._held[job.id, job.attempt] = (job, scope)
            self._pulse = self._pulse or asyncio.create_task(self._keep_alive())
            try:
                yield
            finally:
                del self._held[job.id, job.attempt]
                if not self._held and self._pulse:
                    self._pulse.cancel()
                    self._pulse = None

    def jobs(self) -> list[Job]:
        return [job for job, _ in self._held.values()]

    def has(self, job_id: str) -> bool:
        return any(held_id == job_id for held_id, _ in self._held)

    def stop(self, job_id: str) -> None:
        self._stop({key for key in self._held if key[0] == job_id})

    def _stop(self, keys: set[tuple[str, int]]) -> None:
        for key in keys & self._held.keys():
            if not (scope := self._held[key][1]).expired():
                scope.reschedule(0)

    async def _keep_alive(self) -> None:
        while True:
            await asyncio.sleep(_PULSE)
            held = dict(self._held)
            with suppress(Unavailable):
                self._stop(held.keys() - await keep_alive(self._db, [job for job, _ in held.values()]))
