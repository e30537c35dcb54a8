"""Measures `evals compare`: how often it names a winner by chance, and its time for six variants against one.

python -m benchmarks.variants [--trials N] [--repeats N]
"""

import argparse
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks.stub import Behaviour, Stub, row
from evals_api.v1.rows_pb2 import (
    SCORE_STATE_ERRORED,
    SCORE_STATE_SCORED,
    SCORE_STATE_SKIPPED,
    RowResult,
    Score,
)
from evals_server.core.metric import Metric
from evals_server.core.rows import Row
from evals_server.reporters.variants import comparison_of
from evals_server.verdict.table import Rules, Table

_GAPS = {"errored": SCORE_STATE_ERRORED, "skipped": SCORE_STATE_SKIPPED}


def scored(scores, thresholds=None):
    """Compare variants a, b, c... by their scores, which may also be "failed", "errored" or "skipped"."""
    rows = [Row(str(at), "q") for at in range(len(scores[0]))]
    table = Table(rows, {"score": Metric("score")}, len(scores), Rules(thresholds or {}))
    for side, own in enumerate(scores):
        for at, value in enumerate(own):
            failed = value == "failed"
            score = (
                Score(state=_GAPS[value])
                if value in _GAPS
                else Score(state=SCORE_STATE_SCORED, value=0 if failed else value)
            )
            table.add(side, RowResult(position=at, round=1, error="down" * failed, scores={"score": score}))
    return comparison_of(table, "abcdefgh"[: len(scores)])


def winners(leads, rows, trials, graded=False):
    """Return the winner of each of many comparisons. Each row has its own chance to pass, plus the lead."""
    chance, found = random.Random(1), []
    for _ in range(trials):
        odds = [chance.uniform(0.2, 0.85) for _ in range(rows)]

        def draw(odd):
            return min(1, max(0, chance.gauss(odd, 0.2))) if graded else int(chance.random() < odd)

        found.append(scored([[draw(odd + lead) for odd in odds] for lead in leads]).best)
    return found


def false_winners(variants, rows, trials, graded=False):
    return sum(map(bool, winners([0] * variants, rows, trials, graded))) / trials


def _timings(repeats, concurrency):
    with ExitStack() as stack, tempfile.TemporaryDirectory() as folder:
        stubs = [stack.enter_context(Stub.start()) for _ in range(3)]
        for stub in stubs:
            stub.reset(Behaviour(app_seconds=0.2))
        urls = [url for stub in stubs for url in (stub.candidate_url, stub.main_url)]
        suite = {
            "name": "six",
            "target": {"type": "seagit-rag", "url": urls[0], "concurrency": concurrency},
            "variants": {f"v{at}": {"url": url} for at, url in enumerate(urls)},
            "dataset": "rows.jsonl",
            "scorers": ["contains"],
        }
        Path(folder, "suites.yaml").write_text(json.dumps({"suites": [suite]}))
        Path(folder, "rows.jsonl").write_text("".join(json.dumps(row(at)) + "\n" for at in range(500)))
        seconds = {"run": [], "compare": []}
        for command in [*seconds] * repeats:
            start = time.perf_counter()
            arguments = [sys.executable, "-m", "evals_server.cli", command, "suites.yaml"]
            subprocess.run(arguments, cwd=folder, check=True, capture_output=True)
            seconds[command].append(time.perf_counter() - start)
    return map(statistics.median, seconds.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    for concurrency in (8, 32) if args.repeats else ():
        one, six = _timings(args.repeats, concurrency)
        print(f"Concurrency {concurrency}: one {one:.2f} s, six {six:.2f} s, {six / one:.2f} times")
    for rows in (20, 100) if args.trials else ():
        for variants, graded in ((2, False), (2, True), (6, False), (6, True)):
            share = false_winners(variants, rows, args.trials, graded)
            print(f"{variants} equal variants, {rows} rows, {graded=}: {share:.2%} name one")
    if trials := args.trials // 10:
        found = winners([0] * 5 + [0.15], 500, trials)
        print(f"One of six is 0.15 ahead, 500 rows: {found.count('f') / trials:.0%} name it")


if __name__ == "__main__":
    main()
