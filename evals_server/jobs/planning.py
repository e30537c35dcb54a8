"""Turns a stored job into the engine's plan and sides.

A job's rows, scorers and thresholds are frozen when it starts, so that it goes on unchanged after a crash.
Addresses and keys are not: they are read from the suite each time.
"""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from typing import Any

from evals_api.v1.results_pb2 import STATE_RUNNING
from evals_server.config.app_files import AppSettings, Merged, keep_mains_scorers, merge_app
from evals_server.config.plan_checks import (
    check_rows,
    choose_caps,
    choose_rows,
    limits_latency,
    note_left_out,
    refuse_same_call,
    thresholds_for,
)
from evals_server.config.sides import SideSettings, resolve_side
from evals_server.config.suite_rows import dataset_sha256
from evals_server.config.suites import Role, Suite
from evals_server.core.errors import FailedPrecondition, InvalidAppFile
from evals_server.core.names import canonical
from evals_server.core.rows import Row
from evals_server.core.secrets import public_url, redact
from evals_server.core.text import fingerprint
from evals_server.core.wire import runs_of
from evals_server.engine.plan import Plan, Side, may_return_passages, with_row_scorers
from evals_server.http.addresses import host_allowed, origin
from evals_server.jobs.context import Services
from evals_server.jobs.correcting import load_corrections
from evals_server.jobs.job import Order, read_rules, read_scorers, read_thresholds, unseal, write_rules
from evals_server.jobs.recorded import answered_rows, load_recordings
from evals_server.jobs.rows import JobRows, rows_of_gate, rows_of_run
from evals_server.scorers.base import Scorer
from evals_server.scorers.catalog import parse_scorer
from evals_server.scorers.panel import metrics_of
from evals_server.store import history, jobs, row_sets
from evals_server.targets.base import open_target
from evals_server.verdict.table import Caps, Rules
from evals_server.verdict.thresholds import Threshold


@asynccontextmanager
async def open_plan(
    svc: Services, job: jobs.Job, *, store: bool = True
) -> AsyncIterator[tuple[Plan, list[Side]]]:
    """Yield what the engine needs, and mark the job's `Evaluation` or `Run` as running."""
    suite, order = svc.config.suite(job.subject.suite), Order(**job.order)
    if job.plan is None:
        frozen, rows = await _freeze(svc, job, suite, order)
        if store:
            row_set = await row_sets.save(svc.db, rows)
            await jobs.freeze(svc.db, job, frozen, row_set, personal=any(row.personal for row in rows))
    else:
        frozen, rows = job.plan, await row_sets.load(svc.db, job.row_set)
    scorers = read_scorers(frozen, suite.folder)
    scorers = list((await asyncio.to_thread(with_row_scorers, scorers, {}, rows))[0])
    apps = [None if app is None else AppSettings.model_validate(app) for app in frozen["apps"]]
    calls, rules = _resolve_sides(svc, job, suite, order, apps), read_rules(job, frozen)
    if _fingerprint(svc, calls, scorers) != frozen["calls"]:
        raise FailedPrecondition(
            f"The target or the judge of suite {suite.name!r} was changed while this was interrupted, so its "
            "answers would not be comparable. Start it again."
        )

    recordings = await load_recordings(svc, order, runs_of(job.subject), rows)

    async with AsyncExitStack() as stack:
        timed = limits_latency({**rules.changes.mains_thresholds, **rules.thresholds})
        passages = may_return_passages((call.settings for call in calls), rows)
        passages |= any(recording.has_passages for recording in recordings if recording)
        panel = await stack.enter_async_context(
            svc.open_panel(
                scorers, profile=frozen["profile"], always_latency=timed, expects_passages=passages
            )
        )
        job.subject.state, job.subject.notes[:] = STATE_RUNNING, frozen["notes"]
        job.subject.notes.extend(note for each in recordings if each for note in each.remarks())
        sides = []
        for name, run, call, recording in zip(
            _roles(job), runs_of(job.subject), calls, recordings, strict=True
        ):
            settings, build = call.settings, run.deployment
            run.state, run.dataset_sha256 = STATE_RUNNING, frozen["dataset_sha256"]
            run.judge_model, run.judge_rubric_ref = panel.judge_model, panel.rubric_ref
            if recording:
                sides.append(Side.recorded(name, recording))
                continue
            build.url = redact(public_url(settings.url))
            identity = [canonical(build.commit), build.deployed_at.ToNanoseconds(), settings.version_path]
            target = stack.enter_context(open_target(settings, svc.pool, withheld=call.withheld))
            identity += [settings.call_fingerprint()]
            sides.append(Side(name, target, settings.concurrency, build.commit, fingerprint(identity)))
        known = await load_corrections(svc.db, suite.name, job.instance, scorers, frozen["profile"])
        yield Plan(rows, panel, rules, known, fresh_grades=order.fresh_main), sides


async def _freeze(
    svc: Services, job: jobs.Job, suite: Suite, order: Order
) -> tuple[dict[str, Any], list[Row]]:
    """Work out a new job's plan, in its stored form. What cannot be asked or checked is refused here."""
    runs = runs_of(job.subject)
    if own := order.brief:
        scorers = tuple(parse_scorer(entry, folder=suite.folder) for entry in own["scorers"])
        thresholds = read_thresholds(own["thresholds"])
        suite = replace(suite, scorers=scorers, thresholds=thresholds, profile=own["profile"])
        found = JobRows(await row_sets.load(svc.db, own["row_set"]))
    elif job.is_gate:
        found = await rows_of_gate(svc, suite, order.app_dir, runs)
        if (
            job.instance
            and not (order.url or runs[0].recorded_from)
            and suite.target.url
            and suite.calls["candidate"] == suite.calls["run"]
        ):
            found.notes.append(
                f"No address was given for {job.instance}, so the suite's own target was asked."
            )
    else:
        found = await rows_of_run(svc, suite, job.instance, with_reviewed=order.is_partial)
    if order.answered_only:
        found = found.only(await answered_rows(svc, order, runs, found.rows))
    elif order.is_partial:
        found = found.only(await asyncio.to_thread(choose_rows, found.rows, order.row_ids, order.tags))
    # The operator's assertions get their minimum first, so that an app's file cannot loosen it.
    operators_rows = [row for row in found.rows if row.source != "app"]
    _, thresholds = await asyncio.to_thread(with_row_scorers, suite.scorers, suite.thresholds, operators_rows)
    suite = replace(suite, thresholds=thresholds)
    merged = await asyncio.to_thread(merge_app, suite, found.apps[0], svc.config.judge)
    scorers, mains_thresholds = await asyncio.to_thread(_with_mains_rules, svc, suite, found, merged)
    changes = replace(found.changes, mains_thresholds=mains_thresholds)
    scorers, thresholds = await asyncio.to_thread(with_row_scorers, scorers, merged.thresholds, found.rows)
    merged = replace(merged, scorers=scorers, thresholds=thresholds)
    calls = _resolve_sides(svc, job, suite, order, found.apps)
    live = [call for call, run in zip(calls, runs, strict=True) if not run.recorded_from]
    if len(live) == 2:
        # Keys are withheld from some addresses, which must not make one app look like two.
        candidate, main = _resolve_sides(svc, job, suite, replace(order, trusted=True), found.apps)
        advice = "Give one its own address, as with --candidate URL, or set `candidate:` in the suite."
        refuse_same_call(candidate.settings, main.settings, advice)
    rows = found.rows
    await asyncio.to_thread(check_rows, rows, [call.settings for call in live])
    thresholds = thresholds_for(rows, merged.thresholds, suite.thresholds, some_rows=order.is_partial)
    found.notes.extend(note_left_out(merged.thresholds, thresholds))

    rounds = suite.rounds if job.is_gate else order.rounds
    floor = {name: threshold for name, threshold in suite.thresholds.items() if name in thresholds}
    caps = choose_caps(
        replace(suite, scorers=merged.scorers),
        Caps(order.max_calls, order.max_cost_usd),
        rows,
        [call.settings for call in calls],
        svc.config.judge,
        recorded=len(calls) - len(live),
        cost_of_an_answer=await _cost_of_an_answer(svc, job)
        if suite.max_cost_usd or order.max_cost_usd
        else 0,
    )
    rules = Rules(thresholds, job.is_gate, rounds, floor, changes, caps=caps, fail_fast=order.fail_fast)
    frozen = write_rules(rules, metrics_of(merged.scorers, profile=suite.profile)) | {
        "scorers": [scorer.to_entry() for scorer in merged.scorers],
        "profile": suite.profile,
        "dataset_sha256": await asyncio.to_thread(dataset_sha256, rows),
        "partial": order.is_partial,
        "notes": [*_withheld(live), *found.notes, *merged.notes],
        "apps": [app.model_dump(mode="json") if app else None for app in found.apps],
        "calls": _fingerprint(svc, calls, merged.scorers),
    }
    return frozen, rows


def _with_mains_rules(
    svc: Services, suite: Suite, found: JobRows, ours: Merged
) -> tuple[tuple[Scorer, ...], dict[str, Threshold]]:
    """Return the scorers to run, and the thresholds at main's own commit if the change could escape them."""
    if found.mains_files is None:
        return ours.scorers, {}
    try:
        mains = merge_app(suite, found.mains_files.settings, svc.config.judge)
    except InvalidAppFile:
        # A fault in main's own file must not fail the change that mends it.
        return ours.scorers, {}
    same_rows = not (found.changes.added or found.changes.dropped)
    if same_rows and (mains.scorers, mains.thresholds) == (ours.scorers, ours.thresholds):
        return ours.scorers, {}
    scorers, thresholds = keep_mains_scorers(ours, mains)
    return scorers, with_row_scorers(scorers, thresholds, found.rows)[1]


async def _cost_of_an_answer(svc: Services, job: jobs.Job) -> float:
    """Return what one call to the app and its judging have cost in the app's latest gates."""
    used = [gate.usage for gate in await history.latest_gates(svc.db, job.subject.suite, job.instance)]
    calls = sum(usage.target.calls for usage in used)
    return calls and sum(usage.target.cost_usd + usage.judge.cost_usd for usage in used) / calls


def _roles(job: jobs.Job) -> Sequence[Role]:
    roles: Sequence[Role] = ("candidate", "main") if job.is_gate else ("run",)
    return roles[: len(runs_of(job.subject))]


def _resolve_sides(
    svc: Services, job: jobs.Job, suite: Suite, order: Order, apps: Sequence[AppSettings | None]
) -> list[SideSettings]:
    def trusted(url: str) -> bool:
        return order.trusted or host_allowed(url, svc.config.gate.allowed_hosts)

    sides = []
    for role, url, app in zip(_roles(job), (order.url, order.main_url), apps, strict=False):
        side = resolve_side(suite, role, url=unseal(url, svc.secret), app=app, trusted=trusted)
        changes: dict[str, Any] = {}
        if order.concurrency and (order.local or order.concurrency < side.settings.concurrency):
            changes["concurrency"] = order.concurrency
        if order.ready_timeout:
            changes["ready_timeout"] = order.ready_timeout
        sides.append(replace(side, settings=side.settings.model_copy(update=changes)))
    return sides


def _withheld(sides: Sequence[SideSettings]) -> list[str]:
    return [
        f"{redact(origin(side.settings.url))} was asked without the suite's key, headers and query. "
        "To send them, add its host to `gate.allowed_hosts`."
        for side in sides
        if side.withheld
    ]


def _fingerprint(svc: Services, sides: Sequence[SideSettings], scorers: Sequence[Scorer]) -> str:
    judge = svc.config.judge if any(scorer.judged for scorer in scorers) else None
    return fingerprint([*(side.settings.call_fingerprint() for side in sides), judge and judge.fingerprint()])
