"""Jobs: gates, and runs on their own.

Whoever works on a job first raises its `attempt`, and every later write names that number. So a worker
that was replaced, or whose job was cancelled, can write nothing more.
"""

import json
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from evals_api.v1.events_pb2 import Event
from evals_api.v1.results_pb2 import STATE_QUEUED, STATE_RUNNING, Evaluation, Report, Run
from evals_server.core.errors import Exhausted, InvalidInput, NotFound
from evals_server.core.names import build_key, canonical
from evals_server.core.wire import Subject, has_ended, runs_of, snapshot_of
from evals_server.store.database import Database, Tx

ACTIVE = f"state IN ({STATE_QUEUED}, {STATE_RUNNING})"
SILENCE = 8.0
"""Seconds without a sign of life after which a running job counts as abandoned."""

_COLUMNS = "seq, attempt, last_sequence, deadline_at, unreported, row_set, job_order, plan, kind, snapshot"


@dataclass(frozen=True, slots=True)
class Job:
    seq: int
    attempt: int
    last_sequence: int
    deadline_at: float
    unreported: bool
    row_set: str
    order: dict[str, Any]
    plan: dict[str, Any] | None
    subject: Subject

    @property
    def id(self) -> str:
        return self.subject.id

    @property
    def is_gate(self) -> bool:
        return isinstance(self.subject, Evaluation)

    @property
    def instance(self) -> str:
        return runs_of(self.subject)[0].deployment.instance


def parse_subject(kind: str, snapshot: bytes) -> Subject:
    return Evaluation.FromString(snapshot) if kind == "gate" else Run.FromString(snapshot)


def _select(tx: Tx, condition: str, value: object) -> Job | None:
    row = tx.one(f"SELECT {_COLUMNS} FROM jobs WHERE {condition}", value)
    if row is None:
        return None
    seq, attempt, last, deadline_at, unreported, row_set, order, plan, kind, snapshot = row
    subject = parse_subject(kind, snapshot)
    return Job(
        seq,
        attempt,
        last,
        deadline_at,
        bool(unreported),
        row_set,
        json.loads(order),
        plan and json.loads(plan),
        subject,
    )


async def get(db: Database, job_id: str) -> Job | None:
    return await db.read(lambda tx: _select(tx, "id = ?", job_id))


async def exists(db: Database, job_id: str) -> bool:
    return bool(await _ids(db, "id = ?", job_id))


async def of_run(db: Database, run_id: str) -> Job | None:
    return await db.read(lambda tx: _select(tx, "seq = (SELECT job FROM runs WHERE id = ?)", run_id))


async def find(db: Database, any_id: str) -> Job | None:
    """Return the job with this id, or the gate that has a run with it."""
    return await (of_run if any_id.startswith("run_") else get)(db, any_id)


async def require(db: Database, any_id: str) -> Job:
    if job := await find(db, any_id):
        return job
    raise NotFound(f"No evaluation or run has the id {any_id!r}. List them with `evals runs list`.")


async def create(
    db: Database,
    subject: Subject,
    order: dict[str, Any],
    *,
    request_key: str | None,
    deadline: float,
    capacity: int | None,
    request_digest: str = "",
) -> Job:
    """Store a job and its first event, or return the one that has this `request_key`.

    A server gives its `capacity`, the most unfinished jobs that it holds. Servers recover only such jobs.
    """
    deployment = runs_of(subject)[0].deployment
    now = time.time()
    values = {
        "id": subject.id,
        "kind": "gate" if isinstance(subject, Evaluation) else "run",
        "request_key": request_key,
        "request_digest": request_digest,
        "state": subject.state,
        "suite": subject.suite,
        "instance": deployment.instance,
        "build": build_key(deployment.commit),
        "commit_sha": canonical(deployment.commit),
        "deployment_id": deployment.id,
        "created_at": now,
        "deadline_at": now + deadline,
        "alive_at": now,
        "advisory": int(isinstance(subject, Evaluation) and bool(subject.advisory)),
        "served": int(capacity is not None),
        "last_sequence": 1,
        "job_order": json.dumps(order).encode(),
        "snapshot": subject.SerializeToString(),
    }
    started = Event(sequence=1, started=snapshot_of(subject)).SerializeToString()

    def insert(tx: Tx) -> Job:
        db.exclude_others(tx, "new job")
        if earlier := _select(tx, "id = ?", subject.id) or _select(tx, "request_key = ?", request_key):
            sql = "SELECT request_digest, commit_sha, instance FROM jobs WHERE seq = ?"
            digest, *build = tx.all(sql, earlier.seq)[0]
            # Release 0.1 stored no digest.
            if digest not in ("", request_digest) or build != [values["commit_sha"], deployment.instance]:
                raise InvalidInput(
                    f"This request_id already started {earlier.id}, which asked for something else. Use a "
                    "new request_id for each build, and repeat one only with the same request."
                )
            return earlier
        if capacity is not None and sum(_count_active(tx).values()) >= capacity:
            raise Exhausted(
                f"{capacity:,} gates and runs are already queued or running. Try again later, or raise "
                "EVALS_MAX_QUEUED on the server."
            )
        tx.insert("jobs", ", ".join(values), [tuple(values.values())])
        job = _select(tx, "id = ?", subject.id)
        assert job is not None
        tx.insert("runs", "job, role, id", [(job.seq, run.role, run.id) for run in runs_of(subject)])
        tx.insert("events", "job, sequence, payload", [(job.seq, 1, started)])
        return job

    return await db.write(insert)


async def claim(db: Database, job_id: str, *, by_force: bool) -> Job | None:
    """Take the job. Return None if it has ended or, unless `by_force`, if its worker is still alive."""

    def take(tx: Tx) -> Job | None:
        now = time.time()
        taken = tx.execute(
            f"""UPDATE jobs SET attempt = attempt + 1, state = ?, alive_at = ?
            WHERE id = ? AND {ACTIVE} AND (attempt = 0 OR alive_at < ? OR 1 = ?)""",
            *(STATE_RUNNING, now, job_id, now - SILENCE, int(by_force)),
        )
        return _select(tx, "id = ?", job_id) if taken else None

    return await db.write(take, patience=60)


async def freeze(db: Database, job: Job, plan: dict[str, Any], row_set: str, *, personal: bool) -> None:
    sql = "UPDATE jobs SET plan = ?, row_set = ?, personal = ? WHERE seq = ? AND attempt = ?"
    params = (json.dumps(plan).encode(), row_set, int(personal), job.seq, job.attempt)
    await db.write(lambda tx: tx.execute(sql, *params), patience=60)


async def extend(db: Database, job: Job, deadline: float) -> None:
    sql = "UPDATE jobs SET deadline_at = ? WHERE seq = ?"
    await db.write(lambda tx: tx.execute(sql, time.time() + deadline, job.seq))


async def end(
    db: Database,
    job_id: str,
    conclude: Callable[[Subject], None],
    *,
    attempt: int | None,
    report: Callable[[Subject], bool],
) -> Subject | None:
    """Let `conclude` write the outcome into the stored subject, and log the last event.

    With an `attempt`, only that worker may end it. Return None if it was not this caller's to end.
    """

    def finish(tx: Tx) -> Subject | None:
        # The update comes first because it locks the row.
        lock = f"""
            UPDATE jobs SET attempt = attempt + 1
            WHERE id = ? AND {ACTIVE} AND attempt = COALESCE(?, attempt)"""
        if not tx.execute(lock, job_id, attempt):
            return None
        job = _select(tx, "id = ?", job_id)
        assert job is not None
        conclude(job.subject)
        assert has_ended(job.subject)
        last = Event(sequence=job.last_sequence + 1, finished=snapshot_of(job.subject))
        tx.insert("events", "job, sequence, payload", [(job.seq, last.sequence, last.SerializeToString())])
        tx.execute(
            "UPDATE jobs SET state = ?, verdict = ?, last_sequence = ?, unreported = ?, alive_at = ?, "
            "job_order = ?, snapshot = ? WHERE seq = ?",
            *(job.subject.state, job.subject.verdict, last.sequence, int(report(job.subject)), time.time()),
            *(b"{}", job.subject.SerializeToString(), job.seq),
        )
        return job.subject

    return await db.write(finish, patience=5 if attempt is None else 60)


async def save_reports(db: Database, job: Job, reports: Sequence[Report]) -> None:
    """Replace an ended job's reports, unless another replica has done so since `job` was read."""

    def write(tx: Tx) -> None:
        # This also locks the row until the transaction ends.
        if not tx.execute("UPDATE jobs SET unreported = 0 WHERE seq = ?", job.seq):
            return
        stored = parse_subject(*tx.all("SELECT kind, snapshot FROM jobs WHERE seq = ?", job.seq)[0])
        if stored.reports == job.subject.reports:
            del stored.reports[:]
            stored.reports.extend(reports)
            tx.execute("UPDATE jobs SET snapshot = ? WHERE seq = ?", stored.SerializeToString(), job.seq)

    await db.write(write)


async def keep_alive(db: Database, held: Collection[Job]) -> set[tuple[str, int]]:
    """Renew the leases on these jobs, and return the id and attempt of those that are still ours."""
    return await db.write(lambda tx: _set_alive_at(tx, held, time.time()))


async def hand_over(db: Database, held: Collection[Job]) -> None:
    """Give up the leases on these jobs, so that another worker can take them at once."""
    await db.write(lambda tx: _set_alive_at(tx, held, 0), patience=0)


def _set_alive_at(tx: Tx, held: Collection[Job], when: float) -> set[tuple[str, int]]:
    # In one order everywhere, so that two replicas cannot deadlock.
    sql = "UPDATE jobs SET alive_at = ? WHERE seq = ? AND attempt = ?"
    in_order = sorted(held, key=lambda job: job.seq)
    return {(job.id, job.attempt) for job in in_order if tx.execute(sql, when, job.seq, job.attempt)}


async def count_active(db: Database) -> dict[str, int]:
    return await db.read(_count_active)


def _count_active(tx: Tx) -> dict[str, int]:
    counts = dict(tx.all(f"SELECT state, COUNT(*) FROM jobs WHERE {ACTIVE} AND served = 1 GROUP BY state"))
    return {"queued": counts.get(STATE_QUEUED, 0), "running": counts.get(STATE_RUNNING, 0)}


async def silent(db: Database) -> list[tuple[str, int]]:
    """Return the id and attempt of each unfinished job of a server that nobody is working on."""
    sql = f"SELECT id, attempt FROM jobs WHERE {ACTIVE} AND served = 1 AND alive_at < ?"
    return await db.read(lambda tx: tx.all(sql, time.time() - SILENCE))


async def overdue(db: Database) -> list[str]:
    """Return the ids of the jobs that are past their deadline, and that nobody is working on."""
    now = time.time()
    return await _ids(db, f"{ACTIVE} AND deadline_at < ? AND alive_at < ?", now, now - SILENCE)


async def unreported(db: Database) -> list[str]:
    """Return the ids of servers' jobs that have ended, but whose reports may not have been sent."""
    return await _ids(db, "unreported = 1 AND served = 1 AND alive_at < ?", time.time() - SILENCE)


async def _ids(db: Database, condition: str, *params: object) -> list[str]:
    rows = await db.read(lambda tx: tx.all(f"SELECT seq, id FROM jobs WHERE {condition}", *params))
    return [job_id for _, job_id in sorted(rows)]
