"""Measures how well a scorer, or a column of stored verdicts, agrees with people's labels."""

import asyncio
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from random import Random

from evals_api.v1.gate_pb2 import Correction
from evals_api.v1.rows_pb2 import SCORE_STATE_ERRORED, SCORE_STATE_SCORED, RowResult, Score
from evals_server.config.suites import Suite
from evals_server.core.errors import InvalidInput, NotFound, suggest
from evals_server.core.metric import Metric
from evals_server.core.rows import Answer, Row
from evals_server.core.secrets import redact
from evals_server.core.text import one_line
from evals_server.core.wire import answer_of
from evals_server.datasets.files import Labelled
from evals_server.datasets.rows import row_from_message
from evals_server.engine.evaluate import score_answers
from evals_server.engine.plan import with_row_scorers
from evals_server.jobs.context import Services
from evals_server.scorers.base import Scorer
from evals_server.scorers.panel import ASSERT
from evals_server.verdict.estimates import rounding
from evals_server.verdict.scoreboard import percentile
from evals_server.verdict.thresholds import directing_threshold, lower_is_better

_DRAWS = 4_000
_TEXT_CHARS = 300


@dataclass(frozen=True, slots=True)
class Agreement:
    """How many answers a scorer and a person each passed or failed."""

    true_passes: int
    true_fails: int
    false_passes: int
    """The scorer passed it, and the person did not."""
    misses: int
    """The person passed it, and the scorer did not."""

    @classmethod
    def of(cls, pairs: Iterable[tuple[bool, bool]]) -> "Agreement":
        """Count pairs of (the scorer passed the answer, the person passed it)."""
        seen = Counter(pairs)
        return cls(seen[True, True], seen[False, False], seen[True, False], seen[False, True])

    @property
    def _cells(self) -> tuple[int, int, int, int]:
        return self.true_passes, self.true_fails, self.false_passes, self.misses

    @property
    def rows(self) -> int:
        return sum(self._cells)

    @property
    def share(self) -> float | None:
        return (self.true_passes + self.true_fails) / self.rows if self.rows else None

    @property
    def kappa(self) -> float | None:
        """Cohen's kappa, or None if both always gave one and the same verdict."""
        return _kappa(*self._cells)

    def kappa_interval(self) -> tuple[float, float] | None:
        """Return kappa's 95% interval, from the Jeffreys posterior of the four counts.

        The textbook standard error is 0 at perfect agreement, and would call ten lucky rows certain.
        """
        if (kappa := self.kappa) is None:
            return None
        random = Random(0)
        draws = (_kappa(*(random.gammavariate(cell + 0.5, 1) for cell in self._cells)) for _ in range(_DRAWS))
        ordered = sorted(draw for draw in draws if draw is not None)
        return min(kappa, percentile(ordered, 2.5)), max(kappa, percentile(ordered, 97.5))


def _kappa(both: float, neither: float, only_scorer: float, only_person: float) -> float | None:
    chance = (both + only_scorer) * (neither + only_scorer) + (both + only_person) * (neither + only_person)
    return 2 * (both * neither - only_scorer * only_person) / chance if chance else None


@dataclass(frozen=True, slots=True)
class Rules:
    """The options of a calibration."""

    label: str = "label"
    """The column of people's labels."""
    cutoff: float = 0.5
    """A score passes from here up; where lower is better, below it."""
    worst: int = 10
    """How many disagreements to list."""


@dataclass(frozen=True, slots=True)
class Disagreement:
    """An answer that only one of the scorer and the person passed."""

    line: int
    kind: str
    """Either "false pass" or "miss"."""
    score: float
    label: float
    input: str
    expected: list[str]
    output: str
    reason: str


@dataclass(frozen=True, slots=True)
class Calibration:
    """The report on one metric or column of verdicts."""

    name: str
    rows: int
    """The number of rows with both a label and a score."""
    skipped: int
    errored: int
    agreement: float | None
    kappa: float | None
    kappa_low: float | None
    kappa_high: float | None
    true_passes: int
    true_fails: int
    false_passes: int
    misses: int
    why_unscored: str
    """The reason of the first errored score, or else of the first skipped one."""
    disagreements: list[Disagreement]


def with_labels(rows: Sequence[Labelled], rules: Rules) -> list[Labelled]:
    if not (labelled := [row for row in rows if rules.label in row.marks]):
        raise InvalidInput(f"Every {rules.label!r} is blank. Label some answers yes or no.")
    return labelled


def calibrate_column(rows: Sequence[Labelled], column: str, rules: Rules) -> Calibration:
    scores = [
        Score(value=row.marks[column], state=SCORE_STATE_SCORED)
        if column in row.marks
        else Score(reason="the verdict is blank")
        for row in rows
    ]
    return _compare(column, rows, scores, rules, lower=False)


async def calibrate_scorers(
    svc: Services, suite: Suite, rows: Sequence[Labelled], names: Sequence[str], rules: Rules
) -> list[Calibration]:
    """Score the recorded answers with the named scorers, or with all. The suite's target is never called."""
    scorers = _named_scorers(suite, names)
    answered = [labelled.row for labelled in rows if labelled.row.output is not None]
    if not answered:
        raise InvalidInput("No labelled row has an `output` to score. Name its column: --column output=NAME.")
    scored = await _score(svc, scorers, [(row, row.recorded_answer) for row in answered])
    results = {row.id: result for row, result in zip(answered, scored, strict=True)}
    unanswered = Score(reason="the row has no output")
    calibrations = []
    for metric in (metric for scorer in scorers for metric in _quality_metrics(scorer)):
        scores = [
            results[row.row.id].scores[metric.name] if row.row.id in results else unanswered for row in rows
        ]
        lower = lower_is_better(metric, directing_threshold(metric.name, suite.thresholds))
        calibrations.append(await asyncio.to_thread(_compare, metric.name, rows, scores, rules, lower=lower))
    return calibrations


async def calibrate_on_corrections(
    svc: Services, suite: Suite, corrections: Sequence[Correction], names: Sequence[str], rules: Rules
) -> list[Calibration]:
    """Take each corrected score as the label of its answer, for its own metric. The newest comes first."""
    calibrations = []
    for scorer in _named_scorers(suite, names):
        for metric in _quality_metrics(scorer):
            newest = {_about(one): one for one in reversed(corrections) if one.metric == metric.name}
            if not newest:
                continue
            lower = lower_is_better(metric, directing_threshold(metric.name, suite.thresholds))
            labelled, pairs = [], []
            for number, entry in enumerate(newest.values(), 1):
                row = replace(row_from_message(entry.row), personal=entry.answer.personal)
                passes = (entry.value >= rules.cutoff - rounding(rules.cutoff)) != lower
                labelled.append(
                    Labelled(number, replace(row, output=entry.answer.answer), {rules.label: passes})
                )
                pairs.append((row, answer_of(entry.answer)))
            scores = [
                result.scores.get(metric.name, Score()) for result in await _score(svc, [scorer], pairs)
            ]
            calibrations.append(_compare(metric.name, labelled, scores, rules, lower=lower))
    if not calibrations:
        raise InvalidInput(
            f"No score of {', '.join(names) or f'suite {suite.name!r}'} has been corrected. "
            "Correct some with `evals runs correct`."
        )
    return calibrations


def _about(entry: Correction) -> tuple[object, ...]:
    return entry.instance, entry.row.input, *entry.row.expected, entry.answer.answer, *entry.answer.contexts


async def _score(
    svc: Services, scorers: Sequence[Scorer], pairs: Sequence[tuple[Row, Answer]]
) -> list[RowResult]:
    if ASSERT.name in (scorer.name for scorer in scorers):
        scorers = with_row_scorers(scorers, {}, [row for row, _ in pairs])[0]
    else:
        pairs = [(replace(row, assertions=()), answer) for row, answer in pairs]
    async with svc.open_panel(scorers) as panel:
        return (await score_answers(panel, pairs))[0]


def _quality_metrics(scorer: Scorer) -> list[Metric]:
    return [metric for metric in scorer.metrics if metric.quality and not scorer.pairwise]


def _named_scorers(suite: Suite, names: Sequence[str]) -> list[Scorer]:
    usable = {scorer.name: scorer for scorer in suite.scorers if _quality_metrics(scorer)}
    if not usable:
        raise InvalidInput(
            f"Suite {suite.name!r} has no scorer that rates an answer. Add one, such as contains."
        )
    for name in names:
        if name not in usable:
            raise NotFound(
                f"Suite {suite.name!r} has no scorer {name!r} to calibrate. {suggest(name, usable)}"
            )
    return [scorer for name, scorer in usable.items() if not names or name in names]


def _compare(
    name: str, rows: Sequence[Labelled], scores: Sequence[Score], rules: Rules, *, lower: bool
) -> Calibration:
    def passes(score: Score) -> bool:
        return (score.value >= rules.cutoff - rounding(rules.cutoff)) != lower

    def accepted(row: Labelled) -> bool:
        return row.marks[rules.label] >= 0.5

    scored = [(row, score) for row, score in zip(rows, scores, strict=True) if score.HasField("value")]
    errored = [score for score in scores if score.state == SCORE_STATE_ERRORED]
    unscored = errored or [score for score in scores if not score.HasField("value")]
    agreement = Agreement.of((passes(score), accepted(row)) for row, score in scored)
    low, high = agreement.kappa_interval() or (None, None)
    wrong = [(row, score) for row, score in scored if passes(score) != accepted(row)]
    wrong.sort(key=lambda pair: -abs(pair[1].value - rules.cutoff))
    false_passes, misses = (
        _distinct_questions_first([pair for pair in wrong if passes(pair[1]) == kind])
        for kind in (True, False)
    )
    # Half of the list for each kind, where both have enough: a 0/1 scorer's mistakes are all equally bad.
    shown = min(len(false_passes), max((rules.worst + 1) // 2, rules.worst - len(misses)))
    return Calibration(
        name=name,
        rows=agreement.rows,
        skipped=len(scores) - len(scored) - len(errored),
        errored=len(errored),
        agreement=agreement.share,
        kappa=agreement.kappa,
        kappa_low=low,
        kappa_high=high,
        true_passes=agreement.true_passes,
        true_fails=agreement.true_fails,
        false_passes=agreement.false_passes,
        misses=agreement.misses,
        why_unscored=_short(unscored[0].reason) if unscored else "",
        disagreements=[
            *(_disagreement("false pass", *pair, rules) for pair in false_passes[:shown]),
            *(_disagreement("miss", *pair, rules) for pair in misses[: rules.worst - shown]),
        ],
    )


def _distinct_questions_first(pairs: list[tuple[Labelled, Score]]) -> list[tuple[Labelled, Score]]:
    """Put one answer to each question before any second one, which would mostly show the same mistake."""
    first = {labelled.row.input: labelled for labelled, _ in reversed(pairs)}
    return sorted(pairs, key=lambda pair: first[pair[0].row.input] is not pair[0])


def _disagreement(kind: str, labelled: Labelled, score: Score, rules: Rules) -> Disagreement:
    row, label = labelled.row, labelled.marks[rules.label]
    if row.personal:
        return Disagreement(
            labelled.line, kind, score.value, label, "(from production, not shown)", [], "", ""
        )
    texts = _short(row.input), [*map(_short, row.expected)], _short(row.output or ""), _short(score.reason)
    return Disagreement(labelled.line, kind, score.value, label, *texts)


def _short(text: str) -> str:
    return one_line(redact(text), _TEXT_CHARS)
