"""Finds the names of suites, apps and commits that stored records carry, to offer them in filters."""

from collections.abc import Sequence
from itertools import islice
from typing import Literal

from evals_server.store.database import Database, Where

Table = Literal["jobs", "review_items", "overrides"]
Column = Literal["suite", "instance", "commit_sha"]

MOST_NAMES = 200
_COLUMNS: dict[Table, tuple[Column, ...]] = {
    "jobs": ("suite", "instance", "commit_sha"),
    "review_items": ("suite", "instance"),
    "overrides": ("instance",),
}


async def containing(
    db: Database, tables: Sequence[Table], column: Column, part: str, instances: Sequence[str]
) -> list[str]:
    """Return the names that contain `part` in any case, those of each table's newest records first."""
    where = Where().add(f"{column} != ''").instances("instance", instances)
    queries = [
        f"SELECT {column} FROM {table} {where.sql} GROUP BY {column} ORDER BY MAX(seq) DESC"
        for table in tables
        if column in _COLUMNS[table]
    ]
    # Case is folded here, because SQLite folds only ASCII.
    wanted = part.casefold()
    found = await db.read(
        lambda tx: dict.fromkeys(
            name for sql in queries for (name,) in tx.all(sql, *where.params) if wanted in name.casefold()
        )
    )
    return list(islice(found, MOST_NAMES))
