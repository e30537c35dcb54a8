"""Credentials for GitHub that expire: an app's installation tokens, and a token in a file."""

import os

import pytest

from evals_server.config.loading import empty_config
from evals_server.core.errors import InvalidInput
from evals_server.jobs.reporting import reports_of
from tests.support.gates import QuizApp, gate, quiz_suite
from tests.support.github import FakeGitHub

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Passing a key that is not a jwt.Key")]


@pytest.fixture(scope="module")
def keys():
    """The private key as GitHub hands it out, and the public one."""
    from cryptography.hazmat.primitives import serialization as s
    from cryptography.hazmat.primitives.asymmetric import rsa

    key = rsa.generate_private_key(65537, 2048)
    pem = key.private_bytes(s.Encoding.PEM, s.PrivateFormat.TraditionalOpenSSL, s.NoEncryption())
    return pem.decode(), key.public_key()


@pytest.fixture
async def github(http_app, keys):
    github = FakeGitHub()
    github.apps["4711"] = keys[1]
    os.environ["GITHUB_API_URL"] = await http_app(github.handle)
    return github


@pytest.fixture
def start(github, services, http_app):
    """Gives a function that gates a new commit, and returns the evaluation and the commit's last status."""

    async def start(**variables):
        os.environ.update(variables)
        svc, url = (
            await services(quiz_suite(await http_app(QuizApp().handler), 1)),
            await http_app(QuizApp().handler),
        )

        async def gate_a_commit(repository="acme/shop"):
            sha = github.commit(
                "acme/shop", {".seagit/evals/golden.jsonl": '{"input": "q7", "expected": "a7."}'}
            )
            result = await gate(svc, url, candidate={"repository": repository, "commit": sha})
            await reports_of(svc, result.id)
            return result, github.states(sha)[-1:]

        return gate_a_commit

    return start


async def test_an_app_reads_files_and_sets_statuses_with_tokens_that_it_renews(github, start, keys):
    gate_a_commit = await start(GITHUB_APP_ID="4711", GITHUB_APP_PRIVATE_KEY=keys[0].replace("\n", "\\n"))

    result, status = await gate_a_commit()
    await gate_a_commit()
    assert (result.candidate.rows, status, github.minted) == (2, ["success"], [["shop"]])

    github.token, github.token_seconds = "revoked", 200
    assert (await gate_a_commit())[1] == ["success"]

    # That token is about to expire, so it is replaced before GitHub would refuse it.
    github.token_seconds, before = 3600, len(github.minted)
    assert (await gate_a_commit())[1] == ["success"]
    assert len(github.minted) == before + 1


@pytest.mark.parametrize(
    ("app_id", "repository", "advice"),
    [
        ("4711", "acme/other", "Install the GitHub App 4711 on acme/other"),
        ("1", "acme/shop", "GITHUB_APP_ID"),
    ],
)
async def test_an_app_that_gets_no_token_passes_nothing(start, keys, tmp_path, app_id, repository, advice):
    (tmp_path / "app.pem").write_text(keys[0])
    gate_a_commit = await start(GITHUB_APP_ID=app_id, GITHUB_APP_PRIVATE_KEY_FILE=str(tmp_path / "app.pem"))

    result, status = await gate_a_commit(repository)

    assert advice in result.reasons[0].message
    assert status == []


async def test_a_token_file_is_read_again(github, start, tmp_path):
    gate_a_commit = await start(GITHUB_TOKEN_FILE=str(tmp_path / "token"))

    for token in ("ghs_first0123456789", "ghs_second0123456789"):
        github.token = token
        (tmp_path / "token").write_text(f"{token}\n")

        assert (await gate_a_commit())[1] == ["success"]


@pytest.mark.parametrize(
    ("variables", "why"),
    [
        ({"APP_ID": "1"}, "either GITHUB_APP_PRIVATE_KEY"),
        ({"APP_PRIVATE_KEY": "a-key-0123456789"}, "needs GITHUB_APP_ID"),
        ({"APP_ID": "1", "APP_PRIVATE_KEY": "a-key-0123456789"}, "not a private RSA key"),
        ({"APP_ID": "1", "APP_PRIVATE_KEY_FILE": "/absent"}, "cannot be read"),
        ({"APP_ID": "1", "TOKEN": "ghp_0123456789"}, "both set"),
    ],
)
def test_bad_credentials_are_refused_at_once(variables, why):
    with pytest.raises(InvalidInput, match=why) as refusal:
        empty_config({f"GITHUB_{name}": value for name, value in variables.items()})

    assert "0123456789" not in str(refusal.value)
