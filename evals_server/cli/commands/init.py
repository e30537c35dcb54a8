"""`evals init`: finds out how to ask an app, and writes a suite file and questions to start from."""

import argparse
import json
import os
import shlex
from pathlib import Path
from typing import Any

import yaml

from evals_server.cli.arguments import address
from evals_server.cli.outputs import writing
from evals_server.cli.result import print_suggestions
from evals_server.cli.terminal import safe, say
from evals_server.config.blocks import read_target
from evals_server.config.document import Document
from evals_server.config.starters import CHAT_STARTERS, RAG_STARTERS
from evals_server.core.errors import FailedPrecondition, InvalidInput
from evals_server.core.secrets import public_url, redact
from evals_server.core.text import one_line
from evals_server.demo.apps import MAIN_PORT, bundled
from evals_server.http.pool import Pool
from evals_server.targets.discovery import Discovery, NotIdentified

_SUITES = "suites.yaml"
_QUESTIONS = "questions.jsonl"

_REMARKS = {
    "request": "the JSON that your app takes",
    "answer_path": "where its reply holds the answer",
    "contexts_path": "and the passages that it retrieved",
    "session_path": "where its reply names the conversation",
}
_KEY_HINTS = """\
      # api_key_env: TARGET_API_KEY   # the variable whose value is sent as a Bearer token
      # headers: {X-Api-Key: "${TARGET_API_KEY}"}   # or send it in a header of your own
"""
_SUITE = """\
suites:
  - name: my-app
    target:                           # how to ask production
{target}\
    dataset:
      path: questions.jsonl           # or .json, .csv, .tsv, s3://...
    scorers:
      - answer_match                  # the app gives the expected answer, in any wording
      - latency_ms
      # - judge: {{rubric: "Is the answer correct and polite?"}}   # needs `judge` below
    thresholds:
      answer_match: {{min: 0.8, tolerance: 0.05}}   # never under 0.8, nor more than 0.05 under production
      latency_ms: {{max: 10000}}
      errors: {{max: 0}}
      # judge: {{min: 0.7, tolerance: 0.1}}   # a scorer without a threshold decides nothing

# judge: {{type: openai-chat, url: "https://api.openai.com/v1", model: MODEL, api_key_env: JUDGE_API_KEY}}
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder",
        nargs="?",
        type=Path,
        default=Path(),
        metavar="DIR",
        help="where to write them (default: here)",
    )
    parser.add_argument("--url", type=address, help="your app's address (default: the bundled example app)")
    parser.add_argument("--model", metavar="NAME", help="with --url: the model, graph or agent to ask")
    key = parser.add_mutually_exclusive_group()
    key.add_argument(
        "--api-key-env", metavar="NAME", help="with --url: the variable that holds the app's key"
    )
    key.add_argument(
        "--auth", metavar="YAML", help="with --url: the target's `auth`, such as '{command: [...]}'"
    )


async def run(args: argparse.Namespace) -> int:
    suites = _new_suite_path(args.folder)
    if args.url:
        target, answered = await _find_target(args.url, args.model, _key_settings(args))
        files, todo = _own_files(target), _left_to_do(target, answered)
    elif args.model or args.api_key_env or args.auth:
        raise InvalidInput("--model, --api-key-env and --auth need --url, such as http://localhost:11434/v1.")
    else:
        files = {name: bundled(name) for name in (_SUITES, _QUESTIONS)}
        todo = "For your own app: evals init DIR --url URL"
    _write(args.folder, files)
    _print_steps(shlex.quote(str(suites)), args.url)
    if todo:
        print(f"\n{todo}")
    return 0


def _new_suite_path(folder: Path) -> Path:
    if os.path.lexists(suites := folder / _SUITES):
        raise FailedPrecondition(f"{suites} already exists, and was left as it is. Name another folder.")
    return suites


def _key_settings(args: argparse.Namespace) -> dict[str, Any]:
    try:
        given = {"auth": yaml.safe_load(args.auth)} if args.auth else {}
    except yaml.YAMLError:
        raise InvalidInput("--auth is not YAML. Write it as in '{command: [get-token]}'.") from None
    given |= {"api_key_env": args.api_key_env} if args.api_key_env else {}
    document = Document("")
    read_target(document, (), {"type": "http-json", "url": args.url, **given})
    document.finish()
    return given


async def _find_target(url: str, model: str | None, given: dict[str, Any]) -> tuple[dict[str, Any], bool]:
    """Return the settings that the app answered to and True, or else the likeliest ones and False."""
    if url != public_url(url):
        raise InvalidInput(
            "--url has a query or a password, and a suite file is meant to be committed. Leave it out here, "
            "then add it to the file with any secret written as ${NAME}."
        )
    say(f"Finding out how to ask {url}")
    pool = Pool()
    try:
        found = await Discovery(url, given, model, pool, lambda line: say(f"  {line}")).find()
    except NotIdentified as why:
        say(f"The app was not identified: {why}.")
        chat = {"type": "openai-chat", "url": url, "model": model}
        plain = {
            "type": "http-json",
            "url": url,
            "request": {"question": "{{input}}"},
            "answer_path": "$.answer",
        }
        return (chat if model else plain) | given, False
    finally:
        await pool.aclose()
    say(f"Its answer: {one_line(redact(found.answer.text), 100)}\n")
    return found.settings, True


def _own_files(target: dict[str, Any]) -> dict[str, str]:
    lines = [
        f"      {key}: {value if key == 'type' else json.dumps(value)}"
        + (f"   # {_REMARKS[key]}\n" if key in _REMARKS else "\n")
        for key, value in target.items()
    ]
    hints = "" if target.keys() & {"auth", "api_key_env"} else _KEY_HINTS
    # Any model knows the chat questions' answers, but nobody can guess what an app of another kind knows.
    rows = CHAT_STARTERS if "model" in target else [row | {"expected": ""} for row in RAG_STARTERS]
    return {
        _SUITES: _SUITE.format(target="".join(lines) + hints),
        _QUESTIONS: "".join(f"{json.dumps(row)}\n" for row in rows),
    }


def _left_to_do(target: dict[str, Any], answered: bool) -> str:
    steps = [] if answered else [f"make the target in {_SUITES} fit your app"]
    if "model" not in target:
        steps.append(f"put your own questions and `expected` answers in {_QUESTIONS}")
    return f"First {', and '.join(steps)}." if steps else ""


def _write(folder: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        if os.path.lexists(path := folder / name):
            print(safe(f"Kept {path}"))
            continue
        with writing(path) as file:
            file.write(text)
        print(safe(f"Wrote {path}"))


def _print_steps(suites: str, url: str | None) -> None:
    candidate = "URL" if url else f"http://127.0.0.1:{MAIN_PORT + 1}"
    steps = [
        (f"check {suites}", "try one question"),
        (f"run {suites}", "score production"),
        (f"gate {suites} --candidate {candidate}", "compare a new build with it"),
    ]
    if not url:
        steps.insert(0, ("demo --apps", "start the example apps, in another terminal"))
    print_suggestions(steps)
