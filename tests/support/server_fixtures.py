"""The real server on free loopback ports: in the test's own process, or as `evals serve`."""

import os
import secrets
import subprocess
import sys
from contextlib import AsyncExitStack, ExitStack
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

import pytest

from tests.support.network import free_port, responds
from tests.support.processes import running


@dataclass(frozen=True)
class ServerProcess:
    grpc_address: str
    http_url: str
    token: str
    process: subprocess.Popen
    log: Path


def _suite_file(folder, text):
    path = folder / "suites.yaml"
    path.write_text(dedent(text))
    return path


@pytest.fixture
async def serve(tmp_path):
    """`server = await serve(text)` serves that suite file on the test's event loop, so never block it.

    `server` has grpc_address, http_url, token and services. `durable=True` adds the workers.
    """
    from evals_server.api.server import ServerOptions, running_server
    from evals_server.config.loading import load_config

    async with AsyncExitStack() as stack:

        async def start(text, *, durable=False, **options):
            config = load_config(_suite_file(tmp_path, text))
            options = ServerOptions(**{"grpc_port": 0, "http_port": 0, "grace": 0} | options)
            return await stack.enter_async_context(running_server(config, options, durable=durable))

        yield start


@pytest.fixture
def serve_process(tmp_path):
    """`server = serve_process(text, env={...})` runs `evals serve` until the test ends. It blocks.

    All servers of a test share a home and a token. `replacing=server` takes a stopped one's ports.
    """
    token = secrets.token_hex(16)

    with ExitStack() as stack:

        def start(text, *, env=None, replacing=None):
            addresses = (replacing.grpc_address, replacing.http_url) if replacing else ()
            ports = [address.rpartition(":")[2] for address in addresses] or [free_port(), free_port()]
            grpc_port, http_port = map(str, ports)
            command = [sys.executable, "-m", "evals_server.cli", "serve", _suite_file(tmp_path, text)]
            environment = os.environ | {"EVALS_API_TOKEN": token} | (env or {})
            url, log = f"http://127.0.0.1:{http_port}", tmp_path / f"server-{http_port}.log"
            process = stack.enter_context(
                running(
                    [*command, "--grpc-port", grpc_port, "--http-port", http_port],
                    log=log,
                    ready=lambda: responds(f"{url}/readyz"),
                    env=environment,
                )
            )
            return ServerProcess(f"127.0.0.1:{grpc_port}", url, environment["EVALS_API_TOKEN"], process, log)

        yield start


@pytest.fixture
async def rpc_client():
    """`client = rpc_client(server)` is the asyncio client, with the root token unless another is given."""
    from evals_api import AsyncClient

    async with AsyncExitStack() as stack:

        def connect(server, token=None, **options):
            client = AsyncClient(server.grpc_address, server.token if token is None else token, **options)
            stack.push_async_callback(client.aclose)
            return client

        yield connect


@pytest.fixture
async def http_client():
    """`http = http_client(server)` is httpx at its address, with the root token unless another is given."""
    import httpx

    async with AsyncExitStack() as stack:

        def connect(server, token=None, *, verify=False):
            token = server.token if token is None else token
            headers = {"Authorization": f"Bearer {token}"} if token else {}
            client = httpx.AsyncClient(base_url=server.http_url, headers=headers, timeout=60, verify=verify)
            stack.push_async_callback(client.aclose)
            return client

        yield connect


@pytest.fixture
async def served_github(http_app, monkeypatch):
    """The stand-in for GitHub, which a server started after this will use."""
    from tests.support.github import FakeGitHub

    github = FakeGitHub()
    monkeypatch.setenv("GITHUB_API_URL", await http_app(github.handle))
    monkeypatch.setenv("GITHUB_TOKEN", github.token)
    return github
