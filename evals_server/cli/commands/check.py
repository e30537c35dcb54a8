"""`evals check`: is a suite file fit to run?"""

import argparse
from dataclasses import asdict

from evals_api.v1.runs_pb2 import ListSuitesRequest
from evals_server.cli.arguments import address
from evals_server.cli.backend import Backend, add_backend_arguments, open_backend
from evals_server.cli.result import print_labelled
from evals_server.cli.terminal import Style, paint, print_json, print_table
from evals_server.core.errors import InvalidInput
from evals_server.core.text import count

_STYLES: dict[str, Style] = {"ok": "green", "warn": "yellow", "error": "red"}


def configure(parser: argparse.ArgumentParser) -> None:
    add_backend_arguments(parser, suites="required")
    parser.add_argument("--offline", action="store_true", help="only read the files; call nothing")
    parser.add_argument("--suite", metavar="NAME", help="only this suite (default: all)")
    parser.add_argument("--url", type=address, help="try this address in place of the suite's target")


async def run(args: argparse.Namespace) -> int:
    async with open_backend(args) as backend:
        if (svc := backend.services) is None:
            return await _check_server(backend, args)
        from evals_server.diagnostics.check import check_suite

        findings = []
        for suite in [svc.config.suite(args.suite)] if args.suite else svc.config.suites:
            if not args.json:
                print(paint(suite.name, "bold"))
            async for found in check_suite(svc, suite, offline=args.offline, url=args.url or ""):
                findings.append({"suite": suite.name} | asdict(found))
                if not args.json:
                    print_labelled(f"{found.level:<5}  {found.part:<10}", found.message, _STYLES[found.level])

    errors, warnings = (sum(found["level"] == level for found in findings) for level in ("error", "warn"))
    if args.json:
        print_json({"ok": not errors, "findings": findings})
    elif errors:
        print(f"\n{count(errors, 'problem')} to fix.")
    else:
        state = "valid; nothing was called" if args.offline else "ready to run"
        print(
            "\n"
            + paint(f"{args.suites} is {state}" + (f" ({count(warnings, 'warning')})." if warnings else "."))
        )
    return 2 if errors else 0


async def _check_server(backend: Backend, args: argparse.Namespace) -> int:
    """A server checked its file when it started, so what is left to try is the address and the token."""
    if args.offline or args.suite or args.url:
        raise InvalidInput(
            "With --server, `evals check` only lists the server's suites. Give it no other option."
        )
    response = await backend.call("Runs.ListSuites", ListSuitesRequest())
    if args.json:
        print_json(response)
    else:
        print_table(
            ["Suite", "Target", "Metrics", "Thresholds", "Instances"],
            [
                [
                    suite.name,
                    suite.target_type,
                    *map(", ".join, (suite.metrics, suite.thresholds, suite.instances)),
                ]
                for suite in response.suites
            ],
        )
    return 0
