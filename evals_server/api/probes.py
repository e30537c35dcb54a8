"""What operators and their tools ask a server: whether it is alive and ready, its metrics and its API."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from grpc_health.v1 import health
from grpc_health.v1.health_pb2 import HealthCheckResponse
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from evals_api.methods import METHODS
from evals_server.api.calls import Calls
from evals_server.api.metrics import CONTENT_TYPE
from evals_server.api.openapi import openapi_document
from evals_server.core.errors import Unavailable
from evals_server.integrations.inbound import token_of
from evals_server.store.database import Database

log = logging.getLogger(__name__)

CHECK_SECONDS = 1.0
LIVENESS = "liveness"
"""This health service is always up, since restarting a replica would not bring a database back."""

_READINESS_SERVICES = {"", "readiness", *(method.service for method in METHODS.values())}


class Health:
    """Checks the database each second. Probes read the last result, so they always answer at once."""

    def __init__(self) -> None:
        self.servicer: Any = health.aio.HealthServicer()
        self.ready = False

    @asynccontextmanager
    async def following(self, db: Database) -> AsyncIterator[None]:
        await self.servicer.set(LIVENESS, HealthCheckResponse.SERVING)
        await self._set(True)
        checks = asyncio.create_task(self._check(db))
        try:
            yield
        finally:
            checks.cancel()
            self.ready = False
            await self.servicer.enter_graceful_shutdown()

    async def _check(self, db: Database) -> None:
        while True:
            await asyncio.sleep(CHECK_SECONDS)
            if (ready := await db.ping()) != self.ready:
                log.warning(
                    "The database answers again." if ready else "The database does not answer, or is full."
                )
                await self._set(ready)

    async def _set(self, ready: bool) -> None:
        self.ready = ready
        status = HealthCheckResponse.SERVING if ready else HealthCheckResponse.NOT_SERVING
        for service in _READINESS_SERVICES:
            await self.servicer.set(service, status)


def routes(calls: Calls, health: Health) -> list[Route]:
    async def alive(request: Request) -> Response:
        return JSONResponse({"status": "SERVING"})

    async def ready(request: Request) -> Response:
        if not health.ready:
            raise Unavailable(
                "The database does not answer or is full, or this server is starting or stopping."
            )
        return await alive(request)

    async def metrics(request: Request) -> Response:
        (await calls.authenticate(token_of(request))).require("read")
        return Response(await calls.metrics.render(ready=health.ready), media_type=CONTENT_TYPE)

    async def openapi(request: Request) -> Response:
        await calls.authenticate(token_of(request))
        return JSONResponse(await asyncio.to_thread(openapi_document))

    endpoints = {"/healthz": alive, "/readyz": ready, "/metrics": metrics, "/openapi.json": openapi}
    return [Route(path, endpoint) for path, endpoint in endpoints.items()]
