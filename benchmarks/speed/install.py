"""Installs each peer into its own environment, outside the repository. Delete the folder to start again."""

import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "evals-benchmarks"
REPOSITORY = Path(__file__).parents[2]


def commit_of(revision: str) -> str:
    command = ["git", "rev-parse", "--short", f"{revision}^{{commit}}"]
    return subprocess.check_output(command, cwd=REPOSITORY, text=True).strip()


def own_source(commit: str, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    archive = subprocess.check_output(["git", "archive", commit], cwd=REPOSITORY)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)


def python_package(name: str, pinned: str, folder: Path) -> None:
    uv = [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, folder], check=True)
    # The same aiohttp as ours, and compiled ahead, so that neither difference is timed.
    packages = [f"{name}=={pinned}", f"aiohttp=={version('aiohttp')}"]
    subprocess.run([*uv, "pip", "install", "--compile-bytecode", "--python", folder, *packages], check=True)


def node_package(name: str, pinned: str, folder: Path) -> None:
    # Install scripts only download browsers and model runtimes that the benchmark does not use.
    flags = ["--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"]
    subprocess.run(
        ["npm", "install", "--prefix", folder, *flags, f"{name}@{pinned}"], check=True, stdout=sys.stderr
    )
