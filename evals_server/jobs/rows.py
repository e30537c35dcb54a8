"""Gathers the rows of a job: the suite's, the reviewed ones, and those in the app's own files."""

import asyncio
import subprocess
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from evals_api.v1.results_pb2 import Deployment, Run
from evals_server.config.app_files import (
    GOLDEN_PATH,
    SETTINGS_PATH,
    AppFiles,
    AppSettings,
    parse_app_files,
    read_app_dir,
)
from evals_server.config.sides import resolve_side
from evals_server.config.suite_rows import combine_rows, load_reviewed, load_rows
from evals_server.config.suites import GitHubSettings, Suite
from evals_server.core import limits
from evals_server.core.errors import EvalsError, InvalidAppFile, Unavailable
from evals_server.core.names import is_sha
from evals_server.core.rows import Row
from evals_server.jobs.context import Services
from evals_server.verdict.decision import RowChanges

_LIMITS = {SETTINGS_PATH: limits.APP_SETTINGS_BYTES, GOLDEN_PATH: limits.APP_DATASET_BYTES}
_DEFAULT_BRANCHES = ("origin/HEAD", "origin/main", "origin/master", "main", "master")


@dataclass(frozen=True, slots=True)
class JobRows:
    rows: list[Row]
    apps: Sequence[AppSettings | None] = (None, None)
    """The app's own settings at the candidate's commit, and at main's."""
    changes: RowChanges = field(default_factory=RowChanges)
    notes: list[str] = field(default_factory=list)
    mains_files: AppFiles | None = None
    """The app's files at main's commit or, failing that, on the default branch."""

    def only(self, positions: Sequence[int]) -> "JobRows":
        added, dropped = (
            frozenset(new for new, old in enumerate(positions) if old in among)
            for among in (self.changes.added, self.changes.dropped)
        )
        return replace(self, rows=[self.rows[at] for at in positions], changes=RowChanges(added, dropped))


async def rows_of_run(svc: Services, suite: Suite, instance: str, *, with_reviewed: bool) -> JobRows:
    """Return the suite's rows. A run on chosen rows adds the reviewed ones, as a gate may have lost one."""
    rows = await load_rows(suite, svc.folder)
    return JobRows(
        combine_rows(rows, await load_reviewed(suite, svc.folder, instance)) if with_reviewed else rows
    )


async def rows_of_gate(svc: Services, suite: Suite, app_dir: str, runs: Sequence[Run]) -> JobRows:
    """Return the candidate's rows, and after them those of main's that the change drops."""
    candidate, main = runs[0].deployment, runs[1].deployment if runs[1:] else None
    ours, theirs, before, notes, misfit = AppFiles(None, []), None, None, [], False
    if app_dir or candidate.repository:
        ours, theirs = await asyncio.gather(
            candidate_files(svc.config.github, app_dir, candidate),
            _mains_files(svc.config.github, app_dir, candidate.repository, main or Deployment()),
        )
        before = theirs
        if theirs is None and main is not None and (app_dir or candidate.commit):
            before = await _default_branchs_files(svc.config.github, app_dir, candidate.repository)
        if not (app_dir or candidate.commit):
            notes.append(
                f"The app's files in {candidate.repository} were not read: the candidate has no commit."
            )
        # A fault in main's own file must not fail the change that mends it.
        misfit = theirs is not None and not _fits(suite, theirs.settings)
        changes_call = ours.settings and (ours.settings.type or ours.settings.model or ours.settings.path)
        if main is not None and (misfit or (changes_call and theirs is None)):
            notes.append(
                "Main was called as the suite says, since evals.yml cannot be read at main's commit."
            )
    apps = (ours.settings, theirs.settings if theirs and not misfit else None)

    if before and (changed := _changed_thresholds(ours.settings, before.settings)):
        notes.append(f"This change alters the app's own thresholds on {', '.join(changed)}.")

    we_share = ours.settings is None or ours.settings.include_shared
    they_share = not (theirs and theirs.settings) or theirs.settings.include_shared
    they_share &= we_share or (main is not None and not suite.apps_may_skip_shared)
    has_shared = we_share or (they_share and (suite.dataset.path or suite.dataset.rows))
    shared = await load_rows(suite, svc.folder) if has_shared else []
    reviewed = await load_reviewed(suite, svc.folder, candidate.instance)

    def asked(files: AppFiles | None, shares: bool) -> list[Row]:
        own = files.rows if files else []
        return (
            [*shared, *own, *reviewed] if shares else [*own, *(r for r in reviewed if "instance" in r.tags)]
        )

    if not (candidates := asked(ours, we_share)):
        raise InvalidAppFile(
            "The app's evals.yml says `include_shared: false`, but it has no questions of its own. "
            "Add some to golden.jsonl."
        )
    if not (app_dir or candidate.repository):
        return JobRows(await asyncio.to_thread(combine_rows, candidates))
    mains_call = resolve_side(suite, "main", app=apps[1], trusted=lambda _: False).settings
    rows, changes = await asyncio.to_thread(
        _join, candidates, asked(before, they_share), mains_call.check_row
    )
    if theirs is None:
        # The default branch may already have this change, so it cannot vouch for any of the app's rows.
        own = (at for at, row in enumerate(candidates) if row.source == "app")
        changes = replace(changes, added=changes.added.union(own))
    if changes.dropped:
        notes.append(
            f"This change drops or edits {len(changes.dropped):,} of main's questions. They were asked once "
            "more, to compare the candidate with main on them."
        )
    if before is None and main is not None and (ours.settings or ours.rows):
        notes.append(
            "The app's files cannot be read at main's commit or on the default branch, so questions and "
            "thresholds that this change drops were not checked. Give main's commit, and fetch it."
        )
    return JobRows(rows, apps, changes, notes, before)


def _changed_thresholds(ours: AppSettings | None, theirs: AppSettings | None) -> list[str]:
    """Name the thresholds that a change edits or removes. A new one on `assert` replaces its default."""
    new, old = (settings.thresholds if settings else {} for settings in (ours, theirs))
    return [name for name in dict.fromkeys([*old, "assert"]) if new.get(name) != old.get(name)]


def _join(
    candidates: list[Row], mains: list[Row], check_row: Callable[[Row], None]
) -> tuple[list[Row], RowChanges]:
    """Add main's rows that the candidate lacks. A row that was edited is one added and one dropped."""
    ours, theirs = ({(row.source, row.id): row for row in rows} for rows in (candidates, mains))
    added = frozenset(at for at, row in enumerate(candidates) if theirs.get((row.source, row.id)) != row)
    dropped = []
    for key, row in theirs.items():
        # A row that main itself cannot be asked has never been part of its gates.
        with suppress(ValueError):
            if ours.get(key) != row:
                check_row(row)
                dropped.append(row)
    rows = combine_rows(candidates, dropped)
    return rows, RowChanges(added, frozenset(range(len(candidates), len(rows))))


def _fits(suite: Suite, app: AppSettings | None) -> bool:
    try:
        resolve_side(suite, "main", app=app, trusted=lambda _: False)
    except InvalidAppFile:
        return False
    return True


async def candidate_files(github: GitHubSettings, app_dir: str, candidate: Deployment) -> AppFiles:
    if app_dir:
        return await asyncio.to_thread(read_app_dir, Path(app_dir))
    if not candidate.commit:
        return AppFiles(None, [])
    try:
        files = await _from_github(github, candidate.repository, candidate.commit)
    except Unavailable:
        raise
    except EvalsError as error:
        raise InvalidAppFile(f"The app's files in {candidate.repository} cannot be read: {error}") from None
    return await asyncio.to_thread(parse_app_files, *files)


async def _mains_files(
    github: GitHubSettings, app_dir: str, repository: str, main: Deployment
) -> AppFiles | None:
    """Return the files at main's own commit, or None if they are unknown. GitHub being down is an error."""
    return await _files_at(
        github, app_dir if is_sha(main.commit) else "", main.repository or repository, main.commit
    )


async def _default_branchs_files(github: GitHubSettings, app_dir: str, repository: str) -> AppFiles | None:
    for branch in _DEFAULT_BRANCHES if app_dir else ():
        if files := await _files_at(github, app_dir, "", branch):
            return files
    return None if app_dir else await _files_at(github, "", repository, "HEAD")


async def _files_at(github: GitHubSettings, app_dir: str, repository: str, commit: str) -> AppFiles | None:
    try:
        if app_dir:
            files = [await asyncio.to_thread(_from_git, app_dir, commit, path) for path in _LIMITS]
        elif repository and commit:
            files = await _from_github(github, repository, commit)
        else:
            return None
        return await asyncio.to_thread(parse_app_files, *files)
    except Unavailable:
        raise
    except (EvalsError, OSError, subprocess.SubprocessError):
        return None


async def _from_github(github: GitHubSettings, repository: str, commit: str) -> list[bytes | None]:
    from evals_server.integrations.github import read_files

    try:
        files = await read_files(github.api_url, github.credentials, repository, commit, _LIMITS)
    except Unavailable as error:
        raise Unavailable(f"The app's files in {repository} cannot be read just now: {error}") from None
    return [files[path] for path in _LIMITS]


def _from_git(folder: str, commit: str, path: str) -> bytes | None:
    def git(*arguments: str) -> bytes:
        return subprocess.run(
            ["git", "-C", folder, *arguments], capture_output=True, check=True, timeout=10
        ).stdout

    return git("cat-file", "blob", f"{commit}:./{path}") if git("ls-tree", commit, "--", path) else None
