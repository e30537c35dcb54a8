"""Fills a row into a request. Values go into parsed JSON, so no question can change its structure."""

import json
import re
from collections.abc import Callable
from typing import Any
from urllib.parse import quote, unquote

from yarl import URL

from evals_server.core import limits
from evals_server.core.errors import suggest
from evals_server.core.rows import Row
from evals_server.http.failures import CallFailed
from evals_server.models.completions import turns

_PLACEHOLDER = re.compile(r"\{\{\s*+([^{}\"]*+)\}\}")
_ENCODED_PLACEHOLDER = re.compile(r"%7B%7B(.+?)%7D%7D")
_NAMES_A_SESSION = re.compile(
    r"((?P<noun>thread|session|conversation|chat)s?|context(?=_?id$))(?P<id>[-_.]?(id|key))?$", re.IGNORECASE
)

_Fill = Callable[[Row, str], Any]
"""Gives a value from a row and the id of its session."""

_TEXTS: dict[str, _Fill] = {
    "input": lambda row, _: row.input,
    "id": lambda row, _: row.id,
    "session": lambda _, session: session,
}
_LISTS: dict[str, _Fill] = {
    "messages": lambda row, _: turns(row.conversation),
    "history": lambda row, _: turns(row.conversation[:-1]),
    "ui_messages": lambda row, _: [
        {"id": f"m{place}", "role": message.role, "parts": [{"type": "text", "text": message.content}]}
        for place, message in enumerate(row.conversation)
    ],
}


class Template:
    """JSON data with placeholders in its strings. Raises ValueError if one is unknown or misplaced.

    In `prose`, such as a system prompt, double braces that resemble no placeholder are ordinary text.
    """

    def __init__(self, data: object, *, prose: bool = False) -> None:
        self.names: set[str] = set()
        self._prose = prose
        self._literal: set[str] = set()
        self._fill = self._compile(data, 0)

    @property
    def takes_conversation(self) -> bool:
        return not self.names.isdisjoint(_LISTS)

    def fill(self, row: Row, session: str = "") -> Any:
        """Without a `session`, keys whose whole value is {{session}} are left out. Raises CallFailed."""
        try:
            return self._fill(row, session)
        except KeyError as tag:
            raise CallFailed(f"the row has no tag {tag}, which the target's request uses") from None

    def check_row(self, row: Row) -> None:
        for name in self.names:
            if name.startswith("tags.") and (tag := name.removeprefix("tags.")) not in row.tags:
                raise ValueError(f"the target uses {{{{{name}}}}}, but the row has no tag {tag!r}. Add it.")
        for name in self._literal & row.tags.keys():
            raise ValueError(f"the target has {{{{{name}}}}}. For the row's tag, write {{{{tags.{name}}}}}.")

    def _compile(self, data: object, depth: int) -> _Fill:
        if depth > limits.NESTING:
            raise ValueError(f"it is nested more than {limits.NESTING} deep. Flatten it.")
        if isinstance(data, dict):
            if any(_PLACEHOLDER.search(str(key)) for key in data):
                raise ValueError("a placeholder stands in a key. Only values are filled in.")
            fields = [
                (key, self._compile(value, depth + 1), _is_only(value, "session"))
                for key, value in data.items()
            ]
            return lambda row, session: {
                key: fill(row, session) for key, fill, is_session in fields if session or not is_session
            }
        if isinstance(data, list):
            items = [self._compile(item, depth + 1) for item in data]
            return lambda row, session: [fill(row, session) for fill in items]
        if isinstance(data, str):
            return self._compile_text(data)
        try:
            json.dumps(data, allow_nan=False)
        except (TypeError, ValueError):
            raise ValueError(f"{data} is not a JSON value. Put it in quotes.") from None
        return _constant(data)

    def _compile_text(self, text: str) -> _Fill:
        fills, end = [], 0
        for match in _PLACEHOLDER.finditer(text):
            name = match[1].strip()
            if self._prose and not _resembles_a_placeholder(name):
                self._literal.add(name)
                continue
            self.names.add(name)
            if match[0] == text:
                return _LISTS.get(name) or _text_of(name)
            fills += [_constant(text[end : match.start()]), _text_of(name)]
            end = match.end()
        if not fills:
            return _constant(text)
        fills.append(_constant(text[end:]))
        return lambda row, session: "".join([fill(row, session) for fill in fills])


class UrlTemplate(Template):
    """An address with placeholders in its path or query. Their values are percent-encoded."""

    def __init__(self, url: URL) -> None:
        pieces = _ENCODED_PLACEHOLDER.split(str(url.with_user(None)))
        pieces[1::2] = [f"{{{{{unquote(name)}}}}}" for name in pieces[1::2]]
        super().__init__(pieces)
        if self.takes_conversation:
            raise ValueError("an address cannot hold a conversation. Use {{input}}, {{id}} or {{tags.NAME}}.")

    def fill(self, row: Row, session: str = "") -> URL:
        pieces = super().fill(row, session)
        pieces[1::2] = [quote(value, safe="") for value in pieces[1::2]]
        url = URL("".join(pieces), encoded=True)
        if not {".", ".."}.isdisjoint(url.raw_parts):
            raise CallFailed("the row would put '.' or '..' in the address's path, which names another page")
        return url


def _constant(value: object) -> _Fill:
    return lambda *_: value


def _is_only(value: object, name: str) -> bool:
    match = _PLACEHOLDER.fullmatch(value) if isinstance(value, str) else None
    return match is not None and match[1].strip() == name


def _resembles_a_placeholder(name: str) -> bool:
    from difflib import get_close_matches

    return name.startswith(("tags.", "tag.")) or bool(get_close_matches(name, [*_TEXTS, *_LISTS], cutoff=0.8))


def _text_of(name: str) -> _Fill:
    if name in _TEXTS:
        return _TEXTS[name]
    if name in _LISTS:
        raise ValueError(f'{{{{{name}}}}} is a list, so it must be a whole value: "{{{{{name}}}}}".')
    if name.startswith("tags.") and (tag := name.removeprefix("tags.")):
        return lambda row, _: row.tags[tag]
    raise ValueError(f"{{{{{name}}}}} is not a placeholder. {suggest(name, [*_TEXTS, *_LISTS, 'tags.NAME'])}")


def request_data(request: object) -> object:
    """Return a request body that is given as JSON text or as data."""
    if not isinstance(request, str):
        return request
    try:
        return json.loads(request)
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f'it is not JSON: {error}. Placeholders go inside quotes, as in {{"q": "{{{{input}}}}"}}.'
        ) from None


def request_template(request: object) -> Template:
    return Template(request_data(request))


def refuse_shared_session(data: object, *, no_login: bool = False, name: str = "") -> None:
    """Raise ValueError if `data` names a session that both sides, and later gates, would share.

    An app with memory would then answer the candidate from what it told main. `no_login` says that
    a session cannot be a login here, as it can in a header or a query.
    """
    if isinstance(data, dict):
        for key, value in data.items():
            inner = f"{name}.{key}" if str(key).lower() == "id" else str(key)
            refuse_shared_session(value, no_login=no_login, name=inner)
    elif isinstance(data, list):
        for item in data:
            refuse_shared_session(item, no_login=no_login)
    elif data and data is not True and _is_shared_session(name, str(data), no_login):
        raise ValueError(
            f"{name} would be the same for main, the candidate and every later gate, so an app with "
            "memory would answer from what it had told them. Use {{session}}, which is new each time."
        )


def _is_shared_session(name: str, value: str, no_login: bool) -> bool:
    used = {found.strip() for found in _PLACEHOLDER.findall(value)}
    if "session" in used or not (named := _NAMES_A_SESSION.search(name)):
        return False
    if "id" in used:
        return "input" not in used or bool(named["id"])
    noun = (named["noun"] or "").lower()
    if not named["id"]:
        # The Responses API takes the id under this name.
        return noun == "conversation" and value.startswith("conv_")
    # A chat's or a context's id may only pick an assistant.
    return named["id"].lower().endswith("id") and (
        noun in ("thread", "conversation") or (noun == "session" and no_login)
    )
