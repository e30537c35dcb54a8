"""`evals init`: a suite file and questions to start from."""

import argparse
import json
import os
import shlex
from pathlib import Path

from evals_server.cli.arguments import address
from evals_server.cli.outputs import writing
from evals_server.cli.result import print_suggestions
from evals_server.cli.terminal import safe
from evals_server.config.starters import CHAT_STARTERS, RAG_STARTERS
from evals_server.core.errors import FailedPrecondition, InvalidInput
from evals_server.core.secrets import public_url
from evals_server.demo.apps import MAIN_PORT, bundled

_SUITES = "suites.yaml"
_QUESTIONS = "questions.jsonl"

_CHAT_TARGET = """\
      type: openai-chat
      url: {url}
      model: {model}
      # system: You are a helpful assistant.
"""
_JSON_TARGET = """\
      type: http-json
      url: {url}
      request: '{{"question": "{{{{input}}}}"}}'   # the JSON that your app takes
      answer_path: $.answer           # where its reply holds the answer
      # contexts_path: $.sources[*].text   # and the passages that it retrieved
"""
_SUITE = """\
suites:
  - name: my-app
    target:                           # how to ask production
{target}\
      # api_key_env: TARGET_API_KEY   # the variable whose value is sent as a Bearer token
      # headers: {{X-Api-Key: "${{TARGET_API_KEY}}"}}   # or send it in a header of your own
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
    parser.add_argument("--model", metavar="NAME", help="with --url: it is an OpenAI-compatible chat API")


async def run(args: argparse.Namespace) -> int:
    files = _own_files(args.url, args.model) if args.url else _example_files(args.model)
    _write(args.folder, files)
    _print_steps(shlex.quote(str(args.folder / _SUITES)), args)
    return 0


def _write(folder: Path, files: dict[str, str]) -> None:
    if os.path.lexists(suites := folder / _SUITES):
        raise FailedPrecondition(f"{suites} already exists, and was left as it is. Name another folder.")
    for name, text in files.items():
        if os.path.lexists(path := folder / name):
            print(safe(f"Kept {path}"))
            continue
        with writing(path) as file:
            file.write(text)
        print(safe(f"Wrote {path}"))


def _example_files(model: str | None) -> dict[str, str]:
    if model:
        raise InvalidInput("--model needs --url, the base of the API, such as http://localhost:11434/v1.")
    return {name: bundled(name) for name in (_SUITES, _QUESTIONS)}


def _own_files(url: str, model: str | None) -> dict[str, str]:
    if url != public_url(url):
        raise InvalidInput(
            "--url has a query or a password, and a suite file is meant to be committed. Leave it out here, "
            "then add it to the file with any secret written as ${NAME}."
        )
    target = (_CHAT_TARGET if model else _JSON_TARGET).format(url=json.dumps(url), model=json.dumps(model))
    rows = CHAT_STARTERS if model else [row | {"expected": ""} for row in RAG_STARTERS]
    return {
        _SUITES: _SUITE.format(target=target),
        _QUESTIONS: "".join(f"{json.dumps(row)}\n" for row in rows),
    }


def _print_steps(suites: str, args: argparse.Namespace) -> None:
    candidate = "URL" if args.url else f"http://127.0.0.1:{MAIN_PORT + 1}"
    steps = [
        (f"check {suites}", "try one question"),
        (f"run {suites}", "score production"),
        (f"gate {suites} --candidate {candidate}", "compare a new build with it"),
    ]
    if not args.url:
        steps.insert(0, ("demo --apps", "start the example apps, in another terminal"))
    print_suggestions(steps)
    if not args.url:
        print("\nFor your own app: evals init DIR --url URL, plus --model NAME for an OpenAI-style API.")
    elif not args.model:
        print(
            f"\nFirst match `request` and `answer_path` to your app, and fill in `expected` in {_QUESTIONS}."
        )
