"""The interface of a reporter, which sends a job to an outside service, and the choice of reporters."""

import os
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

from evals_api.v1.results_pb2 import Evaluation, Run
from evals_api.v1.rows_pb2 import RowResult
from evals_server.config.suites import Config


@dataclass(frozen=True, slots=True)
class ReportContent:
    """What a reporter is given: a gate or a single run, which may still be running."""

    subject: Evaluation | Run
    rows: Callable[[str], AsyncIterator[RowResult]]
    """Yields the stored rows of the run with this id."""
    link: str
    """Where a person can see the job: in an earlier reporter's service, or on our page. It may be empty."""
    weighed: frozenset[str] = frozenset()
    """The ids of the commit's gates in this database, from which `subject` was chosen."""


class Reporter(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def per_commit(self) -> bool:
        """Whether the service shows one result for a commit, however many gates the commit has had."""

    @property
    def releases(self) -> bool:
        """Whether a build may be released on its word, so that a pass that does not count must not show."""

    def wants(self, subject: Evaluation | Run) -> bool: ...

    async def send(self, content: ReportContent) -> str:
        """Deliver the report, with retries, and return its address or "". It is safe to repeat."""


def configured_reporters(config: Config, environ: Mapping[str, str] = os.environ) -> list[Reporter]:
    """Build the reporters that are set up. MLflow comes first, since the others link to its run."""
    reporters: list[Reporter] = []
    if environ.get("MLFLOW_TRACKING_URI", "").strip():
        from evals_server.reporters.mlflow import MlflowReporter

        reporters.append(MlflowReporter(environ))
    if config.github.status and config.github.credentials:
        from evals_server.reporters.github import GitHubReporter

        reporters.append(GitHubReporter(config.github.api_url, config.github.credentials))
    if config.seagit:
        from evals_server.reporters.seagit import SeagitReporter

        reporters.append(SeagitReporter(config.seagit.url, config.seagit.api_key))
    return reporters
