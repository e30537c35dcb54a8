"""The checks that a plan must pass before anything is asked. Stored jobs and the Python API share them."""

import math
from collections.abc import Collection, Container, Mapping, Sequence

from evals_server.config.sides import is_same_call
from evals_server.config.suites import Suite
from evals_server.core.errors import InvalidAppFile, InvalidInput, suggest
from evals_server.core.metric import LATENCY
from evals_server.core.rows import Row
from evals_server.core.text import count
from evals_server.judges.settings import JudgeSettings
from evals_server.targets.settings import TargetSettings
from evals_server.verdict.scoreboard import rows_with
from evals_server.verdict.table import Caps
from evals_server.verdict.thresholds import ROWS, Threshold, empty_filter, metric_of

PARTIAL = "It asked only some of the questions."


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


def choose_rows(rows: Sequence[Row], ids: Sequence[str], tags: Sequence[str]) -> list[int]:
    """Return the positions of the rows with one of these ids and, for each tag's key, one of its values."""
    chosen = set(range(len(rows)))
    if ids:
        positions = {row.id: at for at, row in enumerate(rows)}
        if missing := sorted(set(ids) - positions.keys()):
            problem = f"The suite has no row with the id {missing[0]!r:.220}."
            raise InvalidInput(no_such(problem, missing[0], positions))
        chosen = {positions[name] for name in ids}
    by_key: dict[str, set[int]] = {}
    for written in tags:
        key, value = read_tag(written)
        if not (picked := rows_with((key, value), rows)):
            known = {"=".join(tag) for row in rows[:1000] for tag in row.tags.items()}
            raise InvalidInput(no_such(f"No row has the tag {written!r:.220}.", written, known))
        by_key.setdefault(key, set()).update(picked)
    if not (chosen := chosen.intersection(*by_key.values())):
        raise InvalidInput("No row has all that was asked for. Name fewer tags, or other rows.")
    return sorted(chosen)


def no_such(problem: str, name: str, known: Collection[str]) -> str:
    """Add a hint at the nearest known name, unless there are too many to search or to list."""
    hint = suggest(name[:200], known) if 0 < len(known) <= 1000 else ""
    return f"{problem} {hint}" if 0 < len(hint) < 300 else problem


def read_tag(written: str) -> tuple[str, str]:
    key, _, value = (part.strip() for part in written.partition("="))
    if not (key and value):
        raise InvalidInput(f"{written!r:.80} is not a tag. Write KEY=VALUE, as in area=billing.")
    return key, value


def thresholds_for(
    rows: Sequence[Row], thresholds: Mapping[str, Threshold], suites_own: Container[str], *, some_rows: bool
) -> dict[str, Threshold]:
    """Refuse a threshold whose filter picks no row. If only `some_rows` were chosen, leave it out instead.

    A threshold on the number of rows is then left out too.
    """
    kept = {}
    for name, threshold in thresholds.items():
        if some_rows and metric_of(name) == ROWS.name:
            continue
        if not (problem := empty_filter(name, rows)):
            kept[name] = threshold
        elif not some_rows:
            raise (InvalidInput if name in suites_own else InvalidAppFile)(problem)
    return kept


def note_left_out(thresholds: Mapping[str, Threshold], kept: Container[str]) -> list[str]:
    names = ", ".join(name for name in thresholds if name not in kept)
    return [f"These thresholds do not apply to the chosen rows: {names}."] if names else []


def limits_latency(thresholds: Mapping[str, Threshold]) -> bool:
    return any(metric_of(name) == LATENCY.name for name in thresholds)


def choose_caps(
    suite: Suite,
    callers: Caps,
    rows: Sequence[Row],
    sides: Sequence[TargetSettings],
    judge: JudgeSettings | None,
    *,
    recorded: int = 0,
    cost_of_an_answer: float = 0.0,
) -> Caps:
    """Return the lower of each cap. Refuse one that cannot work, or that the first round's calls would pass.

    Of the sides, `recorded` are only scored. `cost_of_an_answer` is that of one call and its judging.
    """
    suites = Caps(suite.max_calls or 0, suite.max_cost_usd or 0)
    judged = sum(scorer.judged for scorer in suite.scorers) if judge else 0
    prices = [*(side.price for side in sides), judged and judge and judge.price]
    first_round = (len(sides) - recorded) * sum(row.most_calls for row in rows) + len(sides) * len(
        rows
    ) * judged
    cost_of_a_call = cost_of_an_answer / (1 + judged)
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
