"""Times `evals` beside other evaluation tools, as whole processes, against a loopback stub.

Prints Markdown. Exits with 1 if a contender broke or skipped work; a missed target is only reported.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from benchmarks.speed.contenders import CONTENDERS, EarlierRelease, Promptfoo
from benchmarks.speed.isolation import isolate
from benchmarks.speed.measure import Bench
from benchmarks.speed.plot import write_plot
from benchmarks.speed.report import markdown
from benchmarks.speed.workloads import WORKLOADS
from benchmarks.stub import Stub


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    for flag, names in (("--workloads", list(WORKLOADS)), ("--contenders", list(CONTENDERS))):
        help_text = f"any of {', '.join(names)} (default: all)"
        parser.add_argument(flag, nargs="+", choices=names, default=names, metavar="NAME", help=help_text)
    parser.add_argument(
        "--earlier", metavar="REVISION", help="also time evals as it was at this git revision"
    )
    parser.add_argument("--repeats", type=int, default=3, help="runs to take the median of (default: 3)")
    parser.add_argument("--cap", type=float, default=20, help="seconds allowed to a slow peer (default: 20)")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw the times as a chart")
    arguments = parser.parse_args()
    if arguments.repeats < 1 or arguments.cap <= 0:
        parser.error("--repeats and --cap must be above 0")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    workloads = [workload for name, workload in WORKLOADS.items() if name in arguments.workloads]
    entered = {name for workload in workloads for name in workload.contenders} & set(arguments.contenders)
    contenders = [contender for name, contender in CONTENDERS.items() if name in entered]
    if not contenders:
        sys.exit("None of those contenders runs those workloads.")
    if arguments.earlier:
        contenders.insert(1, EarlierRelease.at(arguments.earlier))

    for contender in contenders:
        try:
            contender.install()
        except (OSError, subprocess.CalledProcessError) as error:
            sys.exit(f"Could not install {contender.title}: {error}\nChoose others with --contenders.")
    if not isolate() and any(isinstance(contender, Promptfoo) for contender in contenders):
        sys.exit(
            "promptfoo runs only in a network namespace, which needs Linux, `unshare`, `ip` and user "
            "namespaces. Choose others with --contenders."
        )

    with Stub.start() as stub:
        results = Bench(stub, arguments.repeats, arguments.cap).measure(workloads, contenders)
    print(markdown(results, contenders, arguments.repeats))
    if arguments.plot and not write_plot(results, arguments.plot):
        print("No peer was timed, so there is nothing to plot.", file=sys.stderr)
    sys.exit(1 if results.failed else 0)


if __name__ == "__main__":
    main()
