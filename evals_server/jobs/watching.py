"""Follows a job's event log, from any replica and any point."""

import time
from collections.abc import AsyncGenerator
from contextlib import aclosing

from evals_api.v1.events_pb2 import Event, Heartbeat
from evals_server.core import limits
from evals_server.core.errors import Exhausted, NotFound, OutOfRange
from evals_server.core.wire import Subject, has_ended, subject_of
from evals_server.jobs.context import Services
from evals_server.store import events, jobs
from evals_server.store.jobs import Job

HEARTBEAT_SECONDS = 10.0

_POLL_BUSY = 0.05
_POLL_IDLE = 1.0
"""Seconds between looks at the log of a job that another replica has."""


def admit_watcher(svc: Services) -> None:
    if svc.feeds.watchers >= limits.WATCHERS:
        raise Exhausted(
            f"This server already has {limits.WATCHERS:,} watchers. Try again later, or poll for the result."
        )


async def watch(svc: Services, job: Job, after: int = 0) -> AsyncGenerator[Event, None]:
    if after > job.last_sequence:
        raise OutOfRange(
            f"after_sequence is {after}, but the newest event of {job.id} is {job.last_sequence}."
        )
    if has_ended(job.subject) and after == job.last_sequence:
        return
    admit_watcher(svc)
    with svc.feeds.subscribe(job.id) as feed:
        feed.behind = True
        pause, last_sent = _POLL_BUSY, time.monotonic()
        while True:
            payloads = feed.take(after)
            if not payloads and feed.behind:
                feed.behind = False
                payloads = await events.after(svc.db, job.seq, after)
                feed.behind = feed.behind or bool(payloads)
            for payload in payloads:
                event = Event.FromString(payload)
                yield event
                if event.HasField("finished"):
                    return
            if payloads:
                after, pause, last_sent = after + len(payloads), _POLL_BUSY, time.monotonic()
                continue
            if job.id in svc.stranded:
                raise svc.stranded[job.id]
            if time.monotonic() - last_sent >= HEARTBEAT_SECONDS:
                if not await jobs.exists(svc.db, job.id):
                    raise NotFound(f"{job.id} was removed from the store. Start it again.")
                last_sent = time.monotonic()
                yield Event(heartbeat=Heartbeat())
            await feed.wait(HEARTBEAT_SECONDS / 2 if svc.heartbeat.has(job.id) else pause)
            pause = min(pause * 1.5, _POLL_IDLE)


async def outcome(svc: Services, job: Job) -> Subject:
    """Wait for the job to end."""
    async with aclosing(watch(svc, job, job.last_sequence)) as log:
        async for event in log:
            if event.HasField("finished"):
                return subject_of(event.finished)
    return job.subject
