"""Reads an Ark Query: its question, its answer in either shape, and its context."""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pydantic import Field

from evals_server.core.errors import EvalsError, NotFound
from evals_server.integrations.ark.cluster import Cluster, Value
from evals_server.integrations.inbound import Body, Text

_CONTEXT_WORDS = (
    *("context", "background", "reference", "document", "history", "previous", "retrieved", "knowledge"),
    *("source", "material"),
)
_SETTING_PREFIXES = (
    *("model.", "temperature", "max_tokens", "top_p", "frequency_penalty", "presence_penalty", "langfuse."),
    *("azure_", "openai_", "anthropic_", "google_", "ollama_", "timeout", "retry", "endpoint", "api_"),
    *("auth", "token", "key", "secret", "threshold", "metrics", "evaluation."),
)
_PLACEHOLDER = re.compile(r"\{\{\s*\.(\w+)\s*\}\}")


class NoAnswer(EvalsError):
    """There is nothing to grade."""


class QueryRef(Body):
    name: Text = Field(min_length=1)
    namespace: Text = ""
    target: Text = Field("", alias="responseTarget")
    index: int | None = Field(None, alias="responseIndex", ge=0)


class _Ref(Body):
    type: str = ""
    name: str = ""
    namespace: str = ""


class _Parameter(Value):
    name: str


class _Response(Body):
    target: _Ref = _Ref()
    content: Text = ""
    phase: str = "done"


class _Spec(Body):
    input: Any = ""
    target: _Ref = _Ref()
    parameters: tuple[_Parameter, ...] = ()
    memory: _Ref | None = None


class _Status(Body):
    phase: str = "done"
    response: _Response | None = None
    responses: tuple[_Response, ...] = ()
    address: str = Field("", alias="lastResolvedAddress")


class _Query(Body):
    spec: _Spec
    status: _Status = _Status()


class _ResourceSpec(Body):
    description: Text = ""
    prompt: Text = ""
    address: Value = Value()


class _Resource(Body):
    """The fields that we read from an Agent or a Memory."""

    spec: _ResourceSpec = _ResourceSpec()
    status: _Status = _Status()


@dataclass(frozen=True, slots=True)
class QueryContent:
    input: object
    """Text, or a list of messages."""
    output: str
    context: str = ""
    context_source: str = ""
    remit: str = ""


async def read_query(
    cluster: Cluster, ref: QueryRef, *, with_context: bool, with_remit: bool
) -> QueryContent:
    query = await cluster.read(_Query, "queries", ref.namespace, ref.name)
    target, answer = _response(query, ref)
    # A secret's value is never shown to a judge.
    plain = [each for each in query.spec.parameters if each.source is None or each.source.config_map]
    question = query.spec.input
    if isinstance(question, str):
        named = set(_PLACEHOLDER.findall(question))
        values = {p.name: await cluster.resolve(p, ref.namespace) for p in plain if p.name in named}
        question = _PLACEHOLDER.sub(lambda found: values.get(found[1], found[0]), question)
    context = await _context(cluster, ref.namespace, query.spec.memory, plain) if with_context else ("", "")
    remit = ""
    if with_remit and target.type == "agent":
        with suppress(NotFound):
            agent = (await cluster.read(_Resource, "agents", ref.namespace, target.name)).spec
            remit = f"{agent.description}\n{agent.prompt}".strip()
    return QueryContent(question, answer, *context, remit)


def _response(query: _Query, ref: QueryRef) -> tuple[_Ref, str]:
    status, what = query.status, f"Query {ref.namespace}/{ref.name}"
    if status.phase != "done":
        raise NoAnswer(f"{what} is in phase {status.phase!r:.40}. Evaluate it once it is done.")
    responses = (status.response,) if status.response else status.responses
    named = [(each.target if each.target.name else query.spec.target, each) for each in responses]
    chosen = [(to, each) for to, each in named if ref.target in ("", to.name, f"{to.type}:{to.name}")]
    if len(chosen) <= (ref.index or 0):
        has = ", ".join(f"{to.type}:{to.name}" for to, _ in named) or "none"
        raise NoAnswer(f"{what} has no such response. Its responses: {has}.")
    target, response = chosen[ref.index or 0]
    if response.phase != "done" or not response.content.strip():
        raise NoAnswer(f"{what} has no answer from {target.type}:{target.name} to grade.")
    return target, response.content


async def _context(
    cluster: Cluster, namespace: str, memory: _Ref | None, parameters: list[_Parameter]
) -> tuple[str, str]:
    history = ""
    if memory:
        with suppress(NotFound):
            found = await cluster.read(_Resource, "memories", memory.namespace or namespace, memory.name)
            if address := found.status.address or found.spec.address.value:
                history = f"An earlier conversation is on record at {address}."
    lines = [
        f"- {parameter.name}: {value}"
        for parameter in parameters
        if _is_context(parameter.name.lower()) and (value := await cluster.resolve(parameter, namespace))
    ]
    if not lines:
        return history, "memory" if history else ""
    heading = f"{history}\n\nAdditional Context:" if history else "Context:"
    return "\n".join([heading, *lines]), "memory_with_params" if history else "parameters"


def _is_context(name: str) -> bool:
    return not name.startswith(_SETTING_PREFIXES) and any(word in name for word in _CONTEXT_WORDS)
