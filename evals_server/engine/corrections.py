"""Gives an answer the score that a person gave to the same answer to the same question."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from evals_api.v1.rows_pb2 import CorrectedBy, RowResult, Score, Turn
from evals_server.core.rows import Row
from evals_server.core.text import fingerprint
from evals_server.datasets.rows import row_to_json
from evals_server.scorers.base import Scorer
from evals_server.scorers.catalog import Profile
from evals_server.scorers.panel import Derived

_NOT_THE_QUESTION = ("id", "tags", "min_score", "output", "output_contexts", "tool_calls")
_READ_ONLY_TEXT = frozenset(
    {
        *("contains", "exact_match", "answer_match", "regex", "json_valid", "json_match", "safety"),
        *("correctness", "equivalence", "completeness", "fluency", "relevance_to_query", "summarization"),
        *("guidelines", "expectations_guidelines"),
    }
)
"""For these scorers, answers with one text are the same, whatever their passages and tool calls."""


class CorrectedScore(NamedTuple):
    question: str
    """The digest of the question."""
    answer: str
    """The digest of the answer."""
    metric: str
    score: Score


class Corrections:
    """The corrections that hold for a set of scorers. Those made under other settings of a scorer do not."""

    def __init__(self, scorers: Sequence[Scorer], profile: Profile | None) -> None:
        self._derived = Derived(scorers, profile)
        self.scorers = {
            metric.name: scorer
            for scorer in scorers
            for metric in scorer.metrics
            if metric.quality and not scorer.pairwise
        }
        """By metric, the scorers whose scores may be corrected."""
        self._by_question: defaultdict[str, dict[tuple[str, str], Score]] = defaultdict(dict)
        self.used: set[str] = set()
        """The ids of the corrections that have been applied."""

    def revision(self, metric: str) -> str:
        return fingerprint(self.scorers[metric].to_entry())[:12]

    def add(self, entries: Iterable[CorrectedScore]) -> None:
        """Take corrections, the oldest first."""
        revisions = {metric: self.revision(metric) for metric in self.scorers}
        for question, answer, metric, score in entries:
            if revisions.get(metric) == score.corrected.scorer_revision:
                self._by_question[question][metric, answer] = score

    def answer_digest(self, result: RowResult, metric: str) -> str:
        """Return a digest of as much of the answer as the metric's scorer may read."""
        parts: list[object] = [result.answer, [(turn.input, turn.answer) for turn in result.transcript]]
        if self.scorers[metric].kind not in _READ_ONLY_TEXT:
            replies: list[RowResult | Turn] = [result, *result.transcript]
            for each in replies:
                parts += [list(each.contexts), [(call.name, call.arguments) for call in each.tool_calls]]
        return fingerprint(parts)[:32]

    def apply(self, row: Row, result: RowResult, *, keep_others: bool = False) -> bool:
        """Write the scores that hold for this answer into it, and say whether that changed it.

        A reused answer of main may come with corrections that do not hold here. They are taken back, unless
        `keep_others` is set.
        """
        scores = result.scores if result.reused and not keep_others else {}
        had = {name for name in scores if scores[name].HasField("corrected")}
        if not (self._by_question or had) or why_not_correctable(result):
            return False
        wanted = {
            metric: score
            for (metric, answer), score in self._by_question.get(question_digest(row), {}).items()
            if metric in result.scores and answer == self.answer_digest(result, metric)
        }
        self.used.update(score.corrected.id for score in wanted.values())
        changed = [
            metric
            for metric in {*wanted, *had}
            if result.scores[metric].corrected.id != wanted.get(metric, Score()).corrected.id
        ]
        for metric in changed:
            _replace(result.scores[metric], wanted.get(metric))
        if changed:
            self._derived.write(row, result)
        return bool(changed)


def question_digest(row: Row) -> str:
    """Return a digest of what a row asks and expects. A new expected answer makes it another question."""
    left_out: tuple[str, ...] = _NOT_THE_QUESTION
    if row.output is not None and row.output_contexts is None:
        left_out += ("contexts",)
    return fingerprint({key: value for key, value in row_to_json(row).items() if key not in left_out})[:32]


def why_not_correctable(result: RowResult) -> str:
    if result.error:
        return "its call failed, so there is no answer to score"
    if result.interrupted:
        return result.interrupted
    return "it was too long to store whole" if result.shortened else ""


def scorers_own(score: Score) -> Score:
    """Return a score as its scorer gave it."""
    if not score.HasField("corrected"):
        return Score.FromString(score.SerializeToString())
    was = score.corrected
    value = was.original_value if was.HasField("original_value") else None
    return Score(value=value, reason=was.original_reason, state=was.original_state)


def _replace(score: Score, correction: Score | None) -> None:
    own = scorers_own(score)
    score.CopyFrom(own if correction is None else correction)
    if correction is not None:
        value = own.value if own.HasField("value") else None
        score.corrected.MergeFrom(
            CorrectedBy(original_value=value, original_reason=own.reason, original_state=own.state)
        )
