import io
import zipfile
from contextlib import suppress
from datetime import date, datetime, time, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import Workbook

from evals_server.core.errors import InvalidInput
from evals_server.datasets.files import parse_dataset
from evals_server.datasets.workbooks import shown

MOMENT = datetime(2024, 3, 1, 14, 5, 9)
SHOWN = [
    (0.1 + 0.2, "General", "0.3"),
    (1e6, "General", "1000000"),
    (0.125, "0%", "13%"),
    (0.125, "0.0%", "12.5%"),
    (2.675, "0.00", "2.68"),
    (1234.5, '"$"#,##0.00', "$1,234.50"),
    (-1234.5, '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\);_("$"* "-"??_);_(@_)', "$(1,234.50)"),
    (-5, "#,##0\\ [$€-407];[Red]\\-#,##0\\ [$€-407]", "-5 €"),
    (7, "000", "007"),
    (123456789, "000-00-0000", "123-45-6789"),
    (1500000, '0.0,,"M"', "1.5M"),
    (12345, "0.00E+00", "1.23E+04"),
    (12345, "##0.0E+0", "12.3E+3"),
    (-0.001, "0.00", "0.00"),
    (MOMENT, "[$-409]mmm\\ d", "Mar 1"),
    (1.5, "# ?/?", "1 1/2"),
    (30, '0" days"', "30 days"),
    (True, "General", "TRUE"),
    (MOMENT, "yyyy-mm-dd h:mm:ss", "2024-03-01 14:05:09"),
    (MOMENT, "dd/mm/yy", "01/03/24"),
    (MOMENT, "dddd\\,\\ mmmm\\ d\\,\\ yyyy", "Friday, March 1, 2024"),
    (date(2024, 3, 1), "d-mmm", "1-Mar"),
    (time(14, 5), "h:mm AM/PM", "2:05 PM"),
    (timedelta(hours=26, minutes=3), "[h]:mm", "26:03"),
]


def workbook(*rows, change=lambda book: None):
    book, file = Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    change(book)
    book.save(file)
    return file.getvalue()


def formats_workbook():
    def set_formats(book):
        for number, (_, code, _) in enumerate(SHOWN, 2):
            book.active.cell(number, 2).number_format = code

    return workbook(["input", "expected"], *(["q", value] for value, _, _ in SHOWN), change=set_formats)


def test_numbers_and_dates_are_read_as_the_sheet_shows_them():
    rows = parse_dataset(formats_workbook(), "d.xlsx")

    assert [row.expected[0] for row in rows] == [text for _, _, text in SHOWN]


def test_a_month_that_the_sheet_names_in_another_language_is_refused():
    def in_german(book):
        book.active["B2"].number_format = "[$-407]d\\.\\ mmmm\\ yyyy"

    with pytest.raises(InvalidInput, match="cell B2 has the format"):
        parse_dataset(workbook(["input", "expected"], ["q", MOMENT], change=in_german), "d.xlsx")


def test_a_sheet_as_people_keep_it_gives_the_rows_of_a_clean_table():
    def decorate(book):
        book.active.merge_cells("C4:C5")
        book.active.merge_cells("A1:C1")
        book.create_sheet("Notes", 0)["A1"] = "Ask Ada before you change these."

    header = ["Question", "Contexts", "Area"]
    data = workbook(["Golden set"], [], header, ["a_x000D_\nb", "['c']", "tax"], ["d"], change=decorate)

    assert parse_dataset(data, "d.xlsx") == parse_dataset(
        b'input,contexts,area\n"a\nb",c,tax\nd,,tax', "d.csv"
    )


def test_one_of_several_sheets_is_chosen_by_name(load_suites):
    data = workbook(
        ["input"], ["a"], change=lambda book: [*map(book.create_sheet("Hard").append, (["input"], ["b"]))]
    )

    with pytest.raises(InvalidInput, match=r"'Sheet', 'Hard'. Name one with `dataset.sheet`"):
        parse_dataset(data, "d.xlsx")
    with pytest.raises(InvalidInput, match="Did you mean 'Hard'"):
        parse_dataset(data, "d.xlsx", sheet="hard")
    with pytest.raises(InvalidInput, match=r"only an \.xlsx file has sheets"):
        load_suites("suites: [{name: a, target: {type: recorded}, dataset: {path: d.csv, sheet: Hard}}]")
    assert [row.input for row in parse_dataset(data, "d.xlsx", sheet="Hard")] == ["b"]


@pytest.mark.parametrize(
    ("cell", "message"),
    [("=1+1", "d.xlsx:2: cell B2 is a formula with no result"), ("#N/A", "shows the error")],
)
def test_a_cell_with_no_value_to_read_is_refused(cell, message):
    with pytest.raises(InvalidInput, match=message):
        parse_dataset(workbook(["input", "expected"], ["q", cell]), "d.xlsx")


@pytest.mark.slow
def test_a_workbook_is_held_to_the_limit_after_unpacking():
    data = workbook(["input"], *[["x" * 30_000]] * 20)
    padded = io.BytesIO(workbook(["input"], ["q"]))
    with zipfile.ZipFile(padded, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("padding.xml", " " * 300_000)

    for large in (data, padded.getvalue()):
        with pytest.raises(InvalidInput, match="unpacks to more than the limit of 200 KB"):
            parse_dataset(large, "d.xlsx", largest=200 * 1024)
    with pytest.raises(InvalidInput, match="is not an Excel workbook"):
        parse_dataset(data[:-40], "d.xlsx")


@given(
    st.floats(allow_nan=False, allow_infinity=False) | st.datetimes() | st.times(),
    st.lists(st.sampled_from([*'0#?.,%/;"\\ ymdhs[]@', "E+0", "AM/PM", "[h]"]), max_size=6).map("".join),
)
def test_any_format_is_shown_or_refused(value, code):
    with suppress(ValueError):
        assert isinstance(shown(value, code), str)


@pytest.mark.slow
def test_parquet_keeps_nested_values_and_the_limit_after_unpacking():
    import pyarrow
    from pyarrow import parquet

    def saved(records):
        file = io.BytesIO()
        parquet.write_table(pyarrow.Table.from_pylist(records), file)
        return file.getvalue()

    checks = [{"type": "contains", "value": "a", "threshold": None}, {"type": "latency", "threshold": 5}]
    (row,) = parse_dataset(
        saved([{"input": "q", "expected": date(2024, 3, 1), "assert": checks}]), "d.parquet"
    )

    assert (row.expected, len(row.assertions)) == (("2024-03-01",), 2)
    with pytest.raises(InvalidInput, match="unpacks to more than"):
        parse_dataset(saved([{"input": "x" * 10_000}] * 100), "d.parquet", largest=200 * 1024)
    with pytest.raises(InvalidInput, match="is not a Parquet file"):
        parse_dataset(b"PAR1", "d.parquet")


@pytest.mark.slow
def test_a_text_that_parquet_repeats_within_one_row_is_measured_before_it_is_unpacked():
    import pyarrow as arrow
    from pyarrow import parquet

    repeated = arrow.DictionaryArray.from_arrays([0] * 2_000, ["x" * 100_000])
    table = arrow.table({"input": ["q"], "contexts": arrow.ListArray.from_arrays([0, 2_000], repeated)})
    parquet.write_table(table, file := io.BytesIO(), store_schema=False)

    with pytest.raises(InvalidInput, match="unpacks to more than"):
        parse_dataset(file.getvalue(), "d.parquet", largest=2**20)
    assert arrow.default_memory_pool().max_memory() < 100 * 2**20
