"""Makes sure of main's answers: asks its failed calls again, and checks that the rest are its usual ones."""

from collections.abc import Sequence

from evals_server.core.text import count
from evals_server.verdict import drift
from evals_server.verdict.asks import CHECK, RETRY_PAUSES, Asks, Step, Steps, count_outages
from evals_server.verdict.decision import ALLOWING, Assessment
from evals_server.verdict.scoreboard import Scoreboard
from evals_server.verdict.stopping import cap_in_the_way
from evals_server.verdict.table import MAIN, Table

_MOST_RETRIES = 10
_MOST_DISCARDS = 3
_PROBE_PAUSES = (1 / 32, 1 / 16, 1 / 8, 1 / 4, 17 / 32)
"""Shares of `Rules.outage_wait`."""


class MainChecks:
    """Keeps track of what a gate has found out about main, and yields the steps that find out more."""

    def __init__(self, table: Table) -> None:
        self._table, self._wait = table, table.rules.outage_wait
        self.main = None if MAIN in table.recorded else table.main
        """Main, if there is one that can be asked."""
        self.main_is_down = False
        self._has_new_failures = False
        self._upheld: set[bool] = set()
        """Whether a spot check of main has been made for a pass (True), and for a block (False)."""
        self._main_is_upheld = False
        """Whether a spot check for a pass has been carried through."""
        self._discards = self._probes = 0

    def doubt_what_is_unchecked(self) -> None:
        """When a cap ends the gate, count as missing the answers of main that a pass would have checked."""
        table = self._table
        if self.main and not self._main_is_upheld and (assessment := table.assess()).verdict in ALLOWING:
            self.main.doubt(drift.SpotCheck(table.candidate, self.main, assessment, "").suspects)

    # Failed calls of main.

    def ask_failed_again(self, main: Scoreboard) -> Steps[None]:
        """Ask main's failed rows again for as long as that brings answers."""
        main.doubt(drift.echoes(self._table.candidate, main))
        if self.main_is_down or not (failed := count_outages(main)):
            return
        self._has_new_failures = True
        for retries in range(_MOST_RETRIES):
            if not (yield from self._retry(main, _PROBE_PAUSES[0])):
                return
            if not retries:
                self._table.asked_again["{} of main's calls failed and were made again"] += failed
            before, failed = failed, count_outages(main)
            if failed in (0, before):
                return

    def _retry(self, main: Scoreboard, pause: float) -> Steps[bool]:
        """Wait for main to answer anything, then ask its failed rows. Return False if it stays down."""
        why = f"{count(count_outages(main), 'call')} to main failed. Asking again."
        if not (yield from self._wait_for(main, pause, why)):
            return False
        yield Step([Asks(MAIN, round, rows, again=True) for round, rows in main.outages().items()])
        return True

    def _wait_for(self, main: Scoreboard, first_pause: float, why: str) -> Steps[bool]:
        for pause in (first_pause, *_PROBE_PAUSES[1:]):
            if (yield from self._probe(main, pause, why)):
                return True
            why = ""
        self.main_is_down = True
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
        for pause in RETRY_PAUSES if helps else ():
            if not main.outages() or not (yield from self._retry(main, pause)):
                return
        if (failed := count_outages(main)) and (yield from self._probe(main, 0)):
            main.confirm_failures(main.failures())
            table.asked_again["{} kept failing while main answered others, which scores 0"] += failed

    # Answers of main that may not be its usual ones.

    def make_sure_of(self, main: Scoreboard) -> Steps[bool]:
        """Check the next thing that the verdict assumes of main. Return False if nothing is left to check."""
        if self._has_new_failures and not self.main_is_down:
            self._has_new_failures = False
            yield from self._confirm_failures(main)
            return True
        assessment = self._table.assess()
        allowed = assessment.verdict in ALLOWING
        if (weak := self.rests_on_weak_round(main, assessment)) and weak.one_sided:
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
            main.doubt(check.suspects if self.main_is_down else unanswered)
        if not self.main_is_down and check.differing(self._table.checks[MAIN]):
            if cap_in_the_way(self._table, len(main.rows)):
                main.doubt(main.positions())
            yield from self._replace(main, assessment, "fresh answers were better")

    def _check_for_a_worse_main(self, main: Scoreboard, assessment: Assessment) -> Steps[None]:
        """Accept a lower baseline only if it lasts, and does not look like an apology."""
        table = self._table
        if not main.reused or self.main_is_down:
            return
        check = drift.SpotCheck(table.candidate, main, assessment, table.rules.seed, lower=True)
        for pause in (0, RETRY_PAUSES[1] * self._wait):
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
        if self.main_is_down:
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
        yield from self.ask_failed_again(main)
        if self.main_is_down and not lower:
            # The earlier answers are known to be too low, and there are none to take their place.
            main.doubt(main.positions())
            return
        # A check of one round cannot tell a change from noise, but a second round can.
        weak = drift.weakest_round(main, assessment, lower=lower)
        if len(old) > 1 or (weak and weak.number in old and (weak.one_sided or weak.deviations > 1.5)):
            yield from self._discard(main, old, why)
        else:
            self._table.asked_again["main was asked a further round, since its answers vary"] += 0

    def discard_bad_rounds(self, main: Scoreboard) -> Steps[None]:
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

    def rests_on_weak_round(self, main: Scoreboard, assessment: Assessment) -> drift.WeakRound | None:
        """Return a round of main that looks bad, though not beyond doubt, if a pass depends on it."""
        weak = drift.weakest_round(main, assessment) if assessment.verdict in ALLOWING else None
        if weak is None or not (weak.one_sided or weak.deviations > 2):
            return None
        others = main.with_rounds({n: scores for n, scores in main.by_round.items() if n != weak.number})
        return None if self._table.assess(others).verdict in ALLOWING else weak
