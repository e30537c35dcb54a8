"""What each release stored opens whole."""

import json
import os
import shutil
from pathlib import Path

import pytest

from evals_api.v1.results_pb2 import VERDICT_PASS
from evals_server.core.caller import LOCAL
from evals_server.core.wire import to_json
from evals_server.integrations.recif import agents
from evals_server.integrations.recif import evaluations as agent_runs
from evals_server.jobs import submit as jobs
from evals_server.store import agents as tickets
from evals_server.store import releases
from evals_server.store.tokens import authenticate
from tests.stored.write import call
from tests.support.gates import events_of

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/expected.json"))


def assert_holds(now, then, where):
    """A later release may add fields, and may word a message anew. It may not lose or change the rest."""
    if isinstance(then, dict):
        for key in then.keys() - {"message", "wording"}:
            assert_holds(now[key], then[key], f"{where}.{key}")
    elif isinstance(then, list):
        for number, (new, old) in enumerate(zip(now, then, strict=True)):
            assert_holds(new, old, f"{where}[{number}]")
    else:
        assert now == then, where


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
async def stored(request, services):
    shutil.copytree(request.param / "home", os.environ["EVALS_HOME"])
    svc = await services((request.param / "suites.yaml").read_text())
    return svc, json.loads((request.param / "expected.json").read_text())


def test_there_is_a_release_to_open():
    assert RELEASES


async def test_results_overrides_reviews_and_datasets_read_as_they_did(stored):
    svc, facts = stored

    for name, asked, reply in facts["replies"]:
        assert_holds(to_json(await call(svc, name, **asked)), reply, name)
    events = await events_of(svc, "Gate.WatchEvaluation", id=facts["gate"])
    assert [event.sequence for event in events] == list(range(1, len(events) + 1))
    assert sum(event.HasField("row") for event in events) == 6 * events[-1].finished.evaluation.rounds


async def test_an_old_result_is_sent_with_its_words(stored):
    svc, facts = stored

    evaluation = (await call(svc, "Gate.GetEvaluation", id=facts["gate"])).evaluation

    assert evaluation.wording.extent.startswith("3 questions")
    assert len(evaluation.wording.metrics) == len(evaluation.comparison.metrics) > 0


async def test_a_token_still_works(stored):
    svc, facts = stored

    caller = await authenticate(svc.db, "the root token", "_".join(facts["token"]))

    assert (caller.name, caller.scopes, caller.instances) == ("reader", {"read"}, ("shop",))


async def test_an_interrupted_run_goes_on(stored):
    svc, facts = stored

    await jobs.resume(svc, facts["interrupted"])

    *_, row, last = await events_of(svc, "Runs.WatchRun", id=facts["interrupted"])
    assert last.finished.run.verdict == VERDICT_PASS
    assert (row.row.result.answer, len(row.row.result.messages)) == ("À Oslo.", 2)


async def test_an_agents_dataset_evaluation_and_release_are_there(stored):
    svc, _ = stored

    cases = await agents.read_dataset(svc, agents.find_agent(svc, LOCAL, "ag_1"), "golden")
    [release] = await releases.of_instance(svc.db, "ag_1")
    [evaluation] = await tickets.find(svc.db, instance="ag_1")

    assert [case["input"] for case in cases] == ["q1", "q2"]
    assert (release.proposal.changelog, release.allowed) == ("The first", True)
    assert agent_runs.outcome_of(*evaluation).means["contains"] == 1


async def test_an_old_gate_can_be_rescored_and_corrected(stored, services):
    facts = stored[1]
    suites = json.loads(stored[0].config.path.read_text())["suites"]
    svc = await services(json.dumps({"suites": [suite | {"scorers": ["contains"]} for suite in suites]}))
    old = (await call(svc, "Gate.GetEvaluation", id=facts["gate"])).evaluation
    lost = old.comparison.lost[0]

    again = (await call(svc, "Gate.Rescore", id=old.id, wait=True)).result.evaluation
    fields = {
        "row_id": lost.row_id,
        "metric": lost.metric,
        "value": 1,
        "actor": "Ada",
        "reason": "It is right.",
    }
    corrected = (await call(svc, "Gate.CorrectScore", run_id=old.id, **fields)).result.evaluation

    assert [each.row_id for each in again.comparison.lost] == [each.row_id for each in old.comparison.lost]
    assert again.candidate.metrics["contains"].mean == old.candidate.metrics["contains"].mean
    assert corrected.comparison.lost_count == old.comparison.lost_count - 1
    rows = (await call(svc, "Runs.ListRows", id=old.candidate.id)).rows
    assert {row.scores[lost.metric].value for row in rows if row.row_id == lost.row_id} == {1}
