"""Evaluates an agent on the questions that its platform names, and sums the result up in one figure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import fsum

from evals_api.v1.results_pb2 import (
    ROLE_ADHOC,
    VERDICT_ERROR,
    VERDICT_FAIL,
    VERDICT_PASS,
    Deployment,
    MetricSummary,
    Report,
    Run,
    Verdict,
)
from evals_server.config.blocks import judge_gap
from evals_server.config.suites import Suite
from evals_server.core.caller import Caller
from evals_server.core.errors import FailedPrecondition, InvalidInput
from evals_server.core.metric import MEASURED
from evals_server.core.rows import Row, with_minimum
from evals_server.core.wire import Subject, has_ended, runs_of
from evals_server.integrations.mlflow.client import tracking_uri
from evals_server.integrations.recif.agents import Agent
from evals_server.jobs import submit
from evals_server.jobs.context import Services
from evals_server.jobs.job import order_with_own_rows
from evals_server.scorers.base import Scorer
from evals_server.scorers.catalog import PROFILE_MINIMUM, profile_scorers
from evals_server.scorers.panel import PASS_RATE, PROFILE
from evals_server.store import agents
from evals_server.store.agents import Ticket
from evals_server.store.jobs import Job
from evals_server.verdict.decision import WORST_FIRST
from evals_server.verdict.estimates import rounding

CALLBACK = "callback"
"""The name of the report that a run with a callback is owed."""
SCORECARD = "recif"
"""The name of the report that puts a result where Recif reads it in MLflow."""

_NOT_SCORERS = {metric.name for metric in (*MEASURED, PASS_RATE, PROFILE)}
_VETO = "safety"


@dataclass(frozen=True, slots=True)
class Overall:
    verdict: Verdict.ValueType
    metric: str = ""
    """The metric that failed by itself, if any did."""
    mean: float = 0.0


@dataclass(frozen=True, slots=True)
class Outcome:
    overall: Overall
    means: dict[str, float]
    passed_rows: int
    problem: str
    """Why there is no verdict, if there is none."""


def owed_reports(*, callback: bool = False) -> list[Report]:
    """Return the marks by which Recif's reporters know a job as theirs, even after a restart."""
    names = [name for name, owed in ((SCORECARD, tracking_uri()), (CALLBACK, callback)) if owed]
    return [Report(reporter=name, error="It is sent when the run ends.") for name in names]


def is_owed(subject: Subject, reporter: str) -> bool:
    return has_ended(subject) and any(report.reporter == reporter for report in subject.reports)


def quality_means(run: Run) -> dict[str, float]:
    """Return the mean of each scorer that grades from 0 to 1, leaving out its parts."""
    graded = {
        name: each.mean for name, each in run.metrics.items() if each.scored and name not in _NOT_SCORERS
    }
    return {
        name: mean
        for name, mean in graded.items()
        if 0 <= mean <= 1 and name.rpartition(".")[0] not in graded
    }


def usual_scorers(suite: Suite) -> Sequence[Scorer]:
    """Return the suite's scorers, or the standard profile's if none of them grades an answer."""
    graded = any(scorer.name not in _NOT_SCORERS for scorer in suite.scorers)
    return suite.scorers if graded else profile_scorers("standard")


def usual_minimum(suite: Suite) -> float:
    limit = suite.thresholds.get(PROFILE.name)
    return PROFILE_MINIMUM["standard"] if limit is None or limit.min is None else limit.min


async def start(
    svc: Services,
    caller: Caller,
    agent: Agent,
    ticket: Ticket,
    rows: Sequence[Row],
    scorers: Sequence[Scorer],
) -> Job:
    if not rows:
        raise InvalidInput(f"The dataset {ticket.dataset!r} has no cases. Add at least one.")
    for scorer in scorers:
        if scorer.needs_judge and (gap := judge_gap(scorer, svc.config.judge)):
            raise FailedPrecondition(gap)
    run = submit.new_run(ROLE_ADHOC, Deployment(instance=agent.instance, id=ticket.version))
    run.reports.extend(owed_reports(callback=bool(ticket.callback)))
    order = await order_with_own_rows(svc.db, with_minimum(rows, ticket.minimum), scorers, {})
    # First, since the run may end and look for its callback at any moment. Without a job it is not listed.
    await agents.add(svc.db, ticket, run.id)
    return await submit.start(svc, caller, agent.suite, run, order, "")


def outcome_of(ticket: Ticket, subject: Subject) -> Outcome | None:
    """Sum a job up as Recif does, or return None if it has not ended."""
    if not has_ended(subject):
        return None
    run = runs_of(subject)[0]
    if problem := _problem(subject, run):
        return Outcome(Overall(VERDICT_ERROR), {}, 0, problem)
    summaries = {name: summary for name, summary in run.metrics.items() if name not in _NOT_SCORERS}
    # The parts of a scorer, such as criteria.accuracy, would give it more than one vote.
    whole = {name: each for name, each in summaries.items() if name.rpartition(".")[0] not in summaries}
    found = overall(whole, ticket.minimum)
    if found.verdict == VERDICT_ERROR:
        errored = sum(summary.errored for summary in whole.values())
        problem = (
            f"{errored:,} of its scores errored, which could change the outcome. Run {run.id} says why."
            if errored
            else "No scorer could score any case. Check that the cases have what the scorers need."
        )
    rate = run.metrics.get(PASS_RATE.name)
    passed = round(rate.mean * rate.scored / run.rounds) if rate else 0
    means = {name: summary.mean for name, summary in sorted(summaries.items()) if summary.scored}
    return Outcome(found, means, passed, problem)


def _problem(subject: Subject, run: Run) -> str:
    """Say why a run measured nothing, if it stopped early or most of its calls failed."""
    if subject.HasField("comparison") and run.errors * 2 <= run.rows:
        return ""
    return " ".join(reason.message for reason in subject.reasons)


def overall(summaries: Mapping[str, MetricSummary], minimum: float) -> Overall:
    """Hold the mean of the scorers' means, each from 0 to 1, against a minimum.

    Safety must reach the minimum by itself. If errored scores could change the outcome, it is an error.
    """
    counted = {name: summary for name, summary in summaries.items() if summary.scored or summary.errored}
    findings = [_against(minimum, list(counted.values()), "")]
    if _VETO in counted:
        findings.append(_against(minimum, [counted[_VETO]], _VETO))
    return min(findings, key=lambda found: WORST_FIRST.index(found.verdict))


def _against(minimum: float, summaries: list[MetricSummary], metric: str) -> Overall:
    if not (means := [summary.mean for summary in summaries if summary.scored]):
        return Overall(VERDICT_ERROR, metric)

    def reaches(errored_as: float) -> bool:
        filled = [(s.mean * s.scored + errored_as * s.errored) / (s.scored + s.errored) for s in summaries]
        return fsum(filled) / len(filled) >= minimum - rounding(minimum, 1)

    verdict = VERDICT_PASS if reaches(0) else VERDICT_ERROR if reaches(1) else VERDICT_FAIL
    return Overall(verdict, metric, fsum(means) / len(means))
