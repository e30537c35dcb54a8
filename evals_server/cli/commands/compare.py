"""`evals compare`: a suite's variants side by side, on the same questions."""

import argparse
import sys
import time
from contextlib import aclosing

from evals_api.v1.rows_pb2 import RowResult
from evals_api.v1.runs_pb2 import CompareVariantsRequest
from evals_api.v1.variants_pb2 import VARIANT_OUTCOME_INCOMPLETE, VariantComparison
from evals_server.cli.arguments import add_job_arguments, add_row_arguments
from evals_server.cli.backend import Backend, add_backend_arguments, open_backend
from evals_server.cli.outputs import add_file_arguments, writing
from evals_server.cli.result import print_variants
from evals_server.cli.terminal import despite_closed_pipe, is_live, print_json, say
from evals_server.core.errors import Unavailable
from evals_server.core.text import count
from evals_server.reporters.variants import render_html, render_markdown

_EXAMPLES = """\
examples:
  evals compare suites.yaml --html grid.html
  evals compare suites.yaml --variant small --variant large --metric latency_ms

exit codes: 0 compared, 2 could not compare"""
_REDRAW_SECONDS, _LOG_SECONDS = 0.1, 10.0

Answers = list[dict[tuple[int, int], RowResult]]
"""For each variant, its latest answer to each row in each round."""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EXAMPLES
    parser.add_argument(
        "--variant", metavar="NAME", action="append", help="compare only these, in this order (default: all)"
    )
    parser.add_argument(
        "--metric", metavar="NAME", help="the one that decides (default: the first with a threshold)"
    )
    add_row_arguments(parser)
    add_job_arguments(parser, default="the first with variants")
    add_backend_arguments(parser, suites="required")
    add_file_arguments(parser, "markdown", "html")


async def run(args: argparse.Namespace) -> int:
    request = CompareVariantsRequest(
        suite=args.suite,
        variants=args.variant,
        metric=args.metric,
        row_ids=args.rows,
        rounds=args.rounds,
        concurrency=args.concurrency,
    )
    async with open_backend(args) as backend:
        result, answers = await _follow(backend, request)
    if args.markdown:
        with writing(args.markdown) as file:
            file.write(render_markdown(result))
    if args.html:
        with writing(args.html) as file:
            file.write(render_html(result, [own.values() for own in answers]))
    with despite_closed_pipe(sys.stdout):
        if args.json:
            print_json(result)
        else:
            print_variants(result, [own.values() for own in answers])
    return 2 if result.outcome == VARIANT_OUTCOME_INCOMPLETE else 0


async def _follow(backend: Backend, request: CompareVariantsRequest) -> tuple[VariantComparison, Answers]:
    answers: Answers = []
    live, total = is_live(sys.stderr), 0
    interval = _REDRAW_SECONDS if live else _LOG_SECONDS
    due = time.monotonic() + interval
    async with aclosing(backend.stream("Runs.CompareVariants", request)) as events:
        async for event in events:
            if event.variants.outcome:
                say(f"  {sum(map(len, answers)):,}/{total:,} answers")
                return event.variants, answers
            if event.HasField("variants"):
                started = event.variants
                answers, total = (
                    [{} for _ in started.variants],
                    len(started.variants) * started.rows * started.rounds,
                )
                say(f"Comparing {len(answers)} variants on {count(started.rows, 'question')}")
            elif event.HasField("variant_answer"):
                result = event.variant_answer.result
                answers[event.variant_answer.variant][result.position, result.round] = result
            if time.monotonic() >= due:
                due, done = time.monotonic() + interval, sum(map(len, answers))
                say(f"  {done:,}/{total:,} answers")
                if live:
                    # The next line is written over this one.
                    print("\x1b[A", end="", file=sys.stderr, flush=True)
    raise Unavailable("The stream ended before the comparison did. Run it again.")
