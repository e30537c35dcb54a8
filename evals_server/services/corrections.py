"""The RPCs that correct a score, and list the corrections."""

from evals_api.v1 import gate_pb2 as pb
from evals_server.core.caller import Caller
from evals_server.core.errors import InvalidInput
from evals_server.core.names import check_name, new_id
from evals_server.core.paging import Page
from evals_server.core.secrets import redact_keys
from evals_server.core.wire import runs_of, snapshot_of
from evals_server.jobs import correcting, submit
from evals_server.jobs.context import Services
from evals_server.store import corrections

_REASON_CHARS = 1000


async def correct_score(
    svc: Services, caller: Caller, request: pb.CorrectScoreRequest
) -> pb.CorrectScoreResponse:
    for name in ("run_id", "actor"):
        check_name(name, getattr(request, name), required=True)
    check_name("metric", request.metric)
    if not request.row_id or not request.HasField("value"):
        raise InvalidInput("row_id and value are required: name the question, and give its right score.")
    if not 0 < len(reason := request.reason.strip()) <= _REASON_CHARS:
        raise InvalidInput(
            f"reason is required: say why the score is wrong, in up to {_REASON_CHARS:,} characters."
        )
    job = await submit.find(svc, caller, request.run_id)
    # A new verdict becomes the commit's status.
    repository = runs_of(job.subject)[0].deployment.repository
    caller.require_repository(repository, job.instance, svc.config.gate.repositories)
    entry = pb.Correction(
        id=new_id("co"),
        run_id=runs_of(job.subject)[0].id if request.run_id == job.id else request.run_id,
        suite=job.subject.suite,
        instance=job.instance,
        metric=request.metric,
        value=request.value,
        actor=request.actor.strip(),
        reason=redact_keys(reason),
        token=caller.name,
    )
    entry.created_at.GetCurrentTime()
    subject = await correcting.correct(svc, job.id, entry, request.row_id, request.round)
    return pb.CorrectScoreResponse(correction=entry, result=snapshot_of(subject))


async def list_corrections(
    svc: Services, caller: Caller, request: pb.ListCorrectionsRequest
) -> pb.ListCorrectionsResponse:
    page, response = Page.filtered(request, caller), pb.ListCorrectionsResponse()
    found = await corrections.page(svc.db, request, caller.instances, page.after, page.size + 1)
    response.next_page_token = page.fill(response.corrections, found)
    return response
