"""Reads a user's file, within a limit on its size, and turns it into text."""

import json
import re
from pathlib import Path

from evals_server.core import limits
from evals_server.core.errors import InvalidInput

_FENCE = re.compile(r"\s*+```")


def locate(written: str, folder: Path) -> str:
    """Resolve a path that is written in a file in `folder`."""
    home = written.startswith("~/")
    return str(Path.home() / written[2:] if home else folder / written)


def read_capped(path: Path, limit: int) -> bytes:
    """Read at most one byte more than `limit`, which is enough for `decode` to refuse the file."""
    try:
        with path.open("rb") as file:
            return file.read(limit + 1)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InvalidInput(f"{path}: cannot be read: {cause}. Check the path.") from None


def size_text(size: int) -> str:
    return f"{size // limits.MB} MB" if size >= limits.MB else f"{size // limits.KB} KB"


def check_size(data: bytes, name: str, limit: int) -> None:
    if len(data) > limit:
        raise InvalidInput(f"{name}: is larger than the limit of {size_text(limit)}. Make it smaller.")


def decode(data: bytes, name: str, limit: int, *, fenced: bool = False) -> str:
    """Return text whose lines end in a line feed. Code pages are refused, as a guess can change rows.

    Only prose, which `fenced` marks, may start with a Markdown fence.
    """
    check_size(data, name, limit)
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InvalidInput(
            f"{name}:{line}: the encoding is not UTF-8 or UTF-16 (byte 0x{error.object[error.start]:02x}). "
            'Save the file as UTF-8; in Excel, choose "CSV UTF-8".'
        ) from None
    if not fenced and _FENCE.match(text):
        raise InvalidInput(f"{name}:1: starts with a Markdown fence. Remove both of its ``` lines.")
    return text.replace("\r\n", "\n").replace("\r", "\n")
