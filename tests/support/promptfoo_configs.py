"""Configs in the style of promptfoo's examples, and the app that they call.

The app answers with what it was sent, so an assertion passes only if the request was the same. Run this
module with a port to serve it.
"""

# ruff: noqa: E501

import json
import sys

from aiohttp import web

OPENAI = '{id: "openai:chat:small", config: {apiBaseUrl: "URL/v1", apiKey: sk-written-in-the-file}}'
LARGE = OPENAI.replace("small", "large")
ONE = f"providers: [{OPENAI}]\n"
PLAIN = ONE + 'prompts: ["{{q}}"]\n'


def _says(text):
    return f"[{{type: contains, value: {json.dumps(text)}}}]"


CONFIGS = {
    "getting-started": {
        "": f"""description: Getting started
prompts:
  - 'Convert this English to {{{{language}}}}: {{{{input}}}}'
  - 'Translate to {{{{language}}}}: {{{{input}}}}'
providers: [{OPENAI}, {LARGE}]
tests:
  - vars: {{language: French, input: Hello world}}
    assert: {_says("to French: Hello world")}
  - vars: {{language: Spanish, input: "Where is the library?"}}
    assert: [{{type: icontains, value: LARGE}}, {{type: not-contains, value: Convert}}]
"""
    },
    "csv-tests": {
        "": ONE + "prompts: [file://prompts.txt]\ntests: file://tests.csv",
        "prompts.txt": "Say {{Text}} in {{lang}}\n---\nWhisper {{Text}}\n",
        "tests.csv": "Text,lang,__expected1,__expected2,__description,__metadata:area\n"
        'Bonjour,fr,icontains:bonjour,"contains-any:Say,Shout",greets,a\n'
        "Hola,es,small: Whisper Hola,,,b\nHei,,not-contains:Hei,regex:^small,,\n",
    },
    "default-test": {
        "": PLAIN
        + """defaultTest:
  vars: {q: fallback}
  assert: [{type: starts-with, value: small}, {type: not-icontains, value: sorry}]
tests: [{vars: {q: Sorry about that}}, {description: uses the default, vars: {}}, {vars: {q: fine}}]"""
    },
    "chat-json": {
        "": ONE + "prompts: [file://chat.json]\ntests:\n"
        f"- {{vars: {{role: a pirate, q: 'Say \"hi\"'}}, assert: {_says('You are a pirate. | Say ' + chr(34))}}}\n"
        f"- {{vars: {{role: a cook, q: Soup?}}, assert: {_says('pirate')}}}",
        "chat.json": '[{"role": "system", "content": "You are {{role}}."}, {"role": "user", "content": "{{q}}"}]',
    },
    "chat-yaml": {
        "": ONE + "prompts: [file://chat.yaml]\ntests: [file://tests/*.yaml]",
        "chat.yaml": "- role: system\n  content: Be brief.\n- role: user\n  content: '{{q}}'\n",
        "tests/a.yaml": f"- vars: {{q: one}}\n  assert: {_says('Be brief. | one')}",
        "tests/b.yaml": f"- vars: {{q: two}}\n  assert: {_says('three')}",
    },
    "list-vars": {
        "": ONE + "prompts: ['{{a}}-{{b}}']\ntests:\n- vars: {a: [x, y], b: ['1', '2']}\n"
        "  assert: [{type: regex, value: 'x-\\d|-2'}]"
    },
    "nunjucks": {
        "": ONE
        + """prompts:
  - |
    {% if tone %}Be {{ tone | upper }}. {% endif %}{% for d in docs %}{{ loop.index }}={{ d.title }} {% endfor %}{{ docs | length }}
tests:
  - vars: {tone: kind, docs: [{title: A}, {title: B}]}
    assert: [{type: contains, value: Be KIND. 1=A 2=B 2}]
  - vars: {docs: [{title: C}]}
    assert: [{type: contains, value: Be}]
"""
    },
    "vars-from-files": {
        "": ONE + "prompts: ['{{context}} Q: {{q}}']\ntests:\n"
        f"- {{vars: {{context: 'file://doc.txt', q: 'About {{{{topic}}}}', topic: tea}}, assert: {_says('days. Q: About tea')}}}\n"
        f"- {{vars: vars.yaml, assert: {_says('days')}}}",
        "doc.txt": "Refunds take\n30 days.\n",
        "vars.yaml": "context: none\nq: why",
    },
    "weights": {
        "": PLAIN
        + """tests:
  - {vars: {q: red}, threshold: 0.6, assert: [{type: contains, value: red, weight: 2}, {type: contains, value: blue}]}
  - {vars: {q: blue}, threshold: 0.6, assert: [{type: contains, value: red, weight: 2}, {type: contains, value: blue}]}
"""
    },
    "assert-sets-and-refs": {
        "": PLAIN
        + """assertionTemplates:
  polite: {type: icontains, value: please, metric: manners}
tests:
  - {vars: {q: Please go}, assert: [$ref: '#/assertionTemplates/polite']}
  - {vars: {q: Go}, assert: [$ref: '#/assertionTemplates/polite']}
  - vars: {q: cat}
    assert: [{type: assert-set, threshold: 0.5, assert: [{type: contains, value: cat}, {type: contains, value: dog}]}]
"""
    },
    "json-output": {
        "": PLAIN
        + """tests:
  - {vars: {q: 'RAW {"n": 1}'}, assert: [{type: is-json, value: file://schema.json}]}
  - {vars: {q: 'RAW {"n": "x"}'}, assert: [{type: is-json, value: file://schema.json}]}
  - {vars: {q: 'See {"n": 1}'}, assert: [{type: contains-json}, {type: not-is-json}]}
  - {vars: {q: 'RAW {"n": 1.5}'}, assert: [{type: equals, value: {n: 1.5}}]}
""",
        "schema.json": '{"type": "object", "required": ["n"], "properties": {"n": {"type": "number"}}}',
    },
    "templated-assertions": {
        "": PLAIN
        + """defaultTest: {assert: [{type: icontains, value: '{{ want | lower }}'}]}
tests: file://tests.jsonl""",
        "tests.jsonl": '{"vars": {"q": "It is Oslo", "want": "OSLO"}}\n{"vars": {"q": "It is 5", "want": "6"}}\n',
    },
    "scenarios": {
        "": ONE
        + """prompts: ['{{word}} in {{lang}}']
scenarios:
  - config: [{vars: {lang: French, want: French}}, {vars: {lang: Dutch, want: German}}]
    tests:
      - {vars: {word: Hello}, assert: [{type: contains, value: 'Hello in {{want}}'}]}
      - {vars: {word: Bye}, assert: [{type: contains-all, value: [Bye, in]}]}
"""
    },
    "prefix-and-suffix": {
        "": PLAIN
        + f"tests:\n- {{vars: {{q: b}}, options: {{prefix: 'a ', suffix: ' c'}}, assert: {_says('a b c')}}}\n"
        f"- {{vars: {{q: b}}, assert: {_says('a b')}}}"
    },
    "parameters": {
        "": f"""prompts: [{{label: asks, raw: 'SETTINGS {{{{q}}}}'}}]
providers:
  - {OPENAI.replace("config: {", "label: cold, config: {")}
  - {OPENAI.replace("config: {", "label: warm, config: {temperature: 0.7, max_tokens: 50, ")}
evaluateOptions: {{maxConcurrency: 2}}
tests: [{{vars: {{q: a}}, assert: {_says("temperature=0 max_tokens=1024")}}}]
"""
    },
    "anthropic": {
        "": f"""prompts: ['Hi {{{{name}}}}']
providers:
  - {{id: "anthropic:messages:claude", config: {{apiBaseUrl: "URL", apiKey: sk-written-in-the-file}}}}
  - {OPENAI}
tests: [{{vars: {{name: Ada}}, assert: [{{type: levenshtein, value: 'claude: Hi Ad', threshold: 1}}]}}]
"""
    },
    "http": {
        "": f"""prompts: ['Q: {{{{q}}}}', 'Question: {{{{q}}}}']
providers:
  - id: https
    config:
      url: URL/ask
      method: POST
      headers: {{Content-Type: application/json, Authorization: Bearer sk-written-in-the-file}}
      body: {{message: '{{{{prompt}}}}', user: '{{{{user}}}}', top_k: 3}}
      transformResponse: json.data[0].text
tests: [{{vars: {{q: 'a "b"', user: ada}}, assert: {_says('Q: a "b" ada 3')}}}]
"""
    },
    "http-get": {
        "": f"""prompts: ['{{{{q}}}}']
providers:
  - id: URL/ask
    config: {{method: GET, queryParams: {{message: '{{{{prompt}}}}', lang: en}}, transformResponse: 'json.data[0].text'}}
tests: [{{vars: {{q: salt and pepper}}, assert: {_says("salt and pepper en")}}}, {{vars: {{q: x}}, assert: {_says("y")}}}]
"""
    },
    "http-whole-reply": {
        "": """prompts: ['{{q}}']
providers:
  - {id: http, label: whole, config: {url: URL/ask, method: POST, body: {message: '{{prompt}}'}}}
  - {id: http, label: part, config: {url: URL/ask, method: POST, body: {message: '{{prompt}}'}, transformResponse: '(json) => json.data[0].text'}}
tests: [{vars: {q: tea}, assert: [{type: is-json}, {type: contains, value: tea}]}]
"""
    },
    "model-graded": {
        "": PLAIN
        + f"""defaultTest: {{options: {{provider: {OPENAI.replace("small", "grader")}}}}}
tests:
  - {{vars: {{q: GOOD answer}}, assert: [{{type: llm-rubric, value: Is helpful}}, {{type: latency, threshold: 60000}}]}}
  - {{vars: {{q: poor answer}}, assert: [{{type: llm-rubric, value: Is helpful}}]}}
"""
    },
    "echo": {
        "": "providers: [echo]\nprompts: ['{{logged}}']\ntests:\n"
        "- {vars: {logged: one two three}, assert: [{type: word-count, value: {max: 3}}]}\n"
        "- {vars: {logged: 7}, assert: [{type: equals, value: '8'}]}"
    },
}
"""The files of each config by name. The config itself has none."""


def write_config(name, folder, url):
    for file, text in CONFIGS[name].items():
        path = folder / (file or "promptfooconfig.yaml")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text.replace("URL", url))
    return folder / "promptfooconfig.yaml"


def _answer(body):
    def text(content):
        return content if isinstance(content, str) else "".join(part["text"] for part in content)

    said = " | ".join(text(message["content"]) for message in body["messages"])
    if body["model"] == "grader":
        good = "GOOD" in said
        return json.dumps({"reason": "As it says.", "pass": good, "score": int(good)})
    if said.startswith("SETTINGS"):
        return f"temperature={body.get('temperature')} max_tokens={body.get('max_tokens')}"
    return said.removeprefix("RAW ") if said.startswith("RAW ") else f"{body['model']}: {said}"


async def handle(request):
    body = await request.json() if request.can_read_body else dict(request.query)
    if request.path == "/ask":
        return web.json_response({"data": [{"text": " ".join(map(str, body.values()))}]})
    if request.path.endswith("/messages"):
        reply = {"type": "message", "role": "assistant", "content": [{"type": "text", "text": _answer(body)}]}
        usage = {"input_tokens": 1, "output_tokens": 1}
        return web.json_response(reply | {"id": "m", "stop_reason": "end_turn", "usage": usage})
    choice = {"message": {"role": "assistant", "content": _answer(body)}, "finish_reason": "stop"}
    return web.json_response({"choices": [choice], "usage": {"prompt_tokens": 1, "completion_tokens": 1}})


if __name__ == "__main__":
    app = web.Application()
    app.router.add_route("*", "/{path:.*}", handle)
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), print=None)
