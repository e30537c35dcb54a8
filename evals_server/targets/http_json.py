"""The `http-json` target and its presets: a request from a template, and an answer picked by JSONPath."""

from contextlib import suppress
from io import BytesIO
from itertools import pairwise
from typing import Any, NamedTuple

from evals_server.core.rows import Row, ToolCall
from evals_server.core.text import well_formed
from evals_server.http.endpoint import Reply
from evals_server.http.event_stream import EventStream, parse_json
from evals_server.http.failures import CallFailed, excerpt
from evals_server.models.completions import (
    Completion,
    as_object,
    as_objects,
    as_text,
    first_token_ms,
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
        self.issues_ids = bool(settings.session_path)
        self._answer_path = settings.answer_path
        self._answer = _finder(settings.answer_path)
        paths = (settings.contexts_path, settings.tool_calls_path, settings.usage_path, settings.session_path)
        self._contexts, self._tool_calls, self._usage, self._session = (
            _finder(path) if path else None for path in paths
        )

    def check_linked(self, session: Session) -> None:
        settings = self._settings
        if self.issues_ids and not session.issued:
            raise CallFailed(f"the last reply had no id at session_path {settings.session_path}")
        if not (session.cookies or settings.sends_history or "session" in settings.placeholders):
            raise CallFailed(
                "nothing links this turn to the last, since the app set no cookie. "
                'Add "{{session}}" to the target if the app keeps the history, or "{{messages}}" to send it.'
            )

    async def ask(self, row: Row, call: Call) -> Completion:
        body = self._template.fill(row, call.session_id) if self._template else None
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
        calls = self._read_calls(documents, stream) if self._tool_calls else ()
        reason = _finish_reason(documents)
        if stream:
            text, began_ms = self._streamed_text(stream)
        else:
            found = [as_text(match) for match in self._answer(documents[0]) if match is not None]
            text = "".join(found) if found else None
            began_ms = reply.chunks[0][1] if reply.chunks and isinstance(documents[0], str) else None
        if not text and not calls:
            if text is None and reason not in ("length", "content_filter"):
                shown = excerpt(as_text(documents[:5]) if stream else reply.body)
                raise CallFailed(f"the reply has nothing at answer_path {self._answer_path}: {shown}")
            if any(as_object(document).get("error") for document in documents):
                raise CallFailed(f"the reply is an error: {excerpt(reply.body)}")
        completion = Completion(text or "", reason, tool_calls=calls, first_token_ms=began_ms)
        if usages := find_items(self._usage, documents):
            completion.tokens = read_tokens(*map(_counts, usages))
        if self._contexts:
            passages = map(as_text, find_items(self._contexts, documents))
            # A stream may repeat its sources in each event.
            completion.contexts = tuple(dict.fromkeys(passages) if stream else passages)
        if self._session:
            completion.session = as_text(next(filter(None, find_items(self._session, documents)), ""))
        return completion

    def _read_calls(self, documents: list[object], stream: EventStream | None) -> tuple[ToolCall, ...]:
        called = find_items(self._tool_calls, documents)
        # An app that passes its model's stream on sends each call in numbered pieces.
        in_pieces = stream and all({"index", "function"} <= as_object(part).keys() for part in called)
        return join_tool_calls(map(as_object, called)) if in_pieces else tuple(map(read_tool_call, called))

    def _streamed_text(self, stream: EventStream) -> tuple[str | None, float | None]:
        """Return the text, or None if the path picks nothing, and the time at which it began."""
        if not (pieces := _plain_text(stream, self._answer_path == "$")):
            stream.check_json()
            pieces = [
                _Piece(found if isinstance(found, str) else as_text(found), place)
                for place, event in enumerate(stream.events)
                for found in self._answer(event)
                if found is not None
            ]
        if not pieces:
            return None, None
        pieces = _without_repeats([piece for piece in pieces if piece.text], stream)
        # Joined before it is mended: a stream can split a character between two events.
        text = well_formed("".join([piece.text for piece in pieces]))
        return text, first_token_ms([(piece.text, stream.arrivals[piece.place].ms) for piece in pieces])


def _counts(usage: object) -> object:
    """Return the token counts, which a message's metadata holds one level further in."""
    holder = as_object(usage)
    return holder.get("totalUsage") or holder.get("usage") or holder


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


def _without_repeats(pieces: list[_Piece], stream: EventStream) -> list[_Piece]:
    """Keep only what is new in each piece, if each holds the text so far or the last repeats it all."""
    if len(pieces) < 2 or pieces[-1].place == pieces[-2].place:
        return pieces
    *earlier, last = texts = [piece.text for piece in pieces]
    unlike = _kind(stream, pieces[-1].place) != _kind(stream, pieces[-2].place)
    if not unlike and len(last) < _SHORTEST_REPEAT:
        return pieces
    if "".join(earlier).strip() == last.strip():
        return pieces[:-1]
    # A model that says one thing over and over is stuck in a loop, which its users would see.
    if last != texts[0] and all(longer.startswith(shorter) for shorter, longer in pairwise(texts)):
        lengths = [0, *map(len, earlier)]
        return [_Piece(text[old:], place) for (text, place), old in zip(pieces, lengths, strict=True)]
    return pieces


def _kind(stream: EventStream, place: int) -> object:
    event = as_object(stream.events[place])
    return stream.arrivals[place].name, event.keys(), event.get("type"), event.get("event")


def _finish_reason(documents: list[object]) -> str:
    """Find why the model stopped, where apps and providers usually say it."""
    for document in documents[:-4:-1]:
        if not isinstance(document, dict) or _LEADS_TO_A_REASON.isdisjoint(document):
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
