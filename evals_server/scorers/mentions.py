"""Decides whether an answer states a term, for `answer_match`.

An answer that only mentions a term does not state it: it may negate it, doubt it, take it back, list it
among guesses, or give it as a bound or as the end of a range.
"""

from evals_server.scorers.terms import CURRENCIES, FILLERS, NOT, PUNCTUATION, Terms, is_number, term_of


def _terms(words: str) -> frozenset[str]:
    return frozenset(map(term_of, words.split()))


NEGATIONS = frozenset({NOT, "no"})
_SENTENCE_ENDS = frozenset(".;!?")
_CLAUSE_ENDS = PUNCTUATION.union(("and", "but", "so", "however", "because", "although", "until", "unless"))
_SUBJECTS = frozenset({"we", "you", "it", "they"})
# "not only 5", "no more than 5" and "not after 5 days" still state the 5.
_KEEP_THE_SENSE = _terms("only just than exceed after beyond past doubt problem") | _SUBJECTS
_RULES_OUT = _terms("instead except unlike excluding")
_VERBS = _terms("is are was were does do")
_HEDGES = _terms("maybe perhaps possibly probably might could either guess sure")
_KNOWING = _terms("know sure certain confirm verify think believe say tell")
_IGNORANCE = _KNOWING | _terms("information idea answer find help")
_OPENS_A_CLAIM = _SUBJECTS | _terms("whether if that")
_PAST = _terms("was were did")
_FORMER = _PAST | _terms("used previously formerly originally think thought believe assume")
_CORRECTIONS = _terms("now actually currently really")
_AGREEMENT = _terms("absolutely definitely yep yeah")
_DENIALS = NEGATIONS | _RULES_OUT | {"than"}

_BOUNDS = dict.fromkeys(_terms("more over above least minimum greater longer higher after later"), 1)
_BOUNDS |= dict.fromkeys(
    _terms("less under below most maximum fewer shorter lower before earlier within"), -1
)
_INCLUSIVE = _terms("least minimum most maximum within")
# After these, a bound is the answer itself. After a noun, as in "orders over $50", its number is.
_BEFORE_A_CLAIM = PUNCTUATION | _terms(
    "is are was were be it have has had get take took cost last for sometime"
)
_CONDITIONS = _terms("if when that who which unless must should need")


def bound_at(text: Terms, place: int) -> tuple[int, int]:
    """Return 1 if a number is a lower bound, -1 if an upper one, or else 0, and the place of the bound."""
    place -= 1 + (text.at(place - 1) in CURRENCIES)
    place -= text.at(place) == "than"
    direction = _BOUNDS.get(text.at(place), 0)
    if direction and any(text.terms[near] in NEGATIONS for near in text.near(place, -1, _CLAUSE_ENDS, 4)):
        return 0, place
    return direction, place


class Mentions:
    """The mentions in one answer, given the terms of the expected answer and of the question."""

    def __init__(self, answer: Terms, own: frozenset[str], asked: set[str]) -> None:
        self._answer, self._own, self._asked = answer, own, asked

    def fault(self, place: int) -> str:
        """Say why the term at a place is not stated, or return "" if it is."""
        present = self._answer.distinct
        # The answer to "Which is not covered?" repeats its negation.
        if not present.isdisjoint(_DENIALS) and NEGATIONS.isdisjoint(self._asked) and self._is_negated(place):
            return "is negated"
        if NOT in present and self._is_doubted(place):
            return "is in doubt"
        if "but" in present and self._asked.isdisjoint(_PAST) and self._is_taken_back(place):
            return "is taken back"
        return "is one of several guesses" if self._is_guess(place) else ""

    def fault_as_amount(self, place: int, wanted_bound: int) -> str:
        """Say why a number is not the amount itself, or not the kind of bound that is expected."""
        answer = self._answer
        direction, start = bound_at(answer, place)
        if wanted_bound or not direction:
            return "is the opposite bound" if direction * wanted_bound < 0 else ""
        if answer.terms[start] in _INCLUSIVE or answer.at(start - 1) not in _BEFORE_A_CLAIM:
            return ""
        clause = {answer.terms[near] for near in answer.near(start, -1, _CLAUSE_ENDS, 6)}
        opens_a_condition = not clause and len(answer.near(place, 1, _SENTENCE_ENDS, 4)) == 4
        is_asked_for = not self._asked.isdisjoint(_BOUNDS)
        return "" if opens_a_condition or is_asked_for or clause & _CONDITIONS else "is only a bound"

    def ends_a_range(self, place: int) -> bool:
        """Whether a number is an end of "30-60 days", "30 to 60 days" or "between 30 and 60 days"."""
        answer = self._answer
        before, after = (answer.near(place, step, PUNCTUATION, 5) for step in (-1, 1))
        leading = {answer.terms[near] for near in before}
        if "from" in leading:  # It may be a change, as in "from 14 to 30 days".
            return False
        joints = {"", "to", *CURRENCIES, *(["and"] if "between" in leading else [])}
        ends = (next((p for p in side if answer.terms[p] not in joints), -1) for side in (before, after))
        return any(
            is_number(answer.at(end))
            and len(answer.terms[end]) <= len(answer.terms[place]) + 1  # A year is no end of it.
            and answer.units_at(end)[0] in ("", answer.units_at(place)[0])
            for end in ends
        )

    def is_near_a_negation(self, place: int) -> bool:
        answer = self._answer
        around = (p for step in (-1, 1) for p in answer.near(place, step, PUNCTUATION | {"but"}, 10))
        return any(answer.terms[p] in NEGATIONS for p in around)

    def yes_or_no(self) -> str:
        """Return the answer's yes or no. "We do not ship there" is a no, but "I do not know" is neither."""
        answer = self._answer
        if (
            answer.at(0) in _AGREEMENT
            and answer.at(1) in PUNCTUATION
            and answer.distinct.isdisjoint(NEGATIONS)
        ):
            return "yes"
        for place, word in enumerate(answer.words[:30]):
            if word == "yes" or (word == "no" and answer.at(place + 1) in FILLERS):
                return word
        start = 2 if answer.words[:2] in (["no", "problem"], ["no", "worries"]) else -1
        opening = [answer.terms[place] for place in answer.near(start, 1, _SENTENCE_ENDS, 30)]
        if not _IGNORANCE.isdisjoint(opening):
            return ""
        on_topic = self._asked.intersection(opening) - FILLERS
        if opening[-1:] == [NOT] or (on_topic and not NEGATIONS.isdisjoint(opening)):
            return "no"
        affirms = on_topic and {"do", "does", "can"}.intersection(opening)
        return "yes" if affirms and opening[0] not in FILLERS - _SUBJECTS - {"the"} else ""

    def _is_negated(self, place: int) -> bool:
        answer = self._answer
        for before in answer.near(place, -1, _CLAUSE_ENDS, 4):
            term = answer.terms[before]
            if term in _RULES_OUT or (term == "than" and answer.at(before - 1) == "rather"):
                return True
            if term in _KEEP_THE_SENSE:
                break
            if term in NEGATIONS:
                return answer.words[before] != "non" or before == place - 1
        # The subject of "PayPal is not accepted".
        while answer.at(place + 1) in self._own and answer.at(place + 1) not in FILLERS:
            place += 1
        place += answer.at(place + 1) in _VERBS
        follows_verb = answer.at(place) in _VERBS or "'" in "".join(answer.words[place + 1 : place + 2])
        return (
            follows_verb and answer.at(place + 1) in NEGATIONS and answer.at(place + 2) not in _KEEP_THE_SENSE
        )

    def _is_doubted(self, place: int) -> bool:
        """Whether the clause opens as "I cannot confirm that" or "I do not know if" does."""
        answer = self._answer
        return any(
            answer.terms[near] in _KNOWING
            and answer.at(near + 1) in _OPENS_A_CLAIM
            and NOT in answer.terms[max(0, near - 3) : near]
            for near in answer.near(place, -1, _CLAUSE_ENDS, 12)
        )

    def _is_taken_back(self, place: int) -> bool:
        """Whether the sentence runs as "It was 30 days, but it is now 14" does."""
        answer = self._answer
        after = [answer.terms[near] for near in answer.near(place, 1, _SENTENCE_ENDS, 9)]
        if "but" not in after[:4] or _CORRECTIONS.isdisjoint(after[after.index("but") :]):
            return False
        return any(answer.terms[near] in _FORMER for near in answer.near(place, -1, _CLAUSE_ENDS, 6))

    def _is_guess(self, place: int) -> bool:
        answer, own = self._answer, self._own
        is_list = self._is_short_list()
        if "or" in own or not (is_list or "or" in answer.distinct):
            return False
        before, after = (answer.near(place, step, _SENTENCE_ENDS, 10) for step in (-1, 1))
        sentence = {answer.terms[near] for near in (*before, *after)}
        is_beside_or = any(answer.terms[near] == "or" for near in (*before[:7], *after[:7]))
        is_hedged = is_beside_or and not _HEDGES.isdisjoint(sentence)
        if is_number(answer.terms[place]):
            others = answer.listed_with(place)
            if is_hedged and (unit := answer.units_at(place)[0]):
                numbers = (near for near in (*before, *after) if is_number(answer.terms[near]))
                others += [answer.terms[near] for near in numbers if answer.units_at(near)[0] == unit]
            return len(others) > (0 if "or" in sentence else 1) and not own.issuperset(others)
        # Two commas may just be an address, as in "Paris, Texas, USA".
        if is_list and answer.terms.count(",") != 2:
            return True
        return is_hedged or (is_beside_or and len(answer.terms) <= 2 * len(own) + 6)

    def _is_short_list(self) -> bool:
        """Whether the answer is little but a list, with commas or on lines, where one thing is expected."""
        terms = self._answer.terms
        if len(terms) < 5 or "," in self._own:
            return False
        if terms.count(",") >= max(2, len(terms) / 3):
            return True
        # A list on lines is the right answer to "Which are the boroughs?".
        is_on_lines = terms.count(";") >= max(2, len(terms) / 4)
        return is_on_lines and ("is" in self._asked or not _HEDGES.isdisjoint(terms))
