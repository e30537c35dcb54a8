"""A running service as the backend of a command."""

import os
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager
from typing import Any

from google.protobuf.message import Message

from evals_api import AsyncClient, EvalsApiError
from evals_api.v1.events_pb2 import Event
from evals_server.cli.backend import Backend
from evals_server.core.errors import EvalsError, InvalidInput, Unavailable
from evals_server.core.secrets import register_secret

_CALL_SECONDS = 120


class RemoteBackend(Backend):
    def __init__(self, client: AsyncClient) -> None:
        self._client = client

    async def call(self, name: str, request: Message) -> Any:
        with _refusals():
            return await self._client.call(name, request, timeout=_CALL_SECONDS)

    async def stream(self, name: str, request: Message) -> AsyncGenerator[Event, None]:
        with _refusals():
            async with aclosing(self._client.stream(name, request)) as events:
                async for event in events:
                    yield event


@asynccontextmanager
async def connect(address: str, token: str) -> AsyncIterator[Backend]:
    register_secret(token)
    ca_file = os.environ.get("EVALS_CA_FILE") or None
    try:
        with _refusals():
            client = AsyncClient(address, token, ca_file=ca_file)
    except OSError as error:
        raise InvalidInput(f"EVALS_CA_FILE: cannot read {ca_file}: {error.strerror}.") from None
    async with client:
        yield RemoteBackend(client)


@contextmanager
def _refusals() -> Iterator[None]:
    """Raises what the same call would raise locally."""
    try:
        yield
    except EvalsApiError as error:
        kinds: list[type[EvalsError]] = [EvalsError, *EvalsError.__subclasses__()]
        raise next((kind for kind in kinds if kind.code == error.code), Unavailable)(error.message) from None
