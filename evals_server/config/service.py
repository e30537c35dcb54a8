"""The settings that hold for the whole service, and the environment variables that can give them."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, PrivateAttr, model_validator

from evals_server.core.names import check_repository_pattern
from evals_server.core.secrets import register_secret
from evals_server.core.settings import Settings
from evals_server.http.addresses import check_url

if TYPE_CHECKING:
    from evals_server.integrations.github import Credentials

Mode = Literal["off", "warn", "block"]
TraceSource = Literal["mlflow", "otlp"]

ENVIRONMENT = {
    "judge": ("type", "url", "model", "embedding_model"),
    "gate": ("mode", "instances", "allowed_hosts", "repositories"),
    "seagit": ("url", "api_key"),
    "github": (
        "token",
        "token_file",
        "app_id",
        "app_private_key",
        "app_private_key_file",
        "api_url",
        "status",
    ),
    "online": ("mode", "source", "experiment", "interval", "sample"),
}
"""`gate.mode` is also GATE_MODE, and so on."""


def with_recif_variables(environ: Mapping[str, str]) -> Mapping[str, str]:
    """Let Recif's variables stand in for ours where those are unset."""
    implied = {"JUDGE_MODEL": environ.get("RECIF_JUDGE_MODEL", "")}
    if (rate := environ.get("RECIF_EVAL_SAMPLE_RATE", "")).strip("0. "):
        implied |= {"ONLINE_SAMPLE": rate, "ONLINE_MODE": "score"}
    return {**environ, **{name: value for name, value in implied.items() if not environ.get(name)}}


def _split(value: object) -> object:
    return value.replace(",", " ").split() if isinstance(value, str) else value


def _pairs(value: object) -> object:
    """Read "shop=acme/shop, bank=acme/bank", which is how a variable gives a mapping."""
    if not isinstance(value, str):
        return value
    found: dict[str, list[str]] = {}
    for pair in value.replace(",", " ").split():
        key, _, item = pair.rpartition("=")
        if not key:
            raise ValueError("name the instance of each repository, as in shop=acme/shop")
        found.setdefault(key, []).append(item)
    return found


def _address(url: str) -> str:
    check_url(url)
    return url


def _secret(value: str) -> str:
    register_secret(value)
    return value


def _host(host: str) -> str:
    if not re.fullmatch(r"((\*\.)?[\w.-]+|\[[0-9a-fA-F:.]+\])(:\d{1,5})?", host):
        raise ValueError('write a host without a scheme or path: "host", "host:port" or "*.example.com"')
    return host


def _share(value: object) -> object:
    percent = re.fullmatch(r"(\d+(?:\.\d+)?) ?%", value) if isinstance(value, str) else None
    return float(percent[1]) / 100 if percent else value


Names = Annotated[tuple[str, ...], BeforeValidator(_split)]
Address = Annotated[str, AfterValidator(_address)]
Secret = Annotated[str, AfterValidator(_secret)]
Repositories = Annotated[
    tuple[Annotated[str, AfterValidator(check_repository_pattern)], ...], BeforeValidator(_split)
]


class GateSettings(Settings):
    mode: Mode = Field(default="warn", description="What a failed or missing result does to a promotion.")
    instances: Names = Field(default=(), description="Patterns of the apps to watch. By default, all.")
    allowed_hosts: Annotated[tuple[Annotated[str, AfterValidator(_host)], ...], BeforeValidator(_split)] = (
        Field(default=(), description="Hosts, besides a suite's own, that may be sent its key.")
    )
    repositories: Annotated[dict[str, Repositories], BeforeValidator(_pairs)] = Field(
        default={}, description="For each pattern of instances, the repositories that their tokens may name."
    )


class GitHubSettings(Settings):
    token: Secret = Field(default="", repr=False, description="Reads apps' files and sets commit statuses.")
    token_file: str = Field(default="", description="A file that holds the token, reread on each call.")
    app_id: Annotated[str, BeforeValidator(str)] = Field(
        default="", description="A GitHub App's id or client id."
    )
    app_private_key: Secret = Field(default="", repr=False, description="That app's key, in PEM form.")
    app_private_key_file: str = Field(default="", description="A file that holds that key.")
    api_url: Address = Field(default="https://api.github.com", description="Differs on GitHub Enterprise.")
    status: bool = Field(default=True, description="Whether to set commit statuses, given a token.")
    _credentials: "Credentials" = PrivateAttr("")

    @model_validator(mode="after")
    def _has_one_kind_of_credentials(self) -> Self:
        if len(given := [name for name in ("token", "token_file", "app_id") if getattr(self, name)]) > 1:
            raise ValueError(
                f"GITHUB_{given[0].upper()} and GITHUB_{given[1].upper()} are both set. Keep one"
            )
        if bool(self.app_id) != bool(self.app_private_key) + bool(self.app_private_key_file):
            raise ValueError(
                "a GitHub App needs GITHUB_APP_ID, and either GITHUB_APP_PRIVATE_KEY "
                "or GITHUB_APP_PRIVATE_KEY_FILE"
            )
        self._credentials = self._expiring() if self.app_id or self.token_file else self.token
        return self

    @property
    def credentials(self) -> "Credentials":
        """Empty if there are none."""
        return self._credentials

    def _expiring(self) -> "Credentials":
        from evals_server.integrations.github import App, TokenFile

        if self.token_file:
            return TokenFile(self.token_file)
        try:
            key = self.app_private_key or Path(self.app_private_key_file).read_text("utf-8-sig")
        except OSError as error:
            raise ValueError(
                f"GITHUB_APP_PRIVATE_KEY_FILE cannot be read: {error.strerror}. Check its path"
            ) from None
        # Many places that hold secrets take one line, so the key's line breaks are often written out.
        app = App(self.app_id, key.replace("\\n", "\n").strip())
        app.assertion()
        return app


class SeagitSettings(Settings):
    url: Address = Field(description="Where each result is posted.")
    api_key: Secret = Field(default="", repr=False, description="Sent with each result.")


class Requirement(Settings):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _values_suit_the_operator(self) -> Self:
        if bool(self.values) != (self.operator in ("In", "NotIn")):
            raise ValueError("In and NotIn need `values`, and Exists and DoesNotExist take none")
        return self

    def matches(self, tags: Mapping[str, str]) -> bool:
        found = tags.get(self.key) in self.values if self.values else self.key in tags
        return found == (self.operator in ("In", "Exists"))


class Selector(Settings):
    """Picks traces by their tags as Kubernetes picks by labels. An empty selector matches everything."""

    model_config = ConfigDict(populate_by_name=True)

    match_labels: dict[str, str] = Field(default={}, alias="matchLabels")
    match_expressions: tuple[Requirement, ...] = Field(default=(), alias="matchExpressions")

    def matches(self, tags: Mapping[str, str]) -> bool:
        labelled = all(tags.get(key) == value for key, value in self.match_labels.items())
        return labelled and all(term.matches(tags) for term in self.match_expressions)


class OnlineSettings(Settings):
    mode: Literal["off", "review", "score"] = Field(
        default="score",
        description="`review` gathers answers that were rated down; `score` also scores traces.",
    )
    source: TraceSource = Field(
        default="mlflow", description="`mlflow` reads an experiment; `otlp` takes the traces that apps send."
    )
    experiment: str = Field(default="", description="The MLflow experiment that holds the app's traces.")
    interval: float = Field(default=60, gt=0, description="Seconds between passes over MLflow.")
    settle: float = Field(
        default=10, ge=0, le=3600, description="Seconds without a new span before an OTLP trace is scored."
    )
    sample: Annotated[float, Field(ge=0, le=1), BeforeValidator(_share)] = Field(
        default=1.0, description='The share of traces to score: 0 to 1, or as "10%".'
    )
    instance: str = Field(default="", description="The app that these traces come from.")
    selector: Selector = Field(
        default_factory=Selector.model_construct, description="Picks traces by their tags."
    )

    @model_validator(mode="after")
    def _suits_its_source(self) -> Self:
        others = {"experiment", "interval"} if self.source == "otlp" else {"settle"}
        if unused := sorted(others & self.model_fields_set):
            raise ValueError(f"`{unused[0]}` has no effect with the source {self.source}. Remove it")
        if self.mode != "off" and self.source == "mlflow" and not self.experiment:
            raise ValueError(
                "name the MLflow experiment in `experiment`, or in ONLINE_EXPERIMENT. "
                "For an app that sends its traces here, write `source: otlp`"
            )
        return self
