"""Scorers of answers that are JSON.

An answer is checked against a schema in a child process, because jsonschema has no timeout and a thread
cannot be stopped while it is inside a pattern.
"""

import atexit
import json
import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any, NoReturn

from pydantic import Field, field_validator

from evals_server.core.errors import Unavailable
from evals_server.core.rows import Answer, Row
from evals_server.core.text import count, shorten
from evals_server.scorers.base import NO_EXPECTED, Context, Score, Scorer, errored

_FENCED = re.compile(r"\A[^`]*```(?:json)?([^`]*)```[^`]*\Z", re.IGNORECASE)
_OBJECT_START = re.compile(r'\{\s*+["}]')
_MOST_OBJECTS = 200
_FAULTS_SHOWN = 50
# JSON Schema defines these, but no checker for them is installed. Formats that it does not define are notes.
_UNCHECKED_FORMATS = ("iri", "iri-reference", "json-pointer", "relative-json-pointer", "uri-template")


class JsonValid(Scorer):
    """1 when the whole answer is strict JSON that conforms to `schema`, if there is one."""

    kind = "json_valid"

    json_schema: dict[str, Any] | None = Field(
        None, alias="schema", description="A JSON Schema. Its references must stay inside it."
    )

    @field_validator("json_schema")
    @classmethod
    def _usable_schema(cls, schema: dict[str, Any] | None) -> dict[str, Any] | None:
        if schema is not None:
            check_schema(schema)
        return schema

    async def score(self, row: Row, answer: Answer, context: Context) -> Score:
        try:
            # Integers stay text, since Python refuses to convert very long ones.
            json.loads(answer.text, parse_constant=_refuse_constant, parse_int=str)
        except ValueError as error:
            return Score(0.0, f"not JSON: {error}")
        except RecursionError:
            return errored("the answer is nested too deeply to check")
        if self.json_schema is None:
            return Score(1.0, "valid JSON")
        try:
            violation = await context.budget.run(partial(find_violation, self.json_schema, answer.text))
        except TimeoutError:
            return errored("the schema took too long on this answer. Simplify its patterns and references")
        return Score(0.0, violation) if violation else Score(1.0, "valid JSON that conforms to the schema")


def _refuse_constant(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not a JSON value")


class JsonMatch(Scorer):
    """1 when the answer's JSON has the fields of the expected JSON, in any order."""

    kind = "json_match"
    needs_expected = True

    allow_extra: bool = Field(True, description="Whether the answer may have fields that are not expected.")

    def skip_reason(self, row: Row) -> str:
        return "" if any(map(str.strip, row.expected)) else NO_EXPECTED

    def warning(self, rows: Sequence[Row]) -> str:
        for row in rows:
            try:
                for expected in row.expected:
                    read_json(expected)
            except ValueError:
                return f"{self.name} will err on row {row.id!r}, whose expected answer is not JSON."
        return super().warning(rows)

    async def score(self, row: Row, answer: Answer, context: Context) -> Score:
        try:
            accepted = [read_json(expected) for expected in row.expected]
        except ValueError as error:
            return errored(f"the expected answer is not JSON: {error}")
        fenced = _FENCED.search(answer.text)
        try:
            given = read_json(fenced[1] if fenced and answer.text.lstrip()[0] not in "{[" else answer.text)
        except ValueError as error:
            # Of several objects in a text, none can be taken for the answer.
            if len(found := list(islice(objects_in(answer.text), 2))) != 1:
                return Score(0.0, f"not JSON: {error}")
            given = read_json(found[0])
        faults = min(
            (list(islice(differences(one, given, self.allow_extra), _FAULTS_SHOWN)) for one in accepted),
            key=len,
        )
        return Score(0.0, "; ".join(faults)) if faults else Score(1.0, "every expected field matches")


def read_json(text: str) -> Any:
    """Parse strict JSON with its numbers as decimals, so that 2.50 equals 2.5. Raises ValueError."""
    try:
        return json.loads(text, parse_constant=_refuse_constant, parse_float=Decimal, parse_int=Decimal)
    except (RecursionError, ArithmeticError):
        raise ValueError("it is nested too deeply, or holds too large a number") from None


def objects_in(text: str) -> Iterator[str]:
    """Yield the text of each outermost JSON object in a text. Raises ValueError past a limit on attempts."""
    decoder, end = json.JSONDecoder(parse_constant=_refuse_constant, parse_int=str), 0
    for _ in range(_MOST_OBJECTS):
        if not (start := _OBJECT_START.search(text, end)):
            return
        try:
            end = decoder.raw_decode(text, start.start())[1]
        except (ValueError, RecursionError):
            end = start.start() + 1
        else:
            yield text[start.start() : end]
    raise ValueError(f"the answer has more than {_MOST_OBJECTS} places where a JSON object starts")


def differences(expected: Any, given: Any, allow_extra: bool, path: str = "$") -> Iterator[str]:
    """Describe each place where two values from `read_json` differ. Lists must match item by item."""
    if isinstance(expected, dict) and isinstance(given, dict):
        for key, value in expected.items():
            if key in given:
                yield from differences(value, given[key], allow_extra, f"{path}.{key}")
            else:
                yield f"{path}.{key} is missing"
        if not allow_extra:
            yield from (f"{path}.{key} is not expected" for key in given if key not in expected)
    elif isinstance(expected, list) and isinstance(given, list):
        if len(expected) != len(given):
            yield f"{path} has {count(len(given), 'item')}, not {len(expected)}"
        else:
            for index, pair in enumerate(zip(expected, given, strict=True)):
                yield from differences(pair[0], pair[1], allow_extra, f"{path}[{index}]")
    # Python takes True for 1.
    elif type(expected) is not type(given) or expected != given:
        yield f"{path} is {_describe(given)}, not {_describe(expected)}"


def _describe(value: object) -> str:
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "a list"
    return shorten(str(value) if isinstance(value, Decimal) else json.dumps(value, ensure_ascii=False), 80)


def check_schema(schema: dict[str, Any]) -> None:
    """Raise ValueError unless the schema is valid and holds all that it refers to."""
    from jsonschema import Draft202012Validator, SchemaError
    from jsonschema.validators import validator_for
    from referencing import Registry, Resource
    from referencing.jsonschema import DRAFT202012

    try:
        json.dumps(schema, allow_nan=False)
        validator_for(schema, default=Draft202012Validator).check_schema(schema)
        root = Resource.from_contents(schema, default_specification=DRAFT202012)
        _check_parts(root, Registry().resolver_with_root(root))
    except SchemaError as error:
        raise ValueError(
            f"The schema is invalid at {error.json_path}: {shorten(error.message, 200)}."
        ) from None
    except (TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise ValueError(f"The schema cannot be read: {error}.") from None


def _check_parts(resource: Any, resolver: Any) -> None:
    from referencing.exceptions import Unresolvable

    contents = resource.contents if isinstance(resource.contents, dict) else {}
    if contents.get("format") in _UNCHECKED_FORMATS:
        raise ValueError(f"The format {contents['format']!r} cannot be checked. Use a `pattern` instead.")
    for reference in filter(None, (contents.get("$ref"), contents.get("$dynamicRef"))):
        try:
            resolver.lookup(reference)
        except Unresolvable:
            raise ValueError(
                f"The reference {shorten(reference, 200)!r} is not in the schema, and none is ever fetched. "
                "Copy what it points to under $defs."
            ) from None
    for part in resource.subresources():
        _check_parts(part, resolver.in_subresource(part))


def find_violation(schema: dict[str, Any], text: str, seconds: float) -> str:
    """Say how the JSON in `text` breaks the schema, or return "" if it conforms.

    This blocks, and only one thread may call it. It raises TimeoutError after `seconds` of processor time.
    """
    if _child().poll() is not None:
        _stop(_child())
        _child.cache_clear()
    child = _child()
    assert child.stdin is not None
    assert child.stdout is not None
    with suppress(BrokenPipeError):
        child.stdin.write(json.dumps([json.dumps(schema), text, seconds]).encode() + b"\n")
        child.stdin.flush()
    match json.loads(child.stdout.readline() or "null"):
        case ["checked", str(violation)]:
            return violation
        case ["timeout", _]:
            raise TimeoutError
        case ["broke", why]:
            raise Unavailable(f"the schema could not be applied: {why}")
    raise Unavailable(f"the process that applies schemas ended with status {child.wait()}")


@cache
def _child() -> "subprocess.Popen[bytes]":
    # Its own session spares it the terminal's Ctrl-C. It ends when its input closes, even if we are killed.
    child = subprocess.Popen(
        [sys.executable, "-P", Path(__file__).with_name("schema_worker.py")],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    atexit.register(_stop, child)
    return child


def _stop(child: "subprocess.Popen[bytes]") -> None:
    with suppress(BrokenPipeError), child:
        child.kill()
