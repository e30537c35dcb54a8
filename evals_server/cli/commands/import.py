"""`evals import`: a suite file and its questions, made from a promptfoo config."""

import argparse
import os
import shlex
from pathlib import Path

from evals_server.cli.outputs import writing
from evals_server.cli.result import print_heading, print_labelled, print_suggestions
from evals_server.cli.terminal import print_json, safe
from evals_server.config.promptfoo.importer import SUITE_FILE, import_promptfoo
from evals_server.core.errors import InvalidInput
from evals_server.core.text import count, well_formed


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "exit codes: 0 all was carried over, 1 some of it was not, 2 nothing was written"
    parser.add_argument("file", type=Path, metavar="FILE", help="such as promptfooconfig.yaml")
    parser.add_argument(
        "folder", nargs="?", type=Path, default=Path(), metavar="DIR", help="where to write (default: here)"
    )
    parser.add_argument("--json", action="store_true", help="print the result, or a refusal, as JSON")


async def run(args: argparse.Namespace) -> int:
    imported = import_promptfoo(args.file)
    paths = {args.folder / name: text for name, text in imported.files.items()}
    for path in filter(os.path.lexists, paths):
        raise InvalidInput(f"{path} exists, and is never overwritten. Name another folder after the file.")
    for path, text in paths.items():
        with writing(path, mode="x") as file:
            file.write(well_formed(text))

    if args.json:
        found = {
            "rows": imported.rows,
            "variants": imported.variants,
            "lost": imported.lost,
            "notes": imported.notes,
        }
        print_json({"files": [*map(str, paths)], **found})
        return int(bool(imported.lost))
    variants = f" and {count(imported.variants, 'variant')}" if imported.variants else ""
    print(safe(f"Wrote {' and '.join(map(str, paths))}, with {count(imported.rows, 'question')}{variants}."))
    for title, findings in (("Not carried over", imported.lost), ("Notes", imported.notes)):
        if findings:
            print_heading(
                title, "a row that lost a check has the tag not_imported" if findings is imported.lost else ""
            )
        for finding in findings:
            print_labelled("-", finding, "dim")
    suites = shlex.quote(str(args.folder / SUITE_FILE))
    step = (
        (f"compare {suites}", "see which variant is best") if variants else (f"run {suites}", "run the tests")
    )
    print_suggestions([(f"check {suites}", "try the target once"), step])
    return int(bool(imported.lost))
