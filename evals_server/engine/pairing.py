"""Pairs each of the candidate's answers with one of main's, for scorers such as `preference`.

Main always scores a tie, so its stored answers can be reused, and the candidate's change is its distance from
that. Main's answers may later be replaced, doubted or thrown away, and the pairs are then judged again.
"""

import asyncio
from collections import defaultdict

from evals_api.v1.results_pb2 import VERDICT_ERROR, Reason
from evals_api.v1.rows_pb2 import SCORE_STATE_SCORED, RowResult, Usage
from evals_server.core.rows import Answer
from evals_server.core.wire import answer_of, merge_usage
from evals_server.engine.plan import Plan, Sink
from evals_server.scorers.base import BY_POSITION, SAME_ANSWER, TIE
from evals_server.verdict.asks import Step
from evals_server.verdict.table import CANDIDATE, MAIN, Table
from evals_server.verdict.thresholds import metric_of

_JUDGED_AT_ONCE = 100
_ENOUGH_PAIRS, _NEARLY_ALL = 20, 0.95


class Pairing:
    def __init__(self, plan: Plan, table: Table, sink: Sink) -> None:
        self._plan, self._table, self._sink = plan, table, sink
        self._main_answers: dict[tuple[int, int], Answer | None] = {}
        """By position and round. None stands for an answer that cannot be compared."""
        self._judged_against: dict[tuple[int, int], Answer | None] = {}
        """For each of the candidate's answers, main's answer that its scores refer to."""
        self._outdated: set[int] = set()
        """Main's rounds from before a spot check found a better answer. Any later round is used instead."""
        self._by_position: defaultdict[str, dict[int, bool]] = defaultdict(dict)
        """By metric and position, whether the pick between two different answers followed their order."""
        self._main_is_asked = False
        self._arrived: defaultdict[int, asyncio.Event] = defaultdict(asyncio.Event)

    async def open(self) -> None:
        """Load the answers that main gave before the job was interrupted."""
        if main := self._table.main:
            keys = [
                (MAIN, at, round) for round in main.by_round for at in main.positions() if main.has(round, at)
            ]
            for result in await self._sink.answers(keys):
                self._remember(result)

    def begin(self, step: Step) -> None:
        self._outdated -= set(step.discard)
        self._main_is_asked = any(asks.side == MAIN for asks in step.asks)

    def main_is_done(self) -> None:
        self._main_is_asked = False
        while self._arrived:
            self._arrived.popitem()[1].set()

    async def score(self, side: int, result: RowResult) -> None:
        """Write the scores that compare two answers, before the result joins the table."""
        panel, main, at = self._plan.panel, self._table.main, result.position
        if main is None:
            panel.skip_comparison(result)
        elif side == CANDIDATE:
            while self._main_is_asked and sum(main.has(n, at) for n in main.by_round) < result.round:
                await self._arrived[at].wait()
            await self._judge(result)
        elif result.round:
            panel.mark_as_baseline(result)
            self._remember(result)
            if waiting := self._arrived.pop(at, None):
                waiting.set()
        else:
            # A spot check asks whether main now answers better or worse than it did.
            if await panel.compare(self._plan.rows[at], self._partner(at, 1), result) > TIE:
                self._outdated.update(main.by_round)

    async def update(self) -> None:
        """Judge again each of the candidate's answers whose partner has changed."""
        board = self._table.candidate
        stale = [
            (CANDIDATE, at, round)
            for round, scores in (board.by_round.items() if self._table.main else ())
            for at in board.positions()
            if scores.asked[at] and at not in scores.cached and at not in scores.repeats
            if (at, round) not in self._judged_against
            or self._judged_against[at, round] != self._partner(at, round)
        ]
        for start in range(0, len(stale), _JUDGED_AT_ONCE):
            results = await self._sink.answers(stale[start : start + _JUDGED_AT_ONCE])
            await asyncio.gather(*map(self._judge_again, results))

    def reasons(self) -> list[Reason]:
        """A judge that only ever goes by position gives nothing but ties, which would let any build pass."""
        gated = set(map(metric_of, self._table.rules.thresholds))
        return [
            Reason(
                metric=name,
                verdict=VERDICT_ERROR,
                message=f"{name} checked nothing: the judge's pick changed with the order of the answers on "
                f"{flipped:,} of {len(picks):,} questions. Use a stronger judge.",
            )
            for name, picks in self._by_position.items()
            if name in gated and len(picks) >= _ENOUGH_PAIRS
            if (flipped := sum(picks.values())) >= _NEARLY_ALL * len(picks)
        ]

    async def _judge_again(self, stored: RowResult) -> None:
        result, table = RowResult(), self._table
        result.CopyFrom(stored)
        result.ClearField("usage")
        await self._judge(result)
        merge_usage(table.usage[CANDIDATE], Usage(judge=result.usage.judge))
        if result.scores != stored.scores:
            merge_usage(result.usage, stored.usage)
            table.times_asked[CANDIDATE][result.position] += 1
            result.attempt = table.times_asked[CANDIDATE][result.position]
            table.add(CANDIDATE, result)
            await self._sink.add(CANDIDATE, result, replaces=True)

    async def _judge(self, result: RowResult) -> None:
        at = result.position
        partner = self._judged_against[at, result.round] = self._partner(at, result.round)
        await self._plan.panel.compare(self._plan.rows[at], partner, result)
        for name in self._plan.panel.compares if result.round == 1 and not result.error else ():
            if (score := result.scores[name]).state == SCORE_STATE_SCORED and score.reason != SAME_ANSWER:
                self._by_position[name][at] = score.reason == BY_POSITION

    def _remember(self, result: RowResult) -> None:
        usable = not result.error and self._plan.panel.is_comparable(result)
        self._main_answers[result.position, result.round] = answer_of(result) if usable else None

    def _partner(self, at: int, round: int) -> Answer | None:
        """Return the answer of main that goes with the candidate's in round n: its nth that counts."""
        counting = {
            number: answer
            for number, scores in self._table.sides[MAIN].by_round.items()
            if scores.asked[at] and at not in scores.doubted and at not in scores.repeats
            if (answer := self._main_answers.get((at, number)))
        }
        answers = [counting[number] for number in counting if number not in self._outdated] or [
            *counting.values()
        ]
        return answers[(round - 1) % len(answers)] if answers else None
