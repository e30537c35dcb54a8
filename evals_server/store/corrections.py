"""The log of corrected scores, and the rewriting of the result in which one was made."""

import json
import time
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from evals_api.v1.events_pb2 import Event
from evals_api.v1.gate_pb2 import Correction, ListCorrectionsRequest
from evals_api.v1.rows_pb2 import RowResult, Score
from evals_server.core.errors import NotFound
from evals_server.core.limits import PAGE_BYTES
from evals_server.core.wire import Subject, snapshot_of
from evals_server.engine.corrections import CorrectedScore
from evals_server.store.answers import page_size
from evals_server.store.database import Database, Tx, Where, marks
from evals_server.store.jobs import Job, parse_subject

_TOUCHED_AT_ONCE = 500


async def of_app(db: Database, suite: str, instance: str) -> list[CorrectedScore]:
    """Return the corrections that were made for this suite and instance, the oldest first."""
    sql = """SELECT question, answer, metric, score FROM corrections WHERE suite = ? AND instance = ?
        ORDER BY seq"""
    found = await db.read(lambda tx: tx.all(sql, suite, instance), patience=60)
    return [
        CorrectedScore(asked, given, metric, Score.FromString(score)) for asked, given, metric, score in found
    ]


async def mark_used(db: Database, ids: Collection[str]) -> None:
    """Start these corrections' retention period again."""
    ordered = sorted(ids)

    def write(tx: Tx) -> None:
        for start in range(0, len(ordered), _TOUCHED_AT_ONCE):
            part = ordered[start : start + _TOUCHED_AT_ONCE]
            tx.execute(f"UPDATE corrections SET used_at = ? WHERE id IN ({marks(part)})", time.time(), *part)

    if ordered:
        await db.write(write, patience=60)


async def append(
    db: Database,
    entry: Correction,
    corrected: CorrectedScore,
    job: Job,
    changed: Sequence[tuple[int, RowResult]],
    *,
    report: bool,
) -> None:
    """Log a correction, and store `job.subject` and the `changed` answers, each given with its side."""
    subject: Subject = job.subject
    values = {
        "id": entry.id,
        "suite": entry.suite,
        "instance": entry.instance,
        "question": corrected.question,
        "answer": corrected.answer,
        "metric": corrected.metric,
        "score": corrected.score.SerializeToString(),
        "personal": int(entry.answer.personal),
        "used_at": time.time(),
        "payload": entry.SerializeToString(),
    }

    def write(tx: Tx) -> None:
        # This also locks the row. Retention may have removed the job, or its rows, since it was read.
        sql = "UPDATE jobs SET verdict = ?, unreported = ?, alive_at = ? WHERE seq = ? AND row_set <> ''"
        if not tx.execute(sql, subject.verdict, int(report), time.time(), job.seq):
            raise NotFound(f"{job.id} was removed from the store.")
        stored = parse_subject(*tx.all("SELECT kind, snapshot FROM jobs WHERE seq = ?", job.seq)[0])
        del subject.reports[:]
        last = Event(sequence=job.last_sequence, finished=snapshot_of(subject)).SerializeToString()
        subject.reports.extend(stored.reports)
        tx.execute("UPDATE jobs SET snapshot = ? WHERE seq = ?", subject.SerializeToString(), job.seq)
        sql = "UPDATE events SET payload = ? WHERE job = ? AND sequence = ?"
        tx.execute(sql, last, job.seq, job.last_sequence)
        where = "WHERE job = ? AND side = ? AND position = ? AND round = ? AND attempt = ?"
        for side, result in changed:
            # Release 0.1 numbered no attempts, so its answers are stored under their round.
            key = (job.seq, side, result.position, result.round, result.attempt or result.round)
            event = Event.FromString(tx.all(f"SELECT payload FROM answers {where}", *key)[0][0])
            for name, score in result.scores.items():
                event.row.result.scores[name].CopyFrom(score)
            tx.execute(f"UPDATE answers SET payload = ? {where}", event.SerializeToString(), *key)
        tx.insert("corrections", ", ".join(values), [tuple(values.values())], "ON CONFLICT (id) DO NOTHING")

    await db.write(write)


async def newest(db: Database) -> int:
    """Return a number that rises with each correction."""
    return int(await db.read(lambda tx: tx.all("SELECT COALESCE(MAX(seq), 0) FROM corrections")[0][0]))


async def page(
    db: Database,
    request: ListCorrectionsRequest,
    instances: Sequence[str],
    after: Sequence[int] | None,
    limit: int,
) -> list[tuple[list[int], Correction]]:
    where = Where().equal("suite", request.suite).equal("instance", request.instance)
    where.instances("instance", instances)
    if after:
        where.add("seq < ?", after[0])
    query = f"FROM corrections {where.sql} ORDER BY seq DESC LIMIT ?"

    def read(tx: Tx) -> list[tuple[list[int], Correction]]:
        sizes = [size for (size,) in tx.all(f"SELECT length(payload) {query}", *where.params, limit)]
        found = tx.all(f"SELECT seq, payload {query}", *where.params, page_size(sizes, PAGE_BYTES) + 1)
        return [([seq], Correction.FromString(payload)) for seq, payload in found]

    return await db.read(read)


async def save_findings(db: Database, job: Job, findings: Mapping[str, Any]) -> None:
    """Keep what a job found out about its answers, so that its verdict can be worked out again."""
    sql = "UPDATE jobs SET findings = ? WHERE seq = ? AND attempt = ?"
    params = (json.dumps(findings).encode(), job.seq, job.attempt)
    await db.write(lambda tx: tx.execute(sql, *params), patience=60)


async def load_findings(db: Database, job: Job) -> dict[str, Any]:
    found = await db.read(lambda tx: tx.one("SELECT findings FROM jobs WHERE seq = ?", job.seq))
    return dict(json.loads(found[0])) if found and found[0] else {}
