"""`evals dataset`: the service's datasets, and a first one from production traces."""

import argparse
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from evals_api.v1 import rows_pb2
from evals_api.v1 import runs_pb2 as pb
from evals_server.cli.arguments import add_action, whole_number
from evals_server.cli.backend import add_backend_arguments, open_backend
from evals_server.cli.jobs import PAGE_SIZE
from evals_server.cli.outputs import add_personal_argument, shows_personal
from evals_server.cli.terminal import print_json, safe, say
from evals_server.config.app_files import GOLDEN_PATH
from evals_server.config.loading import load_config
from evals_server.config.suite_rows import load_rows
from evals_server.config.suites import OnlineSettings, Suite
from evals_server.core import limits
from evals_server.core.errors import FailedPrecondition, InvalidInput
from evals_server.core.text import count
from evals_server.datasets.decoding import read_capped
from evals_server.datasets.files import parse_dataset
from evals_server.datasets.folder import is_personal, open_folder
from evals_server.datasets.rows import row_from_message, row_to_json, row_to_message
from evals_server.jobs.context import evals_home
from evals_server.production.starter_questions import gather_questions


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    listing = add_action(actions, "list", "name the files in datasets/", _list)
    show = add_action(actions, "show", "print a dataset as JSON Lines", _show)
    append = add_action(actions, "append", "add a file's rows to a dataset, skipping repeats", _append)
    for action in (listing, show, append):
        add_backend_arguments(action, suites="optional")
    for action in (show, append):
        action.add_argument("name", metavar="NAME", help="such as support-bot/reviewed.jsonl")
    add_personal_argument(show)
    append.add_argument("--file", type=Path, required=True, help="the rows, in any format of dataset")

    starter = add_action(
        actions, "from-traces", "write a golden.jsonl of distinct real questions", _from_traces
    )
    starter.add_argument(
        "suites",
        nargs="?",
        type=Path,
        metavar="SUITES.yaml",
        help="for its experiment and its own questions",
    )
    starter.add_argument("--suite", metavar="NAME", help="the suite (default: the first)")
    starter.add_argument(
        "--experiment", metavar="NAME", help="MLflow's (default: the suite's, or ONLINE_EXPERIMENT)"
    )
    starter.add_argument(
        "--limit", metavar="N", type=whole_number(1, limits.APP_DATASET_ROWS), default=50, help="default: 50"
    )
    starter.add_argument(
        "--output", metavar="FILE", type=Path, default=Path("golden.jsonl"), help="default: golden.jsonl"
    )


async def run(args: argparse.Namespace) -> int:
    await args.handler(args)
    return 0


async def _list(args: argparse.Namespace) -> None:
    async with open_backend(args) as backend:
        response = await backend.call("Runs.ListDatasets", pb.ListDatasetsRequest())
    if args.json:
        print_json(response)
    elif response.names:
        print("\n".join(map(safe, response.names)))
    else:
        say("There are no datasets yet. Accepted reviews and online scoring add them.")


async def _show(args: argparse.Namespace) -> None:
    request = pb.ReadDatasetRequest(name=args.name, page_size=PAGE_SIZE)
    async with open_backend(args) as backend:
        rows = [row async for page in backend.pages("Runs.ReadDataset", request) for row in page.rows]
    parsed = list(map(row_from_message, rows))
    if not shows_personal(args, data=True) and (
        is_personal(args.name) or any(row.personal for row in parsed)
    ):
        raise FailedPrecondition(
            f"{args.name} holds questions from production, and this is a CI job, whose log others may read. "
            "Add --show-personal to print it anyway."
        )
    if args.json:
        print_json(pb.ReadDatasetResponse(rows=rows))
    else:
        for row in parsed:
            print(safe(json.dumps(row_to_json(row))))


async def _append(args: argparse.Namespace) -> None:
    rows = parse_dataset(read_capped(args.file, limits.DATASET_BYTES), str(args.file))
    added = 0
    async with open_backend(args) as backend:
        for batch in _batches([row_to_message(row) for row in rows]):
            request = pb.AppendDatasetRequest(name=args.name, rows=batch)
            added += (await backend.call("Runs.AppendDataset", request)).added
    if args.json:
        print_json(pb.AppendDatasetResponse(added=added))
    else:
        repeats = f" and skipped {count(len(rows) - added, 'repeat')}" if added < len(rows) else ""
        print(safe(f"Added {count(added, 'row')} to {args.name}{repeats}."))


def _batches(rows: Sequence[rows_pb2.Row]) -> Iterator[Sequence[rows_pb2.Row]]:
    """Split rows into batches that each fit in a request."""
    start = size = 0
    for end, row in enumerate(rows, 1):
        size += row.ByteSize()
        if size > limits.PAGE_BYTES or end == len(rows):
            yield rows[start:end]
            start, size = end, 0


async def _from_traces(args: argparse.Namespace) -> None:
    suite = load_config(args.suites).suite(args.suite or "") if args.suites else None
    source = _source(args, suite)
    if args.output.exists():
        raise InvalidInput(f"{args.output} exists, and is never overwritten. Name another with --output.")
    gathered = await gather_questions(source, args.limit, await _questions_of(suite))
    read = count(gathered.traces, "trace")
    read += f" ({gathered.unreadable:,} unreadable)" if gathered.unreadable else ""
    if not gathered.rows:
        raise FailedPrecondition(
            f"No new question was found in {read} of {source.experiment!r}. A trace's root span needs "
            "an input such as `question` or `messages`, and an output."
        )
    _create(args.output, "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in gathered.rows))
    print(safe(f"Wrote {count(len(gathered.rows), 'distinct question')} from {read} to {args.output}."))
    say(f"Users wrote them: remove personal data, fill in `expected`, and commit the file as {GOLDEN_PATH}.")


async def _questions_of(suite: Suite | None) -> list[str]:
    # The suite's dataset may be the very file that is about to be written.
    with suppress(InvalidInput):
        if suite:
            return [row.input for row in await load_rows(suite, open_folder(evals_home()))]
    return []


def _source(args: argparse.Namespace, suite: Suite | None) -> OnlineSettings:
    online = (suite and suite.online) or OnlineSettings(mode="off")
    if experiment := args.experiment or online.experiment or os.environ.get("ONLINE_EXPERIMENT"):
        return online.model_copy(update={"experiment": experiment})
    raise InvalidInput("Name the MLflow experiment that the app traces to, with --experiment NAME.")


def _create(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise InvalidInput(
            f"{path} cannot be written: {error.strerror}. Name another with --output."
        ) from None
