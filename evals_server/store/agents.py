"""Recif's tables: the evaluations that were started for an agent, and the agent's named datasets."""

import json
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from evals_server.core.text import fingerprint
from evals_server.core.wire import Subject
from evals_server.store.database import Database, Tx, Where
from evals_server.store.jobs import parse_subject

LISTED = 200


@dataclass(frozen=True, slots=True)
class Ticket:
    """What Recif asked for when it started a job. This is stored as JSON, so a new field needs a default."""

    id: str
    instance: str
    dataset: str
    version: str
    minimum: float
    callback: str = ""
    """The address to call with the result. It is encrypted if it has a query."""


async def add(db: Database, ticket: Ticket, job_id: str) -> None:
    row = (ticket.instance, ticket.id, job_id, json.dumps(asdict(ticket)).encode())
    await db.write(lambda tx: tx.insert("agent_runs", "instance, id, job_id, payload", [row]))


async def find(
    db: Database, *, instance: str = "", ticket_id: str = "", job_id: str = ""
) -> list[tuple[Ticket, Subject]]:
    """Return the newest `LISTED` tickets whose job is still stored, each with that job."""
    where = Where().equal("runs.instance", instance).equal("runs.id", ticket_id).equal("job_id", job_id)
    sql = f"""SELECT payload, kind, snapshot FROM agent_runs runs JOIN jobs ON jobs.id = job_id {where.sql}
        ORDER BY runs.seq DESC LIMIT {LISTED}"""
    return await db.read(
        lambda tx: [
            (Ticket(**json.loads(payload)), parse_subject(kind, snapshot))
            for payload, kind, snapshot in tx.all(sql, *where.params)
        ]
    )


Case = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Heading:
    id: str
    name: str
    case_count: int
    created_at: float
    updated_at: float


async def add_dataset(db: Database, instance: str, name: str, dataset_id: str, cases: Sequence[Case]) -> None:
    def insert(tx: Tx) -> None:
        row = (instance, name, dataset_id, time.time(), len(cases), json.dumps(cases).encode())
        tx.insert("agent_datasets", "instance, name, id, created_at, case_count, cases", [row])

    await db.write(insert)


async def headings(db: Database, instance: str, fallback: Heading) -> list[Heading]:
    """List an agent's datasets, the newest first. `fallback` is listed if it is alone or has grown."""

    def read(tx: Tx) -> list[Heading]:
        stored = tx.all(
            """SELECT id, name, case_count, created_at FROM agent_datasets WHERE seq IN (
                SELECT MAX(seq) FROM agent_datasets WHERE instance = ? GROUP BY name) ORDER BY seq DESC""",
            instance,
        )
        sql = "SELECT dataset, COUNT(*), MAX(created_at) FROM agent_questions WHERE instance = ? GROUP BY 1"
        added = {name: (number, when) for name, number, when in tx.all(sql, instance)}
        if not stored or fallback.name in added.keys() - {name for _, name, _, _ in stored}:
            stored.append((fallback.id, fallback.name, fallback.case_count, fallback.created_at))
        found = []
        for dataset_id, name, size, created_at in stored:
            more, when = added.get(name, (0, created_at))
            found.append(Heading(dataset_id, name, size + more, created_at, max(when, created_at)))
        return found

    return await db.read(read)


async def cases(db: Database, instance: str, name: str) -> list[Case] | None:
    """Return the cases that a dataset was created with, or None if there is no such dataset."""
    sql = "SELECT cases FROM agent_datasets WHERE instance = ? AND name = ? ORDER BY seq DESC LIMIT 1"
    return await db.read(lambda tx: json.loads(row[0]) if (row := tx.one(sql, instance, name)) else None)


async def questions(db: Database, instance: str, name: str) -> list[Case]:
    """Return the cases that feedback added to a dataset."""
    sql = "SELECT payload FROM agent_questions WHERE instance = ? AND dataset = ? ORDER BY seq"
    return await db.read(lambda tx: [json.loads(payload) for (payload,) in tx.all(sql, instance, name)])


async def add_question(db: Database, instance: str, name: str, origin: str, case: Case) -> bool:
    """Add a case, or return False if feedback has already added it, or one from the same origin."""
    row = (instance, name, _digest(case["input"]), origin, time.time(), json.dumps(case).encode())
    sql = """INSERT INTO agent_questions (instance, dataset, digest, trace_id, created_at, payload)
        VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"""
    return bool(await db.write(lambda tx: tx.execute(sql, *row)))


async def remove_question(db: Database, instance: str, question: str) -> None:
    """Take back what feedback added, if anything."""
    sql = "DELETE FROM agent_questions WHERE instance = ? AND digest = ?"
    await db.write(lambda tx: tx.execute(sql, instance, _digest(question)))


def _digest(question: str) -> str:
    return fingerprint(question.strip())
