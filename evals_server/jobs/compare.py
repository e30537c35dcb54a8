"""Two stored runs side by side, with the answers behind each change."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from evals_api.v1.results_pb2 import TREND_BETTER, TREND_UNCLEAR, TREND_WORSE, Comparison
from evals_api.v1.runs_pb2 import RowComparison
from evals_server.core.errors import FailedPrecondition, NotFound
from evals_server.core.metric import Metric
from evals_server.core.rows import Row
from evals_server.core.wire import has_ended, runs_of
from evals_server.jobs.context import Services
from evals_server.jobs.job import Plan
from evals_server.store import events, jobs, row_sets
from evals_server.verdict.changes import Change, describe, ranked_changes
from evals_server.verdict.decision import decide
from evals_server.verdict.scoreboard import Scoreboard
from evals_server.verdict.thresholds import metric_of

_LISTED = 20
_REMEMBERED = 4


@dataclass(frozen=True, slots=True)
class StoredSide:
    job: int
    role: int
    board: Scoreboard
    positions: Sequence[int] | None = None
    """Where the run stores each of the board's rows, if the board holds only some of them."""

    def key(self, position: int, round: int) -> tuple[int, int, int, int]:
        return self.job, self.role, self.positions[position] if self.positions else position, round


@dataclass(frozen=True, slots=True)
class Pairing:
    candidate: StoredSide
    baseline: StoredSide
    comparison: Comparison
    changes: list[Change]
    """Those lost, those gained, then the rest."""

    @property
    def moved(self) -> list[Change]:
        return [change for change in self.changes if change.trend != TREND_UNCLEAR]


async def side_by_side(
    svc: Services, changes: Sequence[Change], candidate: StoredSide, baseline: StoredSide
) -> list[RowComparison]:
    keys = [
        key
        for change in changes
        for key in (
            candidate.key(change.position, change.candidate_round),
            baseline.key(change.position, change.baseline_round),
        )
    ]
    results = await events.pick(svc.db, keys)
    return [
        RowComparison(change=describe(change, new, old), trend=change.trend, candidate=new, baseline=old)
        for change, new, old in zip(changes, results[::2], results[1::2], strict=True)
    ]


async def explain(
    svc: Services,
    comparison: Comparison,
    changes: Sequence[Change],
    candidate: StoredSide,
    baseline: StoredSide,
) -> None:
    """Adds the questions that were lost and gained."""
    lost = [change for change in changes if change.trend == TREND_WORSE]
    gained = [change for change in changes if change.trend == TREND_BETTER]
    comparison.lost_count, comparison.gained_count = len(lost), len(gained)
    for row in await side_by_side(svc, lost[:_LISTED] + gained[:_LISTED], candidate, baseline):
        (comparison.lost if row.trend == TREND_WORSE else comparison.gained).append(row.change)


async def pair(svc: Services, candidate_id: str, baseline_id: str) -> Pairing:
    """Ended runs never change, so the last few pairings are kept for their next pages."""
    key = (candidate_id, baseline_id)
    pairing: Pairing = svc.comparisons.pop(key, None) or await _pair(svc, *key)
    svc.comparisons[key] = pairing
    if len(svc.comparisons) > _REMEMBERED:
        del svc.comparisons[next(iter(svc.comparisons))]
    return pairing


async def load_scoreboard(svc: Services, run_id: str) -> tuple[list[Row], Scoreboard]:
    run = await _open(svc, run_id)
    return run.rows, (await _side(svc, run, run.rows, run.plan.read_metrics())).board


@dataclass(frozen=True, slots=True)
class _Opened:
    job: jobs.Job
    role: int
    plan: Plan
    rows: list[Row]


async def _open(svc: Services, run_id: str) -> _Opened:
    if (job := await jobs.of_run(svc.db, run_id)) is None:
        raise NotFound(f"No run has the id {run_id!r}. List them with `evals runs list`.")
    if not has_ended(job.subject):
        raise FailedPrecondition(f"{run_id} has not ended. Wait for it, then try again.")
    if job.plan is None:
        raise FailedPrecondition(f"{run_id} has no rows. `evals runs show {job.id}` says why.")
    role = next(run.role for run in runs_of(job.subject) if run.id == run_id)
    return _Opened(job, role, Plan(**job.plan), await row_sets.load(svc.db, job.row_set))


async def _side(
    svc: Services, run: _Opened, rows: Sequence[Row], metrics: Mapping[str, Metric]
) -> StoredSide:
    board, places = Scoreboard(rows, metrics), {row.id: place for place, row in enumerate(rows)}
    async for result in events.results(svc.db, run.job.seq, run.role):
        if (place := places.get(result.row_id)) is not None:
            board.add(result, place)
    stored = {row.id: position for position, row in enumerate(run.rows)}
    return StoredSide(run.job.seq, run.role, board, [stored[row.id] for row in rows])


async def _pair(svc: Services, candidate_id: str, baseline_id: str) -> Pairing:
    new, old = await _open(svc, candidate_id), await _open(svc, baseline_id)
    old_ids = {row.id for row in old.rows}
    if not (rows := [row for row in new.rows if row.id in old_ids]):
        raise FailedPrecondition(
            f"{candidate_id} and {baseline_id} share no row id, so they cannot be compared."
        )
    metrics = old.plan.read_metrics() | new.plan.read_metrics()
    candidate, baseline = await _side(svc, new, rows, metrics), await _side(svc, old, rows, metrics)

    # Thresholds say which way is better, and which metrics matter most. They are not applied.
    thresholds = {
        name: limit for name, limit in new.plan.read_thresholds().items() if metric_of(name) in metrics
    }
    boards = (candidate.board, baseline.board, thresholds)
    comparison = (await asyncio.to_thread(decide, *boards, gate=False)).comparison
    for figures in comparison.metrics:
        for name in ("min", "max", "tolerance", "verdict", "close"):
            figures.ClearField(name)
    changes = await asyncio.to_thread(ranked_changes, *boards, include_unchanged=True)
    await explain(svc, comparison, changes, candidate, baseline)
    return Pairing(candidate, baseline, comparison, changes)
