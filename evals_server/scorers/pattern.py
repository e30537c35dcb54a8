"""The `regex` scorer, which searches the answer for a pattern in bounded time."""

import math
import re
from functools import cached_property

import regex
from pydantic import Field, field_validator

from evals_server.core import limits
from evals_server.core.rows import Answer, Row
from evals_server.core.text import composed
from evals_server.scorers.base import SHORT_SECONDS, Context, Score, Scorer, errored
from evals_server.scorers.text import refuse_placeholders

# The library looks at its clock only every so many steps, and one step can scan the whole text.
_SHORT_TEXT = 10_000

_FOUND = Score(1.0, "the pattern is found")
_NOT_FOUND = Score(0.0, "the pattern is not found")


class Regex(Scorer):
    """1 when the pattern is found anywhere in the answer."""

    kind = "regex"

    pattern: str = Field(
        min_length=1,
        max_length=limits.PATTERN_CHARS,
        description="Python's syntax, with flags inline, such as (?i) to ignore case.",
    )

    @field_validator("pattern")
    @classmethod
    def _compiles(cls, pattern: str) -> str:
        refuse_placeholders(pattern, "regex")
        # In verbose mode, spaces and comments may stand even inside a count.
        readings = (pattern, re.sub(r"#.*|\s", "", pattern))
        if max(map(_unrolled_size, readings)) > limits.PATTERN_UNROLLED:
            raise ValueError("The pattern's counted repeats are too large. Use smaller counts, or + and *.")
        try:
            regex.compile(composed("NFC", pattern))
        # Besides its own error, the library raises RecursionError, KeyError and others on odd patterns.
        except Exception as error:
            raise ValueError(f"This is not a valid regular expression: {error}.") from None
        return pattern

    @cached_property
    def _compiled(self) -> "regex.Pattern[str]":
        return regex.compile(composed("NFC", self.pattern))

    async def score(self, row: Row, answer: Answer, context: Context) -> Score:
        text = composed("NFC", answer.text)
        short = len(text) <= _SHORT_TEXT

        def search(seconds: float) -> object:
            # Its clock counts every thread, so waiting to get the GIL back would use up a short allowance.
            release_gil = seconds > SHORT_SECONDS or not short
            return self._compiled.search(text, timeout=seconds, concurrent=release_gil)

        try:
            return _FOUND if await context.budget.run(search, likely_quick=short) else _NOT_FOUND
        except TimeoutError:
            return errored("the pattern took too long on this answer. Avoid nested repeats, such as (a|aa)+")


def _unrolled_size(pattern: str) -> int:
    """Bound the compiled size, since the library writes out each counted repeat with no timeout."""
    repeats = [(bool(group), int(n[:12])) for group, n in re.findall(r"([)\s]?)\{0*([1-9]\d*)", pattern)]
    flat = len(pattern) + sum(times for of_group, times in repeats if not of_group)
    return flat * math.prod(times for of_group, times in repeats if of_group)
