"""Asks one side a set of rows, and scores each answer as soon as it arrives."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from functools import partial
from itertools import count
from typing import Any

from evals_api.v1.rows_pb2 import SCORE_STATE_ERRORED, RowResult, Turn
from evals_server.core.errors import FailedPrecondition
from evals_server.core.limits import ROW_RESULT_BYTES
from evals_server.core.rows import Answer, Row
from evals_server.core.secrets import MASK, redact
from evals_server.core.text import one_line, shorten
from evals_server.core.wire import add_usage, answer_of, chat_messages, merge_usage
from evals_server.engine.conversation import ask_row
from evals_server.engine.pairing import Pairing
from evals_server.engine.plan import Plan, Side, Sink
from evals_server.engine.recorded import Recording
from evals_server.scorers.panel import Panel
from evals_server.verdict.asks import Asks
from evals_server.verdict.table import Table

_FAILURES_IN_A_ROW = 16
_FEWEST_PROBES = 5
_MOST_UNSCORED = 256
"""How many of one side's answers may wait for their scores. A crash asks these again."""


class Asker:
    def __init__(
        self, plan: Plan, table: Table, sink: Sink, number: int, side: Side, pairing: Pairing | None
    ) -> None:
        self.number, self._pairing = number, pairing
        self._plan, self._table, self._sink, self._side = plan, table, sink, side
        self._has_answered = False
        self._failures = self._in_flight = 0
        self._last_error = ""
        self._unscored = asyncio.Semaphore(_MOST_UNSCORED)

    async def ask(self, asks: Asks) -> None:
        """Get an answer to each row, from the sink or from the side, and put it in the table and the sink."""
        board, positions = self._table.sides[self.number], asks.rows
        async with self._sink.reusable(asks) as earlier:
            if earlier:
                await self._reuse(earlier, asks.round)
                positions = [at for at in positions if not board.has(asks.round, at)]
            if self._side.recording:
                await self._replay(self._side.recording, asks)
            elif positions:
                await self._call(deque(positions), asks)
                # A side that answered nothing has no answers that could be another build's.
                if not (asks.again and self._failures):
                    await self._side.target.check_version(self._side.commit)

    async def _replay(self, recording: Recording, asks: Asks) -> None:
        """Score recorded answers. What they cost was spent in another job."""

        async def finish(position: int, answer: Answer) -> None:
            result = await scored(
                panel, self._plan.rows[position], answer, position=position, round=asks.round
            )
            result.usage.ClearField("target")
            await self._add(result)

        panel, checks_left = self._plan.panel, self._table.recorded[self.number]
        async with asyncio.TaskGroup() as tasks:
            for position in asks.rows:
                scoring = partial(
                    finish, position, recording.answer(position, asks.round, checks_left[position])
                )
                await (scoring() if panel.instant else self._start(tasks, scoring))
                await asyncio.sleep(0)

    async def _call(self, waiting: deque[int], asks: Asks) -> None:
        rows, target, instant = self._plan.rows, self._side.target, self._plan.panel.instant
        guarded, probing = not asks.again and self._plan.rules.outage_wait > 0, asyncio.Lock()
        self._failures = 0

        async def finish(position: int, answer: Answer) -> None:
            panel = self._plan.panel
            await self._add(await scored(panel, rows[position], answer, position=position, round=asks.round))

        async def call(position: int) -> None:
            self._in_flight += 1
            answer = await ask_row(target, rows[position], self._plan.panel.judge)
            self._in_flight -= 1
            if answer.error:
                self._failures, self._last_error = self._failures + 1, answer.error
            else:
                self._failures, self._has_answered = 0, True
            # Replies come in bursts. The others stop their clocks before we spend time on this one.
            await asyncio.sleep(0)
            if instant:
                await finish(position, answer)
                # Scoring a whole burst before calling again suits the processor's caches, and is faster.
                await asyncio.sleep(0)
            else:
                await self._start(tasks, partial(finish, position, answer))

        async def work() -> None:
            while waiting and not self._table.stopped:
                if self._failures < _FAILURES_IN_A_ROW or not guarded:
                    await call(waiting.popleft())
                    continue
                async with probing:
                    if await self._stays_down(waiting, call):
                        why = f"{self._failures} failed calls in a row: {one_line(self._last_error, 300)}"
                        while waiting:
                            await finish(waiting.popleft(), Answer(error=f"Not asked, after {why}"))
                            await asyncio.sleep(0)

        async with asyncio.TaskGroup() as tasks:
            for _ in range(min(self._side.concurrency, len(waiting))):
                tasks.create_task(work())

    async def _stays_down(self, waiting: deque[int], call: Callable[[int], Awaitable[None]]) -> bool:
        """After a run of failures, try one row at a time until the side answers or its time is up."""
        wait, clock = self._plan.rules.outage_wait, asyncio.get_running_loop().time
        give_up, pause, probes = clock() + wait * 31 / 32, wait / 32, 0
        # Quick refusals come back before slow answers do, so the calls in flight must have their say.
        while waiting and self._failures >= _FAILURES_IN_A_ROW:
            if probes >= _FEWEST_PROBES and clock() >= give_up:
                break
            await asyncio.sleep(pause)
            if self._failures >= _FAILURES_IN_A_ROW and not self._in_flight:
                # Neighbouring rows often fail alike, so the probes are spread over those that are left.
                probes += 1
                place = int(probes * 0.618 % 1 * len(waiting))
                position = waiting[place]
                del waiting[place]
                await call(position)
                # A side that has never answered, nor said that it is in trouble, more likely has a wrong
                # address or key, and is spared the calls.
                pause *= 1 if self._has_answered or self._last_error.startswith("HTTP 5") else 2
        return self._failures >= _FAILURES_IN_A_ROW

    async def _reuse(self, earlier: AsyncIterator[RowResult], round: int) -> None:
        """Put each earlier answer in the first round in which its row has none."""
        board, taken = self._table.sides[self.number], set()

        async def rescore(result: RowResult) -> None:
            await self._plan.panel.rescore(self._plan.rows[result.position], answer_of(result), result)
            await self._add(result, ahead=result.round != round)

        async with asyncio.TaskGroup() as tasks:
            async for result in earlier:
                at = result.position
                result.round = next(n for n in count(round) if not board.has(n, at) and (n, at) not in taken)
                result.reused = True
                result.ClearField("usage")
                if is_masked(result):
                    continue
                if all(score.state != SCORE_STATE_ERRORED for score in result.scores.values()):
                    await self._add(result, ahead=result.round != round)
                    await asyncio.sleep(0)
                elif not result.shortened:
                    taken.add((result.round, at))
                    await self._start(tasks, partial(rescore, result))

    async def _start(self, tasks: asyncio.TaskGroup, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Let slow scoring run behind the asking, but not without bound."""
        await self._unscored.acquire()
        tasks.create_task(work()).add_done_callback(lambda _: self._unscored.release())

    async def _add(self, result: RowResult, *, ahead: bool = False) -> None:
        if self._pairing:
            await self._pairing.score(self.number, result)
        if self._plan.corrections:
            self._plan.corrections.apply(self._plan.rows[result.position], result)
        table, times_asked = self._table, self._table.times_asked[self.number]
        times_asked[result.position] = result.attempt = times_asked[result.position] + 1
        table.add(self.number, result)
        merge_usage(table.usage[self.number], result.usage)
        await self._sink.add(self.number, result, ahead=ahead)
        cap = table.rules.caps.cost_usd
        if cap and result.round == table.rounds == 1 and table.spent()[1] > cap:
            raise FailedPrecondition(
                f"The cap of ${cap:g} ran out within the first round, so it is too low for this suite. "
                "Raise it. `--dry-run` shows what a round costs."
            )


def is_masked(result: RowResult) -> bool:
    """Say whether secrets were masked in the answer, so that it no longer reads as it came."""
    texts = (result.answer, *result.contexts, *(call.arguments for call in result.tool_calls))
    texts += tuple(turn.answer for turn in result.transcript)
    return any(MASK in text for text in texts)


async def scored(panel: Panel, row: Row, answer: Answer, *, position: int, round: int = 1) -> RowResult:
    """Score an answer as it came, and return it without secrets, in a size that can be stored and sent."""
    result = RowResult(
        row_id=row.id,
        round=round,
        position=position,
        input=row.input,
        expected=row.expected,
        answer=redact(answer.text),
        error=answer.error,
        source=row.source,
        personal=row.personal,
        latency_ms=answer.latency_ms,
        cached=answer.cached,
        cut=answer.cut,
        interrupted=answer.interrupted,
    )
    if answer.contexts:
        result.contexts.extend(map(redact, answer.contexts))
    if row.tags:
        result.tags.update(row.tags)
    if row.messages:
        result.messages.extend(chat_messages(row))
    _add_calls(result, answer)
    for turn in answer.transcript:
        reply = turn.answer
        added = result.transcript.add(
            input=redact(turn.input), answer=redact(reply.text), latency_ms=reply.latency_ms
        )
        added.contexts.extend(map(redact, reply.contexts))
        _add_calls(added, reply)
    if answer.judge_usage:
        result.usage.judge.CopyFrom(answer.judge_usage)
    add_usage(
        result.usage.target,
        calls=answer.calls,
        input_tokens=answer.input_tokens or 0,
        output_tokens=answer.output_tokens or 0,
        cost_usd=answer.cost_usd or 0.0,
    )
    await panel.score(row, answer, result)
    if result.ByteSize() > ROW_RESULT_BYTES:
        _cut_to_fit(result)
    return result


def _add_calls(holder: RowResult | Turn, answer: Answer) -> None:
    for call in answer.tool_calls:
        holder.tool_calls.add(name=redact(call.name), arguments=redact(call.arguments))


def _cut_to_fit(result: RowResult) -> None:
    result.shortened = True
    limit = ROW_RESULT_BYTES // 2
    while limit > 16 and result.ByteSize() > ROW_RESULT_BYTES:
        most = limit // 16
        holders: list[RowResult | Turn] = [result, *result.transcript]
        for holder in holders:
            holder.input, holder.answer = shorten(holder.input, limit), shorten(holder.answer, limit)
            holder.contexts[:] = [shorten(text, limit) for text in holder.contexts[:most]]
            del holder.tool_calls[most:]
            for call in holder.tool_calls:
                call.name, call.arguments = shorten(call.name, limit), shorten(call.arguments, limit)
        result.expected[:] = [shorten(text, limit) for text in result.expected[:most]]
        del result.messages[:-most]
        for turn in result.messages:
            turn.content = shorten(turn.content, limit)
        limit //= 2
