"""What `gate`, `run` and `compare` return."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, cast

from evals_api.v1 import results_pb2 as pb
from evals_api.v1.rows_pb2 import SCORE_STATE_SCORED, RowResult
from evals_api.v1.variants_pb2 import VariantComparison
from evals_server.core.errors import InvalidInput, suggest
from evals_server.core.wire import Subject, runs_of, verdict_word
from evals_server.engine.result import changes_of
from evals_server.verdict.changes import Change, cause_of_change
from evals_server.verdict.table import Table

if TYPE_CHECKING:
    from pandas import DataFrame

Verdict = Literal["pass", "warn", "fail", "error"]
Outcome = Literal["best", "too close", "incomplete"]

_LOSSES: dict[int, Literal["broken", "flaky"]] = {pb.LOSS_BROKEN: "broken", pb.LOSS_FLAKY: "flaky"}


@dataclass(frozen=True, slots=True)
class Metric:
    """One metric's figures. Those about main are None for a run."""

    candidate: float | None
    main: float | None = None
    change: float | None = None
    interval: tuple[float, float] | None = None
    """The 95% interval of the change."""
    verdict: Verdict | None = None
    """None for a metric without a threshold."""


@dataclass(frozen=True, slots=True)
class Answer:
    """What one side gave for one row in one round."""

    side: str
    id: str
    round: int
    input: str
    expected: list[str]
    answer: str
    scores: dict[str, float | None]
    """A score is None if the row was skipped or the scorer broke, and `reasons` then says why."""
    reasons: dict[str, str]
    error: str
    """Why the call failed, or ""."""
    latency_ms: float | None
    contexts: list[str]
    tags: dict[str, str]
    traceback: str = field(repr=False)
    """Where a function raised `error`, or ""."""


@dataclass(frozen=True, slots=True)
class ChangedRow:
    """A row that the candidate lost or gained, with a typical answer of each side."""

    id: str
    input: str
    expected: list[str]
    candidate: str
    main: str
    metric: str
    candidate_score: float
    main_score: float
    cause: str = ""
    """Why it was lost, such as "passage_missed". It is "" for a row that was gained."""
    loss: Literal["broken", "flaky", ""] = ""
    """It is "" for a row that was gained, and for a lost one that is not known to be either."""


class Answers(NamedTuple):
    """All that one side answered, as the engine keeps it."""

    side: str
    results: Sequence[RowResult]
    tracebacks: Mapping[str, str]


class _Metrics(dict[str, Metric]):
    def __missing__(self, name: str) -> Metric:
        raise KeyError(f"There is no metric {name!r}. {suggest(str(name), self)}")


class Result:
    """The verdict of a gate or a run, with the figures and answers behind it. It is true if it passed."""

    def __init__(self, subject: Subject, table: Table, sides: Sequence[Answers]) -> None:
        self._subject, self._table, self._sides = subject, table, sides

    @property
    def id(self) -> str:
        """With `store=True`, this is the id that `evals runs show` takes."""
        return self._subject.id

    @property
    def verdict(self) -> Verdict:
        return _word(self._subject.verdict)

    @property
    def reasons(self) -> list[str]:
        return [reason.message for reason in self._subject.reasons]

    @property
    def rounds(self) -> int:
        return self._subject.rounds

    @cached_property
    def metrics(self) -> dict[str, Metric]:
        """The figures of each metric, and of each threshold such as "latency_ms.p95"."""
        found = _Metrics()
        for name, summary in runs_of(self._subject)[0].metrics.items():
            found[name] = Metric(_optional(summary, "mean"))
        for row in self._subject.comparison.metrics:
            interval = (row.change_low, row.change_high) if row.HasField("change_low") else None
            figures = (_optional(row, name) for name in ("candidate", "baseline", "change"))
            candidate, main, change = figures
            verdict = _word(row.verdict) if row.verdict else None
            found[row.metric] = Metric(candidate, main, change, interval, verdict)
        return found

    @cached_property
    def lost(self) -> list[ChangedRow]:
        """Every row on which the candidate did worse than main, the worst first."""
        return self._changed(pb.TREND_WORSE)

    @property
    def causes(self) -> dict[str, int]:
        """How many rows were lost to each cause, the most common first."""
        return {_cause_name(found.cause): found.count for found in self._subject.comparison.causes}

    @cached_property
    def gained(self) -> list[ChangedRow]:
        return self._changed(pb.TREND_BETTER)

    @cached_property
    def answers(self) -> list[Answer]:
        return [_answer(side, result) for side in self._sides for result in side.results]

    @property
    def failed_calls(self) -> list[Answer]:
        return [_answer(side, result) for side in self._sides for result in side.results if result.error]

    def assert_passed(self, *, fail_on: Literal["fail", "warn"] = "fail") -> None:
        """Raise AssertionError, with the summary as its text, wherever the command would not exit with 0."""
        __tracebackhide__ = True
        if fail_on not in ("fail", "warn"):
            raise InvalidInput(f'fail_on is "fail" or "warn", not {fail_on!r}.')
        if not self or self.verdict == fail_on:
            raise AssertionError(str(self))

    def to_pandas(self) -> DataFrame:
        """Return one line for each answer, with a column for each score and tag."""
        return _frame(self.answers)

    def to_html(self) -> str:
        """Return the whole report as one page, as `--html` writes it."""
        from evals_server.library.views import page

        return page(self._subject, self._sides, self._changes(unchanged=True))

    def _repr_html_(self) -> str:
        from evals_server.library.views import framed

        return framed(self.to_html())

    def __bool__(self) -> bool:
        return self.verdict in ("pass", "warn")

    def __repr__(self) -> str:
        from evals_server.library.views import summary

        return summary(self._subject, self._sides)

    def _changes(self, *, unchanged: bool) -> list[tuple[Change, RowResult, RowResult]]:
        if self._table.main is None or not self._subject.comparison.metrics:
            return []
        changes = changes_of(self._table, self._subject.reasons, include_unchanged=unchanged)
        ours, theirs = ({(one.position, one.round): one for one in side.results} for side in self._sides)
        return [
            (one, ours[one.position, one.candidate_round], theirs[one.position, one.baseline_round])
            for one in changes
        ]

    def _changed(self, trend: pb.Trend.ValueType) -> list[ChangedRow]:
        return [
            ChangedRow(
                *(new.row_id, new.input, list(new.expected), new.answer, old.answer),
                *(change.metric, change.candidate_score, change.baseline_score),
                cause=_cause_name(cause_of_change(change, new, old)),
                loss=_LOSSES.get(change.loss, ""),
            )
            for change, new, old in self._changes(unchanged=False)
            if change.trend == trend
        ]


class Comparison(Mapping[str, Result]):
    """Which side of `compare` is best, if any, and the result of each side by its name."""

    def __init__(self, found: VariantComparison, results: Mapping[str, Result]) -> None:
        self._found, self._results = found, results

    @property
    def outcome(self) -> Outcome:
        return cast(Outcome, self._found.wording.status)

    @property
    def best(self) -> str | None:
        """The side that beats each of the others by more than chance."""
        return self._found.best or None

    @property
    def metric(self) -> str:
        """The metric that decided."""
        return self._found.metric

    def __getitem__(self, name: str) -> Result:
        return self._results[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

    def to_pandas(self) -> DataFrame:
        """Return one line for each answer of each side."""
        return _frame([answer for result in self.values() for answer in result.answers])

    def to_html(self) -> str:
        """Return the table and a grid of questions by sides as one page, as `--html` writes it."""
        from evals_server.reporters.variants import render_html

        return render_html(self._found, [result._sides[0].results for result in self.values()])

    def _repr_html_(self) -> str:
        from evals_server.library.views import framed

        return framed(self.to_html())

    def __repr__(self) -> str:
        from evals_server.library.views import table

        return table(self._found, [result._sides[0] for result in self.values()])


def _word(verdict: pb.Verdict.ValueType) -> Verdict:
    return cast(Verdict, verdict_word(verdict))


def _optional(message: Any, name: str) -> float | None:
    return cast(float, getattr(message, name)) if message.HasField(name) else None


def _answer(side: Answers, result: RowResult) -> Answer:
    scores = sorted(result.scores.items())
    return Answer(
        side=side.side,
        id=result.row_id,
        round=result.round,
        input=result.input,
        expected=list(result.expected),
        answer=result.answer,
        scores={name: score.value if score.state == SCORE_STATE_SCORED else None for name, score in scores},
        reasons={name: score.reason for name, score in scores if score.reason},
        error=result.error,
        latency_ms=_optional(result, "latency_ms"),
        contexts=list(result.contexts),
        tags=dict(result.tags),
        traceback=side.tracebacks.get(result.error, ""),
    )


def _frame(answers: Sequence[Answer]) -> DataFrame:
    try:
        from pandas import DataFrame
    except ImportError:
        raise ImportError("to_pandas needs pandas. Install it with `pip install pandas`.") from None
    own = ("side", "id", "round", "input", "expected", "answer", "error")
    return DataFrame(
        [
            {name: getattr(answer, name) for name in own}
            | {f"scores.{name}" if name in own else name: score for name, score in answer.scores.items()}
            | {"latency_ms": answer.latency_ms}
            | {f"tags.{name}": value for name, value in answer.tags.items()}
            for answer in answers
        ]
    )


def tested_answers(result: Result) -> Sequence[RowResult]:
    """Return the answers of a run, or of a gate's candidate."""
    return result._sides[0].results


def _cause_name(cause: pb.Cause.ValueType) -> str:
    return pb.Cause.Name(cause).removeprefix("CAUSE_").lower() if cause else ""
