"""A pull request gains nothing by adding easy rows, or by dropping those that it breaks."""

import json
import subprocess

import pytest
from aiohttp import web

from benchmarks.weather.apps import App
from evals_api.v1.results_pb2 import VERDICT_ERROR, VERDICT_FAIL, VERDICT_PASS
from evals_server.config.app_files import GOLDEN_PATH, SETTINGS_PATH
from tests.support.gates import gate
from tests.support.weather_fixtures import TOLERANCE_ONLY, USUAL

pytestmark = pytest.mark.slow


def golden(numbers, answer="a{}."):
    rows = ({"id": f"g{n}", "input": f"q{n}", "expected": answer.format(n)} for n in numbers)
    return {GOLDEN_PATH: "".join(f"{json.dumps(row)}\n" for row in rows)}


ALONE = {SETTINGS_PATH: "include_shared: false"} | golden(range(100, 110))


@pytest.fixture
def pull_request(served_github, pair):
    """Gates a change of the app's files. With `before=None`, main's commit is not known."""

    async def gate_it(before, after, wrong, mains_wrong=(), **settings):
        p = await pair(App(wrong), App(mains_wrong), 50, **settings)
        main = {} if before is None else {"commit": served_github.commit("acme/shop", before)}
        build = {"repository": "acme/shop", "commit": served_github.commit("acme/shop", after)}
        return await gate(p.svc, p.url, candidate=build, main=main)

    return gate_it


@pytest.mark.parametrize("before", [{}, None], ids=["mains-files-known", "unknown"])
@pytest.mark.parametrize("thresholds", [USUAL, TOLERANCE_ONLY, {"contains": {"min": 0.9}}])
async def test_easy_rows_do_not_dilute_broken_ones(pull_request, before, thresholds):
    result = await pull_request(before, golden(range(100, 220)), range(8), thresholds=thresholds)

    assert result.verdict == VERDICT_FAIL
    assert result.reasons[0].message.startswith("On the 50 questions that main's own commit is asked")


async def test_rows_that_only_the_candidate_knows_do_not_pay_for_broken_ones(pull_request):
    result = await pull_request({}, golden(range(100, 120)), range(8), mains_wrong=range(100, 120))

    assert result.verdict == VERDICT_FAIL


@pytest.mark.parametrize(
    ("before", "after", "wrong"),
    [
        pytest.param({}, ALONE, range(50), id="leaves-out-the-shared-rows"),
        pytest.param(None, ALONE, range(50), id="likewise-when-mains-files-are-unknown"),
        pytest.param(golden(range(100, 120)), golden(range(110, 120)), range(100, 110), id="deletes-rows"),
        pytest.param(golden(range(100, 110)), {}, range(100, 110), id="deletes-the-file"),
        pytest.param(
            golden(range(100, 110)), golden(range(100, 110), "It is"), range(100, 110), id="edits-rows"
        ),
    ],
)
async def test_rows_that_a_change_drops_are_still_compared(pull_request, before, after, wrong):
    result = await pull_request(before, after, wrong)

    assert (result.verdict, "drops or edits" in result.notes[0]) == (VERDICT_FAIL, True)


def asserted(numbers, value="a{}."):
    rows = (
        {"id": f"g{n}", "input": f"q{n}", "assert": [{"type": "contains", "value": value.format(n)}]}
        for n in numbers
    )
    return {GOLDEN_PATH: "".join(f"{json.dumps(row)}\n" for row in rows)}


@pytest.mark.parametrize(
    ("after", "wrong", "mains_wrong", "verdict"),
    [
        pytest.param(asserted([101]), [100], [], VERDICT_FAIL, id="deletes-the-row-that-it-breaks"),
        pytest.param(asserted([100, 101], " "), [100], [], VERDICT_FAIL, id="weakens-the-assertion"),
        pytest.param({}, [100], [], VERDICT_FAIL, id="deletes-the-file"),
        pytest.param({}, [], [], VERDICT_PASS, id="breaks-nothing"),
        pytest.param(asserted([101]), [100], [100], VERDICT_PASS, id="main-breaks-it-too"),
    ],
)
async def test_assertions_that_a_change_drops_still_hold(pull_request, after, wrong, mains_wrong, verdict):
    assert (await pull_request(asserted([100, 101]), after, wrong, mains_wrong)).verdict == verdict


async def test_a_change_of_the_apps_own_thresholds_is_pointed_out(pull_request):
    loosened = asserted([100]) | {SETTINGS_PATH: "thresholds: {assert: {min: 0}}"}

    result = await pull_request(asserted([100]), loosened, [100])

    assert "This change alters the app's own thresholds on assert." in result.notes
    assert result.verdict == VERDICT_FAIL


def own(thresholds, pattern=None):
    scorers = [{"regex": {"name": "polite", "pattern": pattern}}] if pattern else []
    return {SETTINGS_PATH: json.dumps({"scorers": scorers, "thresholds": thresholds})}


LAX = {"contains": {"tolerance": 0.5}}
STRICT, HIGH = own({"contains": {"tolerance": 0.05}}), own({"contains": {"min": 0.9}})
POLITE = own({"polite": {"tolerance": 0.05}}, "is a")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        pytest.param(STRICT, own({"contains": {"tolerance": 0.4}}), id="widens-a-tolerance"),
        pytest.param(HIGH, own({"contains": {"min": 0.5}}), id="lowers-a-limit"),
        pytest.param(HIGH, {}, id="deletes-the-file"),
        pytest.param(HIGH, HIGH | golden(range(100, 220)), id="dilutes-a-limit"),
        pytest.param(POLITE, {}, id="deletes-a-scorer"),
        pytest.param(POLITE, own({"polite": {"tolerance": 0.05}}, "is"), id="weakens-a-scorer"),
        pytest.param(POLITE, own({"polite": {"tolerance": 0.05, "max": 1}}, "is a"), id="turns-it-round"),
    ],
)
@pytest.mark.parametrize(("wrong", "verdict"), [(range(8), VERDICT_FAIL), ((), VERDICT_PASS)])
async def test_mains_own_thresholds_hold_in_the_change_that_loosens_them(
    pull_request, before, after, wrong, verdict
):
    assert (await pull_request(before, after, wrong, thresholds=LAX)).verdict == verdict


@pytest.mark.parametrize(
    "before",
    [HIGH, own({"polite": {"tolerance": 0.05}}, "never said"), own({"typo": {"min": 1}})],
    ids=["a-limit-that-main-breaks", "a-scorer-that-never-fits", "an-invalid-file"],
)
async def test_a_change_may_mend_a_threshold_that_does_not_fit_main(pull_request, before):
    assert (await pull_request(before, {}, range(8), range(8), thresholds=LAX)).verdict == VERDICT_PASS


async def test_a_deleted_tolerance_on_latency_is_held_against_fresh_answers(served_github, pair):
    p, files = await pair(App(), App(), 10, LAX), own({"latency_ms": {"tolerance": 60_000}})
    main = {"commit": served_github.commit("acme/shop", files)}

    for after in (files, {}):
        build = {"repository": "acme/shop", "commit": served_github.commit("acme/shop", after)}
        await gate(p.svc, p.url, candidate=build, main=main)

    assert p.main.calls == 20


@pytest.mark.parametrize("before", [golden(range(100, 110)), own({"contains[id=r0]": {"min": 1}})])
@pytest.mark.parametrize(("wrong", "verdict"), [([0, *range(100, 110)], VERDICT_FAIL), ((), VERDICT_PASS)])
async def test_without_mains_commit_the_default_branch_shows_what_was_dropped(
    served_github, pull_request, before, wrong, verdict
):
    served_github.commit("acme/shop", before, branch="HEAD")

    assert (await pull_request(None, {}, wrong)).verdict == verdict


async def test_an_app_that_the_shared_rows_never_fitted_may_leave_them_out(pull_request):
    assert (await pull_request({}, ALONE, range(50), mains_wrong=range(50))).verdict == VERDICT_PASS


async def test_the_operators_suite_can_waive_the_shared_rows(pull_request):
    assert (await pull_request(None, ALONE, range(50), apps_may_skip_shared=True)).verdict == VERDICT_PASS


async def test_the_command_finds_deleted_rows_in_the_checkouts_history(pair, evals, tmp_path):
    def git(*arguments):
        command = ["git", "-c", "user.name=Ana", "-c", "user.email=ana@example.com", *arguments]
        return subprocess.run(command, cwd=checkout, check=True, capture_output=True, text=True).stdout

    checkout = tmp_path / "app"
    (file := checkout / GOLDEN_PATH).parent.mkdir(parents=True)
    file.write_text(golden(range(100, 110))[GOLDEN_PATH])
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Add questions"]):
        git(*arguments)
    file.unlink()
    p = await pair(App(range(100, 110)), App(), 50)

    result = await p.command(evals, "--app-dir", checkout, "--main-commit", git("rev-parse", "HEAD").strip())

    assert (result.code, "main's own commit is asked" in " ".join(result.out.split())) == (1, True)


@pytest.mark.parametrize("status", [500, 502, 503])
@pytest.mark.parametrize(("failures", "verdict"), [(1, VERDICT_PASS), (99, VERDICT_ERROR)])
async def test_githubs_outage_is_retried_and_then_an_error(
    quick_retries, served_github, pull_request, status, failures, verdict
):
    served_github.interruptions = [web.Response(status=status) for _ in range(failures)]

    assert (await pull_request({}, golden([100]), ())).verdict == verdict


def with_pass_rate(*scorers):
    rows = (
        {"id": f"g{n}", "input": f"q{n}", "expected": f"a{n}.", "min_score": 0.8} for n in range(100, 110)
    )
    settings = {"scorers": scorers, "thresholds": {"pass_rate": {"min": 0.9}}}
    return {SETTINGS_PATH: json.dumps(settings), GOLDEN_PATH: "\n".join(map(json.dumps, rows))}


def pattern(name, text):
    return {"regex": {"name": name, "pattern": text}}


async def test_scorers_that_always_give_1_do_not_lift_the_apps_own_pass_rate(pull_request):
    easy = [pattern(f"easy{n}", ".") for n in range(9)]

    result = await pull_request(with_pass_rate(), with_pass_rate(*easy), range(100, 110), thresholds=LAX)

    assert result.verdict == VERDICT_FAIL
    assert "adds or edits 'easy0', but main has a threshold on pass_rate" in result.reasons[0].message


@pytest.mark.parametrize(("wrong", "verdict"), [(range(100, 110), VERDICT_FAIL), ((), VERDICT_PASS)])
async def test_a_deleted_scorer_still_counts_towards_mains_pass_rate(pull_request, wrong, verdict):
    easy = [pattern(f"easy{n}", ".") for n in range(4)]
    before = with_pass_rate(*easy, pattern("strict", r"a\d+\."))

    result = await pull_request(before, with_pass_rate(*easy), wrong, thresholds=LAX)

    assert result.verdict == verdict
