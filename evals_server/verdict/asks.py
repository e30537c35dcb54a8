"""Decides what to ask next. A round, a retry and a spot check are all a set of (side, row) to ask.

Nothing here calls an app. `next_asks` yields a step, the engine adds its answers to the table, and the
generator goes on from there. docs/verdict.md explains the rules and measures them.
"""

import math
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from evals_api.v1.results_pb2 import LOSS_BROKEN, VERDICT_ERROR, VERDICT_FAIL
from evals_server.core.text import count
from evals_server.verdict import drift
from evals_server.verdict.broken import LostRows
from evals_server.verdict.decision import ALLOWING, Assessment
from evals_server.verdict.scoreboard import Scoreboard
from evals_server.verdict.stopping import cap_in_the_way, why_again
from evals_server.verdict.table import CANDIDATE, MAIN, Table
from evals_server.verdict.thresholds import BROKEN, metric_of

CHECK = 0
"""The round of an answer that only checks others. Asked because of them, it would bias a mean."""

_ROUNDS_TO_TELL = 3
"""Whatever the suite's limit, it takes this many to tell a build that was mended from one that was lucky."""
_FEWEST_CONFIRMING, _CONFIRMING_PER_ROW = 40, 0.6
_MOST_RETRIES = 10
_MOST_DISCARDS = 3
_PROBE_PAUSES = (1 / 32, 1 / 16, 1 / 8, 1 / 4, 17 / 32)
_RETRY_PAUSES = (1 / 8, 1 / 4, 5 / 8)
"""Both are shares of `Rules.outage_wait`."""


class Asks(NamedTuple):
    side: int
    round: int
    rows: Sequence[int]
    again: bool = False
    """These rows failed or are being checked, so a run of failures does not show that the side is down."""
    reuse: bool = False
    """Answers from earlier jobs may stand in."""


@dataclass(frozen=True, slots=True)
class Step:
    asks: Sequence[Asks] = ()
    why: str = ""
    round: int = 0
    """The number of the round that this step begins, if it begins one."""
    pause: float = 0.0
    """Seconds to wait first."""
    discard: Sequence[int] = ()
    """The rounds of main to throw away first."""


T = TypeVar("T")
Steps = Generator[Step, None, T]


def most_checks(rows: int) -> int:
    """Return the most calls that a calm gate makes beside its rounds, to check main and the lost rows."""
    return drift.most_spot_checks(rows) + _most_confirming(rows)


def _most_confirming(rows: int) -> int:
    return max(_FEWEST_CONFIRMING, int(_CONFIRMING_PER_ROW * rows))


def next_asks(table: Table) -> Iterator[Step]:
    """Yield steps until nothing more is worth asking. It goes on from whatever the table already holds."""
    if table.main:
        table.candidate.broken = set()
    gate = _Gate(table)
    steps = gate.steps() if table.rules.gate else _every_round(table)
    if len(table.recorded) == len(table.sides):
        steps = iter(())
    # The first round is always asked: a cap that is too low for it was refused.
    for index, step in enumerate(steps):
        if index and (cap := cap_in_the_way(table, sum(len(asks.rows) for asks in step.asks))):
            table.cut_short = table.cut_short or f"It was cut short by {cap}. {step.why}".strip()
            gate.doubt_what_is_unchecked()
            break
        yield step
        if table.stopped:
            return
    if table.main:
        yield from _confirm_broken_rows(table, table.main)


def _confirm_broken_rows(table: Table, main: Scoreboard) -> Iterator[Step]:
    """Where it can matter, ask the lost rows again until each is either flaky or broken beyond chance."""
    candidate, thresholds = table.candidate, table.rules.thresholds
    lost = table.lost = LostRows(candidate, main, thresholds)
    if not lost.rows:
        return
    limited = BROKEN.name in map(metric_of, thresholds)
    # After a clear fail of a steady app, nobody doubts that the lost rows are broken.
    verdict = table.assess().verdict
    in_doubt = verdict in ALLOWING or (verdict == VERDICT_FAIL and lost.looks_noisy)
    budget = math.inf if limited else _most_confirming(len(main.rows))
    why = f"Asking {count(len(lost.undecided()), 'lost question')} again, to tell broken from flaky."

    def to_ask() -> list[list[int]]:
        return [[at for at in rows if table.can_check(side, at)] for side, rows in enumerate(lost.to_ask())]

    while (in_doubt or limited) and (calls := sum(map(len, rows := to_ask()))):
        if calls > budget or cap_in_the_way(table, calls):
            break
        budget -= calls
        table.asked_again["{} calls told broken questions from flaky ones"] += calls
        yield Step([Asks(side, CHECK, rows[side], again=True) for side in (CANDIDATE, MAIN)], why)
        why = ""
    candidate.broken, candidate.perhaps_broken = lost.with_loss(LOSS_BROKEN), set(lost.undecided())


def _every_round(table: Table) -> Iterator[Step]:
    for round in range(max(1, table.rounds), table.rules.rounds + 1):
        asks = [Asks(side, round, board.lacking(round)) for side, board in enumerate(table.sides)]
        why = f"{table.rules.rounds} rounds were asked for." if round > 1 else ""
        yield Step(asks, why, round if round > table.rounds else 0)
    if len(table.sides) > 1:
        yield from _ask_variants_again(table)


def _ask_variants_again(table: Table) -> Iterator[Step]:
    """Ask variants their failed rows again, so that one's outage does not decide a comparison.

    A row that keeps failing while its variant answers another is that variant's real behaviour.
    """
    for pause in (*_RETRY_PAUSES[:2], None):
        probes = []
        for side, board in enumerate(table.sides):
            if failed := board.failures():
                row = next((at for at in board.positions() if at not in failed), 0)
                probes.append(Asks(side, CHECK, [row], again=True))
        if not probes:
            return
        yield Step(probes, pause=(pause or 0) * table.rules.outage_wait)
        up = [side for side, _, rows, *_ in probes if rows[0] not in table.checks[side].by_round[1].failed]
        for side in up:
            board = table.sides[side]
            if pause is None:
                board.confirm_failures(board.failures())
            else:
                table.asked_again[f"{{}} failed calls of variant {side + 1} were made again"] += (
                    _count_outages(board)
                )
        if pause is not None:
            outages = [(side, *outage) for side in up for outage in table.sides[side].outages().items()]
            yield Step([Asks(side, round, rows, again=True) for side, round, rows in outages])


class _Gate:
    """Asks rounds while noise could change the verdict, and makes sure of main's answers before it ends."""

    def __init__(self, table: Table) -> None:
        self._table, self._wait = table, table.rules.outage_wait
        self._main = None if MAIN in table.recorded else table.main
        """Main, if there is one that can be asked."""
        self._main_is_down = False
        self._has_new_failures = False
        self._upheld: set[bool] = set()
        """Whether a spot check of main has been made for a pass (True), and for a block (False)."""
        self._main_is_upheld = False
        """Whether a spot check for a pass has been carried through."""
        self._discards = self._probes = 0

    def steps(self) -> Iterator[Step]:
        table, why = self._table, ""
        wanted = max(1, table.rounds)
        if table.main and (begun := _unfinished_replacements(table.main, wanted)):
            # The check that called for it will do so again, and then knows which rounds to compare.
            yield Step(discard=begun)
        while True:
            asks = [self._next_asks(side) for side in self._live() if table.sides[side].whole_rounds < wanted]
            yield Step(asks, why, wanted if wanted > table.rounds else 0)
            if self._main:
                yield from self._ask_failed_again(self._main)
                yield from self._discard_bad_rounds(self._main)
            while not (why := self._why_another_affordable_round()):
                if not self._main or not (yield from self._make_sure_of(self._main)):
                    return
            wanted = self._rounds_done() + 1

    def doubt_what_is_unchecked(self) -> None:
        """When a cap ends the gate, count as missing the answers of main that a pass would have checked."""
        table = self._table
        if self._main and not self._main_is_upheld and (assessment := table.assess()).verdict in ALLOWING:
            self._main.doubt(drift.SpotCheck(table.candidate, self._main, assessment, "").suspects)

    def _live(self) -> list[int]:
        sides = range(1 if self._main_is_down else len(self._table.sides))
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
        latest = table.candidate.by_round[table.candidate.rounds]
        if len(latest.repeats | latest.cached) == latest.done or (done >= limit and not table.attempts):
            return ""
        assessment = table.assess()
        if assessment.verdict in ALLOWING and done < max(limit, _ROUNDS_TO_TELL) and table.objections():
            return "Earlier attempts of this build did not pass, so it must be clearly good enough."
        if done >= limit:
            return ""
        if self._main_is_down and assessment.verdict == VERDICT_ERROR:
            return ""
        if why := why_again(assessment, done, limit, table.failed_before):
            return why
        if self._main and not self._main_is_down and self._rests_on_weak_round(self._main, assessment):
            return "A pass would rest on one round in which main did worse than in its others."
        return ""

    # Failed calls of main.

    def _ask_failed_again(self, main: Scoreboard) -> Steps[None]:
        """Ask main's failed rows again for as long as that brings answers."""
        main.doubt(drift.echoes(self._table.candidate, main))
        if self._main_is_down or not (failed := _count_outages(main)):
            return
        self._has_new_failures = True
        for retries in range(_MOST_RETRIES):
            if not (yield from self._retry(main, _PROBE_PAUSES[0])):
                return
            if not retries:
                self._table.asked_again["{} of main's calls failed and were made again"] += failed
            before, failed = failed, _count_outages(main)
            if failed in (0, before):
                return

    def _retry(self, main: Scoreboard, pause: float) -> Steps[bool]:
        """Wait for main to answer anything, then ask its failed rows. Return False if it stays down."""
        why = f"{count(_count_outages(main), 'call')} to main failed. Asking again."
        if not (yield from self._wait_for(main, pause, why)):
            return False
        yield Step([Asks(MAIN, round, rows, again=True) for round, rows in main.outages().items()])
        return True

    def _wait_for(self, main: Scoreboard, first_pause: float, why: str) -> Steps[bool]:
        for pause in (first_pause, *_PROBE_PAUSES[1:]):
            if (yield from self._probe(main, pause, why)):
                return True
            why = ""
        self._main_is_down = True
        self._table.asked_again[f"main stayed down for {self._wait:g} s"] += 0
        return False

    def _probe(self, main: Scoreboard, pause: float, why: str = "") -> Steps[bool]:
        """Ask main one row, if possible one that it has answered, and return whether it answers now."""
        failed = main.failures()
        rows = [at for at in main.positions() if at not in failed] or main.positions()
        self._probes += 1
        row = rows[int(self._probes * 0.618 % 1 * len(rows))]
        yield Step([Asks(MAIN, CHECK, [row], again=True)], why, pause=pause * self._wait)
        scores = self._table.checks[MAIN].by_round[1]
        return row not in scores.failed and row not in scores.cached

    def _confirm_failures(self, main: Scoreboard) -> Steps[None]:
        """Score as 0 the rows that main keeps failing while it answers others."""
        table, blocked = self._table, self._table.assess().verdict not in ALLOWING
        confirmed = set(main.failures(confirmed_only=True))
        main.confirm_failures(main.failures())
        helps = blocked and table.assess().verdict in ALLOWING
        main.confirm_failures(confirmed)
        if helps and table.failed_before:
            return
        # Where a 0 would let the build through, a fault on some rows gets as long to pass as an outage does.
        for pause in _RETRY_PAUSES if helps else ():
            if not main.outages() or not (yield from self._retry(main, pause)):
                return
        if (failed := _count_outages(main)) and (yield from self._probe(main, 0)):
            main.confirm_failures(main.failures())
            table.asked_again["{} kept failing while main answered others, which scores 0"] += failed

    # Answers of main that may not be its usual ones.

    def _make_sure_of(self, main: Scoreboard) -> Steps[bool]:
        """Check the next thing that the verdict assumes of main. Return False if nothing is left to check."""
        if self._has_new_failures and not self._main_is_down:
            self._has_new_failures = False
            yield from self._confirm_failures(main)
            return True
        assessment = self._table.assess()
        allowed = assessment.verdict in ALLOWING
        if (weak := self._rests_on_weak_round(main, assessment)) and weak.one_sided:
            yield from self._discard(main, [weak.number], "it was worse than main's others")
        elif allowed in self._upheld:
            return False
        elif allowed:
            self._upheld.add(allowed)
            yield from self._check_for_a_better_main(main, assessment)
            self._main_is_upheld = allowed in self._upheld
        else:
            self._upheld.add(allowed)
            yield from self._check_for_a_worse_main(main, assessment)
        return True

    def _check_for_a_better_main(self, main: Scoreboard, assessment: Assessment) -> Steps[None]:
        check = drift.SpotCheck(self._table.candidate, main, assessment, self._table.rules.seed)
        if not check.rows:
            return
        if unanswered := (yield from self._ask_as_checks(main, check.rows)):
            main.doubt(check.suspects if self._main_is_down else unanswered)
        if not self._main_is_down and check.differing(self._table.checks[MAIN]):
            if cap_in_the_way(self._table, len(main.rows)):
                main.doubt(main.positions())
            yield from self._replace(main, assessment, "fresh answers were better")

    def _check_for_a_worse_main(self, main: Scoreboard, assessment: Assessment) -> Steps[None]:
        """Accept a lower baseline only if it lasts, and does not look like an apology."""
        table = self._table
        if not main.reused or self._main_is_down:
            return
        check = drift.SpotCheck(table.candidate, main, assessment, table.rules.seed, lower=True)
        for pause in (0, _RETRY_PAUSES[1] * self._wait):
            if not check.rows:
                return
            yield self._checking(check.rows, pause)
            if not (rows := check.differing(table.checks[MAIN])):
                return
        if drift.is_one_message(table.checks[MAIN], rows):
            phrase = "main now gives one wrong answer to {} of them, so its stored answers were kept"
            table.asked_again[f"{phrase} (--fresh-main drops them)"] += len(rows)
        else:
            yield from self._replace(main, assessment, "fresh answers were worse", lower=True)

    def _checking(self, rows: Sequence[int], pause: float = 0) -> Step:
        self._table.asked_again["{} of main's answers were checked against fresh ones"] += len(rows)
        why = f"Checking {len(rows):,} of main's answers against fresh ones."
        return Step([Asks(MAIN, CHECK, rows, again=True)], why, pause=pause)

    def _ask_as_checks(self, main: Scoreboard, rows: Sequence[int]) -> Steps[Sequence[int]]:
        """Ask these rows, waiting out an outage, and return those that got no answer."""
        if self._main_is_down:
            return rows
        yield self._checking(rows)
        for tries_left in reversed(range(len(_PROBE_PAUSES))):
            failed = self._table.checks[MAIN].by_round[1].failed
            rows = [at for at in rows if at in failed]
            if not (rows and tries_left and (yield from self._wait_for(main, _PROBE_PAUSES[0], ""))):
                break
            yield Step([Asks(MAIN, CHECK, rows, again=True)])
        return rows

    def _replace(
        self, main: Scoreboard, assessment: Assessment, why: str, *, lower: bool = False
    ) -> Steps[None]:
        """Ask main a whole fresh round, and throw its earlier ones away if they differ beyond noise."""
        old, fresh = list(main.by_round), max(main.by_round) + 1
        yield Step([Asks(MAIN, fresh, main.lacking(fresh))], f"Asking main every question again: {why}.")
        yield from self._ask_failed_again(main)
        if self._main_is_down and not lower:
            # The earlier answers are known to be too low, and there are none to take their place.
            main.doubt(main.positions())
            return
        # A check of one round cannot tell a change from noise, but a second round can.
        weak = drift.weakest_round(main, assessment, lower=lower)
        if len(old) > 1 or (weak and weak.number in old and (weak.one_sided or weak.deviations > 1.5)):
            yield from self._discard(main, old, why)
        else:
            self._table.asked_again["main was asked a further round, since its answers vary"] += 0

    def _discard_bad_rounds(self, main: Scoreboard) -> Steps[None]:
        while main.rounds > 1 and self._discards < _MOST_DISCARDS:
            weak = drift.weakest_round(main, self._table.assess())
            if not weak or weak.deviations < drift.BEYOND_NOISE:
                return
            yield from self._discard(main, [weak.number], "it was far worse than main's others")

    def _discard(self, main: Scoreboard, rounds: Sequence[int], why: str) -> Steps[None]:
        self._discards += 1
        self._table.asked_again[f"{{}} of main's rounds did not count, because {why}"] += len(rounds)
        yield Step(discard=rounds)
        self._upheld.clear()
        self._main_is_upheld = False
        if self._discards > _MOST_DISCARDS:
            # Main keeps changing, so none of its answers shows what it usually does.
            main.doubt(main.positions())

    def _rests_on_weak_round(self, main: Scoreboard, assessment: Assessment) -> drift.WeakRound | None:
        """Return a round of main that looks bad, though not beyond doubt, if a pass depends on it."""
        weak = drift.weakest_round(main, assessment) if assessment.verdict in ALLOWING else None
        if weak is None or not (weak.one_sided or weak.deviations > 2):
            return None
        others = main.with_rounds({n: scores for n, scores in main.by_round.items() if n != weak.number})
        return None if self._table.assess(others).verdict in ALLOWING else weak


def _unfinished_replacements(main: Scoreboard, begun: int) -> list[int]:
    """Return the rounds that main alone was being asked when the job was interrupted."""
    return [
        number
        for number, scores in main.by_round.items()
        if number > begun and not scores.reused and scores.done < len(main.rows)
    ]


def _count_outages(main: Scoreboard) -> int:
    return sum(map(len, main.outages().values()))
