"""Times `evals run` on each type of target, as a ratio to `openai-chat` in the same run.

    python -m benchmarks.target_types [--rows 500] [--delay 0.2] [--concurrency 8] [--repeats 3]

The app is the tests' stand-in for each protocol, served from this process while the command runs in another.
"""

import argparse
import json
import os
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.process import time_process
from tests.support.http_apps import serve_in_thread
from tests.support.protocols import STREAMED, TARGETS, Shop


def measure(kind: str, settings: dict[str, object], args: argparse.Namespace) -> tuple[float, float]:
    """Return the seconds of one whole command, and the requests that it sent for each row."""
    shop = Shop(delay=args.delay)
    with TemporaryDirectory() as name, serve_in_thread(shop.handle) as url:
        folder, target = (
            Path(name),
            {"type": kind, "concurrency": args.concurrency, **TARGETS[kind], **settings},
        )
        target["url"] = f"{url}{target.pop('path')}"
        rows = (
            json.dumps({"input": f"Price of bike {n}?", "expected": "12 euros"}) for n in range(args.rows)
        )
        (folder / "rows.jsonl").write_text("\n".join(rows))
        suite = {"name": "shop", "target": target, "dataset": "rows.jsonl", "scorers": ["contains"]}
        limits = {"thresholds": {"contains": {"min": 1}}}
        (folder / "suites.yaml").write_text(json.dumps({"suites": [suite | limits]}))
        command = [str(Path(sys.executable).with_name("evals")), "run", "suites.yaml"]
        timing = time_process(command, folder, {"PATH": os.environ["PATH"], "EVALS_HOME": name}, cap=600)
        if timing.exit_code:
            sys.exit(
                f"{kind} did not pass:\n{(folder / 'stdout').read_text()}{(folder / 'stderr').read_text()}"
            )
    return timing.seconds, (len(shop.bodies) + shop.polls) / args.rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=500)
    parser.add_argument("--delay", type=float, default=0.2, help="seconds that the app takes")
    parser.add_argument("--concurrency", type=int, default=8)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    cases = {kind: (kind, {}) for kind in TARGETS} | {
        f"{kind}, streamed": (kind, settings) for kind, settings in STREAMED.items() if settings
    }
    rounds = [{name: measure(*case, args) for name, case in cases.items()} for _ in range(args.repeats)]
    seconds = {name: median(each[name][0] for each in rounds) for name in cases}
    print("| Target | Seconds | Ratio | Requests a row |\n|---|---|---|---|")
    for name, taken in seconds.items():
        print(f"| {name} | {taken:.2f} | {taken / seconds['openai-chat']:.3f} | {rounds[0][name][1]:.1f} |")


if __name__ == "__main__":
    main()
