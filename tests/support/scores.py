"""Scores one answer with a panel, and reads the result."""

from evals_api.v1.rows_pb2 import RowResult, ScoreState
from evals_server.core.rows import Answer, Row


async def score(panel, answer="Oslo", **row) -> RowResult:
    result = RowResult()
    answer = Answer(answer) if isinstance(answer, str) else answer
    await panel.score(Row(**{"id": "q", "input": "Capital of Norway?", **row}), answer, result)
    return result


def outcomes(result: RowResult) -> dict[str, float | str]:
    """Each metric's value, or else "skipped" or "errored"."""
    return {
        name: score.value if score.HasField("value") else ScoreState.Name(score.state).split("_")[-1].lower()
        for name, score in result.scores.items()
    }


async def outcome(panel, answer="Oslo", **row) -> float | str:
    """The outcome of a panel's only metric."""
    [only] = outcomes(await score(panel, answer, **row)).values()
    return only
