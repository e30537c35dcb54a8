"""The review queue."""

import time
from collections.abc import Sequence

from evals_api.v1.review_pb2 import REVIEW_STATE_OPEN, ReviewItem, ReviewState
from evals_server.store import traces
from evals_server.store.database import Database, Tx, Where, marks

_COLUMNS = "trace_id, suite, instance, state, payload"


async def add(db: Database, item: ReviewItem) -> ReviewItem:
    """Queue an item and return it, or return the earlier item that has its id."""
    row = (item.trace_id, item.suite, item.instance, item.state, item.SerializeToString())

    def insert(tx: Tx) -> ReviewItem:
        tx.insert("review_items", _COLUMNS, [row], "ON CONFLICT (trace_id) DO NOTHING")
        return _find(tx, item.trace_id) or item

    return await db.write(insert)


async def get(db: Database, trace_id: str) -> ReviewItem | None:
    return await db.read(lambda tx: _find(tx, trace_id))


async def known(db: Database, trace_ids: Sequence[str]) -> set[str]:
    """Return those of the ids that are, or have been, in the queue."""
    if not trace_ids:
        return set()
    sql = f"SELECT trace_id FROM review_items WHERE trace_id IN ({marks(trace_ids)})"
    return {trace_id for (trace_id,) in await db.read(lambda tx: tx.all(sql, *trace_ids))}


async def decide(db: Database, item: ReviewItem) -> None:
    sql = "UPDATE review_items SET state = ?, decided_at = ?, payload = ? WHERE trace_id = ? AND state = ?"
    values = (item.state, time.time(), item.SerializeToString(), item.trace_id, REVIEW_STATE_OPEN)
    await db.write(lambda tx: tx.execute(sql, *values))


async def reopen(db: Database, item: ReviewItem) -> None:
    sql = "UPDATE review_items SET state = ?, decided_at = NULL, payload = ? WHERE trace_id = ?"
    await db.write(lambda tx: tx.execute(sql, REVIEW_STATE_OPEN, item.SerializeToString(), item.trace_id))


async def page(
    db: Database, where: Where, after: Sequence[int] | None, limit: int, byte_limit: int
) -> list[tuple[list[int], ReviewItem]]:
    """Return items, the oldest first. It stops one after `byte_limit`, to spare reading long texts."""
    if after:
        where.add("seq > ?", after[0])
    sizes = f"SELECT seq, COALESCE(LENGTH(payload), 0) FROM review_items {where.sql} ORDER BY seq LIMIT ?"

    def select(tx: Tx) -> list[tuple[list[int], ReviewItem]]:
        wanted: list[int] = []
        total = 0
        for seq, size in tx.all(sizes, *where.params, limit):
            if total > byte_limit and len(wanted) > 1:
                break
            wanted.append(seq)
            total += size
        if not wanted:
            return []
        sql = f"SELECT seq, {_COLUMNS} FROM review_items WHERE seq IN ({marks(wanted)}) ORDER BY seq"
        return [([seq], _item(*row)) for seq, *row in tx.all(sql, *wanted)]

    return await db.read(select)


def prune(tx: Tx, before: float) -> None:
    """Drop the texts of items decided before then, and the record of work on older traces."""
    tx.execute("UPDATE review_items SET payload = NULL WHERE decided_at < ? AND payload IS NOT NULL", before)
    traces.prune(tx, int(before * 1000))


def _find(tx: Tx, trace_id: str) -> ReviewItem | None:
    row = tx.one(f"SELECT {_COLUMNS} FROM review_items WHERE trace_id = ?", trace_id)
    return _item(*row) if row else None


def _item(
    trace_id: str, suite: str, instance: str, state: ReviewState.ValueType, payload: bytes | None
) -> ReviewItem:
    if payload is None:
        return ReviewItem(trace_id=trace_id, suite=suite, instance=instance, state=state)
    return ReviewItem.FromString(payload)
