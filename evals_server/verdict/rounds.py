"""Decides what to ask next: another round, a check, or nothing more.

Nothing here calls an app. `next_asks` yields a step, the engine adds its answers to the table, and the
generator goes on from there. docs/verdict.md explains the rules.
"""

from collections.abc import Iterator

from evals_api.v1.results_pb2 import VERDICT_ERROR
from evals_server.verdict.asks import Asks, Step, ask_variants_again, confirm_broken_rows
from evals_server.verdict.decision import ALLOWING
from evals_server.verdict.main_checks import MainChecks
from evals_server.verdict.scoreboard import Scoreboard
from evals_server.verdict.stopping import cap_in_the_way, why_again
from evals_server.verdict.table import MAIN, Table

_ROUNDS_TO_TELL = 3
"""Whatever the suite's limit, it takes this many to tell a build that was mended from one that was lucky."""


def next_asks(table: Table) -> Iterator[Step]:
    """Yield steps until nothing more is worth asking. It goes on from whatever the table already holds."""
    if table.main:
        table.candidate.broken = set()
    checks = MainChecks(table)
    steps = _Gate(table, checks).steps() if table.rules.gate else _every_round(table)
    if len(table.recorded) == len(table.sides):
        steps = iter(())
    # The first round is always asked: a cap that is too low for it was refused.
    for index, step in enumerate(steps):
        if index and (cap := cap_in_the_way(table, sum(len(asks.rows) for asks in step.asks))):
            table.cut_short = table.cut_short or f"It was cut short by {cap}. {step.why}".strip()
            checks.doubt_what_is_unchecked()
            break
        yield step
        if table.stopped:
            table.candidate.broken = None
            return
    if table.main:
        yield from confirm_broken_rows(table, table.main)


def _every_round(table: Table) -> Iterator[Step]:
    for round in range(max(1, table.rounds), table.rules.rounds + 1):
        asks = [Asks(side, round, board.lacking(round)) for side, board in enumerate(table.sides)]
        why = f"{table.rules.rounds} rounds were asked for." if round > 1 else ""
        yield Step(asks, why, round if round > table.rounds else 0)
    if len(table.sides) > 1:
        yield from ask_variants_again(table)


class _Gate:
    """Asks rounds while noise could change the verdict, and makes sure of main's answers before it ends."""

    def __init__(self, table: Table, checks: MainChecks) -> None:
        self._table, self._checks = table, checks

    def steps(self) -> Iterator[Step]:
        table, why = self._table, ""
        wanted = max(1, table.rounds)
        if table.main and (begun := _unfinished_replacements(table.main, wanted)):
            # The check that called for it will do so again, and then knows which rounds to compare.
            yield Step(discard=begun)
        while True:
            asks = [self._next_asks(side) for side in self._live() if table.sides[side].whole_rounds < wanted]
            yield Step(asks, why, wanted if wanted > table.rounds else 0)
            if self._checks.main:
                yield from self._checks.ask_failed_again(self._checks.main)
                yield from self._checks.discard_bad_rounds(self._checks.main)
            while not (why := self._why_another_affordable_round()):
                if not self._checks.main or not (yield from self._checks.make_sure_of(self._checks.main)):
                    return
            wanted = self._rounds_done() + 1

    def _live(self) -> list[int]:
        sides = range(1 if self._checks.main_is_down else len(self._table.sides))
        return [side for side in sides if side not in self._table.recorded]

    def _rounds_done(self) -> int:
        table = self._table
        return min((table.sides[side].whole_rounds for side in self._live()), default=table.rules.rounds)

    def _next_asks(self, side: int) -> Asks:
        board = self._table.sides[side]
        round = next(n for n in range(1, board.rounds + 2) if board.done(n) < len(board.rows))
        return Asks(side, round, board.lacking(round), reuse=side == MAIN)

    def _why_another_affordable_round(self) -> str:
        table, why, wanted = self._table, self._why_another_round(), self._rounds_done() + 1
        rows = sum(
            len(table.candidate.rows) for side in self._live() if table.sides[side].whole_rounds < wanted
        )
        cap = why and cap_in_the_way(table, rows)
        table.cut_short = cap and f"It was cut short by {cap}, and would have asked another round. {why}"
        return "" if cap else why

    def _why_another_round(self) -> str:
        table, done, limit = self._table, self._rounds_done(), self._table.rules.rounds
        if not done:
            return "Main's answers were thrown away."
        if table.certain_fail:
            return ""
        latest = table.candidate.by_round[table.candidate.rounds]
        if len(latest.repeats | latest.cached) == latest.done or (done >= limit and not table.attempts):
            return ""
        assessment = table.assess()
        if assessment.verdict in ALLOWING and done < max(limit, _ROUNDS_TO_TELL) and table.objections():
            return "Earlier attempts of this build did not pass, so it must be clearly good enough."
        if done >= limit:
            return ""
        if self._checks.main_is_down and assessment.verdict == VERDICT_ERROR:
            return ""
        if why := why_again(assessment, done, limit, table.failed_before):
            return why
        if (
            self._checks.main
            and not self._checks.main_is_down
            and self._checks.rests_on_weak_round(self._checks.main, assessment)
        ):
            return "A pass would rest on one round in which main did worse than in its others."
        return ""


def _unfinished_replacements(main: Scoreboard, begun: int) -> list[int]:
    """Return the rounds that main alone was being asked when the job was interrupted."""
    return [
        number
        for number, scores in main.by_round.items()
        if number > begun and not scores.reused and scores.done < len(main.rows)
    ]
