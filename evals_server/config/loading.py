"""Loads a suite file and the environment into a `Config`, or refuses with all of their problems at once."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from evals_server.config import starters
from evals_server.config.blocks import judge_gap, locate_key_file, read_calls, read_scorers, read_thresholds
from evals_server.config.document import Document, Fill, Place, as_written, from_environment, resolve
from evals_server.config.service import (
    ENVIRONMENT,
    GateSettings,
    GitHubSettings,
    OnlineSettings,
    SeagitSettings,
    with_recif_variables,
)
from evals_server.config.suites import Config, Dataset, DatasetOptions, Suite, SuiteOptions
from evals_server.core import limits
from evals_server.core.errors import InvalidInput
from evals_server.datasets.decoding import locate, read_capped
from evals_server.datasets.fields import check_columns
from evals_server.datasets.files import ENDINGS, build_rows, ending_of
from evals_server.judges.settings import JudgeSettings, parse_judge
from evals_server.scorers.base import Scorer
from evals_server.scorers.catalog import (
    PROFILE_MINIMUM,
    Profile,
    parse_scorer,
    profile_limits,
    profile_scorers,
)
from evals_server.scorers.panel import ASSERT, metrics_of
from evals_server.targets.settings import TargetSettings
from evals_server.verdict.thresholds import Threshold

_BLOCKS = ("target", "candidate", "main", "variants", "dataset", "scorers", "assert", "thresholds", "online")
_JUDGE_KEY = "JUDGE_API_KEY"
_DATASET_ONLY = frozenset(ENDINGS) - {".json", ".yaml", ".yml"}


def load_config(path: Path | None, environ: Mapping[str, str] = os.environ) -> Config:
    """Load a suite file, or with no path the smoke suite that TARGET_* describe. Raises InvalidInput."""
    if path and path.suffix.lower() in _DATASET_ONLY:
        raise InvalidInput(
            f"{path} is a dataset, not a suite file. Name it in a suite's `dataset`; `evals init` writes one."
        )
    loader = _Loader(path, environ)
    suites = loader.file_suites() if path else loader.smoke_suites()
    return loader.finish(suites)


def empty_config(environ: Mapping[str, str] = os.environ) -> Config:
    """Load only the service-wide settings of the environment, with no suites."""
    return _Loader(None, environ).finish(())


class _Loader:
    """Reads the top level of a suite file, and takes what it lacks from the environment."""

    def __init__(self, path: Path | None, environ: Mapping[str, str]) -> None:
        self._path, self._environ = path, with_recif_variables(environ)
        self._document = document = Document(str(path or ""))
        self._fill = from_environment(environ, document) if path else as_written
        if path:
            document.read(read_capped(path, limits.SUITE_FILE_BYTES), limits.SUITE_FILE_BYTES)
        # As in Compose files, a key that starts with x- is a place to define anchors.
        anchors = [key for key in document.tree or () if key.startswith("x-")]
        self._root = document.mapping((), document.tree, ("suites", *ENVIRONMENT, *anchors))
        self._judge: JudgeSettings | None = None
        folder = path.parent if path else Path()
        if judge := locate_key_file(self._judge_block(), folder.absolute()):
            with document.at(("judge",), JudgeSettings):
                self._judge = parse_judge(judge)
        self._reader = _SuiteReader(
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
        return self._document.mapping((name,), resolve(self._root.get(name), self._fill, (name,)))

    def _variables(self, name: str) -> dict[str, str]:
        values = {key: self._environ.get(f"{name}_{key}".upper(), "").strip() for key in ENVIRONMENT[name]}
        return {key: value for key, value in values.items() if value}

    def _block(self, name: str) -> dict[str, Any]:
        """Return a top-level block, with the environment's values for the keys that it lacks."""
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
            block
            and block.get("type") != "bedrock"
            and not block.keys() & {"api_key_env", "api_key_file", "auth"}
        )
        return block | {"api_key_env": _JUDGE_KEY} if keyless and self._environ.get(_JUDGE_KEY) else block

    def _online(self) -> OnlineSettings | None:
        """Read the first suite's online scoring. Without a block, only ONLINE_MODE turns it on."""
        block = self._block("online")
        if "online" not in self._root and "mode" not in block:
            return None
        return self._document.validate(("online",), OnlineSettings, block)


class _SuiteReader:
    """Reads one entry of `suites`."""

    def __init__(
        self, document: Document, fill: Fill, folder: Path, judge: JudgeSettings | None, *, judge_known: bool
    ) -> None:
        """`judge_known` is false when the judge's own block is at fault, and scorers are then not blamed."""
        self._document, self._fill, self._folder = document, fill, folder
        self._judge, self._judge_known = judge, judge_known

    def read(self, place: Place, written: object, online: OnlineSettings | None) -> Suite | None:
        document = self._document
        block = document.mapping(place, written, (*SuiteOptions.model_fields, *_BLOCKS))
        if not isinstance(written, Mapping):
            document.add(place, "a suite needs a `name` and a `target`.")
            return None
        plain = resolve({key: block[key] for key in block if key not in _BLOCKS}, self._fill, place)
        options = document.validate(place, SuiteOptions, plain)
        profile = next((known for known in PROFILE_MINIMUM if known == plain.get("profile")), None)
        called = read_calls(document, place, block, self._fill, self._folder.absolute())
        dataset = self._dataset((*place, "dataset"), block.get("dataset"), called[0] if called else None)
        scorers = self._scorers(place, self._resolved(place, block, "scorers", []), profile)
        if "assert" in block:
            asserted = self._assertions((*place, "assert"), self._resolved(place, block, "assert", []))
            scorers = None if scorers is None or asserted is None else (*scorers, asserted)
        metrics = None
        if scorers is not None and profile == plain.get("profile"):
            with document.at((*place, "scorers")):
                metrics = metrics_of(scorers, profile=profile)
        limits = self._resolved(place, block, "thresholds", {})
        thresholds = read_thresholds(document, (*place, "thresholds"), limits, metrics)
        for name, minimum in profile_limits(profile).items() if profile else ():
            own = thresholds[name].model_dump(exclude_none=True) if name in thresholds else {}
            thresholds[name] = Threshold.model_validate({"min": minimum} | own)
        if any(scorer.name == ASSERT.name for scorer in scorers or ()):
            thresholds.setdefault(ASSERT.name, Threshold(min=1))
        if "online" in block:
            online = document.validate(
                (*place, "online"), OnlineSettings, self._resolved(place, block, "online", {})
            )
        if options is None or called is None or scorers is None:
            return None
        target, calls, variants = called
        return Suite(
            **dict(options),
            target=target,
            calls=calls,
            dataset=dataset,
            scorers=scorers,
            thresholds=thresholds,
            folder=self._folder.absolute(),
            online=online,
            variants=variants,
        )

    def _resolved(self, place: Place, block: Mapping[str, Any], key: str, default: object) -> Any:
        return resolve(block.get(key, default), self._fill, (*place, key))

    def _scorers(self, place: Place, entries: object, profile: Profile | None) -> tuple[Scorer, ...] | None:
        document, valid = self._document, True
        found: dict[str, tuple[Place, Scorer]] = {}
        for here, scorer in read_scorers(
            document, (*place, "scorers"), entries, folder=self._folder.absolute(), trusted=True
        ):
            if scorer is None:
                valid = False
            elif scorer.name in found:
                line = document.line_of(found[scorer.name][0])
                document.add(
                    here, f"the scorer on line {line} is also called {scorer.name!r}. Give one a `name`."
                )
            else:
                found[scorer.name] = here, scorer
        if self._judge_known:
            for here, scorer in found.values():
                if gap := judge_gap(scorer, self._judge):
                    document.add(here, gap)
        if profile:
            added = [scorer for scorer in profile_scorers(profile) if scorer.name not in found]
            if self._judge_known and added and (gap := judge_gap(added[0], self._judge)):
                document.add((*place, "profile"), gap)
            found |= {scorer.name: (place, scorer) for scorer in added}
        return tuple(scorer for _, scorer in found.values()) if valid else None

    def _assertions(self, place: Place, written: object) -> Scorer | None:
        """Read each assertion by itself first, so that a fault is reported on its own line."""
        entries, valid = written if isinstance(written, list) else [written], 0
        for index, entry in enumerate(entries):
            with self._document.at((*place, index)):
                scorer = parse_scorer({"assert": [entry]})
                if self._judge_known and (gap := judge_gap(scorer, self._judge)):
                    raise ValueError(gap)
                valid += 1
        with self._document.at(place):
            if not entries:
                raise ValueError("write at least one assertion, such as {type: contains, value: Oslo}.")
            if valid == len(entries):
                return parse_scorer({"assert": entries}, folder=self._folder.absolute())
        return None

    def _dataset(self, place: Place, written: object, target: TargetSettings | None) -> Dataset:
        document = self._document
        if written is None:
            return Dataset()
        written = {"path": written} if isinstance(written, str) else written
        block = document.mapping(place, written, (*DatasetOptions.model_fields, "rows"))
        rows = block.pop("rows", None)
        if (options := document.validate(place, DatasetOptions, resolve(block, self._fill, place))) is None:
            return Dataset()
        with document.at((*place, "columns")):
            check_columns(options.columns)
        if options.sheet and not options.path.lower().endswith(".xlsx"):
            document.add((*place, "sheet"), "only an .xlsx file has sheets. Remove it.")
        if bool(options.path) == (rows is not None):
            if isinstance(written, Mapping) and written.keys() <= {*DatasetOptions.model_fields, "rows"}:
                document.add(place, "give either `path` or `rows`.")
            return Dataset()
        if options.path:
            with document.at((*place, "path")):
                ending_of(options.path)
            remote = options.path.startswith("s3://")
            if "://" in options.path and not remote:
                document.add((*place, "path"), "only files and s3:// addresses are read. Download it first.")
            path = options.path if remote else locate(options.path, self._folder)
            return Dataset(path, options.columns, sheet=options.sheet)
        if not isinstance(rows, list) or not rows:
            document.add((*place, "rows"), "write a list of at least one row, such as [{input: Hello}].")
            return Dataset()
        records, check = self._records((*place, "rows"), rows), target.check_row if target else None
        try:
            return Dataset(
                rows=tuple(build_rows(records, document.name, columns=options.columns, check=check))
            )
        except InvalidInput as error:
            for problem in str(error).splitlines():
                line, _, cause = problem.removeprefix(document.name).partition(": ")
                if line:
                    document.report(int(line.removeprefix(":")), cause)
                else:
                    document.add((*place, "rows"), cause)
            return Dataset()

    def _records(self, place: Place, rows: list[object]) -> Iterator[tuple[int, dict[str, object]]]:
        for index, row in enumerate(rows):
            if isinstance(row, Mapping):
                yield self._document.line_of((*place, index)), resolve(row, as_written)
            else:
                self._document.add((*place, index), "a row is a mapping, such as {input: Hello}.")
