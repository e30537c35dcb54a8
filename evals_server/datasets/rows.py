"""Converts a row between its forms: a record in a file, a `Row`, and the protobuf message."""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from typing import Any

from evals_api.v1 import rows_pb2 as pb
from evals_server.core import limits
from evals_server.core.errors import suggest
from evals_server.core.rows import Row, SimulatedUser, Source, ToolCall
from evals_server.core.wire import chat_messages, to_json, tool_call_messages
from evals_server.datasets import fields as values
from evals_server.datasets.fields import CONVERSATION, TAG, fields_of

_ABSENT = object()
_OF_A_TURN = (
    "input",
    "expected",
    "contexts",
    "guidelines",
    "expected_facts",
    "expected_tool_calls",
    "assert",
)
_OTHER_READERS: dict[str, Callable[[object, str], object]] = {
    "output": lambda value, field: None if value is None else values.text(value, field),
    "tool_calls": values.tool_calls,
    "guidelines": values.texts,
    "expected_facts": values.texts,
    "expected_tool_calls": values.tool_calls,
    "min_score": values.fraction,
    "output_contexts": lambda value, field: None if value in (None, "") else values.texts(value, field),
}


def parse_row(record: Mapping[str, object]) -> Row:
    """Validate a record, or raise ValueError. A row with no id gets its `content_id`."""
    return Row(**row_fields(record, (), "shared", False)[0])


def row_fields(
    record: Mapping[str, object], columns: tuple[tuple[str, str], ...], source: Source, personal: bool
) -> tuple[dict[str, Any], bool]:
    """Return the arguments of the record's `Row`, and whether the record gave its id."""
    tags: dict[str, str] = {}
    found: dict[str, Any] = {"tags": tags, "source": source}
    question, turns, user = _ABSENT, None, None
    for field, (name, value) in zip(fields_of(tuple(record), columns), record.items(), strict=True):
        if field == "input":
            question = value
        elif field == "expected" or field == "contexts":
            found[field] = values.texts(value, field)
        elif field == "id":
            found["id"] = _given_id(value)
        elif field == "tags":
            tags.update(values.tags(value))
        elif field in _OTHER_READERS:
            found[field] = _OTHER_READERS[field](value, field)
            if field == "expected_tool_calls":
                found["expects_no_tool_calls"] = values.is_empty_list(value)
        elif field == "assert":
            found["assertions"] = values.assertions(value, record.get("threshold"))
        elif field == "turns" and (records := values.turn_records(value)) is not None:
            turns = records
        elif field == "user" and (simulated := values.simulated_user(value)):
            user = simulated
        elif text := values.tag(value):
            tags[name if field in CONVERSATION else field[len(TAG) :]] = text
    if found.get("assertions") and "threshold" in record:
        tags.pop("threshold", None)
    if turns or user:
        if question not in (_ABSENT, None, ""):
            if turns:
                raise ValueError(
                    "the row has both 'input' and 'turns'. Make the input the first of the turns."
                )
            turns = [{"input": question}]
        _add_conversation(found, turns or [], user)
    elif question is _ABSENT:
        if "turns" in fields_of(tuple(record), columns):
            raise ValueError('\'turns\' must be a list of at least one message, as in ["Hi", "Thanks"].')
        raise values.no_question(tuple(record), columns)
    else:
        found["input"], found["messages"] = values.question(question)
    found["personal"] = personal or (bool(tags) and _from_production(tags))
    if not (given := bool(found.get("id"))):
        found["id"] = _content_id(found)
    if found.get("assertions"):
        from evals_server.scorers.assertions import check_row

        check_row(Row(**found))
    return found, given


def _add_conversation(
    found: dict[str, Any], records: list[Mapping[str, object]], user: SimulatedUser | None
) -> None:
    if found.get("output") is not None or found.get("tool_calls"):
        raise ValueError("a conversation is held with a live app, so it has no recorded 'output'. Remove it.")
    if user and len(records) > user.max_turns:
        raise ValueError("the row has more 'turns' than its user's 'max_turns'. Raise that limit.")
    turns = []
    for number, record in enumerate(records, 1):
        try:
            for name in record:
                if values.meaning_of(str(name)) not in _OF_A_TURN and name != "threshold":
                    raise ValueError(f"a turn has no field {name!r:.60}. {suggest(str(name), _OF_A_TURN)}")
            # The row's tags are lent to it, since its assertions may use them.
            turn = parse_row({**record, "tags": found["tags"]})
            if turn.messages:
                raise ValueError("a turn's 'input' is one message, not a list of them.")
        except ValueError as error:
            raise ValueError(f"turn {number}: {error}") from None
        turns.append(replace(turn, id="", tags={}, personal=False))
    found.update(input=user.goal if user else turns[-1].input, turns=tuple(turns), user=user)


def _given_id(value: object) -> str:
    name = values.text(value, "id").strip()
    if len(name) > limits.NAME_CHARS or not name.isprintable():
        raise ValueError(f"an 'id' takes up to {limits.NAME_CHARS} characters, all printable. Change it.")
    return name


def _from_production(tags: Mapping[str, str]) -> bool:
    return (
        "trace_id" in tags or tags.get("origin") == "production" or tags.get("source") == "negative_feedback"
    )


_CONTENT = ("input", "expected", "contexts", "tags", "messages", *_OTHER_READERS, "assertions")


def _content_id(fields: Mapping[str, Any]) -> str:
    """Hash a row's content. Stored results refer to these ids, so the recipe must not change."""
    content = [
        (name, sorted(value.items()) if name == "tags" else value)
        for name in _CONTENT
        if (value := fields.get(name)) is not None and value != () and value != {}
    ]
    if fields.get("turns") or fields.get("user"):
        content.append(("conversation", _conversation_to_json(fields["turns"], fields["user"])))
    return hashlib.sha256(ascii(content).encode()).hexdigest()[:12]


def content_id(row: Row) -> str:
    """Return an id that is equal for rows that differ only in their id and their source."""
    return _content_id({name: getattr(row, name) for name in (*_CONTENT, *CONVERSATION)})


def _call_to_json(call: ToolCall) -> dict[str, str]:
    return {"name": call.name, "arguments": call.arguments} if call.arguments else {"name": call.name}


def _conversation_to_json(turns: tuple[Row, ...], user: SimulatedUser | None) -> dict[str, object]:
    records = [{key: value for key, value in row_to_json(turn).items() if key != "id"} for turn in turns]
    return ({"turns": records} if turns else {}) | ({"user": asdict(user)} if user else {})


def row_to_json(row: Row) -> dict[str, object]:
    """Return the row as a line of a dataset, with only the fields that are set."""
    record: dict[str, object] = {"id": row.id, "input": row.input}
    if row.turns or row.user:
        record = {"id": row.id, **_conversation_to_json(row.turns, row.user)}
    if row.messages:
        record["input"] = [{"role": turn.role, "content": turn.content} for turn in row.messages]
    if row.expected:
        record["expected"] = row.expected[0] if len(row.expected) == 1 else list(row.expected)
    if row.contexts:
        record["contexts"] = list(row.contexts)
    if row.tags:
        record["tags"] = dict(sorted(row.tags.items()))
    if row.output is not None:
        record["output"] = row.output
    if row.tool_calls:
        record["tool_calls"] = [_call_to_json(call) for call in row.tool_calls]
    if row.guidelines:
        record["guidelines"] = list(row.guidelines)
    if row.expected_facts:
        record["expected_facts"] = list(row.expected_facts)
    if row.expected_tool_calls or row.expects_no_tool_calls:
        record["expected_tool_calls"] = [_call_to_json(call) for call in row.expected_tool_calls]
    if row.min_score is not None:
        record["min_score"] = row.min_score
    if row.output_contexts is not None:
        record["output_contexts"] = list(row.output_contexts)
    if row.assertions:
        record["assert"] = [json.loads(text) for text in row.assertions]
    return record


def row_from_message(message: pb.Row) -> Row:
    """Validate a message as a file's row is validated. Raises ValueError."""
    row = parse_row(_record_of(message))
    if message.messages and message.input and message.input != row.input:
        raise ValueError("'input' differs from the last of 'messages'. Give only one of the two.")
    return row


def _record_of(message: pb.Row) -> dict[str, object]:
    turns = [{"role": turn.role, "content": turn.content} for turn in message.messages]
    record: dict[str, object] = {
        "id": message.id,
        "input": turns or message.input,
        "tags": dict(message.tags),
        "output": message.output if message.HasField("output") else None,
        "min_score": message.min_score if message.HasField("min_score") else None,
    }
    for field in ("expected", "contexts", "guidelines", "expected_facts"):
        record[field] = texts = list(getattr(message, field))
        # Protobuf's own constructors turn one text into its letters. Choices such as A, B, C come in order.
        if (
            len(texts) > 2
            and all(len(text) == 1 and text.isascii() for text in texts)
            and texts != sorted(set(texts))
        ):
            raise ValueError(
                f"{field!r} is a list of the letters of {''.join(texts)!r:.60}. Put the text in a list."
            )
    for field in ("tool_calls", "expected_tool_calls"):
        record[field] = [{"name": call.name, "arguments": call.arguments} for call in getattr(message, field)]
    if not (message.expected_tool_calls or message.expects_no_tool_calls):
        del record["expected_tool_calls"]
    if message.HasField("output_contexts"):
        record["output_contexts"] = list(message.output_contexts.texts)
    record["assert"] = [to_json(assertion) for assertion in getattr(message, "assert")]
    if message.turns:
        record["turns"] = [
            {
                name: value
                for name, value in _record_of(turn).items()
                if value or name == "expected_tool_calls"
            }
            for turn in message.turns
        ]
    if message.HasField("user"):
        user = message.user
        record["user"] = {"goal": user.goal, "persona": user.persona, "max_turns": user.max_turns or None}
    return record


def row_to_message(row: Row) -> pb.Row:
    message = pb.Row(
        id=row.id,
        input="" if row.turns or row.user else row.input,
        turns=map(row_to_message, row.turns),
        user=pb.SimulatedUser(**asdict(row.user)) if row.user else None,
        messages=chat_messages(row),
        expected=row.expected,
        contexts=row.contexts,
        tags=row.tags,
        output=row.output,
        guidelines=row.guidelines,
        expected_facts=row.expected_facts,
        expected_tool_calls=tool_call_messages(row.expected_tool_calls),
        tool_calls=tool_call_messages(row.tool_calls),
        min_score=row.min_score,
        expects_no_tool_calls=row.expects_no_tool_calls,
        output_contexts=None if row.output_contexts is None else pb.Passages(texts=row.output_contexts),
    )
    for text in row.assertions:
        getattr(message, "assert").add().update(json.loads(text))
    return message
