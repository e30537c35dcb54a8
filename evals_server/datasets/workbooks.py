"""Reads a sheet of an Excel workbook, with each cell as the sheet shows it."""

import io
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from datetime import date, datetime, time, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal
from fractions import Fraction
from itertools import islice, repeat
from typing import Any

from evals_server.core import limits
from evals_server.core.errors import InvalidInput, suggest
from evals_server.datasets.decoding import size_text
from evals_server.datasets.json_records import TOO_LONG
from evals_server.datasets.tables import HEADER_WITHIN, Grid, grid_records

_MERGED = re.compile(rb'mergeCell ref="([A-Z]{1,3}\d{1,7}:[A-Z]{1,3}\d{1,7})"')
_FORMULA = re.compile(rb"<(\w+:)?f[ >/]")
_NEVER_CALCULATED = re.compile(rb'fullCalcOnLoad="(1|true)"')
_SECTION = re.compile(r'(?:"[^"]*"|\\.|[^;])+')
_TOKEN = re.compile(
    r'"[^"]*"|\\.|[_*].|\[[^\]]*\]|AM/PM|A/P|y+|m+|d+|h+|s+(?:\.0+)?|(?:[#?0]+ +)?[#?0]+/[#?\d]+'
    r"|\.?[#0?][#0?,.]*(?:E[+-]0+)?|General|.",
    re.IGNORECASE | re.DOTALL,
)
_MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
_DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
# Excel shows these two in the reader's own regional form, which the file does not hold.
_REGIONAL = {"mm-dd-yy": "yyyy-mm-dd", "m/d/yy h:mm": "yyyy-mm-dd hh:mm"}
_FOREIGN_NAMES = re.compile(r"\[\$-(?!\w*09\]|F[48]00|en\b|x-sys)[\w-]+\].*(mmm|ddd)", re.IGNORECASE)
"""A format that names the month or the day in a language other than English."""
_EXACT = Context(prec=700, rounding=ROUND_HALF_UP)


def workbook_records(
    data: bytes, name: str, sheet: str, is_column: Callable[[str], bool], largest: int, *, lower: bool = True
) -> Iterator[tuple[int, dict[str, object]]]:
    """Yield each row with its number. With no `sheet`, exactly one must have a column of questions."""
    try:
        with warnings.catch_warnings(action="ignore"):
            book = _Workbook(data, name, largest)
        yield from grid_records(book.rows(book.choose(sheet, is_column)), name, is_column, lower=lower)
    except InvalidInput:
        raise
    except Exception:  # A damaged workbook raises whatever its zip, XML or number parser does.
        raise InvalidInput(
            f"{name}: is not an Excel workbook, or it is damaged or has a password. "
            'Save it again as .xlsx, or as "CSV UTF-8".'
        ) from None


class _Workbook:
    def __init__(self, data: bytes, name: str, largest: int) -> None:
        self._data, self._name, self._largest = data, name, largest
        self._archive = zipfile.ZipFile(io.BytesIO(data))
        # The archive never yields more of a part than it declares.
        if sum(part.file_size for part in self._archive.infolist()) > largest:
            raise self._too_large()
        self._values = self._open(data_only=True)

    def _open(self, *, data_only: bool) -> Any:
        from openpyxl import load_workbook

        return load_workbook(io.BytesIO(self._data), read_only=True, data_only=data_only, keep_links=False)

    def _too_large(self) -> InvalidInput:
        limit = size_text(self._largest)
        return InvalidInput(f"{self._name}: unpacks to more than the limit of {limit}. Make it smaller.")

    def choose(self, wanted: str, is_column: Callable[[str], bool]) -> Any:
        sheets = {sheet.title: sheet for sheet in self._values.worksheets}
        if wanted:
            if wanted not in sheets:
                raise InvalidInput(f"{self._name}: has no sheet {wanted!r:.60}. {suggest(wanted, sheets)}")
            return sheets[wanted]
        tops = {
            title: [
                str(value)
                for row in islice(_cells(sheet), HEADER_WITHIN)
                for cell in row
                if (value := cell.value)
            ]
            for title, sheet in sheets.items()
            if sheet.sheet_state == "visible"
        }
        filled = [title for title, top in tops.items() if top]
        likely = [title for title in filled if any(map(is_column, tops[title]))] or filled or list(sheets)[:1]
        if len(likely) > 1:
            raise InvalidInput(
                f"{self._name}: has several sheets that may hold the rows: "
                f"{', '.join(f'{title!r:.40}' for title in likely[:10])}. Name one with `dataset.sheet`."
            )
        return sheets[likely[0]]

    def rows(self, sheet: Any) -> Grid:
        from openpyxl.utils.cell import range_boundaries

        # The streaming reader skips merged ranges, and does not say whether a cell is a formula.
        xml = self._archive.read(sheet._worksheet_path)
        merged: dict[int, list[tuple[int, int]]] = {}
        for area in _MERGED.findall(xml):
            column, top, _, bottom = range_boundaries(area.decode())
            merged.setdefault(top, []).append((column - 1, bottom))
        formulas = _cells(self._open(data_only=False)[sheet.title]) if _FORMULA.search(xml) else repeat(())
        stale = bool(_NEVER_CALCULATED.search(self._archive.read("xl/workbook.xml")))
        del xml

        spanning: dict[int, tuple[str, int]] = {}
        room = self._largest
        for number, (row, written) in enumerate(zip(_cells(sheet), formulas, strict=False), 1):
            for cell, source in zip(row, written, strict=False):
                # Libraries that cannot calculate leave a formula's result empty, or write 0.
                missing = cell.value is None and cell.data_type == "n"
                if source.data_type == "f" and (missing or (stale and cell.value == 0)):
                    raise self._refuse(
                        source, "is a formula with no result. Open the file in Excel, and save it."
                    )
            cells = ["" if cell.value is None else self._text(cell) for cell in row]
            if any(cells):
                spanning = {column: span for column, span in spanning.items() if span[1] >= number}
                for column, (text, _) in spanning.items():
                    cells += [""] * (column + 1 - len(cells))
                    cells[column] = text
                spanning |= {at: (cells[at], last) for at, last in merged.get(number, ()) if at < len(cells)}
            size = sum(map(len, cells))
            if size > limits.ROW_BYTES:
                raise InvalidInput(f"{self._name}:{number}: {TOO_LONG}")
            # A few bytes can stand for a long shared text, or for thousands of empty cells.
            if (room := room - size - 8 * len(cells)) < 0 or number > limits.TABLE_LINES:
                raise self._too_large()
            yield number, cells

    def _text(self, cell: Any) -> str:
        from openpyxl.utils.escape import unescape

        if cell.data_type == "e":
            raise self._refuse(cell, f"shows the error {cell.value!s:.20}. Correct it, or clear the cell.")
        if isinstance(cell.value, str):
            return str(unescape(cell.value)).replace("\r\n", "\n").replace("\r", "\n")
        try:
            return shown(cell.value, cell.number_format or "General")
        except ValueError:
            cause = f"has the format {cell.number_format!r:.60}, which is not read. Choose a plainer one."
            raise self._refuse(cell, cause) from None

    def _refuse(self, cell: Any, cause: str) -> InvalidInput:
        return InvalidInput(f"{self._name}:{cell.row}: cell {cell.coordinate} {cause}")


def _cells(sheet: Any) -> Iterator[Any]:
    # Some programs declare a smaller size than the sheet has, which would drop rows.
    sheet.reset_dimensions()
    rows: Iterator[Any] = iter(sheet.iter_rows())
    return rows


def shown(value: bool | float | date | time | timedelta, code: str) -> str:
    """Write a value in an Excel number format, in English. Raises ValueError for a rare format."""
    if isinstance(value, bool):
        return str(value).upper()
    if len(code) > 255 or re.search(r"\[[<>=]", code) or _FOREIGN_NAMES.search(code):
        raise ValueError(code)
    sections = _SECTION.findall(_REGIONAL.get(code, code)) or ["General"]
    if not isinstance(value, int | float):
        return _moment(value, _TOKEN.findall(sections[0])).strip()
    at = 1 if value < 0 and len(sections) > 1 else 2 if value == 0 and len(sections) > 2 else 0
    tokens = _TOKEN.findall(sections[at])
    # Excel keeps 15 digits, so 0.1 + 0.2 shows as 0.3.
    number = Decimal(abs(value) if isinstance(value, int) else f"{abs(value):.15g}") * 100 ** tokens.count(
        "%"
    )
    places = [place for place, token in enumerate(tokens) if re.match(r"\.?[#0?]", token)]
    parts = [f"{number:f}" if token.lower() in ("general", "@") else _literal(token) for token in tokens]
    if len(places) == 1:
        parts[places[0]] = _digits(number, tokens[places[0]])
    elif places:
        # Digits fill a mask such as 000-00-0000 from the right.
        if not all(re.fullmatch("[#0]+", tokens[place]) for place in places):
            raise ValueError(code)
        digits = _digits(number, "0")
        for place in reversed(places):
            width = len(digits) if place == places[0] else min(len(tokens[place]), len(digits))
            digits, taken = digits[: len(digits) - width], digits[len(digits) - width :]
            parts[place] = taken.rjust(tokens[place].count("0"), "0")
    text = " ".join("".join(parts).split())
    return f"-{text}" if value < 0 and at == 0 and re.search("[1-9]", text) else text


def _literal(token: str) -> str:
    if token.startswith("["):
        return token[2:-1].partition("-")[0] if token.startswith("[$") else ""
    return "" if token[0] in "_*" else token[1:] if token[0] == "\\" else token.strip('"')


def _digits(number: Decimal, pattern: str) -> str:
    if "/" in pattern:
        below = pattern.partition("/")[2]
        whole = int(number) if " " in pattern else 0
        rest = Fraction(number - whole)
        if below.isdecimal() and int(below):
            top, bottom = round(rest * int(below)), int(below)
        else:
            top, bottom = rest.limit_denominator(10 ** len(below) - 1).as_integer_ratio()
        if top in (0, bottom):
            return str(whole + top // bottom)
        return f"{whole or ''} {top}/{bottom}".strip()
    pattern, _, exponent = pattern.upper().partition("E")
    if exponent:
        power = number.adjusted() if number else 0
        # With ##0.0E+0, as engineers write, the power is a multiple of three.
        power -= power % max(1, len(pattern.partition(".")[0]))
        return f"{_digits(number.scaleb(-power), pattern)}E{power:+0{len(exponent)}d}"
    number = number.scaleb(-3 * (len(pattern) - len(pattern.rstrip(","))))
    before, _, after = pattern.rstrip(",").partition(".")
    rounded = number.quantize(Decimal(1).scaleb(-len(after)), context=_EXACT)
    left, _, right = format(rounded, ",f" if "," in before else "f").partition(".")
    left = left.lstrip("0").rjust(before.count("0"), "0")
    right = right.rstrip("0").ljust(after.count("0"), "0")
    return f"{left}.{right}" if right else left


def _moment(value: date | time | timedelta, tokens: list[str]) -> str:
    start = datetime(1899, 12, 31)
    if isinstance(value, timedelta):
        moment = start + value
    elif isinstance(value, time):
        moment = datetime.combine(start, value)
    else:
        moment = value if isinstance(value, datetime) else datetime.combine(value, time())
    codes = [token.lower() for token in tokens]
    hour = (moment.hour - 1) % 12 + 1 if {"am/pm", "a/p"} & set(codes) else moment.hour
    units = [
        (at, code.lstrip("[")[0]) for at, code in enumerate(codes) if re.match(r"[ymdhs]|\[[hms]+\]", code)
    ]
    parts = [_literal(token) for token in tokens]
    for order, (at, unit) in enumerate(units):
        code = codes[at]
        before, after = (units[near][1] if 0 <= near < len(units) else "" for near in (order - 1, order + 1))
        width = min(len(code.strip("[]").partition(".")[0]), 2)
        if code.startswith("["):
            parts[at] = (
                f"{(moment - start) // timedelta(seconds={'h': 3600, 'm': 60, 's': 1}[unit]):0{width}}"
            )
        elif unit == "y":
            parts[at] = f"{moment.year}" if len(code) > 2 else f"{moment.year % 100:02}"
        elif unit in "md" and len(code) > 2:
            word = _MONTHS[moment.month - 1] if unit == "m" else _DAYS[moment.weekday()]
            parts[at] = word[: {3: 3, 5: 1}.get(len(code))]
        else:
            # An m means minutes only beside hours or seconds.
            month = moment.minute if before == "h" or after == "s" else moment.month
            number = {"d": moment.day, "m": month, "h": hour, "s": moment.second}[unit]
            fraction = f".{moment.microsecond:06}"[: len(code) - code.find(".")] if "." in code else ""
            parts[at] = f"{number:0{width}}{fraction}"
    for at, code in enumerate(codes):
        if code in ("am/pm", "a/p"):
            parts[at] = code.upper().split("/")[moment.hour >= 12]
    return "".join(parts) if units else value.isoformat() if not isinstance(value, timedelta) else str(value)
