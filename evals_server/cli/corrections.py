"""The actions of `evals runs` that score stored answers again, correct one score, and list corrections."""

import argparse
import getpass
from pathlib import Path

from evals_api.v1.gate_pb2 import Correction, CorrectScoreRequest, ListCorrectionsRequest, RescoreRequest
from evals_server.cli import jobs
from evals_server.cli.arguments import whole_number
from evals_server.cli.backend import Backend
from evals_server.cli.outputs import deliver, exit_code, shows_personal
from evals_server.cli.terminal import print_json, print_table, safe, say
from evals_server.core.errors import InvalidInput
from evals_server.core.limits import ROUNDS
from evals_server.core.text import one_line
from evals_server.core.wire import runs_of, subject_of, to_json, verdict_word
from evals_server.reporters import wording
from evals_server.reporters.privacy import public_correction


def configure_rescore(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--suite", metavar="NAME", help="the suite to apply (default: the one that it ran with)"
    )
    parser.add_argument("--app-dir", metavar="DIR", type=Path, help="read .seagit/evals/ from this checkout")


def configure_correct(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--row", required=True, metavar="ROW_ID", help="the question")
    add("--score", required=True, type=float, metavar="VALUE", help="the right score, such as 1 or 0")
    add("--reason", required=True, metavar="TEXT", help="why the scorer was wrong")
    add("--metric", metavar="NAME", help="needed if the suite has several")
    add("--main", action="store_true", help="correct main's answer, not the candidate's")
    add("--round", metavar="N", type=whole_number(1, ROUNDS), help="needed if the row's answers differ")
    add("--actor", metavar="NAME", help="who takes responsibility (default: your user name)")


async def rescore(backend: Backend, args: argparse.Namespace) -> int:
    if args.suites is None and args.server is None:
        raise InvalidInput("Name the suite file to apply, as in `evals runs rescore latest suites.yaml`.")
    request = RescoreRequest(id=(await jobs.fetch(backend, args.id)).id, suite=args.suite)
    started = subject_of((await backend.call("Gate.Rescore", request)).result)
    result = await jobs.watch(backend, started, cancels=True)
    await deliver(backend, result, args)
    return exit_code(result, args.fail_on)


async def correct(backend: Backend, args: argparse.Namespace) -> int:
    runs = runs_of(await jobs.fetch(backend, args.id))
    if args.main and len(runs) < 2:
        raise InvalidInput(f"{args.id} has no main. Leave out --main.")
    request = CorrectScoreRequest(
        run_id=runs[args.main].id,
        row_id=args.row,
        round=args.round,
        metric=args.metric,
        value=args.score,
        actor=getpass.getuser() if args.actor is None else args.actor,
        reason=args.reason,
    )
    response = await backend.call("Gate.CorrectScore", request)
    entry: Correction = response.correction
    before, after = map(verdict_word, (entry.verdict_before, entry.verdict_after))
    outcome = f"is still {after}" if before == after else f"went from {before} to {after}"
    say(
        safe(f"Logged {entry.id}: {entry.metric} of {entry.row.id}, {_change(entry)}. The verdict {outcome}.")
    )
    await deliver(backend, subject_of(response.result), args)
    return 0


async def list_corrections(backend: Backend, args: argparse.Namespace) -> int:
    found = await read_corrections(backend, args.suite, args.instance, args.limit)
    if not shows_personal(args, data=args.json):
        found = list(map(public_correction, found))
    if args.json:
        print_json({"corrections": list(map(to_json, found))})
    elif found:
        headers = ["When (UTC)", "Who", "Run", "Row", "Metric", "Score", "Why"]
        print_table(headers, map(_line, found))
    else:
        print("No score has been corrected.")
    return 0


async def read_corrections(backend: Backend, suite: str, instance: str, limit: int) -> list[Correction]:
    """Return up to `limit` corrections, the newest first."""
    request = ListCorrectionsRequest(suite=suite, instance=instance, page_size=min(limit, jobs.PAGE_SIZE))
    found: list[Correction] = []
    async for page in backend.pages("Gate.ListCorrections", request):
        found += page.corrections
        if len(found) >= limit:
            break
    return found[:limit]


def _line(entry: Correction) -> list[object]:
    where = (entry.run_id, entry.row.id, entry.metric)
    return [wording.when(entry.created_at), entry.actor, *where, _change(entry), one_line(entry.reason, 80)]


def _change(entry: Correction) -> str:
    was = entry.answer.scores[entry.metric]
    return f"{f'{was.value:g}' if was.HasField('value') else 'none'} -> {entry.value:g}"
