"""Whether the answer is JSON, and of the right shape."""

import json
from functools import partial
from typing import Any, NoReturn

from pydantic import Field, field_validator

from evals_server.core.rows import Answer, Row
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
            from evals_server.scorers.schemas import check_schema

            check_schema(schema)
        return schema

    async def score(self, row: Row, answer: Answer, context: Context) -> Score:
        try:
            # Integers stay text, since Python refuses to convert very long ones.
            json.loads(answer.text, parse_constant=_refuse, parse_int=str)
        except ValueError as error:
            return Score(0.0, f"not JSON: {error}")
        except RecursionError:
            return errored("the answer is nested too deeply to check")
        if self.json_schema is None:
            return Score(1.0, "valid JSON")

        from evals_server.scorers.schemas import find_violation

        try:
            violation = await context.budget.run(partial(find_violation, self.json_schema, answer.text))
        except TimeoutError:
            return errored("the schema took too long on this answer. Simplify its patterns and references")
        return Score(0.0, violation) if violation else Score(1.0, "valid JSON that conforms to the schema")


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not a JSON value")
