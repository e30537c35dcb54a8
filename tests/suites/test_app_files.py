import json
from urllib.parse import urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evals_server.config.app_files import (
    GOLDEN_PATH,
    SETTINGS_PATH,
    AppSettings,
    merge_app,
    parse_app_files,
    read_app_dir,
)
from evals_server.config.loading import load_config
from evals_server.config.sides import resolve_side
from evals_server.core.errors import InvalidAppFile
from evals_server.http.addresses import origin
from evals_server.scorers.panel import metrics_of
from evals_server.verdict.thresholds import lower_is_better, resolve

CANDIDATE = "http://127.0.0.1:2"
SUITE = """
suites:
  - name: bot
    target: {type: openai-chat, url: "http://127.0.0.1:1/v1?sig=signed", model: m, api_key_env: KEY}
    scorers: [contains, {regex: {pattern: a}}, latency_ms]
    thresholds:
      contains: {min: 0.8, tolerance: 0.05}
      regex: {tolerance: 10%}
      latency_ms: {max: 0.5}
"""


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    path = tmp_path_factory.mktemp("suite") / "suites.yaml"
    path.write_text(SUITE)
    return load_config(path, {}).suite()


def settings(text):
    """As a gate sees them: after a trip through the store."""
    return AppSettings.model_validate(parse_app_files(text.encode(), None).settings.model_dump(mode="json"))


def test_an_app_adds_scorers_and_tightens_thresholds(suite):
    app = settings("scorers: [contains, exact_match]\nthresholds: {contains: {min: 0.9, tolerance: 0.5}}")

    merged = merge_app(suite, app, None)

    assert [scorer.name for scorer in merged.scorers] == ["contains", "regex", "latency_ms", "exact_match"]
    assert (merged.thresholds["contains"].min, merged.thresholds["contains"].tolerance) == (0.9, 0.05)
    assert "ignored" in merged.notes[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        pytest.param("model: m\nurl: http://127.0.0.1:3", ":2: url: unknown key", id="address"),
        pytest.param("include_shard: no", "Did you mean 'include_shared'", id="slip"),
        pytest.param("lines: {}", "unknown key", id="internal-field"),
        pytest.param("model: ${KEY}", "cannot use", id="variable"),
        pytest.param("type: recorded", "not allowed", id="own-answers"),
        pytest.param("path: //127.0.0.1:3/x", "only a path", id="host-in-path"),
        pytest.param("path: /a/%2e%2e/b", "only a path", id="way-up"),
        pytest.param("scorers: [{python: {function: 'os:getcwd'}}]", "runs code", id="python"),
        pytest.param("scorers:\n- contains\n- regex: {pattern: b}", ":3: .*already defined", id="redefined"),
        pytest.param("scorers: [safety]", "needs a judge", id="no-judge"),
        pytest.param("thresholds:\n  contain: {min: 1}", ":2: .*mean 'contains'", id="unknown-metric"),
        pytest.param("#" * 17_000, "limit of 16 KB", id="large"),
    ],
)
def test_an_invalid_file_is_the_apps_fault(suite, text, message):
    with pytest.raises(InvalidAppFile, match=message):
        merge_app(suite, settings(text), None)


@pytest.mark.parametrize(
    ("golden", "message"),
    [(b'{"input": "a"}\n' * 501, "500 rows"), (b" " * 1_100_000, "1 MB")],
    ids=["rows", "bytes"],
)
def test_golden_limits(golden, message):
    with pytest.raises(InvalidAppFile, match=message):
        parse_app_files(None, golden)


def test_either_file_may_be_absent(tmp_path):
    assert read_app_dir(tmp_path).rows == []
    (tmp_path / GOLDEN_PATH).parent.mkdir(parents=True)
    (tmp_path / GOLDEN_PATH).write_text('{"input": "a"}')

    files = read_app_dir(tmp_path)

    assert (files.settings, files.rows[0].source) == (None, "app")


def test_a_file_under_the_other_ending_is_not_passed_over(tmp_path):
    (tmp_path / SETTINGS_PATH).parent.mkdir(parents=True)
    (tmp_path / SETTINGS_PATH).with_suffix(".yaml").write_text("include_shared: false")

    with pytest.raises(InvalidAppFile, match="Rename it"):
        read_app_dir(tmp_path)


def test_added_scorers_cannot_lift_the_floors_pass_rate(load_suites):
    suite = load_suites(SUITE + "      pass_rate: {min: 0.9}").suite()

    assert merge_app(suite, settings("scorers: [contains]"), None).scorers == suite.scorers
    with pytest.raises(InvalidAppFile, match="averages all scorers"):
        merge_app(suite, settings("scorers: [{regex: {name: always, pattern: '^'}}]"), None)


def test_a_link_out_of_the_repository_is_not_followed(tmp_path):
    (tmp_path / "private.yml").write_text("model: private")
    link = tmp_path / "app" / SETTINGS_PATH
    link.parent.mkdir(parents=True)
    link.symlink_to(tmp_path / "private.yml")

    with pytest.raises(InvalidAppFile, match="inside the repository"):
        read_app_dir(tmp_path / "app")


NUMBERS = st.sampled_from([0, 0.01, 0.5, 0.9, 1])
THRESHOLD = st.fixed_dictionaries(
    {},
    optional={
        "min": NUMBERS | st.none(),
        "max": NUMBERS | st.none(),
        "tolerance": NUMBERS | st.sampled_from(["1%", "90%", None, [], [1, "99%"]]),
        "lower_is_better": st.booleans(),
    },
)


@given(
    st.dictionaries(
        st.sampled_from(["contains", "regex", "latency_ms", "regex[a=b]"]), THRESHOLD, min_size=1, max_size=2
    )
)
def test_no_file_loosens_the_floor(suite, thresholds):
    try:
        merged = merge_app(suite, settings(json.dumps({"thresholds": thresholds})), None)
    except InvalidAppFile:
        return

    assert merged.scorers == suite.scorers
    for name, floor in suite.thresholds.items():
        kept, metric = merged.thresholds[name], metrics_of(suite.scorers)[name]
        assert lower_is_better(metric, kept) == lower_is_better(metric, floor)
        assert floor.min is None or kept.min >= floor.min
        for key in ("max", "tolerance"):
            for main in (0.1, 1) if getattr(floor, key) is not None else ():
                assert resolve(getattr(kept, key), main) <= resolve(getattr(floor, key), main)


PIECES = [
    "/",
    "a",
    "@",
    ":3",
    "127.0.0.1",
    ".",
    "%2f",
    "\\",
    "?",
    "#",
    "\t",
    "http://",
    "$",
    "{",
    "${KEY}",
    "$KEY",
]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=4).map("".join)
CALL = st.fixed_dictionaries(
    {},
    optional={
        "path": TEXTS.map("/".__add__) | TEXTS,
        "model": TEXTS,
        "type": st.sampled_from(["openai-chat", "seagit-rag", "http-json"]),
    },
)


@given(CALL, st.booleans())
def test_no_file_redirects_a_key(suite, written, trusted):
    try:
        app = settings(json.dumps(written))
        side = resolve_side(suite, "candidate", url=CANDIDATE, app=app, trusted=lambda url: trusted)
    except InvalidAppFile:
        return

    assert origin(str(side.settings.call_url)) == CANDIDATE
    assert bool(side.settings.api_key_env) == bool(urlsplit(side.settings.url).query) == trusted


@given(
    st.sampled_from(['{"model": @}', '{"path": @}', '{"scorers": [{"regex": {"name": "r", "pattern": @}}]}']),
    TEXTS,
    TEXTS,
)
def test_no_file_reads_the_environment(suite, shape, before, after):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KEY", "plain-value")
        try:
            app = settings(shape.replace("@", json.dumps(f"{before}$KEY{after}")))
            side = resolve_side(suite, "candidate", app=app, trusted=lambda url: True)
            seen = repr((merge_app(suite, app, None), side))
        except InvalidAppFile as error:
            seen = str(error)

    assert "plain-value" not in seen
