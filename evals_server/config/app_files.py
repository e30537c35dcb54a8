"""Reads the files that an app keeps in its own repository, and merges them into a suite.

Anyone who can open a pull request can write these files, so nothing in them is trusted.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import unquote

from pydantic import AfterValidator, Field

from evals_server.config.blocks import judge_gap, read_scorers, read_thresholds
from evals_server.config.document import Document, Place, resolve
from evals_server.config.suites import Suite
from evals_server.core import limits
from evals_server.core.errors import InvalidAppFile, InvalidInput
from evals_server.core.rows import Row
from evals_server.core.settings import Settings
from evals_server.datasets.decoding import read_capped
from evals_server.datasets.files import parse_dataset
from evals_server.judges.settings import JudgeSettings
from evals_server.scorers.base import Scorer
from evals_server.scorers.panel import PASS_RATE, metrics_of
from evals_server.verdict.thresholds import Threshold, merge_thresholds, metric_of

SETTINGS_PATH = ".seagit/evals/evals.yml"
GOLDEN_PATH = ".seagit/evals/golden.jsonl"


def _path(path: str) -> str:
    plain = re.fullmatch(r"/(?!/)[\w\-.~!&'()*+,;=:@%/]*", path, re.ASCII)
    if not plain or ".." in unquote(path) or "\\" in unquote(path):
        raise ValueError(
            'write only a path on the deployment\'s address, such as "/ask": no host, query or ".."'
        )
    return path


# Not `recorded`: an app could then supply the answers along with the questions.
_AppType = Literal[
    "seagit-rag", "openai-chat", "http-json", "openai-responses", "anthropic", "vercel-ai", "langgraph", "a2a"
]


class AppSettings(Settings):
    type: _AppType | None = None
    model: str | None = Field(default=None, min_length=1, max_length=limits.NAME_CHARS)
    path: Annotated[str, AfterValidator(_path)] | None = None
    include_shared: bool = True
    scorers: tuple[Any, ...] = ()
    """Entries as in a suite file."""
    thresholds: dict[str, Threshold] = Field(default_factory=dict)
    lines: dict[str, int] = Field(default_factory=dict)
    """The line of each entry, for problems that are found on merging. It is not a key of the file."""


APP_KEYS = tuple(key for key in AppSettings.model_fields if key != "lines")


@dataclass(frozen=True, slots=True)
class AppFiles:
    settings: AppSettings | None
    rows: list[Row]


@dataclass(frozen=True, slots=True)
class Merged:
    scorers: tuple[Scorer, ...]
    thresholds: dict[str, Threshold]
    notes: list[str]


def parse_app_files(settings: bytes | None, golden: bytes | None) -> AppFiles:
    """Parse both files, where None means absent. Raises InvalidAppFile with the problems of both."""
    app, rows, problems = None, [], []
    try:
        app = None if settings is None else _parse_settings(settings)
    except InvalidInput as error:
        problems.append(str(error))
    try:
        rows = parse_dataset(
            golden or b"",
            GOLDEN_PATH,
            source="app",
            most=limits.APP_DATASET_ROWS,
            largest=limits.APP_DATASET_BYTES,
            may_be_empty=True,
        )
    except InvalidInput as error:
        problems.append(str(error))
    if problems:
        raise InvalidAppFile("\n".join(problems))
    return AppFiles(app, rows)


def read_app_dir(folder: Path) -> AppFiles:
    """Read an app's files from a checkout, whose root is `folder`."""
    if not folder.is_dir():
        raise InvalidInput(f"{folder}: is not a folder. Give the root of the app's repository.")
    with _as_app_error():
        settings = _read(folder, SETTINGS_PATH, limits.APP_SETTINGS_BYTES)
        if settings is None and (folder / SETTINGS_PATH).with_suffix(".yaml").exists():
            raise InvalidInput(f"{SETTINGS_PATH}: is absent, and evals.yaml is not read. Rename it.")
        golden = _read(folder, GOLDEN_PATH, limits.APP_DATASET_BYTES)
    return parse_app_files(settings, golden)


def merge_app(suite: Suite, app: AppSettings | None, judge: JudgeSettings | None) -> Merged:
    """Add the app's scorers to the suite's, and keep the stricter thresholds. Raises InvalidAppFile."""
    if app is None:
        return Merged(suite.scorers, suite.thresholds, [])
    document = _StoredDocument(app)
    scorers = {scorer.name: scorer for scorer in suite.scorers}
    with _as_app_error():
        for place, scorer in read_scorers(document, ("scorers",), app.scorers, folder=None, trusted=False):
            if scorer is None:
                continue
            if scorers.setdefault(scorer.name, scorer) != scorer:
                document.add(
                    place, f"{scorer.name!r} is already defined otherwise. Give yours another `name`."
                )
            elif scorer not in suite.scorers and inflates_pass_rate(scorer, suite):
                document.add(
                    place,
                    f"the suite has a threshold on {PASS_RATE.name}, which averages all scorers, "
                    "so an app cannot add one. Remove it, or ask for it in the suite.",
                )
            elif gap := judge_gap(scorer, judge):
                document.add(place, gap)
        metrics = None
        with document.at(("scorers",)):
            metrics = metrics_of(tuple(scorers.values()), profile=suite.profile)
        thresholds = read_thresholds(document, ("thresholds",), app.thresholds, metrics)
        document.finish()
    assert metrics is not None
    return Merged(tuple(scorers.values()), *merge_thresholds(suite.thresholds, thresholds, metrics))


def keep_mains_scorers(ours: Merged, mains: Merged) -> tuple[tuple[Scorer, ...], dict[str, Threshold]]:
    """Return the candidate's scorers with those that main's thresholds need, and those thresholds.

    A scorer that the change redefines also runs as main defines it, under another name. Raises
    InvalidAppFile if the change has a new scorer that would count towards main's threshold on `pass_rate`.
    """
    for scorer in ours.scorers:
        if scorer not in mains.scorers and inflates_pass_rate(scorer, mains):
            raise InvalidAppFile(
                f"{SETTINGS_PATH}: this change adds or edits {scorer.name!r}, but main has a threshold on "
                f"{PASS_RATE.name}, which averages all scorers. Remove that threshold in a change of its "
                "own, and then put it back together with the scorer."
            )
    scorers, thresholds = list(ours.scorers), dict(mains.thresholds)
    taken = set(metrics_of(ours.scorers))
    for scorer in mains.scorers:
        metrics = {metric.name for metric in scorer.metrics}
        names = [name for name in mains.thresholds if metric_of(name) in metrics]
        if scorer in ours.scorers or not (names or inflates_pass_rate(scorer, mains)):
            continue
        kept = scorer
        while any(metric.name in taken for metric in kept.metrics):
            kept = kept.model_copy(update={"name": f"mains_{kept.name}"})
        for name in names:
            thresholds[kept.name + name.removeprefix(scorer.name)] = thresholds.pop(name)
        taken.update(metric.name for metric in kept.metrics)
        scorers.append(kept)
    return tuple(scorers), thresholds


def inflates_pass_rate(scorer: Scorer, rules: Suite | Merged) -> bool:
    """Tell whether the scorer could lift rows over their `min_score` just by always giving 1."""
    return scorer.metrics[0].bounded and PASS_RATE.name in map(metric_of, rules.thresholds)


class _StoredDocument(Document):
    """Reports problems by line after the file is gone, since an app's settings pass through the store."""

    def __init__(self, app: AppSettings) -> None:
        super().__init__(SETTINGS_PATH)
        self._lines = app.lines

    def line_of(self, place: Place) -> int:
        return self._lines.get(".".join(map(str, place[:2])), 1)


@contextmanager
def _as_app_error() -> Iterator[None]:
    try:
        yield
    except InvalidInput as error:
        raise InvalidAppFile(str(error)) from None


def _read(folder: Path, name: str, limit: int) -> bytes | None:
    path = folder / name
    if not path.exists() and not path.is_symlink():
        return None
    # A pull request can commit a link to any file on the machine that runs the gate.
    if not path.is_file() or not path.resolve().is_relative_to(folder.resolve()):
        raise InvalidInput(f"{name}: is not a file inside the repository. Replace it with one.")
    return read_capped(path, limit)


def _parse_settings(data: bytes) -> AppSettings | None:
    document = Document(SETTINGS_PATH)
    document.read(data, limits.APP_SETTINGS_BYTES)

    def refuse(text: str, place: Place) -> str:
        document.add(place, "an app's file cannot use ${...}. Write the value itself.", final=True)
        return text

    block = resolve(document.mapping((), document.tree, APP_KEYS), refuse)
    entries = block.pop("scorers", [])
    places = [place for place, _ in read_scorers(document, ("scorers",), entries, folder=None, trusted=False)]
    thresholds = read_thresholds(document, ("thresholds",), block.pop("thresholds", None), None)
    places += [("thresholds", name) for name in thresholds]
    app = document.validate((), AppSettings, block)
    document.finish()
    assert app is not None
    lines = {".".join(map(str, place[:2])): document.line_of(place) for place in places}
    return app.model_copy(update={"scorers": tuple(entries), "thresholds": thresholds, "lines": lines})
