"""Works out a job's questions, scorers, thresholds and sides."""

import asyncio
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

from evals_api.v1.results_pb2 import Evaluation
from evals_server.config.app_files import AppSettings, merge_app
from evals_server.config.sides import Side, resolve_side
from evals_server.config.suite_rows import combine_rows, dataset_sha256, load_reviewed, load_rows
from evals_server.config.suites import Suite
from evals_server.core.errors import FailedPrecondition, InvalidAppFile, InvalidInput, suggest
from evals_server.core.rows import Row
from evals_server.core.secrets import redact
from evals_server.core.text import fingerprint
from evals_server.http.addresses import host_allowed, origin
from evals_server.jobs.context import Services
from evals_server.jobs.job import Order, Plan, freeze_thresholds, read_brief, unseal
from evals_server.scorers.base import Scorer
from evals_server.scorers.catalog import parse_scorer
from evals_server.scorers.panel import metrics_of
from evals_server.store import history, jobs, row_sets


@dataclass(frozen=True, slots=True)
class Setup:
    order: Order
    plan: Plan
    rows: list[Row]
    row_set: str
    scorers: Sequence[Scorer]
    sides: list[Side]
    """The one under test, then main if there is one."""


@dataclass(frozen=True, slots=True)
class _Material:
    rows: list[Row]
    apps: list[AppSettings | None]
    notes: list[str]


async def set_up(svc: Services, job: jobs.Job) -> Setup:
    """Freezes a new job's rows and settings, or thaws those of one that was interrupted."""
    suite, order = svc.config.suite(job.subject.suite), Order(**job.order)
    if job.plan is not None:
        return await _thaw(svc, job, suite, order, Plan(**job.plan))

    gate = job.subject if isinstance(job.subject, Evaluation) else None
    if order.brief:
        suite, briefed = await read_brief(svc, suite, order.brief)
        material = _Material(briefed, [None, None], [])
    elif gate:
        material = await _for_gate(svc, suite, order, gate)
    else:
        material = await _for_run(svc, suite, order, job.instance)
    merged = await asyncio.to_thread(merge_app, suite, material.apps[0], svc.config.judge)
    sides = _sides(svc, job, suite, order, material.apps)
    if len(sides) == 2 and sides[0].settings.call_fingerprint() == sides[1].settings.call_fingerprint():
        raise InvalidInput(
            "The candidate and main resolve to the same call, so there is nothing to compare. Give one of "
            "them its own address, as with --candidate URL, or set `candidate:` in the suite."
        )
    rows = material.rows
    await asyncio.to_thread(_check_rows, rows, sides)
    failed = gate is not None and await history.has_failed(svc.db, suite.name, gate.candidate.deployment)
    plan = Plan(
        scorers=[scorer.to_entry() for scorer in merged.scorers],
        profile=suite.profile,
        metrics=[asdict(metric) for metric in metrics_of(merged.scorers, profile=suite.profile).values()],
        thresholds=freeze_thresholds(merged.thresholds),
        rounds=suite.rounds if gate else order.rounds,
        dataset_sha256=await asyncio.to_thread(dataset_sha256, rows),
        notes=[*_withheld(sides), *material.notes, *merged.notes],
        apps=[app.model_dump(mode="json") if app else None for app in material.apps],
        calls=_calls(svc, sides, merged.scorers),
        failed_before=failed,
        floor=freeze_thresholds(suite.thresholds),
    )
    row_set = await row_sets.save(svc.db, rows)
    await jobs.freeze(svc.db, job, asdict(plan), row_set, personal=any(row.personal for row in rows))
    return Setup(order, plan, rows, row_set, merged.scorers, sides)


async def _thaw(svc: Services, job: jobs.Job, suite: Suite, order: Order, plan: Plan) -> Setup:
    scorers = [parse_scorer(entry, folder=suite.folder) for entry in plan.scorers]
    apps = [None if app is None else AppSettings.model_validate(app) for app in plan.apps]
    sides = _sides(svc, job, suite, order, apps)
    if _calls(svc, sides, scorers) != plan.calls:
        raise FailedPrecondition(
            f"The target or the judge of suite {suite.name!r} was changed while this was interrupted, so its "
            "answers would not be comparable. Start it again."
        )
    return Setup(order, plan, await row_sets.load(svc.db, job.row_set), job.row_set, scorers, sides)


async def _for_run(svc: Services, suite: Suite, order: Order, instance: str) -> _Material:
    rows = await load_rows(suite, svc.folder)
    if wanted := set(order.row_ids):
        # A question that a gate lost may be a reviewed one.
        rows = combine_rows(rows, await load_reviewed(suite, svc.folder, instance))
        known = {row.id for row in rows}
        if missing := sorted(wanted - known):
            hint = suggest(missing[0], known) if len(known) <= 1000 else ""
            hint = hint if len(hint) < 300 else ""
            raise InvalidInput(f"Suite {suite.name!r} has no row with the id {missing[0]!r}. {hint}".strip())
        rows = [row for row in rows if row.id in wanted]
    return _Material(rows, [None], [])


async def _for_gate(svc: Services, suite: Suite, order: Order, gate: Evaluation) -> _Material:
    candidate, main = gate.candidate.deployment, gate.baseline.deployment
    apps: list[AppSettings | None] = [None, None]
    own: list[Row] = []
    notes = []
    if (
        candidate.instance
        and not order.url
        and suite.target.url
        and suite.calls["candidate"] == suite.calls["run"]
    ):
        notes.append(f"No address was given for {candidate.instance}, so the suite's own target was asked.")
    if order.app_dir or candidate.repository:
        from evals_server.jobs.app_sources import candidate_files, main_files

        files, at_main = await asyncio.gather(
            candidate_files(svc.config.github, order.app_dir, candidate),
            main_files(
                svc.config.github, order.app_dir, main.repository or candidate.repository, main.commit
            ),
        )
        misfit = at_main is not None and not _fits_main(suite, at_main.settings)
        at_main = None if misfit else at_main
        apps, own = [files.settings, at_main.settings if at_main else None], files.rows
        if not (order.app_dir or candidate.commit):
            notes.append(
                f"The app's files in {candidate.repository} were not read: the candidate has no commit."
            )
        changes_call = apps[0] and (apps[0].type or apps[0].model or apps[0].path)
        if (changes_call or misfit) and at_main is None and gate.HasField("baseline"):
            notes.append(
                "Main was called as the suite says, since evals.yml cannot be read at main's commit."
            )

    shared = await load_rows(suite, svc.folder) if apps[0] is None or apps[0].include_shared else []
    reviewed = await load_reviewed(suite, svc.folder, candidate.instance)
    if not shared:
        reviewed = [row for row in reviewed if "instance" in row.tags]
    rows = await asyncio.to_thread(combine_rows, shared, own, reviewed)
    if not rows:
        raise InvalidAppFile(
            "The app's evals.yml says `include_shared: false`, but it has no questions of its own. "
            "Add some to golden.jsonl."
        )
    return _Material(rows, apps, notes)


def _fits_main(suite: Suite, app: AppSettings | None) -> bool:
    """A fault in main's own file must not fail the change that mends it."""
    try:
        resolve_side(suite, "main", app=app, trusted=lambda _: False)
    except InvalidAppFile:
        return False
    return True


def _sides(
    svc: Services, job: jobs.Job, suite: Suite, order: Order, apps: Sequence[AppSettings | None]
) -> list[Side]:
    def trusted(url: str) -> bool:
        return order.trusted or host_allowed(url, svc.config.gate.allowed_hosts)

    def side(role: Literal["candidate", "main", "run"], url: str, app: AppSettings | None) -> Side:
        resolved = resolve_side(suite, role, url=unseal(url, svc.secret), app=app, trusted=trusted)
        changes: dict[str, Any] = {}
        if order.concurrency and (order.local or order.concurrency < resolved.settings.concurrency):
            changes["concurrency"] = order.concurrency
        if order.ready_timeout:
            changes["ready_timeout"] = order.ready_timeout
        return replace(resolved, settings=resolved.settings.model_copy(update=changes))

    if not isinstance(job.subject, Evaluation):
        return [side("run", order.url, None)]
    main = [side("main", order.main_url, apps[1])] if job.subject.HasField("baseline") else []
    return [side("candidate", order.url, apps[0]), *main]


def _withheld(sides: Sequence[Side]) -> list[str]:
    return [
        f"{redact(origin(side.settings.url))} was asked without the suite's key, headers and query. "
        "To send them, add its host to `gate.allowed_hosts`."
        for side in sides
        if side.withheld
    ]


def _calls(svc: Services, sides: Sequence[Side], scorers: Sequence[Scorer]) -> str:
    judge = svc.config.judge if any(scorer.judged for scorer in scorers) else None
    return fingerprint([*(side.settings.call_fingerprint() for side in sides), judge and judge.fingerprint()])


def _check_rows(rows: Sequence[Row], sides: Sequence[Side]) -> None:
    for side in sides:
        for row in rows:
            try:
                side.settings.check_row(row)
            except ValueError as error:
                refusal = InvalidAppFile if row.source == "app" else InvalidInput
                raise refusal(f"Row {row.id!r} cannot be asked: {error}") from None
