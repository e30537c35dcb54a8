import pytest

from evals_server.config.app_files import AppSettings
from evals_server.config.sides import resolve_side
from evals_server.core.errors import InvalidAppFile, InvalidInput

OWN, OTHER = "http://127.0.0.1:1", "http://127.0.0.1:2"
SUITE = """
suites:
  - name: bot
    target:
      type: http-json
      url: "${URL}"
      api_key_env: KEY
      headers: {X-Team: blue-team}
      request: {q: "{{input}}", tenant: "${TENANT}", k: 3}
      answer_path: $.text
      ready_path: /ready?code=pass-code
      timeout: ${SECONDS}
    candidate: {headers: {X-Build: new}}
"""


@pytest.fixture
def suite(load_suites):
    return load_suites(SUITE, URL=f"{OWN}/ask?sig=signed", TENANT="acme", SECONDS="5").suite()


def never(url):
    return False


def always(url):
    return True


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        pytest.param("", f"{OWN}/ask?sig=signed", id="the-suites-own"),
        pytest.param(OTHER, f"{OTHER}/ask?sig=signed", id="no-path-keeps-path-and-query"),
        pytest.param(f"{OTHER}/", f"{OTHER}/ask?sig=signed", id="a-slash-is-no-path"),
        pytest.param(f"{OTHER}?v=2", f"{OTHER}/ask?v=2", id="its-own-query"),
        pytest.param(f"{OTHER}/v2", f"{OTHER}/v2", id="a-path-replaces-both"),
    ],
)
def test_a_trusted_address(suite, url, expected):
    side = resolve_side(suite, "main", url=url, trusted=always)

    assert (side.settings.url, side.settings.api_key_env, side.withheld) == (expected, "KEY", False)


def test_an_untrusted_origin_gets_no_key_header_query_or_variable(suite):
    side = resolve_side(suite, "candidate", url=OTHER, trusted=never)

    assert (side.withheld, side.settings.url, side.settings.timeout) == (True, f"{OTHER}/ask", 5)
    assert side.settings.request == {"q": "{{input}}", "tenant": "${TENANT}", "k": 3}
    for secret in ("KEY", "blue-team", "X-Build", "signed", "acme", "pass-code"):
        assert secret not in side.settings.model_dump_json()


def test_the_suites_own_origin_needs_no_trust(suite):
    assert not resolve_side(suite, "main", url=f"{OWN}/other", trusted=never).withheld


@pytest.mark.parametrize(
    "url", ["https://127.0.0.1:1", "http://127.0.0.1:1@127.0.0.1:2", "http://localhost:1"]
)
def test_a_look_alike_is_another_origin(suite, url):
    assert resolve_side(suite, "main", url=url, trusted=never).withheld


@pytest.mark.parametrize(
    ("written", "path"),
    [
        ("${BASE}/ask", "/ask"),
        ("http://${HOST}/ask?k=${HOOK}", "/ask"),
        ("http://me:${HOOK}@${HOST}/ask", "/ask"),
        ("${BASE}/hooks/${HOOK}", ""),
        ("http://${HOST}/hooks//${HOOK}", ""),
        ("${BASE}//${HOOK}", ""),
        ("${BASE}${TAIL}", ""),
    ],
)
def test_a_variable_in_the_path_is_withheld_with_the_path(load_suites, written, path):
    text = f'suites: [{{name: a, target: {{type: seagit-rag, url: "{written}"}}}}]'
    suite = load_suites(text, BASE=OWN, HOST="127.0.0.1:1", HOOK="h00k", TAIL="/h00k").suite()

    assert resolve_side(suite, "run", url=OTHER, trusted=never).settings.url == OTHER + path


def test_nothing_is_withheld_from_a_suite_without_secrets(load_suites):
    suite = load_suites('suites: [{name: a, target: {type: seagit-rag, url: "${U}"}}]', U=OWN).suite()

    assert not resolve_side(suite, "run", url=OTHER, trusted=never).withheld


def test_an_overlay_changes_only_its_side(suite):
    headers = {role: resolve_side(suite, role, trusted=never).settings.headers for role in suite.calls}

    assert headers["candidate"] == {"X-Team": "blue-team", "X-Build": "new"}
    assert headers["main"] == headers["run"] == {"X-Team": "blue-team"}


def test_an_apps_path_keeps_the_host_and_query(suite):
    side = resolve_side(suite, "candidate", url=OTHER, app=AppSettings(path="/v2"), trusted=always)

    assert (side.settings.url, side.settings.answer_path) == (f"{OTHER}/v2?sig=signed", "$.text")


def test_a_new_type_resets_the_path_and_extraction(suite):
    settings = resolve_side(suite, "candidate", app=AppSettings(type="seagit-rag"), trusted=never).settings

    assert (settings.url, settings.answer_path, settings.api_key_env) == (
        f"{OWN}?sig=signed",
        "$.answer",
        "KEY",
    )


@pytest.mark.parametrize(
    ("app", "message"),
    [({"type": "openai-chat"}, "model: this key is required"), ({"model": "m"}, "takes no `model`")],
)
def test_an_app_that_does_not_fit_the_target_is_at_fault(suite, app, message):
    with pytest.raises(InvalidAppFile, match=message):
        resolve_side(suite, "candidate", app=AppSettings(**app), trusted=never)


@pytest.mark.parametrize("url", ["file:///etc/hosts", "127.0.0.1:2", "http://[", "http://169.254.0.1"])
def test_an_address_that_cannot_be_called_is_refused(suite, url):
    with pytest.raises(InvalidInput):
        resolve_side(suite, "run", url=url, trusted=always)
