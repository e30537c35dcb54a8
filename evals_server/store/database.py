"""Transactions in plain SQL that run on threads and work alike on SQLite and Postgres."""

import asyncio
import re
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from itertools import chain
from typing import Any, TypeVar

from evals_server.core.errors import Unavailable
from evals_server.core.limits import KB

T = TypeVar("T")

_ROWS_PER_INSERT = 1000
_TRIAL_BYTES = 256 * KB


class DatabaseAway(Unavailable):
    """The database is down, restarting or locked. The transaction may or may not have been committed."""


class Tx:
    """One transaction. Parameters are written as `?`."""

    def __init__(self, execute: Callable[[str, Sequence[object]], Any]) -> None:
        self._execute = execute

    def execute(self, sql: str, *params: object) -> int:
        """Return the number of rows changed."""
        return int(self._execute(sql, params).rowcount)

    def all(self, sql: str, *params: object) -> list[tuple[Any, ...]]:
        return list(self._execute(sql, params).fetchall())

    def one(self, sql: str, *params: object) -> tuple[Any, ...] | None:
        return next(iter(self.all(sql, *params)), None)

    def insert(self, table: str, columns: str, rows: Sequence[tuple[object, ...]], suffix: str = "") -> None:
        # One statement for many rows: executemany would queue for the interpreter's lock after each.
        for start in range(0, len(rows), _ROWS_PER_INSERT):
            part = rows[start : start + _ROWS_PER_INSERT]
            values = ",".join([f"({marks(part[0])})"] * len(part))
            self._execute(f"INSERT INTO {table} ({columns}) VALUES {values} {suffix}", list(chain(*part)))


def marks(values: Sequence[object]) -> str:
    return ",".join("?" * len(values))


class Database(ABC):
    url: str
    serial_key: str
    """The column type of an increasing primary key."""

    def __init__(self, *, writers: int, readers: int) -> None:
        self._writers = ThreadPoolExecutor(writers, "store-write")
        self._readers = ThreadPoolExecutor(readers, "store-read")
        self._write_failed = False

    async def write(self, work: Callable[[Tx], T], *, patience: float = 5) -> T:
        """Run `work` in one transaction, and again for `patience` seconds while the database is away."""
        try:
            return await self._run(work, write=True, patience=patience)
        except Unavailable:
            self._write_failed = True
            raise

    async def read(self, work: Callable[[Tx], T], *, patience: float = 5) -> T:
        return await self._run(work, write=False, patience=patience)

    async def ping(self) -> bool:
        """Say whether the database can take work, which a full or read-only one cannot."""
        try:
            async with asyncio.timeout(3):
                if not await self.read(self._can_be_written, patience=0):
                    return False
                if self._write_failed:
                    await self._try_a_write()
        except (Unavailable, TimeoutError):
            return False
        return True

    async def _try_a_write(self) -> None:
        # A small row could fit in space that the files already have, so this one is as large as a job.
        filler = secrets.token_hex(_TRIAL_BYTES // 2)
        insert = "INSERT INTO leases VALUES ('trial', ?, 0) ON CONFLICT DO NOTHING"
        await self.write(lambda tx: tx.execute(insert, filler), patience=0)
        await self.write(lambda tx: tx.execute("DELETE FROM leases WHERE name = 'trial'"), patience=0)
        self._write_failed = False

    async def aclose(self) -> None:
        def close() -> None:
            self._readers.shutdown(cancel_futures=True)
            self._writers.shutdown()
            self._disconnect()

        await asyncio.to_thread(close)

    async def _run(self, work: Callable[[Tx], T], *, write: bool, patience: float) -> T:
        def transact() -> T:
            with self._transaction(write) as tx:
                return work(tx)

        loop = asyncio.get_running_loop()
        give_up = loop.time() + patience
        while True:
            try:
                return await loop.run_in_executor(self._writers if write else self._readers, transact)
            except DatabaseAway:
                if loop.time() >= give_up:
                    raise
                await asyncio.sleep(0.2)

    @abstractmethod
    def exclude_others(self, tx: Tx, name: str) -> None:
        """Wait for other write transactions that gave this name, and hold later ones until `tx` ends."""

    @abstractmethod
    async def compact(self) -> None:
        """Remove what is left of deleted rows from files that can be copied."""

    @abstractmethod
    def _can_be_written(self, tx: Tx) -> bool:
        """Say whether writing looks possible, without trying it."""

    @abstractmethod
    def _transaction(self, write: bool) -> AbstractContextManager[Tx]: ...

    @abstractmethod
    def _disconnect(self) -> None: ...


class Where:
    """Builds a WHERE clause whose values all travel as parameters."""

    def __init__(self) -> None:
        self._terms: list[str] = []
        self.params: list[object] = []

    @property
    def sql(self) -> str:
        """The whole clause, starting with WHERE. It is empty if nothing was added."""
        return f"WHERE {' AND '.join(self._terms)}" if self._terms else ""

    def add(self, sql: str, *params: object) -> "Where":
        self._terms.append(f"({sql})")
        self.params.extend(params)
        return self

    def equal(self, column: str, value: object) -> "Where":
        """Filter by a column, unless the value is empty."""
        return self.add(f"{column} = ?", value) if value else self

    def instances(self, column: str, patterns: Sequence[str]) -> "Where":
        """Keep the instances that a pattern covers, as `Caller.may_touch` does. No patterns means all."""
        if not patterns:
            return self
        likes = [re.sub(r"[!%_]", r"!\g<0>", pattern).replace("*", "%") for pattern in patterns]
        return self.add(" OR ".join([f"{column} LIKE ? ESCAPE '!'"] * len(likes)), *likes)
