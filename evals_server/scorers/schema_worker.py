"""The child process that checks answers against JSON Schemas, for structured.py.

It reads lines of [schema, text, seconds] and writes lines of [outcome, detail].
"""

import json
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


@lru_cache(maxsize=64)
def _validator(schema_text: str) -> Any:
    schema = json.loads(schema_text)
    # Given a registry, the library fetches nothing.
    return validator_for(schema, default=Draft202012Validator)(schema, registry=Registry())


def _check(schema_text: str, text: str, seconds: float) -> tuple[str, str]:
    try:
        validator, document = _validator(schema_text), json.loads(text)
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
    signal.signal(signal.SIGPROF, _interrupt)
    for line in sys.stdin.buffer:
        print(json.dumps(_check(*json.loads(line))), flush=True)
