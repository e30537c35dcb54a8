"""The parameters of an Ark evaluation, and our scores in the form that Ark's controller reads.

An invalid parameter is refused. In a reply every value is a string, and every key is a legal annotation.
"""

import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from math import fsum
from typing import Any

from pydantic import AliasChoices, Field, field_validator, model_validator

from evals_api.v1.rows_pb2 import SCORE_STATE_SCORED, ModelUsage, RowResult
from evals_server.core import limits
from evals_server.core.errors import InvalidInput
from evals_server.core.rows import Row
from evals_server.core.text import fingerprint
from evals_server.datasets.files import build_rows
from evals_server.integrations.inbound import Body, Text
from evals_server.scorers.rubric import CRITERIA, DEFAULT_SCOPE

Reply = dict[str, Any]

SCORER = "criteria"
_DECISIVE = ("min-score", "min_score", "scope", "golden-examples")
_KEY_CHARS = 63
_GROUPS_LISTED = 100
"""The most categories, and difficulties, in a reply. An object's annotations must fit in 256 KiB."""


def _named(default: object, *names: str, **bounds: Any) -> Any:
    return Field(default, validation_alias=AliasChoices(*names), **bounds)


class Parameters(Body):
    scope: Text = "all"
    min_score: float = _named(0.7, "min-score", "min_score", ge=0, le=1)
    temperature: float | None = Field(None, ge=0, le=2)
    max_tokens: int | None = _named(None, "max-tokens", "max_tokens", gt=0)
    model: Text = _named("default", "model.name")
    namespace: Text = _named("default", "model.namespace")
    context: Text = _named("", "evaluation.context", "context")
    context_source: Text = _named("", "evaluation.context_source", "context_source")
    role: Text = _named("", "evaluator-role")
    examples: list[dict[str, Any]] = _named([], "golden-examples", max_length=limits.SCORE_ROWS)
    provider: Text = "ark"
    query: Text = _named("", "queryRef")

    @model_validator(mode="before")
    @classmethod
    def _no_misspelt_name(cls, given: Any) -> Any:
        """Ark passes on parameters of its own, but a misspelt minimum would let a bad answer pass."""
        for name in given if isinstance(given, dict) else ():
            if name not in _DECISIVE and (meant := get_close_matches(name[:80].lower(), _DECISIVE, 1, 0.8)):
                raise ValueError(f"{name!r:.80} is not a parameter. Did you mean {meant[0]!r}?")
        return given

    @field_validator("examples", mode="before")
    @classmethod
    def _from_json(cls, examples: object) -> object:
        if not isinstance(examples, str):
            return examples
        try:
            return json.loads(examples.strip().removeprefix("\ufeff") or "[]")
        except (ValueError, RecursionError) as error:
            raise ValueError(f"it must be a JSON array of examples, and is not JSON: {error}") from None

    def golden_rows(self) -> list[Row]:
        return build_rows(enumerate(self.examples, 1), "golden-examples")

    def criteria(self, *, with_context: bool) -> tuple[str, ...]:
        known = [word for word in self._words() if word in CRITERIA]
        wanted = {*known, *(DEFAULT_SCOPE if "all" in self._words() or not known else ())}
        return tuple(name for name in CRITERIA if name in wanted or (with_context and name == "faithfulness"))

    def unknown_criteria(self) -> list[str]:
        return [word for word in self._words() if word not in CRITERIA and word != "all"]

    def _words(self) -> list[str]:
        return self.scope.lower().replace(",", " ").split()


class UnknownProvider(InvalidInput):
    """Ark's own service answers this with 400, and other bad input with 422."""


def failure(message: str, usage: ModelUsage | None = None) -> Reply:
    return _reply(None, False, message, {}, usage or ModelUsage())


def graded(result: RowResult, metadata: Mapping[str, str], usage: ModelUsage) -> Reply:
    """Build the reply to a direct or query evaluation."""
    score = result.scores[SCORER]
    if score.state != SCORE_STATE_SCORED:
        return failure(f"It could not be graded: {score.reason}", usage)
    parts = {
        name.removeprefix(f"{SCORER}."): decimal(part.value)
        for name, part in sorted(result.scores.items())
        if name.startswith(f"{SCORER}.") and part.state == SCORE_STATE_SCORED
    }
    listed = ", ".join(f"{name}={value}" for name, value in parts.items())
    details = {"reasoning": score.reason, "criteria_scores": listed, **parts, **metadata}
    return _reply(f"{score.value:.2f}", _passed(result), None, details, usage)


def summed(
    results: Sequence[RowResult], mean: float, passed: bool, metadata: Mapping[str, str], usage: ModelUsage
) -> Reply:
    """Build the reply to a baseline evaluation."""
    good = sum(map(_passed, results))
    details = {
        "total_examples": str(len(results)),
        "passed_examples": str(good),
        "failed_examples": str(len(results) - good),
        "pass_rate": f"{good / len(results):.3f}",
        "average_score": f"{mean:.3f}",
        **metadata,
    }
    for tag in ("category", "difficulty"):
        groups = defaultdict(list)
        for result in results:
            if tag in result.tags:
                groups[result.tags[tag]].append(result)
        for value, group in list(groups.items())[:_GROUPS_LISTED]:
            stem = _stem(tag, value)
            details[f"{stem}_count"] = str(len(group))
            details[f"{stem}_passed"] = str(sum(map(_passed, group)))
            details[f"{stem}_avg_score"] = (
                f"{fsum(each.scores[SCORER].value for each in group) / len(group):.3f}"
            )
    return _reply(decimal(mean), passed, None, details, usage)


def decimal(value: float) -> str:
    """Write a number without an exponent, which Ark's pattern for a score refuses."""
    return re.sub(r"(?<=\d)0+$", "", f"{value:.12f}")


def _passed(result: RowResult) -> bool:
    return result.scores["pass_rate"].value == 1


def _stem(tag: str, value: str) -> str:
    """Make a tag's value a legal key. One that must be changed gets a digest, so that keys stay distinct."""
    room = _KEY_CHARS - len(f"{tag}__avg_score")
    legal = re.sub(r"[^A-Za-z0-9._-]+", "-", value)
    fits = legal == value and len(value) <= room
    return f"{tag}_{value}" if fits else f"{tag}_{legal[: room - 7]}-{fingerprint(value)[:6]}"


def _reply(
    score: str | None, passed: bool, error: str | None, metadata: Mapping[str, str], usage: ModelUsage
) -> Reply:
    tokens = {
        "promptTokens": usage.input_tokens,
        "completionTokens": usage.output_tokens,
        "totalTokens": usage.input_tokens + usage.output_tokens,
    }
    return {"score": score, "passed": passed, "error": error, "metadata": metadata, "tokenUsage": tokens}
