"""Puts a result into words and table cells, so that every surface says the same. It decides nothing.

The terminal, Markdown, the dialog, the pages and the report all show whatever these four return:
`sections` and `facts` for a result, `change_remarks` for a question, and `answer_remarks` for an answer.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from google.protobuf.timestamp_pb2 import Timestamp

from evals_api.v1 import results_pb2 as pb
from evals_api.v1.results_pb2 import VERDICT_PASS, Comparison, MetricComparison
from evals_api.v1.rows_pb2 import SCORE_STATE_ERRORED, ModelUsage, RowResult, Score
from evals_api.v1.runs_pb2 import RowComparison
from evals_server.core.names import is_sha
from evals_server.core.text import count, one_line, shorten
from evals_server.core.wire import Subject, has_ended, runs_of
from evals_server.verdict.changes import from_first_difference
from evals_server.verdict.thresholds import COUNTS, metric_of, parse_name

NOT_MEASURED = "-"
LISTED_MISSES = 3
_BREAKDOWN_METRICS = 3
_BREAKDOWN_ROWS = 12
_ERROR_CHARS = 300
_UNITS = ((86_400, "day"), (3_600, "hour"), (60, "minute"))
_CALL_FAILED = "the call failed"
_SHARED_CHARS = 30
_STANDINGS = {pb.TREND_BETTER: "gained", pb.TREND_WORSE: "lost"}
_LOSSES = {pb.LOSS_BROKEN: "broken", pb.LOSS_FLAKY: "flaky"}
_TRENDS = {pb.TREND_BETTER: "better", pb.TREND_WORSE: "worse", pb.TREND_UNCLEAR: "unclear"}
CAUSES = {
    pb.CAUSE_CALL_FAILED: _CALL_FAILED,
    pb.CAUSE_CUT_OR_EMPTY: "the answer was cut or empty",
    pb.CAUSE_REFUSED: "it refused",
    pb.CAUSE_PASSAGE_MISSED: "the right passage was no longer retrieved",
    pb.CAUSE_PASSAGES_RIGHT: "the passages were right and the answer was not",
    pb.CAUSE_OTHER_TOOL: "another tool was called",
    pb.CAUSE_OTHER: "the answer was worse",
}
_TELLING_CAUSES = CAUSES.keys() - {pb.CAUSE_CALL_FAILED, pb.CAUSE_OTHER}

Fact = tuple[str, str]


@dataclass(frozen=True, slots=True)
class Table:
    headers: list[str]
    rows: list[list[str]]


@dataclass(frozen=True, slots=True)
class Section:
    """A titled part of a result, with labelled lines, a table or both."""

    title: str
    lines: Sequence[Fact] = ()
    table: Table = field(default_factory=lambda: Table([], []))


def sections(subject: Subject, most_rows: int | None = _BREAKDOWN_ROWS) -> list[Section]:
    """List the parts that follow the metrics. `most_rows` cuts long tables, and None keeps them whole."""
    found = [
        _losses(subject.comparison),
        Section("By group", table=breakdown_table(subject.comparison, most_rows)),
        Section("Why questions were lost", cause_counts(subject.comparison)),
    ]
    return [section for section in found if section.lines or section.table.rows]


def _losses(comparison: pb.Comparison) -> Section:
    """Name the broken questions and the flaky ones apart."""
    lines = []
    for loss, total in ((pb.LOSS_BROKEN, comparison.broken_count), (pb.LOSS_FLAKY, comparison.flaky_count)):
        names = [change.row_id for change in comparison.lost if change.loss == loss]
        more = (
            [f"and {total - len(names):,} more" if names else count(total, "question")]
            if total > len(names)
            else []
        )
        if total:
            lines.append((_LOSSES[loss].capitalize(), ", ".join(names + more)))
    return Section("Broken or flaky", lines)


def estimate_section(estimate: pb.Estimate) -> Section:
    """Word what a dry run found."""
    cases = [
        (name, getattr(estimate, name)) for name in ("fewest", "usual", "most") if estimate.HasField(name)
    ]
    rows = []
    for name, usage in cases:
        parts = (usage.target, usage.judge)
        tokens, cost = sum(p.input_tokens + p.output_tokens for p in parts), sum(p.cost_usd for p in parts)
        judge = f"{usage.judge.calls:,}" if usage.judge.calls else ""
        rows.append(
            [
                name,
                f"{usage.target.calls:,}",
                judge,
                f"{tokens:,}" if tokens else "",
                f"${figure(cost)}" if cost else "",
            ]
        )
    notes = (
        [f"Main has already answered {count(estimate.reusable, 'question')}."] if estimate.reusable else []
    )
    if estimate.earlier_gates:
        notes.append(f"The figures draw on {count(estimate.earlier_gates, 'earlier gate')} of this app.")
    else:
        notes.append("This app has no earlier gate, so nothing is known of its noise, tokens or cost.")
    title = f"Nothing was called. {count(estimate.rows, 'question')} would take:"
    table = _table(["", "App calls", "Judge calls", "Tokens", "Cost"], rows)
    return Section(title, [("", note) for note in notes], table)


def _table(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> Table:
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


def verdict_word(verdict: pb.Verdict.ValueType) -> str:
    return pb.Verdict.Name(verdict).removeprefix("VERDICT_").lower() if verdict else ""


def status_word(subject: Subject) -> str:
    """Return the verdict if there is one, and otherwise the job's state."""
    if subject.state == pb.STATE_FINISHED and subject.verdict:
        return verdict_word(subject.verdict)
    return pb.State.Name(subject.state).removeprefix("STATE_").lower()


def headline(subject: Subject) -> str:
    """Say what the verdict means, in words that follow `status_word`."""
    words, broken = _meaning(subject), subject.comparison.broken_count
    if broken and subject.verdict in (pb.VERDICT_PASS, pb.VERDICT_WARN):
        words += f", but {count(broken, 'question')} {'is' if broken == 1 else 'are'} broken"
    if isinstance(subject, pb.Evaluation) and subject.advisory and has_ended(subject):
        words += " (this does not count for promotion)"
    return words


def _meaning(subject: Subject) -> str:
    if not has_ended(subject):
        return "there is no verdict yet"
    if subject.state == pb.STATE_CANCELLED:
        return "stopped before it had a verdict"
    if subject.verdict == pb.VERDICT_PASS and not any(row.verdict for row in subject.comparison.metrics):
        return "measured, with no limits to check"
    gated = isinstance(subject, pb.Evaluation)
    if subject.verdict == pb.VERDICT_FAIL and not subject.comparison.metrics:
        return "the candidate cannot be evaluated as it is"
    return {
        pb.VERDICT_PASS: "the candidate keeps every threshold" if gated else "the app keeps every limit",
        pb.VERDICT_WARN: "no threshold is broken, but not everything could be checked",
        pb.VERDICT_FAIL: f"{'the candidate' if gated else 'the app'} is worse than allowed",
        pb.VERDICT_ERROR: "could not evaluate, so this is not a pass",
    }.get(subject.verdict, "one side of a gate")


def short_commit(commit: str) -> str:
    return commit[:7] if is_sha(commit) else commit


def deployment_name(deployment: pb.Deployment) -> str:
    where = deployment.url or "the suite's target"
    return f"{where} at {short_commit(deployment.commit)}" if deployment.commit else where


def side_name(run: pb.Run) -> str:
    return f"the answers in {run.recorded_from}" if run.recorded_from else deployment_name(run.deployment)


def scope(subject: Subject) -> str:
    """Describe the job's size, as in "support-bot, 50 questions, 2 rounds, 3.1 s"."""
    return ", ".join(filter(None, [subject.suite, extent(subject)]))


def extent(subject: Subject) -> str:
    """Return `scope` without the suite's name."""
    if not (rows := runs_of(subject)[0].rows):
        return ""
    parts = [count(rows, "question")]
    if subject.rounds > 1 or (subject.rounds and isinstance(subject, pb.Evaluation)):
        parts.append(count(subject.rounds, "round"))
    if subject.HasField("finished_at"):
        seconds = (subject.finished_at.ToMilliseconds() - subject.created_at.ToMilliseconds()) / 1000
        parts.append(f"{seconds:.1f} s" if seconds < 120 else duration(seconds))
    return ", ".join(parts)


def against(subject: Subject) -> str:
    """Name main's commit, if it is known, and the age of its answers if they were reused."""
    if not isinstance(subject, pb.Evaluation) or not (commit := subject.baseline.deployment.commit):
        return ""
    age = f", {_baseline_age(subject)}" if subject.HasField("baseline_asked_at") else ""
    return f"against main {short_commit(commit)}{age}"


def duration(seconds: float) -> str:
    size, unit = next(((size, unit) for size, unit in _UNITS if seconds >= 2 * size), (1, "second"))
    return count(max(0, int(seconds // size)), unit)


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
    return _table(["Metric", "Main", value, "Change (95% interval)", "Trend", "Threshold", "Verdict"], rows)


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
    return _table(["Metric", "Mean", "Scored", "Skipped", "Errored"], rows)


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


def breakdown_table(comparison: pb.Comparison, most_rows: int | None = _BREAKDOWN_ROWS) -> Table:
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
    return _table([shown, "Questions", *names], rows)


def _both_sides(group: pb.Breakdown, name: str) -> str:
    sides = (group.baseline, group.candidate) if group.baseline else (group.candidate,)
    return " -> ".join(figure(side[name]) if name in side else NOT_MEASURED for side in sides)


def change_details(change: pb.QuestionChange, *, answers: bool = True) -> list[Fact]:
    """Return the labelled texts of a question that was lost or gained."""
    main, candidate = from_first_difference(change.baseline_answer, change.candidate_answer, _SHARED_CHARS)
    details = [
        ("expected", " | ".join(change.expected)),
        *([("main", main), ("candidate", candidate)] if answers else []),
        ("why", change.reason),
    ]
    return [(label, text) for label, text in details if text] + change_remarks(change)


def change_remarks(change: pb.QuestionChange) -> list[Fact]:
    """List what there is to say of a question on two sides besides its answers and its scores."""
    if change.metric:
        scores = " ".join(f"{build.score:.2g}" for build in change.history)
        lines = [
            ("cause", CAUSES[change.cause] if change.cause in _TELLING_CAUSES else ""),
            (_LOSSES.get(change.loss, ""), change.loss_counts and f"right answers: {change.loss_counts}"),
            (
                "before",
                scores and f"{scores} ({count(len(change.history), 'earlier build')}, the oldest first)",
            ),
        ]
        return [(label, text) for label, text in lines if text]
    return [("note", "No metric has a score on both sides, so the sides were not compared on it.")]


def question_standing(row: RowComparison) -> str:
    return _STANDINGS.get(row.trend) or ("same" if row.change.metric else "not compared")


def question_score(row: RowComparison) -> str:
    if row.candidate.error:
        return _CALL_FAILED
    if row.change.metric:
        return change_score(row.change)
    return "main's call failed" if row.baseline.error else ""


def change_score(change: pb.QuestionChange) -> str:
    means = f"main {figure(change.baseline_score)}, candidate {figure(change.candidate_score)}"
    return f"{change.metric}: {change.counts or means}"


def change_counts(comparison: pb.Comparison) -> str:
    kinds = zip((comparison.broken_count, comparison.flaky_count), _LOSSES.values(), strict=True)
    told = ", ".join(f"{number:,} {word}" for number, word in kinds if number)
    lost = f"{count(comparison.lost_count, 'question')} lost{f' ({told})' if told else ''}"
    return f"{lost}, {comparison.gained_count:,} gained"


def cause_counts(comparison: pb.Comparison) -> list[Fact]:
    """Give the one line that counts the lost questions by cause, unless no cause could be seen at all."""
    if all(found.cause == pb.CAUSE_OTHER for found in comparison.causes):
        return []
    counts = (f"{CAUSES.get(found.cause, 'another cause')} ({found.count:,})" for found in comparison.causes)
    return [("Causes", "; ".join(counts))]


def when(moment: Timestamp) -> str:
    return f"{moment.ToDatetime():%Y-%m-%d %H:%M}"


def facts(subject: Subject, failures: Mapping[str, str]) -> list[Fact]:
    """List who was asked, at what cost, and who was told. `failures` is as in `Examples`."""
    runs = runs_of(subject)
    lines = _sides(subject, failures) if runs[0].rows else []
    lines += [
        ("Coverage", f"{name}: {found.scored} scored, {found.skipped} skipped, {found.errored} errored")
        for name, found in sorted(runs[0].metrics.items())
        if found.errored or (found.skipped and not runs[0].errors)
    ]
    used = {"app": _usage(subject.usage.target), "judge": _usage(subject.usage.judge)}
    if usage := "; ".join(f"{who}: {text}" for who, text in used.items() if text):
        lines.append(("Usage", usage))
    if isinstance(subject, pb.Evaluation) and subject.advisory:
        lines.append(("Promotion", f"It does not count. {subject.advisory}"))
    lines += [("Note", note) for note in subject.notes]
    return lines + [report_fact(report, subject.id) for report in subject.reports]


def report_text(report: pb.Report) -> str:
    return f"{report.reporter} {report.url}".strip()


def report_fact(report: pb.Report, subject_id: str) -> Fact:
    if report.delivered:
        return "Reported", report_text(report)
    retry = f"Send it again with `evals runs report {subject_id}`."
    return "Undelivered", f"{report.reporter}: {report.error.rstrip('.')}. {retry}"


def _sides(subject: Subject, failures: Mapping[str, str]) -> list[Fact]:
    def side(run: pb.Run, age: str = "") -> str:
        line = ", ".join(filter(None, [deployment_name(run.deployment), age]))
        if run.recorded_from:
            line = side_name(run)
        if not run.errors:
            return line
        why = f", such as: {one_line(failures[run.id], _ERROR_CHARS)}" if run.id in failures else ""
        return f"{line}\n{count(run.errors, 'failed call')}{why}"

    if not isinstance(subject, pb.Evaluation):
        return [("Target", side(subject))]
    main = side(subject.baseline, _baseline_age(subject)) if subject.HasField("baseline") else "none"
    rounds = [(f"Round {asked.number}", asked.why) for asked in subject.round_log if asked.why]
    return [("Candidate", side(subject.candidate)), ("Main", main), *rounds]


def _baseline_age(evaluation: pb.Evaluation) -> str:
    if not evaluation.HasField("baseline_asked_at"):
        return "asked afresh" if evaluation.baseline.metrics else ""
    age = evaluation.created_at.ToSeconds() - evaluation.baseline_asked_at.ToSeconds()
    return f"answers reused from {duration(age)} earlier"


def _usage(usage: ModelUsage) -> str:
    parts = [count(usage.calls, "call")] if usage.calls or usage.cache_hits else []
    if usage.cache_hits:
        parts.append(f"{usage.cache_hits:,} from the cache")
    if tokens := usage.input_tokens + usage.output_tokens:
        parts.append(count(tokens, "token"))
    if usage.cost_usd:
        parts.append(f"${figure(usage.cost_usd)}")
    return ", ".join(parts)


@dataclass(frozen=True, slots=True)
class Examples:
    """A few rows and errors that explain a result."""

    misses: list[RowResult] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)
    """By run id, why one call failed. It is never the call for a production question."""


def needs_misses(subject: Subject) -> bool:
    if subject.comparison.lost_count:
        return False
    return subject.verdict != VERDICT_PASS or len(runs_of(subject)) == 1


def score_under(figures: MetricComparison, result: RowResult) -> tuple[str, Score] | None:
    """Find the row's score that counts towards a figure such as "latency_ms.p95" or "contains[area=tax]"."""
    selector = parse_name(figures.metric)
    if selector.tag:
        tag, value = selector.tag
        if value != (result.source if tag == "source" else result.tags.get(tag)):
            return None
    name = selector.metric
    return (name, result.scores[name]) if name in result.scores else None


def breaks_limit(figures: MetricComparison, value: float) -> bool:
    return (figures.HasField("min") and value < figures.min) or (
        figures.HasField("max") and value > figures.max
    )


def shortfalls(result: RowResult, comparison: Comparison) -> list[str]:
    """Describe the row's failed call, or each score that errored, is outside a limit or is zero."""
    if result.error:
        return [result.error]
    lines = {}
    for figures in comparison.metrics:
        if found := score_under(figures, result):
            name, score = found
            earned_nothing = score.value == 0 and not figures.lower_is_better
            short = score.HasField("value") and (earned_nothing or breaks_limit(figures, score.value))
            if short or score.state == SCORE_STATE_ERRORED:
                lines[name] = score_line(name, score)
    return list(lines.values())


def score_line(name: str, score: Score) -> str:
    return f"{_score_text(name, score)}: {score.reason}" if score.reason else _score_text(name, score)


def _score_text(name: str, score: Score) -> str:
    absent = "errored" if score.state == SCORE_STATE_ERRORED else "skipped"
    return f"{name} {figure(score.value) if score.HasField('value') else absent}"


def miss_details(result: RowResult, comparison: Comparison) -> list[tuple[str, str]]:
    expected = ("expected", " | ".join(result.expected))
    details = [expected, *(transcript_lines(result) or [("answer", result.answer)])]
    details += [("why", line) for line in shortfalls(result, comparison)]
    return [(label, text) for label, text in details if text] + answer_remarks(result)


def transcript_lines(result: RowResult) -> list[Fact]:
    """List who said what in a conversation, with the tools that the app called on the way."""
    lines = []
    for turn in result.transcript:
        calls = [("tool", f"{call.name}({call.arguments})") for call in turn.tool_calls]
        lines += [("user", turn.input), *calls, ("app", turn.answer)]
    return [(label, text) for label, text in lines if text]


def answer_remarks(result: RowResult) -> list[Fact]:
    """List what there is to say of an answer besides its text and its scores."""
    turns = len(result.transcript)
    remarks = [
        ("turns", turns > 1 and f"The answer is the last reply of a conversation of {turns} turns."),
        ("stopped", result.interrupted),
        ("note", result.cached and "The reply came from a cache."),
        ("note", result.cut and "The model stopped at its limit on tokens."),
        ("note", result.shortened and "Long texts were cut after scoring."),
    ]
    return [(label, text) for label, text in remarks if text]


def first_score(result: RowResult, comparison: Comparison) -> str:
    """Give the row's score on the metric that matters most, for a list of answers."""
    if result.error:
        return _CALL_FAILED
    names = [figures.metric for figures in comparison.metrics] + sorted(result.scores)
    return next((_score_text(name, result.scores[name]) for name in names if name in result.scores), "")


def withheld_input(row_id: str) -> str:
    """Return what stands for a production question where its text may not be shown."""
    return f"(production question {row_id})"


def answer_stand_in(result: RowResult) -> str:
    """Say why there is no answer to show, or return "" if there is one."""
    if result.error:
        return _CALL_FAILED
    if result.answer:
        return ""
    return "withheld" if result.personal and result.input == withheld_input(result.row_id) else "no text"
