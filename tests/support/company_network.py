"""A company's network on loopback: a real proxy, and services with certificates from a private authority.

Names under corp.test resolve only inside the proxy, so a client that goes around it reaches nothing.
"""

import ssl
import sys
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import aiohttp
import trustme
from aiohttp import web
from proxy.http.proxy import HttpProxyBasePlugin
from yarl import URL

from tests.support.network import free_port
from tests.support.processes import running
from tests.support.programs import REPOSITORY

PROXY_LOGIN = "clerk:proxy-pass-71"


class EverythingIsLoopback(HttpProxyBasePlugin):
    def resolve_dns(self, host, port):
        return "127.0.0.1", None


@contextmanager
def run_proxy(folder: Path):
    """Yields the address, with its password, of a proxy.py process."""
    port, port_file = free_port(), folder / "proxy.port"
    command = [
        *(sys.executable, "-m", "proxy", "--hostname=127.0.0.1", f"--port={port}", "--num-acceptors=1"),
        *(f"--port-file={port_file}", f"--basic-auth={PROXY_LOGIN}", f"--data-dir={folder}"),
        f"--plugins={__name__}.EverythingIsLoopback",
    ]
    environment = {"PYTHONPATH": str(REPOSITORY), "HOME": str(folder)}
    with running(command, log=folder / "proxy.log", ready=port_file.exists, env=environment):
        yield f"http://{PROXY_LOGIN}@127.0.0.1:{port}"


@asynccontextmanager
async def behind_tls(authority: trustme.CA, services: dict[str, str]):
    """Serves each plain address as https://NAME.corp.test. Yields those addresses, and the names called."""
    called = set()

    async def forward(request):
        name = request.url.host.partition(".")[0]
        called.add(name)
        # S3's signature covers the Host header, while MLflow refuses a host that it does not know.
        dropped = ("expect", "transfer-encoding", *(() if name == "s3" else ("host",)))
        headers = {key: value for key, value in request.headers.items() if key.lower() not in dropped}
        url, body = URL(services[name] + request.raw_path, encoded=True), await request.read()
        async with session.request(request.method, url, headers=headers, data=body or None) as reply:
            kept = {key: reply.headers[key] for key in ("Content-Type", "ETag") if key in reply.headers}
            return web.Response(status=reply.status, body=await reply.read(), headers=kept)

    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("*.corp.test").configure_cert(tls)
    runner = web.ServerRunner(web.Server(forward, access_log=None), shutdown_timeout=0.05)
    await runner.setup()
    try:
        async with aiohttp.ClientSession() as session:
            await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
            yield {name: f"https://{name}.corp.test:{runner.addresses[0][1]}" for name in services}, called
    finally:
        await runner.cleanup()
