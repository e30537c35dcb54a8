"""Accepts gates and runs, finds them for a caller, and hands them to a worker."""

import asyncio
import re
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

from evals_api.v1.results_pb2 import STATE_QUEUED, Deployment, Estimate, Role, Run
from evals_server.config.suites import Suite
from evals_server.core.caller import Caller
from evals_server.core.errors import EvalsError, FailedPrecondition, InvalidInput, PermissionDenied
from evals_server.core.limits import CONCURRENCY, URL_CHARS
from evals_server.core.logs import current_job
from evals_server.core.names import check_name, new_id
from evals_server.core.secrets import public_url, redact
from evals_server.core.text import fingerprint
from evals_server.core.wire import Subject, has_ended, runs_of
from evals_server.http.addresses import check_url
from evals_server.jobs.context import Services
from evals_server.jobs.job import Order, seal
from evals_server.jobs.reporting import announce, is_reported
from evals_server.jobs.worker import execute
from evals_server.store import jobs
from evals_server.store.jobs import Job

_REPOSITORY = re.compile(r"[\w-][\w.-]*/(?!\.\.?$)[\w.-]+", re.ASCII)


def check_deployment(field: str, deployment: Deployment) -> None:
    for name in ("commit", "instance", "id", "repository"):
        check_name(f"{field}.{name}", getattr(deployment, name))
    check_name(f"{field}.url", deployment.url, limit=URL_CHARS)
    if deployment.repository and not _REPOSITORY.fullmatch(deployment.repository):
        raise InvalidInput(f"{field}.repository must be written as owner/name.")
    try:
        deployment.deployed_at.ToJsonString()
    except ValueError:
        raise InvalidInput(f"{field}.deployed_at is not a time between the years 1 and 9999.") from None
    if deployment.url:
        try:
            check_url(deployment.url)
        except ValueError as error:
            raise InvalidInput(f"{field}.url: {error}") from None


def choose_suite(svc: Services, caller: Caller, name: str, instance: str) -> Suite:
    check_name("suite", name)
    caller.require_instance(instance)
    suite = svc.config.suite(name, instance)
    # Another app's suite would lend its target, its key and its questions.
    if caller.instances and suite.name != (own := svc.config.suite(instance=instance).name):
        raise PermissionDenied(
            f"Token {caller.name!r} may use only the suite that gates {instance!r}, which is {own!r}."
        )
    return suite


def new_run(role: Role.ValueType, deployment: Deployment) -> Run:
    return Run(id=new_id("run"), role=role, deployment=deployment)


async def start(
    svc: Services, caller: Caller, suite: Suite, subject: Subject, order: Order, request_id: str
) -> Job:
    """Store the job and hand it to a worker. A repeated `request_id` returns the first job."""
    check_name("request_id", request_id)
    builds = [(run.deployment.SerializeToString(deterministic=True).hex()) for run in runs_of(subject)]
    asked = [suite.name, builds, order.rounds, order.row_ids, order.tags, order.recorded]
    request_digest = fingerprint(asked) if request_id else ""
    order = _admit(svc, caller, suite, subject, order)

    async def accept() -> Job:
        job = await jobs.create(
            svc.db,
            subject,
            asdict(order),
            request_key=fingerprint([subject.DESCRIPTOR.name, caller.name, request_id])
            if request_id
            else None,
            request_digest=request_digest,
            deadline=suite.deadline,
            capacity=svc.queue.capacity if svc.queue else None,
        )
        if job.id == subject.id:
            if is_reported(svc, subject):
                announce(svc, job.id)
            await _dispatch(svc, job.id)
        return job

    # A caller that hangs up must not leave a job stored but never started.
    job = await asyncio.shield(accept())
    current_job.set(job.id)
    caller.require_instance(job.instance)
    return job


async def dry_run(svc: Services, caller: Caller, suite: Suite, subject: Subject, order: Order) -> Estimate:
    from evals_server.jobs.estimate import estimate

    return await estimate(svc, subject, _admit(svc, caller, suite, subject, order))


def _admit(svc: Services, caller: Caller, suite: Suite, subject: Subject, order: Order) -> Order:
    """Check what the caller may ask for, mark the job as queued, and return its order as it is stored."""
    if order.concurrency > CONCURRENCY:
        raise InvalidInput(f"concurrency is {order.concurrency:,}. The limit is {CONCURRENCY:,}.")
    # A key is known to redaction only once it has been read. One that cannot be read is reported later.
    with suppress(InvalidInput):
        suite.target.read_key()
    for run in runs_of(subject):
        run.deployment.url = redact(public_url(run.deployment.url))
    for part in (subject, *runs_of(subject)):
        part.state, part.suite, part.started_by = STATE_QUEUED, suite.name, caller.name
        part.created_at.GetCurrentTime()
    instance = runs_of(subject)[0].deployment.instance
    for run in runs_of(subject):
        caller.require_repository(run.deployment.repository, instance, svc.config.gate.repositories)
    vouched_for = "platform" in caller.scopes and bool(instance) and svc.config.watches(instance)
    return replace(
        order,
        url=seal(order.url, svc.secret),
        main_url=seal(order.main_url, svc.secret),
        local=caller.local,
        trusted=caller.local or vouched_for,
        app_dir=str(svc.app_dir.absolute()) if svc.app_dir else "",
        suite_file=str(svc.config.path.absolute()) if svc.config.path else "",
    )


async def find(svc: Services, caller: Caller, job_id: str) -> Job:
    """Return the job that has this id or this run, if the caller may see it."""
    check_name("id", job_id, required=True)
    job = await jobs.require(svc.db, job_id)
    current_job.set(job.id)
    caller.require_instance(job.instance)
    return job


async def suite_file_of(svc: Services, job_id: str) -> Path | None:
    """Return the file that an unfinished job was started from."""
    job = await jobs.find(svc.db, job_id)
    return Path(path) if job and (path := Order(**job.order).suite_file) else None


async def resume(svc: Services, job_id: str) -> None:
    """Take over an interrupted job, with a new deadline."""
    job = await jobs.require(svc.db, job_id)
    if has_ended(job.subject):
        raise FailedPrecondition(f"{job_id} has already ended. See it with `evals runs show {job_id}`.")
    await jobs.extend(svc.db, job, svc.config.suite(job.subject.suite).deadline)
    await _dispatch(svc, job.id)


async def _dispatch(svc: Services, job_id: str) -> None:
    if svc.queue:
        await svc.queue.submit(job_id)
        return

    async def work() -> None:
        try:
            await execute(svc, job_id)
        except EvalsError as error:
            svc.stranded[job_id] = error
            svc.feeds.nudge(job_id)

    task = asyncio.create_task(work())
    svc.tasks.add(task)
    task.add_done_callback(svc.tasks.discard)
