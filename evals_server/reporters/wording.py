"""Puts a whole result into words, so that every surface says the same. It decides nothing.

The terminal, Markdown, the dialog, the pages and the report all show whatever `sections` and `facts` return.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from google.protobuf.timestamp_pb2 import Timestamp

from evals_api.v1 import results_pb2 as pb
from evals_api.v1.rows_pb2 import ModelUsage
from evals_server.core.names import is_sha
from evals_server.core.text import count, one_line
from evals_server.core.wire import Subject, has_ended, runs_of, verdict_word
from evals_server.reporters.figures import BREAKDOWN_ROWS, Fact, Table, breakdown_table, figure, filled_table
from evals_server.reporters.row_wording import CAUSES, LOSSES

_ERROR_CHARS = 300
_UNITS = ((86_400, "day"), (3_600, "hour"), (60, "minute"))


@dataclass(frozen=True, slots=True)
class Section:
    """A titled part of a result, with labelled lines, a table or both."""

    title: str
    lines: Sequence[Fact] = ()
    table: Table = field(default_factory=lambda: Table([], []))


def sections(subject: Subject, most_rows: int | None = BREAKDOWN_ROWS) -> list[Section]:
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
            lines.append((LOSSES[loss].capitalize(), ", ".join(names + more)))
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
    table = filled_table(["", "App calls", "Judge calls", "Tokens", "Cost"], rows)
    return Section(title, [("", note) for note in notes], table)


def status_word(subject: Subject) -> str:
    """Return the verdict if there is one, and otherwise the job's state."""
    if subject.state == pb.STATE_FINISHED and subject.verdict:
        return verdict_word(subject.verdict)
    return pb.State.Name(subject.state).removeprefix("STATE_").lower()


def headline(subject: Subject) -> str:
    """Say what the verdict means, in words that follow `status_word`."""
    words, broken = _meaning(subject), subject.comparison.broken_count
    if broken and subject.verdict in (pb.VERDICT_PASS, pb.VERDICT_WARN):
        joint = "and" if subject.verdict == pb.VERDICT_WARN else "but"
        words += f", {joint} {count(broken, 'question')} {'is' if broken == 1 else 'are'} broken"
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


def change_counts(comparison: pb.Comparison) -> str:
    kinds = zip((comparison.broken_count, comparison.flaky_count), LOSSES.values(), strict=True)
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
