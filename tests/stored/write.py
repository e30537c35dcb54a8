"""Writes what this release stores, for later ones to open: `python -m tests.stored.write tests/stored/0.2`.

Run it once for each release that changes a stored format. Never rewrite a released folder.
"""

import asyncio
import json
import os
import shutil
import sys
from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from evals_api.methods import METHODS
from evals_api.v1.results_pb2 import ROLE_ADHOC, STATE_QUEUED, Deployment
from evals_server.config.loading import load_config
from evals_server.core.caller import LOCAL
from evals_server.core.wire import to_json
from evals_server.integrations.recif import agents, releases
from evals_server.jobs.context import open_services
from evals_server.jobs.job import Order
from evals_server.jobs.planning import open_plan
from evals_server.jobs.submit import new_run
from evals_server.services import rpcs
from evals_server.store import jobs
from evals_server.store.tokens import create_token
from tests.support.gates import QuizApp, gate, quiz_suite, run
from tests.support.http_apps import serve
from tests.support.judges import ScriptedJudge

COMMIT = {"instance": "shop", "commit": "c0ffee1"}
RECORDED = {
    "name": "recorded",
    "target": {"type": "recorded"},
    "dataset": {
        "rows": [
            {
                "input": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Où ?"}],
                "output": "À Oslo.",
                "expected": "Oslo",
                "tool_calls": [{"name": "find", "arguments": {"city": "Oslo"}}],
                "min_score": 0.5,
            }
        ]
    },
    "scorers": ["contains"],
    "thresholds": {"contains": {"min": 1}},
}


async def call(svc, name, /, **fields):
    return await rpcs.call(svc, LOCAL, name, METHODS[name].request(**fields))


async def fill(svc, candidate_url, main_url):
    main = {"url": main_url, "commit": "ba5e111"}
    failed = await gate(svc, candidate_url, candidate=COMMIT, main=main)
    await run(svc, suite="recorded")
    correction = {"row_id": "r0", "round": 1, "metric": "judge", "value": 0.25, "reason": "Too short."}
    await call(svc, "Gate.CorrectScore", run_id=failed.candidate.id, actor="dana", **correction)
    await call(svc, "Gate.OverridePromotion", deployment=COMMIT, actor="dana", reason="A known gap.")
    for trace in ("open", "accepted", "dismissed"):
        await call(svc, "Review.SubmitFeedback", trace_id=trace, value=0, input="q3", answer="no idea")
    await call(svc, "Review.AcceptItem", trace_id="accepted", expected="a3.")
    await call(svc, "Review.DismissItem", trace_id="dismissed")

    agent = agents.find_agent(svc, LOCAL, "ag_1")
    await agents.create_dataset(svc, agent, "golden", "ds_1", [{"input": "q1", "expected_output": "a1."}])
    await agents.add_question(svc, agent, "t1", "q2")
    await releases.create(svc, LOCAL, agent, "The first", "ev_1")
    await asyncio.gather(*svc.tasks)

    interrupted = new_run(ROLE_ADHOC, Deployment())
    interrupted.suite, interrupted.state = "recorded", STATE_QUEUED
    job = await jobs.create(
        svc.db, interrupted, asdict(Order()), request_key=None, deadline=60, capacity=None
    )
    async with open_plan(svc, job):
        pass
    return failed, interrupted


async def write(folder, home):
    apps = QuizApp(wrong={1}), QuizApp()
    async with (
        serve(apps[0].handler) as new,
        serve(apps[1].handler) as old,
        serve(ScriptedJudge().handle) as url,
    ):
        scorers = ["contains", "latency_ms", {"judge": {"rubric": "Is it right?"}}]
        limits = {"contains": {"min": 0.5, "tolerance": 0.05}}
        top = {"judge": {"url": url, "model": "m"}, "gate": {"mode": "block"}}
        settings = json.loads(quiz_suite(old, 3, scorers=scorers, thresholds=limits, top=top))
        settings["suites"].append(RECORDED)
        (folder / "suites.yaml").write_text(json.dumps(settings, indent=1) + "\n")
        async with open_services(replace(load_config(folder / "suites.yaml"), path=None)) as svc:
            failed, interrupted = await fill(svc, new, old)
            token = await create_token(svc.db, "reader", ["read"], ["shop"])
            reads = [
                ("Gate.GetEvaluation", {"id": failed.id}),
                ("Gate.CheckPromotion", {"deployment": COMMIT}),
                ("Runs.ListRows", {"id": failed.candidate.id}),
                (
                    "Runs.CompareRuns",
                    {"candidate_id": failed.candidate.id, "baseline_id": failed.baseline.id},
                ),
                ("Gate.ListCorrections", {}),
                ("Runs.ReadDataset", {"name": "quiz/reviewed.jsonl"}),
                *((name, {}) for name in ("Gate.ListEvaluations", "Gate.ListOverrides", "Runs.ListRuns")),
                *(("Review.ListItems", {"state": state}) for state in (1, 2, 3)),
            ]
            replies = [[name, asked, to_json(await call(svc, name, **asked))] for name, asked in reads]
            await svc.cache.flush()
            await svc.db.compact()
    # In two parts, so that no scanner takes it for a live token.
    facts = {"gate": failed.id, "interrupted": interrupted.id, "token": token.split("_"), "replies": replies}
    (folder / "expected.json").write_text(json.dumps(facts, separators=(",", ":")) + "\n")
    shutil.copytree(home, folder / "home", ignore=shutil.ignore_patterns(".*", "*.lock"))


if __name__ == "__main__":
    target = Path(sys.argv[1])
    target.mkdir()
    with TemporaryDirectory() as scratch:
        os.environ["EVALS_HOME"] = scratch
        asyncio.run(write(target, Path(scratch)))
