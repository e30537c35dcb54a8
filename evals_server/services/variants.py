"""The RPC that compares a suite's variants. A comparison is not stored: it lasts as long as its stream."""

import asyncio
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from itertools import count

from evals_api.v1 import runs_pb2 as pb
from evals_api.v1.events_pb2 import Event, Heartbeat
from evals_api.v1.rows_pb2 import RowResult
from evals_api.v1.variants_pb2 import Variant, VariantAnswer, VariantComparison
from evals_server.config.plan_checks import choose_caps, choose_rows, thresholds_for
from evals_server.config.suites import Suite, own_suite, own_suites
from evals_server.core import limits
from evals_server.core.caller import Caller
from evals_server.core.errors import (
    OVERDUE,
    Exhausted,
    FailedPrecondition,
    InvalidInput,
    first_error,
    suggest,
)
from evals_server.core.rows import Row
from evals_server.core.secrets import secret_scope
from evals_server.engine.evaluate import evaluate
from evals_server.engine.plan import Plan, Side, Sink, may_return_passages, with_row_scorers
from evals_server.jobs import watching
from evals_server.jobs.context import Services
from evals_server.jobs.rows import rows_of_run
from evals_server.reporters.variants import comparison_of
from evals_server.targets.base import open_target
from evals_server.targets.settings import TargetSettings
from evals_server.verdict.table import Caps, Rules

_UNREAD_EVENTS = 64
"""When a caller is this far behind, the asking waits for it."""


class _Stream(Sink):
    """Passes each answer on, and keeps none."""

    def __init__(self) -> None:
        super().__init__()
        self.events: asyncio.Queue[Event] = asyncio.Queue(_UNREAD_EVENTS)

    async def add(self, side: int, result: RowResult, *, ahead: bool = False, replaces: bool = False) -> None:
        if result.round:
            await self.events.put(Event(variant_answer=VariantAnswer(variant=side, result=result)))


async def compare_variants(
    svc: Services, caller: Caller, request: pb.CompareVariantsRequest
) -> AsyncGenerator[Event, None]:
    compared = [suite.name for suite in own_suites(svc.config, caller) if suite.variants]
    suite = own_suite(svc.config, caller, request.suite or next(iter(compared), ""))
    if not suite.variants:
        raise FailedPrecondition(
            f"Suite {suite.name!r} has no variants. Add some, as in "
            "`variants: {small: {model: a}, large: {model: b}}`."
        )
    names = list(dict.fromkeys(request.variants or suite.variants))
    for name in names:
        if name not in suite.variants:
            raise InvalidInput(f"There is no variant {name!r:.80}. {suggest(name[:200], suite.variants)}")
    if len(names) < 2:
        raise InvalidInput("A comparison needs at least two variants. Name another.")
    if request.rounds > limits.ROUNDS:
        raise InvalidInput(f"rounds is {request.rounds:,}. The limit is {limits.ROUNDS}.")
    variants = {name: suite.variants[name] for name in names}
    for name, settings in variants.items():
        # Only on the operator's own machine may a caller ask harder than the suite allows.
        if request.concurrency and (svc.queue is None or request.concurrency < settings.concurrency):
            variants[name] = settings.model_copy(update={"concurrency": request.concurrency})
    return _follow(svc, suite, variants, request)


async def _follow(
    svc: Services, suite: Suite, variants: Mapping[str, TargetSettings], request: pb.CompareVariantsRequest
) -> AsyncGenerator[Event, None]:
    if len(svc.variant_tasks) >= limits.COMPARISONS:
        raise Exhausted(f"This server is already running {limits.COMPARISONS} comparisons. Try again later.")
    stream, numbers = _Stream(), count(1)
    work = asyncio.create_task(_compare(svc, suite, variants, request, stream))
    svc.variant_tasks.add(work)
    work.add_done_callback(svc.variant_tasks.discard)
    try:
        while not (work.done() and stream.events.empty()):
            event = (
                await _next_event(stream.events, work)
                if stream.events.empty()
                else stream.events.get_nowait()
            )
            if event is not None:
                event.sequence = next(numbers)
                yield event
            elif not work.done():
                yield Event(heartbeat=Heartbeat())
        yield Event(sequence=next(numbers), variants=work.result())
    finally:
        work.cancel()
        await asyncio.wait([work])


async def _next_event(events: asyncio.Queue[Event], work: asyncio.Task[VariantComparison]) -> Event | None:
    """Wait for an event, until the work ends or a heartbeat is due."""
    getting = asyncio.create_task(events.get())
    try:
        await asyncio.wait([getting, work], timeout=watching.HEARTBEAT_SECONDS, return_when="FIRST_COMPLETED")
        return getting.result() if getting.done() else None
    finally:
        getting.cancel()


async def _compare(
    svc: Services,
    suite: Suite,
    variants: Mapping[str, TargetSettings],
    request: pb.CompareVariantsRequest,
    stream: _Stream,
) -> VariantComparison:
    try:
        async with asyncio.timeout(suite.deadline), AsyncExitStack() as stack:
            stack.enter_context(secret_scope())
            rows = (await rows_of_run(svc, suite, "", with_reviewed=bool(request.row_ids))).rows
            rows = [rows[at] for at in choose_rows(rows, request.row_ids, ())]
            await asyncio.to_thread(_check_rows, rows, variants)
            thresholds = thresholds_for(
                rows, suite.thresholds, suite.thresholds, some_rows=bool(request.row_ids)
            )
            scorers, thresholds = await asyncio.to_thread(with_row_scorers, suite.scorers, thresholds, rows)
            passages = may_return_passages(variants.values(), rows)
            panel = await stack.enter_async_context(
                svc.open_panel(scorers, profile=suite.profile, always_latency=True, expects_passages=passages)
            )
            if request.metric and request.metric not in panel.metrics:
                hint = suggest(request.metric[:200], panel.metrics)
                raise InvalidInput(f"The suite has no metric {request.metric!r:.80}. {hint}")
            sides = [
                Side(name, stack.enter_context(open_target(settings, svc.pool)), settings.concurrency)
                for name, settings in variants.items()
            ]
            caps = choose_caps(
                replace(suite, scorers=scorers), Caps(), rows, [*variants.values()], svc.config.judge
            )
            rules = Rules(thresholds, rounds=request.rounds or 1, caps=caps)
            started = VariantComparison(suite=suite.name, rows=len(rows), rounds=rules.rounds)
            started.variants.extend(Variant(name=name) for name in variants)
            await stream.events.put(Event(variants=started))
            result = await evaluate(Plan(rows, panel, rules), sides, stream)
    except TimeoutError:
        raise FailedPrecondition(OVERDUE) from None
    except ExceptionGroup as group:
        raise first_error(group) from None
    return await asyncio.to_thread(
        comparison_of, result.table, list(variants), suite=suite.name, metric=request.metric
    )


def _check_rows(rows: Sequence[Row], variants: Mapping[str, TargetSettings]) -> None:
    for name, settings in variants.items():
        for row in rows:
            try:
                settings.check_row(row)
            except ValueError as error:
                raise InvalidInput(f"Variant {name!r} cannot be asked row {row.id!r}: {error}") from None
