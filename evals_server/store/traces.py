"""What online scoring has read and done, so that a restart neither loses nor repeats work."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import Literal

from evals_server.store.database import Database, Tx, marks

Task = Literal["score", "review"]

_PROGRESS = "score_from, read_to, day_cursor, history_cursor"


@dataclass(slots=True)
class Progress:
    """How far a scan has got, in traces' start times in milliseconds. A cursor of 0 starts a new sweep."""

    score_from: int
    read_to: int
    day_cursor: int = 0
    history_cursor: int = 0


@dataclass(frozen=True, slots=True)
class Work:
    trace_id: str
    started_ms: int
    attempts: int
    retry_at: float | None
    """When to try the trace again. It is None once the work is done."""


async def progress(db: Database, suite: str, experiment: str) -> Progress | None:
    sql = f"SELECT {_PROGRESS} FROM trace_scans WHERE suite = ? AND experiment = ?"
    row = await db.read(lambda tx: tx.one(sql, suite, experiment))
    return Progress(*row) if row else None


async def save_progress(db: Database, suite: str, experiment: str, reached: Progress) -> None:
    # `score_from` is left alone, since pruning may have moved it meanwhile.
    update = """ON CONFLICT (suite, experiment) DO UPDATE SET read_to = excluded.read_to,
        day_cursor = excluded.day_cursor, history_cursor = excluded.history_cursor"""
    row = (suite, experiment, *astuple(reached))
    await db.write(lambda tx: tx.insert("trace_scans", f"suite, experiment, {_PROGRESS}", [row], update))


async def work_on(db: Database, suite: str, task: Task, trace_ids: Sequence[str]) -> dict[str, Work]:
    if not trace_ids:
        return {}
    sql = f"""SELECT trace_id, started_ms, attempts, retry_at FROM trace_work
        WHERE suite = ? AND task = ? AND trace_id IN ({marks(trace_ids)})"""
    return {row[0]: Work(*row) for row in await db.read(lambda tx: tx.all(sql, suite, task, *trace_ids))}


async def record(db: Database, suite: str, task: Task, done: Sequence[Work]) -> None:
    columns = "suite, task, trace_id, started_ms, attempts, retry_at"
    update = """ON CONFLICT (suite, task, trace_id)
        DO UPDATE SET attempts = excluded.attempts, retry_at = excluded.retry_at"""
    rows = [(suite, task, *astuple(work)) for work in done]
    await db.write(lambda tx: tx.insert("trace_work", columns, rows, update))


def prune(tx: Tx, before_ms: int) -> None:
    """Forget the work done on older traces, and make sure that they are not scored again."""
    tx.execute("UPDATE trace_scans SET score_from = ? WHERE score_from < ?", before_ms, before_ms)
    tx.execute("DELETE FROM trace_work WHERE started_ms < ?", before_ms)
