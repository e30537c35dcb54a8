"""The DBOS queues, which decide the replica that does each piece of work. Only names and ids pass through."""

import asyncio
import logging
import secrets
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

from dbos import DBOS, DBOSConfig, DBOSPortableJSONSerializer, SetEnqueueOptions, SetWorkflowID
from sqlalchemy import URL, create_engine
from sqlalchemy.exc import DBAPIError

from evals_server.core.errors import Unavailable
from evals_server.core.secrets import redact
from evals_server.core.text import one_line
from evals_server.store.database import Database
from evals_server.store.sqlite import Sqlite

_CONNECTIONS = 4


@contextmanager
def system_database(db: Database) -> Iterator[DBOSConfig]:
    """Yields the part of DBOS's configuration that names its database."""
    if isinstance(db, Sqlite):
        # A file of its own, so that the queue's polling never holds up the results.
        url = URL.create("sqlite", database=str(db.path.with_suffix(".queue.db")))
        yield {"system_database_url": url.render_as_string(), "sys_db_pool_size": _CONNECTIONS}
        return

    from evals_server.store.postgres import Postgres

    assert isinstance(db, Postgres)

    # DBOS would retry a driver's error for ever, on threads that keep the process from ending. Ours is
    # DatabaseAway, which it passes on, and the sweep makes up for whatever it then leaves undone.
    def connect() -> Any:
        connection = db.connect()
        connection.autocommit = False
        return connection

    engine = create_engine(
        "postgresql+psycopg://", creator=connect, pool_size=_CONNECTIONS, max_overflow=0, pool_pre_ping=True
    )
    try:
        yield {"system_database_engine": engine}
    finally:
        engine.dispose()


T = TypeVar("T")
Work = Callable[[str], Coroutine[Any, Any, None]]

# DBOS runs only work of its own application version. Ours takes nothing but an id, so the version never
# has to change, and an upgrade strands nothing.
_APPLICATION_VERSION = "1"
_FINISHED = ["SUCCESS", "ERROR", "CANCELLED", "MAX_RECOVERY_ATTEMPTS_EXCEEDED"]
_FREED_SECONDS = 0.03
"""A place is free only once DBOS has stored that its work ended. If that takes longer, a poll fills it."""


@dataclass(frozen=True, slots=True)
class Worker:
    work: Work
    at_once: int
    """On each replica."""


class Queues:
    """DBOS blocks, so every call to it is made on a thread. The work itself runs on our event loop."""

    def __init__(self, workers: Mapping[str, Worker]) -> None:
        self._workers = workers
        self._loop = asyncio.get_running_loop()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._closed = False
        # Not the loop's own threads, which a burst of new jobs would take from the running ones.
        self._threads = ThreadPoolExecutor(2, "queues")

        @DBOS.workflow(name="work")
        def workflow(queue: str, argument: str) -> None:
            asyncio.run_coroutine_threadsafe(self._work(queue, argument), self._loop).result()

        self._workflow = workflow

    async def put(self, queue: str, ticket: str, argument: str, *, urgent: bool = False) -> None:
        """Does nothing if this ticket was queued before, by any replica."""

        def enqueue() -> None:
            with SetWorkflowID(ticket), SetEnqueueOptions(priority=1 if urgent else 2):
                DBOS.enqueue_workflow(queue, self._workflow, queue, argument)
            DBOS.wake_queue(queue)

        await self._call(enqueue)

    async def waiting(self, tickets: Sequence[str], grace: float) -> set[str]:
        """The tickets that are queued, or were handed out in the last `grace` seconds. Others are voided."""

        def sort_out() -> set[str]:
            found = DBOS.list_workflows(workflow_ids=list(tickets), load_input=False, load_output=False)
            recent = (time.time() - grace) * 1000
            kept = {w.workflow_id for w in found if w.status == "ENQUEUED" or (w.dequeued_at or 0) > recent}
            if lost := [w.workflow_id for w in found if w.workflow_id not in kept]:
                DBOS.delete_workflows(lost)
            return kept

        return await self._call(sort_out) if tickets else set()

    async def tidy(self) -> None:
        """Drops old tickets. The store has the record of what was done."""

        def drop(age: timedelta, statuses: list[str]) -> None:
            before = (datetime.now(UTC) - age).isoformat()
            while old := DBOS.list_workflows(status=statuses, end_time=before, limit=500, load_input=False):
                DBOS.delete_workflows([workflow.workflow_id for workflow in old])

        await self._call(lambda: drop(timedelta(hours=2), _FINISHED))
        await self._call(lambda: drop(timedelta(days=7), ["PENDING"]))

    async def _call(self, blocking: Callable[[], T]) -> T:
        try:
            return await self._loop.run_in_executor(self._threads, blocking)
        except DBAPIError as error:
            raise Unavailable(
                f"The queue's tables cannot be used: {one_line(redact(str(error.orig)), 300)}. If that "
                "lasts: on Postgres, make the user the database's owner; on SQLite, delete evals.queue.db."
            ) from error

    async def _work(self, queue: str, argument: str) -> None:
        task = asyncio.current_task()
        if task is None or self._closed:
            return
        self._tasks.add(task)
        try:
            with suppress(asyncio.CancelledError):
                await self._workers[queue].work(argument)
        finally:
            self._tasks.discard(task)
            self._loop.call_later(_FREED_SECONDS, self._look_for_work, queue)

    def _look_for_work(self, queue: str) -> None:
        if not self._closed:
            DBOS.wake_queue(queue)

    def _launch(self, database: DBOSConfig) -> None:
        # With a handler in place DBOS adds none, and its records reach the server's own log.
        logging.getLogger("dbos").handlers = [logging.NullHandler()]
        config: DBOSConfig = {
            **database,
            "name": "evals",
            "application_version": _APPLICATION_VERSION,
            "executor_id": secrets.token_hex(8),
            "serializer": DBOSPortableJSONSerializer(),
            "use_listen_notify": False,
            "log_level": "ERROR",
        }
        DBOS(config=config)
        DBOS.launch()
        for name, worker in self._workers.items():
            DBOS.register_queue(name, worker_concurrency=worker.at_once, polling_interval_sec=0.5)

    async def _close(self) -> None:
        self._closed = True
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await asyncio.to_thread(self._threads.shutdown, cancel_futures=True)
        await asyncio.to_thread(DBOS.destroy, destroy_registry=True)


@asynccontextmanager
async def open_queues(db: Database, workers: Mapping[str, Worker]) -> AsyncIterator[Queues]:
    """On the way out, work under way is stopped."""
    queues = Queues(workers)
    with system_database(db) as database:
        try:
            await queues._call(lambda: queues._launch(database))
            yield queues
        finally:
            await queues._close()
