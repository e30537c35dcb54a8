"""What a command does when it is given more than it can use, or its reader leaves."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

SUITE = {
    "target": {"type": "recorded"},
    "dataset": {"rows": [{"input": "q", "output": "a", "expected": "b"}]},
}
SUITE |= {"scorers": ["contains"], "thresholds": {"contains": {"min": 1}}}
TWO = json.dumps({"suites": [SUITE | {"name": name} for name in ("first", "second")]})


async def test_a_run_says_which_of_several_suites_it_uses(evals):
    Path("suites.yaml").write_text(TWO)

    assert (
        "Using the suite first. Choose another with --suite: second."
        in (await evals("run", "suites.yaml")).err
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("run", "--suite", "first", "--suite", "second"), "--suite is given twice"),
        (("gate", "--html", "a.html", "--html", "b.html"), "--html is given twice"),
        (("noise", "--url", ""), "the address is empty"),
    ],
)
async def test_an_option_that_would_be_ignored_is_refused(evals, arguments, message):
    Path("suites.yaml").write_text(TWO)

    outcome = await evals(*arguments, "suites.yaml")

    assert (outcome.code, message in outcome.err) == (2, True)


@pytest.mark.slow
def test_reports_and_the_verdict_outlast_a_closed_pipe(tmp_path):
    (tmp_path / "suites.yaml").write_text(TWO)
    command = [sys.executable, "-m", "evals_server.cli", "run", "suites.yaml", "--html", "r.html"]

    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        process.stdout.close()

    assert process.returncode == 1
    assert "<h1>Fail" in (tmp_path / "r.html").read_text()
