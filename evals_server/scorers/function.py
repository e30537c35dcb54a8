"""The `python` scorer, which calls the operator's own function."""

import asyncio
import inspect
import math
from collections.abc import Awaitable, Callable
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from reprlib import repr as short_repr
from typing import Any, Self, SupportsFloat

from pydantic import Field, PrivateAttr, ValidationInfo, model_validator

from evals_server.core.errors import InvalidInput, suggest
from evals_server.core.metric import Metric
from evals_server.core.rows import Answer, Row
from evals_server.core.user_code import (
    FunctionCaller,
    FunctionName,
    GivenFunction,
    describe_failure,
    load_function,
)
from evals_server.scorers.base import Context, LoadRubric, Score, Scorer, errored, skipped

_ARGUMENTS: dict[str, Callable[[Row, Answer], object]] = {
    "input": lambda row, _: row.input,
    "answer": lambda _, answer: answer.text,
    "expected": lambda row, _: list(row.expected),
    "contexts": lambda _, answer: list(answer.contexts),
    "tool_calls": lambda _, answer: list(answer.tool_calls),
    "latency_ms": lambda _, answer: answer.latency_ms,
    "tags": lambda row, _: dict(row.tags),
    "row": lambda row, _: row,
}

# Sums of squares of larger values would overflow.
_LARGEST = 1e100


class PythonFunction(Scorer):
    """Calls a function, which names the arguments that it wants."""

    kind = "python"
    instant = False
    runs_code = True

    function: FunctionName = Field(
        description='"module:name". The module is beside the suite file, or installed.'
    )
    range: tuple[float, float] | None = Field(None, description="Its lowest and highest value, if known.")
    timeout: float = Field(60, gt=0, description="Seconds for one call.")
    concurrency: int = Field(8, ge=1, le=1000, description="Calls at once.")

    _folder: Path | None = PrivateAttr(None)
    _source_hash: str = PrivateAttr("")
    _score: Callable[[Row, Answer], Awaitable[Score]] = PrivateAttr()

    @model_validator(mode="after")
    def _check_range_and_keep_folder(self, info: ValidationInfo) -> Self:
        if self.range and self.range[0] >= self.range[1]:
            raise ValueError("`range` is the lowest value and then the highest, such as [0, 1].")
        if info.context:
            self._folder = info.context.get("folder")
        return self

    @property
    def metrics(self) -> tuple[Metric, ...]:
        return (Metric(self.name, *(self.range or (-math.inf, math.inf))),)

    def identity(self) -> object:
        return [self.to_entry(), self._source_hash]

    async def prepare(self, load_rubric: LoadRubric | None) -> Self:
        ready = self.model_copy()
        function, ready._source_hash = await load_function(self.function, self._folder, "Scorer")
        call, slots = FunctionCaller(function, self.timeout), asyncio.Semaphore(self.concurrency)
        in_order, named = self._wanted_arguments(function)

        async def score(row: Row, answer: Answer) -> Score:
            async with slots:
                outcome = await call(
                    *[_ARGUMENTS[name](row, answer) for name in in_order],
                    **{name: _ARGUMENTS[name](row, answer) for name in named},
                )
            if outcome.timed_out:
                return errored(f"{self.function} took over {self.timeout:g} s. Raise its `timeout`")
            if outcome.error:
                return errored(f"{self.function} raised {describe_failure(outcome.error)}")
            return _to_score(outcome.value)

        ready._score = score
        return ready

    def _wanted_arguments(self, function: Callable[..., Any]) -> tuple[list[str], list[str]]:
        """Return the arguments to pass in order, and those to pass by name."""
        try:
            parameters = list(inspect.signature(function).parameters.values())
        except ValueError as error:
            raise InvalidInput(f"Scorer {self.function}: {error}. Wrap it in a Python function.") from None
        bound = getattr(function, "keywords", {}) if isinstance(function, partial) else {}
        named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        required = [parameter for parameter in named if parameter.default is parameter.empty]
        in_order = [parameter.name for parameter in required if parameter.kind is parameter.POSITIONAL_ONLY]
        for parameter in (parameter for parameter in required if parameter.name not in _ARGUMENTS):
            # The one argument of `len` or `lambda text: ...` is the answer, unless it looks like a typo.
            is_only = len(required) == 1 and parameter.kind is not parameter.KEYWORD_ONLY
            is_given = isinstance(self.function, GivenFunction)
            if not (is_only and is_given) or get_close_matches(parameter.name, _ARGUMENTS, cutoff=0.75):
                raise InvalidInput(
                    f"Scorer {self.function} takes {parameter.name!r}, which is not an argument that "
                    f"scorers are given. {suggest(parameter.name, _ARGUMENTS)}"
                )
            in_order = ["answer"]
        takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
        wanted = _ARGUMENTS if takes_all else [p.name for p in named if p.name in _ARGUMENTS]
        return in_order, [name for name in wanted if name not in (*in_order, *bound)]

    async def score(self, row: Row, answer: Answer, context: Context) -> Score:
        return await self._score(row, answer)


def _to_score(returned: object) -> Score:
    match returned:
        case (value, str(reason)) | {"score": value, "reason": str(reason)}:
            pass
        case {"score": value} | value:
            reason = ""
    if value is None:
        return skipped(reason or "the function returned None")
    if isinstance(value, SupportsFloat) and abs(float(value)) < _LARGEST:
        return Score(float(value), reason)
    return errored(
        f"the function returned {short_repr(returned)}. Return a finite number, a boolean, "
        "either with a reason as a pair, or None to skip"
    )
