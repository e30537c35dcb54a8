"""The table of scores that a job fills in, and the rules by which it is judged."""

import math
from array import array
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from evals_api.v1.results_pb2 import VERDICT_FAIL, VERDICT_PASS, VERDICT_UNSPECIFIED, VERDICT_WARN, Reason
from evals_api.v1.rows_pb2 import RowResult, Usage
from evals_server.core.metric import TIMES, Metric
from evals_server.core.rows import Row
from evals_server.core.text import count
from evals_server.verdict.broken import LostRows
from evals_server.verdict.checks import describe_check, number
from evals_server.verdict.decision import Assessment, Decision, RowChanges, assess, decide
from evals_server.verdict.drift import has_improved
from evals_server.verdict.scoreboard import Scoreboard
from evals_server.verdict.thresholds import Threshold

CANDIDATE, MAIN = 0, 1
"""The numbers of a gate's sides."""

_BAR_FOR_EACH_FAIL = 0.75
"""After n fails, a pass must be this many standard errors times the root of n clear of each threshold."""


@dataclass(frozen=True, slots=True)
class Caps:
    """The most that a job may spend on the apps and the judge together. 0 means no cap."""

    calls: int = 0
    cost_usd: float = 0.0
    by_caller: bool = False
    """The caller set it below the suite's, so a pass that it cuts short does not count for promotion."""

    def passed_by(self, calls: float, cost_usd: float) -> str:
        """Name the cap that this much would pass, if any."""
        if self.calls and calls > self.calls + 1e-6:
            return f"the cap of {count(self.calls, 'call')}"
        if self.cost_usd and cost_usd > self.cost_usd * (1 + 1e-9):
            return f"the cap of ${number(self.cost_usd)}"
        return ""


@dataclass(frozen=True, slots=True)
class Rules:
    thresholds: Mapping[str, Threshold] = field(default_factory=dict)
    gate: bool = False
    """A gate compares its first side with main, and stops when it is sure. Any other job asks every round."""
    rounds: int = 1
    """The most rounds that may be asked."""
    floor: Mapping[str, Threshold] | None = None
    """The suite's own thresholds, before an app's or a caller's joined them. Those can only tighten them."""
    changes: RowChanges = field(default_factory=RowChanges)
    outage_wait: float = 8.0
    """How many seconds a side that is down is given to come back. With 0, no side is ever given up."""
    caps: Caps = field(default_factory=Caps)
    fail_fast: bool = False
    seed: str = ""
    """Picks the rows on which main is checked, so that the gates of different builds check different ones."""


@dataclass(frozen=True, slots=True)
class Attempt:
    """An earlier gate of the same build that did not pass, with the candidate's scores in it."""

    failed: bool
    scores: Scoreboard


class Table:
    def __init__(self, rows: Sequence[Row], metrics: Mapping[str, Metric], sides: int, rules: Rules) -> None:
        self.rules = rules
        self.sides = [Scoreboard(rows, metrics) for _ in range(sides)]
        self.checks = [Scoreboard(rows, metrics) for _ in range(sides)]
        """Each side's latest answers among those that only check others, and count in no figure."""
        self.times_asked = [array("I", bytes(4 * len(rows))) for _ in range(sides)]
        """How many answers each side has given to each row, whether or not they count."""
        self.usage = [Usage() for _ in range(sides)]
        self.recorded: dict[int, list[int]] = {}
        """For each side that cannot be called, how many recorded checks of each row are still unused."""
        self.fresh_answers = 0
        """How many answers were asked for rather than reused."""
        self.lost: LostRows | None = None
        """It is set once the rounds are over."""
        self.cut_short = ""
        """Says which cap stopped the job while it had more to ask, if any did."""
        self.certain_fail: Reason | None = None
        self.rounds = 0
        """The number of rounds that have begun."""
        self.attempts: Sequence[Attempt] = ()
        """The newest comes first."""
        self.asked_again: Counter[str] = Counter()
        """What was asked again or thrown away: phrases with `{}` for a number and `{s}` for a plural."""

    @property
    def candidate(self) -> Scoreboard:
        return self.sides[CANDIDATE]

    @property
    def main(self) -> Scoreboard | None:
        return self.sides[MAIN] if self.rules.gate and len(self.sides) > MAIN else None

    @property
    def failed_before(self) -> bool:
        return any(attempt.failed for attempt in self.attempts)

    @property
    def stopped(self) -> bool:
        return self.rules.fail_fast and self.certain_fail is not None

    def spent(self) -> tuple[int, float]:
        """Return the calls and the dollars that the apps and the judge have taken so far."""
        used = [part for usage in self.usage for part in (usage.target, usage.judge)]
        return sum(part.calls for part in used), sum(part.cost_usd for part in used)

    def add(self, side: int, result: RowResult) -> None:
        """Take an answer. It replaces any earlier one to that row in that round, and round 0 is a check."""
        (self.sides if result.round else self.checks)[side].add(result, replace=True)
        if side not in self.recorded:
            self.fresh_answers += not result.reused
        elif not result.round:
            self.recorded[side][result.position] -= 1
        if self.lost:
            self.lost.add(side, result)
        if result.cached and result.round and self.rules.gate and side == CANDIDATE:
            scores = self.candidate.by_round[result.round]
            scores.doubted |= scores.cached & {result.position}

    def can_check(self, side: int, position: int) -> bool:
        return side not in self.recorded or self.recorded[side][position] > 0

    def assess(self, main: Scoreboard | None = None) -> Assessment:
        """Apply the rules to this job's own answers, with `main` in place of main's if it is given."""
        return self._assess(self.candidate, main or self.main)

    def objections(self) -> list[Reason]:
        """Return the thresholds that the build does not keep once its earlier attempts are counted too.

        Earlier attempts can only block. They are left out if the build has since improved beyond noise.
        """
        earlier = [attempt for attempt in self.attempts if not self._has_improved([attempt])]
        if not earlier or self._has_improved(earlier):
            return []
        pooled = self._assess(self._joined([self.candidate, *(each.scores for each in earlier)]), self.main)
        # Each further try is another chance to be lucky, so the bar rises with their number.
        bar = _BAR_FOR_EACH_FAIL * math.sqrt(sum(attempt.failed for attempt in earlier))
        together = f"Together with {count(len(earlier), 'earlier attempt')} of this build"
        return [
            Reason(
                metric=check.name,
                verdict=VERDICT_FAIL,
                message=f"{together}, {describe_check(finding, check)}"
                + (" That is too close to lift its fail." if check.verdict == VERDICT_PASS else ""),
            )
            for finding in pooled.findings + pooled.on_mains_rows
            for check in finding.checks
            if finding.figure.metric.name not in TIMES
            and (check.verdict == VERDICT_FAIL or (check.verdict == VERDICT_PASS and check.within(bar)))
        ]

    def decide(self, *others: Reason) -> Decision:
        """Give the verdict. `others` are findings from outside the table, which count with its own."""
        reasons = [Reason(verdict=VERDICT_WARN, message=self.cut_short)] if self.cut_short else []
        rules = self.rules
        decision = decide(
            *(self.candidate, self.main, rules.thresholds),
            gate=rules.gate,
            floor=rules.floor,
            changes=rules.changes,
            objections=self.objections(),
            reasons=[*reasons, *others],
        )
        if not (self.stopped and (certain := self.certain_fail)):
            return decision
        # The questions that were left out could have changed every other finding.
        for entry in decision.comparison.metrics:
            entry.close = False
            entry.verdict = VERDICT_FAIL if entry.metric == certain.metric else VERDICT_UNSPECIFIED
        asked = f"{self.candidate.done(1):,} of {count(len(self.candidate.rows), 'question')}"
        message = f"{certain.message} The gate stopped there, after {asked}."
        reason = Reason(metric=certain.metric, verdict=VERDICT_FAIL, message=message)
        return Decision(VERDICT_FAIL, [reason], decision.comparison)

    def describe_asked_again(self) -> str:
        """Say in one line what was asked again or thrown away, and why. It is empty if nothing was."""
        phrases = self.asked_again.items()
        line = "; ".join(phrase.format(f"{times:,}", s="s" * (times != 1)) for phrase, times in phrases)
        return line and f"{line[0].upper()}{line[1:]}."

    def _assess(self, candidate: Scoreboard, main: Scoreboard | None) -> Assessment:
        rules = self.rules
        return assess(
            candidate, main, rules.thresholds, gate=rules.gate, floor=rules.floor, changes=rules.changes
        )

    def _has_improved(self, attempts: Sequence[Attempt]) -> bool:
        earlier = self._joined([attempt.scores for attempt in attempts])
        return has_improved(self.candidate, earlier, self.rules.thresholds)

    def _joined(self, boards: Sequence[Scoreboard]) -> Scoreboard:
        rounds = [scores for board in boards for scores in board.by_round.values()]
        return self.candidate.with_rounds(dict(enumerate(rounds, 1)))
