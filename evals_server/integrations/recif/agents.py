"""Recif's agents and their datasets. An agent is an instance, and its suite says how to call it."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace

from evals_server.config.starters import AGENT_STARTERS
from evals_server.config.suite_rows import combine_rows, load_reviewed, load_rows
from evals_server.config.suites import Suite
from evals_server.core.caller import Caller, matches
from evals_server.core.errors import NotFound, suggest
from evals_server.core.names import check_name
from evals_server.core.rows import Row
from evals_server.core.text import fingerprint
from evals_server.datasets.files import build_rows
from evals_server.datasets.rows import content_id
from evals_server.jobs.context import Services
from evals_server.store import agents
from evals_server.store.agents import Case, Heading

STARTER_DATASET = "golden-example"


@dataclass(frozen=True, slots=True)
class Agent:
    instance: str
    suite: Suite


def find_agent(svc: Services, caller: Caller, instance: str) -> Agent:
    check_name("The agent's id", instance, required=True)
    caller.require_instance(instance)
    suite = svc.config.suite(instance=instance)
    # Falling back to the first suite would score another agent's answers as this one's.
    if suite.instances and not matches(instance, suite.instances):
        raise NotFound(f"No suite says how to call the agent {instance!r}. Add it to a suite's `instances`.")
    return Agent(instance, suite)


async def list_datasets(svc: Services, agent: Agent) -> list[Heading]:
    """List the agent's datasets. Questions from negative feedback are added to the first."""
    starter_id = f"ds_0{fingerprint(agent.instance)[:25].upper()}"
    starters = Heading(starter_id, STARTER_DATASET, len(AGENT_STARTERS), 0, 0)
    return await agents.headings(svc.db, agent.instance, starters)


async def create_dataset(
    svc: Services, agent: Agent, name: str, dataset_id: str, cases: Sequence[Case]
) -> None:
    """Store a dataset. It replaces one of the same name, but keeps the questions from feedback."""
    check_name("name", name, required=True)
    await rows_of(agent, cases, "cases")
    await agents.add_dataset(svc.db, agent.instance, name, dataset_id, cases)


async def read_dataset(svc: Services, agent: Agent, name: str) -> list[Case]:
    check_name("dataset_name", name, required=True)
    cases = await agents.cases(svc.db, agent.instance, name)
    if cases is None and name != STARTER_DATASET:
        names = [heading.name for heading in await list_datasets(svc, agent)]
        raise NotFound(f"Agent {agent.instance!r} has no dataset {name!r}. {suggest(name, names)}")
    added = await agents.questions(svc.db, agent.instance, name)
    return [*(AGENT_STARTERS if cases is None else cases), *added]


async def add_question(
    svc: Services, agent: Agent, trace_id: str, question: str, *, conversation: bool = False
) -> bool:
    """Add a question whose answer was rated down, once. A trace has one, and a `conversation` many."""
    name = (await list_datasets(svc, agent))[0].name
    case = {"input": question, "metadata": {"source": "negative_feedback", "trace_id": trace_id}}
    # With the new one, since one case that cannot be asked would stop every evaluation of the agent.
    *known, _ = await rows_of(agent, [*await read_dataset(svc, agent, name), case], name)
    if any(row.input == question for row in known):
        return False
    origin = fingerprint([trace_id, question]) if conversation else trace_id
    return await agents.add_question(svc.db, agent.instance, name, origin, case)


async def rows_of(agent: Agent, cases: Sequence[Case], name: str) -> list[Row]:
    """Turn cases into rows. An error about a case counts them from 1."""

    def build() -> list[Row]:
        check = agent.suite.target.check_row
        rows = build_rows(enumerate(cases, 1), name, check=lambda row: check(_for_agent(agent, row)))
        return [_for_agent(agent, row) for row in rows]

    return await asyncio.to_thread(build)


async def every_question(svc: Services, agent: Agent) -> list[Row]:
    """Return the rows of the suite, of the agent's datasets and of review.

    The starter questions are used only if the suite has no rows and the agent no dataset of its own.
    """
    suite = agent.suite
    shared = await load_rows(suite, svc.folder) if suite.dataset.path or suite.dataset.rows else []
    shared = [row for row in shared if matches(agent.instance, (row.tags.get("instance", "*"),))]
    reviewed = await load_reviewed(suite, svc.folder, agent.instance)
    headings = await list_datasets(svc, agent)
    own = []
    for heading in headings:
        if heading.created_at or not (shared or headings[0].created_at):
            cases = await read_dataset(svc, agent, heading.name)
        else:
            cases = await agents.questions(svc.db, agent.instance, heading.name)
        own.append(await rows_of(agent, cases, heading.name))
    # A person has since given these questions their right answers.
    answered = {row.input for row in reviewed}
    own = [[row for row in rows if row.expected or row.input not in answered] for rows in own]
    return await asyncio.to_thread(_merged, agent, [shared, *own, reviewed])


def _merged(agent: Agent, datasets: Sequence[Sequence[Row]]) -> list[Row]:
    """Combine datasets so that a case which several of them hold is asked, and counted, once."""
    seen: set[str] = set()
    distinct = []
    for dataset in datasets:
        rows = [_for_agent(agent, row) for row in dataset]
        contents = list(map(content_id, rows))
        distinct.append([row for row, content in zip(rows, contents, strict=True) if content not in seen])
        seen.update(contents)
    return combine_rows(*distinct)


def _for_agent(agent: Agent, row: Row) -> Row:
    """Set the row's `instance` tag to the agent's id, so that a row cannot call another agent."""
    return replace(row, tags={**row.tags, "instance": agent.instance})
