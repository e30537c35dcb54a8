"""Whatever a file holds, it is read or refused: no other exception, and every refusal names the file."""

import json
import random
import re
from pathlib import Path

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from evals_server.config.app_files import APP_KEYS, AppSettings, merge_app, parse_app_files
from evals_server.config.sides import resolve_side
from evals_server.core.errors import InvalidAppFile, InvalidInput
from evals_server.datasets.files import parse_labels

SUITE = """\
x-target: &app
  type: openai-chat
  url: http://127.0.0.1:9/v1
  model: ${MODEL:-small}
suites:
  - name: bot
    target:
      <<: *app
      params: {temperature: 0.5, stop: [007, no]}
      headers: {X-Area: "{{tags.area}}"}
      api_key_file: key
    candidate: {type: http-json, request: {q: "{{input}}"}}
    main: {url: "http://127.0.0.1:8", ready_path: /ready}
    dataset:
      rows:
        - {input: a, expected: [1.10, no], area: tax}
    scorers: [contains, {regex: {pattern: "^[A-Z]"}}, {judge: {rubric: Be polite}}]
    thresholds:
      contains[area=tax]: {min: 0.8, tolerance: 5%}
    online: {experiment: bot, sample: 10%, selector: {matchLabels: {env: prod}}}
judge: {url: "http://127.0.0.1:9", model: m}
gate: {mode: warn, allowed_hosts: [a]}
"""
APP = """\
type: openai-chat
model: m
path: /v2
scorers:
  - exact_match
  - json_valid: {schema: {type: object}}
thresholds:
  exact_match: {min: 0.9, tolerance: 5%}
"""
LABELS = 'input,output,label\n"Why, then?",So.,yes\nHow?,"""Thus""",0.5\n'
PIECES = [*"[]{}:&*!\"'#|>%?,;\t\n\0\xa0\x85\u2028", "", "- ", "*app", "${", "<<: ", "---\n", '"\\ud800"']
SCHEMA = Path(__file__).parents[2].joinpath("docs/suites.schema.json").read_text()
WORDS = st.sampled_from(sorted(set(re.findall(r'"([a-z_.-]+)"', SCHEMA))))
ODD = ["", "${NO}", "${", "1e999", "nan", "5%", "\0", "{{", "http://[", "http://127.0.0.1:9", "~/", "$..["]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 2) | WORDS | st.sampled_from(ODD),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=4,
)
shares_a_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def damaged(text, times):
    chance = random.Random(1)
    for _ in range(times):
        at = chance.randrange(len(text))
        yield text[:at] + chance.choice(PIECES) + text[at + chance.choice([0, 1, 6]) :]


def places(node):
    for key, child in node.items() if isinstance(node, dict) else enumerate(node):
        yield node, key
        if isinstance(child, dict | list):
            yield from places(child)


def refusal_of_suite(load_suites, text):
    try:
        suite = load_suites(text).suite()
    except InvalidInput as error:
        return str(error)
    for role in suite.calls:
        assert resolve_side(suite, role, trusted=bool).settings.call_fingerprint()
    return ""


def refusal_of_app(suite, text):
    try:
        stored = parse_app_files(text.encode(), None).settings.model_dump(mode="json")
        app = AppSettings.model_validate(stored)
        merge_app(suite, app, None)
        resolve_side(suite, "main", app=app, trusted=bool)
    except InvalidAppFile as error:
        return str(error)
    return ""


def test_a_damaged_suite_file(load_suites):
    refusals = [refusal_of_suite(load_suites, text) for text in damaged(SUITE, 200)]

    assert 0 < refusals.count("") < len(refusals)
    assert all(re.search(r"suites\.yaml:\d+: ", line) for text in refusals for line in text.splitlines())


@shares_a_folder
@given(st.data())
def test_any_value_under_any_key_of_a_suite_file(load_suites, data):
    tree = yaml.safe_load(SUITE)
    parent, key = data.draw(st.sampled_from(list(places(tree))))
    parent[data.draw(st.just(key) | WORDS) if isinstance(parent, dict) else key] = data.draw(VALUES)

    assert all(
        "suites.yaml:" in line for line in refusal_of_suite(load_suites, json.dumps(tree)).splitlines()
    )


@pytest.fixture
def floor(load_suites):
    return load_suites(SUITE.replace(", {judge: {rubric: Be polite}}", "")).suite()


def test_a_damaged_apps_file(floor):
    refusals = [refusal_of_app(floor, text) for text in damaged(APP, 200)]

    assert 0 < refusals.count("") < len(refusals)
    assert all(text.startswith(".seagit/evals/evals.yml:") for text in refusals if text)


@shares_a_folder
@given(st.dictionaries(st.sampled_from(APP_KEYS), VALUES, max_size=2))
def test_any_value_under_any_key_of_an_apps_file(floor, written):
    assert refusal_of_app(floor, json.dumps(written)).partition(":")[0] in ("", ".seagit/evals/evals.yml")


@pytest.mark.parametrize(("name", "clean"), [("l.csv", LABELS), ("l.tsv", LABELS.replace(",", "\t"))])
def test_a_damaged_labels_file(name, clean):
    marks, refusals = [], []
    for text in damaged(clean, 200):
        try:
            marks += [one.marks for one in parse_labels(text.encode(), name, marks=["label"], columns={})]
        except InvalidInput as error:
            refusals.append(str(error))

    assert {mark["label"] for mark in marks if mark} >= {1, 0.5}
    assert {refusal.partition(":")[0] for refusal in refusals} == {name}
