"""Formats a result's figures, and lays them out as tables of metrics and of groups."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from evals_api.v1 import results_pb2 as pb
from evals_server.core.text import shorten
from evals_server.core.wire import Subject, runs_of, verdict_word
from evals_server.verdict.thresholds import COUNTS, metric_of

NOT_MEASURED = "-"
_BREAKDOWN_METRICS = 3
BREAKDOWN_ROWS = 12
_TRENDS = {pb.TREND_BETTER: "better", pb.TREND_WORSE: "worse", pb.TREND_UNCLEAR: "unclear"}
Fact = tuple[str, str]


@dataclass(frozen=True, slots=True)
class Table:
    headers: list[str]
    rows: list[list[str]]


def filled_table(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> Table:
    """Build a table without the columns that no row fills."""
    filled = [index for index in range(len(headers)) if any(row[index] for row in rows)]
    return Table([headers[index] for index in filled], [[row[index] for index in filled] for row in rows])


def figure(value: float) -> str:
    return f"{value:z,.{_decimals(abs(value))}f}"


def _decimals(size: float) -> int:
    if size >= 10:
        return 0 if size >= 100 else 1
    # A cost of a few millionths of a dollar must not read as zero, but rounding error should.
    return 6 if 5e-7 <= size < 0.001 else 3


def cell(row: pb.MetricComparison, field: Literal["candidate", "baseline"]) -> str:
    """Format one side's figure. All of a metric's figures get the same number of decimals."""
    return _format_for(row, getattr(row, field)) if row.HasField(field) else NOT_MEASURED


def _format_for(row: pb.MetricComparison, value: float, sign: str = "") -> str:
    decimals = _decimals(max(abs(row.candidate), abs(row.baseline)))
    if metric_of(row.metric) in COUNTS and value.is_integer():
        decimals = 0
    return f"{value:{sign if round(value, decimals) else ''}z,.{decimals}f}"


def metrics_table(comparison: pb.Comparison, *, compared: bool) -> Table:
    rows = [
        [
            row.metric,
            cell(row, "baseline") if compared else "",
            cell(row, "candidate"),
            f"{change_text(row)} ({interval})" if (interval := interval_text(row)) else change_text(row),
            trend_word(row),
            threshold_text(row, compared=compared),
            verdict_word(row.verdict) + (" (close)" if row.close else ""),
        ]
        for row in comparison.metrics
    ]
    value = "Candidate" if compared else "Value"
    return filled_table(
        ["Metric", "Main", value, "Change (95% interval)", "Trend", "Threshold", "Verdict"], rows
    )


def summaries_table(run: pb.Run) -> Table:
    """Tabulate a run that has no comparison: one under way, cancelled, or a side of a gate."""
    rows = [
        [
            name,
            figure(found.mean) if found.HasField("mean") else NOT_MEASURED,
            *map(str, (found.scored, found.skipped, found.errored)),
        ]
        for name, found in sorted(run.metrics.items())
    ]
    return filled_table(["Metric", "Mean", "Scored", "Skipped", "Errored"], rows)


def subject_table(subject: Subject) -> Table:
    runs = runs_of(subject)
    if subject.comparison.metrics:
        return metrics_table(subject.comparison, compared=len(runs) > 1)
    return summaries_table(runs[0])


def trend_word(row: pb.MetricComparison) -> str:
    if not row.HasField("change"):
        return ""
    if not (row.change or row.change_low or row.change_high):
        return "same"
    if row.HasField("change_low") or row.trend != pb.TREND_UNCLEAR:
        return _TRENDS.get(row.trend, "")
    # A count is exact. A percentile has no interval by which to call it clear or unclear.
    if metric_of(row.metric) in COUNTS:
        return "better" if (row.change < 0) == row.lower_is_better else "worse"
    return ""


def change_text(row: pb.MetricComparison) -> str:
    return _format_for(row, row.change, "+") if row.HasField("change") else ""


def interval_text(row: pb.MetricComparison) -> str:
    low, high = (_format_for(row, end, "+") for end in (row.change_low, row.change_high))
    # A change in latency can be too small to matter, and an interval that misses 0 would then mislead.
    too_small = row.trend == pb.TREND_UNCLEAR and row.change_low * row.change_high > 0
    return "" if low == high or too_small else f"{low} to {high}"


def threshold_text(row: pb.MetricComparison, *, compared: bool) -> str:
    """Describe a threshold. Without a main, a tolerance is not checked, so it is not shown."""
    parts = [f"{name} {getattr(row, name):.12g}" for name in ("min", "max") if row.HasField(name)]
    if compared and row.HasField("tolerance"):
        # One that was written as a share of main has been worked out, to many digits.
        parts.append(f"tolerance {float(f'{row.tolerance:.4g}'):.12g}")
    return ", ".join(parts)


def breakdown_table(comparison: pb.Comparison, most_rows: int | None = BREAKDOWN_ROWS) -> Table:
    """Tabulate the groups that fell most, or score lowest, on the first few quality metrics."""
    sizes: dict[str, int] = {}
    for group in comparison.breakdowns:
        sizes[group.tag] = sizes.get(group.tag, 0) + 1
    groups = [group for group in comparison.breakdowns if sizes[group.tag] > 1]
    names = [
        row.metric
        for row in comparison.metrics
        if not row.lower_is_better and any(row.metric in group.candidate for group in groups)
    ][:_BREAKDOWN_METRICS]
    if not names:
        return Table([], [])
    groups.sort(key=lambda group: group.candidate.get(names[0], 1) - group.baseline.get(names[0], 0))
    rows = [
        [
            shorten(f"{group.tag}={group.value}", 40),
            str(group.rows),
            *(_both_sides(group, name) for name in names),
        ]
        for group in groups[:most_rows]
    ]
    shown = "Group" if len(rows) == len(groups) else f"Group (worst {len(rows)} of {len(groups)})"
    return filled_table([shown, "Questions", *names], rows)


def _both_sides(group: pb.Breakdown, name: str) -> str:
    sides = (group.baseline, group.candidate) if group.baseline else (group.candidate,)
    return " -> ".join(figure(side[name]) if name in side else NOT_MEASURED for side in sides)
