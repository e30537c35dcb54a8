"""The steps of a job, and those that ask single rows again once the rounds are over.

A round, a retry and a spot check are all a set of (side, row) to ask.
"""

import math
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from evals_api.v1.results_pb2 import LOSS_BROKEN, VERDICT_ERROR, VERDICT_FAIL
from evals_server.core.text import count
from evals_server.verdict import drift
from evals_server.verdict.broken import LostRows
from evals_server.verdict.decision import ALLOWING
from evals_server.verdict.scoreboard import Scoreboard
from evals_server.verdict.stopping import cap_in_the_way
from evals_server.verdict.table import CANDIDATE, MAIN, Table
from evals_server.verdict.thresholds import BROKEN, metric_of

CHECK = 0
"""The round of an answer that only checks others. Asked because of them, it would bias a mean."""

_FEWEST_CONFIRMING, _CONFIRMING_PER_ROW = 40, 0.6
RETRY_PAUSES = (1 / 8, 1 / 4, 5 / 8)
"""Shares of `Rules.outage_wait`."""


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


def confirm_broken_rows(table: Table, main: Scoreboard) -> Iterator[Step]:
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
    cap = ""
    why = f"Asking {count(len(lost.undecided()), 'lost question')} again, to tell broken from flaky."

    def to_ask() -> list[list[int]]:
        return [
            [at for at in rows if table.can_check(side, at)] for side, rows in enumerate(lost.to_ask(budget))
        ]

    while (in_doubt or limited) and (calls := sum(map(len, rows := to_ask()))):
        if calls > budget or (cap := cap_in_the_way(table, calls)):
            break
        budget -= calls
        table.asked_again["{} call{s} told broken questions from flaky ones"] += calls
        yield Step([Asks(side, CHECK, rows[side], again=True) for side in (CANDIDATE, MAIN)], why)
        why = ""
    candidate.broken, candidate.perhaps_broken = lost.with_loss(LOSS_BROKEN), set(lost.undecided())
    if candidate.perhaps_broken and (in_doubt or limited):
        phrase = "{} lost question{s} could not be told broken or flaky"
        table.asked_again[f"{phrase} within {cap}" if cap else phrase] = len(candidate.perhaps_broken)
    if cap and verdict in ALLOWING and table.assess().verdict == VERDICT_ERROR:
        table.cut_short = table.cut_short or f"It was cut short by {cap}."


def ask_variants_again(table: Table) -> Iterator[Step]:
    """Ask variants their failed rows again, so that one's outage does not decide a comparison.

    A row that keeps failing while its variant answers another is that variant's real behaviour.
    """
    for pause in (*RETRY_PAUSES[:2], None):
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
                    count_outages(board)
                )
        if pause is not None:
            outages = [(side, *outage) for side in up for outage in table.sides[side].outages().items()]
            yield Step([Asks(side, round, rows, again=True) for side, round, rows in outages])


def count_outages(main: Scoreboard) -> int:
    return sum(map(len, main.outages().values()))
