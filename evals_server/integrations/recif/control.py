"""Serves `POST /control/evaluate` in place of Recif's agent runtime, and posts to its callback."""

import asyncio
import secrets
from collections.abc import Sequence

from starlette.responses import JSONResponse, Response

from evals_api.v1.results_pb2 import Run
from evals_server.core.caller import Caller
from evals_server.core.errors import InvalidInput, NotFound
from evals_server.core.names import check_name
from evals_server.core.wire import Subject, runs_of
from evals_server.http.addresses import check_url, host_allowed
from evals_server.http.rest import Rest
from evals_server.integrations.recif import agents, evaluations, wire
from evals_server.integrations.recif.wire import Control
from evals_server.jobs.context import Services
from evals_server.jobs.job import seal, unseal
from evals_server.jobs.reporting import reports_of
from evals_server.jobs.watching import admit_watcher, outcome
from evals_server.reporters.base import ReportContent
from evals_server.scorers.base import Scorer
from evals_server.scorers.catalog import PROFILE_MINIMUM, Profile, profile_scorers
from evals_server.services.score import read_scorers
from evals_server.store import agents as tables

PROFILES: dict[str, Profile] = {"low": "low", "medium": "standard", "standard": "standard", "high": "high"}
_CALLBACK_SECONDS = 30
_FIRST_WAIT = 3
"""Seconds before the first retry. The wait doubles, so that retries outlast a restart of the receiver."""


async def evaluate(svc: Services, caller: Caller, request: Control) -> Response:
    agent = agents.find_agent(svc, caller, request.agent_id)
    check_name("agent_version", request.agent_version)
    if (profile := PROFILES.get(request.risk_profile.strip().lower() or "standard")) is None:
        raise InvalidInput(f"risk_profile is {request.risk_profile!r:.60}. Use low, standard or high.")
    if request.callback_url:
        _check_callback(svc, request.callback_url)
    else:
        admit_watcher(svc)
    scorers = await asyncio.to_thread(_scorers, request, profile)
    ticket = tables.Ticket(
        id=f"eval_{secrets.token_hex(6)}",
        instance=agent.instance,
        dataset="",
        version=request.agent_version,
        minimum=PROFILE_MINIMUM[profile] if request.min_quality_score is None else request.min_quality_score,
        callback=seal(request.callback_url, svc.secret),
    )
    rows = await agents.rows_of(agent, request.dataset, "dataset")
    job = await evaluations.start(svc, caller, agent, ticket, rows, scorers)
    if ticket.callback:
        return JSONResponse({"run_id": ticket.id, "status": "running"}, 202)
    ended = runs_of(await outcome(svc, job))[0]
    ended.reports.extend(await reports_of(svc, job.id))
    return JSONResponse(wire.result(ticket, ended))


class Callback:
    """Posts a run's result to its `callback_url`. As a reporter, it is still sent after a crash."""

    name = evaluations.CALLBACK
    per_commit = releases = False

    def __init__(self, svc: Services) -> None:
        self._svc = svc

    def wants(self, subject: Subject) -> bool:
        return evaluations.is_owed(subject, self.name)

    async def send(self, content: ReportContent) -> str:
        run = content.subject
        assert isinstance(run, Run)
        if not (found := await tables.find(self._svc.db, job_id=run.id)):
            raise NotFound(f"The callback of {run.id} is no longer in the store.")
        ticket = found[0][0]
        url = unseal(ticket.callback, self._svc.secret)
        _check_callback(self._svc, url)
        async with Rest("The callback", url, patience=_CALLBACK_SECONDS, first_wait=_FIRST_WAIT) as receiver:
            await receiver.request("POST", json=wire.result(ticket, run), limit=0)
        return ""


def _scorers(request: Control, profile: Profile) -> Sequence[Scorer]:
    entries = [{name: settings} for name, settings in request.scorers.items()]
    return read_scorers(entries) or profile_scorers(profile)


def _check_callback(svc: Services, url: str) -> None:
    try:
        check_url(url)
    except ValueError as error:
        raise InvalidInput(f"callback_url: {error}") from None
    if not host_allowed(url, svc.config.gate.allowed_hosts):
        raise InvalidInput("callback_url: its host is not allowed. Add it to `gate.allowed_hosts`.")
