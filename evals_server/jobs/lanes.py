"""One side of a job: what it asks, and what it has found so far."""

from collections.abc import Sequence

from evals_api.v1.events_pb2 import Event
from evals_api.v1.results_pb2 import Run
from evals_api.v1.rows_pb2 import RowResult
from evals_server.core.rows import Row
from evals_server.core.wire import merge_usage
from evals_server.engine.asking import Asker
from evals_server.scorers.panel import Panel
from evals_server.store.events import Journal
from evals_server.targets.base import Target
from evals_server.verdict.scoreboard import Scoreboard


class Lane:
    def __init__(
        self, run: Run, target: Target, concurrency: int, panel: Panel, rows: Sequence[Row], journal: Journal
    ) -> None:
        self.run, self.target, self.panel, self.rows, self.journal = run, target, panel, rows, journal
        self.board = Scoreboard(rows, panel.metrics)
        self._asker = Asker(target, panel, rows, concurrency)

    def missing(self, round: int) -> list[int]:
        return [position for position in range(len(self.rows)) if not self.board.has(round, position)]

    async def ask(self, round: int) -> None:
        """Asks the rows that this round lacks, and makes sure that the right commit answered them."""
        await self._asker.ask(self.missing(round), round, self.record)
        await self.target.check_version(self.run.deployment.commit)

    async def record(self, result: RowResult) -> None:
        self.board.add(result)
        merge_usage(self.run.usage, result.usage)
        event = Event()
        progress = event.row
        progress.role, progress.total = self.run.role, len(self.rows)
        progress.done = self.board.done(result.round)
        progress.result.CopyFrom(result)
        means = progress.means
        for name, mean in self.board.means().items():
            means[name] = mean
        await self.journal.add(event)
