"""Named locks that all replicas share. One expires within seconds if its holder dies."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from evals_server.core.errors import Unavailable
from evals_server.store.database import Database


async def take(db: Database, name: str, holder: str, seconds: float) -> bool:
    """Take or renew the lease, unless another holds it."""
    sql = """
        INSERT INTO leases VALUES (?, ?, ?)
        ON CONFLICT (name) DO UPDATE SET holder = excluded.holder, expires_at = excluded.expires_at
        WHERE leases.holder = excluded.holder OR leases.expires_at < ?"""
    return await db.write(lambda tx: tx.execute(sql, name, holder, time.time() + seconds, time.time()) == 1)


async def release(db: Database, name: str, holder: str) -> None:
    # If this fails, the lease runs out by itself.
    with suppress(Unavailable):
        sql = "DELETE FROM leases WHERE name = ? AND holder = ?"
        await db.write(lambda tx: tx.execute(sql, name, holder), patience=0)


@asynccontextmanager
async def hold(db: Database, name: str, seconds: float) -> AsyncIterator[bool]:
    """Yield whether the lease was free, and renew it. If it is lost, the body ends with Unavailable."""
    holder = secrets.token_hex(8)
    if not await take(db, name, holder, seconds):
        yield False
        return

    async def renew(expiry: asyncio.Timeout) -> None:
        while True:
            await asyncio.sleep(seconds / 4)
            asked = asyncio.get_running_loop().time()
            with suppress(Unavailable):
                kept = await take(db, name, holder, seconds)
                if expiry.expired():
                    return
                expiry.reschedule(asked + seconds if kept else 0)

    try:
        async with asyncio.timeout(seconds) as expiry:
            renewing = asyncio.create_task(renew(expiry))
            try:
                yield True
            finally:
                renewing.cancel()
    except TimeoutError:
        if not expiry.expired():
            raise
        raise Unavailable(f"The lease {name!r} ran out, so its work is left to the next holder.") from None
    finally:
        await release(db, name, holder)


@asynccontextmanager
async def in_turn(db: Database, name: str, seconds: float = 15) -> AsyncIterator[None]:
    """Wait until the lease is free, and hold it until the block ends."""
    while True:
        async with hold(db, name, seconds) as held:
            if held:
                yield
                return
        await asyncio.sleep(0.1)
