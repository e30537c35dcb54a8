import pytest

from evals_server.config.loading import load_config
from evals_server.config.starters import CHAT_STARTERS
from evals_server.config.suite_rows import combine_rows, load_reviewed, load_rows
from evals_server.core.errors import InvalidInput
from evals_server.datasets.files import parse_dataset
from evals_server.datasets.folder import open_folder
from evals_server.datasets.rows import parse_row
from evals_server.datasets.s3 import Bucket

SUITE = "suites:\n  - name: bot\n    target: {type: recorded}\n"
DATA = b'\xef\xbb\xbf{"input": "a", "output": "b"}\r\n\r\n'


@pytest.fixture
def folder(tmp_path):
    return open_folder(tmp_path / "home")


async def test_a_path_is_relative_to_the_suite_file(load_suites, folder, tmp_path):
    (tmp_path / "from-traces.jsonl").write_bytes(DATA)

    (row,) = await load_rows(load_suites(SUITE + "    dataset: from-traces.jsonl").suite(), folder)

    assert (row.output, row.personal) == ("b", True)


async def test_a_dataset_in_s3(load_suites, folder, s3_bucket):
    suite = load_suites(SUITE + "    dataset:\n      path: s3://${B}/d.jsonl", B=s3_bucket).suite()
    with pytest.raises(InvalidInput, match="no such object"):
        await load_rows(suite, folder)
    Bucket(s3_bucket).update("d.jsonl", 100, lambda current: DATA)

    assert await load_rows(suite, folder) == [parse_row({"input": "a", "output": "b"})]


@pytest.mark.parametrize(
    ("more", "table", "message"),
    [
        pytest.param("", "", "has no questions", id="no-dataset"),
        pytest.param("dataset: none.csv", "", "cannot be read", id="absent"),
        pytest.param("dataset: d.csv", "input\na", "d.csv:2: .*no `output`", id="does-not-suit-the-target"),
        pytest.param(
            "dataset: d.csv\n    thresholds: {'rows[Area=x]': {min: 1}}",
            "input,output,Area\na,b,x",
            "spells 'area=x'",
            id="tag-in-another-case",
        ),
        pytest.param(
            "dataset: d.csv\n    thresholds: {'rows[area=tax]': {min: 1}}",
            "input,output,area\na,b,tax\nc,d,Tax\ne,f,law",
            "d.csv:3: .*spells 'area=Tax'",
            id="tags-value-in-another-case",
        ),
        pytest.param(
            "dataset: {path: d.csv, columns: {expected: gold}}",
            "input,output,golden\na,b,c",
            "has no column 'gold'. Did you mean 'golden'",
            id="mapped-column-is-absent",
        ),
    ],
)
async def test_a_run_is_stopped_before_any_question(load_suites, folder, tmp_path, more, table, message):
    (tmp_path / "d.csv").write_text(table)

    with pytest.raises(InvalidInput, match=message):
        await load_rows(load_suites(f"{SUITE}    {more}").suite(), folder)


async def test_a_smoke_suite_writes_its_starters_once(folder, tmp_path):
    suite = load_config(None, {"TARGET_URL": "http://127.0.0.1:9", "TARGET_MODEL": "m"}).suite()

    assert len([row for row in await load_rows(suite, folder) if row.expected]) == len(CHAT_STARTERS)
    (tmp_path / "home/datasets/chat-smoke.jsonl").write_text('{"input": "Mine?"}')
    assert [row.input for row in await load_rows(suite, folder)] == ["Mine?"]


async def test_reviewed_rows_join_their_own_instance(load_suites, folder):
    suite = load_suites(SUITE).suite()
    assert await load_reviewed(suite, folder, "shop") == []
    records = [{"input": "a", "instance": "shop"}, {"input": "b", "instance": "wiki"}, {"input": "c"}]
    await folder.append("bot/reviewed.jsonl", [parse_row(record) for record in records])

    rows = await load_reviewed(suite, folder, "shop")

    assert [(row.input, row.source, row.personal) for row in rows] == [
        ("a", "reviewed", True),
        ("c", "reviewed", True),
    ]


def test_ids_are_scoped_by_file():
    files = [parse_dataset(b"id,input\n1,a", "d.csv", source=source) for source in ("shared", "app", "app")]

    assert [row.id for row in combine_rows(*files)] == ["1", "app:1", "app:app:1"]
