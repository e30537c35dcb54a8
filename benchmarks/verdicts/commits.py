"""Replays a stream of commits through the engine, and counts wrong verdicts and calls.

    python -m benchmarks.verdicts.commits

Main moves every ten commits, and its answers are reused until then. A third of the commits are unchanged,
a third have rows broken and a third have every row weakened, both by 0.10 against a tolerance of 0.05.
"""

import argparse
import asyncio
import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from random import Random
from statistics import fmean

from benchmarks.verdicts.apps import App, Question, damaged, make_app
from evals_api.v1.results_pb2 import LOSS_BROKEN, VERDICT_FAIL, VERDICT_PASS
from evals_api.v1.rows_pb2 import RowResult
from evals_server.core.rows import Answer, Row
from evals_server.engine.evaluate import evaluate
from evals_server.engine.plan import Plan, Side, Sink
from evals_server.engine.result import Result
from evals_server.scorers.base import Score, Scorer
from evals_server.scorers.panel import build_panel
from evals_server.targets.base import RecordedTarget
from evals_server.verdict.table import MAIN, Rules
from evals_server.verdict.thresholds import Threshold
from tests.support.programs import shared_data_folder

ROWS, TOLERANCE, DROP, ROUNDS = 50, 0.05, 0.10, 9
_COMMITS_PER_MAIN = 10


class SimulatedApp(RecordedTarget):
    """Each row has its own stream of answers, so the order of calls changes nothing."""

    def __init__(self, app: App, seed: str) -> None:
        self._app, self._random = app, [Random(f"{seed} {at}") for at in range(len(app))]

    def pick(self, position: int) -> int | None:
        return self._app[position].pick(self._random[position])

    async def ask(self, row, session=None):
        at = int(row.id)
        picked = self.pick(at)
        score = 0.0 if picked is None else self._app[at].scores[picked]
        return Answer(f"{score} {self.words(at, picked)}", calls=1)

    def words(self, position: int, picked: int | None) -> str:
        # Real answers differ in their words from row to row, and from one wrong answer to the next.
        return f"{position} {picked}"


class _StatedScore(Scorer):
    kind = "score"

    async def score(self, row, answer, context):
        return Score(float(answer.text.partition(" ")[0]))


class _Reusing(Sink):
    """Offers main's answers from earlier gates, as the stored sink does."""

    def __init__(self, stored: dict[int, list[RowResult]]) -> None:
        super().__init__()
        self._stored, self._own, self._offered = stored, [], False

    @asynccontextmanager
    async def reusable(self, asks):
        async def earlier():
            for result in [each for at in asks.rows for each in self._stored[at][:ROUNDS]]:
                yield RowResult.FromString(result.SerializeToString())

        offer, self._offered = asks.reuse and not self._offered, self._offered or asks.reuse
        yield earlier() if offer else None

    async def begin(self, step):
        await super().begin(step)
        if step.discard:
            self._stored.clear()

    def publish(self) -> None:
        for result in self.results(MAIN):
            if not result.reused:
                self._stored[result.position].append(result)


async def gate(
    candidate: App, main: App, seed: str, stored=None, rounds: int = ROUNDS, app=SimulatedApp
) -> Result:
    rows = [Row(str(at), "?") for at in range(len(main))]
    rules = Rules({"score": Threshold(tolerance=TOLERANCE)}, gate=True, rounds=rounds, outage_wait=0)
    sides = [
        Side(name, app(build, f"{seed} {name}"), 1)
        for name, build in (("candidate", candidate), ("main", main))
    ]
    sink = _Reusing(defaultdict(list) if stored is None else stored)
    result = await evaluate(Plan(rows, await build_panel([_StatedScore()]), rules), sides, sink)
    sink.publish()
    return result


def passes(result: Result) -> float:
    """Return the calls of a gate, where 1 is asking both sides every row once."""
    return sum(usage.target.calls for usage in result.table.usage) / (2 * len(result.table.candidate.rows))


@dataclass(frozen=True)
class Replay:
    wrong: float
    wrong_by_build: list[float]
    passes: float


async def replay(next_main: Callable[[Random], App], gates: int, seed: str, rounds: int = ROUNDS) -> Replay:
    random, wrong, cost = Random(seed), [[], [], []], []
    for number in range(gates):
        if number % _COMMITS_PER_MAIN == 0:
            main, stored = next_main(random), defaultdict(list)
            builds = [main, damaged(main, DROP, "break", "0/1"), damaged(main, DROP, "weaken", "0/1")]
        result = await gate(builds[number % 3], main, f"{seed} {number}", stored, rounds)
        wrong[number % 3].append(result.decision.verdict != (VERDICT_FAIL if number % 3 else VERDICT_PASS))
        cost.append(passes(result))
    return Replay(fmean(map(fmean, wrong)), list(map(fmean, wrong)), fmean(cost))


async def name_broken_rows(gates: int, seed: str) -> tuple[float, float, float]:
    """Return how often one dead row is named, how often an unchanged build names any, and the cost of it."""
    main = make_app(ROWS, 0.3, "0/1")
    dead = [replace(main[0], spoiled=1.0), *main[1:]]
    named, false_alarms, cost = [], [], []
    for number in range(gates):
        if number % _COMMITS_PER_MAIN == 0:
            stored = defaultdict(list)
        for build, found in ((dead, named), (main, false_alarms)):
            result = await gate(build, main, f"{seed} {number} {build is dead}", stored)
            broken = {lost.row_id for lost in result.decision.comparison.lost if lost.loss == LOSS_BROKEN}
            found.append("0" in broken if build is dead else bool(broken))
            cost.append(sum(row.tries for row in result.table.lost.rows.values()) / (2 * ROWS))
    return fmean(named), fmean(false_alarms), fmean(cost)


def _apps() -> Iterator[tuple[str, Callable[[Random], App]]]:
    for unstable in (0.0, 0.1, 0.3, 0.5):
        yield f"Simulated, {unstable:.0%} unstable", lambda _, share=unstable: make_app(ROWS, share, "0/1")
    for path in sorted(shared_data_folder().glob("livecodebench/*.json")):
        for model, tenths in json.loads(path.read_text()).items():
            questions = [Question((1.0,) * right + (0.0,) * (10 - right)) for right in tenths]
            yield model, lambda random, questions=questions: random.sample(questions, ROWS)


async def _report(gates: int, seed: int, only: str, rounds: int) -> None:
    print(f"| App | Wrong | Unchanged blocked | Broken missed | Weakened missed | Passes |\n{'|---' * 6}|")
    for name, next_main in _apps():
        if any(part in name for part in only.split(",")):
            found = await replay(next_main, gates, f"{seed} {name}", rounds)
            shares = " | ".join(f"{share:.1%}" for share in (found.wrong, *found.wrong_by_build))
            print(f"| {name} | {shares} | {found.passes:.2f} |", flush=True)
    named, false_alarms, cost = await name_broken_rows(gates // 2, str(seed))
    print(
        f"\nOne dead question among 15 unstable ones is named in {named:.1%} of gates. An unchanged build "
        f"names one in {false_alarms:.1%}. Confirming costs {cost:.2f} passes."
    )


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.verdicts.commits", description=__doc__)
    parser.add_argument("--gates", type=int, default=3000, help="for each app")
    parser.add_argument("--rounds", type=int, default=ROUNDS, help="the suite's limit")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", default="", help="parts of the names of the apps to replay, with commas")
    args = parser.parse_args()
    asyncio.run(_report(args.gates, args.seed, args.only, args.rounds))


if __name__ == "__main__":
    main()
