"""Runs the `sh` blocks of every page, in order, against the demo's apps and a real server.

A page starts in a folder of its own, with the suite that `evals init` writes, unless it writes a suite
itself, and with each block that has a `title` saved under that name. Every command must exit with 0, or
with the code that its comment gives, as in "# exits with 1". A block that cannot run here says why in its
first line, as in "# Needs a cluster."
"""

import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from textwrap import dedent

import pytest

from tests.support.network import free_port
from tests.support.processes import running
from tests.support.programs import REPOSITORY, program

BLOCK = re.compile(r'^ *```(\w+)(?: title="(.+?)")?\n(.*?)^ *```$', re.MULTILINE | re.DOTALL)
# The benchmarks and the contributors' chores on these two pages take minutes, and have tests of their own.
NOT_FOR_USERS = {"measurements.md", "architecture.md"}
PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]
ENVIRONMENT = {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    "EVALS_API_TOKEN": "the-root-token-of-the-examples",
}


def script_of(page):
    blocks = [dedent(body) for language, _, body in BLOCK.findall(page) if language == "sh"]
    script = "".join(block for block in blocks if not block.startswith("# Needs "))
    return re.sub(r"# exits with (\d+)$", r"&& exit 1 || [ $? = \1 ]", script, flags=re.MULTILINE)


def with_ports(text, ports):
    return re.sub(rf"(?<=:)({'|'.join(ports)})\b", lambda found: str(ports[found[0]]), text)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """Yields the server's folder, and the real port for each one that the pages name."""
    folder = tmp_path_factory.mktemp("served")
    env = os.environ | ENVIRONMENT
    apps_log, server_log = folder / "apps.log", folder / "server.log"

    def addresses():
        return list(dict.fromkeys(re.findall(r"127\.0\.0\.1:(\d+)", apps_log.read_text())))

    apps = ["evals", "demo", "--apps", "--port", "0"]
    with running(apps, log=apps_log, ready=lambda: len(addresses()) == 2, env=env):
        main, candidate = addresses()
        ports = {"8101": main, "8102": candidate, "8001": candidate}
        ports |= {"8080": free_port(), "50051": free_port()}
        subprocess.run(["evals", "init"], cwd=folder, env=env, check=True, capture_output=True)
        suites = folder / "suites.yaml"
        suites.write_text(with_ports(suites.read_text(), ports))
        serve = f"evals serve suites.yaml --grpc-port {ports['50051']} --http-port {ports['8080']}".split()
        with running(serve, log=server_log, ready=lambda: "Serving" in server_log.read_text(), env=env):
            yield folder, ports


def follow(path, served, scratch):
    scratch.mkdir()
    folder, ports = served
    page = with_ports(path.read_text(), ports)
    script = script_of(page)
    if "grpcurl " in script:
        script = script.replace("grpcurl ", f"{program('grpcurl')} ")
    if "evals init\n" in script:
        # Without an address, the suite names the demo's usual port.
        script = script.replace("evals init\n", f"evals init; cp {folder}/suites.yaml .\n")
    elif not re.search("evals (init|import)", script):
        for name in ("suites.yaml", "questions.jsonl"):
            shutil.copy(folder / name, scratch)
    for _, title, body in BLOCK.findall(page):
        if title:
            (scratch / title).write_text(body)
    # Tokens are made in the server's own database.
    home = (folder if "evals token" in script else scratch) / ".evals"

    return subprocess.run(
        ["bash", "-exc", script],
        cwd=scratch,
        env=os.environ | ENVIRONMENT | {"EVALS_HOME": str(home)},
        capture_output=True,
        text=True,
        timeout=120,
    )


@pytest.mark.slow
def test_every_pages_commands_run(served, tmp_path):
    paths = [path for path in PAGES if path.name not in NOT_FOR_USERS and script_of(path.read_text())]

    # Much of the time is spent waiting for the apps, so several pages go at once.
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda path: follow(path, served, tmp_path / path.stem), paths))

    failed = [
        f"{path.name}\n{done.stdout}{done.stderr}"
        for path, done in zip(paths, results, strict=True)
        if done.returncode
    ]
    assert len(paths) > 10
    assert not failed, "\n".join(failed)


def test_no_command_hides_in_a_block_that_is_not_run():
    """The tutorial's `console` blocks have a test of their own."""
    hidden = {
        path.name
        for path in PAGES
        for language, _, _ in BLOCK.findall(path.read_text())
        if language in {"bash", "shell", "console"}
    }

    assert hidden - NOT_FOR_USERS == {"tutorial.md"}
