"""Reads a reply that comes as server-sent events, which hold JSON or plain text."""

import json
from codecs import BOM_UTF8
from collections.abc import Iterator
from typing import Any, NamedTuple

from evals_server.core import limits
from evals_server.http.failures import CallFailed, excerpt, raise_if_throttled

DONE = "[DONE]"
_HEARTBEATS = (b"ping", b"heartbeat", b"keepalive", b"keep-alive")


def parse_json(data: bytes) -> object:
    try:
        return json.loads(data)
    except (ValueError, RecursionError):
        raise CallFailed(f"the reply is not JSON: {excerpt(data)}") from None


class Arrival(NamedTuple):
    """An event as it came: its name, its data, and the milliseconds since the request was sent."""

    name: bytes
    data: bytes
    ms: float


class EventStream:
    """`end` is the data, or the name, of the event that marks a whole reply."""

    def __init__(self, end: str = DONE) -> None:
        self.events: list[object] = []
        """The JSON value of each event, or None for one that is not JSON."""
        self.arrivals: list[Arrival] = []
        self.done = False
        self.ms = 0.0
        """When the bytes that are being fed arrived, in milliseconds since the request was sent."""
        self._ends = {DONE.encode(), end.encode()} - {b""}
        self._unfinished: list[bytes] = []
        self._after_return = False
        self._lines = 0
        self._name = b""
        self._data: list[bytes] = []

    def feed(self, chunk: bytes) -> None:
        """Take the next bytes of the reply. Raises CallFailed on an error event."""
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
        """Take the last event even if no blank line followed it."""
        self._end_line()
        self._end_line()

    def check_json(self) -> None:
        """Raise CallFailed unless every event is JSON."""
        for event, arrival in zip(self.events, self.arrivals, strict=True):
            if event is None and arrival.data.strip():
                parse_json(arrival.data)

    def objects(self) -> Iterator[tuple[dict[str, Any], float]]:
        """Yield each JSON object with the time of its arrival. Raises CallFailed if an event is not JSON."""
        self.check_json()
        for event, arrival in zip(self.events, self.arrivals, strict=True):
            if isinstance(event, dict):
                yield event, arrival.ms

    def _end_line(self) -> None:
        self._lines += 1
        if self._lines > limits.STREAM_LINES:
            raise CallFailed(f"the stream has more than {limits.STREAM_LINES:,} lines")
        line = b"".join(self._unfinished).rstrip(b"\r\n").removeprefix(BOM_UTF8)
        self._unfinished.clear()
        field, _, value = line.partition(b":")
        if field == b"data":
            self._data.append(value.removeprefix(b" "))
        elif field == b"event":
            self._name = value.strip()
        elif not line and not self.done:
            self._dispatch(self._name, b"\n".join(self._data))
            self._name, self._data = b"", []

    def _dispatch(self, name: bytes, text: bytes) -> None:
        data = text.strip()
        raise_if_throttled(data)
        if name == b"error":
            raise CallFailed(f"the stream reported an error: {excerpt(data)}", transient=True)
        self.done = name in self._ends or data in self._ends
        if not text or name in _HEARTBEATS or (self.done and not data.startswith(b"{")):
            return
        if len(self.events) == limits.STREAM_EVENTS:
            raise CallFailed(f"the stream has more than {limits.STREAM_EVENTS:,} events")
        try:
            event = json.loads(data)
        except (ValueError, RecursionError):
            event = None
        if isinstance(event, dict) and (event.get("error") or event.get("type") in ("error", "abort")):
            raise CallFailed(f"the stream reported an error: {excerpt(data)}", transient=True)
        self.events.append(event)
        self.arrivals.append(Arrival(name, text, self.ms))
