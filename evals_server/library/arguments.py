"""Turns the arguments of `gate`, `run` and `compare` into rows, scorers, sides and rules, or refuses them."""

import asyncio
import math
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol, TypedDict

from evals_server.config.app_files import inflates_pass_rate
from evals_server.config.blocks import judge_gap, merge_target, read_scorers, read_target, read_thresholds
from evals_server.config.document import Document
from evals_server.config.plan_checks import (
    check_rows,
    choose_caps,
    choose_rows,
    note_left_out,
    refuse_same_call,
    thresholds_for,
)
from evals_server.config.sides import resolve_side
from evals_server.config.suites import Dataset, Role, Suite, SuiteOptions
from evals_server.core import environment
from evals_server.core.errors import InvalidInput, suggest
from evals_server.core.rows import Row
from evals_server.core.user_code import GivenFunction
from evals_server.datasets.fields import check_columns
from evals_server.engine.plan import with_row_scorers
from evals_server.engine.recorded import Recording, fit_recordings
from evals_server.http.access import Access
from evals_server.judges.settings import JudgeSettings, parse_judge
from evals_server.library.results import Result
from evals_server.library.rows import is_recorded, read_choice, read_recording, read_rows
from evals_server.scorers.base import Scorer
from evals_server.scorers.catalog import SCORER_TYPES
from evals_server.scorers.panel import metrics_of
from evals_server.targets.settings import OF_ANY_CALL, TargetSettings
from evals_server.verdict.table import Caps, Rules
from evals_server.verdict.thresholds import Threshold, merge_thresholds

App = Callable[..., Any] | str | Mapping[str, Any] | os.PathLike[str] | Result
"""A side: a function, an address, a target's settings, or answers that were given earlier."""
ScorerEntry = str | Callable[..., Any] | Mapping[str, Any]

_KINDS: dict[str, tuple[Any, str]] = {
    "scorers": (list | tuple, 'a list, such as ["answer_match", is_short]'),
    "thresholds": (Mapping, 'a mapping, such as {"answer_match": {"tolerance": 0.05}}'),
    "suites": (str | os.PathLike, "the path of one suite file"),
    "judge": (Mapping, 'a mapping, such as {"url": ..., "model": ...}'),
    "store": (bool, "True or False"),
}


class DataFrame(Protocol):
    def to_json(self, *arguments: Any, **options: Any) -> Any: ...


class Options(TypedDict, total=False):
    """The keyword arguments that `gate`, `run` and `compare` share. docs/python.md describes each."""

    rows: str | os.PathLike[str] | Iterable[Mapping[str, Any]] | DataFrame
    columns: Mapping[str, str]
    row_ids: Sequence[str]
    tags: Mapping[str, str | Sequence[str]]
    scorers: Sequence[ScorerEntry]
    thresholds: Mapping[str, Mapping[str, Any]]
    suites: str | os.PathLike[str]
    suite: str
    judge: Mapping[str, Any]
    rounds: int
    max_calls: int
    max_cost_usd: float
    concurrency: int
    timeout: float
    outage_wait: float
    store: bool


@dataclass(frozen=True, slots=True)
class Request:
    """All that was asked for, checked. The suite has the final scorers, and the rules the thresholds."""

    suite: Suite
    rows: list[Row]
    sides: dict[str, TargetSettings]
    rules: Rules
    judge: JudgeSettings | None
    store: bool
    recordings: Mapping[str, Recording]
    """The answers of the sides that are not called."""
    is_partial: bool
    notes: list[str]


async def read_request(apps: Mapping[str, App | None], options: Options, *, gate: bool = False) -> Request:
    """Check the arguments. The suite gives a side that is None, and its variants if there are no sides."""
    given = _known({key: value for key, value in options.items() if value is not None})
    document, judge, suite = Document(""), None, None
    if "suites" in given:
        from evals_server.config.loading import load_config

        config = await asyncio.to_thread(load_config, Path(given["suites"]))
        compared = (suite.name for suite in config.suites if suite.variants and not apps)
        suite, judge = config.suite(given.get("suite") or next(compared, "")), config.judge
    elif "rows" not in given:
        raise InvalidInput("Give the questions in `rows`, or a suite file in `suites`.")
    if "judge" in given:
        with document.at(("judge",), JudgeSettings):
            judge = parse_judge({"type": "openai-chat", **document.mapping(("judge",), given["judge"])})
    named = {"name": given.get("suite", "python")} | _picked(given, "rounds", "max_calls", "max_cost_usd")
    plain = document.validate((), SuiteOptions, named)
    recorded = {name: app for name, app in apps.items() if is_recorded(app)}
    if recorded and len(apps) > 1 and not gate:
        raise InvalidInput("`compare` calls every side. To compare with recorded answers, use `gate`.")
    if len(recorded) == len(apps) > 0 and "rounds" in given:
        raise InvalidInput("Recorded answers have their own rounds. Leave out `rounds`.")
    apps = {name: {"type": "recorded"} if name in recorded else app for name, app in apps.items()}
    found = _read_sides(document, apps, suite, _picked(given, "concurrency", "timeout"), gate=gate)
    scorers, thresholds = _read_scoring(document, given, suite)
    with document.at(("columns",)):
        check_columns(document.mapping(("columns",), given.get("columns")))
    outage_wait = given.get("outage_wait", environment.outage_wait())
    if not isinstance(outage_wait, int | float) or not 0 <= outage_wait < 10_000:
        document.add(("outage_wait",), "write a number of seconds, such as 8.")
    document.finish()
    assert plain is not None
    sides = {name: settings for name, settings in found.items() if settings}
    calls = [settings for name, settings in sides.items() if name not in recorded]
    if gate and not recorded:
        refuse_same_call(calls[0], calls[1], "Give each its own function, address or settings.")

    first = calls[0] if calls else TargetSettings.model_construct(type="recorded")
    own = suite or _bare_suite(plain, first)
    suite = replace(own, scorers=scorers)
    rows = await read_rows(given, replace(suite, target=first), gate=gate)
    ids, tags = read_choice(given)
    rows = [rows[at] for at in choose_rows(rows, ids, tags)]
    is_partial = bool(ids or tags)
    matched = [await read_recording(recorded[name], rows) if name in recorded else None for name in sides]
    fitted = zip(sides, fit_recordings(matched, some_rows=is_partial), strict=True)
    recordings = {name: recording for name, recording in fitted if recording}
    check_rows(rows, calls)
    # The suite's own assertions get their minimum first, so that the caller cannot loosen it.
    _, floor = with_row_scorers(own.scorers, own.thresholds, [] if "rows" in given else rows)
    wanted = _tighten(floor, thresholds, with_row_scorers(scorers, {}, rows)[0], suite)
    thresholds = thresholds_for(rows, wanted, wanted, some_rows=is_partial)
    notes = note_left_out(wanted, thresholds)
    scorers, thresholds = with_row_scorers(scorers, thresholds, rows)
    if given.get("thresholds") and len(sides) == 1 and all(t.min is t.max is None for t in wanted.values()):
        raise InvalidInput(
            "thresholds: `run` has no main to check a tolerance against. Add a `min`, or use `gate`."
        )
    suite = replace(suite, scorers=scorers)
    uses_judge = any(scorer.judged for scorer in scorers) or any(row.user for row in rows)
    if uses_judge and not judge and "suites" not in given:
        from evals_server.config.loading import empty_config

        judge = empty_config().judge
    for gap in filter(None, (judge_gap(scorer, judge) for scorer in scorers)):
        raise InvalidInput(f"{gap} In Python, you can also pass `judge`.")
    rounds = plain.rounds if "rounds" in given else suite.rounds if gate else 1
    callers = Caps(plain.max_calls or 0, plain.max_cost_usd or 0)
    caps = choose_caps(suite, callers, rows, [*sides.values()], judge, recorded=len(recorded))
    floor = {name: threshold for name, threshold in floor.items() if name in thresholds}
    rules = Rules(
        thresholds, gate, rounds, floor if "suites" in given else None, outage_wait=outage_wait, caps=caps
    )
    return Request(suite, rows, sides, rules, judge, given.get("store", False), recordings, is_partial, notes)


def _known(given: dict[str, Any]) -> dict[str, Any]:
    for key in sorted(given.keys() - Options.__optional_keys__):
        raise TypeError(f"There is no argument {key!r}. {suggest(key, Options.__optional_keys__)}")
    for key, (kind, what) in _KINDS.items():
        if key in given and not isinstance(given[key], kind):
            raise InvalidInput(f"{key}: give {what}.")
    if not all(isinstance(name, str) for name in given.get("thresholds", ())):
        raise InvalidInput('thresholds: name each metric in text, as in {"is_short": {"min": 1}}.')
    if "columns" in given and "rows" not in given:
        raise InvalidInput("`columns` describes `rows`. For a suite's own rows, write `dataset.columns`.")
    return given


def _picked(given: Mapping[str, Any], *keys: str) -> dict[str, Any]:
    return {key: given[key] for key in keys if key in given}


def _bare_suite(options: SuiteOptions, target: TargetSettings) -> Suite:
    return Suite(
        **dict(options.model_copy(update={"deadline": math.inf})),
        target=target,
        calls={},
        dataset=Dataset(),
        scorers=(),
        thresholds={},
        folder=Path.cwd(),
        online=None,
    )


def _read_sides(
    document: Document,
    apps: Mapping[str, object],
    suite: Suite | None,
    limits: Mapping[str, Any],
    *,
    gate: bool,
) -> dict[str, TargetSettings | None]:
    if apps:
        roles: Sequence[Role] = ("candidate", "main") if gate else ["run" for _ in apps]
        return {
            name: _read_side(document, name, app, suite, role, limits)
            for (name, app), role in zip(apps.items(), roles, strict=True)
        }
    if not (suite and suite.variants):
        raise InvalidInput("Give the sides by name, or in `suites` a suite that has `variants`.")
    document.validate((), Access, limits)
    return {name: settings.model_copy(update=limits) for name, settings in suite.variants.items()}


def _read_side(
    document: Document, name: str, app: object, suite: Suite | None, role: Role, limits: Mapping[str, Any]
) -> TargetSettings | None:
    """Lay a side over the suite's call. Its own `concurrency` and `timeout` come before the `limits`."""
    written = dict(suite.calls[role].filled) if suite else {}
    changes = {"function": app} if callable(app) else {"url": app} if isinstance(app, str) else app
    if not isinstance(changes, Mapping) and not (changes is None and suite):
        document.add((name,), "give a function, an address or a target's settings.")
        return None
    changes = {**limits, **(changes or {})}
    if changes.get("type") == "recorded":
        written = {}
    elif "function" in changes:
        changes = {"type": "python", "folder": written.get("folder", Path.cwd())} | changes
    elif "url" in changes and not written.get("url"):
        written = {"type": "http-json"} | _picked(written, *OF_ANY_CALL)
    elif suite and isinstance(app, str):
        # As on the command line, an address without a path keeps the suite's.
        with document.at((name,)):
            changes["url"] = resolve_side(suite, role, url=app, trusted=lambda _: True).settings.url
    return read_target(document, (name,), merge_target(written, changes))


def _read_scoring(
    document: Document, given: Mapping[str, Any], suite: Suite | None
) -> tuple[tuple[Scorer, ...], dict[str, Threshold]]:
    """Return the suite's scorers with the given ones, and the given thresholds."""
    entries, own = [*map(_scorer_entry, given.get("scorers", ()))], suite.scorers if suite else ()
    added = [one for _, one in read_scorers(document, ("scorers",), entries, folder=Path.cwd(), trusted=True)]
    scorers = (*own, *(scorer for scorer in added if scorer and scorer not in own))
    for scorer in scorers[len(own) :]:
        if suite and inflates_pass_rate(scorer, suite):
            problem = f"{scorer.name!r} would count towards pass_rate, on which the suite has a threshold."
            document.add(("scorers",), f"{problem} Add it in the suite file.")
    metrics = None
    with document.at(("scorers",)):
        metrics = metrics_of(scorers, profile=suite.profile if suite else None) if all(added) else None
    return scorers, read_thresholds(document, ("thresholds",), given.get("thresholds"), metrics)


def _tighten(
    floor: Mapping[str, Threshold], given: Mapping[str, Threshold], scorers: Sequence[Scorer], suite: Suite
) -> dict[str, Threshold]:
    """Join the given thresholds to the suite's, as an app's are on a server. Refuse one that is looser."""
    thresholds, ignored = merge_thresholds(floor, given, metrics_of(scorers, profile=suite.profile))
    for note in ignored:
        problem = note.replace("The app's", "the").partition(", so it")[0]
        raise InvalidInput(f"thresholds: {problem}. Change it in the suite file.")
    return thresholds


def _scorer_entry(entry: object) -> object:
    """Write a function, or `{name: function}`, as a suite file's entry for a `python` scorer."""
    if callable(entry):
        name = re.sub(r"\W", "", GivenFunction(entry).partition(":")[2])
        return {"python": {"function": entry, "name": name}}
    if isinstance(entry, Mapping) and len(entry) == 1:
        [(name, settings)] = entry.items()
        if callable(settings):
            return {"python": {"function": settings, "name": name}}
        if name not in SCORER_TYPES and isinstance(settings, Mapping) and "function" in settings:
            return {"python": {"name": name, **settings}}
    return entry
