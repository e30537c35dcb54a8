import json
import re
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evals_server.core.rows import Row
from evals_server.scorers.catalog import parse_scorer
from evals_server.scorers.matching import normalise, occurs
from tests.support.scores import outcome


@pytest.mark.parametrize(
    ("expected", "answer", "wanted"),
    [
        pytest.param(["Oslo"], "It is OSLO.", 1, id="ignores-case"),
        pytest.param(["Straße"], "STRASSE", 1, id="folds-case-fully"),
        pytest.param(["New\xa0York"], "New\n York", 1, id="ignores-spacing"),
        pytest.param(["caf\u00e9"], "cafe\u0301", 1, id="ignores-unicode-form"),
        pytest.param(["42"], "４２", 1, id="full-width-digits"),
        pytest.param(["1905", "1906"], "In 1906.", 1, id="any-expected"),
        pytest.param(["Oslo"], "Bergen", 0, id="wrong"),
        pytest.param(["Oslo"], "", 0, id="empty-answer"),
        pytest.param(["30 days"], "130 days", 0, id="tail-of-a-number"),
        pytest.param(["3"], "3.5", 0, id="head-of-a-decimal"),
        pytest.param(["3"], "3,000", 0, id="head-of-thousands"),
        pytest.param(["$950"], "It is $950.00.", 1, id="zero-fraction"),
        pytest.param(["950 € a year"], "950,00 € a year", 1, id="zero-fraction-inside-a-phrase"),
        pytest.param(["3.0"], "It is 3.0", 1, id="zero-fraction-expected"),
        pytest.param(["3"], "3.05, 3.001, 3.0.1 or 13.0", 0, id="more-than-a-zero-fraction"),
        pytest.param(["3"], "3.000 or 3,00,000", 0, id="thousands-elsewhere"),
        pytest.param(["5"], "3.5 or .5", 0, id="tail-of-a-decimal"),
        pytest.param(["5"], "It is -5 outside", 0, id="negative-is-another-number"),
        pytest.param(["-5"], "It is -5 outside", 1, id="negative-expected"),
        pytest.param(["1995"], "1990-1995", 1, id="end-of-a-range"),
        pytest.param(["3"], "There are 3.", 1, id="full-stop"),
        pytest.param(["3"], "2, 3, 4", 1, id="in-a-list"),
        pytest.param(["3"], "Not 33 or 3.5, but 3", 1, id="later-occurrence"),
        pytest.param(["30"], "$30km", 1, id="beside-units"),
        pytest.param([" ", "Oslo"], "Bergen", 0, id="blank-never-matches"),
        pytest.param([" "], "Bergen", "skipped", id="only-blank"),
        pytest.param([], "Bergen", "skipped", id="none"),
    ],
)
async def test_contains(panel_of, expected, answer, wanted):
    assert await outcome(await panel_of("contains"), answer, expected=tuple(expected)) == wanted


@pytest.mark.parametrize(
    ("expected", "answer", "wanted"),
    [
        pytest.param(["New York"], " new\tYORK\n", 1, id="same-normalisation"),
        pytest.param(["Oslo"], "Oslo.", 0, id="punctuation-counts"),
        pytest.param(["", "Oslo"], "", 0, id="blank-never-matches"),
        pytest.param([], "", "skipped", id="none"),
    ],
)
async def test_exact_match(panel_of, expected, answer, wanted):
    assert await outcome(await panel_of("exact_match"), answer, expected=tuple(expected)) == wanted


@given(st.text().map(normalise).filter(bool))
def test_a_text_is_found_in_itself_and_in_a_sentence(text):
    assert occurs(text, text)
    assert occurs(text, f"it is {text} today")


@given(st.integers(0, 120), st.lists(st.from_regex(r"[0-9]{1,3}([.,][0-9]{1,3})?", fullmatch=True)))
def test_a_number_is_found_only_whole(number, others):
    spellings = {f"{number}{zeros}" for zeros in ("", ".0", ".00", ",0", ",00")}
    assert occurs(str(number), ", ".join(others)) == bool(spellings & {*others})


@pytest.mark.parametrize("marks", ["\u0301\u0316", "\u0301\uff9e"], ids=["accents", "half-width-kana"])
def test_a_pile_of_marks_is_split_so_that_it_cannot_take_minutes(marks):
    text = normalise("a" + marks * 5000 + " Oslo")

    assert max(map(len, text.removesuffix(" oslo").split("\u034f"))) <= 31


def test_the_warning_flags_missing_and_essay_length_expected_answers():
    contains = parse_scorer("contains")
    short, none, essay = Row("a", "q", ("Oslo",)), Row("b", "q"), Row("c", "q", ("word " * 30,))

    assert contains.warning([short]) == ""
    assert "skip 1 of 2 rows" in contains.warning([short, none])
    assert "word for word" in contains.warning([essay])


@pytest.mark.parametrize(("system", "plain", "inside_a_number"), [("gpt35", 1511, 3), ("gpt4", 1842, 3)])
async def test_on_real_answers_only_whole_numbers_set_it_apart_from_a_substring_search(
    panel_of, shared_data, system, plain, inside_a_number
):
    panel = await panel_of("contains")
    tally = Counter()
    for record in json.loads((shared_data / "evouna" / "NQ.json").read_bytes()):
        if record["improper"]:
            continue
        expected, answer = tuple(record["golden_answer"].split("/")), record[f"answer_{system}"]
        text, *wanted = (" ".join(part.casefold().split()) for part in (answer, *expected))
        found = [part for part in wanted if part and part in text]
        ours = await outcome(panel, answer, expected=expected) == 1
        tally[bool(found), ours] += 1
        if found and not ours:
            assert all(re.search(r"^\d|\d$", part) for part in found)

    assert tally.total() == 3020
    assert tally[True, True] + tally[True, False] == plain
    assert (tally[True, False], tally[False, True]) == (inside_a_number, 0)
