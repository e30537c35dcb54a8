"""`evals noise`: how much an app's answers vary, and which thresholds it can bear."""

import argparse
from dataclasses import asdict
from pathlib import Path

from evals_api.v1.results_pb2 import Deployment
from evals_api.v1.runs_pb2 import RunSuiteRequest
from evals_server.cli.arguments import address
from evals_server.cli.backend import LocalBackend, say_what_is_left_out
from evals_server.cli.jobs import follow
from evals_server.cli.terminal import paint, print_json, print_table, safe
from evals_server.config.loading import load_config
from evals_server.core import limits
from evals_server.core.errors import InvalidInput
from evals_server.core.text import count, shorten, well_formed
from evals_server.diagnostics.noise import NoiseReport, Unstable, study_noise
from evals_server.jobs.context import open_services
from evals_server.verdict.checks import number
from evals_server.verdict.noise import TOO_OFTEN, Outlook

_LISTED = 20
_MOST_IN_FLIGHT = 10_000


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("suites", type=Path, metavar="SUITES.yaml", help="the suite file")
    add("--suite", default="", metavar="NAME", help="default: the first")
    add("--url", type=address, help="the deployment to ask (default: the suite's target)")
    add("--rounds", type=int, default=10, metavar="N", help="times to ask each question (default: 10)")
    add("--concurrency", type=int, default=0, metavar="N", help="calls in flight (default: the suite's)")
    add("--json", action="store_true", help="print the result, or a refusal, as JSON")


async def run(args: argparse.Namespace) -> int:
    if not 2 <= args.rounds <= limits.ROUNDS:
        raise InvalidInput(
            f"--rounds takes 2 to {limits.ROUNDS}: noise shows only when a question is repeated."
        )
    if not 0 <= args.concurrency <= _MOST_IN_FLIGHT:
        raise InvalidInput(f"--concurrency takes 1 to {_MOST_IN_FLIGHT:,}.")
    config = load_config(args.suites)
    suite = config.suite(args.suite)
    request = RunSuiteRequest(
        suite=suite.name,
        deployment=Deployment(url=well_formed(args.url or "")),
        rounds=args.rounds,
        concurrency=args.concurrency,
    )
    async with open_services(config) as svc:
        say_what_is_left_out(svc, args)
        ended = await follow(LocalBackend(svc).stream("Runs.RunSuite", request))
        report = await study_noise(svc, suite, ended.run)
    if args.json:
        print_json(asdict(report))
    else:
        _show(report)
    return 0


def _show(report: NoiseReport) -> None:
    unstable = report.unstable
    headline = (
        f"{len(unstable):,} of {count(report.rows, 'question')} changed score over {report.rounds} rounds."
    )
    print("\n" + paint(headline, "bold"))
    if report.failed_calls:
        print(f"{count(report.failed_calls, 'call')} failed and counted as in a gate.")
    if unstable:
        print()
        print_table(("id", "metric", "scores", "question"), map(_question, unstable[:_LISTED]), indent="  ")
    if len(unstable) > _LISTED:
        print(f"  and {len(unstable) - _LISTED:,} more, which --json lists")

    if report.block_rate is None:
        print("\nThe suite has no thresholds yet.")
    else:
        verdict = (
            f"Today's thresholds would block an unchanged build in {_percent(report.block_rate)} of gates."
        )
        print("\n" + paint(verdict, "bold", "red" if report.block_rate > TOO_OFTEN else "green"))
        print(
            f"A gate would ask {report.mean_rounds:.1f} rounds on average. "
            f"A single pass would block {_percent(report.one_pass_block_rate)}."
        )
    if report.metrics:
        print()
        headers = ("metric", "value", "noise", "blocks unchanged", "smallest drop caught", "safe tolerance")
        print_table(headers, map(_figures, report.metrics), indent="  ")
    if advice := [safe(f"{metric.metric}: {metric.advice}") for metric in report.metrics if metric.advice]:
        print("", *advice, sep="\n")


def _question(row: Unstable) -> tuple[str, ...]:
    scores = row.scores
    passes = f"{sum(scores):.0f}/{len(scores)}"
    shown = passes if set(scores) <= {0, 1} else f"{number(min(scores), 2)} to {number(max(scores), 2)}"
    return row.row_id, row.metric, shown, shorten(row.input, 70) or "(from production, not shown)"


def _figures(metric: Outlook) -> tuple[str, ...]:
    def figure(value: float | None, digits: int = 2) -> str:
        return "-" if value is None else number(value, digits)

    return (
        metric.metric,
        figure(metric.value, 3),
        figure(metric.noise),
        _percent(metric.block_rate),
        figure(metric.smallest_drop),
        figure(metric.suggested_tolerance),
    )


def _percent(share: float | None) -> str:
    if share is None:
        return "-"
    return "under 1%" if 0 < share < 0.01 else f"{share:.0%}"
