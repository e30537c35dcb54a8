"""What a stored job holds: the caller's order, and the plan that was frozen when it started.

Both are stored formats, so a new field needs a default.
"""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evals_server.core import environment
from evals_server.core.errors import FailedPrecondition
from evals_server.core.metric import Metric
from evals_server.core.rows import Row
from evals_server.core.secrets import public_url, redact
from evals_server.core.wire import runs_of
from evals_server.scorers.base import Scorer
from evals_server.scorers.catalog import Profile, parse_scorer
from evals_server.store import row_sets
from evals_server.store.database import Database
from evals_server.store.jobs import Job
from evals_server.verdict.decision import RowChanges
from evals_server.verdict.table import Caps, Rules
from evals_server.verdict.thresholds import Threshold

if TYPE_CHECKING:
    from cryptography.fernet import Fernet

_SEALED = "sealed:"


@dataclass(frozen=True, slots=True)
class Order:
    """What a caller asked for, beyond what the job's `Evaluation` or `Run` shows."""

    url: str = ""
    main_url: str = ""
    local: bool = False
    """It was typed on the command line, so it may raise the concurrency."""
    trusted: bool = False
    """The target's key may go to its addresses."""
    fresh_main: bool = False
    ready_timeout: int = 0
    concurrency: int = 0
    rounds: int = 1
    row_ids: list[str] = field(default_factory=list)
    tags: list[str] = field(default_factory=list)
    recorded: list[str] = field(default_factory=list)
    """For each side, the answers that stand in for it, or "" if it is called."""
    rescored: bool = False
    answered_only: bool = False
    """Only the rows that have a recorded answer are wanted."""
    max_calls: int = 0
    max_cost_usd: float = 0.0
    fail_fast: bool = False
    app_dir: str = ""
    suite_file: str = ""
    brief: dict[str, Any] | None = None
    """The caller's own rows, scorers and thresholds, in place of the suite's. The name is a stored key."""

    @property
    def is_partial(self) -> bool:
        return bool(self.row_ids or self.tags or self.answered_only)


async def order_with_own_rows(
    db: Database,
    rows: Sequence[Row],
    scorers: Sequence[Scorer],
    thresholds: Mapping[str, Threshold],
    profile: Profile | None = None,
) -> Order:
    """Make the order of a caller that brings its own questions. The suite still says how to call the app."""
    return Order(
        brief={
            "row_set": await row_sets.save(db, rows),
            "scorers": [scorer.to_entry() for scorer in scorers],
            "thresholds": _write_thresholds(thresholds),
            "profile": profile,
        }
    )


def write_rules(rules: Rules, metrics: Mapping[str, Metric]) -> dict[str, Any]:
    """Return the part of a frozen plan by which its scores are judged."""
    return {
        "metrics": [asdict(metric) for metric in metrics.values()],
        "thresholds": _write_thresholds(rules.thresholds),
        "floor": _write_thresholds(rules.floor or {}),
        "rounds": rules.rounds,
        "caps": asdict(rules.caps),
        "fail_fast": rules.fail_fast,
        "added": sorted(rules.changes.added),
        "dropped": sorted(rules.changes.dropped),
        "mains_thresholds": _write_thresholds(rules.changes.mains_thresholds),
    }


def read_rules(job: Job, plan: Mapping[str, Any]) -> Rules:
    return Rules(
        thresholds=read_thresholds(plan["thresholds"]),
        gate=job.is_gate,
        rounds=plan["rounds"],
        floor=read_thresholds(plan["floor"]),
        changes=RowChanges(
            frozenset(plan.get("added", ())),
            frozenset(plan.get("dropped", ())),
            read_thresholds(plan.get("mains_thresholds", {})),
        ),
        outage_wait=environment.outage_wait(),
        seed=runs_of(job.subject)[0].deployment.commit,
        caps=Caps(**plan.get("caps", {})),
        fail_fast=plan.get("fail_fast", False),
    )


def read_scorers(plan: Mapping[str, Any], folder: Path | None = None) -> list[Scorer]:
    """Return a frozen plan's scorers. They need their `folder` only if they are to run."""
    return [parse_scorer(entry, folder=folder) for entry in plan["scorers"]]


def read_metrics(plan: Mapping[str, Any]) -> dict[str, Metric]:
    return {fields["name"]: Metric(**fields) for fields in plan["metrics"]}


def read_thresholds(stored: Mapping[str, Any]) -> dict[str, Threshold]:
    return {name: Threshold.model_validate(fields) for name, fields in stored.items()}


def _write_thresholds(thresholds: Mapping[str, Threshold]) -> dict[str, Any]:
    return {name: threshold.model_dump(mode="json") for name, threshold in thresholds.items()}


def seal(url: str, secret: str) -> str:
    """Encrypt an address that may hold a key, since no key reaches the store in the clear."""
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
