"""Options that several commands share."""

import argparse
import math
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

from evals_api.v1.results_pb2 import Deployment
from evals_api.v1.rows_pb2 import RecordedAnswers
from evals_server.core.errors import InvalidInput
from evals_server.core.limits import CONCURRENCY, MB, REQUEST_BYTES, ROUNDS
from evals_server.core.names import is_result_id
from evals_server.http.addresses import check_url


def whole_number(low: int, high: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.isascii() and text.isdigit() and len(text) < 20 and low <= int(text) <= high):
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {low:,} to {high:,}")
        return int(text)

    return parse


def address(text: str) -> str:
    # An unset shell variable would otherwise mean the suite's target, and production would be graded.
    if not text.strip():
        raise argparse.ArgumentTypeError("the address is empty; give one, or leave the option out")
    try:
        check_url(text.strip())
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error).rstrip(".")) from None
    return text.strip()


def side(text: str) -> str | Path:
    """Read an address, a result's id, or the path of a file of recorded answers."""
    if is_result_id(text):
        return text
    if "://" not in text:
        from evals_server.datasets.files import ENDINGS

        if text.lower().endswith(ENDINGS):
            return Path(text)
    return address(text)


def read_side(given: str | Path | None, server: str | None) -> tuple[str, RecordedAnswers | None]:
    """Return the address that `side` read, or else the recorded answers."""
    if isinstance(given, Path):
        from evals_server.datasets.answers import read_answers

        answers = read_answers(given)
        if server is not None and answers.ByteSize() > REQUEST_BYTES:
            raise InvalidInput(
                f"{given}: holds more than the {REQUEST_BYTES // MB} MB that a server takes in one request. "
                "Give a stored run's id in its place, or gate with a suite file."
            )
        return "", answers
    return ("", RecordedAnswers(run_id=given)) if given and is_result_id(given) else (given or "", None)


def moment(text: str) -> datetime:
    try:
        parsed = datetime.fromisoformat(text)
        return parsed.astimezone(UTC) if parsed.tzinfo else parsed.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise argparse.ArgumentTypeError(f"{text!r} is not a time like 2026-03-01T09:30:00Z") from None


def _row_ids(text: str) -> list[str]:
    if ids := [part.strip() for part in text.split(",") if part.strip()]:
        return ids
    raise argparse.ArgumentTypeError("it names no row; leave it out to ask them all")


def add_row_arguments(parser: argparse.ArgumentParser, *, tags: bool = False, rounds: bool = True) -> None:
    add = parser.add_argument
    add("--rows", metavar="ID,ID", type=_row_ids, action="extend", help="ask only these rows")
    if tags:
        add(
            "--tag",
            metavar="KEY=VALUE",
            action="append",
            help="ask only the rows with this tag; may be repeated",
        )
    if rounds:
        add("--rounds", metavar="N", type=whole_number(1, ROUNDS), help="ask each row N times (default: 1)")


def add_job_arguments(
    parser: argparse.ArgumentParser, default: str = "the instance's, else the first"
) -> None:
    parser.add_argument("--suite", metavar="NAME", help=f"the suite (default: {default})")
    parser.add_argument(
        "--concurrency",
        metavar="N",
        type=whole_number(1, CONCURRENCY),
        help="calls in flight to each address (default: the suite's)",
    )


def add_deployment_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--commit", metavar="SHA", help="the commit that the deployment runs")
    parser.add_argument("--instance", metavar="NAME", help="the app that it is a copy of")
    parser.add_argument("--deployment-id", metavar="ID", help="your platform's own id for it")
    parser.add_argument("--deployed-at", metavar="TIME", type=moment, help="when it was last deployed")


def deployment(args: argparse.Namespace) -> Deployment:
    return Deployment(
        commit=args.commit, instance=args.instance, id=args.deployment_id, deployed_at=args.deployed_at
    )


def add_action(
    actions: "argparse._SubParsersAction[argparse.ArgumentParser]", name: str, summary: str, handler: object
) -> argparse.ArgumentParser:
    """Add a subcommand, whose `handler` is left in `args.handler`."""
    parser = actions.add_parser(name, help=summary, description=summary, allow_abbrev=False)
    parser.set_defaults(handler=handler)
    return parser


def add_cost_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="call nothing, and say what it would cost")
    parser.add_argument(
        "--max-calls",
        metavar="N",
        type=whole_number(1, 2**32 - 1),
        help="the most calls to the apps and the judge together",
    )
    parser.add_argument("--max-cost", metavar="USD", type=_dollars, help="the most to spend, in US dollars")


def _dollars(text: str) -> float:
    try:
        if 0 < (amount := float(text.removeprefix("$"))) < math.inf:
            return amount
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not an amount above 0, such as 2.50")
