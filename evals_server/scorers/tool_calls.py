"""Scorers of the tools that an agent called."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence

from pydantic import Field

from evals_server.core.rows import Answer, Row, ToolCall
from evals_server.scorers import grading
from evals_server.scorers.base import FAILED_CALL, Context, Score, skipped
from evals_server.scorers.grading import JudgedScorer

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

    async def score(self, row: Row, answer: Answer, context: Context) -> Score:
        if row.expected_tool_calls:
            return self._compare(row.expected_tool_calls, answer.tool_calls)
        if context.configured_judge is None:
            return _NO_EXPECTED_CALLS
        rubric = (
            "Are the tool calls the right ones for the question? Say yes only if each tool suits the request "
            "and each argument is what the user said or can be reasonably derived."
        )
        return await self._judge_calls(rubric, row, answer, context)

    def score_failure(self, row: Row, context: Context) -> Score:
        return FAILED_CALL if row.expected_tool_calls or context.configured_judge else _NO_EXPECTED_CALLS

    def _compare(self, expected: Sequence[ToolCall], made: Sequence[ToolCall]) -> Score:
        unclaimed = Counter(map(_canonical, made))
        missing = []
        # Calls with arguments choose first, so that one which accepts any cannot take their match.
        for wanted in sorted(map(_canonical, expected), key=lambda call: not call.arguments):
            if found := next((call for call, n in unclaimed.items() if n and _accepts(wanted, call)), None):
                unclaimed[found] -= 1
            else:
                missing.append(wanted)
        faults = {"missing": _listed(missing), "not expected": _listed(unclaimed.elements())}
        if any(faults.values()):
            return Score(0.0, "; ".join(f"{fault}: {calls}" for fault, calls in faults.items() if calls))
        if self.ordered and not all(map(_accepts, map(_canonical, expected), map(_canonical, made))):
            return Score(0.0, f"the calls came in another order: {_listed(made)}")
        return Score(1.0, "the calls are the expected ones")


class ToolCallEfficiency(_ToolCallScorer):
    """1 when the app made no needless call."""

    kind = "tool_call_efficiency"

    async def score(self, row: Row, answer: Answer, context: Context) -> Score:
        rubric = (
            "Was every tool call needed to answer the question? Say no if a call repeats an earlier one, "
            "fetches something that the question does not need, or could plainly be merged with another."
        )
        return await self._judge_calls(rubric, row, answer, context)


def _accepts(wanted: ToolCall, made: ToolCall) -> bool:
    return wanted.name == made.name and wanted.arguments in ("", made.arguments or "{}")


def _canonical(call: ToolCall) -> ToolCall:
    """Give equal JSON arguments equal text, whatever their spacing, key order and way of writing numbers."""
    try:
        arguments = json.loads(call.arguments, parse_float=_number)
        return ToolCall(call.name, json.dumps(arguments, sort_keys=True, ensure_ascii=False))
    except (ValueError, RecursionError):
        return ToolCall(call.name, call.arguments.strip())


def _number(text: str) -> float:
    value = float(text)
    return int(value) if value.is_integer() else value


def _listed(calls: Iterable[ToolCall]) -> str:
    return ", ".join(map(grading.call_text, calls))
