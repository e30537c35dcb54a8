"""Hands newly committed events to this process's watchers, which then need not ask the database.

Reads a job's event log, and the results in it.

Writes a running job's events, and with them its results, in small batches.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

from evals_api.v1.events_pb2 import Event
from evals_api.v1.rows_pb2 import RowResult
from evals_server.core.limits import KB, MB, PAGE_BYTES
from evals_server.core.wire import Subject
from evals_server.store.database import Database, Tx, Where
from evals_server.store.jobs import Job

_BACKLOG_BYTES = 4 * MB


class Feed:
    """One watcher's inbox. What does not fit is dropped, and the watcher reads it from the log."""

    def __init__(self) -> None:
        self._batches: list[tuple[int, list[bytes]]] = []
        self._bytes = 0
        self._news = asyncio.Event()
        self.behind = False
        """The log may hold events that this feed will not give."""

    def offer(self, first: int, payloads: list[bytes], size: int) -> None:
        if payloads and self._bytes < _BACKLOG_BYTES:
            self._batches.append((first, payloads))
            self._bytes += size
        else:
            self.behind = True
        self._news.set()

    def take(self, after: int) -> list[bytes]:
        """The events that follow number `after` without a gap."""
        found: list[bytes] = []
        for first, payloads in self._batches:
            if (skip := after + len(found) + 1 - first) < 0:
                self.behind = True
                break
            found += payloads[skip:]
        self._batches, self._bytes = [], 0
        self._news.clear()
        return found

    async def wait(self, seconds: float) -> None:
        """Returns when there is news. If none comes, another process may have written some."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._news.wait()
                return
        self.behind = True


class Feeds:
    def __init__(self) -> None:
        self._by_job: defaultdict[str, set[Feed]] = defaultdict(set)
        self.watchers = 0

    @contextmanager
    def subscribe(self, job_id: str) -> Iterator[Feed]:
        feed = Feed()
        self._by_job[job_id].add(feed)
        self.watchers += 1
        try:
            yield feed
        finally:
            self.watchers -= 1
            self._by_job[job_id].discard(feed)
            if not self._by_job[job_id]:
                del self._by_job[job_id]

    def publish(self, job_id: str, first: int, payloads: list[bytes]) -> None:
        size = sum(map(len, payloads))
        for feed in self._by_job.get(job_id, ()):
            feed.offer(first, payloads, size)

    def nudge(self, job_id: str) -> None:
        """Sends the job's watchers to the log."""
        self.publish(job_id, 0, [])


_PAGE_ROWS = 1000
_WATCHER_PAGE_BYTES = 64 * KB
"""A watcher that stops reading keeps its page in memory, and there may be a thousand of them."""


def _page(tx: Tx, where: Where, order: str, limit: int, most_bytes: int = PAGE_BYTES) -> list[bytes]:
    """Up to `limit` payloads, and none after the one that passes `most_bytes`."""
    query = f"FROM events {where.sql} ORDER BY {order} LIMIT ?"
    total = fitting = 0
    for (size,) in tx.all(f"SELECT length(payload) {query}", *where.params, limit):
        if total > most_bytes:
            break
        total, fitting = total + size, fitting + 1
    return (
        [payload for (payload,) in tx.all(f"SELECT payload {query}", *where.params, fitting)]
        if fitting
        else []
    )


def _results(payloads: Iterable[bytes]) -> list[RowResult]:
    return [Event.FromString(payload).row.result for payload in payloads]


async def after(db: Database, job: int, sequence: int) -> list[bytes]:
    """The next serialised events."""
    where = Where().add("job = ? AND sequence > ?", job, sequence)
    return await db.read(lambda tx: _page(tx, where, "sequence", 250, _WATCHER_PAGE_BYTES), patience=60)


async def result_page(
    db: Database, job: int, role: int, after: Sequence[int] | None, limit: int, round: int = 0
) -> list[RowResult]:
    """Results that follow the (position, round) `after`, in that order."""
    where = Where().add("job = ? AND role = ?", job, role).equal("round", round)
    if after:
        where.add("(position, round) > (?, ?)", after[0], after[-1])
    return _results(await db.read(lambda tx: _page(tx, where, "position, round", limit), patience=30))


async def results(db: Database, job: int, role: int, round: int = 0) -> AsyncIterator[RowResult]:
    """All results of one side, or those of one round."""
    cursor = None
    while page := await result_page(db, job, role, cursor, _PAGE_ROWS, round):
        cursor = (page[-1].position, page[-1].round)
        for result in page:
            yield result


async def pick(db: Database, wanted: Sequence[tuple[int, int, int, int]]) -> list[RowResult]:
    """The results at these (job, role, position, round)."""
    sql = "SELECT payload FROM events WHERE job = ? AND role = ? AND position = ? AND round = ?"
    return _results(await db.read(lambda tx: [tx.all(sql, *key)[0][0] for key in wanted], patience=30))


_PAUSE = 0.025
"""Seconds between batches while rows keep coming."""
_UNSAVED_EVENTS = 500
_UNSAVED_BYTES = 8 * MB


class Superseded(Exception):
    """The job was cancelled, or another worker has it now."""


class Journal:
    def __init__(self, db: Database, feeds: Feeds, job: Job, current: Callable[[], Subject]) -> None:
        """`current` gives the subject as of the last event added; it is saved with each batch."""
        self._db, self._feeds, self._job, self._current = db, feeds, job, current
        self._sequence = job.last_sequence
        self._rows: list[tuple[object, ...]] = []
        self._payloads: list[bytes] = []
        self._bytes = 0
        self._waiting = asyncio.Event()
        self._saving = asyncio.Lock()

    async def add(self, event: Event) -> None:
        """Numbers the event. Returns at once, unless the database has fallen behind."""
        self._sequence += 1
        event.sequence = self._sequence
        payload = event.SerializeToString()
        if event.HasField("row"):
            row = event.row
            result = row.result
            self._rows.append(
                (self._job.seq, self._sequence, row.role, result.position, result.round, payload)
            )
        else:
            self._rows.append((self._job.seq, self._sequence, None, None, None, payload))
        self._payloads.append(payload)
        self._bytes += len(payload)
        self._waiting.set()
        if self._full():
            async with self._saving:
                if self._full():
                    await self._save()

    async def flush(self) -> None:
        async with self._saving:
            await self._save()

    async def keep_flushing(self) -> None:
        while True:
            await self._waiting.wait()
            await self.flush()
            await asyncio.sleep(_PAUSE)

    def _full(self) -> bool:
        return len(self._rows) >= _UNSAVED_EVENTS or self._bytes >= _UNSAVED_BYTES

    async def _save(self) -> None:
        if not self._rows:
            return
        job, rows, payloads, last = self._job, self._rows, self._payloads, self._sequence
        self._rows, self._payloads, self._bytes = [], [], 0
        self._waiting.clear()
        snapshot = self._current().SerializeToString()

        def write(tx: Tx) -> None:
            sql = (
                "UPDATE jobs SET last_sequence = ?, snapshot = ?, alive_at = ? WHERE seq = ? AND attempt = ?"
            )
            if not tx.execute(sql, last, snapshot, time.time(), job.seq, job.attempt):
                raise Superseded
            # A commit whose acknowledgement was lost is simply repeated.
            columns = "job, sequence, role, position, round, payload"
            tx.insert("events", columns, rows, "ON CONFLICT (job, sequence) DO NOTHING")

        await self._db.write(write, patience=job.deadline_at - time.time())
        self._feeds.publish(job.id, last - len(payloads) + 1, payloads)
