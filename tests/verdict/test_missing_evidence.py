"""An outage, a skip or an errored score on either side never turns a fail into a pass or a warn."""

from collections import Counter
from random import Random

import pytest

from evals_api.v1.results_pb2 import VERDICT_ERROR, VERDICT_FAIL
from evals_server.verdict.decision import ALLOWING, assess
from evals_server.verdict.table import CANDIDATE, MAIN
from tests.support.boards import ABSENT, DOWN, ERR, SKIP, board, limits, tagged_rows
from tests.support.scripted_gates import scripted_gate

NAMES = ("score", "score", "score.p50", "score.p90", "score[area=0]", "score.p50[area=1]", "score[id=q0]")
GAPS = ([DOWN], [SKIP], [ERR], [ABSENT], [DOWN, SKIP, ERR, ABSENT])


def some_thresholds(random):
    def threshold():
        values = {
            "min": random.choice((0.2, 0.5, 0.8, 1)),
            "max": random.choice((0, 0.2, 0.5, 0.8)),
            "tolerance": random.choice((0, 0.05, 0.3, "10%", "50%")),
        }
        keys = random.choice((["min"], ["max"], ["tolerance"], ["min", "tolerance"], ["max", "tolerance"]))
        direction = {"lower_is_better": True} if "min" not in keys and random.random() < 0.4 else {}
        return {key: values[key] for key in keys} | direction

    return {name: threshold() for name in random.sample(NAMES, random.choice((1, 1, 2)))}


def some_sides(random, rounds):
    """The candidate's rounds and main's. They mostly agree, so that a few scores can decide."""
    size, values = random.choice((2, 3, 6, 12, 25)), random.choice(((0.0, 1.0), (0.0, 0.1, 0.5, 0.7, 1.0)))
    usual = random.choices(values, k=size)
    return [
        [
            [random.choice(values) if random.random() < 0.25 else value for value in usual]
            for _ in range(rounds)
        ]
        for _ in (CANDIDATE, MAIN)
    ]


def with_gaps(random, rounds):
    """Replace some scores, in single rounds or in all of a row's."""
    kinds, share = random.choice(GAPS), random.choice((0.05, 0.1, 0.3, 0.6, 1))
    always = {at for at in range(len(rounds[0])) if random.random() < share / 2}
    return [
        [
            random.choice(kinds) if at in always or random.random() < share / 2 else cell
            for at, cell in enumerate(cells)
        ]
        for cells in rounds
    ]


def verdict_of(sides, thresholds):
    rows = tagged_rows(len(sides[0][0]))
    return assess(*(board(*rounds, rows=rows) for rounds in sides), limits(thresholds), gate=True).verdict


@pytest.mark.parametrize("side", [CANDIDATE, MAIN], ids=["candidate", "main"])
@pytest.mark.parametrize("tries", [150, pytest.param(2500, marks=pytest.mark.slow)])
def test_gaps_in_one_sides_scores_never_lift_a_fail(side, tries):
    seen = Counter()
    for seed in range(tries):
        random = Random(seed)
        sides, thresholds = some_sides(random, random.randint(1, 3)), some_thresholds(random)
        if verdict_of(sides, thresholds) == VERDICT_FAIL:
            sides[side] = with_gaps(random, sides[side])
            seen[verdict := verdict_of(sides, thresholds)] += 1
            assert verdict not in ALLOWING, (seed, thresholds, sides)

    assert min(seen[VERDICT_FAIL], seen[VERDICT_ERROR]) > tries / 100


@pytest.mark.slow
@pytest.mark.parametrize("side", [CANDIDATE, MAIN], ids=["candidate", "main"])
def test_gaps_in_a_steady_apps_first_answers_never_lift_a_fail_however_it_is_asked_again(side):
    fails = 0
    for seed in range(1000):
        random = Random(seed)
        steady, thresholds = [rounds[0] for rounds in some_sides(random, 1)], some_thresholds(random)
        if verdict_of([[cells] for cells in steady], thresholds) != VERDICT_FAIL:
            continue
        fails += 1
        first = with_gaps(random, [steady[side]] * random.randint(1, 3))

        def answer(asked, at, times, first=first, steady=steady):
            return first[times][at] if asked == side and times < len(first) else steady[asked][at]

        table = scripted_gate(tagged_rows(len(steady[0])), limits(thresholds), answer)

        assert table.decide().verdict not in ALLOWING, (seed, thresholds, steady, first)
    assert fails > 200
