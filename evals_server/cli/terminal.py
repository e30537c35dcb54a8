"""Prints to a terminal or a CI log, so that text from users and apps can command neither."""

from __future__ import annotations

import io
import logging
import os
import re
import sys
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Literal, TextIO

from evals_server.core.secrets import redact

if TYPE_CHECKING:
    from google.protobuf.message import Message

Style = Literal["bold", "dim", "red", "green", "yellow", "magenta"]
_CODES: dict[Style, int] = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "magenta": 35}

_COMMANDS = re.compile(
    r"(?:\x1b\[|\x9b)[0-?]*[ -/]*[@-~]"  # Colours and cursor movement.
    r"|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)"  # Titles, links and the clipboard.
    r"|[\x00-\x08\x0e-\x1f\x7f-\x84\x86-\x9f\u202a-\u202e\u2066-\u2069]"  # Controls, and text direction.
)
_SPACING = re.compile(r"[\t-\r\x85\u2028\u2029]+")
# GitHub Actions obeys "::name" at the start of a line. It and Azure Pipelines obey "##[" anywhere.
_CI_COMMANDS = re.compile(r"^\s*:(?=:)|##(?=(?:vso)?\[)")


def safe(text: str) -> str:
    """Return the text on one line, with nothing in it that a terminal or a CI runner would act on."""
    return _CI_COMMANDS.sub(r"\g<0> ", _SPACING.sub(" ", _COMMANDS.sub("", text)))


def safe_lines(text: str) -> str:
    return "\n".join(safe(line) for line in text.split("\n"))


def in_ci() -> bool:
    named = os.environ.get("CI", "").lower() not in ("", "0", "false")
    return named or any(name in os.environ for name in ("GITHUB_ACTIONS", "JENKINS_URL", "TF_BUILD"))


def is_live(stream: TextIO) -> bool:
    """Tell whether a person is watching this stream on a terminal that can redraw a line."""
    return stream.isatty() and os.environ.get("TERM") != "dumb" and not in_ci()


def paint(text: str, *styles: Style) -> str:
    """Return safe text for stdout, in colour where that is welcome."""
    text = safe(text)
    if not styles or not text or os.environ.get("NO_COLOR") or not is_live(sys.stdout):
        return text
    return f"\x1b[{';'.join(str(_CODES[style]) for style in styles)}m{text}\x1b[0m"


@contextmanager
def despite_closed_pipe(stream: TextIO) -> Iterator[None]:
    """Go on if the reader, such as `head`, has left. The job and its reports matter more than the print."""
    try:
        yield
        stream.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def say(text: str) -> None:
    """Tells the user something that is not the result, on stderr."""
    # The cursor may be waiting at the top of the progress bars, or after an echoed "^C".
    clear = "\r\x1b[J" if is_live(sys.stderr) else ""
    with despite_closed_pipe(sys.stderr):
        print(clear + safe_lines(text), file=sys.stderr)


def print_table(
    headers: Sequence[str],
    rows: Iterable[Sequence[object]],
    *,
    indent: str = "",
    styles: Mapping[str, Style] | None = None,
) -> None:
    """Print aligned columns. `styles` colours the cells that have exactly that text."""
    table = [[safe(str(cell)) for cell in row] for row in (headers, *rows)]
    widths = [max(map(_width, column)) for column in zip(*table, strict=True)]
    for number, row in enumerate(table):
        cells = []
        for cell, width in zip(row, widths, strict=True):
            style = "dim" if number == 0 else (styles or {}).get(cell)
            cells.append((paint(cell, style) if style else cell) + " " * (width - _width(cell)))
        print((indent + "  ".join(cells)).rstrip())


def print_json(value: Message | Mapping[str, object], *, one_line: bool = False) -> None:
    import json

    from evals_server.core.wire import to_json

    data = value if isinstance(value, Mapping) else to_json(value)
    # Indenting turns off the C encoder, so it is kept for people. ASCII leaves no control character raw.
    text = json.dumps(data, indent=2 if sys.stdout.isatty() and not one_line else None, allow_nan=False)
    print(text.replace("##", "#\\u0023") if in_ci() else text)


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    spacing = (char for char in text if not unicodedata.combining(char))
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in spacing)


class _SafeFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return safe_lines(redact(super().format(record)))


def prepare_streams() -> None:
    """Make the standard streams fit for any text that an app can return."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Only commands that set up no logging of their own reach this handler.
    if logging.lastResort is not None:
        logging.lastResort.setFormatter(_SafeFormatter())
