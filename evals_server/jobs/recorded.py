"""Loads the answers that stand in for a job's sides: those of a stored run, or the caller's own."""

import asyncio
import base64
from collections.abc import Sequence
from itertools import zip_longest

from evals_api.v1.results_pb2 import Run
from evals_api.v1.rows_pb2 import RecordedAnswers, RowResult
from evals_server.core.rows import Row
from evals_server.core.wire import runs_of
from evals_server.engine.recorded import Recording, fit_recordings, match_answers
from evals_server.jobs.compare import require_rows
from evals_server.jobs.context import Services
from evals_server.jobs.job import Order
from evals_server.store import answers, corrections, jobs

_DOUBTED = "its gate doubted that this answer was the side's own"


async def load_recordings(
    svc: Services, order: Order, runs: Sequence[Run], rows: Sequence[Row]
) -> list[Recording | None]:
    """Return each side's answers to these rows, or None for a side that is called."""
    found = [
        await _load(svc, stored, rows, run.recorded_from) if stored else None
        for run, stored in zip_longest(runs, order.recorded, fillvalue=None)
        if run
    ]
    return fit_recordings(found, some_rows=order.is_partial, timed_together=order.rescored)


async def answered_rows(svc: Services, order: Order, runs: Sequence[Run], rows: Sequence[Row]) -> list[int]:
    recording = await _load(svc, order.recorded[0], rows, runs[0].recorded_from)
    return [at for at, given in enumerate(recording.answers) if given]


async def _load(svc: Services, stored: str, rows: Sequence[Row], name: str) -> Recording:
    given = RecordedAnswers.FromString(base64.b64decode(stored))
    if not given.run_id:
        return await asyncio.to_thread(match_answers, rows, given.answers, name)
    return await load_stored_run(svc, given.run_id, rows)


async def load_stored_run(svc: Services, name: str, rows: Sequence[Row]) -> Recording:
    """Match a stored run's answers with these rows. A gate's id stands for its candidate."""
    job = require_rows(await jobs.find(svc.db, name), name)
    side, run = next((n, run) for n, run in enumerate(runs_of(job.subject)) if name in (run.id, job.id))
    findings = await corrections.load_findings(svc.db, job)
    doubted, confirmed = (
        {(round, at) for whose, round, at in findings.get(kind, ()) if whose == side}
        for kind in ("doubted", "confirmed")
    )
    results: list[RowResult] = []
    confirmed_ids = set()
    async for result in answers.results(svc.db, job.seq, run.role, uncounted=True):
        if (key := (result.round, result.position)) in doubted:
            result.interrupted = _DOUBTED
        elif key in confirmed:
            confirmed_ids.add(result.row_id)
        results.append(result)
    return await asyncio.to_thread(match_answers, rows, results, name, confirmed_ids)
