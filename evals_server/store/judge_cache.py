"""Stores judges' replies under a key that covers all that could change them, in batches."""

import asyncio
import logging
import time
from itertools import islice

from evals_server.core.errors import Unavailable
from evals_server.core.secrets import redact
from evals_server.store.database import Database, marks

log = logging.getLogger(__name__)

_BATCH = 500
_PAUSE = 0.025
_KEPT_SECONDS = 7 * 24 * 3600
"""A provider may change the model behind a name, and old grades must not be compared with new for good."""


class StoredJudgeCache:
    """While the database is down, the judge is simply asked again, so no score is lost."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._wanted: dict[str, asyncio.Future[str | None]] = {}
        self._unsaved: dict[str, str] = {}
        self._reader: asyncio.Task[None] | None = None
        self._writer: asyncio.Task[None] | None = None

    async def get(self, key: str) -> str | None:
        if key in self._unsaved:
            return self._unsaved[key]
        if key not in self._wanted:
            self._wanted[key] = asyncio.get_running_loop().create_future()
        if self._reader is None or self._reader.done():
            self._reader = asyncio.create_task(self._read_all())
        return await asyncio.shield(self._wanted[key])

    async def put(self, key: str, reply: str) -> None:
        # A reply that quotes a secret cannot be stored, and once masked it is no longer the judge's reply.
        if redact(reply) != reply:
            return
        self._unsaved[key] = reply
        if self._writer is None or self._writer.done():
            self._writer = asyncio.create_task(self._write_all())

    async def flush(self) -> None:
        if self._writer is not None:
            await self._writer

    async def _read_all(self) -> None:
        while keys := list(islice(self._wanted, _BATCH)):
            found = await self._read(keys)
            for key in keys:
                self._wanted.pop(key).set_result(found.get(key))

    async def _read(self, keys: list[str]) -> dict[str, str]:
        sql = f"SELECT key, reply FROM judge_cache WHERE key IN ({marks(keys)}) AND created_at > ?"
        try:
            rows = await self._db.read(lambda tx: tx.all(sql, *keys, time.time() - _KEPT_SECONDS))
        except Unavailable as error:
            log.warning("The judge cache cannot be read: %s", error)
            return {}
        return {key: reply.decode(errors="surrogatepass") for key, reply in rows}

    async def _write_all(self) -> None:
        while self._unsaved:
            await asyncio.sleep(_PAUSE)
            batch = dict(self._unsaved)
            await self._write(batch)
            for key in batch:
                del self._unsaved[key]

    async def _write(self, replies: dict[str, str]) -> None:
        now = time.time()
        rows = [(key, now, reply.encode(errors="surrogatepass")) for key, reply in sorted(replies.items())]
        replace = "ON CONFLICT (key) DO UPDATE SET reply = excluded.reply, created_at = excluded.created_at"
        try:
            await self._db.write(lambda tx: tx.insert("judge_cache", "key, created_at, reply", rows, replace))
        except Unavailable as error:
            log.warning("The judge cache cannot be written: %s", error)
