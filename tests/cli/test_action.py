"""The GitHub Action: linted by actionlint, and its scripts run against loopback apps."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support.actions import ACTION, Runner
from tests.support.gates import QuizApp, quiz_suite
from tests.support.github import FakeGitHub
from tests.support.programs import REPOSITORY, program

HEAD, MERGE, LIVE = "a" * 40, "b" * 40, "c" * 40
PULL_REQUEST = {"event.pull_request.head.sha": HEAD, "sha": MERGE}
slow = pytest.mark.slow


@pytest.fixture
def main():
    return QuizApp()


@pytest.fixture
def runner(tmp_path, threaded_http_app, main, monkeypatch):
    monkeypatch.delenv("EVALS_HOME")
    (tmp_path / "suites.yaml").write_text(quiz_suite(threaded_http_app(main.handler), rounds=1))
    return Runner(tmp_path)


@pytest.fixture
def job(runner, threaded_http_app):
    """Runs the action with the `evals` under test, against a candidate that gets `wrong` wrong."""

    def run(wrong=(), github=PULL_REQUEST, env=None, **inputs):
        given = {"install": "none", "candidate": threaded_http_app(QuizApp(wrong).handler)}
        given |= {name.replace("_", "-"): value for name, value in inputs.items()}
        path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
        return runner.run(given, github, path | (env or {}))

    return run


def test_no_expression_is_pasted_into_a_script():
    assert not [step for step in ACTION["runs"]["steps"] if "${{" in step.get("run", "")]


@slow
def test_actionlint_accepts_the_action_and_the_example(tmp_path):
    workflows = tmp_path / ".github" / "workflows"
    workflows.mkdir(parents=True)
    (tmp_path / ".git").mkdir()
    shutil.copy(REPOSITORY / "action.yml", tmp_path)
    example = (REPOSITORY / "examples" / "github-actions" / "gate.yml").read_text()
    (workflows / "example.yml").write_text(example.replace("uses: OWNER/evals@main", "uses: ./"))
    # actionlint reads only an action's metadata, so its steps are also given to it as a workflow.
    steps = {
        "on": {"workflow_call": {"inputs": {name: {"type": "string"} for name in ACTION["inputs"]}}},
        "jobs": {"action": {"runs-on": "ubuntu-latest", "steps": ACTION["runs"]["steps"]}},
    }
    (workflows / "steps.yml").write_text(yaml.safe_dump(steps))

    done = subprocess.run([program("actionlint"), "-verbose"], cwd=tmp_path, capture_output=True, text=True)

    assert (done.returncode, done.stdout) == (0, "")
    assert "0 errors in 2 files" in done.stderr


@slow
def test_a_regression_fails_and_the_next_job_reuses_main(job, runner, main):
    first = job(wrong=range(6), main_commit=LIVE)
    shutil.rmtree(runner.workspace / ".evals")
    second = job(main_commit=LIVE, github={"sha": "d" * 40})

    assert (first.code, first.outputs["verdict"]) == (1, "fail"), first.log
    assert first.summary.startswith("## ❌ FAIL")
    assert "at aaaaaaa" in first.summary
    assert (second.code, second.outputs["verdict"]) == (0, "pass"), second.log
    assert "at ddddddd" in second.summary
    assert "answers reused" in second.summary
    assert main.calls == 10
    assert (runner.workspace / ".evals" / ".gitignore").read_text() == "*\n"


@slow
@pytest.mark.parametrize("names_main", [True, False])
def test_rows_deleted_in_a_shallow_checkout_are_still_compared(job, runner, tmp_path_factory, names_main):
    def git(folder, *arguments):
        command = ["git", "-C", folder, "-c", "user.name=Ana", "-c", "user.email=ana@example.com", *arguments]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()

    origin, checkout = tmp_path_factory.mktemp("origin"), runner.workspace
    (file := origin / ".seagit/evals/golden.jsonl").parent.mkdir(parents=True)
    file.write_text(json.dumps({"input": "q77", "expected": "a77."}))
    for step in ("init -b trunk", "add .", "commit -m Add", "switch -c change", "rm -r .", "commit -m Drop"):
        git(origin, *step.split())
    git(origin, "switch", "trunk")
    for step in ("init", f"remote add origin {origin}", "fetch --depth=1 origin change", "checkout change"):
        git(checkout, *step.split())

    result = job(wrong=[77], main_commit=git(origin, "rev-parse", "trunk") if names_main else "")

    assert (result.code, "drops or edits 1" in result.summary) == (1, True), result.log


@slow
@pytest.mark.parametrize(
    ("inputs", "code", "words"),
    [
        ({"fail_fast": "true"}, 0, "PASS"),
        ({"fail_fast": "yes"}, 2, "must be true or false"),
        ({"max_calls": "3"}, 2, "cap of 3 calls is too low"),
        ({"max_cost": "1.5"}, 2, "needs prices"),
    ],
)
def test_caps_and_failing_fast(job, inputs, code, words):
    result = job(**inputs)

    assert (result.code, words in result.log) == (code, True), result.log


@slow
def test_fail_on_warn_and_another_main(job, threaded_http_app):
    result = job(main=threaded_http_app(QuizApp(broken=[1, 2]).handler), fail_on="warn", wait="5")

    assert (result.code, result.outputs["verdict"]) == (1, "warn"), result.log


@slow
def test_production_questions_stay_out_of_the_cache_the_log_and_the_summary(job, runner):
    reviewed = runner.workspace / "home" / "datasets" / "quiz" / "reviewed.jsonl"
    reviewed.parent.mkdir(parents=True)
    reviewed.write_text(json.dumps({"id": "tr-1", "input": "q5551234", "expected": "a5551234."}))

    result = job(wrong=[5551234], env={"EVALS_HOME": "home"})

    (saved,) = runner.cache.values()
    assert "tr-1" in result.summary
    assert b"5551234" not in saved + result.log.encode() + result.summary.encode()
    assert b"5551234" in (runner.workspace / "home" / "evals.db").read_bytes()


@slow
def test_a_database_of_the_users_own_is_neither_cached_nor_scrubbed(job, runner):
    result = job(env={"EVALS_DATABASE_URL": f"sqlite:///{runner.workspace}/own.db"})

    assert (result.code, runner.cache) == (0, {}), result.log
    assert "Removed" not in result.log


@slow
@pytest.mark.parametrize(
    "inputs",
    [
        pytest.param(
            dict.fromkeys(["suites", "suite", "commit"], '"; touch made; `touch made` $(touch made)')
        ),
        pytest.param({"suites": "--help"}),
        pytest.param({"candidate": "--version", "suite": "x\nverdict=pass\n::error::x"}),
        pytest.param({"install": "../made"}),
    ],
    ids=["shell", "option", "new-lines", "path"],
)
def test_an_input_is_only_ever_a_value(job, runner, inputs):
    result = job(**inputs)

    assert result.code == 2
    assert result.outputs["verdict"] == ("" if "install" in inputs else "error")
    assert ("the gate did not run" in result.summary) == ("install" not in inputs)
    assert not (runner.workspace / "made").exists()


@slow
def test_each_gate_keeps_a_comment_if_it_is_asked_and_allowed_to(job, threaded_http_app):
    github = FakeGitHub()
    github.heads[7] = github.commit("acme/shop", sha=HEAD)
    context = PULL_REQUEST | {"event.pull_request.number": "7", "token": github.token}
    env = {"GITHUB_API_URL": threaded_http_app(github.handle), "GITHUB_REPOSITORY": "acme/shop"}

    job(github=context, env=env)
    assert github.requests == []
    failed = job(wrong=range(6), github=context, env=env, comment="true")
    job(github=context, env=env, comment="true", suite="absent")
    github.may_comment = False
    from_a_fork = job(github=context, env=env, comment="true", suite="quiz")

    assert (failed.code, "#issuecomment-0" in failed.log) == (1, True)
    assert [comment["body"].splitlines()[1][:11] for comment in github.comments] == [
        "## ❌ FAIL: ",
        "## ❗ ERROR:",
    ]
    assert "::warning::The comment was not written" in from_a_fork.log


@slow
def test_each_job_of_a_matrix_keeps_its_own_comment(job, runner, threaded_http_app):
    github = FakeGitHub()
    github.heads[7] = github.commit("acme/shop", sha=HEAD)
    context = PULL_REQUEST | {"event.pull_request.number": "7", "token": github.token}
    env = {"GITHUB_API_URL": threaded_http_app(github.handle), "GITHUB_REPOSITORY": "acme/shop"}

    for index in (0, 1):
        runner.job_index = index
        job(github=context, env=env, comment="true")

    assert len(github.comments) == 2


@slow
@pytest.mark.skipif(not os.environ.get("CI"), reason="It downloads every dependency, so it runs only in CI.")
def test_it_installs_itself(runner, threaded_http_app):
    candidate = threaded_http_app(QuizApp().handler)

    result = runner.run({"candidate": candidate}, PULL_REQUEST, {"PATH": os.defpath})

    assert (result.code, result.outputs["verdict"]) == (0, "pass"), result.log


@slow
def test_a_public_repository_has_no_cache(job, runner):
    result = job(github=PULL_REQUEST | {"event.repository.private": "false"})

    assert (result.code, runner.cache) == (0, {}), result.log
