"""Real results, with their rows, for tests of what renders them."""

from aiohttp import web

from evals_server.core.wire import runs_of
from tests.support.gates import every_page


async def rows_by_run(svc, subject):
    return {run.id: await every_page(svc, "Runs.ListRows", "rows", id=run.id) for run in runs_of(subject)}


def answering(text):
    async def app(_):
        return web.json_response({"answer": text})

    return app
