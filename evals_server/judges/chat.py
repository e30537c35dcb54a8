"""Calls a judge's model through one of the chat APIs that targets also speak."""

import json
import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from yarl import URL

from evals_server.http.endpoint import Endpoint, Tally
from evals_server.http.event_stream import parse_json
from evals_server.http.failures import CallFailed, excerpt
from evals_server.http.pool import Pool
from evals_server.judges.settings import JudgeSettings
from evals_server.models import CHAT_APIS, anthropic
from evals_server.models.completions import ChatRequest, Completion, Tokens, api_url, read_tokens
from evals_server.models.openai import COMPLETIONS, RESPONSES

_AZURE_DEPLOYMENT = re.compile(r"(?<=/openai/deployments/)[^/]+")


class ChatBackend:
    embedding_batch = 32

    def __init__(self, settings: JudgeSettings, pool: Pool) -> None:
        self._settings = settings
        self._pool = pool
        self._api = CHAT_APIS[settings.type]
        self._url = self._api.address(settings.url)
        self._endpoints: dict[tuple[URL, str], Endpoint] = {}
        self.max_tokens = anthropic.MAX_TOKENS if settings.type == "anthropic" else None
        # Now, so that a missing key stops a run before its first question.
        self._endpoint(self._url, settings.model)

    async def complete(self, request: ChatRequest) -> Completion:
        body = json.dumps(self._api.body(request)).encode()
        return self._api.read(await self._endpoint(self._url, request.model).send(body, Tally()))

    async def embed(self, model: str, texts: Sequence[str]) -> tuple[list[Any], Tokens | None]:
        body = json.dumps({"model": model, "input": texts}).encode()
        own_route = COMPLETIONS if self._settings.type == "openai-chat" else RESPONSES
        reply = await self._endpoint(api_url(self._settings.url, "/embeddings", own_route), model).send(
            body, Tally()
        )
        document: Any = parse_json(reply.body)
        try:
            # Some servers leave out an index of 0.
            items = sorted(document["data"], key=lambda item: item.get("index", 0))
            return [item["embedding"] for item in items], read_tokens(document.get("usage"))
        except (KeyError, TypeError, AttributeError):
            raise CallFailed(f"the reply holds no embeddings: {excerpt(reply.body)}") from None

    def _endpoint(self, address: URL, model: str) -> Endpoint:
        if (address, model) not in self._endpoints:
            url, api = address, self._api
            if model != self._settings.model and _AZURE_DEPLOYMENT.search(url.path):
                # Azure's deployment addresses ignore the body's model.
                path = _AZURE_DEPLOYMENT.sub(quote(model, safe=""), url.raw_path)
                url = url.with_path(path, encoded=True, keep_query=True)
            self._endpoints[address, model] = Endpoint(
                self._pool,
                self._settings,
                url,
                stream_end=api.stream_end,
                headers=api.headers,
                key_header=api.key_header,
            )
        return self._endpoints[address, model]
