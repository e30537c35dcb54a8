"""`evals demo`: a whole gate, through the gRPC service, on two bundled apps."""

import argparse
import asyncio
import os
from importlib.util import find_spec

from evals_api.v1.results_pb2 import VERDICT_ERROR
from evals_server.cli.arguments import whole_number
from evals_server.cli.jobs import drive, on_stop_signal
from evals_server.cli.main import importing
from evals_server.cli.result import print_facts, print_heading, print_result, print_suggestions
from evals_server.cli.terminal import say
from evals_server.core.errors import install_command
from evals_server.demo import apps
from evals_server.demo.apps import MAIN_PORT
from evals_server.reporters.row_wording import Examples

# Long enough to see the rows arrive: in a terminal, and in a browser.
_PAUSE = 0.15
_PAUSE_WHEN_SERVING = 0.6


def configure(parser: argparse.ArgumentParser) -> None:
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--serve", action="store_true", help="stay up, and print a link to the Promote dialog")
    mode.add_argument("--apps", action="store_true", help="only start the two apps, to gate them yourself")
    parser.add_argument(
        "--port",
        type=whole_number(0, 65534),
        help=f"of the pages (default: any free one); with --apps, of main (default: {MAIN_PORT}), "
        "and the candidate takes the next",
    )


async def run(args: argparse.Namespace) -> int:
    if args.apps:
        return await _serve_apps(MAIN_PORT if args.port is None else args.port)
    say(
        "Two builds of a bike-hire help desk answer from the same documents.\n"
        f"Production retrieves chunks of {apps.MAIN_CHUNK_WORDS} words. "
        f"The candidate saves tokens with chunks of {apps.CANDIDATE_CHUNK_WORDS}. May it ship?\n"
    )
    with importing():
        from evals_server.cli.backend import connect
        from evals_server.demo.server import running_demo

    pause = _PAUSE_WHEN_SERVING if args.serve else _PAUSE
    async with running_demo(http_port=args.port or 0, pause=pause) as demo:
        async with connect(demo.server.grpc_address, demo.server.token) as backend:
            result = await drive(backend, "Gate.Evaluate", demo.request("v1.1"))
        print_result(result, Examples())
        if result.verdict == VERDICT_ERROR:
            return 2
        if args.serve:
            print_heading("Open the Promote dialog on a live gate")
            print(f"  {demo.dialog_link('v1.2')}\n")
            pages = f"{demo.server.http_url}/ui/evaluations#token={demo.server.token}"
            print_facts([("All results", pages), ("gRPC", demo.server.grpc_address)])
            await _until_stopped()
        else:
            print_suggestions(
                [("demo --serve", "see this in the Promote dialog"), ("init", "write a suite of your own")]
            )
    return 0


async def _serve_apps(port: int) -> int:
    pipeline: apps.Pipeline = apps.respond
    facts = []
    if os.environ.get("MLFLOW_TRACKING_URI") and find_spec("mlflow"):
        from evals_server.demo.tracing import respond_traced, start_tracing

        pipeline = respond_traced
        facts.append(("Tracing", f"to the MLflow experiment {await asyncio.to_thread(start_tracing)}"))
    elif os.environ.get("MLFLOW_TRACKING_URI"):
        facts.append(("Tracing", f"off; it needs: {install_command('mlflow')}"))
    async with (
        apps.serving_app(apps.MAIN_CHUNK_WORDS, port=port, pipeline=pipeline) as main,
        apps.serving_app(apps.CANDIDATE_CHUNK_WORDS, port=port and port + 1, pipeline=pipeline) as candidate,
    ):
        print('The help desks are up. POST {"question": "..."} to either.')
        print_facts([("Main", f"{main}/ask"), ("Candidate", f"{candidate}/ask"), *facts])
        await _until_stopped()
    return 0


async def _until_stopped() -> None:
    stop = asyncio.Event()
    with on_stop_signal(stop.set):
        print("\nPress Ctrl-C to stop.", flush=True)
        await stop.wait()
