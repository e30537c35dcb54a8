"""The audit log of overridden promotions. Nothing changes or removes an entry."""

from collections.abc import Sequence

from evals_api.v1.gate_pb2 import Override
from evals_api.v1.results_pb2 import Deployment
from evals_server.core.names import build_key
from evals_server.store.database import Database, Where


async def append(db: Database, entry: Override) -> None:
    deployment = entry.deployment
    row = (entry.id, deployment.instance, build_key(deployment.commit), entry.evaluation_id)
    columns = "id, instance, build, evaluation_id, payload"
    values = [(*row, entry.SerializeToString())]
    await db.write(lambda tx: tx.insert("overrides", columns, values, "ON CONFLICT (id) DO NOTHING"))


async def near(db: Database, deployment: Deployment) -> list[Override]:
    """Return the entries whose instance and short commit match this deployment, the newest first."""
    where = Where().add("instance = ? AND build = ?", deployment.instance, build_key(deployment.commit))
    return [entry for _, entry in await _select(db, where, 1000)]


async def page(
    db: Database, instance: str, instances: Sequence[str], after: Sequence[int] | None, limit: int
) -> list[tuple[list[int], Override]]:
    where = Where().equal("instance", instance).instances("instance", instances)
    if after:
        where.add("seq < ?", after[0])
    return await _select(db, where, limit)


async def _select(db: Database, where: Where, limit: int) -> list[tuple[list[int], Override]]:
    sql = f"SELECT seq, payload FROM overrides {where.sql} ORDER BY seq DESC LIMIT ?"
    rows = await db.read(lambda tx: tx.all(sql, *where.params, limit))
    return [([seq], Override.FromString(payload)) for seq, payload in rows]
