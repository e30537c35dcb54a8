import asyncio

import pytest

from evals_server.core.caller import Caller
from evals_server.core.errors import InvalidInput, NotFound, PermissionDenied
from tests.support.gates import call, every_page, quiz_suite

REVIEWED = "quiz/reviewed.jsonl"
SHOP = Caller("shop-team", instances=("shop",))


@pytest.fixture
async def svc(services):
    return await services(quiz_suite("http://127.0.0.1:9"))


async def append(svc, name, rows, *caller):
    return (await call(svc, "Runs.AppendDataset", *caller, name=name, rows=rows)).added


@pytest.mark.parametrize("place", ["disk", pytest.param("s3", marks=pytest.mark.slow)])
async def test_rows_are_added_once_listed_and_read_in_pages(request, monkeypatch, services, place):
    if place == "s3":
        monkeypatch.setenv("DATASET_BUCKET", request.getfixturevalue("s3_bucket"))
    svc = await services(quiz_suite("http://127.0.0.1:9"))
    rows = [{"input": f'Is "{n}"\nodd?', "expected": ["007"]} for n in range(5)]

    assert [await append(svc, "team/å b.jsonl", some) for some in (rows[:3], rows)] == [3, 2]

    assert list((await call(svc, "Runs.ListDatasets")).names) == ["team/å b.jsonl"]
    read = await every_page(svc, "Runs.ReadDataset", "rows", name="team/å b.jsonl", page_size=2)
    assert [{"input": row.input, "expected": list(row.expected)} for row in read] == rows
    assert (svc.home / "datasets").exists() == (place == "disk")


@pytest.mark.parametrize(
    ("name", "rows", "words"),
    [
        pytest.param("../up.jsonl", [{"input": "q"}], "not a dataset's name", id="outside-the-folder"),
        pytest.param("a.csv", [{"input": "q"}], "only to JSON Lines", id="a-table"),
        pytest.param("a.jsonl", [], "rows is required", id="no-rows"),
        pytest.param("a.jsonl", [{"input": "q"}, {"input": " "}], r"rows\[1\]", id="one-bad-row"),
    ],
)
async def test_a_bad_append_writes_nothing(svc, name, rows, words):
    with pytest.raises(InvalidInput, match=words):
        await append(svc, name, rows)

    assert not list(svc.home.parent.rglob("*.jsonl"))


async def test_a_missing_dataset_is_not_found(svc):
    with pytest.raises(NotFound):
        await call(svc, "Runs.ReadDataset", name="none.jsonl")


async def test_a_limited_token_reads_and_adds_only_its_own_rows(svc):
    own, other = ({"input": f"From {name}", "tags": {"instance": name}} for name in ("shop", "wiki"))
    await append(svc, REVIEWED, [other, {"input": "Shared"}])
    await append(svc, "golden.jsonl", [own])

    assert await append(svc, REVIEWED, [own], SHOP) == 1

    assert list((await call(svc, "Runs.ListDatasets", SHOP)).names) == [REVIEWED]
    read = await call(svc, "Runs.ReadDataset", SHOP, name=REVIEWED)
    assert [row.input for row in read.rows] == ["From shop"]
    for name, row in ((REVIEWED, other), (REVIEWED, {"input": "For all"}), ("golden.jsonl", own)):
        with pytest.raises(PermissionDenied):
            await append(svc, name, [row], SHOP)
    with pytest.raises(PermissionDenied):
        await call(svc, "Runs.ReadDataset", SHOP, name="golden.jsonl")


@pytest.mark.slow
async def test_replicas_lose_no_row_on_a_store_that_ignores_conditional_writes(
    services, s3_bucket, monkeypatch
):
    monkeypatch.setenv("DATASET_BUCKET", s3_bucket)
    replicas = [await services(quiz_suite("http://127.0.0.1:9")) for _ in range(2)]

    def drop_conditions(params, **_):
        for name in ("IfMatch", "IfNoneMatch"):
            params.pop(name, None)

    for svc in replicas:
        svc.folder._storage._bucket._client.meta.events.register("provide-client-params.s3", drop_conditions)

    await asyncio.gather(
        *(
            call(replicas[n % 2], "Runs.AppendDataset", name="a.jsonl", rows=[{"input": f"q{n}"}])
            for n in range(10)
        )
    )

    assert len((await call(replicas[0], "Runs.ReadDataset", name="a.jsonl")).rows) == 10
