import asyncio
import json
import re

import pytest

from evals_server.config.loading import load_config
from evals_server.core.caller import Caller
from evals_server.core.errors import FailedPrecondition, NotFound, PermissionDenied
from evals_server.integrations.mlflow import traces as mlflow_traces
from evals_server.production import feedback, mlflow_scan
from evals_server.production.online import is_sampled
from tests.support.gates import QuizApp, gate, quiz_suite
from tests.support.judges import GOOD, ScriptedJudge
from tests.support.network import free_port
from tests.support.programs import REPOSITORY
from tests.support.reviews import dislike, queue, review, rows_in
from tests.support.traces import DAY
from tests.support.waiting import eventually

CAPITAL = {"regex": {"pattern": "^[A-Z]"}}
RUBRIC = {"judge": {"rubric": "Is it right?"}}
SCORED = [("latency_ms", 120), ("regex", 1)]


@pytest.fixture
def watch(services, experiment, http_app):
    async def start(*, judge=None, url="http://127.0.0.1:9", thresholds=None, **settings):
        top = judge and {"judge": {"url": await http_app(judge.handle), "model": "m", "concurrency": 1}}
        text = quiz_suite(
            url,
            rows=2,
            scorers=["contains", CAPITAL, *([RUBRIC] if judge else [])],
            thresholds=thresholds or {"regex": {"min": 1}},
            online={"experiment": experiment.name} | settings,
            top=top,
        )
        return await services(text)

    return start


def scan(svc):
    return mlflow_scan.scan(svc, "quiz")


def test_a_larger_sample_keeps_all_that_a_smaller_one_chose():
    none, tenth, half, whole = (
        {n for n in range(2000) if is_sampled(f"tr-{n}", s)} for s in (0, 0.1, 0.5, 1)
    )

    assert none < tenth < half < whole
    assert [len(chosen) for chosen in (none, tenth, half, whole)] == pytest.approx(
        [0, 200, 1000, 2000], rel=0.2
    )


async def test_each_score_is_written_once_and_outliers_are_kept(watch, experiment):
    good = experiment.add("Why?", "Because.")
    bad, again = experiment.add_many([("How?", "no idea")] * 2)
    svc = await watch(instance="shop")

    await scan(svc)
    await scan(svc)

    failed = [("latency_ms", 120), ("regex", 0)]
    assert experiment.scores() == {good: SCORED, bad: failed, again: failed}
    [row] = await rows_in(svc, "quiz/from-traces.jsonl")
    assert (row.input, row.expected, row.tags["instance"], row.personal) == ("How?", (), "shop", True)
    assert svc.counters["online_traces", "scored"] == 3


async def test_two_replicas_that_see_one_trace_score_and_queue_it_once(watch, experiment):
    trace = experiment.add("Why?", "Because.")
    experiment.rate(trace, False, "Too short")
    replicas = [await watch(), await watch()]

    await asyncio.gather(*map(scan, replicas))

    assert experiment.scores()[trace] == [("helpful", False), *SCORED]
    assert [(item.trace_id, item.comment) for item in await queue(replicas[0])] == [(trace, "Too short")]


async def test_mlflow_itself_keeps_out_the_second_score_when_no_lease_does(
    watch, experiment, monkeypatch, tmp_path
):
    traces = experiment.add_many([("Why?", "Because.")] * 3)
    first = await watch()
    monkeypatch.setenv("EVALS_HOME", str(tmp_path / "a-store-of-its-own"))
    second = await watch()

    await asyncio.gather(scan(first), scan(second))

    assert experiment.scores() == dict.fromkeys(traces, SCORED)
    assert [svc.counters["online_traces", "scored"] for svc in (first, second)] == [3, 3]


async def test_late_traces_and_late_ratings_are_found(either_database, watch, experiment):
    old = experiment.add("Old?", "Yes.", age=30 * DAY)
    svc = await watch()
    await scan(svc)

    late = [experiment.add("Late?", "Yes.", age=age) for age in (60, 3600, 3 * DAY)]
    experiment.rate(old, 2)
    await scan(await watch())

    assert experiment.scores() == dict.fromkeys(late, SCORED) | {old: [("helpful", 2), *SCORED]}
    assert [item.input for item in await queue(svc)] == ["Old?"]


async def test_sweeps_cover_the_history_a_few_pages_at_a_time(watch, experiment, monkeypatch):
    monkeypatch.setattr(mlflow_traces, "PAGE_SIZE", 3)
    monkeypatch.setattr(mlflow_scan, "SWEEP_PAGES", 1)
    svc = await watch()
    await scan(svc)
    in_one_millisecond = experiment.add_many([("Q?", "A.")] * 7, age=2 * DAY, apart=0)
    older = experiment.add_many([("Q?", "A.")] * 5, age=3 * DAY, apart=1)

    await scan(svc)
    assert svc.counters["online_traces", "scored"] < 12
    for _ in range(4):
        await scan(svc)

    assert experiment.scores() == dict.fromkeys(in_one_millisecond + older, SCORED)


async def test_a_long_history_is_not_scored_unasked(watch, experiment, monkeypatch):
    for module in (mlflow_traces, mlflow_scan):
        monkeypatch.setattr(module, "PAGE_SIZE", 2)
    traces = experiment.add_many([("Q?", "A.")] * 4, age=2 * DAY, apart=1)

    await scan(await watch())

    scores = experiment.scores()
    assert [scores[trace] for trace in traces] == [SCORED, SCORED, [], []]


async def test_only_the_sample_is_scored_but_every_complaint_is_queued(watch, experiment):
    traces = experiment.add_many([("Q?", "A.")] * 24)
    left_out = next(trace for trace in traces if not is_sampled(trace, 0.25))
    experiment.rate(left_out, False)
    svc = await watch(sample="25%")

    await scan(svc)

    scored = {trace for trace, scores in experiment.scores().items() if scores == SCORED}
    assert scored == {trace for trace in traces if is_sampled(trace, 0.25)}
    assert [item.trace_id for item in await queue(svc)] == [left_out]


async def test_names_in_selectors_and_of_experiments_stay_text(services, mlflow_url, experiment):
    odd = "x' OR `a` != \"%"
    named = type(experiment)(mlflow_url, experiment.name + odd)
    chosen, other = (named.add("Q?", "A.", tags={"team name": team}) for team in (odd, "x"))
    watching = {"experiment": named.name, "selector": {"matchLabels": {"team name": odd}}}

    await scan(
        await services(quiz_suite("http://127.0.0.1:9", scorers=["contains", CAPITAL], online=watching))
    )

    assert named.scores() == {chosen: SCORED, other: []}


async def test_review_mode_scores_nothing(watch, experiment):
    trace = experiment.add("Q?", "a", tags={"instance": "shop"})
    experiment.rate(trace, False)
    svc = await watch(mode="review")

    await scan(svc)

    assert experiment.scores() == {trace: [("helpful", False)]}
    assert [item.instance for item in await queue(svc)] == ["shop"]


async def test_an_unreadable_trace_is_counted_once_and_blocks_nothing(watch, experiment, caplog):
    before, unreadable, after = experiment.add_many(
        [("Q?", "A."), ({"a": "private", "b": "y"}, "A."), ("Q?", "A.")]
    )
    svc = await watch()

    await scan(svc)
    await scan(svc)

    assert experiment.scores() == {before: SCORED, unreadable: [], after: SCORED}
    assert svc.counters["online_traces", "unreadable"] == 1
    assert "shows no question" in caplog.text
    assert "private" not in caplog.text


async def test_a_judge_that_broke_is_asked_again_and_never_gives_a_zero(watch, experiment):
    trace = experiment.add("Q?", "A.")
    judge = ScriptedJudge("Looks fine to me.")
    svc = await watch(judge=judge, thresholds={"judge": {"min": 0.5}})

    await scan(svc)
    assert experiment.scores()[trace] == SCORED
    judge.replies = [GOOD]
    await scan(svc)

    written = {each["assessment_name"]: each for each in experiment.feedback()[trace]}
    assert experiment.scores()[trace] == [("judge", 1), *SCORED]
    assert [written[name]["source"]["source_type"] for name in ("judge", "regex")] == ["LLM_JUDGE", "CODE"]
    assert written["judge"]["rationale"] == GOOD["reason"]
    assert await rows_in(svc, "quiz/from-traces.jsonl") == []


async def test_a_gate_goes_before_waiting_traces_at_the_judge(watch, experiment, http_app):
    experiment.add_many([(f"Live {n}?", "A.") for n in range(6)])
    free = asyncio.Event()

    async def slow(call):
        await free.wait()
        return GOOD

    judge, app = ScriptedJudge(slow, delay=0.2), QuizApp()
    svc = await watch(judge=judge, url=await http_app(app.handler))
    scanning = asyncio.create_task(scan(svc))
    await eventually(lambda: judge.calls)
    gating = asyncio.create_task(gate(svc, await http_app(app.handler)))
    await eventually(lambda: app.calls == 4)
    free.set()
    await asyncio.gather(scanning, gating)

    live = ["Live" in call.user for call in judge.calls]
    assert (live.count(False), live[-2:]) == (2, [True, True])


async def test_a_missing_experiment_is_refused_at_start_but_an_outage_is_not(watch, monkeypatch, caplog):
    svc = await watch(experiment="no-such-app")

    with pytest.raises(FailedPrecondition, match=r"'no-such-app', which MLflow at .* does not have"):
        await mlflow_scan.check_online(svc)

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{free_port()}")
    await mlflow_scan.check_online(svc)
    assert "waits for MLflow" in caplog.text


async def test_feedback_reads_its_trace_and_is_shown_on_it(watch, experiment):
    trace = experiment.add("Why?", "So.", passages=["A passage."])
    svc = await watch(mode="review", instance="shop")

    await dislike(svc, trace, comment="Too short")
    await scan(svc)

    [item] = await queue(svc)
    assert (item.input, item.answer, item.contexts, item.instance) == ("Why?", "So.", ["A passage."], "shop")
    [copy] = experiment.feedback()[trace]
    assert (copy["source"]["source_type"], copy["rationale"]) == ("HUMAN", "Too short")


@pytest.mark.parametrize("trace_id", ["tr-0000", "search", "../experiments/search", "a?b#c"])
async def test_feedback_on_an_unknown_trace_is_not_found(watch, monkeypatch, trace_id):
    monkeypatch.setattr(feedback, "ARRIVAL_SECONDS", 0)
    with pytest.raises(NotFound, match="has no trace"):
        await dislike(await watch(), trace_id)


async def test_a_limited_token_cannot_read_or_rate_another_apps_trace(watch, experiment):
    trace = experiment.add("Private?", "Yes.", tags={"instance": "wiki"})
    svc, shop = await watch(), Caller("shop-team", instances=("shop",))

    with pytest.raises(PermissionDenied):
        await dislike(svc, trace, shop, instance="shop")
    await review(svc, "SubmitFeedback", shop, trace_id=trace, value=1, instance="shop")

    assert (await queue(svc), experiment.feedback()[trace]) == ([], [])


@pytest.mark.parametrize("through", ["mlflow", "our-api"])
async def test_a_complaint_goes_to_the_suite_that_gates_its_app(services, experiment, through):
    [first] = json.loads(quiz_suite("http://127.0.0.1:9"))["suites"]
    watcher = first | {"online": {"experiment": experiment.name, "mode": "review"}}
    svc = await services(
        json.dumps({"suites": [watcher, first | {"name": "shops", "instances": ["shop-*"]}]})
    )

    for instance in ("shop-eu", "wiki"):
        trace = experiment.add("Why?", "So.", tags={"instance": instance})
        if through == "mlflow":
            experiment.rate(trace, False)
        else:
            await dislike(svc, trace)
    await scan(svc)

    assert {item.instance: item.suite for item in await queue(svc)} == {"shop-eu": "shops", "wiki": "quiz"}


async def test_scores_from_mlflow_are_in_the_api_too(watch, experiment):
    ids = experiment.add_many([("Why?", "Because."), ("How?", "no idea")])
    svc = await watch()

    await scan(svc)
    await scan(svc)

    totals = {series.metric: series.overall for series in (await review(svc, "GetOnlineScores")).series}
    assert (totals["regex"].mean, totals["regex"].scored) == (0.5, 2)
    assert [each.trace_id for each in (await review(svc, "ListScoredTraces", flagged=True)).traces] == ids[1:]


async def test_a_failed_batch_of_traces_is_read_singly(watch, experiment, monkeypatch):
    traces = experiment.add_many([("Q?", "A.")] * 3)
    monkeypatch.setattr(mlflow_traces, "BATCH_PATH", "/api/of-an-older-release")

    await scan(await watch())

    assert experiment.scores() == dict.fromkeys(traces, SCORED)


def test_the_example_in_the_docs_loads(tmp_path):
    page = (REPOSITORY / "docs" / "production.md").read_text("utf-8")
    (tmp_path / "suites.yaml").write_text(re.search(r"```yaml\n(suites:.*?)```", page, re.DOTALL)[1])

    [(_, settings)] = load_config(tmp_path / "suites.yaml").online("otlp")

    assert (settings.sample, settings.selector.matches({"env": "prod"})) == (0.1, True)
