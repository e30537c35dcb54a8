"""Asks an app over HTTP. A `Dialect` says what the requests and the replies look like."""

import asyncio
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from time import perf_counter
from types import MappingProxyType
from typing import TypeVar

from aiohttp import CookieJar
from yarl import URL

from evals_server.core.errors import Unavailable
from evals_server.core.rows import Answer, Row
from evals_server.core.secrets import redact
from evals_server.http.endpoint import Endpoint, Reply, Tally
from evals_server.http.event_stream import DONE
from evals_server.http.failures import CallFailed, TimedOut
from evals_server.http.pool import Limiter, Pool
from evals_server.models.completions import Completion
from evals_server.targets.base import Session
from evals_server.targets.readiness import Readiness
from evals_server.targets.settings import TargetSettings

T = TypeVar("T")

_WITHHELD = (
    "The target's key and headers were withheld, because this address is not the suite's own. "
    "To send them, add its host to gate.allowed_hosts."
)


class Call:
    """The requests that one turn takes, which is a single one unless the app has to be polled."""

    def __init__(
        self,
        endpoint: Endpoint,
        limiter: Limiter,
        url: URL,
        headers: Mapping[str, str] | None,
        session: Session,
    ) -> None:
        self._endpoint = endpoint
        self._limiter = limiter
        self._url = url
        self._headers = headers
        self._started = 0.0
        self.session = session
        self.tally = Tally()
        self.latency_ms = 0.0
        self.cached = False

    @property
    def seconds(self) -> float:
        """The time since the request that asked the question was sent."""
        return perf_counter() - self._started

    async def send(self, body: object, read: Callable[[Reply], T], *, method: str = "", path: str = "") -> T:
        """Ask the question, and return `read` of the reply. `path` is added to the target's address."""
        reply = await self._request(body, self.tally, method, path)
        self._started = perf_counter() - reply.latency_ms / 1000
        self.latency_ms, self.cached = reply.latency_ms, reply.cached
        return await asyncio.to_thread(read, reply) if reply.is_large else read(reply)

    async def poll(self, body: object, read: Callable[[Reply], T], *, path: str = "") -> T:
        """Ask whether the answer is ready. That adds to the latency, but does not count as a call."""
        reply = await self._request(body, Tally(), "", path)
        self.latency_ms = self.seconds * 1000
        return await asyncio.to_thread(read, reply) if reply.is_large else read(reply)

    async def _request(self, body: object, tally: Tally, method: str, path: str) -> Reply:
        data = None if body is None else json.dumps(body).encode()
        url, session = self._url, self.session
        if path:
            url = url.with_path(url.raw_path.rstrip("/") + path, encoded=True, keep_query=True)
        cookies = session.cookies.filter_cookies(url) if session.cookies else None
        reply = await self._limiter.run(
            lambda: self._endpoint.send(data, tally, self._headers, method=method, url=url, cookies=cookies)
        )
        if reply.cookies:
            if session.cookies is None:
                # An app is often called by its IP address and over plain HTTP, behind what ends its TLS.
                session.cookies = CookieJar(
                    unsafe=True, quote_cookie=False, treat_as_secure_origin=url.origin()
                )
            session.cookies.update_cookies(reply.cookies, url)
        return reply


class Dialect(ABC):
    """The protocol that one type of target speaks."""

    stream_end = DONE
    headers: Mapping[str, str] = MappingProxyType({})
    """Those that the protocol demands."""
    key_header = ""

    def session_id(self, session: Session) -> str:
        """Return the value of {{session}}. Raises CallFailed if nothing links this turn to the last."""
        return session.id

    @abstractmethod
    async def ask(self, row: Row, call: Call) -> Completion:
        """Get the reply to the row's last message. Raises CallFailed."""


class LiveTarget:
    def __init__(
        self, settings: TargetSettings, dialect: Dialect, pool: Pool, limiter: Limiter, *, withheld: bool
    ) -> None:
        self._settings = settings
        self._dialect = dialect
        self._limiter = limiter
        self._withheld = withheld
        self._url = settings.call_url.with_user(None)
        self._url_template = settings.templates.get("url")
        self._header_template = settings.templates.get("headers")
        self._endpoint = Endpoint(
            pool,
            settings,
            settings.call_url,
            stream_end=dialect.stream_end,
            headers=dialect.headers,
            key_header=dialect.key_header,
        )
        self._readiness = Readiness(settings, pool, self._explain)

    async def ask(self, row: Row, session: Session | None = None) -> Answer:
        session = session or Session()
        try:
            name = self._dialect.session_id(session)
            url = self._url_template.fill(row, name) if self._url_template else self._url
            headers = self._header_template.fill(row, name) if self._header_template else None
        except CallFailed as failure:
            return Answer(error=str(failure))
        call = Call(self._endpoint, self._limiter, url, headers, session)
        try:
            completion = await self._dialect.ask(row, call)
            _check_finished(completion)
        except CallFailed as failure:
            allowed = self._settings.timeout * 1000 if isinstance(failure, TimedOut) else None
            return Answer(error=self._explain(failure), latency_ms=allowed, calls=call.tally.requests)
        except RecursionError:
            return Answer(error="the reply is nested too deeply", calls=call.tally.requests)
        session.issued = completion.session or session.issued
        price, tokens = self._settings.price, completion.tokens
        return Answer(
            completion.text or "",
            completion.contexts,
            completion.tool_calls,
            call.latency_ms,
            calls=call.tally.requests,
            cached=call.cached,
            cut=completion.finish_reason == "length",
            first_token_ms=completion.first_token_ms,
            input_tokens=tokens.input if tokens else None,
            output_tokens=tokens.output if tokens else None,
            cost_usd=price.of(tokens.input, tokens.output) if price and tokens else None,
        )

    async def wait_ready(self, commit: str, sample: Row) -> None:
        async def ask() -> Answer:
            answer = await self.ask(sample)
            # The error goes into the verdict's reason, and may quote the question.
            return replace(answer, error="the call failed") if answer.error and sample.personal else answer

        try:
            # Without a token every call would fail, and the app would be blamed for it.
            await self._endpoint.sign_in()
        except CallFailed as failure:
            raise Unavailable(f"The target cannot be called, because {redact(str(failure))}") from None
        await self._readiness.wait(commit, ask)

    async def check_version(self, commit: str) -> None:
        await self._readiness.confirm(commit)

    def _explain(self, failure: CallFailed) -> str:
        message = redact(str(failure))
        # First, so that it survives wherever the message is shortened.
        refused = self._withheld and failure.status in (401, 403)
        return f"HTTP {failure.status}. {_WITHHELD} The reply was {message}" if refused else message


def _check_finished(completion: Completion) -> None:
    """Raise CallFailed for a reply that was stopped. Text cut at the token limit is still an answer."""
    reason = completion.finish_reason
    if reason in ("content_filter", "error"):
        raise CallFailed(f"the answer was stopped (finish_reason: {reason})")
    if reason == "length" and not completion.text and not completion.tool_calls:
        raise CallFailed("the model reached its token limit before it answered. Raise it in params.")
