"""Undoing a review decision, and two reviewers who disagree."""

import time

import pytest

from evals_server.core.caller import Caller
from evals_server.core.errors import FailedPrecondition
from evals_server.store import review as stored
from tests.support.gates import call, quiz_suite
from tests.support.reviews import accept, dislike, queue, review, rows_in


@pytest.fixture
async def svc(services):
    svc = await services(quiz_suite("http://127.0.0.1:9", 1))
    for name in ("Dana", "Eli"):
        await dislike(svc, name, input=f"Where is the order of {name}?", instance=f"Shop-{name}")
    return svc


async def test_reopening_takes_out_only_that_row(svc):
    await accept(svc, "Dana", "It is on its way.")
    await accept(svc, "Eli", "It has arrived.")

    for _ in range(2):
        await review(svc, "ReopenItem", trace_id="Dana")

    assert [row.input for row in await rows_in(svc)] == ["Where is the order of Eli?"]
    assert [(item.trace_id, item.expected, item.decided_by) for item in await queue(svc)] == [
        ("Dana", "", "")
    ]


async def test_a_second_accept_says_when_its_words_were_not_taken(svc):
    await accept(svc, "Dana", "Soon.", input="Where is it?")
    attempts = [("Soon.", "Where is it?"), ("Soon.", ""), ("Soon.", "Where?"), ("Today.", "")]

    replies = [await review(svc, "AcceptItem", trace_id="Dana", expected=e, input=i) for e, i in attempts]

    assert [reply.conflict for reply in replies] == [False, False, True, True]
    assert replies[-1].item.reworded_input == "Where is it?"


async def test_an_item_whose_texts_expired_stays_decided(svc):
    await accept(svc, "Dana", "Soon.")
    await svc.db.write(lambda tx: stored.prune(tx, time.time() + 1))

    with pytest.raises(FailedPrecondition, match="have expired"):
        await review(svc, "ReopenItem", trace_id="Dana")
    assert len(await rows_in(svc)) == 1


async def test_the_queues_names_are_only_for_reviewers(either_database, svc):
    found = [
        (await call(svc, "Runs.ListNames", Caller("one", frozenset([scope])), instance="p-DA")).instances
        for scope in ("review", "read")
    ]

    assert found == [["Shop-Dana"], []]
