"""Fetches an app's own files, from its checkout or from GitHub."""

import asyncio
import subprocess
from contextlib import suppress
from pathlib import Path

from evals_api.v1.results_pb2 import Deployment
from evals_server.config.app_files import GOLDEN_PATH, SETTINGS_PATH, AppFiles, parse_app_files, read_app_dir
from evals_server.config.suites import GitHubSettings
from evals_server.core import limits
from evals_server.core.errors import EvalsError, InvalidAppFile
from evals_server.core.names import is_sha
from evals_server.integrations.github import read_files

_LIMITS = {SETTINGS_PATH: limits.APP_SETTINGS_BYTES, GOLDEN_PATH: limits.APP_DATASET_BYTES}


async def candidate_files(github: GitHubSettings, app_dir: str, candidate: Deployment) -> AppFiles:
    if app_dir:
        return await asyncio.to_thread(read_app_dir, Path(app_dir))
    if not (candidate.repository and candidate.commit):
        return parse_app_files(None, None)
    try:
        files = await read_files(
            github.api_url, github.token, candidate.repository, candidate.commit, _LIMITS
        )
    except EvalsError as error:
        raise InvalidAppFile(f"The app's files in {candidate.repository} cannot be read: {error}") from None
    return await asyncio.to_thread(parse_app_files, files[SETTINGS_PATH], files[GOLDEN_PATH])


async def main_files(github: GitHubSettings, app_dir: str, repository: str, commit: str) -> AppFiles | None:
    """The settings at main's own commit, or None if they cannot be read."""
    with suppress(EvalsError, OSError, subprocess.SubprocessError):
        if app_dir and is_sha(commit):
            return parse_app_files(await asyncio.to_thread(_from_git, app_dir, commit), None)
        if repository and commit:
            wanted = {SETTINGS_PATH: _LIMITS[SETTINGS_PATH]}
            files = await read_files(github.api_url, github.token, repository, commit, wanted)
            return parse_app_files(files[SETTINGS_PATH], None)
    return None


def _from_git(folder: str, commit: str) -> bytes | None:
    def git(*arguments: str) -> bytes:
        return subprocess.run(
            ["git", "-C", folder, *arguments], capture_output=True, check=True, timeout=10
        ).stdout

    if not git("ls-tree", commit, "--", SETTINGS_PATH):
        return None
    return git("cat-file", "blob", f"{commit}:./{SETTINGS_PATH}")
