"""Times each interface of the product against a loopback stub, and prints Markdown.

Needs the test dependencies and the programs of scripts/install-tools.
"""

import argparse
import asyncio
from collections.abc import Callable, Coroutine
from functools import partial

from benchmarks.interfaces import features, history, server, streams, tasks
from benchmarks.speed.report import hardware
from benchmarks.stub import Stub
from tests.support.postgres import PostgresServer, run_postgres

PARTS: dict[str, Callable[[Stub, PostgresServer, int], Coroutine[None, None, str]]] = {
    "streams": streams.measure,
    "server": server.measure,
    "history": history.measure,
    "features": features.measure,
    "tasks": tasks.measure,
}
SHORT_PARTS = {"large-stream": partial(streams.measure, only=("large", "SQLite"))}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.interfaces", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=[*PARTS, *SHORT_PARTS], default=list(PARTS))
    parser.add_argument("--repeats", type=int, default=3, help="runs to take the median of (default: 3)")
    arguments = parser.parse_args()
    with Stub.start() as stub, run_postgres() as postgres:
        for part in arguments.parts:
            print(
                asyncio.run((PARTS | SHORT_PARTS)[part](stub, postgres, arguments.repeats)),
                end="\n\n",
                flush=True,
            )
    print(f"Hardware: {hardware()}.")


if __name__ == "__main__":
    main()
