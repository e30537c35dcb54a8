"""Tells outside systems about a job, behind the work and never in its way."""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from itertools import dropwhile

from evals_api.v1.results_pb2 import (
    STATE_CANCELLED,
    VERDICT_ERROR,
    VERDICT_FAIL,
    Deployment,
    Evaluation,
    Reason,
    Report,
)
from evals_api.v1.rows_pb2 import RowResult
from evals_server.core.errors import EvalsError, FailedPrecondition
from evals_server.core.logs import current_job
from evals_server.core.names import build_key
from evals_server.core.secrets import redact
from evals_server.core.text import fingerprint, one_line, well_formed
from evals_server.core.wire import Subject, has_ended, is_for_release, mlflow_link, runs_of
from evals_server.jobs.context import Services
from evals_server.reporters.base import ReportContent, Reporter
from evals_server.store import answers, history, jobs
from evals_server.store.leases import in_turn
from evals_server.verdict.promotion import clears, result_that_counts, standing_of_commit

log = logging.getLogger(__name__)


def is_reported(svc: Services, subject: Subject) -> bool:
    return any(reporter.wants(subject) for reporter in svc.reporters)


def announce(svc: Services, job_id: str, *, again: bool = False) -> None:
    """Start sending the job as it then stands, after its earlier reports."""
    earlier = svc.deliveries.get(job_id)

    async def send() -> None:
        current_job.set(job_id)
        try:
            if earlier:
                await earlier
            await _deliver_in_turn(svc, job_id, again)
        except EvalsError as error:
            log.warning("The reports of %s could not be recorded: %s", job_id, error)
        finally:
            if svc.deliveries.get(job_id) is asyncio.current_task():
                del svc.deliveries[job_id]

    svc.deliveries[job_id] = asyncio.create_task(send())


async def reports_of(svc: Services, job_id: str) -> list[Report]:
    """Wait for the reports that are under way."""
    if svc.endings:
        await asyncio.wait(svc.endings)
    if delivery := svc.deliveries.get(job_id):
        await asyncio.shield(delivery)
    return list((await jobs.require(svc.db, job_id)).subject.reports)


async def report_again(svc: Services, job_id: str) -> list[Report]:
    job = await jobs.require(svc.db, job_id)
    if not has_ended(job.subject):
        raise FailedPrecondition(f"{job_id} has not ended, so there is no result to report yet.")
    if not is_reported(svc, job.subject):
        raise FailedPrecondition(
            f"No reporter is set up for {job_id}. Set MLFLOW_TRACKING_URI, SEAGIT_URL or GITHUB_TOKEN as "
            "they were when it ran."
        )
    announce(svc, job.id, again=True)
    return await reports_of(svc, job.id)


async def _deliver_in_turn(svc: Services, job_id: str, again: bool) -> None:
    # One sender at a time, across replicas, each reading the job afresh: so "running" never follows a result.
    async with in_turn(svc.db, f"report:{job_id}"):
        job = await jobs.require(svc.db, job_id)
        if again or job.unreported or not has_ended(job.subject):
            await _deliver(svc, job)


async def _deliver(svc: Services, job: jobs.Job) -> None:
    subject = job.subject
    roles = {run.id: run.role for run in runs_of(subject)}

    def rows(run_id: str) -> AsyncIterator[RowResult]:
        return answers.results(svc.db, job.seq, roles[run_id])

    link = page_of(svc, subject)
    reports = {report.reporter: report for report in subject.reports}
    for reporter in svc.reporters:
        if reporter.wants(subject):
            send = _send_for_the_commit if reporter.per_commit else _send
            report = reports[reporter.name] = await send(svc, reporter, ReportContent(subject, rows, link))
            link = report.url or link
    if has_ended(subject):
        await jobs.save_reports(svc.db, job, list(reports.values()))


async def _send_for_the_commit(svc: Services, reporter: Reporter, content: ReportContent) -> Report:
    """Send the result that now stands for the commit. Its gates share one status, so they take turns."""
    gate = content.subject
    assert isinstance(gate, Evaluation)
    build = gate.candidate.deployment
    async with in_turn(svc.db, f"status:{fingerprint([build.repository.lower(), build_key(build.commit)])}"):
        gates = [each for each in await history.gates_of_commit(svc.db, build) if is_for_release(each)]
        shown = _latest_attempt(gate, gates)
        if clears(shown):
            shown = standing_of_commit(shown, gates)
        if shown.id != gate.id:
            content = replace(content, subject=shown, link=mlflow_link(shown) or page_of(svc, shown))
        return await _send(svc, reporter, replace(content, weighed=frozenset(each.id for each in gates)))


def _latest_attempt(gate: Evaluation, gates: Sequence[Evaluation]) -> Evaluation:
    """Return the gate's newest rerun that was not cancelled, or else itself. `gates` come newest first."""
    instance = gate.candidate.deployment.instance
    for other in gates:
        if other.id == gate.id:
            break
        is_rerun = (other.suite, other.candidate.deployment.instance) == (gate.suite, instance)
        if is_rerun and other.state != STATE_CANCELLED:
            return other
    return gate


def page_of(svc: Services, subject: Subject) -> str:
    kind = "evaluations" if isinstance(subject, Evaluation) else "runs"
    return svc.public_url and f"{svc.public_url}/ui/{kind}/{subject.id}"


async def to_act_on(svc: Services, gate: Evaluation) -> Evaluation:
    """Return the gate for those that act on its verdict alone: as an error, if its pass does not count."""
    if not clears(gate):
        return gate
    why, instance = gate.advisory, gate.candidate.deployment.instance
    if not (why or gate.HasField("baseline")) and await history.has_compared(svc.db, gate.suite, instance):
        why = "It left out main, against which this app has been gated before."
    if not why and (fail := await _fail_that_stands(svc, gate)):
        why = f"It checked less than {fail.id}, in which this build failed, and so does not replace it."
    if not why:
        return gate
    blocked = Evaluation.FromString(gate.SerializeToString())
    blocked.verdict = VERDICT_ERROR
    blocked.reasons.insert(0, Reason(metric="promotion", verdict=VERDICT_ERROR, message=why))
    return blocked


async def _fail_that_stands(svc: Services, gate: Evaluation) -> Evaluation | None:
    build = gate.candidate.deployment
    attempts = await history.attempts(svc.db, gate.suite, build)
    up_to_it = list(dropwhile(lambda attempt: attempt.id != gate.id, attempts))
    result = result_that_counts(up_to_it, build, Deployment())
    return result if result and result.verdict == VERDICT_FAIL else None


async def _send(svc: Services, reporter: Reporter, content: ReportContent) -> Report:
    if reporter.releases and isinstance(content.subject, Evaluation):
        content = replace(content, subject=await to_act_on(svc, content.subject))
    try:
        return Report(reporter=reporter.name, delivered=True, url=await reporter.send(content))
    except EvalsError as error:
        why = one_line(well_formed(redact(str(error))), 1000)
        log.info("The report to %s was not delivered: %s", reporter.name, why)
    except Exception as error:
        why = f"An internal fault stopped it ({type(error).__name__}). The log has the details."
        log.exception("The reporter %s broke", reporter.name)
    svc.counters["undelivered_reports", reporter.name] += 1
    return Report(reporter=reporter.name, error=why)
