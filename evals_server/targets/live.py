"""Asks an app over HTTP. A `Dialect` says what the request and the reply look like."""

import asyncio
import json
from dataclasses import replace
from typing import NamedTuple, Protocol

from evals_server.core.rows import Answer, Row, ToolCall
from evals_server.core.secrets import redact
from evals_server.http.endpoint import Endpoint, Reply, Tally
from evals_server.http.failures import CallFailed, TimedOut
from evals_server.http.pool import Limiter, Pool
from evals_server.models.openai_chat import Tokens
from evals_server.targets.readiness import Readiness
from evals_server.targets.settings import TargetSettings

_WITHHELD = (
    "The target's key and headers were withheld, because this address is not the suite's own. "
    "To send them, add its host to gate.allowed_hosts."
)


class Content(NamedTuple):
    text: str
    contexts: tuple[str, ...]
    tool_calls: tuple[ToolCall, ...]
    tokens: Tokens | None


class Dialect(Protocol):
    stream_end: str

    def request(self, row: Row) -> object:
        """The body, as JSON data."""

    def read(self, reply: Reply) -> Content:
        """Raises CallFailed."""


class LiveTarget:
    def __init__(
        self, settings: TargetSettings, dialect: Dialect, pool: Pool, limiter: Limiter, *, withheld: bool
    ) -> None:
        self._settings = settings
        self._dialect = dialect
        self._limiter = limiter
        self._withheld = withheld
        self._headers = settings.header_template()
        self._endpoint = Endpoint(pool, settings, settings.call_url, stream_end=dialect.stream_end)
        self._readiness = Readiness(settings, pool, self._explain)

    async def ask(self, row: Row) -> Answer:
        try:
            body = json.dumps(self._dialect.request(row)).encode()
            headers = self._headers.fill(row)
        except KeyError as tag:
            return Answer(error=f"the row has no tag {tag}, which the target's request uses")
        tally = Tally()
        try:
            reply = await self._limiter.run(lambda: self._endpoint.send(body, tally, headers))
            read = self._dialect.read
            content = await asyncio.to_thread(read, reply) if reply.is_large else read(reply)
            text, contexts, tool_calls, tokens = content
        except CallFailed as failure:
            allowed = self._settings.timeout * 1000 if isinstance(failure, TimedOut) else None
            return Answer(error=self._explain(failure), latency_ms=allowed, calls=tally.requests)
        except RecursionError:
            return Answer(error="the reply is nested too deeply", calls=tally.requests)
        price = self._settings.price
        return Answer(
            text,
            contexts,
            tool_calls,
            reply.latency_ms,
            calls=tally.requests,
            cached=reply.cached,
            input_tokens=tokens.input if tokens else None,
            output_tokens=tokens.output if tokens else None,
            cost_usd=price.of(tokens.input, tokens.output) if price and tokens else None,
        )

    async def wait_ready(self, commit: str, sample: Row) -> None:
        async def ask() -> Answer:
            answer = await self.ask(sample)
            # The error goes into the verdict's reason, and may quote the question.
            return replace(answer, error="the call failed") if answer.error and sample.personal else answer

        await self._readiness.wait(commit, ask)

    async def check_version(self, commit: str) -> None:
        await self._readiness.confirm(commit)

    def _explain(self, failure: CallFailed) -> str:
        message = redact(str(failure))
        # First, so that it survives wherever the message is shortened.
        refused = self._withheld and failure.status in (401, 403)
        return f"HTTP {failure.status}. {_WITHHELD} The reply was {message}" if refused else message
