"""Bounds the time of patterns and schemas, which anyone who can open a pull request may write.

What every scorer is: its settings, and one method that scores an answer.
"""

import asyncio
import re
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self, TypeVar

from pydantic import Field, field_validator, model_validator

from evals_api.v1.rows_pb2 import ModelUsage
from evals_server.core.metric import Metric
from evals_server.core.rows import Answer, Row
from evals_server.core.settings import Settings
from evals_server.core.text import count
from evals_server.judges.base import Judge

T = TypeVar("T")

FULL_SECONDS = 0.5
SHORT_SECONDS = 0.002
_OVERRUNS = 3
_INLINE_MISSES = 10

# One thread serves the whole process, so costly checks can take one core at most.
_worker = ThreadPoolExecutor(1, thread_name_prefix="bounded-check")


class TimeBudget:
    """One run's allowance. It shrinks after a few overruns, so a check that always overruns ends soon.

    `work` is given its seconds, and raises TimeoutError past them.
    """

    def __init__(self) -> None:
        self._inline_misses = 0
        self._overruns = 0
        # A run has one check at the worker at a time, so that other runs get their turns.
        self._turn = asyncio.Lock()

    async def run(self, work: Callable[[float], T], *, likely_quick: bool = False) -> T:
        """With `likely_quick`, tries briefly on the event loop first, which spares the thread's cost."""
        if likely_quick and self._inline_misses < _INLINE_MISSES:
            with suppress(TimeoutError):
                return work(SHORT_SECONDS)
            self._inline_misses += 1
        async with self._turn:
            seconds = FULL_SECONDS if self._overruns < _OVERRUNS else SHORT_SECONDS
            try:
                return await asyncio.get_running_loop().run_in_executor(_worker, work, seconds)
            except TimeoutError:
                self._overruns += 1
                raise


LoadRubric = Callable[[str], Awaitable[str]]

NO_EXPECTED = "the row has no expected answer"
NO_PASSAGES = "the app returned no passages"

_NAME = r"\w[\w-]*(\.[\w-]+)*"
_NAME_CHARS = 100
_RESERVED = frozenset({"rows", "errors", "latency_ms", "tokens", "cost_usd", "pass_rate", "profile"})


class Score(NamedTuple):
    """A value; or, without one, skipped or errored."""

    value: float | None
    reason: str = ""
    errored: bool = False
    parts: "Mapping[str, Score] | None" = None
    """The scorer's further metrics, by name. One that is left out shares this score."""


FAILED_CALL = Score(0.0, "the call failed")


def skipped(reason: str) -> Score:
    return Score(None, reason)


def errored(reason: str) -> Score:
    return Score(None, reason, errored=True)


@dataclass(frozen=True, slots=True)
class Context:
    """What the panel lends a scorer for one row."""

    budget: TimeBudget
    usage: ModelUsage
    configured_judge: Judge | None = None

    @property
    def judge(self) -> Judge:
        assert self.configured_judge is not None, "build_panel refuses a scorer that lacks its judge"
        return self.configured_judge


class Scorer(Settings):
    kind: ClassVar[str]
    """How a suite file names this scorer."""
    judged: ClassVar[bool] = False
    """It may ask a judge."""
    needs_judge: ClassVar[bool] = False
    """It can score nothing without one."""
    instant: ClassVar[bool] = True
    """It waits on neither a judge nor the user's code."""
    needs_embeddings: ClassVar[bool] = False
    needs_expected: ClassVar[bool] = False
    """It scores against something that only a dataset holds."""

    name: str = Field("", description="The metric's name in thresholds and results. Default: the scorer's.")

    @model_validator(mode="before")
    @classmethod
    def _named_after_its_kind(cls, data: object) -> object:
        return {"name": cls.kind, **data} if isinstance(data, Mapping) else data

    @field_validator("name")
    @classmethod
    def _usable_name(cls, name: str) -> str:
        if name in _RESERVED and name != cls.kind:
            raise ValueError(f"{name!r} is a built-in metric. Choose another name.")
        if len(name) > _NAME_CHARS or not re.fullmatch(_NAME, name):
            example = re.sub(r"\W+", "_", name[:_NAME_CHARS]).strip("_") or "tone"
            raise ValueError(
                f"A scorer's name has up to {_NAME_CHARS} letters, digits, '_', '-' and inner dots, "
                f"so that thresholds and MLflow can take it. Try {example!r}."
            )
        if re.search(r"\.p\d+$", name):
            raise ValueError(f"A threshold would read {name!r} as a percentile. Choose another ending.")
        return name

    @property
    def metrics(self) -> tuple[Metric, ...]:
        """The first is the one called `name`."""
        return (Metric(self.name),)

    def to_entry(self) -> object:
        """JSON that `parse_scorer` reads back."""
        settings = self.model_dump(mode="json", by_alias=True, exclude_defaults=True)
        if self.name == self.kind:
            settings.pop("name", None)
        return {self.kind: settings} if settings else self.kind

    def identity(self) -> object:
        """JSON of all that decides a prepared scorer's scores."""
        return self.to_entry()

    def lacks(self, row: Row) -> str:
        """Why the row is skipped whatever the app answers, or ""."""
        return NO_EXPECTED if self.needs_expected and not row.expected else ""

    def score_failure(self, row: Row, context: Context) -> Score:
        """What a failed call gets on a quality metric, on a row that lacks nothing."""
        return FAILED_CALL

    def misfit(self, rows: Sequence[Row]) -> str:
        """A warning for `evals check`, or ""."""
        reasons = [reason for row in rows if (reason := self.lacks(row))]
        if not reasons:
            return ""
        return f"{self.name} will skip {len(reasons):,} of {count(len(rows), 'row')}: {reasons[0]}."

    def uninstalled(self) -> str:
        """What must be installed before it can run, if anything. It imports nothing."""
        return ""

    async def prepare(self, load_rubric: LoadRubric | None) -> Self:
        """The scorer with all that it needs loaded, before any question is asked. Raises EvalsError."""
        return self

    @abstractmethod
    async def score(self, row: Row, answer: Answer, context: Context) -> Score:
        """Sees only successful calls on rows that lack nothing. An exception makes an errored score."""
