"""Pages of a list, with tokens that only fit the request that they came from."""

import base64
import json
from collections.abc import Iterable, Sequence
from typing import Any, Protocol, TypeVar

from google.protobuf.message import Message

from evals_server.core.caller import Caller
from evals_server.core.errors import InvalidInput
from evals_server.core.limits import PAGE_BYTES
from evals_server.core.names import check_name
from evals_server.core.text import fingerprint

M = TypeVar("M", bound=Message)
M_contra = TypeVar("M_contra", bound=Message, contravariant=True)

_DEFAULT_SIZE = 50
_LARGEST_SIZE = 1000


class _Repeated(Protocol[M_contra]):
    def append(self, value: M_contra, /) -> None: ...


class Page:
    def __init__(self, request: Any) -> None:
        """`request` is a message with `page_size` and `page_token`."""
        if request.page_size < 0:
            raise InvalidInput("page_size cannot be negative. Leave it out for pages of 50.")
        self.size: int = min(request.page_size or _DEFAULT_SIZE, _LARGEST_SIZE)
        filters = {field.name: str(value) for field, value in request.ListFields()}
        filters |= {"page_size": request.DESCRIPTOR.name, "page_token": ""}
        self._filters = fingerprint(filters)
        self.after: list[Any] | None = self._read(request.page_token) if request.page_token else None

    @classmethod
    def filtered(cls, request: Any, caller: Caller) -> "Page":
        """Check a list's filters first, and that the caller may see the instance that it names."""
        for name in ("suite", "instance", "commit"):
            check_name(name, getattr(request, name, ""))
        if request.instance:
            caller.require_instance(request.instance)
        return cls(request)

    def fill(self, field: _Repeated[M], items: Iterable[tuple[Sequence[Any], M]]) -> str:
        """Add the (cursor, message) pairs that fit, and return the next page's token if any are left."""
        taken = size = 0
        last: Sequence[Any] = ()
        for cursor, message in items:
            size += message.ByteSize()
            if taken == self.size or (taken and size > PAGE_BYTES):
                return self.token(last)
            field.append(message)
            taken, last = taken + 1, cursor
        return ""

    def token(self, cursor: Sequence[Any]) -> str:
        text = json.dumps([self._checksum(cursor), *cursor], separators=(",", ":"))
        return base64.urlsafe_b64encode(text.encode()).decode().rstrip("=")

    def _checksum(self, cursor: Sequence[Any]) -> str:
        return fingerprint([self._filters, *cursor])[:12]

    def _read(self, token: str) -> list[Any]:
        try:
            check, *cursor = json.loads(base64.urlsafe_b64decode(token[:2000] + "=="))
            if check == self._checksum(cursor):
                return list(cursor)
        except (ValueError, TypeError, RecursionError):
            pass
        raise InvalidInput(
            "page_token does not belong to this request. Pass next_page_token as it came, "
            "and keep the other fields the same."
        )
