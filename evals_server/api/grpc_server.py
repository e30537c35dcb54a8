"""Serves every RPC of the descriptors over gRPC, with health and reflection."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager
from functools import partial
from typing import Any

import grpc
from google.protobuf.message import DecodeError, Message
from grpc_health.v1 import health_pb2_grpc
from grpc_health.v1.health import SERVICE_NAME as HEALTH_SERVICE
from grpc_reflection.v1alpha import reflection, reflection_pb2
from grpc_status import rpc_status

from evals_api.methods import METHODS, Method
from evals_server.api.calls import Abandoned, Calls, status_of
from evals_server.api.listening import Tls, join
from evals_server.api.monitoring import Health
from evals_server.core import limits
from evals_server.core.caller import Caller
from evals_server.core.errors import InvalidInput
from evals_server.integrations.inbound import bearer
from evals_server.services import rpcs

# The library has only v1alpha, and v1 differs from it in nothing but its name.
_REFLECTION = ("grpc.reflection.v1.ServerReflection", "grpc.reflection.v1alpha.ServerReflection")

_OPTIONS = (
    ("grpc.max_receive_message_length", limits.REQUEST_BYTES),
    # Otherwise a second server would share the port in silence, and get half of the calls.
    ("grpc.so_reuseport", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
    # Frees the place of a watcher that vanished without closing its connection.
    ("grpc.keepalive_time_ms", 60_000),
    # Calls are taken up one at a time. By default, those of a burst that wait 30 s, or are more than a
    # thousand, are cancelled before we can accept or refuse them.
    ("grpc.server_max_unrequested_time_in_server", 300),
    ("grpc.server.max_pending_requests", 5_000),
    ("grpc.server.max_pending_requests_hard_limit", 10_000),
)

_Answer = Callable[[Caller, Any, Any], Awaitable[Any]]


@asynccontextmanager
async def serving_grpc(
    calls: Calls, health: Health, host: str, port: int, tls: Tls | None, grace: float
) -> AsyncIterator[int]:
    """Serve until the block ends, and yield the port."""
    server = grpc.aio.server(handlers=_handlers(calls), options=_OPTIONS)
    health_pb2_grpc.add_HealthServicer_to_server(health.servicer, server)
    if tls:
        credentials = grpc.ssl_server_credentials([(tls.key.read_bytes(), tls.cert.read_bytes())])
        port = server.add_secure_port(join(host, port), credentials)
    else:
        port = server.add_insecure_port(join(host, port))
    await server.start()
    try:
        yield port
    finally:
        await server.stop(grace)


def _handlers(calls: Calls) -> list[grpc.GenericRpcHandler]:
    services: dict[str, dict[str, Any]] = {}
    write_pacer = asyncio.Lock()
    for method in METHODS.values():
        make = grpc.unary_stream_rpc_method_handler if method.streams else grpc.unary_unary_rpc_method_handler
        services.setdefault(method.service, {})[method.descriptor.name] = make(
            _tracked(calls, method.name, partial(_answer, calls, write_pacer, method)),
            response_serializer=method.response.SerializeToString,
        )
    describe = grpc.stream_stream_rpc_method_handler(
        _tracked(calls, "Reflection", partial(_reflect, [*services, HEALTH_SERVICE])),
        reflection_pb2.ServerReflectionRequest.FromString,
        reflection_pb2.ServerReflectionResponse.SerializeToString,
    )
    services |= {name: {"ServerReflectionInfo": describe} for name in _REFLECTION}
    return [grpc.method_handlers_generic_handler(name, methods) for name, methods in services.items()]


def _tracked(calls: Calls, name: str, answer: _Answer) -> Callable[[Any, Any], Any]:
    async def handle(request: Any, context: Any) -> Any:
        async with calls.track("grpc", name) as call:
            authorization = dict(context.invocation_metadata()).get("authorization", "")
            return await answer(await calls.authenticate(bearer(authorization)), request, context)
        assert call.error is not None
        return await context.abort_with_status(rpc_status.to_status(status_of(call.error)))

    return handle


async def _answer(
    calls: Calls, write_pacer: asyncio.Lock, method: Method, caller: Caller, data: bytes, context: Any
) -> Message | None:
    try:
        request = method.request.FromString(data)
    except DecodeError:
        raise InvalidInput(
            f"The request is not a {method.request.__name__}, or is nested too deeply."
        ) from None
    if not method.streams:
        response: Message = await rpcs.call(calls.svc, caller, method.name, request)
        return response
    async with aclosing(rpcs.stream(calls.svc, caller, method.name, request)) as responses:
        async for response in responses:
            # gRPC hands a busy loop about one completed operation a turn, so health checks and new calls
            # would queue behind every stream's writes. This starts one write in two turns. It is not held
            # during the write, which a stalled watcher could put off for ever.
            async with write_pacer:
                await asyncio.sleep(0)
            await _write(context, response)
    return None


async def _reflect(services: list[str], caller: Caller, requests: Any, context: Any) -> None:
    servicer: Any = reflection.aio.ReflectionServicer(services)
    async for response in servicer.ServerReflectionInfo(_naming_services(requests), context):
        await _write(context, response)


async def _naming_services(requests: Any) -> AsyncIterator[Any]:
    """Replace a method's name by its service's, since reflection finds no file by a method's name."""
    services = {method.descriptor.full_name: method.service for method in METHODS.values()}
    async for request in requests:
        if service := services.get(request.file_containing_symbol):
            request.file_containing_symbol = service
        yield request


async def _write(context: Any, response: Message) -> None:
    try:
        await context.write(response)
    except grpc.aio.InternalError:
        # This is how gRPC says that the peer left in the middle of a write.
        raise Abandoned from None
