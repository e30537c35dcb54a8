"""Splits English text into the terms that `answer_match` compares.

A term is a word's stem, a number in digits, or a unit, month or negation in one spelling. So "thirty days"
and "30-day" give the same terms. Punctuation is kept, since it shows where a clause ends.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from decimal import Decimal
from functools import lru_cache
from itertools import compress, count, takewhile
from typing import NamedTuple

from evals_server.scorers.text import (
    MINUS,
    SCALES,
    normalise,
    split_at_capitals,
    with_plain_numbers,
    without_citations,
)


def _words(text: str) -> list[str]:
    return text.split()


def _table(text: str) -> dict[str, str]:
    """Read groups of synonyms, and map each word to the first of its group."""
    return {word: group.split()[0] for group in text.split(",") for word in group.split()}


NOT = "not"
MONTHS = _words("january february march april may june july august september october november december")
_UNITS = _table(
    "second seconds sec secs, minute minutes min mins, hour hours hr hrs h hourly, day days daily, week "
    "weeks wk wks weekly, month months mo monthly, year years yr yrs yearly annually annum, century "
    "centuries, ms millisecond milliseconds, a.m., p.m., bc bce, ad ce, mm millimeter millimeters millimetre "
    "millimetres, cm centimeter centimeters centimetre centimetres, m meter meters metre metres, km "
    "kilometer kilometers kilometre kilometres, inch inches, foot feet ft, yard yards yd, mile miles mi, "
    "mph, mg milligram milligrams, g gram grams, kg kilogram kilograms kilo kilos, oz ounce ounces, lb "
    "lbs, pound pounds, ton tons tonne tonnes, ml milliliter milliliters millilitre millilitres, l liter "
    "liters litre litres, gallon gallons, kb kilobyte kilobytes, mb megabyte megabytes, gb gigabyte "
    "gigabytes, tb terabyte terabytes, kbps, mbps, gbps, hz hertz, khz, mhz, ghz, watt watts w, kw "
    "kilowatt kilowatts, kwh, volt volts, °c celsius, °f fahrenheit, % percent pct, $ dollar dollars usd "
    "bucks, € euro euros eur, £ gbp, ¥ yen jpy, ₹ rupee rupees inr, cent cents"
)
UNITS = frozenset(_UNITS.values())
_SIZES = (
    {"second": 1, "minute": 60, "hour": 3600, "day": 86_400, "week": 604_800},
    {"month": 1, "year": 12},
    {"mm": 1, "cm": 10, "m": 1000, "km": 1_000_000},
    {"mg": 1, "g": 1000, "kg": 1_000_000},
    {"ml": 1, "l": 1000},
)
_POUNDS = {"£": ("pound",), "lb": ("pound",), "pound": ("£", "lb")}
_PERIODS = frozenset({"minute", "hour", "day", "week", "month", "year"})
CURRENCIES = frozenset("$€£¥₹")
PUNCTUATION = frozenset(".,;:!?()")
FILLERS = PUNCTUATION.union(
    _words(
        "a an the of in on at to for from by with as and or is are was were be been being am it its this "
        "that these those he she they his her their them you your we our i my do does did has have had "
        "will would can into than then there which who what when where how also about around "
        "approximately per s mr mrs dr sir inc ltd llc corp jr"
    )
)
_FOREIGN_WORDS = frozenset(
    _words(
        "der das ist sind und nicht wie wer welche ein eine le les est sont une pas quel quelle qui que "
        "et du el es una cuál qué quién cuánto y por il che è sono qual não é uma em het een niet zijn "
        "hoe wat och är inte vad og er ikke hva hvad hvor jest się jak je ve bir yang adalah"
    )
)
_COMMON_WORDS = _FOREIGN_WORDS.union(
    _words(
        "the and what who whom whose which when where why how does did are were be been has have it its this "
        "that with from you your they she his can not"
    )
)
_SPELLINGS = (
    _UNITS
    | {month[:3]: month for month in MONTHS}
    | {month: month for month in MONTHS}
    | _table("september sept, not never non cannot neither nor without, and &, 2 twice")
    | _table("saint st street, road rd, avenue ave, mount mt")
    | _table("us usa, mr mister, 0.5 half, 12 noon, business working")
    | _table("monday mon, tuesday tue tues, wednesday wed, thursday thu thurs, friday fri")
    | _table("2 ii, 3 iii, 4 iv, 6 vi, 7 vii, 8 viii, 9 ix, 11 xi, 12 xii, 13 xiii, 14 xiv, 15 xv, 16 xvi")
)
_WORDS_FOR = {term: [word for word in _SPELLINGS if _SPELLINGS[word] == term] for term in _SPELLINGS.values()}

_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen "
    "seventeen eighteen nineteen"
)
_SMALL_ORDINALS = (
    "zeroth first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth thirteenth "
    "fourteenth fifteenth sixteenth seventeenth eighteenth nineteenth"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_NUMBER_WORDS = (
    {word: value for words in (_SMALL, _SMALL_ORDINALS) for value, word in enumerate(words.split())}
    | {word: 20 + 10 * place for place, word in enumerate(_TENS.split())}
    | {f"{word[:-1]}ieth": 20 + 10 * place for place, word in enumerate(_TENS.split())}
    | {"dozen": 12, "hundred": 100}
    | {word: 10**zeros for word, zeros in SCALES.items()}
)
_IS_A_NUMBER_WORD = frozenset(_NUMBER_WORDS)
_NUMBER_WORDS_BY_LEAD = {
    lead: [word for word, value in _NUMBER_WORDS.items() if lead in (str(value), str(value).rstrip("0"))]
    for lead in map(str, range(20))
}

_WORD = re.compile(
    rf"[a-zß-ԯḀ-ῼ]{{1,100}}+(?:'[a-z]++|(?:[.+_-][a-z0-9]++){{0,5}}+@[a-z0-9.-]*[a-z]|(?<!\w\w)(?:\.[a-z]\b)++\.?|\+\+|#)?"
    rf"|[.,;:!?()$€£¥₹%&]|{MINUS}?[0-9]++(?:[.:/^][0-9]++)*+(?:(?:st|nd|rd|th|'?s|k)\b)?|° ?[cf]\b|\w"
)
_ONLY_WORDS = re.compile(r"(?:[A-Z]{0,9}+[a-z]{0,40}+ )*+[A-Z]{0,9}+[a-z]{0,40}+\??")
_DIGIT = re.compile("[0-9]")
_TIME_OF_DAY = re.compile(r"([0-9]) ?([ap])\.?m\b\.?")
_DIGIT_DATE = re.compile(r"([0-9](?<![0-9-].)[0-9]{0,3}+)([-.])([0-9]{1,2})\2([0-9]{1,4})(?![0-9]|[-.][0-9])")
_ITEM_NUMBER = re.compile(r"(?:\A(?=1[.)] [^\n]*+\s++2[.)] )|\n *+)[0-9]{1,2}[.)] (?=\D)")
_LINE_BREAKS = re.compile(r"\n\s*")
_MOST_MENTIONS = 20
_REACH = 56
_ACCENTED = re.compile(r"[^\x00-\xaf\u2000-\u206f€]")
_MARKS = re.compile(r"'(s|re|ve|ll|d|m)$|['. ]|[\u0300-\u036f]")
_ENDING = re.compile(
    r"(?:ie[sd](?<=.{6})|ing(?<=.{6})|e[ds](?<=.{5})|s(?<=..[^su]s)|[ye](?<=.{4})|al(?<=.{8})(?:ly)?)$"
)


class Date(NamedTuple):
    day: str
    month: str
    year: str

    def __str__(self) -> str:
        return " ".join(filter(None, (self.day, self.month.title(), self.year)))


def _words_in(text: str) -> list[str]:
    # Most questions and expected answers need no more than this.
    if _ONLY_WORDS.fullmatch(text):
        return text.lower().replace("?", " ?").split()
    if "\n" in text:
        text = _LINE_BREAKS.sub(" ; ", _ITEM_NUMBER.sub("\n", text).strip())
    text = normalise(split_at_capitals(text))
    if _DIGIT.search(text):
        text = with_plain_numbers(without_citations(text))
        if "am" in text or "pm" in text or ".m" in text:
            text = _TIME_OF_DAY.sub(lambda time: f"{time[1]} {time[2]}.m.", text)
        text = _DIGIT_DATE.sub(_spell_date, text)
    return _WORD.findall(text)


class Terms:
    """A text as `words`, in lower case, and as `terms`, with one for each word.

    Of a number that is spelled in several words, the first has its value as its term and the others have "".
    """

    def __init__(self, text: str) -> None:
        self.words = _words_in(text)
        self.terms = list(map(term_of, self.words))
        if spelled := _IS_A_NUMBER_WORD.intersection(self.words):
            for place in compress(count(), map(spelled.__contains__, self.words)):
                if self.terms[place]:
                    _join_number(self.words, self.terms, place)
        self.distinct = set(self.terms)
        # "a year" is one year, unless it follows an amount, as in "$20 a year".
        if not (_PERIODS.isdisjoint(self.distinct) or self.distinct.isdisjoint(("a", "an"))):
            for place in self.places("a") + self.places("an"):
                follows_amount = any(map(is_number, self.terms[max(0, place - 3) : place]))
                if self.at(place + 1) in _PERIODS and not follows_amount:
                    self.terms[place] = "1"
                    self.distinct.add("1")

    def at(self, place: int) -> str:
        """Return the term at a place. Beyond either end of the text, that is a full stop."""
        return self.terms[place] if 0 <= place < len(self.terms) else "."

    def places(self, term: str) -> list[int]:
        """Return the places of a term's first mentions."""
        if term not in self.distinct:
            return []
        found = [-1]
        for _ in range(min(self.terms.count(term), _MOST_MENTIONS)):
            found.append(self.terms.index(term, found[-1] + 1))
        return found[1:]

    def near(self, place: int, step: int, ends: frozenset[str], most: int) -> range:
        """Return the places before (`step` -1) or after (`step` 1) a place, up to a word in `ends`."""
        stop = min(place + most + 1, len(self.words)) if step > 0 else max(place - most - 1, -1)
        for near in range(place + step, stop, step):
            if self.words[near] in ends:
                return range(place + step, near, step)
        return range(place + step, stop, step)

    def compounds(self, other: "Terms", place: int) -> Iterator[int]:
        """Yield the places where a word of another text is joined to its neighbour, or is split in two."""
        word = other.words[place]
        for start in (place - 1, place):
            if len(pair := other.words[max(start, 0) : start + 2]) == 2:
                yield from self.places(term_of("".join(pair)))
        for cut in range(2, min(len(word) - 1, 12)):
            if word[:cut] in self.distinct:
                yield from (p for p in self.places(word[:cut]) if self.at(p + 1) == term_of(word[cut:]))

    def dates(self) -> list[Date]:
        return list(dict.fromkeys(filter(None, map(self.date_at, range(len(self.terms))))))

    def date_at(self, place: int) -> Date | None:
        """Read the date whose month is at `place`, if it has a day or a year."""
        if self.terms[place] not in MONTHS:
            return None
        after = [
            term for term in self.terms[place + 1 : place + 7] if term not in ("", ",", ".", "of", "the")
        ]
        before = [term for term in self.terms[max(0, place - 3) : place] if term not in ("", "of")]
        day = next((term for term in before[-1:] + after[:1] if term.isdecimal() and len(term) <= 2), "")
        year = next((t for t in after[: 2 if day in after[:1] else 1] if t.isdecimal() and len(t) >= 3), "")
        return Date(day, self.terms[place], year) if day or year else None

    def units_at(self, place: int) -> tuple[str, str]:
        """Return the unit of a number and what it is counted per, as in "$20 a month". Either may be "".

        The numbers of a range or a list share the unit that follows the last.
        """
        units = [self.at(place - 1)] if self.at(place - 1) in CURRENCIES else []
        other_words = 0
        for term in self.terms[place + 1 : place + 8]:
            if term in UNITS and term not in units:
                units.append(term)
            elif term in PUNCTUATION or (units and (is_number(term) or term in ("to", "or", "and", "for"))):
                break
            elif term and not is_number(term) and term not in ("to", "or"):
                other_words += 1
                if other_words > 1 or (term in FILLERS and not units):
                    break
        unit, rate, *_ = *units, "", ""
        return unit, rate

    def amount_at(self, place: int) -> str:
        """Return a number for a reason to quote, with its unit if that stands beside it."""
        sign = self.words[place - 1] if self.at(place - 1) in CURRENCIES else ""
        unit = self.words[place + 1] if self.at(place + 1) in UNITS else ""
        return f"{sign}{self.terms[place]} {unit}".rstrip().replace(" %", "%")

    def listed_with(self, place: int) -> list[str]:
        """Return the other numbers of a list such as "14, 30 or 60 days" that have this one's unit."""
        unit, others = self.units_at(place)[0], []
        for step in (-1, 1):
            is_joined = False
            for near in range(place + step, place + 12 * step, step):
                if (term := self.at(near)) in (",", "or"):
                    is_joined = True
                elif is_number(term) and is_joined:
                    if self.units_at(near)[0] in (unit, "") or not unit:
                        others.append(term)
                elif term and term not in UNITS and term not in map(term_of, ("maybe", "perhaps")):
                    break
        return others


@lru_cache(maxsize=1024)
def same_amounts(number: str, unit: str) -> tuple[tuple[str, str], ...]:
    """Return an amount and its equals in other units, such as 14 days for 2 weeks."""
    amounts = [(number, unit), *((number, other) for other in _POUNDS.get(unit, ()))]
    if unit == "p.m." and (time := re.fullmatch(r"([1-9]|1[01])(:[0-9]{2})?", number)):
        amounts.append((f"{int(time[1]) + 12}{time[2] or ''}", ""))
    if not unit and (time := re.fullmatch(r"(1[3-9]|2[0-3])(:[0-9]{2})", number)):
        amounts.append((f"{int(time[1]) - 12}{time[2]}", "p.m."))
    for sizes in _SIZES:
        if unit in sizes and re.fullmatch(r"[0-9]{1,9}(\.[0-9]{1,9})?", number):
            total = Decimal(number) * sizes[unit]
            amounts += [
                (f"{(total / size).normalize():f}", one) for one, size in sizes.items() if one != unit
            ]
    # Nobody gives 30 days as 4.2857 weeks, or as 2,592,000 seconds.
    return (amounts[0], *(amount for amount in amounts[1:] if len(amount[0].rstrip("0")) <= 3))


@lru_cache(maxsize=4096)
def signs_of(term: str) -> tuple[str, ...]:
    """Return pieces of text, of which one is in every way of writing the term."""
    signs = [word[:4] for word in _WORDS_FOR.get(term, ())]
    if not is_number(term):
        return (term[:5], *signs)
    whole = re.split("[.:/^]", term.lstrip(MINUS))[0]
    # Digits may be grouped ("4,183") or scaled ("2.5 million"), and one half may be written "1/2" or ".5".
    digits = whole[0] if whole.endswith("00") else "" if whole == "0" else whole[-3:]
    spelled = [word[:4] for lead in {whole[:1], whole[:2]} for word in _NUMBER_WORDS_BY_LEAD.get(lead, ())]
    return (digits, *signs, *spelled)


def excerpts(text: str, signs: set[str]) -> str:
    """Return the parts of a long text that are near any of the signs, since splitting all of it is slow."""
    lower = text.lower()
    if len(text) < 4 * _REACH or "" in signs or len(lower) != len(text):
        return text
    # An accent or a digit of another script could hide a sign.
    places = [] if text.isascii() else [found.start() for found in _ACCENTED.finditer(text)]
    for sign in signs:
        place = lower.find(sign)
        while place >= 0:
            # The "day" of "today" is no sign.
            if not (text[place].islower() and text[place - 1 : place].isalpha()):
                places.append(place)
            place = lower.find(sign, place + 1)
    spans: list[list[int]] = []
    for place in sorted(places):
        if spans and place - _REACH <= spans[-1][1]:
            spans[-1][1] = place + _REACH
        else:
            spans.append([max(0, place - _REACH), place + _REACH])
    parts = []
    for start, end in spans:
        part = text[start:end].partition(" ")[2] if start else text[:end]
        parts.append(part.rpartition(" ")[0] if end < len(text) else part)
    return " ; ".join(parts)


def english_over_foreign(words: Iterable[str]) -> int:
    """Count the common words that are only English, less those of other languages in the Latin script."""
    common = _COMMON_WORDS.intersection(words)
    return len(common) - 2 * len(common & _FOREIGN_WORDS)


def is_number(term: str) -> bool:
    return term[-1:].isdecimal()


@lru_cache(maxsize=1 << 15)
def term_of(word: str) -> str:
    if word[0].isdecimal() or word[0] == MINUS:
        number = word.rstrip("stndrhk'").lstrip("0") if len(word) <= 2 else word.rstrip("stndrhk'")
        if word[-1] == "k" and re.fullmatch(r"[0-9]{1,3}(\.[0-9]+)?", number):
            return f"{Decimal(number).scaleb(3):f}"
        return number or "0"
    if not (word.isascii() and word.isalpha()):
        if word.endswith("n't"):
            return NOT
        if word in _SPELLINGS or "@" in word:
            return _SPELLINGS.get(word, word)
        word = _MARKS.sub("", unicodedata.normalize("NFD", word)) or word
    if word in _SPELLINGS or word in FILLERS:
        return _SPELLINGS.get(word, word)
    stem = word
    for _ in range(2):
        if stem[-1] in "degsly" and (ending := _ENDING.search(stem, len(stem) - 4)):
            stem = stem[: ending.start()]
    return stem[:-1] if len(stem) > 3 and stem[-1] == stem[-2] and stem != word else stem


def _spell_date(found: re.Match[str]) -> str:
    """Name the month of a date in digits. If its day and month could be swapped, give both readings."""
    first, middle, last = int(found[1]), int(found[3]), int(found[4])
    readings = [(last, middle, first)] if first > 999 else [(first, middle, last), (middle, first, last)]
    dates = [f"{d} {MONTHS[m - 1]} {y}" for d, m, y in readings if 1 <= d <= 31 and 1 <= m <= 12 and y > 999]
    return " ; ".join(dates) or found[0]


def _join_number(words: list[str], terms: list[str], start: int) -> None:
    """Put the value of the number that is spelled from `start` on in the place of its first word."""
    if words[start] == "second" and start and (is_number(terms[start - 1]) or words[start - 1] == "per"):
        return
    total, group, last, end = 0, 0, None, start
    for place in range(start, min(len(words), start + 20)):
        if words[place] == "and" and last is not None and last >= 100:
            continue
        if (value := _NUMBER_WORDS.get(words[place])) is None:
            break
        if words[place] == "dozen":
            group = (group or 1) * value
        elif value < 100:
            # "twenty five" is one number, but "five twenty" and "thirty second" are not.
            follows = last is None or last >= 100 or (last >= 20 and last % 10 == 0 and value < 10)
            if not follows and place == start + 1 and last in (18, 19, 20) and value >= 10:
                group *= 100  # A year, as in "nineteen sixty-nine".
            elif not follows or (last is not None and words[place] == "second"):
                break
            group += value
        elif value == 100:
            group = (group or 1) * 100
        else:
            total, group = total + (group or 1) * value, 0
        last, end = value, place + 1
    number = Decimal(total + group)
    fraction = ""
    if words[end : end + 3] == ["and", "a", "half"]:
        fraction, end = "5", end + 3
    elif words[end : end + 1] == ["point"]:
        digits = takewhile(lambda word: _NUMBER_WORDS.get(word, 10) < 10, words[end + 1 : end + 9])
        fraction = "".join(str(_NUMBER_WORDS[word]) for word in digits)
        end += bool(fraction) + len(fraction)
    if fraction:
        zeros = SCALES.get("".join(words[end : end + 1]), 0)
        number, end = Decimal(f"{number}.{fraction}").scaleb(zeros), end + bool(zeros)
    sign = MINUS if start and words[start - 1] in ("minus", "negative") else ""
    terms[start:end] = [f"{sign}{number:f}", *[""] * (end - start - 1)]
