"""Gates one noisy build again and again, as somebody who hopes for a lucky pass would."""

from dataclasses import dataclass
from random import Random

from benchmarks.verdicts.apps import App as Questions
from benchmarks.verdicts.apps import Damage, damaged, make_app
from benchmarks.weather.apps import App
from benchmarks.weather.service import Service

ROWS, UNSTABLE, DROP, MORE_ATTEMPTS = 50, 15, 0.08, 10
_COMMIT = "3333333"


@dataclass(frozen=True, slots=True)
class Story:
    failed: bool
    """The first gate did. If not, nothing more was tried."""
    lifted: bool = False
    """A further attempt on the unchanged build was allowed."""
    passed_once_fixed: bool | None = None


async def try_again(service: Service, damage: Damage, reuse: bool, more_attempts: int, seed: str) -> Story:
    """Gate a worse build until it is allowed or the attempts are used up, and then once with it fixed."""
    main, candidate, good = App(), App(), make_app(ROWS, UNSTABLE / ROWS, "0/1")
    _play(main, good, f"{seed} main")
    _play(candidate, damaged(good, DROP, damage, "0/1"), f"{seed} worse")
    async with service.deploy(candidate, main, ROWS, reuse=reuse) as gate:
        if (await gate(_COMMIT)).allowed:
            return Story(failed=False)
        for _ in range(more_attempts):
            if (await gate(_COMMIT)).allowed:
                return Story(failed=True, lifted=True)
        _play(candidate, good, f"{seed} fixed")
        return Story(failed=True, passed_once_fixed=(await gate(_COMMIT)).allowed)


def _play(app: App, questions: Questions, seed: str) -> None:
    # Each row has its own stream of luck, so the order in which calls arrive changes nothing.
    luck = [Random(f"{seed} {row}") for row in range(len(questions))]
    app.knows = lambda row: questions[row].ask(luck[row]) == 1
