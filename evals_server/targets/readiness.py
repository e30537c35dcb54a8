"""Waits for a deployment to start, and checks that it runs the commit under test."""

import asyncio
import re
from collections.abc import Awaitable, Callable

from yarl import URL

from evals_server.core import environment
from evals_server.core.errors import FailedPrecondition, Unavailable
from evals_server.core.names import is_sha, same_commit
from evals_server.core.rows import Answer
from evals_server.core.secrets import public_url
from evals_server.http.endpoint import Endpoint, Tally
from evals_server.http.failures import CallFailed, TryAgain, backoff, excerpt
from evals_server.http.pool import Pool
from evals_server.targets.settings import TargetSettings

_FIRST_PAUSE = 0.1
_DOUBLINGS = 5
_OUTAGE_PAUSES = (0, 1 / 32, 1 / 16, 1 / 8, 1 / 4, 17 / 32)
"""Shares of the time that a side is given to come back. The version page is down whenever its app is."""


def shows_commit(page: str, commit: str) -> bool:
    if is_sha(commit):
        # `git describe` puts a g before the digits.
        found = re.findall(r"(?<![0-9a-z])g?([0-9a-f]{7,64})(?![0-9a-z])", page.lower())
        return any(same_commit(digits, commit) for digits in found)
    # Version 1.2 is none of 11.2, 1.2.3 and 1.2-rc1.
    return re.search(rf"(?<![\w.])v?{re.escape(commit)}(?![.+-]?\w)", page) is not None


class Readiness:
    """Polls a target's `ready_path` and `version_path`. `explain` words a failed call for the user."""

    def __init__(self, settings: TargetSettings, pool: Pool, explain: Callable[[CallFailed], str]) -> None:
        self._settings = settings
        self._pool = pool
        self._explain = explain
        self._name = public_url(settings.url)

    async def wait(self, commit: str, ask: Callable[[], Awaitable[Answer]]) -> None:
        seconds = self._settings.ready_timeout
        if not seconds:
            if problem := await self._version_problem(commit):
                raise Unavailable(
                    f"{self._name} is not ready: {problem}. Allow it time with --wait or ready_timeout."
                )
            return
        problem, tries = "it did not answer", 0
        try:
            async with asyncio.timeout(seconds):
                while problem := await self._problem(commit, ask):
                    tries += 1
                    await asyncio.sleep(backoff(min(tries, _DOUBLINGS), _FIRST_PAUSE))
        except TimeoutError:
            raise Unavailable(
                f"{self._name} was not ready within {seconds:g} s: {problem}. "
                "Check the deployment, or raise --wait or ready_timeout."
            ) from None

    async def confirm(self, commit: str) -> None:
        if problem := await self._version_problem(commit):
            raise FailedPrecondition(
                f"The answers of {self._name} may be another build's: {problem}. "
                "Run the gate again once the rollout has settled."
            )

    async def _problem(self, commit: str, ask: Callable[[], Awaitable[Answer]]) -> str:
        try:
            if problem := await self._other_version(commit):
                return problem
            if not self._settings.ready_path:
                return (await ask()).error
            await self._get(self._settings.ready_path)
        except TryAgain as failure:
            return str(failure)
        return ""

    async def _version_problem(self, commit: str) -> str:
        """Return why the version is wrong, or "". An outage is waited out, but a wrong commit is not."""
        problem = ""
        for share in _OUTAGE_PAUSES:
            if share:
                await asyncio.sleep(share * environment.outage_wait())
            try:
                return await self._other_version(commit)
            except TryAgain as failure:
                problem = str(failure)
        return problem

    async def _other_version(self, commit: str) -> str:
        if not (path := self._settings.version_path) or not commit:
            return ""
        page = await self._get(path)
        if shows_commit(page, commit):
            return ""
        return f"{public_url(path)} does not show commit {commit}, but {excerpt(page)}"

    async def _get(self, path: str) -> str:
        base = URL(self._settings.url)
        page = base.join(URL(path))
        # The target's query may be what lets a caller in.
        query = [(name, value) for name, value in base.query.items() if "{{" not in value]
        endpoint = Endpoint(self._pool, self._settings, page if page.query else page.with_query(query))
        try:
            # A connection that is kept would stay with the old pod, and the questions would follow it.
            reply = await endpoint.send(None, Tally(), fresh=True)
        except CallFailed as failure:
            raise TryAgain(f"GET {public_url(path)}: {self._explain(failure)}") from None
        return reply.body.decode(errors="replace")
