"""The review queue: answers that users rated down, until a person makes each a test or dismisses it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

from evals_api.v1 import review_pb2 as pb
from evals_server.config.suites import Suite
from evals_server.core.caller import Caller
from evals_server.core.errors import FailedPrecondition, InvalidInput, NotFound
from evals_server.core.limits import PAGE_BYTES
from evals_server.core.names import check_name
from evals_server.core.paging import Page
from evals_server.core.rows import Message, Row
from evals_server.core.text import fingerprint
from evals_server.datasets.folder import REVIEWED
from evals_server.integrations.spans import QUESTION_CHARS
from evals_server.jobs.context import Services
from evals_server.store import agents, review
from evals_server.store.database import Where
from evals_server.store.leases import in_turn

_TEXT_CHARS = QUESTION_CHARS // 2


async def list_items(svc: Services, caller: Caller, request: pb.ListItemsRequest) -> pb.ListItemsResponse:
    page = Page.filtered(request, caller)
    where = Where().equal("state", request.state or pb.REVIEW_STATE_OPEN).equal("suite", request.suite)
    where.equal("instance", request.instance).instances("instance", caller.instances)
    response = pb.ListItemsResponse()
    items = await review.page(svc.db, where, page.after, page.size + 1, PAGE_BYTES)
    response.next_page_token = page.fill(response.items, items)
    return response


async def accept_item(svc: Services, caller: Caller, request: pb.AcceptItemRequest) -> pb.AcceptItemResponse:
    """Make an item a test. A second accept changes nothing, and says so if its words differ."""
    expected = request.expected.strip()
    if not expected:
        raise InvalidInput("expected is required. Give the answer that the app should have given.")
    reworded = request.input.strip()
    for field, text in (("expected", expected), ("input", reworded)):
        if len(text) > _TEXT_CHARS:
            raise InvalidInput(f"{field} has {len(text):,} characters. The limit is {_TEXT_CHARS:,}.")
    async with _deciding(svc, caller, request.trace_id) as item:
        if item.state == pb.REVIEW_STATE_DISMISSED:
            raise FailedPrecondition(
                f"{item.trace_id!r} was already dismissed. To test its question after all, reopen it."
            )
        if item.state == pb.REVIEW_STATE_OPEN:
            item.state, item.expected, item.decided_by = pb.REVIEW_STATE_ACCEPTED, expected, caller.name
            item.reworded_input = reworded
            suite = svc.config.suite(item.suite)
            # The row goes first: after a crash in between, the item is still open and the row is skipped.
            await svc.folder.append(f"{suite.name}/{REVIEWED}", [_row_of(item, reworded, suite)])
            if reworded not in ("", item.input):
                await agents.remove_question(svc.db, item.instance, item.input)
            await review.decide(svc.db, item)
    conflict = expected != item.expected or reworded not in ("", item.reworded_input)
    return pb.AcceptItemResponse(item=item, conflict=conflict)


async def dismiss_item(
    svc: Services, caller: Caller, request: pb.DismissItemRequest
) -> pb.DismissItemResponse:
    async with _deciding(svc, caller, request.trace_id) as item:
        if item.state == pb.REVIEW_STATE_ACCEPTED:
            raise FailedPrecondition(
                f"{item.trace_id!r} was already accepted. To stop asking its question, reopen it."
            )
        if item.state == pb.REVIEW_STATE_OPEN:
            item.state, item.decided_by = pb.REVIEW_STATE_DISMISSED, caller.name
            await agents.remove_question(svc.db, item.instance, item.input)
            await review.decide(svc.db, item)
    return pb.DismissItemResponse(item=item)


async def reopen_item(svc: Services, caller: Caller, request: pb.ReopenItemRequest) -> pb.ReopenItemResponse:
    """Undo a decision. An item that is open stays as it is."""
    async with _deciding(svc, caller, request.trace_id) as item:
        if not item.input:
            raise FailedPrecondition(
                f"The texts of {item.trace_id!r} have expired, so it cannot be reopened. To add or remove "
                f"its question, edit datasets/{item.suite}/{REVIEWED}."
            )
        if item.state == pb.REVIEW_STATE_ACCEPTED:
            # The row goes first: after a crash in between, reopening again finishes the work.
            await svc.folder.remove(f"{item.suite}/{REVIEWED}", _row_id(item))
        item.state, item.expected, item.reworded_input, item.decided_by = pb.REVIEW_STATE_OPEN, "", "", ""
        await review.reopen(svc.db, item)
    return pb.ReopenItemResponse(item=item)


def production_tags(trace_id: str, instance: str) -> dict[str, str]:
    """Build the tags of a row from production. `trace_id` marks it as personal wherever it is copied."""
    return {"trace_id": trace_id, "instance": instance} if instance else {"trace_id": trace_id}


@asynccontextmanager
async def _deciding(svc: Services, caller: Caller, trace_id: str) -> AsyncIterator[pb.ReviewItem]:
    """Yield the item under a lock, so that no other request on any replica decides it meanwhile."""
    check_name("trace_id", trace_id, required=True)
    async with in_turn(svc.db, f"review:{trace_id}"):
        if (item := await review.get(svc.db, trace_id)) is None:
            raise NotFound(f"No review item has the id {trace_id!r}. See `evals review list`.")
        caller.require_instance(item.instance)
        yield item


def _row_id(item: pb.ReviewItem) -> str:
    return f"review-{fingerprint(item.trace_id)[:12]}"


def _row_of(item: pb.ReviewItem, reworded: str, suite: Suite) -> Row:
    row = Row(
        id=_row_id(item),
        input=reworded or item.input,
        messages=() if reworded else tuple(Message(turn.role, turn.content) for turn in item.messages),
        expected=(item.expected,),
        tags=production_tags(item.trace_id, item.instance),
    )
    if suite.target.type == "recorded":
        row = replace(row, output=item.answer)
    try:
        suite.target.check_row(row)
    except ValueError as error:
        way_out = (
            "accept it with `input`, a question that stands on its own"
            if row.messages
            else f"add it whole to {suite.name}/{REVIEWED} with `evals dataset append`, and dismiss the item"
        )
        raise FailedPrecondition(
            f"This question would stop every gate of {suite.name!r}: {error} Or {way_out}."
        ) from None
    return row
