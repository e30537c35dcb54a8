"""Calls a judge's model through an OpenAI-compatible API."""

import json
import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from evals_server.http.endpoint import Endpoint, Tally
from evals_server.http.event_stream import parse_json
from evals_server.http.failures import CallFailed, excerpt
from evals_server.http.pool import Pool
from evals_server.judges.requests import ChatRequest
from evals_server.judges.settings import JudgeSettings
from evals_server.models.openai_chat import (
    COMPLETIONS,
    Completion,
    Tokens,
    api_url,
    read_completion,
    read_tokens,
    turns,
)

_AZURE_DEPLOYMENT = re.compile(r"(?<=/openai/deployments/)[^/]+")


class OpenAIBackend:
    embedding_batch = 32

    def __init__(self, settings: JudgeSettings, pool: Pool) -> None:
        self._settings = settings
        self._pool = pool
        self._endpoints: dict[tuple[str, str], Endpoint] = {}
        # Now, so that a missing key stops a run before its first question.
        self._endpoint(COMPLETIONS, settings.model)

    async def complete(self, request: ChatRequest) -> Completion:
        body = {"model": request.model, "messages": turns(request.messages), **request.params}
        if request.schema is not None:
            described = {"name": "reply", "schema": request.schema, "strict": True}
            body["response_format"] = {"type": "json_schema", "json_schema": described}
        endpoint = self._endpoint(COMPLETIONS, request.model)
        return read_completion(await endpoint.send(json.dumps(body).encode(), Tally()))

    async def embed(self, model: str, texts: Sequence[str]) -> tuple[list[Any], Tokens | None]:
        body = json.dumps({"model": model, "input": texts}).encode()
        reply = await self._endpoint("/embeddings", model).send(body, Tally())
        document: Any = parse_json(reply.body)
        try:
            # Some servers leave out an index of 0.
            items = sorted(document["data"], key=lambda item: item.get("index", 0))
            return [item["embedding"] for item in items], read_tokens(document.get("usage"))
        except (KeyError, TypeError, AttributeError):
            raise CallFailed(f"the reply holds no embeddings: {excerpt(reply.body)}") from None

    def _endpoint(self, route: str, model: str) -> Endpoint:
        if (route, model) not in self._endpoints:
            url = api_url(self._settings.url, route)
            if model != self._settings.model and _AZURE_DEPLOYMENT.search(url.path):
                # Azure's deployment addresses ignore the body's model.
                path = _AZURE_DEPLOYMENT.sub(quote(model, safe=""), url.raw_path)
                url = url.with_path(path, encoded=True, keep_query=True)
            self._endpoints[route, model] = Endpoint(self._pool, self._settings, url)
        return self._endpoints[route, model]
