import pytest

from evals_server.config.loading import empty_config, load_config
from evals_server.core.errors import InvalidInput, NotFound
from evals_server.core.secrets import redact

SUITE = """\
suites:
  - name: bot
    target: {type: seagit-rag, url: "http://127.0.0.1:9/ask"}
"""
JUDGE = {"JUDGE_URL": "http://127.0.0.1:9/v1", "JUDGE_MODEL": "big"}
FULL = """\
x-target: &app
  type: openai-chat
  url: http://127.0.0.1:9/v1
  model: 1.10
suites:
  - name: 007
    target:
      <<: *app
      system: no
      params: {temperature: 0.5, seed: 7, stream: false, user: "7", stop: [007, no], tools: null}
    candidate: {params: {seed: 8}}
    dataset:
      rows:
        - {input: "${HOME}", expected: no}
        - {input: b, expected: [1.10, 007]}
    scorers: [contains, {regex: {pattern: "^[A-Z]"}}]
    thresholds:
      contains: {min: 0.8, tolerance: 5%}
    online: {experiment: bot, sample: 10%, selector: {matchLabels: {env: prod}}}
gate: {mode: off}
"""


def test_text_stays_as_typed_and_json_blocks_keep_their_types(load_suites):
    config = load_suites(FULL, HOME="/home")
    suite = config.suite()

    assert (suite.name, suite.target.model, suite.target.system, config.gate.mode) == (
        "007",
        "1.10",
        "no",
        "off",
    )
    assert suite.target.params == {
        **{"temperature": 0.5, "seed": 7, "stream": False},
        **{"user": "7", "stop": ["007", "no"], "tools": None},
    }
    assert [(row.input, row.expected) for row in suite.dataset.rows] == [
        ("${HOME}", ("no",)),
        ("b", ("1.10", "007")),
    ]
    assert (suite.rounds, suite.deadline, suite.online.sample) == (9, 3600, 0.1)


def test_every_problem_is_shown_with_its_line_and_the_nearest_name(load_suites, tmp_path):
    text = """
    suites:
      - name: bot
        target:
          type: seagit-rag
          ulr: http://127.0.0.1:9
          timeout: ${SECONDS}
        dataset:
          rows:
            - {input: a, expcted: b}
        scorers:
          - regex: {pattern: a, name: tone}
        thresholds:
          tonne: {min: 0.5}
          tone: {mni: 0.5}
        round: 2
        deadline: 1
        deadline: 2
    gate: {mode: blok}
    """
    expected = [
        (5, "Did you mean 'url'?"),
        (6, "SECONDS is not set"),
        (9, "Did you mean 'expected'?"),
        (13, "Did you mean 'tone'?"),
        (14, "Did you mean 'min'?"),
        (15, "Did you mean 'rounds'?"),
        (17, "already set on line 16"),
        (18, "Did you mean 'block'?"),
    ]

    with pytest.raises(InvalidInput) as refusal:
        load_suites(text)

    for problem, (line, hint) in zip(str(refusal.value).splitlines(), expected, strict=True):
        assert problem.startswith(f"{tmp_path / 'suites.yaml'}:{line}: ")
        assert hint in problem


BOMB = "x-0: &a0 [x]\n" + "".join(f"x-{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 30))
TOWER = "x-0: &a0 [x]\n" + "".join(f"x-{n}: &a{n} [[[[*a{n - 1}]]]]\n" for n in range(1, 30))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        pytest.param("", ":1: list at least one suite", id="empty"),
        pytest.param("- a", "expected a mapping", id="list"),
        pytest.param("suites:\n\t- a", ":2: .*not tabs", id="tabs"),
        pytest.param(SUITE.replace("name: ", "name:\xa0"), "no-break space", id="pasted-from-a-page"),
        pytest.param(
            SUITE + "    dataset: {rows: [{input: a}], columns: {expected: gold}}",
            ":4: .*no column 'gold'",
            id="mapped-column-is-absent",
        ),
        pytest.param(SUITE + "".join(f"k{n}: 1\n" for n in range(60)), "first 50", id="many-problems"),
        pytest.param(SUITE + "seagit: {}", ":4: seagit.url: .*required", id="empty-block"),
        pytest.param(SUITE + "---\ngate: {}", "second document", id="two-documents"),
        pytest.param(SUITE + "gate: {mode: ${M}}", "put a variable in quotes", id="bare-variable-in-braces"),
        pytest.param(SUITE + "gate: !!python/object:os.system x", "is not read", id="python-tag"),
        pytest.param(SUITE + "gate: \x1b", ":4: .*control", id="control-character"),
        pytest.param(SUITE + SUITE[8:], ":4: .*on line 2 has this name", id="name-twice"),
        pytest.param(SUITE.replace("bot", "../up"), "letters, digits", id="name-is-a-path"),
        pytest.param(SUITE.replace("seagit-rag", "seagit"), "Did you mean 'seagit-rag'", id="target-type"),
        pytest.param(SUITE + "    scorers: [contans]", "Did you mean 'contains'", id="unknown-scorer"),
        pytest.param(SUITE + "    scorers: [contains, contains]", "also called", id="scorer-twice"),
        pytest.param(SUITE + "    scorers: [{regex: {patern: a}}]", "mean 'pattern'", id="scorer-key"),
        pytest.param(SUITE + "    scorers: [{contains: {name: 'recall@5, strict'}}]", "Try", id="odd-name"),
        pytest.param(SUITE + "    scorers: [safety]", "needs a judge", id="no-judge"),
        pytest.param(SUITE + "    profile: low", "needs a judge", id="profile-without-a-judge"),
        pytest.param(SUITE + "    thresholds: {errors: 0}", "say which limit", id="bare-limit"),
        pytest.param(SUITE + "    dataset: {path: a.csv, rows: [{input: a}]}", "either", id="path-and-rows"),
        pytest.param(
            SUITE + "    dataset: {path: a.csv, columns: {q: input}}", "field first", id="columns-reversed"
        ),
        pytest.param(SUITE + "    main: {modle: a}", "main.modle: unknown key", id="overlay-key"),
        pytest.param(SUITE + "    online: {mode: score}", "experiment", id="online-without-experiment"),
        pytest.param(
            SUITE + "gate: {allowed_hosts: ['https://a']}", "without a scheme", id="host-as-address"
        ),
        pytest.param(SUITE + "x-a: &a [*a]", "no anchor", id="alias-of-itself"),
        pytest.param(BOMB + SUITE, "aliases expanded", id="alias-bomb"),
        pytest.param(TOWER + SUITE, "nested more than", id="depth-through-aliases"),
        pytest.param("suites: " + "[" * 100_000, "nested more than", id="deep"),
        pytest.param("#" * 11_000_000, "limit of 10 MB", id="large"),
    ],
)
def test_a_file_is_refused(load_suites, text, message):
    with pytest.raises(InvalidInput, match=message):
        load_suites(text)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InvalidInput, match=r"none\.yaml: cannot be read"):
        load_config(tmp_path / "none.yaml", {})


def test_variables_are_filled_in_after_parsing(load_suites):
    target = '{type: openai-chat, url: "${URL}", model: "${MODEL:-small}", system: "${TEXT} $${KEPT}"}'

    suite = load_suites(
        f"suites: [{{name: a, target: {target}}}]", URL="http://127.0.0.1:9", TEXT='"}: ${URL}'
    ).suite()

    assert (suite.target.model, suite.target.system) == ("small", '"}: ${URL} ${KEPT}')


def test_key_files_are_found_beside_the_suite_file(load_suites, tmp_path):
    text = SUITE + "    main: {api_key_file: keys/main}\njudge: {api_key_file: /run/judge}"

    config = load_suites(text, **JUDGE)

    assert config.suite().calls["main"].filled["api_key_file"] == str(tmp_path / "keys/main")
    assert config.judge.api_key_file == "/run/judge"


def test_a_secret_variable_stays_out_of_messages(load_suites):
    with pytest.raises(InvalidInput) as refusal:
        load_suites(SUITE + 'gate: {mode: "${MY_TOKEN}"}', MY_TOKEN="swordfish-" * 9)

    assert "swordfish" not in str(refusal.value)


def test_the_file_wins_over_the_environment_key_by_key(load_suites):
    environ = JUDGE | {"JUDGE_API_KEY": "k", "GATE_MODE": "block", "GATE_INSTANCES": "a-*, b"}

    config = load_suites(SUITE + "gate: {mode: off}\njudge: {model: small}", **environ)

    assert (config.gate.mode, config.gate.instances) == ("off", ("a-*", "b"))
    assert (config.judge.url, config.judge.model) == (JUDGE["JUDGE_URL"], "small")
    assert config.judge.api_key_env == "JUDGE_API_KEY"


def test_the_environments_key_does_not_go_to_another_judge(load_suites):
    config = load_suites(SUITE + "judge: {url: 'http://127.0.0.1:8', model: m}", **JUDGE, JUDGE_API_KEY="k")

    assert not config.judge.api_key_env


def test_service_settings_come_from_the_environment_alone():
    config = empty_config(
        {"GITHUB_TOKEN": "ghs-loading", "GITHUB_STATUS": "false", "SEAGIT_URL": "http://127.0.0.1:9"}
    )

    assert (config.github.status, config.seagit.url, config.judge) == (False, "http://127.0.0.1:9", None)
    assert "ghs-loading" not in repr(config) + redact("ghs-loading")
    assert config.mode("any") == "warn"


@pytest.mark.parametrize(
    ("environ", "message"),
    [
        ({"GATE_MODE": "blok"}, "^GATE_MODE: .*'block'"),
        ({"JUDGE_URL": "http://127.0.0.1:9"}, "^JUDGE_MODEL: .*required"),
    ],
)
def test_a_bad_variable_is_named(environ, message):
    with pytest.raises(InvalidInput, match=message):
        empty_config(environ)


def test_suites_are_routed_by_instance(load_suites):
    shop = SUITE[8:].replace("bot", "shop") + "    instances: [shop-*]\n    mode: block\n"

    config = load_suites(SUITE + shop + "gate: {instances: [shop-*, wiki]}")

    assert [config.suite(instance=name).name for name in ("shop-1", "wiki", "")] == ["shop", "bot", "bot"]
    assert [config.mode(name) for name in ("shop-1", "wiki", "other")] == ["block", "warn", "off"]
    with pytest.raises(NotFound, match="Did you mean 'shop'"):
        config.suite("shpo")


def test_a_profile_adds_its_scorers_and_minimums(load_suites):
    text = SUITE + "    profile: standard\n    scorers: [safety]\n    thresholds: {profile: {tolerance: 0.1}}"

    suite = load_suites(text, **JUDGE).suite()

    assert [scorer.name for scorer in suite.scorers] == ["safety", "relevance_to_query", "correctness"]
    assert {name: (t.min, t.tolerance) for name, t in suite.thresholds.items()} == {
        "profile": (0.75, 0.1),
        "safety": (0.75, None),
    }


def test_the_environment_turns_on_online_scoring_for_the_first_suite(load_suites):
    two = SUITE + SUITE[8:].replace("bot", "other")

    ((suite, online),) = load_suites(two, ONLINE_MODE="review", ONLINE_EXPERIMENT="e").online()

    assert (suite.name, online.mode, online.experiment) == ("bot", "review", "e")
    assert load_suites(two, ONLINE_EXPERIMENT="e").online() == []


@pytest.mark.parametrize(
    ("term", "present", "absent"),
    [
        ("In, values: [a]", True, False),
        ("NotIn, values: [a]", False, True),
        ("Exists", True, False),
        ("DoesNotExist", False, True),
    ],
)
def test_selectors_follow_kubernetes(load_suites, term, present, absent):
    block = f"online: {{experiment: e, selector: {{matchExpressions: [{{key: k, operator: {term}}}]}}}}"

    selector = load_suites(SUITE + block).suite().online.selector

    assert (selector.matches({"k": "a"}), selector.matches({})) == (present, absent)


@pytest.mark.parametrize(
    ("environ", "name", "limits"),
    [
        ({"TARGET_MODEL": "m"}, "chat-smoke", {}),
        ({"TARGET_TYPE": "seagit-rag", **JUDGE}, "rag-smoke", {"judge": 0.5, "ragas.faithfulness": 0.7}),
    ],
)
def test_smoke_suites(environ, name, limits):
    suite = load_config(None, {"TARGET_URL": "http://127.0.0.1:9", "TARGET_API_KEY": "k", **environ}).suite()

    assert (suite.name, suite.target.api_key_env) == (name, "TARGET_API_KEY")
    assert {key: t.min for key, t in suite.thresholds.items()} == {
        "contains": 0.8,
        "latency_ms": None,
        **limits,
    }


@pytest.mark.parametrize(
    ("environ", "message"),
    [
        ({}, "TARGET_URL is not set"),
        ({"TARGET_URL": "app:80"}, "^TARGET_URL: "),
        ({"TARGET_URL": "http://127.0.0.1:9", "TARGET_TYPE": "openai-chat"}, "^TARGET_MODEL: "),
    ],
)
def test_a_smoke_suite_names_the_variable_at_fault(environ, message):
    with pytest.raises(InvalidInput, match=message):
        load_config(None, environ)
