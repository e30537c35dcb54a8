"""The README's lines of Python, docs/python.md, the pytest file and the notebook all do what they say."""

import ast
import inspect
import re
import shutil
import subprocess
import sys

import pytest

from evals_server.library.arguments import Options
from tests.support.programs import REPOSITORY

BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)
PAGE = (REPOSITORY / "docs" / "python.md").read_text()


@pytest.fixture
def example(tmp_path, monkeypatch):
    folder = shutil.copytree(REPOSITORY / "examples" / "python", tmp_path / "example")
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    yield folder
    sys.modules.pop("bot", None)


def test_the_readmes_three_lines(example):
    from bot import new_answer, old_answer, short_answer

    blocks = BLOCK.findall((REPOSITORY / "README.md").read_text())
    code = next(body for language, _, body in blocks if language == "python")

    assert len([line for line in code.splitlines() if line]) == 3
    exec(code, {"new_app": new_answer, "old_app": old_answer})
    with pytest.raises(AssertionError, match="answer_match fell"):
        exec(code, {"new_app": short_answer, "old_app": old_answer})


async def test_the_page_prints_what_it_says(example, capsys):
    names, promised = {}, ""
    for language, title, body in BLOCK.findall(PAGE):
        if title:
            (example / title).write_text(body)
        elif language == "text":
            promised += body
        elif inspect.iscoroutine(
            ran := eval(compile(body, "python.md", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
        ):
            await ran

    assert capsys.readouterr().out == promised != ""


def test_the_page_lists_every_argument():
    table = PAGE.partition("## Arguments")[2].partition("## Results")[0]

    assert re.findall(r"^\| `(\w+)`", table, re.MULTILINE) == list(Options.__annotations__)


@pytest.mark.slow
def test_the_pytest_file_passes(example):
    done = subprocess.run([sys.executable, "-m", "pytest", "-q"], capture_output=True, text=True)

    assert (done.returncode, "2 passed" in done.stdout) == (0, True), done.stdout


@pytest.mark.slow
def test_the_notebook_runs_and_shows_the_report(example, monkeypatch):
    import nbclient
    import nbformat

    for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(example / name))

    notebook = nbclient.execute(nbformat.read("gate.ipynb", as_version=4))

    report, lost, means, compared = (cell.outputs[-1].data for cell in notebook.cells if "outputs" in cell)
    assert report["text/html"].startswith("<iframe")
    assert report["text/plain"].startswith("FAIL")
    assert "How long do I have to return an item?" in lost["text/html"]
    assert "0.375" in means["text/plain"]
    assert "short" in compared["text/plain"]
