"""`evals import`. tests/compat runs the same configs through promptfoo itself."""

import json
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from evals_server.config.loading import load_config
from evals_server.config.promptfoo.importer import import_promptfoo
from evals_server.core.errors import InvalidInput
from tests.support.bedrock import ScriptedBedrock
from tests.support.promptfoo_configs import CONFIGS, handle, write_config

KEYS = {"TARGET_API_KEY": "key"}


def written():
    rows = [json.loads(line) for line in Path("questions.jsonl").read_text().splitlines()]
    return yaml.safe_load(Path("suites.yaml").read_text()), rows


async def imported(evals, text):
    Path("config.yaml").write_text(text)
    return await evals("import", "config.yaml", "--json")


@pytest.mark.parametrize("name", CONFIGS)
def test_a_config_imports_whole_and_without_its_key(name, tmp_path):
    result = import_promptfoo(write_config(name, tmp_path, "http://127.0.0.1:9"))
    (tmp_path / "suites.yaml").write_text(result.files["suites.yaml"])

    assert result.lost == []
    assert "sk-written" not in repr(result)
    assert len(load_config(tmp_path / "suites.yaml", KEYS).suite().variants) == result.variants


@pytest.mark.parametrize(
    ("name", "passes"), [("default-test", [0, 1, 1]), ("nunjucks", [1, 0]), ("http-get", [1, 0])]
)
@pytest.mark.slow
async def test_an_imported_suite_runs(evals, http_app, tmp_path, monkeypatch, name, passes):
    monkeypatch.setenv("TARGET_API_KEY", "key")
    await evals("import", write_config(name, tmp_path, await http_app(handle)), "new")

    ran = await evals("run", "new/suites.yaml", "--json")

    assert [row["scores"]["assert"]["value"] for row in ran.json["results"]] == passes
    assert ran.code == 1


async def test_prompts_by_providers_become_a_product(evals, tmp_path):
    await evals("import", write_config("getting-started", tmp_path, "http://127.0.0.1:9"))

    settings, rows = written()

    assert settings["suites"][0]["variants"] == [
        {"small": {"model": "small"}, "large": {"model": "large"}},
        {
            "prompt 1": {"prompt": "Convert this English to {{tags.language}}: {{input}}"},
            "prompt 2": {"prompt": "Translate to {{tags.language}}: {{input}}"},
        },
    ]
    assert (rows[0]["input"], rows[0]["tags"]) == ("Hello world", {"language": "French"})


async def test_what_is_not_carried_over_is_listed_with_its_line_and_no_code_runs(evals):
    Path("own.py").write_text("open('ran', 'w')")
    outcome = await imported(
        evals,
        """providers: [openai:small, "file://own.py"]
prompts: ["{{q}}", "file://own.py:prompt", "{{ q.__class__.__init__.__globals__.open('ran', 'w') }}"]
redteam: {plugins: [pii]}
tests:
  - vars: {q: a}
    assert:
      - {type: contains, value: a}
      - {type: javascript, value: output.length > 1}
  - vars: {q: b}
    options: {transform: output.trim()}
    assert: [{type: equals, value: b}]
""",
    )

    _, rows = written()

    assert outcome.code == 1
    assert [line.split(":")[1] for line in outcome.json["lost"]] == ["1", "2", "2", "3", "8", "10"]
    assert all(
        f"# Not carried over: {line}" in Path("suites.yaml").read_text() for line in outcome.json["lost"]
    )
    assert rows[0]["tags"] == {"not_imported": "javascript (config.yaml:8)"}
    assert "assert" not in rows[1]
    assert "not_imported" in rows[1]["tags"]
    assert not Path("ran").exists()


async def test_no_key_is_copied_from_any_place(evals):
    outcome = await imported(
        evals,
        """env: {OPENAI_API_KEY: hush-1}
prompts: ["{{q}} costs ${PRICE}"]
providers:
  - {id: "anthropic:messages:m", config: {apiKey: hush-2, headers: {X-Org-Token: hush-3}}}
  - {id: "bedrock:m", config: {region: eu-west-1, secretAccessKey: hush-4}}
  - id: https://ada:hush-5@example.com/ask?api_key=hush-6&v=1
    config:
      headers: {X-Team: "{{env.TEAM}}", X-Key: "{{token}}"}
      body: {q: "{{prompt}}", auth: {password: hush-7}}
defaultTest: {vars: {token: hush-8}}
tests: [{vars: {q: a}}]
""",
    )
    names = ("TOKEN", "X_ORG_TOKEN", "PASSWORD", "PASSWORD_5", "API_KEY", "TEAM")

    variants = load_config(Path("suites.yaml"), dict.fromkeys(names, "set")).suite().variants

    assert outcome.code == 0
    assert "hush" not in outcome.out + outcome.err + Path("suites.yaml").read_text() + repr(written())
    assert variants["m 1"].api_key_env == "ANTHROPIC_API_KEY"
    assert variants["m 1"].prompt == "{{input}} costs ${PRICE}"
    assert variants["app"].url == "https://ada:set@example.com/ask?api_key=set&v=1"


def convert(folder, text, **files):
    for name, content in {"config": text, **files}.items():
        (folder / f"{name}.yaml").write_text(content)
    return import_promptfoo(folder / "config.yaml")


APP = "{id: 'http://app/ask', config: {body: {q: '{{prompt}}'}, %s}}"


@pytest.mark.parametrize(
    "provider",
    [
        APP % "headers: {Authorization: 'Bearer {{login}}'}",
        APP % "headers: {Authorization: 'Bearer {{env.LOGIN}}'}",
        APP % "headers: {X-Session: sk-hush-0123456789abcdef}",
        APP % "headers: {Cookie: 'sid=hush-1; q={{q}}'}",
        "{id: 'http://app/ask', config: {body: {q: '{{prompt}}', auth: {value: hush-1}}}}",
        "{id: 'http://app/ask', config: {body: {q: '{{prompt}}', token: 40404040}}}",
        "{id: 'https://hush-1@app/ask', config: {body: {q: '{{prompt}}'}}}",
        "{id: 'openai:responses:m', config: {tools: [{type: mcp, authorization: hush-1}]}}",
        "{id: 'openai:responses:m', config: {tools: [{type: mcp, headers: {X-Api-Key: hush-1}}]}}",
        "{id: 'openai:m'}",
    ],
)
def test_a_key_is_known_by_its_use_or_its_form(provider, tmp_path):
    login = "login: hush-2," if "login" in provider else ""
    config = f"""env: {{LOGIN: hush-3}}
prompts: ['{{{{q}}}}']
providers: [file://provider.yaml]
tests: [{{vars: {{{login} openai_api_key: hush-4, q: a}}}}]"""

    result = convert(tmp_path, config, provider=provider)

    assert result.lost == []
    assert "hush" not in repr(result)
    assert "40404040" not in repr(result)


def test_ordinary_settings_are_not_taken_for_keys(tmp_path):
    body = "{q: '{{prompt}}', keywords: [tax], author: Ada, max_token: 5}"

    result = convert(tmp_path, f"prompts: [Hi]\nproviders: [{{id: 'http://app', config: {{body: {body}}}}}]")

    assert result.notes == []
    assert "${" not in result.files["suites.yaml"]


@pytest.mark.parametrize(
    ("template", "text"),
    [
        ("{% for name, size in sizes %}{{name}}={{size}};{% endfor %}", "ab=1;cd=2;"),
        ("{% if sizes.ab === 1 and sizes.cd !== 1 %}yes{% endif %}", "yes"),
        ("{% if none_yet %}true{% else %}false{% endif %}", "true"),
        ("{{ sizes.cd * 3 }}", "6"),
    ],
)
def test_a_template_is_filled_as_nunjucks_does(template, text, tmp_path):
    tests = [{"vars": {"sizes": {"ab": 1, "cd": 2}, "none_yet": []}}]

    result = convert(tmp_path, json.dumps({"prompts": [template], "providers": ["openai:m"], "tests": tests}))

    assert json.loads(result.files["questions.jsonl"])["tags"]["filled_1"] == text


@pytest.mark.parametrize(
    "grader",
    ["{embedding: {id: 'bedrock:embeddings:e'}}", "{id: 'azure:embeddings:e'}", "openai:embedding:e"],
)
def test_a_model_for_embeddings_is_not_made_the_judge(grader, tmp_path):
    check = f"{{type: similar, value: Oslo, provider: {grader}}}"

    result = convert(tmp_path, f"prompts: [Hi]\nproviders: [openai:m]\ntests: [{{assert: [{check}]}}]")

    assert result.lost == []
    assert yaml.safe_load(result.files["suites.yaml"])["judge"]["model"] == "m"


def test_a_check_on_the_context_is_carried_only_with_a_context(tmp_path):
    result = convert(
        tmp_path,
        """prompts: ['{{q}}']
providers: [{id: 'cloudflare-ai:chat:m', config: {include_reasoning: false}}]
defaultTest: {assert: [{type: context-recall, value: It is Oslo.}]}
tests: [{vars: {q: a, context: Oslo is the capital.}}, {vars: {q: b}}]
scenarios: [{tests: [{vars: {q: c}}]}]""",
    )

    first, second = map(json.loads, result.files["questions.jsonl"].splitlines())
    assert first["assert"][0]["value"].endswith("It is Oslo.\nText:\nOslo is the capital.")
    assert "context-recall" in second["tags"]["not_imported"]
    assert [lost.rpartition(": ")[2] for lost in result.lost] == [
        "the test has no variable `context`.",
        "the scenario has no `config`, so it has no tests.",
    ]


async def test_a_prompt_with_no_variable_is_still_asked(evals):
    outcome = await imported(evals, "providers: [openai:m]\nprompts: [Tell me a joke.]")

    settings, (row,) = written()

    assert outcome.code == 0
    assert settings["suites"][0]["target"]["prompt"] == "{{tags.filled_1}}"
    assert row["tags"] == {"filled_1": "Tell me a joke."}


async def test_a_prompts_own_settings_are_kept_and_a_cost_asks_for_a_price(evals):
    outcome = await imported(
        evals,
        "providers: [openai:o3]\nprompts: ['A {{q}}', {raw: 'B {{q}}', config: {seed: 7}}]\n"
        "tests: [{vars: {q: a}, assert: [{type: cost, threshold: 0.01}]}]",
    )

    assert written()[0]["suites"][0]["variants"]["prompt 2"] == {
        "prompt": "B {{input}}",
        "params": {"seed": 7},
    }
    assert outcome.json["notes"] == [
        "config.yaml:3: `cost` cannot be checked until each target is given its `price`."
    ]


async def test_nothing_is_overwritten(evals, tmp_path):
    Path("questions.jsonl").write_text("mine")

    outcome = await evals("import", write_config("echo", tmp_path, ""))

    assert (outcome.code, Path("questions.jsonl").read_text()) == (2, "mine")
    assert not Path("suites.yaml").exists()


@pytest.mark.slow
async def test_a_bedrock_provider_is_called_with_aws_credentials_and_at_no_other_address(
    evals, http_app, monkeypatch
):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy-secret")
    bedrock = ScriptedBedrock("It is Oslo.")
    url = await http_app(bedrock.handle)
    await imported(
        evals,
        f"providers: [{{id: 'bedrock:a.model-v1:0', config: {{region: eu-west-1, endpoint: '{url}'}}}}]\n"
        "prompts: ['Capital of {{q}}?']\n"
        "tests: [{vars: {q: Norway}, assert: [{type: contains, value: Oslo}]}]",
    )

    ran, moved = await evals("run", "suites.yaml"), await evals("run", "suites.yaml", "--url", url)

    (call,) = bedrock.calls
    assert (ran.code, moved.code) == (0, 2)
    assert (call.user, call.path) == ("Capital of Norway?", "/model/a.model-v1%3A0/converse")
    assert "/eu-west-1/bedrock/" in call.headers["Authorization"]


WORDS = st.sampled_from(
    [
        *(
            "providers",
            "prompts",
            "tests",
            "defaultTest",
            "scenarios",
            "env",
            "vars",
            "assert",
            "options",
            "id",
        ),
        *(
            "config",
            "type",
            "value",
            "body",
            "headers",
            "$ref",
            "threshold",
            "provider",
            "queryParams",
            "cost",
        ),
        *("evaluateOptions", "metadata", "url", "raw", "label", "apiKey", "passthrough"),
    ]
)
VALUES = st.recursive(
    st.sampled_from(
        [None, 1, "{{q}}", "{% if", "openai:m", "http://a", "llm-rubric", "#/tests", "file://no"]
    ),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=4,
)


@pytest.mark.slow
@given(st.data())
def test_a_damaged_config_is_imported_or_refused(tmp_path_factory, data):
    name = data.draw(st.sampled_from(["getting-started", "http", "scenarios", "model-graded"]))
    node = config = yaml.safe_load(CONFIGS[name][""].replace("URL", "http://127.0.0.1:9"))
    while True:
        key = data.draw(
            st.sampled_from(range(len(node))) if isinstance(node, list) else st.sampled_from([*node]) | WORDS
        )
        inner = node[key] if isinstance(node, list) else node.get(key)
        if not (inner and isinstance(inner, dict | list) and data.draw(st.integers(0, 3))):
            break
        node = inner
    node[key] = data.draw(VALUES)
    path = tmp_path_factory.getbasetemp() / "damaged.json"
    path.write_text(json.dumps(config))
    try:
        result = import_promptfoo(path)
    except InvalidInput:
        return
    assert yaml.safe_load(result.files["suites.yaml"])["suites"]
