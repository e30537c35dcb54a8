"""Reads YAML into mappings, lists and text that remember their lines.

It builds on the parser's events, so that depth and aliases are refused before they cost anything,
and so that no scalar is converted: `no`, `1.10` and `007` stay as typed.
"""

import re
from collections.abc import Callable, Iterator
from copy import copy
from typing import TYPE_CHECKING, Any

from evals_server.core import limits
from evals_server.core.errors import InvalidInput
from evals_server.datasets.json_records import TOO_DEEP, WrittenNumber

if TYPE_CHECKING:
    from yaml import MarkedYAMLError

_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_TAGS = frozenset({None, "!", *(f"tag:yaml.org,2002:{kind}" for kind in ("str", "map", "seq"))})
_HARD_SPACE = re.compile(r"(^ *|[:-])\xa0")
_BOOLEANS = {"true": True, "false": False}
_INTEGER = re.compile(r"-?(0|[1-9][0-9]{0,30})")
_DECIMAL = re.compile(r"-?((0|[1-9][0-9]{0,30})(\.[0-9]+)?|\.[0-9]+)([eE][-+]?[0-9]{1,2})?")


class Plain(str):
    """A scalar written without quotes."""

    __slots__ = ()


class Map(dict[str, Any]):
    __slots__ = ("lines",)
    lines: dict[str, int]


class Seq(list[Any]):
    __slots__ = ("lines",)
    lines: dict[int, int]


def json_value(text: str) -> object:
    """Return what an unquoted scalar means as JSON: a number, a boolean or text."""
    if _INTEGER.fullmatch(text):
        return int(text)
    return WrittenNumber(text) if _DECIMAL.fullmatch(text) else _BOOLEANS.get(text.lower(), text)


def json_data(node: object) -> Any:
    """Give a tree's scalars JSON's types, such that each can still be read back as it was written."""
    if isinstance(node, Map | Seq):
        converted: Any = copy(node)
        for place in node.lines:
            converted[place] = json_data(converted[place])
        return converted
    if not isinstance(node, Plain):
        return node
    value = json_value(node)
    if isinstance(value, float):
        return WrittenNumber(str(node))
    return value if not isinstance(value, str) and str(value).lower() == node else str(node)


class _Builder:
    def __init__(self, events: Iterator[Any], name: str, report: Callable[[int, str], None]) -> None:
        # The Python API needs this module's types, but often reads no YAML.
        from yaml import events as kinds

        self._kinds = kinds
        self._events, self._name, self._report = events, name, report
        self._anchors: dict[str, tuple[object, int, int, int]] = {}
        self._nodes = self._characters = self._deepest = 0

    def refuse(self, event: Any, cause: str) -> InvalidInput:
        return InvalidInput(f"{self._name}:{event.start_mark.line + 1}: {cause}")

    def build(self, event: Any, depth: int = 0) -> object:
        if isinstance(event, self._kinds.AliasEvent):
            if event.anchor not in self._anchors:
                raise self.refuse(
                    event, f"no anchor &{event.anchor:.60} ends above. Put text that starts with * in quotes."
                )
            value, nodes, characters, height = self._anchors[event.anchor]
            self._grow(event, nodes, characters, depth + height)
            return value
        if event.tag not in _TAGS:
            raise self.refuse(event, f"the tag {event.tag!r:.60} is not read. Remove it, or quote the text.")
        nodes, characters, deepest = self._nodes, self._characters, self._deepest
        self._deepest = 0
        self._grow(event, 1, len(getattr(event, "value", "")), depth)
        if isinstance(event, self._kinds.MappingStartEvent):
            value = self._mapping(depth)
        elif isinstance(event, self._kinds.SequenceStartEvent):
            value = self._sequence(depth)
        elif event.style or event.tag:
            value = event.value
        else:
            value = None if event.value in _NULLS else Plain(event.value)
        if event.anchor:
            size = (self._nodes - nodes, self._characters - characters, self._deepest - depth)
            self._anchors[event.anchor] = (value, *size)
        self._deepest = max(deepest, self._deepest)
        return value

    def _grow(self, event: Any, nodes: int, characters: int, depth: int) -> None:
        self._nodes += nodes
        self._characters += characters
        self._deepest = max(self._deepest, depth)
        if depth > limits.NESTING:
            raise self.refuse(event, TOO_DEEP)
        if self._nodes > limits.YAML_NODES or self._characters > limits.YAML_CHARS:
            raise self.refuse(
                event,
                f"with its aliases expanded, the file exceeds {limits.YAML_NODES:,} values or "
                f"{limits.YAML_CHARS:,} characters. Use fewer aliases, or move rows to a dataset file.",
            )

    def _sequence(self, depth: int) -> Seq:
        items = Seq()
        items.lines = {}
        while not isinstance(event := next(self._events), self._kinds.SequenceEndEvent):
            items.lines[len(items)] = event.start_mark.line + 1
            items.append(self.build(event, depth + 1))
        return items

    def _mapping(self, depth: int) -> Map:
        bases: list[Any] = []
        pairs = Map()
        pairs.lines = {}
        while not isinstance(event := next(self._events), self._kinds.MappingEndEvent):
            key, line = self.build(event, depth + 1), event.start_mark.line + 1
            if not isinstance(key, str):
                raise self.refuse(
                    event, 'a key must be text. Put a value that starts with {{ in quotes: "{{input}}".'
                )
            value = self.build(next(self._events), depth + 1)
            if isinstance(key, Plain) and key == "<<":
                bases += value if isinstance(value, Seq) else [value]
                if not all(isinstance(base, Map) for base in (value if isinstance(value, Seq) else [value])):
                    raise self.refuse(event, "<< takes a mapping or a list of them, as in `<<: *shared`.")
            elif key in pairs:
                self._report(
                    line, f"the key {key!r:.60} is already set on line {pairs.lines[key]}. Keep one."
                )
            else:
                pairs[str(key)], pairs.lines[str(key)] = value, line
        for base in bases:
            for key in base:
                if key not in pairs:
                    pairs[key], pairs.lines[key] = base[key], base.lines[key]
        return pairs


def parse_yaml(text: str, name: str, report: Callable[[int, str], None]) -> object:
    """Parse one document. Repeated keys go to `report`, by line. Other faults raise InvalidInput."""
    import yaml

    events = yaml.parse(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
    builder, tree = _Builder(events, name, report), None
    try:
        for event in events:
            if isinstance(event, yaml.DocumentStartEvent):
                document = builder.build(next(events))
                if tree is not None and document is not None:
                    raise builder.refuse(
                        event, "a second document starts here. Remove the --- and join them."
                    )
                tree = tree if document is None else document
    except yaml.MarkedYAMLError as error:
        raise _explain(error, text, name) from None
    except (yaml.YAMLError, UnicodeError):
        control = re.search(r"[\0-\x08\x0b-\x1f\x7f-\x84\x86-\x9f\ud800-\udfff\ufffe\uffff]", text)
        line = text.count("\n", 0, control.start() if control else 0) + 1
        raise InvalidInput(f"{name}:{line}: YAML takes no control characters. Remove this one.") from None
    return tree


def _explain(error: "MarkedYAMLError", text: str, name: str) -> InvalidInput:
    """Word a syntax error ourselves, since the parser's message can quote a line that holds a key."""
    line = error.problem_mark.line if error.problem_mark else 0
    *above, written = text.split("\n", line + 1)[: line + 1]
    # Newer parsers have a depth limit of their own, which their look-ahead meets before ours.
    if "nesting depth" in str(error.problem):
        return InvalidInput(f"{name}:{line + 1}: {TOO_DEEP}")
    if re.match(r" *\t", written):
        advice = "Indent with spaces, not tabs."
    elif any(_HARD_SPACE.search(near) for near in (written, *above[-1:])):
        advice = "This line or the one above has a no-break space, as pasted text does. Type a plain one."
    elif "${" in written:
        advice = 'Inside { } or [ ], put a variable in quotes: "${NAME}".'
    else:
        advice = "Check the indentation, and put quotes around text that holds a colon or brackets."
    opened = error.context_mark
    context = f" {error.context} from line {opened.line + 1}" if opened and opened.line != line else ""
    return InvalidInput(f"{name}:{line + 1}: not valid YAML: {error.problem}{context}. {advice}")


def _refuse_cut_text(text: str, refuse: Callable[[int, str], None]) -> None:
    """Refuse unquoted text such as `order #12`, of which YAML takes the end for a comment."""
    import yaml

    lines = text.split("\n")
    for event in yaml.parse(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader)):
        if isinstance(event, yaml.ScalarEvent) and not event.style and (end := event.end_mark):
            after = "".join(lines[end.line : end.line + 1])[end.column : end.column + 3]
            if re.match(r" #\d", after):
                refuse(end.line + 1, "YAML drops what follows a # as a comment. Put the text in quotes.")


def yaml_records(text: str, name: str) -> Iterator[tuple[int, dict[str, object]]]:
    """Yield each row of a YAML list with its line."""

    def refuse(line: int, cause: str) -> None:
        raise InvalidInput(f"{name}:{line}: {cause}")

    rows = parse_yaml(text, name, refuse)
    if re.search(r" #\d", text):
        _refuse_cut_text(text, refuse)
    if isinstance(rows, Seq):
        for index, row in enumerate(rows):
            if not isinstance(row, Map):
                refuse(rows.lines[index], "a row is a mapping, such as {input: Hello}.")
            yield rows.lines[index], json_data(row)
    elif rows is not None:
        refuse(
            1,
            "a dataset is a list of rows. If this is promptfoo's config, use `evals import`.",
        )
