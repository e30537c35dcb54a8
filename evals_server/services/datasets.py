"""Lists, reads and adds to `datasets/`. A token limited to instances has only the rows tagged as theirs."""

import asyncio
from pathlib import PurePosixPath

from evals_api.v1 import runs_pb2 as pb
from evals_server.core.caller import Caller
from evals_server.core.errors import InvalidInput, PermissionDenied
from evals_server.core.paging import Page
from evals_server.core.rows import Row
from evals_server.datasets.folder import REVIEWED, is_personal
from evals_server.datasets.rows import row_from_message, row_to_message
from evals_server.jobs.context import Services


async def list_datasets(
    svc: Services, caller: Caller, request: pb.ListDatasetsRequest
) -> pb.ListDatasetsResponse:
    names = await svc.folder.names()
    if caller.instances:
        names = [name for name in names if is_personal(name) and await _visible_rows(svc, caller, name)]
    return pb.ListDatasetsResponse(names=names)


async def read_dataset(
    svc: Services, caller: Caller, request: pb.ReadDatasetRequest
) -> pb.ReadDatasetResponse:
    page = Page(request)
    if caller.instances and not is_personal(request.name):
        raise _refusal(caller, "read only their rows of reviewed.jsonl and from-traces.jsonl")
    rows = await _visible_rows(svc, caller, request.name)
    start = page.after[0] if page.after else 0
    if not isinstance(start, int) or start < 0:
        raise InvalidInput("page_token is not one of ours. Pass next_page_token as it came.")
    wanted = enumerate(rows[start : start + page.size + 1], start + 1)
    response = pb.ReadDatasetResponse()
    response.next_page_token = page.fill(response.rows, (([end], row_to_message(row)) for end, row in wanted))
    return response


async def append_dataset(
    svc: Services, caller: Caller, request: pb.AppendDatasetRequest
) -> pb.AppendDatasetResponse:
    rows = await asyncio.to_thread(_rows_of, request)
    if caller.instances and not _reaches_only_own_gates(caller, request.name, rows):
        raise _refusal(caller, f"add only to a suite's {REVIEWED}, rows whose tag `instance` is one of them")
    return pb.AppendDatasetResponse(added=await svc.folder.append(request.name, rows))


def _rows_of(request: pb.AppendDatasetRequest) -> list[Row]:
    if not request.rows:
        raise InvalidInput("rows is required. Give at least one.")
    rows = []
    for number, message in enumerate(request.rows):
        try:
            rows.append(row_from_message(message))
        except ValueError as error:
            raise InvalidInput(f"rows[{number}]: {error}") from None
    return rows


def _reaches_only_own_gates(caller: Caller, name: str, rows: list[Row]) -> bool:
    # A row in any other file, or one without the tag, is asked of every app.
    return PurePosixPath(name).name == REVIEWED and all(_is_own(caller, row) for row in rows)


async def _visible_rows(svc: Services, caller: Caller, name: str) -> list[Row]:
    rows = await svc.folder.read(name)
    return [row for row in rows if _is_own(caller, row)] if caller.instances else rows


def _is_own(caller: Caller, row: Row) -> bool:
    return caller.may_touch(row.tags.get("instance", ""))


def _refusal(caller: Caller, what: str) -> PermissionDenied:
    return PermissionDenied(
        f"Token {caller.name!r} is limited to the instances {', '.join(caller.instances)}, so it may {what}."
    )
