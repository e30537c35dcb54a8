"""The child process that checks answers against JSON Schemas, for structured.py.

It reads lines of [schema, text, seconds] and writes lines of [outcome, detail].
"""

import decimal
import json
import re
import signal
import sys
from functools import lru_cache
from typing import Any, NoReturn

from jsonschema import Draft202012Validator
from jsonschema.validators import validator_for
from referencing import Registry


class _OutOfTime(BaseException):
    """Not an Exception, so that no library swallows it."""


def _interrupt(*_: object) -> NoReturn:
    raise _OutOfTime


class _Number(decimal.Decimal):
    """A number as it was written. As floats, 19.99 would not be a multiple of 0.01."""

    def __repr__(self) -> str:
        return str(self)


def _number(text: str) -> _Number | int:
    number = _Number(text)
    return int(number) if abs(number.adjusted()) < 100 and number == number.to_integral_value() else number


_FORMATS = Draft202012Validator.FORMAT_CHECKER


def _is_email(value: object) -> bool:
    """The library's own check only looks for an "@"."""
    return not isinstance(value, str) or bool(re.fullmatch(r"[^@\s]+@[^@\s.]+(\.[^@\s.]+)+", value))


_FORMATS.checks("email")(_is_email)


@lru_cache(maxsize=64)
def _validator(schema_text: str) -> Any:
    schema = json.loads(schema_text, parse_float=_number)
    # Given a registry, the library fetches nothing.
    validator = validator_for(schema, default=Draft202012Validator)
    return validator(schema, registry=Registry(), format_checker=_FORMATS)


def _check(schema_text: str, text: str, seconds: float) -> tuple[str, str]:
    try:
        validator, document = _validator(schema_text), json.loads(text, parse_float=_number)
        signal.setitimer(signal.ITIMER_PROF, seconds)
        try:
            error = next(validator.iter_errors(document), None)
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
    except _OutOfTime:
        return "timeout", ""
    except Exception as failure:
        return "broke", f"{type(failure).__name__}: {failure}"
    return "checked", f"breaks the schema at {error.json_path}: {error.message}" if error else ""


if __name__ == "__main__":
    decimal.getcontext().prec = 1000
    signal.signal(signal.SIGPROF, _interrupt)
    for line in sys.stdin.buffer:
        print(json.dumps(_check(*json.loads(line))), flush=True)
