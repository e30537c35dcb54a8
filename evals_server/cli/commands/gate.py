"""`evals gate`: a candidate against main, on the same questions."""

import argparse
from pathlib import Path

from evals_api.v1.gate_pb2 import EvaluateRequest
from evals_api.v1.results_pb2 import Deployment
from evals_server.cli import arguments
from evals_server.cli.arguments import add_cost_arguments
from evals_server.cli.backend import add_backend_arguments, open_backend, say_what_is_left_out
from evals_server.cli.jobs import drive
from evals_server.cli.outputs import add_output_arguments, deliver, exit_code, show_estimate

_LONGEST_WAIT = 86_400
_EXAMPLES = """\
examples:
  evals gate suites.yaml --candidate http://preview:8000
  evals gate suites.yaml --candidate $URL --commit $SHA --main-commit $LIVE --wait 300
  evals gate suites.yaml --candidate $URL --main baseline.jsonl --tag area=billing
  evals gate --server evals:50051 --candidate $URL --instance shop --commit $SHA

exit codes: 0 pass or warn, 1 fail, 2 could not evaluate"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EXAMPLES
    parser.add_argument(
        "--candidate",
        metavar="URL",
        type=arguments.side,
        help="the build under test; or a run's id, or a file of answers",
    )
    parser.add_argument(
        "--main",
        metavar="URL",
        type=arguments.side,
        help="production, named in the same ways (default: the suite's target)",
    )
    arguments.add_deployment_arguments(parser)
    parser.add_argument(
        "--main-commit", metavar="SHA", help="the commit that main runs; lets its answers be reused for a day"
    )
    parser.add_argument(
        "--fresh-main", action="store_true", help="ask main and the judge again, reusing nothing"
    )
    files = parser.add_mutually_exclusive_group()
    files.add_argument("--app-dir", metavar="DIR", type=Path, help="read .seagit/evals/ from this checkout")
    files.add_argument("--repo", metavar="OWNER/NAME", help="read .seagit/evals/ from GitHub, at --commit")
    parser.add_argument(
        "--wait",
        metavar="SECONDS",
        type=arguments.whole_number(0, _LONGEST_WAIT),
        help="wait this long for a deployment that is still starting",
    )
    arguments.add_row_arguments(parser, tags=True, rounds=False)
    arguments.add_job_arguments(parser)
    add_cost_arguments(parser)
    parser.add_argument("--fail-fast", action="store_true", help="stop as soon as a fail is certain")
    add_backend_arguments(parser, suites="required")
    add_output_arguments(parser)


async def run(args: argparse.Namespace) -> int:
    url, answers = arguments.read_side(args.candidate, args.server)
    main_url, main_answers = arguments.read_side(args.main, args.server)
    request = EvaluateRequest(
        candidate_answers=answers,
        main_answers=main_answers,
        row_ids=args.rows,
        tags=args.tag,
        suite=args.suite,
        candidate=arguments.deployment(args),
        main=Deployment(url=main_url, commit=args.main_commit),
        fresh_main=args.fresh_main,
        ready_timeout_seconds=args.wait,
        concurrency=args.concurrency,
        max_calls=args.max_calls,
        max_cost_usd=args.max_cost,
        fail_fast=args.fail_fast,
    )
    request.candidate.MergeFrom(Deployment(url=url, repository=args.repo))
    async with open_backend(args, calls_app=not (answers or args.dry_run)) as backend:
        say_what_is_left_out(backend.services, args)
        if args.dry_run:
            return await show_estimate(backend, request, args)
        result = await drive(backend, "Gate.Evaluate", request)
        await deliver(backend, result, args)
    return exit_code(result, args.fail_on)
