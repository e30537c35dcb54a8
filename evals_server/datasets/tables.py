"""Reads tables as spreadsheets and pandas save them: CSV and TSV, and the rows of a workbook's sheet."""

import csv
import json
import re
import warnings
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain

from evals_server.core import limits
from evals_server.core.errors import InvalidInput
from evals_server.datasets.json_records import TOO_LONG, WrittenNumber

_DELIMITERS = ",;\t|"
HEADER_WITHIN = 20
"""Lines."""
_LINE = re.compile(r"[^\n]*\n|[^\n]+")

_PYTHON_TOKEN = re.compile(
    r"""(?P<value>'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|-?\d[\d.]*+(?:e[-+]?\d+)?|True|False|None)"""
    r"|(?P<null>nan|<NA>)|(?P<open>[\[{(]|(?:array|list|np\.\w{1,12})\()|(?P<close>[\]})])"
    r"|(?P<skip>\s+|,\s*+dtype=[^()]{1,20}(?=\)))|(?P<mark>[,:])|(?P<cut>\.\.\.)|(?P<other>.)",
    re.DOTALL,
)

_Lines = Iterator[str]
Grid = Iterator[tuple[int, list[str]]]
"""Each row's line, and the text of its cells."""


class BracketedCell(str):
    """A cell that may spell a list or a mapping. Only its column can tell whether it does."""

    __slots__ = ()

    def parse(self) -> object:
        """Read it as JSON, or as Python and NumPy print their values. Raises ValueError."""
        with suppress(ValueError, RecursionError):
            return json.loads(self, parse_float=WrittenNumber)
        from ast import literal_eval

        source, after_value = [], False
        for token in _PYTHON_TOKEN.finditer(self):
            kind = token.lastgroup
            if kind == "cut":
                raise ValueError("was cut short with ... when it was saved. Save the table as JSON Lines.")
            if kind == "other":
                break
            if kind != "skip":
                # NumPy puts no commas between items, and Python would join such texts into one.
                comma = "," if after_value and kind in ("value", "null", "open") else ""
                source.append(
                    comma + ("None" if kind == "null" else token[0][-1] if kind == "open" else token[0])
                )
                after_value = kind in ("value", "null", "close")
        else:
            faults = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)
            with suppress(*faults), warnings.catch_warnings(action="ignore"):
                return json.loads(json.dumps(literal_eval("".join(source))))
        raise ValueError('looks like a list or mapping but is not valid JSON. Write it as in ["a", "b"].')


def table_records(
    text: str, name: str, delimiter: str, is_column: Callable[[str], bool], *, lower: bool = True
) -> Iterator[tuple[int, dict[str, object]]]:
    """Yield each row of a CSV or TSV file with its line, as `grid_records` does."""
    return grid_records(_csv_rows(text, name, delimiter, is_column), name, is_column, lower=lower)


def grid_records(
    rows: Grid, name: str, is_column: Callable[[str], bool], *, lower: bool = True
) -> Iterator[tuple[int, dict[str, object]]]:
    """Yield each row under its header, which `lower` puts in lower case. Titles above it are passed over.

    A title fills one cell at most, and `is_column` tells it from the header of a single column.
    """
    header: list[str] = []
    keys, titles, after_gap = header, 0, False
    for line, cells in rows:
        cells = [cell.strip() for cell in cells]
        if not any(cells):
            after_gap = bool(header)
        elif not header:
            filled = list(filter(None, cells))
            if len(filled) > 1 or is_column(filled[0]):
                header = _header(cells, f"{name}:{line}")
                keys = header if lower else cells[: len(header)]
            elif (titles := titles + 1) > HEADER_WITHIN:
                break
        # Files that were joined end to end repeat their header.
        elif not cells[0].lower().endswith(header[0]) or _names(cells) != header:
            yield line, _record(keys, cells, after_gap, name, line)
            after_gap = False
    if titles and not header:
        raise _no_header(name)


def _csv_rows(text: str, name: str, delimiter: str, is_column: Callable[[str], bool]) -> Grid:
    csv.field_size_limit(max(csv.field_size_limit(), limits.ROW_BYTES))
    skipped, delimiter, lines = _from_header(_lines(text, name), name, delimiter, is_column)
    quote = None if delimiter == "\t" and _is_unquoted(text, name) else '"'
    reader = csv.reader(lines, delimiter=delimiter, quotechar=quote, skipinitialspace=True, strict=True)
    line = skipped + 1
    try:
        for cells in reader:
            yield line, cells
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        cause = (
            TOO_LONG
            if "field limit" in str(error)
            else 'a cell that opens with a quote must end with one. Write a quote inside it twice: "".'
        )
        raise InvalidInput(f"{name}:{line}: {cause}") from None


def _is_unquoted(text: str, name: str) -> bool:
    """Tell whether a script wrote this TSV with no quoting: equal tabs, and quotes that do not pair up."""
    if '"' not in text or len({line.count("\t") for line in _lines(text, name) if line.strip()}) > 1:
        return False
    try:
        deque(csv.reader(_lines(text, name), delimiter="\t", skipinitialspace=True, strict=True), maxlen=0)
    except csv.Error:
        return True
    return False


def _lines(text: str, name: str) -> _Lines:
    for number, match in enumerate(_LINE.finditer(text), 1):
        if match.end() - match.start() > limits.ROW_BYTES:
            raise InvalidInput(f"{name}:{number}: {TOO_LONG}")
        if number > limits.TABLE_LINES:
            raise InvalidInput(f"{name}: has more than {limits.TABLE_LINES:,} lines. Split it.")
        yield match[0]


def _from_header(
    lines: _Lines, name: str, default: str, is_column: Callable[[str], bool]
) -> tuple[int, str, _Lines]:
    """Find the header and its delimiter. Return the number of lines above it, and the lines from it on."""
    titled = False
    for skipped, line in enumerate(lines):
        # The header is the one line without prose, whose punctuation would mislead the sniffer.
        sample = line[:1000].rstrip("\n")
        try:
            delimiter = csv.Sniffer().sniff(sample, _DELIMITERS).delimiter
        except csv.Error:
            delimiter = default
        filled = [cell for cell in next(csv.reader([sample], delimiter=delimiter), []) if cell.strip()]
        if len(filled) > 1 or any(map(is_column, filled)):
            return skipped, delimiter, chain([line], lines)
        titled = titled or bool(filled)
        if skipped == HEADER_WITHIN:
            break
    else:
        if not titled:
            return 0, default, lines
    raise _no_header(name)


def _no_header(name: str) -> InvalidInput:
    return InvalidInput(
        f"{name}:1: there is no header. Add a first line that names the columns: input,expected"
    )


def _names(cells: list[str]) -> list[str]:
    """Return a header's names, without the empty columns that a spreadsheet saves at the end."""
    width = max((place for place, cell in enumerate(cells, 1) if cell), default=0)
    return [cell.lower().lstrip("\ufeff") for cell in cells[:width]]


def _header(cells: list[str], where: str) -> list[str]:
    header = _names(cells)
    if len(header) > limits.ROW_FIELDS:
        raise InvalidInput(f"{where}: has more than the limit of {limits.ROW_FIELDS} columns. Remove some.")
    for column, times in Counter(header).items():
        if column and times > 1:
            raise InvalidInput(f"{where}: the header names {column!r:.60} twice. Rename one of the columns.")
    return header


def _record(header: list[str], cells: list[str], after_gap: bool, name: str, line: int) -> dict[str, object]:
    if any(cells[len(header) :]):
        raise InvalidInput(
            f"{name}:{line}: the row has {len(cells)} cells and the header {len(header)}. "
            "Put quotes around a cell that holds the delimiter, and keep one line of names above the rows."
        )
    if after_gap and len(cells) == 1 < len(header):
        raise InvalidInput(
            f"{name}:{line}: one cell below an empty line looks like a note, not a question. "
            "Remove it, or the empty line."
        )
    record: dict[str, object] = {}
    for place, (column, cell) in enumerate(zip(header, chain(cells, [""] * len(header)), strict=False)):
        if column:
            record[column] = BracketedCell(cell) if cell.startswith(("[", "{")) else cell
        # pandas and R number the rows in a first column that has no name.
        elif cell and not (place == 0 and cell.isdigit()):
            raise InvalidInput(
                f"{name}:{line}: column {place + 1} has a value but no header. Name all columns on one line."
            )
    return record
