"""Loads and calls the operator's code without letting it hold up the event loop or the exit."""

import asyncio
import hashlib
import importlib
import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from evals_server.core.errors import InvalidInput, suggest

T = TypeVar("T")

_importing = threading.Lock()
_source_hashes: dict[str, str] = {}


async def on_thread(call: Callable[[], T]) -> T:
    """Runs `call` on a daemon thread, because an executor would wait at exit for one that never returns."""
    future: Future[T] = Future()

    def run() -> None:
        if not future.set_running_or_notify_cancel():
            return
        try:
            future.set_result(call())
        except StopIteration as error:
            # asyncio cannot carry this one, and would leave the caller waiting.
            future.set_exception(RuntimeError(repr(error)).with_traceback(error.__traceback__))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="python-scorer", daemon=True).start()
    return await asyncio.wrap_future(future)


def describe_failure(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    located = frames and not isinstance(error, SyntaxError | ImportError)
    place = f" ({Path(frames[-1].filename).name}:{frames[-1].lineno})" if located else ""
    return f"{type(error).__name__}: {error}{place}"


def load_function(reference: str, folder: Path | None) -> tuple[Callable[..., Any], str]:
    """Returns the function that "module:name" names, and a hash of its module's source."""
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
        raise InvalidInput(f"Scorer {reference} did not load: {describe_failure(error)}.{hint}") from None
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
