"""Refusals that a user can act on. Each message says where, why and what to do."""

from collections.abc import Iterable
from typing import ClassVar

OVERDUE = (
    "It did not finish within the suite's deadline. Raise `deadline` or `concurrency`, or ask fewer rows."
)


class EvalsError(Exception):
    """A failure that is shown as its message, never as a traceback."""

    code: ClassVar[str] = "INTERNAL"
    """The name of its gRPC status code."""


class InvalidInput(EvalsError):
    code = "INVALID_ARGUMENT"


class InvalidAppFile(InvalidInput):
    """An app's own file is at fault, so its gate fails rather than errs."""


class NotFound(EvalsError):
    code = "NOT_FOUND"


class Unauthenticated(EvalsError):
    code = "UNAUTHENTICATED"


class PermissionDenied(EvalsError):
    code = "PERMISSION_DENIED"


class FailedPrecondition(EvalsError):
    code = "FAILED_PRECONDITION"


class OutOfRange(EvalsError):
    code = "OUT_OF_RANGE"


class Exhausted(EvalsError):
    code = "RESOURCE_EXHAUSTED"


class TooLarge(Exhausted):
    """The request is too large. Unlike a full queue, trying again will not help, so its status is 413."""


class Unavailable(EvalsError):
    """Something that we depend on did not answer; trying later may help."""

    code = "UNAVAILABLE"


class Unsupported(EvalsError):
    code = "UNIMPLEMENTED"


def first_error(error: BaseException) -> BaseException:
    """Return the error itself, or the first one inside the groups that tasks have wrapped it in."""
    return first_error(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def suggest(name: str, valid: Iterable[str]) -> str:
    """Return a sentence that names the nearest valid name, or else all of them."""
    from difflib import get_close_matches

    names = sorted(valid)
    if nearest := get_close_matches(name, names, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Use one of: {', '.join(names)}." if names else ""


def install_command(extra: str) -> str:
    """Return the command that adds an extra to this installation, from the place that it came from.

    The bare name would not do, since on PyPI it is not this project's.
    """
    import json
    import shlex
    from importlib import metadata

    try:
        origin = json.loads(metadata.distribution("evals-server").read_text("direct_url.json") or "{}")
    except metadata.PackageNotFoundError:
        origin = {}
    if "url" not in origin:
        return f"pip install '.[{extra}]', in a clone of this project"
    url, vcs = origin["url"], origin.get("vcs_info")
    source = f"{vcs['vcs']}+{url}@{vcs['commit_id']}" if vcs else url
    if origin.get("dir_info", {}).get("editable"):
        return f"pip install -e {shlex.quote(f'{url}[{extra}]')}"
    return f"pip install {shlex.quote(f'evals-server[{extra}] @ {source}')}"
