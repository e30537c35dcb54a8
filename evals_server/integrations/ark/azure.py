"""Gets the tokens with which this pod's Azure identity calls Azure OpenAI."""

import asyncio
import os
import time
from pathlib import Path
from typing import Any

from evals_server.core.errors import FailedPrecondition
from evals_server.core.secrets import register_secret
from evals_server.http.addresses import host_allowed
from evals_server.http.rest import Rest, segment

AZURE_HOSTS = ("*.openai.azure.com", "*.cognitiveservices.azure.com", "*.services.ai.azure.com")

_RESOURCE = "https://cognitiveservices.azure.com"
_RENEW_SECONDS = 600

_tokens: dict[tuple[str, str, str], tuple[str, float]] = {}
"""By issuer, path and client: a token, and when to renew it."""


async def workload_token(url: str, tenant: str, client: str) -> str:
    """Exchange the token that Azure Workload Identity gives this pod for one that the Model takes."""
    _require_azure(url)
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
        "scope": f"{_RESOURCE}/.default",
        "client_assertion_type": "urn:ietf:params:oauth:client-assertion-type:jwt-bearer",
        "client_assertion": assertion.strip(),
    }
    register_secret(form["client_assertion"])
    authority = os.environ.get("AZURE_AUTHORITY_HOST") or "https://login.microsoftonline.com"
    entra = Rest("Microsoft Entra", authority, patience=10)
    return await _token(entra, "POST", f"/{segment(tenant)}/oauth2/v2.0/token", client, data=form)


async def managed_token(url: str, client: str) -> str:
    """Get a token of the node's managed identity. Without `client`, that is the system-assigned one."""
    _require_azure(url)
    # There is no default, since the node's identity would then be open to whoever can write a Model.
    if not (host := os.environ.get("AZURE_POD_IDENTITY_AUTHORITY_HOST")):
        raise FailedPrecondition(
            "The Model uses managedIdentity. To let Models use the node's identity, set "
            "AZURE_POD_IDENTITY_AUTHORITY_HOST on this service to the address that gives out its tokens. "
            "Or use workloadIdentity or apiKey in the Model's `auth`."
        )
    query = {"api-version": "2018-02-01", "resource": _RESOURCE} | ({"client_id": client} if client else {})
    issuer = Rest("Azure's identity service", host, headers={"Metadata": "true"}, patience=10)
    return await _token(issuer, "GET", "/metadata/identity/oauth2/token", client, params=query)


def _require_azure(url: str) -> None:
    # The token is this pod's own, so whoever can write a Model must not be able to have it sent anywhere.
    if not host_allowed(url, AZURE_HOSTS):
        raise FailedPrecondition(f"With an Azure identity, baseUrl must be one of {', '.join(AZURE_HOSTS)}.")


async def _token(issuer: Rest, method: str, path: str, client: str, **request: Any) -> str:
    token, renew_at = _tokens.get(key := (issuer.url, path, client), ("", 0))
    if time.time() < renew_at:
        return token
    async with issuer:
        reply = await issuer.json(method, path, **request)
    try:
        token, lifetime = str(reply["access_token"]), float(reply.get("expires_in", 0))
    except (KeyError, TypeError, ValueError):
        raise FailedPrecondition(f"{issuer.where} sent no usable token. Check that address.") from None
    register_secret(token)
    _tokens[key] = token, time.time() + lifetime - _RENEW_SECONDS
    return token
