"""The RPCs that start, watch, list and compare runs, and that tell a caller what they may see."""

from collections.abc import AsyncGenerator
from functools import partial

from evals_api.v1 import runs_pb2 as pb
from evals_api.v1.events_pb2 import Event
from evals_api.v1.results_pb2 import ROLE_ADHOC, TREND_WORSE, Run
from evals_server.config.suites import Suite, own_instances, own_suites
from evals_server.core import limits
from evals_server.core.caller import SCOPES, Caller, Scope
from evals_server.core.errors import FailedPrecondition, InvalidInput, NotFound
from evals_server.core.names import check_name
from evals_server.core.paging import Page
from evals_server.core.wire import runs_of
from evals_server.engine.result import side_by_side
from evals_server.jobs import compare, submit, worker
from evals_server.jobs.context import Services
from evals_server.jobs.job import Order
from evals_server.jobs.submit import check_deployment
from evals_server.jobs.watching import admit_watcher, outcome, watch
from evals_server.reporters.wire_wording import word_answer, word_question, word_subject
from evals_server.services.rescoring import admit_answers
from evals_server.store import answers, history
from evals_server.store.jobs import Job

_COMPARED_AT_ONCE = 25
_READERS: dict[history.NameTable, set[Scope]] = {
    "jobs": {"read"},
    "review_items": {"review"},
    "overrides": {"read", "override"},
}


async def run_suite(
    svc: Services, caller: Caller, request: pb.RunSuiteRequest
) -> AsyncGenerator[Event, None]:
    admit_watcher(svc)
    return watch(svc, await _start(svc, caller, request))


async def start_run(svc: Services, caller: Caller, request: pb.StartRunRequest) -> pb.StartRunResponse:
    if request.dry_run:
        return pb.StartRunResponse(
            estimate=await submit.dry_run(svc, caller, *await _read(svc, caller, request))
        )
    if request.wait:
        admit_watcher(svc)
    job = await _start(svc, caller, request)
    return pb.StartRunResponse(run=runs_of(await outcome(svc, job) if request.wait else job.subject)[0])


async def get_run(svc: Services, caller: Caller, request: pb.GetRunRequest) -> pb.GetRunResponse:
    return pb.GetRunResponse(run=(await _find(svc, caller, request.id))[1])


async def watch_run(
    svc: Services, caller: Caller, request: pb.WatchRunRequest
) -> AsyncGenerator[Event, None]:
    return watch(svc, await _standalone_job(svc, caller, request.id, "Watch"), request.after_sequence)


async def cancel_run(svc: Services, caller: Caller, request: pb.CancelRunRequest) -> pb.CancelRunResponse:
    await worker.cancel(svc, (await _standalone_job(svc, caller, request.id, "Cancel")).id, caller.name)
    return pb.CancelRunResponse(run=(await _find(svc, caller, request.id))[1])


async def list_runs(svc: Services, caller: Caller, request: pb.ListRunsRequest) -> pb.ListRunsResponse:
    page, response = Page.filtered(request, caller), pb.ListRunsResponse()
    found = await history.runs(svc.db, request, caller.instances, page.after, page.size + 1)
    for _, run in found:
        if run.HasField("comparison"):
            del run.comparison.breakdowns[:]
        if not run.evaluation_id:
            word_subject(run, brief=True)
    response.next_page_token = page.fill(response.runs, found)
    return response


async def list_rows(svc: Services, caller: Caller, request: pb.ListRowsRequest) -> pb.ListRowsResponse:
    job, run = await _find(svc, caller, request.id)
    page, response = Page(request), pb.ListRowsResponse()
    read = partial(answers.page, svc.db, job.seq, run.role, uncounted=request.include_uncounted)
    found = await read(page.after, page.size + 1)
    for _, result in found if request.with_wording else ():
        word_answer(result, job.subject.comparison)
    response.next_page_token = page.fill(response.rows, found)
    # The store cuts a page of long texts short, too.
    if found and not response.next_page_token and await read(found[-1][0], 1):
        response.next_page_token = page.token(found[-1][0])
    return response


async def compare_runs(
    svc: Services, caller: Caller, request: pb.CompareRunsRequest
) -> pb.CompareRunsResponse:
    for name in ("candidate_id", "baseline_id"):
        check_name(name, getattr(request, name), required=True)
    job, _ = await _find(svc, caller, request.candidate_id)
    await _find(svc, caller, request.baseline_id)
    page = Page(request)
    pairing = await compare.pair(svc, request.candidate_id, request.baseline_id)
    response = pb.CompareRunsResponse(comparison=None if page.after else pairing.comparison)
    changes = pairing.changes if request.include_unchanged else pairing.moved
    first = page.after[0] if page.after else 0
    wanted = changes[first : first + page.size + 1]
    rows: list[pb.RowComparison] = []
    size = 0
    while len(rows) < len(wanted) and (size <= limits.PAGE_BYTES or len(rows) < 2):
        part = wanted[len(rows) : len(rows) + _COMPARED_AT_ONCE]
        more = await side_by_side(part, pairing.fetch)
        await compare.add_history(svc, job, [row.change for row in more if row.trend == TREND_WORSE])
        if request.with_wording:
            for row in more:
                word_question(row)
        rows += more
        size += sum(row.ByteSize() for row in more)
    response.next_page_token = page.fill(response.rows, [([n], row) for n, row in enumerate(rows, first + 1)])
    return response


async def list_suites(svc: Services, caller: Caller, request: pb.ListSuitesRequest) -> pb.ListSuitesResponse:
    return pb.ListSuitesResponse(
        suites=[
            pb.SuiteInfo(
                name=suite.name,
                target_type=suite.target.type,
                metrics=[metric.name for scorer in suite.scorers for metric in scorer.metrics],
                thresholds=list(suite.thresholds),
                instances=own_instances(caller, suite),
                rounds=suite.rounds,
            )
            for suite in own_suites(svc.config, caller)
        ]
    )


async def _start(svc: Services, caller: Caller, request: pb.RunSuiteRequest | pb.StartRunRequest) -> Job:
    return await submit.start(svc, caller, *await _read(svc, caller, request), request.request_id)


async def _read(
    svc: Services, caller: Caller, request: pb.RunSuiteRequest | pb.StartRunRequest
) -> tuple[Suite, Run, Order]:
    check_deployment("deployment", request.deployment)
    suite = submit.choose_suite(svc, caller, request.suite, request.deployment.instance)
    if request.rounds > limits.ROUNDS:
        raise InvalidInput(f"rounds is {request.rounds:,}. The limit is {limits.ROUNDS}.")
    run, recorded = submit.new_run(ROLE_ADHOC, request.deployment), []
    if request.HasField("answers"):
        if request.rounds:
            raise InvalidInput("Recorded answers have their own rounds. Leave out `rounds`.")
        recorded = [await admit_answers(svc, caller, "answers", request.answers, run)]
    order = Order(
        tags=list(request.tags),
        recorded=recorded,
        url=request.deployment.url,
        concurrency=request.concurrency,
        rounds=request.rounds or 1,
        row_ids=list(request.row_ids),
        max_calls=request.max_calls,
        max_cost_usd=request.max_cost_usd,
    )
    return suite, run, order


async def _find(svc: Services, caller: Caller, run_id: str) -> tuple[Job, Run]:
    job = await submit.find(svc, caller, run_id)
    for run in runs_of(job.subject):
        if run.id == run_id:
            return job, run
    ids = " and ".join(run.id for run in runs_of(job.subject))
    raise NotFound(f"{run_id!r} is the id of an evaluation. Its runs are {ids}.")


async def _standalone_job(svc: Services, caller: Caller, run_id: str, verb: str) -> Job:
    job, _ = await _find(svc, caller, run_id)
    if job.id != run_id:
        raise FailedPrecondition(f"{run_id} is part of a gate. {verb} its evaluation, {job.id}.")
    return job


async def get_caller(svc: Services, caller: Caller, request: pb.GetCallerRequest) -> pb.GetCallerResponse:
    scopes = [scope for scope in SCOPES if scope in caller.scopes]
    return pb.GetCallerResponse(name=caller.name, scopes=scopes, instances=caller.instances)


async def list_names(svc: Services, caller: Caller, request: pb.ListNamesRequest) -> pb.ListNamesResponse:
    for field in ("suite", "instance", "commit"):
        check_name(field, getattr(request, field))
    tables = [table for table, scopes in _READERS.items() if scopes & caller.scopes]

    async def containing(column: history.NameColumn, part: str) -> list[str]:
        return await history.names_containing(svc.db, tables, column, part, caller.instances)

    return pb.ListNamesResponse(
        suites=await containing("suite", request.suite),
        instances=await containing("instance", request.instance),
        commits=await containing("commit_sha", request.commit),
    )
