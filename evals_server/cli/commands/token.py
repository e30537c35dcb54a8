"""`evals token`. It works on the server's database, so that no token can make another."""

import argparse
from contextlib import aclosing
from datetime import UTC, datetime

from evals_server.cli.terminal import print_json, print_table, say
from evals_server.core.caller import SCOPES
from evals_server.jobs.context import evals_home
from evals_server.store import tokens
from evals_server.store.connect import open_database
from evals_server.store.database import Database
from evals_server.store.tokens import create_token, revoke_token


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Run it with the server's EVALS_HOME or EVALS_DATABASE_URL. A change holds at once."
    actions = parser.add_subparsers(required=True, metavar="ACTION")

    create = actions.add_parser("create", help="make a token and print it, once")
    create.add_argument("name", help="whoever will use it; results record this name")
    create.add_argument(
        "--scope",
        action="extend",
        type=_split,
        required=True,
        help=f"what it may do, repeated or joined by commas: {', '.join(SCOPES)}",
    )
    create.add_argument(
        "--instance",
        action="extend",
        type=_split,
        default=[],
        help="the apps that it may touch, such as 'shop-*', repeated or joined by commas (default: all)",
    )
    create.add_argument(
        "--repository",
        action="extend",
        type=_split,
        default=[],
        help="the repositories that its gates may name, such as 'acme/shop' or 'acme/*' (default: with "
        "--instance, those that gate.repositories ties to the instance; without it, all)",
    )
    listing = actions.add_parser("list", help="show each token's name, scopes, instances and repositories")
    revoke = actions.add_parser("revoke", help="stop a token from working")
    revoke.add_argument("name")

    for action, work in ((create, _create), (listing, _list), (revoke, _revoke)):
        action.add_argument("--json", action="store_true", help="print the result as JSON")
        action.set_defaults(work=work)


async def run(args: argparse.Namespace) -> int:
    async with aclosing(await open_database(evals_home())) as db:
        await args.work(db, args)
    return 0


def _split(text: str) -> list[str]:
    # An empty part is kept to be refused: an unset shell variable must not turn into "all instances".
    return [part.strip() for part in text.split(",")]


async def _create(db: Database, args: argparse.Namespace) -> None:
    token = await create_token(db, args.name, args.scope, args.instance, args.repository)
    if args.json:
        print_json({"name": args.name, "token": token})
    else:
        print(token, flush=True)
    say(f"Created {args.name!r}. Copy the token now: only its hash is stored.")


async def _list(db: Database, args: argparse.Namespace) -> None:
    found = await tokens.everything(db)
    if args.json:
        print_json({"tokens": [_describe(token) for token in found]})
    elif found:
        print_table(["name", "scopes", "instances", "repositories", "created", "revoked"], map(_cells, found))
    else:
        say("There are no named tokens. Make one with: evals token create NAME --scope gate")


async def _revoke(db: Database, args: argparse.Namespace) -> None:
    await revoke_token(db, args.name)
    if args.json:
        print_json({"name": args.name, "revoked": True})
    say(f"Revoked {args.name!r}.")


def _describe(token: tokens.Token) -> dict[str, object]:
    return {
        "name": token.caller.name,
        "scopes": sorted(token.caller.scopes),
        "instances": token.caller.instances,
        "repositories": token.caller.repositories,
        "created_at": _time(token.created_at),
        "revoked_at": _time(token.revoked_at) or None,
    }


def _cells(token: tokens.Token) -> list[str]:
    caller = token.caller
    scopes, instances = ",".join(sorted(caller.scopes)), ",".join(caller.instances) or "all"
    repositories = ",".join(caller.repositories) or ("by instance" if caller.instances else "all")
    return [caller.name, scopes, instances, repositories, _time(token.created_at), _time(token.revoked_at)]


def _time(seconds: float | None) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%SZ}" if seconds else ""
