"""`Runs.Score`: scores and a verdict for answers that the caller sends."""

import asyncio
from collections.abc import Mapping, Sequence

from google.protobuf.json_format import MessageToDict
from pydantic import ValidationError

from evals_api.v1 import runs_pb2 as pb
from evals_api.v1.results_pb2 import VERDICT_ERROR, Reason, Run
from evals_server.config.suites import own_suite
from evals_server.core import limits
from evals_server.core.caller import Caller
from evals_server.core.errors import InvalidInput
from evals_server.core.metric import MEASURED
from evals_server.core.names import check_name
from evals_server.core.rows import Answer, Row
from evals_server.core.text import shorten
from evals_server.datasets.rows import row_from_message
from evals_server.engine.evaluate import score_answers
from evals_server.engine.plan import with_row_scorers
from evals_server.jobs.context import Services
from evals_server.judges.settings import JudgeSettings
from evals_server.scorers.base import Scorer
from evals_server.scorers.catalog import Profile, parse_scorer
from evals_server.scorers.panel import metrics_of
from evals_server.verdict.thresholds import Threshold, metric_of

_ECHOED = ("input", "expected", "answer", "contexts", "messages", "tool_calls", "tags")


async def score(svc: Services, caller: Caller, request: pb.ScoreRequest) -> pb.ScoreResponse:
    check_name("suite", request.suite)
    suite = own_suite(svc.config, caller, request.suite) if request.suite or not request.scorers else None
    rows = await asyncio.to_thread(_rows, request)
    if suite and not request.scorers:
        response = await grade(svc, rows, suite.scorers, suite.thresholds, profile=suite.profile)
    else:
        own = await asyncio.to_thread(lambda: read_scorers([MessageToDict(e) for e in request.scorers]))
        response = await grade(svc, rows, own, {})
    for result in response.results:
        for name in _ECHOED:
            result.ClearField(name)  # type: ignore[arg-type]
    _fit(response)
    return response


async def grade(
    svc: Services,
    rows: Sequence[Row],
    scorers: Sequence[Scorer],
    thresholds: Mapping[str, Threshold],
    *,
    profile: Profile | None = None,
    judge: JudgeSettings | None = None,
    answers: Sequence[Answer] | None = None,
) -> pb.ScoreResponse:
    """Score `answers`, or else each row's `output`. A `judge` replaces the configured one."""
    answers = answers or [row.recorded_answer for row in rows]
    scorers, thresholds = await asyncio.to_thread(with_row_scorers, scorers, thresholds, rows)
    passages = any(answer.contexts for answer in answers)
    async with svc.open_panel(scorers, profile=profile, judge=judge, expects_passages=passages) as panel:
        # Nothing was called, so limits on calls (latency, tokens, errors, rows) have nothing to measure.
        limits_on_scores = {
            name: threshold
            for name, threshold in thresholds.items()
            if (metric := panel.metrics.get(metric_of(name))) and metric not in MEASURED
        }
        results, result = await score_answers(panel, list(zip(rows, answers, strict=True)), limits_on_scores)
    result.write_into(run := Run())
    response = pb.ScoreResponse(
        results=results, metrics=run.metrics, verdict=run.verdict, reasons=run.reasons, usage=run.usage
    )
    if not limits_on_scores:
        _note_broken_scorers(response, scorers)
    return response


def _note_broken_scorers(response: pb.ScoreResponse, scorers: Sequence[Scorer]) -> None:
    """Make it an error if a scorer broke on every row. With no threshold, that would otherwise pass."""
    for scorer in scorers:
        if (summary := response.metrics.get(scorer.name)) and summary.errored and not summary.scored:
            message = f"{scorer.name} errored and scored no row. Each row's score says why."
            response.reasons.append(Reason(metric=scorer.name, verdict=VERDICT_ERROR, message=message))
            response.verdict = VERDICT_ERROR


def _rows(request: pb.ScoreRequest) -> list[Row]:
    if not 1 <= len(request.rows) <= limits.SCORE_ROWS:
        raise InvalidInput(
            f"rows has {len(request.rows):,} entries. Send 1 to {limits.SCORE_ROWS} at a time."
        )
    rows = []
    for index, message in enumerate(request.rows):
        if not message.HasField("output"):
            raise InvalidInput(f"rows[{index}] has no output. Give each row the answer to score.")
        try:
            rows.append(row_from_message(message))
        except ValueError as error:
            raise InvalidInput(f"rows[{index}]: {error}") from None
    return rows


def read_scorers(entries: Sequence[object]) -> Sequence[Scorer]:
    """Parse the scorers that a request names. Raises InvalidInput."""
    if len(entries) > limits.SCORE_SCORERS:
        raise InvalidInput(f"scorers has {len(entries):,} entries. The limit is {limits.SCORE_SCORERS}.")
    scorers: list[Scorer] = []
    try:
        for entry in entries:
            scorers.append(parse_scorer(entry, trusted=False))
    except ValidationError as error:
        causes = "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}".lstrip(": ") for e in error.errors())
        raise InvalidInput(f"scorers[{len(scorers)}]: {causes}") from None
    except ValueError as error:
        raise InvalidInput(f"scorers[{len(scorers)}]: {error}") from None
    try:
        metrics_of(scorers)
    except ValueError as error:
        raise InvalidInput(f"scorers: {error}") from None
    return scorers


def _fit(response: pb.ScoreResponse) -> None:
    limit = 1024
    while limit > 1 and response.ByteSize() > limits.PAGE_BYTES:
        for result in response.results:
            result.shortened = True
            for value in result.scores.values():
                value.reason = shorten(value.reason, limit)
        limit //= 2
