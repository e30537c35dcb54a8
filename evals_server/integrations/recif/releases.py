"""Creates an agent's releases, and decides each by a gate on its suite's thresholds."""

import time

from evals_api.v1.results_pb2 import ROLE_CANDIDATE, VERDICT_FAIL, VERDICT_PASS, Deployment, Evaluation
from evals_server.core.caller import Caller
from evals_server.core.errors import FailedPrecondition, NotFound
from evals_server.core.names import new_id
from evals_server.core.rows import with_minimum
from evals_server.integrations.recif.agents import Agent, every_question
from evals_server.integrations.recif.evaluations import owed_reports, usual_minimum
from evals_server.jobs import submit
from evals_server.jobs.context import Services
from evals_server.jobs.job import order_with_own_rows
from evals_server.scorers.panel import PASS_RATE
from evals_server.store import agents, releases
from evals_server.store.agents import Ticket
from evals_server.store.releases import Proposal, Release

RELEASE_DATASET = "release"


class AlreadyDecided(FailedPrecondition):
    code = "ABORTED"


async def create(svc: Services, caller: Caller, agent: Agent, changelog: str, ticket_id: str) -> Release:
    """Create a release and start its gate, unless the suite has no thresholds or the mode is `off`."""
    suite = agent.suite
    gated = bool(suite.thresholds) and svc.config.mode(agent.instance) != "off"
    # The gate comes first: a crash in between then leaves a stray gate, not a release that hangs.
    gate_id = await _start_gate(svc, caller, agent) if gated else ""
    limits = {
        name: limit.model_dump(mode="json", exclude_none=True) for name, limit in suite.thresholds.items()
    }
    settings = {"suite": suite.name, "risk_profile": suite.profile, "thresholds": limits if gated else {}}
    version = await releases.add(
        svc.db, agent.instance, gate_id, Proposal(caller.name, changelog, time.time(), settings)
    )
    if gated:
        ticket = Ticket(ticket_id, agent.instance, RELEASE_DATASET, str(version), usual_minimum(suite))
        await agents.add(svc.db, ticket, gate_id)
    return numbered(await releases.of_instance(svc.db, agent.instance), version)


async def decide(
    svc: Services, caller: Caller, agent: Agent, version: int, passed: bool, why: str
) -> Release:
    """Record an outside result for a pending release. Passing one needs the `override` scope."""
    release = numbered(await releases.of_instance(svc.db, agent.instance), version)
    if not release.verdict:
        if passed:
            caller.require("override")
        verdict = VERDICT_PASS if passed else VERDICT_FAIL
        await releases.decide(svc.db, agent.instance, version, verdict, f"{why} (from {caller.name})".strip())
        release = numbered(await releases.of_instance(svc.db, agent.instance), version)
    if release.allowed != passed:
        state = "passed" if release.allowed else "been rejected"
        raise AlreadyDecided(f"Release {version} has already {state}, and that stands. Create a new release.")
    return release


def numbered(known: list[Release], version: int) -> Release:
    for release in known:
        if release.version == version:
            return release
    raise NotFound(f"The agent has no release {version}. It has {len(known):,}, numbered from 1.")


async def _start_gate(svc: Services, caller: Caller, agent: Agent) -> str:
    suite, rows = agent.suite, await every_question(svc, agent)
    if not rows:
        raise FailedPrecondition(
            f"Agent {agent.instance!r} has only empty datasets. Add a case to gate it on."
        )
    if PASS_RATE.name not in suite.thresholds:
        rows = with_minimum(rows, usual_minimum(suite))
    deployment = Deployment(instance=agent.instance, id=new_id("release"))
    gate = Evaluation(id=new_id("ev"), candidate=submit.new_run(ROLE_CANDIDATE, deployment))
    gate.candidate.evaluation_id = gate.id
    gate.reports.extend(owed_reports())
    order = await order_with_own_rows(svc.db, rows, suite.scorers, suite.thresholds, suite.profile)
    return (await submit.start(svc, caller, suite, gate, order, "")).id
