"""What every reporter does.

The reporters that the settings ask for.
"""

import os
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

from evals_api.v1.results_pb2 import Evaluation, Run
from evals_api.v1.rows_pb2 import RowResult
from evals_server.config.suites import Config


@dataclass(frozen=True, slots=True)
class Bulletin:
    """A gate or a run on its own, running or ended."""

    subject: Evaluation | Run
    rows: Callable[[str], AsyncIterator[RowResult]]
    """The stored rows of the run with this id."""
    link: str
    """Where a person can see it: its MLflow run, else our page. May be empty."""


class Reporter(Protocol):
    @property
    def name(self) -> str: ...

    def wants(self, subject: Evaluation | Run) -> bool: ...

    async def send(self, bulletin: Bulletin) -> str:
        """Delivers it, with retries. Returns where to see it, or "". Safe to repeat. Raises EvalsError."""


def configured_reporters(config: Config, environ: Mapping[str, str] = os.environ) -> list[Reporter]:
    """MLflow comes first, since the others link to its run."""
    reporters: list[Reporter] = []
    if environ.get("MLFLOW_TRACKING_URI", "").strip():
        from evals_server.reporters.mlflow import MlflowReporter

        reporters.append(MlflowReporter(environ))
    if config.github.status and config.github.token:
        from evals_server.reporters.github import GitHubReporter

        reporters.append(GitHubReporter(config.github.api_url, config.github.token))
    if config.seagit:
        from evals_server.reporters.seagit import SeagitReporter

        reporters.append(SeagitReporter(config.seagit.url, config.seagit.api_key))
    return reporters
