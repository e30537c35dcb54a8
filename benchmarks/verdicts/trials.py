"""Runs many gates through the real decision code. Every rule sees the same answers."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from random import Random
from statistics import fmean

from benchmarks.verdicts.apps import App
from evals_api.v1.results_pb2 import VERDICT_FAIL
from evals_api.v1.rows_pb2 import SCORE_STATE_SCORED, RowResult, Score
from evals_server.core.metric import Metric
from evals_server.core.rows import Row
from evals_server.verdict.decision import Assessment, assess
from evals_server.verdict.scoreboard import Scoreboard
from evals_server.verdict.stopping import next_round, open_checks
from evals_server.verdict.thresholds import Threshold

RULES = ("one pass", "three passes", "five passes", "1.3 standard errors", "our rule")
ONE, THREE, FIVE, FIXED_BAR, OURS = RULES
METRIC = "score"
LIMIT = 5


@dataclass
class Outcomes:
    """What one rule made of each gate."""

    failed: list[bool] = field(default_factory=list)
    rounds: list[int] = field(default_factory=list)
    intervals: list[tuple[float, float]] = field(default_factory=list)
    """Of the change against main, where main was asked."""

    def add(self, assessment: Assessment, rounds: int) -> None:
        self.failed.append(assessment.verdict == VERDICT_FAIL)
        self.rounds.append(rounds)
        pair = assessment.findings[0].pair
        if pair and pair.reach and pair.change is not None:
            self.intervals.append((pair.change - pair.reach[0], pair.change + pair.reach[1]))

    def coverage(self, true_change: float) -> float:
        return fmean(low - 1e-9 <= true_change <= high + 1e-9 for low, high in self.intervals)

    def wrong(self, *, should_fail: bool) -> float:
        return fmean(failed != should_fail for failed in self.failed)

    @property
    def mean_rounds(self) -> float:
        return fmean(self.rounds)


def run_gates(candidate: App, main: App, threshold: Threshold, gates: int, seed: str) -> dict[str, Outcomes]:
    random, outcomes = Random(seed), {rule: Outcomes() for rule in RULES}
    # A limit does not look at main, so asking it would only cost time.
    apps = [candidate] if threshold.tolerance is None else [candidate, main]
    for _ in range(gates):
        for rule, ending in _gate(apps, {METRIC: threshold}, random).items():
            outcomes[rule].add(*ending)
    return outcomes


def _gate(
    apps: list[App], thresholds: Mapping[str, Threshold], random: Random
) -> dict[str, tuple[Assessment, int]]:
    boards = [empty_board(app) for app in apps]
    sides = (boards[0], boards[1] if boards[1:] else None, thresholds)
    ended: dict[str, tuple[Assessment, int]] = {}
    for number in range(1, LIMIT + 1):
        for board, app in zip(boards, apps, strict=True):
            ask_round(board, app, random)
        assessment = assess(*sides, gate=True)
        stops = {
            ONE: True,
            THREE: number == 3,
            FIVE: number == 5,
            FIXED_BAR: number == LIMIT or not open_checks(assessment, 1.3),
            OURS: OURS in ended or not next_round(*sides, limit=LIMIT, failed_before=False),
        }
        for rule in RULES:
            if stops[rule]:
                ended.setdefault(rule, (assessment, number))
    return ended


def empty_board(app: App) -> Scoreboard:
    return Scoreboard([Row("", "")] * len(app), {METRIC: Metric(METRIC)})


def ask_round(board: Scoreboard, app: App, random: Random) -> None:
    number = board.rounds + 1
    for position, question in enumerate(app):
        board.add(_result(number, question.ask(random)), position)


@cache
def _result(number: int, value: float) -> RowResult:
    return RowResult(round=number, scores={METRIC: Score(value=value, state=SCORE_STATE_SCORED)})


def worse_than(one: Outcomes, other: Outcomes, *, should_fail: bool) -> bool:
    """Whether `one` is wrong more often by over two standard errors, by McNemar's test on the same gates."""
    differing = [ours for ours, theirs in zip(one.failed, other.failed, strict=True) if ours != theirs]
    excess = sum(1 if failed != should_fail else -1 for failed in differing)
    return excess > 2 * math.sqrt(len(differing))
