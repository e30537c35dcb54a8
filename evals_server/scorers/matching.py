"""Scorers that look for the expected answer in the answer's text."""

import asyncio
import re
from abc import abstractmethod
from collections.abc import Sequence
from functools import lru_cache
from typing import ClassVar

from evals_server.core.rows import Answer, Row
from evals_server.core.text import shorten
from evals_server.scorers.base import NO_EXPECTED, Context, Score, Scorer
from evals_server.scorers.text import (
    MINUS,
    NUMBER_ENDS,
    NUMBER_STARTS,
    plain,
    split_at_capitals,
    with_plain_numbers,
    without_citations,
)
from evals_server.scorers.text import normalise as normalise

_LONG_WORDS = 12
_WORTH_A_THREAD = 50_000
_PASSAGE_OVERLAP = 0.8

# Latin, Greek and Cyrillic. Other scripts write no spaces between words, or join particles to them.
_LETTER = "a-zA-ZÀ-ÖØ-öø-ԯḀ-ῼ"
_IS_LETTER = re.compile(f"[{_LETTER}]")
_HYPHEN = re.compile(rf"-(?<=\w-)(?=[{_LETTER}])|-(?<= -) ")
_HAS_DIGIT = re.compile("[0-9]")
# These must end where a word does: "no" is not in "not", nor "plan b" in "plan basic".
_SHORT_WORD = re.compile(rf"\A[{_LETTER}]{{1,3}}\Z|(?<![{_LETTER}'])(?:[{_LETTER}]{{1,2}}|[ivx]{{3,4}})\Z")
_ANYWHERE = re.compile("")
_WORD_STARTS = re.compile(rf"(?<![{_LETTER}])")
_WORD_ENDS = re.compile(rf"(?![{_LETTER}0-9+#]|'t\b)")
_SHORT_WORD_STARTS = re.compile(rf"(?<![{_LETTER}])(?<![{_LETTER}]')")
_NUMBER_STARTS, _NUMBER_ENDS = re.compile(NUMBER_STARTS), re.compile(NUMBER_ENDS)


def occurs(wanted: str, text: str) -> bool:
    """Whether one normalised text is in another, from the start of a word and with its numbers whole."""
    if "[" not in wanted:
        text = without_citations(text)
    if _HAS_DIGIT.search(wanted):
        wanted, text = with_plain_numbers(wanted), with_plain_numbers(text)
    if " " in wanted or "-" in wanted[1:]:
        wanted, text = _HYPHEN.sub(" ", wanted).replace("  ", " "), _HYPHEN.sub(" ", text).replace("  ", " ")
    return _occurs_whole(wanted, text)


def _occurs_whole(wanted: str, text: str) -> bool:
    start = text.find(wanted)
    if start < 0 or not wanted:
        return False
    opens, closes = _boundaries(wanted[0], wanted[-5:])
    # Compiling a pattern costs far more than a few searches, so it is kept for texts that often mislead.
    for _ in range(20):
        if opens.match(text, start) and closes.match(text, start + len(wanted)):
            return True
        if (start := text.find(wanted, start + 1)) < 0:
            return False
    return re.search(opens.pattern + re.escape(wanted) + closes.pattern, text) is not None


@lru_cache(maxsize=4096)
def _boundaries(first: str, ending: str) -> tuple[re.Pattern[str], re.Pattern[str]]:
    """Return what must hold before and after a match that begins and ends so."""
    opens = closes = _ANYWHERE
    if first.isdecimal() or first == MINUS:
        opens = _NUMBER_STARTS
    elif _IS_LETTER.match(first):
        opens = _SHORT_WORD_STARTS if len(ending) <= 2 else _WORD_STARTS
    if ending[-1].isdecimal():
        closes = _NUMBER_ENDS
    elif _SHORT_WORD.search(ending):
        closes = _WORD_ENDS
    return opens, closes


def find_expected(expected: Sequence[str], answer: str) -> str | None:
    """Return the first expected answer that is in the answer, as `contains` finds it."""
    text = normalise(answer)
    for one in expected:
        wanted = normalise(one)
        wanted = wanted.removesuffix(".").strip('"') or wanted
        # A single letter keeps its case, or the choice "A" would be found in most sentences.
        is_letter = len(wanted) == 1 and wanted.isalpha()
        if _occurs_whole(plain(one).strip('".'), plain(answer)) if is_letter else occurs(wanted, text):
            return one
        if not is_letter and wanted in text and occurs(wanted, normalise(split_at_capitals(answer))):
            return one
    return None


class TextMatch(Scorer):
    """A scorer that compares the answer's words with those of short expected answers."""

    needs_expected = True
    needs: ClassVar[str] = "word for word"

    def skip_reason(self, row: Row) -> str:
        return "" if any(map(str.strip, row.expected)) else NO_EXPECTED

    def warning(self, rows: Sequence[Row]) -> str:
        lengths = [min(len(text.split()) for text in row.expected) for row in rows if row.expected]
        long = sum(length > _LONG_WORDS for length in lengths)
        if long * 2 <= len(lengths):
            return super().warning(rows)
        return (
            f"{self.name} needs the expected answer {self.needs}, but {long:,} of {len(lengths):,} have "
            f"over {_LONG_WORDS} words. Shorten them to the key fact, or use `correctness` with a judge."
        )

    async def score(self, row: Row, answer: Answer, context: Context) -> Score:
        if len(answer.text) > _WORTH_A_THREAD:
            return await asyncio.to_thread(self._match, row, answer.text)
        return self._match(row, answer.text)

    @abstractmethod
    def _match(self, row: Row, text: str) -> Score: ...


class Contains(TextMatch):
    """1 when an expected answer is in the answer, ignoring case, typography and the form of numbers."""

    kind = "contains"

    def _match(self, row: Row, text: str) -> Score:
        if found := find_expected(row.expected, text):
            return Score(1.0, f'found "{found}"')
        return Score(0.0, "no expected answer is in the answer")


class ExactMatch(TextMatch):
    """1 when the answer is an expected answer, ignoring case, typography and the form of numbers."""

    kind = "exact_match"

    def _match(self, row: Row, text: str) -> Score:
        text = _comparable(text)
        if text and any(_comparable(expected) == text for expected in row.expected):
            return Score(1.0, "equals an expected answer")
        return Score(0.0, "equals no expected answer")


def _comparable(text: str) -> str:
    return with_plain_numbers(normalise(text))


class PassageRecall(Scorer):
    """The share of the row's reference passages that the app retrieved.

    For a row with none, it is 1 when a retrieved passage holds an expected answer.
    """

    kind = "passage_recall"
    needs_expected = True

    def skip_reason(self, row: Row) -> str:
        usable = references_of(row) or any(map(str.strip, row.expected))
        return "" if usable else "the row has no expected answer and no reference passages"

    async def score(self, row: Row, answer: Answer, context: Context) -> Score:
        if not answer.contexts:
            return context.no_passages
        if sum(map(len, answer.contexts)) > _WORTH_A_THREAD:
            return await asyncio.to_thread(self._recall, row, answer.contexts)
        return self._recall(row, answer.contexts)

    def _recall(self, row: Row, passages: Sequence[str]) -> Score:
        if not (references := references_of(row)):
            for number, passage in enumerate(passages, 1):
                if found := find_expected(row.expected, passage):
                    return Score(1.0, f'passage {number} holds "{found}"')
            return Score(0.0, "no passage holds an expected answer")
        missing = not_retrieved(references, passages)
        found_count = len(references) - len(missing)
        reason = f"{found_count} of {len(references)} reference passages were retrieved"
        quoted = ", ".join(f'"{shorten(passage, 80)}"' for passage in missing)
        return Score(found_count / len(references), f"{reason}. Missing: {quoted}" if missing else reason)


def references_of(row: Row) -> tuple[str, ...]:
    """Return the row's reference passages. Those of a recorded answer are what the app retrieved."""
    return row.contexts if row.output is None or row.output_contexts is not None else ()


def words_of(text: str) -> list[str]:
    return re.findall(rf"[{_LETTER}]+|{MINUS}?[0-9]+(?:\.[0-9]+)?|\w", _comparable(text))


def not_retrieved(references: Sequence[str], passages: Sequence[str]) -> list[str]:
    """Compare runs of three words, so that a passage counts even if the app cuts it into other chunks."""
    retrieved = [words_of(passage) for passage in passages]
    runs: dict[int, set[tuple[str, ...]]] = {}
    missing = []
    for reference in references:
        words = words_of(reference)
        if (size := min(3, len(words))) not in runs:
            runs[size] = {run for passage in retrieved for run in _runs(passage, size)}
        covered = {
            start + offset
            for start, run in enumerate(_runs(words, size))
            if run in runs[size]
            for offset in range(size)
        }
        # A passage that differs only in a figure is another version of the document.
        figures = {place for place, word in enumerate(words) if word[-1].isdecimal()}
        if not words or len(covered) < _PASSAGE_OVERLAP * len(words) or figures - covered:
            missing.append(reference)
    return missing


def _runs(words: list[str], size: int) -> list[tuple[str, ...]]:
    return list(zip(*(words[offset:] for offset in range(size)), strict=False))
