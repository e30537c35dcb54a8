"""Serves the routes of Ark's evaluator, by grading each evaluation with the `criteria` scorer."""

import asyncio
import hmac
import os
from dataclasses import replace
from typing import Any

from pydantic import Field
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Route

from evals_api.v1.rows_pb2 import SCORE_STATE_SCORED, ModelUsage
from evals_server.core.errors import EvalsError, FailedPrecondition, InvalidInput, Unauthenticated
from evals_server.core.rows import Answer, Row, with_minimum
from evals_server.core.secrets import public_url, redact, register_secret
from evals_server.core.text import shorten
from evals_server.datasets.rows import parse_row
from evals_server.integrations.ark import wire
from evals_server.integrations.ark.cluster import Cluster, open_cluster, readable_namespaces
from evals_server.integrations.ark.models import judge_for
from evals_server.integrations.ark.queries import NoAnswer, QueryContent, QueryRef, read_query
from evals_server.integrations.ark.wire import Parameters, UnknownProvider
from evals_server.integrations.inbound import (
    Authenticate,
    Body,
    RefusalFormat,
    Text,
    read_json,
    route,
    token_of,
    unknown_routes,
    validated,
)
from evals_server.jobs.context import Services
from evals_server.judges.base import JudgeFailed
from evals_server.judges.settings import JudgeSettings
from evals_server.scorers.base import Score
from evals_server.scorers.panel import passes
from evals_server.scorers.rubric import CONDUCT, Criteria, Example
from evals_server.services.score import grade

SERVICE = "ark-evaluator"

_STATUSES = {"INVALID_ARGUMENT": 422, "NOT_FOUND": 500, "FAILED_PRECONDITION": 500}
_UNSUPPORTED = {
    "event": "Event evaluation is not supported by this evaluator. Keep Ark's own evaluator for it.",
    "batch": "Batch evaluation is not supported by an evaluator: Ark's controller carries it out.",
}


class Evaluation(Body):
    type: Text = "direct"
    config: dict[str, Any] = Field(default_factory=dict)
    parameters: dict[str, Any] = Field(default_factory=dict)


class _Direct(Body):
    input: Text = Field(pattern=r"\S")
    output: Text = Field(pattern=r"\S")


def routes(svc: Services, authenticate: Authenticate) -> list[BaseRoute]:
    """Build the Ark listener's routes. ARK_TOKEN opens only these, so it is safe to put in an Evaluator."""
    register_secret(own_token := os.environ.get("ARK_TOKEN", "").strip())
    namespaces = readable_namespaces()

    async def admit(token: str) -> None:
        if not token:
            raise Unauthenticated("Ark sends no credentials, so put the token in the path: /evaluate/TOKEN.")
        if not hmac.compare_digest(token.encode(errors="replace"), own_token.encode(errors="replace")):
            caller = await authenticate(token)
            caller.require("run")
            caller.require_instance("")

    async def run(request: Request) -> Response:
        await admit(request.path_params.get("token") or token_of(request))
        return JSONResponse(await evaluate(svc, namespaces, validated(Evaluation, await read_json(request))))

    async def health(request: Request) -> Response:
        return JSONResponse({"status": "healthy", "service": SERVICE})

    async def ready(request: Request) -> Response:
        up = await svc.db.ping()
        return JSONResponse(
            {"status": "ready" if up else "not ready", "service": SERVICE}, 200 if up else 503
        )

    return [
        Route("/health", health),
        Route("/ready", ready),
        route("/evaluate", ["POST"], run, _ark_error),
        route("/evaluate/{token:path}", ["POST"], run, _ark_error),
        unknown_routes("/{rest:path}", "POST to /evaluate/TOKEN.", lambda request: _plain_error),
    ]


async def evaluate(svc: Services, namespaces: frozenset[str], request: Evaluation) -> wire.Reply:
    # The controller shows `error` to its user, but throws away the body of any other status.
    if request.type in _UNSUPPORTED:
        return wire.failure(_UNSUPPORTED[request.type])
    if request.type not in ("direct", "query", "baseline"):
        raise InvalidInput(f"type is {request.type!r:.40}. Use direct, query or baseline.")
    if not request.parameters:
        raise InvalidInput('parameters is required. Give at least one, such as {"scope": "all"}.')
    parameters = validated(Parameters, request.parameters, "parameters")
    if parameters.provider.lower() not in ("ark", "default", ""):
        raise UnknownProvider(f"provider is {parameters.provider!r:.40}. Only `ark` is supported.")
    examples = parameters.golden_rows()

    async with open_cluster(namespaces) as cluster:
        if request.type == "baseline":
            _check_examples(examples)
            return await _baseline(
                svc, await judge_for(cluster, svc.config.judge, parameters), parameters, examples
            )
        try:
            content, names = await _read_content(cluster, request, parameters)
        except NoAnswer as missing:
            return wire.failure(redact(str(missing)))
        judge = await judge_for(cluster, svc.config.judge, parameters)
    return await _grade_one(svc, judge, parameters, examples, content, names)


async def _read_content(
    cluster: Cluster | None, request: Evaluation, parameters: Parameters
) -> tuple[QueryContent, dict[str, str]]:
    if request.type == "direct":
        direct = validated(_Direct, request.config, "config")
        return QueryContent(direct.input, direct.output), {"query_id": "direct-evaluation"}
    ref = validated(QueryRef, request.config.get("queryRef"), "config.queryRef")
    ref = ref.model_copy(
        update={"namespace": ref.namespace or parameters.query.rpartition("/")[0] or parameters.namespace}
    )
    if cluster is None:
        raise FailedPrecondition("A Query can be read only inside a cluster, with a service account.")
    remit = not CONDUCT.keys().isdisjoint(parameters.criteria(with_context=False))
    content = await read_query(cluster, ref, with_context=not parameters.context, with_remit=remit)
    names = {"query.name": ref.name, "query.namespace": ref.namespace, "query.responseTarget": ref.target}
    return content, names | {"query_id": ref.name}


async def _grade_one(
    svc: Services,
    judge: JudgeSettings,
    parameters: Parameters,
    examples: list[Row],
    content: QueryContent,
    names: dict[str, str],
) -> wire.Reply:
    context = (parameters.context or content.context).strip()
    record = {"input": content.input, "output": content.output, "contexts": [context]}
    try:
        row = parse_row(record | {"min_score": parameters.min_score})
    except ValueError as error:
        raise InvalidInput(f"The input cannot be graded: {error}") from None
    scorer = Criteria(
        scope=parameters.criteria(with_context=bool(context)),
        role=parameters.role,
        remit=content.remit,
        examples=tuple(Example(input=e.input, expected=e.expected[0]) for e in examples if e.expected),
    )
    response = await grade(svc, [row], [scorer], {}, judge=judge)
    metadata = _settings_used(judge, parameters, scorer) | names
    if context:
        metadata["context_source"] = content.context_source or parameters.context_source or "parameter"
    return wire.graded(response.results[0], metadata, response.usage.judge)


def _check_examples(examples: list[Row]) -> None:
    if not examples:
        raise InvalidInput("A baseline evaluation needs the parameter golden-examples, with at least one.")
    for number, example in enumerate(examples, 1):
        if not example.expected:
            raise InvalidInput(f"golden-examples:{number}: it has no expectedOutput. Add one.")


async def _baseline(
    svc: Services, judge: JudgeSettings, parameters: Parameters, examples: list[Row]
) -> wire.Reply:
    context = (parameters.context,) if parameters.context.strip() else ()
    rows = [replace(row, contexts=row.contexts + context) for row in examples]
    rows = with_minimum(rows, parameters.min_score)
    scorer = Criteria(scope=parameters.criteria(with_context=bool(context)), role=parameters.role)
    answers, usage = await _answers_of_judge(svc, judge, rows)
    if all(answer.error for answer in answers):
        return wire.failure(f"The model answered no example: {answers[0].error}", usage)
    response = await grade(svc, rows, [scorer], {}, judge=judge, answers=answers)
    usage.input_tokens += response.usage.judge.input_tokens
    usage.output_tokens += response.usage.judge.output_tokens
    for number, result in enumerate(response.results, 1):
        if (score := result.scores[scorer.name]).state != SCORE_STATE_SCORED:
            return wire.failure(f"Example {number} could not be graded: {score.reason}", usage)
    mean, metadata = response.metrics[scorer.name].mean, _settings_used(judge, parameters, scorer)
    passed = passes(Score(mean), parameters.min_score).value == 1
    return wire.summed(response.results, mean, passed, metadata, usage)


def _settings_used(judge: JudgeSettings, parameters: Parameters, scorer: Criteria) -> dict[str, str]:
    used = {
        "model_used": judge.model,
        "model_base_url": redact(public_url(judge.url)),
        "evaluation_scope": ",".join(scorer.scope),
        "min_score_threshold": wire.decimal(parameters.min_score),
    }
    if unknown := parameters.unknown_criteria():
        used["ignored_scope"] = shorten(",".join(unknown), 500)
    return used


def _ark_error(request: Request) -> RefusalFormat:
    def render(error: EvalsError, status: int, message: str) -> Response:
        status = 400 if isinstance(error, UnknownProvider) else _STATUSES.get(error.code, status)
        return _plain_error(error, status, message)

    return render


def _plain_error(error: EvalsError, status: int, message: str) -> Response:
    return JSONResponse({"detail": message}, status)


async def _answers_of_judge(
    svc: Services, settings: JudgeSettings, rows: list[Row]
) -> tuple[list[Answer], ModelUsage]:
    """Put the questions to the judge's own model, as a baseline for what a bare model achieves."""
    from evals_server.judges.judge import open_judge

    usage = ModelUsage()

    async def answer(row: Row) -> Answer:
        try:
            return Answer(await judge.write(row.conversation, usage))
        except JudgeFailed as failure:
            return Answer(error=str(failure))

    with open_judge(settings, svc.pool, svc.cache) as judge:
        return await asyncio.gather(*map(answer, rows)), usage
