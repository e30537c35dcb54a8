"""The interface that every target has, and the function that opens a target from its settings."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol
from uuid import uuid4

from evals_server.core.rows import Answer, Row
from evals_server.http.addresses import origin
from evals_server.http.pool import Pool
from evals_server.targets.settings import (
    A2ASettings,
    ArkSettings,
    BedrockSettings,
    ChatSettings,
    HttpJsonSettings,
    LangGraphSettings,
    PythonSettings,
    RecordedSettings,
    TargetSettings,
)

if TYPE_CHECKING:
    from aiohttp import CookieJar

    from evals_server.targets.live import Dialect


@dataclass(slots=True)
class Session:
    """What links the turns of one conversation. Each row, side and attempt has its own."""

    turns: int = 0
    """How many turns the app has answered."""
    issued: str = ""
    """The id that the app gave the conversation, if it gave one."""
    cookies: CookieJar | None = None
    state: dict[str, object] = field(default_factory=dict)
    """Whatever else the target's protocol carries from one turn to the next."""
    _id: str = ""

    @property
    def id(self) -> str:
        """A UUID, which is made on first use because most apps need none."""
        self._id = self._id or str(uuid4())
        return self._id


class Target(Protocol):
    async def ask(self, row: Row, session: Session | None = None) -> Answer:
        """Ask the row's question, in a new session unless one is given.

        A failure is an `Answer` with `error` set, never an exception.
        """

    async def wait_ready(self, commit: str, sample: Row) -> None:
        """Wait until the app is up and runs `commit`, if its settings ask for that. Raises Unavailable."""

    async def check_version(self, commit: str) -> None:
        """Raise FailedPrecondition if `version_path` no longer shows `commit`."""


class RecordedTarget:
    """Gives the answers that the dataset already holds, without calling an app."""

    async def ask(self, row: Row, session: Session | None = None) -> Answer:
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
    if isinstance(settings, RecordedSettings):
        yield RecordedTarget()
        return
    if isinstance(settings, PythonSettings):
        from evals_server.targets.function import FunctionTarget

        yield FunctionTarget(settings)
        return

    # This imports aiohttp, which commands that call no app do without.
    from evals_server.targets.live import LiveTarget

    with pool.limiter(origin(settings.url), settings.concurrency) as limiter, ExitStack() as stack:
        if isinstance(settings, BedrockSettings):
            from evals_server.targets.chat import Bedrock

            threads = ThreadPoolExecutor(2 * settings.concurrency, thread_name_prefix="bedrock")
            stack.callback(threads.shutdown, wait=False, cancel_futures=True)
            dialect: Dialect = Bedrock(settings, pool, limiter, threads)
        else:
            dialect = _dialect(settings)
        yield LiveTarget(settings, dialect, pool, limiter, withheld=withheld)


def _dialect(settings: TargetSettings) -> Dialect:
    if isinstance(settings, HttpJsonSettings):
        from evals_server.targets.http_json import HttpJson

        return HttpJson(settings)
    if isinstance(settings, ChatSettings):
        from evals_server.targets.chat import Chat

        return Chat(settings)
    if isinstance(settings, LangGraphSettings):
        from evals_server.targets.langgraph import LangGraph

        return LangGraph(settings)
    if isinstance(settings, A2ASettings):
        from evals_server.targets.a2a import A2A

        return A2A(settings)
    from evals_server.targets.ark import Ark

    assert isinstance(settings, ArkSettings)
    return Ark(settings)
