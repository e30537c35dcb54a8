"""What a real server does when its watchers stop reading, and when its disk is full."""

import asyncio
import re
import resource
import socket
import sys
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import grpc
import pytest

from evals_api.methods import METHODS
from tests.support.gates import QuizApp, quiz_suite

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")]


def megabytes(process):
    return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024


def watch_over_http(stack, server, gate_id):
    connection = stack.enter_context(socket.socket())
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.connect(("127.0.0.1", int(server.http_url.rpartition(":")[2])))
    head = f"GET /v1/gate/{gate_id}:watch HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {server.token}\r\n\r\n"
    connection.sendall(head.encode())


def watch_over_grpc(stack, server, gate_id):
    # Without these options, the client would take in the whole stream whether it is read or not.
    options = [("grpc.http2.bdp_probe", 0), ("grpc.use_local_subchannel_pool", 1)]
    channel = stack.enter_context(grpc.insecure_channel(server.grpc_address, options))
    method = METHODS["Gate.WatchEvaluation"]
    request = method.request(id=gate_id).SerializeToString()
    call = channel.unary_stream(method.path)(request, metadata=[("authorization", f"Bearer {server.token}")])
    stack.callback(call.cancel)


@pytest.mark.parametrize(("watch", "size"), [(watch_over_http, 10_000), (watch_over_grpc, 1_000_000)])
async def test_unread_streams_of_a_large_gate_take_little_memory(
    serve_process, http_app, rpc_client, watch, size
):
    app = QuizApp()
    app.reply = lambda number: f"a{number}. " + "x" * size
    server = await asyncio.to_thread(
        serve_process, quiz_suite(await http_app(app.handler), 5_000_000 // size)
    )
    candidate = {"url": await http_app(app.handler)}
    gate = (await rpc_client(server).start_evaluation(candidate=candidate, wait=True)).evaluation
    before = megabytes(server.process)

    with ExitStack() as stack:
        for _ in range(200):
            watch(stack, server, gate.id)
        await asyncio.sleep(6)
        assert megabytes(server.process) - before < 80


async def becomes(http, status):
    async with asyncio.timeout(20):
        while (await http.get("/readyz")).status_code != status:  # noqa: ASYNC110
            await asyncio.sleep(0.1)


async def test_a_server_that_cannot_write_is_not_ready_until_it_can(serve_process, http_app, http_client):
    server = await asyncio.to_thread(serve_process, quiz_suite(await http_app(QuizApp().handler)))
    http, request = http_client(server), {"candidate": {"url": await http_app(QuizApp().handler)}}
    # No file may grow past this size, as on a full disk.
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (50_000, resource.RLIM_INFINITY))

    assert (await http.post("/v1/gate", json=request)).status_code == 503
    await becomes(http, 503)
    assert (await http.get("/healthz")).status_code == 200

    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    await becomes(http, 200)
    assert (await http.post("/v1/gate", json=request)).status_code == 200


async def test_a_full_disk_is_noticed_before_any_gate_fails(serve, http_client, monkeypatch):
    http = http_client(await serve(quiz_suite("http://127.0.0.1:9")))

    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=0))

    await becomes(http, 503)
