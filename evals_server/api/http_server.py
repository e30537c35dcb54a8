"""The HTTP server under uvicorn, with its errors and CORS, and the routes for probes, metrics and pages."""

import asyncio
import math
import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

import uvicorn
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.routing import BaseRoute, Match, Route, Router
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from evals_api.methods import METHODS
from evals_server.api.calls import Calls, error_response, status_of
from evals_server.api.listening import Tls
from evals_server.api.monitoring import METRICS_CONTENT_TYPE, Health
from evals_server.api.openapi import openapi_document
from evals_server.api.transcoder import MEDIA_TYPE, error_event
from evals_server.core import environment
from evals_server.core.errors import EvalsError, NotFound, Unavailable, Unsupported
from evals_server.integrations.inbound import REFUSAL_FORMAT, RefusalFormat, token_of

_PAGE_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; font-src data:; img-src data:; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types lit-html"
)
_PAGE_HEADERS = {
    "Content-Security-Policy": _PAGE_POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    # Names carry no hash, so a browser must ask before it reuses a file from before an upgrade.
    "Cache-Control": "no-cache",
}


class WrongMethod(Unsupported):
    def __init__(self, allowed: str) -> None:
        super().__init__(f"This route takes only {allowed}.")
        self.allowed = allowed


def http_app(calls: Calls, routes: Sequence[BaseRoute]) -> ASGIApp:
    return CORSMiddleware(
        _TrackedRouter(calls, routes),
        allow_origins=environment.cors_origins(),
        allow_methods=["GET", "POST"],
        allow_headers=["Authorization", "Content-Type", "Last-Event-ID"],
    )


class _TrackedRouter:
    def __init__(self, calls: Calls, routes: Sequence[BaseRoute]) -> None:
        self._calls = calls
        self._router = Router(routes, redirect_slashes=False)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        sent: MutableHeaders | None = None

        async def send_with_defaults(message: Message) -> None:
            nonlocal sent
            if message["type"] == "http.response.start":
                sent = MutableHeaders(scope=message)
                sent.setdefault("cache-control", "no-store")
                sent.setdefault("x-content-type-options", "nosniff")
            await send(message)

        async with self._calls.track("http", "") as call:
            try:
                # With an "app", the router raises its refusals and does not send them as plain text.
                scope["app"] = self
                await self._router(scope, receive, send_with_defaults)
            except HTTPException as refusal:
                raise self._routing_error(refusal, scope) from None
            finally:
                call.name = _route_name(scope.get("route"))
        if call.error is None:
            return
        if sent is None:
            await _refusal(call.error, scope.get(REFUSAL_FORMAT))(scope, receive, send_with_defaults)
        elif sent.get("content-type") == MEDIA_TYPE:
            await send({"type": "http.response.body", "body": error_event(call.error)})

    def _routing_error(self, refusal: HTTPException, scope: Scope) -> EvalsError:
        if refusal.status_code != 405:
            return NotFound("There is no such route. GET /openapi.json lists them.")
        # The router names the methods of only the first route with this path.
        fitting = [route for route in self._router.routes if route.matches(scope)[0] != Match.NONE]
        methods = {method for route in fitting for method in getattr(route, "methods", None) or ()}
        return WrongMethod(", ".join(sorted(methods - {"HEAD"})))


def _route_name(route: object) -> str:
    name = getattr(route, "name", "")
    return name if name in METHODS else getattr(route, "path", "unknown")


def _refusal(error: EvalsError, refusal_format: RefusalFormat | None) -> ASGIApp:
    if refusal_format:
        return refusal_format(error, error_response(error).status_code, status_of(error).message)
    if not isinstance(error, WrongMethod):
        return error_response(error)
    response = error_response(error, 405)
    response.headers["Allow"] = error.allowed
    return response


@asynccontextmanager
async def serving_http(
    app: ASGIApp, listener: socket.socket, tls: Tls | None, grace: float
) -> AsyncIterator[None]:
    config = uvicorn.Config(
        app,
        interface="asgi3",
        lifespan="off",
        ws="none",
        log_config=None,
        # Its lines would hold queries. `Calls` writes ours.
        access_log=False,
        server_header=False,
        proxy_headers=False,
        # Longer than the idle time of usual load balancers, which would else reuse a closed connection.
        timeout_keep_alive=75,
        timeout_graceful_shutdown=math.ceil(grace),
        ssl_certfile=tls.cert if tls else None,
        ssl_keyfile=tls.key if tls else None,
    )
    config.load()
    # `serve` would take over the process's signals, so its three steps are called here.
    server = uvicorn.Server(config)
    server.lifespan = config.lifespan_class(config)
    await server.startup([listener])
    ticking = asyncio.create_task(server.main_loop())
    try:
        yield
    finally:
        ticking.cancel()
        await server.shutdown([listener])


def monitoring_routes(calls: Calls, health: Health) -> list[Route]:
    async def alive(request: Request) -> Response:
        return JSONResponse({"status": "SERVING"})

    async def ready(request: Request) -> Response:
        if not health.ready:
            raise Unavailable(
                "The database does not answer or is full, or this server is starting or stopping."
            )
        return await alive(request)

    async def metrics(request: Request) -> Response:
        (caller := await calls.authenticate(token_of(request))).require("read")
        text = await calls.metrics.render(ready=health.ready, instances=caller.instances)
        return Response(text, media_type=METRICS_CONTENT_TYPE)

    async def openapi(request: Request) -> Response:
        await calls.authenticate(token_of(request))
        return JSONResponse(await asyncio.to_thread(openapi_document))

    endpoints = {"/healthz": alive, "/readyz": ready, "/metrics": metrics, "/openapi.json": openapi}
    return [Route(path, endpoint) for path, endpoint in endpoints.items()]


def page_routes() -> list[BaseRoute]:
    """Serve the web pages, which hold no data and need no token: a page calls the API with its own."""
    files = StaticFiles(directory=Path(__file__).parents[1] / "web")

    async def send(request: Request, name: str) -> Response:
        response = await files.get_response(name, request.scope)
        response.headers.update(_PAGE_HEADERS)
        return response

    async def home(request: Request) -> Response:
        return RedirectResponse("/ui/evaluations")

    async def asset(request: Request) -> Response:
        return await send(request, request.path_params["name"])

    async def shell(request: Request) -> Response:
        return await send(request, "index.html")

    return [
        Route("/", home),
        Route("/ui", home),
        Route("/ui/", home),
        Route("/ui/assets/{name}", asset),
        Route("/ui/{page:path}", shell),
    ]
