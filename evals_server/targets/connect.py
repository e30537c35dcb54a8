"""From a target's settings to something that can be asked."""

from collections.abc import Iterator
from contextlib import contextmanager

from evals_server.http.addresses import origin
from evals_server.http.pool import Pool
from evals_server.targets.base import RecordedTarget, Target
from evals_server.targets.settings import HttpJsonSettings, OpenAIChatSettings, TargetSettings


@contextmanager
def open_target(settings: TargetSettings, pool: Pool, *, withheld: bool = False) -> Iterator[Target]:
    """Holds its origin to `concurrency` while open. Raises InvalidInput if the key cannot be read.

    `withheld` says that the key was taken out of `settings`, so that a 401 can explain itself.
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
