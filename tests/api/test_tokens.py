import asyncio
import json
import stat

import pytest

from evals_api import EvalsApiError
from evals_server.cli.main import execute
from evals_server.core.errors import InvalidInput
from evals_server.store.tokens import load_root_token
from tests.support.gates import quiz_suite
from tests.support.serving import serve_quiz, token_for


@pytest.fixture
def evals_token(capsys):
    async def run(*arguments):
        code = await execute(["token", *arguments])
        return code, *capsys.readouterr()

    return run


async def test_a_token_works_at_once_and_until_it_is_revoked(either_database, serve, rpc_client, evals_token):
    server = await serve(quiz_suite("http://127.0.0.1:9"))

    _, printed, _ = await evals_token("create", "ci", "--scope", "read,gate", "--instance", "shop-*")
    client = rpc_client(server, printed)
    assert [suite.name for suite in (await client.list_suites()).suites] == ["quiz"]
    assert (await evals_token("revoke", "ci"))[0] == 0
    with pytest.raises(EvalsApiError, match="'ci' was revoked"):
        await client.list_suites()

    assert (await evals_token("create", "ci", "--scope", "run"))[0] == 0
    old, new = json.loads((await evals_token("list", "--json"))[1])["tokens"]
    assert (old["scopes"], old["instances"], bool(old["revoked_at"])) == (["gate", "read"], ["shop-*"], True)
    assert (new["scopes"], new["instances"], new["revoked_at"]) == (["run"], [], None)
    assert "shop-*" in (await evals_token("list"))[1]


async def test_only_a_tokens_hash_is_stored(evals_token, tmp_path):
    token = json.loads((await evals_token("create", "ci", "--scope", "gate", "--json"))[1])["token"]

    assert token.encode() not in b"".join(f.read_bytes() for f in (tmp_path / ".evals").iterdir())


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        pytest.param(["create", "new"], "--scope", id="no-scope"),
        pytest.param(["create", "new", "--scope", "gates"], "Did you mean 'gate'?", id="misspelt-scope"),
        pytest.param(["create", "new", "--scope=gate", "--instance="], "is required", id="blank-instance"),
        pytest.param(["create", "Root", "--scope", "gate"], "reserved", id="reserved-name"),
        pytest.param(["create", "a\nb", "--scope", "gate"], "1 to 64 letters", id="line-break-in-name"),
        pytest.param(["create", "deploy", "--scope", "read"], "evals token revoke deploy", id="name-in-use"),
        pytest.param(["revoke", "deplyo"], "Did you mean 'deploy'?", id="unknown-name"),
        pytest.param([], "create", id="no-action"),
    ],
)
async def test_a_mistake_changes_nothing(evals_token, arguments, advice):
    await evals_token("create", "deploy", "--scope", "gate")
    before = await evals_token("list", "--json")

    code, out, err = await evals_token(*arguments)

    assert (code, out, advice in err) == (2, "", True), err
    assert await evals_token("list", "--json") == before


def test_the_root_token_is_generated_once_and_kept_private(tmp_path):
    first = load_root_token(tmp_path)
    assert stat.S_IMODE(first.path.stat().st_mode) == 0o600
    first.path.chmod(0o644)

    assert load_root_token(tmp_path).value == first.value
    assert stat.S_IMODE(first.path.stat().st_mode) == 0o600
    assert first.value not in repr(first)


@pytest.mark.parametrize(
    ("value", "generated"),
    [
        pytest.param(" a-long-secret-value\n", False, id="set"),
        pytest.param(" ", True, id="blank-is-not-open"),
    ],
)
def test_the_root_token_from_the_environment(tmp_path, monkeypatch, value, generated):
    monkeypatch.setenv("EVALS_API_TOKEN", value)

    token = load_root_token(tmp_path)

    assert (token.value != value.strip(), (tmp_path / "token").exists()) == (generated, generated)


def test_a_root_token_that_fits_no_header_is_refused_without_being_shown(tmp_path, monkeypatch):
    monkeypatch.setenv("EVALS_API_TOKEN", "two words")

    with pytest.raises(InvalidInput, match="EVALS_API_TOKEN must hold") as refusal:
        load_root_token(tmp_path)

    assert "two words" not in str(refusal.value)


async def test_revoking_a_token_ends_its_open_streams(serve, http_app, rpc_client, evals_token, monkeypatch):
    monkeypatch.setattr("evals_server.api.calls.RECHECK_SECONDS", 0.02)
    quiz = await serve_quiz(serve, http_app, hold_from=0)
    events = rpc_client(quiz.server, await token_for(quiz.server, "gate", name="ci")).evaluate(**quiz.request)
    await anext(events)

    await evals_token("revoke", "ci")

    with pytest.raises(EvalsApiError, match="'ci' was revoked"):
        await asyncio.wait_for(read_all(events), 10)


async def read_all(events):
    return [event async for event in events]
