"""The `http-json` target: fills a row into a JSON request, and picks the answer out of the reply."""

from contextlib import suppress
from io import BytesIO
from typing import Any

from evals_server.core.rows import Row
from evals_server.core.text import well_formed
from evals_server.http.endpoint import Reply
from evals_server.http.event_stream import EventStream, parse_json
from evals_server.http.failures import CallFailed, excerpt
from evals_server.models.openai_chat import as_text, read_tokens, read_tool_call
from evals_server.targets.json_paths import Finder, compile_path
from evals_server.targets.live import Content
from evals_server.targets.settings import HttpJsonSettings


class HttpJson:
    def __init__(self, settings: HttpJsonSettings) -> None:
        self.stream_end = settings.stream_end
        self._template = settings.body_template()
        self._answer_path = settings.answer_path
        self._answer = compile_path(settings.answer_path)
        self._contexts, self._tool_calls, self._usage = (
            compile_path(path) if path else None
            for path in (settings.contexts_path, settings.tool_calls_path, settings.usage_path)
        )

    def request(self, row: Row) -> object:
        return self._template.fill(row)

    def read(self, reply: Reply) -> Content:
        documents, streamed = self._documents(reply)
        pieces = [found for document in documents for found in self._answer(document) if found is not None]
        calls = tuple(map(read_tool_call, _items(self._tool_calls, documents)))
        if not pieces and not calls:
            shown = excerpt(as_text(documents[:5]) if streamed else reply.body)
            raise CallFailed(f"the reply has nothing at answer_path {self._answer_path}: {shown}")
        if not "".join(map(str, pieces)) and not calls and _reports_error(documents):
            raise CallFailed(f"the reply is an error: {excerpt(reply.body)}")
        # Joined before it is mended: a stream can split a character between two events.
        text = well_formed("".join([piece if isinstance(piece, str) else as_text(piece) for piece in pieces]))
        contexts = [as_text(passage) for passage in _items(self._contexts, documents)]
        usage = _items(self._usage, documents)
        return Content(
            text,
            # A stream may repeat its sources in each event.
            tuple(dict.fromkeys(contexts) if streamed else contexts),
            calls,
            read_tokens(usage[-1]) if usage else None,
        )

    def _documents(self, reply: Reply) -> tuple[list[object], bool]:
        """Return the reply's JSON values, and whether they are the events of a stream."""
        stream = reply.stream
        if stream is None:
            if self._answer_path == "$":
                return [_whole(reply.body)], False
            try:
                return [parse_json(reply.body)], False
            except CallFailed as failure:
                stream = _json_lines(reply.body, self.stream_end, failure)
        end, events = self.stream_end, stream.events
        if end and not stream.done and not any(_is_end(event, end) for event in events):
            last = f" Its last event: {excerpt(as_text(events[-1]))}" if events else ""
            raise CallFailed(
                f"the stream was cut off before {end}. If this app ends its streams in another way, "
                f'set stream_end to its last event\'s name or type, or to "" for none.{last}'
            )
        return events, True


def _whole(body: bytes) -> object:
    """Return the whole reply, as JSON data or else as text. A bare number stays as it was written."""
    with suppress(CallFailed):
        if isinstance(value := parse_json(body), str | dict | list):
            return value
    try:
        return body.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise CallFailed(f"the reply is not UTF-8 text: {excerpt(body)}") from None


def _json_lines(body: bytes, end: str, not_json: CallFailed) -> EventStream:
    """Read a stream of one JSON object to a line, whatever its Content-Type."""
    if not body.strip():
        raise not_json
    if not body.lstrip().startswith((b"{", b"[", b"<", b"data:")):
        raise CallFailed(f"{not_json} (if that text is the answer, set answer_path to $)")
    first, _, rest = body.strip().partition(b"\n")
    if not (rest and first.startswith(b"{") and first.rstrip().endswith(b"}")):
        raise not_json
    stream = EventStream(end)
    for line in BytesIO(body):
        stream.feed(b"data:" + line + b"\n")
    stream.close()
    return stream


def _is_end(event: object, end: str) -> bool:
    """Recognise a last event such as {"type": "done"}, {"event": "done"} or Ollama's {"done": true}."""
    if not isinstance(event, dict):
        return False
    return end in (event.get("type"), event.get("event")) or event.get(end) is True


def _reports_error(documents: list[object]) -> bool:
    return any(isinstance(document, dict) and document.get("error") for document in documents)


def _items(find: Finder | None, documents: list[object]) -> list[Any]:
    """Return all matches as one flat list, whether the path names a list or its items."""
    if find is None:
        return []
    matches = [match for document in documents for match in find(document)]
    items = [item for match in matches for item in (match if isinstance(match, list) else (match,))]
    return [item for item in items if item is not None]
