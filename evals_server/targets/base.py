"""What every target does.

Answers that the dataset already holds.
"""

from typing import Protocol

from evals_server.core.rows import Answer, Row


class Target(Protocol):
    async def ask(self, row: Row) -> Answer:
        """Makes one live call. A failure is an `Answer` with `error` set, never an exception."""

    async def wait_ready(self, commit: str, sample: Row) -> None:
        """Waits for the app to start and to run `commit`, if its settings say so. Raises Unavailable."""

    async def check_version(self, commit: str) -> None:
        """Raises FailedPrecondition if `version_path` no longer shows `commit`."""


class RecordedTarget:
    async def ask(self, row: Row) -> Answer:
        if row.output is None and not row.tool_calls:
            return Answer(error="the row has no recorded `output`")
        return Answer(row.output or "", row.contexts, row.tool_calls)

    async def wait_ready(self, commit: str, sample: Row) -> None:
        """There is no app to wait for."""

    async def check_version(self, commit: str) -> None:
        """There is no app to change."""
