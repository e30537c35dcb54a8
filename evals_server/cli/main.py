"""The `evals` command. It imports only the command that was chosen."""

import argparse
import gc
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any, NoReturn

from evals_server import __version__
from evals_server.cli.terminal import prepare_streams, print_json, say
from evals_server.core.errors import EvalsError, InvalidInput, suggest

COMMANDS = {
    "demo": "watch a whole gate on two bundled apps, with no key and no network",
    "init": "write a suite file and starter questions",
    "import": "turn a promptfoo config into a suite file and its questions",
    "check": "validate a suite file, and try its target and its judge once",
    "run": "ask one deployment the suite's questions and score the answers",
    "gate": "compare a candidate with production, and give a verdict",
    "compare": "ask a suite's variants, such as prompts or models, and say which is best",
    "runs": "list, show, compare, export and resume stored results",
    "comment": "keep a gate's summary as one comment on a GitHub pull request",
    "promote": "ask whether a deployment may be promoted, or override a refusal",
    "review": "turn answers that users rated down into questions for the gate",
    "dataset": "work with datasets, and start one from production traces",
    "noise": "measure how much an app's answers vary, and suggest a tolerance",
    "calibrate": "measure how well scorers agree with people's labels",
    "serve": "serve the gate over gRPC and HTTP",
    "token": "create, list and revoke API tokens",
}

COULD_NOT_EVALUATE = 2
_INTERRUPTED = 130
_PIPE_CLOSED = 141
# The default, 700, makes packages that are imported on use pay for hundreds of collections.
_ALLOCATIONS_PER_COLLECTION = 50_000


class _Once(argparse.Action):
    """Stores an option's value. Left to argparse, a second one would silently replace the first."""

    def __call__(
        self, parser: argparse.ArgumentParser, args: argparse.Namespace, value: object, _: object = None
    ) -> None:
        given = vars(args).setdefault("options_given", set())
        # A wrapper script may well set a number, such as --rounds, that its caller overrides.
        if self.option_strings and self.dest in given and not isinstance(value, int):
            parser.error(
                f"{self.option_strings[0]} is given twice, and takes one value. Run the command once for each"
            )
        given.add(self.dest)
        setattr(args, self.dest, value)


class Parser(argparse.ArgumentParser):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.register("action", None, _Once)

    def error(self, message: str) -> NoReturn:
        if message.endswith("required: ACTION"):
            raise InvalidInput(f"{self.prog} needs an action.\n\n{self.format_help().rstrip()}")
        if message.startswith("unrecognized arguments: http"):
            # Not quoted, since it may hold a password.
            message = "an address needs its option before it, such as --candidate or --url"
        raise InvalidInput(f"{self.prog}: {message}. See `{self.prog} --help`.")


@contextmanager
def importing() -> Iterator[None]:
    """Keep the garbage collector out of imports, where it would take a quarter of a small run.

    What is made inside lives as long as the process, so it is never scanned, not even at exit.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    if len(arguments) > 1 and arguments[0] == "help":
        arguments = [*arguments[1:], "--help"]
    if not arguments or arguments[0] in ("-h", "--help", "help"):
        print(_overview())
        return 0
    if arguments[0] == "--version":
        print(f"evals {__version__}")
        return 0

    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    # Looking for plugins reads every installed package's metadata, and one would be shown our settings.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    with importing():
        import asyncio
    prepare_streams()
    try:
        return asyncio.run(execute(arguments))
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        # Python flushes stdout again at exit, and would complain again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    finally:
        gc.freeze()


async def execute(arguments: Sequence[str]) -> int:
    """Runs a command on the current event loop, and returns its exit code."""
    name, *rest = arguments
    try:
        with importing():
            args = parser_of(name).parse_args(rest)
        code: int = await import_module(_module_of(name)).run(args)
        sys.stdout.flush()
        return code
    except BrokenPipeError:
        raise
    except EvalsError as error:
        refusal = error
    except Exception:
        # Left to Python, this would exit with 1, which a pipeline reads as the verdict "fail".
        import traceback

        refusal = EvalsError(f"This is a bug in evals {__version__}.\n{traceback.format_exc()}")
    _refuse(refusal, as_json="--json" in rest)
    return COULD_NOT_EVALUATE


def parser_of(name: str) -> argparse.ArgumentParser:
    if name not in COMMANDS:
        raise InvalidInput(f"There is no command {name!r}. {suggest(name, COMMANDS)}")
    summary = COMMANDS[name]
    parser = Parser(
        f"evals {name}",
        description=f"{summary[0].upper()}{summary[1:]}.",
        allow_abbrev=False,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    import_module(_module_of(name)).configure(parser)
    return parser


def _module_of(name: str) -> str:
    return f"evals_server.cli.commands.{name}"


def _refuse(error: EvalsError, *, as_json: bool) -> None:
    from evals_server.core.secrets import redact

    message = redact(str(error))
    say(f"error: {message}")
    if as_json:
        from google.rpc.code_pb2 import Code

        print_json({"code": Code.Value(error.code), "message": message, "details": []})


def _overview() -> str:
    commands = "\n".join(f"  {name:<11}{summary}" for name, summary in COMMANDS.items())
    return (
        "usage: evals COMMAND [options]\n\n"
        "Is this build of your LLM or RAG app worse than the one in production?\n\n"
        f"commands:\n{commands}\n\n"
        "New here? Try `evals demo`, then `evals init`. `evals COMMAND --help` lists a command's options.\n"
        "Exit codes: 0 pass or warn, 1 fail, 2 could not evaluate."
    )
