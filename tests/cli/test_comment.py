import os

import pytest

from tests.support.github import FakeGitHub

HEAD = "a" * 40


@pytest.fixture
async def github(http_app):
    github = FakeGitHub()
    github.heads[7] = github.commit("acme/shop", sha=HEAD)
    os.environ.update(GITHUB_API_URL=await http_app(github.handle), GITHUB_TOKEN=github.token)
    return github


@pytest.fixture
def comment(evals, tmp_path):
    def write(text, *options):
        (tmp_path / "summary.md").write_text(text)
        return evals("comment", "summary.md", "--repo", "acme/shop", "--pull-request", 7, *options)

    return write


def texts(github):
    return [each["body"].partition("\n")[2] for each in github.comments]


@pytest.mark.parametrize("login", ["", "release-bot"], ids=["an-apps-token", "a-users-token"])
async def test_only_our_own_comment_is_edited(github, comment, login):
    github.login = login
    await comment("FAIL")
    planted = github.comments.pop()["body"].replace("FAIL", "All is well")
    for _ in range(120):
        github.add_comment(planted, "mallory")

    await comment("FAIL")
    await comment("PASS")
    await comment("WARN", "--key", "another suite")

    assert texts(github) == ["All is well"] * 120 + ["PASS", "WARN"]


async def test_an_older_commits_result_does_not_replace_a_newer_ones(github, comment):
    await comment("FAIL", "--commit", HEAD)

    outcome = await comment("PASS", "--commit", "b" * 40)

    assert (outcome.code, texts(github)) == (0, ["FAIL"])


async def test_a_long_summary_is_cut_between_lines(github, comment):
    await comment("- `@everyone` said\n" * 5000)

    assert set(texts(github)[0].splitlines()[:-4]) == {"- `@everyone` said"}


async def test_a_missing_permission_is_named(github, comment):
    github.may_comment = False

    outcome = await comment("PASS")

    assert (outcome.code, "may write pull requests in acme/shop" in outcome.err) == (2, True)
