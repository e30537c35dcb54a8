"""Puts one row into words: its answer, its scores, and how it changed from main to the candidate.

Every surface shows whatever `change_remarks` returns for a row, and `answer_remarks` for an answer.
"""

from dataclasses import dataclass, field

from evals_api.v1 import results_pb2 as pb
from evals_api.v1.results_pb2 import VERDICT_PASS, Comparison, MetricComparison
from evals_api.v1.rows_pb2 import SCORE_STATE_ERRORED, RowResult, Score
from evals_api.v1.runs_pb2 import RowComparison
from evals_server.core.text import count
from evals_server.core.wire import Subject, runs_of
from evals_server.reporters.figures import Fact, figure
from evals_server.verdict.changes import from_first_difference
from evals_server.verdict.thresholds import parse_name

LISTED_MISSES = 3
_CALL_FAILED = "the call failed"
_SHARED_CHARS = 30
_STANDINGS = {pb.TREND_BETTER: "gained", pb.TREND_WORSE: "lost"}
LOSSES = {pb.LOSS_BROKEN: "broken", pb.LOSS_FLAKY: "flaky"}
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
        scores = ", ".join(f"{build.score:.2g}" for build in change.history)
        lines = [
            ("cause", CAUSES[change.cause] if change.cause in _TELLING_CAUSES else ""),
            (LOSSES.get(change.loss, ""), change.loss_counts and f"right answers: {change.loss_counts}"),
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
