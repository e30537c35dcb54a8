"""The options by which `gate` and `run` show or cap their cost."""

import argparse
import math

from google.protobuf.message import Message

from evals_api.v1.gate_pb2 import EvaluateRequest, StartEvaluationRequest
from evals_api.v1.runs_pb2 import StartRunRequest
from evals_server.cli.arguments import whole_number
from evals_server.cli.backend import Backend
from evals_server.cli.terminal import print_json, print_table
from evals_server.core.errors import InvalidInput
from evals_server.reporters import wording


def add_cost_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="call nothing, and say what it would cost")
    parser.add_argument(
        "--max-calls",
        metavar="N",
        type=whole_number(1, 2**32 - 1),
        help="the most calls to the apps and the judge together",
    )
    parser.add_argument("--max-cost", metavar="USD", type=_dollars, help="the most to spend, in US dollars")


async def show_estimate(backend: Backend, request: Message, args: argparse.Namespace) -> int:
    """Print what a streaming request would cost, without starting it."""
    for name in ("html", "junit", "markdown"):
        if getattr(args, name, None):
            raise InvalidInput(f"--dry-run makes no result, so there is nothing for --{name}. Leave one out.")
    gated = isinstance(request, EvaluateRequest)
    start = (StartEvaluationRequest if gated else StartRunRequest).FromString(request.SerializeToString())
    start.dry_run = True
    estimate = (await backend.call("Gate.StartEvaluation" if gated else "Runs.StartRun", start)).estimate
    if args.json:
        print_json(estimate)
        return 0
    section = wording.estimate_section(estimate)
    print(section.title, end="\n\n")
    print_table(section.table.headers, section.table.rows)
    print("", *(text for _, text in section.lines), sep="\n")
    return 0


def _dollars(text: str) -> float:
    try:
        if 0 < (amount := float(text.removeprefix("$"))) < math.inf:
            return amount
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not an amount above 0, such as 2.50")
