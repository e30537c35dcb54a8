"""Saves a result of the Python API where `evals runs` finds it.

It is saved once it is whole, since no other process could finish a job whose sides are functions.
"""

import asyncio
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import replace

from evals_api.v1.events_pb2 import Event, RowProgress
from evals_api.v1.results_pb2 import STATE_QUEUED
from evals_api.v1.rows_pb2 import RowResult
from evals_server.config.loading import empty_config
from evals_server.config.suite_rows import dataset_sha256
from evals_server.core.wire import Subject, runs_of
from evals_server.engine.plan import Plan
from evals_server.jobs.context import Services, open_services
from evals_server.jobs.correcting import keep_findings, load_corrections
from evals_server.jobs.job import write_rules
from evals_server.library.arguments import Request
from evals_server.store import jobs, row_sets
from evals_server.store.events import Journal
from evals_server.verdict.table import Table

_SAVING_SECONDS = 3600


def open_store() -> AbstractAsyncContextManager[Services]:
    return open_services(empty_config({}))


async def with_corrections(svc: Services, request: Request, plan: Plan) -> Plan:
    suite = request.suite
    return replace(
        plan, corrections=await load_corrections(svc.db, suite.name, "", suite.scorers, suite.profile)
    )


async def save(
    svc: Services,
    request: Request,
    plan: Plan,
    table: Table,
    subject: Subject,
    answers: Sequence[Sequence[RowResult]],
) -> None:
    digest = await asyncio.to_thread(dataset_sha256, plan.rows)
    for run in runs_of(subject):
        run.dataset_sha256 = digest
    begun = type(subject).FromString(subject.SerializeToString())
    for part in (begun, *runs_of(begun)):
        part.state = STATE_QUEUED
        part.ClearField("verdict")
    await jobs.create(svc.db, begun, {}, request_key=None, deadline=_SAVING_SECONDS, capacity=None)
    job = await jobs.claim(svc.db, subject.id, by_force=True)
    assert job is not None
    frozen = write_rules(plan.rules, plan.panel.metrics) | {
        "scorers": [scorer.to_entry() for scorer in request.suite.scorers],
        "profile": request.suite.profile,
        "dataset_sha256": digest,
        "partial": request.is_partial,
    }
    row_set = await row_sets.save(svc.db, plan.rows)
    await jobs.freeze(svc.db, job, frozen, row_set, personal=any(row.personal for row in plan.rows))

    journal = Journal(svc.db, svc.feeds, job, lambda: job.subject)
    for run, results in zip(runs_of(subject), answers, strict=True):
        for result in results:
            row = RowProgress(role=run.role, total=run.rows, done=result.position + 1, result=result)
            await journal.add_answer(Event(row=row), streamed=True, replaces=False)
    await journal.flush()
    await keep_findings(svc.db, replace(job, subject=subject), plan, table)

    def conclude(stored: Subject) -> None:
        stored.CopyFrom(subject)  # type: ignore[arg-type]

    await jobs.end(svc.db, job.id, conclude, attempt=job.attempt, report=lambda _: False)
