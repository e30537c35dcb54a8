"""The checks that a plan must pass before anything is asked. Stored jobs and the Python API share them."""

from collections.abc import Container, Mapping, Sequence

from evals_server.config.sides import is_same_call
from evals_server.core.errors import InvalidAppFile, InvalidInput
from evals_server.core.metric import LATENCY
from evals_server.core.rows import Row
from evals_server.targets.settings import TargetSettings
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
