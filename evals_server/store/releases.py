"""An agent's numbered releases. Each takes its verdict from its gate, and keeps it once the gate is gone."""

import json
from dataclasses import asdict, dataclass
from typing import Any

from evals_api.v1.results_pb2 import VERDICT_PASS, VERDICT_WARN, Evaluation
from evals_server.store.database import Database, Tx


@dataclass(frozen=True, slots=True)
class Proposal:
    """Who proposed a release, and why. This is stored as JSON, so a new field needs a default."""

    author: str
    changelog: str
    created_at: float
    settings: dict[str, Any]
    """The suite and thresholds that the release was gated with."""


@dataclass(frozen=True, slots=True)
class Release:
    version: int
    job_id: str
    verdict: int
    """It is 0 while the release is pending."""
    why: str
    proposal: Proposal

    @property
    def allowed(self) -> bool:
        return self.verdict in (VERDICT_PASS, VERDICT_WARN)


async def add(db: Database, instance: str, job_id: str, proposal: Proposal) -> int:
    """Store a release and return its version. One without a job is allowed at once."""
    verdict, why = (0, "") if job_id else (VERDICT_PASS, "It was not gated.")

    def insert(tx: Tx) -> int:
        db.exclude_others(tx, "new release")
        [(newest,)] = tx.all("SELECT MAX(version) FROM releases WHERE instance = ?", instance)
        version: int = (newest or 0) + 1
        row = (instance, version, job_id, verdict, why.encode(), json.dumps(asdict(proposal)).encode())
        tx.insert("releases", "instance, version, job_id, verdict, why, payload", [row])
        return version

    return await db.write(insert)


async def of_instance(db: Database, instance: str) -> list[Release]:
    """Return an agent's releases, the newest first."""
    if await db.read(_ended):
        await db.write(settle)
    sql = "SELECT version, job_id, verdict, why, payload FROM releases WHERE instance = ? ORDER BY 1 DESC"
    return await db.read(
        lambda tx: [
            Release(version, job_id, verdict, why.decode(), Proposal(**json.loads(payload)))
            for version, job_id, verdict, why, payload in tx.all(sql, instance)
        ]
    )


async def decide(db: Database, instance: str, version: int, verdict: int, why: str) -> None:
    """Set a pending release's verdict, unless its gate has ended in the meantime."""
    sql = "UPDATE releases SET verdict = ?, why = ? WHERE instance = ? AND version = ? AND verdict = 0"

    def update(tx: Tx) -> None:
        settle(tx)
        tx.execute(sql, verdict, why.encode(), instance, version)

    await db.write(update)


def settle(tx: Tx) -> None:
    """Copy the verdicts of gates that have ended to their releases."""
    sql = "UPDATE releases SET verdict = ?, why = ? WHERE job_id = ? AND verdict = 0"
    for (snapshot,) in _ended(tx):
        gate = Evaluation.FromString(snapshot)
        why = " ".join(reason.message for reason in gate.reasons if reason.verdict == gate.verdict)
        tx.execute(sql, gate.verdict, why.encode(), gate.id)


def _ended(tx: Tx) -> list[tuple[Any, ...]]:
    return tx.all(
        """SELECT snapshot FROM releases JOIN jobs ON jobs.id = releases.job_id
        WHERE releases.verdict = 0 AND jobs.verdict <> 0 ORDER BY jobs.seq"""
    )
