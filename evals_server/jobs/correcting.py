"""Corrects one score of a stored job and stores the verdict that follows. Later jobs get the score too."""

import asyncio
import math
from collections.abc import Sequence

from evals_api.v1.gate_pb2 import Correction
from evals_api.v1.results_pb2 import STATE_FINISHED, Evaluation
from evals_api.v1.rows_pb2 import SCORE_STATE_SCORED, CorrectedBy, RowResult, Score
from evals_server.config.plan_checks import no_such
from evals_server.core.errors import FailedPrecondition, InvalidInput, NotFound
from evals_server.core.rows import Row
from evals_server.core.text import count
from evals_server.core.wire import Subject, runs_of
from evals_server.datasets.rows import row_to_message
from evals_server.engine.corrections import CorrectedScore, Corrections, question_digest, why_not_correctable
from evals_server.engine.evaluate import conclude
from evals_server.engine.plan import AnswerKey, Plan
from evals_server.engine.revising import Replay, findings_of, revise
from evals_server.jobs.attempts import EarlierAttempts
from evals_server.jobs.compare import require_rows
from evals_server.jobs.context import Services
from evals_server.jobs.job import read_metrics, read_rules, read_scorers
from evals_server.jobs.reporting import announce, is_reported
from evals_server.scorers.base import Scorer
from evals_server.scorers.catalog import Profile
from evals_server.store import answers, corrections, jobs, row_sets
from evals_server.store.database import Database
from evals_server.store.leases import in_turn
from evals_server.verdict.table import Table

_LISTED_NOTES = 20


async def load_corrections(
    db: Database, suite: str, instance: str, scorers: Sequence[Scorer], profile: Profile | None
) -> Corrections:
    known = Corrections(scorers, profile)
    known.add(await corrections.of_app(db, suite, instance))
    return known


async def keep_findings(db: Database, job: jobs.Job, plan: Plan, table: Table) -> None:
    """Store what a later correction will need of a job's table, and note the corrections that it used."""
    if findings := findings_of(table):
        await corrections.save_findings(db, job, findings)
    if plan.corrections and (used := plan.corrections.used):
        await corrections.mark_used(db, used)
        job.subject.notes.append(
            f"{count(len(used), 'corrected score')} applied. See `evals runs corrections`."
        )


async def correct(svc: Services, job_id: str, entry: Correction, row_id: str, round: int) -> Subject:
    """Complete `entry` with the answer that it is about, apply it to the job, and log it."""
    async with in_turn(svc.db, f"correct:{job_id}"):
        job = require_rows(await jobs.get(svc.db, job_id), entry.run_id)
        rows, new = await row_sets.load(svc.db, job.row_set), _no_corrections(job)
        corrected = await _describe(svc, job, rows, new, entry, row_id, round)
        new.add([corrected])
        entry.verdict_before = job.subject.verdict
        changed = await _revise(svc, job, rows, new, corrected)
        entry.verdict_after = job.subject.verdict
        if sum(note.startswith("Corrected: ") for note in job.subject.notes) < _LISTED_NOTES:
            job.subject.notes.append(
                f"Corrected: {entry.actor} set {entry.metric} of {row_id} to {entry.value:g} ({entry.id})."
            )
        job.subject.corrected_at.CopyFrom(entry.created_at)
        report = is_reported(svc, job.subject)
        await corrections.append(svc.db, entry, corrected, job, changed, report=report)
    if report:
        announce(svc, job_id, again=True)
    return job.subject


def _no_corrections(job: jobs.Job) -> Corrections:
    assert job.plan is not None
    return Corrections(read_scorers(job.plan), job.plan["profile"])


async def _describe(
    svc: Services,
    job: jobs.Job,
    rows: Sequence[Row],
    new: Corrections,
    entry: Correction,
    row_id: str,
    round: int,
) -> CorrectedScore:
    """Find the one answer that a correction is about, and refuse a correction that does not fit it."""
    assert job.plan is not None
    positions = {row.id: at for at, row in enumerate(rows)}
    if row_id not in positions:
        raise NotFound(no_such(f"{entry.run_id} has no row with the id {row_id!r:.220}.", row_id, positions))
    position, role = positions[row_id], next(r.role for r in runs_of(job.subject) if r.id == entry.run_id)
    given = await answers.of_row(svc.db, job.seq, role, position)
    if not (given := [result for result in given if round in (0, result.round)]):
        raise NotFound(f"{entry.run_id} has no answer to {row_id!r}{f' in round {round}' if round else ''}.")

    names = [name for name in new.scorers if any(name in result.scores for result in given)]
    metric = entry.metric = entry.metric or (names[0] if len(names) == 1 else "")
    if metric not in names:
        problem = (
            f"{metric!r} is not a score that can be corrected" if metric else "Name the metric to correct"
        )
        raise InvalidInput(f"{problem}. This answer has: {', '.join(names) or 'none'}.")
    limits = read_metrics(job.plan)[metric]
    if not (math.isfinite(entry.value) and limits.low <= entry.value <= limits.high):
        wanted = f" from {limits.low:g} to {limits.high:g}" if limits.bounded else ""
        raise InvalidInput(f"The score is {entry.value:g}, but {metric} takes a number{wanted}.")
    if not (usable := [result for result in given if not why_not_correctable(result)]):
        raise FailedPrecondition(
            f"The score of {row_id!r} cannot be corrected: {why_not_correctable(given[0])}."
        )
    digests = {new.answer_digest(result, metric) for result in usable}
    if len(digests) > 1:
        rounds = ", ".join(str(result.round) for result in usable)
        raise InvalidInput(
            f"{row_id!r} got {count(len(digests), 'different answer')}. Name a round: {rounds}."
        )

    entry.scorer_revision = new.revision(metric)
    entry.row.CopyFrom(row_to_message(rows[position]))
    entry.answer.CopyFrom(usable[0])
    score = Score(
        value=entry.value,
        state=SCORE_STATE_SCORED,
        reason=f"corrected by {entry.actor}: {entry.reason}",
        corrected=CorrectedBy(id=entry.id, actor=entry.actor, scorer_revision=entry.scorer_revision),
    )
    return CorrectedScore(question_digest(rows[position]), digests.pop(), metric, score)


async def _revise(
    svc: Services, job: jobs.Job, rows: Sequence[Row], new: Corrections, corrected: CorrectedScore
) -> list[tuple[int, RowResult]]:
    """Write the new verdict into `job.subject`, and return the changed answers with their roles."""
    assert job.plan is not None
    subject, runs = job.subject, runs_of(job.subject)
    before, after = replays = [
        Replay(
            Table(rows, read_metrics(job.plan), len(runs), read_rules(job, job.plan)),
            live=[not run.recorded_from for run in runs],
        )
        for _ in range(2)
    ]
    changed: dict[AnswerKey, RowResult] = {}
    rewritten: list[tuple[int, RowResult]] = []
    for side, run in enumerate(runs):
        async for result in answers.results(svc.db, job.seq, run.role, uncounted=True):
            before.add(side, result)
            if new.apply(rows[result.position], result, keep_others=True):
                rewritten.append((run.role, result))
                if not result.uncounted:
                    changed[side, result.position, result.round] = result
            after.add(side, result)
    # A job that was cancelled or broke down has no verdict that scores could change.
    if subject.state != STATE_FINISHED or not subject.comparison.metrics:
        return rewritten

    if isinstance(subject, Evaluation):
        earlier = await corrections.of_app(svc.db, subject.suite, job.instance)
        for replay, entries in zip(replays, (earlier, [*earlier, corrected]), strict=True):
            (known := _no_corrections(job)).add(entries)
            attempts = EarlierAttempts(svc.db, subject, rows, replay.table.candidate.metrics, known)
            replay.table.attempts = await attempts.load()
    findings = await corrections.load_findings(svc.db, job)
    decision = await asyncio.to_thread(revise, before, after, findings, list(subject.reasons))

    async def fetch(keys: Sequence[AnswerKey]) -> list[RowResult]:
        stored = await answers.pick(svc.db, [(job.seq, runs[side].role, at, n) for side, at, n in keys])
        return [changed.get(key, result) for key, result in zip(keys, stored, strict=True)]

    (await conclude(after.table, decision, fetch)).write_over(subject)
    return rewritten
