"""A suite file once it is loaded, and which of its suites a caller may use."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from evals_server.config.service import GateSettings as GateSettings
from evals_server.config.service import GitHubSettings as GitHubSettings
from evals_server.config.service import Mode, Names, TraceSource
from evals_server.config.service import OnlineSettings as OnlineSettings
from evals_server.config.service import SeagitSettings as SeagitSettings
from evals_server.core import limits
from evals_server.core.caller import Caller, matches
from evals_server.core.errors import NotFound, PermissionDenied, suggest
from evals_server.core.rows import Row
from evals_server.core.settings import Settings
from evals_server.judges.settings import JudgeSettings
from evals_server.scorers.base import Scorer
from evals_server.scorers.catalog import Profile
from evals_server.targets.settings import TargetSettings
from evals_server.verdict.thresholds import Threshold

Role = Literal["candidate", "main", "run"]


def _suite_name(name: str) -> str:
    if not re.fullmatch(r"[\w-][\w.-]*", name, re.ASCII):
        raise ValueError("write only letters, digits, '.', '_' and '-', and no dot first, as in support-bot")
    return name


class SuiteOptions(Settings):
    """The keys of a suite that hold plain values."""

    name: Annotated[str, AfterValidator(_suite_name)] = Field(
        max_length=100, description="Letters, digits, . _ and -."
    )
    profile: Profile | None = Field(
        default=None, description="Adds a set of judged scorers and their minimum."
    )
    rounds: int = Field(default=9, ge=1, le=limits.ROUNDS, description="The most that a gate may ask.")
    max_calls: int | None = Field(
        default=None, ge=1, le=2**32 - 1, description="The most calls to the apps and the judge in one job."
    )
    max_cost_usd: float | None = Field(default=None, gt=0, description="The most that one job may cost.")
    deadline: float = Field(default=3600, gt=0, description="Seconds for a whole run or gate.")
    instances: Names = Field(default=(), description="Patterns of the apps that this suite gates.")
    mode: Mode | None = Field(default=None, description="Overrides `gate.mode` for those apps.")
    allow_recorded: tuple[Literal["candidate", "main"], ...] = Field(
        default=(), description="The sides whose recorded answers count for promotion on a server."
    )
    apps_may_skip_shared: bool = Field(
        default=False, description="Lets an app's `include_shared: false` drop the suite's rows unchecked."
    )


class DatasetOptions(Settings):
    """The keys of `dataset` that hold plain values."""

    path: str = Field(default="", description="A file, relative to the suite file, or s3://BUCKET/KEY.")
    columns: dict[str, str] = Field(
        default={}, description="For a field of a row, its name or path in the file."
    )
    sheet: str = Field(default="", description="The sheet of an .xlsx file that holds the rows.")


@dataclass(frozen=True, slots=True)
class TargetBlock:
    """One side's target settings as plain data, so that more can be merged into them."""

    filled: Mapping[str, Any] = field(repr=False)
    public: Mapping[str, Any]
    """The same without keys, headers, query or the values of variables: what any address may be sent."""


@dataclass(frozen=True, slots=True)
class Dataset:
    path: str = ""
    """On disk, or an s3:// address."""
    columns: Mapping[str, str] = field(default_factory=dict)
    rows: tuple[Row, ...] = ()
    """The rows written in the suite file, or the starters to write to `starter_file` if it is absent."""
    starter_file: str = ""
    """The file in the dataset folder that holds the smoke suite's rows."""
    sheet: str = ""


@dataclass(frozen=True, slots=True)
class Suite:
    name: str
    target: TargetSettings
    calls: Mapping[Role, TargetBlock]
    dataset: Dataset
    scorers: tuple[Scorer, ...]
    """These include the profile's."""
    thresholds: dict[str, Threshold]
    """These include the profile's."""
    profile: Profile | None
    folder: Path
    rounds: int
    max_calls: int | None
    max_cost_usd: float | None
    deadline: float
    instances: tuple[str, ...]
    mode: Mode | None
    allow_recorded: tuple[str, ...]
    apps_may_skip_shared: bool
    online: OnlineSettings | None
    variants: Mapping[str, TargetSettings] = field(default_factory=dict)
    """The whole settings of each variant, by its name."""

    @property
    def is_only_http(self) -> bool:
        """Whether every side is called over HTTP, and no code of the user's runs in this process."""
        sides = all(call.filled.get("url") for call in self.calls.values())
        return sides and not any(scorer.runs_code for scorer in self.scorers)


@dataclass(frozen=True, slots=True)
class Config:
    path: Path | None
    suites: tuple[Suite, ...]
    judge: JudgeSettings | None
    gate: GateSettings
    github: GitHubSettings
    seagit: SeagitSettings | None

    def suite(self, name: str = "", instance: str = "") -> Suite:
        """Return the suite named, else the first whose `instances` cover the instance, else the first."""
        if not self.suites:
            raise NotFound("There are no suites. Give a suite file, or set TARGET_URL.")
        if not name:
            return self._suite_for(instance)
        by_name = {suite.name: suite for suite in self.suites}
        if name not in by_name:
            raise NotFound(f"There is no suite {name!r:.80}. {suggest(name[:100], by_name)}")
        return by_name[name]

    def _suite_for(self, instance: str) -> Suite:
        covering = (suite for suite in self.suites if instance and matches(instance, suite.instances))
        return next(covering, self.suites[0])

    def watches(self, instance: str) -> bool:
        return not self.gate.instances or matches(instance, self.gate.instances)

    def mode(self, instance: str) -> Mode:
        if not self.watches(instance):
            return "off"
        if not self.suites:
            return self.gate.mode
        suite = self._suite_for(instance)
        # An app that only falls back to the first suite is not one of those that its `mode` speaks of.
        its_own = not suite.instances or matches(instance, suite.instances)
        return suite.mode if suite.mode and its_own else self.gate.mode

    def online(self, source: TraceSource = "mlflow") -> list[tuple[Suite, OnlineSettings]]:
        """List the suites that watch traces from this source, with their settings."""
        watching = [(suite, suite.online) for suite in self.suites if suite.online]
        return [
            (suite, online) for suite, online in watching if online.mode != "off" and online.source == source
        ]


def own_instances(caller: Caller, suite: Suite) -> list[str]:
    """Return the suite's instance patterns that overlap one of the caller's."""
    return [
        pattern
        for pattern in suite.instances
        if caller.may_touch(pattern) or any(matches(own, (pattern,)) for own in caller.instances)
    ]


def own_suites(config: Config, caller: Caller) -> list[Suite]:
    """Return the suites that the caller may use: all, or those that gate its instances."""
    if not (caller.instances and config.suites):
        return list(config.suites)
    gating = {config.suite(instance=pattern).name for pattern in caller.instances}
    return [
        suite
        for suite in config.suites
        if suite.name in gating or any(map(caller.may_touch, suite.instances))
    ]


def own_suite(config: Config, caller: Caller, name: str) -> Suite:
    """Return the suite named, or else the caller's first. Raises PermissionDenied."""
    suite, own = config.suite(name), own_suites(config, caller)
    if not name:
        return own[0]
    if suite.name not in (names := [each.name for each in own]):
        raise PermissionDenied(
            f"Token {caller.name!r} may use only the suites that gate its instances: {', '.join(names)}."
        )
    return suite
