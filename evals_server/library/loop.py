"""Runs a coroutine for a caller that does not await it, whether or not that caller has an event loop.

Every such call shares one event loop on a daemon thread. So an async client that an app made in one call
still works in the next, and the caller's own thread is free to take Ctrl-C whatever the app does.
"""

import asyncio
import os
import threading
from collections.abc import Coroutine
from contextlib import suppress
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar

from evals_server.core.errors import EvalsError, InvalidInput, Unavailable
from evals_server.core.user_code import overdue_call

T = TypeVar("T")

_THREAD = "evals-loop"
_WAKE_SECONDS = 0.2
_STOP_SECONDS = 1.0

holds_up_a_loop = ContextVar("holds_up_a_loop", default=False)
"""Whether the caller has an event loop of its own, which stands still while it waits."""

_starting = threading.Lock()
_loops: dict[int, asyncio.AbstractEventLoop] = {}
"""The loop by the id of its process, since a forked process does not inherit the thread."""


def wait_for(work: Coroutine[Any, Any, T]) -> T:
    if threading.current_thread().name == _THREAD:
        work.close()
        raise InvalidInput("Inside an async app or scorer, await `agate`, `arun` or `acompare` instead.")
    ended = threading.Event()

    async def watched() -> T:
        try:
            return await work
        finally:
            ended.set()

    loop, context = _shared_loop(), copy_context()
    with suppress(RuntimeError):
        asyncio.get_running_loop()
        context.run(holds_up_a_loop.set, True)
    future = context.run(asyncio.run_coroutine_threadsafe, watched(), loop)
    try:
        overdue = None
        while not ended.wait(_WAKE_SECONDS):
            before, overdue = overdue, overdue_call(loop)
            if overdue and overdue is before:
                raise Unavailable(
                    "An async function has blocked the event loop for longer than its timeout. If it calls a "
                    "client that is not async, write it with a plain `def`, so that it gets a thread."
                )
    except BaseException:
        future.cancel()
        if not ended.wait(_STOP_SECONDS):
            # An async function is blocking the loop, so later calls need another.
            _loops.pop(os.getpid(), None)
        raise
    if isinstance(refusal := future.exception(), EvalsError):
        # Its message says all, and our frames would only bury it.
        raise refusal.with_traceback(None)
    return future.result()


def _shared_loop() -> asyncio.AbstractEventLoop:
    with _starting:
        if os.getpid() not in _loops:
            loop = _loops[os.getpid()] = asyncio.new_event_loop()
            threading.Thread(target=loop.run_forever, name=_THREAD, daemon=True).start()
        return _loops[os.getpid()]
