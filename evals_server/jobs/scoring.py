"""Scores answers that are already at hand."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager

from evals_api.v1.rows_pb2 import ModelUsage, RowResult
from evals_server.core.rows import Answer, Row
from evals_server.engine.overlap import Overlap
from evals_server.engine.results import scored
from evals_server.jobs.context import Services
from evals_server.judges.base import JudgeFailed
from evals_server.judges.settings import JudgeSettings
from evals_server.scorers.base import Scorer
from evals_server.scorers.catalog import Profile
from evals_server.scorers.panel import Panel, build_panel


@asynccontextmanager
async def open_panel(
    svc: Services,
    scorers: Sequence[Scorer],
    *,
    profile: Profile | None = None,
    judge: JudgeSettings | None = None,
    background: bool = False,
    always_latency: bool = False,
) -> AsyncIterator[Panel]:
    """`judge` stands in for the configured one. A `background` panel yields to gates at the judge."""
    settings = judge or svc.config.judge
    with ExitStack() as stack:
        opened = None
        if settings and any(scorer.judged for scorer in scorers):
            from evals_server.judges.judge import open_judge

            opened = stack.enter_context(open_judge(settings, svc.pool, svc.cache, background=background))
        yield await build_panel(
            scorers, profile=profile, judge=opened, load_rubric=_load_rubric, always_latency=always_latency
        )


async def score_answers(panel: Panel, pairs: Sequence[tuple[Row, Answer]]) -> list[RowResult]:
    results: dict[int, RowResult] = {}

    async def score(position: int) -> None:
        results[position] = await scored(panel, *pairs[position], position=position)

    async with asyncio.TaskGroup() as tasks:
        scoring = Overlap(tasks)
        for position in range(len(pairs)):
            await scoring.start(score, position)
    return [results[position] for position in range(len(pairs))]


async def answers_of_judge(
    svc: Services, settings: JudgeSettings, rows: Sequence[Row]
) -> tuple[list[Answer], ModelUsage]:
    """Puts the questions to a judge's own model, as a baseline for what a bare model achieves."""
    from evals_server.judges.judge import open_judge

    usage = ModelUsage()

    async def answer(row: Row) -> Answer:
        try:
            return Answer(await judge.write(row.conversation, usage))
        except JudgeFailed as failure:
            return Answer(error=str(failure))

    with open_judge(settings, svc.pool, svc.cache) as judge:
        return await asyncio.gather(*map(answer, rows)), usage


async def _load_rubric(reference: str) -> str:
    from evals_server.integrations.mlflow.client import load_prompt

    return await load_prompt(reference)
