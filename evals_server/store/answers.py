"""Reads a job's answers, and keeps the index of main's answers that other gates may reuse."""

import time
from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple

from evals_api.v1.events_pb2 import Event
from evals_api.v1.results_pb2 import ROLE_BASELINE
from evals_api.v1.rows_pb2 import RowResult
from evals_server.core.limits import PAGE_BYTES
from evals_server.store.database import Database, Tx, Where, marks
from evals_server.store.jobs import ACTIVE, SILENCE, Job

REUSE_SECONDS = 24 * 3600
COLUMNS = "job, side, row_id, attempt, position, round, counts, sequence, payload"

_PAGE_ROWS = 1000
_REUSED_AT_ONCE = 200


def _result(payload: bytes) -> RowResult:
    return Event.FromString(payload).row.result


def page_size(sizes: Sequence[int], most_bytes: int) -> int:
    """Return how many payloads of these sizes make a page: none after the one that passes `most_bytes`."""
    total = 0
    for fitting, size in enumerate(sizes):
        if total > most_bytes:
            return fitting
        total += size
    return len(sizes)


async def page(
    db: Database, job: int, side: int, after: Sequence[int] | None, limit: int, *, uncounted: bool = False
) -> list[tuple[Sequence[int], RowResult]]:
    """Return the answers that follow the cursor `after`, each with its own, by row and then by round."""
    where = Where().add("job = ? AND side = ? AND counts >= ?", job, side, int(not uncounted))
    if after:
        where.add("(position, round, attempt) > (?, ?, ?)", *(*after, 0, 0)[:3])
    query = f"FROM answers {where.sql} ORDER BY position, round, attempt LIMIT ?"

    def read(tx: Tx) -> list[tuple[Sequence[int], RowResult]]:
        sizes = [size for (size,) in tx.all(f"SELECT length(payload) {query}", *where.params, limit)]
        columns, found = "position, round, attempt, counts, payload", []
        for *cursor, counts, payload in tx.all(
            f"SELECT {columns} {query}", *where.params, page_size(sizes, PAGE_BYTES)
        ):
            found.append((cursor, result := _result(payload)))
            result.uncounted = not counts
        return list(found)

    return await db.read(read, patience=30)


async def results(db: Database, job: int, side: int, *, uncounted: bool = False) -> AsyncIterator[RowResult]:
    """Yield all of a side's answers that count, and the `uncounted` ones too if they are wanted."""
    cursor = None
    while found := await page(db, job, side, cursor, _PAGE_ROWS, uncounted=uncounted):
        cursor = found[-1][0]
        for _, result in found:
            yield result


async def of_row(db: Database, job: int, side: int, position: int) -> list[RowResult]:
    """Return one row's answers that count, by round."""
    sql = """SELECT payload FROM answers WHERE job = ? AND side = ? AND position = ? AND counts = 1
        ORDER BY round"""
    return await db.read(lambda tx: [_result(payload) for (payload,) in tx.all(sql, job, side, position)])


async def pick(db: Database, wanted: Sequence[tuple[int, int, int, int]]) -> list[RowResult]:
    """Return the answers that count at these (job, side, position, round)."""
    sql = (
        "SELECT payload FROM answers WHERE job = ? AND side = ? AND position = ? AND round = ? AND counts = 1"
    )
    return await db.read(lambda tx: [_result(tx.all(sql, *key)[0][0]) for key in wanted], patience=30)


async def of_rows(
    db: Database, run_id: str, row_ids: Sequence[str], *, checks: bool = False
) -> list[RowResult]:
    """Return a run's answers to these rows: those that count, or those that only checked others."""
    sql = f"""SELECT payload FROM runs JOIN answers ON answers.job = runs.job AND side = role
        WHERE runs.id = ? AND {"round = 0" if checks else "counts = 1"} AND row_id IN ({{}})"""

    def read(tx: Tx) -> list[RowResult]:
        parts = (row_ids[at : at + _REUSED_AT_ONCE] for at in range(0, len(row_ids), _REUSED_AT_ONCE))
        return [_result(data) for part in parts for (data,) in tx.all(sql.format(marks(part)), run_id, *part)]

    return await db.read(read, patience=30)


async def times_asked(db: Database, job: int, side: int) -> list[tuple[int, int]]:
    """Return each position that has answers, with the number of its last attempt."""
    sql = "SELECT position, MAX(attempt) FROM answers WHERE job = ? AND side = ? GROUP BY position"
    return await db.read(lambda tx: tx.all(sql, job, side), patience=30)


class Reusable(NamedTuple):
    seq: int
    row_digest: str
    asked_at: float


async def reusable(db: Database, key: str, job: Job) -> list[Reusable]:
    """List the answers that other jobs got from this main within the last day, the oldest first."""
    sql = """SELECT seq, row_digest, asked_at FROM main_answers
        WHERE reuse_key = ? AND job <> ? AND asked_at > ? ORDER BY seq"""
    rows = await db.read(lambda tx: tx.all(sql, key, job.seq, time.time() - REUSE_SECONDS), patience=60)
    return list(map(Reusable._make, rows))


async def load_reusable(db: Database, wanted: Sequence[int]) -> AsyncIterator[tuple[int, RowResult]]:
    """Yield those of the listed answers that still count in their own job."""
    for start in range(0, len(wanted), _REUSED_AT_ONCE):
        part = wanted[start : start + _REUSED_AT_ONCE]
        sql = f"""SELECT seq, payload FROM main_answers m JOIN answers a ON a.job = m.job
            AND a.side = {ROLE_BASELINE} AND a.row_id = m.row_id AND a.attempt = m.attempt
            WHERE seq IN ({marks(part)}) AND counts = 1 ORDER BY seq"""
        for seq, payload in await db.read(lambda tx: tx.all(sql, *part), patience=60):  # noqa: B023
            yield seq, _result(payload)


async def take_turn(db: Database, key: str, job: Job) -> bool:
    """Become the one gate that asks this main, unless another one that is alive has the turn."""

    def take(tx: Tx) -> bool:
        now = time.time()
        return (
            tx.execute(
                f"""INSERT INTO leases VALUES (?, ?, ?)
            ON CONFLICT (name) DO UPDATE SET holder = excluded.holder, expires_at = excluded.expires_at
            WHERE leases.holder = excluded.holder
            OR NOT EXISTS (SELECT 1 FROM jobs WHERE id = leases.holder AND {ACTIVE} AND alive_at > ?)""",
                *(f"main:{key}", job.id, now, now - SILENCE),
            )
            == 1
        )

    return await db.write(take, patience=60)


async def publish(
    db: Database, key: str, job: Job, asked_at: float, fresh: Sequence[tuple[str, str, int]]
) -> None:
    """Offer answers, as (row digest, row id, attempt), to other gates, and give up the turn.

    It does nothing if the job has since ended, or passed to another worker.
    """

    def write(tx: Tx) -> None:
        if not tx.execute(
            "UPDATE jobs SET attempt = attempt WHERE seq = ? AND attempt = ?", job.seq, job.attempt
        ):
            return
        # A commit whose acknowledgement was lost is repeated, and must not offer an answer twice.
        tx.execute("DELETE FROM main_answers WHERE job = ? AND asked_at = ?", job.seq, asked_at)
        tx.execute(
            "DELETE FROM main_answers WHERE reuse_key = ? AND asked_at < ?", key, asked_at - REUSE_SECONDS
        )
        columns = "reuse_key, job, asked_at, row_digest, row_id, attempt"
        tx.insert("main_answers", columns, [(key, job.seq, asked_at, *answer) for answer in fresh])
        tx.execute("DELETE FROM leases WHERE name = ? AND holder = ?", f"main:{key}", job.id)

    await db.write(write, patience=60)


async def forget(db: Database, key: str, job: Job) -> None:
    """Withdraw what other jobs have offered of this main's answers."""
    sql = "DELETE FROM main_answers WHERE reuse_key = ? AND job <> ?"
    await db.write(lambda tx: tx.execute(sql, key, job.seq), patience=60)


def move_out_of_events(tx: Tx) -> None:
    """Copy the results that schema 4 kept in the event log into `answers`."""
    sql = """SELECT job, sequence, role, position, round, payload FROM events
        WHERE (job, sequence) > (?, ?) AND role IS NOT NULL ORDER BY job, sequence LIMIT 200"""
    cursor: Sequence[int] = (0, 0)
    while found := tx.all(sql, *cursor):
        cursor = found[-1][:2]
        rows = [
            (job, role, _result(payload).row_id, round, position, round, 1, sequence, payload)
            for job, sequence, role, position, round, payload in found
        ]
        tx.insert("answers", COLUMNS, rows)
