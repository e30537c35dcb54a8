"""Ids that we make, checks on the names that callers send, and the comparison of commits."""

import re
import secrets

from evals_server.core.errors import InvalidInput
from evals_server.core.limits import NAME_CHARS

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_SHORT_SHA_CHARS = 7
_SHA = re.compile(rf"[0-9a-fA-F]{{{_SHORT_SHA_CHARS},64}}")


def new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(8)}"


def is_result_id(text: str) -> bool:
    return re.fullmatch(r"(run|ev)_[0-9a-f]+", text) is not None


def check_name(field: str, value: str, *, required: bool = False, limit: int = NAME_CHARS) -> None:
    if required and not value.strip():
        raise InvalidInput(f"{field} is required.")
    if len(value) > limit:
        raise InvalidInput(f"{field} has {len(value):,} characters. The limit is {limit:,}.")
    if _CONTROL.search(value):
        raise InvalidInput(f"{field} holds a control character, such as a line break. Remove it.")


def check_repository_pattern(pattern: str) -> str:
    if not re.fullmatch(r"[\w.*-]{1,100}/[\w.*-]{1,100}|\*", pattern, re.ASCII):
        raise ValueError('write a repository as "owner/name", in which * stands for any text')
    return pattern


def is_sha(commit: str) -> bool:
    return _SHA.fullmatch(commit) is not None


def canonical(commit: str) -> str:
    return commit.lower() if is_sha(commit) else commit


def build_key(commit: str) -> str:
    """Return what the short and full names of a commit share, for an index. Confirm with `same_commit`."""
    return commit[:_SHORT_SHA_CHARS].lower() if is_sha(commit) else commit


def same_commit(one: str, other: str) -> bool:
    """Compare two commits. A short SHA matches the full one, and any other name matches only itself."""
    if is_sha(one) and is_sha(other):
        return all(a == b for a, b in zip(one.lower(), other.lower(), strict=False))
    return one == other
