"""A job's event log: writes it in small batches, reads it back, and hands new events to watchers."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from evals_api.v1.events_pb2 import Event
from evals_server.core.limits import KB, MB
from evals_server.core.wire import Subject
from evals_server.store import answers
from evals_server.store.database import Database, Tx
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
        """Return the events that follow number `after` without a gap."""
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
        """Wait for news. If none comes, another process may have written some."""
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
        """Send the job's watchers to the log."""
        self.publish(job_id, 0, [])


_WATCHER_PAGE_EVENTS = 250
_WATCHER_PAGE_BYTES = 64 * KB
"""A watcher that stops reading keeps its page in memory, and there may be a thousand of them."""


async def after(db: Database, job: int, sequence: int) -> list[bytes]:
    """Return the serialised events that follow number `sequence`, or the first page of them."""
    tail = "WHERE job = ? AND sequence > ? ORDER BY sequence LIMIT ?"
    # An answer's event is stored once, with the answer.
    sql = f"""SELECT * FROM (SELECT sequence, {{0}} FROM events {tail}) AS others
        UNION ALL SELECT * FROM (SELECT sequence, {{0}} FROM answers {tail}) AS answered ORDER BY 1 LIMIT ?"""

    def select(tx: Tx, column: str, limit: int) -> list[Any]:
        return [value for _, value in tx.all(sql.format(column), *(job, sequence, limit) * 2, limit)]

    def read(tx: Tx) -> list[bytes]:
        sizes = select(tx, "length(payload)", _WATCHER_PAGE_EVENTS)
        return select(tx, "payload", answers.page_size(sizes, _WATCHER_PAGE_BYTES)) if sizes else []

    return await db.read(read, patience=60)


_PAUSE = 0.025
"""Seconds between batches while rows keep coming."""
_UNSAVED_EVENTS = 500
_UNSAVED_BYTES = 8 * MB


class Superseded(Exception):
    """The job was cancelled, or another worker has it now."""


@dataclass(slots=True)
class _Batch:
    events: list[tuple[object, ...]] = field(default_factory=list)
    answers: list[tuple[object, ...]] = field(default_factory=list)
    streamed: list[bytes] = field(default_factory=list)
    replaced: list[tuple[int, ...]] = field(default_factory=list)
    discarded: list[tuple[int, ...]] = field(default_factory=list)
    size: int = 0

    def is_full(self) -> bool:
        return len(self.answers) >= _UNSAVED_EVENTS or self.size >= _UNSAVED_BYTES


class Journal:
    """Writes a running job's events and answers. Each batch is fenced by the job's attempt."""

    def __init__(self, db: Database, feeds: Feeds, job: Job, current: Callable[[], Subject]) -> None:
        """`current` gives the job's `Evaluation` or `Run` as it stands, which is saved with each batch."""
        self._db, self._feeds, self._job, self._current = db, feeds, job, current
        self._sequence = job.last_sequence
        self._batch = _Batch()
        self._waiting = asyncio.Event()
        self._saving = asyncio.Lock()

    async def add(self, event: Event) -> None:
        """Number the event. This returns at once, unless the database has fallen behind."""
        payload = self._number(event)
        self._batch.events.append((self._job.seq, self._sequence, payload))
        await self._added(payload)

    async def add_answer(self, event: Event, *, streamed: bool, replaces: bool) -> None:
        """Store the answer in a row's event. It `replaces` any earlier one to that row in that round."""
        payload = self._number(event) if streamed else event.SerializeToString()
        side, result = event.row.role, event.row.result
        position, round, attempt = result.position, result.round, result.attempt
        sequence = self._sequence if streamed else None
        self._batch.answers.append(
            (self._job.seq, side, result.row_id, attempt, position, round, int(round > 0), sequence, payload)
        )
        if replaces:
            self._batch.replaced.append((side, round, position, attempt))
        await self._added(payload)

    def discard(self, side: int, rounds: Sequence[int]) -> None:
        """Stop counting a side's rounds. Call this between steps, when all their answers are saved."""
        self._batch.discarded += [(side, round) for round in rounds]

    def _number(self, event: Event) -> bytes:
        event.sequence = self._sequence = self._sequence + 1
        self._batch.streamed.append(payload := event.SerializeToString())
        return payload

    async def _added(self, payload: bytes) -> None:
        self._batch.size += len(payload)
        self._waiting.set()
        if self._batch.is_full():
            async with self._saving:
                if self._batch.is_full():
                    await self._save()

    async def flush(self) -> None:
        async with self._saving:
            await self._save()

    async def keep_flushing(self) -> None:
        while True:
            await self._waiting.wait()
            await self.flush()
            await asyncio.sleep(_PAUSE)

    async def _save(self) -> None:
        job, batch, last = self._job, self._batch, self._sequence
        if not (batch.size or batch.discarded):
            return
        self._batch = _Batch()
        self._waiting.clear()
        snapshot = self._current().SerializeToString()

        def write(tx: Tx) -> None:
            sql = (
                "UPDATE jobs SET last_sequence = ?, snapshot = ?, alive_at = ? WHERE seq = ? AND attempt = ?"
            )
            if not tx.execute(sql, last, snapshot, time.time(), job.seq, job.attempt):
                raise Superseded
            uncount = "UPDATE answers SET counts = 0 WHERE job = ? AND side = ? AND round = ? AND counts = 1"
            for key in batch.discarded:
                tx.execute(uncount, job.seq, *key)
            # A commit whose acknowledgement was lost is simply repeated.
            tx.insert("events", "job, sequence, payload", batch.events, "ON CONFLICT DO NOTHING")
            tx.insert("answers", answers.COLUMNS, batch.answers, "ON CONFLICT DO NOTHING")
            for key in batch.replaced:
                tx.execute(f"{uncount} AND position = ? AND attempt < ?", job.seq, *key)

        await self._db.write(write, patience=job.deadline_at - time.time())
        if batch.streamed:
            self._feeds.publish(job.id, last - len(batch.streamed) + 1, batch.streamed)
