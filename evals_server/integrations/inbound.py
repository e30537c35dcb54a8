"""Reads HTTP requests: the token, and a JSON body of bounded size as a protobuf message or a model.

It also builds the routes of other platforms' protocols, each of which has its own form of error reply.
"""

import asyncio
import json
from collections.abc import Awaitable, Callable, Sequence
from typing import Annotated, Any, NoReturn, TypeVar

from google.protobuf.descriptor import Descriptor
from google.protobuf.json_format import ParseDict, ParseError
from google.protobuf.message import Message
from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError, model_validator
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from evals_server.core import limits
from evals_server.core.caller import Caller
from evals_server.core.errors import EvalsError, InvalidInput, NotFound, TooLarge, suggest
from evals_server.core.text import shorten, well_formed

Authenticate = Callable[[str], Awaitable[Caller]]
M = TypeVar("M", bound=Message)
T = TypeVar("T")

RefusalFormat = Callable[[EvalsError, int, str], Response]
"""Builds a platform's own error reply from an error, its usual status and a message that is safe to show."""
REFUSAL_FORMAT = "evals.refusal_format"
"""The key under which a request's ASGI scope holds its `RefusalFormat`."""

Handler = Callable[[Request], Awaitable[Response]]
Text = Annotated[str, AfterValidator(well_formed)]
B = TypeVar("B", bound=BaseModel)

_CAUSES_SHOWN = 5


BODY_SECONDS = 60.0


def bearer(authorization: str) -> str:
    """Return the bearer token in an Authorization header, or an empty string."""
    scheme, _, token = authorization.strip().partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def token_of(request: Request) -> str:
    return bearer(request.headers.get("authorization", ""))


async def read_json(request: Request, limit: int = limits.REQUEST_BYTES) -> dict[str, Any]:
    """Read the body as a JSON object, whatever its Content-Type. An empty body is an empty object."""
    body = await read_body(request, limit)
    return await _off_loop_if(len(body) > 64 * limits.KB, lambda: _parse_object(body))


async def read_message(request: Request, kind: type[M]) -> M:
    body = await read_body(request, limits.REQUEST_BYTES)
    return await _off_loop_if(len(body) > 64 * limits.KB, lambda: fill(kind(), _parse_object(body)))


def fill(message: M, data: dict[str, Any]) -> M:
    """Merge proto3 JSON into `message`, refusing unknown fields."""
    _prepare_fields(data, message.DESCRIPTOR, "")
    try:
        return ParseDict(data, message)
    # For some wrong types the library lets the error of its own code through.
    except (ParseError, TypeError, ValueError, OverflowError, AttributeError, SystemError) as error:
        raise InvalidInput(f"The request does not fit {message.DESCRIPTOR.name}: {error}") from None


async def _off_loop_if(slow: bool, work: Callable[[], T]) -> T:
    return await asyncio.to_thread(work) if slow else work()


async def read_body(request: Request, limit: int) -> bytearray:
    too_large = TooLarge(f"The request is over the limit of {limit:,} bytes. Send less at a time.")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > limit:
                    raise too_large
    except (TimeoutError, ClientDisconnect):
        raise InvalidInput(f"The request's body did not arrive whole within {BODY_SECONDS:g} s.") from None
    return body


def _parse_object(body: bytearray) -> dict[str, Any]:
    too_deep = InvalidInput(f"The body is nested more than {limits.NESTING} levels deep. Flatten it.")
    try:
        text = body.decode("utf-8-sig").strip() or "{}"
        data = json.loads(text, object_pairs_hook=_without_repeats, parse_constant=_refuse_constant)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise InvalidInput(f"The body is not JSON in UTF-8: {error}.") from None
    if not isinstance(data, dict):
        raise InvalidInput('The body must be a JSON object, such as {"suite": "NAME"}.')
    level: list[Any] = [data]
    for _ in range(limits.NESTING):
        items = (item for parent in level for item in (parent.values() if type(parent) is dict else parent))
        if not (level := [item for item in items if isinstance(item, dict | list)]):
            return data
    raise too_deep


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    data: dict[str, Any] = {}
    for key, value in pairs:
        if key in data:
            raise InvalidInput(f"The body has the key {shorten(key, 80)!r} twice. Keep one.")
        data[key] = value
    return data


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON number")


_EXPECTED_CALLS = ("expected_tool_calls", "expectedToolCalls")


def _prepare_fields(data: object, descriptor: Any, path: str) -> None:
    """Refuse unknown fields with a suggestion, and "" or [] for an object, which protobuf would accept.

    A row's `expected_tool_calls: []`, which protobuf would lose, is kept as `expects_no_tool_calls`.
    """
    if not isinstance(data, dict):
        raise InvalidInput(
            f"{path} must be a JSON object, with any of: {', '.join(descriptor.fields_by_name)}."
        )
    seen = set()
    for key, value in data.items():
        field = key.isascii() and (
            descriptor.fields_by_name.get(key) or descriptor.fields_by_camelcase_name.get(key)
        )
        place = f"{path}.{shorten(key, 80)}".removeprefix(".")
        if not field or key not in (field.name, field.json_name):
            hint = suggest(key[:80], descriptor.fields_by_name)
            raise InvalidInput(f"{descriptor.name} has no field {place!r}. {hint}".strip())
        if field.name in seen:
            raise InvalidInput(f"{place} is given twice, as {field.name} and {field.json_name}. Keep one.")
        seen.add(field.name)
        if value is not None and field.enum_type:
            _check_choice(value, field.enum_type, place)
        if value is None or not is_object(field.message_type):
            continue
        if not field.is_repeated:
            _prepare_fields(value, field.message_type, place)
        elif isinstance(value, list):
            for index, item in enumerate(value):
                _prepare_fields(item, field.message_type, f"{place}[{index}]")
    if "expects_no_tool_calls" not in seen and [] in map(data.get, _EXPECTED_CALLS):
        data["expects_no_tool_calls"] = True


def _check_choice(value: object, enum: Any, place: str) -> None:
    """Refuse a value that the enum lacks. Protobuf takes any number, and the filter would match nothing."""
    if not any(value in (choice.name, choice.number, str(choice.number)) for choice in enum.values):
        raise InvalidInput(f"{place} must be one of: {', '.join(choice.name for choice in enum.values[1:])}.")


def is_object(descriptor: Descriptor | None) -> bool:
    """Tell whether JSON writes this type field by field, unlike a scalar, a map, a time or a Struct."""
    return (
        descriptor is not None
        and descriptor.file.package != "google.protobuf"
        and not descriptor.GetOptions().map_entry
    )


class Body(BaseModel):
    """The base of models for other systems' JSON. Unknown fields are allowed, and null means absent."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, data: Any) -> Any:
        return (
            {key: value for key, value in data.items() if value is not None} if type(data) is dict else data
        )


def validated(model: type[B], data: object, where: str = "") -> B:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        causes = [
            f"{'.'.join(map(str, [where, *each['loc']])).strip('.') or 'The body'}: "
            + each["msg"].removeprefix("Value error, ").rstrip(".")
            for each in error.errors()[:_CAUSES_SHOWN]
        ]
        raise InvalidInput("; ".join(causes) + ".") from None


def route(
    path: str, methods: Sequence[str], handler: Handler, refusal: Callable[[Request], RefusalFormat]
) -> Route:
    """Build a route whose errors are written in the form that `refusal` gives."""

    async def endpoint(request: Request) -> Response:
        request.scope[REFUSAL_FORMAT] = refusal(request)
        return await handler(request)

    return Route(path, endpoint, methods=list(methods))


def unknown_routes(path: str, advice: str, refusal: Callable[[Request], RefusalFormat]) -> Route:
    async def refuse(request: Request) -> Response:
        raise NotFound(f"There is no such route, or it does not take {request.method}. {advice}")

    return route(path, ("GET", "POST", "PUT", "PATCH", "DELETE"), refuse, refusal)
