"""Reads promptfoo's config and the files that it names, and fills in its templates. No code is run."""

import glob
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from evals_server.core import limits
from evals_server.core.errors import InvalidInput
from evals_server.datasets.decoding import decode, read_capped
from evals_server.datasets.json_records import WrittenNumber
from evals_server.datasets.yaml_tree import json_data, parse_yaml

FILE = "file://"
VARIABLE = re.compile(r"\{\{\s*([A-Za-z_]\w*)\s*\}\}")

_DATA = (".yaml", ".yml", ".json")
_CODE = re.compile(r"\.([cm]?[jt]s|py|rb|go|sh)(:[\w.]+)?$")
_MARKUP = re.compile(r"\{[{%#]")
_RUN_TIME = re.compile(r"\{[{%][^}]*\b(_conversation\b|env[.[])")


class CannotImport(ValueError):
    """A part of the config has no equivalent. The message says why."""


@dataclass(frozen=True, slots=True)
class Node:
    """A value, and where it was written."""

    value: Any
    file: Path
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    def get(self, key: str | int) -> "Node":
        """Return an item. If there is none, its value is None and its line is this one's."""
        if isinstance(self.value, dict) or (isinstance(self.value, list) and isinstance(key, int)):
            found = self.value.get(key) if isinstance(self.value, dict) else self.value[int(key)]
            return Node(found, self.file, getattr(self.value, "lines", {}).get(key, self.line))
        return Node(None, self.file, self.line)

    def items(self) -> dict[str, "Node"]:
        """Return a mapping's items that are not null."""
        if not isinstance(self.value, dict | None):
            raise CannotImport("this must be a mapping of keys")
        return {key: self.get(key) for key, value in (self.value or {}).items() if value is not None}

    def each(self) -> list["Node"]:
        """Return a list's items, or a single value as a list of one."""
        if isinstance(self.value, list):
            return [self.get(index) for index in range(len(self.value))]
        return [] if self.value is None else [self]


class Source:
    """A config file, and what was found in it that cannot be carried over as it is."""

    def __init__(self, path: Path) -> None:
        self.folder = path.parent
        self.lost: dict[str, None] = {}
        """What the suite lacks, each with its line."""
        self.notes: dict[str, None] = {}
        """What was carried over in another form."""
        self.root = self.load(path)
        if not isinstance(self.root.value, dict) or not self.root.value.keys() & {"providers", "targets"}:
            raise InvalidInput(
                f"{path}: is not a promptfoo config, since it has no `providers`. "
                "A file of questions needs no import: name it as a suite's `dataset`."
            )

    def lose(self, node: Node, what: str) -> None:
        self.lost[f"{node}: {what}."] = None

    def note(self, node: Node, what: str) -> None:
        self.notes[f"{node}: {what}."] = None

    @contextmanager
    def trying(self, node: Node, what: str) -> Iterator[None]:
        """Record why the body could not carry `what` over, and go on."""
        try:
            yield
        except ValueError as error:
            self.lose(node, f"{what}: {str(error).rstrip('.')}")

    def paths(self, written: str) -> list[Path]:
        """Return the files that a path or a pattern names, relative to the config."""
        name = written.removeprefix(FILE)
        if _CODE.search(name):
            raise CannotImport(f"{name:.80} is code, which is not run")
        if "://" in name:
            raise CannotImport("only local files are read. Download it first")
        # Unlike Path.glob, this takes an absolute pattern too.
        found = glob.glob(name, root_dir=self.folder, recursive=True)  # noqa: PTH207
        if not (found := [name] if (self.folder / name).exists() else found):
            raise CannotImport(f"there is no file {name:.200}")
        return [self.folder / one for one in sorted(found)]

    def text(self, path: Path) -> str:
        limit, is_data = limits.SUITE_FILE_BYTES, path.suffix.lower() in _DATA
        return decode(read_capped(path, limit), str(path), limit, fenced=not is_data)

    def load(self, path: Path) -> Node:
        """Read a YAML or JSON file as data, and any other as text."""
        if _CODE.search(path.name):
            raise InvalidInput(f"{path}: is code, which is not run. Write the config as YAML or JSON.")
        text = self.text(path)
        if path.suffix.lower() not in _DATA:
            return Node(text, path, 1)

        def refuse(line: int, cause: str) -> None:
            raise InvalidInput(f"{path}:{line}: {cause}")

        if path.suffix.lower() == ".json":
            # YAML's parser, which keeps the lines, does not join the two escapes of one character.
            text = re.sub(
                r"(?i)(?<!\\)\\ud[89ab]\w\w\\ud[c-f]\w\w", lambda pair: json.loads(f'"{pair[0]}"'), text
            )
        return Node(json_data(parse_yaml(text, str(path), refuse)), path, 1)

    def follow(self, node: Node) -> Node:
        """Return what a `file://` path or a `$ref` points at, or else the node itself."""
        for _ in range(limits.NESTING):
            if isinstance(node.value, str) and node.value.startswith(FILE):
                first, *others = self.paths(node.value)
                if others:
                    raise CannotImport(f"{node.value:.80} names several files, and one is needed here")
                return self.load(first)
            if not isinstance(target := node.get("$ref").value, str) or len(node.value) > 1:
                return node
            name, _, pointer = target.partition("#")
            found = self.load(self.paths(name)[0]) if name else self.root
            for key in filter(None, pointer.split("/")):
                listed = isinstance(found.value, list) and key.isdecimal() and int(key) < len(found.value)
                found = found.get(int(key) if listed else key)
            if found.value is None:
                raise CannotImport(f"{target:.80} points at nothing")
            node = found
        raise CannotImport("its $ref points at itself")


def as_text(value: object) -> str:
    """Write a value as promptfoo does in a prompt."""
    if isinstance(value, list):
        return ",".join(map(as_text, value))
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value) if isinstance(value, str) else "" if value is None else _dump(value)


def _dump(value: object, indent: int | None = None) -> str:
    return json.dumps(value, ensure_ascii=False, indent=indent, separators=(",", ": " if indent else ":"))


def plain(value: Any) -> Any:
    """Return data made only of Python's own types, which any writer takes."""
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    return (
        float(value) if isinstance(value, WrittenNumber) else str(value) if isinstance(value, str) else value
    )


def is_template(value: object) -> bool:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else None
    return any(map(is_template, items)) if items is not None else bool(_MARKUP.search(str(value)))


def render(template: str, variables: Mapping[str, Any]) -> str:
    """Fill in a Nunjucks template. Raises CannotImport for what only promptfoo can give."""
    if found := _RUN_TIME.search(template):
        raise CannotImport(f"it uses `{found[1].rstrip('.[')}`, which is known only while promptfoo runs")
    if not _MARKUP.search(VARIABLE.sub("", template)):
        return VARIABLE.sub(lambda found: as_text(variables.get(found[1])), template)
    from jinja2 import TemplateError

    try:
        parts, size = [], 0
        for part in _compile(template).generate(variables):
            parts.append(part)
            if (size := size + len(part)) > limits.ROW_BYTES:
                raise CannotImport("the text would be longer than a row may be")
        return "".join(parts)
    except (TemplateError, TypeError, ArithmeticError, RecursionError) as error:
        raise CannotImport(f"its template cannot be filled in ({error!s:.200})") from None


@lru_cache(maxsize=256)
def _compile(template: str) -> Any:
    """Nunjucks is a port of Jinja. This one can read the variables, and reach nothing else."""
    from jinja2 import ChainableUndefined, Undefined, nodes
    from jinja2.runtime import LoopContext
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    class DataOnly(ImmutableSandboxedEnvironment):
        intercepted_binops = frozenset({"*", "**"})

        def getattr(self, obj: Any, attribute: Any) -> Any:
            if isinstance(obj, LoopContext):
                return super().getattr(obj, attribute)
            if isinstance(obj, dict):
                return obj.get(attribute, self.undefined(name=attribute))
            if isinstance(obj, list | str) and attribute == "length":
                return len(obj)
            if isinstance(obj, list | str) and isinstance(attribute, int | slice):
                return super().getitem(obj, attribute)
            return self.undefined(name=str(attribute))

        def getitem(self, obj: Any, argument: Any) -> Any:
            return self.getattr(obj, argument)

        def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
            # As in JavaScript, these take only numbers, so neither can fill the memory.
            result = float(left) * float(right) if operator == "*" else float(left) ** right
            return int(result) if isinstance(result, float) and result.is_integer() else result

    environment = DataOnly(
        undefined=ChainableUndefined,
        keep_trailing_newline=True,
        finalize=lambda value: "" if isinstance(value, Undefined) else as_text(value),
    )
    environment.filters |= {
        "dump": _dump,
        "load": json.loads,
        "_pairs": lambda value: value.items() if isinstance(value, dict) else value,
        "_true": lambda value: isinstance(value, list | dict) or bool(value),
    }
    tree = environment.parse(re.sub(r"\{%.*?%\}", lambda tag: re.sub("([=!]=)=", r"\1", tag[0]), template))
    # In Nunjucks, a loop with two names gives a mapping's keys and values, and an empty list is true.
    for loop in list(tree.find_all(nodes.For)):
        if isinstance(loop.target, nodes.Tuple):
            loop.iter = nodes.Filter(loop.iter, "_pairs", [], [], None, None)
    for choice in list(tree.find_all(nodes.If)):
        choice.test = nodes.Filter(choice.test, "_true", [], [], None, None)
    tree.set_environment(environment)
    return environment.from_string(tree)
