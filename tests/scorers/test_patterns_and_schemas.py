import asyncio
import json
from contextlib import suppress

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from evals_server.scorers import base as budget
from evals_server.scorers import structured as schemas
from evals_server.scorers.catalog import parse_scorer
from tests.support.scores import outcome, score

STUCK = "a" * 60 + "!"
PERSON = {"type": "object", "required": ["age"], "properties": {"age": {"$ref": "#/$defs/age"}}} | {
    "$defs": {"age": {"type": "integer", "minimum": 0}}
}


@pytest.fixture
def short_budget(monkeypatch):
    monkeypatch.setattr(budget, "FULL_SECONDS", 0.05)


@pytest.mark.parametrize(
    ("pattern", "answer", "wanted"),
    [
        pytest.param("^[A-Z]", "Oslo", 1, id="found"),
        pytest.param("^[A-Z]", "oslo", 0, id="case-counts"),
        pytest.param("(?i)OSLO", "in oslo", 1, id="inline-flags"),
        pytest.param(r"^\p{Lu}", "Ålesund", 1, id="unicode-classes"),
        pytest.param("Z\xfcrich", "Zu\u0308rich", 1, id="decomposed-answer"),
        pytest.param("Zu\u0308rich", "Z\xfcrich", 1, id="decomposed-pattern"),
        pytest.param(r"(\w{8}(-\w{4}){3}-\w{12}){2}", "none", 0, id="ordinary-counts"),
        pytest.param("end$", "x" * 100_000 + "end", 1, id="long-answer"),
    ],
)
async def test_regex(panel_of, pattern, answer, wanted):
    assert await outcome(await panel_of({"regex": {"pattern": pattern}}), answer) == wanted


@pytest.mark.parametrize(
    "pattern",
    ["a{999999999}", "((a{999}){999}){999}", "(?x)((a{999}) {999})\n{999}", "(?x)a{9 999#\n999 999}"],
)
def test_a_pattern_that_would_exhaust_memory_in_compiling_is_refused(pattern):
    with pytest.raises(ValueError, match="too large"):
        parse_scorer({"regex": {"pattern": pattern}})


@given(st.text(r"()[]{}?*+|\^$.,<>=!-:#aPxiV019", min_size=1, max_size=20))
@pytest.mark.filterwarnings("ignore")
def test_any_pattern_is_taken_or_refused(pattern):
    with suppress(ValueError):
        parse_scorer({"regex": {"pattern": pattern}})


async def test_the_textbook_catastrophic_pattern_ends(panel_of, short_budget):
    assert await outcome(await panel_of({"regex": {"pattern": "(a+)+$"}}), "a" * 40 + "!") in (0, "errored")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("entry", "stuck", "fine"),
    [
        pytest.param({"regex": {"pattern": "(a|aa)+$"}}, STUCK, "aa", id="regex"),
        pytest.param({"json_valid": {"schema": {"pattern": "(a+)+$"}}}, f'"{STUCK}"', '"aa"', id="schema"),
    ],
)
async def test_500_catastrophic_rows_hold_up_neither_the_loop_nor_another_run(panel_of, entry, stuck, fine):
    stuck_panel, other_panel = await panel_of(entry), await panel_of(entry)
    rows = [asyncio.create_task(outcome(stuck_panel, stuck)) for _ in range(500)]
    await asyncio.sleep(0)

    assert await outcome(other_panel, fine) == 1
    assert sum(row.done() for row in rows) < 10
    assert set(await asyncio.gather(*rows)) == {"errored"}
    assert await outcome(stuck_panel, fine) == 1


@pytest.mark.parametrize(
    ("answer", "wanted"),
    [
        pytest.param(' {"a": [1, 2.5e3, null]}\n', 1, id="object"),
        pytest.param("9" * 5000, 1, id="long-number"),
        pytest.param('{"weight": Infinity}', 0, id="infinity"),
        pytest.param("NaN", 0, id="nan"),
        pytest.param('{"a": 1,}', 0, id="trailing-comma"),
        pytest.param('"a\nb"', 0, id="raw-newline"),
        pytest.param("```json\n{}\n```", 0, id="fenced"),
        pytest.param("", 0, id="empty"),
        pytest.param("[" * 100_000 + "]" * 100_000, "errored", id="too-deep"),
    ],
)
async def test_json_valid(panel_of, answer, wanted):
    assert await outcome(await panel_of("json_valid"), answer) == wanted


async def test_a_schema_is_applied_and_the_reason_says_where(panel_of):
    panel = await panel_of({"json_valid": {"schema": PERSON}})

    assert await outcome(panel, '{"age": 3}') == 1
    broken = (await score(panel, '{"age": -3}')).scores["json_valid"]
    assert broken.HasField("value")
    assert broken.value == 0
    assert "$.age" in broken.reason


@pytest.mark.slow
async def test_a_schema_checker_that_died_is_replaced(panel_of):
    panel = await panel_of({"json_valid": {"schema": PERSON}})
    schemas._child().kill()
    schemas._child().wait()

    assert await outcome(panel, '{"age": 3}') == 1


async def test_schemas_that_explode_or_loop_are_errored(panel_of, short_budget):
    doubling = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(40)} | {"d40": {}}
    for schema in ({"$ref": "#/$defs/d0", "$defs": doubling}, {"$ref": "#"}):
        assert await outcome(await panel_of({"json_valid": {"schema": schema}}), "1") == "errored"


@pytest.mark.parametrize(
    "schema", [{"type": "text"}, {"pattern": "("}, {"$ref": "#/$defs/none"}, {"$schema": []}, {"$id": 3}]
)
def test_a_broken_schema_is_refused_at_load(schema):
    with pytest.raises(ValueError, match=r"The (schema|reference)"):
        parse_scorer({"json_valid": {"schema": schema}})


async def test_a_remote_reference_is_never_fetched(panel_of, threaded_http_app):
    fetched = []

    async def serve(request):
        fetched.append(request.path)
        return web.json_response({})

    remote = {"$ref": f"{threaded_http_app(serve)}/schema.json"}
    with pytest.raises(ValueError, match="none is ever fetched"):
        parse_scorer({"json_valid": {"schema": {"items": remote}}})
    # Under a keyword that means nothing, it is met only while an answer is checked.
    hidden = await panel_of({"json_valid": {"schema": {"$ref": "#/aside", "aside": remote}}})

    assert await outcome(hidden, json.dumps({})) == "errored"
    assert fetched == []
