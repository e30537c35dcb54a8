"""The `answer_match` scorer, which decides by rules whether an answer gives a short expected answer.

The key terms of an expected answer are those that the question does not already hold. Its dates, numbers and
letters must all be in the answer, and most of its other key terms. A term does not count where it is negated,
is one of several guesses, has another unit, or is part of another name.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import islice

from evals_server.core.rows import Row
from evals_server.scorers.base import Score, errored
from evals_server.scorers.matching import TextMatch, find_expected
from evals_server.scorers.terms import (
    FILLERS,
    NOT,
    PUNCTUATION,
    UNITS,
    Date,
    Terms,
    excerpts,
    is_number,
    same_amounts,
    signs_of,
)

_LONGEST_EXPECTED = 2000
_NEGATIONS = frozenset({NOT, "no"})
_SENTENCE_ENDS = frozenset(".;!?")
_CLAUSE_ENDS = PUNCTUATION.union(("and", "but", "so", "however", "because", "although", "until", "unless"))
# "not only 5" and "no more than 5" still state the 5.
_KEEP_THE_SENSE = frozenset({"only", "just", "than", "exceed"})
_RULES_OUT = frozenset({"instead", "except", "unlike", "excluding"})
_SUBJECTS = frozenset({"we", "you", "it", "they", "the"})
_VERBS = frozenset({"is", "are", "was", "were", "does", "do"})
_HEDGES = frozenset({"maybe", "perhaps", "possibly", "probably", "might", "could", "either", "guess", "sure"})
_IGNORANCE = frozenset({"know", "sure", "information", "say", "tell", "answer", "find", "help"})
_OPPOSITES = {
    word: frozenset(group.split())
    for group in (
        "north south east west",
        "northern southern eastern western",
        "left right",
        "before after",
        "true false",
        "monday tuesday wednesday thursday friday saturday sunday",
    )
    for word in group.split()
}
# The C of "USB-C" and the A of "A320" decide, unlike the initial of "John F. Kennedy".
_LETTER = re.compile(r"[A-Z](?:(?<=\w[ -].)\b(?!\.\s?\w|['’])|(?<!\w.)(?=-?[0-9]))")
_NOTHING = Terms("")
_OTHER_SCRIPT = re.compile(r"[^\W\x00-ԯḀ-ῼ]")


@lru_cache(maxsize=16)
def _terms_of(question: str) -> set[str]:
    return Terms(question).distinct


class _Expected:
    """An expected answer, with the places of its key terms sorted by how they are checked."""

    def __init__(self, written: str, question: str) -> None:
        self.written, self.text = written, (text := Terms(written))
        self.asked = _terms_of(question[-1000:])
        self.own = frozenset(text.terms)
        self.verdict = (
            text.words[0] if text.words[:1] in (["yes"], ["no"]) and text.at(1) in PUNCTUATION else ""
        )
        start = len(self.verdict) > 0
        self.negated = not _NEGATIONS.isdisjoint(text.terms[start:])
        self.dates = list(dict.fromkeys(filter(None, map(text.date_at, range(len(text.terms))))))
        of_dates = {part for date in self.dates for part in date}
        content = [
            place
            for place, term in enumerate(text.terms)
            if term and place >= start and not (term in FILLERS or term in _NEGATIONS or term in of_dates)
        ]
        key = [place for place in content if text.terms[place] not in self.asked]
        self.is_choice = not (key or self.dates or self.verdict)
        """Whether the question holds every term, as "Is it A or B?" does. All of them are then needed."""
        key = content if self.is_choice or "or" in self.asked else key
        key = sorted({text.terms[place]: place for place in reversed(key)}.values())
        self.numbers = [place for place in key if is_number(text.terms[place])]
        self.letters = _LETTER.findall(written) if content else []
        self.words = [
            place
            for place in key
            if place not in self.numbers
            and not (self.numbers and text.terms[place] in UNITS)
            and not _is_initials(text.words[place])
        ]
        self.is_name = "and" not in self.own and all(text.words[p] not in written for p in self.words)
        self.initials = "".join(text.words[place][0] for place in self.words).upper() if self.is_name else ""

    def signs(self) -> set[str]:
        """Return pieces of text such that the parts of an answer far from all of them cannot matter."""
        if self.verdict:
            return {""}
        terms = [self.text.terms[place] for place in self.words]
        terms += [part for date in self.dates for part in (date.month, date.day or date.year)]
        units: list[str] = []
        for place in self.numbers:
            unit = self.text.units_at(place)[0]
            terms += [amount for amount, _ in same_amounts(self.text.terms[place], unit)]
            if len(unit) > 2:  # "a year" has no other sign.
                units.append(unit)
        return {*units, *(sign for term in terms for sign in signs_of(term))}


_read_expected = lru_cache(maxsize=1024)(_Expected)


class _Comparison:
    """Looks for one expected answer in one answer."""

    def __init__(self, expected: _Expected, written: str) -> None:
        self._expected, self._written = expected, written
        near_signs = excerpts(written, expected.signs())
        self._answer = Terms(near_signs) if near_signs else _NOTHING
        self._objection = ""
        """Why the first mention that was turned down does not count."""

    def score(self) -> Score:
        expected, text = self._expected, self._expected.text
        has_terms = expected.dates or expected.numbers or expected.words
        if expected.verdict:
            said = self._yes_or_no()
            if not has_terms or said not in ("", expected.verdict):
                return Score(float(said == expected.verdict), f"it says {said or 'neither yes nor no'}")
        if not has_terms or _OTHER_SCRIPT.search(expected.written):
            is_found = find_expected([expected.written], self._written)
            return Score(1.0, f'found "{is_found}"') if is_found else self._wrong([expected.written])

        found = [str(date) for date in expected.dates if self._has_date(date)]
        if expected.dates and not found:
            return self._wrong([str(expected.dates[0])])
        for place in expected.numbers:
            amount = text.amount_at(place)
            if not self._has_number(place):
                return self._wrong([amount])
            found.append(amount)
        if letter := next((one for one in expected.letters if not self._has_letter(one)), ""):
            return self._wrong([letter])
        missing = [place for place in expected.words if not self._has_word(place)]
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

    def _wrong(self, lacking: list[str]) -> Score:
        return Score(0.0, self._objection or f"did not find {_quoted(lacking)}")

    def _object(self, objection: str) -> bool:
        self._objection = self._objection or objection
        return False

    def _is_bare(self) -> bool:
        return len(self._written.split(maxsplit=100)) <= len(self._expected.text.words) + 1

    def _yes_or_no(self) -> str:
        """Return the answer's yes or no. "We do not ship there" is a no, but "I do not know" is neither."""
        answer = self._answer
        for place in range(min(len(answer.words), 30)):
            if answer.words[place] == "yes" or (
                answer.words[place] == "no" and answer.at(place + 1) in FILLERS
            ):
                return answer.words[place]
        opening = {answer.terms[place] for place in answer.near(-1, 1, _SENTENCE_ENDS, 30)}
        on_topic = opening & self._expected.asked - FILLERS and _IGNORANCE.isdisjoint(answer.words[:30])
        if on_topic and opening & _NEGATIONS:
            return "no"
        return (
            "yes"
            if on_topic and opening & {"do", "does", "can"} and answer.at(0) not in FILLERS - _SUBJECTS
            else ""
        )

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
        for amount, wanted in same_amounts(number, unit):
            for place in answer.places(amount):
                given, given_rate = answer.units_at(place)
                if given != wanted and amount != number:
                    continue
                if given and wanted and given != wanted:
                    self._object(f'{number} comes with "{given}", not "{unit}"')
                elif given_rate and rate and given_rate != rate:
                    self._object(f'{number} comes with "{given_rate}", not "{rate}"')
                elif unit and not given and any(is_number(answer.at(p - 1)) for p in answer.places(unit)):
                    self._object(f'another number than {number} comes with "{unit}"')
                elif self._is_stated(place):
                    return True
        return False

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
        answer, word = self._answer, self._answer.words[place]
        if self._expected.negated:
            around = (p for step in (-1, 1) for p in answer.near(place, step, PUNCTUATION | {"but"}, 10))
            return any(answer.terms[p] in _NEGATIONS for p in around) or self._object(
                f'"{word}" is not negated'
            )
        if self._is_negated(place):
            return self._object(f'"{word}" is negated')
        return not self._is_guess(place) or self._object(f'"{word}" is one of several guesses')

    def _is_negated(self, place: int) -> bool:
        answer = self._answer
        if answer.distinct.isdisjoint((NOT, "no", "than")) and _RULES_OUT.isdisjoint(answer.words):
            return False
        # The answer to "Which is not covered?" repeats its negation.
        if not _NEGATIONS.isdisjoint(self._expected.asked):
            return False
        for before in answer.near(place, -1, _CLAUSE_ENDS, 4):
            if answer.words[before] in _RULES_OUT or answer.words[before - 1 : before + 1] == [
                "rather",
                "than",
            ]:
                return True
            if answer.words[before] in _KEEP_THE_SENSE:
                break
            if answer.terms[before] in _NEGATIONS:
                return answer.words[before] != "non" or before == place - 1
        # The subject of "PayPal is not accepted".
        while answer.at(place + 1) in self._expected.own - FILLERS:
            place += 1
        place += answer.at(place + 1) in _VERBS
        follows_verb = answer.at(place) in _VERBS or "'" in "".join(answer.words[place + 1 : place + 2])
        return (
            follows_verb
            and answer.at(place + 1) in _NEGATIONS
            and answer.at(place + 2) not in ("onl", "just")
        )

    def _is_guess(self, place: int) -> bool:
        answer, own = self._answer, self._expected.own
        if "or" in own or (answer.distinct.isdisjoint(("or", "whether")) and not self._is_short_list()):
            return False
        before, after = (answer.near(place, step, _SENTENCE_ENDS, 10) for step in (-1, 1))
        sentence = {answer.words[near] for near in (*before, *after)}
        if is_number(answer.terms[place]):
            others = answer.listed_with(place)
            return len(others) > (0 if "or" in sentence else 1) and not own.issuperset(others)
        if "whether" in sentence and not _IGNORANCE.isdisjoint(sentence):
            return True
        if self._is_short_list() and answer.terms.count(",") > 2:
            return True
        is_beside_or = any(answer.terms[near] == "or" for near in (*before[:7], *after[:7]))
        return is_beside_or and (len(answer.terms) <= 2 * len(own) + 6 or not _HEDGES.isdisjoint(sentence))

    def _is_short_list(self) -> bool:
        """Whether the answer is little but a list, where one thing is expected."""
        terms = self._answer.terms
        return "," not in self._expected.own and terms.count(",") >= max(2, len(terms) / 3)

    def _rival(self, own_place: int) -> str:
        """Say what stands in the place of a missing word, as "Fernandez" does in "Maria Fernandez"."""
        text, answer = self._expected.text, self._answer
        wanted = text.words[own_place]
        if opposites := _OPPOSITES.get(wanted, frozenset()).intersection(answer.words) - {*text.words}:
            return f'it says "{min(opposites)}", not "{wanted}"'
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


def _is_initials(word: str) -> bool:
    return len(word) == 1 or (word[1] == "." and "@" not in word)


def _quoted(words: Iterable[str]) -> str:
    return ", ".join(f'"{word}"' for word in islice(dict.fromkeys(words), 12))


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
