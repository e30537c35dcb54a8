"""Opens targets and judges on handlers that are served on loopback."""

from contextlib import ExitStack

import pytest


@pytest.fixture
async def call_pool():
    from evals_server.http.pool import Pool

    pool = Pool()
    yield pool
    await pool.aclose()


@pytest.fixture
def quick_retries(monkeypatch):
    """Shortens the backoff of targets and judges, but not a wait that a server asks for."""
    for module in ("http.pool", "http.failures", "judges.retrier", "targets.readiness"):
        monkeypatch.setattr(f"evals_server.{module}.backoff", lambda *_: 0.002)


@pytest.fixture
def target_on(http_app, call_pool):
    """`target = await target_on(handler or url, **settings)`."""
    from evals_server.targets.base import open_target
    from evals_server.targets.settings import parse_target

    async def opened(app, *, path="", withheld=False, **settings):
        url = app if isinstance(app, str) else await http_app(app)
        parsed = parse_target({"type": "http-json", "url": url + path, **settings})
        return stack.enter_context(open_target(parsed, call_pool, withheld=withheld))

    with ExitStack() as stack:
        yield opened


@pytest.fixture
def judge_on(http_app, call_pool):
    """`judge = await judge_on(handler or url, **settings)`. A test's judges share one cache."""
    from evals_server.judges.judge import open_judge
    from evals_server.judges.settings import parse_judge
    from tests.support.judges import MemoryCache

    cache = MemoryCache()

    async def opened(app, *, path="", background=False, **settings):
        url = app if isinstance(app, str) else await http_app(app)
        parsed = parse_judge({"url": url + path, "model": "m", **settings})
        return stack.enter_context(open_judge(parsed, call_pool, cache, background=background))

    with ExitStack() as stack:
        yield opened
