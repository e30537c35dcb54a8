"""The judge's settings, as a suite file gives them or as MLflow and Recif do, in `provider:/model`."""

import os
import re
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from pydantic import Field, PrivateAttr, SecretStr, ValidationInfo, field_validator, model_validator
from pydantic.json_schema import SkipJsonSchema

from evals_server.core.errors import suggest
from evals_server.core.text import fingerprint
from evals_server.http.access import Access, names_secret, usable_key
from evals_server.http.addresses import check_url
from evals_server.models import CHAT_APIS
from evals_server.models.completions import check_params


class _Provider(NamedTuple):
    url: str
    """The base address of the provider's OpenAI-compatible API."""
    keys: tuple[str, ...]
    """The variables that usually hold its key."""
    url_variables: tuple[str, ...] = ()
    """The variables that override the address in the provider's own clients."""


_GOOGLE = _Provider(
    "https://generativelanguage.googleapis.com/v1beta/openai", ("GEMINI_API_KEY", "GOOGLE_API_KEY")
)
_PROVIDERS = {
    "openai": _Provider(
        "https://api.openai.com/v1", ("OPENAI_API_KEY",), ("OPENAI_BASE_URL", "OPENAI_API_BASE")
    ),
    "anthropic": _Provider("https://api.anthropic.com/v1", ("ANTHROPIC_API_KEY",)),
    "gemini": _GOOGLE,
    "google-ai": _GOOGLE,
}
_NAMED = re.compile(r"([a-z][\w-]*):/(?!/)(.+)")


def spell_out(settings: Mapping[str, Any], environ: Mapping[str, str] = os.environ) -> Mapping[str, Any]:
    """Expand `model: provider:/name` into a model, an address and a key. Raises ValueError.

    Settings that are written out win, and a provider's key is only ever sent to that provider's address.
    """
    model = settings.get("model")
    if not isinstance(model, str) or not (named := _NAMED.fullmatch(model)):
        return settings
    name, spelt = named[1], {**settings, "model": named[2]}
    if name == "bedrock":
        return {"type": "bedrock", **spelt}
    if settings.get("url"):
        return spelt
    if name not in _PROVIDERS:
        raise ValueError(
            f"the address of provider {name!r} is not known. Give the `url` of its OpenAI-compatible API. "
            + suggest(name, [*_PROVIDERS, "bedrock"])
        )
    provider = _PROVIDERS[name]
    spelt["url"] = next((environ[each] for each in provider.url_variables if environ.get(each)), provider.url)
    if not settings.keys() & {"api_key_env", "api_key_file", "auth"}:
        spelt["api_key_env"] = next((key for key in provider.keys if environ.get(key)), provider.keys[0])
    return spelt


class JudgeSettings(Access):
    type: Literal["openai-chat", "openai-responses", "anthropic", "bedrock"] = "openai-chat"
    url: str = Field("", description="The API's base. For Bedrock, an optional endpoint of your own.")
    model: str = Field(min_length=1)
    embedding_model: str | None = Field(None, description="For scorers that compare meanings.")
    params: dict[str, Any] = Field(
        default_factory=dict, description="Further fields of the request. A null removes a default."
    )
    region: str | None = Field(None, description="Bedrock's region. Default: the AWS environment's.")
    api_key: SkipJsonSchema[SecretStr | None] = Field(None, exclude=True)
    """The key itself, for code that already holds it. Files name a variable or a file instead."""
    _defaults: frozenset[str] = PrivateAttr(frozenset())

    @field_validator("url")
    @classmethod
    def _can_be_called(cls, url: str) -> str:
        if url:
            check_url(url)
        return url

    @field_validator("params")
    @classmethod
    def _can_be_added(cls, params: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        check_params(params, CHAT_APIS.get(info.data.get("type", ""), CHAT_APIS["openai-chat"]).own_params)
        return params

    @field_validator("api_key", mode="before")
    @classmethod
    def _is_not_from_a_file(cls, key: object) -> object:
        if key is not None and not isinstance(key, SecretStr):
            raise ValueError("a key does not belong in this file. Use api_key_env or api_key_file.")
        return key

    @model_validator(mode="after")
    def _fits_its_type(self) -> "JudgeSettings":
        if self.type == "bedrock":
            if self.api_key_env or self.api_key_file or self.api_key or self.auth or self.headers:
                raise ValueError(
                    "a bedrock judge signs in with the AWS environment's credentials, or with "
                    "AWS_BEARER_TOKEN_BEDROCK. Remove its key and headers."
                )
        elif not self.url:
            example = _PROVIDERS["anthropic" if self.type == "anthropic" else "openai"].url
            raise ValueError(f"an {self.type} judge needs a `url`, such as {example}.")
        elif self.type == "anthropic" and self.embedding_model:
            raise ValueError("Anthropic's API has no embeddings. Remove `embedding_model`.")
        elif self.region:
            raise ValueError("`region` is for a bedrock judge. Remove it, or set `type: bedrock`.")
        if any("{{" in value for value in self.headers.values()):
            raise ValueError("a judge's headers take no placeholders. Remove the {{...}}.")
        return self

    def read_key(self) -> str:
        if self.api_key:
            return usable_key(self.api_key.get_secret_value(), "The judge's key")
        return super().read_key()

    def with_defaults(self, defaults: Mapping[str, Any]) -> "JudgeSettings":
        """Add another platform's default params, which unlike the user's own give way if they are refused."""
        copy = self.model_copy(update={"params": {**defaults, **self.params}})
        copy._defaults = frozenset(defaults.keys() - self.params.keys())
        return copy

    @property
    def defaults(self) -> frozenset[str]:
        return self._defaults

    def fingerprint(self) -> str:
        """Hash every setting that could change a reply, which a new key cannot."""
        headers = {name.lower(): value for name, value in self.headers.items() if not names_secret(name)}
        shape = self.model_dump(include={"type", "url", "model", "embedding_model", "params", "region"})
        return fingerprint([shape, headers])


def parse_judge(data: Mapping[str, object]) -> JudgeSettings:
    """Validate a `judge` block. Raises ValueError, which may be pydantic's ValidationError."""
    return JudgeSettings.model_validate(spell_out(data))
