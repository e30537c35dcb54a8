"""Scorers that look for the expected answer in the answer's text."""

import re
from collections.abc import Sequence

from evals_server.core.rows import Answer, Row
from evals_server.core.text import composed
from evals_server.scorers.base import NO_EXPECTED, Context, Score, Scorer

# Not after a digit, a separator inside a number, a bare decimal point or a minus sign.
_NUMBER_STARTS = re.compile(r"(?<!\d)(?<!\d[.,])(?<!(?<![^ (])[-−.])")
_NUMBER_ENDS = re.compile(r"(?![.,]?\d)")
# Not three zeros: "3.000" and "3,000" are both three thousand somewhere.
_ZERO_FRACTION = re.compile(r"(?<=\d)[.,]00?(?![.,]?\d)")

_LONG_WORDS = 12


def normalise(text: str) -> str:
    """Remove differences of case, spacing and Unicode form."""
    # Each step can undo the other: "℃" becomes a capital, and folding "ǰ" splits it.
    folded = text.lower() if text.isascii() else composed("NFKC", composed("NFKC", text).casefold())
    return " ".join(folded.split())


def occurs(wanted: str, text: str) -> bool:
    """Whether `wanted` is in `text` with its numbers whole, or with a zero fraction. Both are normalised."""
    if _occurs_whole(wanted, text):
        return True
    return (".0" in text or ",0" in text) and _occurs_whole(wanted, _ZERO_FRACTION.sub("", text))


def _occurs_whole(wanted: str, text: str) -> bool:
    start = text.find(wanted)
    if start < 0 or not wanted:
        return False
    opens, closes = wanted[0].isdecimal(), wanted[-1].isdecimal()
    if (not opens or _NUMBER_STARTS.match(text, start)) and (
        not closes or _NUMBER_ENDS.match(text, start + len(wanted))
    ):
        return True
    # Compiling costs far more than the search above, so it is kept for when the first place misleads.
    whole = _NUMBER_STARTS.pattern * opens + re.escape(wanted) + _NUMBER_ENDS.pattern * closes
    return re.search(whole, text) is not None


class _TextMatch(Scorer):
    needs_expected = True

    def skip_reason(self, row: Row) -> str:
        return "" if any(map(str.strip, row.expected)) else NO_EXPECTED

    def warning(self, rows: Sequence[Row]) -> str:
        lengths = [min(len(text.split()) for text in row.expected) for row in rows if row.expected]
        long = sum(length > _LONG_WORDS for length in lengths)
        if long * 2 <= len(lengths):
            return super().warning(rows)
        return (
            f"{self.name} needs the expected answer word for word, but {long:,} of {len(lengths):,} have "
            f"over {_LONG_WORDS} words. Shorten them to the key fact, or use `correctness` with a judge."
        )


class Contains(_TextMatch):
    """1 when an expected answer is in the answer, ignoring case, spacing and Unicode form."""

    kind = "contains"

    async def score(self, row: Row, answer: Answer, context: Context) -> Score:
        text = normalise(answer.text)
        for expected in row.expected:
            if occurs(normalise(expected), text):
                return Score(1.0, f'found "{expected}"')
        return Score(0.0, "no expected answer is in the answer")


class ExactMatch(_TextMatch):
    """1 when the answer is an expected answer, ignoring case, spacing and Unicode form."""

    kind = "exact_match"

    async def score(self, row: Row, answer: Answer, context: Context) -> Score:
        text = normalise(answer.text)
        if text and any(normalise(expected) == text for expected in row.expected):
            return Score(1.0, "equals an expected answer")
        return Score(0.0, "equals no expected answer")
