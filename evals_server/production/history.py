"""The RPCs that read online scores: each metric over time, and the traces behind them."""

import time
from itertools import groupby

from evals_api.v1 import review_pb2 as pb
from evals_server.config.suites import own_suite, own_suites
from evals_server.core.caller import Caller
from evals_server.core.errors import InvalidInput
from evals_server.core.names import check_name
from evals_server.core.paging import Page
from evals_server.jobs.context import Services
from evals_server.scorers.panel import metrics_of
from evals_server.store import online as store
from evals_server.store.database import Where
from evals_server.verdict.thresholds import resolve

_MOST_HOURS = 366 * 24
_MOST_POINTS = 120
_STEP_MINUTES = (1, 5, 15, 60, 120, 360, 24 * 60, 7 * 24 * 60)


async def get_online_scores(
    svc: Services, caller: Caller, request: pb.GetOnlineScoresRequest
) -> pb.GetOnlineScoresResponse:
    where = _visible(caller, request.instance)
    if (hours := request.hours or 24) > _MOST_HOURS:
        raise InvalidInput(f"hours is {hours:,}. The limit is {_MOST_HOURS:,}, which is a year.")
    step = next(step for step in _STEP_MINUTES if hours * 60 <= step * _MOST_POINTS)
    now = int(time.time() // 60)
    first = now - hours * 60 - (now - hours * 60) % step
    scoring = [s.name for s in own_suites(svc.config, caller) if s.online and s.online.mode == "score"]
    response = pb.GetOnlineScoresResponse(suites=scoring, step_seconds=step * 60)
    response.start_at.FromSeconds(first * 60)
    response.end_at.FromSeconds((now - now % step + step) * 60)
    if not (name := request.suite or next(iter(scoring), "")):
        return response
    suite = own_suite(svc.config, caller, name)
    response.suite, metrics = suite.name, metrics_of(suite.scorers, profile=suite.profile)
    totals = await store.totals(svc.db, where.equal("suite", suite.name).add("minute >= ?", first), step)
    for metric, group in groupby(totals, lambda total: total.metric):
        series = response.series.add(metric=metric)
        series.lower_is_better = metric in metrics and not metrics[metric].quality
        if (limit := suite.thresholds.get(metric)) and limit.min is not None:
            series.min = limit.min
        if limit and limit.max is not None:
            series.max = resolve(limit.max, 1)
        periods = list(group)
        for period in periods:
            _fill(series.points.add(), [period])
        _fill(series.overall, periods)
    return response


async def list_scored_traces(
    svc: Services, caller: Caller, request: pb.ListScoredTracesRequest
) -> pb.ListScoredTracesResponse:
    for name in ("suite", "trace_id"):
        check_name(name, getattr(request, name))
    where = _visible(caller, request.instance).equal("suite", request.suite)
    where.equal("trace_id", request.trace_id).equal("flagged", int(request.flagged))
    page, response = Page(request), pb.ListScoredTracesResponse()
    found = await store.scored_page(svc.db, where, page.after, page.size + 1)
    response.next_page_token = page.fill(response.traces, found)
    return response


def _visible(caller: Caller, instance: str) -> Where:
    check_name("instance", instance)
    if instance:
        caller.require_instance(instance)
    return Where().equal("instance", instance).instances("instance", caller.instances)


def _fill(point: pb.OnlinePoint, periods: list[store.Total]) -> None:
    point.start_at.FromSeconds(periods[0].minute * 60)
    for period in periods:
        point.scored += period.scored
        point.errored += period.errored
        point.outside_limits += period.outside
    if point.scored:
        point.mean = sum(period.total for period in periods) / point.scored
