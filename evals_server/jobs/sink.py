"""The engine's sink for a stored job: it saves and streams each answer, and offers those of earlier gates."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from evals_api.v1.events_pb2 import Event, Recheck, RoundProgress
from evals_api.v1.results_pb2 import Evaluation, Reason
from evals_api.v1.rows_pb2 import RowResult
from evals_server.core.metric import TIMES
from evals_server.core.text import fingerprint
from evals_server.core.wire import Subject, runs_of
from evals_server.engine.plan import AnswerKey, Plan, Side, Sink
from evals_server.engine.result import log_round, write_progress
from evals_server.jobs.attempts import EarlierAttempts, digests_of
from evals_server.jobs.context import Services
from evals_server.jobs.job import Order
from evals_server.store import answers, jobs
from evals_server.store.events import Journal
from evals_server.verdict.asks import Asks, Step
from evals_server.verdict.table import MAIN, Attempt, Table
from evals_server.verdict.thresholds import metric_of

_STREAMED_AT_ONCE = 200
_LONGEST_POLL = 0.5


class StoredSink(Sink):
    def __init__(self, svc: Services, job: jobs.Job, plan: Plan, sides: Sequence[Side]) -> None:
        self._db, self._job, self._plan, self._subject = svc.db, job, plan, job.subject
        self._roles = [run.role for run in runs_of(job.subject)]
        self.journal = Journal(svc.db, svc.feeds, job, self._progress)
        self._retrying = False
        self._ahead: dict[int, list[int]] = {}
        self._digests: list[str] = []
        self._attempts = None
        if isinstance(job.subject, Evaluation):
            self._attempts = EarlierAttempts(
                svc.db, job.subject, plan.rows, plan.panel.metrics, plan.corrections
            )

        # Without its commit, nothing shows that main is the build that answered before.
        self._reuse_key = ""
        if len(sides) > MAIN and plan.rules.gate and sides[MAIN].commit:
            judge = svc.config.judge if plan.panel.judged else None
            parts = [
                job.instance,
                sides[MAIN].identity,
                plan.panel.fingerprint,
                judge and judge.fingerprint(),
            ]
            self._reuse_key = fingerprint(parts)
        self._fresh_main = Order(**job.order).fresh_main
        # Latency is only comparable when both sides are measured at the same time.
        self._may_reuse = not self._fresh_main and not any(
            metric_of(name) in TIMES and threshold.tolerance is not None
            for thresholds in (plan.rules.thresholds, plan.rules.changes.mains_thresholds)
            for name, threshold in thresholds.items()
        )
        self._offered: Counter[int] = Counter()
        self._unpublished: list[tuple[str, str, int]] = []
        # Main may have been replaced while the job was interrupted, and so may a scorer's code.
        self._may_publish = not job.subject.rounds

    async def open(self, table: Table) -> None:
        self._table, table.rounds = table, self._subject.rounds
        if self._fresh_main:
            await self.forget_main()
        for side, run in enumerate(runs_of(self._subject)) if self._job.last_sequence > 1 else ():
            table.usage[side].CopyFrom(run.usage)
            for position, attempt in await answers.times_asked(self._db, self._job.seq, run.role):
                table.times_asked[side][position] = attempt
            async for result in answers.results(self._db, self._job.seq, run.role):
                table.add(side, result)
                self._offered[result.position] += result.reused
        if main := table.main:
            counted = sum(map(main.done, main.by_round))
            if uncounted := sum(table.times_asked[MAIN]) - counted:
                phrase = "before the gate was interrupted, {} of main's answers were checks, or were replaced"
                table.asked_again[phrase] = uncounted

    async def begin(self, step: Step) -> None:
        self._retrying = any(asks.again for asks in step.asks)
        if step.discard:
            self.journal.discard(self._roles[MAIN], step.discard)
            self._ahead = {round: rows for round, rows in self._ahead.items() if round not in step.discard}
            await self.forget_main()
            if isinstance(self._subject, Evaluation) and not self._table.sides[MAIN].reused:
                self._subject.ClearField("baseline_asked_at")
        if step.round:
            round = log_round(self._table, step, self._subject)
            ahead = self._ahead.pop(step.round, [])
            sides = len({asks.side for asks in step.asks} | ({MAIN} if ahead else set()))
            await self.journal.add(
                Event(round=RoundProgress(round=round, rows=len(self._plan.rows), sides=sides))
            )
            await self._stream_reused(step.round, ahead)
        elif step.why:
            await self.journal.add(Event(recheck=Recheck(why=step.why)))

    @asynccontextmanager
    async def reusable(self, asks: Asks) -> AsyncIterator[AsyncIterator[RowResult] | None]:
        if not (self._reuse_key and asks.side == MAIN and asks.round):
            yield None
            return
        reuse, pause = asks.reuse and self._may_reuse, 0.02
        # Gates that need the same answers take turns, so that only the first has to ask.
        while reuse and not await answers.take_turn(self._db, self._reuse_key, self._job):
            await asyncio.sleep(pause)
            pause = min(pause * 1.5, _LONGEST_POLL)
        await self._row_digests()
        asked_at = time.time()
        yield self._stored_answers(asks.rows) if reuse else None
        fresh, self._unpublished = self._unpublished, []
        await self.journal.flush()
        await answers.publish(self._db, self._reuse_key, self._job, asked_at, fresh)

    async def add(self, side: int, result: RowResult, *, ahead: bool = False, replaces: bool = False) -> None:
        event = self._row_event(side, result, self._table.sides[side].done(result.round))
        if ahead:
            self._ahead.setdefault(result.round, []).append(result.position)
        counts = result.round > 0
        is_fresh = counts and not (result.reused or result.error or result.cached or result.interrupted)
        if is_fresh and not replaces and side == MAIN and self._reuse_key and self._may_publish:
            self._unpublished.append((self._digests[result.position], result.row_id, result.attempt))
        await self.journal.add_answer(
            event, streamed=counts and not ahead, replaces=replaces or (counts and self._retrying)
        )

    def _row_event(self, side: int, result: RowResult, done: int) -> Event:
        board, event = self._table.sides[side], Event()
        progress = event.row
        progress.role, progress.total, progress.done = self._roles[side], len(board.rows), done
        progress.result.CopyFrom(result)
        means = progress.means
        for name, mean in board.means().items():
            means[name] = mean
        return event

    async def _stream_reused(self, round: int, positions: Sequence[int]) -> None:
        """Send the answers of main that were reused for this round before it began."""
        for start in range(0, len(positions), _STREAMED_AT_ONCE):
            keys = [(MAIN, at, round) for at in positions[start : start + _STREAMED_AT_ONCE]]
            for done, result in enumerate(await self.answers(keys), start + 1):
                await self.journal.add(self._row_event(MAIN, result, done))

    async def forget_main(self) -> None:
        if self._reuse_key:
            await answers.forget(self._db, self._reuse_key, self._job)

    async def foresee(self, fail: Reason) -> None:
        await self.journal.add(Event(certain_fail=fail))

    async def end(self, step: Step) -> None:
        await self.journal.flush()

    async def earlier_attempts(self) -> Sequence[Attempt]:
        return await self._attempts.load() if self._attempts else ()

    async def answers(self, keys: Sequence[AnswerKey]) -> list[RowResult]:
        await self.journal.flush()
        return await answers.pick(
            self._db, [(self._job.seq, self._roles[side], at, n) for side, at, n in keys]
        )

    async def count_reusable(self) -> int:
        """Count the rows to which main has an answer that this job could reuse."""
        if not (self._reuse_key and self._may_reuse):
            return 0
        stored = {each.row_digest for each in await answers.reusable(self._db, self._reuse_key, self._job)}
        return len(stored.intersection(await self._row_digests()))

    def _progress(self) -> Subject:
        write_progress(self._table, self._subject)
        return self._subject

    async def _row_digests(self) -> list[str]:
        self._digests = self._digests or await asyncio.to_thread(digests_of, self._plan.rows)
        return self._digests

    async def _stored_answers(self, wanted: Sequence[int]) -> AsyncIterator[RowResult]:
        """Yield every answer that main has given to these rows and that this job has not had yet."""
        assert isinstance(self._subject, Evaluation)
        positions = {self._digests[at]: at for at in wanted}
        seen: Counter[int] = Counter()
        chosen: dict[int, tuple[int, float]] = {}
        for stored in await answers.reusable(self._db, self._reuse_key, self._job):
            if (at := positions.get(stored.row_digest)) is not None:
                seen[at] += 1
                if self._offered[at] < seen[at] <= self._plan.rules.rounds:
                    chosen[stored.seq] = (at, stored.asked_at)
        oldest = self._subject.baseline_asked_at
        async for seq, result in answers.load_reusable(self._db, list(chosen)):
            result.position, asked_at = chosen[seq]
            if not self._subject.HasField("baseline_asked_at") or asked_at < oldest.seconds:
                self._subject.baseline_asked_at.FromMilliseconds(int(asked_at * 1000))
            yield result
        self._offered |= seen
