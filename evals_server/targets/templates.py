"""Fills a row into a request. Values go into parsed JSON, so no question can change its structure."""

import json
import re
from collections.abc import Callable
from typing import Any

from evals_server.core import limits
from evals_server.core.errors import suggest
from evals_server.core.rows import Row
from evals_server.models.openai_chat import turns

_PLACEHOLDER = re.compile(r"\{\{\s*+([^{}\"]*+)\}\}")
_Fill = Callable[[Row], Any]

_TEXTS: dict[str, _Fill] = {"input": lambda row: row.input, "id": lambda row: row.id}
_LISTS: dict[str, _Fill] = {
    "messages": lambda row: turns(row.conversation),
    "history": lambda row: turns(row.conversation[:-1]),
}


class Template:
    """JSON data with placeholders in its strings. Raises ValueError if one is unknown or misplaced."""

    def __init__(self, data: object) -> None:
        self.names: set[str] = set()
        self.fill = self._compile(data, 0)

    @property
    def takes_conversation(self) -> bool:
        return not self.names.isdisjoint(_LISTS)

    def check_row(self, row: Row) -> None:
        for name in self.names:
            if name.startswith("tags.") and (tag := name.removeprefix("tags.")) not in row.tags:
                raise ValueError(f"the target uses {{{{{name}}}}}, but the row has no tag {tag!r}. Add it.")

    def _compile(self, data: object, depth: int) -> _Fill:
        if depth > limits.NESTING:
            raise ValueError(f"it is nested more than {limits.NESTING} deep. Flatten it.")
        if isinstance(data, dict):
            if any(_PLACEHOLDER.search(str(key)) for key in data):
                raise ValueError("a placeholder stands in a key. Only values are filled in.")
            fields = [(key, self._compile(value, depth + 1)) for key, value in data.items()]
            return lambda row: {key: fill(row) for key, fill in fields}
        if isinstance(data, list):
            items = [self._compile(item, depth + 1) for item in data]
            return lambda row: [fill(row) for fill in items]
        if isinstance(data, str):
            return self._compile_text(data)
        try:
            json.dumps(data, allow_nan=False)
        except (TypeError, ValueError):
            raise ValueError(f"{data} is not a JSON value. Put it in quotes.") from None
        return _constant(data)

    def _compile_text(self, text: str) -> _Fill:
        pieces = _PLACEHOLDER.split(text)
        names = [name.strip() for name in pieces[1::2]]
        self.names.update(names)
        if len(names) == 1 and not pieces[0] and not pieces[2]:
            return _LISTS.get(names[0]) or _text_of(names[0])
        fills = [_text_of(piece.strip()) if at % 2 else _constant(piece) for at, piece in enumerate(pieces)]
        return lambda row: "".join([fill(row) for fill in fills])


def _constant(value: object) -> _Fill:
    return lambda _: value


def _text_of(name: str) -> _Fill:
    if name in _TEXTS:
        return _TEXTS[name]
    if name in _LISTS:
        raise ValueError(f'{{{{{name}}}}} is a list, so it must be a whole value: "{{{{{name}}}}}".')
    if name.startswith("tags.") and (tag := name.removeprefix("tags.")):
        return lambda row: row.tags[tag]
    raise ValueError(f"{{{{{name}}}}} is not a placeholder. {suggest(name, [*_TEXTS, *_LISTS, 'tags.NAME'])}")


def request_template(request: object) -> Template:
    """Compile a request body that is given as JSON text or as data."""
    if not isinstance(request, str):
        return Template(request)
    try:
        data = json.loads(request)
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f'it is not JSON: {error}. Placeholders go inside quotes, as in {{"q": "{{{{input}}}}"}}.'
        ) from None
    return Template(data)
