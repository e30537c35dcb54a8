"""The interface through which scorers ask a judge."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from evals_api.v1.rows_pb2 import ModelUsage
from evals_server.core.rows import Message

T = TypeVar("T")


class JudgeFailed(Exception):
    """The judge gave no usable reply. The message says why, and quotes the last reply if there was one."""


class JudgeNotAsked(JudgeFailed):
    """The job that wanted a reply may make no more calls. Another job can still ask the same prompt."""


before_judge_call: ContextVar[Callable[[], None]] = ContextVar("before_judge_call", default=lambda: None)
"""It is called as each request leaves its queue, and raises JudgeNotAsked to keep it from being sent."""


@dataclass(frozen=True, slots=True, eq=False)
class Renewal:
    keep: bool
    """The fresh replies replace the cached ones."""
    keys: set[str] = field(default_factory=set)
    """The cache's keys that have been replaced so far."""


renewal: ContextVar[Renewal | None] = ContextVar("renewal", default=None)


@contextmanager
def past_the_cache(*, keep: bool) -> Iterator[None]:
    """Within this block, the judge uses no reply from before it."""
    token = renewal.set(Renewal(keep))
    try:
        yield
    finally:
        renewal.reset(token)


@dataclass(frozen=True, slots=True)
class Prompt:
    system: str
    user: str
    schema: Mapping[str, Any]
    """The JSON Schema of the reply, sent as structured output where the server has it."""
    model: str | None = None
    """The model to ask instead of the judge's default one."""
    sample: int = 0
    """A number that tells deliberate repeats of a prompt apart, so that each has its own cache entry."""


class Judge(Protocol):
    @property
    def model(self) -> str: ...

    async def ask(self, prompt: Prompt, read: Callable[[dict[str, Any]], T], usage: ModelUsage) -> T:
        """Pass the JSON object in the judge's reply to `read`, and add the calls and tokens to `usage`.

        `read` raises ValueError to reject a reply, which is then asked again a bounded number of times.
        Only accepted replies are cached. Raises JudgeFailed.
        """

    async def write(self, messages: Sequence[Message], usage: ModelUsage) -> str:
        """Return a free-text completion, which is never cached. Raises JudgeFailed."""

    async def embed(self, texts: Sequence[str], usage: ModelUsage) -> list[list[float]]:
        """Return one vector for each text, from `embedding_model`. Raises JudgeFailed."""


class JudgeCache(Protocol):
    async def get(self, key: str) -> str | None: ...

    async def put(self, key: str, reply: str) -> None:
        """Store the reply without waiting for the write. `get` returns it from then on."""
