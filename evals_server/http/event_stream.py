"""Reads a reply that comes as server-sent events, each holding JSON."""

import json
from codecs import BOM_UTF8

from evals_server.core import limits
from evals_server.http.failures import CallFailed, excerpt, raise_if_throttled

DONE = "[DONE]"
_HEARTBEATS = (b"ping", b"heartbeat", b"keepalive", b"keep-alive")


def parse_json(data: bytes) -> object:
    try:
        return json.loads(data)
    except (ValueError, RecursionError):
        raise CallFailed(f"the reply is not JSON: {excerpt(data)}") from None


class EventStream:
    """`end` is the data, or the name, of the event that marks a whole reply."""

    def __init__(self, end: str = DONE) -> None:
        self.events: list[object] = []
        self.done = False
        self._ends = {DONE.encode(), end.encode()} - {b""}
        self._unfinished: list[bytes] = []
        self._after_return = False
        self._lines = 0
        self._name = b""
        self._data: list[bytes] = []

    def feed(self, chunk: bytes) -> None:
        """Raises CallFailed on an error event or an unreadable one."""
        # A chunk can end between the two bytes of a CRLF.
        text = chunk.removeprefix(b"\n") if self._after_return else chunk
        self._after_return = chunk.endswith(b"\r")
        for piece in text.splitlines(keepends=True):
            if self.done:
                return
            self._unfinished.append(piece)
            if piece.endswith((b"\n", b"\r")):
                self._end_line()

    def close(self) -> None:
        """Takes the last event even if no blank line followed it."""
        self._end_line()
        self._end_line()

    def _end_line(self) -> None:
        self._lines += 1
        if self._lines > limits.STREAM_LINES:
            raise CallFailed(f"the stream has more than {limits.STREAM_LINES:,} lines")
        line = b"".join(self._unfinished).rstrip(b"\r\n").removeprefix(BOM_UTF8)
        self._unfinished.clear()
        field, _, value = line.partition(b":")
        if field == b"data":
            self._data.append(value)
        elif field == b"event":
            self._name = value.strip()
        elif not line and not self.done:
            self._dispatch(self._name, b"\n".join(self._data).strip())
            self._name, self._data = b"", []

    def _dispatch(self, name: bytes, data: bytes) -> None:
        raise_if_throttled(data)
        if name == b"error":
            raise CallFailed(f"the stream reported an error: {excerpt(data)}", transient=True)
        self.done = name in self._ends or data in self._ends
        if not data or name in _HEARTBEATS or (self.done and not data.startswith(b"{")):
            return
        if len(self.events) == limits.STREAM_EVENTS:
            raise CallFailed(f"the stream has more than {limits.STREAM_EVENTS:,} events")
        event = parse_json(data)
        if isinstance(event, dict) and (event.get("error") or event.get("type") == "error"):
            raise CallFailed(f"the stream reported an error: {excerpt(data)}", transient=True)
        self.events.append(event)
