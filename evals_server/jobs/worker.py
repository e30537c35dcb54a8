"""Runs a stored job to its end, and ends those that cannot get there."""

import asyncio
import logging
from collections.abc import Callable
from functools import partial

from evals_api.v1.results_pb2 import (
    STATE_CANCELLED,
    STATE_FINISHED,
    VERDICT_ERROR,
    VERDICT_FAIL,
    Reason,
    State,
    Verdict,
)
from evals_server.core.errors import OVERDUE, EvalsError, InvalidAppFile, first_error
from evals_server.core.logs import current_job
from evals_server.core.secrets import redact, secret_scope
from evals_server.core.text import shorten, well_formed
from evals_server.core.wire import Subject, verdict_word
from evals_server.engine.evaluate import evaluate
from evals_server.engine.result import Result, close
from evals_server.jobs.compare import add_history
from evals_server.jobs.context import Services
from evals_server.jobs.correcting import keep_findings
from evals_server.jobs.planning import open_plan
from evals_server.jobs.reporting import announce, is_reported
from evals_server.jobs.sink import StoredSink
from evals_server.store import jobs
from evals_server.store.database import DatabaseAway
from evals_server.store.events import Superseded

log = logging.getLogger(__name__)

Conclusion = Callable[[Subject], None]

_LEFT = "Left: it has ended elsewhere, or is another worker's now"


async def execute(svc: Services, job_id: str) -> None:
    """Run a job. It asks only what is lacking and fences off any earlier worker, so it is always safe."""
    current_job.set(job_id)
    with secret_scope():
        await _execute(svc, job_id)


async def _execute(svc: Services, job_id: str) -> None:
    # A job that was queued again because of an outage may be back in its first worker's hands by now.
    if (job := await jobs.claim(svc.db, job_id, by_force=svc.queue is None)) is None:
        return
    svc.counters["attempts", "first" if job.attempt == 1 else "resumed"] += 1
    log.info("Started, attempt %d", job.attempt)
    try:
        async with svc.heartbeat.keep(job):
            result = await _evaluate(svc, job)
            await add_history(svc, job, result.decision.comparison.lost)
            await asyncio.to_thread(result.write_into, job.subject)
    except Exception as raised:
        error = first_error(raised)
        if isinstance(error, Superseded) or (isinstance(error, DatabaseAway) and svc.queue):
            log.info(_LEFT)
            return
        conclusion = _failure(error)
    else:

        def conclusion(stored: Subject) -> None:
            stored.CopyFrom(job.subject)  # type: ignore[arg-type]

    await _end(svc, job_id, conclusion, job.attempt)


async def _evaluate(svc: Services, job: jobs.Job) -> Result:
    async with open_plan(svc, job) as (plan, sides), asyncio.TaskGroup() as tasks:
        sink = StoredSink(svc, job, plan, sides)
        flushing = tasks.create_task(sink.journal.keep_flushing())
        result = await evaluate(plan, sides, sink)
        flushing.cancel()
    await keep_findings(svc.db, job, plan, result.table)
    return result


async def cancel(svc: Services, job_id: str, by: str) -> None:
    """Cancel a job at once, whichever replica has it."""
    await _end(svc, job_id, _stopped(f"Cancelled by {by}.", state=STATE_CANCELLED), None)


async def give_up(svc: Services, job_id: str, why: str = OVERDUE) -> None:
    await _end(svc, job_id, _stopped(why), None)


async def _end(svc: Services, job_id: str, conclusion: Conclusion, attempt: int | None) -> None:
    async def end() -> None:
        ended = await jobs.end(svc.db, job_id, conclusion, attempt=attempt, report=partial(is_reported, svc))
        if ended is None:
            if attempt is not None:
                log.info(_LEFT)
            return
        svc.heartbeat.stop(job_id)
        if is_reported(svc, ended):
            announce(svc, job_id)
        svc.feeds.nudge(job_id)
        verdict = verdict_word(ended.verdict)
        svc.counters["verdicts", verdict] += 1
        log.info("%s ended: %s", job_id, verdict)

    # A watcher can see the end, and close the services, before its reports have been put under way.
    task = asyncio.create_task(end())
    svc.endings.add(task)
    task.add_done_callback(svc.endings.discard)
    await asyncio.shield(task)


def _failure(error: BaseException) -> Conclusion:
    if isinstance(error, TimeoutError):
        return _stopped(OVERDUE)
    if isinstance(error, EvalsError):
        return _stopped(str(error), VERDICT_FAIL if isinstance(error, InvalidAppFile) else VERDICT_ERROR)
    log.error("The job broke", exc_info=error)
    return _stopped(f"An internal fault stopped it ({type(error).__name__}). The log has the details.")


def _stopped(
    message: str, verdict: Verdict.ValueType = VERDICT_ERROR, state: State.ValueType = STATE_FINISHED
) -> Conclusion:
    reason = Reason(verdict=verdict, message=shorten(well_formed(redact(message)), 10_000))
    return lambda stored: close(stored, state, verdict, [reason])
