"""Ark's Queries, Models and Secrets, read from a real Kubernetes API server by a service account."""

import json
import shutil
from urllib.parse import urlsplit

import pytest
from aiohttp import web

from evals_server.integrations.ark import azure

GROUP = "ark.mckinsey.com"
KINDS = {"Query": "queries", "Model": "models", "Agent": "agents", "Memory": "memories"}
KEY = "sk-from-the-cluster"
HELPER = {"type": "agent", "name": "helper"}


def apply(cluster, *objects):
    listed = {"apiVersion": "v1", "kind": "List", "items": objects}
    cluster.kubectl("apply", "--server-side", "--validate=false", "-f", "-", stdin=json.dumps(listed))


def resource(kind, name, namespace="ark-shop", version=f"{GROUP}/v1alpha1", **fields):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name, "namespace": namespace}} | fields


def definition(kind, plural):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": GROUP,
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": plural},
        "versions": [{"name": "v1alpha1", "served": True, "storage": True, "schema": schema}],
    }
    return resource("CustomResourceDefinition", f"{plural}.{GROUP}", "", "apiextensions.k8s.io/v1", spec=spec)


def from_secret(key="token"):
    return {"valueFrom": {"secretKeyRef": {"name": "judge", "key": key}}}


@pytest.fixture(scope="module")
def account(kube_cluster, tmp_path_factory):
    """The folder that a pod would have. Its account may read every namespace, so only we hold it back."""
    rbac = "rbac.authorization.k8s.io"
    rules = [
        {"apiGroups": [GROUP, ""], "resources": [*KINDS.values(), "secrets", "configmaps"], "verbs": ["get"]}
    ]
    apply(
        kube_cluster,
        *(definition(*each) for each in KINDS.items()),
        *(resource("Namespace", name, "", "v1") for name in ("ark-shop", "ark-bank")),
        resource("ServiceAccount", "evals", version="v1"),
        resource("ClusterRole", "ark-reader", "", f"{rbac}/v1", rules=rules),
        resource(
            *("ClusterRoleBinding", "ark-reader", "", f"{rbac}/v1"),
            roleRef={"apiGroup": rbac, "kind": "ClusterRole", "name": "ark-reader"},
            subjects=[{"kind": "ServiceAccount", "name": "evals", "namespace": "ark-shop"}],
        ),
    )
    kube_cluster.kubectl("wait", "--for=condition=Established", *(f"crd/{p}.{GROUP}" for p in KINDS.values()))
    parameters = [
        {"name": "unit", "value": "week"},
        {"name": "Background", "value": "A week has 7 days."},
        {"name": "api_context", "value": "a setting"},
        {"name": "document", "valueFrom": {"configMapKeyRef": {"name": "texts", "key": "calendar"}}},
        {"name": "secret_source", **from_secret()},
        {"name": "reference", **from_secret()},
    ]
    older = [
        {"target": {"type": "model", "name": "m"}, "content": "no idea"},
        {"target": HELPER, "content": "7"},
    ]
    apply(
        kube_cluster,
        resource("Secret", "judge", version="v1", stringData={"token": f"{KEY}\n"}),
        resource("ConfigMap", "texts", version="v1", data={"calendar": "Monday to Sunday."}),
        resource("Agent", "helper", spec={"prompt": "Answer only about calendars."}),
        resource("Memory", "chats", spec={}, status={"lastResolvedAddress": "http://memory.ark-shop"}),
        resource(
            "Query", "older", spec={"input": "Days in a week?"}, status={"phase": "done", "responses": older}
        ),
        resource(
            "Query",
            "newer",
            spec={
                "input": "Days in a {{.unit}}?",
                "target": HELPER,
                "parameters": parameters,
                "memory": {"name": "chats"},
            },
            status={"phase": "done", "response": {"content": "7"}},
        ),
        resource(
            "Query",
            "chat",
            spec={
                "input": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Days?"}]
            },
            status={"phase": "done", "response": {"target": HELPER, "content": "7"}},
        ),
        resource("Query", "running", spec={"input": "Days?"}, status={"phase": "running"}),
        resource("Query", "older", "ark-bank", spec={"input": "Balance?"}, status={"responses": older}),
    )
    folder = tmp_path_factory.mktemp("account")
    shutil.copy(kube_cluster.ca_file, folder / "ca.crt")
    (folder / "token").write_text(kube_cluster.service_account_token("evals", "ark-shop"))
    (folder / "namespace").write_text("ark-shop")
    return folder


@pytest.fixture
async def p(kube_cluster, account, monkeypatch, platform):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT_HTTPS", str(urlsplit(kube_cluster.url).port))
    monkeypatch.setenv("KUBERNETES_SERVICE_ACCOUNT_DIR", str(account))
    p = await platform(profile=None, top={"judge": None})
    access = {"baseUrl": {"value": p.judge_url}, "apiKey": from_secret()}
    azure = {"azure": access | {"apiVersion": {"value": "2025-01-01"}}}
    model = {"model": {"value": "gpt"}}
    apply(
        kube_cluster,
        resource("Model", "default", spec=model | {"type": "openai", "config": {"openai": access}}),
        resource(
            "Model", "azure", spec=model | {"type": "completions", "provider": "azure", "config": azure}
        ),
        resource("Model", "bedrock", spec=model | {"type": "bedrock"}),
        resource(
            "Model",
            "keyless",
            spec=model | {"type": "openai", "config": {"openai": access | {"apiKey": from_secret("no")}}},
        ),
    )
    return p


async def evaluate(p, name, parameters=None, **ref):
    body = {
        "type": "query",
        "config": {"queryRef": {"name": name, "namespace": "ark-shop"} | ref},
        "parameters": {"scope": "accuracy", "model.namespace": "ark-shop"} | (parameters or {}),
    }
    return await p.http.post(f"{p.server.ark_url}/evaluate/{p.server.token}", json=body)


async def test_the_older_shape(p):
    scores = [
        (await evaluate(p, "older", responseTarget=target)).json()["score"]
        for target in ("", "helper", "agent:helper")
    ]

    assert scores == ["0.20", "0.90", "0.90"]
    asked = p.judge.calls[0]
    assert asked.headers["Authorization"] == f"Bearer {KEY}"
    assert (asked.body["model"], asked.body["temperature"], asked.body["max_tokens"]) == ("gpt", 0.1, 1000)


async def test_the_newer_shape_with_its_context_and_its_agents_remit(p):
    reply = (
        await evaluate(p, "newer", {"scope": "accuracy,refusal_handling"}, responseTarget="helper")
    ).json()

    assert (
        reply["metadata"].items()
        >= {
            "query.name": "newer",
            "query.namespace": "ark-shop",
            "query.responseTarget": "helper",
            "context_source": "memory_with_params",
            "evaluation_scope": "accuracy,refusal_handling,faithfulness",
        }.items()
    )
    shown = p.judge.calls[0].user
    assert "Days in a week?" in shown
    assert "Answer only about calendars." in shown
    assert (
        "http://memory.ark-shop.\n\nAdditional Context:\n- Background: A week has 7 days.\n"
        "- document: Monday to Sunday.\n<"
    ) in shown


async def test_a_given_context_replaces_the_querys_and_a_conversation_is_shown_whole(p):
    await evaluate(p, "newer", {"evaluation.context": "From the controller."})
    await evaluate(p, "chat")

    first, second = (asked.user for asked in p.judge.calls)
    assert ("From the controller." in first, "Background" in first, "Be brief." in second) == (
        True,
        False,
        True,
    )


async def test_an_azure_model(p):
    reply = await evaluate(p, "older", {"model.name": "azure"})

    [asked] = p.judge.calls
    assert asked.path == "/openai/deployments/gpt/chat/completions?api-version=2025-01-01"
    assert asked.headers["api-key"] == KEY
    assert KEY not in reply.text


async def test_a_model_that_refuses_a_temperature_is_asked_without_arks_defaults(p):
    graded = p.judge.replies[0]
    refusal = {"error": {"message": "Unsupported value: 'temperature' does not support 0.1 with this model."}}
    p.judge.replies = [
        lambda call: web.json_response(refusal, status=400) if "temperature" in call.body else graded(call)
    ]

    by_default, asked_for = await evaluate(p, "older"), await evaluate(p, "older", {"temperature": "0.5"})

    assert by_default.json()["error"] is None
    assert "max_tokens" not in p.judge.calls[1].body
    assert "temperature" in asked_for.json()["error"]


async def evaluate_with(p, cluster, auth):
    config = {"azure": {"baseUrl": {"value": p.judge_url}, "auth": auth}}
    name = next(iter(auth)).lower()
    apply(
        cluster, resource("Model", name, spec={"model": {"value": "gpt"}, "type": "azure", "config": config})
    )
    return await evaluate(p, "older", {"model.name": name})


async def test_azures_auth_block_may_hold_the_key(p, kube_cluster):
    await evaluate_with(p, kube_cluster, {"apiKey": from_secret()})

    assert [call.headers["api-key"] for call in p.judge.calls] == [KEY]


@pytest.mark.parametrize("client", [None, "app-2"])
async def test_a_managed_identity_is_used_only_once_the_operator_names_its_address(
    p, kube_cluster, http_app, monkeypatch, client
):
    token, asked = "eyJhbGciOiJSUzI1NiJ9.eyJhdWQiOiJub2RlIn0.c2lnbmVk", []

    async def identities(request):
        asked.append((request.path, request.headers["Metadata"], request.query.get("client_id")))
        assert request.query["resource"] == "https://cognitiveservices.azure.com"
        return web.json_response({"access_token": token, "expires_in": "86399"})

    auth = {"managedIdentity": {"clientId": {"value": client}} if client else {}}
    monkeypatch.setenv("AZURE_POD_IDENTITY_AUTHORITY_HOST", await http_app(identities))
    elsewhere = await evaluate_with(p, kube_cluster, auth)
    monkeypatch.setattr(azure, "AZURE_HOSTS", ("127.0.0.1",))
    for _ in range(2):
        await evaluate_with(p, kube_cluster, auth)
    monkeypatch.delenv("AZURE_POD_IDENTITY_AUTHORITY_HOST")
    unnamed = await evaluate_with(p, kube_cluster, auth)

    assert "baseUrl must be one of" in elsewhere.json()["detail"]
    assert "set AZURE_POD_IDENTITY_AUTHORITY_HOST" in unnamed.json()["detail"]
    assert asked == [("/metadata/identity/oauth2/token", "true", client)]
    assert {call.headers["Authorization"] for call in p.judge.calls} == {f"Bearer {token}"}


async def test_a_workload_identitys_token_goes_only_to_azure(
    p, kube_cluster, http_app, tmp_path, monkeypatch
):
    token, forms = "eyJhbGciOiJSUzI1NiJ9.eyJhdWQiOiJhenVyZSJ9.c2lnbmVk", []

    async def entra(request):
        forms.append((request.path, dict(await request.post())))
        return web.json_response({"access_token": token, "expires_in": 3599})

    (tmp_path / "federated").write_text("the-pods-token-1\n")
    monkeypatch.setenv("AZURE_FEDERATED_TOKEN_FILE", str(tmp_path / "federated"))
    monkeypatch.setenv("AZURE_AUTHORITY_HOST", await http_app(entra) + "/")
    auth = {"workloadIdentity": {"clientId": {"value": "app-1"}, "tenantId": {"value": "acme"}}}

    elsewhere = await evaluate_with(p, kube_cluster, auth)
    monkeypatch.setattr(azure, "AZURE_HOSTS", ("127.0.0.1",))
    for _ in range(2):
        await evaluate_with(p, kube_cluster, auth)

    assert "baseUrl must be one of" in elsewhere.json()["detail"]
    [(path, form)], [call] = forms, p.judge.calls
    assert (path, form["client_id"], form["client_assertion"]) == (
        "/acme/oauth2/v2.0/token",
        "app-1",
        "the-pods-token-1",
    )
    assert (call.headers["Authorization"], "api-key" in call.headers) == (f"Bearer {token}", False)


async def test_a_missing_answer_or_resource_is_never_graded(p):
    cases = [
        (await evaluate(p, "older", responseTarget="other"), 200, "model:m, agent:helper"),
        (await evaluate(p, "running"), 200, "phase 'running'"),
        (await evaluate(p, "absent"), 500, "no 'absent' among the queries"),
        (await evaluate(p, "../secrets/judge"), 422, "not a Kubernetes name"),
        (await evaluate(p, "older", namespace="ark-bank"), 403, "ARK_NAMESPACES"),
        (await evaluate(p, "older", {"model.namespace": "ark-bank"}), 403, "ARK_NAMESPACES"),
        (await evaluate(p, "older", {"model.name": "bedrock"}), 400, "openai or azure"),
        (await evaluate(p, "older", {"model.name": "keyless"}), 500, "has no key 'no'"),
    ]
    for reply, status, said in cases:
        assert (reply.status_code, said in reply.text, reply.json().get("score")) == (status, True, None), (
            reply.text
        )
    assert not p.judge.calls
