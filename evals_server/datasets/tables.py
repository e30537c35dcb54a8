"""Reads CSV and TSV as spreadsheets save them."""

import csv
import re
from collections import Counter, deque
from collections.abc import Callable, Iterator
from itertools import chain

from evals_server.core import limits
from evals_server.core.errors import InvalidInput
from evals_server.datasets.json_records import TOO_LONG

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 20
"""Lines."""
_LINE = re.compile(r"[^\n]*\n|[^\n]+")

_Lines = Iterator[str]


class BracketedCell(str):
    """A cell that may spell a list or a mapping. Only its column can tell whether it does."""

    __slots__ = ()


def table_records(
    text: str, name: str, delimiter: str, is_column: Callable[[str], bool]
) -> Iterator[tuple[int, dict[str, object]]]:
    """Yield each row with its line, keyed in lower case. `is_column` tells a lone header from a title."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.ROW_BYTES))
    skipped, delimiter, lines = _from_header(_lines(text, name), name, delimiter, is_column)
    quote = None if delimiter == "\t" and _is_unquoted(text, name) else '"'
    reader = csv.reader(lines, delimiter=delimiter, quotechar=quote, skipinitialspace=True, strict=True)
    line, header, after_gap = skipped + 1, None, False
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            if header is None:
                header = _header(cells, f"{name}:{line}")
            elif not any(cells):
                after_gap = True
            # Files that were joined end to end repeat their header.
            elif not cells[0].lower().endswith(header[0]) or _names(cells) != header:
                yield line, _record(header, cells, after_gap, name, line)
                after_gap = False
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
    """Passes over titles, which fill one cell at most. Returns their number, the delimiter and the rest."""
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
        if skipped == _HEADER_WITHIN:
            break
    else:
        if not titled:
            return 0, default, lines
    raise InvalidInput(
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
