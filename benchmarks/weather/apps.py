"""An app whose true score is known, and the bad weather that can befall it."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Literal

from aiohttp import web

SORRY = "Sorry, something went wrong. Please try again."


@dataclass(slots=True)
class Spell:
    """A stretch of bad weather. It starts at a call, and ends after some calls or some seconds."""

    kind: Literal["down", "sorry"]
    after: int = 0
    """How many calls come before it."""
    calls: float = math.inf
    seconds: float = math.inf
    began: float | None = None

    def covers(self, earlier_calls: int) -> bool:
        if not self.after <= earlier_calls < self.after + self.calls:
            return False
        self.began = self.began or time.monotonic()
        return time.monotonic() - self.began < self.seconds


@dataclass(slots=True)
class Quota:
    """Lets this many calls through in each period, and refuses the others with a 429."""

    calls: int
    seconds: float
    retry_after: bool = False
    _used: Counter[int] = field(default_factory=Counter)

    def refusal(self) -> web.Response | None:
        period = int(time.monotonic() / self.seconds)
        self._used[period] += 1
        if self._used[period] <= self.calls:
            return None
        headers = {"Retry-After": str(math.ceil(self.seconds))} if self.retry_after else {}
        return web.json_response({"error": {"message": "Rate limit reached"}}, status=429, headers=headers)


class App:
    """Answers the question "q7" with "It is a7.", unless 7 is in `wrong`. /version shows `commit`."""

    def __init__(self, wrong: Iterable[int] = (), *, spell: Spell | None = None, delay: float = 0.0) -> None:
        self.wrong, self.spell, self.delay = set(wrong), spell, delay
        self.mistake = "It is b{}."
        self.knows: Callable[[int], bool] = lambda number: number not in self.wrong
        self.quota: Quota | None = None
        self.cache: dict[int, str] | None = None
        """Two apps that have the same one are behind one gateway."""
        self.commit = ""
        self.asked: Counter[int] = Counter()
        self.calls = 0

    def reset(self, spell: Spell | None = None) -> None:
        """Count calls from 0 again, under other weather."""
        self.spell, self.calls, self.asked = spell, 0, Counter()

    async def handle(self, request: web.Request) -> web.Response:
        weather = self.spell.kind if self.spell and self.spell.covers(self.calls) else ""
        if request.path == "/version":
            return web.Response(status=503) if weather == "down" else web.Response(text=self.commit)
        self.calls += 1
        number = int((await request.json())["q"][1:])
        self.asked[number] += 1
        if weather == "down":
            return web.Response(status=503, text="No healthy upstream")
        if self.quota and (refusal := self.quota.refusal()) is not None:
            return refusal
        if self.cache and number in self.cache:
            return web.json_response({"answer": self.cache[number]}, headers={"X-Cache": "HIT"})
        await asyncio.sleep(self.delay)
        answer = SORRY if weather else ("It is a{}." if self.knows(number) else self.mistake).format(number)
        if self.cache is not None:
            self.cache[number] = answer
        return web.json_response({"answer": answer})
