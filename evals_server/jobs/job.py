"""What a caller asked for, in the form in which it waits in the store.

What a job froze at its start, so that it goes on unchanged after a crash.

A job's own questions, scorers and limits, for callers that bring them. The suite still makes the call.
"""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from evals_server.config.suites import Suite
from evals_server.core.errors import FailedPrecondition
from evals_server.core.metric import Metric
from evals_server.core.rows import Row
from evals_server.core.secrets import public_url, redact
from evals_server.jobs.context import Services
from evals_server.scorers.base import Scorer
from evals_server.scorers.catalog import Profile, parse_scorer
from evals_server.store import row_sets
from evals_server.verdict.thresholds import Threshold

if TYPE_CHECKING:
    from cryptography.fernet import Fernet

_SEALED = "sealed:"


@dataclass(frozen=True, slots=True)
class Order:
    """A stored format: a new field needs a default."""

    url: str = ""
    main_url: str = ""
    local: bool = False
    """Typed on the command line, so it may raise the concurrency."""
    trusted: bool = False
    """The target's key may go to its addresses."""
    fresh_main: bool = False
    ready_timeout: int = 0
    concurrency: int = 0
    rounds: int = 1
    row_ids: list[str] = field(default_factory=list)
    app_dir: str = ""
    suite_file: str = ""
    brief: dict[str, Any] | None = None
    """What to ask and score in place of the suite's own. See `briefs`."""


def seal(url: str, secret: str) -> str:
    """An address may hold a key, and no key reaches the store in the clear."""
    return url if url == redact(public_url(url)) else _SEALED + _cipher(secret).encrypt(url.encode()).decode()


def unseal(stored: str, secret: str) -> str:
    if not stored.startswith(_SEALED):
        return stored
    from cryptography.fernet import InvalidToken

    try:
        return _cipher(secret).decrypt(stored.removeprefix(_SEALED)).decode()
    except InvalidToken:
        raise FailedPrecondition(
            "Its address had a query or a key, which only the command that took it, or a server with the "
            "same EVALS_API_TOKEN, can read back. Start it again."
        ) from None


def _cipher(secret: str) -> "Fernet":
    from cryptography.fernet import Fernet

    return Fernet(base64.urlsafe_b64encode(hashlib.sha256(f"addresses:{secret}".encode()).digest()))


@dataclass(frozen=True, slots=True)
class Plan:
    """A stored format: a new field needs a default. It holds no address and no key."""

    scorers: list[object]
    profile: Profile | None
    metrics: list[dict[str, Any]]
    thresholds: dict[str, Any]
    rounds: int
    dataset_sha256: str
    notes: list[str]
    apps: list[dict[str, Any] | None]
    """The app's own settings for the run under test, then for main."""
    calls: str
    """A fingerprint of the targets and the judge, which are read from the suite each time."""
    failed_before: bool = False
    floor: dict[str, Any] = field(default_factory=dict)
    """The suite's own thresholds, before the app's joined them."""

    def read_metrics(self) -> dict[str, Metric]:
        return {fields["name"]: Metric(**fields) for fields in self.metrics}

    def read_thresholds(self) -> dict[str, Threshold]:
        return thaw_thresholds(self.thresholds)

    def read_floor(self) -> dict[str, Threshold]:
        return thaw_thresholds(self.floor)


def freeze_thresholds(thresholds: Mapping[str, Threshold]) -> dict[str, Any]:
    return {name: threshold.model_dump(mode="json") for name, threshold in thresholds.items()}


def thaw_thresholds(thresholds: Mapping[str, Any]) -> dict[str, Threshold]:
    return {name: Threshold.model_validate(fields) for name, fields in thresholds.items()}


@dataclass(frozen=True, slots=True)
class Brief:
    rows: Sequence[Row]
    scorers: Sequence[Scorer]
    thresholds: Mapping[str, Threshold]
    profile: Profile | None = None


async def write_brief(svc: Services, brief: Brief) -> dict[str, Any]:
    """A stored format, as part of an order."""
    return {
        "row_set": await row_sets.save(svc.db, brief.rows),
        "scorers": [scorer.to_entry() for scorer in brief.scorers],
        "thresholds": freeze_thresholds(brief.thresholds),
        "profile": brief.profile,
    }


async def read_brief(svc: Services, suite: Suite, stored: Mapping[str, Any]) -> tuple[Suite, list[Row]]:
    briefed = replace(
        suite,
        scorers=tuple(parse_scorer(entry, folder=suite.folder) for entry in stored["scorers"]),
        thresholds=thaw_thresholds(stored["thresholds"]),
        profile=stored["profile"],
    )
    return briefed, await row_sets.load(svc.db, stored["row_set"])
