"""Sends a command's calls to the services in this process, or to a running server."""

from __future__ import annotations

import argparse
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from evals_server.cli.main import importing
from evals_server.cli.terminal import say
from evals_server.core import environment
from evals_server.core.errors import EvalsError, InvalidInput, Unavailable
from evals_server.core.secrets import register_secret

if TYPE_CHECKING:
    from google.protobuf.message import Message

    from evals_api import AsyncClient
    from evals_api.v1.events_pb2 import Event
    from evals_server.jobs.context import Services

_CALL_SECONDS = 120


def add_backend_arguments(
    parser: argparse.ArgumentParser, *, suites: Literal["required", "optional"]
) -> None:
    """Add SUITES.yaml, --server and --json. With "required", one of the first two must be given."""
    parser.add_argument("suites", nargs="?", type=Path, metavar="SUITES.yaml", help="the suite file")
    parser.add_argument(
        "--server",
        metavar="ADDR",
        help="use the service at this gRPC address, with the token in EVALS_API_TOKEN, in place of a file",
    )
    parser.add_argument("--json", action="store_true", help="print the result, or a refusal, as JSON")
    parser.set_defaults(needs_suites=suites == "required")


class Backend(ABC):
    """Calls RPCs by name, such as "Gate.GetEvaluation". A refusal is raised as an EvalsError."""

    services: Services | None = None
    """Set when the work is done in this process."""

    @abstractmethod
    async def call(self, name: str, request: Message) -> Any: ...

    @abstractmethod
    def stream(self, name: str, request: Message) -> AsyncGenerator[Event, None]: ...

    async def pages(self, name: str, request: Any) -> AsyncIterator[Any]:
        """Yield every page of a list."""
        while True:
            response = await self.call(name, request)
            yield response
            if not response.next_page_token:
                return
            request.page_token = response.next_page_token


class LocalBackend(Backend):
    services: Services

    def __init__(self, services: Services) -> None:
        self.services = services

    async def call(self, name: str, request: Message) -> Any:
        from evals_server.core.caller import LOCAL
        from evals_server.services import rpcs

        return await rpcs.call(self.services, LOCAL, name, request)

    async def stream(self, name: str, request: Message) -> AsyncGenerator[Event, None]:
        from evals_server.core.caller import LOCAL
        from evals_server.services import rpcs

        responses: AsyncGenerator[Any, None] = rpcs.stream(self.services, LOCAL, name, request)
        async with aclosing(responses):
            async for response in responses:
                yield response.event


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
    with importing():
        from evals_api import AsyncClient
    register_secret(token)
    ca_file = environment.ca_file()
    try:
        with _refusals():
            client = AsyncClient(address, token, ca_file=ca_file)
    except OSError as error:
        raise InvalidInput(f"EVALS_CA_FILE: cannot read {ca_file}: {error.strerror}.") from None
    async with client:
        yield RemoteBackend(client)


@contextmanager
def _refusals() -> Iterator[None]:
    """Raise a server's refusal as the error that the same call would raise locally."""
    from evals_api import EvalsApiError

    try:
        yield
    except EvalsApiError as error:
        kinds: list[type[EvalsError]] = [EvalsError, *EvalsError.__subclasses__()]
        raise next((kind for kind in kinds if kind.code == error.code), Unavailable)(error.message) from None


def _which_file() -> str:
    return "This folder has suites.yaml." if Path("suites.yaml").is_file() else "`evals init` writes a file."


def say_what_is_left_out(services: Services | None, args: argparse.Namespace) -> None:
    """Tell the user which suites and variants of their file a command that asks one target does not ask."""
    if services is None:
        return
    config = services.config
    suite = config.suite(args.suite or "", getattr(args, "instance", None) or "")
    if not args.suite and (others := [other.name for other in config.suites if other is not suite]):
        say(f"Using the suite {suite.name}. Choose another with --suite: {', '.join(others)}.")
    if suite.variants:
        say(f"This asks one target. To ask all {len(suite.variants)} variants, use `evals compare`.")


@asynccontextmanager
async def open_backend(args: argparse.Namespace, *, calls_app: bool = False) -> AsyncIterator[Backend]:
    """Open the server or the suite file that the arguments name. `calls_app` lets a job start sooner."""
    app_dir: Path | None = getattr(args, "app_dir", None)
    if args.server is not None:
        if args.suites is not None:
            raise InvalidInput("A server uses its own suites. Give a suite file or --server, not both.")
        if app_dir is not None:
            raise InvalidInput("A server cannot read --app-dir on this machine. Use --repo OWNER/NAME.")
        async with connect(args.server, environment.api_token()) as remote:
            yield remote
        return

    if args.suites is None and args.needs_suites:
        raise InvalidInput(f"Name a suite file, or a service with --server ADDR. {_which_file()}")
    with importing():
        from evals_server.config.loading import empty_config, load_config
        from evals_server.http.network import import_aiohttp_quickly
        from evals_server.jobs.context import open_services
    config = empty_config() if args.suites is None else load_config(args.suites)
    if calls_app and all(suite.is_only_http for suite in config.suites):
        with importing():
            import_aiohttp_quickly()
    async with open_services(config, app_dir=app_dir) as services:
        yield LocalBackend(services)
