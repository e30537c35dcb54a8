"""Takes an earlier result, a stored run or a file of answers as a side, in place of an app."""

import asyncio
import os
from collections.abc import Sequence
from pathlib import Path

from evals_server.core.names import is_result_id
from evals_server.core.rows import Row
from evals_server.datasets.files import ENDINGS
from evals_server.engine.recorded import Recording, match_answers
from evals_server.library.results import Result, tested_answers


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
