"""The `python` scorer, which calls the operator's own function."""

import asyncio
import inspect
import math
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from reprlib import repr as short_repr
from typing import Any, Self, SupportsFloat

from pydantic import Field, PrivateAttr, ValidationInfo, field_validator, model_validator

from evals_server.core.errors import InvalidInput, suggest
from evals_server.core.metric import Metric
from evals_server.core.rows import Answer, Row
from evals_server.core.user_code import describe_failure, load_function, on_thread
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

    function: str = Field(description='"module:name". The module is beside the suite file, or installed.')
    range: tuple[float, float] | None = Field(None, description="Its lowest and highest value, if known.")
    timeout: float = Field(60, gt=0, description="Seconds for one call.")
    concurrency: int = Field(8, ge=1, le=1000, description="Calls at once.")

    _folder: Path | None = PrivateAttr(None)
    _source_hash: str = PrivateAttr("")
    _call: Callable[[Row, Answer], Awaitable[object]] = PrivateAttr()
    _slots: asyncio.Semaphore = PrivateAttr()

    @field_validator("function")
    @classmethod
    def _module_and_name(cls, function: str) -> str:
        module, _, name = function.partition(":")
        if module.endswith(".py") or not all(part.isidentifier() for part in (*module.split("."), name)):
            raise ValueError('Write "module:name", such as "checks:is_short" for is_short in checks.py.')
        return function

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
        function, ready._source_hash = await on_thread(partial(load_function, self.function, self._folder))
        ready._call = partial(_call, function, self._wanted_arguments(function))
        ready._slots = asyncio.Semaphore(self.concurrency)
        return ready

    def _wanted_arguments(self, function: Callable[..., Any]) -> list[str]:
        try:
            parameters = list(inspect.signature(function).parameters.values())
        except ValueError as error:
            raise InvalidInput(f"Scorer {self.function}: {error}. Wrap it in a Python function.") from None
        named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        for parameter in named:
            if parameter.default is parameter.empty and parameter.name not in _ARGUMENTS:
                raise InvalidInput(
                    f"Scorer {self.function} takes {parameter.name!r}, which is not an argument that "
                    f"scorers are given. {suggest(parameter.name, _ARGUMENTS)}"
                )
        if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
            return list(_ARGUMENTS)
        return [parameter.name for parameter in named if parameter.name in _ARGUMENTS]

    async def score(self, row: Row, answer: Answer, context: Context) -> Score:
        async with self._slots:
            limit = asyncio.timeout(self.timeout)
            try:
                async with limit:
                    return _to_score(await self._call(row, answer))
            except (Exception, SystemExit) as error:
                if limit.expired():
                    return errored(f"{self.function} took over {self.timeout:g} s. Raise its `timeout`")
                return errored(f"{self.function} raised {describe_failure(error)}")


async def _call(function: Callable[..., Any], names: list[str], row: Row, answer: Answer) -> object:
    call = partial(function, **{name: _ARGUMENTS[name](row, answer) for name in names})
    returned = call() if inspect.iscoroutinefunction(function) else await on_thread(call)
    return await returned if inspect.isawaitable(returned) else returned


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
