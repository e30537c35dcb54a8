"""Counts the calls that gating several commits in a row takes, beside promptfoo with its cache on.

Each commit leaves 90% of the answers as they were, and a judge scores both sides. Prints Markdown.
"""

import argparse
import sys
from dataclasses import replace

from benchmarks.speed.contenders import CONTENDERS
from benchmarks.speed.isolation import isolate
from benchmarks.speed.measure import Bench
from benchmarks.speed.report import table
from benchmarks.speed.workloads import GATE_NEXT, OURS
from benchmarks.stub import ORIGINS, Stub

_HUNG_SECONDS = 300


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed.commits", description=__doc__)
    parser.add_argument("--commits", type=int, default=10, help="default: 10")
    parser.add_argument("--rows", type=int, default=500, help="default: 500")
    arguments = parser.parse_args()
    ours, peer = CONTENDERS[OURS], CONTENDERS["promptfoo"]
    peer.install()
    if not isolate():
        sys.exit("Peers run only in a network namespace, which needs Linux, `unshare` and `ip`.")

    quick = replace(GATE_NEXT.behaviour, app_seconds=0, judge_seconds=0.01)
    workload = replace(GATE_NEXT, rows=arguments.rows, behaviour=quick)
    with Stub.start() as stub:
        bench = Bench(stub, 1, _HUNG_SECONDS)
        calls = {
            who.title: bench.calls_over_commits(workload, who, arguments.commits) for who in (ours, peer)
        }
    new_answers = sum(workload.at_commit(n).answers_to_judge() for n in range(arguments.commits))
    counts = {title: [made[origin] for origin in ORIGINS] for title, made in calls.items()}
    counts["The least possible"] = [arguments.commits * workload.rows, workload.rows, new_answers]
    lines = [[title, *(f"{n:,}" for n in (*made, sum(made)))] for title, made in counts.items()]
    print(table([f"{arguments.commits} commits of {workload.rows} rows", *ORIGINS, "All calls"], lines))


if __name__ == "__main__":
    main()
