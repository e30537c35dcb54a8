"""Works out what a job would consume, from its plan and from the app's earlier gates."""

import math
import time
from collections.abc import Sequence
from dataclasses import asdict

from evals_api.v1.results_pb2 import Estimate
from evals_api.v1.rows_pb2 import Usage
from evals_server.core.secrets import secret_scope
from evals_server.core.wire import Subject, add_usage, merge_usage, runs_of
from evals_server.jobs.context import Services
from evals_server.jobs.job import Order
from evals_server.jobs.planning import open_plan
from evals_server.jobs.sink import StoredSink
from evals_server.store import history
from evals_server.store.jobs import Job
from evals_server.verdict.asks import most_checks
from evals_server.verdict.broken import MOST_TRIES
from evals_server.verdict.thresholds import BROKEN, metric_of


async def estimate(svc: Services, subject: Subject, order: Order) -> Estimate:
    """Plan a job as if it were started, but store nothing, and call neither an app nor the judge."""
    job = Job(0, 0, 0, time.time(), False, "", asdict(order), None, subject)
    with secret_scope():
        async with open_plan(svc, job, store=False) as (plan, sides):
            reusable = await StoredSink(svc, job, plan, sides).count_reusable()
    rules, rows = plan.rules, len(plan.rows)
    called = sum(side.recording is None for side in sides)
    recorded = sum(len(given) for side in sides if side.recording for given in side.recording.answers)
    fewest = most = rows * called * rules.rounds
    if rules.gate and called:
        fewest = rows * called - reusable
        most += most_checks(rows) - reusable if len(sides) > 1 else 0
        # With a threshold on `broken`, every lost row is asked until it is settled.
        if len(sides) > 1 and BROKEN.name in map(metric_of, rules.thresholds):
            most += rows * MOST_TRIES

    # A conversation takes a call for each turn, and a simulated user may stop after the first.
    fewest = round(fewest * sum(max(1, len(row.turns)) for row in plan.rows) / rows)
    most = math.ceil(most * sum(row.most_calls for row in plan.rows) / rows)

    earlier = await history.latest_gates(svc.db, subject.suite, job.instance)
    spent, answers = _totals(earlier)
    judge_calls = spent.judge.calls / spent.target.calls if spent.target.calls else plan.panel.judged_scorers
    if rules.caps.calls:
        most = min(most, math.floor(rules.caps.calls / (1 + judge_calls)))
    if rules.caps.cost_usd and (cost := spent.target.cost_usd + spent.judge.cost_usd):
        most = min(most, math.floor(rules.caps.cost_usd / cost * spent.target.calls))
    most = max(most, fewest)

    def usage(calls: int, judged: float | None = None) -> Usage:
        """Scale what the earlier gates consumed to this many calls of the apps, and of the judge."""
        scaled, judged = Usage(), (calls + recorded) * judge_calls if judged is None else judged
        for total, part, made in ((scaled.target, spent.target, calls), (scaled.judge, spent.judge, judged)):
            share = made / max(1, part.calls)
            add_usage(
                total,
                calls=round(made),
                input_tokens=round(part.input_tokens * share),
                output_tokens=round(part.output_tokens * share),
                cost_usd=part.cost_usd * share,
            )
        return scaled

    # The judge's cache may have spared the earlier gates many calls, and new answers are not in it.
    most_judged = (most + recorded) * max(judge_calls, plan.panel.judged_scorers)
    if rules.caps.calls:
        most_judged = min(most_judged, rules.caps.calls - most)
    found = Estimate(rows=rows, reusable=reusable, earlier_gates=len(earlier))
    found.fewest.CopyFrom(usage(fewest))
    found.most.CopyFrom(usage(most, most_judged))
    if answers or fewest == most:
        usual = round(spent.target.calls / max(1, answers) * rows * called)
        found.usual.CopyFrom(usage(min(most, max(fewest, usual))))
    return found


def _totals(gates: Sequence[Subject]) -> tuple[Usage, int]:
    """Return what the gates consumed, and how many answers one round of each of them has."""
    spent = Usage()
    for gate in gates:
        merge_usage(spent, gate.usage)
    return spent, sum(run.rows for gate in gates for run in runs_of(gate))
