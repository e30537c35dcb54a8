"""Removes old results, and those that came from production's questions."""

import json

from evals_api.v1.events_pb2 import Event
from evals_api.v1.results_pb2 import VERDICT_FAIL, VERDICT_PASS, VERDICT_WARN, Evaluation
from evals_server.store.database import Tx, marks
from evals_server.store.jobs import ACTIVE
from evals_server.store.releases import settle

_JOBS_PER_TRANSACTION = 20

_EXPIRED = f"created_at < ? AND NOT {ACTIVE} AND id NOT IN (SELECT evaluation_id FROM overrides)"
# Promotion counts every gate of a build, and which one decides depends on the main that a check names.
_OF_A_BUILD = "kind = 'gate' AND advisory = 0 AND (build <> '' OR deployment_id <> '')"
_NEWER = """SELECT 1 FROM jobs newer WHERE newer.seq > jobs.seq AND newer.kind = 'gate'
    AND newer.suite = jobs.suite AND newer.instance = jobs.instance AND newer.advisory = 0"""
_PERSONAL_FAILS = f"""SELECT 1 FROM jobs failed WHERE failed.verdict = {VERDICT_FAIL} AND failed.kind = 'gate'
    AND failed.build = jobs.build AND failed.instance = jobs.instance AND failed.suite = jobs.suite
    AND (jobs.build <> '' OR failed.deployment_id = jobs.deployment_id) AND failed.personal = 1
    AND failed.advisory = 0"""


def remove_expired_jobs(tx: Tx, before: float, after: int) -> int | None:
    """Remove a few of the jobs numbered above `after`. Returns the last one's number, or None when done."""
    sql = f"SELECT seq FROM jobs WHERE seq > ? AND {_EXPIRED} AND NOT ({_OF_A_BUILD}) ORDER BY seq LIMIT ?"
    found = [seq for (seq,) in tx.all(sql, after, before, _JOBS_PER_TRANSACTION)]
    if not found:
        return None
    _remove_jobs(tx, f"seq IN ({marks(found)})", *found)
    return int(found[-1])


def remove_expired_rows(tx: Tx, before: float, after: int) -> int | None:
    """Remove the answers of a few expired gates whose verdicts promotion reads. An app's newest is spared."""
    found = tx.all(
        f"""SELECT seq, snapshot FROM jobs WHERE seq > ? AND row_set <> '' AND {_EXPIRED} AND {_OF_A_BUILD}
        AND EXISTS ({_NEWER}) ORDER BY seq LIMIT ?""",
        *(after, before, _JOBS_PER_TRANSACTION),
    )
    for seq, snapshot in found:
        gate = Evaluation.FromString(snapshot)
        gate.notes.append("Its rows were removed when the retention period ended.")
        if gate.HasField("comparison"):
            del gate.comparison.lost[:], gate.comparison.gained[:]
        last = Event(sequence=2)
        last.finished.evaluation.CopyFrom(gate)
        tx.execute("DELETE FROM main_answers WHERE job = ?", seq)
        tx.execute("DELETE FROM answers WHERE job = ?", seq)
        tx.execute("DELETE FROM events WHERE job = ? AND sequence > 1", seq)
        tx.insert("events", "job, sequence, payload", [(seq, 2, last.SerializeToString())])
        sql = """UPDATE jobs SET row_set = '', plan = NULL, findings = NULL, last_sequence = 2, snapshot = ?
            WHERE seq = ?"""
        tx.execute(sql, gate.SerializeToString(), seq)
    return int(found[-1][0]) if found else None


def remove_leftovers(tx: Tx, before: float) -> None:
    tx.execute("DELETE FROM judge_cache WHERE created_at < ?", before)
    tx.execute("DELETE FROM corrections WHERE used_at < ?", before)
    tx.execute("DELETE FROM leases WHERE expires_at < ?", before)
    _remove_unused_row_sets(tx, before)


def unfinished_personal(tx: Tx) -> list[str]:
    return [job_id for (job_id,) in tx.all(f"SELECT id FROM jobs WHERE personal = 1 AND {ACTIVE}")]


def remove_personal(tx: Tx, now: float) -> int:
    # With a fail gone, a pass that it had replaced would count again.
    _remove_jobs(
        tx,
        f"""personal = 0 AND verdict IN ({VERDICT_PASS}, {VERDICT_WARN})
        AND {_OF_A_BUILD} AND EXISTS ({_PERSONAL_FAILS})""",
    )
    removed = _remove_jobs(tx, f"personal = 1 AND NOT {ACTIVE}")
    tx.execute("DELETE FROM corrections WHERE personal = 1")
    if removed or tx.one("SELECT 1 FROM trace_scans LIMIT 1"):
        # A judge's reasons can quote a question or a scored trace, and the cache does not know which.
        tx.execute("DELETE FROM judge_cache")
    _remove_unused_row_sets(tx, now)
    return removed


def _remove_jobs(tx: Tx, condition: str, *params: object) -> int:
    settle(tx)
    tx.execute(f"DELETE FROM agent_runs WHERE job_id IN (SELECT id FROM jobs WHERE {condition})", *params)
    return tx.execute(f"DELETE FROM jobs WHERE {condition}", *params)


def _remove_unused_row_sets(tx: Tx, before: float) -> None:
    # Until a job has started, only its order names the rows that it came with.
    orders = (json.loads(order) for (order,) in tx.all(f"SELECT job_order FROM jobs WHERE {ACTIVE}"))
    awaited = ["", *{order["brief"]["row_set"] for order in orders if order.get("brief")}]
    tx.execute(
        f"""DELETE FROM row_sets WHERE name IN (
            SELECT name FROM row_sets head WHERE part = 0 AND used_at < ? AND name NOT IN ({marks(awaited)})
            AND NOT EXISTS (SELECT 1 FROM jobs WHERE row_set = head.name))""",
        *(before, *awaited),
    )
