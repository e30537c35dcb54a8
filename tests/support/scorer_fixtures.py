"""Panels built from suite-file entries, with the real judge client in front of a scripted judge."""

from contextlib import AsyncExitStack

import pytest


@pytest.fixture
async def panel_of(http_app):
    """`panel = await panel_of("contains", {"judge": {...}}, judge=ScriptedJudge(...))`."""
    from evals_server.scorers.catalog import parse_scorer, profile_scorers
    from evals_server.scorers.panel import build_panel

    async def connect(scripted):
        from evals_server.http.pool import Pool
        from evals_server.judges.judge import open_judge
        from evals_server.judges.settings import parse_judge
        from tests.support.bedrock import ScriptedBedrock
        from tests.support.judges import MemoryCache

        url = await http_app(scripted.handle)
        kind = "bedrock" if isinstance(scripted, ScriptedBedrock) else "openai-chat"
        settings = parse_judge({"type": kind, "url": url, "model": "m", "embedding_model": "e"})
        pool = Pool()
        opened.push_async_callback(pool.aclose)
        return opened.enter_context(open_judge(settings, pool, MemoryCache()))

    async def build(*entries, judge=None, folder=None, profile=None, **options):
        scorers = [parse_scorer(entry, folder=folder) for entry in entries]
        scorers += profile_scorers(profile) if profile else []
        return await build_panel(scorers, profile=profile, judge=judge and await connect(judge), **options)

    async with AsyncExitStack() as opened:
        yield build
