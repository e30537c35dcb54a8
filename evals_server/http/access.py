"""The settings that targets and judges share: a service's address, key, headers and limits."""

import os
import re
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field, field_validator, model_validator

from evals_server.core import limits
from evals_server.core.errors import InvalidInput
from evals_server.core.secrets import register_scoped_secret, register_secret
from evals_server.core.settings import Price, Settings
from evals_server.http.addresses import check_url

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_SECRET_NAME = re.compile(
    r"auth(?!or$)|key(?!word)|token(?!s|iz)|secret|passw|cookie|credential|^sig|^code$", re.IGNORECASE
)
_DESCRIBES_A_SECRET = re.compile(
    r"(type|mode|method|scheme|provider|version|enabled|required)$", re.IGNORECASE
)
_KEY_BYTES = 16 * limits.KB


def _checked(url: str) -> str:
    check_url(url)
    return url


Address = Annotated[str, AfterValidator(_checked)]


def fits_header(value: str) -> bool:
    return _CONTROL.search(value) is None


def names_secret(name: str) -> bool:
    """Tell whether a header or query parameter of this name is likely to hold a secret."""
    return _SECRET_NAME.search(name) is not None and not _DESCRIBES_A_SECRET.search(name)


def is_jwt(token: str) -> bool:
    return token.startswith("eyJ") and token.count(".") == 2


def _variable_name(name: str) -> str:
    if name and not (name.isascii() and name.isidentifier()):
        register_scoped_secret(name)
        raise ValueError("write the name of an environment variable, such as MY_API_KEY, not the key.")
    return name


VariableName = Annotated[str, AfterValidator(_variable_name)]


class OAuth2(Settings):
    token_url: Address = Field(description="The authorization server's token endpoint.")
    client_id: str = Field(min_length=1)
    client_secret_env: VariableName = Field(description="The environment variable that holds the secret.")
    scope: str | None = Field(None, description="The scopes to ask for, with spaces between them.")
    params: dict[str, str] = Field(default_factory=dict, description="Further fields, such as audience.")

    @model_validator(mode="before")
    @classmethod
    def _secret_is_not_in_the_file(cls, data: object) -> object:
        if isinstance(data, dict) and "client_secret" in data:
            register_scoped_secret(str(data["client_secret"]))
            raise ValueError("a secret does not belong in this file. Name its variable in client_secret_env.")
        return data

    def read_secret(self) -> str:
        source = f"The variable {self.client_secret_env} (client_secret_env)"
        register_secret(secret := usable_key(os.getenv(self.client_secret_env, ""), source))
        return secret


class Auth(Settings):
    oauth2: OAuth2 | None = Field(None, description="OAuth 2 client credentials.")
    command: tuple[str, ...] | None = Field(
        None, min_length=1, description="A program that prints a token, and its arguments. No shell is used."
    )

    @model_validator(mode="after")
    def _one_way(self) -> "Auth":
        if (self.oauth2 is None) == (self.command is None):
            raise ValueError("give either `oauth2` or `command`.")
        return self


class Access(Settings):
    url: str = ""
    api_key_env: VariableName | None = Field(None, description="The environment variable that holds the key.")
    api_key_file: str | None = Field(None, description="A file that holds the key, reread on each call.")
    auth: Auth | None = Field(None, description="How to get a short-lived token, in place of a key.")
    headers: dict[str, str] = Field(default_factory=dict, description="Sent with each call.")
    concurrency: int = Field(8, ge=1, le=1024, description="The most calls at once.")
    timeout: float = Field(60, gt=0, le=86_400, description="Seconds for a whole call.")
    price: Price | None = None

    @field_validator("headers")
    @classmethod
    def _can_be_sent(cls, headers: dict[str, str]) -> dict[str, str]:
        for name, value in headers.items():
            if not _HEADER_NAME.fullmatch(name):
                raise ValueError("a header's name may hold only letters, digits and hyphens.")
            if name.lower() in ("content-length", "transfer-encoding"):
                raise ValueError(f"{name} is set for each call. Remove it.")
            if not fits_header(value):
                raise ValueError(f"the value of {name} holds a line break or control character. Remove it.")
        return headers

    @model_validator(mode="after")
    def _one_key(self) -> "Access":
        if self.api_key_env and self.api_key_file:
            raise ValueError("api_key_env and api_key_file are both set. Keep one.")
        has_header = any(name.lower() == "authorization" for name in self.headers)
        if self.auth and (self.api_key_env or self.api_key_file or has_header):
            raise ValueError("`auth` is set beside a key or an Authorization header. Keep one.")
        return self

    def read_key(self) -> str:
        """Read the current key and register it for masking. Returns "" if none is configured."""
        if self.api_key_file:
            source, key = f"The api_key_file {self.api_key_file}", _read(self.api_key_file)
        elif self.api_key_env:
            source, key = f"The variable {self.api_key_env} (api_key_env)", os.getenv(self.api_key_env, "")
        else:
            return ""
        register_secret(key := usable_key(key, source))
        return key


def usable_key(key: str, source: str) -> str:
    key = key.strip()
    if not key:
        raise InvalidInput(f"{source} is unset or empty. Put the key in it, or remove the setting.")
    if len(key) >= _KEY_BYTES or not (key.isascii() and key.isprintable()):
        raise InvalidInput(f"{source} does not hold a key. It must be one line of plain ASCII.")
    register_scoped_secret(key)
    return key


def _read(path: str) -> str:
    try:
        with Path(path).open(encoding="utf-8-sig", errors="replace") as file:
            return file.read(_KEY_BYTES)
    except (OSError, ValueError) as error:
        raise InvalidInput(f"The api_key_file cannot be read: {error}. Check its path.") from None
