"""The `answer_match` scorer, which decides by rules whether an answer gives a short expected answer.

The key terms of an expected answer are those that the question does not already hold. Its dates, numbers and
letters must all be in the answer, and most of its other key terms. A term does not count where it is only
mentioned, has another unit, or is part of another name. In any language but English, only what `contains`
finds can pass.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import islice

from evals_server.core.rows import Row
from evals_server.scorers.base import Score, errored
from evals_server.scorers.matching import TextMatch, find_expected
from evals_server.scorers.mentions import NEGATIONS, Mentions, bound_at
from evals_server.scorers.terms import (
    FILLERS,
    MONTHS,
    PUNCTUATION,
    UNITS,
    Date,
    Terms,
    english_over_foreign,
    excerpts,
    is_number,
    same_amounts,
    signs_of,
    term_of,
)

_LONGEST_EXPECTED = 2000
_NO_CONTENT = FILLERS | NEGATIONS | {""}
_OPPOSITES = {
    term_of(word): frozenset(map(term_of, group.split()))
    for group in (
        "north south east west",
        "northern southern eastern western",
        "left right",
        "before after",
        "true false",
        "increase decrease",
        "higher lower",
        "enable disable",
        "include exclude",
        "open close",
        "minimum maximum",
        "monday tuesday wednesday thursday friday saturday sunday",
    )
    for word in group.split()
}
# The C of "USB-C" and the A of "A320" decide, unlike the initial of "John F. Kennedy".
_LETTER = re.compile(r"[A-Z](?:(?<=\w[ -].)\b(?!\.\s?\w|['’])|(?<!\w.)(?=-?[0-9]))")
_NOTHING = Terms("")
_OTHER_SCRIPT = re.compile(r"[^\W\x00-ʯḀ-ỿ]")
_ADDRESS = re.compile(r"(?:https?://)?(?:[a-z0-9-]{2,}\.)+[a-z]{2,}(?:/\S*)?")
# "New Mexico" is not "Mexico", nor is a bare "West Virginia" "Virginia". But "in East London" is in London.
_MAKES_ANOTHER_NAME = frozenset({"north", "south", "east", "west", "new"})


@lru_cache(maxsize=16)
def _read_question(question: str) -> tuple[set[str], int]:
    text = Terms(question)
    # The first word tells more than those of a title, as in "Who wrote Les Misérables?".
    return text.distinct, english_over_foreign(text.words) + 4 * english_over_foreign(text.words[:1])


class _Expected:
    """An expected answer, with the places of its key terms sorted by how they are checked."""

    def __init__(self, written: str, question: str) -> None:
        self.written, self.text = written, (text := Terms(written))
        self.asked, self.english = _read_question(question[-1000:])
        self.is_literal = _in_other_script(written) or ("." in written and _ADDRESS.fullmatch(written))
        """Whether it can only be found as it is written."""
        self.own = frozenset(text.terms)
        self.verdict = (
            text.words[0] if text.words[:1] in (["yes"], ["no"]) and text.at(1) in PUNCTUATION else ""
        )
        start = len(self.verdict) > 0
        self.negated = not NEGATIONS.isdisjoint(text.terms[start:])
        self.dates = [] if self.own.isdisjoint(MONTHS) else text.dates()
        left_out = _NO_CONTENT.union(*self.dates) if self.dates else _NO_CONTENT
        content = [place for place in range(start, len(text.terms)) if text.terms[place] not in left_out]
        key = [place for place in content if text.terms[place] not in self.asked]
        self.is_choice = not (key or self.dates or self.verdict)
        """Whether the question holds every term, as "Is it A or B?" does. All of them are then needed."""
        key = content if self.is_choice or "or" in self.asked else key
        key = sorted({text.terms[place]: place for place in reversed(key)}.values())
        self.numbers = [place for place in key if is_number(text.terms[place])]
        self.letters = _LETTER.findall(written) if content else []
        if self.numbers:
            key = [place for place in key if place not in self.numbers and text.terms[place] not in UNITS]
        self.words = [place for place in key if not _is_initials(text.words[place])]
        self.is_name = "and" not in self.own and all(text.words[p] not in written for p in self.words)
        self.initials = "".join([text.words[p][0] for p in self.words]).upper() if self.is_name else ""
        self.signs = self._signs()

    def _signs(self) -> set[str]:
        """Return pieces of text such that the parts of an answer far from all of them cannot matter."""
        if self.verdict:
            return {""}
        signs: set[str] = set()
        terms = [self.text.terms[place] for place in self.words]
        for date in self.dates:
            terms += (date.month, date.day or date.year)
        for place in self.numbers:
            unit = self.text.units_at(place)[0]
            terms += [amount for amount, _ in same_amounts(self.text.terms[place], unit)]
            if len(unit) > 2:  # "a year" has no other sign.
                signs.add(unit)
        return signs.union(*map(signs_of, terms))


# A gate meets each row again in every round, so this holds the expected answers of a large suite.
_read_expected = lru_cache(maxsize=4096)(_Expected)


class _Comparison:
    """Looks for one expected answer in one answer."""

    def __init__(self, expected: _Expected, written: str) -> None:
        self._expected, self._written = expected, written
        near_signs = excerpts(written, expected.signs)
        self._answer = Terms(near_signs) if near_signs else _NOTHING
        self._mentions = Mentions(self._answer, expected.own, expected.asked)
        self._missing: list[int] = []
        self._objection = ""
        """Why the first mention that was turned down does not count."""

    def score(self) -> Score:
        expected, text = self._expected, self._expected.text
        has_terms = expected.dates or expected.numbers or expected.words
        if expected.verdict:
            said = self._mentions.yes_or_no()
            if not has_terms or said not in ("", expected.verdict):
                return Score(float(said == expected.verdict), f"it says {said or 'neither yes nor no'}")
        if not has_terms or expected.is_literal:
            return self._as_written()
        if self._answer is _NOTHING and not (expected.numbers or expected.dates or self._has_initials()):
            return self._wrong(text.words[place] for place in expected.words)
        score = self._compare_terms()
        if not score.value:
            return score
        # With no sign of any language, as in "Capital?" and "Paris, France", only a name may be shortened.
        english = expected.english + english_over_foreign(self._answer.words)
        is_safe = (expected.is_name and not expected.numbers) or (
            not self._missing and all(word.isascii() for word in text.words if word.isalpha())
        )
        is_readable = english > 0 or (english == 0 and is_safe and not _in_other_script(self._written))
        return score if is_readable else self._as_written(", and only English is read in other wordings")

    def _as_written(self, why: str = "") -> Score:
        written = self._expected.written
        is_found = find_expected([written], self._written)
        return Score(1.0, f'found "{written}"') if is_found else Score(0.0, f'did not find "{written}"{why}')

    def _compare_terms(self) -> Score:
        expected, text = self._expected, self._expected.text
        found = [str(date) for date in expected.dates if self._has_date(date)]
        for date in expected.dates:
            # One date will do, but a period needs both ends. In "July 1-15", the last is a day alone.
            if not found or ("to" in expected.own and (date.day or date.year) not in self._answer.distinct):
                return self._wrong([str(date)])
        for place in expected.numbers:
            amount = text.amount_at(place)
            if not self._has_number(place):
                return self._wrong([amount])
            found.append(amount)
        if letter := next((one for one in expected.letters if not self._has_letter(one)), ""):
            return self._wrong([letter])
        missing = self._missing = [place for place in expected.words if not self._has_word(place)]
        found += [text.words[place] for place in expected.words if place not in missing]
        lacking = [text.words[place] for place in missing]
        if missing and self._has_initials():
            return Score(1.0, f'found "{expected.initials}"')
        if not found:
            return self._wrong(lacking)
        if rival := next(filter(None, map(self._rival, missing)), ""):
            return Score(0.0, rival)
        if missing and (
            expected.is_choice or len(found) + self._half_will_do(found, missing) <= len(missing)
        ):
            return self._wrong(lacking)
        return Score(1.0, f"found {_quoted(found)}" + (f", though not {_quoted(lacking)}" if lacking else ""))

    def _half_will_do(self, found: list[str], missing: list[int]) -> bool:
        """Half will do for a name or a figure, and where only the last noun is left out."""
        expected = self._expected
        if expected.numbers or expected.dates or self._is_bare():
            return True
        if expected.is_name:
            return self._written.islower() or found[0] not in self._written.split()
        if missing != expected.words[-1:] or "and" in expected.own:
            return False
        # The noun must be left out, and not replaced as in "carbon monoxide".
        before = self._answer.places(expected.text.at(missing[0] - 1))
        return not before or any(self._answer.at(place + 1) in FILLERS for place in before)

    def _wrong(self, lacking: Iterable[str]) -> Score:
        return Score(0.0, self._objection or f"did not find {_quoted(lacking)}")

    def _object(self, objection: str) -> bool:
        self._objection = self._objection or objection
        return False

    def _is_bare(self) -> bool:
        return len(self._written.split(maxsplit=100)) <= len(self._expected.text.words) + 1

    def _has_date(self, wanted: Date) -> bool:
        for place in self._answer.places(wanted.month):
            if date := self._answer.date_at(place):
                differs = any(
                    ours and theirs and ours != theirs for ours, theirs in zip(wanted, date, strict=True)
                )
                if differs or (wanted.day and not date.day):
                    self._object(f"it says {date}, not {wanted}")
                elif self._is_stated(place):
                    return True
        # A month alone will do where the question gave the year.
        return wanted.year in self._expected.asked and not wanted.day and self._has_term(wanted.month)

    def _has_number(self, own_place: int) -> bool:
        answer, text = self._answer, self._expected.text
        number, (unit, rate) = text.terms[own_place], text.units_at(own_place)
        is_alone = sum(map(is_number, text.terms)) == 1
        for amount, wanted in same_amounts(number, unit):
            for place in answer.places(amount):
                given, given_rate = answer.units_at(place)
                if given != wanted and amount != number:
                    continue
                if given and wanted and given != wanted:
                    self._object(f'{number} comes with "{given}", not "{unit}"')
                elif given_rate and rate and given_rate != rate:
                    self._object(f'{number} comes with "{given_rate}", not "{rate}"')
                elif not given and (fault := self._counts_something_else(place, own_place, unit)):
                    self._object(fault)
                elif fault := self._mentions.fault_as_amount(place, bound_at(text, own_place)[0]):
                    self._object(f"{number} {fault}")
                elif unit and is_alone and self._mentions.ends_a_range(place):
                    self._object(f"{number} is only one end of a range")
                elif self._is_stated(place):
                    return True
        return False

    def _counts_something_else(self, place: int, own_place: int, unit: str) -> str:
        """Say why a number with no known unit is not the expected amount, as in "10 projects and 3 users"."""
        answer, expected = self._answer, self._expected
        counted, given = unit or expected.text.at(own_place + 1), answer.at(place + 1)
        if counted in _NO_CONTENT or is_number(counted) or given == counted:
            return ""
        is_other_noun = not (given in _NO_CONTENT or given in expected.own or given in expected.asked)
        if unit and unit not in ("a.m.", "p.m.") and is_other_noun and not is_number(given):
            return f'{answer.terms[place]} comes with "{answer.words[place + 1]}", not "{unit}"'
        if (unit or is_other_noun) and any(is_number(answer.at(p - 1)) for p in answer.places(counted)):
            return f'another number than {answer.terms[place]} comes with "{counted}"'
        return ""

    def _has_letter(self, letter: str) -> bool:
        answer, neighbours = self._answer, self._expected.own - FILLERS
        beside = (answer.at(place + step) for place in answer.places(letter.lower()) for step in (-1, 1))
        return not neighbours.isdisjoint(beside) or (self._is_bare() and letter in self._written.split())

    def _has_initials(self) -> bool:
        """Whether a name is shortened to its capitals, as in "the UK"."""
        initials = self._expected.initials
        if len(initials) < 2 or initials not in self._written:
            return False
        return re.search(rf"\b{re.escape(initials)}A?\b", self._written) is not None

    def _has_term(self, term: str) -> bool:
        return any(map(self._is_stated, self._answer.places(term)))

    def _has_word(self, own_place: int) -> bool:
        """A compound may be one word on one side and two on the other, as "Wi-Fi" and "wifi" are."""
        answer, text = self._answer, self._expected.text
        if text.terms[own_place] in answer.distinct:
            return self._has_term(text.terms[own_place])
        return bool(answer.words) and any(map(self._is_stated, answer.compounds(text, own_place)))

    def _is_stated(self, place: int) -> bool:
        expected, answer = self._expected, self._answer
        word = answer.words[place]
        if expected.negated:
            return self._mentions.is_near_a_negation(place) or self._object(f'"{word}" is not negated')
        before = answer.at(place - 1)
        if before in _MAKES_ANOTHER_NAME and len(expected.own) == 1 and before not in expected.asked:
            name = f"{before} {word}".title()
            if name in self._written and (before == "new" or self._is_bare()):
                return self._object(f'it says "{name}"')
        fault = self._mentions.fault(place)
        return not fault or self._object(f'"{word}" {fault}')

    def _rival(self, own_place: int) -> str:
        """Say what stands in the place of a missing word, as "Fernandez" does in "Maria Fernandez"."""
        text, answer = self._expected.text, self._answer
        wanted = text.words[own_place]
        if opposites := _OPPOSITES.get(text.terms[own_place], frozenset()) & answer.distinct - text.distinct:
            return f'it says "{answer.words[answer.terms.index(min(opposites))]}", not "{wanted}"'
        # A first name has no neighbour where the answer leaves out the initial of "Franklin D. Roosevelt".
        if own_place == 0 and len(text.words) == 4 and text.words[2] == "." and len(text.words[1]) == 1:
            places = [place - 1 for place in answer.places(text.terms[3])]
            if places and all(self._replaces(place, 0, -1) for place in places):
                return f'it says "{answer.words[places[0]]}", not "{wanted}"'
        for step in (-1, 1):
            # The neighbour may be on the other side of a comma, as in "Portland, Oregon".
            reach = step * (2 if text.at(own_place + step) == "," else 1)
            if (neighbour := text.at(own_place + reach)) in FILLERS or neighbour in self._expected.asked:
                continue
            places = [place - reach for place in answer.places(neighbour)]
            if places and all(self._replaces(place, own_place, step) for place in places):
                return f'it says "{answer.words[places[0]]}", not "{wanted}"'
        return ""

    def _replaces(self, place: int, own_place: int, step: int) -> bool:
        expected, answer = self._expected, self._answer
        term, text = answer.at(place), expected.text
        if not term.isalpha() or term in FILLERS or term in expected.own or term in expected.asked:
            return False
        word, wanted = answer.words[place], text.words[own_place]
        is_short_form = word[:3] == wanted[:3] and abs(len(word) - len(wanted)) > 2
        if is_short_form or _is_initials(word) or wanted in word:
            return False
        if answer.at(place + step) != text.at(own_place + step):
            return False
        # In a sentence, an ordinary word may just be the next one. It counts only between both neighbours.
        is_enclosed = answer.at(place - step) == text.at(own_place - step) not in FILLERS
        return (
            is_enclosed or self._is_bare() or word.title() in self._written or word.upper() in self._written
        )


def _in_other_script(text: str) -> bool:
    return not text.isascii() and _OTHER_SCRIPT.search(text) is not None


def _is_initials(word: str) -> bool:
    return len(word) == 1 or (word[1] == "." and "@" not in word)


def _quoted(words: Iterable[str]) -> str:
    return '"' + '", "'.join(islice(dict.fromkeys(words), 12)) + '"'


class AnswerMatch(TextMatch):
    """1 when the answer gives an expected answer, in any wording, and is not a near miss."""

    kind = "answer_match"
    needs = "to be a short fact"

    def _match(self, row: Row, text: str) -> Score:
        scores = []
        for written in filter(str.strip, row.expected):
            if len(written) > _LONGEST_EXPECTED:
                return errored(
                    f"an expected answer has over {_LONGEST_EXPECTED:,} characters. Use `correctness`"
                )
            scores.append(_Comparison(_read_expected(written, row.input), text).score())
            if scores[-1].value:
                return scores[-1]
        return scores[0]
