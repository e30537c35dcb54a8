"""Refusals that a user can act on. Each message says where, why and what to do."""

from collections.abc import Iterable
from typing import ClassVar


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


class Unavailable(EvalsError):
    """Something that we depend on did not answer; trying later may help."""

    code = "UNAVAILABLE"


class Unsupported(EvalsError):
    code = "UNIMPLEMENTED"


def suggest(name: str, valid: Iterable[str]) -> str:
    """Returns a sentence that names the nearest valid name, or else all of them."""
    from difflib import get_close_matches

    names = sorted(valid)
    if nearest := get_close_matches(name, names, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Use one of: {', '.join(names)}." if names else ""
