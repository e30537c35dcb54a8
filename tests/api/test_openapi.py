import re

import pytest
from jsonschema import Draft202012Validator

from evals_api.methods import METHODS
from evals_server.api.openapi import openapi_document
from evals_server.api.transcoder import RULES
from evals_server.core.caller import SCOPES
from evals_server.services.rpcs import RPCS
from tests.support.programs import REPOSITORY
from tests.support.serving import serve_quiz, server_sent


@pytest.mark.slow
def test_the_document_is_valid_and_describes_every_rpc_and_field():
    from openapi_spec_validator import validate

    document = openapi_document()

    validate(document)
    operations = [operation for path in document["paths"].values() for operation in path.values()]
    assert {f"{each['tags'][0]}.{each['operationId']}" for each in operations} == set(METHODS)
    for name, schema in document["components"]["schemas"].items():
        assert all(part["description"] for part in (schema, *schema.get("properties", {}).values())), name


async def test_real_replies_fit_the_served_document(serve, http_app, http_client):
    quiz = await serve_quiz(serve, http_app, 3, wrong=range(3))
    http = http_client(quiz.server)
    document = (await http.get("/openapi.json")).json()
    for schema in document["components"]["schemas"].values():
        schema["additionalProperties"] = False

    def check(data, path, verb, status, media_type="application/json"):
        schema = document["paths"][path][verb]["responses"][status]["content"][media_type]["schema"]
        Draft202012Validator(schema | {"components": document["components"]}).validate(data)

    async with http.stream("POST", "/v1/gate:stream", json=quiz.request) as reply:
        async for event in server_sent(reply.aiter_lines()):
            check(event["data"], "/v1/gate:stream", "post", "200", "text/event-stream")
    for path in ("/v1/gate", "/v1/runs", "/v1/suites"):
        check((await http.get(path)).json(), path, "get", "200")
    check((await http.get("/v1/gate/ev_none")).json(), "/v1/gate/{id}", "get", "default")


def table_of(page, first_cell):
    lines = (REPOSITORY / "docs" / page).read_text().splitlines()
    rows = [[re.findall("`(.+?)`", cell) for cell in line.split("|")[1:]] for line in lines]
    return [row for row in rows if row and len(row[0]) == 1 and re.fullmatch(first_cell, row[0][0])]


def test_the_reference_gives_every_rpc_with_its_route_and_scopes():
    listed = {row[0][0]: row[1:3] for row in table_of("api.md", r"(Gate|Runs|Review)\.\w+")}

    assert listed == {
        rule.method.name: [[f"{rule.verb} {rule.path}"], list(RPCS[rule.method.name].scopes)]
        for rule in RULES
    }


def test_the_page_on_tokens_gives_every_scope():
    assert [row[0][0] for row in table_of("tokens.md", "[a-z]+")] == list(SCOPES)
