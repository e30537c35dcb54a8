"""Lets answers that were given earlier stand in for a side, which is then never called."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from evals_api.v1.rows_pb2 import RowResult
from evals_server.core import limits
from evals_server.core.errors import InvalidInput
from evals_server.core.metric import COST, FIRST_TOKEN, TOKENS
from evals_server.core.rows import Answer, Row
from evals_server.core.secrets import MASK
from evals_server.core.text import count
from evals_server.core.wire import answer_of
from evals_server.verdict.asks import CHECK, Asks, Step
from evals_server.verdict.table import CANDIDATE, MAIN, Table

_LACKING = Answer(interrupted="no answer was recorded for this question and round")


@dataclass(frozen=True, slots=True)
class Recording:
    """One side's answers. A question that has none gets errored scores, which count as missing evidence."""

    answers: Sequence[Sequence[Answer]]
    """By position, and then by round."""
    checks: Sequence[Sequence[Answer]] = ()
    """By position, the answers that only checked others. They can still tell broken rows from flaky ones."""
    confirmed: frozenset[int] = frozenset()
    """The positions whose failed calls are known to be the side's real behaviour."""
    name: str = ""
    """Where the answers come from."""
    unused: int = 0
    """How many of the answers that were offered fit no row."""

    def answer(self, position: int, round: int, checks_left: int) -> Answer:
        if round == CHECK:
            return self.checks[position][-checks_left]
        given = self.answers[position]
        return given[round - 1] if round <= len(given) else _LACKING

    @property
    def has_passages(self) -> bool:
        return any(answer.contexts for given in self.answers for answer in given)

    def remarks(self) -> list[str]:
        """Say which questions have no answer, and which answers have no question."""
        name, lacking, remarks = self.name, sum(not given for given in self.answers), []
        if lacking:
            remarks.append(f"{name} has no answer to {count(lacking, 'question')}, which counts as missing.")
        if self.unused:
            remarks.append(f"{count(self.unused, 'answer')} in {name} fit no question that was asked.")
        return remarks


def match_answers(
    rows: Sequence[Row], results: Iterable[RowResult], name: str, confirmed_ids: Iterable[str] = ()
) -> Recording:
    """Give each row the answers to its question. Raises InvalidInput if no row gets any.

    An answer goes to the row with its id, unless that row now asks something else. A row's id may change
    with its expected answer, so any other answer goes by its question.
    """
    by_id = {row.id: at for at, row in enumerate(rows)}
    by_question: defaultdict[str, list[int]] = defaultdict(list)
    for at, row in enumerate(rows):
        by_question[row.input].append(at)
    found: list[list[RowResult]] = [[] for _ in rows]
    others = []
    for result in results:
        if (at := by_id.get(result.row_id, -1)) >= 0 and _asks_the_same(rows[at], result):
            found[at].append(result)
        else:
            others.append(result)

    # Rows that ask one question take its answers in turn, and those with one id stay together.
    free: dict[tuple[object, ...], list[int]] = {}
    turns: Counter[tuple[object, ...]] = Counter()
    placed: dict[tuple[object, ...], int] = {}
    taken, unused = {at for at, given in enumerate(found) if given}, 0
    for result in others:
        asked = (result.input, *((message.role, message.content) for message in result.messages))
        if asked not in free:
            free[asked] = [
                at
                for at in by_question.get(result.input, ())
                if at not in taken and len(rows[at].messages) == len(result.messages)
                if _asks_the_same(rows[at], result)
            ]
        at = placed.get((result.row_id, asked), -1)
        if at < 0 and free[asked] and not (result.row_id and turns[asked] >= len(free[asked])):
            at = free[asked][turns[asked] % len(free[asked])]
            turns[asked] += 1
            if result.row_id:
                placed[result.row_id, asked] = at
        if at >= 0 and _asks_the_same(rows[at], result):
            found[at].append(result)
        else:
            unused += not result.uncounted

    ids = set(confirmed_ids)
    confirmed = frozenset(at for at, given in enumerate(found) if given and given[0].row_id in ids)
    answers = [[_as_it_came(result) for result in given if not result.uncounted] for given in found]
    checks = [[_as_it_came(one) for one in given if one.uncounted and not one.round] for given in found]
    if not any(answers):
        raise InvalidInput(
            f"No answer in {name} fits a question of the suite. Check that they belong together."
        )
    if max(map(len, answers)) > limits.ROUNDS:
        raise InvalidInput(f"{name} has more than the limit of {limits.ROUNDS} answers to one question.")
    return Recording(answers, checks, confirmed, name, unused)


def _asks_the_same(row: Row, result: RowResult) -> bool:
    if result.input not in ("", row.input):
        return False
    if result.messages and [(m.role, m.content) for m in result.messages] != [
        (m.role, m.content) for m in row.messages
    ]:
        return False
    if not (row.turns or row.user) or result.error or result.interrupted:
        return not result.transcript or bool(row.turns or row.user)
    played = [turn.input for turn in result.transcript]
    return bool(played) and (played[: len(row.turns)] if row.user else played) == [t.input for t in row.turns]


def _as_it_came(result: RowResult) -> Answer:
    answer = answer_of(result)
    texts = (answer.text, *answer.contexts, *(call.arguments for call in answer.tool_calls))
    if result.shortened or any(MASK in text for text in texts):
        change = "shortened" if result.shortened else "masked"
        return replace(
            answer, interrupted=f"the answer was {change} when it was stored, so it cannot be scored"
        )
    measured = {
        name: score.value
        for name in (TOKENS.name, COST.name, FIRST_TOKEN.name)
        if name in result.scores and (score := result.scores[name]).HasField("value")
        if 0 <= score.value < 2**32
    }
    if not (measured or result.cut or result.cached):
        return answer
    return replace(
        answer,
        cut=result.cut,
        cached=result.cached,
        output_tokens=int(measured[TOKENS.name]) if TOKENS.name in measured else None,
        cost_usd=measured.get(COST.name),
        first_token_ms=measured.get(FIRST_TOKEN.name),
    )


def fit_recordings(
    sides: Sequence[Recording | None], *, some_rows: bool, timed_together: bool = False
) -> list[Recording | None]:
    """Adapt the recordings of a run's or a gate's sides to their job. None is a side that is called."""
    fitted = [replace(each, unused=0) if each and some_rows else each for each in sides]
    # Latency is only comparable when both sides were measured at the same time.
    if len(fitted) > MAIN and (main := fitted[MAIN]) and not timed_together:
        untimed = [[replace(a, latency_ms=None, first_token_ms=None) for a in row] for row in main.answers]
        fitted[MAIN] = replace(main, answers=untimed)
    return fitted


def recorded_steps(table: Table, recordings: Mapping[int, Recording]) -> Iterator[Step]:
    """Yield the steps that put every recorded answer in the table, before any live side is asked."""
    table.recorded = {
        side: [len(checks) for checks in each.checks] or [0] * len(each.answers)
        for side, each in recordings.items()
    }
    rounds = {side: max([1, *map(len, each.answers)]) for side, each in recordings.items()}

    def due(side: int, round: int) -> list[int]:
        """Return the rows to score. The candidate's rounds must be whole, and main's need not be."""
        lacking = table.sides[side].lacking(round) if round <= rounds[side] else []
        if side == CANDIDATE or round == 1:
            return lacking
        return [at for at in lacking if round <= len(recordings[side].answers[at])]

    for round in range(1, max(rounds.values(), default=0) + 1):
        asks = [Asks(side, round, rows) for side in recordings if (rows := due(side, round))]
        begins = len(recordings) == len(table.sides) and table.rounds < round <= rounds[CANDIDATE]
        yield Step(
            asks, "Scoring its recorded answers." if begins and round > 1 else "", round if begins else 0
        )
    for side, recording in recordings.items():
        table.sides[side].confirm_failures(recording.confirmed)
