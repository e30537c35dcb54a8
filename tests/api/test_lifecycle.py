import asyncio
import signal
import socket
import stat
import sys
from textwrap import dedent

import grpc
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from evals_api import AsyncClient, EvalsApiError
from evals_api.v1.results_pb2 import VERDICT_PASS
from evals_server.api.server import ServerOptions, running_server
from evals_server.config.loading import load_config
from evals_server.core.errors import FailedPrecondition
from tests.support.gates import QuizApp, quiz_suite
from tests.support.serving import child, output_of, server_sent


def starting(folder, url, grace):
    (folder / "suites.yaml").write_text(quiz_suite(url))
    options = ServerOptions(grpc_port=0, http_port=0, grace=grace)
    return running_server(load_config(folder / "suites.yaml"), options, durable=False)


async def test_shutdown_lets_an_open_call_end(tmp_path, http_app, rpc_client):
    app = QuizApp()
    app.hold_from = 0

    async def release_when_stopping(states):
        assert (await states.read()).status == HealthCheckResponse.NOT_SERVING
        states.cancel()
        app.release.set()
        return [event async for event in events]

    async with starting(tmp_path, await http_app(app.handler), grace=60) as server:
        events = rpc_client(server, patience=0).run_suite()
        await anext(events)
        channel = grpc.aio.insecure_channel(server.grpc_address)
        states = HealthStub(channel).Watch(HealthCheckRequest())
        assert (await states.read()).status == HealthCheckResponse.SERVING
        rest = asyncio.create_task(release_when_stopping(states))

    assert (await rest)[-1].finished.run.verdict == VERDICT_PASS
    await channel.close()


async def test_shutdown_tells_a_stream_that_outlasts_it_to_ask_again(
    tmp_path, http_app, rpc_client, http_client
):
    app = QuizApp()
    app.hold_from = 0

    async with starting(tmp_path, await http_app(app.handler), grace=0) as server:
        over_grpc, http = rpc_client(server, patience=0).run_suite(), http_client(server)
        run = (await anext(over_grpc)).started.run
        reply = await http.send(http.build_request("GET", f"/v1/runs/{run.id}:watch"), stream=True)

    last = [event async for event in server_sent(reply.aiter_lines())][-1]
    assert (last["event"], last["data"]["details"][0]["reason"]) == ("error", "UNAVAILABLE")
    with pytest.raises(EvalsApiError, match="Accepted work is kept"):
        [event async for event in over_grpc]


@pytest.mark.parametrize("port", ["grpc_port", "http_port"])
async def test_a_port_in_use_names_its_flag(serve, port):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        advice = f"already in use. Choose another --{port.replace('_', '-')}"
        with pytest.raises(FailedPrecondition, match=advice):
            await serve(quiz_suite("http://127.0.0.1:9"), **{port: taken.getsockname()[1]})


@pytest.mark.slow
async def test_evals_serve_makes_a_private_token_and_stops_cleanly(tmp_path, http_app):
    (tmp_path / "suites.yaml").write_text(quiz_suite(await http_app(QuizApp().handler)))
    command = ("-m", "evals_server.cli", "serve", "suites.yaml", "--grpc-port", "0", "--http-port", "0")

    async with child(sys.executable, *command, cwd=tmp_path) as process:
        lines = [(await process.stdout.readline()).decode() for _ in range(4)]
        banner = dict(line.strip().split(maxsplit=1) for line in lines)
        file = tmp_path / ".evals" / "token"
        token = file.read_text().strip()
        async with AsyncClient(banner["gRPC"], token) as client:
            run = (await client.start_run(wait=True)).run
        process.send_signal(signal.SIGTERM)
        output = b"".join(await process.communicate()).decode()

    assert (banner["Token"], stat.S_IMODE(file.stat().st_mode)) == (str(file), 0o600)
    assert banner["HTTP"].startswith("http://127.0.0.1:")
    assert (run.verdict, process.returncode) == (VERDICT_PASS, 0)
    assert token not in output + "".join(lines)
    assert "Traceback" not in output


@pytest.mark.slow
async def test_a_server_makes_room_for_all_its_watchers():
    script = """
        from resource import RLIMIT_NOFILE, getrlimit, setrlimit
        from evals_server.api.listening import allow_many_connections
        setrlimit(RLIMIT_NOFILE, (256, 2048))
        allow_many_connections()
        print(getrlimit(RLIMIT_NOFILE))
    """

    assert await output_of(sys.executable, "-c", dedent(script)) == (0, "(2048, 2048)\n", "")
