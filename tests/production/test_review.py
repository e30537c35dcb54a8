import asyncio

import pytest

from evals_api.v1.results_pb2 import VERDICT_FAIL, VERDICT_PASS
from evals_api.v1.review_pb2 import REVIEW_STATE_ACCEPTED, REVIEW_STATE_OPEN
from evals_server.core.caller import Caller
from evals_server.core.errors import FailedPrecondition, InvalidInput, NotFound, PermissionDenied, Unavailable
from evals_server.core.rows import Message
from evals_server.integrations.spans import QUESTION_CHARS, Exchange
from evals_server.jobs import retention
from evals_server.production.feedback import new_item
from evals_server.store import review as store
from tests.support.gates import QuizApp, gate, quiz_suite
from tests.support.reviews import accept, dislike, queue, review, rows_in

NOWHERE = "http://127.0.0.1:9"
SHOP = Caller("shop-team", instances=("shop",))


@pytest.fixture
async def svc(services):
    return await services(quiz_suite(NOWHERE))


async def test_only_a_bad_rating_is_queued(either_database, svc):
    liked = await review(svc, "SubmitFeedback", trace_id="c1", value=1, input="Hi?", answer="Hello")
    disliked = await dislike(svc, "c2", input="Why?\0", answer="So.", comment="Rude", instance="shop")

    assert (liked.negative, liked.queued, disliked.negative, disliked.queued) == (False, False, True, True)
    [item] = await queue(svc)
    assert (item.trace_id, item.suite, item.instance) == ("c2", "quiz", "shop")
    assert (item.input, item.answer, item.comment) == ("Why?\0", "So.", "Rude")


async def test_accepting_many_times_adds_one_row(either_database, svc):
    await dislike(svc, "c1", input="Why?")

    items = await asyncio.gather(*(accept(svc, "c1", f"Because {n}") for n in range(3)))

    [row] = await rows_in(svc)
    assert (row.input, row.personal) == ("Why?", True)
    assert {(item.state, item.expected) for item in items} == {(REVIEW_STATE_ACCEPTED, *row.expected)}
    assert await queue(svc) == []
    assert [item.decided_by for item in await queue(svc, state=REVIEW_STATE_ACCEPTED)] == ["local"]


async def test_a_dismissed_answer_never_returns_even_once_its_texts_are_pruned(either_database, svc):
    await dislike(svc, "c1", input="Why?")
    await dislike(svc, "c2", input="Still open?")
    await review(svc, "DismissItem", trace_id="c1")
    await retention.prune(svc, days=0)

    assert not (await dislike(svc, "c1", input="Why?")).queued
    assert [item.input for item in await queue(svc)] == ["Still open?"]
    assert not (await store.get(svc.db, "c1")).input
    with pytest.raises(FailedPrecondition, match="already dismissed"):
        await accept(svc, "c1", "Because")


@pytest.mark.parametrize(
    ("trace_id", "second", "items"),
    [
        pytest.param("1", {"input": "Why?", "instance": "shop"}, 1, id="the-same-answer"),
        pytest.param("1", {"input": "How?", "instance": "shop"}, 2, id="later-in-the-conversation"),
        pytest.param("1", {"input": "Why?", "instance": "wiki"}, 2, id="another-app"),
        pytest.param("1", {"input": "Why?"}, 2, id="no-app"),
        pytest.param("tr-1", {"input": "why"}, 1, id="a-trace-is-one-answer"),
    ],
)
async def test_one_id_may_name_several_answers(svc, trace_id, second, items):
    await dislike(svc, trace_id, input="Why?", instance="shop")
    for _ in range(2):
        assert (await dislike(svc, trace_id, **second)).queued

    assert len(await queue(svc)) == items


@pytest.mark.parametrize(
    ("method", "fields", "error", "words"),
    [
        ("SubmitFeedback", {"trace_id": "c", "input": "q"}, InvalidInput, "value is required"),
        ("SubmitFeedback", {"value": 0, "input": "q"}, InvalidInput, "trace_id is required"),
        ("SubmitFeedback", {"trace_id": "c", "value": 0}, InvalidInput, "no MLflow"),
        ("SubmitFeedback", {"trace_id": "c", "value": 2, "input": "q"}, InvalidInput, "FEEDBACK_SCALE_FIVE"),
        ("AcceptItem", {"trace_id": "c1", "expected": " "}, InvalidInput, "expected is required"),
        ("AcceptItem", {"trace_id": "c1", "expected": "x" * QUESTION_CHARS}, InvalidInput, "The limit is"),
        ("AcceptItem", {"trace_id": "' OR 1=1", "expected": "x"}, NotFound, "No review item"),
        ("DismissItem", {"trace_id": "c\n1"}, InvalidInput, "control character"),
    ],
)
async def test_a_bad_request_says_why_and_changes_nothing(svc, method, fields, error, words):
    await dislike(svc, "c1", input="Why?")

    with pytest.raises(error, match=words):
        await review(svc, method, **fields)

    assert ([item.trace_id for item in await queue(svc)], await rows_in(svc)) == (["c1"], [])


async def test_an_item_stays_open_when_its_row_cannot_be_written(svc):
    await dislike(svc, "c1", input="Why?")
    (svc.home / "datasets").write_text("in the way")

    with pytest.raises(Unavailable, match="cannot be written"):
        await accept(svc, "c1", "Because")

    assert [item.state for item in await queue(svc)] == [REVIEW_STATE_OPEN]


async def test_the_longest_question_and_answer_fit_in_a_row(svc):
    await dislike(svc, "c1", input="\x01" * QUESTION_CHARS)
    await accept(svc, "c1", "\x02" * (QUESTION_CHARS // 2))

    assert [len(row.input) for row in await rows_in(svc)] == [QUESTION_CHARS]


async def test_pages_of_long_items_fit_in_a_message_and_miss_nothing(svc):
    for number in range(12):
        await dislike(svc, f"c{number}", input="€" * QUESTION_CHARS, answer="€" * 100_000)

    seen, token = [], ""
    while not seen or token:
        page = await review(svc, "ListItems", page_token=token)
        assert page.ByteSize() < 4 * 2**20
        seen, token = seen + [item.trace_id for item in page.items], page.next_page_token

    assert seen == [f"c{number}" for number in range(12)]


async def test_a_limited_token_has_only_its_own_instances(svc):
    for instance in ("shop", "wiki", ""):
        await dislike(svc, f"of-{instance}", input="Why?", instance=instance)

    assert [item.trace_id for item in await queue(svc, SHOP)] == ["of-shop"]
    for other in ("wiki", ""):
        with pytest.raises(PermissionDenied):
            await accept(svc, f"of-{other}", "Because", SHOP)
        with pytest.raises(PermissionDenied):
            await dislike(svc, "new", SHOP, input="Why?", instance=other)


TURNS = (Message("user", "When do you open?"), Message("assistant", "At 9."), Message("user", "On Sundays?"))


async def queue_a_follow_up(svc):
    await store.add(svc.db, new_item("c1", "quiz", "", Exchange("On Sundays?", "At 9.", messages=TURNS), ""))


async def test_a_follow_up_is_asked_with_its_conversation(services):
    svc = await services(quiz_suite(NOWHERE, target={"request": {"messages": "{{messages}}"}}))
    await queue_a_follow_up(svc)

    await accept(svc, "c1", "At 10.")

    assert [row.messages for row in await rows_in(svc)] == [TURNS]


async def test_a_follow_up_is_reworded_for_a_target_that_takes_no_conversation(svc):
    await queue_a_follow_up(svc)

    with pytest.raises(FailedPrecondition, match="stands on its own"):
        await accept(svc, "c1", "At 10.")
    await accept(svc, "c1", "At 10.", input="When do you open on Sundays?")

    assert [(row.input, row.messages) for row in await rows_in(svc)] == [("When do you open on Sundays?", ())]


async def test_a_question_of_no_instance_counts_as_reviewed_too(services, http_app):
    app = QuizApp(wrong={77})
    limits = {"contains[source=reviewed]": {"min": 1}}
    svc = await services(quiz_suite(await http_app(app.handler), rows=2, thresholds=limits))
    await dislike(svc, "c1", input="q77")
    await accept(svc, "c1", "a77")

    assert (await gate(svc, await http_app(app.handler))).verdict == VERDICT_FAIL


async def test_an_instances_question_joins_only_its_own_gates(services, http_app):
    main, url = await http_app(QuizApp().handler), await http_app(QuizApp(wrong={77}).handler)
    svc = await services(quiz_suite(main, rows=2, thresholds={"contains": {"min": 1}}))
    await dislike(svc, "c1", input="q77", instance="shop")
    await accept(svc, "c1", "a77")

    shop, wiki = [
        await gate(svc, url, candidate={"instance": n}, main={"url": main}) for n in ("shop", "wiki")
    ]

    assert (shop.verdict, shop.candidate.rows) == (VERDICT_FAIL, 3)
    assert (wiki.verdict, wiki.candidate.rows) == (VERDICT_PASS, 2)
