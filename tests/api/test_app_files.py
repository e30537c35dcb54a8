"""Evals as code: a served gate reads the app's files from GitHub, at the candidate's commit."""

import asyncio
import json

import pytest
from aiohttp import web

from evals_api.v1.results_pb2 import VERDICT_ERROR, VERDICT_FAIL, VERDICT_PASS
from evals_server.config.app_files import GOLDEN_PATH, SETTINGS_PATH
from evals_server.core import limits
from evals_server.integrations import github as github_client
from tests.support.serving import serve_quiz

pytestmark = pytest.mark.slow

OWN_QUESTIONS = "".join(f"{json.dumps({'input': f'q{n}', 'expected': f'a{n}.'})}\n" for n in range(100, 104))


@pytest.fixture
async def quiz(served_github, serve, http_app):
    return await serve_quiz(serve, http_app, 4, thresholds={"contains": {"min": 0.6}}, rounds=1)


@pytest.fixture
def gate(quiz, served_github, rpc_client):
    """Commits the files, and gates that commit."""

    async def run(files, *, at_main=None, **changes):
        main = {"commit": served_github.commit("acme/shop", at_main)}
        sha = served_github.commit("acme/shop", files)
        served_github.commit("acme/shop", {SETTINGS_PATH: "a later commit: ["}, branch="main")
        candidate = {"url": quiz.url, "repository": "acme/shop", "commit": sha[:7]} | changes
        started = await rpc_client(quiz.server).start_evaluation(candidate=candidate, main=main, wait=True)
        return started.evaluation

    return run


@pytest.mark.parametrize(
    ("files", "asked"),
    [
        pytest.param({}, {0, 1, 2, 3}, id="no-files"),
        pytest.param(
            {GOLDEN_PATH: OWN_QUESTIONS}, {0, 1, 2, 3, 100, 101, 102, 103}, id="questions-are-added"
        ),
        pytest.param(
            {
                GOLDEN_PATH: "\ufeff" + OWN_QUESTIONS.replace("\n", "\r\n"),
                SETTINGS_PATH: "include_shared: false",
            },
            {0, 1, 2, 3, 100, 101, 102, 103},
            id="dropped-questions-are-asked-once-more-and-windows-may-save-the-files",
        ),
    ],
)
async def test_both_sides_get_the_questions_of_the_candidates_commit(quiz, gate, files, asked):
    result = await gate(files)

    assert (result.verdict, set(quiz.candidate.asked), set(quiz.main.asked)) == (VERDICT_PASS, asked, asked)


async def test_once_main_has_left_out_the_shared_questions_nobody_is_asked_them(quiz, gate):
    files = {GOLDEN_PATH: OWN_QUESTIONS, SETTINGS_PATH: "include_shared: false"}

    result = await gate(files, at_main=files)

    assert (result.verdict, set(quiz.candidate.asked | quiz.main.asked)) == (VERDICT_PASS, {*range(100, 104)})


@pytest.mark.parametrize(
    ("settings", "wrong", "shown"),
    [
        pytest.param("thresholds: {contains: {min: 0.9}}", {0}, "0.9", id="stricter-applies"),
        pytest.param("thresholds: {contains: {min: 0.1}}", {0, 1}, "0.6", id="looser-is-ignored"),
        pytest.param(
            "{scorers: [regex: {pattern: '^Dear'}], thresholds: {regex: {min: 1}}}",
            (),
            "regex",
            id="own-scorer",
        ),
    ],
)
async def test_an_app_can_only_raise_the_bar(quiz, gate, settings, wrong, shown):
    quiz.candidate.wrong = set(wrong)

    result = await gate({SETTINGS_PATH: settings})

    assert (result.verdict, shown in result.reasons[0].message) == (VERDICT_FAIL, True)


async def test_an_apps_own_threshold_does_not_stand_in_for_the_suites(gate):
    settings = "{include_shared: false, thresholds: {rows: {min: 0}}}"

    result = await gate({SETTINGS_PATH: settings, GOLDEN_PATH: '{"input": "q1"}'})

    assert (result.verdict, "of the suite's" in result.reasons[0].message) == (VERDICT_ERROR, True)


async def test_main_is_called_as_its_own_commit_says(quiz, gate):
    await gate({SETTINGS_PATH: "path: /v2/ask"}, at_main={SETTINGS_PATH: "path: /v1/ask"})

    assert (quiz.candidate.requests[0].path, quiz.main.requests[0].path) == ("/v2/ask", "/v1/ask")


async def test_a_broken_file_at_main_does_not_fail_its_fix(gate):
    result = await gate({SETTINGS_PATH: "path: /ask"}, at_main={SETTINGS_PATH: "pth: /ask"})

    assert (result.verdict, "cannot be read at main's commit" in result.notes[0]) == (VERDICT_PASS, True)


async def test_a_file_that_is_invalid_or_unreadable_fails_before_any_question(quiz, gate):
    for files, changes, cause in [
        ({SETTINGS_PATH: "\nthreshold: {}"}, {}, "evals.yml:2"),
        ({SETTINGS_PATH: "model: ${GITHUB_TOKEN}"}, {}, "cannot use ${...}"),
        ({SETTINGS_PATH: "path: //other.example/ask"}, {}, "no host"),
        ({SETTINGS_PATH: "scorers: [python: {function: 'math:sqrt'}]"}, {}, "python"),
        ({SETTINGS_PATH: "#" * (limits.APP_SETTINGS_BYTES + 1)}, {}, "16 KB"),
        ({GOLDEN_PATH: OWN_QUESTIONS + "{"}, {}, "golden.jsonl:5"),
        ({f"{GOLDEN_PATH}/part": ""}, {}, "is a folder"),
        ({}, {"commit": "0000000"}, "has no commit"),
        ({}, {"repository": "acme/hidden"}, "GITHUB_TOKEN"),
    ]:
        result = await gate(files, **changes)

        assert (result.verdict, cause in result.reasons[0].message) == (VERDICT_FAIL, True), result.reasons
    assert quiz.candidate.calls == quiz.main.calls == 0


async def test_a_github_that_hangs_is_never_a_pass(serve, http_app, rpc_client, monkeypatch):
    async def hang(request):
        await asyncio.sleep(60)
        return web.Response()

    monkeypatch.setattr(github_client, "READ_SECONDS", 0.05)
    monkeypatch.setenv("GITHUB_API_URL", await http_app(hang))
    quiz = await serve_quiz(serve, http_app)
    candidate = {"url": quiz.url, "repository": "acme/shop", "commit": "abc1234"}

    result = (await rpc_client(quiz.server).start_evaluation(candidate=candidate, wait=True)).evaluation

    assert (result.verdict, "did not give the files" in result.reasons[0].message) == (VERDICT_ERROR, True)
