"""`evals promote`: whether a deployment may ship, overrides, and their audit log."""

import argparse

from evals_api.v1 import gate_pb2 as pb
from evals_api.v1.results_pb2 import Deployment
from evals_server.cli.arguments import add_action, add_deployment_arguments, deployment
from evals_server.cli.backend import Backend, add_backend_arguments, open_backend
from evals_server.cli.jobs import PAGE_SIZE
from evals_server.cli.outputs import add_personal_argument, shows_personal
from evals_server.cli.result import print_facts
from evals_server.cli.terminal import paint, print_json, print_table, safe
from evals_server.core.wire import verdict_word
from evals_server.reporters import wording
from evals_server.reporters.privacy import public_subject


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    check = add_action(actions, "check", "say whether it may be promoted; exits with 1 if not", _check)
    override = add_action(actions, "override", "allow a refused promotion, and log who and why", _override)
    for action in (check, override):
        add_backend_arguments(action, suites="required")
        add_deployment_arguments(action)
        action.add_argument("--main-commit", metavar="SHA", help="ignore results against any other main")
    add_personal_argument(check)
    override.add_argument("--actor", metavar="NAME", required=True, help="who takes responsibility")
    override.add_argument("--reason", metavar="TEXT", required=True, help="why it should ship anyway")
    override.add_argument("--evaluation", metavar="ID", help="refuse unless this is the result that counts")

    log = add_action(actions, "log", "read the audit log of overrides, the newest first", _log)
    add_backend_arguments(log, suites="optional")
    log.add_argument("--instance", metavar="NAME", help="only this app's")


async def run(args: argparse.Namespace) -> int:
    async with open_backend(args) as backend:
        code: int = await args.handler(backend, args)
    return code


async def _check(backend: Backend, args: argparse.Namespace) -> int:
    request = pb.CheckPromotionRequest(deployment=deployment(args), main=Deployment(commit=args.main_commit))
    answer: pb.CheckPromotionResponse = await backend.call("Gate.CheckPromotion", request)
    if args.json:
        if answer.HasField("evaluation") and not shows_personal(args, data=True):
            answer.evaluation.CopyFrom(public_subject(answer.evaluation))
        print_json(answer)
    else:
        _print_answer(answer)
    return 0 if answer.allowed else 1


def _print_answer(answer: pb.CheckPromotionResponse) -> None:
    if not answer.allowed:
        word = paint("REFUSED", "bold", "red")
    elif answer.warning:
        word = paint("ALLOWED, with a warning", "bold", "yellow")
    else:
        word = paint("ALLOWED", "bold", "green")
    print(f"{word}  {safe(answer.message)}")
    facts = [("Mode", pb.GateMode.Name(answer.mode).removeprefix("GATE_MODE_").lower())]
    if answer.HasField("evaluation"):
        result = answer.evaluation
        facts.append(("Result", f"{wording.status_word(result)}, {result.id} ({wording.scope(result)})"))
    if answer.earlier_attempts:
        facts.append(("Attempts", f"{answer.earlier_attempts} earlier for this commit"))
    if answer.offer_evaluation:
        facts.append(("Next", "run an evaluation with `evals gate`"))
    elif not answer.allowed:
        facts.append(("Next", "fix it and gate again, or use `evals promote override` with a reason"))
    print_facts(facts)


async def _override(backend: Backend, args: argparse.Namespace) -> int:
    request = pb.OverridePromotionRequest(
        deployment=deployment(args),
        main=Deployment(commit=args.main_commit),
        actor=args.actor,
        reason=args.reason,
        evaluation_id=args.evaluation,
    )
    response = await backend.call("Gate.OverridePromotion", request)
    if args.json:
        print_json(response)
    else:
        entry = response.override
        print(safe(f"Logged {entry.id}: {entry.actor} allows {_what(entry)} despite {_despite(entry)}."))
    return 0


async def _log(backend: Backend, args: argparse.Namespace) -> int:
    request = pb.ListOverridesRequest(instance=args.instance, page_size=PAGE_SIZE)
    entries = [
        entry async for page in backend.pages("Gate.ListOverrides", request) for entry in page.overrides
    ]
    if args.json:
        print_json(pb.ListOverridesResponse(overrides=entries))
    elif entries:
        print_table(
            ["When (UTC)", "Deployment", "Despite", "Actor", "Token", "Reason"],
            [
                [
                    wording.when(each.created_at),
                    _what(each),
                    _despite(each),
                    each.actor,
                    each.token,
                    each.reason,
                ]
                for each in entries
            ],
        )
    else:
        print("No promotion has been overridden.")
    return 0


def _what(entry: pb.Override) -> str:
    allowed = entry.deployment
    return f"{allowed.instance} {wording.short_commit(allowed.commit) or allowed.id}".strip()


def _despite(entry: pb.Override) -> str:
    if not entry.evaluation_id:
        return "no result"
    return f"{verdict_word(entry.verdict) or 'running'} ({entry.evaluation_id})"
