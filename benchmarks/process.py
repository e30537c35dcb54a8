"""Times a command as a whole process."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_MAXRSS_BYTES = 1 if sys.platform == "darwin" else 1024


@dataclass(frozen=True, slots=True)
class Timing:
    seconds: float
    cpu_seconds: float
    peak_mb: float
    """Of the largest single process. Linux starts it at the caller's own peak, so keep the caller small."""
    exit_code: int
    capped: bool
    """Whether it was stopped at the time cap, which `seconds` then equals."""


def time_process(command: Sequence[str], folder: Path, env: Mapping[str, str], cap: float) -> Timing:
    """Runs `command` in `folder`, for `cap` seconds at most, leaving its `stdout` and `stderr` there."""
    with (folder / "stdout").open("wb") as stdout, (folder / "stderr").open("wb") as stderr:
        started = time.perf_counter()
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            process_group=0,
        )
    timer = threading.Timer(cap, _kill_group, [process.pid])
    timer.start()
    try:
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
    finally:
        timer.cancel()
        _kill_group(process.pid)
    process.returncode = os.waitstatus_to_exitcode(status)
    peak_mb = usage.ru_maxrss * _MAXRSS_BYTES / 1e6
    cpu_seconds = usage.ru_utime + usage.ru_stime
    return Timing(min(seconds, cap), cpu_seconds, peak_mb, process.returncode, capped=seconds >= cap)


def _kill_group(leader: int) -> None:
    with suppress(ProcessLookupError):
        os.killpg(leader, signal.SIGKILL)
