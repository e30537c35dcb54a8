"""The Gate service's evaluations."""

from collections.abc import AsyncGenerator
from typing import Literal

from evals_api.v1 import gate_pb2 as pb
from evals_api.v1.events_pb2 import Event
from evals_api.v1.results_pb2 import ROLE_BASELINE, ROLE_CANDIDATE, Deployment, Evaluation
from evals_server.config.plan_checks import PARTIAL
from evals_server.config.sides import is_same_call, resolve_side
from evals_server.config.suites import Suite
from evals_server.core.caller import Caller
from evals_server.core.errors import InvalidInput, NotFound
from evals_server.core.names import new_id
from evals_server.core.paging import Page
from evals_server.core.wire import Subject, runs_of
from evals_server.jobs import submit, worker
from evals_server.jobs.context import Services
from evals_server.jobs.job import Order
from evals_server.jobs.submit import check_deployment
from evals_server.jobs.watching import admit_watcher, outcome, watch
from evals_server.reporters.wire_wording import word_subject
from evals_server.services.rescoring import admit_answers, why_recorded_does_not_count
from evals_server.store import history
from evals_server.store.jobs import Job

_RECORDED: tuple[Literal["candidate_answers", "main_answers"], ...] = ("candidate_answers", "main_answers")


async def evaluate(svc: Services, caller: Caller, request: pb.EvaluateRequest) -> AsyncGenerator[Event, None]:
    admit_watcher(svc)
    return watch(svc, await _start(svc, caller, request))


async def start_evaluation(
    svc: Services, caller: Caller, request: pb.StartEvaluationRequest
) -> pb.StartEvaluationResponse:
    if request.dry_run:
        return pb.StartEvaluationResponse(
            estimate=await submit.dry_run(svc, caller, *await _read(svc, caller, request))
        )
    if request.wait:
        admit_watcher(svc)
    job = await _start(svc, caller, request)
    return pb.StartEvaluationResponse(
        evaluation=_gate(await outcome(svc, job) if request.wait else job.subject)
    )


async def get_evaluation(
    svc: Services, caller: Caller, request: pb.GetEvaluationRequest
) -> pb.GetEvaluationResponse:
    return pb.GetEvaluationResponse(evaluation=_gate((await _find(svc, caller, request.id)).subject))


async def watch_evaluation(
    svc: Services, caller: Caller, request: pb.WatchEvaluationRequest
) -> AsyncGenerator[Event, None]:
    return watch(svc, await _find(svc, caller, request.id), request.after_sequence)


async def cancel_evaluation(
    svc: Services, caller: Caller, request: pb.CancelEvaluationRequest
) -> pb.CancelEvaluationResponse:
    await worker.cancel(svc, (await _find(svc, caller, request.id)).id, caller.name)
    return pb.CancelEvaluationResponse(evaluation=_gate((await _find(svc, caller, request.id)).subject))


async def list_evaluations(
    svc: Services, caller: Caller, request: pb.ListEvaluationsRequest
) -> pb.ListEvaluationsResponse:
    page, response = Page.filtered(request, caller), pb.ListEvaluationsResponse()
    found = await history.evaluations(svc.db, request, caller.instances, page.after, page.size + 1)
    for _, evaluation in found:
        if evaluation.HasField("comparison"):
            figures = evaluation.comparison
            del figures.lost[:], figures.gained[:], figures.breakdowns[:]
        word_subject(evaluation, brief=True)
    response.next_page_token = page.fill(response.evaluations, found)
    return response


async def _start(
    svc: Services, caller: Caller, request: pb.EvaluateRequest | pb.StartEvaluationRequest
) -> Job:
    return await submit.start(svc, caller, *await _read(svc, caller, request), request.request_id)


async def _read(
    svc: Services, caller: Caller, request: pb.EvaluateRequest | pb.StartEvaluationRequest
) -> tuple[Suite, Evaluation, Order]:
    candidate, main = request.candidate, request.main
    check_deployment("candidate", candidate)
    check_deployment("main", main)
    instance = candidate.instance or main.instance
    suite = submit.choose_suite(svc, caller, request.suite, instance)
    if main.instance not in ("", instance):
        raise InvalidInput(
            f"candidate.instance is {instance!r} but main.instance is {main.instance!r}. One app is never "
            "compared with another's production: name the same instance, or only the candidate's."
        )
    has_own_answers = candidate.url or request.HasField("candidate_answers")
    if instance and (candidate.commit or candidate.id) and not has_own_answers:
        _require_own_call(suite, caller, candidate)
    gate = Evaluation(id=new_id("ev"), candidate=submit.new_run(ROLE_CANDIDATE, candidate))
    if main.url or request.HasField("main_answers") or not instance:
        gate.baseline.CopyFrom(submit.new_run(ROLE_BASELINE, main))
    for run in runs_of(gate):
        run.evaluation_id, run.deployment.instance = gate.id, instance
    recorded = [
        await admit_answers(svc, caller, field, getattr(request, field), run)
        if request.HasField(field)
        else ""
        for field, run in zip(_RECORDED, runs_of(gate), strict=False)
    ]
    is_partial = request.row_ids or request.tags
    gate.advisory = PARTIAL if is_partial else why_recorded_does_not_count(suite, caller, gate)
    order = Order(
        row_ids=list(request.row_ids),
        tags=list(request.tags),
        recorded=recorded,
        url=candidate.url,
        main_url=main.url,
        fresh_main=request.fresh_main,
        ready_timeout=request.ready_timeout_seconds,
        concurrency=request.concurrency,
        max_calls=request.max_calls,
        max_cost_usd=request.max_cost_usd,
        fail_fast=request.fail_fast,
    )
    return suite, gate, order


def _require_own_call(suite: Suite, caller: Caller, candidate: Deployment) -> None:
    """Refuse to grade the suite's own target, which is production, in the name of another build."""
    ours, usual = (
        resolve_side(suite, role, trusted=lambda _: True).settings for role in ("candidate", "run")
    )
    if ours.type == "python" and not caller.local:
        raise InvalidInput(
            f"Suite {suite.name!r} calls a function, so the server's copy would be graded as this build. "
            "Gate a build with `evals gate` in its own checkout."
        )
    if ours.url and is_same_call(ours, usual) and not (ours.version_path and candidate.commit):
        raise InvalidInput(
            "The candidate has no address, so the suite's own target would be graded in its place. Give it "
            "one with --candidate URL, or in candidate.url."
        )


async def _find(svc: Services, caller: Caller, evaluation_id: str) -> Job:
    if evaluation_id.startswith("run_"):
        raise NotFound(f"{evaluation_id!r} is the id of a run. An evaluation's id starts with 'ev_'.")
    return await submit.find(svc, caller, evaluation_id)


def _gate(subject: Subject) -> Evaluation:
    assert isinstance(subject, Evaluation)
    return subject
