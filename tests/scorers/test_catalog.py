import json
import subprocess
import sys
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evals_server.scorers.catalog import SCORER_TYPES, parse_scorer
from evals_server.scorers.panel import metrics_of

SETTINGS = {
    "regex": {"pattern": "a"},
    "json_valid": {"schema": {"type": "object", "maxProperties": 2}},
    "python": {"function": "checks:short", "range": ["0", "5"], "timeout": "2"},
    "judge": {"rubric": "Polite?", "name": "tone", "model": "other"},
    "guidelines": {"guidelines": "Be brief."},
    "criteria": {"scope": "Clarity, accuracy", "examples": [{"input": "q", "expected": "a"}]},
}

json_values = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3),
    max_leaves=5,
)


@pytest.mark.parametrize("kind", SCORER_TYPES)
def test_every_scorer_survives_the_store(kind):
    scorer = parse_scorer({kind: SETTINGS.get(kind)})

    assert scorer.kind == kind
    assert parse_scorer(json.loads(json.dumps(scorer.to_entry()))) == scorer


def test_spelling_out_a_default_is_the_same_scorer():
    assert parse_scorer({"contains": {"name": "contains"}}) == parse_scorer("contains")
    assert parse_scorer({"contains": {"name": "found"}}) != parse_scorer("contains")


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        pytest.param("contians", "Did you mean 'contains'", id="typo"),
        pytest.param("faithfulness", "ragas.faithfulness", id="without-prefix"),
        pytest.param({"regex": None, "pattern": "a"}, "indented under it", id="not-indented"),
        pytest.param({"regex": "^a"}, "pattern", id="settings-not-a-mapping"),
        pytest.param({"regex": {"pattern": "("}}, "not a valid regular expression", id="bad-pattern"),
        pytest.param({"contains": {"nmae": "x"}}, "nmae", id="unknown-key"),
        pytest.param({"contains": {"name": "recall@5, strict"}}, "Try 'recall_5_strict'", id="mlflow-name"),
        pytest.param({"contains": {"name": "a[b=c]"}}, "letters, digits", id="like-a-tag-filter"),
        pytest.param({"contains": {"name": "a..b"}}, "inner dots", id="like-a-path"),
        pytest.param({"contains": {"name": "tone.p95"}}, "percentile", id="like-a-percentile"),
        pytest.param({"contains": {"name": "errors"}}, "built-in", id="like-a-count"),
        pytest.param({"contains": {"name": "latency_ms"}}, "built-in", id="like-a-cost"),
        pytest.param({"regex": {"pattern": "{{tags.city}}"}}, "not filled in", id="placeholder-in-pattern"),
        pytest.param(
            {"judge": {"rubric": "Says {{ expected }}"}}, "'llm-rubric'", id="placeholder-in-rubric"
        ),
        pytest.param("judge", "either `rubric` or `rubric_ref`", id="no-rubric"),
        pytest.param({"judge": {"rubric": "x", "rubric_ref": "prompts:/a/1"}}, "either", id="two-rubrics"),
        pytest.param({"judge": {"rubric_ref": "prompts:/a@prod"}}, "version number", id="alias"),
        pytest.param({"judge": {"rubric_ref": "prompts:/a/latest"}}, "version number", id="latest"),
        pytest.param({"criteria": {"scope": "acuracy"}}, "Did you mean 'accuracy'", id="criterion"),
        pytest.param({"python": {"function": "checks.py:short"}}, "module:name", id="file-name"),
        pytest.param({"python": {"function": "a:b", "range": [1, 0]}}, "lowest", id="range"),
        pytest.param({"guidelines": {"guidelines": " "}}, "at least 1", id="blank-guideline"),
    ],
)
def test_refusals(entry, message):
    with pytest.raises(ValueError, match=message):
        parse_scorer(entry)


def test_only_the_operator_may_run_code():
    with pytest.raises(ValueError, match="runs code"):
        parse_scorer({"python": {"function": "a:b"}}, trusted=False)


def test_a_name_may_not_clash_even_with_a_criterion():
    with pytest.raises(ValueError, match=r"Two scorers are called 'criteria\.clarity'"):
        metrics_of([parse_scorer("criteria"), parse_scorer({"contains": {"name": "criteria.clarity"}})])


@given(st.data())
def test_any_entry_is_read_or_refused(data):
    kind = data.draw(st.sampled_from(sorted(SETTINGS)))
    keys = st.sampled_from([field.alias or key for key, field in SCORER_TYPES[kind].model_fields.items()])
    settings = SETTINGS[kind] | data.draw(st.dictionaries(keys, json_values, max_size=2))
    for entry in ({kind: settings}, data.draw(json_values)):
        with suppress(ValueError):
            parse_scorer(entry)


@pytest.mark.slow
def test_mlflow_takes_every_name_that_we_do():
    from mlflow.utils.validation import _validate_metric_name

    every = [parse_scorer({kind: SETTINGS.get(kind)}) for kind in SCORER_TYPES]
    for name in metrics_of([*every, parse_scorer({"criteria": {"name": "all", "scope": "all"}})]):
        _validate_metric_name(name)

    @given(st.text("aé9_-./ :[\n", min_size=1, max_size=5))
    def taken_by_mlflow_if_by_us(name):
        try:
            parse_scorer({"contains": {"name": name}})
        except ValueError:
            return
        _validate_metric_name(name)

    taken_by_mlflow_if_by_us()


@pytest.mark.slow
def test_plain_scorers_import_none_of_the_others():
    code = (
        "import sys; from evals_server.scorers import catalog, panel;"
        "catalog.parse_scorer('contains'); catalog.parse_scorer({'regex': {'pattern': 'a'}});"
        "print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout

    assert set(loaded.split()).isdisjoint({"ragas", "numpy", "jsonschema", "evals_server.scorers.grading"})
