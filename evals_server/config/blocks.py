"""Lays one block of target settings over another.

Reads a suite's `target`, `candidate` and `main`.

Reads `scorers` and `thresholds`, which suite files and apps' files share.

Reads one entry of `suites`.
"""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from pydantic import BaseModel, Field

from evals_server.config.document import (
    VARIABLE,
    Document,
    Fill,
    Place,
    as_written,
    settle,
    without_variables,
)
from evals_server.config.service import OnlineSettings
from evals_server.config.suites import Call, Dataset, Role, Suite, SuiteOptions
from evals_server.core.errors import InvalidInput
from evals_server.core.metric import Metric
from evals_server.core.secrets import public_url, redact
from evals_server.core.settings import Settings
from evals_server.datasets.decoding import locate
from evals_server.datasets.fields import check_columns
from evals_server.datasets.files import build_rows, ending_of
from evals_server.judges.settings import JudgeSettings
from evals_server.scorers.base import Scorer
from evals_server.scorers.catalog import (
    PROFILE_MINIMUM,
    SCORER_TYPES,
    Profile,
    parse_scorer,
    profile_limits,
    profile_scorers,
)
from evals_server.scorers.panel import metrics_of
from evals_server.targets.settings import TARGET_TYPES, TargetSettings, parse_target
from evals_server.verdict.thresholds import Threshold, check_threshold

_MERGED = ("headers", "params", "price")


def overlay(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """A null removes a key. A new `type` drops the old one's path and the settings that were its own."""
    merged = dict(base)
    if changes.get("type") not in (None, base.get("type")):
        merged = {key: value for key, value in base.items() if key in TargetSettings.model_fields}
        if isinstance(merged.get("url"), str):
            merged["url"] = urlsplit(merged["url"])._replace(path="").geturl()
    for key, other in (("api_key_env", "api_key_file"), ("api_key_file", "api_key_env")):
        if changes.get(key):
            merged.pop(other, None)
    for key, value in changes.items():
        if value is None:
            merged.pop(key, None)
        elif key in _MERGED and isinstance(value, Mapping) and isinstance(merged.get(key), Mapping):
            merged[key] = {name: item for name, item in {**merged[key], **value}.items() if item is not None}
        else:
            merged[key] = value
    return merged


_CREDENTIALS = ("api_key_env", "api_key_file", "headers")
_PAGES = ("ready_path", "version_path")
# Listing what stays here, rather than what is sent, keeps a new setting from leaking by default.
_NEVER_SENT = (
    "type",
    "concurrency",
    "timeout",
    "ready_timeout",
    "price",
    "answer_path",
    "contexts_path",
    "tool_calls_path",
    "usage_path",
    "stream_end",
)


def read_target(document: Document, place: Place, data: Mapping[str, Any]) -> TargetSettings | None:
    model = TARGET_TYPES.get(str(data.get("type")))
    with document.at(place if model else (*place, "type"), model):
        return parse_target(data)
    return None


def anchor_key_file(block: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Like a dataset's path, it is relative to the suite file and not to where the command runs."""
    name = block.get("api_key_file")
    return block | {"api_key_file": locate(name, folder)} if name and isinstance(name, str) else block


def read_calls(
    document: Document, place: Place, suite: Mapping[str, Any], fill: Fill, folder: Path
) -> tuple[TargetSettings, dict[Role, Call]] | None:
    """`suite` is as written, with its variables not yet filled in."""
    if not isinstance(suite.get("target"), Mapping):
        document.add((*place, "target"), "say how to call the app, as in `target: {type: ..., url: ...}`.")
        return None
    written = document.mapping((*place, "target"), suite["target"])
    filled = anchor_key_file(settle(written, fill, (*place, "target")), folder)
    if (target := read_target(document, (*place, "target"), filled)) is None:
        return None
    base = Call(filled, _public(written, filled))
    calls: dict[Role, Call] = {"run": base}
    for role in ("candidate", "main"):
        calls[role] = base
        if not isinstance(changes := suite.get(role), Mapping):
            document.mapping((*place, role), changes)
            continue
        filled = anchor_key_file(settle(changes, fill, (*place, role)), folder)
        merged = overlay(base.filled, filled)
        if read_target(document, (*place, role), merged):
            calls[role] = Call(merged, overlay(base.public, _public(changes, filled)))
    return target, calls


def _public(written: Mapping[str, Any], filled: Mapping[str, Any]) -> dict[str, Any]:
    public = settle(
        {key: value for key, value in written.items() if key not in _CREDENTIALS}, without_variables
    )
    public |= {key: filled[key] for key in _NEVER_SENT if key in filled}
    public |= {key: public[key].partition("?")[0] for key in _PAGES if public.get(key)}
    if filled.get("url"):
        public["url"] = _public_address(written["url"], filled["url"])
    return public  # type: ignore[no-any-return]


def _public_address(written: str, filled: str) -> str:
    """Keeps the path, without which no other deployment could be asked, unless a variable gives a part of it.

    A variable that gives the whole address, or its start, counts as the suite's address and not as a secret.
    """
    address = urlsplit(public_url(filled))
    marked = public_url(VARIABLE.sub("\0", written))
    plain = marked.rfind("\0") <= 0 or marked.endswith(address.path)
    kept = plain and redact(address.path) == address.path
    return address._replace(path=address.path if kept else "").geturl()


def read_scorers(
    document: Document, place: Place, entries: object, *, folder: Path | None, trusted: bool
) -> Iterator[tuple[Place, Scorer | None]]:
    """Each entry's place and scorer, or None where it is invalid."""
    if not isinstance(entries, Sequence) or isinstance(entries, str):
        document.add(place, "write a list here, such as [contains, latency_ms].")
        yield place, None
        return
    for index, entry in enumerate(entries):
        kind = next(iter(entry), "") if isinstance(entry, Mapping) else str(entry)
        model = SCORER_TYPES.get(kind)
        here = (*place, index, kind) if model and isinstance(entry, Mapping) else (*place, index)
        scorer = None
        with document.at(here, model if model and issubclass(model, BaseModel) else None):
            scorer = parse_scorer(entry, folder=folder, trusted=trusted)
        yield here, scorer


def judge_gap(scorer: Scorer, judge: JudgeSettings | None) -> str:
    """Why the judge cannot serve this scorer, or ""."""
    if scorer.needs_judge and judge is None:
        return f"{scorer.name!r} needs a judge. Add `judge:` to the suite file, or set JUDGE_URL."
    if scorer.needs_embeddings and judge is not None and not judge.embedding_model:
        return f"{scorer.name!r} needs embeddings. Set `judge.embedding_model` in the suite file."
    return ""


def read_thresholds(
    document: Document, place: Place, block: object, metrics: Mapping[str, Metric] | None
) -> dict[str, Threshold]:
    """Without `metrics`, only their form is checked."""
    thresholds = {}
    document.mapping(place, block)
    for name, values in block.items() if isinstance(block, Mapping) else ():
        if not isinstance(values, Mapping | Threshold):
            example = "{max: 5000}" if name.startswith("latency_ms") else "{min: 0.8, tolerance: 0.05}"
            document.add((*place, name), f"say which limit this is, as in {example}.")
        elif threshold := document.validate((*place, name), Threshold, values):
            with document.at((*place, name)):
                if metrics is not None:
                    check_threshold(name, threshold, metrics)
                thresholds[name] = threshold
    return thresholds


BLOCKS = ("target", "candidate", "main", "dataset", "scorers", "thresholds", "online")


class DatasetOptions(Settings):
    path: str = Field(default="", description="A file, relative to the suite file, or s3://BUCKET/KEY.")
    columns: dict[str, str] = Field(default={}, description="For a field of a row, its name in the file.")


class SuiteReader:
    def __init__(
        self, document: Document, fill: Fill, folder: Path, judge: JudgeSettings | None, *, judge_known: bool
    ) -> None:
        """`judge_known` is false when the judge's own block is at fault, and scorers are then not blamed."""
        self._document, self._fill, self._folder = document, fill, folder
        self._judge, self._judge_known = judge, judge_known

    def read(self, place: Place, written: object, online: OnlineSettings | None) -> Suite | None:
        document = self._document
        block = document.mapping(place, written, (*SuiteOptions.model_fields, *BLOCKS))
        if not isinstance(written, Mapping):
            document.add(place, "a suite needs a `name` and a `target`.")
            return None
        plain = settle({key: block[key] for key in block if key not in BLOCKS}, self._fill, place)
        options = document.validate(place, SuiteOptions, plain)
        profile = next((known for known in PROFILE_MINIMUM if known == plain.get("profile")), None)
        called = read_calls(document, place, block, self._fill, self._folder.absolute())
        dataset = self._dataset((*place, "dataset"), block.get("dataset"), called[0] if called else None)
        scorers = self._scorers(place, self._settled(place, block, "scorers", []), profile)
        metrics = None
        if scorers is not None and profile == plain.get("profile"):
            with document.at((*place, "scorers")):
                metrics = metrics_of(scorers, profile=profile)
        limits = self._settled(place, block, "thresholds", {})
        thresholds = read_thresholds(document, (*place, "thresholds"), limits, metrics)
        for name, minimum in profile_limits(profile).items() if profile else ():
            own = thresholds[name].model_dump(exclude_none=True) if name in thresholds else {}
            thresholds[name] = Threshold.model_validate({"min": minimum} | own)
        if "online" in block:
            online = document.validate(
                (*place, "online"), OnlineSettings, self._settled(place, block, "online", {})
            )
        if options is None or called is None or scorers is None:
            return None
        target, calls = called
        return Suite(
            **dict(options),
            target=target,
            calls=calls,
            dataset=dataset,
            scorers=scorers,
            thresholds=thresholds,
            folder=self._folder.absolute(),
            online=online,
        )

    def _settled(self, place: Place, block: Mapping[str, Any], key: str, default: object) -> Any:
        return settle(block.get(key, default), self._fill, (*place, key))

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

    def _dataset(self, place: Place, written: object, target: TargetSettings | None) -> Dataset:
        document = self._document
        if written is None:
            return Dataset()
        written = {"path": written} if isinstance(written, str) else written
        block = document.mapping(place, written, (*DatasetOptions.model_fields, "rows"))
        rows = block.pop("rows", None)
        if (options := document.validate(place, DatasetOptions, settle(block, self._fill, place))) is None:
            return Dataset()
        with document.at((*place, "columns")):
            check_columns(options.columns)
        if bool(options.path) == (rows is not None):
            if isinstance(written, Mapping) and written.keys() <= {"path", "rows", "columns"}:
                document.add(place, "give either `path` or `rows`.")
            return Dataset()
        if options.path:
            with document.at((*place, "path")):
                ending_of(options.path)
            remote = options.path.startswith("s3://")
            if "://" in options.path and not remote:
                document.add((*place, "path"), "only files and s3:// addresses are read. Download it first.")
            return Dataset(options.path if remote else locate(options.path, self._folder), options.columns)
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
                yield self._document.line_of((*place, index)), settle(row, as_written)
            else:
                self._document.add((*place, index), "a row is a mapping, such as {input: Hello}.")
