"""A server's background work: the queue of jobs, their recovery, and what runs on a schedule."""

import asyncio
import ctypes
import gc
import logging
import secrets
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from importlib import import_module

from evals_server.core import environment
from evals_server.core.errors import EvalsError
from evals_server.core.logs import about_job
from evals_server.jobs import retention
from evals_server.jobs.context import Queue, Services
from evals_server.jobs.queue import Queues, Worker, open_queues
from evals_server.jobs.reporting import announce
from evals_server.jobs.worker import execute, give_up
from evals_server.production import mlflow_scan, received
from evals_server.services.rpcs import RPCS
from evals_server.store import jobs
from evals_server.store.online import TEXT_DAYS, remove_texts

log = logging.getLogger(__name__)

_SWEEP_SECONDS = 2.0
_TRACE_POLL_SECONDS = 0.5
_HOUSEKEEPING_SECONDS = 3600.0
_WARM_UP_SECONDS = 2.0
_IMPORTED_BY_JOBS = ("cryptography.fernet", "evals_server.judges.judge", "evals_server.targets.http_json")


@asynccontextmanager
async def run_workers(svc: Services) -> AsyncIterator[None]:
    capacity = environment.max_queued()
    retention_days = environment.retention_days()
    await mlflow_scan.check_online(svc)

    async def prune(_: str) -> None:
        if retention_days:
            await retention.prune(svc, retention_days)

    async def note_that_queues_run(_: str) -> None:
        queues_run.set()

    queues_run = asyncio.Event()
    workers = {
        "jobs": Worker(partial(_logged, partial(execute, svc)), environment.max_running()),
        "online": Worker(partial(_logged, partial(mlflow_scan.scan, svc)), 8),
        "housekeeping": Worker(partial(_logged, prune), 1),
        "warm-up": Worker(note_that_queues_run, 1),
    }
    held: list[jobs.Job] = []
    async with open_queues(svc.db, workers) as queues:
        svc.queue = Queue(partial(_submit, queues), capacity)
        loops = [
            _every(_SWEEP_SECONDS, partial(_sweep, svc, queues)),
            _give_memory_back(svc),
            _every(_HOUSEKEEPING_SECONDS, queues.tidy),
            _every(_HOUSEKEEPING_SECONDS, lambda: remove_texts(svc.db, time.time() - TEXT_DAYS * 86400)),
            *(
                _on_schedule(queues, "online", suite.name, when.interval)
                for suite, when in svc.config.online()
            ),
        ]
        if svc.config.online("otlp"):
            loops.append(_every(_TRACE_POLL_SECONDS, partial(received.score_due, svc)))
        if retention_days:
            loops.append(_on_schedule(queues, "housekeeping", str(retention_days), _HOUSEKEEPING_SECONDS))
        tasks = [asyncio.create_task(loop) for loop in loops]
        try:
            await _warm_up(queues, queues_run)
            yield
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            held = svc.heartbeat.jobs()
    with suppress(EvalsError):
        await jobs.hand_over(svc.db, held)


async def _warm_up(queues: Queues, queues_run: asyncio.Event) -> None:
    """Do what the first job would otherwise wait for. DBOS takes a second to notice a new queue."""
    for module in _IMPORTED_BY_JOBS:
        import_module(module)
    for rpc in RPCS.values():
        _ = rpc.handler
    await _logged(queues.put, "warm-up", f"warm-up:{secrets.token_hex(8)}", "")
    # Another replica may happen to take the ticket.
    with suppress(TimeoutError):
        await asyncio.wait_for(queues_run.wait(), _WARM_UP_SECONDS)


async def _give_memory_back(svc: Services) -> None:
    """Once jobs have ended, return their memory to the system. The C library would keep it for reuse."""
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None
    seen = 0
    while True:
        await asyncio.sleep(_SWEEP_SECONDS)
        started = svc.counters["attempts", "first"] + svc.counters["attempts", "resumed"]
        if started > seen and not svc.heartbeat.jobs():
            seen = started
            gc.collect()
            if trim:
                await asyncio.to_thread(trim, 0)


def _ticket(job_id: str, attempt: int) -> str:
    """Each attempt is queued once, however many replicas notice that it is needed."""
    return f"{job_id}:{attempt}"


async def _submit(queues: Queues, job_id: str) -> None:
    # The job is stored, so it is accepted: if it cannot be queued now, the sweep does that later.
    await _logged(queues.put, "jobs", _ticket(job_id, 0), job_id)


async def _sweep(svc: Services, queues: Queues) -> None:
    """Picks up what a dead replica, or this one before its restart, left behind."""
    for job_id in await jobs.overdue(svc.db):
        with about_job(job_id):
            await give_up(svc, job_id)
    silent = {
        _ticket(job_id, attempt): job_id
        for job_id, attempt in await jobs.silent(svc.db)
        if not svc.heartbeat.has(job_id)
    }
    waiting = await queues.waiting(list(silent), jobs.SILENCE)
    for ticket, job_id in silent.items():
        if ticket not in waiting:
            with about_job(job_id):
                log.warning("Nobody is working on it, so it is queued again")
            await queues.put("jobs", ticket, job_id, urgent=True)
    for job_id in await jobs.unreported(svc.db):
        if job_id not in svc.deliveries:
            announce(svc, job_id)


async def _on_schedule(queues: Queues, queue: str, argument: str, seconds: float) -> None:
    # Every replica asks for each period's turn, and the ticket lets one of them have it.
    await _every(
        seconds, lambda: queues.put(queue, f"{queue}:{argument}:{time.time() // seconds:.0f}", argument)
    )


async def _every(seconds: float, work: Callable[[], Awaitable[None]]) -> None:
    while True:
        await _logged(work)
        await asyncio.sleep(seconds)


async def _logged(work: Callable[..., Awaitable[None]], *arguments: str) -> None:
    try:
        await work(*arguments)
    except EvalsError as error:
        log.warning("%s", error)
    except Exception:
        log.exception("Background work broke, and will be tried again")
