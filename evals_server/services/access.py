"""Tells a caller what their token may do, and which names it may see."""

from evals_api.v1 import runs_pb2 as pb
from evals_server.core.caller import SCOPES, Caller, Scope
from evals_server.core.names import check_name
from evals_server.jobs.context import Services
from evals_server.store import names

_READERS: dict[names.Table, set[Scope]] = {
    "jobs": {"read"},
    "review_items": {"review"},
    "overrides": {"read", "override"},
}


async def get_caller(svc: Services, caller: Caller, request: pb.GetCallerRequest) -> pb.GetCallerResponse:
    scopes = [scope for scope in SCOPES if scope in caller.scopes]
    return pb.GetCallerResponse(name=caller.name, scopes=scopes, instances=caller.instances)


async def list_names(svc: Services, caller: Caller, request: pb.ListNamesRequest) -> pb.ListNamesResponse:
    for field in ("suite", "instance", "commit"):
        check_name(field, getattr(request, field))
    tables = [table for table, scopes in _READERS.items() if scopes & caller.scopes]

    async def containing(column: names.Column, part: str) -> list[str]:
        return await names.containing(svc.db, tables, column, part, caller.instances)

    return pb.ListNamesResponse(
        suites=await containing("suite", request.suite),
        instances=await containing("instance", request.instance),
        commits=await containing("commit_sha", request.commit),
    )
