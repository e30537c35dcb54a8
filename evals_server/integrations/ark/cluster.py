"""Reads Ark's resources, and the Secrets and ConfigMaps they name, from the Kubernetes API.

It acts as the pod's service account, and only in the namespaces that the operator allows.
"""

import asyncio
import base64
import os
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, Self

from pydantic import Field

from evals_server.core.errors import FailedPrecondition, InvalidInput, NotFound, PermissionDenied, Unavailable
from evals_server.core.secrets import register_scoped_secret
from evals_server.http.rest import Refused, Rest
from evals_server.integrations.inbound import B, Body, Text, validated

GROUP = "ark.mckinsey.com/v1alpha1"

_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?")


def in_cluster() -> bool:
    """Tell whether this process runs in a pod that has a service account."""
    return bool(os.environ.get("KUBERNETES_SERVICE_HOST")) and (account_folder() / "token").exists()


def account_folder() -> Path:
    usual = "/var/run/secrets/kubernetes.io/serviceaccount"
    return Path(os.environ.get("KUBERNETES_SERVICE_ACCOUNT_DIR") or usual)


class Kubernetes(Rest):
    def __init__(self) -> None:
        host = os.environ["KUBERNETES_SERVICE_HOST"]
        port = os.environ.get("KUBERNETES_SERVICE_PORT_HTTPS") or os.environ.get("KUBERNETES_SERVICE_PORT")
        address = f"https://{f'[{host}]' if ':' in host else host}:{port or 443}"
        super().__init__("Kubernetes", address, verify=str(account_folder() / "ca.crt"), patience=10)

    async def __aenter__(self) -> Self:
        # Read for each use, since the kubelet rotates it.
        try:
            token = (await asyncio.to_thread((account_folder() / "token").read_text)).strip()
        except (OSError, ValueError) as error:
            raise Unavailable(f"The service account's token cannot be read: {error}.") from None
        register_scoped_secret(token)
        self._headers["Authorization"] = f"Bearer {token}"
        return await super().__aenter__()

    async def get(self, group: str, plural: str, namespace: str, name: str) -> dict[str, Any]:
        """Read one object, or raise NotFound. `group` is "" for core objects, else `GROUP/VERSION`."""
        for part in (namespace, name):
            if not _NAME.fullmatch(part):
                raise InvalidInput(f"{part!r:.80} is not a Kubernetes name. Use a-z, 0-9, '-' and '.'.")
        root = f"/apis/{group}" if group else "/api/v1"
        try:
            return await self.json("GET", f"{root}/namespaces/{namespace}/{plural}/{name}")
        except Refused as refusal:
            if refusal.reply.status == 404:
                raise NotFound(
                    f"There is no {name!r} among the {plural} of namespace {namespace!r}."
                ) from None
            raise


class KeyRef(Body):
    name: str
    key: str


class ValueFrom(Body):
    secret: KeyRef | None = Field(None, alias="secretKeyRef")
    config_map: KeyRef | None = Field(None, alias="configMapKeyRef")


class Value(Body):
    value: Text = ""
    source: ValueFrom | None = Field(None, alias="valueFrom")


def readable_namespaces() -> frozenset[str]:
    """Return the namespaces in ARK_NAMESPACES, or else the pod's own."""
    own = account_folder() / "namespace"
    listed = os.environ.get("ARK_NAMESPACES") or (own.read_text() if own.is_file() else "")
    return frozenset(listed.replace(",", " ").split())


class Cluster:
    def __init__(self, api: Kubernetes, namespaces: frozenset[str]) -> None:
        self._api, self._namespaces = api, namespaces

    async def read(self, model: type[B], plural: str, namespace: str, name: str) -> B:
        return validated(model, await self._get(GROUP, plural, namespace, name), f"{plural}/{name}")

    async def resolve(self, value: Value, namespace: str) -> str:
        if value.source is None:
            return value.value
        if (ref := value.source.secret or value.source.config_map) is None:
            raise FailedPrecondition("Only secretKeyRef and configMapKeyRef are read in a valueFrom.")
        plural = "secrets" if value.source.secret else "configmaps"
        entries = (await self._get("", plural, namespace, ref.name)).get("data") or {}
        if ref.key not in entries:
            raise NotFound(f"{plural}/{ref.name} in namespace {namespace!r} has no key {ref.key!r}.")
        if not value.source.secret:
            return str(entries[ref.key])
        return base64.b64decode(entries[ref.key]).decode(errors="replace").strip()

    async def secret(self, value: Value, namespace: str) -> str:
        register_scoped_secret(text := await self.resolve(value, namespace))
        return text

    async def _get(self, group: str, plural: str, namespace: str, name: str) -> dict[str, Any]:
        if namespace not in self._namespaces:
            raise PermissionDenied(
                f"Namespace {namespace!r:.80} may not be read. Add it to ARK_NAMESPACES on the service."
            )
        return await self._api.get(group, plural, namespace, name)


@asynccontextmanager
async def open_cluster(namespaces: frozenset[str]) -> AsyncIterator[Cluster | None]:
    if not in_cluster():
        yield None
        return
    async with Kubernetes() as api:
        yield Cluster(api, namespaces)
