"""The `preference` scorer: a judge sees the candidate's answer beside main's, and picks one."""

import asyncio
from collections.abc import Mapping, Sequence
from functools import partial
from reprlib import repr as short_repr
from typing import Any

from pydantic import Field, field_validator

from evals_server.core.rows import Answer, Row
from evals_server.scorers import grading
from evals_server.scorers.base import BY_POSITION, SAME_ANSWER, TIE, Context, Score
from evals_server.scorers.grading import GRADER, JudgedScorer, Section, object_schema, refuse_a_copy
from evals_server.scorers.text import refuse_placeholders

_PICKS = {"A": 1.0, "B": 0.0, "TIE": TIE}
_SCHEMA = object_schema(
    {"reason": {"type": "string"}, "winner": {"type": "string", "enum": ["A", "B", "tie"]}}
)
_TASK = (
    "{grader}\n\nTwo answers, A and B, were given to the same question. Decide which is better by this "
    "rubric:\n{rubric}\n\nNeither their order nor their length makes one better. Say tie if neither is "
    "clearly better.\n\nReply with one JSON object and nothing else: "
    '{{"reason": "<one or two sentences>", "winner": "<A, B or tie>"}}'
)


class Preference(JudgedScorer):
    """1 when a judge prefers the candidate's answer, 0 when it prefers main's, and 0.5 for a tie."""

    kind = "preference"
    pairwise = True
    needs_expected = True  # A trace has no answer of main.

    rubric: str = Field(
        "The better answer is more correct, does what was asked, and is more useful to the person who asked.",
        min_length=1,
        description="What makes one answer better than another, in plain words.",
    )

    @field_validator("rubric")
    @classmethod
    def _has_no_placeholder(cls, rubric: str) -> str:
        return refuse_placeholders(rubric, "llm-rubric")

    def skip_reason(self, row: Row) -> str:
        return ""

    async def score(self, row: Row, answer: Answer, context: Context) -> Score:
        main = context.main_answer
        assert main is not None, "the panel runs a pairwise scorer only with an answer of main"
        if (answer.text.strip(), answer.tool_calls) == (main.text.strip(), main.tool_calls):
            return Score(TIE, SAME_ANSWER)
        # Judges favour a position, so a pick counts only if it holds in both orders.
        # Both calls end before a failure is raised, so that neither outlives the row and goes uncounted.
        first, second = await asyncio.gather(
            self._pick(row, answer, main, context),
            self._pick(row, main, answer, context),
            return_exceptions=True,
        )
        if isinstance(first, BaseException):
            raise first
        if isinstance(second, BaseException):
            raise second
        if first.value != 1 - (second.value or 0):
            return Score(TIE, BY_POSITION)
        return first._replace(reason=f"A is the candidate's answer, and B is main's. {first.reason}")

    async def _pick(self, row: Row, first: Answer, second: Answer, context: Context) -> Score:
        """Score 1 if the judge prefers the answer that it is shown first."""
        sections = [
            *grading.question(row),
            *grading.expectations(row),
            *grading.each("guideline", row.guidelines),
            *grading.each("reference_passage", row.contexts),
        ]
        for label, answer in (("A", first), ("B", second)):
            sections += grading.each(f"tool_call_of_{label}", map(grading.call_text, answer.tool_calls))
            sections.append((f"answer_{label}", answer.text))
        task = _TASK.format(grader=GRADER, rubric=self.rubric)
        return await self._ask(context, task, sections, _SCHEMA, partial(_read_pick, sections))


def _read_pick(sections: Sequence[Section], reply: Mapping[str, Any]) -> Score:
    winner = str(reply.get("winner")).strip().upper().removeprefix("ANSWER").strip(" _")
    if winner not in _PICKS:
        raise ValueError(f'its "winner", {short_repr(reply.get("winner"))}, is not A, B or tie')
    refuse_a_copy(reply, sections)
    return Score(_PICKS[winner], str(reply.get("reason") or ""))
