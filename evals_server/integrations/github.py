"""A client for GitHub's REST API: files at a commit, commit statuses and a pull request's comment."""

import asyncio
import json
import re
import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any
from urllib.parse import quote

from evals_server.core.errors import FailedPrecondition, InvalidAppFile, NotFound, Unavailable
from evals_server.core.secrets import register_scoped_secret, register_secret
from evals_server.http.access import usable_key
from evals_server.http.failures import TryAgain, retry_after
from evals_server.http.rest import Refused, Reply, Rest, segment

READ_SECONDS = 10.0

_FULL_SHA = re.compile(r"[0-9a-fA-F]{40}|[0-9a-fA-F]{64}")
_RENEW_SECONDS = 300
_PAGE_SIZE = 100
_SECONDARY_LIMIT_WAIT = 60.0


@dataclass(frozen=True, slots=True)
class TokenFile:
    """A token that something else renews, so the file is read for each call."""

    path: str


@dataclass(frozen=True, slots=True)
class App:
    """A GitHub App, which gets a token for an hour for each repository that it is installed on."""

    id: str
    private_key: str = field(repr=False)

    def assertion(self) -> str:
        """Sign the short-lived JWT with which the app asks for tokens. Raises ValueError for a bad key."""
        import jwt

        # GitHub allows ten minutes, and advises a minute's margin for clocks.
        now = int(time.time())
        try:
            return jwt.encode({"iat": now - 60, "exp": now + 480, "iss": self.id}, self.private_key, "RS256")
        except (jwt.PyJWTError, ValueError, TypeError, AttributeError):
            raise ValueError(
                "the app's key is not a private RSA key in PEM form. Give the .pem from GitHub"
            ) from None


Credentials = str | TokenFile | App


@dataclass(slots=True)
class _Installation:
    token: str = ""
    expires_at: float = 0
    renewing: asyncio.Lock = field(default_factory=asyncio.Lock)


_installations: dict[tuple[str, App, str], _Installation] = defaultdict(_Installation)
"""By API, app and repository."""


class GitHub(Rest):
    # A renamed repository redirects. httpx drops the token if a redirect leaves the origin.
    follow_redirects = True

    def __init__(
        self,
        api_url: str,
        token: Credentials,
        repository: str,
        *,
        needs: str = "read contents and write statuses",
    ) -> None:
        """`needs` says, for an error's advice, what the token must be allowed to do."""
        headers = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
        super().__init__("GitHub", api_url, headers=headers, patience=READ_SECONDS)
        self._credentials, self._repository, self._needs = token, repository, needs
        self._who = "the GitHub App" if isinstance(token, App) else "GITHUB_TOKEN"
        owner, _, name = repository.partition("/")
        self._root = f"/repos/{segment(owner)}/{segment(name)}"

    async def attempt(self, method: str, path: str = "", **options: Any) -> Reply:
        """Make one call with the token as it is now."""
        token = await self._token()
        headers = options.pop("headers", {}) | ({"Authorization": f"Bearer {token}"} if token else {})
        try:
            return await super().attempt(method, path, headers=headers, **options)
        except Refused as refusal:
            if refusal.reply.status == 401 and isinstance(self._credentials, App):
                # The token was revoked, or our clock is behind. The next try gets a new one.
                _installations[self.url, self._credentials, self._repository].expires_at = 0
                raise TryAgain(str(refusal)) from None
            raise

    async def _token(self) -> str:
        match self._credentials:
            case App() as app:
                held = _installations[key := (self.url, app, self._repository)]
                async with held.renewing:
                    if held.expires_at < time.time() + _RENEW_SECONDS:
                        # Callers name the repositories, so only those that gave a token are remembered.
                        try:
                            held.token, held.expires_at = await self._mint(app)
                        finally:
                            if not held.token:
                                _installations.pop(key, None)
                register_scoped_secret(token := held.token)
            case TokenFile(path):
                try:
                    text = await asyncio.to_thread(Path(path).read_text, "utf-8-sig", "replace")
                except OSError as error:
                    raise Unavailable(f"GITHUB_TOKEN_FILE {path} cannot be read: {error.strerror}.") from None
                token = usable_key(text, f"GITHUB_TOKEN_FILE {path}")
            case str(text):
                register_secret(token := text.strip())
        return token

    async def _mint(self, app: App) -> tuple[str, float]:
        """Get an installation token that reaches only this repository."""
        register_scoped_secret(assertion := await asyncio.to_thread(app.assertion))
        as_app = partial(super().attempt, headers={"Authorization": f"Bearer {assertion}"})
        try:
            installation = self.parse(await as_app("GET", f"{self._root}/installation"))
            path = f"/app/installations/{segment(str(installation.get('id')))}/access_tokens"
            minted = self.parse(
                await as_app("POST", path, json={"repositories": [self._repository.partition("/")[2]]})
            )
            return str(minted["token"]), datetime.fromisoformat(minted["expires_at"]).timestamp()
        except (LookupError, ValueError, TypeError):
            raise FailedPrecondition(
                f"{self.where} sent no installation token. Check GITHUB_API_URL."
            ) from None
        except Refused as refusal:
            advice = "Check GITHUB_APP_ID, the app's private key and this machine's clock."
            if refusal.reply.status != 401:
                advice = f"Install the GitHub App {app.id} on {self._repository}."
            # Not a `Refused`, whose 404 would be read as a file or a commit that does not exist.
            raise FailedPrecondition(self.describe(refusal.reply, advice)) from None

    async def resolve(self, commit: str) -> str:
        """Return the full SHA that a short SHA, a branch or a tag names."""
        path = f"{self._root}/commits/{segment(commit)}"
        try:
            reply = await self.request("GET", path, headers={"Accept": "application/vnd.github.sha"})
        except Refused as refusal:
            if refusal.reply.status in (409, 422) or _no_such_commit(refusal.reply):
                raise NotFound(
                    f"{self._repository} has no commit {commit!r} on GitHub. Push it, or give its full SHA."
                ) from None
            if refusal.reply.status == 404:
                raise NotFound(
                    f"{self.where} shows no repository {self._repository!r}. Check its name, and that "
                    f"{self._who} may read its contents."
                ) from None
            raise
        sha = reply.body.decode(errors="replace").strip()
        if not _FULL_SHA.fullmatch(sha):
            raise Refused(f"{self.where} did not answer with a commit's SHA. Check GITHUB_API_URL.", reply)
        return sha

    async def full_sha(self, commit: str) -> str:
        """Resolve a commit only if it is not a full SHA, so that a token for statuses is enough."""
        return commit.lower() if _FULL_SHA.fullmatch(commit) else await self.resolve(commit)

    async def read_file(self, sha: str, path: str, limit: int) -> bytes | None:
        """Return a file's bytes, or None if it is absent.

        `sha` must come from `resolve`, because a repository that the token cannot see also gives 404.
        """
        try:
            reply = await self.request(
                "GET",
                f"{self._root}/contents/{quote(path)}",
                params={"ref": sha},
                headers={"Accept": "application/vnd.github.raw+json"},
                limit=limit,
            )
        except Refused as refusal:
            if refusal.reply.status == 404 and not _no_such_commit(refusal.reply):
                return None
            raise
        if reply.headers.get("content-type", "").startswith("application/json") and b'"_links"' in reply.body:
            raise InvalidAppFile(f"{path} is a folder or a submodule in {self._repository}. Make it a file.")
        return reply.body

    async def latest_status(self, sha: str, context: str) -> dict[str, Any]:
        """Return the status that the commit shows for this context, or an empty mapping."""
        reply = await self.attempt("GET", f"{self._root}/commits/{sha}/status", params={"per_page": 100})
        statuses = self.parse(reply).get("statuses") or []
        return next((status for status in statuses if status["context"].lower() == context), {})

    async def status_history(self, sha: str, context: str) -> list[dict[str, Any]]:
        """Return every status that was set for this context, the oldest first."""
        try:
            statuses = await self._every_page(f"{self._root}/commits/{sha}/statuses")
        except Refused as refusal:
            if refusal.reply.status not in (404, 422):
                raise
            return []
        return [status for status in reversed(statuses) if status["context"].lower() == context]

    async def post_status(self, sha: str, status: Mapping[str, str]) -> None:
        """Post a status without retrying, since GitHub keeps at most 1,000 for a commit and context."""
        reply = await self.attempt("POST", f"{self._root}/statuses/{sha}", json=status)
        # A redirect can turn the POST into a GET, which succeeds and sets nothing.
        if reply.status != 201:
            raise Refused(
                f"{self.where} answered {reply.status} and set no status. Check GITHUB_API_URL.", reply
            )

    async def head_of(self, pull_request: int) -> str:
        return str((await self.json("GET", f"{self._root}/pulls/{pull_request}")).get("head", {}).get("sha"))

    async def keep_comment(self, pull_request: int, marker: str, text: str) -> str:
        """Edit our comment that starts with `marker`, or create it. Returns its address."""
        comments, body = f"{self._root}/issues/{pull_request}/comments", {"body": f"{marker}\n{text}"}
        login = await self._own_login()

        def is_ours(comment: Mapping[str, Any]) -> bool:
            # Anyone can post the marker, and could go on editing a comment that seemed to be the gate's.
            user = comment.get("user") or {}
            by_us = user.get("login") == login if login else user.get("type") == "Bot"
            return by_us and str(comment.get("body")).startswith(marker)

        # Creating is not safe to repeat, so each attempt looks first.
        async def write() -> Reply:
            if ours := next(filter(is_ours, await self._every_page(comments)), None):
                return await self.attempt("PATCH", f"{self._root}/issues/comments/{ours['id']}", json=body)
            return await self.attempt("POST", comments, json=body)

        return str(self.parse(await self.persist(write)).get("html_url", ""))

    async def _own_login(self) -> str:
        """Return the token's user, or an empty string for the token of an app, such as GitHub Actions."""
        try:
            return str((await self.json("GET", "/user")).get("login", ""))
        except Refused as refusal:
            if refusal.reply.status != 403:
                raise
            return ""

    async def _every_page(self, path: str) -> list[dict[str, Any]]:
        found: list[dict[str, Any]] = []
        for page in count(1):
            reply = await self.attempt("GET", path, params={"per_page": _PAGE_SIZE, "page": page})
            found += (items := json.loads(reply.body))
            if len(items) < _PAGE_SIZE:
                break
        return found

    def failure(self, reply: Reply) -> TryAgain | Refused:
        if reply.status in (403, 429) and (wait := _rate_limit_wait(reply)) is not None:
            return TryAgain(self.describe(reply), wait)
        if reply.status in (401, 403, 404):
            advice = f"Check that {self._who} may {self._needs} in {self._repository}."
            return Refused(self.describe(reply, advice), reply)
        return super().failure(reply)


def _no_such_commit(reply: Reply) -> bool:
    return reply.message.startswith("No commit found")


def _rate_limit_wait(reply: Reply) -> float | None:
    if (wait := retry_after(reply.headers)) is not None:
        return wait
    reset = reply.headers.get("x-ratelimit-reset", "")
    if reply.headers.get("x-ratelimit-remaining") == "0" and reset.isdecimal():
        return max(float(reset) - time.time(), 0.0)
    return _SECONDARY_LIMIT_WAIT if "secondary rate limit" in reply.message.lower() else None


async def read_files(
    api_url: str, token: Credentials, repository: str, commit: str, limits: Mapping[str, int]
) -> dict[str, bytes | None]:
    """Read files at a commit. Each is cut one byte past its limit, and an absent one is None."""
    github = GitHub(api_url, token, repository)
    try:
        async with github, asyncio.timeout(READ_SECONDS):
            sha = await github.resolve(commit)
            return {path: await github.read_file(sha, path, limit) for path, limit in limits.items()}
    except TimeoutError:
        raise Unavailable(
            f"{github.where} did not give the files of {repository} in {READ_SECONDS:g} s. Try again."
        ) from None
