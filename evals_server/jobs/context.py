"""The configuration, the store and the connections that a process's jobs and RPCs share."""

import asyncio
import secrets
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evals_server.config.suites import Config
from evals_server.core import environment
from evals_server.core.errors import EvalsError, InvalidInput
from evals_server.datasets.folder import open_folder
from evals_server.engine.plan import open_panel
from evals_server.http.pool import Pool
from evals_server.jobs.heartbeat import Heartbeat
from evals_server.judges.settings import JudgeSettings
from evals_server.reporters.base import configured_reporters
from evals_server.scorers.base import Scorer
from evals_server.scorers.panel import Panel
from evals_server.store.connect import open_database
from evals_server.store.database import Database
from evals_server.store.events import Feeds
from evals_server.store.judge_cache import StoredJudgeCache
from evals_server.store.leases import in_turn


@dataclass(frozen=True, slots=True)
class Queue:
    """Where a server's jobs go, to be run by any replica and again after a crash."""

    submit: Callable[[str], Awaitable[None]]
    capacity: int


class Services:
    def __init__(self, config: Config, home: Path, db: Database, app_dir: Path | None) -> None:
        self.config = config
        self.home = home
        self.db = db
        self.app_dir = app_dir
        self.pool = Pool()
        self.folder = open_folder(home, shared_lock=lambda: in_turn(db, "datasets"))
        self.cache = StoredJudgeCache(db)
        self.reporters = configured_reporters(config)
        self.feeds = Feeds()
        self.heartbeat = Heartbeat(db)
        self.counters: Counter[tuple[str, str]] = Counter()
        self.public_url = environment.public_url()
        """Where people reach our pages, for links in reports."""
        self.secret = secrets.token_hex(32)
        """Seals addresses in the store. A server sets it to its root token, which its replicas share."""
        self.queue: Queue | None = None
        """Without one, jobs run as `tasks`."""
        self.tasks: set[asyncio.Task[None]] = set()
        self.variant_tasks: set[asyncio.Task[Any]] = set()
        """The comparisons of variants under way, which are not stored as jobs."""
        self.stranded: dict[str, EvalsError] = {}
        """Why each of those tasks could not even store that it had failed."""
        self.endings: set[asyncio.Task[None]] = set()
        """Results that are being stored."""
        self.deliveries: dict[str, asyncio.Task[None]] = {}
        """For each job, the last of its reports that are under way."""
        self.comparisons: dict[tuple[str, str, int], Any] = {}
        """The last few pairs of runs that were compared, for their next pages."""

    def open_panel(
        self, scorers: Sequence[Scorer], *, judge: JudgeSettings | None = None, **options: Any
    ) -> AbstractAsyncContextManager[Panel]:
        """Get scorers ready with the stored cache, and with the configured judge unless another is given."""
        return open_panel(scorers, judge or self.config.judge, self.pool, self.cache, **options)


def evals_home() -> Path:
    home = environment.home()
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        # A folder that the user keeps other things in is not ours to hide from git.
        if not any(home.iterdir()):
            (home / ".gitignore").write_text("*\n")
    except OSError as error:
        raise InvalidInput(
            f"{home} cannot hold our state: {error.strerror}. Set EVALS_HOME to a writable folder."
        ) from None
    return home


@asynccontextmanager
async def open_services(config: Config, *, app_dir: Path | None = None) -> AsyncIterator[Services]:
    """Open what jobs share. On the way out, unfinished jobs are left to be resumed, and reports are sent."""
    home = evals_home()
    db = await open_database(home)
    try:
        svc = Services(config, home, db, app_dir)
        try:
            yield svc
        finally:
            for task in svc.tasks:
                task.cancel()
            await asyncio.gather(*svc.tasks, *svc.endings, return_exceptions=True)
            await asyncio.gather(*svc.deliveries.values(), svc.cache.flush(), return_exceptions=True)
            await svc.pool.aclose()
    finally:
        await db.aclose()
