"""Scores one answer from production, whether its trace was read from MLflow or sent over OTLP."""

import hashlib
import time
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager

from evals_api.v1.review_pb2 import ScoredTrace
from evals_api.v1.rows_pb2 import SCORE_STATE_ERRORED, SCORE_STATE_SCORED, RowResult, Score
from evals_server.config.suites import Suite
from evals_server.core.rows import Answer, Row
from evals_server.core.text import fingerprint, shorten
from evals_server.datasets.folder import FROM_TRACES
from evals_server.engine.evaluate import score_answers
from evals_server.engine.plan import open_panel
from evals_server.integrations.spans import Exchange, TraceInfo
from evals_server.jobs.context import Services
from evals_server.production.review import production_tags
from evals_server.scorers.panel import Panel
from evals_server.store.online import REPLY_PREFIX
from evals_server.verdict.thresholds import Threshold, resolve

ATTEMPTS = 12
"""Tries for one trace. The waits between them double from `RETRY_SECONDS`, to a day and a half in all."""
RETRY_SECONDS = 60.0

_ROUNDING = 1e-9
_SHOWN_CHARS = 2_000


def is_sampled(trace_id: str, share: float) -> bool:
    """Choose traces by id, so that replicas agree and a larger share keeps all that a smaller one chose."""
    return int.from_bytes(hashlib.sha256(trace_id.encode()).digest()[:6]) < share * 2**48


class _TraceReplies:
    """The judge's cache, with each reply marked so that it is removed along with the traces."""

    def __init__(self, svc: Services) -> None:
        self._cache = svc.cache

    async def get(self, key: str) -> str | None:
        return await self._cache.get(REPLY_PREFIX + key)

    async def put(self, key: str, reply: str) -> None:
        await self._cache.put(REPLY_PREFIX + key, reply)


def open_online_panel(svc: Services, suite: Suite) -> AbstractAsyncContextManager[Panel]:
    scorers = [scorer for scorer in suite.scorers if not scorer.needs_expected]
    judge, cache = svc.config.judge, _TraceReplies(svc)
    return open_panel(
        scorers, judge, svc.pool, cache, profile=suite.profile, background=True, always_latency=True
    )


async def score_exchange(panel: Panel, trace: TraceInfo, exchange: Exchange) -> RowResult:
    row = Row(trace.id, exchange.question, tags=trace.tags, messages=exchange.messages, personal=True)
    if exchange.failed:
        answer = Answer(error="the trace ended in an error")
    else:
        answer = Answer(exchange.answer, exchange.passages, exchange.tool_calls, trace.latency_ms)
    [result], _ = await score_answers(panel, [(row, answer)])
    return result


def scored_trace(
    suite: Suite, instance: str, trace: TraceInfo, exchange: Exchange, result: RowResult
) -> ScoredTrace:
    """Build what is stored of a scored trace."""
    outside = [
        name
        for name, score in sorted(result.scores.items())
        if _is_outside(score, suite.thresholds.get(name))
    ]
    scored = ScoredTrace(
        trace_id=trace.id,
        suite=suite.name,
        instance=instance,
        outside_limits=outside,
        flagged=bool(outside or exchange.failed or describe_errors(result)),
        result=RowResult(
            row_id=trace.id,
            personal=True,
            input=shorten(exchange.question, _SHOWN_CHARS),
            answer=shorten(exchange.answer, _SHOWN_CHARS),
            error="the trace ended in an error" if exchange.failed else "",
            latency_ms=trace.latency_ms,
            scores=result.scores,
        ),
    )
    scored.started_at.FromMilliseconds(trace.started_ms)
    return scored


def _is_outside(score: Score, limit: Threshold | None) -> bool:
    """Compare one answer with a `min` or `max`. Limits on whole runs, such as p95, have no score to match."""
    if limit is None or score.state != SCORE_STATE_SCORED:
        return False
    too_low = limit.min is not None and score.value < limit.min - _ROUNDING
    return too_low or (limit.max is not None and score.value > resolve(limit.max, 1) + _ROUNDING)


def describe_errors(result: RowResult) -> str:
    """Name the scorers that failed. Their reasons are left out, since a judge's reply may quote the user."""
    broken = sorted(name for name, score in result.scores.items() if score.state == SCORE_STATE_ERRORED)
    return f"{', '.join(broken)} gave no score. Try the scorer with `evals check`." if broken else ""


async def keep_outliers(svc: Services, suite: Suite, rows: Sequence[Row]) -> None:
    added = await svc.folder.append(f"{suite.name}/{FROM_TRACES}", rows) if rows else 0
    svc.counters["online_traces", "kept"] += added


def next_try(attempts: int, *, at_least: float = 0) -> float | None:
    """Return when to try a trace again after this many attempts, or None if it has had them all."""
    wait = max(RETRY_SECONDS * (2 ** (attempts - 1) - 1), at_least)
    return time.time() + wait if attempts < ATTEMPTS else None


def outlier_row(trace: TraceInfo, exchange: Exchange, instance: str) -> Row:
    # One row for a question, however many people ask it.
    asked = fingerprint([instance, exchange.question, [turn.content for turn in exchange.messages]])
    tags = production_tags(trace.id, instance)
    return Row(f"trace-{asked[:12]}", exchange.question, tags=tags, messages=exchange.messages)
