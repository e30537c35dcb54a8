"""The route that an Argo Rollouts `web` metric polls."""

from dataclasses import asdict

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Route

from evals_api.v1.gate_pb2 import EvaluateRequest
from evals_server.core.errors import InvalidInput
from evals_server.integrations.inbound import Authenticate, read_message, token_of
from evals_server.integrations.polling import poll
from evals_server.jobs.context import Services


def routes(svc: Services, authenticate: Authenticate) -> list[BaseRoute]:
    async def measure(request: Request) -> Response:
        caller = await authenticate(token_of(request))
        gate = await read_message(request, EvaluateRequest)
        _check(gate)
        # Always JSON with a status: Argo takes a 2xx with any other body as success, conditions unread.
        return JSONResponse(asdict(await poll(svc, caller, gate)))

    return [Route("/v1/argo", measure, methods=["POST"])]


def _check(gate: EvaluateRequest) -> None:
    if not gate.candidate.url:
        raise InvalidInput("candidate.url is required. Give the address of the canary or preview Service.")
    if not (gate.candidate.id.strip() or gate.candidate.commit.strip()):
        raise InvalidInput(
            "candidate.id or candidate.commit is required. The canary's address is the same for every "
            "release, so without one a new release would get the last one's verdict. "
            "Pass the pod template's hash (podTemplateHashValue: Latest) as candidate.id."
        )
