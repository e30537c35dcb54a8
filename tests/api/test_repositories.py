"""A limited token may name only the repositories that the operator tied to it or to its instance."""

import json

import pytest

from evals_api import EvalsApiError
from evals_server.cli.main import execute
from tests.support.serving import serve_quiz

TIED = {"gate": {"repositories": {"shop*": ["acme/shop"], "bank": "acme/bank"}}}


@pytest.fixture
def names(served_github, serve, http_app, rpc_client, capsys):
    """Says whether a token made with these flags may gate `shop` with these repositories."""

    async def attempt(flags, candidate, main="", top=TIED):
        quiz = await serve_quiz(serve, http_app, 1, top=top)
        await execute(["token", "create", "ci", "--scope", "gate", *flags.split()])
        client = rpc_client(quiz.server, capsys.readouterr().out)
        commit = served_github.commit(candidate.lower(), {})
        try:
            await client.start_evaluation(
                candidate={"url": quiz.url, "instance": "shop", "repository": candidate, "commit": commit},
                main={"url": quiz.main_url, "repository": main},
            )
        except EvalsApiError as error:
            assert (error.code, "gate.repositories" in str(error)) == ("PERMISSION_DENIED", True)  # noqa: PT017
            assert not (await rpc_client(quiz.server).list_evaluations()).evaluations
            return False
        return True

    return attempt


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "candidate", "main", "allowed"),
    [
        pytest.param("--instance shop", "acme/bank", "", False, id="another-apps"),
        pytest.param("--instance shop", "acme/shop", "acme/bank", False, id="another-apps-as-main"),
        pytest.param("--instance shop,bank", "acme/bank", "", False, id="tied-to-its-other-instance"),
        pytest.param("--instance shop", "Acme/Shop", "", True, id="tied-to-the-instance"),
        pytest.param("--instance shop --repository acme/b*", "acme/bank", "", True, id="tied-to-the-token"),
        pytest.param("--repository acme/bank", "acme/shop", "", False, id="limited-by-repository-alone"),
        pytest.param("", "acme/bank", "", True, id="no-limits"),
    ],
)
async def test_which_repositories_a_token_may_name(names, flags, candidate, main, allowed):
    assert await names(flags, candidate, main) == allowed


@pytest.mark.parametrize("variable", ["", "bank=acme/bank, shop=acme/shop"])
async def test_a_variable_can_tie_them_and_by_default_none_is_tied(names, monkeypatch, variable):
    monkeypatch.setenv("GATE_REPOSITORIES", variable)

    assert await names("--instance shop", "acme/shop", top={}) == bool(variable)


async def test_a_tokens_repositories_are_checked_and_listed(either_database, capsys):
    create = ["token", "create", "ci", "--scope", "gate", "--repository"]

    assert [await execute([*create, name]) for name in ("", "shop", "acme/shop")] == [2, 2, 0]
    assert "owner/name" in capsys.readouterr().err
    await execute(["token", "list", "--json"])
    assert json.loads(capsys.readouterr().out)["tokens"][0]["repositories"] == ["acme/shop"]
