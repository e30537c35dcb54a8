"""Loads a suite file and the environment into a `Config`, or refuses with all of their problems at once."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from evals_server.config import starters
from evals_server.config.blocks import SuiteReader, anchor_key_file
from evals_server.config.document import Document, as_written, from_environment, settle
from evals_server.config.service import (
    ENVIRONMENT,
    GateSettings,
    GitHubSettings,
    OnlineSettings,
    SeagitSettings,
    with_other_names,
)
from evals_server.config.suites import Config, Suite
from evals_server.core import limits
from evals_server.core.errors import InvalidInput
from evals_server.datasets.decoding import read_capped
from evals_server.datasets.files import ENDINGS
from evals_server.judges.settings import JudgeSettings, parse_judge

_JUDGE_KEY = "JUDGE_API_KEY"
_DATASET_ONLY = frozenset(ENDINGS) - {".json"}


def load_config(path: Path | None, environ: Mapping[str, str] = os.environ) -> Config:
    """With no path, the one suite is the smoke suite that TARGET_* describe. Raises InvalidInput."""
    if path and path.suffix.lower() in _DATASET_ONLY:
        raise InvalidInput(
            f"{path} is a dataset, not a suite file. Name it in a suite's `dataset`; `evals init` writes one."
        )
    loader = _Loader(path, environ)
    suites = loader.file_suites() if path else loader.smoke_suites()
    return loader.finish(suites)


def empty_config(environ: Mapping[str, str] = os.environ) -> Config:
    """No suites: only the service-wide settings of the environment."""
    return _Loader(None, environ).finish(())


class _Loader:
    def __init__(self, path: Path | None, environ: Mapping[str, str]) -> None:
        self._path, self._environ = path, with_other_names(environ)
        self._document = document = Document(str(path or ""))
        self._fill = from_environment(environ, document) if path else as_written
        if path:
            document.read(read_capped(path, limits.SUITE_FILE_BYTES), limits.SUITE_FILE_BYTES)
        # As in Compose files, a key that starts with x- is a place to define anchors.
        anchors = [key for key in document.tree or () if key.startswith("x-")]
        self._root = document.mapping((), document.tree, ("suites", *ENVIRONMENT, *anchors))
        self._judge: JudgeSettings | None = None
        folder = path.parent if path else Path()
        if judge := anchor_key_file(self._judge_block(), folder.absolute()):
            with document.at(("judge",), JudgeSettings):
                self._judge = parse_judge(judge)
        self._reader = SuiteReader(
            document, self._fill, folder, self._judge, judge_known=bool(self._judge or not judge)
        )

    def file_suites(self) -> tuple[Suite, ...]:
        document, entries = self._document, self._root.get("suites")
        if not isinstance(entries, list) or not entries:
            advice = "list at least one suite under `suites`, each starting with `- name:`."
            document.report(max(document.line_of(("suites",)), 1), advice)
            return ()
        suites, online = [], self._online()
        lines: dict[str, int] = {}
        for index, entry in enumerate(entries):
            if suite := self._reader.read(("suites", index), entry, None if index else online):
                suites.append(suite)
                if suite.name in lines:
                    cause = f"the suite on line {lines[suite.name]} has this name. Give each its own."
                    document.add(("suites", index, "name"), cause)
                lines[suite.name] = document.line_of(("suites", index))
        return tuple(suites)

    def smoke_suites(self) -> tuple[Suite, ...]:
        self._document.variables |= {("target", key): name for key, name in starters.VARIABLES.items()}
        written = starters.smoke_suite(self._environ, judged=self._judge is not None)
        suite = self._reader.read((), written, self._online())
        return (replace(suite, dataset=starters.smoke_dataset(suite.name)),) if suite else ()

    def finish(self, suites: tuple[Suite, ...]) -> Config:
        document = self._document
        gate = document.validate(("gate",), GateSettings, self._block("gate"))
        github = document.validate(("github",), GitHubSettings, self._block("github"))
        block = self._block("seagit")
        wanted = "seagit" in self._root or "url" in block
        seagit = document.validate(("seagit",), SeagitSettings, block) if wanted else None
        document.finish()
        assert gate is not None
        assert github is not None
        return Config(self._path, suites, self._judge, gate, github, seagit)

    def _written(self, name: str) -> dict[str, Any]:
        return self._document.mapping((name,), settle(self._root.get(name), self._fill, (name,)))

    def _variables(self, name: str) -> dict[str, str]:
        values = {key: self._environ.get(f"{name}_{key}".upper(), "").strip() for key in ENVIRONMENT[name]}
        return {key: value for key, value in values.items() if value}

    def _block(self, name: str) -> dict[str, Any]:
        """The file's keys, and the environment's for those that it lacks."""
        written = self._written(name)
        self._document.variables |= {
            (name, key): f"{name}_{key}".upper()
            for key in ENVIRONMENT[name]
            if key not in written and (name not in self._root or key in self._variables(name))
        }
        return self._variables(name) | written

    def _judge_block(self) -> dict[str, Any]:
        written, given = self._written("judge"), {"type": "openai-chat"} | self._variables("judge")
        # The environment's model and key belong to its own judge, not to another that the file names.
        if self._variables("judge") and any(
            written.get(key, given[key]) != given[key] for key in ("type", "url") if key in given
        ):
            return written
        block = self._block("judge")
        keyless = (
            block and block.get("type") != "bedrock" and not block.keys() & {"api_key_env", "api_key_file"}
        )
        return block | {"api_key_env": _JUDGE_KEY} if keyless and self._environ.get(_JUDGE_KEY) else block

    def _online(self) -> OnlineSettings | None:
        """For the first suite. The environment alone turns it on only through ONLINE_MODE."""
        block = self._block("online")
        if "online" not in self._root and "mode" not in block:
            return None
        return self._document.validate(("online",), OnlineSettings, block)
