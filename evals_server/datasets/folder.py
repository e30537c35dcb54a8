"""The `datasets/` folder, on disk or in S3, where the service keeps the rows that it gathers."""

import asyncio
import json
import os
import random
import re
import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from pathlib import Path
from typing import Protocol

from evals_server.core import limits
from evals_server.core.errors import Exhausted, FailedPrecondition, InvalidInput, NotFound, Unavailable
from evals_server.core.rows import Row
from evals_server.datasets.decoding import read_capped, size_text
from evals_server.datasets.files import ENDINGS, LINE_ENDINGS, parse_dataset
from evals_server.datasets.rows import content_id, row_to_json
from evals_server.datasets.s3 import Bucket
from evals_server.http.failures import TryAgain

FOLDER = "datasets"
REVIEWED = "reviewed.jsonl"
FROM_TRACES = "from-traces.jsonl"

_RETRY_SECONDS = 60.0
"""Seconds to keep trying while other writers come first."""

Change = Callable[[bytes | None], bytes | None]
"""Takes a file's content, or None if it is absent, and returns the new content, or None to leave it."""


Lock = Callable[[], AbstractAsyncContextManager[object]]


class Storage(Protocol):
    """Holds the folder's files as bytes. Every call blocks."""

    def address(self, name: str) -> str: ...

    def names(self) -> list[str]: ...

    def read(self, name: str) -> bytes | None: ...

    def update(self, name: str, change: Change) -> None:
        """Change a file atomically, also across processes. May raise TryAgain."""


class DiskStorage:
    def __init__(self, home: Path) -> None:
        self._root = home / FOLDER

    def address(self, name: str) -> str:
        return str(self._root / name)

    def names(self) -> list[str]:
        return [path.relative_to(self._root).as_posix() for path in self._root.rglob("*") if path.is_file()]

    def read(self, name: str) -> bytes | None:
        path = self._root / name
        return read_capped(path, limits.DATASET_BYTES) if path.exists() else None

    def update(self, name: str, change: Change) -> None:
        from filelock import FileLock

        # A link is followed, so that it is still a link afterwards.
        path = (self._root / name).resolve()
        draft = path.with_name(f".{path.name}.new")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(self._root / ".lock", timeout=60):
                current = self.read(name)
                if (changed := change(current)) is None:
                    return
                with draft.open("wb") as file:
                    if current is not None:
                        shutil.copymode(path, draft)
                    file.write(changed)
                    file.flush()
                    os.fsync(file.fileno())
                draft.replace(path)
        except OSError as error:
            raise Unavailable(
                f"{path}: cannot be written: {error.strerror or error}. Check permissions and space."
            ) from None


class S3Storage:
    def __init__(self, bucket: str) -> None:
        self._bucket = Bucket(bucket)

    def address(self, name: str) -> str:
        return self._bucket.address(f"{FOLDER}/{name}")

    def names(self) -> list[str]:
        return [key.removeprefix(f"{FOLDER}/") for key in self._bucket.keys(f"{FOLDER}/")]

    def read(self, name: str) -> bytes | None:
        return self._bucket.read(f"{FOLDER}/{name}", limits.DATASET_BYTES)

    def update(self, name: str, change: Change) -> None:
        self._bucket.update(f"{FOLDER}/{name}", limits.DATASET_BYTES, change)


def is_personal(name: str) -> bool:
    return Path(name).name in (REVIEWED, FROM_TRACES)


def _is_valid(name: str) -> bool:
    return (
        name.isprintable()
        and len(name.encode()) <= limits.NAME_CHARS
        and "\\" not in name
        and name.lower().endswith(ENDINGS)
        and all(part and not part.startswith(".") for part in name.split("/"))
    )


def _check_name(name: str) -> None:
    if not _is_valid(name):
        raise InvalidInput(
            f"{name!r:.80} is not a dataset's name. Use a path under datasets/ "
            f"of up to {limits.NAME_CHARS} bytes, "
            'with no part that starts with a dot, such as "support-bot/reviewed.jsonl".'
        )


class DatasetFolder:
    """Reads and extends the folder's datasets without blocking the event loop."""

    def __init__(self, storage: Storage, shared_lock: Lock = nullcontext) -> None:
        self._storage = storage
        self._shared_lock = shared_lock
        self._writing = asyncio.Lock()

    async def names(self) -> list[str]:
        return sorted(filter(_is_valid, await asyncio.to_thread(self._storage.names)))

    async def read(self, name: str) -> list[Row]:
        """Read a dataset, which may be empty. Raises NotFound."""
        _check_name(name)
        if (data := await asyncio.to_thread(self._storage.read, name)) is None:
            raise NotFound(f"There is no dataset {name!r}. List the datasets to see their names.")
        return await asyncio.to_thread(self._parse, data, name)

    async def create(self, name: str, rows: Sequence[Row]) -> None:
        """Write a dataset, unless it exists."""
        _check_name(name)
        await self._update(name, lambda current: b"".join(map(_line, rows)) if current is None else None)

    async def append(self, name: str, rows: Sequence[Row]) -> int:
        """Adds the rows whose id and content are both new, and returns their number."""
        _check_name(name)
        if not name.lower().endswith(LINE_ENDINGS):
            raise InvalidInput(
                f"Rows can be added only to JSON Lines, and {name!r} is not. Use a .jsonl name."
            )
        added = 0

        def change(current: bytes | None) -> bytes | None:
            nonlocal added
            changed, added = self._extend(current or b"", name, rows)
            return changed if added else None

        await self._update(name, change)
        return added

    async def remove(self, name: str, row_id: str) -> None:
        """Remove the row with this id, if there is one. Every other line stays as it was written."""
        _check_name(name)

        def change(current: bytes | None) -> bytes | None:
            ids = [row.id for row in self._parse(current or b"", name)]
            if current is None or row_id not in ids:
                return None
            lines = current.splitlines(keepends=True)
            changed = b"".join(line for line in lines if not _has_id(line, row_id))
            if len(self._parse(changed, name)) != len(ids) - 1:
                raise FailedPrecondition(
                    f"{FOLDER}/{name}: a row cannot be removed. Save it as UTF-8, with one row on each line."
                )
            return changed

        await self._update(name, change)

    def _parse(self, data: bytes, name: str) -> list[Row]:
        return parse_dataset(data, self._storage.address(name), personal=is_personal(name), may_be_empty=True)

    def _extend(self, current: bytes, name: str, rows: Sequence[Row]) -> tuple[bytes, int]:
        where = self._storage.address(name)
        if not json.detect_encoding(current).startswith("utf-8") or re.match(
            rb"[\s\xef\xbb\xbf]*\[", current
        ):
            raise FailedPrecondition(
                f"{where}: cannot be added to. Save it as UTF-8, with one row on each line."
            )
        existing = self._parse(current, name)
        ids, questions = {row.id for row in existing}, {row.input for row in rows}
        contents = {content_id(row) for row in existing if row.input in questions}
        lines = []
        for row in rows:
            if row.id not in ids and (content := content_id(row)) not in contents:
                ids.add(row.id or content)
                contents.add(content)
                lines.append(_line(row))
        added = b"".join(lines)
        # One line that cannot be read back would stop every gate that uses the file.
        parse_dataset(added, "new-rows.jsonl", may_be_empty=True)
        changed = current + (b"\n" if current and not current.endswith(b"\n") else b"") + added
        if len(changed) > limits.DATASET_BYTES or len(existing) + len(lines) > limits.DATASET_ROWS:
            raise Exhausted(
                f"{where}: is full, at {limits.DATASET_ROWS:,} rows or {size_text(limits.DATASET_BYTES)}. "
                "Move some rows elsewhere."
            )
        return changed, len(lines)

    async def _update(self, name: str, change: Change) -> None:
        async with self._writing, self._shared_lock():
            deadline = time.monotonic() + _RETRY_SECONDS
            while True:
                try:
                    return await asyncio.to_thread(self._storage.update, name, change)
                except TryAgain:
                    if time.monotonic() > deadline:
                        raise
                # A lost race means that another writer finished, so a growing wait would starve this one.
                await asyncio.sleep(random.uniform(0, 0.1))


def _has_id(line: bytes, row_id: str) -> bool:
    try:
        return bool(row_id.encode() in line and json.loads(line)["id"] == row_id)
    except (ValueError, KeyError, TypeError):
        return False


def _line(row: Row) -> bytes:
    return json.dumps(row_to_json(row), ensure_ascii=False).encode(errors="backslashreplace") + b"\n"


def open_folder(
    home: Path, environ: Mapping[str, str] = os.environ, *, shared_lock: Lock = nullcontext
) -> DatasetFolder:
    """Open the folder in the bucket `DATASET_BUCKET`, or else under `home`.

    Replicas write to a bucket under `shared_lock`, because some stores ignore S3's conditional writes.
    """
    bucket = environ.get("DATASET_BUCKET", "").strip().removeprefix("s3://").rstrip("/")
    return DatasetFolder(S3Storage(bucket), shared_lock) if bucket else DatasetFolder(DiskStorage(home))
