"""Measures how much an app's answers vary, and what that means for a suite's thresholds."""

import asyncio
from dataclasses import dataclass

from evals_api.v1.results_pb2 import STATE_FINISHED, Run
from evals_server.config.suites import Suite
from evals_server.core.errors import FailedPrecondition
from evals_server.core.secrets import redact
from evals_server.core.text import one_line
from evals_server.jobs.compare import load_scoreboard
from evals_server.jobs.context import Services
from evals_server.verdict.checks import examine
from evals_server.verdict.estimates import rounding
from evals_server.verdict.noise import Outlook, outlook, rehearse
from evals_server.verdict.scoreboard import Scoreboard
from evals_server.verdict.thresholds import Threshold, best_at_zero, metric_of

_TEXT_CHARS = 200


@dataclass(frozen=True, slots=True)
class Unstable:
    """A row whose score differs from round to round."""

    row_id: str
    input: str
    """Empty for a question from production."""
    metric: str
    """The metric on which the row varies most. Metrics with a threshold are preferred."""
    scores: list[float]


@dataclass(frozen=True, slots=True)
class NoiseReport:
    suite: str
    run_id: str
    rows: int
    rounds: int
    failed_calls: int
    gates: int
    """How many gates of the build against itself were played from these answers. 0 without thresholds."""
    block_rate: float | None
    one_pass_block_rate: float | None
    mean_rounds: float | None
    metrics: list[Outlook]
    unstable: list[Unstable]
    """Rows that vary on a metric with a threshold come first, and then those that vary most."""


async def study_noise(svc: Services, suite: Suite, run: Run) -> NoiseReport:
    """Report the noise in a finished run, which asked the suite's rows in two or more rounds."""
    why = " ".join(reason.message for reason in run.reasons)
    if run.state != STATE_FINISHED or run.rounds < 2:
        raise FailedPrecondition(f"The noise could not be measured. {why}")
    _, board = await load_scoreboard(svc, run.id)
    failed, asked = board.calls()
    if asked < len(board.rows) * run.rounds or failed * 2 > asked:
        raise FailedPrecondition(f"The noise could not be measured. {why} See `evals runs show {run.id}`.")
    return await asyncio.to_thread(_report, suite, run.id, board)


def _report(suite: Suite, run_id: str, board: Scoreboard) -> NoiseReport:
    thresholds = suite.thresholds
    quality = [name for name in board.means() if board.metrics[name].quality]
    figures = list(dict.fromkeys([*thresholds, *quality]))
    played = rehearse(board, thresholds, figures, limit=suite.rounds)
    return NoiseReport(
        suite=suite.name,
        run_id=run_id,
        rows=len(board.rows),
        rounds=board.rounds,
        failed_calls=board.calls()[0],
        gates=played.gates if thresholds else 0,
        block_rate=played.blocked / played.gates if thresholds else None,
        one_pass_block_rate=played.blocked_in_one_pass / played.gates if thresholds else None,
        mean_rounds=played.rounds / played.gates if thresholds else None,
        metrics=[
            outlook(
                examine(name, thresholds, board, None),
                played.noise(name),
                played.blocked_by[name] / played.gates,
                suite.rounds,
            )
            for name in figures
        ],
        unstable=_unstable(board, quality, thresholds),
    )


def _unstable(board: Scoreboard, metrics: list[str], thresholds: dict[str, Threshold]) -> list[Unstable]:
    gated, answered_only = set(map(metric_of, thresholds)), best_at_zero(board.metrics, thresholds)
    columns, found = {name: board.column(name, answered_only=name in answered_only) for name in metrics}, []
    for position, row in enumerate(board.rows):
        ranks = {
            name: (name in gated, round(squares, 12))
            for name, column in columns.items()
            if (squares := column.squares[position]) > rounding(column.means[position]) ** 2
        }
        if ranks:
            name = max(ranks, key=ranks.__getitem__)
            text = "" if row.personal else one_line(redact(row.input), _TEXT_CHARS)
            scores = list(columns[name].history(position).values())
            found.append((ranks[name], Unstable(row.id, text, name, scores)))
    return [unstable for _, unstable in sorted(found, key=lambda pair: pair[0], reverse=True)]
