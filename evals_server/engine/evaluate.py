"""The engine's loop: ask what the verdict wants to know, score it, and decide."""

import asyncio
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import chain
from typing import TypeVar

from evals_api.v1.results_pb2 import VERDICT_WARN, Reason
from evals_api.v1.rows_pb2 import SCORE_STATE_SKIPPED, RowResult
from evals_server.core.rows import Answer, Row
from evals_server.engine.asking import Asker
from evals_server.engine.pairing import Pairing
from evals_server.engine.plan import Plan, Side, Sink
from evals_server.engine.recorded import Recording, recorded_steps
from evals_server.engine.regrading import Regrader
from evals_server.engine.result import FetchAnswers, Result, changes_of, explain
from evals_server.judges.base import JudgeNotAsked, before_judge_call, past_the_cache
from evals_server.scorers.panel import Panel
from evals_server.verdict.asks import Asks, Step
from evals_server.verdict.decision import Decision
from evals_server.verdict.grades import GradeCheck
from evals_server.verdict.rounds import next_asks
from evals_server.verdict.stopping import certain_fail
from evals_server.verdict.table import MAIN, Rules, Table
from evals_server.verdict.thresholds import Threshold, metric_of

T = TypeVar("T")

_ROWS_WORTH_A_THREAD = 100
_WATCH_SECONDS = 0.05


async def evaluate(plan: Plan, sides: Sequence[Side], sink: Sink) -> Result:
    """Ask the sides the plan's rows until nothing more is worth asking, and give the verdict."""
    table = Table(plan.rows, plan.panel.metrics, len(sides), plan.rules)
    allowance = _JudgeAllowance(table)
    token = before_judge_call.set(allowance.take)
    try:
        with past_the_cache(keep=True) if plan.fresh_grades else nullcontext():
            return await _evaluate(plan, sides, sink, table, allowance)
    finally:
        before_judge_call.reset(token)


class _JudgeAllowance:
    """Holds back the judge's calls at a cap or a certain fail, which leaves their scores errored.

    How often a scorer asks the judge is not known beforehand, and many calls may be waiting in its queue.
    """

    def __init__(self, table: Table) -> None:
        self._table, self._calls = table, 0
        self.cut_short = ""

    def begin(self, step: Step) -> None:
        """Set aside the calls that the step may make to the apps."""
        table, rows = self._table, self._table.candidate.rows
        if table.rules.caps.calls:
            called = (at for asks in step.asks if asks.side not in table.recorded for at in asks.rows)
            self._calls = table.spent()[0] + sum(rows[at].most_calls for at in called)

    def take(self) -> None:
        table, caps = self._table, self._table.rules.caps
        if table.stopped:
            raise JudgeNotAsked("The judge was not asked, since the gate had already failed.")
        if cap := caps.passed_by(self._calls + 1, table.spent()[1]):
            self.cut_short = f"It was cut short by {cap}, so the judge did not score every answer."
            raise JudgeNotAsked(f"The judge was not asked, because of {cap}.")
        self._calls += 1


async def _evaluate(
    plan: Plan, sides: Sequence[Side], sink: Sink, table: Table, allowance: _JudgeAllowance
) -> Result:
    await sink.open(table)
    if pairing := Pairing(plan, table, sink) if plan.panel.compares else None:
        await pairing.open()
    askers = [Asker(plan, table, sink, number, side, pairing) for number, side in enumerate(sides)]
    async with asyncio.TaskGroup() as tasks:
        for side in sides if plan.rows else ():
            tasks.create_task(side.target.wait_ready(side.commit, plan.rows[0]))

    recordings = {number: side.recording for number, side in enumerate(sides) if side.recording}

    async def carry_out(steps: Iterator[Step]) -> None:
        while step := await _compute(table, partial(next, steps, None)):
            table.rounds = step.round or table.rounds
            for round in step.discard:
                table.sides[MAIN].discard(round)
            await sink.begin(step)
            await asyncio.sleep(step.pause)
            allowance.begin(step)
            if pairing:
                pairing.begin(step)
            async with asyncio.TaskGroup() as tasks:
                asking = [tasks.create_task(_ask_in_turn(asker, step.asks, pairing)) for asker in askers]
                if plan.rules.gate and step.round == 1:
                    await _watch_for_a_certain_fail(table, sink, asking)
            if pairing:
                await pairing.update()
            await sink.end(step)
            # Another gate of the same build may have failed in the meantime.
            table.attempts = await sink.earlier_attempts()

        if pairing:
            # The last thing that the verdict did may have been to doubt some of main's answers.
            await pairing.update()

    await carry_out(chain(recorded_steps(table, recordings), next_asks(table)))
    if table.main and plan.panel.graded and not plan.fresh_grades:
        check = await _compute(table, partial(GradeCheck, table, table.main, plan.panel.graded))
        regrader = Regrader(plan, table, sink)
        allowance.begin(Step())
        if check.rounds and await regrader.has_changed(check):
            with past_the_cache(keep=True):
                await regrader.replace_all()
                await carry_out(next_asks(table))
    table.cut_short = allowance.cut_short or table.cut_short
    reasons = pairing.reasons() if pairing else []
    if plan.rules.gate and not table.main:
        reasons += await _compute(table, partial(list, _mostly_skipped(plan, table)))
    decide = partial(table.decide, *reasons)
    return await conclude(table, await _compute(table, decide), sink.answers)


def _mostly_skipped(plan: Plan, table: Table) -> Iterator[Reason]:
    """Name each limited scorer that skipped most answers. With a main, the verdict compares their skips."""
    for name in dict.fromkeys(map(metric_of, plan.rules.thresholds)):
        rows = plan.panel.shown(name, plan.rows)
        states = [
            scores.cells[name].states[at]
            for scores in table.candidate.by_round.values()
            for at in rows
            if scores.asked[at] and at not in scores.failed
        ]
        if len(states) > (skipped := states.count(SCORE_STATE_SKIPPED)) > len(states) / 2:
            share = f"{skipped:,} of the {len(states):,} answers that it was shown"
            message = f"{name} skipped {share}, so they were not checked."
            yield Reason(metric=name, verdict=VERDICT_WARN, message=message)


async def conclude(table: Table, decision: Decision, fetch: FetchAnswers) -> Result:
    """Add the questions that were lost and gained to a decision."""
    if table.main:
        changes = await _compute(table, partial(changes_of, table, decision.reasons))
        await explain(decision.comparison, changes, fetch)
    return Result(table, decision)


async def score_answers(
    panel: Panel, pairs: Sequence[tuple[Row, Answer]], thresholds: Mapping[str, Threshold] | None = None
) -> tuple[list[RowResult], Result]:
    """Evaluate answers that are already at hand. The rows' results come back in the same order."""
    rows, sink = [row for row, _ in pairs], Sink()
    side = Side.recorded("given", Recording([[answer] for _, answer in pairs]))
    result = await evaluate(Plan(rows, panel, Rules(thresholds or {}, outage_wait=0)), [side], sink)
    return sink.results(0), result


async def _ask_in_turn(asker: Asker, all_asks: Sequence[Asks], pairing: Pairing | None) -> None:
    for asks in all_asks:
        if asks.side == asker.number:
            await asker.ask(asks)
    if pairing and asker.number == MAIN:
        pairing.main_is_done()


async def _watch_for_a_certain_fail(table: Table, sink: Sink, asking: Sequence[asyncio.Task[None]]) -> None:
    pause = _WATCH_SECONDS
    while table.certain_fail is None and (await asyncio.wait(asking, timeout=pause))[1]:
        began = time.perf_counter()
        if reason := certain_fail(table):
            table.certain_fail = reason
            await sink.foresee(reason)
        # On a large table, looking must not take more than a fiftieth of the time.
        pause = max(_WATCH_SECONDS, 50 * (time.perf_counter() - began))


async def _compute(table: Table, work: Callable[[], T]) -> T:
    """Do the verdict's arithmetic, on a thread if there is enough of it to hold up the event loop."""
    size = len(table.candidate.rows) * (table.rounds + len(table.attempts))
    return await asyncio.to_thread(work) if size > _ROWS_WORTH_A_THREAD else work()
