"""Turns Ark's Model resource into the settings of a judge."""

from urllib.parse import quote, urlencode

from pydantic import Field, SecretStr, ValidationError

from evals_server.core.errors import FailedPrecondition
from evals_server.integrations.ark import azure
from evals_server.integrations.ark.cluster import Cluster, Value
from evals_server.integrations.ark.wire import Parameters, UnknownProvider
from evals_server.integrations.inbound import Body
from evals_server.judges.settings import JudgeSettings

_DEFAULTS = {"temperature": 0.1, "max_tokens": 1000}
_AZURE_VERSION = "2024-10-21"


class _ManagedIdentity(Body):
    client: Value = Field(Value(), alias="clientId")


class _WorkloadIdentity(Body):
    client: Value = Field(alias="clientId")
    tenant: Value = Field(alias="tenantId")


class _AzureAuth(Body):
    key: Value | None = Field(None, alias="apiKey")
    workload: _WorkloadIdentity | None = Field(None, alias="workloadIdentity")
    managed: _ManagedIdentity | None = Field(None, alias="managedIdentity")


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
    if identity := access.auth.workload or access.auth.managed:
        client = await cluster.resolve(identity.client, namespace)
        if isinstance(identity, _WorkloadIdentity):
            key = await azure.workload_token(url, await cluster.resolve(identity.tenant, namespace), client)
        else:
            key = await azure.managed_token(url, client)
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
