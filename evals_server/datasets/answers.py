"""Reads a file of recorded answers: an export of a run, or a table of questions and answers."""

import math
from collections.abc import Mapping
from pathlib import Path

from evals_api.v1.rows_pb2 import RecordedAnswers, RowResult
from evals_server.core import limits
from evals_server.core.errors import InvalidInput
from evals_server.core.text import shorten, well_formed
from evals_server.core.wire import tool_call_messages
from evals_server.datasets import fields
from evals_server.datasets.decoding import read_capped
from evals_server.datasets.files import read_records

_ANSWER_NAMES = ("output", "actual_output", "answer", "response")
_PASSAGE_NAMES = ("output_contexts", "retrieved_contexts", "retrieval_context", "contexts", "context")
_EXPORT_COLUMNS = frozenset({"role", "row_id", "round", "answer", "error"})
_ESCAPED_STARTS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")


def read_answers(path: Path) -> RecordedAnswers:
    """Raises InvalidInput, naming the line at fault."""
    found, roles = RecordedAnswers(name=shorten(well_formed(path.name), limits.NAME_CHARS)), set()
    data = read_capped(path, limits.DATASET_BYTES)
    for line, record in read_records(data, str(path), ("id", "row_id", *_ANSWER_NAMES)):
        if len(found.answers) == limits.DATASET_ROWS:
            raise InvalidInput(f"{path}:{line}: has more than the limit of {limits.DATASET_ROWS:,} answers.")
        try:
            if record.keys() >= _EXPORT_COLUMNS:
                roles.add(str(record["role"]))
                if "scores" in record:
                    found.answers.append(_exported(record))
                    continue
                record = {name: _unescaped(value) for name, value in record.items()}
                if type(joined := record.get("contexts")) is str:
                    record["contexts"] = joined.split("\n\n")
            found.answers.append(_answer(record))
        except ValueError as error:
            raise InvalidInput(f"{path}:{line}: {error}") from None
    if len(roles) > 1:
        raise InvalidInput(
            f"{path}: holds both sides of a gate. Export one of them, by its run's id: "
            "`evals runs export RUN_ID --output FILE`."
        )
    if not found.answers:
        raise InvalidInput(f"{path}: has no answers. Write some with `evals runs export --output FILE`.")
    return found


def _exported(record: Mapping[str, object]) -> RowResult:
    from google.protobuf.json_format import ParseDict, ParseError

    try:
        result = ParseDict(dict(record), RowResult(), ignore_unknown_fields=True)
    except (ParseError, TypeError) as error:
        raise ValueError(f"is not as `evals runs export` wrote it: {shorten(str(error), 200)}") from None
    result.ClearField("expected")
    return result


def _unescaped(value: object) -> object:
    """Take off the apostrophe that an exported table puts before text that looks like a formula."""
    is_escaped = isinstance(value, str) and value.startswith("'")
    if is_escaped and (
        str(value)[1:].lstrip().startswith(_ESCAPED_STARTS) or str(value)[1:2] in ("\t", "\r")
    ):
        return str(value)[1:]
    return value


def _answer(record: Mapping[str, object]) -> RowResult:
    folded = {fields.fold(name): value for name, value in record.items() if value is not None}

    def first(*names: str) -> object:
        return next((folded[name] for name in map(fields.fold, names) if name in folded), None)

    result = RowResult(row_id=fields.text(first("row_id", "id"), "id").strip())
    if question := first("input", *fields.OTHER_NAMES["input"]):
        result.input, messages = fields.question(question)
        for message in messages:
            result.messages.add(role=message.role, content=message.content)
    if not (result.input or result.row_id):
        raise ValueError("has neither an `input` nor an `id`, so its answer belongs to no question.")
    if not {fields.fold(name) for name in record} & {*map(fields.fold, _ANSWER_NAMES), "error", "toolcalls"}:
        raise ValueError("has no `output`. Give the app's answer that name.")
    result.error = fields.text(first("error") or "", "error").strip()
    result.tool_calls.extend(tool_call_messages(fields.tool_calls(first("tool_calls"), "tool_calls")))
    result.contexts.extend(fields.texts(first(*_PASSAGE_NAMES), "contexts"))
    result.answer = fields.text(first(*_ANSWER_NAMES), "output")
    # A blank cell may be an answer that nobody filled in, and a 0 for main would help the candidate.
    if not (result.answer.strip() or result.error or result.tool_calls):
        result.interrupted = "the recorded answer is blank"
    if (latency := first("latency_ms")) not in (None, ""):
        result.latency_ms = _milliseconds(latency)
    return result


def _milliseconds(value: object) -> float:
    try:
        number = float(str(value))
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        raise ValueError(f"`latency_ms` is {value!r:.40}. Write a number of milliseconds, or leave it blank.")
    return number
