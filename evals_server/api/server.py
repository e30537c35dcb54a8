"""Starts and stops the whole server: services, workers and listeners."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

from starlette.routing import BaseRoute

from evals_server.api import otlp, transcoder
from evals_server.api.calls import Calls
from evals_server.api.grpc_server import serving_grpc
from evals_server.api.http_server import http_app, monitoring_routes, page_routes, serving_http
from evals_server.api.listening import check_tls, listen, reachable
from evals_server.api.monitoring import Health
from evals_server.config.suites import Config
from evals_server.integrations import rollouts
from evals_server.integrations.ark import router as ark
from evals_server.integrations.recif import router as recif
from evals_server.jobs.context import Services, open_services
from evals_server.store.tokens import load_root_token

INTEGRATIONS = (rollouts, recif, otlp)
"""Modules whose `routes(svc, authenticate)` are served on the HTTP port."""

# After `grace`, open calls are told to ask again. One whose peer does not read is cut this much later.
_LAST_WORD_SECONDS = 1.0


@dataclass(frozen=True, slots=True)
class ServerOptions:
    host: str = "127.0.0.1"
    grpc_port: int = 50051
    http_port: int = 8080
    """0 is any free port, as for `grpc_port`."""
    tls_cert: Path | None = None
    tls_key: Path | None = None
    grace: float = 3.0
    """Seconds that open calls get to end at shutdown."""
    ark_port: int | None = None
    """Without one, Ark's listener is off."""


@dataclass(frozen=True, slots=True)
class Server:
    grpc_address: str
    """As the clients take it: host:port, or grpcs://host:port with TLS."""
    http_url: str
    token: str = field(repr=False)
    token_file: Path | None
    services: Services
    ark_url: str


@asynccontextmanager
async def running_server(
    config: Config, options: ServerOptions, *, durable: bool = True
) -> AsyncIterator[Server]:
    """Without `durable`, work runs as plain tasks and nothing is recovered or scheduled."""
    host, tls = options.host, check_tls(options.tls_cert, options.tls_key)
    cut_off = options.grace + _LAST_WORD_SECONDS
    async with AsyncExitStack() as stack:
        # Ports first: a server that cannot listen must not take up another's work.
        # gRPC binds its own later, but its refusal would not say why.
        listen(host, options.grpc_port, "--grpc-port").close()
        http_socket = stack.enter_context(listen(host, options.http_port, "--http-port"))
        ark_socket = None
        if options.ark_port is not None:
            ark_socket = stack.enter_context(listen(host, options.ark_port, "--ark-port"))
        http_url, ark_url = (
            f"{'https' if tls else 'http'}://{reachable(host, each.getsockname()[1])}" if each else ""
            for each in (http_socket, ark_socket)
        )

        svc = await stack.enter_async_context(open_services(config))
        root = await asyncio.to_thread(load_root_token, svc.home)
        svc.secret, svc.public_url = root.value, svc.public_url or http_url
        calls, health = Calls(svc, root.value), Health()
        app = http_app(calls, _routes(calls, health))
        if durable:
            from evals_server.api.background import run_workers

            await stack.enter_async_context(run_workers(svc))

        await stack.enter_async_context(serving_http(app, http_socket, tls, cut_off))
        if ark_socket:
            ark_app = http_app(calls, ark.routes(svc, calls.authenticate))
            await stack.enter_async_context(serving_http(ark_app, ark_socket, tls, cut_off))
        grpc_port = await stack.enter_async_context(
            serving_grpc(calls, health, host, options.grpc_port, tls, cut_off)
        )
        stack.callback(calls.drain, options.grace)
        await stack.enter_async_context(health.following(svc.db))
        grpc_address = ("grpcs://" if tls else "") + reachable(host, grpc_port)
        yield Server(grpc_address, http_url, root.value, root.path, svc, ark_url)


def _routes(calls: Calls, health: Health) -> list[BaseRoute]:
    return [
        *monitoring_routes(calls, health),
        *transcoder.routes(calls),
        *(route for module in INTEGRATIONS for route in module.routes(calls.svc, calls.authenticate)),
        *page_routes(),
    ]
