"""Compares stored runs row by row: two of them side by side, and a gate with the app's earlier builds."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Any

from evals_api.v1.results_pb2 import LOSS_BROKEN, TREND_UNCLEAR, BuildScore, Comparison, QuestionChange
from evals_api.v1.rows_pb2 import RowResult
from evals_server.core.errors import FailedPrecondition, NotFound
from evals_server.core.metric import Metric
from evals_server.core.names import build_key
from evals_server.core.rows import Row
from evals_server.core.wire import has_ended, runs_of
from evals_server.engine.plan import AnswerKey
from evals_server.engine.result import FetchAnswers, explain
from evals_server.jobs.context import Services
from evals_server.jobs.job import read_metrics, read_thresholds
from evals_server.store import answers, corrections, history, jobs, row_sets
from evals_server.verdict.broken import LostRows
from evals_server.verdict.changes import Change, ranked_changes
from evals_server.verdict.decision import decide
from evals_server.verdict.scoreboard import Scoreboard
from evals_server.verdict.thresholds import metric_of

_REMEMBERED = 4


@dataclass(frozen=True, slots=True)
class Pairing:
    comparison: Comparison
    changes: list[Change]
    """The lost rows come first, then the gained ones, and then the rest."""
    fetch: FetchAnswers

    @property
    def moved(self) -> list[Change]:
        return [change for change in self.changes if change.trend != TREND_UNCLEAR]


@dataclass(frozen=True, slots=True)
class StoredRun:
    job: jobs.Job
    role: int
    plan: Mapping[str, Any]
    rows: list[Row]


def require_rows(job: jobs.Job | None, name: str) -> jobs.Job:
    """Return the job if it has ended and its rows are stored. `name` is the id that the caller gave."""
    if job is None:
        raise NotFound(f"No run has the id {name!r}. List them with `evals runs list`.")
    if not has_ended(job.subject):
        raise FailedPrecondition(f"{name} has not ended. Wait for it, then try again.")
    if job.plan is None:
        raise FailedPrecondition(f"{name} has no rows. `evals runs show {job.id}` says why.")
    return job


async def open_run(svc: Services, run_id: str) -> StoredRun:
    job = require_rows(await jobs.of_run(svc.db, run_id), run_id)
    assert job.plan is not None
    role = next(run.role for run in runs_of(job.subject) if run.id == run_id)
    return StoredRun(job, role, job.plan, await row_sets.load(svc.db, job.row_set))


async def load_scoreboard(svc: Services, run_id: str) -> tuple[list[Row], Scoreboard]:
    run = await open_run(svc, run_id)
    return run.rows, await _scores(svc, run, run.rows, read_metrics(run.plan))


async def pair(svc: Services, candidate_id: str, baseline_id: str) -> Pairing:
    """Compare two runs. The last few pairings are kept for their next pages."""
    # Any replica may have corrected a score since.
    key = (candidate_id, baseline_id, await corrections.newest(svc.db))
    pairing: Pairing = svc.comparisons.pop(key, None) or await _pair(svc, candidate_id, baseline_id)
    svc.comparisons[key] = pairing
    if len(svc.comparisons) > _REMEMBERED:
        del svc.comparisons[next(iter(svc.comparisons))]
    return pairing


async def add_history(svc: Services, job: jobs.Job, changes: Sequence[QuestionChange]) -> None:
    """Give each of a gate's questions its scores in the app's earlier builds."""
    if not (wanted := {change.row_id: change for change in changes if change.metric}):
        return
    candidate = runs_of(job.subject)[0]
    own = candidate.deployment.commit
    builds = {build_key(own)} if own else set()
    for gate in await history.latest_gates(svc.db, job.subject.suite, job.instance, job.seq):
        commit = gate.candidate.deployment.commit
        if build_key(commit) in builds or gate.candidate.id == candidate.recorded_from:
            continue
        builds.add(build_key(commit) or gate.id)
        scores: dict[str, list[float]] = {}
        for result in await answers.of_rows(svc.db, gate.candidate.id, list(wanted)):
            change = wanted[result.row_id]
            score = result.scores.get(change.metric)
            # An id may have been given to another question since.
            asked = (result.input, *(turn.input for turn in result.transcript))
            is_same = any(text.startswith(change.input.removesuffix("…")) for text in asked)
            if score and score.HasField("value") and is_same:
                scores.setdefault(result.row_id, []).append(score.value)
        for row_id, values in scores.items():
            wanted[row_id].history.insert(
                0, BuildScore(evaluation_id=gate.id, commit=commit, score=fmean(values))
            )


async def _scores(
    svc: Services, run: StoredRun, rows: Sequence[Row], metrics: Mapping[str, Metric]
) -> Scoreboard:
    board, places = Scoreboard(rows, metrics), {row.id: place for place, row in enumerate(rows)}
    async for result in answers.results(svc.db, run.job.seq, run.role):
        if (place := places.get(result.row_id)) is not None:
            board.add(result, place)
    return board


async def _pair(svc: Services, candidate_id: str, baseline_id: str) -> Pairing:
    new, old = runs = await open_run(svc, candidate_id), await open_run(svc, baseline_id)
    stored_at = [{row.id: position for position, row in enumerate(run.rows)} for run in runs]
    if not (rows := [row for row in new.rows if row.id in stored_at[1]]):
        raise FailedPrecondition(
            f"{candidate_id} and {baseline_id} share no row id, so they cannot be compared."
        )
    sources = [
        (run.job.seq, run.role, [at[row.id] for row in rows]) for run, at in zip(runs, stored_at, strict=True)
    ]

    async def fetch(keys: Sequence[AnswerKey]) -> list[RowResult]:
        return await answers.pick(
            svc.db, [(*sources[side][:2], sources[side][2][at], n) for side, at, n in keys]
        )

    metrics = read_metrics(old.plan) | read_metrics(new.plan)
    # Thresholds say which way is better, and which metrics matter most. They are not applied.
    thresholds = {
        name: limit
        for name, limit in read_thresholds(new.plan["thresholds"]).items()
        if metric_of(name) in metrics
    }
    sides = (await _scores(svc, new, rows, metrics), await _scores(svc, old, rows, metrics), thresholds)
    comparison = (await asyncio.to_thread(decide, *sides, gate=False)).comparison
    for figures in comparison.metrics:
        for name in ("min", "max", "tolerance", "verdict", "close"):
            figures.ClearField(name)
    lost = await asyncio.to_thread(LostRows, *sides)
    places = {rows[at].id: at for at in lost.rows}
    for side, run_id in enumerate((candidate_id, baseline_id)):
        for result in await answers.of_rows(svc.db, run_id, list(places), checks=True):
            result.position = places[result.row_id]
            lost.add(side, result)
    ranked = partial(ranked_changes, *sides, include_unchanged=True, broken=lost.with_loss(LOSS_BROKEN))
    changes = lost.label(await asyncio.to_thread(ranked))
    await explain(comparison, changes, fetch)
    return Pairing(comparison, changes, fetch)
