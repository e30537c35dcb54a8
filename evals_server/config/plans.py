"""The checks that a plan must pass before anything is asked. Stored jobs and the Python API share them."""

import math
from collections.abc import Container, Mapping, Sequence

from evals_server.config.sides import is_same_call
from evals_server.core.errors import InvalidAppFile, InvalidInput
from evals_server.core.metric import LATENCY
from evals_server.core.rows import Row
from evals_server.core.text import count
from evals_server.targets.settings import TargetSettings
from evals_server.verdict.table import Caps
from evals_server.verdict.thresholds import Threshold, empty_filter, metric_of


def refuse_same_call(candidate: TargetSettings, main: TargetSettings, advice: str) -> None:
    if is_same_call(candidate, main):
        raise InvalidInput(
            f"The candidate and main resolve to the same call, so there is nothing to compare. {advice}"
        )


def check_rows(rows: Sequence[Row], sides: Sequence[TargetSettings]) -> None:
    """Refuse a row that one of the sides cannot be asked."""
    for side in sides:
        for row in rows:
            try:
                side.check_row(row)
            except ValueError as error:
                refusal = InvalidAppFile if row.source == "app" else InvalidInput
                raise refusal(f"Row {row.id!r} cannot be asked: {error}") from None


def thresholds_for(
    rows: Sequence[Row], thresholds: Mapping[str, Threshold], suites_own: Container[str], *, some_rows: bool
) -> dict[str, Threshold]:
    """Refuse a threshold whose filter picks no row. If only `some_rows` were chosen, leave it out instead."""
    kept = {}
    for name, threshold in thresholds.items():
        if not (problem := empty_filter(name, rows)):
            kept[name] = threshold
        elif not some_rows:
            raise (InvalidInput if name in suites_own else InvalidAppFile)(problem)
    return kept


def limits_latency(thresholds: Mapping[str, Threshold]) -> bool:
    return any(metric_of(name) == LATENCY.name for name in thresholds)


def calls_in_a_round(rows: Sequence[Row], sides: int, judged_scorers: int) -> int:
    """Return the most calls to the apps and the judge that asking every row once can take."""
    return sides * (sum(row.most_calls for row in rows) + len(rows) * judged_scorers)


def choose_caps(
    suites: Caps, callers: Caps, first_round: int, prices: Sequence[object], cost_of_a_call: float = 0.0
) -> Caps:
    """Return the lower of each cap. Refuse one that cannot work, or that the first round's calls would pass.

    `prices` has the price of each app and of the judge, where they have one.
    """
    calls = min(filter(None, (suites.calls, callers.calls)), default=0)
    cost = min(filter(None, (suites.cost_usd, callers.cost_usd)), default=0.0)
    if not 0 <= callers.cost_usd < math.inf:
        raise InvalidInput("max_cost_usd must be an amount of dollars above 0.")
    if 0 < calls < first_round:
        raise InvalidInput(
            f"The cap of {count(calls, 'call')} is too low: one round takes up to {first_round:,}. Raise it."
        )
    if cost and not any(prices):
        raise InvalidInput("A cap on cost needs prices. Give the target or the judge a `price`.")
    if 0 < cost < first_round * cost_of_a_call:
        raise InvalidInput(
            f"The cap of ${cost:g} is too low: going by earlier gates, one round costs about "
            f"${first_round * cost_of_a_call:.2g}. Raise it."
        )
    return Caps(calls, cost, by_caller=(calls, cost) != (suites.calls, suites.cost_usd))
