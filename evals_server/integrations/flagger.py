"""Flagger's webhooks. Flagger reads only the HTTP status, and takes 200 to 202 as approval."""

from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from typing import Any

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Route

from evals_api.v1.gate_pb2 import EvaluateRequest
from evals_server.core.errors import InvalidInput, Unauthenticated, suggest
from evals_server.core.limits import KB
from evals_server.integrations.inbound import Authenticate, fill, read_json
from evals_server.integrations.polling import Standing, Status, poll
from evals_server.jobs.context import Services

# The token is in the body, so anyone can make us read this much.
_BODY_BYTES = 64 * KB
# Not a 5xx or a 429, which Flagger's client would send again.
_REFUSED = 409
# In any other phase the canary is scaled down, or still runs the release before.
_CANARY_IS_UP = ("Progressing", "WaitingPromotion")

_CHOICES = {"fail_on": ("fail", "warn"), "on_error": ("wait", "rollback")}
_KEYS = ("token", "candidate", "main", "instance", "suite", "request_id", "ready_timeout_seconds", *_CHOICES)

Metadata = dict[str, str]


def routes(svc: Services, authenticate: Authenticate) -> list[BaseRoute]:
    async def hook(approves: Callable[[Status, Metadata], bool], request: Request) -> Response:
        payload = await read_json(request, _BODY_BYTES)
        caller = await authenticate(_token(payload))
        metadata = _metadata(payload)
        gate = _gate(payload, metadata)
        if payload.get("phase") in _CANARY_IS_UP:
            standing = await poll(svc, caller, gate)
        else:
            standing = Standing(
                "pending",
                "The canary is not running in this phase, so there is nothing to ask. Use a hook of type "
                "confirm-traffic-increase or confirm-promotion, not confirm-rollout.",
            )
        return JSONResponse(asdict(standing), 200 if approves(standing.status, metadata) else _REFUSED)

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


def _gate(payload: dict[str, Any], metadata: Metadata) -> EvaluateRequest:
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
