"""Four scorers whose values the Ragas library computes, by asking our judge."""

import asyncio
import math
import os
from importlib import import_module
from importlib.util import find_spec
from typing import ClassVar, Self

from evals_server.core import limits
from evals_server.core.errors import FailedPrecondition, install_command
from evals_server.core.rows import Answer, Row
from evals_server.scorers.base import Context, LoadRubric, Score, errored, skipped
from evals_server.scorers.builtin_rubrics import TOO_MANY_PASSAGES
from evals_server.scorers.grading import JudgedScorer

_NO_CLAIMS = skipped("the answer makes no claims to check")


class _Ragas(JudgedScorer):
    ragas_class: ClassVar[str]

    def missing_dependency(self) -> str:
        return "" if find_spec("ragas") else f"{self.kind} needs the Ragas library. {_how_to_install()}"

    async def prepare(self, load_rubric: LoadRubric | None) -> Self:
        os.environ.setdefault("RAGAS_DO_NOT_TRACK", "true")
        try:
            # The import takes seconds.
            await asyncio.to_thread(import_module, "evals_server.scorers.ragas_bridge")
        except ImportError as error:
            raise FailedPrecondition(
                f"{self.kind} needs the Ragas library, which did not load ({error}). {_how_to_install()}"
            ) from None
        return self

    def identity(self) -> object:
        from evals_server.scorers.ragas_bridge import VERSION

        return [self.to_entry(), VERSION]

    async def _measure(self, context: Context, if_undefined: Score, **inputs: object) -> Score:
        from evals_server.scorers.ragas_bridge import measure

        value, reason = await measure(self.ragas_class, context, self.model, self.needs_embeddings, inputs)
        if math.isnan(value):
            return if_undefined
        # Ragas gives 0.99999999995 for 1, which would break `min: 1`, and a cosine can be below 0.
        return Score(max(0.0, round(value, 9)), reason)


class Faithfulness(_Ragas):
    """The share of the answer's claims that the passages support."""

    kind = "ragas.faithfulness"
    ragas_class = "Faithfulness"

    async def score(self, row: Row, answer: Answer, context: Context) -> Score:
        if not answer.contexts:
            return context.no_passages
        if not answer.text.strip():
            return _NO_CLAIMS
        return await self._measure(
            context,
            _NO_CLAIMS,
            user_input=_transcript(row),
            response=answer.text,
            retrieved_contexts=list(answer.contexts),
        )


class AnswerRelevancy(_Ragas):
    """How near the question is to those that the judge infers from the answer."""

    kind = "ragas.answer_relevancy"
    ragas_class = "AnswerRelevancy"
    needs_embeddings = True

    async def score(self, row: Row, answer: Answer, context: Context) -> Score:
        if not answer.text.strip():
            return Score(0.0, "the answer is empty")
        undefined = errored("the embedding model returned a vector of zeros")
        # The question is only embedded, and earlier turns would pull it away from any inferred one.
        return await self._measure(context, undefined, user_input=row.input, response=answer.text)


class _OnReference(_Ragas):
    needs_expected = True

    async def score(self, row: Row, answer: Answer, context: Context) -> Score:
        """Ragas takes one reference and any expected answer is right, so the best one counts."""
        if not answer.contexts:
            return context.no_passages
        scores = []
        for reference in row.expected:
            score = await self._measure(
                context,
                errored("Ragas gave no value"),
                user_input=_transcript(row),
                reference=reference,
                retrieved_contexts=list(answer.contexts),
            )
            if score.errored or score.value == 1:
                return score
            scores.append(score)
        return max(scores, key=lambda score: score.value or 0.0)


class ContextPrecision(_OnReference):
    """Whether the passages that lead to the expected answer are ranked first."""

    kind = "ragas.context_precision"
    ragas_class = "ContextPrecisionWithReference"

    async def score(self, row: Row, answer: Answer, context: Context) -> Score:
        if len(answer.contexts) > limits.JUDGED_PASSAGES:
            return TOO_MANY_PASSAGES
        return await super().score(row, answer, context)


class ContextRecall(_OnReference):
    """The share of the expected answer's statements that the passages support."""

    kind = "ragas.context_recall"
    ragas_class = "ContextRecall"


def _transcript(row: Row) -> str:
    if len(row.messages) <= 1:
        return row.input
    return "\n".join(f"{turn.role}: {turn.content}" for turn in row.messages)


def _how_to_install() -> str:
    return f"Install it with: {install_command('ragas')}"
