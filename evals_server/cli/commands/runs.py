"""`evals runs`: lists, shows, compares, exports, resumes, rescores and corrects stored results."""

import argparse
import csv
import json
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import nullcontext
from itertools import groupby
from pathlib import Path
from typing import TextIO

from evals_api.v1.results_pb2 import TREND_BETTER, TREND_WORSE, Evaluation, Role, Run
from evals_api.v1.rows_pb2 import RowResult
from evals_api.v1.runs_pb2 import CompareRunsRequest, CompareRunsResponse
from evals_server.cli import corrections, jobs
from evals_server.cli.arguments import add_action, whole_number
from evals_server.cli.backend import Backend, add_backend_arguments, open_backend
from evals_server.cli.jobs import PAGE_SIZE, fetch, rows_of
from evals_server.cli.outputs import (
    add_output_arguments,
    add_personal_argument,
    deliver,
    exit_code,
    shows_personal,
    writing,
)
from evals_server.cli.result import STYLES, print_change, print_facts, print_figures, print_heading
from evals_server.cli.terminal import in_ci, paint, print_json, print_table, safe
from evals_server.core.errors import FailedPrecondition, InvalidInput, Unsupported
from evals_server.core.text import count
from evals_server.core.wire import Subject, runs_of, to_json
from evals_server.reporters import wording
from evals_server.reporters.figures import breakdown_table, figure, metrics_table
from evals_server.reporters.privacy import public_comparison, public_row
from evals_server.reporters.row_wording import transcript_lines
from evals_server.reporters.wording import report_fact

_HEADINGS = {TREND_WORSE: "Lost", TREND_BETTER: "Gained"}
_MOST = 1_000_000
_MEANS_SHOWN = 3
_ID = f"an evaluation's or a run's id (default: {jobs.LATEST})"
_COLUMNS = ("role", "row_id", "round", "source", "input", "expected", "answer", "contexts", "error", "tags")
_FORMULA_STARTS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")

Rows = AsyncIterator[tuple[str, RowResult]]


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="ACTION")

    listing = add_action(actions, "list", "list gates and runs, the newest first", _list)
    show = add_action(actions, "show", "show a result again, or write it as a report", _show)
    comparing = add_action(actions, "compare", "compare two runs, or a gate's sides, by question", _compare)
    exporting = add_action(actions, "export", "write every row as CSV or JSON Lines", _export)
    resume = add_action(actions, "resume", "finish an interrupted gate or run, or follow a server's", _resume)
    report = add_action(actions, "report", "send a result to MLflow, GitHub and SeaGit again", _report)
    rescore = add_action(actions, "rescore", "score stored answers with today's suite", corrections.rescore)
    correct = add_action(actions, "correct", "put one score right, with a reason", corrections.correct)
    corrected = add_action(actions, "corrections", "list the corrected scores", corrections.list_corrections)
    add_action(
        actions, "forget-personal", "delete the results that hold production questions", _forget_personal
    )

    corrections.configure_rescore(rescore)
    corrections.configure_correct(correct)
    for action in (listing, corrected):
        action.add_argument("--suite", metavar="NAME", default="", help="only this suite's")
        action.add_argument("--instance", metavar="NAME", default="", help="only this app's")
    for action in (show, comparing, exporting, resume, report, rescore, correct):
        action.add_argument("id", nargs="?", default=jobs.LATEST, metavar="ID", help=_ID)
    comparing.add_argument("baseline", nargs="?", metavar="BASELINE_ID", help="the older one, if ID is a run")
    comparing.add_argument("--unchanged", action="store_true", help="also list questions that did not move")
    exporting.add_argument(
        "--format", choices=("csv", "jsonl"), help="the format (default: by FILE's ending, else csv)"
    )
    exporting.add_argument("--output", metavar="FILE", type=Path, help="write to this file (default: stdout)")
    for action, default, said in ((listing, 20, "20"), (corrected, 20, "20"), (comparing, _MOST, "all")):
        action.add_argument(
            "--limit",
            metavar="N",
            type=whole_number(1, _MOST),
            default=default,
            help=f"list at most N (default: {said})",
        )
    for action in actions.choices.values():
        add_backend_arguments(action, suites="optional")
    add_output_arguments(show, judges=False)
    add_output_arguments(correct, judges=False)
    add_output_arguments(resume)
    add_output_arguments(rescore)
    add_personal_argument(corrected)
    add_personal_argument(comparing)
    add_personal_argument(exporting)


async def run(args: argparse.Namespace) -> int:
    # Where an id is left out, the suite file lands in its place.
    for name, default in (("baseline", None), ("id", jobs.LATEST)):
        if args.suites is None and (given := getattr(args, name, None) or "").endswith((".yaml", ".yml")):
            args.suites = Path(given)
            setattr(args, name, default)
    if args.handler in (_report, _forget_personal) and args.server is not None:
        raise Unsupported(
            "This works on the database itself, so it has no --server. Run it where the service runs, or "
            "with the service's EVALS_DATABASE_URL."
        )
    if args.handler is _resume and args.server is None and args.suites is None:
        args.suites = await _suite_file(args)
    async with open_backend(args) as backend:
        code: int = await args.handler(backend, args)
    return code


async def _suite_file(args: argparse.Namespace) -> Path | None:
    """Find the file that the job was started from, which names its keys and its reporters."""
    from evals_server.jobs.submit import suite_file_of

    async with open_backend(args) as backend:
        assert backend.services is not None
        return await suite_file_of(backend.services, (await jobs.fetch(backend, args.id)).id)


async def _list(backend: Backend, args: argparse.Namespace) -> int:
    found = await jobs.newest(backend, args.limit, suite=args.suite, instance=args.instance)
    if args.json:
        kinds = {"evaluations": Evaluation, "runs": Run}
        print_json({key: [to_json(one) for one in found if isinstance(one, kinds[key])] for key in kinds})
    elif found:
        headers = ["Id", "Started (UTC)", "Suite", "Build", "Result", "Rows", "Means"]
        print_table(headers, map(_line, found), styles=STYLES)
    else:
        where = "" if args.server else " Results are in $EVALS_HOME, else in .evals/ where the command ran."
        print(f"Nothing was found.{where}")
    return 0


def _line(subject: Subject) -> list[object]:
    tested = runs_of(subject)[0]
    build = f"{tested.deployment.instance} {wording.short_commit(tested.deployment.commit)}".strip()
    means = [
        f"{name} {figure(summary.mean)}"
        for name, summary in sorted(tested.metrics.items())
        if summary.HasField("mean")
    ]
    started, status = wording.when(subject.created_at), wording.status_word(subject)
    return [
        subject.id,
        started,
        subject.suite,
        build or "-",
        status,
        tested.rows,
        ", ".join(means[:_MEANS_SHOWN]),
    ]


async def _show(backend: Backend, args: argparse.Namespace) -> int:
    await deliver(backend, await jobs.fetch(backend, args.id), args)
    return 0


async def _compare(backend: Backend, args: argparse.Namespace) -> int:
    runs = runs_of(await fetch(backend, args.id))
    if args.baseline:
        runs = [runs[0], runs_of(await fetch(backend, args.baseline))[0]]
    elif len(runs) < 2:
        raise InvalidInput(f"{args.id} has no main of its own. Name the older run after it.")
    request = CompareRunsRequest(
        candidate_id=runs[0].id,
        baseline_id=runs[1].id,
        include_unchanged=args.unchanged,
        page_size=min(args.limit, PAGE_SIZE),
    )
    whole = CompareRunsResponse()
    async for page in backend.pages("Runs.CompareRuns", request):
        whole.MergeFrom(page)
        if len(whole.rows) >= args.limit:
            break
    del whole.rows[args.limit :]
    whole.ClearField("next_page_token")
    if not shows_personal(args, data=args.json):
        whole = public_comparison(whole)

    if args.json:
        print_json(whole)
        return 0
    print(paint(wording.change_counts(whole.comparison), "bold"))
    print(paint(f"candidate {runs[0].id} against main {runs[1].id}", "dim"))
    print_figures(metrics_table(whole.comparison, compared=True))
    print_figures(breakdown_table(whole.comparison))
    for trend, rows in groupby(whole.rows, key=lambda row: row.trend):
        print_heading(_HEADINGS.get(trend, "Unchanged"))
        for row in rows:
            print_change(row.change, transcript_lines(row.candidate))
    return 0


async def _export(backend: Backend, args: argparse.Namespace) -> int:
    runs = runs_of(await fetch(backend, args.id))
    personal = shows_personal(args, data=True)

    async def rows() -> Rows:
        for run in runs:
            role = Role.Name(run.role).removeprefix("ROLE_").lower()
            async for result in rows_of(backend, run.id):
                yield role, result if personal else public_row(result)

    implied = args.json or (args.output is not None and args.output.suffix.lower() in (".jsonl", ".ndjson"))
    as_json = args.format == "jsonl" if args.format else implied
    # Without a byte-order mark, Excel reads UTF-8 as the local code page.
    encoding = "utf-8" if as_json else "utf-8-sig"
    with writing(args.output, encoding) if args.output else nullcontext(sys.stdout) as file:
        if as_json:
            async for role, result in rows():
                line = {"role": role} | to_json(result)
                if args.output:
                    print(json.dumps(line), file=file)
                else:
                    print_json(line, one_line=True)
        else:
            metrics = sorted({name for run in runs for name in run.metrics})
            await _write_csv(file, rows(), metrics, displayed=not args.output and (file.isatty() or in_ci()))
    return 0


async def _write_csv(file: TextIO, rows: Rows, metrics: Sequence[str], *, displayed: bool) -> None:
    def cell(value: object) -> object:
        return spreadsheet_text(safe(value) if displayed else value) if isinstance(value, str) else value

    # Quoted throughout, so that a spreadsheet that splits on semicolons cannot start a cell inside a text.
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
    scores = (name + end for name in metrics for end in ("", " reason"))
    writer.writerow(map(cell, [*_COLUMNS, *scores, "transcript"]))
    async for role, row in rows:
        tags = json.dumps(dict(row.tags), ensure_ascii=False, sort_keys=True) if row.tags else ""
        cells: list[object] = [
            role,
            row.row_id,
            row.round,
            row.source,
            row.input,
            _joined(row.expected, "\n"),
        ]
        cells += [row.answer, _joined(row.contexts, "\n\n"), row.error, tags]
        for name in metrics:
            score = row.scores.get(name)
            cells += [score.value if score.HasField("value") else "", score.reason] if score else ["", ""]
        cells.append("\n".join(f"{label}: {text}" for label, text in transcript_lines(row)))
        writer.writerow(map(cell, cells))


def _joined(texts: Sequence[str], separator: str) -> str:
    """Put several texts in one cell: as a JSON list, if they could not be told apart again otherwise."""
    joined = separator.join(texts)
    plain = not texts or (joined.split(separator) == list(texts) and not joined.startswith(("[", "{")))
    return joined if plain else json.dumps(list(texts), ensure_ascii=False)


def spreadsheet_text(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would otherwise run as a formula."""
    text = text.replace("\x00", "\ufffd")
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) or text.startswith(("\t", "\r")) else text


async def _resume(backend: Backend, args: argparse.Namespace) -> int:
    subject = await jobs.fetch(backend, args.id)
    if isinstance(subject, Run) and subject.evaluation_id:
        subject = await jobs.fetch(backend, subject.evaluation_id)
    # A server resumes its own work, which may be someone else's, so Ctrl-C only stops following it.
    if backend.services is not None:
        from evals_server.jobs.submit import resume

        await resume(backend.services, subject.id)
    result = await jobs.watch(backend, subject, cancels=backend.services is not None)
    await deliver(backend, result, args)
    return exit_code(result, args.fail_on)


async def _report(backend: Backend, args: argparse.Namespace) -> int:
    from evals_server.jobs.reporting import report_again

    assert backend.services is not None
    subject = await jobs.fetch(backend, args.id)
    if not backend.services.reporters and args.suites is None:
        raise FailedPrecondition(
            "No reporter is set up. Set MLFLOW_TRACKING_URI, SEAGIT_URL or GITHUB_TOKEN as they were when it "
            f"ran, or name the file that has the settings: evals runs report {subject.id} SUITES.yaml"
        )
    reports = await report_again(backend.services, subject.id)
    if args.json:
        print_json({"reports": [to_json(report) for report in reports]})
    else:
        print_facts([report_fact(report, subject.id) for report in reports])
    return 0 if all(report.delivered for report in reports) else 2


async def _forget_personal(backend: Backend, args: argparse.Namespace) -> int:
    from evals_server.jobs.retention import forget_personal

    assert backend.services is not None
    removed = await forget_personal(backend.services)
    if args.json:
        print_json({"removed": removed})
    else:
        print(f"Removed {count(removed, 'result')} with production questions, and all traces.")
        print("datasets/ is untouched.")
    return 0
