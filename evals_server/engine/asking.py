"""Asks one side its rows, and scores each answer as soon as it arrives."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from evals_api.v1.rows_pb2 import RowResult
from evals_server.core.rows import Answer, Row
from evals_server.core.text import one_line
from evals_server.engine.overlap import Overlap
from evals_server.engine.results import scored
from evals_server.scorers.panel import Panel
from evals_server.targets.base import Target

FAILURES_IN_A_ROW = 20

Emit = Callable[[RowResult], Awaitable[None]]


class Asker:
    def __init__(self, target: Target, panel: Panel, rows: Sequence[Row], concurrency: int) -> None:
        self._target, self._panel, self._rows, self._concurrency = target, panel, rows, concurrency
        self._failures = 0
        self._given_up: Answer | None = None

    async def ask(self, positions: Sequence[int], round: int, emit: Emit) -> None:
        waiting = iter(positions)

        async def finish(position: int, answer: Answer) -> None:
            await emit(
                await scored(self._panel, self._rows[position], answer, position=position, round=round)
            )

        async def work() -> None:
            for position in waiting:
                answer = self._given_up or self._count(await self._target.ask(self._rows[position]))
                # Replies come in bursts. The others stop their clocks before we spend time on this one.
                await asyncio.sleep(0)
                if self._panel.instant:
                    await finish(position, answer)
                else:
                    await scoring.start(finish, position, answer)

        async with asyncio.TaskGroup() as tasks:
            scoring = Overlap(tasks)
            for _ in range(min(self._concurrency, len(positions))):
                tasks.create_task(work())

    def _count(self, answer: Answer) -> Answer:
        self._failures = self._failures + 1 if answer.error else 0
        if self._failures == FAILURES_IN_A_ROW:
            last = one_line(answer.error, 300)
            self._given_up = Answer(
                error=f"Not asked, after {FAILURES_IN_A_ROW} failed calls in a row: {last}"
            )
        return answer
