"""Reads the objects of a JSON Lines file or a JSON list one at a time, each with its line."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from evals_server.core import limits
from evals_server.core.errors import InvalidInput
from evals_server.datasets.decoding import size_text

TOO_LONG = f"the row is longer than the limit of {size_text(limits.ROW_BYTES)}. Shorten it."
TOO_DEEP = f"values are nested more than {limits.NESTING} deep. Flatten them."

# A byte-order mark stays in the middle when files are joined end to end.
_SPACE = re.compile(r"[\s\ufeff]*")
_PAIR = r'"\w+"\s*:\s*(?:"[^"\\]*"|\d+|null|\{[^{}]*\})\s*'
# Exports keep their list under a key, beside a few plain facts about the dataset.
_LIST_KEY = r'"(?:cases|rows|examples)"\s*:\s*(?=\[)|"(?:data|events|items|goldens|tests)"\s*:\s*(?=\[\s*\{)'
_OPEN_WRAPPER = re.compile(rf"\{{\s*(?:{_PAIR},\s*){{0,20}}(?:{_LIST_KEY})")
_CLOSE_WRAPPER = re.compile(rf"(?:,\s*{_PAIR}){{0,20}}\}}")


class WrittenNumber(float):
    """A number that remembers how it was written, so that an expected 1.10 is not sought as 1.1."""

    text: str

    def __new__(cls, text: str) -> "WrittenNumber":
        number = super().__new__(cls, text)
        number.text = text
        return number


def _unique(pairs: list[tuple[str, object]]) -> dict[str, object]:
    record = dict(pairs)
    if len(record) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key!r:.60} is repeated. Keep one.")
    return record


def _constant(name: str) -> None:
    """Read NaN, which is how pandas writes a missing value, as null."""
    if name != "NaN":
        raise ValueError(f"{name} is not JSON. Put it in quotes.")


_DECODER = json.JSONDecoder(object_pairs_hook=_unique, parse_float=WrittenNumber, parse_constant=_constant)


class _Cursor:
    def __init__(self, text: str, name: str) -> None:
        self.text, self.name = text, name
        self.position, self.line = 0, 1
        # Parsing within a window bounds the memory that one row can take before it is refused.
        self._window, self._offset = text[: 3 * limits.ROW_BYTES], 0
        self.move(0)

    def move(self, position: int) -> None:
        """Goes to the first character from `position` on that is not a space."""
        end = _SPACE.match(self.text, position).end()  # type: ignore[union-attr]
        self.line += self.text.count("\n", self.position, end)
        self.position = end

    def take(self, mark: str | re.Pattern[str]) -> bool:
        if isinstance(mark, str):
            if found := self.text.startswith(mark, self.position):
                self.move(self.position + len(mark))
            return found
        if match := mark.match(self.text, self.position):
            self.move(match.end())
        return match is not None

    def refuse(self, cause: str, lines_on: int = 0) -> InvalidInput:
        return InvalidInput(f"{self.name}:{self.line + lines_on}: {cause}")

    def record(self) -> tuple[int, dict[str, object]]:
        if self.position - self._offset > limits.ROW_BYTES:
            self._offset = self.position
            self._window = self.text[self.position : self.position + 3 * limits.ROW_BYTES]
        start = self.position - self._offset
        try:
            record, end = _DECODER.raw_decode(self._window, start)
        except json.JSONDecodeError as error:
            raise self._explain(error, start) from None
        except RecursionError:
            raise self.refuse(TOO_DEEP) from None
        except ValueError as error:
            too_long = "int_max_str_digits" in str(error)
            raise self.refuse("a number is too long. Put it in quotes." if too_long else str(error)) from None
        if end - start > limits.ROW_BYTES:
            raise self.refuse(TOO_LONG)
        if type(record) is not dict:
            raise self.refuse('a row must be a JSON object, such as {"input": "...", "expected": "..."}.')
        line = self.line
        self.move(self._offset + end)
        return line, record

    def _explain(self, error: json.JSONDecodeError, start: int) -> InvalidInput:
        reached = len(self._window) if error.msg.startswith("Unterminated") else error.pos
        if reached - start > limits.ROW_BYTES:
            return self.refuse(TOO_LONG)
        rest = self._window[error.pos : error.pos + 2]
        lines_on = self._window.count("\n", start, error.pos)
        if rest.startswith(("#", "//", "/*")):
            return self.refuse("JSON has no comments. Remove this one.", lines_on)
        if rest.startswith(("'", "“", "”")):
            return self.refuse('JSON takes only straight double quotes ("). Replace the others.', lines_on)
        if rest.startswith(("}", "]")) and self._window[start : error.pos].rstrip().endswith(","):
            return self.refuse("JSON takes no comma before a closing bracket. Remove it.", lines_on)
        place = f"line {self.line + lines_on}" if lines_on else f"character {error.pos - start + 1}"
        return self.refuse(
            f"the row is not valid JSON: {error.msg.removesuffix(' at')} at {place}. Correct it."
        )


def json_records(text: str, name: str, *, lines: bool) -> Iterator[tuple[int, dict[str, object]]]:
    """Yield each object with its line. The first character tells a list from JSON Lines."""
    cursor = _Cursor(text, name)
    start = cursor.position
    wrapped = not lines and cursor.take(_OPEN_WRAPPER)
    if not cursor.take("["):
        while cursor.position < len(text):
            first = cursor.position == start
            line, record = cursor.record()
            whole = first and not lines and cursor.position == len(text)
            yield from ((line, row) for row in (whole and _frame_rows(record)) or [record])
        return
    while not cursor.take("]"):
        yield cursor.record()
        if not cursor.take(",") and not text.startswith("]", cursor.position):
            raise cursor.refuse("a comma or the list's closing ] is missing. Add it.")
    if (wrapped and not cursor.take(_CLOSE_WRAPPER)) or cursor.position < len(text):
        raise cursor.refuse("the file does not end properly after its list of rows. Keep only the list.")


def _frame_rows(frame: dict[str, Any]) -> list[dict[str, object]]:
    """Return the rows of a table that is one object, as pandas and `Dataset.to_dict` give it, or none."""
    values = list(frame.values())
    if frame.keys() == {"schema", "data"} or frame.keys() - {"index"} == {"columns", "data"}:
        with suppress(TypeError, ValueError):
            names = frame.get("columns")
            return [dict(zip(map(str, names), row, strict=True) if names else row) for row in frame["data"]]
    elif all(isinstance(value, dict) for value in values):
        if all(map(str.isdecimal, frame)):
            return values
        if all(value.keys() == values[0].keys() for value in values) and all(map(str.isdecimal, values[0])):
            return [{name: column[index] for name, column in frame.items()} for index in values[0]]
    elif all(isinstance(value, list) and len(value) == len(values[0]) for value in values):
        asked = next(
            (frame[key] for key in ("question", "user_input", "input", "query") if key in frame), [None]
        )
        if all(isinstance(question, str) for question in asked):
            return [dict(zip(frame, row, strict=True)) for row in zip(*values, strict=True)]
    return []
