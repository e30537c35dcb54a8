"""What the engine is given: a plan, the sides to ask, and a sink for the answers."""

from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager, nullcontext
from dataclasses import dataclass, field

from evals_api.v1.results_pb2 import Reason
from evals_api.v1.rows_pb2 import RowResult
from evals_server.core import limits
from evals_server.core.rows import Row
from evals_server.engine.corrections import Corrections
from evals_server.engine.recorded import Recording
from evals_server.http.pool import Pool
from evals_server.judges.base import JudgeCache
from evals_server.judges.settings import JudgeSettings
from evals_server.scorers.base import Scorer
from evals_server.scorers.catalog import Profile
from evals_server.scorers.panel import ASSERT, Panel, SimulatedTurns, build_panel
from evals_server.targets.base import RecordedTarget, Target
from evals_server.targets.settings import TargetSettings
from evals_server.verdict.asks import Asks, Step
from evals_server.verdict.table import Attempt, Rules, Table
from evals_server.verdict.thresholds import Threshold, metric_of

AnswerKey = tuple[int, int, int]
"""The side, the row's position and the round of an answer that counts."""


@dataclass(frozen=True, slots=True)
class Plan:
    rows: Sequence[Row]
    panel: Panel
    """The scorers, ready to run."""
    rules: Rules = field(default_factory=Rules)
    corrections: Corrections | None = None
    """Scores that people gave, which replace the scorers' own."""
    fresh_grades: bool = False
    """The judge is asked again, whatever it has said in earlier jobs."""

    def __post_init__(self) -> None:
        if not self.panel.checks_assertions and any(row.assertions for row in self.rows):
            raise ValueError("The rows have assertions that nothing checks. Call `with_row_scorers` first.")


@dataclass(frozen=True, slots=True)
class Side:
    """An app to ask. In a gate, the first side is the candidate and the second is main."""

    name: str
    target: Target
    concurrency: int = 8
    commit: str = ""
    """The commit that it must be running, if its target can tell."""
    identity: str = ""
    """A fingerprint of all that shapes its answers, by which a sink finds those that it may reuse."""
    recording: Recording | None = None
    """Its answers, if it is not to be called."""

    @classmethod
    def recorded(cls, name: str, recording: Recording) -> "Side":
        return cls(name, RecordedTarget(), concurrency=1, recording=recording)


class Sink:
    """Takes each answer, and offers earlier ones. This one keeps them in memory, and has none to offer."""

    def __init__(self) -> None:
        self._answers: dict[AnswerKey, RowResult] = {}

    async def open(self, table: Table) -> None:
        """Put into the table whatever this job had found before it was interrupted."""

    async def begin(self, step: Step) -> None:
        """Take note of a step before it is carried out."""
        self._answers = {
            key: result for key, result in self._answers.items() if key[0] == 0 or key[2] not in step.discard
        }

    def reusable(self, asks: Asks) -> AbstractAsyncContextManager[AsyncIterator[RowResult] | None]:
        """Offer earlier answers to these rows. The engine asks the rest before the block ends."""
        return nullcontext()

    async def add(self, side: int, result: RowResult, *, ahead: bool = False, replaces: bool = False) -> None:
        """Take a scored answer. One that is `ahead` was reused for a round that has not begun.

        One that `replaces` is an answer that the sink already has, with new scores.
        """
        if result.round:
            self._answers[side, result.position, result.round] = result

    async def forget_main(self) -> None:
        """Stop offering main's answers so far to any job."""

    async def foresee(self, fail: Reason) -> None:
        """Take note that the gate will fail, though its first round is still being asked."""

    async def end(self, step: Step) -> None:
        """Take note that a step has been carried out."""

    async def earlier_attempts(self) -> Sequence[Attempt]:
        return ()

    async def answers(self, keys: Sequence[AnswerKey]) -> list[RowResult]:
        return [self._answers[key] for key in keys]

    def results(self, side: int) -> list[RowResult]:
        """Return the side's answers that count, by row and then by round."""
        return [self._answers[key] for key in sorted(self._answers) if key[0] == side]


def with_row_scorers(
    scorers: Sequence[Scorer], thresholds: Mapping[str, Threshold], rows: Sequence[Row]
) -> tuple[tuple[Scorer, ...], dict[str, Threshold]]:
    """Add the scorers that rows call for: that of their assertions, and that of their simulated users.

    `assert` gets a minimum of 1 if it has no threshold.
    """
    if any(row.user for row in rows) and not any(isinstance(scorer, SimulatedTurns) for scorer in scorers):
        scorers = [*scorers, turns := SimulatedTurns()]
        # A simulated user's failure shows only in scores, so some score must count towards the verdict.
        if {scorer.name for scorer in scorers}.isdisjoint(map(metric_of, thresholds)):
            thresholds = {**thresholds, turns.name: Threshold(max=limits.TURNS)}
    asserted = [part for row in rows for part in (row, *row.turns) if part.assertions]
    suites_own = next((scorer for scorer in scorers if scorer.name == ASSERT.name), None)
    if not (asserted or suites_own):
        return tuple(scorers), dict(thresholds)
    from evals_server.scorers.assert_scorer import Assertions

    checker = (suites_own if isinstance(suites_own, Assertions) else Assertions()).for_rows(asserted)
    others = (scorer for scorer in scorers if scorer is not suites_own)
    return (*others, checker), {**thresholds, ASSERT.name: thresholds.get(ASSERT.name, Threshold(min=1))}


def may_return_passages(targets: Iterable[TargetSettings], rows: Sequence[Row]) -> bool:
    """Say whether any of the targets has a way to return passages, so that returning none scores 0."""
    return any(
        any(row.recorded_answer.contexts for row in rows)
        if target.type == "recorded"
        else target.finds_passages
        for target in targets
    )


@asynccontextmanager
async def open_panel(
    scorers: Sequence[Scorer],
    judge: JudgeSettings | None,
    pool: Pool,
    cache: JudgeCache,
    *,
    profile: Profile | None = None,
    background: bool = False,
    always_latency: bool = False,
    expects_passages: bool = False,
) -> AsyncIterator[Panel]:
    """Get scorers ready for a plan. A `background` panel lets gates go first at the judge."""
    with ExitStack() as stack:
        opened = None
        if judge and any(scorer.judged for scorer in scorers):
            from evals_server.judges.judge import open_judge

            opened = stack.enter_context(open_judge(judge, pool, cache, background=background))
        yield await build_panel(
            scorers,
            profile=profile,
            judge=opened,
            load_rubric=_load_rubric,
            always_latency=always_latency,
            expects_passages=expects_passages,
        )


async def _load_rubric(reference: str) -> str:
    from evals_server.integrations.mlflow.client import load_prompt

    return await load_prompt(reference)
