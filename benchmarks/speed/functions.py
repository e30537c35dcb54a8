"""Times the Python API beside pydantic-evals on one instant function, as whole processes and in-process.

A whole process includes Python's start and the imports. In-process is a later call, with all imported.
Prints Markdown.
"""

import argparse
import os
import sys
from collections import defaultdict
from itertools import product
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.process import Timing, time_process
from benchmarks.speed.contenders import CONTENDERS, Peer
from benchmarks.speed.install import REPOSITORY
from benchmarks.speed.isolation import isolate
from benchmarks.speed.workloads import FASTEST_PEER, OURS

_HUNG_SECONDS = 300
_ROWS_TO_TIME = 400
"""A small workload is repeated in its process until it has had this many rows."""


def _time(python: str, tool: str, kind: str, rows: int, repeats: int) -> tuple[Timing, list[float]]:
    command = [python, "-m", "benchmarks.peers.on_a_function", tool, kind, str(rows), str(repeats)]
    with TemporaryDirectory(prefix="evals-speed-") as name:
        env = {"PATH": os.environ["PATH"], "HOME": name, "PYTHONPATH": str(REPOSITORY), "DO_NOT_TRACK": "1"}
        timing = time_process(command, Path(name), env, _HUNG_SECONDS)
        if timing.exit_code:
            sys.exit(f"{tool} failed: {Path(name, 'stderr').read_text()[-2000:]}")
        return timing, [float(line) for line in Path(name, "stdout").read_text().split()]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed.functions", description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[20, 10_000], help="default: 20 10000")
    parser.add_argument("--repeats", type=int, default=5, help="runs to take the median of (default: 5)")
    parser.add_argument("--whole-only", action="store_true", help="time only whole processes")
    arguments = parser.parse_args()
    timings = ["whole process"] if arguments.whole_only else ["whole process", "in-process"]
    peer = CONTENDERS[FASTEST_PEER]
    assert isinstance(peer, Peer)
    peer.install()
    if not isolate():
        sys.exit("Peers run only in a network namespace, which needs Linux, `unshare` and `ip`.")

    pythons = {OURS: sys.executable, FASTEST_PEER: str(peer.home / "bin" / "python")}
    work = list(product(arguments.rows, ("sync", "async")))
    seconds: defaultdict[tuple[int, str, str, str], list[float]] = defaultdict(list)
    for tool, python in pythons.items():
        _time(python, tool, "sync", 1, 1)
    # Repeats are the outer loop, so that a slow spell on the machine does not fall on one contender.
    for _, (rows, kind), (tool, python) in product(range(arguments.repeats), work, pythons.items()):
        seconds[rows, kind, "whole process", tool].append(_time(python, tool, kind, rows, 1)[0].seconds)
        if "in-process" in timings:
            _, calls = _time(python, tool, kind, rows, 2 + _ROWS_TO_TIME // rows)
            seconds[rows, kind, "in-process", tool] += calls[1:]

    print(f"| Rows | Function | Timed | evals | {peer.title} {peer.version} | Ratio |\n" + "| --- " * 6 + "|")
    for (rows, kind), timed in product(work, timings):
        ours, theirs = (median(seconds[rows, kind, timed, tool]) * 1000 for tool in pythons)
        print(f"| {rows:,} | {kind} | {timed} | {ours:,.1f} ms | {theirs:,.1f} ms | {ours / theirs:.2f} |")


if __name__ == "__main__":
    main()
