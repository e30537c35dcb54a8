"""`evals run`: one suite against one deployment."""

import argparse

from evals_api.v1.results_pb2 import Deployment
from evals_api.v1.runs_pb2 import RunSuiteRequest
from evals_server.cli.arguments import (
    add_cost_arguments,
    add_job_arguments,
    add_row_arguments,
    read_side,
    side,
)
from evals_server.cli.backend import add_backend_arguments, open_backend, say_what_is_left_out
from evals_server.cli.jobs import drive
from evals_server.cli.outputs import add_output_arguments, deliver, exit_code, show_estimate

_EXAMPLES = """\
examples:
  evals run suites.yaml
  evals run suites.yaml --url http://localhost:8000 --rows refund,annual --rounds 5

exit codes: 0 pass or warn, 1 fail, 2 could not evaluate"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EXAMPLES
    parser.add_argument(
        "--url",
        type=side,
        help="where to ask; or a run's id, or a file of answers (default: the suite's target)",
    )
    add_row_arguments(parser, tags=True)
    parser.add_argument("--commit", metavar="SHA", help="the commit that the deployment runs")
    parser.add_argument("--instance", metavar="NAME", help="the app that it is a copy of")
    add_job_arguments(parser)
    add_cost_arguments(parser)
    add_backend_arguments(parser, suites="required")
    add_output_arguments(parser)


async def run(args: argparse.Namespace) -> int:
    url, answers = read_side(args.url, args.server)
    request = RunSuiteRequest(
        answers=answers,
        tags=args.tag,
        suite=args.suite,
        deployment=Deployment(url=url, commit=args.commit, instance=args.instance),
        row_ids=args.rows,
        rounds=args.rounds,
        concurrency=args.concurrency,
        max_calls=args.max_calls,
        max_cost_usd=args.max_cost,
    )
    async with open_backend(args, calls_app=not (answers or args.dry_run)) as backend:
        say_what_is_left_out(backend.services, args)
        if args.dry_run:
            return await show_estimate(backend, request, args)
        result = await drive(backend, "Runs.RunSuite", request)
        await deliver(backend, result, args)
    return exit_code(result, args.fail_on)
