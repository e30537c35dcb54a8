"""The default database: one file, shared safely by several processes."""

import asyncio
import shutil
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from evals_server.core.errors import Unavailable
from evals_server.core.limits import MB
from evals_server.store.database import Database, DatabaseAway, Tx

# Without `secure_delete`, text that retention has removed would stay readable in the file's free pages.
_SETTINGS = """PRAGMA journal_mode=WAL; PRAGMA foreign_keys=ON; PRAGMA case_sensitive_like=ON;
    PRAGMA secure_delete=ON"""
_LEAST_FREE_BYTES = 1 * MB


class Sqlite(Database):
    serial_key = "INTEGER PRIMARY KEY AUTOINCREMENT"

    def __init__(self, path: Path) -> None:
        super().__init__(writers=1, readers=2)
        self.path = path
        self.url = f"sqlite:///{path}"
        self._connections: dict[int, sqlite3.Connection] = {}

    def exclude_others(self, tx: Tx, name: str) -> None:
        """Do nothing, since SQLite has only one writer at a time."""

    async def compact(self) -> None:
        def vacuum() -> None:
            with self._connection() as connection:
                connection.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")

        await asyncio.get_running_loop().run_in_executor(self._writers, vacuum)

    def _can_be_written(self, tx: Tx) -> bool:
        try:
            return shutil.disk_usage(self.path).free >= _LEAST_FREE_BYTES
        except OSError:
            return False

    @contextmanager
    def _transaction(self, write: bool) -> Iterator[Tx]:
        with self._connection() as connection, connection:
            if write:
                connection.execute("BEGIN IMMEDIATE")
            yield Tx(connection.execute)

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        try:
            thread = threading.get_ident()
            if thread not in self._connections:
                self._connections[thread] = self._connect()
            yield self._connections[thread]
        except (sqlite3.IntegrityError, sqlite3.ProgrammingError):
            raise
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorname.startswith(("SQLITE_BUSY", "SQLITE_LOCKED")):
                raise DatabaseAway(f"{self.path} is locked by another program. Try again.") from error
            raise Unavailable(
                f"{self.path} cannot be used: {error}. Check the file, its folder and the free space, "
                "or set EVALS_HOME to another folder."
            ) from error

    def _connect(self) -> sqlite3.Connection:
        # Each size of batch is a statement of its own, and the default 128 of them would keep megabytes.
        connection = sqlite3.connect(
            self.path, timeout=10, isolation_level=None, check_same_thread=False, cached_statements=16
        )
        try:
            connection.executescript(_SETTINGS)
        except sqlite3.Error:
            connection.close()
            raise
        return connection

    def _disconnect(self) -> None:
        for connection in self._connections.values():
            connection.close()
