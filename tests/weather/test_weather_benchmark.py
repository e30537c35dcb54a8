"""A small edition of benchmarks/weather, so that a change cannot quietly let a worse build through."""

import pytest

from benchmarks.weather.__main__ import missed_goals, run_days
from benchmarks.weather.attempts import Story, try_again
from benchmarks.weather.days import WEATHERS
from benchmarks.weather.service import open_service


@pytest.mark.slow
async def test_no_goal_is_missed_in_any_weather():
    async with open_service() as service:
        trials = await run_days(service, WEATHERS, each=2, seed=1)
        story = await try_again(service, "break", reuse=True, more_attempts=2, seed="1")

    assert list(missed_goals(trials)) == []
    assert {trial.gated.verdict for trial in trials} >= {"pass", "fail"}
    assert story == Story(failed=True, lifted=False, passed_once_fixed=True)
