import re
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evals_server.core.rows import Answer, Row
from evals_server.scorers.catalog import parse_scorer
from evals_server.scorers.matching import normalise, occurs
from evals_server.scorers.text import numbers_in
from tests.support.judges import ScriptedJudge
from tests.support.public_data import evouna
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
        pytest.param(["5"], "5 million", 0, id="another-scale"),
        pytest.param([" ", "Oslo"], "Bergen", 0, id="blank-never-matches"),
        pytest.param([" "], "Bergen", "skipped", id="only-blank"),
        pytest.param([], "Bergen", "skipped", id="none"),
    ],
)
async def test_contains(panel_of, expected, answer, wanted):
    assert await outcome(await panel_of("contains"), answer, expected=tuple(expected)) == wanted


# For each kind: the expected answer, answers that hold it, and answers that only seem to.
KINDS = {
    "sign": (
        "5",
        ["pages 3-5", "3–5", "COVID-5", "- 5 apples", "+5", "$3-$5", "10 minus 5"],
        [
            "**-5**",
            "is**-5**",
            "-**5**",
            "x=-5",
            '{"t":-5}',
            "−5",
            "–5",
            "－５",
            "-$5",
            "温度是-5",
            "minus 5",
        ],
    ),
    "negative": ("-5", ["−5", "x=–5", "minus 5", "-5.0"], ["5", "3-5", "-50", "-5.5"]),
    "fraction": ("2", ["2 of 3", "1/2/2025", "$2/month"], ["1/2", "2/3", "½", "2½", "2 1/2", r"\frac{1}{2}"]),
    "power": ("10", ["10 m²"], ["10^2", "10²", "10⁻³", "2^10", "10e3", "1e10", "10:30"]),
    "group": ("500", ["in 2019 500 came"], ["9\u202f500 €", "9 500", "9,500", "9'500", "500,000", "9.500,5"]),
    "separators": (
        "4183",
        ["4,183", "4\xa0183", "4,183.00", "4.183,00", "٤١٨٣", "4{,}183"],
        ["4,1830", "41.83"],
    ),
    "separators-expected": ("4,183", ["4183", "$4183."], ["14183", "4"]),
    "zeros": ("$950.00", ["$950", "$950.0"], ["$950.50", "$9500"]),
    "decimals": ("2.5", ["2.50", "2,5", "2.500", "2½"], ["2.55", "2.5.1", "25"]),
    "scale": ("2 million", ["2,000,000", "2e6", "2 × 10⁶"], ["2 billion", "2"]),
    "version": ("v3.1", ["v3.1."], ["v3.10"]),
    "apostrophe": ("can't", ["can’t", "CANʼT"], ["cant"]),
    "hyphen": ("30-day", ["30\u2011day", "30 day", "30–day", "30-\u200bday"], ["130-day"]),
    "markdown": ("30 days", ["**30** days", "`30` *days*", "_30_ days", "[30 days](/faq)"], ["**1**30 days"]),
    "address": ("example.com/faq", ["[the FAQ](https://example.com/faq)"], ["[the FAQ](/faq)"]),
    "chinese": ("30天，免费", ["可以 30 天, 免费退货", "３０天、免费"], ["130天，免费"]),
    "french": ("15%", ["15\xa0%", "15 %"], ["115 %"]),
    "particle": ("서울", ["수도는 서울입니다"], ["부산"]),
    "short-word": ("no", ["No.", "I said no, sorry"], ["I do not know", "Nobody", "casino"]),
    "contraction": ("can", ["You can."], ["You can't", "You cannot"]),
    "letter": (
        "C",
        ["The answer is C.", "(C)", "**C**"],
        ["The correct answer is D", "a, b, c", "C++", "Cats"],
    ),
    "html": (
        "30 days",
        ["<b>30</b>&nbsp;days"],
        ["~~30 days~~ 14 days", "<del>30 days</del>", "&minus;30 days"],
    ),
    "typed-power": ("2", ["**2** or 3"], ["2**10", "10**2", "10<sup>2</sup>"]),
    "typed-groups": ("1200", ["1_200", "1\\,200", "$1.2k"], ["1_200_000", "$1200M", "1200k"]),
    "money": ("$2.5 million", ["$2.5M", "$ 2,500,000"], ["$2.5bn"]),
    "accent-as-apostrophe": ("can't", ["can´t"], []),
    "other-citations": (
        "5",
        ["5 (Source 7)", "[[5]]"],
        [
            "seven.⁵",
            "seven<sup>5</sup>",
            "7 [[5]]",
            "7 [5](/doc/5)",
            "7 (Source 5)",
            "7 [Document 5]",
            "7 [cite: 5]",
        ],
    ),
    "last-word": ("World War I", ["World War I."], ["World War II"]),
    "word-start": ("refund", ["Refunds", "(refund)", "seeRefunds"], ["nonrefundable"]),
    "citation": (
        "5",
        ["It is 5 [7]", "[5]", '{"ids": [5]}', "The list is [5]"],
        [
            "It is 7 [5]",
            "7.[4][5]",
            "7[^5^]",
            "7 [4, 5]",
            "7【5†source】",
            "7 [5](https://a.example)",
            "2018⁵",
        ],
    ),
    "thoughts": (
        "Oslo",
        ["<think>Bergen?</think>Oslo", "Write <think> and then Oslo", "<b>Oslo</b>"],
        [
            "<think>Oslo? No.</think>Bergen",
            "Hm. <THINKING>Oslo?</THINKING> Bergen <reasoning>not Oslo</reasoning>",
            "Oslo? No.</think>Bergen",
            "<think>Oslo, or",
            "[THINK]Oslo[/THINK]Bergen",
            "<|channel>thought\nOslo<channel|>Bergen",
            "<|begin_of_thought|>Oslo<|end_of_thought|>Bergen",
            "<|channel|>analysis<|message|>Oslo<|end|><|start|>assistant<|channel|>final<|message|>Bergen",
        ],
    ),
}


@pytest.mark.parametrize(("expected", "right", "wrong"), KINDS.values(), ids=KINDS)
async def test_contains_reads_text_as_a_person_does(panel_of, expected, right, wrong):
    panel = await panel_of("contains")

    found = [answer for answer in right + wrong if await outcome(panel, answer, expected=(expected,))]

    assert found == right


@given(st.decimals(-(10**12), 10**12, places=2), st.sampled_from([",", "", "\u202f", "'"]))
def test_a_number_is_read_whatever_groups_its_digits(number, separator):
    assert numbers_in(f"It is **{number:,}**.".replace(",", separator)) == [number]


@given(st.text("0159.,:/^e-x²½ *[]'$", max_size=14))
def test_any_run_of_digits_and_signs_is_read(text):
    assert all(number.is_finite() for number in numbers_in(text))


PASSAGE = "Items can be returned within 30 days of delivery, if they are unused and in their box."


@pytest.mark.parametrize(
    ("row", "retrieved", "wanted"),
    [
        pytest.param({"expected": ("30 days",)}, ["Hello", PASSAGE], 1, id="holds-the-answer"),
        pytest.param({"expected": ("3 days",)}, [PASSAGE], 0, id="lacks-the-answer"),
        pytest.param({"contexts": (PASSAGE, "We ship on Mondays.")}, [f"FAQ. {PASSAGE}"], 0.5, id="share"),
        pytest.param({"contexts": (PASSAGE,)}, PASSAGE.split(","), 1, id="other-chunks"),
        pytest.param({"contexts": (PASSAGE,)}, [PASSAGE.replace("30", "14")], 0, id="another-figure"),
        pytest.param(
            {"contexts": (PASSAGE,), "output": "x", "expected": ("Oslo",)}, [PASSAGE], 0, id="recorded"
        ),
        pytest.param({}, [PASSAGE], "skipped", id="nothing-to-find"),
    ],
)
async def test_passage_recall(panel_of, row, retrieved, wanted):
    assert await outcome(await panel_of("passage_recall"), Answer("x", tuple(retrieved)), **row) == wanted


@pytest.mark.parametrize(
    "kind", ["passage_recall", "retrieval_sufficiency", "retrieval_relevance", "retrieval_groundedness"]
)
@pytest.mark.parametrize(("expects_passages", "wanted"), [(True, 0), (False, "skipped")])
async def test_no_passages_score_0_if_the_target_can_return_them(panel_of, kind, expects_passages, wanted):
    panel = await panel_of(kind, judge=ScriptedJudge(), expects_passages=expects_passages)

    assert await outcome(panel, expected=("Oslo",)) == wanted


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


@pytest.mark.slow
@pytest.mark.parametrize(
    ("system", "plain", "lost", "gained"), [("gpt35", 1511, 10, 14), ("gpt4", 1842, 5, 11)]
)
async def test_on_real_answers_only_whole_words_and_spelling_set_it_apart_from_a_substring_search(
    panel_of, shared_data, system, plain, lost, gained
):
    def bare(text):
        return re.sub(r"[.:]00?\b|\W", "", text)

    panel = await panel_of("contains")
    tally = Counter()
    for record in evouna(shared_data):
        expected, answer = tuple(record["golden_answer"].split("/")), record[f"answer_{system}"]
        text, *wanted = (" ".join(part.casefold().split()) for part in (answer, *expected))
        found = [part for part in wanted if part and part in text]
        ours = await outcome(panel, answer, expected=expected) == 1
        tally[bool(found), ours] += 1
        if found and not ours:
            assert not any(re.search(rf"\b{re.escape(part)}\b", text) for part in found)
        if ours and not found:
            assert any(bare(part) in bare(text) for part in wanted)

    assert tally.total() == 3020
    assert tally[True, True] + tally[True, False] == plain
    assert (tally[True, False], tally[False, True]) == (lost, gained)
