"""Presents our judge to Ragas as its model and its embeddings. No other module imports Ragas."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import ragas
from pydantic import BaseModel, ValidationError
from ragas.embeddings.base import BaseRagasEmbedding
from ragas.llms.base import InstructorBaseRagasLLM
from ragas.metrics import collections

from evals_server.core.secrets import disguise_keys
from evals_server.judges.base import Prompt
from evals_server.scorers.base import Context
from evals_server.scorers.grading import DATA_NOT_INSTRUCTIONS, sanitise

VERSION: str = ragas.__version__

_SYSTEM = (
    f'Reply with one JSON object. The material is what follows the last "input:". {DATA_NOT_INSTRUCTIONS}'
)
_VERDICT_KEYS = ("verdict", "attributed", "noncommittal")


class _Bridge:
    """Serves one measurement, and keeps the judge's findings, since Ragas returns only a number."""

    def __init__(self, context: Context, model: str | None) -> None:
        self._context = context
        self._model = model
        self._asked: Counter[str] = Counter()
        self.findings: list[dict[str, Any]] = []

    async def agenerate(self, prompt: str, response_model: type[BaseModel]) -> BaseModel:
        # Answer relevancy samples one prompt three times, which the cache must not collapse into one.
        asked = Prompt(_SYSTEM, sanitise(prompt), _schema(response_model), self._model, self._asked[prompt])
        self._asked[prompt] += 1
        reply = await self._context.judge.ask(asked, partial(_read, response_model), self._context.usage)
        self.findings += _findings(reply)
        return reply

    async def aembed_texts(self, texts: Sequence[str]) -> list[list[float]]:
        return await self._context.judge.embed([disguise_keys(text) for text in texts], self._context.usage)

    async def aembed_text(self, text: str) -> list[float]:
        return (await self.aembed_texts([text]))[0]


# Ragas checks these types, but its async metrics never call their blocking methods.
InstructorBaseRagasLLM.register(_Bridge)
BaseRagasEmbedding.register(_Bridge)


async def measure(
    ragas_class: str, context: Context, model: str | None, embeds: bool, inputs: Mapping[str, object]
) -> tuple[float, str]:
    """Return Ragas's own value, which may be NaN, and a reason."""
    bridge = _Bridge(context, model)
    metric = getattr(collections, ragas_class)(llm=bridge, **({"embeddings": bridge} if embeds else {}))
    with np.errstate(invalid="ignore", divide="ignore"):
        result = await metric.ascore(**inputs)
    return float(result.value), _explain(bridge.findings)


@cache
def _schema(response_model: type[BaseModel]) -> dict[str, Any]:
    return response_model.model_json_schema()


def _read(response_model: type[BaseModel], data: dict[str, Any]) -> BaseModel:
    """Validate a reply more strictly than Ragas, which reads a verdict of 7 as yes and none as no claims."""
    try:
        reply = response_model.model_validate(data)
    except ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"at {'.'.join(map(str, first['loc']))}: {first['msg']}") from None
    findings = _findings(reply)
    if not findings and "$defs" in _schema(response_model):
        raise ValueError("its list of verdicts is empty")
    for finding in findings:
        for key in _VERDICT_KEYS:
            if finding.get(key, 0) not in (0, 1):
                raise ValueError(f'its "{key}" is neither 0 nor 1')
    return reply


def _findings(reply: BaseModel) -> list[dict[str, Any]]:
    """Return the objects in the reply that hold a verdict."""
    data = reply.model_dump()
    items = [data, *(item for value in data.values() if isinstance(value, list) for item in value)]
    return [item for item in items if isinstance(item, dict) and not item.keys().isdisjoint(_VERDICT_KEYS)]


def _explain(findings: list[dict[str, Any]]) -> str:
    if not findings:
        return ""
    if "question" in findings[0]:
        if all(finding["noncommittal"] for finding in findings):
            return "the answer is noncommittal"
        return "reads as an answer to: " + " | ".join(dict.fromkeys(f["question"] for f in findings))
    misses = [
        f"{finding.get('statement') or f'Passage {number}'} ({finding['reason']})"
        for number, finding in enumerate(findings, 1)
        if not finding.get("verdict", finding.get("attributed"))
    ]
    what = "statements are supported" if "statement" in findings[0] else "passages are useful"
    summary = f"{len(findings) - len(misses)} of {len(findings)} {what}."
    return f"{summary} Not so: {'; '.join(misses)}" if misses else summary
