"""Times `evals runs rescore` beside `evals run` against an instant app, on the same rows.

    python -m benchmarks.rescore [--rows 5000] [--repeats 5]

Each is a whole command in a process of its own. They take turns, so that a busy machine slows both alike.
"""

import argparse
import json
import os
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.process import time_process
from benchmarks.stub import Behaviour, Stub, row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5000)
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    seconds: dict[str, list[float]] = {"run suites.yaml": [], "runs rescore latest suites.yaml": []}
    with Stub.start() as stub, TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "rows.jsonl").write_text("\n".join(json.dumps(row(n)) for n in range(args.rows)))
        target = {"type": "http-json", "url": stub.candidate_url, "request": {"question": "{{input}}"}}
        target |= {"answer_path": "$.answer", "contexts_path": "$.sources[*].text"}
        suite = {"name": "orders", "target": target, "dataset": "rows.jsonl", "scorers": ["contains"]}
        (folder / "suites.yaml").write_text(json.dumps({"suites": [suite]}))
        for repeat in range(args.repeats):
            stub.reset(Behaviour())
            environment = {"PATH": os.environ["PATH"], "EVALS_HOME": str(folder / f"home-{repeat}")}
            for arguments, taken in seconds.items():
                command = [str(Path(sys.executable).with_name("evals")), *arguments.split()]
                timing = time_process(command, folder, environment, cap=600)
                if timing.exit_code or stub.traffic().calls["candidate"] != args.rows:
                    sys.exit(f"`evals {arguments}` went wrong:\n{(folder / 'stderr').read_text()}")
                taken.append(timing.seconds)
    running, rescoring = map(median, seconds.values())
    print(
        f"{args.rows:,} rows: run {running:.2f} s, rescore {rescoring:.2f} s, ratio {rescoring / running:.2f}"
    )


if __name__ == "__main__":
    main()
