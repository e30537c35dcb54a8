"""Checks a YAML settings file, and fills in its `${NAME}` variables.

Every problem is gathered with its line, so that the user sees them all at once.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from evals_server.core.errors import EvalsError, InvalidInput, suggest
from evals_server.core.secrets import redact, register_secret
from evals_server.core.text import one_line
from evals_server.datasets.decoding import decode
from evals_server.datasets.yaml_tree import Map, Plain, Seq, json_value, parse_yaml

Place = tuple[str | int, ...]
"""The keys and indexes that lead to a value."""

Model = TypeVar("Model", bound=BaseModel)

_SHOWN = 50
_WORDING = {
    "model_type": "write a mapping of keys here",
    "dict_type": "write a mapping of keys here",
    "tuple_type": "write a list here, such as [a, b]",
    "list_type": "write a list here, such as [a, b]",
    "string_type": "write text here, in quotes if it starts with a bracket",
    "float_parsing": "write a number here, with a decimal point and no unit",
    "int_parsing": "write a whole number here",
    "bool_parsing": "write true or false here",
}

Fill = Callable[[str, Place], str]
"""Replaces the variables in the text at a place."""

VARIABLE = re.compile(r"\$\$\{|\$\{(?P<name>[A-Za-z_]\w*)(?::-(?P<default>[^{}]*))?\}|\$\{", re.ASCII)

_BARE_VARIABLE = re.compile(r"(Bearer )?\$[A-Z][A-Z0-9_]*")
_JSON_TYPED = frozenset({"params", "request", "schema", "arguments"})
_SECRET_NAME = re.compile(
    r"(KEY|TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?|AUTH|(^|_)(PAT|PASS|SIG))($|_)", re.I
)
_NAMES_A_PLACE = re.compile(r"_(ENV|FILE|PATH|URL|NAME|HEADER|TYPE|LIMIT|ID)$", re.I)


class Document:
    """A YAML file that is being checked, and the problems found in it so far."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.tree: Any = None
        self.variables: dict[Place, str] = {}
        """The environment variables that stand in for keys which the file lacks."""
        self._problems: dict[tuple[int, str], None] = {}
        self._final: set[Place] = set()

    def read(self, data: bytes, limit: int) -> None:
        """Parse the file. Raises InvalidInput unless it is a YAML mapping or empty."""
        self.tree = parse_yaml(decode(data, self.name, limit), self.name, self.report)
        if not isinstance(self.tree, Map | None):
            raise InvalidInput(f"{self.name}:1: expected a mapping of keys. Write each as `key: value`.")

    def report(self, line: int, cause: str) -> None:
        if len(self._problems) >= _SHOWN:
            self._problems[0, f"{self.name}: only the first {_SHOWN} problems are shown."] = None
            self.finish()
        self._problems[line, one_line(redact(cause), 2000)] = None

    def add(self, place: Place, cause: str, *, final: bool = False) -> None:
        """Record a problem. With `final`, later ones at this place are dropped, as they follow from it."""
        if place in self._final:
            return
        if final:
            self._final.add(place)
        if place in self.variables:
            self.report(0, f"{self.variables[place]}: {cause}")
            return
        label = "".join(f"[{part}]" if isinstance(part, int) else f".{part:.60}" for part in place)[1:]
        self.report(self.line_of(place), f"{label}: {cause}" if label else cause)

    def line_of(self, place: Place) -> int:
        """Return the line of the innermost part of `place` that exists, or 0 if there is no file."""
        node, line = self.tree, 0 if self.tree is None else 1
        for part in place:
            if isinstance(node, Map | Seq) and part in node.lines:
                node, line = node[part], node.lines[part]  # type: ignore[index]
        return line

    @contextmanager
    def at(self, place: Place, model: type[BaseModel] | None = None) -> Iterator[None]:
        """Record what the body raises as problems at `place`, and go on. `model` has the keys to suggest."""
        try:
            yield
        except ValidationError as error:
            details = error.errors(include_url=False)[:_SHOWN]
            typos = [(d["loc"][:-1], _describe(d, model)) for d in details if d["type"] == "extra_forbidden"]
            for detail in details:
                *parent, key = detail["loc"] or ("",)
                # A misspelt key is one mistake, not also a missing one.
                hint = f"Did you mean {key!r}?"
                if detail["type"] == "missing" and any(list(at) == parent and hint in s for at, s in typos):
                    continue
                self.add((*place, *detail["loc"]), _describe(detail, model))
        except (ValueError, EvalsError) as error:
            if not any(faulty[: len(place)] == place for faulty in self._final):
                self.add(place, _sentence(str(error)))

    def validate(self, place: Place, model: type[Model], data: object) -> Model | None:
        with self.at(place, model):
            return model.model_validate(data)
        return None

    def mapping(self, place: Place, data: object, keys: Iterable[str] | None = None) -> dict[str, Any]:
        """Return a block without its null values. A key that is not among `keys` is a problem."""
        if not isinstance(data, Mapping):
            if data is not None:
                self.add(place, _sentence(_WORDING["dict_type"]))
            return {}
        known = set(data if keys is None else keys)
        for key in data:
            if key not in known:
                self.add((*place, key), f"unknown key. {suggest(key[:60], known)}")
        return {key: value for key, value in data.items() if key in known and value is not None}

    def finish(self) -> None:
        """Raises InvalidInput with every problem so far, if there is any."""
        if self._problems:
            ordered = sorted(self._problems, key=lambda problem: problem[0])
            raise InvalidInput(
                "\n".join(f"{self.name}:{line}: {cause}" if line else cause for line, cause in ordered)
            )


def _sentence(text: str) -> str:
    return text if text.rstrip().endswith((".", "?")) else f"{text}."


def _describe(detail: ErrorDetails, model: type[BaseModel] | None) -> str:
    kind = detail["type"]
    if kind == "extra_forbidden":
        hint = suggest(str(detail["loc"][-1])[:60], _keys(model, detail["loc"][:-1]))
        return f"unknown key. {hint or 'Remove it.'}"
    if kind == "missing":
        return "this key is required. Add it."
    if kind == "literal_error":
        choices = [
            choice.strip("'") for choice in detail["ctx"]["expected"].replace(" or ", ", ").split(", ")
        ]
        given = redact(str(detail["input"]))[:60]
        return f"{given!r} is not allowed. {suggest(given.lower(), choices)}"
    return _sentence(
        _WORDING.get(kind) or detail["msg"].removeprefix("Value error, ").replace("Input ", "it ", 1)
    )


def _keys(model: type[BaseModel] | None, place: Place) -> list[str]:
    for part in place:
        if model and (field := model.model_fields.get(str(part))):
            model = _model_in(field.annotation)
    return [field.alias or name for name, field in model.model_fields.items()] if model else []


def _model_in(annotation: object) -> type[BaseModel] | None:
    for argument in get_args(annotation):
        if found := _model_in(argument):
            return found
    is_model = not get_args(annotation) and isinstance(annotation, type) and issubclass(annotation, BaseModel)
    return annotation if is_model else None  # type: ignore[return-value]


def resolve(node: object, fill: Fill, place: Place = (), typed: bool = False) -> Any:
    """Turn a YAML tree into plain data, with its variables filled in.

    Scalars stay text, except in the blocks that are sent or compared as JSON.
    """
    # An assertion's `value` is JSON when it is a list or a mapping, and otherwise text.
    typed = typed or (place[-1:] == ("value",) and isinstance(node, dict | list))
    if isinstance(node, dict):
        return {
            key: resolve(item, fill, (*place, key), typed or key in _JSON_TYPED) for key, item in node.items()
        }
    if isinstance(node, list):
        return [resolve(item, fill, (*place, index), typed) for index, item in enumerate(node)]
    if not isinstance(node, str):
        return node
    text = fill(str(node), place) if "${" in node or "headers" in place else str(node)
    return json_value(text) if typed and isinstance(node, Plain) else text


def as_written(text: str, place: Place) -> str:
    return text


def from_environment(environ: Mapping[str, str], document: Document) -> Fill:
    """Fill variables from `environ`. An empty one is unset, since CI passes a missing secret so."""

    def fill(text: str, place: Place) -> str:
        def value_of(match: re.Match[str]) -> str:
            if match[0] == "$${":
                return "${"
            if (name := match["name"]) is None:
                document.add(
                    place,
                    "write a variable as ${NAME} or ${NAME:-default}, and a plain ${ as $${.",
                    final=True,
                )
            elif value := environ.get(name, "").strip():
                if _SECRET_NAME.search(name) and not _NAMES_A_PLACE.search(name):
                    register_secret(value)
                return value
            elif match["default"] is not None:
                return match["default"]
            else:
                unset.append(name)
            return match[0]

        if "headers" in place and (bare := _BARE_VARIABLE.fullmatch(text)):
            # Not quoted, since it may be a key that only looks like a variable.
            scheme = "Bearer " if bare[1] else ""
            document.add(place, f'a variable needs braces, as in "{scheme}${{NAME}}".', final=True)
        unset: list[str] = []
        filled = VARIABLE.sub(value_of, text)
        if unset:
            document.add(
                place,
                f"the environment variable {' and '.join(dict.fromkeys(unset))} is not set. "
                f"Set it, or give a default as in ${{{unset[0]}:-value}}.",
                final=True,
            )
        return filled

    return fill


def without_variables(text: str, place: Place = ()) -> str:
    """Replace each variable by its default, or leave its name, so that no value is revealed."""
    return VARIABLE.sub(
        lambda m: "${" if m[0] == "$${" else m[0] if m["default"] is None else m["default"], text
    )
