"""Works a finished job's verdict out again from its stored scores, with no call to an app or a judge."""

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from evals_api.v1.results_pb2 import VERDICT_ERROR, VERDICT_PASS, Reason
from evals_api.v1.rows_pb2 import RowResult
from evals_server.verdict.decision import ALLOWING, Decision
from evals_server.verdict.drift import SpotCheck
from evals_server.verdict.rounds import next_asks
from evals_server.verdict.stopping import why_again
from evals_server.verdict.table import CANDIDATE, MAIN, Caps, Table

_MARKS = ("confirmed", "doubted")
_AGAIN = "Gate it again: the correction will apply."


def findings_of(table: Table) -> dict[str, Any]:
    """Return, as JSON data, what a table knows that its answers do not show. This is a stored format."""
    findings: dict[str, Any] = {"cut_short": table.cut_short}
    for kind in _MARKS:
        findings[kind] = [
            (side, round, at)
            for side, board in enumerate(table.sides)
            for round, scores in board.by_round.items()
            for at in sorted(getattr(scores, kind))
        ]
    return {name: found for name, found in findings.items() if found}


class Replay:
    """Puts a job's stored answers into a table, which then stands as it did when the job ended."""

    def __init__(self, table: Table, *, live: Sequence[bool]) -> None:
        """`live` says of each side whether the job could ask it."""
        self.table, self._live = table, live
        self._checks: defaultdict[tuple[int, int], deque[RowResult]] = defaultdict(deque)

    def add(self, side: int, result: RowResult) -> None:
        if not result.round:
            checked = RowResult(position=result.position, error=result.error, cached=result.cached)
            checked.scores.MergeFrom(result.scores)
            self._checks[side, result.position].append(checked)
        elif not result.uncounted:
            self.table.add(side, result)

    def finish(self, findings: Mapping[str, Any]) -> list[Reason]:
        """Restore the findings, and return what the job did not look into but a pass would need."""
        table, rules = self.table, self.table.rules
        for kind in _MARKS:
            for side, round, at in findings.get(kind, ()):
                getattr(table.sides[side].by_round[round], kind).add(at)
        checked = {at for side, at in self._checks if side == MAIN}
        # The answers that told broken rows from flaky ones are given again, as far as they are still wanted.
        table.recorded = {
            side: [len(self._checks.get((side, at), ())) for at in board.positions()]
            for side, board in enumerate(table.sides)
        }
        table.rules = replace(rules, caps=Caps())
        for asks in (asks for step in next_asks(table) for asks in step.asks):
            for at in asks.rows:
                table.add(asks.side, self._checks[asks.side, at].popleft())
        table.rules, table.cut_short = rules, findings.get("cut_short", "")
        table.asked_again.clear()
        return list(self._left_unasked(checked)) if rules.gate else []

    def _left_unasked(self, checked: set[int]) -> Iterator[Reason]:
        """Yield what a pass would still need. A gate stops at a clear fail, and so may not have asked it."""
        table, assessment = self.table, self.table.assess()
        if assessment.verdict not in ALLOWING:
            return
        done, limit = table.candidate.rounds, table.rules.rounds
        may_ask = self._live[CANDIDATE] and done < limit and not table.cut_short
        if may_ask and (why := why_again(assessment, done, limit, table.failed_before)):
            message = f"With the corrected score, the gate would have asked another round. {why} {_AGAIN}"
            yield Reason(verdict=VERDICT_ERROR, message=message)
        if table.main and self._live[MAIN]:
            rows = SpotCheck(table.candidate, table.main, assessment, table.rules.seed).rows
            if rows and checked.isdisjoint(rows):
                message = f"Main's wrong answers were not asked again, as they are before a pass. {_AGAIN}"
                yield Reason(verdict=VERDICT_ERROR, message=message)


def revise(before: Replay, after: Replay, findings: Mapping[str, Any], stored: Sequence[Reason]) -> Decision:
    """Decide on the corrected scores. A stored finding that the old scores do not explain still stands."""
    explained = before.table.decide(*before.finish(findings)).reasons
    messages, stored_messages = ({reason.message for reason in each} for each in (explained, stored))
    reworded = {(each.metric, each.verdict) for each in explained if each.message not in stored_messages}
    unexplained = [
        reason
        for reason in stored
        if reason.verdict != VERDICT_PASS and reason.message not in messages
        if (reason.metric, reason.verdict) not in reworded
    ]
    return after.table.decide(*after.finish(findings), *unexplained)
