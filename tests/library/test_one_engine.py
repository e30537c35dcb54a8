"""One suite gives the same scores and verdict through Python, the command and gRPC."""

import json

import pytest

from evals_api import EvalsApiError
from evals_api.v1.gate_pb2 import StartEvaluationRequest
from evals_api.v1.runs_pb2 import ListRowsRequest
from evals_server import EvalsError, agate, arun
from evals_server.config.app_files import parse_app_files
from evals_server.core.wire import to_json

APP = """
def old(question):
    return f"It is a{question[1:]}."

def new(question, tags):
    if question == "q5":
        raise LookupError("no such page")
    return "No idea." if tags["area"] == "tax" else old(question)

def length(answer):
    return len(answer)
"""
ROWS = [
    {"id": f"r{n}", "input": f"q{n}", "expected": f"a{n}", "tags": {"area": "hr" if n % 4 else "tax"}}
    for n in range(12)
]
ROWS[1]["assert"] = [{"type": "starts-with", "value": "It is"}]


def suite_text(tmp_path, thresholds, candidate="app:new"):
    (tmp_path / "app.py").write_text(APP)
    suite = {
        "name": "quiz",
        "target": {"type": "python", "function": "app:old"},
        "candidate": {"function": candidate},
        "dataset": {"rows": ROWS},
        "scorers": ["answer_match", {"python": {"function": "app:length", "name": "length"}}],
        "thresholds": thresholds,
    }
    return json.dumps({"suites": [suite]})


def facts_of(evaluation):
    return {
        "verdict": evaluation["verdict"].removeprefix("VERDICT_").lower(),
        "rounds": evaluation["rounds"],
        "reasons": [reason["message"] for reason in evaluation["reasons"]],
        "metrics": {
            row["metric"]: tuple(map(row.get, ("candidate", "baseline", "change", "change_low")))
            for row in evaluation["comparison"]["metrics"]
        },
        "lost": [row["row_id"] for row in evaluation["comparison"]["lost"]],
        "scores": {
            (side, row["row_id"], row["round"], row["answer"], row["error"]): {
                name: score.get("value") for name, score in row["scores"].items()
            }
            for side, key in (("candidate", "candidate"), ("main", "baseline"))
            for row in evaluation[key]["results"]
        },
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("thresholds", "verdict"),
    [
        ({"answer_match": {"tolerance": 0.05}, "answer_match[area=tax]": {"min": 0.5}}, "fail"),
        ({"answer_match": {"min": 0.5}, "length.p50": {"max": 20}, "errors": {"max": 1}}, "pass"),
    ],
)
async def test_three_ways_in_give_one_result(
    evals, serve, rpc_client, tmp_path, monkeypatch, thresholds, verdict
):
    monkeypatch.setenv("EVALS_OUTAGE_WAIT", "0.01")
    client = rpc_client(await serve(suite_text(tmp_path, thresholds)))

    result = await agate(suites="suites.yaml")
    by_command = facts_of((await evals("gate", "suites.yaml", "--json")).json)
    served = (await client.call("Gate.StartEvaluation", StartEvaluationRequest(wait=True))).evaluation
    for side in (served.candidate, served.baseline):
        side.results.extend((await client.call("Runs.ListRows", ListRowsRequest(id=side.id))).rows)

    by_python = {
        "verdict": result.verdict,
        "rounds": result.rounds,
        "reasons": result.reasons,
        "metrics": {
            name: (one.candidate, one.main, one.change, one.interval and one.interval[0])
            for name, one in result.metrics.items()
        },
        "lost": [row.id for row in result.lost],
        "scores": {
            (one.side, one.id, one.round, one.answer, one.error): one.scores for one in result.answers
        },
    }
    assert by_python == by_command == facts_of(to_json(served))
    assert (result.verdict, len(result.lost), result.metrics["assert"].candidate) == (verdict, 4, 1)


@pytest.mark.parametrize(
    ("thresholds", "candidate", "message"),
    [
        ({"answer_match[area=law]": {"min": 1}}, "app:new", "picks no row"),
        ({"answer_match": {"min": 1}}, "app:old", "same call"),
        ({"answer_match": {"min": 1}}, "app:neww", "Did you mean 'new'"),
    ],
)
async def test_what_the_command_refuses_python_refuses(evals, tmp_path, thresholds, candidate, message):
    (tmp_path / "suites.yaml").write_text(suite_text(tmp_path, thresholds, candidate))

    outcome = await evals("gate", "suites.yaml")

    assert (outcome.code, message in outcome.out + outcome.err) == (2, True)
    with pytest.raises(EvalsError, match=message):
        await agate(suites="suites.yaml")


def test_an_apps_own_file_cannot_name_a_function():
    for text in (b"type: python", b"function: os:getenv"):
        with pytest.raises(EvalsError, match=r"not allowed|unknown key"):
            parse_app_files(text, None)


@pytest.mark.slow
async def test_a_request_cannot_put_an_address_or_a_build_in_a_functions_place(
    serve, rpc_client, quiz_url, tmp_path
):
    client = rpc_client(await serve(suite_text(tmp_path, {"answer_match": {"min": 0.5}}, "app:old")))

    moved = StartEvaluationRequest(candidate={"url": await quiz_url()}, wait=True)
    [reason] = (await client.call("Gate.StartEvaluation", moved)).evaluation.reasons
    build = StartEvaluationRequest(candidate={"instance": "shop", "commit": "c0ffee1"}, wait=True)

    assert "calls a function, which takes no address" in reason.message
    with pytest.raises(EvalsApiError, match="graded as this build"):
        await client.call("Gate.StartEvaluation", build)


def polite(question):
    return "yes please"


def curt(question):
    return "yes"


def often_down(question):
    if question in ("q1", "q2", "q3"):
        raise LookupError("no such page")
    return "yes please"


@pytest.fixture
def gate_of_suite(tmp_path):
    """Gates a function against `polite`, by a suite whose ten rows all assert politeness if asked to."""

    async def gate(candidate, *, asserted=False, limits=None, **options):
        extra = {"assert": [{"type": "contains", "value": "please"}]} if asserted else {}
        rows = [
            {"id": f"r{n}", "input": f"q{n}", "expected": "yes", "tags": {"half": "ab"[n % 2]}, **extra}
            for n in range(10)
        ]
        suite = {
            "name": "quiz",
            "target": {"type": "python", "function": "app:old"},
            "dataset": {"rows": rows},
            "scorers": ["contains"],
            "thresholds": limits or {"contains": {"min": 0.5}},
        }
        (tmp_path / "app.py").write_text(APP)
        (path := tmp_path / "suites.yaml").write_text(json.dumps({"suites": [suite]}))
        return await agate(candidate, polite, suites=path, outage_wait=0, **options)

    return gate


async def test_a_caller_cannot_loosen_the_suites_assertions(gate_of_suite):
    with pytest.raises(EvalsError, match="looser than the suite's 1"):
        await gate_of_suite(curt, asserted=True, thresholds={"assert": {"min": 0}})

    result = await gate_of_suite(curt, asserted=True, thresholds={"assert": {"tolerance": 1}})

    assert result.reasons == ["assert is 0, under the minimum of 1."]


async def test_a_caller_cannot_allow_more_failed_calls_than_the_suite(gate_of_suite):
    result = await gate_of_suite(often_down, thresholds={"errors": {"max": 10}})

    assert result.verdict == "fail"


async def test_a_caller_cannot_lift_the_suites_pass_rate_with_a_scorer(gate_of_suite):
    with pytest.raises(EvalsError, match="would count towards pass_rate"):
        await gate_of_suite(curt, limits={"pass_rate": {"min": 1}}, scorers=["exact_match"])


async def test_a_gate_on_some_rows_says_what_it_left_out(gate_of_suite):
    text = str(await gate_of_suite(curt, row_ids=["r0"], thresholds={"contains[half=b]": {"min": 1}}))

    assert "It asked only some of the questions." in text
    assert "do not apply to the chosen rows: contains[half=b]" in text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"thresholds": {"contains": {"tolerance": 0.05}}}, "no main to check a tolerance against"),
        ({"thresholds": {curt: {"min": 1}}}, "name each metric in text"),
        ({"suites": ["suites.yaml"]}, "the path of one suite file"),
        ({"columns": {"expected": "answer"}}, "takes 'expected' from 'answer', but the row has 'expected'"),
        ({"store": "no"}, "True or False"),
    ],
)
async def test_a_mistaken_argument_is_refused(options, message):
    with pytest.raises(EvalsError, match=message):
        await arun(curt, **{"rows": [{"input": "q", "expected": "yes"}], "scorers": ["contains"]} | options)
