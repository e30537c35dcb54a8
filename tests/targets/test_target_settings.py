import json
import re
import subprocess
import sys
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evals_server.core.rows import Message, Row
from evals_server.targets.json_paths import compile_path, library_path
from evals_server.targets.settings import parse_target
from evals_server.targets.templates import Template, request_template


def target(**settings):
    return parse_target({"type": "http-json", "url": "http://app/ask", **settings})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"type": "http_json"}, "Did you mean 'http-json'?"),
        ({"type": None}, "has no `type`"),
        ({"type": "recorded"}, "makes no call"),
        ({"url": "app:8000"}, "must start with http"),
        ({"request": '{"q": {{input}}}'}, "inside quotes"),
        ({"request": {"q": "{{inptu}}"}}, "Did you mean 'input'?"),
        ({"request": {"q": "fixed"}}, "every row would send the same"),
        ({"request": {"q": "So: {{messages}}"}}, "whole value"),
        ({"request": {"{{id}}": "{{input}}"}}, "in a key"),
        ({"request": '{"q": "{{input}}", "n": NaN}'}, "not a JSON value"),
        ({"request": "[" * 100 + "]" * 100}, "nested"),
        ({"answer_path": "answer"}, "Did you mean '$.answer'?"),
        ({"answer_path": "$.a["}, "not a JSONPath"),
        ({"headers": {"A": "b\r\nC: d"}}, "line break"),
        ({"headers": {"A": "{{messages}}"}}, "cannot hold a conversation"),
        ({"api_key_env": "sk-pasted-key"}, "not the key"),
        ({"api_key_env": "A", "api_key_file": "b"}, "Keep one"),
        ({"version_path": "//other/version"}, "own address"),
        ({"type": "openai-chat", "model": "m", "params": {"messages": []}}, "set for each call"),
        ({"request": {"q": "{{input}}", "config": {"thread_id": "t-{{id}}"}}}, "Use {{session}}"),
        ({"request": {"q": "{{input}}", "conversation": {"id": "{{ id }}"}}}, "Use {{session}}"),
        ({"request": {"q": "{{input}}", "sessionId": "evals"}}, "Use {{session}}"),
        ({"request": {"q": "{{input}}", "thread_id": 1}}, "Use {{session}}"),
        ({"request": {"q": "{{input}}", "thread_id": "{{tags.user}}"}}, "Use {{session}}"),
        ({"request": {"q": "{{input}}", "chat_session_id": "{{input}}"}}, "Use {{session}}"),
        ({"request": {"q": "{{input}}", "conversation": {"id": "c"}}}, "Use {{session}}"),
        ({"type": "openai-responses", "model": "m", "params": {"conversation": "conv_1"}}, "Use {{session}}"),
        ({"headers": {"X-Thread-Id": "evals"}}, "Use {{session}}"),
        ({"url": "http://app/ask?conversation_id=evals"}, "Use {{session}}"),
        ({"url": "http://app/threads/0b1e6f0a-7c1d-4e55-9d0c-2f6f3b1a9e77/runs"}, "Use {{session}}"),
        ({"url": "http://app/sessions/s_123/ask"}, "Use {{session}}"),
        ({"type": "langgraph", "params": {"stream": True}}, "beside `params`"),
        ({"type": "langgraph", "params": {"input": {"messages": []}}}, "beside `messages`"),
        ({"headers": {"X-Session-Id": "{{id}}"}}, "Use {{session}}"),
        ({"url": "http://app/threads/{{id}}/runs"}, "Use {{session}}"),
        ({"url": "http://app/ask?chat_id={{id}}"}, "Use {{session}}"),
        ({"request": {"thread_id": "{{session}}"}}, "every row would send the same"),
        ({"url": "http://app/{{nope}}"}, "not a placeholder"),
        ({"url": "http://{{id}}.app/"}, "only in the address's path"),
        ({"ready_path": "/{{id}}"}, "takes no placeholder"),
        ({"method": "GET"}, "the same GET"),
        ({"method": "GET", "url": "http://app?q={{input}}", "request": {"k": 3}}, "has no body"),
        ({"session_path": "$.id"}, "never sent back"),
        ({"session_path": "$.id", "url": "http://app/{{session}}"}, "first request has no"),
        ({"type": "anthropic", "model": "{{tags.model}}"}, "takes no placeholder"),
        ({"type": "anthropic", "model": "m", "prompt": "Hello"}, "the same prompt"),
        ({"type": "anthropic", "model": "m", "prompt": "{{question}}"}, "not a placeholder"),
        ({"type": "anthropic", "model": "m", "system": "{{tag.area}}"}, "not a placeholder"),
        ({"auth": {}}, "either `oauth2` or `command`"),
        ({"auth": {"command": ["a"]}, "api_key_env": "A"}, "Keep one"),
        ({"auth": {"oauth2": {"client_secret": "pasted-secret"}}}, "client_secret_env"),
    ],
)
def test_bad_settings_say_what_to_do(settings, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        target(**settings)


@pytest.mark.parametrize(
    "settings",
    [
        {"request": {"conversation": "{{input}}", "conversation_id": "", "threads": 4, "chat_id": "bot"}},
        {"url": "http://app/conversation/gpt-4o/ask?session_id=login", "headers": {"X-Session-Id": "login"}},
        {"url": "http://app/conversation/{{input}}", "method": "GET"},
    ],
)
def test_what_only_resembles_a_shared_session_is_accepted(settings):
    assert "session" not in target(**settings).placeholders


@pytest.mark.parametrize(
    "settings",
    [
        {"request": {"topic": "{{tags.topic}}", "history": "{{history}}"}},
        {"type": "openai-chat", "model": "m", "prompt": "Describe {{tags.topic}}."},
    ],
)
def test_turns_that_would_never_be_sent_are_refused(settings):
    with pytest.raises(ValueError, match="to send its turns in"):
        target(**settings).check_row(Row("q", "B", tags={"topic": "t"}, turns=(Row("", "A"), Row("", "B"))))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"request": {"q": "{{messages}}", "a": "{{tags.area}}"}}, "no tag 'area'"),
        ({"headers": {"A": "{{tags.area}}"}}, "no tag 'area'"),
        ({"headers": {"A": "{{input}}"}}, "line break"),
        ({"type": "seagit-rag"}, "is a conversation"),
        ({"type": "recorded", "url": ""}, "no `output`"),
    ],
)
def test_a_row_that_cannot_be_asked_is_refused(settings, message):
    row = Row("q1", "a\nb", messages=(Message("assistant", "Hi"), Message("user", "a\nb")))
    with pytest.raises(ValueError, match=message):
        target(**settings).check_row(row)


@pytest.mark.parametrize(
    ("change", "same"),
    [
        ({"url": "HTTP://APP:80/ask", "concurrency": 1, "ready_timeout": 5}, True),
        ({"url": "http://app/ask?v=2"}, False),
        ({"headers": {"X-Version": "2"}}, False),
        ({"api_key_env": "OTHER"}, False),
        ({"answer_path": "$.text"}, False),
    ],
)
def test_call_fingerprint(change, same):
    changed = target(**change)
    assert parse_target(changed.model_dump(mode="json")) == changed
    assert (changed.call_fingerprint() == target().call_fingerprint()) is same


@pytest.mark.parametrize(
    ("settings", "start"),
    [
        ({"type": "http-json"}, "5e51ccd52554d6d4"),
        ({"type": "openai-chat", "model": "m"}, "3aab3fc0eff0a2b6"),
    ],
)
def test_settings_of_release_0_1_keep_their_fingerprint(settings, start):
    assert target(**settings).call_fingerprint().startswith(start)


@given(st.text() | st.just("{{id}}"))
def test_a_question_is_only_ever_a_value(text):
    filled = request_template('{"q": "<{{input}}>", "n": 1}').fill(Row("q1", text))
    assert json.loads(json.dumps(filled)) == {"q": f"<{text}>", "n": 1}


@given(st.lists(st.sampled_from(["{{", "}}", "{", " ", "input", "tags.", "a", "history", '"'])).map("".join))
def test_a_template_is_refused_or_fills(text):
    row, template = Row("q1", "Capital?", tags={"a": "b"}), None
    with suppress(ValueError):
        candidate = Template([text])
        candidate.check_row(row)
        template = candidate
    assert template is None or len(template.fill(row)) == 1


DOCUMENTS = st.recursive(
    st.sampled_from([None, 1, "ab", "[1]"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=8,
)


@given(DOCUMENTS, st.lists(st.sampled_from([".a", ".b", "[?@.a == 'ab']", "[0]", "[-1]", "[*]"]), max_size=3))
def test_plain_paths_agree_with_the_library(document, steps):
    path = "$.a" + "".join(steps)
    assert compile_path(path)({"a": document}) == library_path(path)({"a": document})


@pytest.mark.slow
def test_reading_settings_imports_no_client_or_jsonpath():
    code = """
import sys
import evals_server.judges.judge, evals_server.targets.base
from evals_server.targets.settings import parse_target
parse_target({"type": "seagit-rag", "url": "http://app", "answer_path": "$.a[0].b[*]"})
print([name for name in ("aiohttp", "jsonpath", "boto3") if name in sys.modules])
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
