"""Loads the earlier gates of a build that did not pass, with the candidate's scores in them."""

import asyncio
from collections.abc import Mapping, Sequence

from evals_api.v1.results_pb2 import ROLE_CANDIDATE, VERDICT_FAIL, Evaluation
from evals_server.core.metric import Metric
from evals_server.core.rows import Row
from evals_server.core.text import fingerprint
from evals_server.core.wire import has_ended, is_for_release
from evals_server.datasets.rows import row_to_json
from evals_server.engine.corrections import Corrections
from evals_server.store import answers, history, jobs, row_sets
from evals_server.store.database import Database
from evals_server.verdict.promotion import clears
from evals_server.verdict.scoreboard import Scoreboard
from evals_server.verdict.table import Attempt

_POOLED_ATTEMPTS = 12


class EarlierAttempts:
    def __init__(
        self,
        db: Database,
        gate: Evaluation,
        rows: Sequence[Row],
        metrics: Mapping[str, Metric],
        corrections: Corrections | None,
    ) -> None:
        self._db, self._gate, self._rows, self._metrics = db, gate, rows, metrics
        self._corrections = corrections
        self._positions: dict[str, int] = {}
        self._boards: dict[str, Scoreboard] = {}

    async def load(self) -> list[Attempt]:
        """Return those that ended before this gate. A gate that decides no release is judged on its own."""
        if not is_for_release(self._gate):
            return []
        gates = await history.attempts(self._db, self._gate.suite, self._gate.candidate.deployment)
        blocked = sorted(
            filter(self._stands_in_the_way, gates), key=lambda gate: gate.verdict != VERDICT_FAIL
        )
        for gate in blocked[:_POOLED_ATTEMPTS]:
            if gate.id not in self._boards:
                self._boards[gate.id] = await self._scores_in(gate.id)
        empty = Scoreboard(self._rows, self._metrics)
        return [Attempt(gate.verdict == VERDICT_FAIL, self._boards.get(gate.id, empty)) for gate in blocked]

    def _stands_in_the_way(self, other: Evaluation) -> bool:
        if other.id == self._gate.id or not has_ended(other):
            return False
        if (
            has_ended(self._gate)
            and other.finished_at.ToNanoseconds() > self._gate.finished_at.ToNanoseconds()
        ):
            return False
        # A gate that was cancelled, was cut short or ended in an error may have been on its way to a fail.
        return other.cut_short or not (other.advisory or clears(other))

    async def _scores_in(self, gate_id: str) -> Scoreboard:
        """Load the candidate's scores in an earlier gate, on the rows that this one has too."""
        board, job = Scoreboard(self._rows, self._metrics), await jobs.get(self._db, gate_id)
        if job and job.row_set:
            if not self._positions:
                ours = await asyncio.to_thread(digests_of, self._rows)
                self._positions = {digest: at for at, digest in enumerate(ours)}
            theirs = await asyncio.to_thread(digests_of, await row_sets.load(self._db, job.row_set))
            async for result in answers.results(self._db, job.seq, ROLE_CANDIDATE):
                if (at := self._positions.get(theirs[result.position])) is not None and not result.cached:
                    if self._corrections:
                        self._corrections.apply(self._rows[at], result)
                    board.add(result, at)
        return board


def digests_of(rows: Sequence[Row]) -> list[str]:
    return [fingerprint([row.id, row.source, row.personal, row_to_json(row)])[:32] for row in rows]
