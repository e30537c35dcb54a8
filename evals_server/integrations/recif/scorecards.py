"""Logs an agent's results in MLflow, where Recif's canary check and scorecards read them.

Both read the newest finished run of the experiment `recif/agents/<id>`. The scorecards pick metrics by name.
The canary check takes the mean of all of a run's metrics, and approves from 0.6 up. So these runs hold only
scores: one latency or count among them would approve every canary.
"""

from evals_api.v1.results_pb2 import VERDICT_PASS, VERDICT_WARN, Run
from evals_server.core.errors import NotFound
from evals_server.core.wire import Subject, runs_of
from evals_server.integrations.mlflow import runs
from evals_server.integrations.mlflow.client import Mlflow
from evals_server.integrations.recif.evaluations import SCORECARD, is_owed, outcome_of, quality_means
from evals_server.jobs.context import Services
from evals_server.reporters.base import ReportContent
from evals_server.reporters.mlflow import metric_key
from evals_server.store import agents, releases

REJECTED = "rejected"
"""The metric that brings the mean of a run that did not pass below zero, however good its scores are."""


class Scorecard:
    name = SCORECARD
    per_commit = False
    releases = True

    def __init__(self, svc: Services) -> None:
        self._svc = svc

    def wants(self, subject: Subject) -> bool:
        return is_owed(subject, self.name)

    async def send(self, content: ReportContent) -> str:
        subject, run = content.subject, runs_of(content.subject)[0]
        metrics = {f"{metric_key(name)}/mean": mean for name, mean in quality_means(run).items()}
        passed = await self._passed(subject)
        if not passed:
            metrics[REJECTED] = -1 - sum(map(abs, metrics.values()))
        tags = {"sg.run_id": run.id, "sg.evaluation_id": run.evaluation_id, "sg.details": content.link}
        async with Mlflow() as mlflow:
            name = f"recif/agents/{run.deployment.instance}"
            experiment = await mlflow.find_experiment(name) or await runs.create_experiment(mlflow, name)
            record = await runs.ensure_run(
                mlflow,
                experiment,
                key="sg.run_id",
                tags=tags,
                name=f"{'passed' if passed else REJECTED} {run.deployment.id}",
                start_ms=subject.created_at.ToMilliseconds(),
            )
            # Also after an error: the check skips other statuses, and would go by an earlier pass.
            ended = subject.finished_at.ToMilliseconds()
            await runs.end_run(mlflow, record, status="FINISHED", metrics=metrics, tags=tags, end_ms=ended)
        return ""

    async def _passed(self, subject: Subject) -> bool:
        if isinstance(subject, Run):
            if not (found := await agents.find(self._svc.db, job_id=subject.id)):
                raise NotFound(f"The evaluation of {subject.id} is no longer in the store.")
            outcome = outcome_of(found[0][0], subject)
            return outcome is not None and outcome.overall.verdict == VERDICT_PASS
        # A release may have been rejected from outside while its gate ran.
        known = await releases.of_instance(self._svc.db, subject.candidate.deployment.instance)
        rejected = any(each.job_id == subject.id and each.verdict and not each.allowed for each in known)
        return subject.verdict in (VERDICT_PASS, VERDICT_WARN) and not rejected
