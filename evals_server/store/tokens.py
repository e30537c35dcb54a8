"""API tokens: the root token, named tokens, and finding the caller that a token stands for.

Only a named token's digest is stored. A revoked one stays in the table, since results carry its name.
"""

import hashlib
import hmac
import json
import re
import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from evals_server.core import environment
from evals_server.core.caller import LOCAL, SCOPES, Caller
from evals_server.core.errors import FailedPrecondition, InvalidInput, NotFound, Unauthenticated, suggest
from evals_server.core.names import check_name, check_repository_pattern
from evals_server.core.secrets import register_secret
from evals_server.store.database import Database, Tx

ROOT = Caller("root")

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
_FITS_A_HEADER = re.compile(r"[!-~]{1,1000}")
_COLUMNS = "name, scopes, instances, repositories, created_at"


@dataclass(frozen=True, slots=True)
class Token:
    caller: Caller
    created_at: float
    revoked_at: float | None


@dataclass(frozen=True, slots=True)
class RootToken:
    value: str = field(repr=False)
    path: Path | None
    """Where it is kept. None when it came from the environment."""


def load_root_token(home: Path) -> RootToken:
    """Return EVALS_API_TOKEN, or else the token in `home`, which is generated on first use."""
    value, path = environment.api_token(), None
    if not value:
        path = home / "token"
        value = _read_or_generate(path)
    if not _FITS_A_HEADER.fullmatch(value):
        raise InvalidInput(
            f"{path or 'EVALS_API_TOKEN'} must hold 1 to 1,000 ASCII characters without spaces, since it is "
            "sent in a header. Remove it to have a token generated."
        )
    register_secret(value)
    return RootToken(value, path)


async def authenticate(db: Database, root_token: str, token: str) -> Caller:
    """Find a token's caller. The database is asked each time, so a revocation holds at once everywhere."""
    if not token:
        raise Unauthenticated(
            "This call needs a token. Send the header 'Authorization: Bearer TOKEN', or set EVALS_API_TOKEN "
            "for the command line. The server says where its token is when it starts."
        )
    digest = _digest(token)
    if hmac.compare_digest(digest, _digest(root_token)):
        return ROOT
    matching = await db.read(lambda tx: _select(tx, "WHERE digest = ?", digest))
    if not matching:
        raise Unauthenticated("This server does not know the token. Check it, or run: evals token create")
    if (found := matching[0]).revoked_at is not None:
        raise Unauthenticated(f"Token {found.caller.name!r} was revoked. Use a new one: evals token create")
    return found.caller


async def create_token(
    db: Database,
    name: str,
    scopes: Sequence[str],
    instances: Sequence[str] = (),
    repositories: Sequence[str] = (),
) -> str:
    """Make a token and return it. Only its hash is stored, so it cannot be read again."""
    if not _NAME.fullmatch(name):
        raise InvalidInput("A token's name is 1 to 64 letters, digits, dots, dashes or underscores.")
    if name.lower() in (ROOT.name, LOCAL.name):
        raise InvalidInput(f"The name {name!r} is reserved. Name the token after whoever will use it.")
    if not scopes:
        raise InvalidInput(f"A token needs a scope. Use one or more of: {', '.join(SCOPES)}.")
    for scope in scopes:
        if scope not in SCOPES:
            raise InvalidInput(f"There is no scope {scope!r}. {suggest(scope, SCOPES)}")
    for pattern in instances:
        check_name("An instance's name", pattern, required=True)
    for pattern in repositories:
        try:
            check_repository_pattern(pattern)
        except ValueError as error:
            raise InvalidInput(f"{pattern!r:.80} is not a repository: {error}.") from None
    token = _generate()
    row = (
        _digest(token),
        name,
        *map(json.dumps, (sorted(set(scopes)), instances, repositories)),
        time.time(),
    )

    def insert(tx: Tx) -> bool:
        tx.insert("tokens", f"digest, {_COLUMNS}", [row], "ON CONFLICT DO NOTHING")
        return bool(_select(tx, "WHERE digest = ?", row[0]))

    if not await db.write(insert):
        raise FailedPrecondition(
            f"There already is a token {name!r}. Pick another name, or first run: evals token revoke {name}"
        )
    return token


async def revoke_token(db: Database, name: str) -> None:
    sql = "UPDATE tokens SET revoked_at = ? WHERE name = ? AND revoked_at IS NULL"
    if not _NAME.fullmatch(name) or not await db.write(lambda tx: tx.execute(sql, time.time(), name)):
        live = [token.caller.name for token in await everything(db) if token.revoked_at is None]
        raise NotFound(f"There is no live token {name!r}. {suggest(name, live)}".strip())


async def everything(db: Database) -> list[Token]:
    return await db.read(lambda tx: _select(tx, "ORDER BY seq"))


def _select(tx: Tx, clause: str, *params: object) -> list[Token]:
    found = []
    for name, *lists, created, revoked in tx.all(
        f"SELECT {_COLUMNS}, revoked_at FROM tokens {clause}", *params
    ):
        scopes, instances, repositories = (tuple(json.loads(text)) for text in lists)
        caller = Caller(name, frozenset(scopes), instances, repositories=repositories)
        found.append(Token(caller, created, revoked))
    return found


def _read_or_generate(path: Path) -> str:
    from filelock import FileLock

    try:
        with FileLock(path.with_suffix(".lock")):
            path.touch(mode=0o600)
            path.chmod(0o600)
            if not path.stat().st_size:
                path.write_text(f"{_generate()}\n", encoding="ascii")
            return path.read_text(encoding="latin-1").strip()
    except OSError as error:
        raise FailedPrecondition(
            f"{path}: cannot keep the API token here: {error.strerror}. Set EVALS_API_TOKEN instead."
        ) from None


def _generate() -> str:
    # The prefix lets a secret scanner, and our own log, recognise one.
    return f"evals_{secrets.token_hex(24)}"


def _digest(token: str) -> str:
    # A generated token has 192 random bits, so a slow or salted hash would add nothing.
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
