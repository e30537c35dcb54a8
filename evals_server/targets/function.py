"""The `python` target, which calls a function in this process."""

import inspect
import json
import traceback
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from evals_server.core import limits
from evals_server.core.errors import InvalidInput
from evals_server.core.rows import Answer, Row
from evals_server.core.secrets import redact
from evals_server.core.text import shorten, well_formed
from evals_server.core.user_code import (
    FunctionCaller,
    describe_failure,
    load_function,
)
from evals_server.http.failures import CallFailed
from evals_server.models.completions import as_text, read_tokens, read_tool_call
from evals_server.targets.base import Session
from evals_server.targets.settings import PythonSettings

_OPTIONAL = ("messages", "session", "tags")
_TRACEBACKS_KEPT = 1000


class FunctionTarget:
    def __init__(self, settings: PythonSettings) -> None:
        self._settings = settings
        self._call: FunctionCaller | None = None
        self.tracebacks: dict[str, str] = {}
        """The first traceback behind each error message."""

    async def wait_ready(self, commit: str, sample: Row) -> None:
        """Import the function. Raises InvalidInput if it cannot be called."""
        await self._load()

    async def check_version(self, commit: str) -> None:
        """A function that is loaded does not change."""

    async def _load(self) -> FunctionCaller:
        settings = self._settings
        function, _ = await load_function(settings.function, settings.folder, "The target")
        self._question, self._named = _read_signature(function, settings.function)
        self._call = FunctionCaller(function, settings.timeout)
        return self._call

    async def ask(self, row: Row, session: Session | None = None) -> Answer:
        try:
            call = self._call or await self._load()
            named = self._arguments(row, session)
        except (InvalidInput, CallFailed) as failure:
            return Answer(error=str(failure))
        outcome = await (call(row.input, **named) if self._question == "" else call(**named))
        if outcome.timed_out:
            allowed = self._settings.timeout
            error = f"{self._settings.function} did not answer within {allowed:g} s (timeout)"
            return Answer(error=error, latency_ms=allowed * 1000, calls=1)
        if outcome.error:
            return Answer(error=self._describe(outcome.error), calls=1)
        try:
            return self._read(outcome.value, outcome.seconds * 1000)
        except (CallFailed, TypeError, ValueError, RecursionError) as failure:
            return Answer(error=well_formed(redact(f"{self._settings.function}: {failure}")), calls=1)

    def _arguments(self, row: Row, session: Session | None) -> dict[str, object]:
        named: dict[str, object] = {self._question: row.input} if self._question else {}
        if "messages" in self._named:
            named["messages"] = [{"role": turn.role, "content": turn.content} for turn in row.conversation]
        elif len(row.messages) > 1 and not (session and session.turns and "session" in self._named):
            raise CallFailed(
                f"the row is a conversation, but {self._settings.function} cannot be handed its earlier "
                "messages. Give it the argument `messages`, or `session` for a row with `turns`."
            )
        if "session" in self._named:
            named["session"] = (session or Session()).id
        if "tags" in self._named:
            named["tags"] = dict(row.tags)
        return named

    def _describe(self, error: BaseException) -> str:
        message = shorten(well_formed(redact(describe_failure(error))), limits.REASON_CHARS)
        if message not in self.tracebacks and len(self.tracebacks) < _TRACEBACKS_KEPT:
            # The first frame is our own.
            frames = error.__traceback__ and error.__traceback__.tb_next
            self.tracebacks[message] = redact("".join(traceback.format_exception(None, error, frames)))
        return message

    def _read(self, returned: object, latency_ms: float) -> Answer:
        if isinstance(returned, str):
            return Answer(well_formed(returned), latency_ms=latency_ms, calls=1)
        if not isinstance(returned, Mapping) or (
            returned.get("answer") is None and not returned.get("tool_calls")
        ):
            # Masked before it is shortened, since half a secret is not recognised.
            shown = shorten(redact(repr(returned)), 200)
            raise CallFailed(f"it returned {shown}. Return text, or a mapping with `answer`.")
        text, contexts, calls, usage = (
            _plain(returned.get(key)) for key in ("answer", "contexts", "tool_calls", "usage")
        )
        price, tokens = self._settings.price, read_tokens(usage)
        return Answer(
            "" if text is None else as_text(text),
            tuple(map(as_text, _listed(contexts))),
            tuple(map(read_tool_call, _listed(calls))),
            latency_ms,
            calls=1,
            input_tokens=tokens.input if tokens else None,
            output_tokens=tokens.output if tokens else None,
            cost_usd=price.of(tokens.input, tokens.output) if price and tokens else None,
        )


def _read_signature(function: Callable[..., Any], label: str) -> tuple[str | None, set[str]]:
    """Return how the function takes the question, and which of the optional arguments it names.

    The first is "" for the first position, or else the argument's name, or None if it only takes `messages`.
    """
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        return "", set()
    bound = function.keywords if isinstance(function, partial) else {}
    free = [p for p in parameters if p.name not in bound and p.kind is not p.VAR_KEYWORD]
    named = {p.name for p in free if p.name in _OPTIONAL and p.kind is not p.POSITIONAL_ONLY}
    others = [p for p in free if p.name not in named]
    required = [p for p in others if p.default is p.empty and p.kind is not p.VAR_POSITIONAL]
    if len(required) > 1:
        raise InvalidInput(
            f"The target {label} needs {required[1].name!r} beside the question, but can be given only "
            f"{', '.join(_OPTIONAL)}. Give it a default, or bind it with functools.partial."
        )
    if "messages" in named and not required and free[0].name in named:
        return None, named
    if not others:
        raise InvalidInput(f"The target {label} takes no question. Write it as `def answer(question): ...`.")
    question = (required or others)[0]
    is_first = question is free[0] and question.kind is not question.KEYWORD_ONLY
    return "" if is_first else question.name, named


def _plain(value: object) -> Any:
    """Turn what an SDK returns, such as OpenAI's usage or LangChain's documents, into JSON data."""

    def convert(item: Any) -> object:
        if hasattr(item, "page_content"):
            return item.page_content
        if hasattr(item, "model_dump"):
            return item.model_dump(mode="json")
        if isinstance(item, Mapping):
            return dict(item)
        raise TypeError(f"it returned a {type(item).__name__}, which is neither text nor JSON data.")

    return value if isinstance(value, str | None) else json.loads(json.dumps(value, default=convert))


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
