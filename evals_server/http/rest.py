"""The httpx client for services that we report to and read from. Targets and judges use `endpoint`."""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import IO, TYPE_CHECKING, Any, ClassVar, Self, TypeVar
from urllib.parse import quote

from yarl import URL

from evals_server import __version__
from evals_server.core.errors import FailedPrecondition, InvalidInput, Unavailable
from evals_server.core.limits import KB, REPLY_BYTES
from evals_server.core.secrets import public_url, redact
from evals_server.core.text import one_line, well_formed
from evals_server.http.failures import TryAgain, retry_after, retrying
from evals_server.http.network import UNTRUSTED_ADVICE, proxy_for, tls_context

if TYPE_CHECKING:
    import httpx

T = TypeVar("T")

_TRANSIENT = frozenset({408, 429, 500, 502, 503, 504})
_ERROR_BYTES = 8192
_CHUNK_BYTES = 256 * KB
_FIRST_WAIT = 0.1


@dataclass(frozen=True, slots=True)
class Reply:
    status: int
    headers: Mapping[str, str]
    """Ignores case."""
    body: bytes

    @property
    def message(self) -> str:
        """The text of an error reply, masked and shortened so that it can be shown."""
        text = self.body.decode(errors="replace")
        try:
            text = str(json.loads(text)["message"])
        except (ValueError, LookupError, TypeError, RecursionError):
            text = "" if text.lstrip().startswith("<") else text
        return one_line(redact(well_formed(text)), 300)


class Refused(FailedPrecondition):
    """The service answered with an error that asking again will not cure."""

    def __init__(self, message: str, reply: Reply) -> None:
        super().__init__(message)
        self.reply = reply


def segment(name: str) -> str:
    """Escape a name so that it is one segment of a path, whatever it holds."""
    return quote(name, safe="") if name.strip(".") else name.replace(".", "%2E")


class Rest:
    """A client for one service, opened with `async with`. Its errors name the service and hold no secret."""

    follow_redirects: ClassVar[bool] = False

    def __init__(
        self,
        name: str,
        url: str,
        *,
        headers: Mapping[str, str] | None = None,
        verify: bool | str = True,
        patience: float = 5,
        first_wait: float | None = None,
    ) -> None:
        """`verify` may be the path of a CA bundle. `patience` is the seconds for a call, retries included."""
        self.url = url
        self.patience = patience
        self._first_wait = _FIRST_WAIT if first_wait is None else first_wait
        self.where = f"{name} at {public_url(url)}"
        self._verify = verify
        self._headers = {
            "User-Agent": f"evals-server/{__version__}",
            # The size of a reply can only be limited as it arrives if it does not expand.
            "Accept-Encoding": "identity",
            **(headers or {}),
        }

    async def __aenter__(self) -> Self:
        # Importing httpx and loading certificates take a tenth of a second, which would skew latencies.
        self._client = await asyncio.to_thread(self._connect)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._client.aclose()

    async def json(self, method: str, path: str, **options: Any) -> dict[str, Any]:
        """Make a request with retries, and parse its reply as a JSON object."""
        return self.parse(await self.request(method, path, **options))

    def parse(self, reply: Reply, limit: int = REPLY_BYTES) -> dict[str, Any]:
        if len(reply.body) > limit:
            raise Refused(f"{self.where} sent more than the limit of {limit:,} bytes.", reply)
        try:
            if isinstance(data := json.loads(reply.body), dict):
                return data
        except (ValueError, RecursionError):
            pass
        raise Refused(f"{self.where} did not answer with a JSON object. Check the address.", reply)

    async def request(self, method: str, path: str = "", **options: Any) -> Reply:
        """Make a request with retries. Use it only for calls that are safe to repeat."""
        return await self.persist(lambda: self.attempt(method, path, **options))

    async def upload(self, path: str, file: IO[bytes], size: int) -> None:
        """PUT a file of any size. Patience counts from the last chunk that the service took."""

        async def paced() -> AsyncIterator[bytes]:
            file.seek(0)
            while chunk := await asyncio.to_thread(file.read, _CHUNK_BYTES):
                deadline.reschedule(asyncio.get_running_loop().time() + self.patience)
                yield chunk

        deadline = asyncio.timeout(self.patience)
        # Without a length the body is sent in chunks, which some servers take for an empty one.
        headers = {"Content-Length": str(size)}
        await self._persist(lambda: self.attempt("PUT", path, content=paced(), headers=headers), deadline)

    async def persist(self, call: Callable[[], Awaitable[T]]) -> T:
        """Retries `call` three times while it raises TryAgain and patience lasts."""
        return await self._persist(call, asyncio.timeout(self.patience))

    async def attempt(
        self, method: str, path: str = "", *, limit: int = REPLY_BYTES, **options: Any
    ) -> Reply:
        """Make one call, with httpx's options and no time limit. The body is cut to `limit` + 1 bytes."""
        import httpx

        url = self.url.rstrip("/") + path if path else self.url
        try:
            async with self._client.stream(method, url, **options) as response:
                limit = limit if response.is_success else _ERROR_BYTES
                body = bytearray()
                async for chunk in response.aiter_bytes():
                    body += chunk
                    if len(body) > limit:
                        break
        except (httpx.InvalidURL, httpx.UnsupportedProtocol, httpx.LocalProtocolError, UnicodeError):
            raise self._misconfigured() from None
        except httpx.HTTPError as error:
            cause = one_line(redact(str(error)), 200).rstrip(".") or type(error).__name__
            advice = UNTRUSTED_ADVICE if "CERTIFICATE_VERIFY" in cause else "Check that it is running."
            raise TryAgain(f"{self.where} cannot be reached: {cause}. {advice}") from None
        reply = Reply(response.status_code, response.headers, bytes(body[: limit + 1]))
        if not response.is_success:
            raise self.failure(reply)
        return reply

    def failure(self, reply: Reply) -> TryAgain | Refused:
        """Return the error for a reply that is not 2xx. A subclass adds its service's rules."""
        if reply.status in _TRANSIENT:
            return TryAgain(self.describe(reply), retry_after(reply.headers))
        return Refused(self.describe(reply), reply)

    def describe(self, reply: Reply, advice: str = "") -> str:
        said = f": {reply.message.rstrip('.')}" if reply.message else ""
        return f"{self.where} answered {reply.status}{said}. {advice}".rstrip()

    async def _persist(self, call: Callable[[], Awaitable[T]], deadline: asyncio.Timeout) -> T:
        async def watched() -> T:
            try:
                return await call()
            except TryAgain as failure:
                if (failure.after or 0) >= self.patience:
                    raise Unavailable(f"{failure} It asks for a wait of {failure.after:.0f} s.") from None
                raise

        try:
            async with deadline:
                return await retrying(watched, first_wait=self._first_wait)
        except TimeoutError:
            raise Unavailable(f"{self.where} gave no usable answer in {self.patience:g} s.") from None

    def _connect(self) -> "httpx.AsyncClient":
        import httpx

        try:
            proxy = None
            if address := proxy_for(URL(self.url)):
                # A service's own certificate setting says nothing about the proxy's certificate.
                tls = tls_context() if address.scheme == "https" else None
                proxy = httpx.Proxy(str(address), ssl_context=tls)
            return httpx.AsyncClient(
                headers=self._headers,
                verify=tls_context(self._verify),
                proxy=proxy,
                trust_env=False,
                timeout=None,
                follow_redirects=self.follow_redirects,
            )
        except (ValueError, httpx.InvalidURL):
            raise self._misconfigured() from None

    def _misconfigured(self) -> InvalidInput:
        # httpx's own message would quote the header, and with it the key.
        return InvalidInput(
            f"{self.where} cannot be called. Check that the address starts with http:// or https://, "
            "and that the key is one line of ASCII."
        )
