"""Hands a result to the user: on stdout, in the files that were asked for, and as an exit code."""

import argparse
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, TextIO

from google.protobuf.message import Message

from evals_api.v1.gate_pb2 import EvaluateRequest, StartEvaluationRequest
from evals_api.v1.results_pb2 import VERDICT_FAIL, VERDICT_PASS, VERDICT_WARN, Report, Run
from evals_api.v1.rows_pb2 import RowResult
from evals_api.v1.runs_pb2 import StartRunRequest
from evals_server.cli.backend import Backend
from evals_server.cli.jobs import questions_of, rows_of
from evals_server.cli.result import print_facts, print_next_steps, print_result
from evals_server.cli.terminal import despite_closed_pipe, in_ci, is_live, print_json, print_table
from evals_server.core.errors import InvalidInput
from evals_server.core.wire import Subject, runs_of
from evals_server.reporters import wording
from evals_server.reporters.privacy import public_row, public_subject
from evals_server.reporters.row_wording import LISTED_MISSES, Examples, needs_misses, shortfalls
from evals_server.reporters.wording import report_fact

# A pass should not pay for reading every row back only to find an example.
_ROWS_SEARCHED_ON_A_PASS = 500
_FILES = {
    "junit": "write a JUnit XML report",
    "markdown": "write a Markdown summary",
    "html": "write the whole result as one web page",
}


def add_output_arguments(parser: argparse.ArgumentParser, *, judges: bool = True) -> None:
    """Add the options for reports. `judges` is for a command whose exit code is the verdict."""
    add_file_arguments(parser, *_FILES)
    add_personal_argument(parser)
    if judges:
        parser.add_argument(
            "--fail-on",
            choices=("fail", "warn"),
            default="fail",
            help="the mildest verdict that exits with 1 (default: fail)",
        )


def add_file_arguments(parser: argparse.ArgumentParser, *names: str) -> None:
    for name in names:
        parser.add_argument(f"--{name}", metavar="FILE", type=_writable, help=_FILES[name])


def add_personal_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--show-personal",
        action="store_true",
        help="print the text of production questions even into a log or in CI",
    )


def shows_personal(args: argparse.Namespace, *, data: bool) -> bool:
    """Tell whether production text may be printed: data outside CI, and prose only on a terminal."""
    return bool(args.show_personal or (not in_ci() if data else is_live(sys.stdout)))


def exit_code(subject: Subject, fail_on: str) -> int:
    codes = {VERDICT_PASS: 0, VERDICT_WARN: int(fail_on == "warn"), VERDICT_FAIL: 1}
    return codes.get(subject.verdict, 2)


async def deliver(backend: Backend, subject: Subject, args: argparse.Namespace) -> None:
    rows: dict[str, list[RowResult]] = {}
    if args.json or args.junit:
        rows = {run.id: [row async for row in rows_of(backend, run.id)] for run in runs_of(subject)}
    examples = await find_examples(backend, subject)
    personal = shows_personal(args, data=args.json)
    if not args.json:
        with despite_closed_pipe(sys.stdout):
            if personal:
                print_result(subject, examples)
            else:
                misses = [public_row(row) for row in examples.misses]
                print_result(public_subject(subject), Examples(misses, examples.failures))

    late = [report for report in await _reports(backend, subject) if report not in subject.reports]
    subject.reports.extend(late)
    _write_files(args, subject, rows, examples)
    if args.html:
        from evals_server.reporters.html import render_html

        page = render_html(subject, await questions_of(backend, subject))
        with writing(args.html) as file:
            file.write(page)
    with despite_closed_pipe(sys.stdout):
        if args.json:
            for run in runs_of(subject):
                run.results.extend(rows[run.id])
            print_json(subject if personal else public_subject(subject))
        else:
            print_facts([report_fact(report, subject.id) for report in late])
            print_next_steps(subject, args.server)


async def find_examples(backend: Backend, subject: Subject) -> Examples:
    """Read just enough of a result's rows to explain it."""
    failures = {
        run.id: why for run in runs_of(subject) if run.errors and (why := await _failure(backend, run))
    }
    return Examples(await _misses(backend, subject) if needs_misses(subject) else [], failures)


async def _failure(backend: Backend, run: Run) -> str:
    async for result in rows_of(backend, run.id):
        if result.error and not result.personal:
            return result.error
    return ""


async def _misses(backend: Backend, subject: Subject) -> list[RowResult]:
    misses: dict[str, RowResult] = {}
    async for result in rows_of(backend, runs_of(subject)[0].id):
        if shortfalls(result, subject.comparison):
            misses.setdefault(result.row_id, result)
        searched = subject.verdict == VERDICT_PASS and result.position >= _ROWS_SEARCHED_ON_A_PASS
        if searched or len(misses) == LISTED_MISSES:
            break
    return list(misses.values())


async def _reports(backend: Backend, subject: Subject) -> list[Report]:
    if backend.services is None or not backend.services.reporters:
        return []
    from evals_server.jobs.reporting import reports_of

    return await reports_of(backend.services, subject.id)


def _write_files(
    args: argparse.Namespace,
    subject: Subject,
    rows: Mapping[str, Sequence[RowResult]],
    examples: Examples,
) -> None:
    if args.junit:
        from evals_server.reporters.junit import render_junit

        with writing(args.junit) as file:
            file.write(render_junit(subject, rows, fail_on_warn=getattr(args, "fail_on", "") == "warn"))
    if args.markdown:
        from evals_server.reporters.markdown import render_markdown

        with writing(args.markdown) as file:
            file.write(render_markdown(subject, examples))


@contextmanager
def writing(path: Path, encoding: str = "utf-8", mode: Literal["w", "x"] = "w") -> Iterator[TextIO]:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open(mode, encoding=encoding, newline="") as file:
            yield file
    except OSError as error:
        raise InvalidInput(f"{path} cannot be written: {error.strerror}. Name another file.") from None


def _writable(text: str) -> Path:
    """Refuse a bad path now, and not after every row has been asked and paid for."""
    path = Path(text)
    existing = next(part for part in (path, *path.absolute().parents) if os.access(part, os.F_OK))
    if existing.is_dir() == (existing == path) or not os.access(existing, os.W_OK):
        raise argparse.ArgumentTypeError(f"{text!r} is not a file that can be written")
    return path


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
