"""Keeps a gate from passing on grades that an earlier model behind the judge's name gave to main."""

import asyncio
from collections.abc import Sequence

from evals_api.v1.rows_pb2 import RowResult, Usage
from evals_server.core.wire import answer_of, merge_usage
from evals_server.engine.asking import is_masked
from evals_server.engine.plan import Plan, Sink
from evals_server.judges.base import past_the_cache
from evals_server.verdict.asks import Step
from evals_server.verdict.grades import GradeCheck
from evals_server.verdict.scoreboard import Scoreboard
from evals_server.verdict.table import CANDIDATE, MAIN, Table

_GRADED_AT_ONCE = 128


class Regrader:
    """Has the judge grade stored answers again. It never calls an app."""

    def __init__(self, plan: Plan, table: Table, sink: Sink) -> None:
        self._plan, self._table, self._sink = plan, table, sink

    async def has_changed(self, check: GradeCheck) -> bool:
        """Grade the check's sample of main's answers, and say whether the judge now thinks better of them."""
        table = self._table
        table.asked_again["{} of main's earlier grades were checked against fresh ones"] += len(check.rounds)
        await self._sink.begin(Step(why="Checking main's earlier grades against fresh ones."))
        fresh = Scoreboard(self._plan.rows, self._plan.panel.metrics)
        with past_the_cache(keep=False):
            for result in await self._graded(MAIN, list(check.rounds.items())):
                fresh.add(result)
        if check.is_better(fresh):
            return True
        table.sides[MAIN].doubt(check.unchecked(fresh))
        return False

    async def replace_all(self) -> None:
        """Grade both sides afresh, since the candidate's unchanged answers have the earlier grades too."""
        table = self._table
        table.asked_again["both sides were graded afresh, because the judge now grades main higher"] += 0
        await self._sink.begin(Step(why="Grading both sides again: the judge now grades main higher."))
        await self._sink.forget_main()
        table.lost = None
        for side in (CANDIDATE, MAIN):
            board = table.sides[side]
            cells = [
                (at, round)
                for round, scores in board.by_round.items()
                for at in board.positions()
                if scores.asked[at]
                if not any(at in each for each in (scores.failed, scores.doubted, scores.repeats))
            ]
            for start in range(0, len(cells), _GRADED_AT_ONCE):
                batch = cells[start : start + _GRADED_AT_ONCE]
                results = await self._graded(side, batch)
                for result in results:
                    table.times_asked[side][result.position] += 1
                    result.attempt = table.times_asked[side][result.position]
                    board.add(result, replace=True)
                    await self._sink.add(side, result, replaces=True)
                if side == MAIN:
                    board.doubt({at for at, _ in batch} - {result.position for result in results})

    async def _graded(self, side: int, cells: Sequence[tuple[int, int]]) -> list[RowResult]:
        """Grade the answers at these positions and rounds, if they were stored as they came."""
        stored = await self._sink.answers([(side, at, round) for at, round in cells])
        whole = (each for each in stored if not (each.shortened or is_masked(each)))
        return await asyncio.gather(*(self._grade(side, each) for each in whole))

    async def _grade(self, side: int, stored: RowResult) -> RowResult:
        result, row = RowResult(), self._plan.rows[stored.position]
        result.CopyFrom(stored)
        result.ClearField("usage")
        await self._plan.panel.regrade(row, answer_of(result), result)
        if self._plan.corrections:
            self._plan.corrections.apply(row, result)
        merge_usage(self._table.usage[side], Usage(judge=result.usage.judge))
        merge_usage(result.usage, stored.usage)
        return result
