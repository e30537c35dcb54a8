"""Gates good and worse builds of deterministic apps in each kind of weather."""

import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from random import Random

from benchmarks.weather.apps import App, Quota, Spell
from benchmarks.weather.service import SIZES, TOLERANCE, Gate, Gated, Service

SHORT_OUTAGE = 5.0
_EARLIER_COMMIT, _COMMIT = "2222222", "3333333"


class Day:
    """Main, and a candidate that is either as good or worse by twice the tolerance."""

    def __init__(self, seed: str, worse: bool) -> None:
        self.random = random = Random(seed)
        self.worse, self.rows = worse, random.choices(SIZES, weights=(9, 8, 2, 1))[0]
        wrong = random.sample(range(self.rows), round(self.rows * random.choice((0, 0.1, 0.2, 0.3, 0.4))))
        delay = random.choice((0, 0.01, 0.05))
        self.main, self.candidate = App(wrong, delay=delay), App(wrong, delay=delay)
        # An app may word its mistakes as main does or otherwise, and may have one phrase for all of them.
        self.main.mistake = random.choice(("It is b{}.", "I do not know."))
        self.candidate.mistake = random.choice((self.main.mistake, "It could be c{}."))
        self.drop = math.ceil(2 * TOLERANCE * self.rows)
        self.broken = self.pick(self.drop) if worse else []
        self.candidate.wrong.update(self.broken)

    def pick(self, size: int) -> list[int]:
        """Return rows that the candidate has right, either scattered or next to each other."""
        right = [row for row in range(self.rows) if row not in self.candidate.wrong]
        start = self.random.randint(0, len(right) - size)
        return self.random.choice((sorted(self.random.sample(right, size)), right[start : start + size]))

    def some_calls(self) -> tuple[int, int]:
        """Return the start and length of a stretch of the first round. Often it covers the broken rows."""
        if self.broken and self.random.random() < 0.3:
            return self.broken[0], self.broken[-1] + 1 - self.broken[0]
        length = self.random.randint(1, self.random.choice((self.rows // 5, self.rows)))
        return self.random.randint(0, self.rows - length), length

    def outage(self, shortest: float, longest: float) -> Spell:
        return Spell("down", self.some_calls()[0], seconds=self.random.uniform(shortest, longest))

    def quota(self) -> Quota:
        return Quota(self.rows // self.random.choice((2, 4)), 1.5, retry_after=self.random.random() < 0.5)

    async def store_main(self, gate: Gate) -> None:
        """Gate an earlier commit, which leaves main's answers in the store."""
        wrong, self.candidate.wrong = self.candidate.wrong, self.main.wrong
        await gate(_EARLIER_COMMIT)
        self.candidate.wrong = wrong
        self.main.reset()
        self.candidate.reset()


@dataclass(frozen=True, slots=True)
class Weather:
    name: str
    bring: Callable[[Day, Gate], Awaitable[None]]
    calm: bool = False
    short_outage: bool = False
    """Main is down for under five seconds, which a good build must not be blamed for."""
    versioned: bool = False


WEATHERS: list[Weather] = []


def _weather(name: str, **traits: bool) -> Callable[..., Callable[[Day, Gate], Awaitable[None]]]:
    def register(bring: Callable[[Day, Gate], Awaitable[None]]) -> Callable[[Day, Gate], Awaitable[None]]:
        WEATHERS.append(Weather(name, bring, **traits))
        return bring

    return register


@_weather("Calm", calm=True)
async def _calm(day: Day, gate: Gate) -> None:
    pass


@_weather("Calm, with stored answers of main", calm=True)
async def _calm_with_stored_answers(day: Day, gate: Gate) -> None:
    await day.store_main(gate)


@_weather("Main and its version page are down for under 5 s", short_outage=True, versioned=True)
@_weather("Main is down for under 5 s", short_outage=True)
async def _short_outage(day: Day, gate: Gate) -> None:
    day.main.spell = day.outage(0.1, SHORT_OUTAGE)


@_weather("Main is down for under 5 s as stored answers are checked", short_outage=True)
async def _outage_in_a_check(day: Day, gate: Gate) -> None:
    await day.store_main(gate)
    day.main.spell = Spell("down", day.random.randint(0, 3), seconds=day.random.uniform(0.1, SHORT_OUTAGE))


@_weather("Main is down for 5 to 20 s")
async def _long_outage(day: Day, gate: Gate) -> None:
    day.main.spell = day.outage(SHORT_OUTAGE, 20)


@_weather("Main refuses a run of calls")
async def _refusals(day: Day, gate: Gate) -> None:
    day.main.spell = Spell("down", *day.some_calls())


@_weather("Main says Sorry")
async def _sorry(day: Day, gate: Gate) -> None:
    day.main.spell = Spell("sorry", *day.some_calls())


@_weather("Main said Sorry in the gate before")
async def _stored_sorry(day: Day, gate: Gate) -> None:
    await _sorry(day, gate)
    await day.store_main(gate)


@_weather("Main said Sorry, and is down for up to 20 s as that is checked")
async def _stored_sorry_and_outage(day: Day, gate: Gate) -> None:
    await _stored_sorry(day, gate)
    day.main.spell = Spell("down", day.random.randint(0, 3), seconds=day.random.uniform(0.1, 20))


@_weather("Main says Sorry as good stored answers are checked")
async def _sorry_in_a_check(day: Day, gate: Gate) -> None:
    await day.store_main(gate)
    day.main.spell = Spell("sorry", 0, day.some_calls()[1])


@_weather("The candidate is down for up to 20 s")
async def _candidates_outage(day: Day, gate: Gate) -> None:
    day.candidate.spell = day.outage(0.1, 20)


@_weather("The candidate says Sorry")
async def _candidate_is_sorry(day: Day, gate: Gate) -> None:
    day.candidate.spell = Spell("sorry", *day.some_calls())


@_weather("Both sides say Sorry at the same time")
async def _both_are_sorry(day: Day, gate: Gate) -> None:
    stretch = day.some_calls()
    day.main.spell, day.candidate.spell = Spell("sorry", *stretch), Spell("sorry", *stretch)


@_weather("Both sides are down at the same time")
async def _both_are_down(day: Day, gate: Gate) -> None:
    day.main.spell = spell = day.outage(0.1, 20)
    day.candidate.spell = Spell("down", spell.after, seconds=spell.seconds)


@_weather("A quota on either side")
async def _quota(day: Day, gate: Gate) -> None:
    day.random.choice((day.main, day.candidate)).quota = day.quota()


@_weather("Each side has a cache")
async def _own_caches(day: Day, gate: Gate) -> None:
    day.main.cache, day.candidate.cache = {}, {}


@_weather("Both sides share a cache")
async def _shared_cache(day: Day, gate: Gate) -> None:
    day.main.cache = day.candidate.cache = {}
    if day.random.random() < 0.5:
        await day.store_main(gate)


@_weather("Main improves under one commit, and so does the candidate")
async def _both_improve(day: Day, gate: Gate) -> None:
    await _main_improves_on(day.pick(day.random.randint(1, 2 * day.drop)), day, gate)


@_weather("Main improves under one commit, on the rows that a worse build gets wrong")
async def _main_alone_improves(day: Day, gate: Gate) -> None:
    await _main_improves_on(day.broken or day.pick(day.drop), day, gate)


async def _main_improves_on(rows: list[int], day: Day, gate: Gate) -> None:
    day.main.wrong.update(rows)
    await day.store_main(gate)
    day.main.wrong.difference_update(rows)


@_weather("Main gets worse under one commit, and so does the candidate")
async def _both_decline(day: Day, gate: Gate) -> None:
    await day.store_main(gate)
    rows = day.pick(day.random.randint(1, 2 * day.drop))
    day.main.wrong.update(rows)
    day.candidate.wrong.update(rows)


@dataclass(frozen=True, slots=True)
class Trial:
    weather: Weather
    seed: str
    day: Day
    gated: Gated

    @property
    def false_pass(self) -> bool:
        return self.day.worse and (self.gated.allowed or self.gated.verdict in ("pass", "warn"))

    @property
    def extra_calls(self) -> int:
        """The calls to main beyond one for each fresh answer in a round of the candidate's."""
        evaluation = self.gated.evaluation
        stored_rounds = int(evaluation.HasField("baseline_asked_at"))
        return max(0, self.day.main.calls - self.day.rows * (evaluation.rounds - stored_rounds))


async def try_day(service: Service, weather: Weather, seed: str, worse: bool) -> Trial:
    day = Day(seed, worse)
    async with service.deploy(day.candidate, day.main, day.rows, versioned=weather.versioned) as gate:
        await weather.bring(day, gate)
        return Trial(weather, seed, day, await gate(_COMMIT))
