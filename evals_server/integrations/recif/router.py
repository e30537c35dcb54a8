"""Serves Recif's routes for datasets, evaluations, releases and feedback, each behind its scopes."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute

from evals_api.v1 import review_pb2 as pb
from evals_server.core.caller import Caller, Scope
from evals_server.core.errors import InvalidInput, NotFound
from evals_server.core.names import check_name, new_id
from evals_server.integrations.inbound import (
    Authenticate,
    B,
    read_json,
    route,
    token_of,
    unknown_routes,
    validated,
)
from evals_server.integrations.mlflow.client import tracking_uri
from evals_server.integrations.recif import agents, control, evaluations, releases, wire
from evals_server.integrations.recif.scorecards import Scorecard
from evals_server.integrations.recif.wire import Feedback
from evals_server.integrations.spans import UnreadableTrace
from evals_server.jobs.context import Services
from evals_server.jobs.watching import admit_watcher, outcome
from evals_server.production.feedback import (
    TracedAnswer,
    has_traces,
    is_negative,
    look_up_once_sent,
    record_rating,
)
from evals_server.scorers.catalog import PROFILE_MEMBERS, PROFILE_MINIMUM
from evals_server.store import agents as tables
from evals_server.store.releases import of_instance

_AGENT = "/api/v1/agents/{agent}"
_DIGITS = 9


@dataclass(frozen=True, slots=True)
class _Call:
    svc: Services
    caller: Caller
    request: Request

    @property
    def agent(self) -> agents.Agent:
        return agents.find_agent(self.svc, self.caller, self.request.path_params["agent"])

    @property
    def version(self) -> int:
        text = self.request.path_params["version"]
        if not (text.isascii() and text.isdigit() and len(text) <= _DIGITS):
            raise InvalidInput(f"A release's version is a whole number, and {text!r:.40} is not.")
        return int(text)

    async def body(self, model: type[B]) -> B:
        return validated(model, await read_json(self.request))

    async def run(self, field: str, ticket_id: str) -> dict[str, Any]:
        check_name(field, ticket_id, required=True)
        if not (found := await tables.find(self.svc.db, instance=self.agent.instance, ticket_id=ticket_id)):
            raise NotFound(f"The agent has no evaluation {ticket_id!r}. List its evaluations.")
        return wire.run(*found[0])


async def _create_dataset(call: _Call) -> Response:
    svc, agent, new = call.svc, call.agent, await call.body(wire.NewDataset)
    await agents.create_dataset(svc, agent, new.name, wire.ulid("ds_"), new.cases)
    heading = next(each for each in await agents.list_datasets(svc, agent) if each.name == new.name)
    cases = await agents.read_dataset(svc, agent, new.name)
    return wire.data(wire.dataset(agent.instance, heading) | {"cases": cases}, 201)


async def _list_datasets(call: _Call) -> Response:
    agent = call.agent
    return wire.data([wire.dataset(agent.instance, h) for h in await agents.list_datasets(call.svc, agent)])


async def _evaluate(call: _Call) -> Response:
    svc, agent, new = call.svc, call.agent, await call.body(wire.NewEvaluation)
    check_name("version", new.version)
    admit_watcher(svc)
    rows = await agents.rows_of(
        agent, await agents.read_dataset(svc, agent, new.dataset_name), new.dataset_name
    )
    suite, minimum = agent.suite, evaluations.usual_minimum(agent.suite)
    ticket = tables.Ticket(wire.ulid("ev_"), agent.instance, new.dataset_name, new.version or "1", minimum)
    job = await evaluations.start(svc, call.caller, agent, ticket, rows, evaluations.usual_scorers(suite))
    return wire.data(wire.run(ticket, await outcome(svc, job)), 201)


async def _list_runs(call: _Call) -> Response:
    found = await tables.find(call.svc.db, instance=call.agent.instance)
    return wire.data([wire.run(*each) for each in found])


async def _get_run(call: _Call) -> Response:
    return wire.data(await call.run("The evaluation's id", call.request.path_params["run"]))


async def _compare(call: _Call) -> Response:
    ids = {name: call.request.query_params.get(name, "") for name in "ab"}
    if not all(ids.values()):
        raise InvalidInput("Name the two evaluations in the query: ?a=ID&b=ID.")
    return wire.data(wire.comparison(await call.run("a", ids["a"]), await call.run("b", ids["b"])))


async def _risk_profiles(call: _Call) -> Response:
    return wire.data(
        [
            {
                "id": f"rp_{name}",
                "name": name.upper(),
                "min_score": round(PROFILE_MINIMUM[profile] * 100),
                "description": f"Scored on {', '.join(PROFILE_MEMBERS[profile])}.",
            }
            for name, profile in control.PROFILES.items()
            if name != "standard"
        ]
    )


async def _create_release(call: _Call) -> Response:
    agent, new = call.agent, await call.body(wire.NewRelease)
    release = await releases.create(call.svc, call.caller, agent, new.changelog, wire.ulid("ev_"))
    message = "It is being evaluated." if release.job_id else "It is active, since the agent is not gated."
    reply = {"status": "created", "version": release.version, "message": f"Release created. {message}"}
    return wire.data(reply, 201)


async def _list_releases(call: _Call) -> Response:
    instance = call.agent.instance
    return wire.data(wire.releases(instance, await of_instance(call.svc.db, instance)))


async def _get_release(call: _Call) -> Response:
    instance = call.agent.instance
    known = await of_instance(call.svc.db, instance)
    return wire.data(wire.releases(instance, known)[known.index(releases.numbered(known, call.version))])


async def _take_result(call: _Call) -> Response:
    agent, version, result = call.agent, call.version, await call.body(wire.Result)
    passed = result.passed and result.status == "completed"
    release = await releases.decide(call.svc, call.caller, agent, version, passed, result.verdict)
    return wire.data({"version": version, "passed": release.allowed, "verdict": result.verdict})


async def _feedback(call: _Call) -> Response:
    svc, caller, feedback = call.svc, call.caller, await call.body(wire.Feedback)
    agent = agents.find_agent(svc, caller, feedback.agent_id) if feedback.agent_id else None
    # Recif's dashboard sends "pending" until it has learnt the trace's id.
    untraced = feedback.trace_id in ("", "pending")
    trace_id = feedback.conversation_id if untraced else feedback.trace_id
    check_name("trace_id", trace_id)
    rating = pb.SubmitFeedbackRequest(
        trace_id=trace_id or new_id("feedback"),
        value=feedback.value,
        scale=_scale(feedback),
        comment=feedback.comment,
        instance=feedback.agent_id,
        input=feedback.input,
        answer=feedback.answer,
    )
    traced, appended = None, False
    lacks_question = is_negative(rating.value, rating.scale) and not rating.input.strip()
    if lacks_question and not (traced := await _traced_answer(svc, caller, rating)):
        rating.input = feedback.comment.strip()
    if traced or rating.input.strip() or not lacks_question:
        item = await record_rating(svc, caller, rating, traced)
        # An item that is not open has already been decided by a reviewer.
        if agent and item and item.state == pb.REVIEW_STATE_OPEN:
            question = item.input.strip()
            appended = await agents.add_question(svc, agent, rating.trace_id, question, conversation=untraced)
    reply = {"status": "recorded", "trace_id": trace_id, "name": feedback.name, "value": feedback.value}
    return JSONResponse(reply | {"proxied": bool(tracking_uri()), "dataset_appended": appended}, 201)


def _scale(feedback: Feedback) -> pb.FeedbackScale.ValueType:
    """Infer a rating's scale, which Recif does not send. A 1 is one star, or a thumbs-up from a human."""
    if not 0 <= feedback.value <= 5:
        raise InvalidInput(f"value is {feedback.value:g}. Give 0 to 1, or 1 to 5.")
    stars = feedback.value > 1 or (feedback.value == 1 and feedback.source.lower() != "human")
    return pb.FEEDBACK_SCALE_FIVE if stars else pb.FEEDBACK_SCALE_UNIT


async def _traced_answer(
    svc: Services, caller: Caller, rating: pb.SubmitFeedbackRequest
) -> TracedAnswer | None:
    """Read the rated trace, if there is one. If MLflow is down this raises, so the caller tries again."""
    if has_traces(svc, rating.trace_id):
        with suppress(NotFound, UnreadableTrace):
            traced = await look_up_once_sent(svc, caller, rating)
            if rating.instance not in ("", traced.instance):
                raise InvalidInput(f"The trace belongs to another agent than {rating.instance!r}.")
            return traced
    return None


async def _control(call: _Call) -> Response:
    return await control.evaluate(call.svc, call.caller, await call.body(wire.Control))


_Handler = Callable[[_Call], Awaitable[Response]]
_READ: tuple[Scope, ...] = ("read", "platform")
_RUN: tuple[Scope, ...] = ("run", "platform")

ROUTES: list[tuple[str, str, _Handler, tuple[Scope, ...]]] = [
    ("POST", f"{_AGENT}/datasets", _create_dataset, ("review", "platform")),
    ("GET", f"{_AGENT}/datasets", _list_datasets, (*_READ, "review")),
    ("POST", f"{_AGENT}/evaluations", _evaluate, _RUN),
    ("GET", f"{_AGENT}/evaluations", _list_runs, _READ),
    ("GET", f"{_AGENT}/evaluations/compare", _compare, _READ),
    ("GET", f"{_AGENT}/evaluations/{{run}}", _get_run, (*_READ, "run")),
    ("POST", f"{_AGENT}/releases", _create_release, ("gate", "platform")),
    ("GET", f"{_AGENT}/releases", _list_releases, (*_READ, "gate")),
    ("GET", f"{_AGENT}/releases/{{version}}", _get_release, (*_READ, "gate")),
    ("POST", f"{_AGENT}/releases/{{version}}/eval-result", _take_result, ("gate", "platform", "override")),
    ("GET", "/api/v1/risk-profiles", _risk_profiles, _READ),
    ("POST", "/api/v1/feedback", _feedback, ("feedback",)),
    ("POST", "/api/v1/control/evaluate", _control, _RUN),
    ("POST", "/control/evaluate", _control, _RUN),
]


def routes(svc: Services, authenticate: Authenticate) -> list[BaseRoute]:
    # The callback comes last, since it may set off the canary check that reads the other.
    svc.reporters += [Scorecard(svc), control.Callback(svc)]

    async def serve(handler: _Handler, scopes: tuple[Scope, ...], request: Request) -> Response:
        caller = await authenticate(token_of(request))
        caller.require(*scopes)
        return await handler(_Call(svc, caller, request))

    def refusal(handler: _Handler) -> Any:
        return partial(wire.problem, invalid=422) if handler is _control else wire.problem

    return [
        *(
            route(path, [method], partial(serve, handler, scopes), refusal(handler))
            for method, path, handler, scopes in ROUTES
        ),
        unknown_routes("/api/v1/{rest:path}", "See the routes in the manual's page on Recif.", wire.problem),
    ]
