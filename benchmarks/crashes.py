"""Kills a server at a seeded point of a gate, restarts it, and compares the result with an undisturbed one.

python -m benchmarks.crashes [--kills 30] [--at-once 4]
"""

import argparse
import asyncio
import random
import secrets
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evals_api.v1.results_pb2 import ROLE_BASELINE, ROLE_CANDIDATE, Verdict
from evals_server.store.postgres import Postgres
from evals_server.store.sqlite import Sqlite
from tests.support.fleet import Fleet, Replica, Watcher, open_fleet
from tests.support.gates import QuizApp, quiz_suite
from tests.support.http_apps import serve
from tests.support.postgres import PostgresServer, run_postgres
from tests.support.waiting import eventually

ROWS, CONCURRENCY, APP_SECONDS = 100, 4, 0.02
WRONG_ROWS = (0, 4, 6, 30)
"""Of the candidate. The tolerance is five rows, so the middle two take more than one round."""

Calls = Counter[tuple[int, int]]
"""By role and row."""


@dataclass(frozen=True, slots=True)
class Trial:
    seed: int
    verdict: str
    rounds: int
    saved: int
    """Results in the store at the kill."""
    total: int
    asked_again: int
    seconds: float
    """From the kill to the verdict."""
    faults: list[str]


class _Victim:
    """One server and its two apps. After each kill, the restarted server takes the next trial."""

    def __init__(self, fleet: Fleet, replica: Replica, apps: dict[int, QuizApp], candidate_url: str) -> None:
        self._fleet, self._replica, self._apps = fleet, replica, apps
        self._client, self._candidate_url = fleet.client(replica), candidate_url
        self._undisturbed: dict[int, tuple[Any, Calls]] = {}

    async def trial(self, seed: int) -> Trial:
        chance, wrong = random.Random(seed), WRONG_ROWS[seed % len(WRONG_ROWS)]
        self._apps[ROLE_CANDIDATE].wrong = set(random.Random(wrong).sample(range(ROWS), wrong))
        if wrong not in self._undisturbed:
            self._undisturbed[wrong] = await self._start_gate().result(), self._asked()
        undisturbed, needed = self._undisturbed[wrong]

        watcher = self._start_gate()
        gate_id = await watcher.id()
        # A little beyond both ends, so that some kills come before the first call and after the last.
        point = min(chance.uniform(-0.1, 1.1), 1) * needed.total()
        await eventually(
            lambda: sum(app.calls for app in self._apps.values()) >= point, 120, interval=APP_SECONDS / 4
        )
        await asyncio.sleep(chance.uniform(0, APP_SECONDS))
        await self._replica.end()
        killed_at = time.monotonic()
        await asyncio.sleep(1)  # For calls and a commit that were already on their way.
        before, saved = self._asked(), await _saved(self._fleet, gate_id)

        self._replica = await self._fleet.start(replacing=self._replica)
        result, asked = await watcher.result(), self._asked()
        checks = {
            "the result differs from the undisturbed one": _outcome(result) == _outcome(undisturbed),
            "other rows were asked than those that the store lacked": asked - before == needed - saved,
        }
        return Trial(
            *(seed, Verdict.Name(result.verdict).removeprefix("VERDICT_").lower(), result.rounds),
            *(saved.total(), needed.total(), asked.total() - needed.total(), time.monotonic() - killed_at),
            [fault for fault, holds in checks.items() if not holds],
        )

    def _start_gate(self) -> Watcher:
        for app in self._apps.values():
            app.asked.clear()
        # A new commit, so that main's rounds are shared out as usual but never found in the store.
        main = {"commit": secrets.token_hex(20)}
        return Watcher(self._client, candidate={"url": self._candidate_url}, main=main)

    def _asked(self) -> Calls:
        return Counter({(role, row): n for role, app in self._apps.items() for row, n in app.asked.items()})


async def trials(seeds: Iterable[int], postgres: PostgresServer | None) -> AsyncIterator[Trial]:
    """One after another, on one new database."""
    apps = {role: QuizApp(delay=APP_SECONDS) for role in (ROLE_CANDIDATE, ROLE_BASELINE)}
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        database_url = stack.enter_context(postgres.database()) if postgres else ""
        candidate_url, main_url = [await stack.enter_async_context(serve(a.handler)) for a in apps.values()]
        suites = quiz_suite(main_url, ROWS, target={"concurrency": CONCURRENCY})
        fleet = await stack.enter_async_context(open_fleet(folder, suites, database_url))
        server = _Victim(fleet, await fleet.start(), apps, candidate_url)
        for seed in seeds:
            yield await server.trial(seed)


async def _saved(fleet: Fleet, gate_id: str) -> Calls:
    db = Postgres(fleet.database_url) if fleet.database_url else Sqlite(fleet.home / "evals.db")
    sql = "SELECT side, position FROM answers JOIN jobs ON seq = job WHERE id = ? AND counts = 1"
    try:
        return Counter(await db.read(lambda tx: tx.all(sql, gate_id)))
    finally:
        await db.aclose()


def _outcome(gate: Any) -> object:
    sides = [
        (run.rows, run.errors, run.usage.target.calls, run.metrics["contains"])
        for run in (gate.candidate, gate.baseline)
    ]
    return gate.verdict, gate.rounds, list(gate.reasons), gate.comparison.lost_count, sides


async def _series(name: str, postgres: PostgresServer | None, kills: int, at_once: int) -> bool:
    done: list[Trial] = []

    async def lane(first: int) -> None:
        async for t in trials(range(first, kills, at_once), postgres):
            done.append(t)
            print(
                f"{name} seed {t.seed:2}: {t.verdict} in {t.rounds} round(s), {t.saved}/{t.total} saved, "
                f"{t.asked_again} asked again, {t.seconds:.1f} s: {'; '.join(t.faults) or 'ok'}",
                flush=True,
            )

    await asyncio.gather(*map(lane, range(at_once)))
    again, seconds = [t.asked_again for t in done], [t.seconds for t in done]
    print(
        f"{name}: {sum(not t.faults for t in done)} of {kills} as undisturbed. "
        f"Asked again: median {statistics.median(again):g}, most {max(again)}. "
        f"Kill to verdict: median {statistics.median(seconds):.1f} s, most {max(seconds):.1f} s."
    )
    return not any(t.faults for t in done)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=30, help="on each database")
    parser.add_argument(
        "--at-once", type=int, default=4, help="trials side by side, each with its own server"
    )
    args = parser.parse_args()
    sound = asyncio.run(_series("SQLite", None, args.kills, args.at_once))
    with run_postgres() as postgres:
        sound &= asyncio.run(_series("Postgres", postgres, args.kills, args.at_once))
    return 0 if sound else 1


if __name__ == "__main__":
    sys.exit(main())
