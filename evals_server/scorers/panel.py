"""A panel runs a suite's scorers on one answer, and adds the metrics that derive from their scores."""

import asyncio
import logging
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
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
from evals_server.core.metric import COST, FIRST_TOKEN, LATENCY, MEASURED, TOKENS, Metric
from evals_server.core.rows import Answer, Row, messages_of
from evals_server.core.secrets import redact
from evals_server.core.text import fingerprint, shorten, well_formed, without_thoughts
from evals_server.core.wire import answer_of
from evals_server.judges.base import Judge, JudgeFailed
from evals_server.scorers.base import (
    FAILED_CALL,
    TIE,
    Context,
    LoadRubric,
    Score,
    Scorer,
    TimeBudget,
    errored,
    skipped,
)
from evals_server.scorers.catalog import PROFILE_MEMBERS, Profile

logger = logging.getLogger(__name__)

PROFILE = Metric("profile")
PASS_RATE = Metric("pass_rate")
ASSERT = Metric("assert")
SIMULATED_TURNS = Metric.cost("simulated_turns")

_NO_MAIN_ANSWER = errored("main has no usable answer to compare with")
_ROUNDING = 1e-9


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


class SimulatedTurns(Scorer):
    """The number of turns that a simulated user needed. A job with such a row gets this scorer by itself."""

    kind = "simulated_turns"
    # It is through this scorer that a job opens its judge, whose model plays the user.
    judged = needs_judge = True

    @property
    def metrics(self) -> tuple[Metric, ...]:
        return (Metric.cost(self.name),)

    def skip_reason(self, row: Row) -> str:
        return "" if row.user else "the row has no simulated user"

    def warning(self, rows: Sequence[Row]) -> str:
        return ""

    async def score(self, row: Row, answer: Answer, context: Context) -> Score:
        return skipped("the call failed") if answer.error else Score(len(answer.transcript))


def metrics_of(scorers: Iterable[Scorer], *, profile: Profile | None = None) -> dict[str, Metric]:
    """Return every metric that a threshold may name. Raises ValueError if two scorers share a name."""
    metrics: dict[str, Metric] = {}
    for scorer in scorers:
        for metric in scorer.metrics:
            if metric.name in metrics:
                raise ValueError(f"Two scorers are called {metric.name!r}. Give one of them another `name`.")
            metrics[metric.name] = metric
    derived = [*([PROFILE] if profile else []), PASS_RATE, ASSERT, SIMULATED_TURNS, *MEASURED]
    return metrics | {metric.name: metric for metric in derived}


class _Member(NamedTuple):
    """A scorer with its metrics, which are worked out once rather than for each row."""

    scorer: Scorer
    metric: Metric
    parts: tuple[str, ...]

    @classmethod
    def of(cls, scorer: Scorer) -> "_Member":
        first, *others = scorer.metrics
        return cls(scorer, first, tuple(metric.name for metric in others))


class Derived:
    """Works out `profile` and `pass_rate` from an answer's other scores."""

    def __init__(self, scorers: Sequence[Scorer], profile: Profile | None) -> None:
        self._profile_members = PROFILE_MEMBERS[profile] if profile else ()
        firsts = [scorer.metrics[0] for scorer in scorers if not scorer.pairwise]
        self._zero_to_one = [metric.name for metric in firsts if (metric.low, metric.high) == (0, 1)]

    def write(self, row: Row, result: RowResult, *, failed: bool = False) -> None:
        if self._profile_members:
            _write(result, PROFILE.name, mean_of(result, self._profile_members))
        if row.min_score is not None:
            passed = FAILED_CALL if failed else passes(mean_of(result, self._zero_to_one), row.min_score)
            _write(result, PASS_RATE.name, passed)


class Panel:
    """A suite's scorers, ready to run. Make one with `build_panel`."""

    def __init__(
        self, scorers: Sequence[Scorer], profile: Profile | None, judge: Judge | None, expects_passages: bool
    ) -> None:
        self.metrics = metrics_of(scorers, profile=profile)
        self.judged_scorers = sum(scorer.judged for scorer in scorers) if judge else 0
        self.judged = self.judged_scorers > 0
        self.checks_assertions = any(scorer.name == ASSERT.name for scorer in scorers)
        self.instant = all(scorer.instant for scorer in scorers)
        models = [getattr(s, "model", None) or judge.model for s in scorers if s.judged and judge]
        self.judge_model = _join_distinct(models)
        self.rubric_ref = _join_distinct(getattr(scorer, "reference", "") for scorer in scorers)
        identities = [scorer.identity() for scorer in scorers]
        self.fingerprint = fingerprint([__version__, identities, profile, self.judge_model, expects_passages])

        self.judge = judge
        self._members = [_Member.of(scorer) for scorer in scorers]
        self._graders = [each for each in self._members if each.scorer.judged and not each.scorer.pairwise]
        graded = [name for each in self._graders for name in (each.metric.name, *each.parts)]
        self.graded = {*graded, PROFILE.name, PASS_RATE.name} if graded and judge else set()
        """The metrics that may rest on the judge's grade of a single answer."""
        self._derived = Derived(scorers, profile)
        self._pairwise = [member for member in self._members if member.scorer.pairwise]
        self.compares = [member.metric.name for member in self._pairwise]
        """The metrics that compare the candidate's answers with main's."""
        self._context = Context(TimeBudget(), ModelUsage(), None, expects_passages)

    async def score(self, row: Row, answer: Answer, result: RowResult) -> None:
        """Write the answer's scores and the judge's usage into `result`. This never raises."""
        await self._run(self._members, row, answer, result)
        if answer.interrupted:
            return
        if answer.first_token_ms is not None:
            _write(result, FIRST_TOKEN.name, Score(answer.first_token_ms))
        # The sum of only some turns would let a limit pass.
        if answer.transcript and len({turn.answer.input_tokens is None for turn in answer.transcript}) > 1:
            return
        if answer.input_tokens is not None or answer.output_tokens is not None:
            _write(result, TOKENS.name, Score((answer.input_tokens or 0) + (answer.output_tokens or 0)))
        if answer.cost_usd is not None:
            _write(result, COST.name, Score(answer.cost_usd))

    async def rescore(self, row: Row, answer: Answer, result: RowResult) -> None:
        """Try the errored scores in `result` again, and update the metrics that derive from them."""
        broken = {name for name, score in result.scores.items() if score.state == SCORE_STATE_ERRORED}
        if broken:
            await self._run(
                [member for member in self._members if member.metric.name in broken], row, answer, result
            )

    async def regrade(self, row: Row, answer: Answer, result: RowResult) -> None:
        """Replace the judge's grades in `result`, with any corrections of them."""
        for _, metric, parts in self._graders:
            for name in (metric.name, *parts):
                result.scores[name].Clear()
        await self._run(self._graders, row, answer, result)

    async def compare(self, row: Row, main: Answer | None, result: RowResult) -> float:
        """Write the scores that compare the answer in `result` with main's, and return the highest."""
        if not result.error and self.is_comparable(result):
            answer, context = _as_scored(answer_of(result)), self._context_for(result)
            context = replace(context, main_answer=main and _as_scored(main))
            for scorer, metric, _ in self._pairwise:
                score = await _score_answer(scorer, metric, row, answer, context) if main else _NO_MAIN_ANSWER
                _write(result, metric.name, score)
        return max(result.scores[member.metric.name].value for member in self._pairwise)

    def shown(self, metric: str, rows: Sequence[Row]) -> list[int]:
        """Return the positions of the rows that have what this metric's scorer needs to rate an answer."""
        return [
            at
            for scorer, first, _ in self._members
            if first.name == metric and not scorer.pairwise and first is not LATENCY
            for at, row in enumerate(rows)
            if not scorer.skip_reason(row)
        ]

    def is_comparable(self, result: RowResult) -> bool:
        """Whether the answer may be compared. One that errored for a reason of its own stays errored."""
        scores = filter(None, (result.scores.get(member.metric.name) for member in self._pairwise))
        return all(
            score.state != SCORE_STATE_ERRORED or score.reason == _NO_MAIN_ANSWER.reason for score in scores
        )

    def mark_as_baseline(self, result: RowResult) -> None:
        """Give main's answer the score that the candidate's is measured from."""
        self._fill_comparisons(result, Score(TIE, "the candidate's answer is compared with this one"))

    def skip_comparison(self, result: RowResult) -> None:
        self._fill_comparisons(result, skipped("only a gate has an answer of main to compare with"))

    def _fill_comparisons(self, result: RowResult, score: Score) -> None:
        for member in self._pairwise:
            if member.metric.name not in result.scores:
                _write(result, member.metric.name, score)

    def _context_for(self, result: RowResult) -> Context:
        if not self.judged:
            return self._context
        return replace(self._context, usage=result.usage.judge, configured_judge=self.judge)

    async def _run(self, members: list[_Member], row: Row, answer: Answer, result: RowResult) -> None:
        answer, context = _as_scored(answer), self._context_for(result)
        if self.instant or len(members) == 1:
            for member in members:
                await _score_one(member, row, answer, context, result)
        else:
            await asyncio.gather(*(_score_one(member, row, answer, context, result) for member in members))
        self._derived.write(row, result, failed=bool(answer.error))


async def build_panel(
    scorers: Iterable[Scorer],
    *,
    profile: Profile | None = None,
    judge: Judge | None = None,
    load_rubric: LoadRubric | None = None,
    always_latency: bool = False,
    expects_passages: bool = False,
) -> Panel:
    """Load all that the scorers need, so that anything missing stops a job before a row is asked.

    `scorers` must include the profile's. `always_latency` adds `latency_ms` if it is not among them.
    `expects_passages` says that the target has a way to return passages, so that returning none scores 0.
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
        return Panel(prepared, profile, judge, expects_passages)
    except ValueError as error:
        raise InvalidInput(str(error)) from None


def _as_scored(answer: Answer) -> Answer:
    """Return the answer as every scorer sees it, which is without the model's thoughts."""
    text = without_thoughts(answer.text)
    return answer if text is answer.text else replace(answer, text=text)


async def _score_one(member: _Member, row: Row, answer: Answer, context: Context, result: RowResult) -> None:
    scorer, metric, parts = member
    if answer.interrupted:
        score = errored(answer.interrupted)
    elif scorer.pairwise and not answer.error:
        return  # The engine has this scored once main has answered too.
    elif answer.transcript and metric.quality:
        score = await _score_conversation(scorer, metric, row, answer, context)
    else:
        score = await _score_answer(scorer, metric, row, answer, context)
    _write(result, metric.name, score)
    for name in parts:
        _write(result, name, score.parts.get(name, score) if score.parts else score)


async def _score_conversation(
    scorer: Scorer, metric: Metric, row: Row, answer: Answer, context: Context
) -> Score:
    """Score the whole conversation and each turn that expects something, and return the worst score."""
    played = answer.transcript
    whole = replace(row, input=played[-1].input, messages=messages_of(played[:-1], played[-1].input))
    scores = [await _score_answer(scorer, metric, whole, answer, context)]
    checks = [(place, turn, scorer.for_turn(turn)) for place, turn in enumerate(row.turns)]
    if guard := scorer.for_every_reply():
        checks += [(at, Row("", turn.input, row.expected), guard) for at, turn in enumerate(played[:-1])]
    for place, turn, checker in checks:
        if checker:
            asked = replace(turn, id=row.id, tags=row.tags, messages=messages_of(played[:place], turn.input))
            reply = answer if answer.error else played[place].answer
            score = await _score_answer(checker, metric, asked, _as_scored(reply), context)
            scores.append(score._replace(reason=f"turn {place + 1}: {score.reason}"))
    # A turn that scored 0 settles the matter, whatever an errored one would have given.
    return min(
        scores, key=lambda s: (s.value != metric.low, not s.errored, math.inf if s.value is None else s.value)
    )


async def _score_answer(scorer: Scorer, metric: Metric, row: Row, answer: Answer, context: Context) -> Score:
    if missing := scorer.skip_reason(row):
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
    return score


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


def _join_distinct(names: Iterable[str]) -> str:
    return ",".join(dict.fromkeys(name for name in names if name))


def mean_of(result: RowResult, names: Sequence[str]) -> Score:
    """Average the named scores. Skipped ones are left out, and an errored one makes the mean errored."""
    scores = {name: result.scores[name] for name in names if name in result.scores}
    if broken := [name for name, score in scores.items() if score.state == SCORE_STATE_ERRORED]:
        return errored(f"it depends on {', '.join(broken)}, which errored")
    values = {name: score.value for name, score in scores.items() if score.state == SCORE_STATE_SCORED}
    if not values:
        return skipped("no scorer gave this row a score from 0 to 1")
    reason = ", ".join(f"{name} {value:.3g}" for name, value in values.items())
    return Score(fsum(values.values()) / len(values), reason)


def passes(mean: Score, minimum: float) -> Score:
    """Score 1 if a row's mean score reaches its minimum, and 0 if it does not."""
    if mean.value is None:
        return mean
    reached = mean.value >= minimum - _ROUNDING
    return Score(float(reached), f"{mean.value:.3g} against the row's minimum of {minimum:g} ({mean.reason})")
