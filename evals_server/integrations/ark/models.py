"""Turns Ark's Model resource into the settings of a judge."""

import asyncio
import os
import time
from pathlib import Path
from urllib.parse import quote, urlencode

from pydantic import Field, SecretStr, ValidationError

from evals_server.core.errors import FailedPrecondition
from evals_server.core.secrets import register_secret
from evals_server.http.addresses import host_allowed
from evals_server.http.rest import Rest, segment
from evals_server.integrations.ark.cluster import Cluster, Value
from evals_server.integrations.ark.wire import Parameters, UnknownProvider
from evals_server.integrations.inbound import Body
from evals_server.judges.settings import JudgeSettings

_DEFAULTS = {"temperature": 0.1, "max_tokens": 1000}
_AZURE_VERSION = "2024-10-21"
AZURE_HOSTS = ("*.openai.azure.com", "*.cognitiveservices.azure.com", "*.services.ai.azure.com")
_RENEW_SECONDS = 600

_entra_tokens: dict[tuple[str, str, str], tuple[str, float]] = {}
"""By authority, tenant and client: a token, and when to renew it."""


class _Identity(Body):
    client: Value = Field(alias="clientId")
    tenant: Value = Field(alias="tenantId")


class _AzureAuth(Body):
    key: Value | None = Field(None, alias="apiKey")
    workload: _Identity | None = Field(None, alias="workloadIdentity")
    managed: dict[str, object] | None = Field(None, alias="managedIdentity")


class _Access(Body):
    auth: _AzureAuth = _AzureAuth()
    url: Value = Field(Value(), alias="baseUrl")
    key: Value = Field(Value(), alias="apiKey")
    version: Value = Field(Value(), alias="apiVersion")


class _Config(Body):
    openai: _Access | None = None
    azure: _Access | None = None


class _Spec(Body):
    type: str = ""
    provider: str = ""
    model: Value
    config: _Config = _Config()


class _Model(Body):
    spec: _Spec


async def judge_for(
    cluster: Cluster | None, configured: JudgeSettings | None, parameters: Parameters
) -> JudgeSettings:
    given = parameters.model_dump(include=set(_DEFAULTS), exclude_none=True)
    if cluster is not None:
        return (await _from_model(cluster, parameters.namespace, parameters.model, given)).with_defaults(
            _DEFAULTS
        )
    if configured is None:
        raise FailedPrecondition(
            "Outside a cluster the configured judge stands in for the Model, and there is none. "
            "Add a `judge:` block to the suite file, or set JUDGE_URL and JUDGE_MODEL."
        )
    return configured.model_copy(update={"params": configured.params | given})


async def _from_model(cluster: Cluster, namespace: str, name: str, params: dict[str, float]) -> JudgeSettings:
    spec = (await cluster.read(_Model, "models", namespace, name)).spec
    provider = spec.provider or spec.type
    access = {"openai": spec.config.openai, "azure": spec.config.azure}.get(provider)
    if access is None:
        raise UnknownProvider(
            f"Model {namespace}/{name} is of type {provider!r:.40}, or has no config for it. "
            "Use a Model of type openai or azure."
        )
    model, url = await cluster.resolve(spec.model, namespace), await cluster.resolve(access.url, namespace)
    if access.auth.managed is not None:
        raise FailedPrecondition(
            f"Model {namespace}/{name} uses managedIdentity, which needs the node's metadata service, and "
            "this service calls no such address. Use workloadIdentity or apiKey in its `auth`."
        )
    if identity := access.auth.workload:
        tenant, client = [
            await cluster.resolve(each, namespace) for each in (identity.tenant, identity.client)
        ]
        key = await _entra_token(url, tenant, client)
    else:
        key = await cluster.secret(access.auth.key or access.key, namespace)
    settings: dict[str, object] = {"model": model, "url": url, "params": params}
    if provider == "azure":
        query = urlencode({"api-version": await cluster.resolve(access.version, namespace) or _AZURE_VERSION})
        deployment = "" if "/openai/" in url else f"/openai/deployments/{quote(model, safe='')}"
        settings["url"] = f"{url.rstrip('/')}{deployment}?{query}"
    if provider == "azure" and not identity:
        settings["headers"] = {"api-key": key}
    elif key:
        settings["api_key"] = SecretStr(key)
    try:
        return JudgeSettings.model_validate(settings)
    except ValidationError as error:
        cause = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise FailedPrecondition(f"Model {namespace}/{name} cannot judge: {cause}") from None


async def _entra_token(url: str, tenant: str, client: str) -> str:
    """Exchange the token that Azure Workload Identity gives this pod for one that Azure OpenAI takes."""
    # The token is this pod's own, so whoever can write a Model must not be able to have it sent anywhere.
    if not host_allowed(url, AZURE_HOSTS):
        raise FailedPrecondition(f"With workloadIdentity, baseUrl must be one of {', '.join(AZURE_HOSTS)}.")
    authority = os.environ.get("AZURE_AUTHORITY_HOST") or "https://login.microsoftonline.com"
    token, renew_at = _entra_tokens.get((authority, tenant, client), ("", 0))
    if time.time() < renew_at:
        return token
    try:
        assertion = await asyncio.to_thread(Path(os.environ["AZURE_FEDERATED_TOKEN_FILE"]).read_text)
    except (KeyError, OSError):
        raise FailedPrecondition(
            "The Model uses workloadIdentity, and this pod has no AZURE_FEDERATED_TOKEN_FILE. Label the pod "
            "azure.workload.identity/use=true, and federate its service account with that identity."
        ) from None
    form = {
        "grant_type": "client_credentials",
        "client_id": client,
        "scope": "https://cognitiveservices.azure.com/.default",
        "client_assertion_type": "urn:ietf:params:oauth:client-assertion-type:jwt-bearer",
        "client_assertion": assertion.strip(),
    }
    register_secret(form["client_assertion"])
    async with Rest("Microsoft Entra", authority, patience=10) as entra:
        reply = await entra.json("POST", f"/{segment(tenant)}/oauth2/v2.0/token", data=form)
    register_secret(token := str(reply.get("access_token", "")))
    if not token:
        raise FailedPrecondition(f"{entra.where} sent no access_token. Check AZURE_AUTHORITY_HOST.")
    _entra_tokens[authority, tenant, client] = (
        token,
        time.time() + float(reply.get("expires_in", 0)) - _RENEW_SECONDS,
    )
    return token
