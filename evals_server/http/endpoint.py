"""Sends one request to a target or a judge: timed, bounded in time and size, and never redirected."""

import asyncio
import errno
import math
import os
import re
import socket
from base64 import b64encode
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from http.cookies import BaseCookie
from time import perf_counter
from typing import Any, NamedTuple
from weakref import WeakSet

import aiohttp
from aiohttp import AddrInfoType, ClientSession, DummyCookieJar, TCPConnector
from aiohttp.connector import Connection
from multidict import CIMultiDict
from yarl import URL

from evals_server import __version__
from evals_server.core import limits
from evals_server.core.errors import InvalidInput
from evals_server.core.secrets import public_url, register_scoped_secret
from evals_server.http.access import Access, is_jwt, names_secret
from evals_server.http.addresses import LINK_LOCAL, is_link_local
from evals_server.http.event_stream import DONE, EventStream
from evals_server.http.failures import (
    CallFailed,
    Throttled,
    TimedOut,
    TooLarge,
    excerpt,
    is_transient,
    raise_if_throttled,
    retry_after,
)
from evals_server.http.network import UNTRUSTED_ADVICE, proxy_for, tls_context
from evals_server.http.pool import Pool

_STALE_WITHIN = 1.0
"""A reused connection that fails within this many seconds had already been closed by the server."""
_ERROR_BYTES = 64 * limits.KB
_SLICE_BYTES = 16 * limits.KB
_AZURE_HOSTS = (".openai.azure.com", ".cognitiveservices.azure.com", ".services.ai.azure.com")
# Not every name with "cache" in it: a hit in a cache of prompts or embeddings still gives a fresh answer.
_CACHE_HEADER = re.compile(
    r"(x-)?((cf|cf-aig|cdn|edge|vercel|nextjs|proxy|nginx|fastcgi|varnish|apisix|kong|gateway|helicone|portkey"
    r"|litellm|openrouter|fastapi|ai|llm|semantic|response|from)-)?cached?(-(status|hit|result))?"
)
_CACHE_HIT = re.compile(r"hit(?![\w-])|\b(stale|updating|revalidated)\b|^(true|1)$", re.IGNORECASE)

connection_reused: ContextVar[bool] = ContextVar("connection_reused", default=False)
"""Whether this task's latest request went over a connection that had served another."""


@dataclass(slots=True)
class Reply:
    body: bytes
    stream: EventStream | None
    """The events, in place of `body`, if the reply was a stream."""
    latency_ms: float
    cached: bool = False
    """The reply's headers say that it came from a cache."""
    chunks: Sequence[tuple[int, float]] = ()
    """For a body that was sent piece by piece, its size so far and the milliseconds at each piece."""
    cookies: BaseCookie[str] | None = None

    @property
    def is_large(self) -> bool:
        """Whether making sense of it would hold up the event loop."""
        return len(self.stream.events) > 5_000 if self.stream else len(self.body) > 256 * limits.KB


@dataclass(slots=True)
class Tally:
    """Counts the requests that one answer took, with its retries."""

    requests: int = 0


class _Request(NamedTuple):
    method: str
    url: URL
    body: bytes | None
    cookies: BaseCookie[str] | None


class Endpoint:
    """An address with its credentials. Creating one raises InvalidInput if the key cannot be read."""

    def __init__(
        self,
        pool: Pool,
        access: Access,
        url: URL,
        *,
        stream_end: str = DONE,
        headers: Mapping[str, str] | None = None,
        key_header: str = "",
    ) -> None:
        """`headers` are those that the API demands, and `key_header` is one in which it looks for a key."""
        self._api_headers = headers or {}
        self._key_header = key_header
        self._tokens = None
        if access.auth:
            # That module sends its own requests through this one.
            from evals_server.http.auth import TokenSource

            self._tokens = TokenSource.shared(access.auth, pool)
        self._pool = pool
        self._access = access
        self._url = url.with_user(None)
        self._stream_end = stream_end
        self._proxy = proxy_for(url)
        secure = url.scheme == "https" or (self._proxy and self._proxy.scheme == "https")
        self._tls = tls_context() if secure else None
        self._seconds = access.timeout
        self._timeout = aiohttp.ClientTimeout(total=access.timeout, ceil_threshold=math.inf)
        self._fixed = {name: value for name, value in access.headers.items() if "{{" not in value}
        self._basic = _basic_credentials(url)
        self._azure = (url.host or "").endswith(_AZURE_HOSTS) or "/openai/deployments/" in url.path
        self._headers = self._current_headers()
        for name, value in (*self._fixed.items(), *url.query.items()):
            if names_secret(name):
                register_scoped_secret(value)
                # An app may echo the token without its scheme.
                register_scoped_secret(value.rpartition(" ")[2])

    async def sign_in(self) -> None:
        """Get the first token, if the settings have `auth`. Raises CallFailed."""
        if self._tokens:
            await self._tokens.get()

    async def send(
        self,
        body: bytes | None,
        tally: Tally,
        headers: Mapping[str, str] | None = None,
        *,
        fresh: bool = False,
        method: str = "",
        url: URL | None = None,
        cookies: BaseCookie[str] | None = None,
    ) -> Reply:
        """POST `body`, or GET without one. Raises CallFailed for all but a whole 2xx reply.

        `url` is another address on the same origin. With `auth`, a 401 is retried once with a new token.
        """
        request = _Request(method or ("GET" if body is None else "POST"), url or self._url, body, cookies)
        sent = self._headers_with(headers)
        if self._tokens is None:
            return await self._send(request, sent, tally, fresh)
        sent = sent.copy()
        sent["Authorization"] = f"Bearer {(token := await self._tokens.get())}"
        try:
            return await self._send(request, sent, tally, fresh)
        except CallFailed as failure:
            if failure.status != 401:
                raise
        sent["Authorization"] = f"Bearer {await self._tokens.get(refused=token)}"
        return await self._send(request, sent, tally, fresh)

    async def _send(self, request: _Request, headers: CIMultiDict[str], tally: Tally, fresh: bool) -> Reply:
        session = self._pool.session(fresh=fresh)
        tally.requests += 1
        response = None
        start = perf_counter()
        try:
            response = await session.request(
                request.method,
                request.url,
                data=request.body,
                headers=headers,
                cookies=request.cookies,
                proxy=self._proxy,
                ssl=self._tls or True,
                timeout=self._timeout,
                allow_redirects=False,
            )
            try:
                return await self._read(response, start)
            finally:
                response.release()
        except TimeoutError:
            raise TimedOut(self._seconds) from None
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError, ValueError) as error:
            if response is None and _went_stale(error, perf_counter() - start):
                # The other idle connections are as old, so this one goes over a new one.
                return await self._send(request, headers, tally, True)
            raise CallFailed(self._describe(error), transient=True) from None

    async def _read(self, response: aiohttp.ClientResponse, start: float) -> Reply:
        if not 200 <= response.status < 300:
            raise await _refusal(response)
        streamed = response.headers.get("Content-Type", "").lower().startswith("text/event-stream")
        stream = EventStream(self._stream_end) if streamed else None
        content, chunks, size = response.content, [], 0
        arrivals = []
        while chunk := await content.readany():
            size += len(chunk)
            if size > limits.REPLY_BYTES:
                raise TooLarge
            ms = (perf_counter() - start) * 1000
            if stream is None:
                chunks.append(chunk)
                arrivals.append((size, ms))
            else:
                stream.ms = ms
                await _feed(stream, chunk)
                if stream.done:
                    break
        if stream is not None:
            stream.close()
        body, seconds = b"".join(chunks), perf_counter() - start
        raise_if_throttled(body)
        headers = response.headers
        return Reply(
            body,
            stream,
            seconds * 1000,
            _came_from_a_cache(headers, seconds),
            () if "Content-Length" in headers else arrivals,
            response.cookies if "Set-Cookie" in headers else None,
        )

    def _headers_with(self, more: Mapping[str, str] | None) -> CIMultiDict[str]:
        headers = self._headers
        if self._access.api_key_file:
            try:
                headers = self._current_headers()
            except InvalidInput as error:
                raise CallFailed(str(error)) from None
        if more:
            headers = headers.copy()
            headers.update(more)
        return headers

    def _current_headers(self) -> CIMultiDict[str]:
        headers = CIMultiDict({"Content-Type": "application/json", "Cache-Control": "no-cache"})
        headers.update(self._api_headers)
        key = self._access.read_key()
        # Azure takes a key only in its own header, and an Entra token only as Bearer.
        if key and self._azure and not is_jwt(key):
            headers[self._key_header or "api-key"] = key
        elif key:
            headers["Authorization"] = f"Bearer {key}"
            if self._key_header and not self._azure:
                headers[self._key_header] = key
        elif self._basic:
            headers["Authorization"] = f"Basic {self._basic}"
        headers.update(self._fixed)
        return headers

    def _describe(self, error: Exception) -> str:
        """Word a connection error. aiohttp's own messages can quote the query and the proxy's password."""
        where = f"{self._url.origin()}{' through the proxy' if self._proxy else ''}"
        match error:
            case aiohttp.ClientConnectorCertificateError():
                return f"no TLS connection to {where}: {excerpt(str(error.__cause__))}. {UNTRUSTED_ADVICE}"
            case aiohttp.ClientSSLError():
                return f"no TLS connection to {where}: {excerpt(str(error.__cause__))}"
            case aiohttp.ClientConnectorDNSError():
                return f"cannot connect to {where}: the name was not found"
            case aiohttp.ClientConnectorError():
                if LINK_LOCAL in str(error.os_error):
                    return f"cannot connect to {where}: {LINK_LOCAL}"
                return f"cannot connect to {where}: {os.strerror(error.errno) if error.errno else 'no route'}"
            case aiohttp.ClientHttpProxyError():
                return f"the proxy answered HTTP {error.status} for {self._url.origin()}"
            case aiohttp.ClientResponseError() | aiohttp.http.HttpProcessingError():
                return f"{where} did not send valid HTTP: {excerpt(error.message)}"
            case aiohttp.ClientPayloadError():
                return "the reply was cut off, or could not be decompressed"
            case ValueError():
                return f"the request to {where} cannot be sent: its address or a header is malformed"
        return f"{where} closed the connection before it had replied"


async def _feed(stream: EventStream, chunk: bytes) -> None:
    """Parse in slices, since a compressed stream arrives all at once and would hold up other calls."""
    for start in range(0, len(chunk), _SLICE_BYTES):
        if start:
            await asyncio.sleep(0)
        stream.feed(chunk[start : start + _SLICE_BYTES])


def _went_stale(error: Exception, seconds: float) -> bool:
    dropped = isinstance(error, aiohttp.ClientConnectionError)
    return dropped and connection_reused.get() and seconds < _STALE_WITHIN


async def _refusal(response: aiohttp.ClientResponse) -> CallFailed:
    status, body = response.status, b""
    while len(body) < _ERROR_BYTES and (chunk := await response.content.readany()):
        body += chunk
    after = retry_after(response.headers)
    if status == 429:
        return Throttled(body, after)
    message = f"HTTP {status}" + (f" (retry after {after:g} s)" if after else "")
    if 300 <= status < 400:
        location = excerpt(public_url(response.headers.get("Location", "")))
        message += f": a redirect to {location}, which is not followed. Use the final address."
    elif body:
        message += f": {excerpt(body)}"
    return CallFailed(message, status=status, transient=is_transient(status), after=after)


def _came_from_a_cache(headers: Mapping[str, str], seconds: float) -> bool:
    """Says whether a cache of whole replies served this one, which took `seconds` to arrive."""
    for name, value in headers.items():
        name = name.lower()
        if name == "age":
            # A proxy may count the time that the app took to answer as the age of a fresh reply.
            hit = value.isdecimal() and float(value) > seconds + 0.5
        elif "cache" not in name:
            continue
        elif name == "cache-status":
            # RFC 9211, in which `fwd=stale` means that the request was passed on.
            hit = bool(re.search(r";\s*hit(=\?1)?\s*([;,]|$)", value)) or value.lower() == "hit"
        elif name == "x-litellm-cache-key":
            hit = value not in ("", "None")
        else:
            hit = bool(_CACHE_HEADER.fullmatch(name) and _CACHE_HIT.search(value))
        if hit:
            return True
    return False


def _basic_credentials(url: URL) -> str:
    if not (url.user or url.password):
        return ""
    encoded = b64encode(f"{url.user or ''}:{url.password or ''}".encode()).decode()
    register_scoped_secret(url.password or url.user or "")
    register_scoped_secret(encoded)
    return encoded


class _Connector(TCPConnector):
    """Sets `connection_reused`. aiohttp's tracing tells the same, but with a dozen hooks per request."""

    def __init__(self, *, keep_alive: bool) -> None:
        # Limiters bound the connections. A queue in here would count as the app's latency.
        super().__init__(limit=0, force_close=not keep_alive, socket_factory=guarded_socket)
        self._seen: WeakSet[Any] = WeakSet()

    async def connect(self, *arguments: Any, **options: Any) -> Connection:
        connection_reused.set(False)
        connection = await super().connect(*arguments, **options)
        if connection.protocol in self._seen:
            connection_reused.set(True)
        else:
            self._seen.add(connection.protocol)
        return connection


def guarded_socket(resolved: AddrInfoType) -> socket.socket:
    """Refuse a link-local address as it is dialled, so that DNS cannot change after the check."""
    family, kind, protocol, _, address = resolved
    if is_link_local(str(address[0])):
        raise OSError(errno.EACCES, LINK_LOCAL)
    return socket.socket(family, kind, protocol)


def new_session(*, keep_alive: bool) -> ClientSession:
    # `trust_env` stays off: it would send .netrc credentials, and costs two thread hops per request.
    return ClientSession(
        connector=_Connector(keep_alive=keep_alive),
        cookie_jar=DummyCookieJar(),
        headers={"User-Agent": f"evals-server/{__version__}"},
    )
