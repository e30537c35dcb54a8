"""`gate`, `run` and `compare`, and their async twins."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from copy import copy
from dataclasses import replace
from typing import Unpack

from evals_api.v1.results_pb2 import (
    ROLE_ADHOC,
    ROLE_BASELINE,
    ROLE_CANDIDATE,
    STATE_FINISHED,
    VERDICT_ERROR,
    Evaluation,
    Reason,
    Role,
    Run,
)
from evals_server.config.plan_checks import PARTIAL, limits_latency
from evals_server.core.errors import OVERDUE, EvalsError, InvalidInput, Unavailable, first_error, suggest
from evals_server.core.names import new_id
from evals_server.core.secrets import public_url, redact, secret_scope
from evals_server.core.wire import Subject, runs_of
from evals_server.engine import result as engine
from evals_server.engine.evaluate import evaluate
from evals_server.engine.plan import Plan, Side, Sink, may_return_passages, open_panel
from evals_server.http.pool import Pool
from evals_server.judges.base import JudgeCache
from evals_server.library.arguments import App, Options, Request, read_request
from evals_server.library.loop import holds_up_a_loop, wait_for
from evals_server.library.results import Answers, Comparison, Result
from evals_server.scorers.panel import metrics_of
from evals_server.targets.base import open_target
from evals_server.targets.settings import PythonSettings, TargetSettings
from evals_server.verdict.asks import Step
from evals_server.verdict.table import Table

_OTHER_LOOP = (
    "This was called inside a running event loop, so it used another. If the app needs objects that belong "
    "to your loop, write `await agate(...)`, `await arun(...)` or `await acompare(...)`."
)


def gate(
    candidate: App | None = None,
    main: App | None = None,
    *,
    fail_fast: bool = False,
    **options: Unpack[Options],
) -> Result:
    """Ask both sides the same rows, and say whether the candidate is worse than main.

    A side is a function, an address or a target's settings. With `suites`, one that is left out is called as
    the suite says. Raises EvalsError, before anything is asked, for arguments that cannot be used.
    """
    return wait_for(agate(candidate, main, fail_fast=fail_fast, **options))


def run(app: App | None = None, **options: Unpack[Options]) -> Result:
    """Ask one app the rows, and check its scores against each `min` and `max`."""
    return wait_for(arun(app, **options))


def compare(
    sides: Mapping[str, App] | None = None, *, metric: str = "", **options: Unpack[Options]
) -> Comparison:
    """Ask several named sides, or a suite's variants, the same rows, and say which is best on `metric`."""
    return wait_for(acompare(sides, metric=metric, **options))


async def agate(
    candidate: App | None = None,
    main: App | None = None,
    *,
    fail_fast: bool = False,
    **options: Unpack[Options],
) -> Result:
    """Do as `gate` does, and call async functions on the caller's own event loop."""
    with secret_scope():
        request = await read_request({"candidate": candidate, "main": main}, options, gate=True)
        request = replace(request, rules=replace(request.rules, fail_fast=bool(fail_fast)))
        ours, theirs = map(_new_run, (ROLE_CANDIDATE, ROLE_BASELINE), request.sides.values())
        subject = Evaluation(id=new_id("ev"), candidate=ours, baseline=theirs)
        subject.advisory = PARTIAL if request.is_partial else ""
        subject.candidate.evaluation_id = subject.baseline.evaluation_id = subject.id
        _, [result] = await _evaluate(request, [subject])
        return result


async def arun(app: App | None = None, **options: Unpack[Options]) -> Result:
    """Do as `run` does, and call async functions on the caller's own event loop."""
    with secret_scope():
        request = await read_request({"app": app}, options)
        _, [result] = await _evaluate(request, [_new_run(ROLE_ADHOC, request.sides["app"])])
        return result


async def acompare(
    sides: Mapping[str, App] | None = None, *, metric: str = "", **options: Unpack[Options]
) -> Comparison:
    """Do as `compare` does, and call async functions on the caller's own event loop."""
    from evals_server.reporters.variants import comparison_of

    if sides is not None and not (
        isinstance(sides, Mapping) and len(sides) > 1 and all(isinstance(name, str) for name in sides)
    ):
        raise InvalidInput('Give at least two sides by name, as in {"short": answer, "long": explain}.')
    with secret_scope():
        request = await read_request(sides or {}, options)
        suite, names = request.suite, list(request.sides)
        if metric and metric not in (metrics := metrics_of(suite.scorers, profile=suite.profile)):
            raise InvalidInput(f"There is no metric {metric!r:.80}. {suggest(metric, metrics)}")
        table, results = await _evaluate(
            request, [_new_run(ROLE_ADHOC, one) for one in request.sides.values()]
        )
        found = await asyncio.to_thread(comparison_of, table, names, suite=suite.name, metric=metric)
        return Comparison(found, dict(zip(names, results, strict=True)))


def _new_run(role: Role.ValueType, settings: TargetSettings) -> Run:
    run = Run(id=new_id("run"), role=role)
    where = settings.function if isinstance(settings, PythonSettings) else public_url(settings.url)
    run.deployment.url = redact(where)
    return run


class _Memory(Sink):
    """Keeps the answers, and the table even if the evaluation is stopped."""

    table: Table

    def __init__(self, subject: Subject) -> None:
        super().__init__()
        self._subject = subject

    async def open(self, table: Table) -> None:
        self.table = table

    async def begin(self, step: Step) -> None:
        await super().begin(step)
        if step.round:
            engine.log_round(self.table, step, self._subject)


class _MemoryCache:
    """Makes sure that two sides which give the same answer get the same score from the judge."""

    def __init__(self) -> None:
        self._replies: dict[str, str] = {}

    async def get(self, key: str) -> str | None:
        return self._replies.get(key)

    async def put(self, key: str, reply: str) -> None:
        self._replies[key] = reply


async def _evaluate(request: Request, subjects: Sequence[Subject]) -> tuple[Table, list[Result]]:
    """Evaluate one gate, or one run for each side."""
    async with AsyncExitStack() as stack:
        cache: JudgeCache = _MemoryCache()
        if request.store:
            from evals_server.library.storing import open_store, save, with_corrections

            # It is opened first, so that a store that cannot be written costs no calls.
            services = await stack.enter_async_context(open_store())
            cache = services.cache
        plan, sides = await stack.enter_async_context(_open_plan(request, cache))
        if request.store:
            plan = await with_corrections(services, request, plan)
        for run, side in zip(runs_of(subjects[0]), sides, strict=False):
            if side.recording:
                run.recorded_from = side.recording.name
                subjects[0].notes.extend(side.recording.remarks())
        for subject in subjects:
            subject.notes.extend(request.notes)
            for part in (subject, *runs_of(subject)):
                part.suite, part.started_by = request.suite.name, "python"
                part.created_at.GetCurrentTime()
            for run in runs_of(subject):
                run.judge_model, run.judge_rubric_ref = plan.panel.judge_model, plan.panel.rubric_ref
        sink = _Memory(subjects[0])
        ending = await _ask(plan, sides, sink, request.suite.deadline)
        if isinstance(ending, Reason) and len(subjects) > 1:
            raise Unavailable(ending.message)

        results = []
        for number, subject in enumerate(subjects):
            own = range(number, number + len(runs_of(subject)))
            table = sink.table if len(subjects) == 1 else _one_side(sink.table, number)
            if isinstance(ending, Reason):
                engine.write_progress(table, subject)
                engine.close(subject, STATE_FINISHED, ending.verdict, [ending])
            else:
                (ending if len(subjects) == 1 else engine.Result(table, table.decide())).write_into(subject)
            answers = [
                Answers(sides[at].name, sink.results(at), getattr(sides[at].target, "tracebacks", {}))
                for at in own
            ]
            if holds_up_a_loop.get() and any(one.error for side in answers for one in side.results):
                subject.notes.append(_OTHER_LOOP)
            if request.store:
                await save(services, request, plan, table, subject, [side.results for side in answers])
            results.append(Result(subject, table, answers))
        return sink.table, results


@asynccontextmanager
async def _open_plan(request: Request, cache: JudgeCache) -> AsyncIterator[tuple[Plan, list[Side]]]:
    suite, pool, sides = request.suite, Pool(), []
    async with AsyncExitStack() as stack:
        stack.push_async_callback(pool.aclose)
        compared = len(request.sides) > 1 and not request.rules.gate
        timed = compared or limits_latency(request.rules.thresholds)
        passages = may_return_passages(request.sides.values(), request.rows)
        passages |= any(recording.has_passages for recording in request.recordings.values())
        panel = await stack.enter_async_context(
            open_panel(
                suite.scorers,
                request.judge,
                pool,
                cache,
                profile=suite.profile,
                always_latency=timed,
                expects_passages=passages,
            )
        )
        for name, settings in request.sides.items():
            if recording := request.recordings.get(name):
                sides.append(Side.recorded(name, recording))
                continue
            target = stack.enter_context(open_target(settings, pool))
            sides.append(Side(name, target, settings.concurrency))
        yield Plan(request.rows, panel, request.rules), sides


async def _ask(plan: Plan, sides: list[Side], sink: Sink, deadline: float) -> engine.Result | Reason:
    """Return the engine's result, or the reason why there can be none. Bad input is raised."""
    try:
        async with asyncio.timeout(deadline):
            return await evaluate(plan, sides, sink)
    except Exception as raised:
        error = first_error(raised)
        if isinstance(error, Unavailable | TimeoutError):
            return Reason(verdict=VERDICT_ERROR, message=redact(str(error)) or OVERDUE)
        if isinstance(error, EvalsError):
            raise error from None
        raise


def _one_side(table: Table, side: int) -> Table:
    view = copy(table)
    view.sides, view.usage = [table.sides[side]], [table.usage[side]]
    return view
