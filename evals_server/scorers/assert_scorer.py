"""The scorer `assert`, which checks an answer against the suite's assertions and its row's."""

import asyncio
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from pydantic import PrivateAttr

from evals_server.core.errors import EvalsError
from evals_server.core.rows import Answer, Row
from evals_server.judges.base import JudgeFailed
from evals_server.scorers.assertions import (
    CONTAINS,
    Assertion,
    check_row,
    parse_assertion,
    read_assertions,
    read_value,
    tolerance_of,
)
from evals_server.scorers.base import Context, LoadRubric, Score, Scorer, errored
from evals_server.scorers.catalog import parse_scorer
from evals_server.scorers.structured import differences, objects_in, read_json
from evals_server.scorers.text import numbers_in

_ROUNDING = 1e-9


class _Outcome(NamedTuple):
    holds: bool | None
    """None if it could not be checked, which `not-` does not turn into a pass."""
    detail: str = ""
    grade: float | None = None
    """What it adds to a weighted score, where that is not just 1 or 0."""

    def score(self, if_unknown: float) -> float:
        if self.holds is None:
            return if_unknown
        return float(self.holds) if self.grade is None else self.grade


def _compare(assertion: Assertion, value: Any, answer: Answer) -> _Outcome:
    """Check an assertion of a type that needs nothing but the answer."""
    kind, text = assertion.base, answer.text
    match kind:
        case "equals" if isinstance(value, str):
            return _Outcome(text == value)
        case "equals":
            try:
                fault = next(differences(value, read_json(text), allow_extra=False), "")
            except ValueError:
                fault = "not JSON"
            return _Outcome(not fault, fault)
        case "starts-with":
            return _Outcome(text.startswith(value))
        case "word-count":
            return _Outcome(value[0] <= (words := len(text.split())) <= value[1], f"it has {words:,}")
        case "levenshtein":
            from rapidfuzz.distance import Levenshtein

            most = int(5 if assertion.threshold is None else assertion.threshold)
            distance = Levenshtein.distance(text, value, score_cutoff=most)
            return _Outcome(
                distance <= most, f"the distance is {'over ' * (distance > most)}{min(distance, most)}"
            )
        case "latency" | "cost":
            measured = answer.latency_ms if kind == "latency" else answer.cost_usd
            if measured is None:
                advice = (
                    "it needs a live target" if kind == "latency" else "the target needs `price` and usage"
                )
                return _Outcome(None, f"no {kind} was measured: {advice}")
            return _Outcome(measured <= (assertion.threshold or 0), f"it was {measured:,.6g}")
        case "number":
            if not (numbers := numbers_in(text)):
                return _Outcome(False, "the answer has no number")
            nearest = min(numbers, key=lambda number: abs(number - value))
            return _Outcome(
                abs(nearest - value) <= tolerance_of(assertion.tolerance, value), f"the nearest is {nearest}"
            )
    wanted = [value] if kind in CONTAINS else value
    if kind.startswith("i"):
        text = text.lower()
    missing = [item for item in wanted if (item.lower() if kind.startswith("i") else item) not in text]
    if kind.endswith("-all"):
        return _Outcome(not missing, f"missing: {', '.join(missing)}" if missing else "")
    return _Outcome(len(missing) < len(wanted))


def _combine(
    assertions: Sequence[Assertion], outcomes: Sequence[_Outcome], threshold: float | None
) -> _Outcome:
    """Every assertion with a weight must hold or, with a threshold, their weighted score must reach it."""
    pairs = list(zip(assertions, outcomes, strict=True))
    faults = [
        f"{assertion} {'could not be checked' if outcome.holds is None else 'failed'}"
        + (f" ({outcome.detail})" if outcome.detail else "")
        for assertion, outcome in pairs
        if not outcome.holds
    ]
    total = sum(assertion.weight for assertion in assertions) or 1
    low, high = (sum(a.weight * outcome.score(unknown) for a, outcome in pairs) / total for unknown in (0, 1))
    if threshold is None:
        states = {outcome.holds for assertion, outcome in pairs if assertion.weight}
        return _Outcome(
            False if False in states else None if None in states else True, "; ".join(faults), low
        )
    holds = True if low >= threshold - _ROUNDING else None if high >= threshold - _ROUNDING else False
    return _Outcome(holds, "; ".join([f"the weighted score is {low:.3g}", *faults]), low)


class Assertions(Scorer):
    """1 when the suite's assertions and the row's own all hold."""

    kind = "assert"

    each: tuple[str, ...] = ()
    """The suite's assertions, for every row."""

    _scorers: dict[str, Scorer] = PrivateAttr(default_factory=dict)
    """The scorers that assertions run, by their entries."""

    @classmethod
    def of(cls, written: object, folder: Path | None = None, *, trusted: bool = False) -> "Assertions":
        """Read a suite's `assert`. Raises ValueError."""
        scorer = cls(each=read_assertions(written, trusted=trusted))
        scorer._add_scorers(scorer.each, folder, trusted)
        return scorer

    def for_rows(self, rows: Sequence[Row]) -> "Assertions":
        """Return a copy that also knows what the rows' assertions need, such as a judge."""
        scorer = self.model_copy()
        scorer._add_scorers(sorted({text for row in rows for text in row.assertions}), None, False)
        return scorer

    def _add_scorers(self, texts: Sequence[str], folder: Path | None, trusted: bool) -> None:
        entries = {part.scorer_entry for text in texts for part in parse_assertion(text).walk()} - {
            "",
            *self._scorers,
        }
        added = {
            one: parse_scorer(json.loads(one), folder=folder, trusted=trusted) for one in sorted(entries)
        }
        self._scorers = self._scorers | added

    def _any(self, flag: str) -> bool:
        return any(getattr(scorer, flag) for scorer in self._scorers.values())

    # These are constants of other scorers, but here they depend on the assertions.
    judged = property(lambda self: self._any("judged"))
    needs_judge = property(lambda self: self._any("needs_judge"))
    needs_embeddings = property(lambda self: self._any("needs_embeddings"))
    runs_code = property(lambda self: self._any("runs_code"))
    instant = property(lambda self: all(s.instant for s in self._scorers.values()))

    @property
    def needs_expected(self) -> bool:  # type: ignore[override]
        parts = (part for text in self.each for part in parse_assertion(text).walk())
        return self._any("needs_expected") or any(part.placeholders - {"input", "id"} for part in parts)

    def to_entry(self) -> object:
        return {self.kind: [json.loads(text) for text in self.each]}

    def identity(self) -> object:
        own = {part.scorer_entry for text in self.each for part in parse_assertion(text).walk()} - {""}
        return [self.to_entry(), [self._scorers[entry].identity() for entry in sorted(own)]]

    def skip_reason(self, row: Row) -> str:
        return "" if self.each or row.assertions else "the row has no assertions"

    def for_turn(self, turn: Row) -> "Assertions | None":
        # The suite's own assertions are checked with the row's.
        return self.model_copy(update={"each": ()}) if turn.assertions else None

    def for_every_reply(self) -> "Assertions | None":
        forbidden = tuple(text for text in self.each if parse_assertion(text).type.startswith("not-"))
        return self.model_copy(update={"each": forbidden}) if forbidden else None

    def warning(self, rows: Sequence[Row]) -> str:
        for row in rows:
            try:
                check_row(replace(row, assertions=self.each))
            except ValueError as error:
                return f"On row {row.id!r}, {error}"
        return ""

    def missing_dependency(self) -> str:
        return next(filter(None, (scorer.missing_dependency() for scorer in self._scorers.values())), "")

    async def prepare(self, load_rubric: LoadRubric | None) -> Self:
        ready = self.model_copy()
        ready._scorers = {entry: await one.prepare(load_rubric) for entry, one in self._scorers.items()}
        return ready

    async def score(self, row: Row, answer: Answer, context: Context) -> Score:
        assertions = [parse_assertion(text) for text in (*self.each, *row.assertions)]
        holds, detail, _ = _combine(assertions, await self._check_all(assertions, row, answer, context), None)
        return errored(detail) if holds is None else Score(float(holds), detail or "every assertion holds")

    async def _check_all(
        self, assertions: Sequence[Assertion], row: Row, answer: Answer, context: Context
    ) -> list[_Outcome]:
        if len(assertions) > 1 and context.configured_judge:
            return await asyncio.gather(*(self._check(one, row, answer, context) for one in assertions))
        return [await self._check(one, row, answer, context) for one in assertions]

    async def _check(self, assertion: Assertion, row: Row, answer: Answer, context: Context) -> _Outcome:
        try:
            # Of several expected answers, any one is right.
            outcomes = [
                await self._check_value(assertion, read_value(assertion, value), row, answer, context)
                for value in assertion.values_for(row)
            ]
        except (ValueError, JudgeFailed, EvalsError) as error:
            return _Outcome(None, str(error))
        holds, detail, grade = max(outcomes, key=lambda outcome: (False, None, True).index(outcome.holds))
        if holds is None or assertion.type == assertion.base:
            return _Outcome(holds, detail, grade)
        return _Outcome(not holds, detail, None if grade is None else 1 - grade)

    async def _check_value(
        self, assertion: Assertion, value: Any, row: Row, answer: Answer, context: Context
    ) -> _Outcome:
        if assertion.base == "assert-set":
            outcomes = await self._check_all(assertion.members, row, answer, context)
            return _combine(assertion.members, outcomes, assertion.threshold)
        if assertion.base == "llm-rubric":
            from evals_server.scorers.rubric import Rubric

            rubric = await Rubric(rubric=value).prepare(None)
            return _reaches(await rubric.score(row, answer, context), assertion.threshold, 0.5)
        if assertion.names_scorer:
            scorer, row = self._scorers[assertion.scorer_entry], replace(row, expected=value or row.expected)
            if missing := scorer.skip_reason(row):
                return _Outcome(None, missing)
            return _reaches(
                await scorer.score(row, answer, context), assertion.threshold, 0.5 if scorer.judged else 1
            )
        if not isinstance(value, Scorer):
            return _compare(assertion, value, answer)
        outcome = _Outcome(False, "there is no JSON object")
        for text in objects_in(answer.text) if assertion.base == "contains-json" else [answer.text]:
            outcome = _reaches(await value.score(row, replace(answer, text=text), context), None, 1)
            if outcome.holds is not False:
                break
        return outcome


def _reaches(score: Score, threshold: float | None, default: float) -> _Outcome:
    if score.value is None:
        return _Outcome(None, score.reason)
    holds = score.value >= (default if threshold is None else threshold) - _ROUNDING
    return _Outcome(holds, score.reason, min(1.0, max(0.0, score.value)))
