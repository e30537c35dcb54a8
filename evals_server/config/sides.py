"""Works out the call that one side makes, and whether its address may be sent the suite's secrets."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from evals_server.config.app_files import SETTINGS_PATH, AppSettings
from evals_server.config.blocks import merge_target, read_target
from evals_server.config.document import Document
from evals_server.config.suites import Role, Suite
from evals_server.core.errors import InvalidAppFile, InvalidInput
from evals_server.http.addresses import check_url, origin
from evals_server.targets.settings import TARGET_TYPES, TargetSettings

_THIS_MACHINE = ("127.0.0.1", "127.1", "0.0.0.0", "::1", "::", "::ffff:127.0.0.1", "::ffff:7f00:1")


@dataclass(frozen=True, slots=True)
class SideSettings:
    settings: TargetSettings
    withheld: bool
    """The suite has a key, headers, a query or variables that this address is not sent."""


def resolve_side(
    suite: Suite, role: Role, *, url: str = "", app: AppSettings | None = None, trusted: Callable[[str], bool]
) -> SideSettings:
    """Return the settings for calling one side of a job.

    `url` replaces the suite's address. If it has another origin, `trusted` decides whether it is sent the
    suite's secrets.
    """
    call = suite.calls[role]
    written = call.filled
    if url:
        _check(url, suite, written)
        own = {origin(address) for address in (written["url"], suite.target.url) if address}
        if origin(url) not in own and not trusted(url):
            written = call.public
    withheld = written != call.filled
    advice = " Variables are withheld from this address: add it to `gate.allowed_hosts`." if withheld else ""
    try:
        settings = _parse(written, url, None, "target")
    except InvalidInput as error:
        raise InvalidInput(f"{error}{advice}") from None
    if app is not None and (app.type or app.model or app.path):
        if not settings.url:
            raise InvalidAppFile(
                f"{SETTINGS_PATH}: this suite calls no app. Remove `type`, `model` and `path`."
            )
        kind = app.type or settings.type
        if app.model and "model" not in TARGET_TYPES[kind].model_fields:
            raise InvalidAppFile(
                f"{SETTINGS_PATH}: a {kind} target takes no `model`. Remove it, or set `type: openai-chat`."
            )
        try:
            settings = _parse(written, url, app, "")
        except InvalidInput as error:
            raise InvalidAppFile(f"{SETTINGS_PATH}: does not fit the suite's target: {error}") from None
    return SideSettings(settings, withheld)


def is_same_call(one: TargetSettings, other: TargetSettings) -> bool:
    """Say whether two sides would ask one app the same thing, however its address is spelled."""

    def plain(settings: TargetSettings) -> str:
        url = settings.call_url
        if settings.url:
            host = (url.host or "").rstrip(".")
            url = url.with_user(None).with_host("localhost" if host in _THIS_MACHINE else host)
            url = url.with_path(url.raw_path.rstrip("/"), encoded=True).with_query(sorted(url.query.items()))
        return settings.model_copy(update={"url": str(url), "timeout": 1, "price": None}).call_fingerprint()

    return plain(one) == plain(other)


def _check(url: str, suite: Suite, written: Mapping[str, Any]) -> None:
    try:
        check_url(url)
    except ValueError as error:
        raise InvalidInput(str(error)) from None
    if called := {"bedrock": "Bedrock", "python": "a function"}.get(written["type"]):
        raise InvalidInput(f"Suite {suite.name!r} calls {called}, which takes no address. Leave it out.")
    if not written.get("url"):
        raise InvalidInput(
            f"Suite {suite.name!r} scores recorded answers and calls no app. Leave out the address."
        )


def _parse(written: Mapping[str, Any], url: str, app: AppSettings | None, label: str) -> TargetSettings:
    data = merge_target(written, app.model_dump(include={"type", "model"}, exclude_none=True) if app else {})
    if url:
        data["url"] = _move(data["url"], url)
    if app and app.path:
        data["url"] = urlsplit(data.get("url", ""))._replace(path=app.path).geturl()
    document = Document("")
    settings = read_target(document, (label,) if label else (), data)
    document.finish()
    assert settings is not None
    return settings


def _move(suite_url: str, url: str) -> str:
    """Replace the suite's address by `url`. If that has no path, the suite's path and query stay."""
    old, new = urlsplit(suite_url), urlsplit(url)
    if "@" in old.netloc and "@" not in new.netloc and origin(url) == origin(suite_url):
        new = new._replace(netloc=old.netloc)
    if new.path in ("", "/"):
        new = new._replace(path=old.path, query=new.query or old.query)
    return new.geturl()
