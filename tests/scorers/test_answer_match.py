"""The rows of both CSV files are model-labelled. Those of near_misses.csv were written before the scorer."""

import csv
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evals_server.core.rows import Answer, Row
from evals_server.scorers.answer_match import AnswerMatch
from evals_server.scorers.terms import Terms, excerpts, signs_of
from tests.support.scores import outcome, score

SHIPPING = "Do you ship to Norway?"
PADDING = "Thanks for writing, we will gladly look into that for you. " * 6


STILL_MISJUDGED = [
    "It may be in June.",
    "George H. W. Bush",
    "Your manager is Roberta Chen.",
    "Steve Jobs and Bill Gates.",
    "It runs on NodeJS.",
    "It was previously 14 days. Today it is 7 days.",
    "Some credit Fleming, but that is wrong.",
    "Perhaps the Amazon, perhaps the Nile.",
    "Open Settings, then Security.",
]


@pytest.mark.parametrize(
    ("name", "count", "misjudged"),
    [("near_misses.csv", 100, []), ("short_answers.csv", 255, STILL_MISJUDGED)],
)
async def test_labelled_answers(panel_of, name, count, misjudged):
    panel = await panel_of("answer_match")
    with Path(__file__).with_name(name).open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))

    wrong = [
        row["output"]
        for row in rows
        if await outcome(panel, row["output"], input=row["input"], expected=(row["expected"],))
        != (row["label"] == "yes")
    ]

    assert (len(rows), wrong) == (count, misjudged)


@pytest.mark.parametrize(
    ("expected", "right", "wrong"),
    [
        ("2 weeks", ["You have 14 days.", "two weeks"], ["2 days", "Dial 2. It takes 3 weeks."]),
        ("1 year", ["It lasts a year.", "12 months"], ["$20 a year"]),
        ("3 business days", ["3 days"], ["It takes 3 calendar days."]),
        ("£20", ["twenty pounds"], ["20 dollars"]),
        ("5 pm", ["17:00", "5:00 P.M."], ["5 am"]),
        ("3.5", ["three and a half"], ["three"]),
        ("4183", ["4,183", "٤١٨٣"], ["-4183"]),
        ("1969", ["nineteen sixty-nine"], ["1996"]),
        ("March 5, 2021", ["03/05/2021", "March 5th"], ["2021", "2021-05-03"]),
        ("iPhone 15 Pro", ["the iphone 15 pro"], ["It is the iPhone 15 Plus."]),
        ("A320", ["an A-320"], ["a B320"]),
        ("Vitamin A", ["vitamin a"], ["You need a dose of vitamin C."]),
        ("Elizabeth II", ["Elizabeth the Second"], ["Elizabeth I"]),
        ("John F. Kennedy", ["John Kennedy", "J.F. Kennedy"], ["Robert F. Kennedy"]),
        ("Wilhelm Conrad Röntgen", ["Wilhelm Rontgen"], ["Wilhelm Wundt"]),
        ("New York", ["new york"], ["New Jersey", "It is a new building in Boston."]),
        ("Paris", ["Not Lyon, but Paris."], ["It is Lyon rather than Paris.", "Paris or Lyon"]),
        ("carbon dioxide", ["Carbon dioxide (CO2)"], ["Plants absorb carbon monoxide."]),
        ("500 mg twice daily", ["500mg, twice a day"], ["500 mg three times daily"]),
        ("14:30", ["2:30 pm"], ["2:30 am"]),
        ("1.5 million", ["one and a half million"], ["one million"]),
        ("C", ["It is C."], ["The correct answer is D"]),
        ("東京", ["首都は東京です"], ["京都"]),
        ("No", ["No.", "We do not ship to Norway."], ["I do not know if we ship to Norway.", "Yes"]),
        ("Yes, within 5 days", ["Yes, in five days"], ["No, within 5 days we cannot."]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_other_forms_pass_and_near_misses_fail(panel_of, expected, right, wrong):
    panel = await panel_of("answer_match")

    async def passing(answers):
        return [
            one for one in answers if await outcome(panel, one, input=SHIPPING, expected=(expected,)) == 1
        ]

    assert await passing(right + wrong) == right
    if not expected.startswith(("Yes", "No")):
        padded = [f"{PADDING}{answer} {PADDING}" for answer in right]
        assert await passing(padded) == padded


async def test_the_choices_that_a_question_offers_still_decide(panel_of):
    panel, row = await panel_of("answer_match"), {"input": "Is it $20 or $30?", "expected": ("$20 a month",)}

    assert [await outcome(panel, f"It is ${price} a month.", **row) for price in (20, 30)] == [1, 0]


@pytest.mark.parametrize(
    ("expected", "answer", "reason"),
    [
        ("Maria Elena Gonzalez", "Maria Gonzalez", 'found "maria", "gonzalez", though not "elena"'),
        ("Maria Gonzalez", "Ask Maria Fernandez", 'it says "fernandez", not "gonzalez"'),
        ("30 days", "30 weeks", '30 comes with "week", not "day"'),
        ("PayPal", "We do not take PayPal", '"paypal" is negated'),
        ("30 days", "14, 30 or 60 days", '"30" is one of several guesses'),
        ("30 days", "It takes more than 30 days", "30 is only a bound"),
        (
            "30 Tage",
            "Es sind 30, ohne Wochenende",
            'did not find "30 Tage", and only English is read in other wordings',
        ),
    ],
)
async def test_the_reason_says_which_words_decided(panel_of, expected, answer, reason):
    result = await score(await panel_of("answer_match"), answer, expected=(expected,))

    assert result.scores["answer_match"].reason == reason


PIECES = [
    "a",
    "no",
    "or",
    "one",
    "twenty",
    "hundred",
    "and",
    "half",
    "May",
    "5",
    "-",
    ",",
    ".",
    "$",
    "kg",
    "é",
    "B",
]
texts = st.lists(st.sampled_from(PIECES), max_size=6).map(" ".join)


@given(texts, texts)
async def test_any_text_gets_a_score(expected, answer):
    found = await AnswerMatch().score(Row("q", "Which?", (expected or "x",)), Answer(answer), None)

    assert found.value in (0, 1)


@given(st.integers(1, 10**7))
def test_an_excerpt_keeps_the_number_that_it_is_for(number):
    text = f"{PADDING}It is {number:,}. {PADDING}"

    assert str(number) in Terms(excerpts(text, set(signs_of(str(number))))).terms
