"""`evals review`: the queue of answers that users rated down."""

import argparse

from evals_api.v1 import review_pb2 as pb
from evals_server.cli.arguments import add_action
from evals_server.cli.backend import Backend, add_backend_arguments, open_backend
from evals_server.cli.jobs import PAGE_SIZE
from evals_server.cli.outputs import add_personal_argument, shows_personal
from evals_server.cli.result import print_facts
from evals_server.cli.terminal import paint, print_json, safe, say
from evals_server.core.text import count, one_line
from evals_server.production.feedback import SCALE_NAMES
from evals_server.reporters.wording import when

_STATES = {
    "open": pb.REVIEW_STATE_OPEN,
    "accepted": pb.REVIEW_STATE_ACCEPTED,
    "dismissed": pb.REVIEW_STATE_DISMISSED,
}
_SCALES = {name: scale for scale, name in SCALE_NAMES.items()}
_TEXT_CHARS = 400


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    listing = add_action(actions, "list", "show the queue, the oldest first", _list)
    add_backend_arguments(listing, suites="optional")
    listing.add_argument("--suite", metavar="NAME", help="only this suite's")
    listing.add_argument("--instance", metavar="NAME", help="only this app's")
    listing.add_argument("--state", choices=_STATES, default="open", help="default: open")

    accept = add_action(actions, "accept", "make an item's question a test, with its right answer", _accept)
    add_backend_arguments(accept, suites="required")
    accept.add_argument("--expected", metavar="TEXT", required=True, help="what the app should have answered")
    accept.add_argument("--input", metavar="TEXT", help="the question to ask, in place of the user's words")
    dismiss = add_action(actions, "dismiss", "remove an item from the queue", _dismiss)
    add_backend_arguments(dismiss, suites="optional")
    reopen = add_action(actions, "reopen", "undo an accept or a dismissal", _reopen)
    add_backend_arguments(reopen, suites="optional")
    for action in (accept, dismiss, reopen):
        action.add_argument("trace_id", metavar="ID", help="the item, as `evals review list` shows it")
    for action in (listing, accept, dismiss, reopen):
        add_personal_argument(action)

    feedback = add_action(actions, "feedback", "rate an answer; a bad rating queues it", _feedback)
    add_backend_arguments(feedback, suites="required")
    add = feedback.add_argument
    add("trace_id", metavar="ID", help="its MLflow trace, or with --input any id of your own")
    add("--value", metavar="N", type=float, required=True, help="the rating")
    add("--scale", choices=_SCALES, default="unit", help="0 to 1 (default), 1 to 5, or 1 up and 0 down")
    add("--comment", metavar="TEXT", help="what the user wrote")
    add("--instance", metavar="NAME", help="the app that answered")
    add("--input", metavar="TEXT", help="the question (default: the trace's)")
    add("--answer", metavar="TEXT", help="the answer, with --input")


async def run(args: argparse.Namespace) -> int:
    async with open_backend(args) as backend:
        await args.handler(backend, args)
    return 0


async def _list(backend: Backend, args: argparse.Namespace) -> None:
    request = pb.ListItemsRequest(
        suite=args.suite, instance=args.instance, state=_STATES[args.state], page_size=PAGE_SIZE
    )
    items = [item async for page in backend.pages("Review.ListItems", request) for item in page.items]
    if args.json:
        print_json(pb.ListItemsResponse(items=[_shown(item, args) for item in items]))
        return
    for item in items:
        _print_item(_shown(item, args))
    print(f"{count(len(items), f'{args.state} item')}.")
    if items and not shows_personal(args, data=args.json):
        say("Their texts came from users, and this may be a log. Add --show-personal to see them.")
    if items and args.state == "open":
        where = f"--server {args.server}" if args.server else args.suites or "SUITES.yaml"
        say(f'Next: evals review accept {where} ID --expected "…", or evals review dismiss {where} ID')


async def _accept(backend: Backend, args: argparse.Namespace) -> None:
    request = pb.AcceptItemRequest(trace_id=args.trace_id, expected=args.expected, input=args.input)
    response = await backend.call("Review.AcceptItem", request)
    item = response.item
    where = f"datasets/{item.suite}/reviewed.jsonl"
    if response.conflict:
        say("It was accepted before, with other words, which stand. To change them, reopen it first.")
    if args.json:
        print_json(pb.AcceptItemResponse(item=_shown(item, args), conflict=response.conflict))
    else:
        gates = f"Gates of {item.instance}" if item.instance else "All gates of the suite"
        print(safe(f"Accepted {item.trace_id} into {where}. {gates} now ask its question."))


async def _dismiss(backend: Backend, args: argparse.Namespace) -> None:
    item = (await backend.call("Review.DismissItem", pb.DismissItemRequest(trace_id=args.trace_id))).item
    if args.json:
        print_json(pb.DismissItemResponse(item=_shown(item, args)))
    else:
        print(safe(f"Dismissed {item.trace_id}."))


async def _reopen(backend: Backend, args: argparse.Namespace) -> None:
    item = (await backend.call("Review.ReopenItem", pb.ReopenItemRequest(trace_id=args.trace_id))).item
    if args.json:
        print_json(pb.ReopenItemResponse(item=_shown(item, args)))
    else:
        print(safe(f"{item.trace_id} is open again, and its question is not a test."))


async def _feedback(backend: Backend, args: argparse.Namespace) -> None:
    fields = ("trace_id", "value", "comment", "instance", "input", "answer")
    request = pb.SubmitFeedbackRequest(scale=_SCALES[args.scale], **{f: getattr(args, f) for f in fields})
    response = await backend.call("Review.SubmitFeedback", request)
    if args.json:
        print_json(response)
    elif response.queued:
        print("The answer is in the review queue.")
    elif response.negative:
        print("The answer was already accepted or dismissed, so it is not queued again.")
    else:
        print("The rating is not negative, so there is nothing to review.")


def _shown(item: pb.ReviewItem, args: argparse.Namespace) -> pb.ReviewItem:
    if shows_personal(args, data=args.json):
        return item
    kept = ("trace_id", "suite", "instance", "state", "created_at", "decided_by")
    return pb.ReviewItem(**{field.name: value for field, value in item.ListFields() if field.name in kept})


def _print_item(item: pb.ReviewItem) -> None:
    about = (item.suite, item.instance, when(item.created_at) if item.HasField("created_at") else "")
    print(f"{paint(item.trace_id, 'bold')}  {paint(', '.join(filter(None, about)), 'dim')}")
    texts = {
        "Earlier": " / ".join(f"{turn.role}: {turn.content}" for turn in item.messages[-3:-1]),
        "Question": item.input,
        "Answer": item.answer,
        "Comment": item.comment,
        "Reworded": item.reworded_input,
        "Expected": item.expected,
    }
    if facts := [(label, one_line(text, _TEXT_CHARS)) for label, text in texts.items() if text]:
        print_facts(facts)
        print()
