"""Runs a whole gate through the real decision code, with a function in place of the apps."""

from evals_server.verdict.rounds import next_asks
from evals_server.verdict.table import MAIN, Rules, Table
from tests.support.boards import METRICS, result


def scripted_gate(rows, thresholds, answer, *, rounds=5):
    """`answer(side, position, times_asked_before)` gives a cell, as in `boards`. It returns the table."""
    table = Table(rows, METRICS, 2, Rules(thresholds, gate=True, rounds=rounds))
    for step in next_asks(table):
        table.rounds = step.round or table.rounds
        for number in step.discard:
            table.sides[MAIN].discard(number)
        for asks in step.asks:
            for at in asks.rows:
                cell = answer(asks.side, at, table.times_asked[asks.side][at])
                table.times_asked[asks.side][at] += 1
                table.add(asks.side, result(asks.round, at, {"score": cell}))
    return table
