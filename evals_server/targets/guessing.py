"""Guesses the settings of an `http-json` target from an OpenAPI document and from a sample reply."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from evals_server.http.endpoint import Reply
from evals_server.http.event_stream import DONE, EventStream, parse_json
from evals_server.http.failures import CallFailed
from evals_server.models.completions import as_object, as_objects, read_tokens
from evals_server.targets.http_json import json_lines

Json = dict[str, Any]
Path = tuple[str | int, ...]

QUESTION_NAMES = ("question", "message", "query", "input", "prompt", "text", "q", "content", "chatinput")
"""The usual names of the question in a request, the likeliest first."""

_ANSWER_NAMES = (
    *("answer", "response", "reply", "output", "outputtext", "completion", "generatedtext", "result"),
    *("content", "text", "token", "delta", "chunk", "message", "data"),
)
_PASSAGE_LISTS = re.compile(
    r"(source|retrieved)?(sources|contexts?|documents|docs|passages|chunks|citations|nodes)"
)
_PASSAGE_NAMES = ("text", "pagecontent", "content", "passage", "chunk", "snippet")
_SESSION = re.compile(r"(session|thread|conversation|chat)id")
_NOT_THE_ANSWER = re.compile(r"think|thought|reason|error|meta|debug|status|tool|usage")
_NOT_PROSE = re.compile(r".*id|type|role|event|model|object|name|url")
_ASKING_WORDS = frozenset(("ask", "chat", "answer", "invoke", "predict", "rag", "qa", "question", "respond"))
_VAGUE_WORDS = frozenset(("query", "generate", "complete", "agent"))
"""These also end routes that do other things, such as /invoices/generate and /db/query."""
_NEUTRAL_WORD = re.compile(r"api|v\d+|stream|get|ai|llm|bot|assistant|")
_CHANGING_WORD = re.compile(r"admin|add|clear|create|delete|new|remove|reset|save|update")
_DEPTH = 5
_MOST_KEYS = 50


def _folded(name: object) -> str:
    return re.sub(r"[\W_]", "", str(name)).lower()


def documented_requests(document: Json, own_path: str) -> Iterator[Json]:
    """Yield `path`, and `request` or `method`, for each operation that seems to take a question.

    Only the operation at `own_path` and those named like "ask" are considered, since others may change data.
    """
    paths = as_object(document.get("paths"))
    named = sorted((path for path in paths if _only_asks(path)), key=len)
    for path in [own_path] if own_path in paths else named:
        item = as_object(paths[path])
        method = next((method for method in ("post", "get") if method in item), "")
        operation = as_object(item.get(method))
        address = re.sub(
            r"\{([^{}]*)\}", lambda part: "\0" if _SESSION.fullmatch(_folded(part[1])) else "{", path
        )
        if "{" in address or not address.startswith("/"):
            continue
        content = as_object(_resolved(operation.get("requestBody"), document).get("content"))
        body = _example(as_object(content.get("application/json")).get("schema"), document, "", 0)
        parameters = [_resolved(each, document) for each in as_objects(operation.get("parameters"))]
        query = [
            f"{each['name']}={value}"
            for each in parameters
            if each.get("in") == "query" and re.fullmatch(r"[\w.-]+", str(each.get("name", "")))
            for value in [_example(each.get("schema"), document, each["name"], 0)]
            if value == "{{session}}" or (value == "{{input}}" and not _takes_question(body))
        ]
        found: Json = {
            "path": address.replace("\0", "{{session}}") + ("?" + "&".join(query) if query else "")
        }
        found |= {"method": "GET"} if method == "get" else {"request": body if isinstance(body, dict) else {}}
        if _takes_question(found):
            yield found


def _only_asks(path: str) -> bool:
    """Tell whether a route's name says that it answers a question, and nothing that it changes data."""
    *before, last = [
        {word for word in re.split(r"[_-]", step) if not _NEUTRAL_WORD.fullmatch(word)}
        for step in re.sub(r"/stream/?$|/$", "", path.lower()).split("/")
    ]
    others, known = set[str]().union(*before), _ASKING_WORDS | _VAGUE_WORDS
    if not last or not last <= known or any(map(_CHANGING_WORD.fullmatch, others)):
        return False
    return others <= known or not last.isdisjoint(_ASKING_WORDS)


def _takes_question(data: object) -> bool:
    return re.search(r"\{\{(input|messages|ui_messages)\}\}", json.dumps(data)) is not None


def _resolved(schema: object, document: Json) -> Json:
    """Follow references within the document, and take the first alternative that is not null."""
    found = as_object(schema)
    for _ in range(_DEPTH):
        options = as_objects(found.get("anyOf") or found.get("oneOf") or found.get("allOf"))
        if str(found.get("$ref")).startswith("#/"):
            steps, found = found["$ref"].split("/")[1:], document
            for step in steps:
                found = as_object(found.get(step))
        elif options:
            found = next((option for option in options if option.get("type") != "null"), {})
    return found


def _example(written: object, document: Json, name: str, depth: int) -> object:
    """Return a value that fits the schema, with placeholders wherever the names call for them."""
    schema, folded = _resolved(written, document), _folded(name)
    kind = schema.get("type")
    if properties := as_object(schema.get("properties")):
        return _example_object(properties, schema.get("required"), document, depth) if depth < _DEPTH else {}
    if kind == "array" and folded == "messages":
        has_parts = "parts" in as_object(_resolved(schema.get("items"), document).get("properties"))
        return "{{ui_messages}}" if has_parts else "{{messages}}"
    if kind == "array" and folded in ("history", "chathistory"):
        is_text = _resolved(schema.get("items"), document).get("type") in ("string", "array")
        return [] if is_text else "{{history}}"
    if kind in ("string", None) and _SESSION.fullmatch(folded):
        return "{{session}}"
    if kind in ("string", None) and folded.removeprefix("user") in QUESTION_NAMES:
        return "{{input}}"
    given = [
        schema.get("default"),
        schema.get("const"),
        *_listed(schema.get("enum") or schema.get("examples")),
    ]
    blank = {"integer": 1, "number": 1, "boolean": False, "array": [], "object": {}}.get(str(kind), "evals")
    return next((value for value in given if value is not None and "{{" not in str(value)), blank)


def _example_object(properties: Json, required: object, document: Json, depth: int) -> Json:
    needed = _listed(required)
    found: Json = {}
    # Of several fields that could hold the question, one that is required gets it. The others are left out.
    names = sorted(properties, key=lambda name: name not in needed)[: _MOST_KEYS >> depth]
    for name in names:
        value = _example(properties[name], document, name, depth + 1)
        is_second_question = _takes_question(value) and _takes_question(found)
        if name in needed or ("{{" in json.dumps(value) and not is_second_question):
            found[name] = value
    texts = [
        name for name, value in found.items() if value == "evals" and not _NOT_PROSE.fullmatch(_folded(name))
    ]
    if len(texts) == 1 and not depth and not _takes_question(found):
        found[texts[0]] = "{{input}}"
    return found


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def reply_settings(reply: Reply) -> Json:
    """Return `answer_path` and the other settings that read replies like this one. Raises CallFailed."""
    if reply.stream is not None:
        return _stream_settings(reply.stream)
    if reply.body.lstrip().startswith(b"<") or not reply.body.strip():
        raise CallFailed("the reply is a web page or empty")
    try:
        document = parse_json(reply.body)
    except CallFailed as failure:
        is_lines = reply.body.startswith(b"{")
        return _stream_settings(json_lines(reply, DONE, failure)) if is_lines else {"answer_path": "$"}
    if isinstance(document, str):
        return {"answer_path": "$"}
    texts = _answer_texts(document)
    if not texts or as_object(document).get("error"):
        raise CallFailed("the reply holds no answer")
    best = min(texts, key=lambda path: (_rank(path), -len(texts[path])))
    return {"answer_path": _written(best), **_extras([document])}


def _stream_settings(stream: EventStream) -> Json:
    events = [as_object(event) for event in stream.events]
    if any(event.get("type") == "text-delta" and "delta" in event for event in events):
        return {"type": "vercel-ai"}
    found: Json = {"answer_path": "$"}
    places = Counter((path, str(event.get("type", ""))) for event in events for path in _answer_texts(event))
    places = Counter(
        {place: times for place, times in places.items() if not _NOT_THE_ANSWER.search(place[1])}
    )
    if places and all(isinstance(event, dict | list) for event in stream.events):
        path, kind = min(places, key=lambda place: (_rank(place[0]) == len(_ANSWER_NAMES), -places[place]))
        picks = f"[?@.type == '{kind}']" if re.fullmatch(r"[\w.-]+", kind) else ""
        found["answer_path"] = f"${picks}{_written(path)[1:]}"
    if not stream.done:
        last, name = (events[-1], stream.arrivals[-1].name.decode(errors="replace")) if events else ({}, "")
        marks = [name, last.get("type"), last.get("event"), *(key for key in last if last[key] is True)]
        ends = (
            mark for mark in marks if re.fullmatch(r"\w*(done|end|finish|complete|stop)\w{0,2}", str(mark))
        )
        found["stream_end"] = next(ends, "")
    return found | _extras(events)


def _values(data: object, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Yield each value with its path. Only a list's first item is entered, or the last of `messages`."""
    yield path, data
    if isinstance(data, dict) and len(path) < _DEPTH:
        for key in list(data)[:_MOST_KEYS]:
            if re.fullmatch(r"[^\W\d][\w-]*", key, re.ASCII):
                yield from _values(data[key], (*path, key))
    elif isinstance(data, list) and data and len(path) < _DEPTH:
        place = -1 if path and _folded(path[-1]).endswith(("messages", "history")) else 0
        yield from _values(data[place], (*path, place))


def _answer_texts(document: object) -> dict[Path, str]:
    return {
        path: value
        for path, value in _values(document)
        if value and isinstance(value, str) and path and not _NOT_PROSE.fullmatch(_last_name(path))
        if not any(
            _NOT_THE_ANSWER.search(step) or _PASSAGE_LISTS.fullmatch(step) for step in map(_folded, path)
        )
    }


def _last_name(path: Path) -> str:
    return next((_folded(step) for step in reversed(path) if isinstance(step, str)), "")


def _rank(path: Path) -> int:
    name = _last_name(path)
    return _ANSWER_NAMES.index(name) if name in _ANSWER_NAMES else len(_ANSWER_NAMES)


def _extras(documents: Sequence[object]) -> Json:
    """Find the passages, the tool calls, the token counts and the session id."""
    found: Json = {}
    for path, value in (pair for document in documents for pair in _values(document)):
        name = _folded(path[-1]) if path else ""
        if isinstance(value, list) and _PASSAGE_LISTS.fullmatch(name):
            keys = {_folded(key): key for key in as_object(value[0] if value else None)}
            if value and isinstance(value[0], str):
                found.setdefault("contexts_path", f"{_written(path)}[*]")
            elif key := next((keys[known] for known in _PASSAGE_NAMES if known in keys), None):
                found.setdefault("contexts_path", f"{_written(path)}[*].{key}")
        elif isinstance(value, list) and name == "toolcalls":
            found.setdefault("tool_calls_path", _written(path))
        elif isinstance(value, str) and value and _SESSION.fullmatch(name):
            found.setdefault("session_path", _written(path))
        elif path != ("usage",) and read_tokens(value):
            found.setdefault("usage_path", _written(path))
    return found


def _written(path: Path) -> str:
    return "$" + "".join(f".{step}" if isinstance(step, str) else f"[{step}]" for step in path)
