import asyncio
import os
import shutil
import signal
from pathlib import Path

import pytest

import evals_server
from benchmarks.crashes import trials
from evals_api.v1.results_pb2 import VERDICT_FAIL
from tests.support.fleet import Watcher, open_fleet
from tests.support.gates import QuizApp, quiz_suite
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow


async def test_a_killed_gate_ends_as_an_undisturbed_one(either_database, request):
    postgres = request.getfixturevalue("postgres_server") if either_database == "postgres" else None

    async def kill_at(seed):
        return [trial async for trial in trials([seed], postgres)]

    done = [trial for (trial,) in await asyncio.gather(*map(kill_at, (2, 5) if postgres else (0, 1)))]

    assert [trial.faults for trial in done] == [[], []]
    assert any(0 < trial.saved < trial.total and trial.rounds > 1 for trial in done)


def next_release(folder):
    """A copy of the package with another version, other code and one more migration."""
    package = folder / "evals_server"
    shutil.copytree(Path(evals_server.__file__).parent, package)
    (package / "__init__.py").write_text('__version__ = "99.0.0"\n')
    (package / "store/migrations/9999_later.sql").write_text("ALTER TABLE jobs ADD COLUMN later TEXT;\n")
    queues = package / "jobs/queue.py"
    signature = "def workflow(queue: str, argument: str) -> None:"
    assert signature in queues.read_text()
    # By default, DBOS takes a workflow's source for its version.
    queues.write_text(queues.read_text().replace(signature, f"{signature}  # Changed."))
    return str(folder)


async def test_running_and_queued_gates_survive_an_upgrade_and_there_is_no_way_back(
    either_database, http_app, tmp_path
):
    app = QuizApp(wrong=range(10))
    app.hold_from = 10
    url, suites = await http_app(app.handler), quiz_suite(await http_app(QuizApp().handler), 30)
    database = os.environ.get("EVALS_DATABASE_URL", "")
    async with open_fleet(tmp_path, suites, database, EVALS_MAX_RUNNING="1") as fleet:
        old = await fleet.start()
        running = Watcher(fleet.client(old), candidate={"url": url})
        await eventually(lambda: len(running.rows()) == 40)
        queued = Watcher(fleet.client(old), candidate={"url": url})
        await queued.id()

        assert await old.end(signal.SIGTERM) == 0
        app.asked.clear()
        app.release.set()
        await fleet.start(replacing=old, PYTHONPATH=next_release(tmp_path / "next"))

        assert [(await gate.result()).verdict for gate in (running, queued)] == [VERDICT_FAIL] * 2
        assert app.calls == 20 + 30
        with pytest.raises(RuntimeError, match=r"exited with 2:\n.*newer release \(99\.0\.0") as refusal:
            await fleet.start()
        assert "Traceback" not in str(refusal.value)


async def test_accepted_gates_outlive_the_queues_own_file(http_app, tmp_path):
    app = QuizApp(wrong=range(10))
    app.hold_from = 0
    url, suites = await http_app(app.handler), quiz_suite(await http_app(QuizApp().handler))
    (folder := tmp_path / "100% odd? #name").mkdir()
    async with open_fleet(folder, suites, EVALS_MAX_RUNNING="1") as fleet:
        replica = await fleet.start()
        gates = [Watcher(fleet.client(replica), candidate={"url": url}) for _ in range(2)]
        await asyncio.gather(*(gate.id() for gate in gates))
        await replica.end()
        (fleet.home / "evals.queue.db").write_text("No database. " * 100)
        with pytest.raises(RuntimeError, match=r"delete evals\.queue\.db"):
            await fleet.start()

        (fleet.home / "evals.queue.db").unlink()
        app.release.set()
        await fleet.start(replacing=replica)

        assert [(await gate.result()).verdict for gate in gates] == [VERDICT_FAIL] * 2
