"""grpcurl, curl and the example controller, each as its own process."""

import json
import os
import re
import sys
from asyncio.subprocess import PIPE

import pytest

from tests.support.gates import QuizApp
from tests.support.programs import REPOSITORY, program
from tests.support.serving import child, output_of, serve_quiz, server_sent, token_for

pytestmark = pytest.mark.slow


def grpcurl(server, *arguments, data=None, token=None):
    options = ["-plaintext", "-H", f"Authorization: Bearer {server.token if token is None else token}"]
    body = ["-d", json.dumps(data)] if data else []
    return program("grpcurl"), *options, *body, server.grpc_address, *arguments


async def follow(quiz, events):
    """The candidate holds all but its first answers until one of those has arrived here."""
    seen, asked_by_first_row = [], None
    async for event in events:
        seen.append(event)
        if asked_by_first_row is None and event.get("row", {}).get("role") == "ROLE_CANDIDATE":
            asked_by_first_row = quiz.candidate.calls
            quiz.candidate.release.set()
    assert asked_by_first_row < 20
    # The warning comes only if the server looks while answers are still outstanding. grpcurl uses camel case.
    total = 43 + any("certain_fail" in event or "certainFail" in event for event in seen)
    assert [event["sequence"] for event in seen if event.get("sequence")] == list(range(1, total + 1))
    return seen[-1]["finished"]["evaluation"]["verdict"]


async def test_grpcurl_streams_a_gate_without_proto_files(serve, http_app):
    quiz = await serve_quiz(serve, http_app, 20, wrong=range(15), hold_from=2, options={"durable": True})

    async def events(output):
        text = b""
        async for line in output:
            text += line
            if line == b"}\n":
                yield json.loads(text)["event"]
                text = b""

    async with child(*grpcurl(quiz.server, "evals_api.v1.Gate/Evaluate", data=quiz.request)) as process:
        assert await follow(quiz, events(process.stdout)) == "VERDICT_FAIL"
        assert await process.wait() == 0


async def test_grpcurl_is_refused_without_the_token(serve, http_app):
    quiz = await serve_quiz(serve, http_app)

    code, _, error = await output_of(
        *grpcurl(quiz.server, "evals_api.v1.Gate/Evaluate", data=quiz.request, token="")
    )

    assert (code != 0, quiz.candidate.calls) == (True, 0)
    assert "code = Unauthenticated" in error
    assert "This call needs a token" in error


async def test_grpcurl_lists_describes_and_checks_health(serve, http_app):
    server = (await serve_quiz(serve, http_app)).server

    for arguments, shown in [
        (["list"], "evals_api.v1.Review"),
        (["describe", "evals_api.v1.Gate.Evaluate"], "returns ( stream .evals_api.v1.EvaluateResponse )"),
        (["describe"], "/v1/promotion:check"),
        (["grpc.health.v1.Health/Check"], "SERVING"),
    ]:
        code, out, error = await output_of(*grpcurl(server, *arguments))
        assert (code, shown in out) == (0, True), error


async def test_curl_streams_a_gate_and_waits_for_one(serve, http_app):
    quiz = await serve_quiz(serve, http_app, 20, hold_from=2)
    curl = (program("curl"), "-sSN", "--fail-with-body", "-H", f"Authorization: Bearer {quiz.server.token}")
    url = f"{quiz.server.http_url}/v1/gate"

    async with child(*curl, "-d", json.dumps(quiz.request), f"{url}:stream") as process:
        sent = server_sent(line.decode().rstrip("\n") async for line in process.stdout)
        assert await follow(quiz, (event["data"]["event"] async for event in sent)) == "VERDICT_PASS"
        assert await process.wait() == 0
    quiz.candidate.wrong = set(range(15))
    code, out, _ = await output_of(*curl, "-d", json.dumps(quiz.request | {"wait": True}), url)

    assert (code, json.loads(out)["evaluation"]["verdict"]) == (0, "VERDICT_FAIL")


async def test_the_example_controller_promotes_only_what_passed(serve, http_app):
    settings = {"thresholds": {"contains": {"min": 0.1, "tolerance": 0.05}}, "mode": "block"}
    quiz = await serve_quiz(serve, http_app, wrong=range(7), hold_from=0, **settings)
    builds = {"a" * 40: quiz.main_url, "b" * 40: quiz.url, "c" * 40: await http_app(QuizApp().handler)}
    first, bad, fixed = ({"instance": "shop", "commit": sha, "url": url} for sha, url in builds.items())
    command = (sys.executable, REPOSITORY / "examples/controller/controller.py", quiz.server.grpc_address)
    environment = os.environ | {"EVALS_API_TOKEN": await token_for(quiz.server, "platform")}

    async def after(kind, deployment, *, until=""):
        if kind:
            process.stdin.write(f"{json.dumps({'type': kind, 'deployment': deployment})}\n".encode())
        async for line in process.stdout:
            if until in line.decode():
                return line.decode().strip()
        raise AssertionError(await process.stderr.read())

    async with child(*command, env=environment, stdin=PIPE) as process:
        assert await after("deployment_started", first, until="VERDICT") == "shop@aaaaaaa: VERDICT_WARN"
        assert "promoted." in await after("promote", first)
        assert await after("deployment_started", bad) == "shop@bbbbbbb: round 1, 10 questions"
        assert "refused. The evaluation is still running." in await after("promote", bad)
        quiz.candidate.release.set()
        assert await after(None, None, until="VERDICT") == "shop@bbbbbbb: VERDICT_FAIL"
        assert "refused. The evaluation failed." in await after("promote", bad)
        assert await after("deployment_started", fixed, until="VERDICT") == "shop@ccccccc: VERDICT_PASS"
        assert await after("promote", fixed) == "shop@ccccccc: promoted. The evaluation passed."
        process.stdin.close()
        assert await process.wait() == 0


async def test_the_manuals_examples_each_run_a_gate(serve, http_app, rpc_client):
    quiz = await serve_quiz(serve, http_app, wrong=range(8))
    page = (REPOSITORY / "docs/api.md").read_text()
    for written, real in {
        "http://localhost:8001": quiz.url,
        "localhost:8080": quiz.server.http_url,
        "localhost:50051": quiz.server.grpc_address,
        "grpcurl -": f"{program('grpcurl')} -",
    }.items():
        page = page.replace(written, real)
    runners = {"sh": ("sh", "-ec"), "python": (sys.executable, "-c")}

    for language, example in re.findall(r"```(sh|python)\n(.+?)```", page, re.DOTALL):
        environment = os.environ | {"EVALS_API_TOKEN": quiz.server.token}
        code, out, error = await output_of(*runners[language], example, env=environment)
        assert (code, "contains fell by 0.8" in out) == (0, True), example + error

    assert len((await rpc_client(quiz.server).list_evaluations()).evaluations) == 5
