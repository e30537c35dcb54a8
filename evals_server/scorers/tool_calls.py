"""Scorers of the tools that an agent called."""

from collections.abc import Iterable, Sequence

from pydantic import Field

from evals_server.core.rows import Answer, Row, ToolCall
from evals_server.scorers import grading
from evals_server.scorers.base import FAILED_CALL, Context, Score, skipped
from evals_server.scorers.grading import JudgedScorer
from evals_server.scorers.structured import differences, read_json

_NO_EXPECTED_CALLS = skipped("the row has no expected_tool_calls, and there is no judge to ask")


class _ToolCallScorer(JudgedScorer):
    tools: tuple[str, ...] = Field((), description="The tools that the app has, each described in a line.")

    async def _judge_calls(self, rubric: str, row: Row, answer: Answer, context: Context) -> Score:
        if not answer.tool_calls:
            return skipped("the app called no tools")
        available = grading.each("available_tool", self.tools)
        return await self._decide(
            context, rubric, [*grading.question(row), *available, *grading.tool_calls(answer)]
        )


class ToolCallCorrectness(_ToolCallScorer):
    """1 when the app called the right tools with the right arguments."""

    kind = "tool_call_correctness"
    needs_judge = False

    ordered: bool = Field(False, description="Whether expected calls must come in the row's order.")
    allow_extra_arguments: bool = Field(False, description="Whether a call may have further arguments.")
    allow_extra_calls: bool = Field(False, description="Whether the app may make further calls.")

    async def score(self, row: Row, answer: Answer, context: Context) -> Score:
        if row.expected_tool_calls or row.expects_no_tool_calls:
            return self._compare(row.expected_tool_calls, answer.tool_calls)
        if any(map(self.for_turn, row.turns)):
            return skipped("the row's turns say which calls they expect")
        if context.configured_judge is None:
            return _NO_EXPECTED_CALLS
        rubric = (
            "Are the tool calls the right ones for the question? Say yes only if each tool suits the request "
            "and each argument is what the user said or can be reasonably derived."
        )
        return await self._judge_calls(rubric, row, answer, context)

    def for_turn(self, turn: Row) -> "ToolCallCorrectness | None":
        return self if turn.expected_tool_calls or turn.expects_no_tool_calls else None

    def score_failure(self, row: Row, context: Context) -> Score:
        has_expectation = row.expected_tool_calls or row.expects_no_tool_calls
        return FAILED_CALL if has_expectation or context.configured_judge else _NO_EXPECTED_CALLS

    def _compare(self, expected: Sequence[ToolCall], made: Sequence[ToolCall]) -> Score:
        given = [(call.name, _arguments(call.arguments or "{}")) for call in made]
        fitting = [self._fitting(call, given) for call in expected]
        owners = _pair_up(fitting)
        # A row that expects no call means it, even where extra calls are otherwise allowed.
        extra_allowed = self.allow_extra_calls and expected
        faults = {
            "missing": _listed(call for index, call in enumerate(expected) if index not in owners.values()),
            "not expected": ""
            if extra_allowed
            else _listed(c for i, c in enumerate(made) if i not in owners),
        }
        if any(faults.values()):
            return Score(0.0, "; ".join(f"{fault}: {calls}" for fault, calls in faults.items() if calls))
        if self.ordered and not _in_order(fitting):
            return Score(0.0, f"the calls came in another order: {_listed(made)}")
        return Score(1.0, "the calls are the expected ones" if expected else "no tool was called")

    def _fitting(self, wanted: ToolCall, given: Sequence[tuple[str, object]]) -> list[int]:
        """Return the places of the calls that could be the wanted one."""
        arguments = _arguments(wanted.arguments)
        return [
            place
            for place, (name, passed) in enumerate(given)
            if name == wanted.name
            and not (wanted.arguments and any(differences(arguments, passed, self.allow_extra_arguments)))
        ]


class ToolCallEfficiency(_ToolCallScorer):
    """1 when the app made no needless call."""

    kind = "tool_call_efficiency"

    async def score(self, row: Row, answer: Answer, context: Context) -> Score:
        rubric = (
            "Was every tool call needed to answer the question? Say no if a call repeats an earlier one, "
            "fetches something that the question does not need, or could plainly be merged with another."
        )
        return await self._judge_calls(rubric, row, answer, context)


def _arguments(text: str) -> object:
    """Parse a call's arguments. Those that are not JSON are compared as text."""
    try:
        return read_json(text)
    except ValueError:
        return text.strip()


def _pair_up(fitting: Sequence[Sequence[int]]) -> dict[int, int]:
    """Give as many expected calls as possible a call of their own, and return the owner of each such call.

    An expected call that accepts several gives up its first choice when another has no other.
    """
    owners: dict[int, int] = {}

    def claim(index: int, tried: set[int]) -> bool:
        for place in sorted(fitting[index], key=owners.__contains__):
            if place not in tried:
                tried.add(place)
                if place not in owners or claim(owners[place], tried):
                    owners[place] = index
                    return True
        return False

    for index in range(len(fitting)):
        claim(index, set())
    return owners


def _in_order(fitting: Sequence[Sequence[int]]) -> bool:
    last = -1
    for places in fitting:
        last = next((place for place in places if place > last), -1)
        if last < 0:
            return False
    return True


def _listed(calls: Iterable[ToolCall]) -> str:
    return ", ".join(map(grading.call_text, calls))
