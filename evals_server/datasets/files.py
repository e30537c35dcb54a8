"""Turns a dataset file of any format into validated rows, each with an id of its own.

A labels file is a dataset whose rows also hold a recorded answer and a person's mark for it.
"""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath

from evals_server.core import limits
from evals_server.core.errors import InvalidInput, suggest
from evals_server.core.rows import Row, Source
from evals_server.datasets.columns import suggest_columns
from evals_server.datasets.decoding import check_size, decode
from evals_server.datasets.fields import Ambiguous, fraction, meaning_of
from evals_server.datasets.json_records import json_records
from evals_server.datasets.rows import row_fields
from evals_server.datasets.shapes import reshape, squad_questions
from evals_server.datasets.tables import table_records
from evals_server.datasets.yaml_tree import yaml_records

LINE_ENDINGS = (".jsonl", ".ndjson")
ENDINGS = (*LINE_ENDINGS, ".json", ".csv", ".tsv", ".yaml", ".yml", ".xlsx", ".parquet")

_PROBLEMS_SHOWN = 20
_LABEL_WORDS = {
    **dict.fromkeys(("yes", "y", "true", "pass", "correct", "right", "good"), 1.0),
    **dict.fromkeys(("no", "n", "false", "fail", "incorrect", "wrong", "bad"), 0.0),
}


def ending_of(name: str) -> str:
    """Return the ending that gives a file's format. Raises ValueError for a format that is not read."""
    ending = PurePosixPath(name).suffix.lower()
    if ending not in ENDINGS:
        advice = (
            ' In Excel, save it as .xlsx or as "CSV UTF-8".' if ending.startswith((".xls", ".ods")) else ""
        )
        raise ValueError(f"a dataset's name must end in one of {', '.join(ENDINGS)}.{advice}")
    return ending


def read_records(
    data: bytes,
    name: str,
    headers: Collection[str] | None = (),
    largest: int = limits.DATASET_BYTES,
    *,
    sheet: str = "",
) -> Iterator[tuple[int, dict[str, object]]]:
    """Yield each record with its line. The ending of `name` gives the format. Raises InvalidInput.

    `headers` are columns that the caller knows of, beyond the usual names of the question. With None, a
    table's first line is its header, and keeps its letter case.
    """
    try:
        ending = ending_of(name)
    except ValueError as error:
        raise InvalidInput(f"{name}: {error}") from None
    known = {
        form for header in headers or () for form in (header.lower(), re.split(r"[.[]", header.lower())[0])
    }

    def is_column(cell: str) -> bool:
        return headers is None or meaning_of(cell) == "input" or cell.strip().lower() in known

    check_size(data, name, largest)
    if ending == ".parquet":
        from evals_server.datasets.parquet import parquet_records

        return parquet_records(data, name, largest)
    if ending == ".xlsx":
        from evals_server.datasets.workbooks import workbook_records

        return workbook_records(data, name, sheet, is_column, largest, lower=headers is not None)
    text = decode(data, name, largest)
    if ending in (".yaml", ".yml"):
        return yaml_records(text, name)
    if ending in (".csv", ".tsv"):
        return table_records(
            text, name, "," if ending == ".csv" else "\t", is_column, lower=headers is not None
        )
    records = json_records(text, name, lines=ending in LINE_ENDINGS)
    return ((line, row) for line, record in records for row in squad_questions(record) or (record,))


def parse_dataset(
    data: bytes,
    name: str,
    *,
    columns: Mapping[str, str] | None = None,
    sheet: str = "",
    source: Source = "shared",
    personal: bool = False,
    most: int = limits.DATASET_ROWS,
    largest: int = limits.DATASET_BYTES,
    may_be_empty: bool = False,
    check: Callable[[Row], None] | None = None,
) -> list[Row]:
    """Read a file's rows, in the format of its ending. Raises InvalidInput, naming each line at fault."""
    records = read_records(data, name, (columns or {}).values(), largest, sheet=sheet)
    rows = build_rows(
        records, name, columns=columns, source=source, personal=personal, most=most, check=check
    )
    if not rows and not may_be_empty:
        raise InvalidInput(f"{name}: has no rows. Add at least one question.")
    return rows


def build_rows(
    records: Iterable[tuple[int, Mapping[str, object]]],
    name: str,
    *,
    columns: Mapping[str, str] | None = None,
    source: Source = "shared",
    personal: bool = False,
    most: int = limits.DATASET_ROWS,
    check: Callable[[Row], None] | None = None,
) -> list[Row]:
    """Validate records, each given with its line, as rows. `check` refuses a row by raising ValueError."""
    mapping = tuple((columns or {}).items())
    rows: list[Row] = []
    first_seen: dict[str, int] = {}
    copies: Counter[str] = Counter()
    problems: dict[str, list[int]] = {}
    advice: dict[str, str] = {}
    seen: set[str] = set()
    unreadable, faults = [], 0
    try:
        for line, record in records:
            if len(rows) == most:
                raise InvalidInput(f"{name}:{line}: has more than the limit of {most:,} rows. Remove some.")
            try:
                plain = reshape(record, mapping)
                if mapping:
                    seen.update(record, plain)
                fields, given = row_fields(plain, mapping, source, personal)
                stem = fields["id"]
                if given and stem in first_seen:
                    raise ValueError(
                        f"id {stem!r} is already used on line {first_seen[stem]}. Give each row its own id."
                    )
                while fields["id"] in first_seen:
                    copies[stem] += 1
                    fields["id"] = f"{stem}-{copies[stem] + 1}"
                first_seen[fields["id"]] = line
                rows.append(row := Row(**fields))
                if check:
                    check(row)
            except ValueError as error:
                if isinstance(error, Ambiguous) and str(error) not in advice:
                    advice[str(error)] = suggest_columns(record, mapping)
                problems.setdefault(f"{error}{advice.get(str(error), '')}", []).append(line)
                if (faults := faults + 1) == _PROBLEMS_SHOWN:
                    raise InvalidInput(f"{name}: was not read past line {line}.") from None
    except InvalidInput as error:
        unreadable.append(str(error))
    if problems or unreadable:
        raise InvalidInput("\n".join([*(_describe(name, *item) for item in problems.items()), *unreadable]))
    if columns and rows:
        require_columns(columns.values(), seen, name)
    return rows


def require_columns(wanted: Iterable[str], seen: Collection[str], name: str) -> None:
    """Refuse a mapped column that no row has, since a misspelt one could leave every row unscored."""
    present = {column.strip().lower() for column in seen}
    for column in wanted:
        if column.strip().lower() not in present:
            nearest = suggest(column, sorted(other[:60] for other in present)[:50])
            raise InvalidInput(f"{name}: has no column {column!r}. {nearest}")


def _describe(name: str, cause: str, lines: list[int]) -> str:
    others = f" (Also on {len(lines) - 1} more, from line {lines[1]}.)" if len(lines) > 1 else ""
    return f"{name}:{lines[0]}: {cause}{others}"


@dataclass(frozen=True, slots=True)
class Labelled:
    line: int
    row: Row
    marks: Mapping[str, float]
    """From 0 to 1, by column. A blank one is left out."""


def parse_labels(
    data: bytes, name: str, *, marks: Sequence[str], columns: Mapping[str, str]
) -> list[Labelled]:
    """Read a labels file. `marks` are the columns that hold labels or stored verdicts, in any case."""
    wanted = {_fold(column): column for column in marks}
    found: list[tuple[int, dict[str, float]]] = []
    seen: set[str] = set()

    def questions() -> Iterator[tuple[int, dict[str, object]]]:
        for line, record in read_records(data, name, [*marks, *columns.values()]):
            seen.update(record)
            own, rest = {}, {}
            for key, value in record.items():
                if (column := wanted.get(_fold(key))) is not None:
                    if (mark := _mark(value, f"{name}:{line}: {column}")) is not None:
                        own[column] = mark
                # Several answers to one question often share its id, so rows go by their line instead.
                elif _fold(key) != "id":
                    rest[key] = value
            found.append((line, own))
            yield line, rest

    try:
        rows = build_rows(questions(), name, columns=columns)
    except InvalidInput as error:
        hint = "\nFor a labels file, write `dataset.columns` as options: --column FIELD=NAME."
        raise InvalidInput(f"{error}{hint if 'dataset.columns' in str(error) else ''}") from None
    if not rows:
        raise InvalidInput(f"{name}: has no rows. Add answers, each with its label.")
    require_columns(marks, seen, name)
    return [Labelled(line, row, own) for row, (line, own) in zip(rows, found, strict=True)]


def _fold(name: str) -> str:
    return name.strip().lower()


def _mark(value: object, where: str) -> float | None:
    if value is None or not (text := _fold(str(value))):
        return None
    if text in _LABEL_WORDS:
        return _LABEL_WORDS[text]
    with suppress(ValueError):
        return fraction(text, "label")
    raise InvalidInput(
        f"{where} is {value!r:.60}. Write yes or no, true or false, pass or fail, or a number from 0 to 1."
    )
