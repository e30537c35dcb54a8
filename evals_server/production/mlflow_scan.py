"""Scores a sample of the traces in an app's MLflow experiment, and queues those that were rated down.

MLflow can search by when a trace started, but not by when it arrived or was rated. So each pass reads all
new traces, then goes on with two sweeps that wrap around: over the last day, and over all before it.
"""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass, field, replace
from functools import partial

from evals_api.v1.review_pb2 import ScoredTrace
from evals_api.v1.rows_pb2 import SCORE_STATE_ERRORED, SCORE_STATE_SCORED, RowResult
from evals_server.config.suites import OnlineSettings, Suite
from evals_server.core.errors import EvalsError, FailedPrecondition, Unavailable
from evals_server.core.rows import Row
from evals_server.datasets.folder import FROM_TRACES
from evals_server.integrations.mlflow.client import OLDEST_FOR_TRACES, Mlflow
from evals_server.integrations.mlflow.traces import (
    BATCH,
    PAGE_SIZE,
    BatchReader,
    Feedback,
    Trace,
    pages,
    write_feedback,
)
from evals_server.integrations.spans import UnreadableTrace
from evals_server.jobs.context import Services
from evals_server.production.feedback import complaint, instance_of, new_item, suite_of
from evals_server.production.online import (
    ATTEMPTS,
    describe_errors,
    is_sampled,
    keep_outliers,
    next_try,
    open_online_panel,
    outlier_row,
    score_exchange,
    scored_trace,
)
from evals_server.scorers.panel import Panel
from evals_server.store import review, traces
from evals_server.store.leases import hold
from evals_server.store.online import Key, save_scores

log = logging.getLogger(__name__)

_AT_ONCE = 8

Step = Callable[[Trace, bool], Awaitable[None]]
"""Takes the trace, and whether this is its last attempt."""

LEASE_SECONDS = 15.0
SWEEP_PAGES = 5
"""Pages that each sweep reads in one pass, so that a pass costs the same however long the history is."""

_OVERLAP_MS = 5 * 60_000
_DAY_MS = 24 * 3_600_000
_PATIENCE = 30.0

Pages = Callable[..., AsyncGenerator[list[Trace], None]]


@dataclass(slots=True)
class OnlineWork:
    """Scores and queues the traces of a page. Each step is safe to repeat, and is recorded once done."""

    svc: Services
    mlflow: Mlflow
    suite: Suite
    online: OnlineSettings
    panel: Panel | None
    """None when ratings are read but nothing is scored."""
    _reader: BatchReader = field(init=False)
    _began: float = field(default_factory=time.time)
    _outliers: list[Row] = field(default_factory=list)
    _scores: dict[Key, ScoredTrace] = field(default_factory=dict)
    _warned: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self._reader = BatchReader(self.mlflow)

    async def visit(self, page: Sequence[Trace], *, score_from: int) -> None:
        # An id that could be neither stored nor named in a request did not come from a tracing library.
        ours = [t for t in page if t.ended and t.id.isprintable() and self.online.selector.matches(t.tags)]
        disliked = [trace for trace in ours if complaint(trace) is not None]
        queued = await review.known(self.svc.db, [trace.id for trace in disliked])
        await self._do("review", self._queue, [trace for trace in disliked if trace.id not in queued])
        if self.panel:
            recent = (trace for trace in ours if trace.started_ms >= score_from)
            sampled = [trace for trace in recent if is_sampled(trace.id, self.online.sample)]
            await self._do("score", self._score, sampled)

    async def _do(self, task: traces.Task, step: Step, wanted: Sequence[Trace]) -> None:
        earlier = await traces.work_on(self.svc.db, self.suite.name, task, [trace.id for trace in wanted])
        due = [t for t in wanted if _is_due(earlier.get(t.id), self._began)]
        turns = asyncio.Semaphore(_AT_ONCE)

        async def attempt(trace: Trace) -> traces.Work:
            number = earlier[trace.id].attempts + 1 if trace.id in earlier else 1
            async with turns:
                return await self._attempt(task, step, trace, number)

        for start in range(0, len(due), BATCH):
            chosen = due[start : start + BATCH]
            await self._reader.fetch(chosen)
            batch = await asyncio.gather(*map(attempt, chosen))
            unkept = await self._keep_outliers()
            batch = [_postponed(work) if work.trace_id in unkept else work for work in batch]
            await save_scores(self.svc.db, self._scores)
            self._scores.clear()
            await traces.record(self.svc.db, self.suite.name, task, batch)

    async def _attempt(self, task: traces.Task, step: Step, trace: Trace, number: int) -> traces.Work:
        work = traces.Work(trace.id, trace.started_ms, number, retry_at=None)
        try:
            await step(trace, number >= ATTEMPTS)
            outcome = "scored" if task == "score" else "queued"
        # Apps write the traces, so not even one that trips a bug of ours may hold up the rest.
        except Exception as error:
            work = work if isinstance(error, UnreadableTrace) else _postponed(work)
            outcome = "unreadable" if work.retry_at is None else "postponed"
            why = str(error) if isinstance(error, EvalsError) else f"it raised {type(error).__name__}."
            self._warn_once(outcome, f"Trace {trace.id} is {outcome}, and others in this pass may be: {why}")
        self.svc.counters["online_traces", outcome] += 1
        return work

    async def _queue(self, trace: Trace, last: bool) -> None:
        exchange = await self._reader.read(trace)
        instance = instance_of(trace, self.online.instance)
        suite = suite_of(self.svc, instance, self.suite)
        await review.add(
            self.svc.db, new_item(trace.id, suite.name, instance, exchange, complaint(trace) or "")
        )

    async def _score(self, trace: Trace, last: bool) -> None:
        assert self.panel
        exchange = await self._reader.read(trace)
        result = await score_exchange(self.panel, trace, exchange)
        instance = instance_of(trace, self.online.instance)
        scored = scored_trace(self.suite, instance, trace, exchange, result)
        # Several suites may score one experiment. MLflow's ids differ in form from those sent over OTLP.
        self._scores[trace.id, self.suite.name] = scored
        if scored.outside_limits:
            self._outliers.append(outlier_row(trace, exchange, instance))
        for feedback in _feedback_of(result, self.suite, self.panel, with_errors=last):
            await write_feedback(self.mlflow, trace, feedback)
        if (why := describe_errors(result)) and not last:
            raise Unavailable(why)

    async def _keep_outliers(self) -> set[str]:
        """Append the questions that broke a limit, and return the ids of traces for which that failed."""
        rows, self._outliers = self._outliers, []
        try:
            await keep_outliers(self.svc, self.suite, rows)
        except EvalsError as error:
            self._warn_once("unkept", f"Questions for {FROM_TRACES} are postponed: {error}")
            return {row.tags["trace_id"] for row in rows}
        return set()

    def _warn_once(self, kind: str, message: str) -> None:
        if kind not in self._warned:
            self._warned.add(kind)
            log.warning("%s", message)


def _feedback_of(result: RowResult, suite: Suite, panel: Panel, *, with_errors: bool) -> list[Feedback]:
    judged = {metric.name for scorer in suite.scorers if scorer.judged for metric in scorer.metrics}
    judge = {"judge_model": panel.judge_model, "rubric_ref": panel.rubric_ref}
    return [
        Feedback(
            name=name,
            source_type="LLM_JUDGE" if name in judged else "CODE",
            source=suite.name,
            value=score.value if score.state == SCORE_STATE_SCORED else None,
            rationale=score.reason,
            metadata=judge if name in judged else {},
        )
        for name, score in sorted(result.scores.items())
        if score.state == SCORE_STATE_SCORED or (with_errors and score.state == SCORE_STATE_ERRORED)
    ]


def _postponed(work: traces.Work) -> traces.Work:
    return replace(work, retry_at=next_try(work.attempts))


def _is_due(work: traces.Work | None, at: float) -> bool:
    return work is None or (work.retry_at is not None and work.retry_at < at)


async def check_online(svc: Services) -> None:
    """Refuse an experiment that does not exist. An MLflow that is merely down does not stop start-up."""
    for suite, online in svc.config.online():
        try:
            async with Mlflow(patience=5) as mlflow:
                await _experiment_id(mlflow, suite.name, online.experiment)
        except Unavailable as error:
            log.warning("Online scoring of %s waits for MLflow: %s", suite.name, error)
            return


async def scan(svc: Services, suite_name: str) -> None:
    """Make one pass over a suite's experiment, unless another replica is making one."""
    for suite, online in svc.config.online():
        if suite.name != suite_name:
            continue
        async with AsyncExitStack() as stack:
            if not await stack.enter_async_context(hold(svc.db, f"online:{suite.name}", LEASE_SECONDS)):
                return
            mlflow = await stack.enter_async_context(Mlflow(patience=_PATIENCE))
            experiment = await _experiment_id(mlflow, suite.name, online.experiment)
            panel = (
                await stack.enter_async_context(open_online_panel(svc, suite))
                if online.mode == "score"
                else None
            )
            await _walk(svc, suite.name, experiment, OnlineWork(svc, mlflow, suite, online, panel))


async def _experiment_id(mlflow: Mlflow, suite: str, name: str) -> str:
    await mlflow.require(OLDEST_FOR_TRACES, "Traces")
    if (found := await mlflow.find_experiment(name)) is None:
        raise FailedPrecondition(
            f"Suite {suite!r} reads traces from the experiment {name!r}, which {mlflow.where} does not have. "
            "Set `online.experiment` or ONLINE_EXPERIMENT to the name that the app traces to."
        )
    return found


async def _walk(svc: Services, suite: str, experiment: str, work: OnlineWork) -> None:
    listing: Pages = partial(pages, work.mlflow, experiment)
    now = int(time.time() * 1000)
    reached = await traces.progress(svc.db, suite, experiment) or await _first_progress(listing, now)
    save = partial(traces.save_progress, svc.db, suite, experiment, reached)
    visit = partial(work.visit, score_from=reached.score_from)
    await save()

    new_from = max(min(reached.read_to, now) - _OVERLAP_MS, 0)
    async for page in listing(since_ms=new_from):
        await visit(page)
    reached.read_to = now
    await save()

    day_from = min(now - _DAY_MS, new_from)
    reached.day_cursor = await _sweep(listing, visit, day_from, new_from, reached.day_cursor)
    reached.history_cursor = await _sweep(listing, visit, 0, day_from, reached.history_cursor)
    await save()


async def _first_progress(listing: Pages, now: int) -> traces.Progress:
    """Start scoring a day and a page back, so that a long history is not sent to the judge unasked."""
    async with aclosing(listing(until_ms=now - _DAY_MS)) as older:
        page: list[Trace] = await anext(older, [])
    return traces.Progress(
        score_from=page[-1].started_ms if len(page) == PAGE_SIZE else 0, read_to=now - _DAY_MS
    )


async def _sweep(
    listing: Pages, visit: Callable[[list[Trace]], Awaitable[None]], oldest: int, newest: int, cursor: int
) -> int:
    """Reads some pages down from the cursor, and returns the next one: 0 when it has reached `oldest`."""
    start = cursor if oldest <= cursor <= newest and cursor else newest
    left = SWEEP_PAGES
    async for page in listing(since_ms=oldest, until_ms=start):
        await visit(page)
        left -= 1
        # A cursor is a time, so it must get past the millisecond at which it began.
        if left <= 0 and page[-1].started_ms < start:
            return page[-1].started_ms
    return 0
