"""Scoreboards written as short lists, one for each round."""

from evals_api.v1.rows_pb2 import SCORE_STATE_ERRORED, SCORE_STATE_SCORED, SCORE_STATE_SKIPPED, RowResult
from evals_server.core.metric import LATENCY, TOKENS, Metric
from evals_server.core.rows import Row
from evals_server.verdict.scoreboard import Scoreboard
from evals_server.verdict.thresholds import Threshold

SKIP, ERR, DOWN, ABSENT = "skipped", "errored", "failed call", "no score"
METRICS = {"score": Metric("score"), "other": Metric("other"), "latency_ms": LATENCY, "tokens": TOKENS}


def result(number, position, cells):
    """`cells` maps each metric to a value, or to SKIP, ERR, DOWN or ABSENT."""
    made = RowResult(round=number, position=position, row_id=f"q{position}")
    for metric, cell in cells.items():
        if cell == DOWN:
            made.error = "HTTP 500"
            cell = 0.0 if METRICS[metric].quality else SKIP
        if cell in (SKIP, ERR):
            made.scores[metric].state = SCORE_STATE_SKIPPED if cell == SKIP else SCORE_STATE_ERRORED
        elif cell != ABSENT:
            made.scores[metric].state = SCORE_STATE_SCORED
            made.scores[metric].value = cell
    return made


def board(*rounds, metric="score", rows=None):
    """Each round lists a cell for each row: of `metric`, or a mapping for several."""
    made = Scoreboard(rows or [Row(f"q{at}", "?") for at in range(len(rounds[0]))], METRICS)
    for number, cells in enumerate(rounds, 1):
        for position, cell in enumerate(cells):
            made.add(result(number, position, cell if isinstance(cell, dict) else {metric: cell}))
    return made


def right(number, of):
    return [1.0] * number + [0.0] * (of - number)


def limits(written):
    return {name: Threshold.model_validate(values) for name, values in written.items()}


def tagged_rows(size):
    """Their `area` is 0 and 1 in turn."""
    return [Row(f"q{at}", "?", tags={"area": str(at % 2)}) for at in range(size)]
