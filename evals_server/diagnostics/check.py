"""Finds what would spoil a suite's first run, by checking its files and asking the app one row."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Literal

from evals_api.v1.rows_pb2 import SCORE_STATE_ERRORED, SCORE_STATE_SCORED, ModelUsage
from evals_server.config.blocks import judge_gap
from evals_server.config.sides import resolve_side
from evals_server.config.suite_rows import load_rows
from evals_server.config.suites import Suite
from evals_server.core.errors import EvalsError, FailedPrecondition, NotFound
from evals_server.core.rows import Answer, Message, Row
from evals_server.core.secrets import MASK, public_url, redact
from evals_server.core.text import count, one_line
from evals_server.datasets.folder import REVIEWED
from evals_server.engine.asking import scored
from evals_server.engine.conversation import ask_row
from evals_server.engine.plan import may_return_passages, with_row_scorers
from evals_server.integrations.mlflow.client import load_prompt
from evals_server.jobs.context import Services
from evals_server.judges.base import Judge, JudgeFailed
from evals_server.reporters.privacy import public_row
from evals_server.reporters.row_wording import score_line
from evals_server.scorers.panel import build_panel
from evals_server.targets.base import open_target
from evals_server.targets.settings import TargetSettings
from evals_server.verdict.thresholds import empty_filter, metric_of

_QUOTED_CHARS = 80
_KEY_ADVICE = (
    "Check the key. `api_key_env` names a variable to send as a Bearer token; "
    'for another header, write `headers: {X-Api-Key: "${NAME}"}`.'
)
_ADVICE = {
    "cannot connect": "Start the app, or correct the target's `url`.",
    "HTTP 400": "Make the target's `request`, or its `model`, what the app takes.",
    "HTTP 401": _KEY_ADVICE,
    "HTTP 403": _KEY_ADVICE,
    "HTTP 404": "Correct the path in the target's `url`.",
    "HTTP 405": "Point the target's `url` at the path that takes a POST.",
    "HTTP 422": "Make the target's `request` the JSON that the app takes.",
}
_MASKED = f"A word was taken for a secret and stored as {MASK}. Write it back in these rows:"


@dataclass(frozen=True, slots=True)
class Finding:
    level: Literal["ok", "warn", "error"]
    part: str
    message: str


class _NoCache:
    """A judge cache that keeps nothing, since a cached reply would hide a judge that is down."""

    async def get(self, key: str) -> str | None:
        return None

    async def put(self, key: str, reply: str) -> None:
        return None


async def check_suite(svc: Services, suite: Suite, *, offline: bool, url: str = "") -> AsyncIterator[Finding]:
    """Yield a finding for each part of the suite. With `offline`, nothing is called, not even S3."""
    part = "dataset"
    try:
        unread = offline and suite.dataset.path.startswith("s3://")
        rows = [] if unread else await load_rows(suite, svc.folder)
        scorers, thresholds = with_row_scorers(suite.scorers, suite.thresholds, rows)
        suite = replace(suite, scorers=scorers, thresholds=thresholds)
        if not suite.thresholds:
            yield Finding("warn", "thresholds", "There are none, so a gate would have nothing to check.")
        if unread:
            yield Finding("warn", part, "It is on S3, so it was not read.")
            return
        if not rows:
            yield Finding("warn", part, "The suite has no questions of its own, so nothing was tried.")
            return
        target = resolve_side(suite, "run", url=url, trusted=lambda _: True).settings
        yield (dataset := await asyncio.to_thread(_check_rows, rows, target))
        variants = {name: settings for name, settings in suite.variants.items() if settings != target}
        for name, settings in variants.items():
            if (fit := await asyncio.to_thread(_check_rows, rows, settings)).level == "error":
                yield Finding("error", name, fit.message)
        gated = [*rows, *await _reviewed_rows(svc, suite)]
        for problem in filter(None, (empty_filter(name, gated) for name in suite.thresholds)):
            yield Finding("error", "thresholds", problem)
        if damaged := [row.id for row in gated if _was_masked(row)]:
            yield Finding("warn", part, f"{_MASKED} {one_line(', '.join(damaged), 500)}")
        part, limited = "scorers", set(map(metric_of, suite.thresholds))
        for scorer in suite.scorers:
            if missing := scorer.missing_dependency():
                raise FailedPrecondition(missing)
            if gap := judge_gap(scorer, svc.config.judge):
                raise FailedPrecondition(gap)
            if warning := scorer.warning(rows):
                yield Finding("warn", scorer.name, warning)
            if (
                scorer.judged
                and scorer.metrics[0].quality
                and not limited & {scorer.name, "pass_rate", "profile"}
            ):
                yield Finding("warn", scorer.name, f"{scorer.name} has no threshold, so no gate fails on it.")
        if offline or dataset.level == "error":
            return

        part, row = "target", next((row for row in rows if not row.personal), rows[0])
        with ExitStack() as stack:
            app, judge = stack.enter_context(open_target(target, svc.pool)), None
            if svc.config.judge and any(scorer.judged for scorer in suite.scorers):
                from evals_server.judges.judge import open_judge

                part = "judge"
                judge = stack.enter_context(open_judge(svc.config.judge, svc.pool, _NoCache()))
            yield _check_answer(target, row, answer := await ask_row(app, row, judge))
            for part, settings in variants.items():
                variant = stack.enter_context(open_target(settings, svc.pool))
                yield replace(_check_answer(settings, row, await ask_row(variant, row, judge)), part=part)
            part = "scorers"
            for finding in await _check_scoring(
                judge, suite, row, answer, may_return_passages([target], rows)
            ):
                yield finding
    except EvalsError as error:
        yield Finding("error", part, redact(str(error)))


def _check_rows(rows: Sequence[Row], target: TargetSettings) -> Finding:
    for row in rows:
        try:
            target.check_row(row)
        except ValueError as error:
            return Finding("error", "dataset", f"Row {row.id!r} cannot be asked: {error}")
    answered = sum(bool(row.expected) for row in rows)
    return Finding("ok", "dataset", f"{count(len(rows), 'question')}, {answered:,} with an expected answer")


async def _reviewed_rows(svc: Services, suite: Suite) -> list[Row]:
    try:
        return await svc.folder.read(f"{suite.name}/{REVIEWED}")
    except NotFound:
        return []


def _was_masked(row: Row) -> bool:
    return any(MASK in text for text in (row.input, *row.expected, *(turn.content for turn in row.messages)))


def _check_answer(target: TargetSettings, row: Row, answer: Answer) -> Finding:
    where = redact(public_url(target.url)) or target.type
    if answer.error:
        why = f"the call for row {row.id} failed" if row.personal else answer.error
        advice = next((text for sign, text in _ADVICE.items() if sign in why), "")
        return Finding("error", "target", f"{where}: {why}\n{advice}".strip())
    facts = [where]
    if answer.latency_ms is not None:
        facts.append(f"{answer.latency_ms:,.0f} ms")
    if answer.contexts:
        facts.append(count(len(answer.contexts), "passage"))
    lines = [", ".join(facts)]
    if not row.personal:
        texts = {"Q": answer.transcript[-1].input if answer.transcript else row.input, "A": answer.text}
        lines += [f"{label}: {one_line(redact(text), _QUOTED_CHARS)}" for label, text in texts.items()]
    return Finding("ok", "target", "\n".join(lines))


async def _check_scoring(
    judge: Judge | None, suite: Suite, row: Row, answer: Answer, expects_passages: bool
) -> list[Finding]:
    panel = await build_panel(
        suite.scorers,
        profile=suite.profile,
        judge=judge,
        load_rubric=load_prompt,
        expects_passages=expects_passages,
    )
    result = public_row(await scored(panel, row, answer, position=0))
    findings = []
    for name, score in () if answer.error else sorted(result.scores.items()):
        line = one_line(score_line(name, score), 500)
        if score.state == SCORE_STATE_SCORED:
            findings.append(Finding("ok", "score", one_line(line, _QUOTED_CHARS)))
        else:
            findings.append(Finding("error" if score.state == SCORE_STATE_ERRORED else "warn", "score", line))
    if judge and not result.usage.judge.calls:
        findings.append(await _check_judge(judge))
    return findings


async def _check_judge(judge: Judge) -> Finding:
    """Call the judge once, for when scoring the sample row did not."""
    try:
        await judge.write([Message("user", "Reply with the word OK.")], ModelUsage())
    except JudgeFailed as error:
        return Finding("error", "judge", redact(str(error)))
    return Finding("ok", "judge", f"{judge.model} answers")
