"""Main's rounds: reused when another gate has them, asked once when several gates need them."""

import asyncio
import time

from evals_api.v1.results_pb2 import ROLE_BASELINE, Evaluation
from evals_api.v1.rows_pb2 import SCORE_STATE_ERRORED, RowResult
from evals_server.core.metric import LATENCY
from evals_server.core.names import canonical
from evals_server.core.secrets import MASK
from evals_server.core.text import fingerprint
from evals_server.core.wire import answer_of
from evals_server.engine.overlap import Overlap
from evals_server.jobs.context import Services
from evals_server.jobs.lanes import Lane
from evals_server.jobs.planning import Setup
from evals_server.store import events, main_rounds
from evals_server.store.jobs import Job
from evals_server.verdict.thresholds import metric_of

_LONGEST_POLL = 0.5


class MainRounds:
    def __init__(self, svc: Services, job: Job, gate: Evaluation, setup: Setup, lane: Lane) -> None:
        self._db, self._job, self._gate, self._lane = svc.db, job, gate, lane
        self._commit = canonical(lane.run.deployment.commit)
        self._forget = setup.order.fresh_main
        # Latency is compared only with answers given at the same time.
        self._reuse = not self._forget and not any(
            metric_of(name) == LATENCY.name and threshold.tolerance is not None
            for name, threshold in setup.plan.read_thresholds().items()
        )
        settings, judge = setup.sides[1].settings, svc.config.judge if lane.panel.judged else None
        price = settings.price and settings.price.model_dump()
        self._key = fingerprint(
            [
                *(job.instance, self._commit, settings.call_fingerprint(), price, setup.row_set),
                *(lane.panel.fingerprint, judge and judge.fingerprint()),
                *(settings.version_path, lane.run.deployment.deployed_at.ToNanoseconds()),
            ]
        )

    async def fill(self, round: int) -> None:
        if not self._commit:
            await self._lane.ask(round)
        elif not self._reuse or not await self._take_from_others(round):
            await self._ask_and_share(round)

    async def _take_from_others(self, round: int) -> bool:
        """Returns False if the round has become this gate's to ask."""
        pause = 0.02
        while (
            holder := await main_rounds.find_or_claim(self._db, self._key, round, self._job)
        ).job != self._job.seq:
            if holder.complete:
                await self._copy(holder, round)
                if self._lane.missing(round):
                    await self._lane.ask(round)
                return True
            await asyncio.sleep(pause)
            pause = min(pause * 1.5, _LONGEST_POLL)
        return holder.complete

    async def _ask_and_share(self, round: int) -> None:
        lane = self._lane
        if self._forget and round == 1:
            # Whoever asks for a fresh main doubts the stored one, its later rounds included.
            await main_rounds.forget(self._db, self._key)
        # Answers from before an interruption may be of another main, or scored by other code.
        whole, asked_at = lane.board.done(round) == 0, time.time()
        await lane.ask(round)
        if not whole or lane.board.failed(round) * 10 > len(lane.rows):
            await main_rounds.release(self._db, self._key, round, self._job)
        else:
            await lane.journal.flush()
            await main_rounds.publish(self._db, self._key, round, self._job, asked_at)

    async def _copy(self, holder: main_rounds.Holder, round: int) -> None:
        lane, asked_at = self._lane, self._gate.baseline_asked_at
        if not self._gate.HasField("baseline_asked_at") or holder.asked_at < asked_at.seconds:
            asked_at.FromMilliseconds(int(holder.asked_at * 1000))
        async with asyncio.TaskGroup() as tasks:
            rescoring = Overlap(tasks)
            async for result in events.results(self._db, holder.job, ROLE_BASELINE, round):
                if lane.board.has(round, result.position):
                    continue
                result.reused = True
                result.ClearField("usage")
                if all(score.state != SCORE_STATE_ERRORED for score in result.scores.values()):
                    await lane.record(result)
                    await asyncio.sleep(0)
                elif _stored_as_it_came(result):
                    await rescoring.start(self._rescore, result)

    async def _rescore(self, result: RowResult) -> None:
        await self._lane.panel.rescore(self._lane.rows[result.position], answer_of(result), result)
        await self._lane.record(result)


def _stored_as_it_came(result: RowResult) -> bool:
    """An answer that was cut or masked could score lower than it did, so it is asked again instead."""
    texts = (result.answer, *result.contexts, *(call.arguments for call in result.tool_calls))
    return not result.shortened and not any(MASK in text for text in texts)
