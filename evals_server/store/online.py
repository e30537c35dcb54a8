"""Traces that arrived over OTLP and wait to be scored, and the scores of all traces from production.

Every write here takes one lock. Replicas change the same rows in different orders, and would deadlock.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

from evals_api.v1.review_pb2 import ScoredTrace
from evals_api.v1.rows_pb2 import SCORE_STATE_ERRORED, SCORE_STATE_SCORED
from evals_server.core.limits import MB
from evals_server.store.database import Database, Tx, Where, marks

T = TypeVar("T")

TRACE_BYTES = 16 * MB
TEXT_DAYS = 7
"""How long spans and scored traces are kept at most. They hold what users wrote."""
REPLY_PREFIX = "trace:"
"""Marks the keys of a judge's cached replies about traces. Such a reply can quote what a user wrote."""

_TRACE_COLUMNS = "trace_id, sender, version, bytes, has_root, received_at, due_at, attempts, digest"
_ROWS_PER_TRANSACTION = 2000

Key = tuple[str, str]
"""A trace's id, and its sender or origin."""


class StoredSpan(NamedTuple):
    trace_id: str
    sender: str
    span_id: str
    payload: bytes
    is_root: bool


@dataclass(slots=True)
class ReceivedTrace:
    """A row of `received_traces`, whose migration explains the columns."""

    id: str
    sender: str
    version: int = 0
    size: int = 0
    has_root: int = 0
    received_at: float = 0
    due_at: float | None = None
    attempts: int = 0
    digest: str = ""

    @property
    def key(self) -> Key:
        return self.id, self.sender


class Total(NamedTuple):
    suite: str
    metric: str
    minute: int
    total: float
    scored: int
    errored: int
    outside: int


async def add_spans(
    db: Database, spans: Sequence[StoredSpan], wait: Callable[[ReceivedTrace], float | None]
) -> int:
    """Store the spans that are new, and return how many were refused because their trace is too large.

    `wait` gives the seconds until a trace that has just grown is to be scored, or None if it never is.
    """

    def add(part: Sequence[StoredSpan], tx: Tx) -> int:
        traces = {trace.key: trace for trace in _traces(tx, {span.trace_id for span in part})}
        known = set(_select(tx, "trace_id, sender, span_id FROM received_spans", {id for id, _ in traces}))
        new, grown, refused = [], {}, 0
        for span in part:
            if span[:3] in known:
                continue
            known.add(span[:3])
            trace = grown[span[:2]] = traces.setdefault(span[:2], ReceivedTrace(*span[:2]))
            trace.size += len(span.payload)
            trace.has_root |= span.is_root
            if trace.size > TRACE_BYTES:
                refused += 1
            else:
                new.append(span[:4])
        for trace in grown.values():
            trace.received_at, trace.attempts, seconds = time.time(), 0, wait(trace)
            trace.due_at = None if seconds is None else trace.received_at + seconds
        tx.insert("received_spans", "trace_id, sender, span_id, payload", new)
        _save_traces(tx, grown.values())
        return refused

    parts = (spans[at : at + _ROWS_PER_TRANSACTION] for at in range(0, len(spans), _ROWS_PER_TRANSACTION))
    return sum([await _write(db, partial(add, part)) for part in parts])


async def backlog(db: Database) -> int:
    """Count the traces that wait for their first try."""
    sql = "SELECT COUNT(*) FROM received_traces WHERE due_at IS NOT NULL AND attempts = 0"
    return int((await db.read(lambda tx: tx.all(sql)))[0][0])


async def due(db: Database, limit: int) -> list[ReceivedTrace]:
    sql = f"SELECT {_TRACE_COLUMNS} FROM received_traces WHERE due_at <= ? ORDER BY due_at LIMIT ?"
    return [ReceivedTrace(*row) for row in await db.read(lambda tx: tx.all(sql, time.time(), limit))]


async def find(db: Database, trace_id: str) -> list[ReceivedTrace]:
    """Return the trace with this id from each sender that has one."""
    return await db.read(lambda tx: _traces(tx, {trace_id}))


async def spans_of(db: Database, traces: Sequence[ReceivedTrace]) -> dict[Key, list[bytes]]:
    ids, spans = {trace.id for trace in traces}, defaultdict(list)
    for trace_id, sender, payload in await db.read(
        lambda tx: _select(tx, "trace_id, sender, payload FROM received_spans", ids)
    ):
        spans[trace_id, sender].append(payload)
    return spans


async def finish(
    db: Database, traces: Sequence[ReceivedTrace], scores: Mapping[Key, ScoredTrace]
) -> set[Key]:
    """Save the traces with their scores, and return those that were saved.

    A trace is left alone if it has changed since it was read: it has a new span, or another replica has
    scored it. So its scores are counted once, whoever is killed or paused at whatever moment.
    """

    def save(tx: Tx) -> set[Key]:
        versions = {trace.key: trace.version for trace in _traces(tx, {trace.id for trace in traces})}
        current = {trace.key: trace for trace in traces if versions.get(trace.key) == trace.version}
        _save_traces(tx, current.values())
        _save_scores(tx, {key: scored for key, scored in scores.items() if key in current})
        return set(current)

    return await _write(db, save)


async def save_scores(db: Database, scores: Mapping[Key, ScoredTrace]) -> None:
    """Store scores in place of any that these traces had. It is safe to repeat."""
    if scores:
        await _write(db, lambda tx: _save_scores(tx, scores))


async def totals(db: Database, where: Where, step: int | None) -> list[Total]:
    """Sum the scores of each suite and metric over periods of `step` minutes, or over all the time."""
    period = f"minute - minute % {step:d}" if step else "0"
    sql = f"""SELECT suite, metric, {period}, SUM(total), SUM(scored), SUM(errored),
        SUM(outside) FROM online_totals {where.sql} GROUP BY 1, 2, 3 ORDER BY 1, 2, 3"""
    rows = await db.read(lambda tx: tx.all(sql, *where.params))
    # Postgres sums whole numbers as decimals.
    return [Total._make((*row[:4], *map(int, row[4:]))) for row in rows if row[4] or row[5]]


async def scored_page(
    db: Database, where: Where, after: Sequence[object] | None, limit: int
) -> list[tuple[list[object], ScoredTrace]]:
    """List scored traces with their cursors, the newest first."""
    if after:
        where.add("started_ms <= ? AND (started_ms, trace_id, origin) < (?, ?, ?)", after[0], *after)
    sql = f"""SELECT started_ms, trace_id, origin, payload FROM scored_traces {where.sql}
        ORDER BY started_ms DESC, trace_id DESC, origin DESC LIMIT ?"""
    rows = await db.read(lambda tx: tx.all(sql, *where.params, limit))
    return [(cursor, ScoredTrace.FromString(payload)) for *cursor, payload in rows]


async def remove_texts(db: Database, before: float) -> None:
    """Remove the spans, the scored traces and the judge's replies about them from before this time."""

    def remove(tx: Tx) -> int:
        oldest = f"WHERE received_at < ? ORDER BY received_at, trace_id, sender LIMIT {_ROWS_PER_TRANSACTION}"
        old = f"(trace_id, sender) IN (SELECT trace_id, sender FROM received_traces {oldest})"
        tx.execute(f"DELETE FROM received_spans WHERE {old}", before)
        scored = (
            f"SELECT trace_id, origin FROM scored_traces WHERE scored_at < ? LIMIT {_ROWS_PER_TRANSACTION}"
        )
        removed = tx.execute(f"DELETE FROM received_traces WHERE {old}", before)
        return removed + tx.execute(
            f"DELETE FROM scored_traces WHERE (trace_id, origin) IN ({scored})", before
        )

    # In small transactions, so that arriving traces get their turns.
    while await _write(db, remove):
        pass
    replies = "DELETE FROM judge_cache WHERE created_at < ? AND key LIKE ?"
    await db.write(lambda tx: tx.execute(replies, before, f"{REPLY_PREFIX}%"))


async def prune(db: Database, before: float) -> None:
    await remove_texts(db, before)
    await _write(db, lambda tx: tx.execute("DELETE FROM online_totals WHERE minute < ?", int(before // 60)))


async def forget_personal(db: Database) -> None:
    """Remove every text that came from a trace. The totals stay, since they are only numbers."""
    await remove_texts(db, time.time())


async def _write(db: Database, work: Callable[[Tx], T]) -> T:
    def locked(tx: Tx) -> T:
        db.exclude_others(tx, "online")
        return work(tx)

    return await db.write(locked)


def _select(tx: Tx, columns_and_table: str, trace_ids: set[str]) -> list[tuple[Any, ...]]:
    ids = list(trace_ids)
    return tx.all(f"SELECT {columns_and_table} WHERE trace_id IN ({marks(ids)})", *ids) if ids else []


def _traces(tx: Tx, trace_ids: set[str]) -> list[ReceivedTrace]:
    return [ReceivedTrace(*row) for row in _select(tx, f"{_TRACE_COLUMNS} FROM received_traces", trace_ids)]


def _save_traces(tx: Tx, traces: Iterable[ReceivedTrace]) -> None:
    rows = [
        (t.id, t.sender, t.version + 1, t.size, t.has_root, t.received_at, t.due_at, t.attempts, t.digest)
        for t in traces
    ]
    tx.insert("received_traces", _TRACE_COLUMNS, rows, _replacing(_TRACE_COLUMNS))


def _save_scores(tx: Tx, scores: Mapping[Key, ScoredTrace]) -> None:
    earlier = _select(tx, "trace_id, origin, payload FROM scored_traces", {id for id, _ in scores})
    replaced = [ScoredTrace.FromString(row[2]) for row in earlier if row[:2] in scores]
    changes: dict[tuple[int, str, str, str], list[float]] = defaultdict(lambda: [0.0, 0, 0, 0])
    for sign, traces in ((-1, replaced), (1, list(scores.values()))):
        for trace in traces:
            for name, score in trace.result.scores.items():
                change = changes[trace.started_at.seconds // 60, trace.suite, trace.instance, name]
                change[0] += sign * score.value
                change[1] += sign * (score.state == SCORE_STATE_SCORED)
                change[2] += sign * (score.state == SCORE_STATE_ERRORED)
                change[3] += sign * (name in trace.outside_limits)
    counts = ("total", "scored", "errored", "outside")
    added = ", ".join(f"{name} = online_totals.{name} + excluded.{name}" for name in counts)
    tx.insert(
        "online_totals",
        f"minute, suite, instance, metric, {', '.join(counts)}",
        [(*key, *change) for key, change in changes.items() if any(change)],
        f"ON CONFLICT (minute, suite, instance, metric) DO UPDATE SET {added}",
    )
    columns = "trace_id, origin, suite, instance, started_ms, flagged, scored_at, payload"
    now = time.time()
    rows = [
        (*key, t.suite, t.instance, t.started_at.ToMilliseconds(), int(t.flagged), now, t.SerializeToString())
        for key, t in scores.items()
    ]
    tx.insert("scored_traces", columns, rows, _replacing(columns))


def _replacing(columns: str) -> str:
    """Write the clause that makes an insert replace a row whose first two columns are the same."""
    first, second, *others = columns.split(", ")
    return f"ON CONFLICT ({first}, {second}) DO UPDATE SET {', '.join(f'{c} = excluded.{c}' for c in others)}"
