"""Searches the stored evaluations and runs, the newest first, and the names that they carry."""

from collections.abc import Sequence
from itertools import islice
from typing import Literal

from evals_api.v1.gate_pb2 import ListEvaluationsRequest
from evals_api.v1.results_pb2 import (
    ROLE_BASELINE,
    VERDICT_FAIL,
    VERDICT_PASS,
    VERDICT_WARN,
    Deployment,
    Evaluation,
    Run,
)
from evals_api.v1.runs_pb2 import ListRunsRequest
from evals_server.core.names import build_key, canonical, is_sha
from evals_server.core.wire import runs_of
from evals_server.store.database import Database, Where
from evals_server.store.jobs import parse_subject

NameTable = Literal["jobs", "review_items", "overrides"]
NameColumn = Literal["suite", "instance", "commit_sha"]
MOST_NAMES = 200
_NAME_COLUMNS: dict[NameTable, tuple[NameColumn, ...]] = {
    "jobs": ("suite", "instance", "commit_sha"),
    "review_items": ("suite", "instance"),
    "overrides": ("instance",),
}


def _on_commit(where: Where, commit: str) -> None:
    """Keep the jobs on this commit. As in `same_commit`, a short SHA matches the full one."""
    where.add("build = ?", build_key(commit))
    if is_sha(commit):
        sha = canonical(commit)
        where.add("substr(commit_sha, 1, ?) = substr(?, 1, length(commit_sha))", len(sha), sha)


async def evaluations(
    db: Database,
    request: ListEvaluationsRequest,
    instances: Sequence[str],
    after: Sequence[int] | None,
    limit: int,
) -> list[tuple[list[int], Evaluation]]:
    where = Where().add("kind = 'gate'").instances("instance", instances)
    for column in ("suite", "instance", "verdict", "state"):
        where.equal(column, getattr(request, column))
    if request.commit:
        _on_commit(where, request.commit)
    if after:
        where.add("seq < ?", after[0])
    sql = f"SELECT seq, snapshot FROM jobs {where.sql} ORDER BY seq DESC LIMIT ?"
    return await db.read(
        lambda tx: [([seq], Evaluation.FromString(data)) for seq, data in tx.all(sql, *where.params, limit)]
    )


async def runs(
    db: Database, request: ListRunsRequest, instances: Sequence[str], after: Sequence[int] | None, limit: int
) -> list[tuple[list[int], Run]]:
    where = Where().instances("instance", instances)
    for column in ("suite", "instance", "role"):
        where.equal(column, getattr(request, column))
    if after:
        where.add("seq <= ? AND (seq < ? OR role > ?)", after[0], after[0], after[-1])
    sql = f"""
        SELECT seq, role, kind, snapshot FROM jobs JOIN runs ON runs.job = jobs.seq {where.sql}
        ORDER BY seq DESC, role LIMIT ?"""
    return await db.read(
        lambda tx: [
            ([seq, role], run)
            for seq, role, kind, data in tx.all(sql, *where.params, limit)
            for run in runs_of(parse_subject(kind, data))
            if run.role == role
        ]
    )


async def attempts(db: Database, suite: str, deployment: Deployment) -> list[Evaluation]:
    """Return every gate of this build, which is known by its commit or, without one, by its id."""
    if not deployment.commit and not deployment.id:
        return []
    where = Where().add("kind = 'gate' AND suite = ? AND instance = ?", suite, deployment.instance)
    if deployment.commit:
        _on_commit(where, deployment.commit)
    else:
        where.add("deployment_id = ?", deployment.id)
    return await _newest_first(db, where)


async def has_compared(db: Database, suite: str, instance: str) -> bool:
    """Say whether any gate of this app has reached a verdict against a main."""
    sql = f"""SELECT 1 FROM jobs JOIN runs ON runs.job = jobs.seq WHERE suite = ? AND instance = ?
        AND advisory = 0
        AND role = {ROLE_BASELINE} AND verdict IN ({VERDICT_PASS}, {VERDICT_WARN}, {VERDICT_FAIL}) LIMIT 1"""
    return await db.read(lambda tx: tx.one(sql, suite, instance) is not None)


async def latest_gates(db: Database, suite: str, instance: str, before: int = 2**62) -> list[Evaluation]:
    """Return the app's last ten gates that have a verdict and count, among the jobs before that one."""
    sql = f"""SELECT snapshot FROM jobs WHERE kind = 'gate' AND suite = ? AND instance = ? AND seq < ?
        AND verdict IN ({VERDICT_PASS}, {VERDICT_WARN}, {VERDICT_FAIL}) ORDER BY seq DESC LIMIT 30"""
    rows = await db.read(lambda tx: tx.all(sql, suite, instance, before))
    return [gate for (data,) in rows if not (gate := Evaluation.FromString(data)).advisory][:10]


async def gates_of_commit(db: Database, deployment: Deployment) -> list[Evaluation]:
    """Return every gate of this commit in this repository, whatever its suite and instance."""
    where, repository = Where().add("kind = 'gate'"), deployment.repository.lower()
    _on_commit(where, deployment.commit)
    gates = await _newest_first(db, where)
    return [gate for gate in gates if gate.candidate.deployment.repository.lower() == repository]


async def _newest_first(db: Database, where: Where) -> list[Evaluation]:
    # Sorted here: ORDER BY would tempt the planner to walk the index of a whole suite or instance.
    sql = f"SELECT seq, snapshot FROM jobs {where.sql}"
    return await db.read(
        lambda tx: [
            Evaluation.FromString(data) for _, data in sorted(tx.all(sql, *where.params), reverse=True)
        ]
    )


async def names_containing(
    db: Database, tables: Sequence[NameTable], column: NameColumn, part: str, instances: Sequence[str]
) -> list[str]:
    """Return the names that contain `part` in any case, those of each table's newest records first."""
    where = Where().add(f"{column} != ''").instances("instance", instances)
    queries = [
        f"SELECT {column} FROM {table} {where.sql} GROUP BY {column} ORDER BY MAX(seq) DESC"
        for table in tables
        if column in _NAME_COLUMNS[table]
    ]
    # Case is folded here, because SQLite folds only ASCII.
    wanted = part.casefold()
    found = await db.read(
        lambda tx: dict.fromkeys(
            name for sql in queries for (name,) in tx.all(sql, *where.params) if wanted in name.casefold()
        )
    )
    return list(islice(found, MOST_NAMES))
