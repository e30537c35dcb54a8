"""Gathers a job's rows from the suite's dataset and from the reviewed rows, and fingerprints them."""

import asyncio
import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from evals_server.config.suites import Suite
from evals_server.core import limits
from evals_server.core.errors import InvalidInput, NotFound
from evals_server.core.rows import Row
from evals_server.core.text import composed
from evals_server.datasets.decoding import read_capped
from evals_server.datasets.files import parse_dataset
from evals_server.datasets.folder import REVIEWED, DatasetFolder, is_personal
from evals_server.datasets.rows import row_to_json
from evals_server.datasets.s3 import Bucket
from evals_server.verdict.thresholds import parse_name

_HASHED_AT_ONCE = 1000


async def load_rows(suite: Suite, folder: DatasetFolder) -> list[Row]:
    """Read the suite's own rows afresh. Raises InvalidInput if there are none."""
    dataset = suite.dataset
    if dataset.path:
        return await asyncio.to_thread(_read_path, suite)
    if not dataset.rows:
        raise InvalidInput(f"Suite {suite.name!r} has no questions. Add `dataset: {{path: FILE}}` to it.")
    if not dataset.starter_file:
        return list(dataset.rows)
    try:
        rows = await folder.read(dataset.starter_file)
    except NotFound:
        await folder.create(dataset.starter_file, dataset.rows)
        rows = await folder.read(dataset.starter_file)
    if not rows:
        raise InvalidInput(
            f"datasets/{dataset.starter_file}: has no rows. Add some, or delete it for the starters."
        )
    return rows


def _read_path(suite: Suite) -> list[Row]:
    path = suite.dataset.path
    if path.startswith("s3://"):
        bucket, _, key = path.removeprefix("s3://").partition("/")
        if (data := Bucket(bucket).read(key, limits.DATASET_BYTES)) is None:
            raise InvalidInput(f"{path}: there is no such object. Upload it, or correct `dataset.path`.")
    else:
        data = read_capped(Path(path), limits.DATASET_BYTES)
    return parse_dataset(
        data,
        path,
        columns=suite.dataset.columns,
        sheet=suite.dataset.sheet,
        personal=is_personal(path),
        check=_check_for(suite),
    )


def _check_for(suite: Suite) -> Callable[[Row], None]:
    """Build the check of each row. It refuses `Billing` where a threshold picks `billing`."""
    picked = {tag for name in suite.thresholds if (tag := parse_name(name).tag)}
    alike = {_fold_tag(tag): tag for tag in picked}

    def check(row: Row) -> None:
        suite.target.check_row(row)
        for tag in row.tags.items() if picked else ():
            if tag not in picked and (meant := alike.get(_fold_tag(tag))):
                raise ValueError(
                    f"a threshold picks {'='.join(meant)!r}, which this row spells {'='.join(tag)!r}. "
                    "Spell both alike. A table's headers are read in lower case."
                )

    return check


def _fold_tag(tag: tuple[str, str]) -> str:
    return composed("NFKC", "=".join(tag)).casefold().rstrip(".")


async def load_reviewed(suite: Suite, folder: DatasetFolder, instance: str) -> list[Row]:
    """Read the instance's reviewed rows, and those of no instance, which every app shares."""
    try:
        rows = await folder.read(f"{suite.name}/{REVIEWED}")
    except NotFound:
        return []
    return [replace(row, source="reviewed") for row in rows if row.tags.get("instance", instance) == instance]


def combine_rows(*files: Sequence[Row]) -> list[Row]:
    """Join the rows of several files. An id that an earlier file has gets its source as a prefix."""
    combined: dict[str, Row] = {}
    for rows in files:
        for row in rows:
            name = row.id
            while name in combined:
                name = f"{row.source}:{name}"
            combined[name] = row if name == row.id else replace(row, id=name)
    return list(combined.values())


def dataset_sha256(rows: Sequence[Row]) -> str:
    """Hash the parsed rows, so that a file's format, line ends and key order do not matter."""
    digest = hashlib.sha256()
    for start in range(0, len(rows), _HASHED_AT_ONCE):
        batch = [row_to_json(row) for row in rows[start : start + _HASHED_AT_ONCE]]
        digest.update(json.dumps(batch, separators=(",", ":")).encode())
    return digest.hexdigest()
