"""Short ways to set up a served gate and to read what the server sends."""

import asyncio
import json
import secrets
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from urllib.parse import quote

from evals_server.api.server import Server
from evals_server.store.tokens import create_token
from tests.support.gates import QuizApp, quiz_suite


@dataclass(frozen=True)
class Quiz:
    server: Server
    main: QuizApp
    main_url: str
    candidate: QuizApp
    url: str

    @property
    def request(self):
        return {"candidate": {"url": self.url}}


async def serve_quiz(serve, http_app, rows=10, *, wrong=(), hold_from=None, options=None, **settings):
    """A server whose suite's target is `main`, and a candidate beside it."""
    main, candidate = QuizApp(), QuizApp(wrong)
    candidate.hold_from = hold_from
    main_url, url = await http_app(main.handler), await http_app(candidate.handler)
    server = await serve(quiz_suite(main_url, rows, **settings), **options or {})
    return Quiz(server, main, main_url, candidate, url)


async def token_for(server, *scopes, instances=(), repositories=(), name=None):
    return await create_token(
        server.services.db, name or f"t{secrets.token_hex(4)}", scopes, instances, repositories
    )


def http_request(http, rule, fields):
    """The request for an RPC's route, from its fields as JSON."""
    rest = {name: value for name, value in fields.items() if name not in rule.variables}
    path = rule.path.format(**{name: quote(fields.get(name, "x"), safe="") for name in rule.variables})
    return http.build_request(rule.verb, path, **{"json" if rule.has_body else "params": rest})


async def server_sent(lines):
    """Yields each server-sent event's fields, with its data parsed."""
    fields = {}
    async for line in lines:
        if line:
            name, _, value = line.partition(": ")
            fields[name] = json.loads(value) if name == "data" else value
        elif fields:
            yield fields
            fields = {}


@asynccontextmanager
async def child(*command, **options):
    """A process whose output can be read while the test's server runs on the same event loop."""
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(*command, stdout=pipe, stderr=pipe, **options)
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.communicate()


async def output_of(*command, **options):
    """The exit code, stdout and stderr."""
    async with child(*command, **options) as process:
        out, err = await process.communicate()
        return process.returncode, out.decode(), err.decode()
