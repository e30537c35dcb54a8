"""Metrics that come from a row's other scores.

The time of the call.

Runs a suite's scorers on one answer, and writes their scores into its result.
"""

import asyncio
import logging
import math
from collections.abc import Iterable, Sequence
from math import fsum
from typing import Literal, NamedTuple

from evals_api.v1.rows_pb2 import (
    SCORE_STATE_ERRORED,
    SCORE_STATE_SCORED,
    SCORE_STATE_SKIPPED,
    ModelUsage,
    RowResult,
)
from evals_server import __version__
from evals_server.core import limits
from evals_server.core.errors import EvalsError, FailedPrecondition, InvalidInput
from evals_server.core.metric import COST, LATENCY, TOKENS, Metric
from evals_server.core.rows import Answer, Row
from evals_server.core.secrets import redact
from evals_server.core.text import fingerprint, shorten, well_formed
from evals_server.judges.base import Judge, JudgeFailed
from evals_server.scorers.base import (
    FAILED_CALL,
    Context,
    LoadRubric,
    Score,
    Scorer,
    TimeBudget,
    errored,
    skipped,
)
from evals_server.scorers.catalog import PROFILE_MEMBERS, Profile

PROFILE = Metric("profile")
PASS_RATE = Metric("pass_rate")

_ROUNDING = 1e-9


def mean_of(result: RowResult, names: Sequence[str]) -> Score:
    """Skipped scores are left out. An errored one could have had any value, so the mean is errored too."""
    scores = {name: result.scores[name] for name in names if name in result.scores}
    if broken := [name for name, score in scores.items() if score.state == SCORE_STATE_ERRORED]:
        return errored(f"it depends on {', '.join(broken)}, which errored")
    values = {name: score.value for name, score in scores.items() if score.state == SCORE_STATE_SCORED}
    if not values:
        return skipped("no scorer gave this row a score from 0 to 1")
    reason = ", ".join(f"{name} {value:.3g}" for name, value in values.items())
    return Score(fsum(values.values()) / len(values), reason)


def passes(mean: Score, minimum: float) -> Score:
    if mean.value is None:
        return mean
    reached = mean.value >= minimum - _ROUNDING
    return Score(float(reached), f"{mean.value:.3g} against the row's minimum of {minimum:g} ({mean.reason})")


class Latency(Scorer):
    """Milliseconds of one live request, without queueing or backoff."""

    kind = "latency_ms"

    name: Literal["latency_ms"] = "latency_ms"

    @property
    def metrics(self) -> tuple[Metric, ...]:
        return (LATENCY,)

    async def score(self, row: Row, answer: Answer, context: Context) -> Score:
        if answer.latency_ms is None:
            return skipped("the call failed" if answer.error else "a recorded answer has no latency")
        return Score(answer.latency_ms)


logger = logging.getLogger(__name__)


def metrics_of(scorers: Iterable[Scorer], *, profile: Profile | None = None) -> dict[str, Metric]:
    """All that a threshold may name. Raises ValueError if two scorers share a name."""
    metrics: dict[str, Metric] = {}
    for scorer in scorers:
        for metric in scorer.metrics:
            if metric.name in metrics:
                raise ValueError(f"Two scorers are called {metric.name!r}. Give one of them another `name`.")
            metrics[metric.name] = metric
    derived = [*([PROFILE] if profile else []), PASS_RATE, LATENCY, TOKENS, COST]
    return metrics | {metric.name: metric for metric in derived}


class _Seat(NamedTuple):
    """A scorer with its metrics, which are worked out once rather than for each row."""

    scorer: Scorer
    metric: Metric
    parts: tuple[str, ...]

    @classmethod
    def of(cls, scorer: Scorer) -> "_Seat":
        first, *others = scorer.metrics
        return cls(scorer, first, tuple(metric.name for metric in others))


class Panel:
    """Made by `build_panel`."""

    def __init__(self, scorers: Sequence[Scorer], profile: Profile | None, judge: Judge | None) -> None:
        self.metrics = metrics_of(scorers, profile=profile)
        self.judged = judge is not None and any(scorer.judged for scorer in scorers)
        self.instant = all(scorer.instant for scorer in scorers)
        models = [getattr(s, "model", None) or judge.model for s in scorers if s.judged and judge]
        self.judge_model = _listed(models)
        self.rubric_ref = _listed(getattr(scorer, "reference", "") for scorer in scorers)
        identities = [scorer.identity() for scorer in scorers]
        self.fingerprint = fingerprint([__version__, identities, profile, self.judge_model])

        self._judge = judge
        self._seats = [_Seat.of(scorer) for scorer in scorers]
        self._profile_members = PROFILE_MEMBERS[profile] if profile else ()
        self._graded = [s.metric.name for s in self._seats if (s.metric.low, s.metric.high) == (0, 1)]
        self._context = Context(TimeBudget(), ModelUsage())

    async def score(self, row: Row, answer: Answer, result: RowResult) -> None:
        """Writes `result.scores` and `result.usage.judge`. Never raises."""
        await self._run(self._seats, row, answer, result)
        if answer.input_tokens is not None or answer.output_tokens is not None:
            _write(result, TOKENS.name, Score((answer.input_tokens or 0) + (answer.output_tokens or 0)))
        if answer.cost_usd is not None:
            _write(result, COST.name, Score(answer.cost_usd))

    async def rescore(self, row: Row, answer: Answer, result: RowResult) -> None:
        """Tries the errored scores again, and updates what derives from them."""
        broken = {name for name, score in result.scores.items() if score.state == SCORE_STATE_ERRORED}
        if broken:
            await self._run([seat for seat in self._seats if seat.metric.name in broken], row, answer, result)

    async def _run(self, seats: list[_Seat], row: Row, answer: Answer, result: RowResult) -> None:
        context = self._context
        if self.judged:
            context = Context(context.budget, result.usage.judge, self._judge)
        if self.instant or len(seats) == 1:
            for seat in seats:
                await _score_one(seat, row, answer, context, result)
        else:
            await asyncio.gather(*(_score_one(seat, row, answer, context, result) for seat in seats))

        if self._profile_members:
            _write(result, PROFILE.name, mean_of(result, self._profile_members))
        if row.min_score is not None:
            passed = FAILED_CALL if answer.error else passes(mean_of(result, self._graded), row.min_score)
            _write(result, PASS_RATE.name, passed)


async def build_panel(
    scorers: Iterable[Scorer],
    *,
    profile: Profile | None = None,
    judge: Judge | None = None,
    load_rubric: LoadRubric | None = None,
    always_latency: bool = False,
) -> Panel:
    """Loads all that the scorers need, so that what is missing stops a run before any question.

    `scorers` includes the profile's. `always_latency` adds `latency_ms` if it is not among them.
    """
    listed = list(scorers)
    if always_latency and not any(isinstance(scorer, Latency) for scorer in listed):
        listed.append(Latency())
    if judge is None and (judged := [scorer.name for scorer in listed if scorer.needs_judge]):
        raise FailedPrecondition(
            f"No judge is configured for {', '.join(judged)}. "
            "Add a `judge:` block to the suite file, or set JUDGE_URL and JUDGE_MODEL."
        )
    prepared = [await scorer.prepare(load_rubric) for scorer in listed]
    try:
        return Panel(prepared, profile, judge)
    except ValueError as error:
        raise InvalidInput(str(error)) from None


async def _score_one(seat: _Seat, row: Row, answer: Answer, context: Context, result: RowResult) -> None:
    scorer, metric, parts = seat
    if missing := scorer.lacks(row):
        score = skipped(missing)
    elif answer.error and metric.quality:
        score = scorer.score_failure(row, context)
    else:
        try:
            score = await scorer.score(row, answer, context)
        except (JudgeFailed, EvalsError) as error:
            score = errored(str(error))
        except Exception as error:
            logger.debug("Scorer %s broke on row %s: %s", metric.name, row.id, type(error).__name__)
            score = errored(f"{type(error).__name__}: {error}")
        if score.value is not None and not metric.low <= score.value <= metric.high:
            wanted = f" from {metric.low:g} to {metric.high:g}" if metric.bounded else ""
            score = errored(f"the scorer gave {score.value}, which is not a number{wanted}")
    _write(result, metric.name, score)
    for name in parts:
        _write(result, name, score.parts.get(name, score) if score.parts else score)


def _write(result: RowResult, name: str, score: Score) -> None:
    value, reason, broke, _ = score
    written = result.scores[name]
    if value is not None and math.isfinite(value):
        written.value = value
        written.state = SCORE_STATE_SCORED
    else:
        written.ClearField("value")
        written.state = SCORE_STATE_ERRORED if broke or value is not None else SCORE_STATE_SKIPPED
    written.reason = shorten(redact(well_formed(reason)), limits.REASON_CHARS) if reason else ""


def _listed(names: Iterable[str]) -> str:
    return ",".join(dict.fromkeys(name for name in names if name))
