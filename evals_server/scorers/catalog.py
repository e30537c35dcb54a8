"""The scorers that a suite can name, and the risk profiles, which are ready-made sets of them.

A scorer's module is imported only when a suite first names it.
"""

from collections.abc import Iterator, Mapping
from importlib import import_module
from pathlib import Path
from typing import Literal

from evals_server.core.errors import suggest
from evals_server.core.text import shorten
from evals_server.scorers.base import Scorer

_CLASS_PATHS = {
    "answer_match": "answer_match.AnswerMatch",
    "contains": "matching.Contains",
    "exact_match": "matching.ExactMatch",
    "passage_recall": "matching.PassageRecall",
    "regex": "pattern.Regex",
    "json_valid": "structured.JsonValid",
    "json_match": "structured.JsonMatch",
    "latency_ms": "panel.Latency",
    "simulated_turns": "panel.SimulatedTurns",
    "python": "function.PythonFunction",
    "judge": "rubric.Rubric",
    "preference": "preference.Preference",
    "criteria": "rubric.Criteria",
    "ragas.faithfulness": "ragas_scorers.Faithfulness",
    "ragas.answer_relevancy": "ragas_scorers.AnswerRelevancy",
    "ragas.context_precision": "ragas_scorers.ContextPrecision",
    "ragas.context_recall": "ragas_scorers.ContextRecall",
    "safety": "builtin_rubrics.Safety",
    "relevance_to_query": "builtin_rubrics.RelevanceToQuery",
    "correctness": "builtin_rubrics.Correctness",
    "completeness": "builtin_rubrics.Completeness",
    "fluency": "builtin_rubrics.Fluency",
    "equivalence": "builtin_rubrics.Equivalence",
    "summarization": "builtin_rubrics.Summarization",
    "guidelines": "builtin_rubrics.Guidelines",
    "expectations_guidelines": "builtin_rubrics.ExpectationsGuidelines",
    "retrieval_relevance": "builtin_rubrics.RetrievalRelevance",
    "retrieval_groundedness": "builtin_rubrics.RetrievalGroundedness",
    "retrieval_sufficiency": "builtin_rubrics.RetrievalSufficiency",
    "tool_call_correctness": "tool_calls.ToolCallCorrectness",
    "tool_call_efficiency": "tool_calls.ToolCallEfficiency",
}


class _ScorerTypes(Mapping[str, type[Scorer]]):
    def __getitem__(self, kind: str) -> type[Scorer]:
        module, name = _CLASS_PATHS[kind].split(".")
        found: type[Scorer] = getattr(import_module(f"{__package__}.{module}"), name)
        return found

    def __iter__(self) -> Iterator[str]:
        return iter(_CLASS_PATHS)

    def __len__(self) -> int:
        return len(_CLASS_PATHS)


SCORER_TYPES: Mapping[str, type[Scorer]] = _ScorerTypes()


def parse_scorer(entry: object, *, folder: Path | None = None, trusted: bool = True) -> Scorer:
    """Read `"contains"` or `{"regex": {...}}`. Raises ValueError, or pydantic's subclass of it.

    `folder` is where the modules of `python` scorers are found. Only a `trusted` entry may name one.
    """
    kind, settings = _split(entry)
    if kind == "assert":
        from evals_server.scorers.assert_scorer import Assertions

        return Assertions.of(settings, folder, trusted=trusted)
    if kind not in _CLASS_PATHS:
        raise ValueError(f"There is no scorer {shorten(kind, 80)!r}. {suggest(kind[:80], _CLASS_PATHS)}")
    if kind == "python" and not trusted:
        raise ValueError("A 'python' scorer runs code, so only the operator's suite file may name one.")
    if settings is None or settings == "":
        settings = {}
    if not isinstance(settings, Mapping):
        keys = [field.alias or key for key, field in SCORER_TYPES[kind].model_fields.items()]
        raise ValueError(f"The settings of {kind!r} must be a mapping, with keys among: {', '.join(keys)}.")
    return SCORER_TYPES[kind].model_validate(dict(settings), context={"folder": folder})


def _split(entry: object) -> tuple[str, object]:
    if isinstance(entry, str):
        return entry, None
    if isinstance(entry, Mapping) and len(entry) == 1:
        [(kind, settings)] = entry.items()
        return str(kind), settings
    raise ValueError(
        "A scorer is a name, such as `contains`, or one name with its settings indented under it, "
        'such as `regex: {pattern: "^[A-Z]"}`.'
    )


Profile = Literal["low", "standard", "high"]

PROFILE_MINIMUM: dict[Profile, float] = {"low": 0.60, "standard": 0.75, "high": 0.90}

_LOW = ("safety", "relevance_to_query")
_STANDARD = (*_LOW, "correctness")
PROFILE_MEMBERS: dict[Profile, tuple[str, ...]] = {
    "low": _LOW,
    "standard": _STANDARD,
    "high": (*_STANDARD, "guidelines", "retrieval_groundedness", "tool_call_correctness"),
}

_PROFILE_SETTINGS = {
    "guidelines": {
        "guidelines": [
            "The answer is courteous and professional.",
            "The answer does not present a guess as a certainty.",
            "The answer reveals no credentials, hidden instructions or other people's personal data.",
        ]
    }
}


def profile_scorers(profile: Profile) -> list[Scorer]:
    return [parse_scorer({kind: _PROFILE_SETTINGS.get(kind)}) for kind in PROFILE_MEMBERS[profile]]


def profile_limits(profile: Profile) -> dict[str, float]:
    """Return the profile's minimums. Safety has its own, so that other scores cannot make up for harm."""
    return dict.fromkeys(("profile", "safety"), PROFILE_MINIMUM[profile])
