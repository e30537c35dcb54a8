"""Loads and calls the user's own code, without letting it hold up the event loop or the exit."""

import asyncio
import contextvars
import hashlib
import importlib
import inspect
import math
import os
import sys
import threading
import traceback
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue
from time import perf_counter
from types import ModuleType
from typing import Annotated, Any, NamedTuple, Self

from pydantic import ValidatorFunctionWrapHandler, WrapValidator

from evals_server.core.errors import InvalidInput, suggest

_IDLE_SECONDS = 5.0

_importing = threading.Lock()
_source_hashes: dict[str, str] = {}
_due: dict[object, float] = {}
"""By its task, the time at which each running async function is out of time."""


class GivenFunction(str):
    """The name of a function that was handed over from Python, which carries the function with it."""

    function: Callable[..., Any]

    def __new__(cls, function: Callable[..., Any]) -> Self:
        inner = function
        while isinstance(inner, partial):
            inner = inner.func
        named: Any = inner if hasattr(inner, "__name__") else type(inner)
        given = super().__new__(cls, f"{getattr(named, '__module__', None) or 'builtins'}:{named.__name__}")
        given.function = function
        return given


def identity_of(reference: str) -> object:
    """Return data that is equal for two ways of naming one call, such as two partials written alike."""
    return _identity(reference.function) if isinstance(reference, GivenFunction) else reference


def _identity(value: Any) -> object:
    if isinstance(value, partial):
        keywords = sorted((name, _identity(item)) for name, item in value.keywords.items())
        bound = [*map(_identity, value.args), *keywords]
        return [_identity(value.func), bound] if bound else _identity(value.func)
    if not inspect.ismodule(owner := getattr(value, "__self__", sys)):
        return [id(owner), getattr(value, "__name__", id(value))]
    module, name = getattr(value, "__module__", ""), getattr(value, "__name__", "")
    if inspect.isfunction(value) and getattr(sys.modules.get(module), name, None) is value:
        return f"{module}:{name}"
    return repr(value) if isinstance(value, str | int | float | None) else id(value)


def _function_name(value: object, as_text: ValidatorFunctionWrapHandler) -> str:
    if callable(value):
        return GivenFunction(value)
    reference: str = as_text(value)
    module, _, name = reference.partition(":")
    if module.endswith(".py") or not all(part.isidentifier() for part in (*module.split("."), name)):
        raise ValueError('Write "module:name", such as "checks:is_short" for is_short in checks.py.')
    return reference


FunctionName = Annotated[str, WrapValidator(_function_name)]
"""A setting that is "module:name". In Python, and so in no file or request, it may be the function itself."""


class Outcome(NamedTuple):
    """How a call ended: with a value, with an error, or, if it `timed_out`, with neither."""

    value: Any = None
    error: BaseException | None = None
    seconds: float = 0.0
    timed_out: bool = False


class _Threads:
    """Daemon threads that are reused. An executor's would hold up the exit for a call that never returns."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._work: SimpleQueue[Callable[[], Callable[[], None]]] = SimpleQueue()
        self._idle: deque[None] = deque()
        """One item for each thread that is free and has not been promised work."""

    def start(self, work: Callable[[], Callable[[], None]]) -> None:
        """Run `work` at once. It returns a quick last step, for which its thread already counts as free."""
        try:
            self._idle.pop()
        except IndexError:
            threading.Thread(target=self._serve, name="evals-function", daemon=True).start()
        self._work.put(work)

    def _serve(self) -> None:
        while True:
            try:
                last_step = self._work.get(timeout=_IDLE_SECONDS)()
            except Empty:
                with suppress(IndexError):
                    return self._idle.pop()
            else:
                self._idle.append(None)
                last_step()
                del last_step


_threads = _Threads()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_threads.reset)


class FunctionCaller:
    """Calls one function, sync or async, from the running event loop. Sync calls each get a thread."""

    def __init__(self, function: Callable[..., Any], timeout: float | None = None) -> None:
        self._function, self._timeout = function, timeout
        self._is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
        self._loop = asyncio.get_running_loop()
        self._ended: deque[tuple[asyncio.Future[Outcome], Outcome]] = deque()
        self._deadlines: deque[tuple[float, asyncio.Future[Outcome]]] = deque()
        self._is_woken = self._has_timer = False

    async def __call__(self, *arguments: object, **named: object) -> Outcome:
        call = partial(self._function, *arguments, **named)
        if self._is_async:
            return await self._in_a_task(call, 0.0)
        future: asyncio.Future[Outcome] = self._loop.create_future()
        self._time(future)
        _threads.start(partial(contextvars.copy_context().run, self._on_thread, call, future))
        outcome = await future
        if not isinstance(outcome.value, str) and inspect.isawaitable(outcome.value):
            return await self._in_a_task(lambda: outcome.value, outcome.seconds)
        return outcome

    async def _in_a_task(self, call: Callable[[], Awaitable[object]], spent: float) -> Outcome:
        """Await the call apart, so that one which ignores being cancelled cannot keep its caller waiting."""
        future: asyncio.Future[Outcome] = self._loop.create_future()
        allowed = self._timeout or math.inf

        async def run() -> None:
            started = perf_counter() - spent
            _due[task] = started + allowed
            try:
                outcome = Outcome(await call(), None, perf_counter() - started)
            except (GeneratorExit, KeyboardInterrupt):
                raise
            except BaseException as error:
                outcome = Outcome(None, error)
            finally:
                del _due[task]
            # A function that blocks the event loop also holds up the timer.
            _settle(future, _TIMED_OUT if outcome.seconds > allowed else outcome)

        self._time(future)
        task = self._loop.create_task(run())
        try:
            return await future
        finally:
            task.cancel()

    def _time(self, future: "asyncio.Future[Outcome]") -> None:
        """Start the call's clock. Calls expire in the order in which they began, so one timer serves all."""
        if self._timeout is None:
            return
        deadlines = self._deadlines
        while deadlines and deadlines[0][1].done():
            deadlines.popleft()
        deadlines.append((self._loop.time() + self._timeout, future))
        if not self._has_timer:
            self._expire()

    def _expire(self) -> None:
        deadlines, now = self._deadlines, self._loop.time()
        while deadlines and deadlines[0][0] <= now:
            _settle(deadlines.popleft()[1], _TIMED_OUT)
        self._has_timer = bool(deadlines)
        if deadlines:
            self._loop.call_at(deadlines[0][0], self._expire)

    def _on_thread(self, call: Callable[[], object], future: "asyncio.Future[Outcome]") -> Callable[[], None]:
        started = perf_counter()
        try:
            outcome = Outcome(call(), None, perf_counter() - started)
        except BaseException as error:
            outcome = Outcome(None, error)
        return partial(self._hand_back, future, outcome)

    def _hand_back(self, future: "asyncio.Future[Outcome]", outcome: Outcome) -> None:
        """Wake the event loop only once for a burst of outcomes, since that costs more than a quick call."""
        self._ended.append((future, outcome))
        if not self._is_woken:
            self._is_woken = True
            # The loop has closed if the call outlived its job.
            with suppress(RuntimeError):
                self._loop.call_soon_threadsafe(self._collect)

    def _collect(self) -> None:
        self._is_woken = False
        while self._ended:
            _settle(*self._ended.popleft())


_TIMED_OUT = Outcome(timed_out=True)


def _settle(future: "asyncio.Future[Outcome]", outcome: Outcome) -> None:
    if not future.done():
        future.set_result(outcome)


def overdue_call(loop: asyncio.AbstractEventLoop) -> object:
    """From another thread, return the call that occupies the loop although it is out of time, or None."""
    task = asyncio.current_task(loop)
    return task if perf_counter() > _due.get(task, math.inf) else None


def describe_failure(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    located = frames and not isinstance(error, SyntaxError | ImportError)
    place = f" ({Path(frames[-1].filename).name}:{frames[-1].lineno})" if located else ""
    return f"{type(error).__name__}: {error}{place}"


async def load_function(reference: str, folder: Path | None, kind: str) -> tuple[Callable[..., Any], str]:
    """Return the function that "module:name" names, and a hash of its module's source.

    `kind` is the word for it in messages, such as "Scorer". Raises InvalidInput.
    """
    if isinstance(reference, GivenFunction):
        return reference.function, ""
    outcome = await FunctionCaller(_load)(reference, folder, kind)
    if outcome.error:
        raise outcome.error
    function, source_hash = outcome.value
    return function, source_hash


def _load(reference: str, folder: Path | None, kind: str) -> tuple[Callable[..., Any], str]:
    module_name, name = reference.split(":")
    try:
        with _importing:
            module = _import(module_name, folder)
            # The hash is of the code that runs, which a later edit of the file does not change.
            source = Path(file).read_bytes() if (file := getattr(module, "__file__", None)) else b""
            source_hash = _source_hashes.setdefault(module.__name__, hashlib.sha256(source).hexdigest())
    except (Exception, SystemExit) as error:
        absent = isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}.")
        hint = " Put the module beside the suite file, or install it." if absent else ""
        raise InvalidInput(f"{kind} {reference} did not load: {describe_failure(error)}.{hint}") from None
    function = getattr(module, name, None)
    if not callable(function):
        functions = [key for key, value in vars(module).items() if callable(value)]
        raise InvalidInput(f"Module {module_name} has no function {name!r}. {suggest(name, functions)}")
    return function, source_hash


def _import(name: str, folder: Path | None) -> ModuleType:
    if folder is None:
        return importlib.import_module(name)
    folder = folder.resolve()
    # Last on the path, so that the user's files can import each other but never replace our imports.
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    path = folder / f"{name}.py"
    if not path.is_file():
        importlib.invalidate_caches()
        return importlib.import_module(name)
    # Under a name of its own, so that a file called statistics.py is not taken for the library's.
    source = path.read_bytes()
    alias = f"{name}_{hashlib.sha256(bytes(path) + source).hexdigest()[:12]}"
    if alias not in sys.modules:
        module = sys.modules[alias] = ModuleType(alias)
        module.__file__ = str(path)
        try:
            exec(compile(source, path, "exec"), vars(module))
        except BaseException:
            del sys.modules[alias]
            raise
    return sys.modules[alias]
