"""The OpenAPI document, generated from the protos' descriptors and the comments in their type stubs."""

import ast
import re
from functools import cache
from importlib.resources import files
from itertools import pairwise
from typing import Any

from google.protobuf.descriptor import FieldDescriptor as Field

from evals_server import __version__
from evals_server.api.transcoder import MEDIA_TYPE, RULES, HttpRule
from evals_server.integrations.inbound import is_object
from evals_server.services.rpcs import RPCS

Json = dict[str, Any]

_SCALARS: dict[int, Json] = {
    Field.TYPE_STRING: {"type": "string"},
    Field.TYPE_BOOL: {"type": "boolean"},
    Field.TYPE_DOUBLE: {"type": "number", "format": "double"},
    Field.TYPE_INT32: {"type": "integer", "format": "int32"},
    Field.TYPE_UINT32: {"type": "integer", "format": "int64", "minimum": 0, "maximum": 2**32 - 1},
}
_WELL_KNOWN: dict[str, Json] = {
    "google.protobuf.Timestamp": {"type": "string", "format": "date-time"},
    "google.protobuf.Struct": {"type": "object"},
    "google.protobuf.Value": {},
}
_STATUS = {
    "type": "object",
    "description": "A google.rpc.Status.",
    "properties": {
        "code": {"type": "integer", "description": "The number of the gRPC status code."},
        "message": {"type": "string", "description": "Where, why and what to do, for a person."},
        "details": {"type": "array", "items": {"type": "object"}, "description": "A google.rpc.ErrorInfo."},
    },
}
_LAST_EVENT_ID = {
    "name": "Last-Event-ID",
    "in": "header",
    "description": "The number of the last event handled. A start needs its `request_id` too.",
    "schema": {"type": "integer", "minimum": 0},
}
_STUBS = files("evals_api.v1")


@cache
def openapi_document() -> Json:
    schemas: Json = {"Status": _STATUS}
    paths: Json = {}
    for rule in RULES:
        paths.setdefault(rule.path, {})[rule.verb.lower()] = _operation(rule, schemas)
    services = dict.fromkeys(rule.method.descriptor.containing_service for rule in RULES)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Evals", "version": __version__},
        "tags": [{"name": service.name, "description": comment(service)} for service in services],
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "schemas": dict(sorted(schemas.items())),
        },
    }


def _operation(rule: HttpRule, schemas: Json) -> Json:
    method, descriptor = rule.method, rule.method.descriptor
    fields = descriptor.input_type.fields_by_name
    parameters = [_parameter(fields[name], "path", schemas) for name in rule.variables]
    reply = comment(descriptor.output_type)
    if method.streams:
        parameters.append(_LAST_EVENT_ID)
        reply = "Server-sent events. Each `data` is one of these, or a Status after `event: error`."
    media_type = MEDIA_TYPE if method.streams else "application/json"
    operation: Json = {
        "operationId": descriptor.name,
        "tags": [descriptor.containing_service.name],
        "summary": re.sub(r"(?<!^)(?=[A-Z])", " ", descriptor.name).capitalize(),
        "description": f"{comment(descriptor)} Scope: {' or '.join(RPCS[method.name].scopes)}.",
        "parameters": parameters,
        "responses": {
            "200": {"description": reply, **_content(media_type, _named(descriptor.output_type, schemas))},
            "default": {"description": "A refusal.", **_content("application/json", _reference("Status"))},
        },
    }
    if rule.has_body:
        operation["requestBody"] = _content("application/json", _named(descriptor.input_type, schemas))
    else:
        parameters += [_parameter(field, "query", schemas) for field in rule.other_fields.values()]
    return operation


def _content(media_type: str, schema: Json) -> Json:
    return {"content": {media_type: {"schema": schema}}}


def _reference(name: str) -> Json:
    return {"$ref": f"#/components/schemas/{name}"}


def _parameter(field: Any, place: str, schemas: Json) -> Json:
    where = {"name": field.name, "in": place, "required": place == "path"}
    return where | {"description": comment(field), "schema": _field(field, schemas)}


def _field(field: Any, schemas: Json) -> Json:
    if field.enum_type or is_object(field.message_type):
        schema = _named(field.enum_type or field.message_type, schemas)
    elif not field.message_type:
        schema = _SCALARS[field.type]
    elif field.message_type.GetOptions().map_entry:
        value = field.message_type.fields_by_name["value"]
        return {"type": "object", "additionalProperties": _field(value, schemas)}
    else:
        schema = _WELL_KNOWN[field.message_type.full_name]
    return {"type": "array", "items": schema} if field.is_repeated else schema


def _named(descriptor: Any, schemas: Json) -> Json:
    """Add a message or an enum to `schemas`, and refer to it."""
    if descriptor.name not in schemas:
        schema: Json = {"description": comment(descriptor)}
        schemas[descriptor.name] = schema
        if hasattr(descriptor, "values"):
            schema |= {"type": "string", "enum": [value.name for value in descriptor.values]}
        else:
            properties = {
                field.name: _field(field, schemas) | {"description": comment(field)}
                for field in descriptor.fields
            }
            schema |= {"type": "object", "properties": properties}
    return _reference(descriptor.name)


def comment(descriptor: Any) -> str:
    """Return the comment on a service, an RPC, a message, a field or an enum. Descriptors drop comments."""
    return " ".join(_comments().get(descriptor.full_name.removeprefix("evals_api.v1."), "").split())


@cache
def _comments() -> dict[str, str]:
    # The stubs leave out a field whose name is a Python keyword.
    found = {"Row.assert": "Checks on this row's answer, each written as in a dataset file."}
    for stub in _STUBS.iterdir():
        if stub.name.endswith(".pyi"):
            for node in ast.parse(stub.read_bytes()).body:
                if isinstance(node, ast.ClassDef):
                    found |= _class_comments(node)
    return found


def _class_comments(node: ast.ClassDef) -> dict[str, str]:
    name = node.name.removesuffix("Servicer")
    found = {name: ast.get_docstring(node) or ""}
    for member, following in pairwise([*node.body, None]):
        match member, following:
            case ast.FunctionDef() as function, _:
                found[f"{name}.{function.name}"] = ast.get_docstring(function) or ""
            case ast.AnnAssign(target=ast.Name(id=field)), ast.Expr(value=ast.Constant(value=str(text))):
                found[f"{name}.{field}"] = text
    return found
