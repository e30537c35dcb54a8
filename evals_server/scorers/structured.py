"""Scorers of answers that are JSON.

An answer is checked against a schema in a child process, because jsonschema has no timeout and a thread
cannot be stopped while it is inside a pattern.
"""

import atexit
import json
import subprocess
import sys
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, NoReturn

from pydantic import Field, field_validator

from evals_server.core.errors import Unavailable
from evals_server.core.rows import Answer, Row
from evals_server.core.text import shorten
from evals_server.scorers.base import Context, Score, Scorer, errored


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
        _follow_references(root, Registry().resolver_with_root(root))
    except SchemaError as error:
        raise ValueError(
            f"The schema is invalid at {error.json_path}: {shorten(error.message, 200)}."
        ) from None
    except (TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise ValueError(f"The schema cannot be read: {error}.") from None


def _follow_references(resource: Any, resolver: Any) -> None:
    from referencing.exceptions import Unresolvable

    contents = resource.contents if isinstance(resource.contents, dict) else {}
    for reference in filter(None, (contents.get("$ref"), contents.get("$dynamicRef"))):
        try:
            resolver.lookup(reference)
        except Unresolvable:
            raise ValueError(
                f"The reference {shorten(reference, 200)!r} is not in the schema, and none is ever fetched. "
                "Copy what it points to under $defs."
            ) from None
    for part in resource.subresources():
        _follow_references(part, resolver.in_subresource(part))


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
