"""Reads the rows that a caller gives, from a file, a list or a DataFrame, and answers recorded for them."""

import asyncio
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from typing import Any
from uuid import UUID

from evals_server.config.suites import Dataset, Suite
from evals_server.core import environment
from evals_server.core.errors import InvalidInput
from evals_server.core.names import is_result_id
from evals_server.core.rows import Row
from evals_server.datasets.fields import tag
from evals_server.datasets.files import ENDINGS, build_rows
from evals_server.engine.recorded import Recording, match_answers
from evals_server.library.results import Result, tested_answers


def read_choice(given: Mapping[str, Any]) -> tuple[list[str], list[str]]:
    """Return `row_ids`, and `tags` as the command line writes them."""

    def listed(value: object) -> list[str]:
        return [tag(one) for one in (value if isinstance(value, list | tuple | set) else [value])]

    if not isinstance(tags := given.get("tags", {}), Mapping):
        raise InvalidInput('tags: give a mapping, such as {"area": "billing"}.')
    ids = listed(given.get("row_ids", ()))
    if ("row_ids" in given and not ids) or not all(map(listed, tags.values())):
        raise InvalidInput("An empty list in `row_ids` or `tags` picks no row. Leave it out to ask them all.")
    return ids, [f"{key}={value}" for key, values in tags.items() for value in listed(values)]


async def read_rows(given: Mapping[str, Any], suite: Suite, *, gate: bool) -> list[Row]:
    rows, columns = given.get("rows"), given.get("columns", {})
    if not isinstance(rows, str | os.PathLike | None):
        if not (built := build_rows(_records(rows), "rows", columns=columns)):
            raise InvalidInput("rows: has no rows. Add at least one question.")
        return built
    from evals_server.config.suite_rows import combine_rows, load_reviewed, load_rows
    from evals_server.datasets.folder import open_folder

    folder = open_folder(environment.home())
    if rows is not None:
        return await load_rows(replace(suite, dataset=Dataset(os.fspath(rows), columns)), folder)
    own = await load_rows(suite, folder)
    return combine_rows(own, await load_reviewed(suite, folder, "")) if gate else own


def _records(rows: Any) -> Iterator[tuple[int, Mapping[str, object]]]:
    """Number the rows from 1, as a file's lines are."""
    if hasattr(rows, "to_json") and hasattr(rows, "iloc"):
        rows = _frame_records(rows)
    if isinstance(rows, Mapping) or not isinstance(rows, Iterable):
        raise InvalidInput("rows: give a file's path, a list of mappings or a DataFrame.")
    for number, row in enumerate(rows, 1):
        if not isinstance(row, Mapping) or not all(isinstance(key, str) for key in row):
            raise InvalidInput(f'rows:{number}: a row is a mapping of names, such as {{"input": "Hello"}}.')
        try:
            yield number, {name: _cell(value) for name, value in row.items()}
        except (TypeError, RecursionError):
            raise InvalidInput(f"rows:{number}: a value is neither text nor JSON data. Convert it.") from None


def _frame_records(frame: Any) -> Any:
    if not frame.columns.is_unique:
        raise InvalidInput("rows: two columns have the same name. Rename one.")
    frame = frame.reset_index(drop=not all(frame.index.names) or frame.index.name in frame.columns)
    # One gap makes pandas hold a column of whole numbers as floats, and no answer says "1969.0".
    return frame.convert_dtypes().rename(columns=str).to_dict("records")


def _cell(value: Any) -> object:
    """Return a value as a file would hold it. Whatever pandas uses for a gap becomes None."""
    if type(value) is str:
        return value
    if hasattr(value, "tolist"):
        value = value.tolist()
    if type(value).__name__ in ("NAType", "NaTType") or (isinstance(value, float) and math.isnan(value)):
        return None
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, list | tuple | set):
        return [*map(_cell, sorted(value) if isinstance(value, set) else value)]
    if isinstance(value, Mapping):
        return {str(name): _cell(item) for name, item in value.items()}
    if hasattr(value, "isoformat"):
        return value.isoformat().removesuffix("T00:00:00")
    if isinstance(value, Decimal | UUID | Path):
        return str(value)
    raise TypeError


def is_recorded(app: object) -> bool:
    if isinstance(app, str):
        return is_result_id(app) or ("://" not in app and app.lower().endswith(ENDINGS))
    return isinstance(app, Result | os.PathLike)


async def read_recording(app: object, rows: Sequence[Row]) -> Recording:
    """Match the rows with the answers of a side for which `is_recorded` holds."""
    if isinstance(app, Result):
        return await asyncio.to_thread(match_answers, rows, tested_answers(app), app.id)
    if isinstance(app, str) and is_result_id(app):
        from evals_server.jobs.recorded import load_stored_run
        from evals_server.library.storing import open_store

        async with open_store() as svc:
            return await load_stored_run(svc, app, rows)
    from evals_server.datasets.answers import read_answers

    assert isinstance(app, str | os.PathLike)
    given = await asyncio.to_thread(read_answers, Path(app))
    return await asyncio.to_thread(match_answers, rows, given.answers, given.name)
