"""Gating one build again and again does not lift its fail, but mending it does."""

from itertools import count

import pytest

from benchmarks.weather.apps import App
from evals_api.v1.results_pb2 import VERDICT_FAIL, VERDICT_PASS
from tests.support.weather_fixtures import TOLERANCE_ONLY

pytestmark = pytest.mark.slow


def unstable(app, lucky=()):
    """Rows 0 to 14 are right every other time, but always when they are `lucky`."""
    turns = [count(row) for row in range(15)]
    app.knows = lambda row: row in lucky or (next(turns[row]) % 2 if row < 15 else row not in app.wrong)
    return app


@pytest.mark.parametrize("main_commit", ["", "1111111"])
async def test_a_lucky_attempt_is_pooled_with_the_earlier_ones(pair, main_commit):
    p = await pair(unstable(App(range(46, 50))), unstable(App()), 50, TOLERANCE_ONLY, rounds=4)
    for _ in range(2):
        assert (await p.gate(main_commit=main_commit)).verdict == VERDICT_FAIL
    unstable(p.candidate, lucky=range(4))

    result = await p.gate(main_commit=main_commit)

    assert (result.verdict, await p.allowed()) == (VERDICT_FAIL, False)
    assert result.reasons[0].message.startswith("Together with 2 earlier attempts of this build")


@pytest.mark.parametrize("fails", [1, 4])
async def test_a_build_that_was_mended_under_the_same_commit_passes(pair, fails):
    p = await pair(unstable(App(range(46, 50))), unstable(App()), 50, TOLERANCE_ONLY)
    for _ in range(fails):
        assert (await p.gate()).verdict == VERDICT_FAIL
    p.candidate.wrong.clear()

    assert ((await p.gate()).verdict, await p.allowed()) == (VERDICT_PASS, True)


async def test_a_build_whose_rare_slips_were_mended_passes(pair):
    p = await pair(App(), unstable(App()), 50, TOLERANCE_ONLY)
    usual, turns = unstable(p.candidate).knows, [count(row) for row in range(50)]
    p.candidate.knows = lambda row: usual(row) if row < 15 else next(turns[row]) % 8
    for _ in range(4):
        assert (await p.gate()).verdict == VERDICT_FAIL
    p.candidate.knows = usual

    assert (await p.gate()).verdict == VERDICT_PASS
