"""Writes runs, with their metrics and tables, to MLflow."""

import asyncio
import json
import re
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from tempfile import SpooledTemporaryFile
from typing import IO, Any
from urllib.parse import quote, unquote, urlsplit

from evals_server.core.errors import Exhausted, Unavailable
from evals_server.core.limits import MB
from evals_server.core.text import shorten
from evals_server.http.rest import Refused
from evals_server.integrations.mlflow.client import V2, Mlflow, has_code

_METRICS_PER_BATCH = 900
_TAG_CHARS = 5000
_IN_MEMORY_BYTES = 1 * MB
_UNPROXIED_BYTES = 10 * MB


@dataclass(frozen=True, slots=True)
class MlflowRun:
    id: str
    artifact_uri: str
    tags: Mapping[str, str]

    @classmethod
    def from_json(cls, run: Mapping[str, Any]) -> "MlflowRun":
        tags = {tag["key"]: tag.get("value", "") for tag in run.get("data", {}).get("tags", [])}
        return cls(run["info"]["run_id"], run["info"].get("artifact_uri", ""), tags)


async def create_experiment(mlflow: Mlflow, name: str) -> str:
    """Create an experiment and return its id, even if another replica has just created it."""
    try:
        created = await mlflow.json("POST", f"{V2}/experiments/create", json={"name": name})
    except Refused as refusal:
        if has_code(refusal, "RESOURCE_ALREADY_EXISTS") and (found := await mlflow.find_experiment(name)):
            return found
        raise
    return str(created["experiment_id"])


async def ensure_run(
    mlflow: Mlflow, experiment_id: str, *, key: str, tags: Mapping[str, str], name: str, start_ms: int
) -> MlflowRun:
    """Find the run whose tag `key` has the value in `tags`, or create it."""
    # MLflow's filters have no escapes, so only an id of our own making may stand in one.
    assert re.fullmatch(r"[\w-]+", tags[key])
    search = {
        "experiment_ids": [experiment_id],
        "filter": f"tags.`{key}` = '{tags[key]}'",
        "order_by": ["attributes.run_id"],
    }
    new = {"experiment_id": experiment_id, "run_name": name, "start_time": start_ms, "tags": _pairs(tags)}

    # Creating is not safe to repeat, so each attempt first looks for a run that an earlier one made.
    async def find_or_create() -> list[dict[str, Any]]:
        found = mlflow.parse(await mlflow.attempt("POST", f"{V2}/runs/search", json=search)).get("runs")
        return found or [mlflow.parse(await mlflow.attempt("POST", f"{V2}/runs/create", json=new))["run"]]

    # A create that was given up on may still have landed. Of such twins, keep one that has ended.
    kept, *twins = sorted(
        await mlflow.persist(find_or_create), key=lambda r: r["info"]["status"] == "RUNNING"
    )
    for twin in twins:
        if twin["info"]["status"] == "RUNNING":
            await mlflow.request("POST", f"{V2}/runs/delete", json={"run_id": twin["info"]["run_id"]})
    return MlflowRun.from_json(kept)


async def end_run(
    mlflow: Mlflow,
    run: MlflowRun,
    *,
    status: str,
    metrics: Mapping[str, float],
    tags: Mapping[str, str],
    end_ms: int,
) -> None:
    # MLflow stores equal points once, so a fixed time makes this safe to repeat.
    points = [{"key": key, "value": value, "timestamp": end_ms, "step": 0} for key, value in metrics.items()]
    for start in range(0, len(points) or 1, _METRICS_PER_BATCH):
        await _log(mlflow, run, metrics=points[start : start + _METRICS_PER_BATCH], tags=_pairs(tags))
    update = {"run_id": run.id, "status": status, "end_time": end_ms}
    await mlflow.json("POST", f"{V2}/runs/update", json=update)


async def log_table(mlflow: Mlflow, run: MlflowRun, name: str, chunks: AsyncIterator[bytes]) -> None:
    """Store `{"columns": [...], "data": [[...]]}` where `load_table` and MLflow's UI find it."""
    with SpooledTemporaryFile(_IN_MEMORY_BYTES) as table:
        async for chunk in chunks:
            await asyncio.to_thread(table.write, chunk)
        size, address = table.tell(), urlsplit(run.artifact_uri)
        if address.scheme in ("mlflow-artifacts", "http", "https"):
            folder = unquote(address.path).rpartition("/mlflow-artifacts/artifacts")[2].strip("/")
            await mlflow.upload(f"/api/2.0/mlflow-artifacts/artifacts/{quote(folder)}/{name}", table, size)
        else:
            await _upload_unproxied(mlflow, run, name, table, size)
    await _check_stored(mlflow, run, name, size)
    entry = {"path": name, "type": "table"}
    logged = json.loads(run.tags.get("mlflow.loggedArtifacts") or "[]")
    if entry not in logged:
        await _log(mlflow, run, tags=_pairs({"mlflow.loggedArtifacts": json.dumps([*logged, entry])}))


async def _upload_unproxied(mlflow: Mlflow, run: MlflowRun, name: str, table: IO[bytes], size: int) -> None:
    """Upload as MLflow's UI does: the server writes to its artifact store, so we need no key for it."""
    if size > _UNPROXIED_BYTES:
        raise Exhausted(
            f"The table of rows is over 10 MB, the most that {mlflow.where} takes for an experiment "
            "whose artifacts it does not serve. Use one made under `mlflow server --serve-artifacts`."
        )
    table.seek(0)
    query, body = {"run_uuid": run.id, "path": name}, await asyncio.to_thread(table.read)
    await mlflow.request("POST", "/ajax-api/2.0/mlflow/upload-artifact", params=query, content=body)


async def _check_stored(mlflow: Mlflow, run: MlflowRun, name: str, size: int) -> None:
    """Ask what the server has, since it or a gateway can answer 200 to an upload and keep less."""
    listed = await mlflow.json("GET", f"{V2}/artifacts/list", params={"run_id": run.id})
    sizes = {file.get("path"): int(file.get("file_size", 0)) for file in listed.get("files", [])}
    if (stored := sizes.get(name, 0)) != size:
        raise Unavailable(
            f"{mlflow.where} kept {stored:,} of the {size:,} bytes of {name}. "
            "Check its artifact store, and any gateway in front of it."
        )


async def _log(mlflow: Mlflow, run: MlflowRun, **batch: object) -> None:
    await mlflow.json("POST", f"{V2}/runs/log-batch", json={"run_id": run.id, **batch})


def _pairs(tags: Mapping[str, str]) -> list[dict[str, str]]:
    # MLflow on Postgres takes no NUL.
    return [
        {"key": key, "value": shorten(value.replace("\0", ""), _TAG_CHARS)}
        for key, value in tags.items()
        if value
    ]
