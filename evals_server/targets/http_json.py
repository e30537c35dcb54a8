"""The `http-json` target and its presets: a request from a template, and an answer picked by JSONPath."""

from contextlib import suppress
from io import BytesIO
from itertools import pairwise
from typing import Any, NamedTuple

from evals_server.core.rows import Row
from evals_server.core.text import well_formed
from evals_server.http.endpoint import Reply
from evals_server.http.event_stream import EventStream, parse_json
from evals_server.http.failures import CallFailed, excerpt
from evals_server.models.completions import (
    Completion,
    as_object,
    as_objects,
    as_text,
    read_finish_reason,
    read_tokens,
    read_tool_call,
)
from evals_server.models.openai import join_tool_calls
from evals_server.targets.base import Session
from evals_server.targets.json_paths import Finder, compile_path, find_items
from evals_server.targets.live import Call, Dialect
from evals_server.targets.settings import HttpJsonSettings

_REASON_KEYS = ("finish_reason", "finishReason", "stop_reason", "stopReason", "done_reason")
_LEADS_TO_A_REASON = frozenset((*_REASON_KEYS, "choices", "candidates"))
_SHORTEST_REPEAT = 4
"""Shorter texts are also what two ordinary tokens look like, as in "20" and "20"."""


class _Piece(NamedTuple):
    """A part of a streamed answer, with the place of the event that held it."""

    text: str
    place: int


class HttpJson(Dialect):
    def __init__(self, settings: HttpJsonSettings) -> None:
        self.stream_end = settings.stream_end
        self._settings = settings
        self._template = settings.templates.get("request")
        self._names_session = "session" in settings.placeholders
        self._answer_path = settings.answer_path
        self._answer = _finder(settings.answer_path)
        paths = (settings.contexts_path, settings.tool_calls_path, settings.usage_path, settings.session_path)
        self._contexts, self._tool_calls, self._usage, self._session = (
            _finder(path) if path else None for path in paths
        )

    def session_id(self, session: Session) -> str:
        settings = self._settings
        if self._session:
            if session.turns and not session.issued:
                raise CallFailed(f"the last reply had no id at session_path {settings.session_path}")
            return session.issued
        if session.turns and not (session.cookies or settings.sends_history or self._names_session):
            raise CallFailed(
                "nothing links this turn to the last, since the app set no cookie. "
                'Add "{{session}}" to the target if the app keeps the history, or "{{messages}}" to send it.'
            )
        return session.id if self._names_session else ""

    async def ask(self, row: Row, call: Call) -> Completion:
        body = self._template.fill(row, self.session_id(call.session)) if self._template else None
        return await call.send(body, self.read, method=self._settings.method)

    def read(self, reply: Reply) -> Completion:
        stream = reply.stream
        if stream is None and self._answer_path == "$":
            return self._completion([_whole(reply.body)], reply)
        if stream is None:
            try:
                document = parse_json(reply.body)
            except CallFailed as failure:
                stream = json_lines(reply, self.stream_end, failure)
            else:
                return self._completion([document], reply)
        end, events = self.stream_end, stream.events
        if end and not stream.done and not any(_is_end(event, end) for event in events):
            last = f" Its last event: {excerpt(stream.arrivals[-1].data)}" if events else ""
            raise CallFailed(
                f"the stream was cut off before {end}. If this app ends its streams in another way, "
                f'set stream_end to its last event\'s name or type, or to "" for none.{last}'
            )
        return self._completion(events, reply, stream)

    def _completion(
        self, documents: list[object], reply: Reply, stream: EventStream | None = None
    ) -> Completion:
        """`documents` holds the reply's one JSON value, or the events of its `stream`."""
        pieces = _plain_text(stream, self._answer_path == "$") if stream else []
        if not pieces:
            if stream:
                stream.check_json()
            pieces = [
                _Piece(found if isinstance(found, str) else as_text(found), place)
                for place, document in enumerate(documents)
                for found in self._answer(document)
                if found is not None
            ]
        called = list(find_items(self._tool_calls, documents))
        # An app that passes its model's stream on sends each call in numbered pieces.
        in_pieces = stream and all({"index", "function"} <= as_object(part).keys() for part in called)
        calls = join_tool_calls(map(as_object, called)) if in_pieces else tuple(map(read_tool_call, called))
        reason = _finish_reason(documents[-3:])
        if not pieces and not calls and reason not in ("length", "content_filter"):
            shown = excerpt(as_text(documents[:5]) if stream else reply.body)
            raise CallFailed(f"the reply has nothing at answer_path {self._answer_path}: {shown}")
        pieces = [piece for piece in pieces if piece.text]
        if not pieces and not calls and any(as_object(document).get("error") for document in documents):
            raise CallFailed(f"the reply is an error: {excerpt(reply.body)}")
        contexts = [as_text(passage) for passage in find_items(self._contexts, documents)]
        usages = find_items(self._usage, documents)
        issued = next(filter(None, find_items(self._session, documents)), "") if self._session else ""
        if stream:
            first_token_ms = stream.arrivals[pieces[0].place].ms if pieces else None
        else:
            first_token_ms = reply.chunks[0][1] if reply.chunks and isinstance(documents[0], str) else None
        return Completion(
            # Joined before it is mended: a stream can split a character between two events.
            well_formed(_join(pieces, stream)),
            reason,
            read_tokens(*map(_counts, usages)) if usages else None,
            calls,
            # A stream may repeat its sources in each event.
            tuple(dict.fromkeys(contexts) if stream else contexts),
            first_token_ms,
            issued and as_text(issued),
        )


def _counts(usage: object) -> object:
    """Return the token counts, which a message's metadata holds one level further in."""
    return as_object(usage).get("totalUsage") or as_object(usage).get("usage") or usage


def _finder(path: str) -> Finder:
    """Compile a path. One that starts with a filter may also pick the event itself, not only its members."""
    find = compile_path(path)
    if path.startswith("$[?"):
        return lambda document: find([document]) or find(document)
    return find


def _plain_text(stream: EventStream, takes_whole_events: bool) -> list[_Piece]:
    """Return the pieces of a stream whose events are text rather than JSON objects, or else nothing."""
    events, arrivals = stream.events, stream.arrivals
    plain = [place for place, event in enumerate(events) if not (event and isinstance(event, dict))]
    if not plain or (len(plain) < len(events) and not takes_whole_events):
        return []
    # A token may happen to be JSON, as "[1]" is, so a list is taken as text unless all events are lists.
    if all(event and isinstance(event, list) and isinstance(event[0], dict) for event in events):
        return []
    # Events of other names, such as `metadata` or `sources`, are not part of the text.
    name = arrivals[next((place for place in plain if not isinstance(events[place], list)), plain[0])].name
    places = [place for place, arrival in enumerate(arrivals) if arrival.name == name]
    if all(isinstance(events[place], str) for place in places):
        return [_Piece(str(events[place]), place) for place in places]
    return [_Piece(_decoded(arrivals[place].data), place) for place in places]


def _join(pieces: list[_Piece], stream: EventStream | None) -> str:
    """Join the pieces, unless the last one already holds the whole text."""
    texts = [piece.text for piece in pieces]
    if stream is None or len(pieces) < 2 or pieces[-1].place == pieces[-2].place:
        return "".join(texts)
    *earlier, last = texts
    unlike = _kind(stream, pieces[-1].place) != _kind(stream, pieces[-2].place)
    if unlike or len(last) >= _SHORTEST_REPEAT:
        grows = all(longer.startswith(shorter) for shorter, longer in pairwise(texts))
        if grows or "".join(earlier).strip() == last.strip():
            return last
    return "".join(texts)


def _kind(stream: EventStream, place: int) -> object:
    event = as_object(stream.events[place])
    return stream.arrivals[place].name, event.keys(), event.get("type"), event.get("event")


def _finish_reason(documents: list[object]) -> str:
    """Find why the model stopped, where apps and providers usually say it."""
    for document in map(as_object, reversed(documents)):
        if _LEADS_TO_A_REASON.isdisjoint(document):
            continue
        for holder in (document, *as_objects(document.get("choices") or document.get("candidates"))[:1]):
            for key in _REASON_KEYS:
                if holder.get(key):
                    return read_finish_reason(holder[key])
    return ""


def _whole(body: bytes) -> object:
    """Return the whole reply, as JSON data or else as text. A bare number stays as it was written."""
    with suppress(CallFailed):
        if isinstance(value := parse_json(body), str | dict | list):
            return value
    return _decoded(body)


def _decoded(data: bytes) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise CallFailed(f"the reply is not UTF-8 text: {excerpt(data)}") from None


def json_lines(reply: Reply, end: str, not_json: CallFailed) -> EventStream:
    """Read a stream of one JSON object to a line, whatever its Content-Type."""
    body = reply.body
    if not body.strip():
        raise not_json
    if not body.lstrip().startswith((b"{", b"[", b"<", b"data:")):
        raise CallFailed(f"{not_json} (if that text is the answer, set answer_path to $)")
    first, _, rest = body.strip().partition(b"\n")
    if not (rest and first.startswith(b"{") and first.rstrip().endswith(b"}")):
        raise not_json
    stream, chunks = EventStream(end), iter(reply.chunks)
    read, received, stream.ms = 0, 0, reply.latency_ms
    for line in BytesIO(body):
        read += len(line)
        while received < read:
            received, stream.ms = next(chunks, (len(body), stream.ms))
        stream.feed(b"data:" + line + b"\n")
    stream.close()
    return stream


def _is_end(event: Any, end: str) -> bool:
    """Recognise a last event such as {"type": "done"}, {"event": "done"} or Ollama's {"done": true}."""
    if not isinstance(event, dict):
        return False
    return end in (event.get("type"), event.get("event")) or event.get(end) is True
