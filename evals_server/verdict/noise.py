"""Forecasts how a noisy app fares under its thresholds, by playing gates of a build against itself."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from random import Random

from evals_api.v1.results_pb2 import VERDICT_ERROR, VERDICT_FAIL
from evals_server.verdict.checks import Finding, bound, number
from evals_server.verdict.decision import assess
from evals_server.verdict.estimates import Z95, Figure, rounding
from evals_server.verdict.scoreboard import Scoreboard
from evals_server.verdict.stopping import next_round
from evals_server.verdict.thresholds import Threshold, resolve

_BLOCKING = (VERDICT_FAIL, VERDICT_ERROR)
_MOST_GATES, _FEWEST_GATES = 2_000, 100
_ROWS_IN_ALL = 200_000
"""The rows of all simulated gates together, which keeps the simulation to a few seconds."""


@dataclass(slots=True)
class Rehearsal:
    gates: int
    blocked: int = 0
    blocked_in_one_pass: int = 0
    rounds: int = 0
    blocked_by: Counter[str] = field(default_factory=Counter)
    changes: dict[str, list[float]] = field(default_factory=dict)
    """For each figure, candidate minus main after the first round of each gate."""

    def noise(self, name: str) -> float:
        """The standard deviation of a figure's change in one pass. Its true change is 0."""
        changes = self.changes[name]
        return math.hypot(*changes) / math.sqrt(len(changes)) if changes else 0.0


def rehearse(
    observed: Scoreboard, thresholds: Mapping[str, Threshold], figures: list[str], *, limit: int
) -> Rehearsal:
    """Simulate gates of a build against itself, drawing on two or more observed rounds. It is seeded."""
    gates = min(_MOST_GATES, max(_FEWEST_GATES, _ROWS_IN_ALL // len(observed.rows)))
    rehearsal, random = Rehearsal(gates, changes={name: [] for name in figures}), Random(0)
    for _ in range(gates):
        candidate, main = (Scoreboard(observed.rows, observed.metrics) for _ in range(2))
        _ask(observed, candidate, main, random)
        for name, changes in rehearsal.changes.items():
            if (change := Figure(name, thresholds, candidate).pair(main).change) is not None:
                changes.append(change)
        assessment = assess(candidate, main, thresholds, gate=True)
        rehearsal.blocked_in_one_pass += assessment.verdict in _BLOCKING
        while next_round(candidate, main, thresholds, limit=limit, failed_before=False):
            _ask(observed, candidate, main, random)
        if candidate.rounds > 1:
            assessment = assess(candidate, main, thresholds, gate=True)
        rehearsal.blocked += assessment.verdict in _BLOCKING
        rehearsal.blocked_by.update({r.metric for r in assessment.reasons if r.verdict in _BLOCKING})
        rehearsal.rounds += candidate.rounds
    return rehearsal


def _ask(observed: Scoreboard, candidate: Scoreboard, main: Scoreboard, random: Random) -> None:
    # The two sides never get the very same answer, which would make the app look steadier than it is.
    pairs = [(one, other) for one in observed.by_round for other in observed.by_round if one != other]
    ours, theirs = zip(*random.choices(pairs, k=len(observed.rows)), strict=True)
    candidate.add_drawn(observed, ours)
    main.add_drawn(observed, theirs)


TOO_OFTEN = 0.05
"""Blocking more than this share of unchanged builds calls for a change."""
_CAUGHT = 1.645
"""Standard errors past a threshold at which a drop is caught 19 times in 20."""
_EARLY_STOPS = 1.15
"""A gate that may stop early errs as if its noise were this much over that of asking every round."""


@dataclass(frozen=True, slots=True)
class Outlook:
    metric: str
    value: float | None
    """The figure over the rounds that were asked."""
    noise: float
    """The standard deviation of the change between two single passes of this same build."""
    block_rate: float | None
    """The share of gates in which it blocks an unchanged build. None without a threshold."""
    smallest_drop: float | None
    """The smallest drop that its threshold catches 19 times in 20."""
    suggested_tolerance: float | None
    """The tightest tolerance that blocks an unchanged build only about 1 time in 40."""
    questions_needed: int | None
    """How many questions today's tolerance would need, if it blocks too often."""
    advice: str


def outlook(finding: Finding, noise: float, block_rate: float, limit: int) -> Outlook:
    """Forecast how one figure fares in gates of up to `limit` rounds. `finding` is of the observed rounds."""
    figure, value, threshold = finding.figure, finding.candidate.value, finding.threshold
    rate = block_rate if threshold else None
    if value is None:
        advice = "No answer got a score, so nothing is known of it."
        return Outlook(figure.name, None, 0.0, rate, None, None, None, advice)
    noise = noise if noise > rounding(value) else 0.0
    error = noise * _EARLY_STOPS / math.sqrt(limit) if figure.earns_rounds and limit > 1 else noise
    # A limit meets the noise of one side only.
    own_error = error / math.sqrt(2)
    suggested = _round_up(Z95 * error)

    guard = "max" if figure.lower_is_better else "min"
    drops = [
        c.margin + _CAUGHT * own_error for c in finding.checks if c.kind == guard and c.margin is not None
    ]
    tolerance = None
    if threshold and threshold.tolerance is not None:
        tolerance = resolve(threshold.tolerance, len(figure.positions) if figure.is_count else value)
        drops.append(tolerance + _CAUGHT * error)

    needed, steps = None, []
    if block_rate > TOO_OFTEN or any(check.verdict == VERDICT_FAIL for check in finding.checks):
        steps = _limit_advice(finding, value, Z95 * own_error)
        if tolerance is not None and tolerance < suggested:
            step = f"Raise the tolerance to {number(suggested)}"
            # Latency drifts with load, which no number of questions averages away.
            if tolerance and figure.earns_rounds:
                needed = math.ceil(_round_up(len(figure.positions) * (suggested / tolerance) ** 2))
                step += f", or keep {number(tolerance)} and use about {needed:,} questions"
            steps.append(f"{step}.")
    elif tolerance is None and not figure.is_count:
        steps = [f"A tolerance of {number(suggested)} would be safe to add."] if suggested else []
    elif tolerance is not None and 0 < suggested < tolerance / 2:
        steps = [f"The tolerance could be as tight as {number(suggested)}."]
    smallest = max(0.0, min(drops)) if drops else None
    return Outlook(figure.name, value, noise, rate, smallest, suggested, needed, " ".join(steps))


def _limit_advice(finding: Finding, value: float, room: float) -> list[str]:
    metric = finding.figure.metric
    steps = (
        ["Some scores errored, which can block a gate: fix the scorer."] if finding.candidate.errored else []
    )
    for check in finding.checks:
        if check.verdict == VERDICT_ERROR or check.margin is None or check.margin >= room:
            continue
        # Rounded outwards, or a build at 0.6666 would break the 0.667 that it is told to use.
        if check.kind == "min":
            move, safe = "Lower", max(metric.low, -_round_up(room - value, 3))
        else:
            move, safe = "Raise", min(metric.high, _round_up(value + room, 3))
        state = "already breaks" if check.margin < 0 else "is within noise of"
        steps.append(
            f"This build {state} the {bound(check)}. {move} it to {number(safe)}, or improve the app."
        )
    return steps


def _round_up(value: float, digits: int = 2) -> float:
    """Round up to that many significant digits."""
    if value == 0:
        return 0.0
    decimals = digits - 1 - math.floor(math.log10(abs(value)))
    return round(math.ceil(value * 10.0**decimals - 1e-9) / 10.0**decimals, decimals)
