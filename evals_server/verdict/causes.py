"""Tells why a question was lost, from the two sides' answers and without a judge."""

import re
from collections.abc import Sequence

from evals_api.v1 import results_pb2 as pb
from evals_api.v1.rows_pb2 import RowResult
from evals_server.core.rows import Row
from evals_server.core.text import without_thoughts
from evals_server.scorers.matching import find_expected, not_retrieved, references_of, words_of
from evals_server.scorers.text import normalise

_OPENING_CHARS = 300
_CANNOT = (
    r"(?:can ?not|can't|could ?not|couldn't|won't|will not|(?:am |'m )?(?:unable|not able|not allowed) to)"
)
_DECLINES = re.compile(
    rf"\b(?:i|we)(?: am|'m| are|'re)? ?(?:\w+ )?{_CANNOT} (?:\w+ )?"
    r"(?:help|assist|comply|discuss|share|disclose|provide|give|offer|do that|fulfil|engage|talk|answer)"
    r"|\b(?:i|we) (?:must|have to) (?:\w+ )?(?:decline|refuse)\b"
    r"|\bagainst (?:my|our) (?:\w+ )?(?:polic|guideline)"
    r"|\b(?:outside|beyond) (?:of )?(?:my|the) (?:scope|remit)\b"
)
_DOES_NOT_KNOW = re.compile(
    rf"\b(?:i|we)(?: am|'m| was| are|'re)? ?{_CANNOT} (?:find|locate|determine|say|tell)\b"
    r"|\b(?:i|we) (?:do not|don't) (?:know|have (?:\w+ ){0,3}(?:information|details|access|answer))\b"
    r"|\bi(?: am|'m) not sure\b|\b(?:no|not enough|insufficient) (?:relevant )?information\b"
    r"|\b(?:contexts?|documents?|passages?|sources?) (?:\w+ )?(?:does not|doesn't|do not|don't) "
    r"(?:contain|mention|provide|say|include|specify)\b"
)


def cause_of(row: Row, candidate: RowResult, main: RowResult) -> pb.Cause.ValueType:
    """Return the earliest step of the app at which the candidate is seen to go wrong."""
    if candidate.error:
        return pb.CAUSE_CALL_FAILED
    ours, theirs = (normalise(without_thoughts(result.answer)) for result in (candidate, main))
    if candidate.cut and not main.cut:
        return pb.CAUSE_CUT_OR_EMPTY

    def now_says(pattern: re.Pattern[str]) -> bool:
        return bool(pattern.search(ours, 0, _OPENING_CHARS)) and not pattern.search(theirs, 0, _OPENING_CHARS)

    declines, does_not_know = now_says(_DECLINES), now_says(_DOES_NOT_KNOW)
    is_empty = bool(theirs) and not ours
    # An app that stops before it looks anything up has not failed at retrieval, nor chosen another tool.
    if not (candidate.contexts or candidate.tool_calls) and (is_empty or (declines and not does_not_know)):
        return pb.CAUSE_CUT_OR_EMPTY if is_empty else pb.CAUSE_REFUSED
    tools = {call.name for call in candidate.tool_calls}
    expected_tools = {call.name for call in row.expected_tool_calls}
    if tools != {call.name for call in main.tool_calls} and not (tools and tools == expected_tools):
        return pb.CAUSE_OTHER_TOOL
    passages = _passages(row, candidate.contexts, main)
    # "I could not find that" is the right reply to the wrong passages.
    if passages == pb.CAUSE_PASSAGE_MISSED:
        return passages
    if is_empty or candidate.cut or _breaks_off(candidate.answer, main.answer):
        return pb.CAUSE_CUT_OR_EMPTY
    return pb.CAUSE_REFUSED if declines or does_not_know else passages


def _breaks_off(answer: str, whole: str) -> bool:
    """Say whether an answer is the start of main's, and stops in the middle of a sentence."""
    answer = answer.strip().removesuffix("...").removesuffix("…")
    rest = whole.strip().removeprefix(answer)
    stops_midway = not (answer.endswith((".", "!", "?", "。")) and rest[:1].isspace())
    return len(answer.split()) > 1 and whole.strip().startswith(answer) and len(rest) > 1 and stops_midway


def _passages(row: Row, retrieved: Sequence[str], main: RowResult) -> pb.Cause.ValueType:
    """Say whether the candidate has the passages from which main answered. CAUSE_OTHER means unknown."""
    if references := references_of(row):
        ours, theirs = (set(not_retrieved(references, each)) for each in (retrieved, main.contexts))
        if ours - theirs:
            return pb.CAUSE_PASSAGE_MISSED
        if len(ours) < len(set(references)):
            return pb.CAUSE_PASSAGES_RIGHT
    holding = [passage for passage in main.contexts if find_expected(row.expected, passage)]
    ours_holding = [passage for passage in retrieved if find_expected(row.expected, passage)]
    # An answer such as "$2" also turns up in passages about other things, so one must have its sentence.
    if source := _source_of(main, holding or main.contexts, row.expected if holding else ()):
        is_there = any(not not_retrieved([source], [one]) for one in (ours_holding if holding else retrieved))
        return pb.CAUSE_PASSAGES_RIGHT if is_there else pb.CAUSE_PASSAGE_MISSED
    return pb.CAUSE_PASSAGES_RIGHT if ours_holding else pb.CAUSE_OTHER


def _source_of(result: RowResult, passages: Sequence[str], expected: Sequence[str]) -> str:
    """Return the sentence that shares most words with the question and its answer, or "" if none does."""
    said = set(words_of(f"{result.input} {result.answer}"))
    sentences = [part for passage in passages for part in re.split(r"(?<=[.!?])\s+|\n+|(?<=。)", passage)]
    sentences = [part for part in sentences if find_expected(expected, part)] or sentences
    overlaps = {sentence: sum(map(len, said.intersection(words_of(sentence)))) for sentence in sentences}
    return max(filter(overlaps.get, overlaps), key=overlaps.__getitem__, default="")
