"""Every RPC comes from the descriptors, so a new one fails here until it has a request in `aimed_at`."""

import json

import pytest
from google.protobuf.json_format import ParseDict
from google.rpc.code_pb2 import Code

from evals_api import EvalsApiError
from evals_api.methods import METHODS
from evals_server.api.transcoder import RULES
from evals_server.core.caller import SCOPES, Caller
from evals_server.services.rpcs import RPCS
from evals_server.store.tokens import revoke_token
from tests.support.gates import QuizApp, call, quiz_suite
from tests.support.serving import http_request, token_for

RULE_OF = {rule.method.name: rule for rule in RULES}
LISTS = {
    "Gate.ListEvaluations": {},
    "Gate.ListOverrides": {},
    "Gate.ListCorrections": {},
    "Runs.ListRuns": {},
    "Runs.ListSuites": {},
    "Runs.ListNames": {},
    "Runs.ListDatasets": {},
    "Runs.ReadDataset": {"name": "common/reviewed.jsonl"},
    "Review.ListItems": {},
}


@pytest.fixture
async def server(serve, http_app):
    [suite] = json.loads(quiz_suite(await http_app(QuizApp().handler), 1))["suites"]
    suite["variants"] = {"one": {}, "other": {}}
    suites = [suite | {"name": app, "instances": [f"{app}-*"]} for app in ("bank", "shop")]
    return await serve(json.dumps({"suites": suites}))


@pytest.fixture(params=[pytest.param("grpc", marks=pytest.mark.slow), "http"])
def ask(request, server, rpc_client, http_client):
    """`await ask(name, fields, token)` gives the status's name and all that came back, as text."""

    async def over_grpc(name, fields, token):
        client, message = rpc_client(server, token), ParseDict(fields, METHODS[name].request())
        try:
            if METHODS[name].streams:
                return "OK", str([event async for event in client.stream(name, message)])
            return "OK", str(await client.call(name, message))
        except EvalsApiError as error:
            return error.code, error.message

    async def over_http(name, fields, token):
        message = http_request(http, RULE_OF[name], fields)
        message.headers.update({"Authorization": f"Bearer {token}"} if token else {})
        reply = await http.send(message)
        return "OK" if reply.status_code == 200 else Code.Name(reply.json()["code"]), reply.text

    http = http_client(server, "")
    return over_grpc if request.param == "grpc" else over_http


async def aimed_at(app, client):
    """Stores one of everything for an app. Returns, for each RPC, a request that touches it."""
    instance = f"{app}-1"
    deployment = {"instance": instance, "commit": "abc1234"}
    gate = (await client.start_evaluation(candidate={"instance": instance}, wait=True)).evaluation
    run = (await client.start_run(deployment=deployment, wait=True)).run
    override = {"deployment": deployment, "actor": "Ada", "reason": "It is urgent."}
    await client.override_promotion(**override)
    correction = {"run_id": run.id, "row_id": "r0", "value": 1, "actor": "Ada", "reason": "It is right."}
    await client.correct_score(**correction)
    rating = {"value": 0, "instance": instance, "input": "q0"}
    for number in (1, 2):
        await client.submit_feedback(trace_id=f"{app}-{number}", **rating)
    rows = [{"input": "q0", "tags": {"instance": instance}}]
    for name in (f"{app}/reviewed.jsonl", "common/reviewed.jsonl", f"{app}.jsonl"):
        await client.append_dataset(name=name, rows=rows)
    return {
        "Gate.Evaluate": {"candidate": {"instance": instance}},
        "Gate.StartEvaluation": {"main": deployment},
        "Gate.GetEvaluation": {"id": gate.id},
        "Gate.ListEvaluations": {"instance": instance},
        "Gate.WatchEvaluation": {"id": gate.id},
        "Gate.CancelEvaluation": {"id": gate.id},
        "Gate.CheckPromotion": {"deployment": deployment},
        "Gate.OverridePromotion": override,
        "Gate.ListOverrides": {"instance": instance},
        "Gate.Rescore": {"id": run.id, "wait": True},
        "Gate.CorrectScore": correction,
        "Gate.ListCorrections": {"instance": instance},
        "Runs.RunSuite": {"deployment": deployment},
        "Runs.StartRun": {"deployment": deployment},
        "Runs.GetRun": {"id": gate.candidate.id},
        "Runs.ListRuns": {"instance": instance},
        "Runs.ListRows": {"id": gate.candidate.id},
        "Runs.WatchRun": {"id": run.id},
        "Runs.CancelRun": {"id": run.id},
        "Runs.CompareRuns": {"candidate_id": gate.candidate.id, "baseline_id": run.id},
        "Runs.CompareVariants": {"suite": app},
        "Runs.Score": {"suite": app, "rows": [{"input": "q0", "output": "a0."}]},
        "Runs.ListSuites": {},
        "Runs.ListNames": {},
        "Runs.GetCaller": {},
        "Runs.ListDatasets": {},
        "Runs.ReadDataset": {"name": f"{app}/reviewed.jsonl"},
        "Runs.AppendDataset": {"name": f"{app}/reviewed.jsonl", "rows": rows},
        "Review.ListItems": {"instance": instance},
        "Review.GetOnlineScores": {"instance": instance},
        "Review.ListScoredTraces": {"instance": instance},
        "Review.AcceptItem": {"trace_id": f"{app}-1", "expected": "a0."},
        "Review.DismissItem": {"trace_id": f"{app}-2"},
        "Review.ReopenItem": {"trace_id": f"{app}-2"},
        "Review.SubmitFeedback": {"trace_id": f"{app}-3", **rating},
    }


async def test_every_rpc_refuses_a_missing_unknown_or_revoked_token(server, ask):
    revoked = await token_for(server, *SCOPES, name="old")
    await revoke_token(server.services.db, "old")

    for token in ("", "evals_unknown", revoked):
        codes = {name: (await ask(name, {}, token))[0] for name in METHODS}

        assert codes == dict.fromkeys(METHODS, "UNAUTHENTICATED")


async def test_every_rpc_needs_one_of_its_scopes(server, ask, rpc_client):
    requests = await aimed_at("shop", rpc_client(server))
    only = {scope: await token_for(server, scope) for scope in SCOPES}

    for name in METHODS:
        if name != "Runs.GetCaller":
            all_others = await token_for(server, *set(SCOPES) - set(RPCS[name].scopes))
            code, text = await ask(name, requests[name], all_others)
            assert (name, code) == (name, "PERMISSION_DENIED")
            assert "lacks the scope" in text
        for scope in RPCS[name].scopes:
            assert (name, scope, (await ask(name, requests[name], only[scope]))[0]) == (name, scope, "OK")


def test_the_read_scope_changes_nothing():
    posts = {rule.method.name for rule in RULES if rule.verb != "GET"}

    assert {name for name in posts if "read" in RPCS[name].scopes} == {"Gate.CheckPromotion"}


async def test_every_rpc_keeps_a_token_to_its_instances(server, ask, rpc_client):
    own, other = [await aimed_at(app, rpc_client(server)) for app in ("shop", "bank")]
    token = await token_for(server, *SCOPES, instances=["shop-*"])
    names_no_instance = {
        "Runs.ListNames",
        "Runs.GetCaller",
        "Runs.ListSuites",
        "Runs.ListDatasets",
        "Runs.ReadDataset",
    }

    for name in METHODS:
        assert (name, (await ask(name, own[name], token))[0]) == (name, "OK")
        code, text = await ask(name, other[name], token)
        if name in names_no_instance:
            assert "bank" not in text, name
        else:
            assert (name, code) == (name, "PERMISSION_DENIED")


async def test_lists_hold_only_a_tokens_own_instances(server, ask, rpc_client):
    for app in ("shop", "bank"):
        await aimed_at(app, rpc_client(server))
    token = await token_for(server, *SCOPES, instances=["shop-*"])
    assert {name for name in METHODS if ".List" in name} - set(LISTS) == {
        "Runs.ListRows",
        "Review.ListScoredTraces",
    }

    for name, fields in LISTS.items():
        (_, everything), (_, limited) = await ask(name, fields, server.token), await ask(name, fields, token)

        assert (name, "bank" in everything, "shop" in limited, "bank" in limited) == (name, True, True, False)


async def test_a_limited_token_cannot_borrow_from_another_app(server, ask, rpc_client):
    own, other = [await aimed_at(app, rpc_client(server)) for app in ("shop", "bank")]
    token = await token_for(server, *SCOPES, instances=["shop-*"])
    mine, theirs = own["Runs.GetRun"]["id"], other["Runs.GetRun"]["id"]
    shop = {"instance": "shop-1"}

    for name, fields in [
        ("Gate.StartEvaluation", {}),
        ("Gate.StartEvaluation", {"suite": "bank", "candidate": shop}),
        ("Runs.StartRun", {"suite": "bank", "deployment": shop}),
        ("Runs.CompareRuns", {"candidate_id": mine, "baseline_id": theirs}),
        ("Runs.CompareRuns", {"candidate_id": theirs, "baseline_id": mine}),
        ("Runs.ReadDataset", {"name": "bank.jsonl"}),
        ("Runs.AppendDataset", {"name": "bank/reviewed.jsonl", "rows": [{"input": "asked of every app"}]}),
    ]:
        assert (name, fields, (await ask(name, fields, token))[0]) == (name, fields, "PERMISSION_DENIED")


async def test_a_result_records_its_token_and_a_request_id_is_private_to_it(server, rpc_client):
    results = []
    for name in ("ci", "console"):
        client = rpc_client(server, await token_for(server, "gate", name=name))
        started = await client.start_evaluation(candidate={"instance": "shop-1"}, request_id="1", wait=True)
        results.append(started.evaluation)

    assert [result.started_by for result in results] == ["ci", "console"]
    assert results[0].id != results[1].id


@pytest.mark.parametrize(
    ("instances", "listed"),
    [
        pytest.param(["shop-eu-1"], {"shops": ["shop-*"]}, id="one-app"),
        pytest.param(["*-1"], {"default": [], "banks": ["bank-1"]}, id="a-pattern-wider-than-a-suites"),
        pytest.param(["blog"], {"default": []}, id="an-app-that-falls-back-to-the-first"),
    ],
)
async def test_a_limited_token_knows_only_the_suites_that_gate_its_apps(services, instances, listed):
    [suite] = json.loads(quiz_suite("http://127.0.0.1:9", 1))["suites"]
    gated = {"default": [], "shops": ["shop-*", "store"], "banks": ["bank-1", "bank-2"]}
    svc = await services(
        json.dumps({"suites": [suite | {"name": n, "instances": i} for n, i in gated.items()]})
    )

    reply = await call(svc, "Runs.ListSuites", Caller("ci", instances=tuple(instances)))

    assert {suite.name: suite.instances for suite in reply.suites} == listed
