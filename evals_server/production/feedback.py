"""Takes users' ratings, from our API or from MLflow, and queues the disliked answers for review."""

import asyncio
import logging
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from evals_api.v1 import review_pb2 as pb
from evals_api.v1.rows_pb2 import ChatMessage
from evals_server.config.suites import Suite
from evals_server.core.caller import Caller, matches
from evals_server.core.errors import EvalsError, InvalidInput, NotFound, PermissionDenied
from evals_server.core.limits import MB, NAME_CHARS
from evals_server.core.names import check_name, new_id
from evals_server.core.secrets import redact_keys
from evals_server.core.text import fingerprint, shorten
from evals_server.integrations.mlflow.client import Mlflow, tracking_uri
from evals_server.integrations.mlflow.traces import (
    SOURCE_PREFIX,
    Feedback,
    Trace,
    TraceUnderWay,
    get_trace,
    read_trace,
    write_feedback,
)
from evals_server.integrations.spans import QUESTION_CHARS, Exchange, TraceInfo, UnreadableTrace
from evals_server.jobs.context import Services
from evals_server.store import online, review

log = logging.getLogger(__name__)

ARRIVAL_SECONDS = 8.0
"""Tracing libraries send traces in batches, up to 5 s apart, so a quick rating can come before its trace."""

_COMMENT_CHARS = 10_000
_ANSWER_CHARS = 100_000
_PASSAGES = 50
_PASSAGE_CHARS = 2_000
_COPY_SECONDS = 2.0
_EXPORT_SECONDS = 6.0
"""A trace whose root has not come this long after its other spans is read as it is."""
_MLFLOW_ID = "tr-"
_OTLP_ID = re.compile(r"[0-9a-fA-F]{32}")

SCALE_NAMES = {
    pb.FEEDBACK_SCALE_UNIT: "unit",
    pb.FEEDBACK_SCALE_FIVE: "five",
    pb.FEEDBACK_SCALE_THUMBS: "thumbs",
}

_DOWN = frozenset({"no", "false", "down", "thumbs_down", "bad", "negative", "dislike", "incorrect", "👎"})
_RATING_NAME = re.compile(
    r"^feedback$|thumb|rating|^user(?:[_ .-]?(?:feedback|satisfaction|score|vote))?$", re.I
)


@dataclass(frozen=True, slots=True)
class TracedAnswer:
    """What a trace holds, with the suite and the instance that it belongs to."""

    exchange: Exchange
    suite: Suite
    instance: str


def is_negative(value: float, scale: pb.FeedbackScale.ValueType) -> bool:
    """Tell whether a rating is negative. A value off its scale is refused: the scale is likely missing."""
    if scale == pb.FEEDBACK_SCALE_UNIT and 0 <= value <= 1:
        return value < 0.6
    if scale == pb.FEEDBACK_SCALE_FIVE and 1 <= value <= 5:
        return value < 3
    if scale == pb.FEEDBACK_SCALE_THUMBS and value in (-1, 0, 1):
        return value < 1
    raise InvalidInput(
        f"value {value:g} is not on its scale. Give 0 to 1; or 1 to 5 with scale FEEDBACK_SCALE_FIVE; "
        "or 1, 0 or -1 with scale FEEDBACK_SCALE_THUMBS."
    )


def complaint(trace: Trace) -> str | None:
    """Return the comments of those who rated the trace down, which may be empty, or None if nobody did."""
    down = [
        assessment for assessment in trace.assessments if _by_a_person(assessment) and _is_down(assessment)
    ]
    return "\n".join(filter(None, (assessment.get("rationale") for assessment in down))) if down else None


def _by_a_person(assessment: Mapping[str, Any]) -> bool:
    source = assessment.get("source", {})
    if assessment.get("valid") is False or source.get("source_id", "").startswith(SOURCE_PREFIX):
        return False
    # `mlflow.log_feedback` says CODE unless told otherwise, and many apps leave it at that.
    unstated = (source.get("source_type"), source.get("source_id")) == ("CODE", "default")
    named_so = _RATING_NAME.search(assessment.get("assessment_name", "")) is not None
    return source.get("source_type") == "HUMAN" or (unstated and named_so)


def _is_down(assessment: Mapping[str, Any]) -> bool:
    value = assessment.get("feedback", {}).get("value")
    if isinstance(value, str) and re.sub(r"[ -]", "_", value.strip().lower()) in _DOWN:
        return True
    try:
        number = float(value)
    except (ValueError, TypeError):
        return False
    if number <= 0:
        return True
    # A bare 1 is a thumbs-up; only a stated scale makes it one star.
    five = number > 1 or assessment.get("metadata", {}).get("scale") in ("five", "1-5")
    scale = pb.FEEDBACK_SCALE_FIVE if five and number >= 1 else pb.FEEDBACK_SCALE_UNIT
    return number <= 5 and is_negative(number, scale)


async def submit_feedback(
    svc: Services, caller: Caller, request: pb.SubmitFeedbackRequest
) -> pb.SubmitFeedbackResponse:
    item = await record_rating(svc, caller, request)
    return pb.SubmitFeedbackResponse(
        negative=bool(item), queued=bool(item and item.state == pb.REVIEW_STATE_OPEN)
    )


async def record_rating(
    svc: Services, caller: Caller, request: pb.SubmitFeedbackRequest, traced: TracedAnswer | None = None
) -> pb.ReviewItem | None:
    """Record a rating, and return its review item if it is negative. Pass `traced` if it has been read."""
    _check(caller, request)
    negative = is_negative(request.value, request.scale or pb.FEEDBACK_SCALE_UNIT)
    stored = None
    if negative:
        if request.input.strip():
            exchange = Exchange(redact_keys(request.input), redact_keys(request.answer))
            traced = TracedAnswer(exchange, svc.config.suite(instance=request.instance), request.instance)
        traced = traced or await look_up_once_sent(svc, caller, request)
        item = new_item(
            request.trace_id, traced.suite.name, traced.instance, traced.exchange, request.comment
        )
        stored = await review.add(svc.db, item)
        if _is_another_answer(caller, stored, item):
            suffix = fingerprint([item.trace_id, item.instance, item.input])[:8]
            item.trace_id = f"{item.trace_id[: NAME_CHARS - 9]}-{suffix}"
            stored = await review.add(svc.db, item)
    svc.counters["feedback", "negative" if negative else "positive"] += 1
    await _copy_to_trace(svc, caller, request, negative)
    return stored


async def look_up(svc: Services, caller: Caller, trace_id: str, instance: str) -> TracedAnswer:
    """Read a trace's question, answer and passages, if the caller may see them."""
    if _is_otlp(svc, trace_id):
        return await _look_up_received(svc, caller, trace_id.lower(), instance)
    if not tracking_uri():
        raise InvalidInput(
            "input is required, since there is no MLflow to read the question from. Send input and answer, "
            "set MLFLOW_TRACKING_URI on the service, or give the id of a trace that it took over OTLP."
        )
    async with Mlflow() as mlflow:
        trace = await get_trace(mlflow, trace_id)
        watcher, owner = await _owner(svc, caller, mlflow, trace)
        instance = owner or instance
        return TracedAnswer(await read_trace(mlflow, trace), suite_of(svc, instance, watcher), instance)


async def _look_up_received(svc: Services, caller: Caller, trace_id: str, instance: str) -> TracedAnswer:
    # Another app's trace is treated as absent, since its id may have been chosen to match.
    found = [t for t in await online.find(svc.db, trace_id) if not t.sender or caller.may_touch(t.sender)]
    if not found:
        raise NotFound(f"No trace {trace_id!r} has arrived. An app may take a few seconds to send one.")
    trace = min(found, key=lambda trace: (trace.sender != instance, not trace.has_root))
    if not trace.has_root and time.time() - trace.received_at < _EXPORT_SECONDS:
        raise TraceUnderWay(f"Trace {trace_id!r} has not fully arrived. Try again shortly.")
    spans = (await online.spans_of(svc.db, [trace]))[trace.key]
    info, exchange, owner = await asyncio.to_thread(read_received, trace, spans)
    watcher = otlp_watcher(svc, owner, info.tags)
    owner = (watcher and watcher.online and watcher.online.instance) or owner
    _require_owner(caller, owner)
    return TracedAnswer(exchange, suite_of(svc, owner or instance, watcher), owner or instance)


def read_received(trace: online.ReceivedTrace, spans: Sequence[bytes]) -> tuple[TraceInfo, Exchange, str]:
    """Read a trace that came over OTLP, with its instance. Raises UnreadableTrace."""
    from evals_server.integrations import otlp

    if trace.size > online.TRACE_BYTES:
        raise UnreadableTrace(f"The trace is over the limit of {online.TRACE_BYTES // MB} MB.")
    info, exchange = otlp.read_trace(trace.id, spans)
    # Only a token for all instances leaves the sender empty, so only its spans can name their own.
    return info, exchange, trace.sender or stated_instance(info.tags)


def otlp_watcher(svc: Services, instance: str, tags: Mapping[str, str]) -> Suite | None:
    """Choose the suite that scores a trace from OTLP. One that names the instance comes before the others."""
    fitting = []
    for suite, settings in svc.config.online("otlp"):
        named = (settings.instance,) if settings.instance else suite.instances
        if settings.selector.matches(tags) and not (instance and named and not matches(instance, named)):
            fitting.append((bool(named) != bool(instance), suite))
    return min(fitting, key=lambda pair: pair[0])[1] if fitting else None


def has_traces(svc: Services, trace_id: str) -> bool:
    """Tell whether there is anywhere to look for the trace with this id."""
    return bool(tracking_uri()) or _is_otlp(svc, trace_id)


def _is_otlp(svc: Services, trace_id: str) -> bool:
    return bool(_OTLP_ID.fullmatch(trace_id) and svc.config.online("otlp"))


def suite_of(svc: Services, instance: str, watcher: Suite | None) -> Suite:
    """Choose the suite whose gates will ask the question. Apps that share an experiment may differ."""
    gating = svc.config.suite(instance=instance)
    if watcher is None or (instance and (watcher.instances or matches(instance, gating.instances))):
        return gating
    return watcher


def instance_of(trace: Trace, configured: str = "") -> str:
    """Name the trace's app. The suite's setting comes first, so an app cannot pose as another."""
    return configured or stated_instance(trace.tags)


def stated_instance(tags: Mapping[str, str]) -> str:
    tagged = tags.get("sg.instance") or tags.get("instance", "")
    return "".join(filter(str.isprintable, tagged[:NAME_CHARS]))


def new_item(trace_id: str, suite: str, instance: str, exchange: Exchange, comment: str) -> pb.ReviewItem:
    """Build a review item. The question stays whole, since it may become a test; other texts are cut."""
    item = pb.ReviewItem(
        trace_id=trace_id,
        suite=suite,
        instance=instance,
        input=exchange.question,
        messages=[ChatMessage(role=turn.role, content=turn.content) for turn in exchange.messages],
        answer=shorten(exchange.answer, _ANSWER_CHARS),
        contexts=[shorten(passage, _PASSAGE_CHARS) for passage in exchange.passages[:_PASSAGES]],
        comment=shorten(redact_keys(comment), _COMMENT_CHARS),
        state=pb.REVIEW_STATE_OPEN,
    )
    item.created_at.GetCurrentTime()
    return item


def _check(caller: Caller, request: pb.SubmitFeedbackRequest) -> None:
    check_name("trace_id", request.trace_id, required=True)
    check_name("instance", request.instance)
    caller.require_instance(request.instance)
    if not request.HasField("value"):
        raise InvalidInput("value is required. Give 0 for a bad answer and 1 for a good one.")
    if len(request.input) > QUESTION_CHARS:
        raise InvalidInput(f"input has {len(request.input):,} characters. The limit is {QUESTION_CHARS:,}.")


async def look_up_once_sent(svc: Services, caller: Caller, request: pb.SubmitFeedbackRequest) -> TracedAnswer:
    """Read the rated trace, waiting a few seconds for it to arrive."""
    may_yet_come = request.trace_id.startswith(_MLFLOW_ID) or _is_otlp(svc, request.trace_id)
    deadline = time.monotonic() + ARRIVAL_SECONDS
    while True:
        try:
            return await look_up(svc, caller, request.trace_id, request.instance)
        except (NotFound, TraceUnderWay):
            if time.monotonic() > deadline or not may_yet_come:
                raise
        await asyncio.sleep(0.5)


def _is_another_answer(caller: Caller, stored: pb.ReviewItem, item: pb.ReviewItem) -> bool:
    """Tell whether the stored item with this id is about a different answer.

    An app's own id may name a whole conversation, and two apps may both number theirs from 1.
    """
    if item.trace_id.startswith(_MLFLOW_ID):
        return not caller.may_touch(stored.instance)
    # An item that was decided long ago has lost its texts.
    return stored.instance != item.instance or stored.input not in ("", item.input)


async def _owner(svc: Services, caller: Caller, mlflow: Mlflow, trace: Trace) -> tuple[Suite | None, str]:
    """Find the suite that watches the trace, if any, and its instance. Refuse a caller without access."""
    watcher, instance = None, instance_of(trace)
    for suite, settings in svc.config.online():
        chosen = settings.selector.matches(trace.tags)
        if chosen and await mlflow.find_experiment(settings.experiment) == trace.experiment_id:
            watcher, instance = suite, instance_of(trace, settings.instance)
            break
    _require_owner(caller, instance)
    return watcher, instance


def _require_owner(caller: Caller, instance: str) -> None:
    if not caller.may_touch(instance):
        raise PermissionDenied(
            f"Token {caller.name!r} is limited to some instances, and the trace is not marked as theirs. "
            "Tag traces with `instance`, or send input and answer."
        )


async def _copy_to_trace(
    svc: Services, caller: Caller, request: pb.SubmitFeedbackRequest, negative: bool
) -> None:
    """Write the rating onto its trace in MLflow. A failure is only logged."""
    if not (tracking_uri() and request.trace_id.startswith(_MLFLOW_ID)):
        return
    scale = request.scale or pb.FEEDBACK_SCALE_UNIT
    feedback = Feedback(
        name="user_feedback",
        source_type="HUMAN",
        source=new_id("rating"),
        value=not negative if scale == pb.FEEDBACK_SCALE_THUMBS else request.value,
        rationale=shorten(redact_keys(request.comment), _COMMENT_CHARS),
        metadata={"scale": SCALE_NAMES[scale], "token": caller.name},
    )
    try:
        async with Mlflow(patience=_COPY_SECONDS) as mlflow:
            trace = await get_trace(mlflow, request.trace_id)
            if caller.instances:
                await _owner(svc, caller, mlflow, trace)
            await write_feedback(mlflow, trace, feedback)
    except EvalsError as error:
        log.info("A rating was not copied to its trace: %s", error)
