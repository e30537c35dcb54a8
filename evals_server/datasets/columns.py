"""Finds a row's fields inside nested data, and suggests a `columns` block for a file that is ambiguous.

A path names keys and list items, as in `answers.text`, `turns[0]` or `messages[:-1]`. A key that follows a
list is taken from each of its items. `payload[json]` is the whole value as JSON text.
"""

import json
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache

from evals_server.datasets import fields
from evals_server.datasets.fields import TAG, Ambiguous, fold, meaning_of
from evals_server.datasets.tables import BracketedCell

Record = dict[str, object]
Columns = tuple[tuple[str, str], ...]
"""Pairs of a field, or `tags.NAME`, and the name or path that the file has for it."""

_STEP = re.compile(r"\[(json|-?\d{1,9}|(?:-?\d{1,9})?:(?:-?\d{1,9})?)\]|\[\*?\]|([^.\[\]]+)")
_ABSENT = object()
_TEXT_FIELDS = ("input", "expected", "output")
_ANSWER_KEYS = frozenset({"answer", "answers", "response", "output", "text", "content"})
_LIKELY = {
    "input": ("question", "query", "prompt", "input", "instruction", "problem", "message", "text"),
    "expected": ("expected", "bestanswer", "answer", "reference", "truth", "target", "output", "response"),
}


def parsed(value: object) -> object:
    """Return the list or mapping that a table's cell holds, or else the value as it is."""
    if isinstance(value, BracketedCell):
        try:
            return value.parse()
        except ValueError:
            pass
    return value


def take_mapped(record: Mapping[str, object], columns: Columns) -> tuple[Record, Record]:
    """Split a record into the values that `columns` names, keyed by those names, and the rest.

    What a path leaves behind in a mapping becomes tags, so that a request can still use it.
    """
    names = {name.lower(): name for name in record}
    mapped: Record = {}
    entered: dict[str, set[str]] = {}
    for _, path in columns:
        if (name := names.get(path.lower())) is not None:
            mapped[name] = record[name]
        elif (steps := _steps(path)) and (name := names.get(str(steps[0]).lower())) is not None:
            entered.setdefault(name, set()).update(str(step).lower() for step in steps[1:2])
            if (value := _follow(record[name], steps[1:])) is not _ABSENT:
                mapped[path] = value
    rest = {name: value for name, value in record.items() if name not in mapped and name not in entered}
    for name, used in entered.items():
        if isinstance(inner := parsed(record[name]), Mapping) and "[json]" not in used:
            rest |= {TAG + str(key): value for key, value in inner.items() if str(key).lower() not in used}
    return mapped, rest


@lru_cache(maxsize=256)
def _steps(path: str) -> tuple[str | int | slice, ...]:
    steps: list[str | int | slice] = []
    for index, key in _STEP.findall(path.removeprefix("$.")):
        if ":" in index:
            steps.append(slice(*(int(end) if end else None for end in index.split(":"))))
        elif index or key:
            steps.append(key or ("[json]" if index == "json" else int(index)))
    return tuple(steps)


def _follow(value: object, steps: tuple[str | int | slice, ...]) -> object:
    for at, step in enumerate(steps):
        if step == "[json]":
            return str(value) if isinstance(value, str) else fields.tag(value)
        value = parsed(value)
        if isinstance(value, Mapping):
            keys = {str(key).lower(): key for key in value}
            value = value.get(
                step if isinstance(step, str) and step in value else keys.get(str(step).lower()), _ABSENT
            )
        elif not isinstance(value, list):
            return _ABSENT
        elif isinstance(step, slice):
            value = value[step]
        elif isinstance(step, int) or step.isdecimal():
            value = value[int(step)] if -len(value) <= int(step) < len(value) else _ABSENT
        else:
            found = [one for item in value if (one := _follow(item, steps[at:])) is not _ABSENT]
            return found if found or not value else _ABSENT
    return value


def unwrap_objects(record: Record, columns: Columns) -> Record:
    """Replace an object that stands for a question or an answer by the one text that it holds.

    An answer may really be JSON, as `json_match` expects. So it is opened only if its question was, or if it
    is an expected answer whose key says so.
    """
    wrapped = False
    for field, name in _text_fields(tuple(record), columns):
        if type(record[name]) is str or not isinstance(value := parsed(record[name]), Mapping):
            continue
        keys = {fold(str(key)) for key in value}
        labelled = any(key == "answer" or meaning_of(key) == field for key in keys)
        said = keys >= {"role", "content"} or (len(keys) == 1 and keys <= _ANSWER_KEYS)
        if field == "expected" and labelled and not (wrapped or said or len(keys) == 1):
            raise _several_values(value, name, field)
        if field == "input" or wrapped or (field == "expected" and (labelled or said)):
            wrapped, record = True, dict(record)
            record[name], others = _only_text(value, name, field)
            record |= {TAG + key: item for key, item in others.items()}
        elif field == "expected" and value and value is record[name]:
            record = {**record, name: fields.json_text(value)}
    return record


@lru_cache(maxsize=256)
def _text_fields(names: tuple[str, ...], columns: Columns) -> tuple[tuple[str, str], ...]:
    found = dict(zip(fields.fields_of(names, columns), names, strict=True))
    return tuple((field, found[field]) for field in _TEXT_FIELDS if field in found)


def _only_text(value: Mapping[str, object], name: str, field: str) -> tuple[object, Record]:
    """Return the object's text or conversation, and the numbers and flags that stand beside it."""
    if isinstance(data := value.get("data"), Mapping) and "type" in value:
        value = {"role": value["type"], **data}
    if "content" in value and value.keys() & {"role", "type"}:
        return ([value] if field == "input" else fields.message(value).content), {}
    given = {str(key): item for key, item in value.items() if item not in (None, "", [], {})}
    texts = [key for key, item in given.items() if len(given) == 1 or not isinstance(item, int | float)]
    if not given:
        return None, {}
    # Beside `answer: 42` or `toxic: true`, a text such as `reason` is not the answer.
    named = [key for key in value if meaning_of(str(key)) == field or fold(str(key)) in _ANSWER_KEYS]
    if len(texts) != 1 or ((named or len(given) > 1) and texts != [key for key in named if key in given]):
        raise _several_values(value, name, field)
    inner = given.pop(texts[0])
    if isinstance(inner, Mapping):
        inner, more = _only_text(inner, name, field)
        given |= more
    return inner, given


def _several_values(value: Mapping[str, object], name: str, field: str) -> Ambiguous:
    return Ambiguous(
        f"{name!r:.60} holds several values ({', '.join(f'{key!r:.30}' for key in list(value)[:10])}), "
        f"and {field!r} takes one. Pick it with `dataset.columns`, "
        f"where {name:.60}[json] keeps them all as JSON."
    )


def suggest_columns(record: Mapping[str, object], columns: Columns) -> str:
    """Return a sentence with a likely `columns` block for this record, or "" if nothing can be added."""
    block = dict(columns)
    present = take_mapped(record, columns)[0]
    if "input" in block and not any(name.lower() == block["input"].lower() for name in present):
        del block["input"]
    for field in fields.OTHER_NAMES:
        named = [name for name in record if meaning_of(name) == field and field != "tags"]
        if field in block:
            named = [name for name in present if name.lower() == block[field].lower()]
        value = parsed((present | dict(record))[named[0]]) if named else None
        if isinstance(value, Mapping) and field in _TEXT_FIELDS:
            block[field] = _likeliest(field, {named[0]: value}, block, anything=True) or f"{named[0]}[json]"
        elif field == "input" and _ends_with_an_answer(value):
            last = "output" if "expected" in (*block, *map(meaning_of, record)) else "expected"
            block |= {"input": f"{named[0]}[:-1]", last: f"{named[0]}[-1].content"}
        elif len(named) > 1:
            block[field] = named[0]
        elif not named and field in _LIKELY and field not in block:
            others = {name: item for name, item in record.items() if not meaning_of(name)}
            if path := _likeliest(field, others, block, anything=field == "input"):
                block[field] = path
    if block == dict(columns):
        return ""
    pairs = ", ".join(f"{field}: {_as_yaml(path)}" for field, path in block.items())
    return f" If this is right, paste it under `dataset`: columns: {{{pairs}}}"


def _ends_with_an_answer(value: object) -> bool:
    last = value[-1] if isinstance(value, list) and len(value) > 1 else None
    return isinstance(last, Mapping) and (last.get("role") or last.get("type")) in ("assistant", "ai")


def _likeliest(field: str, record: Mapping[str, object], block: Mapping[str, str], *, anything: bool) -> str:
    """Return the path whose name best suits the field. With `anything`, any text will do."""
    words = _LIKELY.get(field, _LIKELY["expected"])

    def rank(name: str) -> int:
        return next((at for at, word in enumerate(words) if word in fold(name)), len(words))

    sizes = {path: size for path, size in _paths(record, "", 3) if path not in block.values()}
    best = min(sizes, key=lambda path: (rank(path.rpartition(".")[2]), rank(path), -sizes[path]), default="")
    return best if anything or rank(best) < len(words) else ""


def _paths(record: Mapping[str, object], prefix: str, depth: int) -> Iterator[tuple[str, int]]:
    """Yield the path of each value that may be a question or an answer, with the value's length."""
    for name, value in record.items():
        value = parsed(value)
        first = value[0] if isinstance(value, list) and value else value
        if isinstance(first, Mapping) and "content" not in first:
            if depth:
                yield from _paths(first, f"{prefix}{name}.", depth - 1)
        elif not re.search(r"(^|[\W_])(id|start|index)$|Id$|^__", str(name)):
            yield f"{prefix}{name!s:.100}", len(first) if isinstance(first, str) else 0


def _as_yaml(path: str) -> str:
    return path if re.fullmatch(r"\w[\w. -]*\w", path) else json.dumps(path, ensure_ascii=False)
