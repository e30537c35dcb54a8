"""Takes a job through its rounds to a decision, from wherever it had got to."""

import asyncio
from contextlib import AsyncExitStack

from evals_api.v1.events_pb2 import Event, RoundProgress
from evals_api.v1.results_pb2 import STATE_RUNNING, Evaluation, Round
from evals_server.core.metric import LATENCY
from evals_server.core.secrets import public_url, redact
from evals_server.core.wire import Subject, merge_usage, runs_of
from evals_server.jobs.compare import StoredSide, explain
from evals_server.jobs.context import Services
from evals_server.jobs.lanes import Lane
from evals_server.jobs.planning import Setup, set_up
from evals_server.jobs.reuse import MainRounds
from evals_server.jobs.scoring import open_panel
from evals_server.store import events, history
from evals_server.store.events import Journal
from evals_server.store.jobs import Job
from evals_server.targets.base import open_target
from evals_server.verdict.changes import ranked_changes
from evals_server.verdict.decision import Decision, decide
from evals_server.verdict.rounds import next_round
from evals_server.verdict.thresholds import best_at_zero, metric_of


async def conduct(svc: Services, job: Job) -> Decision:
    """Brings `job.subject` up to date as it goes."""
    return await _Conductor(svc, job, await set_up(svc, job)).run()


class _Conductor:
    def __init__(self, svc: Services, job: Job, setup: Setup) -> None:
        self._svc, self._job, self._setup, self._subject = svc, job, setup, job.subject
        self._thresholds = setup.plan.read_thresholds()
        self._journal = Journal(svc.db, svc.feeds, job, self._progress)
        self._lanes: list[Lane] = []

    async def run(self) -> Decision:
        async with AsyncExitStack() as stack:
            await self._open_lanes(stack)
            async with asyncio.TaskGroup() as tasks:
                for lane in self._lanes:
                    tasks.create_task(self._get_ready(lane))
            async with asyncio.TaskGroup() as tasks:
                flushing = tasks.create_task(self._journal.keep_flushing())
                await self._ask_rounds()
                flushing.cancel()
        return await self._decide()

    async def _open_lanes(self, stack: AsyncExitStack) -> None:
        svc, setup, plan = self._svc, self._setup, self._setup.plan
        timed = any(metric_of(name) == LATENCY.name for name in self._thresholds)
        panel = await stack.enter_async_context(
            open_panel(svc, setup.scorers, profile=plan.profile, always_latency=timed)
        )
        self._subject.state = STATE_RUNNING
        self._subject.notes[:] = plan.notes
        for run, side in zip(runs_of(self._subject), setup.sides, strict=True):
            target = stack.enter_context(open_target(side.settings, svc.pool, withheld=side.withheld))
            run.state, run.dataset_sha256 = STATE_RUNNING, plan.dataset_sha256
            run.deployment.url = redact(public_url(side.settings.url))
            run.judge_model, run.judge_rubric_ref = panel.judge_model, panel.rubric_ref
            self._lanes.append(Lane(run, target, side.settings.concurrency, panel, setup.rows, self._journal))

    async def _get_ready(self, lane: Lane) -> None:
        if self._subject.rounds:
            async for result in events.results(self._svc.db, self._job.seq, lane.run.role):
                lane.board.add(result)
        await lane.target.wait_ready(lane.run.deployment.commit, lane.rows[0])

    async def _ask_rounds(self) -> None:
        subject, sides = self._subject, [self._lanes[0].ask]
        if isinstance(subject, Evaluation) and subject.HasField("baseline"):
            sides.append(MainRounds(self._svc, self._job, subject, self._setup, self._lanes[1]).fill)
        if not subject.rounds:
            await self._begin_round("")
        while True:
            async with asyncio.TaskGroup() as tasks:
                for ask in sides:
                    tasks.create_task(ask(subject.rounds))
            await self._journal.flush()
            if not (why := await self._why_another_round()):
                return
            await self._begin_round(why)

    async def _begin_round(self, why: str) -> None:
        round = Round(number=self._subject.rounds + 1, limit=self._setup.plan.rounds, why=why)
        for part in (self._subject, *runs_of(self._subject)):
            part.rounds = round.number
        if isinstance(self._subject, Evaluation):
            self._subject.round_log.append(round)
        progress = RoundProgress(round=round, rows=len(self._setup.rows), sides=len(self._lanes))
        await self._journal.add(Event(round=progress))

    async def _why_another_round(self) -> str:
        plan = self._setup.plan
        if self._subject.rounds >= plan.rounds:
            return ""
        if not isinstance(self._subject, Evaluation):
            return f"{plan.rounds} rounds were asked for."
        # A gate of the same build that ran beside this one may have failed by now.
        failed_before = plan.failed_before or await history.has_failed(
            self._svc.db, self._subject.suite, self._subject.candidate.deployment
        )
        candidate, *main = (lane.board for lane in self._lanes)
        return await asyncio.to_thread(
            next_round,
            *(candidate, main[0] if main else None, self._thresholds),
            limit=plan.rounds,
            failed_before=failed_before,
        )

    async def _decide(self) -> Decision:
        sides = [StoredSide(self._job.seq, lane.run.role, lane.board) for lane in self._lanes]
        candidate, main = sides[0].board, sides[1].board if sides[1:] else None
        gate, floor = isinstance(self._subject, Evaluation), self._setup.plan.read_floor()
        decision = await asyncio.to_thread(decide, candidate, main, self._thresholds, gate=gate, floor=floor)
        if main is not None:
            changes = await asyncio.to_thread(ranked_changes, candidate, main, self._thresholds)
            await explain(self._svc, decision.comparison, changes, sides[0], sides[1])
        await asyncio.to_thread(self._progress, final=True)
        return decision

    def _progress(self, *, final: bool = False) -> Subject:
        for lane in self._lanes:
            answered_only = best_at_zero(lane.board.metrics, self._thresholds) if final else ()
            lane.board.summarise(lane.run, final=final, answered_only=answered_only)
        if isinstance(self._subject, Evaluation):
            self._subject.usage.Clear()
            for lane in self._lanes:
                merge_usage(self._subject.usage, lane.run.usage)
        return self._subject
