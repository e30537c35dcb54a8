import asyncio
import os
from contextlib import aclosing

import pytest

from evals_server.core.errors import FailedPrecondition, InvalidInput, Unavailable
from evals_server.store.connect import MIGRATIONS, open_database
from evals_server.store.judge_cache import StoredJudgeCache
from evals_server.store.leases import hold, take
from tests.support.network import free_port


@pytest.fixture
async def db(either_database, tmp_path):
    database = await open_database(tmp_path)
    yield database
    await database.aclose()


async def test_replicas_that_start_together_migrate_once(either_database, tmp_path):
    databases = await asyncio.gather(*(open_database(tmp_path) for _ in range(6)))

    applied = await databases[0].read(lambda tx: tx.all("SELECT number FROM migrations"))

    assert len(applied) == len(os.listdir(MIGRATIONS))  # noqa: PTH208
    await asyncio.gather(*(database.aclose() for database in databases))


async def test_a_newer_database_is_refused(db, tmp_path):
    await db.write(lambda tx: tx.execute("INSERT INTO migrations VALUES (999, '9.0.0')"))

    with pytest.raises(FailedPrecondition, match=r"newer release \(9\.0\.0"):
        await open_database(tmp_path)


async def test_a_transaction_that_raises_changes_nothing(db):
    def half_done(tx):
        tx.execute("INSERT INTO leases VALUES ('a', 'b', 0)")
        raise KeyError

    with pytest.raises(KeyError):
        await db.write(half_done)

    assert await db.read(lambda tx: tx.all("SELECT * FROM leases")) == []


async def test_a_file_that_is_no_database_is_named_and_left_alone(tmp_path):
    (tmp_path / "evals.db").write_text("notes " * 100)

    with pytest.raises(Unavailable, match=r"evals\.db cannot be used"):
        await open_database(tmp_path)

    assert (tmp_path / "evals.db").read_text() == "notes " * 100


@pytest.mark.slow
async def test_an_unreachable_postgres_is_named_without_its_password(tmp_path, monkeypatch):
    monkeypatch.setenv("EVALS_DATABASE_URL", f"postgresql://me:hunter2hunter2@127.0.0.1:{free_port()}/evals")

    with pytest.raises(Unavailable, match="EVALS_DATABASE_URL") as refusal:
        await open_database(tmp_path)

    assert "hunter2" not in str(refusal.value)


async def test_another_kind_of_database_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("EVALS_DATABASE_URL", "mysql://127.0.0.1/evals")

    with pytest.raises(InvalidInput, match="postgresql://"):
        await open_database(tmp_path)


async def test_a_lease_has_one_holder_until_it_runs_out(db):
    async with hold(db, "work", 30) as first, hold(db, "work", 30) as second:
        assert (first, second) == (True, False)

    assert await take(db, "work", "dead", -1)
    assert await take(db, "work", "next", 30)


async def test_work_stops_when_its_lease_is_lost(db):
    async def work():
        async with hold(db, "work", 0.4):
            await db.write(lambda tx: tx.execute("UPDATE leases SET holder = 'other', expires_at = 1e12"))
            await asyncio.sleep(30)

    with pytest.raises(Unavailable, match="ran out"):
        await work()


async def test_judge_replies_outlive_the_process(db):
    cache = StoredJudgeCache(db)
    for number in range(1200):
        await cache.put(f"k{number}", f"reply \x00 \ud800 {number}")
    assert await cache.get("k7") == "reply \x00 \ud800 7"
    await cache.flush()

    later = StoredJudgeCache(db)
    replies = await asyncio.gather(*(later.get(f"k{number}") for number in range(1201)))

    assert replies == [f"reply \x00 \ud800 {number}" for number in range(1200)] + [None]


@pytest.mark.slow
async def test_a_read_only_postgres_is_not_ready(postgres_url, monkeypatch, tmp_path):
    monkeypatch.setenv("EVALS_DATABASE_URL", postgres_url)
    async with aclosing(await open_database(tmp_path)) as db:
        assert await db.ping()

        await db.write(lambda tx: tx.execute("SET default_transaction_read_only = on"))

        # The second check is made on a new connection, as after a failover.
        assert [await db.ping(), await db.ping()] == [False, True]
