"""evals calibrate: how well scorers agree with people's labels."""

import argparse
import math
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path

from evals_server.cli.backend import LocalBackend, connect
from evals_server.cli.corrections import read_corrections
from evals_server.cli.terminal import paint, print_json, print_table, safe, say
from evals_server.config.loading import load_config
from evals_server.config.suites import Config
from evals_server.core import environment, limits
from evals_server.core.errors import InvalidInput
from evals_server.core.text import count
from evals_server.datasets.fields import check_columns
from evals_server.datasets.files import Labelled, parse_labels
from evals_server.diagnostics.calibrate import (
    Calibration,
    Rules,
    calibrate_column,
    calibrate_on_corrections,
    calibrate_scorers,
    with_labels,
)
from evals_server.jobs.context import open_services


def configure(parser: argparse.ArgumentParser) -> None:
    add, defaults = parser.add_argument, Rules()
    add("suites", nargs="?", type=Path, metavar="SUITES.yaml", help="not needed with only --verdicts")
    labels = parser.add_mutually_exclusive_group(required=True).add_argument
    labels("--labels", type=Path, metavar="FILE", help="rows with an `output` and its `label`")
    labels("--corrections", action="store_true", help="use the scores that people corrected as the labels")
    add("--server", metavar="ADDR", help="read the corrections from the service at this gRPC address")
    add("--suite", default="", metavar="NAME", help="default: the first")
    add("--scorer", action="append", default=[], metavar="NAME", help="only this scorer; may be repeated")
    add(
        "--verdicts",
        action="append",
        default=[],
        metavar="COLUMN",
        help="read stored verdicts from this column, in place of the scorers; may be repeated",
    )
    add("--label", default=defaults.label, metavar="COLUMN", help="people's labels (default: %(default)s)")
    add("--column", action="append", default=[], metavar="FIELD=NAME", help="as in output='Model answer'")
    add(
        "--cutoff",
        type=float,
        default=defaults.cutoff,
        help="the lowest passing score (default: %(default)s)",
    )
    add("--worst", type=int, default=defaults.worst, metavar="N", help="disagreements to list (default: 10)")
    add("--json", action="store_true", help="print the result, or a refusal, as JSON")


async def run(args: argparse.Namespace) -> int:
    scoring = bool(args.scorer) or not args.verdicts
    if scoring and args.suites is None:
        raise InvalidInput("Name a suite file for its scorers, or stored verdicts with --verdicts COLUMN.")
    if not math.isfinite(args.cutoff) or args.worst < 0:
        raise InvalidInput("--cutoff takes a number, such as 0.5, and --worst one from 0 up.")
    if args.label.lower() in map(str.lower, args.verdicts):
        raise InvalidInput(f"{args.label!r} cannot be both the labels and the verdicts. Name another column.")
    if args.corrections and (args.verdicts or args.column):
        raise InvalidInput("--verdicts and --column describe a file of labels. Leave them out.")
    if args.server and not args.corrections:
        raise InvalidInput("--server is where corrections are read from. Add --corrections, or leave it out.")
    rules, config = Rules(args.label, args.cutoff, args.worst), load_config(args.suites) if scoring else None
    if config and args.corrections:
        results = await _on_corrections(config, args, rules)
        labelled, unlabelled = sum(result.rows + result.skipped + result.errored for result in results), 0
    else:
        everything = _read(args)
        rows = with_labels(everything, rules)
        labelled, unlabelled = len(rows), len(everything) - len(rows)
        results = [calibrate_column(rows, column, rules) for column in args.verdicts]
        if config:
            async with open_services(config) as svc:
                say(f"Scoring {count(len(rows), 'labelled answer')}")
                results += await calibrate_scorers(svc, config.suite(args.suite), rows, args.scorer, rules)

    if args.json:
        scorers = [asdict(result) for result in results]
        print_json(
            {"labelled": labelled, "unlabelled": unlabelled, "cutoff": rules.cutoff, "scorers": scorers}
        )
    else:
        _show(results, labelled, unlabelled, rules)
    return 0 if any(result.rows for result in results) else 2


async def _on_corrections(config: Config, args: argparse.Namespace, rules: Rules) -> list[Calibration]:
    suite = config.suite(args.suite)
    async with open_services(config) as svc:
        source = (
            connect(args.server, environment.api_token()) if args.server else nullcontext(LocalBackend(svc))
        )
        async with source as backend:
            corrections = await read_corrections(backend, suite.name, "", limits.DATASET_ROWS)
        results = await calibrate_on_corrections(svc, suite, corrections, args.scorer, rules)
    say("These answers were picked because a scorer got them wrong, so its agreement on others is higher.")
    return results


def _read(args: argparse.Namespace) -> list[Labelled]:
    columns = {field: name for field, _, name in (pair.partition("=") for pair in args.column)}
    try:
        if not all(columns.values()):
            raise ValueError("write FIELD=NAME, as in output=answer.")
        check_columns(columns)
    except ValueError as error:
        raise InvalidInput(f"--column: {error}") from None
    try:
        with args.labels.open("rb") as file:
            data = file.read(limits.DATASET_BYTES + 1)
    except OSError as error:
        raise InvalidInput(f"{args.labels}: {error.strerror}. Check the path after --labels.") from None
    return parse_labels(data, str(args.labels), marks=[args.label, *args.verdicts], columns=columns)


def _show(results: list[Calibration], labelled: int, unlabelled: int, rules: Rules) -> None:
    left_out = f"; {unlabelled:,} without a label left out" if unlabelled else ""
    print(f"{count(labelled, 'labelled answer')}{left_out}. The cutoff for a pass is {rules.cutoff:g}.\n")
    headers = ("scorer", "answers", "agreement", "kappa", "95% interval", "false passes", "misses")
    print_table(headers, map(_figures, results))
    print(
        "\nA false pass is an answer that the person rejected and the scorer passed. A miss is the reverse."
    )
    for result in results:
        unscored = (("errored", result.errored), ("skipped", result.skipped))
        if parts := [f"{number:,} {state}" for state, number in unscored if number]:
            print(safe(f"{result.name}: {' and '.join(parts)}, and left out. For one, {result.why_unscored}"))
        if result.rows and not (
            result.true_passes + result.misses and result.true_fails + result.false_passes
        ):
            print(safe(f"{result.name}: kappa means nothing here. Label both good and bad answers."))
    for result in results:
        if result.disagreements:
            print("\n" + paint(f"{result.name}: the worst disagreements", "bold"))
        for found in result.disagreements:
            print(safe(f"  line {found.line}, {found.kind} (scored {found.score:.3g}): {found.input}"))
            details = {"expected": " | ".join(found.expected), "output": found.output, "reason": found.reason}
            for name, text in details.items():
                if text:
                    print(safe(f"    {name:<9}{text}"))


def _figures(result: Calibration) -> tuple[str, ...]:
    return (
        result.name,
        f"{result.rows:,}",
        "-" if result.agreement is None else f"{result.agreement:.1%}",
        "-" if result.kappa is None else f"{result.kappa:.2f}",
        "-" if result.kappa is None else f"{result.kappa_low:.2f} to {result.kappa_high:.2f}",
        f"{result.false_passes:,} of {result.false_passes + result.true_fails:,} bad",
        f"{result.misses:,} of {result.misses + result.true_passes:,} good",
    )
