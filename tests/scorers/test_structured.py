import json

import pytest

from evals_server.core.rows import Answer, ToolCall
from evals_server.scorers.catalog import parse_scorer
from tests.support.scores import outcome, score

ORDER = '{"id": 7, "paid": true, "total": 2.5, "items": [{"sku": "a"}]}'


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        pytest.param('{"items":[{"sku":"a"}],"total":2.50,"paid":true,"id":7.0}', "", id="any-order"),
        pytest.param(f"Here it is:\n```json\n{ORDER}\n```", "", id="fenced"),
        pytest.param(ORDER.replace("}]", '}], "note": "x"'), "", id="extra-field"),
        pytest.param(ORDER.replace("true", "1"), "$.paid is 1, not true", id="one-is-not-true"),
        pytest.param(ORDER.replace("7", '"7"'), '$.id is "7", not 7', id="text-is-not-a-number"),
        pytest.param(
            '{"id": 8, "paid": true, "items": [{"sku": "b"}]}',
            '$.id is 8, not 7; $.total is missing; $.items[0].sku is "b", not "a"',
            id="each-field-is-named",
        ),
        pytest.param(ORDER.replace("}]", "}, {}]"), "$.items has 2 items, not 1", id="longer-list"),
        pytest.param(f'Either {ORDER} or {{"id": 8}}', "not JSON", id="two-guesses"),
        pytest.param("", "not JSON", id="empty"),
    ],
)
async def test_json_match(panel_of, answer, reason):
    found = (await score(await panel_of("json_match"), answer, expected=(ORDER,))).scores["json_match"]

    assert found.value == (not reason)
    assert found.reason.startswith(reason)


async def test_json_match_can_refuse_extra_fields_and_errs_on_a_broken_expectation(panel_of):
    panel = await panel_of({"json_match": {"allow_extra": False}})

    assert await outcome(panel, '{"a": 1, "b": 2}', expected=('{"a": 1}',)) == 0
    assert await outcome(panel, '{"a": 1}', expected=("Oslo",)) == "errored"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("schema", "right", "wrong"),
    [
        ({"format": "date"}, "2025-03-15", "next Tuesday"),
        ({"format": "date-time"}, "2025-03-15T10:00:00Z", "2025-03-15 at ten"),
        ({"format": "time"}, "10:00:00Z", "ten"),
        ({"format": "duration"}, "P3D", "three days"),
        ({"format": "email"}, "a@example.com", "ask @support"),
        ({"format": "uri"}, "https://example.com", "our site"),
        ({"format": "hostname"}, "example.com", "a b"),
        (
            {"format": "uuid", "$schema": "http://json-schema.org/draft-07/schema#"},
            "0" * 8 + "-0000" * 4 + "0" * 8,
            "7",
        ),
        ({"multipleOf": 0.01}, 19.99, 19.995),
        ({"type": "integer", "format": "int32"}, 3.0, 3.5),
    ],
    ids=str,
)
async def test_a_schema_checks_formats_and_reads_numbers_as_decimals(panel_of, schema, right, wrong):
    panel = await panel_of({"json_valid": {"schema": schema}})

    assert [await outcome(panel, json.dumps(value)) for value in (right, wrong)] == [1, 0]


def test_a_format_that_cannot_be_checked_is_refused():
    with pytest.raises(ValueError, match="'iri' cannot be checked"):
        parse_scorer({"json_valid": {"schema": {"properties": {"a": {"format": "iri"}}}}})


OSLO, OSLO_TODAY = ToolCall("weather", '{"city": "Oslo"}'), ToolCall("weather", '{"city": "Oslo", "day": 0}')
OSLO_TOMORROW, CLOCK = ToolCall("weather", '{"city": "Oslo", "day": 1}'), ToolCall("clock")
ARGUMENTS, CALLS = {"allow_extra_arguments": True}, {"allow_extra_calls": True}


@pytest.mark.parametrize(
    ("settings", "expected", "made", "wanted"),
    [
        pytest.param({}, [OSLO], [OSLO_TODAY], 0, id="strict-by-default"),
        pytest.param(ARGUMENTS, [OSLO], [OSLO_TODAY], 1, id="extra-argument"),
        pytest.param(ARGUMENTS, [OSLO_TODAY], [OSLO], 0, id="missing-argument"),
        pytest.param(ARGUMENTS, [OSLO], [OSLO, CLOCK], 0, id="arguments-do-not-allow-calls"),
        pytest.param(
            ARGUMENTS, [OSLO, OSLO_TODAY], [OSLO_TODAY, OSLO_TOMORROW], 1, id="loose-call-gives-way"
        ),
        pytest.param(CALLS, [OSLO], [CLOCK, OSLO], 1, id="extra-call"),
        pytest.param(CALLS, [OSLO, OSLO], [CLOCK, OSLO], 0, id="one-call-counts-once"),
        pytest.param(CALLS | {"ordered": True}, [CLOCK, OSLO], [OSLO, CLOCK, OSLO], 1, id="in-order"),
        pytest.param(CALLS | {"ordered": True}, [CLOCK, OSLO], [OSLO, CLOCK], 0, id="out-of-order"),
        pytest.param({}, [], [], 1, id="none-expected"),
        pytest.param(CALLS, [], [ToolCall("delete_account")], 0, id="none-expected-but-one-made"),
    ],
)
async def test_tool_calls_may_have_extras(panel_of, settings, expected, made, wanted):
    panel = await panel_of({"tool_call_correctness": settings})
    row = {"expected_tool_calls": tuple(expected), "expects_no_tool_calls": not expected}

    assert await outcome(panel, Answer(tool_calls=tuple(made)), **row) == wanted
