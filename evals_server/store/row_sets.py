"""The rows that a job froze at its start."""

import asyncio
import hashlib
import json
import time
from collections.abc import Sequence
from typing import Any

from evals_server.core.rows import Message, Row, SimulatedUser, ToolCall
from evals_server.store.database import Database, Tx

_ROWS_PER_PART = 500
_LATER_FIELDS = ("assertions", "expects_no_tool_calls")


def _encode(row: Row) -> list[object]:
    """Return the row in its stored form. New values go at the end, and the order never changes."""
    # Later fields go in one mapping, only when they are set, so that older rows keep their stored form.
    later = {name: value for name in _LATER_FIELDS if (value := getattr(row, name))}
    if row.output_contexts is not None:
        later["output_contexts"] = row.output_contexts
    if row.turns:
        later["turns"] = [_encode(turn) for turn in row.turns]
    if row.user:
        later["user"] = [row.user.goal, row.user.persona, row.user.max_turns]
    return [
        *(row.id, row.input, row.expected, row.contexts, dict(row.tags), row.output, row.guidelines),
        *(row.expected_facts, row.min_score, row.source, row.personal),
        [(turn.role, turn.content) for turn in row.messages],
        [(call.name, call.arguments) for call in row.tool_calls],
        [(call.name, call.arguments) for call in row.expected_tool_calls],
        *([later] if later else []),
    ]


def _decode(values: list[Any]) -> Row:
    later = values[14] if len(values) > 14 else {}
    return Row(
        id=values[0],
        input=values[1],
        expected=tuple(values[2]),
        contexts=tuple(values[3]),
        tags=values[4],
        output=values[5],
        guidelines=tuple(values[6]),
        expected_facts=tuple(values[7]),
        min_score=values[8],
        source=values[9],
        personal=values[10],
        messages=tuple(Message(*turn) for turn in values[11]),
        tool_calls=tuple(ToolCall(*call) for call in values[12]),
        expected_tool_calls=tuple(ToolCall(*call) for call in values[13]),
        assertions=tuple(later.get("assertions", ())),
        expects_no_tool_calls=later.get("expects_no_tool_calls", False),
        output_contexts=tuple(later["output_contexts"]) if "output_contexts" in later else None,
        turns=tuple(map(_decode, later.get("turns", ()))),
        user=SimulatedUser(*later["user"]) if "user" in later else None,
    )


def _serialise(rows: Sequence[Row]) -> tuple[str, list[bytes]]:
    digest, parts = hashlib.sha256(), []
    for start in range(0, len(rows), _ROWS_PER_PART):
        values = [_encode(row) for row in rows[start : start + _ROWS_PER_PART]]
        parts.append(json.dumps(values, separators=(",", ":"), sort_keys=True).encode())
        digest.update(parts[-1])
    return digest.hexdigest(), parts


async def save(db: Database, rows: Sequence[Row]) -> str:
    """Store the rows, and return the name of their set, which is a digest of its content."""
    name, parts = await asyncio.to_thread(_serialise, rows)

    def write(tx: Tx) -> None:
        now = time.time()
        if not tx.execute("UPDATE row_sets SET used_at = ? WHERE name = ? AND part = 0", now, name):
            values = [(name, number, now, part) for number, part in enumerate(parts)]
            tx.insert("row_sets", "name, part, used_at, payload", values, "ON CONFLICT DO NOTHING")

    await db.write(write, patience=60)
    return name


async def load(db: Database, name: str) -> list[Row]:
    sql = "SELECT payload FROM row_sets WHERE name = ? ORDER BY part"
    return await db.read(
        lambda tx: [_decode(values) for (part,) in tx.all(sql, name) for values in json.loads(part)],
        patience=30,
    )
