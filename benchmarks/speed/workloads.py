"""The work that is timed. Every workload scores with `contains` and `regex`."""

import json
from dataclasses import dataclass, field, replace
from math import ceil
from pathlib import Path

from benchmarks.peers.job import ROWS_FILE, Job
from benchmarks.stub import Behaviour, Stub, row

OURS = "evals"
EARLIER = "earlier"
FLOOR = "floor"
FASTEST_PEER = "pydantic-evals"
PEERS = (FASTEST_PEER, "deepeval", "inspect", "promptfoo", "mlflow")
EVERYONE = (OURS, FLOOR, *PEERS)


@dataclass(frozen=True, slots=True)
class Workload:
    name: str
    title: str
    rows: int
    behaviour: Behaviour = field(default_factory=Behaviour)
    contenders: tuple[str, ...] = (OURS,)
    concurrency: int = 64
    gate: bool = False

    @property
    def judged(self) -> bool:
        return self.behaviour.judge_seconds > 0

    def is_for(self, contender: str) -> bool:
        return (OURS if contender == EARLIER else contender) in self.contenders

    @property
    def sides(self) -> tuple[str, ...]:
        return ("candidate", "main") if self.gate else ("candidate",)

    @property
    def previous(self) -> "Workload | None":
        """The gate on the commit before, which runs first, untimed, with the same store."""
        return self.at_commit(self.behaviour.commit - 1) if self.behaviour.commit else None

    def at_commit(self, commit: int) -> "Workload":
        return replace(self, behaviour=replace(self.behaviour, commit=commit))

    def answers_to_judge(self) -> int:
        """How many distinct answers no judge has seen yet."""
        if not self.judged:
            return 0
        return len(self._answers() - (self.previous._answers() if self.previous else set()))

    def ideal_seconds(self) -> float:
        """The time with no overhead: the slower stage runs full, and the other adds a single call."""
        app, judge = self.behaviour.app_seconds, self.behaviour.judge_seconds
        asking = ceil(self.rows / self.concurrency) * app
        judging = ceil(self.answers_to_judge() / self.concurrency) * judge
        return max(asking + judge, app + judging)

    def write(self, folder: Path, stub: Stub) -> Job:
        """Puts the rows and the job in `folder`."""
        with (folder / ROWS_FILE).open("w") as file:
            file.writelines(json.dumps(row(number)) + "\n" for number in range(self.rows))
        urls = [stub.candidate_url, stub.main_url] if self.gate else [stub.candidate_url]
        job = Job(urls, stub.judge_url if self.judged else None, self.concurrency)
        job.save(folder)
        return job

    def _answers(self) -> set[str]:
        return {self.behaviour.answer(side, number) for side in self.sides for number in range(self.rows)}


_SLOW = Behaviour(app_seconds=0.2)
_JUDGED = replace(_SLOW, judge_seconds=0.5)
_MOSTLY_EQUAL = replace(_JUDGED, equal_share=0.8)
_NEXT_COMMIT = replace(_MOSTLY_EQUAL, commit=1, unchanged_share=0.9)

START_UP = Workload("start-up", "1 row, instant app", 1, contenders=(OURS, FLOOR))
SMALL = Workload("small", "20 rows, instant app", 20, contenders=EVERYONE)
SLOW_APP = Workload("slow-app", "500 rows, 200 ms app", 500, _SLOW, EVERYONE)
LARGE = Workload("large", "5,000 rows, instant app", 5_000, contenders=EVERYONE)
HUGE = Workload("huge", "50,000 rows, instant app", 50_000)
JUDGED = Workload("judged", "200 rows, 200 ms app, 500 ms judge, 32 in flight", 200, _JUDGED, concurrency=32)
GATE = Workload("gate", "Gate of 500 rows, 200 ms app", 500, _SLOW, gate=True)
GATE_DIFFERENT = Workload(
    "gate-different",
    "Gate with a 500 ms judge, all answers different",
    500,
    _JUDGED,
    (OURS, FASTEST_PEER),
    gate=True,
)
GATE_EQUAL = Workload(
    "gate-equal",
    "Gate with a 500 ms judge, 80% of answers equal",
    500,
    _MOSTLY_EQUAL,
    (OURS, FASTEST_PEER),
    gate=True,
)
GATE_NEXT = Workload("gate-next", "That gate on the next commit, 90% unchanged", 500, _NEXT_COMMIT, gate=True)

WORKLOADS = {
    workload.name: workload
    for workload in (
        START_UP,
        SMALL,
        SLOW_APP,
        LARGE,
        HUGE,
        JUDGED,
        GATE,
        GATE_DIFFERENT,
        GATE_EQUAL,
        GATE_NEXT,
    )
}
