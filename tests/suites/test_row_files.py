import json
import random

import pytest

from evals_server.config.suite_rows import dataset_sha256
from evals_server.core import limits
from evals_server.core.errors import InvalidInput
from evals_server.datasets.files import parse_dataset, read_records
from evals_server.datasets.rows import row_to_message

RECORDS = [
    {"input": "Café, where?", "expected": "Zürich", "area": "travel"},
    {"input": 'Say "hi"\nnow', "expected": "1.10", "area": "chat"},
]
LINES = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)
CSV = 'input,expected,area\n"Café, where?",Zürich,travel\n"Say ""hi""\nnow",1.10,chat\n'
SEMICOLONS = 'input;expected;area\nCafé, where?;Zürich;travel\n"Say ""hi""\nnow";1.10;chat\n'


def parse(name, data, **options):
    return parse_dataset(data if isinstance(data, bytes) else data.encode(), name, **options)


@pytest.mark.parametrize(
    ("name", "data"),
    [
        pytest.param("d.jsonl", "\ufeff" + LINES.replace("\n", "\r\n") + "\r\n", id="mark-crlf-blank-line"),
        pytest.param("d.jsonl", LINES.encode("utf-16"), id="powershell"),
        pytest.param("d.jsonl", LINES.replace('"1.10"', "1.10"), id="number-as-written"),
        pytest.param("d.jsonl", "\n".join(json.dumps(r, sort_keys=True) for r in RECORDS), id="key-order"),
        pytest.param("d.JSON", json.dumps(RECORDS, indent=2), id="list"),
        pytest.param("d.json", LINES, id="lines-named-json"),
        pytest.param(
            "d.json", json.dumps({"name": "n", "cases": RECORDS, "case_count": 2}), id="recifs-wrapper"
        ),
        pytest.param("d.csv", CSV, id="csv"),
        pytest.param("d.csv", "\ufeff" + CSV.replace("\n", "\r\n"), id="excel-utf-8"),
        pytest.param("d.csv", CSV.replace("area", "area" + "," * 16_000), id="formatted-empty-columns"),
        pytest.param("d.jsonl", LINES.replace('"chat"', '" chat "'), id="spaces-around-a-tag"),
        pytest.param("d.csv", SEMICOLONS, id="semicolons"),
        pytest.param("d.csv", "sep=;\n" + SEMICOLONS, id="excels-hint"),
        pytest.param("d.tsv", SEMICOLONS.replace(";", "\t").encode("utf-16"), id="excel-unicode-text"),
        pytest.param("d.csv", "Golden questions,,\n,,\n" + CSV + ",,\n\n", id="title-and-empty-rows"),
        pytest.param(
            "d.csv", CSV.replace("input,expected,area", "Question, EXPECTED ,Area"), id="header-case"
        ),
        pytest.param("d.csv", CSV.replace("travel\n", "travel\ninput,expected,area\n"), id="joined-files"),
    ],
)
def test_files_as_people_save_them_give_the_same_rows(name, data):
    clean, rows = parse("d.jsonl", LINES), parse(name, data)

    assert [(row.input, row.expected) for row in rows] == [(r["input"], (r["expected"],)) for r in RECORDS]
    assert rows == clean
    assert dataset_sha256(rows) == dataset_sha256(clean) != dataset_sha256(clean[:1])


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        pytest.param("d.jsonl", "\n \n", "d.jsonl: has no rows", id="empty"),
        pytest.param("d.csv", "input,expected\n", "has no rows", id="only-a-header"),
        pytest.param("d.xlsx", "PK", "CSV UTF-8", id="workbook"),
        pytest.param("d.csv", CSV.encode("cp1252"), "d.csv:2: the encoding is not UTF-8", id="code-page"),
        pytest.param("d.jsonl", LINES + '{"input": "a", "expcted": "x"}', ":3: .*'expcted'", id="near-miss"),
        pytest.param("d.jsonl", '{"input": "a"\n' + LINES, ":1: the row is not valid JSON", id="cut-line"),
        pytest.param("d.jsonl", '{"input": "a", "input": "b"}', "'input' is repeated", id="repeated-key"),
        pytest.param("d.jsonl", '{"input": "a", "x": Infinity}', "Infinity", id="infinity"),
        pytest.param("d.jsonl", '"a"', "must be a JSON object", id="bare-text"),
        pytest.param("d.jsonl", "# note\n" + LINES, "no comments", id="comment"),
        pytest.param("d.csv", f"```csv\n{CSV}```\n", ":1: .*Markdown fence", id="pasted-from-a-chat"),
        pytest.param("d.jsonl", '{"input": ' + "1" * 5000 + "}", "number is too long", id="endless-number"),
        pytest.param("d.jsonl", "{'input': 'a'}", "double quotes", id="single-quotes"),
        pytest.param(
            "d.jsonl", '{"id": 1, "input": "a"}\n' * 2, ":2: id '1' is already used on line 1", id="id-twice"
        ),
        pytest.param("d.json", json.dumps(RECORDS)[:-1], "closing ]", id="cut-list"),
        pytest.param("d.json", json.dumps(RECORDS) * 2, "after its list", id="two-lists"),
        pytest.param("d.csv", "What?\nWhy?\n", "no header", id="one-column-without-a-header"),
        pytest.param("d.csv", "What?,a\nWhy?,b\n", "no 'input'", id="no-header"),
        pytest.param("d.csv", "input,expected\nWell, why?,b\n", ":2: the row has 3 cells", id="bare-comma"),
        pytest.param("d.csv", 'input,expected\n"Why?,b\nc,d\n', ":2: a cell that opens", id="open-quote"),
        pytest.param("d.csv", "input,Input\na,b\n", "'input' twice", id="column-twice"),
        pytest.param("d.csv", "input,,x\na,b,c\n", "column 2 has a value", id="unnamed-column"),
        pytest.param("d.csv", CSV + "\nExported today\n", ":6: .*like a note", id="footer"),
        pytest.param("d.csv", "input,expected\na,['b' c]\n", "not valid JSON", id="broken-list"),
    ],
)
def test_a_file_is_refused_with_its_line_and_cause(name, data, message):
    with pytest.raises(InvalidInput, match=message):
        parse(name, data)


def test_all_faults_are_shown_once_each():
    with pytest.raises(InvalidInput) as refusal:
        parse("d.jsonl", '{"input": ""}\n{"input": ""}\n{"input": "a", "min_score": 9}\n{')

    assert [line.split(":")[1] for line in str(refusal.value).splitlines()] == ["1", "3", "4"]


def test_identical_rows_are_numbered():
    first, *others = (row.id for row in parse("d.csv", "input\na\na\na\n"))

    assert others == [f"{first}-2", f"{first}-3"]


def test_columns_map_other_names_and_free_the_usual_ones():
    columns = {"input": "Frage", "expected": "answer"}

    (row,) = parse("d.csv", "Frage,Answer,reference\nq,a,p. 4\n", columns=columns)

    assert (row.input, row.expected, row.tags) == ("q", ("a",), {"reference": "p. 4"})


def test_cells_hold_lists_as_json_or_as_pandas_writes_them():
    table = ',input,expected,contexts,output\n0,[draft] q,"[""a"", ""b""]","[\'c\', \'d\']","[""e""]"\n'

    (row,) = parse("d.csv", table)

    assert (row.input, row.expected, row.contexts, row.output) == (
        "[draft] q",
        ("a", "b"),
        ("c", "d"),
        '["e"]',
    )


def test_arks_golden_examples_load_unchanged():
    example = {"input": "2+2?", "expectedOutput": "4", "expectedMinScore": "0.9", "difficulty": "easy"}

    (row,) = parse("examples.json", json.dumps([example | {"category": "math", "metadata": {"by": "qa"}}]))

    assert (row.expected, row.min_score) == (("4",), 0.9)
    assert row.tags == {"difficulty": "easy", "category": "math", "by": "qa"}


def test_recifs_cases_load_unchanged():
    case = {"input": "Days?", "expected_output": "7", "context": "A week has 7.", "metadata": {"k": "v"}}

    (row,) = parse("cases.json", json.dumps([case]))

    assert (row.expected, row.contexts, row.tags) == (("7",), ("A week has 7.",), {"k": "v"})


def test_records_keep_their_lines():
    assert [line for line, _ in read_records(("Title\n" + CSV).encode(), "labels.csv")] == [3, 4]


LONG = "x" * (limits.ROW_BYTES + 1)


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        pytest.param("d.jsonl", f'{{"input": "{LONG}"}}', "limit of 1 MB", id="long-line"),
        pytest.param("d.json", f'[{{"input": "{LONG * 4}"}}]', "limit of 1 MB", id="longer-than-the-window"),
        pytest.param("d.csv", f"input\n{LONG}\n", "limit of 1 MB", id="long-cell"),
        pytest.param("d.jsonl", '{"input": "a", "x": ' + "[" * 70 + "]" * 70 + "}", "nested", id="deep"),
        pytest.param("d.jsonl", '{"input": ' + "[" * 500_000, "nested", id="very-deep"),
        pytest.param("d.csv", "input\n" + "a\n" * 11, "limit of 10 rows", id="many-rows"),
    ],
)
def test_limits(name, data, message):
    with pytest.raises(InvalidInput, match=message):
        parse(name, data, most=10)


def test_rows_that_straddle_the_parsers_window_are_whole():
    questions = [str(n) * 900_000 for n in range(6)]

    rows = parse("d.json", json.dumps([{"input": question} for question in questions]))

    assert [row.input for row in rows] == questions


@pytest.mark.parametrize(
    ("name", "clean"), [("d.jsonl", LINES), ("d.json", json.dumps(RECORDS)), ("d.csv", CSV)]
)
def test_damaged_files_are_read_or_refused(name, clean):
    chance = random.Random(1)
    pieces = [*(bytes([byte]) for byte in b'"\n\r,;\t[]{}\\\0\xff'), b"\\ud800", b"1e999", b"['", b"null"]
    for _ in range(300):
        data = bytearray(clean.encode())
        for _ in range(chance.randint(1, 3)):
            start = chance.randrange(len(data))
            data[start : start + chance.choice([0, 1, 8])] = chance.choice(pieces)
        try:
            rows = parse(name, bytes(data))
        except InvalidInput:
            continue
        assert all(row_to_message(row).input.strip() for row in rows)
