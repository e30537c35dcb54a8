"""The routes that Argo Rollouts and Flagger poll while a canary waits for its verdict.

Both controllers repeat one request until they get an answer, so each request starts the gate or finds it.
Argo reads the JSON of the reply. Flagger reads only the HTTP status, and takes 200 to 202 as approval.
"""

import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, Literal

from google.protobuf.json_format import MessageToDict
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Route

from evals_api.v1 import results_pb2 as pb
from evals_api.v1.gate_pb2 import EvaluateRequest, StartEvaluationRequest
from evals_server.core.caller import Caller
from evals_server.core.errors import Exhausted, InvalidInput, Unauthenticated, Unavailable, suggest
from evals_server.core.limits import KB
from evals_server.core.secrets import redact
from evals_server.core.text import fingerprint
from evals_server.integrations.inbound import Authenticate, fill, read_json, read_message, token_of
from evals_server.jobs.context import Services
from evals_server.jobs.reporting import page_of, to_act_on
from evals_server.services import rpcs

Status = Literal["pending", "pass", "warn", "fail", "error"]

RETRIES = 3
PASS_SECONDS = 24 * 3600
"""A build that comes back later than this is gated again, since production has moved on."""

_STATUSES: dict[int, Status] = {
    pb.VERDICT_PASS: "pass",
    pb.VERDICT_WARN: "warn",
    pb.VERDICT_FAIL: "fail",
    pb.VERDICT_ERROR: "error",
}


# Flagger's token is in the body, so anyone can make us read this much.
_BODY_BYTES = 64 * KB
# Not a 5xx or a 429, which Flagger's client would send again.
_REFUSED = 409
# In any other phase the canary is scaled down, or still runs the release before.
_CANARY_IS_UP = ("Progressing", "WaitingPromotion")

_CHOICES = {"fail_on": ("fail", "warn"), "on_error": ("wait", "rollback")}
_KEYS = ("token", "candidate", "main", "instance", "suite", "request_id", "ready_timeout_seconds", *_CHOICES)

Metadata = dict[str, str]


@dataclass(frozen=True, slots=True)
class GateStatus:
    status: Status
    message: str
    evaluation_id: str = ""
    url: str = ""
    attempt: int = 0


def routes(svc: Services, authenticate: Authenticate) -> list[BaseRoute]:
    return [*_argo_routes(svc, authenticate), *_flagger_routes(svc, authenticate)]


async def poll(svc: Services, caller: Caller, request: EvaluateRequest) -> GateStatus:
    """Start the gate that the request describes, or return its status if it has been started.

    No state is kept: the request gives the first gate's id, and each gate's id gives that of its retry.
    """
    start = StartEvaluationRequest.FromString(request.SerializeToString())
    # This form leaves out empty fields, so one added by an upgrade does not start every gate again.
    start.request_id = fingerprint(MessageToDict(request))
    attempt = 1
    while True:
        try:
            evaluation = (await rpcs.call(svc, caller, "Gate.StartEvaluation", start)).evaluation
        except (Exhausted, Unavailable) as error:
            # Our own trouble says nothing of the build, and Argo aborts a rollout after five refusals.
            return GateStatus("pending", redact(str(error)))
        status = _STATUSES.get(evaluation.verdict, "pending")
        if status == "error" and evaluation.state != pb.STATE_CANCELLED and attempt <= RETRIES:
            attempt += 1
        elif status in ("pass", "warn") and time.time() - evaluation.finished_at.seconds > PASS_SECONDS:
            attempt = 1
        else:
            evaluation = await to_act_on(svc, evaluation)
            status, link = _STATUSES.get(evaluation.verdict, "pending"), page_of(svc, evaluation)
            return GateStatus(status, _message(status, evaluation), evaluation.id, link, attempt)
        start.request_id = f"after {evaluation.id}"


def _message(status: Status, evaluation: pb.Evaluation) -> str:
    if evaluation.reasons:
        return " ".join([evaluation.reasons[0].message, *evaluation.notes[:1]])
    return "The gate is still running." if status == "pending" else "Every threshold is kept."


def _argo_routes(svc: Services, authenticate: Authenticate) -> list[BaseRoute]:
    async def measure(request: Request) -> Response:
        caller = await authenticate(token_of(request))
        gate = await read_message(request, EvaluateRequest)
        _check_argo_request(gate)
        # Always JSON with a status: Argo takes a 2xx with any other body as success, conditions unread.
        return JSONResponse(asdict(await poll(svc, caller, gate)))

    return [Route("/v1/argo", measure, methods=["POST"])]


def _check_argo_request(gate: EvaluateRequest) -> None:
    if not gate.candidate.url:
        raise InvalidInput("candidate.url is required. Give the address of the canary or preview Service.")
    if not (gate.candidate.id.strip() or gate.candidate.commit.strip()):
        raise InvalidInput(
            "candidate.id or candidate.commit is required. The canary's address is the same for every "
            "release, so without one a new release would get the last one's verdict. "
            "Pass the pod template's hash (podTemplateHashValue: Latest) as candidate.id."
        )


def _flagger_routes(svc: Services, authenticate: Authenticate) -> list[BaseRoute]:
    async def hook(approves: Callable[[Status, Metadata], bool], request: Request) -> Response:
        payload = await read_json(request, _BODY_BYTES)
        caller = await authenticate(_token(payload))
        metadata = _metadata(payload)
        gate = _flagger_gate(payload, metadata)
        if payload.get("phase") in _CANARY_IS_UP:
            found = await poll(svc, caller, gate)
        else:
            found = GateStatus(
                "pending",
                "The canary is not running in this phase, so there is nothing to ask. Use a hook of type "
                "confirm-traffic-increase or confirm-promotion, not confirm-rollout.",
            )
        return JSONResponse(asdict(found), 200 if approves(found.status, metadata) else _REFUSED)

    return [
        Route("/v1/flagger/confirm", partial(hook, _may_advance), methods=["POST"]),
        Route("/v1/flagger/rollback", partial(hook, _must_roll_back), methods=["POST"]),
    ]


def _may_advance(status: Status, metadata: Metadata) -> bool:
    return status == "pass" or (status == "warn" and metadata.get("fail_on") != "warn")


def _must_roll_back(status: Status, metadata: Metadata) -> bool:
    if status == "error":
        return metadata.get("on_error") == "rollback"
    return status != "pending" and not _may_advance(status, metadata)


def _token(payload: dict[str, Any]) -> str:
    match payload:
        case {"metadata": {"token": str(token)}} if token.strip():
            return token.strip()
    raise Unauthenticated(
        "The webhook's metadata needs a `token`. Make one with: evals token create flagger --scope gate"
    )


def _metadata(payload: dict[str, Any]) -> Metadata:
    metadata: Metadata = payload["metadata"]
    for key, value in metadata.items():
        if key not in _KEYS:
            raise InvalidInput(f"metadata has no key {key[:80]!r}. {suggest(key[:80], _KEYS)}")
        if not isinstance(value, str):
            raise InvalidInput(f"metadata.{key} must be text. Put it in quotes.")
        if key in _CHOICES and value not in _CHOICES[key]:
            raise InvalidInput(f"metadata.{key} must be {' or '.join(_CHOICES[key])}.")
    if not metadata.get("candidate"):
        raise InvalidInput("metadata.candidate is required. Give the address of the NAME-canary Service.")
    return metadata


def _flagger_gate(payload: dict[str, Any], metadata: Metadata) -> EvaluateRequest:
    for key in ("name", "namespace", "checksum"):
        if not isinstance(payload.get(key), str) or not payload[key]:
            raise InvalidInput(
                f"The payload has no {key}, so one release cannot be told from the next. "
                "Use a version of Flagger that sends name, namespace and checksum."
            )
    candidate = {
        "url": metadata["candidate"],
        "instance": metadata.get("instance"),
        "id": f"{payload['namespace']}/{payload['name']}@{payload['checksum']}",
    }
    options = {key: metadata.get(key) for key in ("suite", "request_id", "ready_timeout_seconds")}
    return fill(EvaluateRequest(), {"candidate": candidate, "main": {"url": metadata.get("main")}, **options})
