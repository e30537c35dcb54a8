"""Start-or-get, for controllers that ask the same thing again and again until they have a verdict."""

import time
from dataclasses import dataclass
from typing import Literal

from google.protobuf.json_format import MessageToDict

from evals_api.v1 import results_pb2 as pb
from evals_api.v1.gate_pb2 import EvaluateRequest, StartEvaluationRequest
from evals_server.core.caller import Caller
from evals_server.core.errors import Exhausted, Unavailable
from evals_server.core.secrets import redact
from evals_server.core.text import fingerprint
from evals_server.jobs.context import Services
from evals_server.jobs.reporting import page_of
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


@dataclass(frozen=True, slots=True)
class Standing:
    status: Status
    message: str
    evaluation_id: str = ""
    url: str = ""
    attempt: int = 0


async def poll(svc: Services, caller: Caller, request: EvaluateRequest) -> Standing:
    """Keeps no state: the request names the first evaluation, and each evaluation names its successor."""
    start = StartEvaluationRequest.FromString(request.SerializeToString())
    # This form leaves out empty fields, so one added by an upgrade does not start every gate again.
    start.request_id = fingerprint(MessageToDict(request))
    attempt = 1
    while True:
        try:
            evaluation = (await rpcs.call(svc, caller, "Gate.StartEvaluation", start)).evaluation
        except (Exhausted, Unavailable) as error:
            # Our own trouble says nothing of the build, and Argo aborts a rollout after five refusals.
            return Standing("pending", redact(str(error)))
        status = _STATUSES.get(evaluation.verdict, "pending")
        if status == "error" and evaluation.state != pb.STATE_CANCELLED and attempt <= RETRIES:
            attempt += 1
        elif status in ("pass", "warn") and time.time() - evaluation.finished_at.seconds > PASS_SECONDS:
            attempt = 1
        else:
            link = page_of(svc, evaluation)
            return Standing(status, _message(status, evaluation), evaluation.id, link, attempt)
        start.request_id = f"after {evaluation.id}"


def _message(status: Status, evaluation: pb.Evaluation) -> str:
    if evaluation.reasons:
        return " ".join([evaluation.reasons[0].message, *evaluation.notes[:1]])
    return "The gate is still running." if status == "pending" else "Every threshold is kept."
