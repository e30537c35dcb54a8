"""Installs the real promptfoo outside the project, and runs it with no network but loopback."""

import fcntl
import json
import os
import subprocess
from pathlib import Path

from benchmarks.speed import install
from benchmarks.speed.contenders import CONTENDERS
from benchmarks.speed.isolation import ENTER
from tests.support.programs import program, unavailable

_PEER = CONTENDERS["promptfoo"]
HOME = install.CACHE / f"compat-promptfoo-{_PEER.pinned}"


def installed() -> Path:
    """Return the promptfoo command, which is installed on the first call."""
    program("npm")
    HOME.mkdir(parents=True, exist_ok=True)
    with (HOME / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (HOME / ".done").exists():
            install.node_package("promptfoo", _PEER.pinned, HOME)
            (HOME / ".done").touch()
    return HOME / "node_modules" / ".bin" / "promptfoo"


def isolated(command: list, folder: Path) -> subprocess.CompletedProcess:
    """Run a command in `folder`, in a new network namespace, with promptfoo's telemetry off.

    A server that promptfoo is to call must be started by that command, since loopback is the namespace's own.
    """
    program("unshare")
    if subprocess.run([*ENTER, "true"], capture_output=True).returncode:
        unavailable("promptfoo runs only in a network namespace, which needs `ip` and user namespaces.")
    own = {
        "PATH": os.environ["PATH"],
        "HOME": str(folder),
        "PROMPTFOO_CONFIG_DIR": str(folder / ".promptfoo"),
    }
    return subprocess.run(
        [*ENTER, *command], cwd=folder, env=own | _PEER.env, capture_output=True, text=True, timeout=600
    )


def evaluate(config: Path) -> list[dict]:
    """Run `promptfoo eval` on a config file, and return its results in the order of the tests."""
    output = config.with_name("promptfoo-results.json")
    flags = ["--no-cache", "--no-table", "--no-progress-bar", "--no-share"]
    ran = isolated([installed(), "eval", "--config", config, "--output", output, *flags], config.parent)
    # It exits with 100 when a test fails.
    assert ran.returncode in (0, 100), ran.stdout + ran.stderr
    results = json.loads(output.read_bytes())["results"]["results"]
    return sorted(results, key=lambda result: (result["testIdx"], result["promptIdx"]))
