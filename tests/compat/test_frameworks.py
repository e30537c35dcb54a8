"""Targets against the frameworks' own servers, and our stand-ins against the providers' own SDKs."""

import asyncio
import json
import os
import shutil
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path
from urllib.request import urlopen

import pytest

from benchmarks.speed import install
from evals_server.core.rows import Row, ToolCall
from tests.compat.environments import python_with
from tests.support.network import free_port
from tests.support.processes import running
from tests.support.programs import program
from tests.support.protocols import ARGUMENTS, PASSAGE, RECALL, Shop
from tests.targets.test_conversations import conversation, first_words, hold

pytestmark = [pytest.mark.compat, pytest.mark.timeout(1200)]

APPS = Path(__file__).with_name("apps")
LATEST = (
    *(
        "langgraph-cli[inmem]==0.4.40",
        "langgraph==1.3.6",
        "a2a-sdk[http-server]==1.4.1",
        "uvicorn",
        "fastapi",
    ),
    *("authlib==1.10.0", "flask", "anthropic==2.25.0", "openai==3.77.0"),
)
OLD_A2A = ("a2a-sdk[http-server]==0.3.*", "uvicorn")
ADK = ("google-adk[a2a]==2.17.1", "a2a-sdk[http-server]==1.4.1", "uvicorn")
ARK = ("ark-sdk==0.1.72",)
QUIET = {
    "LANGGRAPH_CLI_NO_ANALYTICS": "1",
    "LANGSMITH_TRACING": "false",
    "LANGGRAPH_NO_VERSION_CHECK": "true",
}
ROW = Row("q1", "Price?")
QUESTIONS = [
    {"input": "Price?", "expected": "12 euros"},
    {"turns": ["I am Kari.", RECALL], "expected": "Kari"},
]


def vercel_route():
    program("npm")
    home = install.CACHE / "compat-vercel-ai-6.0.357"
    if not (home / ".done").exists():
        install.node_package("ai", "6.0.357", home)
        (home / ".done").touch()
    return shutil.copy(APPS / "vercel.mjs", home)


def command_for(name, folder):
    if name == "langgraph":
        shutil.copy(APPS / "graph.py", folder)
        graphs = {
            "agent": "./graph.py:shop",
            "forgetful": "./graph.py:forgetful",
            "booking": "./graph.py:booking",
        }
        (folder / "langgraph.json").write_text(json.dumps({"dependencies": ["."], "graphs": graphs}))
        cli = python_with(*LATEST).with_name("langgraph")
        return [cli, "dev", "--no-browser", "--no-reload", "--n-jobs-per-worker", "10", "--port"]
    if name == "vercel-ai":
        return ["node", vercel_route()]
    if name == "adk":
        return [python_with(*ADK), APPS / "adk_agent.py"]
    script = {"fastapi": "fastapi_app.py", "oauth": "oauth_app.py"}.get(name, "a2a_agent.py")
    return [python_with(*(OLD_A2A if name == "a2a-0.3" else LATEST)), APPS / script]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """`server(name)` starts that app once, and returns its origin. Another `copy` is a second deployment."""
    started = {}

    def origin(name, *arguments, copy=0):
        if (name, arguments, copy) not in started:
            port, folder = free_port(), tmp_path_factory.mktemp(name)

            def listening():
                with socket.socket() as probe:
                    return probe.connect_ex(("127.0.0.1", port)) == 0

            command, env = [*command_for(name, folder), str(port), *arguments], {"PATH": os.environ["PATH"]}
            stack.enter_context(running(command, log=folder / "log", ready=listening, env=env | QUIET))
            started[name, arguments, copy] = f"http://127.0.0.1:{port}"
        return started[name, arguments, copy]

    with ExitStack() as stack:
        yield origin


REAL = [
    *(("langgraph", {"type": "langgraph", "stream": stream}) for stream in (False, True)),
    *(
        (f"a2a-{version}", {"type": "a2a", "path": "/rpc", "version": version, "stream": stream})
        for version in ("1.0", "0.3")
        for stream in (False, True)
    ),
    ("vercel-ai", {"type": "vercel-ai", "path": "/api/chat"}),
]


@pytest.mark.parametrize(("name", "settings"), REAL)
async def test_answers_failures_and_conversations(server, target_on, name, settings):
    target = await target_on(server(name), **settings)
    answer = await target.ask(ROW)
    assert (answer.text, answer.error) == ("It costs 12 euros.", "")
    assert (answer.first_token_ms is not None) == settings.get("stream", True)
    if settings["type"] == "a2a":
        assert (await hold(target, conversation("Book one.", "Monday"))).text == "Booked for Monday"
    else:
        assert answer.tool_calls == (ToolCall("price", json.dumps(ARGUMENTS)),)
        assert (answer.input_tokens, answer.output_tokens) == (20, 10)
        assert answer.contexts == ((PASSAGE,) if name == "langgraph" else ())
    assert (await target.ask(Row("q2", "Crash."))).error
    assert await first_words(target) == ["A", "B"]


async def test_the_vercel_settings_of_the_manual(server, target_on):
    passages = "$[?@.type == 'tool-output-available'].output"
    chat = await target_on(server("vercel-ai"), type="vercel-ai", path="/api/chat", contexts_path=passages)
    text = await target_on(server("vercel-ai"), type="vercel-ai", path="/api/text", answer_path="$")
    assert ((await chat.ask(ROW)).contexts, (await chat.ask(Row("q2", "Ramble."))).cut) == ((PASSAGE,), True)
    assert (await text.ask(ROW)).text == "It costs 12 euros."


async def test_an_a2a_task_that_returns_at_once_is_polled(server, target_on):
    params = {"configuration": {"returnImmediately": True}}
    target = await target_on(server("a2a-1.0"), type="a2a", path="/rpc", params=params)
    assert (await target.ask(ROW)).text == "It costs 12 euros."


@pytest.mark.parametrize("stream", [False, True])
async def test_an_adk_agents_calls_passages_and_tokens(server, target_on, stream):
    answer = await (await target_on(server("adk"), type="a2a", stream=stream)).ask(ROW)
    assert (answer.text, answer.contexts) == ("It costs 12 euros.", (PASSAGE,))
    assert answer.tool_calls == (ToolCall("price", json.dumps(ARGUMENTS)),)
    assert (answer.input_tokens, answer.output_tokens) == ((20, 10) if stream else (None, None))


@pytest.mark.parametrize("stream", [False, True])
async def test_a_graph_that_interrupts_is_resumed(server, target_on, stream):
    target = await target_on(server("langgraph"), type="langgraph", assistant="booking", stream=stream)
    answer = await hold(target, conversation("Book one.", "Monday", "And another.", "Friday"))
    replies = ["Which day?", "Booked for Monday", "Which day?", "Booked for Friday"]
    assert ([turn.reply for turn in answer.transcript], answer.error) == (replies, "")


def write_questions(rows):
    Path("questions.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))


@pytest.mark.parametrize("name", ["langgraph", "a2a-1.0", "a2a-0.3", "adk", "vercel-ai", "fastapi"])
async def test_init_and_then_gate_with_no_edit(server, evals, name):
    write_questions(QUESTIONS)
    init = await evals("init", "--url", server(name))
    gate = await evals("gate", "suites.yaml", "--candidate", server(name, copy=1))
    assert gate.code == 0, init.err + gate.out + gate.err


def oauth2(origin, client):
    return {
        "token_url": f"{origin}/token",
        "client_id": client,
        "client_secret_env": "SECRET",
        "scope": "ask",
    }


async def test_init_and_then_gate_behind_oauth(server, evals, monkeypatch):
    monkeypatch.setenv("SECRET", "open sesame+1/2")
    write_questions(QUESTIONS[:1])
    origin = server("oauth", "600")
    init = await evals("init", "--url", origin, "--auth", json.dumps({"oauth2": oauth2(origin, "basic")}))
    gate = await evals("gate", "suites.yaml", "--candidate", f"{origin}/ask?build=2")
    assert gate.code == 0, init.err + gate.out + gate.err


@pytest.mark.parametrize("client", ["basic", "post"])
async def test_no_call_meets_an_expired_token(server, target_on, monkeypatch, client):
    monkeypatch.setenv("SECRET", "open sesame+1/2")
    origin = server("oauth", "2", copy=client)
    settings = {"request": {"message": "{{input}}"}, "answer_path": "$.reply"}
    target = await target_on(origin, path="/ask", auth={"oauth2": oauth2(origin, client)}, **settings)
    for _ in range(45):
        assert (await target.ask(ROW)).error == ""
        await asyncio.sleep(0.1)
    counts = json.load(await asyncio.to_thread(urlopen, f"{origin}/counts"))
    assert counts["refusals"] == 0
    assert 3 <= counts["tokens"] <= 10


async def test_a_graph_that_lost_its_tool_fails_ten_gates_in_a_row(server, evals):
    """Both graphs share one store of threads, in which main leaves the right answer."""
    suite = {
        "name": "shop",
        "target": {"type": "langgraph", "url": server("langgraph")},
        "candidate": {"assistant": "forgetful"},
        "dataset": {
            "rows": [{"input": f"Price of bike {number}?", "expected": "12 euros"} for number in range(4)]
        },
        "scorers": ["contains"],
        "thresholds": {"contains": {"tolerance": 0.05}},
    }
    Path("suites.yaml").write_text(json.dumps({"suites": [suite]}))
    for _ in range(10):
        gate = await evals("gate", "suites.yaml", "--candidate", server("langgraph"), "--json")
        means = [gate.json[side]["metrics"]["contains"]["mean"] for side in ("baseline", "candidate")]
        assert (gate.code, means) == (1, [1, 0])


SDK_CHECKS = {
    "anthropic": """
import anthropic
client = anthropic.Anthropic(base_url=URL, api_key="k", _strict_response_validation=True)
request = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Price?"}]}
with client.messages.stream(**request) as stream:
    messages = [client.messages.create(**request), stream.get_final_message()]
for message in messages:
    thought, text, call = message.content
    assert (text.text, text.citations[0].cited_text, call.input) == (TEXT, PASSAGE, ARGUMENTS)
    assert (message.usage.input_tokens, message.usage.output_tokens) == (12, 10)
""",
    "openai-responses": """
import openai
client = openai.OpenAI(base_url=URL + "/v1", api_key="k", _strict_response_validation=True)
request = {"model": "m", "input": [{"role": "user", "content": "Price?"}]}
with client.responses.stream(**request) as stream:
    responses = [client.responses.create(**request), stream.get_final_response()]
for response in responses:
    thought, search, call, message = response.output
    assert (response.output_text, search.results[0].text) == (TEXT, PASSAGE)
    assert (json.loads(call.arguments), response.usage.total_tokens) == (ARGUMENTS, 30)
""",
    "ark": """
from urllib.request import urlopen
from ark_sdk.models import QueryV1alpha1Spec, QueryV1alpha1Status
name = SENT.pop("name")
assert QueryV1alpha1Spec.from_dict(SENT).to_dict().items() >= SENT.items()
written = json.load(urlopen(f"{URL}/v1/queries/{name}"))["status"]
status = QueryV1alpha1Status.from_dict(written)
assert (status.response.content, status.token_usage.total_tokens, status.to_dict()) == (TEXT, 30, written)
""",
}


@pytest.mark.parametrize("kind", SDK_CHECKS)
async def test_the_official_sdk_reads_our_stand_in(http_app, target_on, kind):
    shop = Shop()
    url = await http_app(shop.handle)
    await (await target_on(url, type="ark", agent="team/shop")).ask(ROW)
    given = {"URL": url, "TEXT": "It costs 12 euros.", "PASSAGE": PASSAGE, "ARGUMENTS": ARGUMENTS}
    code = f"import json\nglobals().update({given | {'SENT': shop.bodies[0]}!r})\n{SDK_CHECKS[kind]}"
    command = [python_with(*(ARK if kind == "ark" else LATEST)), "-c", code]
    ran = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
