"""Reads assertions: checks on one row's answer, or on every row's, in promptfoo's form and with its meanings.

A row keeps each assertion as JSON text, which `read_assertions` has validated. assert_scorer.py runs them.
"""

import csv
import json
import re
from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import Any, Self

from pydantic import Field, ValidationError, field_validator, model_validator

from evals_server.core import limits
from evals_server.core.errors import suggest
from evals_server.core.rows import Row
from evals_server.core.settings import Settings
from evals_server.core.text import one_line, well_formed
from evals_server.scorers.base import Scorer
from evals_server.scorers.catalog import SCORER_TYPES, parse_scorer
from evals_server.scorers.structured import JsonValid, read_json
from evals_server.scorers.text import numbers_in

CONTAINS = ("contains", "icontains")
_CONTAINS_SEVERAL = ("contains-any", "contains-all", "icontains-any", "icontains-all")
# The keys that each type takes, besides `type`, `weight` and `metric`. A scorer takes `_SCORER_KEYS`.
_KEYS = {
    **dict.fromkeys((*CONTAINS, *_CONTAINS_SEVERAL, "equals", "starts-with", "regex"), ("value",)),
    **dict.fromkeys(("is-json", "contains-json", "word-count"), ("value",)),
    **dict.fromkeys(("levenshtein", "llm-rubric"), ("value", "threshold")),
    **dict.fromkeys(("latency", "cost"), ("threshold",)),
    "number": ("value", "tolerance"),
    "assert-set": ("assert", "threshold"),
}
_SCORER_KEYS = ("value", "threshold", "config")
_SCORERS = [kind for kind in SCORER_TYPES if kind not in ("latency_ms", "preference")]
TYPES = (*_KEYS, *(kind for kind in _SCORERS if kind not in _KEYS))

_PLACEHOLDER = re.compile(r"\{\{([^{}]*)\}\}")
_LONGEST_EDITED = 10_000


class Assertion(Settings):
    type: str = Field(description='What to check, such as "contains". With "not-" before it, the opposite.')
    value: Any = Field(None, description="What to compare with. It may hold {{expected}} or {{tags.NAME}}.")
    threshold: float | None = Field(None, ge=0, description="The limit of the types that measure something.")
    tolerance: float | str | None = Field(
        None, description='For `number`: an amount, or a share such as "1%".'
    )
    weight: float = Field(1, ge=0, description="Its share of a weighted score. With 0, it never fails a row.")
    metric: str = Field("", description="A label for it in reports.")
    config: dict[str, Any] | None = Field(None, description="The settings of the scorer that `type` names.")
    members: tuple["Assertion", ...] = Field((), alias="assert", description="For `assert-set`.")

    @property
    def base(self) -> str:
        return self.type.removeprefix("not-")

    @property
    def names_scorer(self) -> bool:
        """`contains` and `regex` are both types and scorers. With a value they are promptfoo's."""
        return self.base not in _KEYS or (self.base in _SCORERS and "value" not in self.model_fields_set)

    @field_validator("type")
    @classmethod
    def _known_type(cls, name: str) -> str:
        if (base := name.removeprefix("not-")) == "javascript":
            raise ValueError(
                "'javascript' is not run. Write the check as a `python` scorer in the suite file"
            )
        if base not in TYPES:
            raise ValueError(f"there is no assertion type {name!r:.60}. {suggest(base[:60], TYPES)}")
        return name

    @model_validator(mode="after")
    def _usable(self) -> Self:
        allowed = {"type", "weight", "metric", *(_SCORER_KEYS if self.names_scorer else _KEYS[self.base])}
        if unused := self.to_json().keys() - allowed:
            raise ValueError(f"{self.base!r} takes no `{min(unused)}`. Remove it")
        if self.base == "assert-set" and not self.members:
            raise ValueError("'assert-set' needs a list of assertions under `assert`")
        if self.base in ("latency", "cost") and self.threshold is None:
            raise ValueError(f"{self.base!r} needs a `threshold`, in milliseconds or US dollars")
        if self.base == "levenshtein" and (self.threshold or 0) > _LONGEST_EDITED:
            raise ValueError(f"the `threshold` of 'levenshtein' is at most {_LONGEST_EDITED:,}")
        if self.threshold and self.threshold > 1 and self.base in ("assert-set", "llm-rubric"):
            raise ValueError(f"the `threshold` of {self.base!r} is a score from 0 to 1")
        for text in _texts(self.value):
            if text.startswith("file://"):
                raise ValueError("a `value` is not read from a file. Write it in place")
            if re.search(r"\{%.*%\}", text) or not all(
                re.fullmatch(r"\s*[\w.-]+\s*", name) for name in _PLACEHOLDER.findall(text)
            ):
                raise ValueError("a `value` takes only placeholders such as {{expected}} or {{tags.NAME}}")
        tolerance_of(self.tolerance, Decimal(1))
        if not self.placeholders:
            read_value(self, self.value)
        return self

    @cached_property
    def placeholders(self) -> frozenset[str]:
        value = "{{expected}}" if self.base == "number" and self.value is None else self.value
        return frozenset(name.strip() for text in _texts(value) for name in _PLACEHOLDER.findall(text))

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True, exclude_defaults=True)

    def walk(self) -> Iterator["Assertion"]:
        yield self
        for member in self.members:
            yield from member.walk()

    @cached_property
    def scorer_entry(self) -> str:
        """The JSON of the scorer that this runs, or "" if it runs none."""
        if self.base == "llm-rubric":
            # The rubric may hold placeholders, so it is given to this scorer row by row.
            return json.dumps({"judge": {"rubric": "assert"}})
        return json.dumps({self.base: self.config}, sort_keys=True) if self.names_scorer else ""

    def values_for(self, row: Row) -> list[Any]:
        """Return the value, filled in for each of the row's expected answers. Raises ValueError."""
        if not self.placeholders:
            return [self.value]
        known = {**row.tags, **{f"tags.{name}": tag for name, tag in row.tags.items()}}
        known |= {"input": row.input, "id": row.id, **({"expected": ""} if row.expected else {})}
        if missing := self.placeholders - known.keys():
            raise ValueError(f"the row has nothing to put in {{{{{min(missing):.60}}}}}")

        def fill(value: Any, expected: str) -> Any:
            if isinstance(value, list):
                return [fill(item, expected) for item in value]
            if not isinstance(value, str):
                return expected if value is None else value
            return _PLACEHOLDER.sub(lambda found: known[found[1].strip()] or expected, value)

        return [fill(self.value, one) for one in (row.expected if "expected" in self.placeholders else [""])]

    def __str__(self) -> str:
        shown = "" if self.threshold is None else f"{self.threshold:g}"
        if self.value is not None:
            shown = one_line(json.dumps(self.value, ensure_ascii=False), 80)
        return " ".join(filter(None, (self.metric and f"{self.metric}:", self.type, shown)))


def _texts(value: object) -> list[str]:
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, str)]


def read_assertions(written: object, *, threshold: object = None, trusted: bool = False) -> tuple[str, ...]:
    """Validate one assertion or a list of them, and return the JSON text of each. Raises ValueError.

    With a `threshold`, they become one set, whose weighted score must reach it. Only `trusted` ones run code.
    """
    entries = (
        list(written) if isinstance(written, list | tuple) else [] if written in (None, "") else [written]
    )
    if len(entries) > limits.ASSERTIONS:
        raise ValueError(f"'assert' has more than the limit of {limits.ASSERTIONS} assertions. Remove some.")
    if entries and threshold not in (None, ""):
        entries = [{"type": "assert-set", "threshold": threshold, "assert": entries}]
    found = []
    for entry in entries:
        if not isinstance(entry, Mapping):
            raise ValueError('an assertion is a mapping, such as {"type": "contains", "value": "Oslo"}.')
        try:
            text = json.dumps(_as_written(entry), sort_keys=True, ensure_ascii=False, allow_nan=False)
        except (TypeError, ValueError, RecursionError):
            raise ValueError("an assertion cannot be written as JSON. Put its values in quotes.") from None
        found.append(_validated(well_formed(text), trusted))
    return tuple(found)


def _as_written(entry: Any) -> Any:
    """Keep the spelling of a number that is compared as text, so that 9.90 is not sought as 9.9."""
    if not isinstance(entry, Mapping):
        return entry
    entry, kind = dict(entry), str(entry.get("type")).removeprefix("not-")
    value = entry.get("value")
    if kind in _CONTAINS_SEVERAL and isinstance(value, list):
        entry["value"] = [getattr(item, "text", item) for item in value]
    elif hasattr(value, "text"):
        entry["value"] = value.text
    if isinstance(entry.get("assert"), list):
        entry["assert"] = [_as_written(member) for member in entry["assert"]]
    return entry


@lru_cache(maxsize=4096)
def _validated(text: str, trusted: bool) -> str:
    try:
        assertion = parse_assertion(text)
        for part in assertion.walk():
            if part.names_scorer:
                scorer = parse_scorer({part.base: part.config}, trusted=trusted)
                if part.value is not None and not scorer.needs_expected:
                    raise ValueError(f"{part.base!r} takes no `value`. Put its settings under `config`")
    except ValidationError as error:
        first = error.errors()[0]
        key = next((part for part in reversed(first["loc"]) if isinstance(part, str)), "")
        cause = {
            "extra_forbidden": f"unknown key {key!r:.60}. Remove it",
            "missing": f"`{key}` is required. Add it",
            "value_error": first["msg"].removeprefix("Value error, "),
        }.get(first["type"], f"`{key}`: {first['msg']}")
    except ValueError as error:
        cause = str(error)
    else:
        return json.dumps(assertion.to_json(), sort_keys=True, ensure_ascii=False)
    raise ValueError(f"in 'assert', {cause}{'' if cause.endswith(('.', '?')) else '.'}")


@lru_cache(maxsize=4096)
def parse_assertion(text: str) -> Assertion:
    """Read the JSON text that a row keeps for an assertion."""
    # Protobuf's JSON values hold every number as a float.
    return Assertion.model_validate(
        json.loads(text, parse_float=lambda n: int(x) if (x := float(n)).is_integer() else x)
    )


def check_row(row: Row) -> None:
    """Raise ValueError if one of the row's own assertions could never be checked on it."""
    for assertion in (part for text in row.assertions for part in parse_assertion(text).walk()):
        try:
            for value in assertion.values_for(row) if assertion.placeholders else ():
                read_value(assertion, value)
            if assertion.names_scorer and assertion.value is None:
                scorer = parse_scorer({assertion.base: assertion.config})
                if missing := scorer.skip_reason(row):
                    raise ValueError(missing)
        except ValueError as error:
            raise ValueError(f"the assertion {assertion.type!r} cannot be checked: {error}.") from None


def read_value(assertion: Assertion, value: Any) -> Any:
    """Return the value in the form that its type compares with, or raise ValueError."""
    kind = assertion.base
    if assertion.names_scorer:
        return () if value is None else tuple(map(_text, value if isinstance(value, list) else [value]))
    if kind in ("latency", "cost", "assert-set"):
        return None
    if kind in ("is-json", "contains-json"):
        return _schema_checker(value if isinstance(value, str) else json.dumps(value))
    if value is None or value == [] or (value == "" and kind not in ("equals", "levenshtein")):
        raise ValueError(f"{kind!r} needs a `value`")
    if kind in _CONTAINS_SEVERAL:
        if isinstance(value, str) and "\n" not in value:
            value = [
                item.strip() for item in next(csv.reader([value], skipinitialspace=True)) if item.strip()
            ]
        if not (isinstance(value, list) and value and all(map(_text, value))):
            raise ValueError(f"the `value` of {kind!r} is a list of texts, with no empty one")
        return [*map(_text, value)]
    if kind == "word-count":
        bounds = value if isinstance(value, dict) else {"min": value, "max": value}
        if (
            not bounds
            or bounds.keys() - {"min", "max"}
            or not all(str(n).isdecimal() for n in bounds.values())
        ):
            raise ValueError("the `value` of 'word-count' is a whole number, or has `min` or `max`")
        if (low := int(bounds.get("min", 0))) > (high := int(bounds.get("max", limits.REPLY_BYTES))):
            raise ValueError("the `min` of 'word-count' is above its `max`. Swap them")
        return low, high
    if kind == "equals" and isinstance(value, dict | list):
        return read_json(json.dumps(value))
    if isinstance(value, dict | list):
        raise ValueError(f"the `value` of {kind!r} is one text, not a list or a mapping")
    if kind == "number":
        if len(numbers := numbers_in(_text(value))) != 1:
            raise ValueError("the `value` of 'number' must hold one number")
        return numbers[0]
    if kind == "levenshtein" and len(_text(value)) > _LONGEST_EDITED:
        raise ValueError(f"the `value` of 'levenshtein' has at most {_LONGEST_EDITED:,} characters")
    return _pattern_checker(_text(value)) if kind == "regex" else _text(value)


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def tolerance_of(written: float | str | None, number: Decimal) -> Decimal:
    found = re.fullmatch(r"(\d*\.?\d+(?:e-?\d\d?)?) ?(%?)", str(written or 0))
    if not found:
        raise ValueError('`tolerance` is an amount such as 0.01, or a share such as "1%"')
    return Decimal(found[1]) * (abs(number) / 100 if found[2] else 1)


def _first_error(build: Callable[[], Scorer]) -> Scorer:
    try:
        return build()
    except ValidationError as error:
        raise ValueError(error.errors()[0]["msg"].removeprefix("Value error, ").rstrip(".")) from None


@lru_cache(maxsize=1024)
def _schema_checker(schema: str) -> Scorer:
    try:
        parsed = json.loads(schema)
    except (ValueError, RecursionError):
        raise ValueError("the `value` must be a JSON Schema. Write it as a mapping") from None
    return _first_error(lambda: JsonValid.model_validate({"schema": parsed}))


_JAVASCRIPT_SPACE = r"\s\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff"
_JAVASCRIPT_PARTS = {"$": r"\Z", ".": r"[^\n\r\u2028\u2029]", "[^]": r"[\s\S]"}


@lru_cache(maxsize=1024)
def _pattern_checker(pattern: str) -> Scorer:
    """Give a pattern its meaning in JavaScript, unless it opens with Python's inline flags."""

    def translate(part: re.Match[str]) -> str:
        if part[1]:
            return f"(?P={part[1]})"
        if part[0] in (r"\s", r"\S"):
            return f"[{'^' * (part[0][1] == 'S')}{_JAVASCRIPT_SPACE}]"
        return _JAVASCRIPT_PARTS.get(part[0], part[0])

    if not re.match(r"\(\?[a-z]+\)", pattern) and len(pattern) <= limits.PATTERN_CHARS:
        pattern = "(?a)" + re.sub(r"\\k<(\w+)>|\\.|\[\^\]|\[(?:\\.|[^\]\\])*+\]|[$.]", translate, pattern)
    return _first_error(lambda: SCORER_TYPES["regex"].model_validate({"pattern": pattern}))
