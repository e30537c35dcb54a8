"""Decides which field of a row each name in a record means, and reads that field's value.

Errors never quote a value, since it may be personal.
"""

import json
import re
from collections.abc import Mapping
from functools import lru_cache

from evals_server.core import limits
from evals_server.core.errors import suggest
from evals_server.core.rows import Message, SimulatedUser, ToolCall
from evals_server.core.text import well_formed
from evals_server.datasets.json_records import TOO_DEEP, WrittenNumber
from evals_server.datasets.tables import BracketedCell

TAG = "tags."

OTHER_NAMES: dict[str, tuple[str, ...]] = {
    "id": (),
    "input": ("question", "query", "prompt", "user_input", "messages"),
    "expected": (
        *("expected_output", "expected_answer", "expected_response", "reference", "reference_answer"),
        *("ground_truth", "ground_truths", "golden_answer", "gold_answer", "correct_answer", "ideal"),
    ),
    "contexts": ("context", "reference_contexts", "retrieved_contexts", "retrieval_context"),
    "tags": ("metadata",),
    "output": ("actual_output",),
    "output_contexts": (),
    "tool_calls": (),
    "guidelines": (),
    "expected_facts": (),
    "expected_tool_calls": (),
    "min_score": ("expected_min_score",),
    "assert": ("asserts", "assertion", "assertions"),
}
CONVERSATION = ("turns", "user")
"""These are fields only when their values have the right shape, since both are also common names of tags."""
_AMBIGUOUS = frozenset({"answer", "answers", "response", "completion", "target"})

_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "ai", "model"), "assistant"),
    **dict.fromkeys(("tool", "function"), "tool"),
}
_LIST = re.compile(r"""\[\s*(["'{].*|np\.str_\(.*)?\]""", re.DOTALL)
_MAPPING = re.compile(r"""\{\s*(["'].*)?\}""", re.DOTALL)
_TURNS = re.compile(r"""\[\s*\{\s*["'](role|content|type["']:\s*["'](human|system|ai))["'].*\]""", re.DOTALL)
_CALLS = re.compile(f"{_LIST.pattern}|{_MAPPING.pattern}", re.DOTALL)


class Ambiguous(ValueError):
    """A record cannot be read until `dataset.columns` says which value is which field."""


def fold(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.lower())


_MEANINGS = {fold(name): (field, name) for field, others in OTHER_NAMES.items() for name in (field, *others)}


def meaning_of(name: str) -> str:
    """Return the field that a name is known to stand for, or ""."""
    return _MEANINGS.get(fold(name), ("",))[0]


def check_columns(columns: Mapping[str, str]) -> None:
    """Check `dataset.columns`, which maps a field, or `tags.NAME`, to the file's name for it."""
    if len({name.lower() for name in columns.values()}) < len(columns):
        raise ValueError("two fields are mapped to the same column. Keep one.")
    for field in columns:
        if field not in (*OTHER_NAMES, *CONVERSATION) and not field.startswith(TAG):
            raise ValueError(
                f"{field!r} is not a field of a row. Write the field first, then its name in the file, "
                f"as in `expected: answer`. {suggest(field, OTHER_NAMES)}"
            )


@lru_cache(maxsize=256)
def fields_of(names: tuple[str, ...], columns: tuple[tuple[str, str], ...] = ()) -> tuple[str, ...]:
    """Return the field, or `tags.NAME`, for each name. It is cached, since a file's rows share names."""
    if len(names) > limits.ROW_FIELDS:
        raise ValueError(f"the row has more than the limit of {limits.ROW_FIELDS} fields. Remove some.")
    mapped = {column.lower(): field for field, column in columns}
    chosen = set(mapped.values())
    found: dict[str, str] = {}
    fields = tuple(mapped.get(name.lower()) or _field_of(name, chosen) for name in names)
    for name, field in zip(names, fields, strict=True):
        if field in found and field != "tags":
            raise Ambiguous(
                f"{found[field]!r:.60} and {name!r:.60} both mean {field!r:.60}. "
                "Keep one, or choose with `dataset.columns`."
            )
        found[field] = name
    if found.keys().isdisjoint(("input", *CONVERSATION)):
        raise no_question(names, columns)
    if "expected" not in found:
        _refuse_lost_expected(names, fields, mapped)
    return fields


def no_question(names: tuple[str, ...], columns: tuple[tuple[str, str], ...]) -> Ambiguous:
    wanted = dict(columns).get("input", "input")
    return Ambiguous(
        f"there is no {wanted!r} among the names {', '.join(f'{name!r:.30}' for name in names[:10])}. "
        "Name the question so, or map it with `dataset.columns: {input: NAME}`. "
        "A table needs a header, with no title above it."
    )


def _field_of(name: str, chosen: set[str]) -> str:
    if name.lower() in CONVERSATION and name.lower() not in chosen:
        return name.lower()
    if name.startswith(TAG):
        return well_formed(name)
    folded = fold(name)
    if folded in _MEANINGS:
        if (field := _MEANINGS[folded][0]) not in chosen:
            return field
    elif folded in _AMBIGUOUS and "expected" not in chosen:
        raise Ambiguous(
            f"{name!r:.60} may be the right answer or a recorded one. Rename it to 'expected' or 'output', "
            f"or say which with `dataset.columns`: {{expected: {folded}}} or {{output: {folded}}}."
        )
    elif (nearest := _near_miss(folded)) and meaning_of(nearest) not in chosen:
        raise Ambiguous(
            f"unknown field {name!r:.60}. Did you mean {nearest!r}? "
            f"To keep it as a tag, name it {TAG + name!r:.66}."
        )
    return TAG + well_formed(name)


def _near_miss(folded: str) -> str:
    """Return the known name that is a letter or two away. Longer names, such as question_id, are tags."""
    candidates = [known for known in _MEANINGS if len(known) > 3 and abs(len(known) - len(folded)) <= 1]
    if not candidates or folded in ("asset", "assets"):
        return ""
    from difflib import get_close_matches

    nearest = get_close_matches(folded, candidates, n=1, cutoff=0.8)
    return _MEANINGS[nearest[0]][1] if nearest else ""


def _refuse_lost_expected(names: tuple[str, ...], fields: tuple[str, ...], mapped: Mapping[str, str]) -> None:
    """Refuse a name such as `expected_result`, which as a tag would leave every row unscored."""
    for name, field in zip(names, fields, strict=True):
        if field.startswith(TAG) and fold(name).startswith("expected") and name.lower() not in mapped:
            for column in (column for column in mapped if mapped[column] == "expected"):
                raise Ambiguous(
                    f"`columns` takes 'expected' from {column!r:.60}, but the row has {name!r:.60} instead. "
                    "Correct the name in `columns`."
                )
            raise Ambiguous(
                f"unknown field {name!r:.60}. Did you mean 'expected'? Rename it, or map it with "
                f"`dataset.columns`. To keep it as a tag, name it {TAG + name!r:.66}."
            )


def text(value: object, field: str) -> str:
    """Read a scalar as it was written. Null is empty."""
    if isinstance(value, str):
        return well_formed(str(value))
    if value is None:
        return ""
    if isinstance(value, WrittenNumber):
        return value.text
    if isinstance(value, bool | int | float):
        return json.dumps(value)
    raise Ambiguous(f"{field!r} must be text, not {'a list' if isinstance(value, list) else 'a mapping'}.")


def texts(value: object, field: str) -> tuple[str, ...]:
    """Read one text or a list of them, leaving out the blank ones."""
    if type(value) is str:
        return (well_formed(value),) if value.strip() else ()
    value = _parse_cell(value, field, _LIST)
    items = value if isinstance(value, list | tuple) else [value]
    return tuple([found for item in items if (found := text(item, field)).strip()])


def question(value: object) -> tuple[str, tuple[Message, ...]]:
    """Read the question, and also the conversation if it has more than one message."""
    value = _parse_cell(value, "input", _TURNS)
    turns: tuple[Message, ...] = ()
    if not isinstance(value, list | tuple):
        asked = text(value, "input")
    else:
        conversation = tuple(message(turn) for turn in value)
        if not conversation or conversation[-1].role != "user":
            raise Ambiguous("a conversation must end with a message from 'user', for the app to answer.")
        asked, turns = conversation[-1].content, conversation if len(conversation) > 1 else ()
    if not asked.strip():
        raise ValueError("'input' is blank. Write the question, or remove the row.")
    return asked, turns


def turn_records(value: object) -> list[Mapping[str, object]] | None:
    """Read `turns` as one record for each turn, or return None if it is not a list."""
    value = _parse_cell(value, "turns", _LIST)
    if not isinstance(value, list | tuple):
        return None
    if len(value) > limits.TURNS:
        raise ValueError(f"'turns' has more than the limit of {limits.TURNS} turns. Split the conversation.")
    records: list[Mapping[str, object]] = []
    for turn in value:
        if isinstance(turn, Mapping) and "role" in turn:
            if (said := message(turn)).role != "user":
                raise ValueError(
                    "'turns' holds only the user's messages, since the app writes the replies. "
                    "To hand the app a history that is already written, give the messages as 'input'."
                )
            turn = {"input": said.content} | {key: turn[key] for key in turn.keys() - {"role", "content"}}
        records.append(turn if isinstance(turn, Mapping) else {"input": turn})
    return records


def simulated_user(value: object) -> SimulatedUser | None:
    """Read `user`, or return None if it does not describe a user to simulate."""
    if isinstance(value, str) and "goal" not in value:
        return None
    value = _parse_cell(value, "user", _MAPPING)
    keys = ("goal", "persona", "max_turns")
    if not isinstance(value, Mapping) or value.keys().isdisjoint(keys):
        return None
    for key in value.keys() - keys:
        raise ValueError(f"'user' has the unknown key {key!r:.60}. {suggest(str(key), keys)}")
    if not (goal := text(value.get("goal"), "goal").strip()):
        raise ValueError("'user' needs a 'goal', which says what that user wants from the conversation.")
    user = SimulatedUser(goal, text(value.get("persona"), "persona").strip())
    most = text(value.get("max_turns"), "max_turns").removesuffix(".0") or str(user.max_turns)
    if not (most.isdecimal() and 1 <= float(most) <= limits.TURNS):
        raise ValueError(f"'max_turns' must be a whole number from 1 to {limits.TURNS}.")
    return SimulatedUser(user.goal, user.persona, int(most))


def message(turn: object) -> Message:
    """Read a chat message in OpenAI's, Anthropic's, LangChain's or Ragas's form.

    Earlier tool calls and their results are written out as text, which every kind of target can be sent.
    """
    if isinstance(turn, Mapping) and isinstance(turn.get("data"), Mapping):
        turn = {"type": turn.get("type"), **turn["data"]}
    if not isinstance(turn, Mapping) or not ("content" in turn or turn.get("tool_calls")):
        raise Ambiguous('a list in \'input\' must hold messages, such as {"role": "user", "content": "Hi"}.')
    role = _ROLES.get(text(turn.get("role") or turn.get("type"), "role").lower())
    if role is None:
        raise ValueError("a message's 'role' must be system, user, assistant or tool.")
    content, calls = turn.get("content"), turn.get("tool_calls") or []
    parts = [_part(part) for part in content] if isinstance(content, list) else [text(content, "content")]
    if role == "tool":
        return Message("user", "Tool result: " + "\n".join(parts))
    if calls:
        parts = [*filter(None, parts), *map(_called, calls if isinstance(calls, list) else [calls])]
    return Message(role, "\n".join(parts))


def _part(part: object) -> str:
    if isinstance(part, Mapping):
        if "text" in part:
            return text(part["text"], "content")
        kind = str(part.get("type")).replace("-", "_")
        if kind in ("tool_use", "tool_call"):
            return _called(part)
        if kind == "tool_result":
            result = _first_of(part, "content", "result", "output")
            items = result if isinstance(result, list) else [result]
            shown = (item["text"] if isinstance(item, Mapping) and "text" in item else item for item in items)
            return "Tool result: " + "\n".join(map(tag, shown))
    raise ValueError("a message can hold only text, tool calls and their results. Remove its other parts.")


def _called(call: object) -> str:
    if isinstance(call, Mapping) and isinstance(call.get("function"), Mapping):
        call = call["function"]
    if not isinstance(call, Mapping) or not (name := tag(_first_of(call, "name", "toolName"))):
        raise ValueError("a tool call in a message needs a name.")
    return f"Tool call: {name}({tag(_first_of(call, 'arguments', 'args', 'input'))})"


def _first_of(data: Mapping[str, object], *keys: str) -> object:
    return next((data[key] for key in keys if key in data), None)


def tags(value: object) -> dict[str, str]:
    """Read tags from a mapping, or from a list of labels that each become `label: true`."""
    value = _parse_cell(value, "tags", _CALLS)
    if isinstance(value, Mapping):
        return {text(name, "tags"): found for name, item in value.items() if (found := tag(item))}
    if isinstance(value, list) and any(isinstance(item, dict | list) for item in value):
        return {"metadata": tag(value)}
    if isinstance(value, list):
        return dict.fromkeys(texts(value, "tags"), "true")
    return {"tags": found} if (found := tag(value)) else {}


def tag(value: object) -> str:
    return json_text(value) if isinstance(value, dict | list) else text(value, "tags").strip()


def tool_calls(value: object, field: str) -> tuple[ToolCall, ...]:
    value = _parse_cell(value, field, _CALLS)
    if value is None or value == "":
        return ()
    return tuple(_tool_call(call, field) for call in (value if isinstance(value, list) else [value]))


def _tool_call(call: object, field: str) -> ToolCall:
    if isinstance(call, Mapping) and isinstance(call.get("function"), Mapping):
        call = call["function"]
    if isinstance(call, str):
        call = {"name": call}
    if not isinstance(call, Mapping) or not (name := text(call.get("name"), "name").strip()):
        raise ValueError(f'each of {field!r} needs a name, as in {{"name": "search", "arguments": {{}}}}.')
    key = "parameters" if "parameters" in call and "arguments" not in call else "arguments"
    if unknown := call.keys() - {"name", key, "id", "type"}:
        raise ValueError(
            f"a call in {field!r} takes 'name' and 'arguments', not {min(map(str, unknown))!r:.60}."
        )
    arguments = call.get(key)
    if isinstance(arguments, str) and arguments.strip():
        try:
            arguments = json.loads(arguments)
        except (ValueError, RecursionError):
            # An app may really have sent broken arguments; nobody expects them.
            if field == "tool_calls":
                return ToolCall(name, well_formed(str(arguments)))
            raise ValueError(f"the 'arguments' in {field!r} are not JSON. Write a mapping.") from None
    elif arguments is None or isinstance(arguments, str):
        return ToolCall(name)
    return ToolCall(name, json_text(arguments))


def assertions(value: object, threshold: object = None) -> tuple[str, ...]:
    """Read a row's `assert`. With a `threshold`, their weighted score must reach it."""
    if not value:
        return ()
    from evals_server.scorers.assertions import read_assertions

    return read_assertions(_parse_cell(value, "assert", _CALLS), threshold=threshold)


def is_empty_list(value: object) -> bool:
    return value in ([], (), "[]")


def fraction(value: object, field: str) -> float | None:
    if not (written := text(value, field).strip()):
        return None
    try:
        # Between 0 and 1, a comma can only be the decimal mark.
        number = float(written[:-1]) / 100 if written.endswith("%") else float(written.replace(",", "."))
    except ValueError:
        number = -1
    if not 0 <= number <= 1:
        raise ValueError(f"{field!r} must be a number from 0 to 1.")
    return number


def json_text(value: object) -> str:
    level = [value]
    for _ in range(limits.NESTING + 1):
        containers = (
            item.values() if isinstance(item, dict) else item
            for item in level
            if isinstance(item, dict | list)
        )
        if not (level := [child for container in containers for child in container]):
            try:
                return well_formed(json.dumps(value, sort_keys=True, ensure_ascii=False, allow_nan=False))
            except (TypeError, ValueError):
                raise ValueError("a value cannot be written as JSON. Put it in quotes.") from None
    raise ValueError(TOO_DEEP)


def _parse_cell(value: object, field: str, shape: re.Pattern[str]) -> object:
    """Parse the list or mapping in a table's cell, written in JSON or as pandas writes it."""
    if not isinstance(value, BracketedCell) or not shape.fullmatch(value):
        return value
    try:
        return value.parse()
    except ValueError as error:
        raise ValueError(f"{field!r} {error}") from None
