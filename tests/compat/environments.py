"""Python environments outside the project, each installed on first use and then kept."""

import subprocess
import sys
from pathlib import Path

from filelock import FileLock

from benchmarks.speed import install
from evals_server.core.text import fingerprint

UV = Path(sys.executable).with_name("uv")


def python_with(*arguments: str) -> Path:
    """Return the interpreter of an environment made with these arguments of `uv pip install`."""
    folder = install.CACHE / f"compat-{fingerprint(arguments)[:12]}"
    python, done = folder / "bin" / "python", folder / ".done"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not done.exists():
            subprocess.run([UV, "venv", "--quiet", "--clear", "--python", sys.executable, folder], check=True)
            subprocess.run([UV, "pip", "install", "--quiet", "--python", python, *arguments], check=True)
            done.touch()
    return python
