"""The use cases, without a server in front of them."""

from contextlib import AsyncExitStack
from textwrap import dedent

import pytest


@pytest.fixture
async def services(tmp_path):
    """`svc = await services(text)` loads `text` as a suite file. Several calls share one store."""
    from evals_server.config.loading import load_config
    from evals_server.jobs.context import open_services

    async with AsyncExitStack() as stack:

        async def open_with(text, **options):
            path = tmp_path / "suites.yaml"
            path.write_text(dedent(text))
            return await stack.enter_async_context(open_services(load_config(path), **options))

        yield open_with


@pytest.fixture(
    params=["sqlite", pytest.param("postgres", marks=[pytest.mark.slow, pytest.mark.xdist_group("postgres")])]
)
def either_database(request, monkeypatch):
    """Runs the test on SQLite, then on Postgres. List it before `services`."""
    if request.param == "postgres":
        monkeypatch.setenv("EVALS_DATABASE_URL", request.getfixturevalue("postgres_url"))
    return request.param
