"""Asks an app over HTTP. A `Dialect` says what the requests and the replies look like."""

import asyncio
import json
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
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

_SHORTEST_PAUSE = 0.005
_PAUSE_SHARE = 0.04
"""The pause between two polls, as a share of the time so far. It bounds the error in the latency."""
_PAUSE_AFTER_FAILURE = 0.25

_ENCODER = json.JSONEncoder(check_circular=False)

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
        session_id: str,
    ) -> None:
        self._endpoint = endpoint
        self._limiter = limiter
        self._url = url
        self._headers = headers
        self._started = 0.0
        self.session = session
        self.session_id = session_id
        """The value of {{session}}, which is empty if the settings have no use for it."""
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
        data = None if body is None else _ENCODER.encode(body).encode()
        url, session = self._url, self.session
        if path:
            path, _, query = path.partition("?")
            url = url.with_path(url.raw_path.rstrip("/") + path, encoded=True, keep_query=True)
            url = url.extend_query(query)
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


class Poller:
    """Waits for work that an agent does in the background, and learns how soon it is worth looking."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._too_early: deque[float] = deque(maxlen=16)
        """For each recent answer, the latest time at which it was not ready, in seconds."""

    async def wait(
        self, call: Call, look: Callable[[], Awaitable[T]], unfinished: Callable[[T], str], seen: T
    ) -> T:
        """Call `look` until `unfinished`, which describes work that is still under way, returns ""."""
        if not (status := unfinished(seen)):
            return seen
        first_look = min(self._too_early, default=0.0)
        # If the first look already finds the answer, the next call looks sooner.
        too_early, pause = first_look * 0.8, first_look - call.seconds
        try:
            async with asyncio.timeout(self._timeout - call.seconds):
                while True:
                    await asyncio.sleep(pause)
                    looked_at = call.seconds
                    pause = max(looked_at * _PAUSE_SHARE, _SHORTEST_PAUSE)
                    try:
                        seen = await look()
                    except CallFailed as failure:
                        if not failure.transient:
                            raise
                        status, pause = f"the last poll failed: {failure}", max(pause, _PAUSE_AFTER_FAILURE)
                        continue
                    if not (status := unfinished(seen)):
                        self._too_early.append(too_early)
                        return seen
                    too_early = looked_at
        except TimeoutError:
            raise TimedOut(self._timeout, status) from None


class Dialect(ABC):
    """The protocol that one type of target speaks."""

    stream_end = DONE
    headers: Mapping[str, str] = MappingProxyType({})
    """Those that the protocol demands."""
    key_header = ""
    issues_ids = False
    """Whether {{session}} is the id that the app gave the conversation, rather than our own."""

    def check_linked(self, session: Session) -> None:  # noqa: B027
        """Raise CallFailed if the app could not tell that the next turn follows the last."""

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
        self._names_session = "session" in settings.placeholders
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
            if session.turns:
                self._dialect.check_linked(session)
            name = (session.issued if self._dialect.issues_ids else session.id) if self._names_session else ""
            url = self._url_template.fill(row, name) if self._url_template else self._url
            headers = self._header_template.fill(row, name) if self._header_template else None
        except CallFailed as failure:
            return Answer(error=str(failure))
        call = Call(self._endpoint, self._limiter, url, headers, session, name)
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
