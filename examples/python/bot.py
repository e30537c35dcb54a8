"""A tiny help desk that stands in for your app. It replies with the passage that best fits the question."""

import re

PASSAGES = [
    "You can return an item for any reason, and have 30 days to do so.",
    "The cost of standard shipping to any address is $4.90.",
    "Shipping is free for every order of over $50.",
    "The warranty on everything that we sell lasts two years.",
    "Support is open on every working day from 9 am.",
    "You can pay with Visa cards and by bank transfer.",
    "Our warehouse is in Leipzig.",
    "A refund will take five working days.",
]


def words(text):
    return set(re.findall(r"\w{4,}", text.lower()))


def old_answer(question):
    """The version that is in production."""
    return max(PASSAGES, key=lambda passage: len(words(passage) & words(question)))


def new_answer(question):
    """A friendlier version."""
    return f"Thanks for asking! {old_answer(question)}"


def short_answer(question):
    """A version that saves tokens, and loses facts."""
    return " ".join(old_answer(question).split()[:7])
