"""Accepts recorded answers in place of a side, and scores a stored job's answers again."""

import asyncio
import base64
from collections.abc import Sequence

from evals_api.v1 import gate_pb2 as pb
from evals_api.v1.results_pb2 import ROLE_ADHOC, ROLE_BASELINE, Evaluation, Run
from evals_api.v1.rows_pb2 import RecordedAnswers, RowResult, Turn
from evals_server.config.suites import Role, Suite
from evals_server.core.caller import Caller
from evals_server.core.errors import InvalidInput
from evals_server.core.names import check_name, new_id, same_commit
from evals_server.core.secrets import redact
from evals_server.core.wire import Subject, runs_of, snapshot_of
from evals_server.jobs import submit
from evals_server.jobs.compare import require_rows
from evals_server.jobs.context import Services
from evals_server.jobs.job import Order
from evals_server.jobs.watching import admit_watcher, outcome


async def rescore(svc: Services, caller: Caller, request: pb.RescoreRequest) -> pb.RescoreResponse:
    stored = require_rows(await submit.find(svc, caller, request.id), request.id)
    sources = [run for run in runs_of(stored.subject) if request.id in (stored.id, run.id)]
    subject: Subject
    if stored.is_gate and request.id == stored.id:
        subject = Evaluation(id=new_id("ev"), advisory=f"It only scored the answers of {stored.id} again.")
        for source, run in zip(sources, (subject.candidate, subject.baseline), strict=False):
            run.CopyFrom(submit.new_run(source.role, source.deployment))
            run.evaluation_id = subject.id
    else:
        subject = submit.new_run(ROLE_ADHOC, sources[0].deployment)
    suite = submit.choose_suite(svc, caller, request.suite or stored.subject.suite, stored.instance)

    async def answers_of(source: Run, run: Run) -> str:
        run.deployment.ClearField("url")
        return await admit_answers(svc, caller, "id", RecordedAnswers(run_id=source.id), run)

    order = Order(
        recorded=[await answers_of(*pair) for pair in zip(sources, runs_of(subject), strict=True)],
        rescored=True,
        answered_only=bool(stored.plan and stored.plan.get("partial")),
    )
    if request.wait:
        admit_watcher(svc)
    job = await submit.start(svc, caller, suite, subject, order, request.request_id)
    return pb.RescoreResponse(result=snapshot_of(await outcome(svc, job) if request.wait else job.subject))


async def admit_answers(svc: Services, caller: Caller, field: str, given: RecordedAnswers, run: Run) -> str:
    """Check a request's recorded answers, name their source in `run`, and return them for an order."""
    check_name(f"{field}.name", given.name)
    if run.deployment.url:
        raise InvalidInput(
            f"A side has either an address or recorded answers. Leave out its url, or {field}."
        )
    if bool(given.run_id) == bool(given.answers):
        raise InvalidInput(f"{field} takes either a run_id or answers.")
    if given.answers:
        run.recorded_from = given.name or "the request"
        return await asyncio.to_thread(_encode, given)

    job = await submit.find(svc, caller, given.run_id)
    require_rows(job, given.run_id)
    source = next((each for each in runs_of(job.subject) if each.id == given.run_id), runs_of(job.subject)[0])
    ours, theirs = run.deployment, source.deployment
    if ours.instance and theirs.instance not in ("", ours.instance):
        raise InvalidInput(f"{source.id} holds answers of {theirs.instance!r}, not of {ours.instance!r}.")
    if ours.commit and theirs.commit and not same_commit(ours.commit, theirs.commit):
        raise InvalidInput(f"{source.id} holds answers of commit {theirs.commit}, not of {ours.commit}.")
    if run.role == ROLE_BASELINE:
        ours.commit = ours.commit or theirs.commit
    run.recorded_from = source.id
    return _encode(RecordedAnswers(run_id=source.id))


def _encode(given: RecordedAnswers) -> str:
    """Serialise answers for the store, which no secret may reach."""
    for result in given.answers:
        replies: list[RowResult | Turn] = [result, *result.transcript]
        for part in replies:
            part.answer, part.contexts[:] = redact(part.answer), list(map(redact, part.contexts))
            for call in part.tool_calls:
                call.arguments = redact(call.arguments)
        result.error, result.interrupted = redact(result.error), redact(result.interrupted)
    return base64.b64encode(given.SerializeToString()).decode()


def why_recorded_does_not_count(suite: Suite, caller: Caller, gate: Evaluation) -> str:
    """Say why a gate on a server does not count for promotion, if someone else could supply its answers."""
    roles: Sequence[Role] = ("candidate", "main")
    for role, run in zip(roles, runs_of(gate), strict=False):
        # A `recorded` target also takes the answers in the app's golden.jsonl, which a pull request writes.
        from_repository = (
            gate.candidate.deployment.repository and suite.calls[role].filled.get("type") == "recorded"
        )
        if (run.recorded_from or from_repository) and not caller.local and role not in suite.allow_recorded:
            whose = "Main's" if role == "main" else "The candidate's"
            return f"{whose} answers were recorded, and the suite's `allow_recorded` does not list {role}."
    return ""
