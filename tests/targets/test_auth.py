"""Tokens from an OAuth server or a command."""

import asyncio
import base64
import json
import sys
import time
from pathlib import Path

import pytest
from aiohttp import web

from evals_server.core.errors import Unavailable
from evals_server.core.rows import Row
from evals_server.core.secrets import redact, secret_scope
from evals_server.http.access import Auth
from evals_server.http.auth import TokenSource
from tests.support.judges import ScriptedJudge, grade

ROW = Row("q1", "Capital?")
SECRET = "s3cret+value"

pytestmark = pytest.mark.usefixtures("quick_retries")


class Guarded:
    """An app that takes only the latest token of its own authorization server."""

    def __init__(self, lifetime=3600, basic=True):
        self.lifetime, self.basic = lifetime, basic
        self.issued, self.forms, self.refusals, self.valid, self.down = 0, [], 0, None, False

    async def handle(self, request):
        if request.path != "/token":
            if request.headers.get("Authorization") != f"Bearer {self.valid}":
                self.refusals += 1
                return web.Response(status=401)
            return web.json_response({"answer": f"Your token is {self.valid}"})
        self.forms.append(form := dict(await request.post()))
        wanted = "Basic " + base64.b64encode(b"gate:s3cret%2Bvalue").decode()
        known = (
            request.headers.get("Authorization") == wanted
            if self.basic
            else form.get("client_secret") == SECRET
        )
        if self.down or not known:
            return web.json_response({"error": "invalid_client"}, status=503 if self.down else 401)
        self.issued += 1
        self.valid = f"token-number-{self.issued}"
        return web.json_response({"access_token": self.valid, "expires_in": self.lifetime})


@pytest.fixture
def oauth(http_app, target_on, monkeypatch):
    monkeypatch.setenv("CLIENT_SECRET", SECRET)

    async def opened(app, **more):
        url = await http_app(app.handle)
        client = {"token_url": f"{url}/token", "client_id": "gate", "client_secret_env": "CLIENT_SECRET"}
        return await target_on(url, auth={"oauth2": client | more})

    return opened


@pytest.mark.parametrize("basic", [True, False])
async def test_calls_share_one_token_which_is_a_secret(oauth, basic):
    app = Guarded(basic=basic)
    target = await oauth(app, scope="ask", params={"audience": "shop"})
    answers = await asyncio.gather(*(target.ask(ROW) for _ in range(5)))
    assert ({redact(answer.text) for answer in answers}, app.issued) == ({"Your token is [redacted]"}, 1)
    assert app.forms[0] == {"grant_type": "client_credentials", "scope": "ask", "audience": "shop"}
    assert redact(SECRET) == "[redacted]"


async def test_a_token_is_renewed_before_it_expires(oauth):
    app = Guarded(lifetime=0.04)
    target = await oauth(app)
    await target.ask(ROW)
    await asyncio.sleep(0.031)
    assert ((await target.ask(ROW)).error, app.issued, app.refusals) == ("", 2, 0)


async def test_a_revoked_token_is_renewed_once_for_all_calls(oauth):
    app = Guarded()
    target = await oauth(app)
    await target.ask(ROW)
    app.valid = None
    answers = await asyncio.gather(*(target.ask(ROW) for _ in range(5)))
    assert ({answer.error for answer in answers}, app.issued) == ({""}, 2)


async def test_a_second_401_is_a_failed_call(target_on):
    target = await target_on(Guarded().handle, auth={"command": ["echo", "wrong-token-1"]})
    answer = await target.ask(ROW)
    assert (answer.error, answer.calls) == ("HTTP 401", 2)


async def test_a_server_that_is_down_stops_the_job_and_is_not_hammered(oauth):
    app = Guarded()
    app.down = True
    target = await oauth(app)
    with pytest.raises(Unavailable, match="/token answered HTTP 503"):
        await target.wait_ready("", ROW)
    assert "`auth` gave no token" in (await target.ask(ROW)).error
    assert (len(app.forms), app.refusals) == (3, 0)


@pytest.mark.parametrize(
    ("command", "error"),
    [
        (["sh", "-c", "echo Log in first >&2; exit 3"], "exited with status 3: Log in first"),
        (["echo", "Your token: hidden-123"], "must print the token and nothing else.$"),
        (["sh", "-c", "echo traced-123 | tee /dev/stderr; exit 1"], r"status 1: \[redacted\]$"),
        (["true"], "must print the token"),
        (["no-such-program"], "cannot be run"),
    ],
)
async def test_a_command_that_gives_no_token_says_why(target_on, command, error):
    with pytest.raises(Unavailable, match=error):
        await (await target_on(Guarded().handle, auth={"command": command})).wait_ready("", ROW)


@pytest.mark.slow
async def test_a_command_that_hangs_is_ended(target_on, monkeypatch):
    monkeypatch.setattr("evals_server.http.auth._SECONDS", 0.2)
    target = await target_on(Guarded().handle, auth={"command": ["sh", "-c", "sleep 60"]})
    assert "did not end within 0.2 s" in (await target.ask(ROW)).error


@pytest.mark.slow
async def test_a_judges_command_is_run_again_when_its_jwt_runs_out(judge_on):
    code = (
        "import base64, json, time; claims = json.dumps({'exp': time.time() + 0.5}).encode();"
        "print('eyJh.' + base64.urlsafe_b64encode(claims).decode().rstrip('=') + '.s')"
    )
    model = ScriptedJudge()
    judge = await judge_on(model.handle, auth={"command": [sys.executable, "-c", code]})
    await grade(judge)
    await asyncio.sleep(0.5)
    started = time.time()
    await grade(judge, "Bergen")
    claims = model.calls[1].headers["Authorization"].split(".")[1]
    assert json.loads(base64.urlsafe_b64decode(claims + "=="))["exp"] > started


@pytest.mark.slow
async def test_a_child_that_a_command_leaves_behind_is_ended(target_on, monkeypatch, tmp_path):
    monkeypatch.setattr("evals_server.http.auth._SECONDS", 0.2)
    script = f"(sleep 1; touch {tmp_path}/alive) & echo token-123"
    target = await target_on(Guarded().handle, auth={"command": ["sh", "-c", script]})
    assert "did not end" in (await target.ask(ROW)).error
    await asyncio.sleep(1.2)
    assert not (tmp_path / "alive").exists()


@pytest.mark.slow
async def test_only_the_latest_tokens_stay_masked(call_pool):
    source = TokenSource(Auth(command=("sh", "-c", "echo renewed-$$-token")), call_pool)
    tokens = [""]
    for _ in range(40):
        with secret_scope():
            tokens.append(await source.get(refused=tokens[-1]))
    assert [redact(token) == token for token in tokens[1:]] == [True] * 8 + [False] * 32


@pytest.mark.slow
async def test_a_script_is_found_beside_the_suite_file(evals, http_app):
    async def handle(request):
        return web.json_response({"answer": str(request.headers["Authorization"] == "Bearer token-123")})

    Path("gates").mkdir()
    Path("gates/token").write_text("#!/bin/sh\necho token-123")
    Path("gates/token").chmod(0o700)
    suite = {
        "name": "s",
        "target": {"type": "http-json", "url": await http_app(handle), "auth": {"command": ["./token"]}},
        "dataset": {"rows": [{"input": "Hi", "expected": "True"}]},
        "scorers": ["contains"],
        "thresholds": {"contains": {"min": 1}},
    }
    Path("gates/suites.yaml").write_text(json.dumps({"suites": [suite]}))
    assert (await evals("run", "gates/suites.yaml")).code == 0
