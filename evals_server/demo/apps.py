"""The demo's bundled documents, questions and suite.

Two builds of a bike-hire help desk, which differ only in the size of the chunks that they retrieve.
"""

import asyncio
import json
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import asdict
from importlib.resources import files

from aiohttp import web

from evals_server.core.errors import FailedPrecondition
from evals_server.demo.retrieval import Index

MAIN_PORT = 8101
"""Where the bundled suite looks for production. The candidate is on the next port."""


def bundled(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


MAIN_CHUNK_WORDS = 80
CANDIDATE_CHUNK_WORDS = 24

Reply = dict[str, object]
Pipeline = Callable[[Index, str], Reply]


def respond(index: Index, question: str) -> Reply:
    passages = index.search(question)
    return {"answer": index.answer(question, passages), "sources": [asdict(passage) for passage in passages]}


@asynccontextmanager
async def serving_app(
    chunk_words: int, *, port: int = 0, pause: float = 0.0, pipeline: Pipeline = respond
) -> AsyncIterator[str]:
    """Yields its origin. `pause` stands for the seconds that a language model would take."""
    index = Index(bundled("help-centre.md"), chunk_words)

    async def ask(request: web.Request) -> web.Response:
        try:
            question = json.loads(await request.read())["question"]
        except (ValueError, KeyError, TypeError, RecursionError):
            question = None
        if not isinstance(question, str):
            return web.json_response({"error": 'Send JSON like {"question": "..."}.'}, status=400)
        await asyncio.sleep(pause)
        return web.json_response(await asyncio.to_thread(pipeline, index, question))

    app = web.Application()
    app.router.add_post("/ask", ask)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, "127.0.0.1", port).start()
        except OSError:
            raise FailedPrecondition(
                f"Port {port} cannot be opened. The apps may be running already; if not, give another --port."
            ) from None
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()
