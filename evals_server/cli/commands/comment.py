"""`evals comment`: keeps one comment on a pull request up to date with a gate's summary."""

import argparse
from pathlib import Path

from evals_server.cli.arguments import whole_number
from evals_server.cli.terminal import say
from evals_server.config.loading import empty_config
from evals_server.core.errors import FailedPrecondition
from evals_server.core.limits import MB
from evals_server.core.text import fingerprint
from evals_server.datasets.decoding import read_capped
from evals_server.integrations.github import GitHub

# GitHub takes 65,536 characters.
_MOST_CHARS = 60_000
_CUT = "\n\n</details>\n\nThe rest is in the job's summary.\n"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="the file that `evals gate --markdown` wrote")
    parser.add_argument("--repo", required=True, metavar="OWNER/NAME", help="the repository")
    number = whole_number(1, 10**9)
    parser.add_argument("--pull-request", required=True, type=number, metavar="N", help="its number")
    parser.add_argument("--commit", default="", help="write nothing unless this is still its head")
    parser.add_argument("--key", default="", help="tells the comments of several gates apart")


async def run(args: argparse.Namespace) -> int:
    settings = empty_config().github
    if not settings.credentials:
        raise FailedPrecondition("GITHUB_TOKEN is not set. Set it to a token that may write pull requests.")
    text = read_capped(args.file, 16 * MB).decode(errors="replace")
    if len(text) > _MOST_CHARS:
        # At the end of a line, since each line escapes its own text.
        text = text[:_MOST_CHARS].rpartition("\n")[0] + _CUT
    async with GitHub(
        settings.api_url, settings.credentials, args.repo, needs="write pull requests"
    ) as github:
        if args.commit and not (await github.head_of(args.pull_request)).startswith(args.commit.lower()):
            say("The pull request has a newer commit, so its comment is left to that commit's gate.")
        else:
            marker = f"<!-- evals {fingerprint(args.key)[:12]} -->"
            print(await github.keep_comment(args.pull_request, marker, text))
    return 0
