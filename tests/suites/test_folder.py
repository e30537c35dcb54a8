import asyncio
import sys

import pytest

from evals_server.core.errors import FailedPrecondition, InvalidInput, NotFound
from evals_server.datasets.folder import DiskStorage, S3Storage, open_folder
from evals_server.datasets.rows import parse_row

NAME = "bot/reviewed.jsonl"
USERS = b'\xef\xbb\xbf{"Question": "Mine?",   "note": "kept"}\r\n{"input": "Last?"}'
WRITER = """
import asyncio, sys
from pathlib import Path
from evals_server.datasets.folder import open_folder
from evals_server.datasets.rows import parse_row

async def main(home, who):
    folder = open_folder(Path(home))
    await folder.names()
    print(flush=True)
    input()
    rows = [[parse_row({"input": f"{who} {n}"})] for n in range(25)]
    print(sum(await asyncio.gather(*(folder.append("bot/reviewed.jsonl", row) for row in rows))))

asyncio.run(main(*sys.argv[1:]))
"""


@pytest.fixture(params=["disk", pytest.param("s3", marks=[pytest.mark.slow, pytest.mark.xdist_group("s3")])])
def storage(request, tmp_path, monkeypatch):
    if request.param == "disk":
        return DiskStorage(tmp_path)
    bucket = request.getfixturevalue("s3_bucket")
    monkeypatch.setenv("DATASET_BUCKET", bucket)
    return S3Storage(bucket)


@pytest.fixture
def folder(storage, tmp_path):
    return open_folder(tmp_path)


async def test_appends_skip_repeats_and_keep_the_users_bytes(storage, folder):
    storage.update(NAME, lambda current: USERS)
    new = parse_row({"id": "t1", "input": "New?"})
    repeats = [parse_row({"id": "t1", "input": "Other?"}), parse_row({"id": "t2", "input": "Last?"})]

    assert await folder.append(NAME, [new, new]) == 1
    assert await folder.append(NAME, repeats) == 0

    assert storage.read(NAME) == USERS + b'\n{"id": "t1", "input": "New?"}\n'
    assert [row.personal for row in await folder.read(NAME)] == [True] * 3
    assert await folder.names() == [NAME]


@pytest.mark.slow
async def test_fifty_appends_from_two_processes_give_fifty_rows(storage, folder, tmp_path):
    storage.update(NAME, lambda current: USERS)
    pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE}
    writers = [
        await asyncio.create_subprocess_exec(sys.executable, "-c", WRITER, tmp_path, who, **pipes)
        for who in "ab"
    ]
    for writer in writers:
        await writer.stdout.readline()

    outputs = await asyncio.gather(*(writer.communicate(b"\n") for writer in writers))

    assert [int(output) for output, _ in outputs] == [25, 25]
    assert len({row.input for row in await folder.read(NAME)}) == 52
    assert storage.read(NAME).startswith(USERS)


async def test_an_absent_dataset_is_not_found(folder):
    assert await folder.names() == []
    with pytest.raises(NotFound):
        await folder.read(NAME)


@pytest.mark.parametrize(
    ("content", "error"),
    [
        (b'[{"input": "a"}]', FailedPrecondition),
        ('{"input": "a"}'.encode("utf-16"), FailedPrecondition),
        (b"{", InvalidInput),
    ],
    ids=["list", "utf-16", "broken"],
)
async def test_a_file_that_an_append_would_damage_is_left_alone(tmp_path, content, error):
    storage = DiskStorage(tmp_path)
    storage.update(NAME, lambda current: content)

    with pytest.raises(error):
        await open_folder(tmp_path).append(NAME, [parse_row({"input": "b"})])

    assert storage.read(NAME) == content


async def test_a_row_that_could_not_be_read_back_is_not_written(tmp_path):
    folder = open_folder(tmp_path)

    with pytest.raises(InvalidInput, match="1 MB"):
        await folder.append(NAME, [parse_row({"input": "x" * 1_100_000})])

    assert await folder.names() == []


@pytest.mark.parametrize(
    "name", ["../a.jsonl", "/a.jsonl", "a//b.jsonl", "a\\b.jsonl", "a\0.jsonl", "a.txt", "a.csv", ""]
)
async def test_a_name_cannot_leave_the_folder_or_the_format(tmp_path, name):
    with pytest.raises(InvalidInput):
        await open_folder(tmp_path).append(name, [parse_row({"input": "a"})])
