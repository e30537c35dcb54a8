"""The request to a judge's model, and how it is adapted when the server refuses a part of it."""

import json
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from evals_server.core.rows import Message
from evals_server.core.text import fingerprint
from evals_server.http.failures import CallFailed
from evals_server.models.completions import ChatRequest, Completion, Tokens

# Bedrock refuses bounds, and OpenAI defaults. Bounds would also force a reply into range.
_UNPORTABLE = re.compile(r"(min|max)(imum|Length|Items)|exclusiveM(in|ax)imum|multipleOf|default")
# Google advises the default temperature from Gemini 3 on, since a lower one can make the model loop.
_KEEPS_ITS_TEMPERATURE = re.compile(r"gemini-([3-9]|[1-9]\d|(flash|pro|flash-lite)-latest)", re.IGNORECASE)
_FILTERED = ("content_filter", "content management policy", "contentpolicyviolation")


class Backend(Protocol):
    """One provider's API. Each method sends one request, and raises CallFailed if it fails."""

    embedding_batch: int
    """The most texts in one request."""
    max_tokens: int | None
    """The limit on a reply's tokens to start with, for an API that needs one."""

    async def complete(self, request: ChatRequest) -> Completion: ...

    async def embed(self, model: str, texts: Sequence[str]) -> tuple[list[Any], Tokens | None]: ...


def portable_schema(schema: Any) -> Any:
    """Rewrite a schema in the form that all servers take: closed objects, all keys required, no bounds."""
    if isinstance(schema, list):
        return [portable_schema(item) for item in schema]
    if not isinstance(schema, Mapping):
        return schema
    portable = {key: value for key, value in schema.items() if not _UNPORTABLE.fullmatch(key)}
    for key in portable.keys() & {"properties", "$defs"}:
        portable[key] = {name: portable_schema(value) for name, value in portable[key].items()}
    for key in portable.keys() & {"items", "anyOf", "allOf", "oneOf"}:
        portable[key] = portable_schema(portable[key])
    if "properties" in portable:
        portable |= {"required": list(portable["properties"]), "additionalProperties": False}
    return portable


def with_instruction(messages: tuple[Message, ...], instruction: str) -> tuple[Message, ...]:
    """Append an instruction to the system message, since many chat templates allow only one."""
    if messages[0].role != "system":
        return (Message("system", instruction), *messages)
    return (Message("system", f"{messages[0].content}\n\n{instruction}"), *messages[1:])


@dataclass(slots=True)
class Quirks:
    """Remembers which parts of a request one model's server refuses, and sends requests without them."""

    known: set[str] = field(default_factory=set)
    max_tokens: int = 0
    """The highest limit on tokens that one of the model's replies has needed."""

    async def send(
        self, request: ChatRequest, complete: Callable[[ChatRequest], Awaitable[Completion]]
    ) -> Completion:
        # A guess is remembered only once it has worked: a refusal may be about this one prompt.
        guessed: set[str] = set()
        while True:
            quirks = self.known | guessed
            try:
                completion = await complete(_adapted(request, quirks))
            except CallFailed as failure:
                if not (guess := next((q for q in _suspects(request, failure) if q not in quirks), None)):
                    raise
                guessed.add(guess)
            else:
                self.known |= guessed
                return completion


def _suspects(request: ChatRequest, failure: CallFailed) -> list[str]:
    """List the parts of the request that may have caused the failure, the likeliest first."""
    message = str(failure).lower()
    # llama.cpp and some gateways report an unusable schema as their own fault.
    names_schema = any(
        word in message for word in ("response_format", "json_schema", "output_config", "grammar")
    )
    refused = failure.status in (400, 422) or (failure.status in (500, 501) and names_schema)
    if not refused or any(word in message for word in _FILTERED):
        return []
    named = {
        "temperature": "temperature" in message
        and "temperature" not in request.params.keys() - request.defaults,
        "max_tokens": "max_completion_tokens" in message and "max_tokens" in request.params,
        "system": "system" in message and request.messages[0].role == "system" and len(request.messages) > 1,
        _schema_quirk(request): request.schema is not None,
    }
    return [quirk for quirk, suspected in named.items() if suspected]


def _schema_quirk(request: ChatRequest) -> str:
    # A server that refuses one schema may well take another.
    return f"schema {fingerprint(request.schema)}"


def _adapted(request: ChatRequest, quirks: set[str]) -> ChatRequest:
    # A model that refuses a temperature is one that thinks, and a default limit on tokens would cut it off.
    dropped = request.defaults if "temperature" in quirks else ()
    params = {name: value for name, value in request.params.items() if name not in dropped}
    if "temperature" not in quirks and not _KEEPS_ITS_TEMPERATURE.search(request.model):
        params.setdefault("temperature", 0)
    if "max_tokens" in quirks and "max_tokens" in params:
        params["max_completion_tokens"] = params.pop("max_tokens")
    messages, schema = request.messages, request.schema
    if schema is not None and ("response_format" in params or (quirks and _schema_quirk(request) in quirks)):
        wanted = f"Reply with one JSON object, and nothing else, that fits this schema: {json.dumps(schema)}"
        messages, schema = with_instruction(messages, wanted), None
    if "system" in quirks and messages[0].role == "system" and len(messages) > 1:
        system, first, *rest = messages
        messages = (Message(first.role, f"{system.content}\n\n{first.content}"), *rest)
    given = {name: value for name, value in params.items() if value is not None}
    return replace(request, messages=messages, params=given, schema=portable_schema(schema))
