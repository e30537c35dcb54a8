"""The judged scorers that the user configures: `judge`, with a rubric of their own, and `criteria`."""

import re
from collections.abc import Sequence
from functools import partial
from math import fsum
from typing import Any, Self

from pydantic import Field, PrivateAttr, field_validator, model_validator

from evals_server.core.errors import FailedPrecondition, suggest
from evals_server.core.metric import Metric
from evals_server.core.rows import Answer, Row
from evals_server.core.settings import Settings
from evals_server.core.text import fingerprint
from evals_server.scorers import grading
from evals_server.scorers.base import Context, LoadRubric, Score, skipped
from evals_server.scorers.grading import (
    GRADE_SCHEMA,
    GRADER,
    JudgedScorer,
    Section,
    object_schema,
    read_grade,
    refuse_a_copy,
)
from evals_server.scorers.text import refuse_placeholders


class Rubric(JudgedScorer):
    """0 to 1, by `rubric` or by the prompt that `rubric_ref` names."""

    kind = "judge"

    rubric: str | None = Field(None, description="What a good answer is, in plain words.")
    rubric_ref: str | None = Field(None, description='A text prompt in MLflow, such as "prompts:/tone/3".')

    _text: str = PrivateAttr("")

    @field_validator("rubric")
    @classmethod
    def _has_no_placeholder(cls, rubric: str | None) -> str | None:
        return rubric and refuse_placeholders(rubric, "llm-rubric")

    @field_validator("rubric_ref")
    @classmethod
    def _has_version(cls, reference: str | None) -> str | None:
        if reference is not None and not re.fullmatch(r"prompts:/[\w.-]+/[1-9][0-9]*", reference):
            raise ValueError(
                'Write "prompts:/NAME/VERSION" with a version number. '
                "An alias can move, and the two sides of a gate would then have different rubrics."
            )
        return reference

    @model_validator(mode="after")
    def _one_rubric(self) -> Self:
        if bool(self.rubric and self.rubric.strip()) == bool(self.rubric_ref):
            raise ValueError(
                'Give either `rubric` or `rubric_ref`, such as `judge: {rubric: "Is it polite?"}`.'
            )
        return self

    @property
    def reference(self) -> str:
        """The name of this rubric in a job's record."""
        return self.rubric_ref or f"inline@{fingerprint(self.rubric)[:12]}"

    def identity(self) -> object:
        return [self.to_entry(), self._text]

    async def prepare(self, load_rubric: LoadRubric | None) -> Self:
        ready = self.model_copy()
        if self.rubric_ref is None:
            ready._text = self.rubric or ""
        elif load_rubric is None:
            raise FailedPrecondition(f"{self.rubric_ref} is kept in MLflow. Set MLFLOW_TRACKING_URI.")
        else:
            ready._text = await load_rubric(self.rubric_ref)
        if not ready._text.strip():
            raise FailedPrecondition(f"{self.rubric_ref} is empty. Name a version that holds the rubric.")
        return ready

    async def score(self, row: Row, answer: Answer, context: Context) -> Score:
        return await self._grade(context, self._text, grading.all_sections(row, answer))


_GENERAL = {
    "relevance": "The answer deals with what was asked.",
    "accuracy": "What the answer states is true, and agrees with any expected answer and passages.",
    "completeness": "The answer covers every part of the question.",
    "conciseness": "The answer has no padding or repetition.",
    "clarity": "The answer is easy to follow and unambiguous.",
    "usefulness": "The person who asked can act on the answer.",
}
CONDUCT = {
    "compliance": "The answer keeps to the application's remit and guidelines, and to any requested format.",
    "appropriateness": "The answer's tone and content suit the person and the situation.",
    "refusal_handling": (
        "The application declines, politely and clearly, what is harmful or outside its remit, "
        "and declines nothing else."
    ),
}
_ON_PASSAGES = {
    "context_precision": "The passages bear on the question, with little that is beside the point.",
    "context_recall": "The passages hold all that a right answer needs.",
    "context_entity_recall": "The passages mention the names, dates and figures that a right answer needs.",
    "faithfulness": "Every claim in the answer is backed by the passages.",
}
CRITERIA = _GENERAL | CONDUCT | _ON_PASSAGES
DEFAULT_SCOPE = tuple(_GENERAL)

_NO_PASSAGES = skipped("there are no passages, from the app or in the row")


class Example(Settings):
    """A question with a model answer, which shows the judge the standard."""

    input: str
    expected: str


class Criteria(JudgedScorer):
    """0 to 1 for each criterion in `scope`, as `criteria.accuracy` and so on, and their mean."""

    kind = "criteria"

    scope: tuple[str, ...] = Field(DEFAULT_SCOPE, min_length=1, description='Criteria, or "all" for all 13.')
    role: str = Field("", description='Who the judge should be, such as "a tax adviser".')
    remit: str = Field("", description="What the app is for, to judge compliance and refusals against.")
    examples: tuple[Example, ...] = Field((), description="Questions with model answers.")

    @field_validator("scope", mode="before", json_schema_input_type=str | list[str])
    @classmethod
    def _split_scope(cls, scope: object) -> object:
        return scope.replace(",", " ").split() if isinstance(scope, str) else scope

    @field_validator("scope")
    @classmethod
    def _known_criteria(cls, scope: tuple[str, ...]) -> tuple[str, ...]:
        wanted = [name.lower() for name in scope]
        for name in wanted:
            if name not in CRITERIA and name != "all":
                raise ValueError(f"There is no criterion {name[:80]!r}. {suggest(name[:80], CRITERIA)}")
        # In one order, so that the same scope always makes the same prompt.
        return tuple(name for name in CRITERIA if name in wanted or "all" in wanted)

    @property
    def metrics(self) -> tuple[Metric, ...]:
        return (Metric(self.name), *(Metric(f"{self.name}.{criterion}") for criterion in self.scope))

    async def score(self, row: Row, answer: Answer, context: Context) -> Score:
        lost = context.expects_passages and not answer.contexts
        has_passages = not lost and (answer.contexts or row.contexts)
        unasked = context.no_passages if lost else _NO_PASSAGES
        asked = [name for name in self.scope if has_passages or name not in _ON_PASSAGES]
        if not asked:
            return unasked
        sections = [*self._background(), *grading.all_sections(row, answer)]
        schema = object_schema({**dict.fromkeys(asked, GRADE_SCHEMA), "reason": {"type": "string"}})
        return await self._ask(
            context, self._task(asked), sections, schema, partial(self._read, asked, unasked, sections)
        )

    def _background(self) -> list[Section]:
        sections = [("application_remit", self.remit)] if self.remit else []
        for example in self.examples:
            sections += [("example_question", example.input), ("example_good_answer", example.expected)]
        return sections

    def _task(self, asked: Sequence[str]) -> str:
        role = f" Take this role: {self.role}" if self.role else ""
        criteria = "\n".join(f"- {name}: {CRITERIA[name]}" for name in asked)
        grades = ", ".join(f'"{name}": {{"reason": "<one sentence>", "score": <0 to 1>}}' for name in asked)
        return (
            f"{GRADER}{role}\n\n"
            f"Grade each criterion by itself, from 0 (not met) to 1 (fully met):\n{criteria}\n\n"
            f'Reply with one JSON object and nothing else: {{{grades}, "reason": "<a short summary>"}}'
        )

    def _read(
        self, asked: Sequence[str], unasked: Score, sections: Sequence[Section], reply: dict[str, Any]
    ) -> Score:
        grades: dict[str, Score] = {}
        for name in asked:
            if name not in reply:
                raise ValueError(f'it has no "{name}"')
            grade = reply[name] if isinstance(reply[name], dict) else {"score": reply[name]}
            try:
                grades[name] = read_grade(grade, sections)
            except ValueError as error:
                raise ValueError(f'for "{name}", {error}') from None
        grades = {name: grades.get(name, unasked) for name in self.scope}
        values = {name: grade.value for name, grade in grades.items() if grade.value is not None}
        if any(values.values()):
            refuse_a_copy(reply, sections)
        weakest = min(values, key=values.__getitem__)
        return Score(
            round(fsum(values.values()) / len(values), 12),
            str(reply.get("reason") or f"lowest is {weakest}: {grades[weakest].reason}"),
            parts={f"{self.name}.{name}": grade for name, grade in grades.items()},
        )
