"""The interface that every target has, and the function that opens a target from its settings."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from evals_server.core.rows import Answer, Row
from evals_server.http.addresses import origin
from evals_server.http.pool import Pool
from evals_server.targets.settings import HttpJsonSettings, OpenAIChatSettings, TargetSettings


class Target(Protocol):
    async def ask(self, row: Row) -> Answer:
        """Ask the row once. A failure is an `Answer` with `error` set, never an exception."""

    async def wait_ready(self, commit: str, sample: Row) -> None:
        """Wait until the app is up and runs `commit`, if its settings ask for that. Raises Unavailable."""

    async def check_version(self, commit: str) -> None:
        """Raise FailedPrecondition if `version_path` no longer shows `commit`."""


class RecordedTarget:
    """Gives the answers that the dataset already holds, without calling an app."""

    async def ask(self, row: Row) -> Answer:
        if row.output is None and not row.tool_calls:
            return Answer(error="the row has no recorded `output`")
        return row.recorded_answer

    async def wait_ready(self, commit: str, sample: Row) -> None:
        """There is no app to wait for."""

    async def check_version(self, commit: str) -> None:
        """There is no app to change."""


@contextmanager
def open_target(settings: TargetSettings, pool: Pool, *, withheld: bool = False) -> Iterator[Target]:
    """Open a target, and limit calls to its origin to `concurrency` until it is closed.

    `withheld` says that the key was taken out of `settings`, so that a 401 can say why.
    Raises InvalidInput if the key cannot be read.
    """
    if not isinstance(settings, HttpJsonSettings | OpenAIChatSettings):
        yield RecordedTarget()
        return

    # These import aiohttp, which commands that call no app do without.
    from evals_server.targets.http_json import HttpJson
    from evals_server.targets.live import LiveTarget
    from evals_server.targets.openai_chat import OpenAIChat

    dialect = HttpJson(settings) if isinstance(settings, HttpJsonSettings) else OpenAIChat(settings)
    with pool.limiter(origin(settings.url), settings.concurrency) as limiter:
        yield LiveTarget(settings, dialect, pool, limiter, withheld=withheld)
