"""Short-lived Bearer tokens, from OAuth 2 client credentials or from a command that prints one."""

import asyncio
import json
import math
import os
import signal
import time
from base64 import b64encode, urlsafe_b64decode
from collections import deque
from contextlib import suppress
from urllib.parse import quote, urlencode

from yarl import URL

from evals_server.core.errors import InvalidInput
from evals_server.core.secrets import forget_secret, public_url, register_scoped_secret, register_secret
from evals_server.http.access import Access, Auth, OAuth2, is_jwt, usable_key
from evals_server.http.endpoint import Endpoint, Tally
from evals_server.http.failures import LONGEST_WAIT, CallFailed, backoff, excerpt
from evals_server.http.pool import Pool

DEFAULT_LIFETIME = 300.0
"""The seconds for which a token is used when nothing says when it expires."""
RETRY_PAUSE = 5.0
"""The seconds after a failed renewal during which no other is tried."""

_RETRIES = 2
_SECONDS = 30.0
_OUTPUT_BYTES = 64_000
_TOKENS_MASKED = 32
"""How many of the latest tokens stay masked. A server would otherwise gather hundreds a day."""


class TokenSource:
    """Holds the current token of one `auth` block, which all calls that use the block share."""

    def __init__(self, auth: Auth, pool: Pool) -> None:
        self._auth = auth
        self._pool = pool
        self._lock = asyncio.Lock()
        self._token = ""
        self._masked: deque[str] = deque()
        self._problem = ""
        self._renew_at = self._expires_at = -math.inf

    @classmethod
    def shared(cls, auth: Auth, pool: Pool) -> "TokenSource":
        return pool.shared(_Sources).setdefault(auth.model_dump_json(), cls(auth, pool))

    async def get(self, *, refused: str = "") -> str:
        """Return a valid token, which is a new one if the current one was `refused`. Raises CallFailed."""
        if refused and refused == self._token and not self._problem:
            self._renew_at = -math.inf
        if time.monotonic() >= self._renew_at:
            async with self._lock:
                if time.monotonic() >= self._renew_at:
                    await self._renew()
        # A renewal starts early, so the old token may outlast one that fails.
        if self._problem and (time.monotonic() >= self._expires_at or refused == self._token):
            raise CallFailed(f"`auth` gave no token: {self._problem}")
        return self._token

    async def _renew(self) -> None:
        started = time.monotonic()
        try:
            if self._auth.oauth2:
                token, lifetime = await self._from_server(self._auth.oauth2)
            else:
                token, lifetime = await _from_command(self._auth.command or ()), None
        except (CallFailed, InvalidInput) as failure:
            self._problem, self._renew_at = str(failure), time.monotonic() + RETRY_PAUSE
            return
        self._mask(token)
        lifetime = lifetime or _seconds_left(token) or DEFAULT_LIFETIME
        self._token, self._problem = token, ""
        self._expires_at = started + lifetime
        self._renew_at = self._expires_at - min(lifetime / 4, 60)

    def _mask(self, token: str) -> None:
        register_secret(token)
        if token not in self._masked:
            self._masked.append(token)
        if len(self._masked) > _TOKENS_MASKED:
            forget_secret(self._masked.popleft())

    async def _from_server(self, oauth2: OAuth2) -> tuple[str, float | None]:
        """Ask for a token as RFC 6749, section 4.4, describes. Return it and its lifetime, if known."""
        secret = oauth2.read_secret()
        form = {"grant_type": "client_credentials", **oauth2.params}
        if oauth2.scope:
            form["scope"] = oauth2.scope
        # A client may be registered for only one way to send its secret, and not every server decodes the
        # Basic credentials as the RFC says.
        pair = (oauth2.client_id, secret)
        logins = dict.fromkeys((":".join(quote(part, safe="") for part in pair), ":".join(pair)))
        for login in (*logins, None):
            register_secret(basic := b64encode(login.encode()).decode() if login else "")
            headers = {"Authorization": f"Basic {basic}"} if login else {}
            fields = form if login else form | {"client_id": oauth2.client_id, "client_secret": secret}
            try:
                body = await self._post(oauth2.token_url, fields, headers)
                break
            except CallFailed as failure:
                if not login or failure.status not in (400, 401):
                    raise CallFailed(f"{public_url(oauth2.token_url)} answered {failure}") from None
        try:
            reply = json.loads(body)
            token, lifetime = reply["access_token"].strip(), float(reply.get("expires_in") or 0)
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            # The reply is not quoted, since it may hold a token under another name.
            raise CallFailed(f"the reply of {public_url(oauth2.token_url)} has no access_token.") from None
        return usable_key(token, "The access_token"), lifetime if 0 < lifetime < math.inf else None

    async def _post(self, url: str, form: dict[str, str], headers: dict[str, str]) -> bytes:
        endpoint = Endpoint(self._pool, Access(url=url, timeout=_SECONDS), URL(url))
        headers |= {"Content-Type": "application/x-www-form-urlencoded", "Accept": "application/json"}
        failures = 0
        while True:
            try:
                return (await endpoint.send(urlencode(form).encode(), Tally(), headers)).body
            except CallFailed as failure:
                failures += 1
                if not failure.transient or failures > _RETRIES or (failure.after or 0) > LONGEST_WAIT:
                    raise
                await asyncio.sleep(max(failure.after or 0, backoff(failures)))


class _Sources(dict[str, TokenSource]):
    """The token sources of one pool, by their settings."""


async def _from_command(command: tuple[str, ...]) -> str:
    pipe = asyncio.subprocess.PIPE
    try:
        process = await asyncio.create_subprocess_exec(
            *command, stdin=asyncio.subprocess.DEVNULL, stdout=pipe, stderr=pipe, start_new_session=True
        )
    except (OSError, ValueError) as error:
        raise CallFailed(f"{command[0]} cannot be run: {getattr(error, 'strerror', error)}.") from None
    printed = None
    try:
        async with asyncio.timeout(_SECONDS):
            printed, complaint = await asyncio.gather(_start_of(process.stdout), _start_of(process.stderr))
            await process.wait()
    except TimeoutError:
        raise CallFailed(f"{command[0]} did not end within {_SECONDS:g} s.") from None
    finally:
        # The command may have ended, and left a child that holds its output open.
        if printed is None or process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()
    words = printed.decode(errors="replace").strip().removeprefix("Bearer ").split()
    if process.returncode:
        if len(words) == 1:
            # A script that traces itself repeats the token in its complaint.
            register_scoped_secret(words[0])
        raise CallFailed(f"{command[0]} exited with status {process.returncode}: {excerpt(complaint)}")
    if len(words) != 1:
        raise CallFailed(f"{command[0]} must print the token and nothing else.")
    return usable_key(words[0], f"The output of {command[0]}")


async def _start_of(stream: asyncio.StreamReader | None) -> bytes:
    """Read a pipe to its end, and keep only its start."""
    kept = b""
    while stream and (chunk := await stream.read(_OUTPUT_BYTES)):
        kept = (kept + chunk)[:_OUTPUT_BYTES]
    return kept


def _seconds_left(token: str) -> float | None:
    """Read a JWT's `exp`. Its signature does not matter here, since this only times the renewal."""
    if is_jwt(token):
        with suppress(ValueError, TypeError, LookupError, OverflowError, RecursionError):
            left = float(json.loads(urlsafe_b64decode(token.split(".")[1] + "=="))["exp"]) - time.time()
            return left if 0 < left < math.inf else None
    return None
