"""A loopback stand-in for two deployments of an app and their judge, which counts its calls.

    with Stub.start() as stub:
        stub.reset(Behaviour(app_seconds=0.2))
        ...  # POST {"question": row(7)["input"]} to stub.candidate_url or stub.main_url
        assert stub.traffic().calls["candidate"] == 1

The app replies `{"answer", "sources": [{"text"}]}` and the judge speaks OpenAI's chat completions. It runs in
its own process on bare asyncio: a web framework would cost as much per request as the clients being timed.
"""

import asyncio
import json
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, field
from functools import partial
from http.client import HTTPConnection
from typing import Any, Self, cast

HOST = "127.0.0.1"
ORIGINS = ("candidate", "main", "judge")

_CONTENT_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.IGNORECASE)
_ROW_NUMBER = re.compile(rb"order (\d+)")
_RESPONSE = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%b"
_FILLER = " It left the warehouse on time and is with the carrier."
_JUDGEMENT = json.dumps(
    {
        "id": "stub",
        "object": "chat.completion",
        "created": 0,
        "model": "stub",
        "choices": [
            {
                "index": 0,
                "finish_reason": "stop",
                "message": {"role": "assistant", "content": '{"reason": "It is correct.", "score": 1}'},
            }
        ],
        "usage": {"prompt_tokens": 200, "completion_tokens": 12, "total_tokens": 212},
    }
).encode()


def row(number: int) -> dict[str, str]:
    """A dataset row that the app answers correctly."""
    return {"id": f"q{number}", "input": f"Where is order {number}?", "expected": f"depot {number}"}


@dataclass(frozen=True, slots=True)
class Behaviour:
    """How the stub replies. Shares are exact over each hundred consecutive rows."""

    app_seconds: float = 0.0
    judge_seconds: float = 0.0
    equal_share: float = 0.0
    """The share of rows that the candidate, at commit 0, answers exactly as main does."""
    commit: int = 0
    """The candidate's commit. Main never changes."""
    unchanged_share: float = 0.0
    """The share of rows that the candidate answers at a later commit as it did at commit 0."""
    answer_chars: int = 200
    passages: int = 0
    passage_chars: int = 500

    def answer(self, side: str, number: int) -> str:
        # 37 is coprime with 100, so this scatters a share through the rows and keeps it exact.
        rank = number * 37 % 100
        if side == "main":
            wording = "main"
        elif self.commit and rank >= round(self.unchanged_share * 100):
            wording = f"commit {self.commit}"
        else:
            wording = "main" if rank < round(self.equal_share * 100) else "candidate"
        return _padded(f"Your order is at depot {number} ({wording}).", self.answer_chars)

    def app_reply(self, side: str, number: int) -> bytes:
        sources = [
            {"text": _padded(f"Note {index} on order {number}.", self.passage_chars)}
            for index in range(self.passages)
        ]
        return json.dumps({"answer": self.answer(side, number), "sources": sources}).encode()


def _padded(text: str, length: int) -> str:
    missing = max(0, length - len(text))
    return text + (_FILLER * (missing // len(_FILLER) + 1))[:missing]


def _zeros() -> dict[str, int]:
    return dict.fromkeys(ORIGINS, 0)


@dataclass(slots=True)
class Traffic:
    """What each origin has seen since the last reset. Only POSTs count, so readiness probes do not."""

    calls: dict[str, int] = field(default_factory=_zeros)
    in_flight: dict[str, int] = field(default_factory=_zeros)
    most_in_flight: dict[str, int] = field(default_factory=_zeros)
    first_call_at: float = 0.0
    """When the first call arrived, by `time.time`."""


class Stub:
    """A handle on the stub's process."""

    def __init__(self, ports: dict[str, int]) -> None:
        self.candidate_url = f"http://{HOST}:{ports['candidate']}/ask"
        self.main_url = f"http://{HOST}:{ports['main']}/ask"
        self.judge_url = f"http://{HOST}:{ports['judge']}/v1/chat/completions"
        self._control_port = ports["control"]

    @classmethod
    @contextmanager
    def start(cls) -> Iterator[Self]:
        command = [sys.executable, __file__]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            assert process.stdout
            yield cls(json.loads(process.stdout.readline()))

    def reset(self, behaviour: Behaviour) -> None:
        """Sets how the stub replies from now on, and zeroes its counts."""
        self._control("POST", json.dumps(asdict(behaviour)))

    def traffic(self) -> Traffic:
        return Traffic(**self._control("GET"))

    def _control(self, method: str, body: str | None = None) -> Any:
        with closing(HTTPConnection(HOST, self._control_port, timeout=10)) as connection:
            connection.request(method, "/", body)
            return json.load(connection.getresponse())


@dataclass(slots=True)
class _State:
    behaviour: Behaviour = field(default_factory=Behaviour)
    traffic: Traffic = field(default_factory=Traffic)


class _Connection(asyncio.Protocol):
    """Just enough HTTP/1.1: keep-alive, and bodies with a Content-Length."""

    def __init__(self, origin: str, state: _State) -> None:
        self._origin = origin
        self._state = state
        self._buffer = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._buffer += data
        while (head_end := self._buffer.find(b"\r\n\r\n")) >= 0:
            length = _CONTENT_LENGTH.search(self._buffer, 0, head_end)
            start = head_end + 4
            end = start + (int(length[1]) if length else 0)
            if len(self._buffer) < end:
                return
            request, self._buffer = self._buffer[:end], self._buffer[end:]
            self._handle(request.startswith(b"POST"), request[start:])

    def _handle(self, is_post: bool, body: bytes) -> None:
        state = self._state
        if self._origin == "control":
            if is_post:
                state.behaviour, state.traffic = Behaviour(**json.loads(body)), Traffic()
            self._send(json.dumps(asdict(state.traffic)).encode())
        elif not is_post:
            self._send(b"{}")
        elif self._origin == "judge":
            self._answer(_JUDGEMENT, state.behaviour.judge_seconds)
        else:
            number = _ROW_NUMBER.search(body)
            reply = state.behaviour.app_reply(self._origin, int(number[1]) if number else 0)
            self._answer(reply, state.behaviour.app_seconds)

    def _answer(self, body: bytes, delay: float) -> None:
        origin, traffic = self._origin, self._state.traffic
        traffic.first_call_at = traffic.first_call_at or time.time()
        traffic.calls[origin] += 1
        traffic.in_flight[origin] += 1
        traffic.most_in_flight[origin] = max(traffic.most_in_flight[origin], traffic.in_flight[origin])

        def finish() -> None:
            traffic.in_flight[origin] -= 1
            self._send(body)

        if delay:
            asyncio.get_running_loop().call_later(delay, finish)
        else:
            finish()

    def _send(self, body: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(_RESPONSE % (len(body), body))


async def _serve() -> None:
    loop, state = asyncio.get_running_loop(), _State()
    ports = {}
    for origin in (*ORIGINS, "control"):
        server = await loop.create_server(partial(_Connection, origin, state), HOST, 0, backlog=1024)
        ports[origin] = server.sockets[0].getsockname()[1]
    print(json.dumps(ports), flush=True)
    # Standard input closes however the parent ends, so the stub is never left behind.
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(_serve())
