"""The `Scorer` base class, the `Score` that it returns, and what it is given to work with."""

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

LoadRubric = Callable[[str], Awaitable[str]]

NO_EXPECTED = "the row has no expected answer"

_NAME = r"\w[\w-]*(\.[\w-]+)*"
_NAME_CHARS = 100
_RESERVED = frozenset(
    {"rows", "errors", "broken", "pass_rate", "profile", "assert"}
    | {"latency_ms", "first_token_ms", "tokens", "cost_usd"}
)


class Score(NamedTuple):
    """One scorer's result for one answer. Without a value, the row was skipped or the scorer errored."""

    value: float | None
    reason: str = ""
    errored: bool = False
    parts: "Mapping[str, Score] | None" = None
    """The scores of the scorer's other metrics, by name. A metric that is left out gets this score."""


TIE = 0.5
"""The value of a scorer that compares two answers, when neither is better."""
SAME_ANSWER = "both sides gave the same answer"
BY_POSITION = "the judge's pick changed with the order of the answers"
FAILED_CALL = Score(0.0, "the call failed")


def skipped(reason: str) -> Score:
    return Score(None, reason)


def errored(reason: str) -> Score:
    return Score(None, reason, errored=True)


FULL_SECONDS = 0.5
SHORT_SECONDS = 0.002
_OVERRUNS = 3
_INLINE_MISSES = 10

# One thread serves the whole process, so costly checks can take one core at most.
_worker = ThreadPoolExecutor(1, thread_name_prefix="bounded-check")


class TimeBudget:
    """Limits the time of a job's patterns and schemas, which anyone who opens a pull request may write.

    The limit shrinks after a few overruns, so that a check which always overruns cannot hold up the job.
    """

    def __init__(self) -> None:
        self._inline_misses = 0
        self._overruns = 0
        # A job has one check at the worker at a time, so that other jobs get their turns.
        self._turn = asyncio.Lock()

    async def run(self, work: Callable[[float], T], *, likely_quick: bool = False) -> T:
        """Call `work` with the seconds that it may take. It must raise TimeoutError once they have passed.

        With `likely_quick`, it is first tried briefly on the event loop, which saves a switch of threads.
        """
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


@dataclass(frozen=True, slots=True)
class Context:
    """What a scorer may use while it scores one row."""

    budget: TimeBudget
    usage: ModelUsage
    configured_judge: Judge | None = None
    expects_passages: bool = False
    """Whether the target has a way to return passages."""
    main_answer: Answer | None = None
    """What a `pairwise` scorer compares the answer with."""

    @property
    def no_passages(self) -> Score:
        """The score of an answer with no passages, from a scorer that needs them."""
        return Score(0.0 if self.expects_passages else None, "the app returned no passages")

    @property
    def judge(self) -> Judge:
        assert self.configured_judge is not None, "build_panel refuses a scorer that lacks its judge"
        return self.configured_judge


class Scorer(Settings):
    """A scorer's fields are its settings in a suite file, and `score` is the one method to write."""

    kind: ClassVar[str]
    """How a suite file names this scorer."""
    judged: ClassVar[bool] = False
    """Whether the scorer may ask a judge."""
    needs_judge: ClassVar[bool] = False
    """Whether a suite that names the scorer must have a judge."""
    instant: ClassVar[bool] = True
    """Whether the scorer waits on neither a judge nor the user's code."""
    runs_code: ClassVar[bool] = False
    """Whether the scorer calls the user's code."""
    pairwise: ClassVar[bool] = False
    """Whether the scorer compares the answer with main's, and so runs only in a gate."""
    needs_embeddings: ClassVar[bool] = False
    needs_expected: ClassVar[bool] = False
    """Whether the scorer needs something that only a dataset's rows hold, and so cannot score traces."""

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
        """The metrics that the scorer writes. The first is the one called `name`."""
        return (Metric(self.name),)

    def to_entry(self) -> object:
        """Return the scorer as JSON data that `parse_scorer` reads back."""
        settings = self.model_dump(mode="json", by_alias=True, exclude_defaults=True)
        if self.name == self.kind:
            settings.pop("name", None)
        return {self.kind: settings} if settings else self.kind

    def identity(self) -> object:
        """Return JSON data that changes whenever this prepared scorer's scores could."""
        return self.to_entry()

    def skip_reason(self, row: Row) -> str:
        """Say why the row is skipped whatever the app answers, or return "" if it can be scored."""
        return NO_EXPECTED if self.needs_expected and not row.expected else ""

    def for_turn(self, turn: Row) -> "Scorer | None":
        """Return the scorer that checks what a conversation's turn expects, or None if it cannot."""
        return self if self.skip_reason(Row(turn.id, turn.input)) and not self.skip_reason(turn) else None

    def for_every_reply(self) -> "Scorer | None":
        """Return the scorer that checks what no reply of a conversation may do, if there is such a thing."""
        return None

    def score_failure(self, row: Row, context: Context) -> Score:
        """Return the score of a failed call, on a row that is not skipped."""
        return FAILED_CALL

    def warning(self, rows: Sequence[Row]) -> str:
        """Say why the scorer suits these rows badly, for `evals check`, or return ""."""
        reasons = [
            reason
            for row in rows
            if (reason := self.skip_reason(row)) and not any(map(self.for_turn, row.turns))
        ]
        if not reasons:
            return ""
        return f"{self.name} will skip {len(reasons):,} of {count(len(rows), 'row')}: {reasons[0]}."

    def missing_dependency(self) -> str:
        """Say what must be installed before the scorer can run, or return "". This imports nothing."""
        return ""

    async def prepare(self, load_rubric: LoadRubric | None) -> Self:
        """Return the scorer with all that it needs loaded, or raise EvalsError before any row is asked."""
        return self

    @abstractmethod
    async def score(self, row: Row, answer: Answer, context: Context) -> Score:
        """Score a successful call on a row that is not skipped. An exception becomes an errored score."""
