"""The manual and the published schema keep up with the code."""

import json
import re
from pathlib import Path
from textwrap import dedent

import jsonschema
import pytest
import yaml

from evals_server.config.app_files import APP_KEYS, SETTINGS_PATH, merge_app, parse_app_files
from evals_server.config.schema import suite_schema
from evals_server.config.service import ENVIRONMENT
from evals_server.config.starters import VARIABLES
from evals_server.core import limits
from evals_server.datasets.decoding import size_text
from evals_server.datasets.fields import OTHER_NAMES
from evals_server.datasets.files import parse_dataset

ROOT = Path(__file__).parents[2]
SCHEMA = json.loads((ROOT / "docs/suites.schema.json").read_text())
TOP_KEYS = SCHEMA["properties"].keys()
SUITE_KEYS = SCHEMA["properties"]["suites"]["items"]["properties"].keys()
URL = "http://127.0.0.1:9"
SUITE = {"name": "example", "target": {"type": "seagit-rag", "url": URL}, "scorers": ["contains"]}
JUDGE = {"url": URL, "model": "m", "embedding_model": "e"}


def page(*names):
    return "\n".join((ROOT / f"docs/{name}.md").read_text() for name in names)


def words_in_code(text):
    return {
        word for code in re.findall(r"```.*?```|`[^`]+`", text, re.S) for word in re.findall(r"\w+", code)
    }


def keys_in(schema):
    if isinstance(schema, dict):
        yield from schema.get("properties", ())
    if isinstance(schema, dict | list):
        for child in schema.values() if isinstance(schema, dict) else schema:
            yield from keys_in(child)


def examples(*languages):
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]:
        text = path.read_text()
        for block in re.finditer(r"^ *```(\w+)\n(.*?)^ *```", text, re.S | re.M):
            if block[1] in languages:
                line = text.count("\n", 0, block.start()) + 1
                yield pytest.param(block[1], dedent(block[2]), id=f"{path.stem}-{line}")


def first_key(text):
    return "".join(re.findall(r"^([\w-]+):", text, re.M)[:1])


def is_of_a_suite(text):
    """Charts' values and other tools' files are YAML too. A first comment or key tells them apart."""
    key = first_key(text)
    return not re.match(r"#.*(values|evals\.yml)", text) and (
        key.startswith("x-") or (key != "name" and key in TOP_KEYS | SUITE_KEYS)
    )


def test_the_published_schema_is_current():
    assert json.loads(json.dumps(suite_schema())) == SCHEMA, (
        "Run: python -m evals_server.config.schema > docs/suites.schema.json"
    )


def test_every_key_of_a_suite_file_is_in_the_manual():
    told = words_in_code(page("suites", "datasets", "targets", "judges", "scorers", "agents"))

    assert {part for key in keys_in(SCHEMA) for part in key.split(".")} - told == set()


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("suites", {*TOP_KEYS, *SUITE_KEYS, *VARIABLES.values()}),
        ("suites", {f"{block}_{key}".upper() for block, keys in ENVIRONMENT.items() for key in keys}),
        ("datasets", {name for field, others in OTHER_NAMES.items() for name in (field, *others)}),
        ("evals-as-code", set(APP_KEYS)),
    ],
)
def test_a_page_names_all_of_its_keys(name, words):
    assert words - words_in_code(page(name)) == set()


def test_every_limit_is_in_the_manual():
    text = page("limits")
    stated = {name: value for name, value in vars(limits).items() if name.isupper() and len(name) > 2}

    def is_told(name, value):
        written = size_text(value) if name.endswith("_BYTES") and not value % limits.KB else f"{value:,}"
        return re.search(rf"\| {written}\b", text)

    assert [name for name, value in stated.items() if not is_told(name, value)] == []


@pytest.mark.parametrize(
    ("language", "text"), [example for example in examples("yaml") if is_of_a_suite(example.values[1])]
)
def test_a_suite_example_loads_and_fits_the_schema(load_suites, tmp_path, language, text):
    """A fragment, or a suite shown without its target, is completed from a small file."""
    for example in examples("python"):
        if module := re.match(r"# (\w+\.py)", example.values[1]):
            (tmp_path / module[1]).write_text(example.values[1])
    environ = {name: URL if "URL" in name else "value" for name in re.findall(r"\$\{(\w+)\}", text)}
    written = yaml.safe_load(text)
    if "suites" not in written:
        top = {key: written.pop(key) for key in TOP_KEYS & written.keys()}
        written = {"suites": [SUITE | written], "judge": JUDGE} | top
        text = json.dumps(written)
    elif not all("target" in suite for suite in written["suites"]):
        written["suites"] = [SUITE | suite for suite in written["suites"]]
        text = json.dumps(written)

    assert load_suites(text, **environ).suites
    jsonschema.Draft202012Validator(SCHEMA).validate(written)


@pytest.mark.parametrize(
    ("language", "text"),
    [example for example in examples("yaml") if example.values[1].startswith(f"# {SETTINGS_PATH}")],
)
def test_an_apps_example_loads(load_suites, language, text):
    config = load_suites(json.dumps({"suites": [SUITE], "judge": JUDGE}))

    assert merge_app(config.suite(), parse_app_files(text.encode(), None).settings, config.judge).scorers


@pytest.mark.parametrize(
    ("language", "text"),
    [example for example in examples("jsonl", "csv") if example.id.startswith("datasets")],
)
def test_a_dataset_example_loads(language, text):
    assert parse_dataset(text.encode(), f"example.{language}")[1].expected == ("euro", "EUR")
