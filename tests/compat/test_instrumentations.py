"""Real instrumentation libraries trace an app's calls, and send them over OTLP to be scored."""

import asyncio
import os

import pytest
from aiohttp import web

from evals_server.production import received
from tests.compat.environments import python_with
from tests.support.environment import isolated_environment
from tests.support.gates import quiz_suite
from tests.support.judges import ScriptedJudge
from tests.support.reviews import dislike, queue, review
from tests.support.serving import output_of

pytestmark = [pytest.mark.compat, pytest.mark.timeout(900)]

PACKAGES = (
    *("opentelemetry-sdk", "opentelemetry-exporter-otlp-proto-http", "openai", "pydantic-ai-slim"),
    *("openinference-instrumentation-openai", "openinference-instrumentation-langchain", "langchain-core"),
    *("opentelemetry-instrumentation-openai", "langfuse", "mlflow-tracing"),
)
SET_UP = """
import os, openai
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)
request = provider.get_tracer("app").start_as_current_span("POST /ask")

def ask(question):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": question}]
    return openai.OpenAI().chat.completions.create(model="m", messages=messages).choices[0].message.content
"""
# Each app's script, and the passages that its trace holds.
APPS = {
    "openinference-openai": (
        """
from openinference.instrumentation.openai import OpenAIInstrumentor
OpenAIInstrumentor().instrument()
with request:
    ask("Why?")
""",
        [],
    ),
    "openinference-langchain": (
        """
from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnableLambda, RunnablePassthrough
from openinference.instrumentation.langchain import LangChainInstrumentor

class Search(BaseRetriever):
    def _get_relevant_documents(self, query, *, run_manager):
        return [Document("A passage.")]

LangChainInstrumentor().instrument()
chain = {"found": Search(), "asked": RunnablePassthrough()} | RunnableLambda(lambda both: ask(both["asked"]))
with request:
    chain.invoke("Why?")
""",
        ["A passage."],
    ),
    "genai-pydantic-ai": (
        """
from pydantic_ai import Agent
from pydantic_ai.messages import ModelResponse, TextPart
from pydantic_ai.models.function import FunctionModel

Agent.instrument_all()
agent = Agent(FunctionModel(lambda *_: ModelResponse([TextPart("Because.")])), instructions="Be brief.")
agent.run_sync("Why?")
""",
        [],
    ),
    "genai-traceloop": (
        """
from opentelemetry.instrumentation.openai import OpenAIInstrumentor
OpenAIInstrumentor().instrument()
with request:
    ask("Why?")
""",
        [],
    ),
    "langfuse": (
        """
from langfuse import Langfuse, observe
Langfuse(public_key="pk", secret_key="sk", base_url=os.environ["SINK"], tracer_provider=provider)

@observe(as_type="retriever")
def search(query):
    return ["A passage."]

@observe()
def answer(question):
    search(question)
    return ask(question)

answer("Why?")
""",
        ["A passage."],
    ),
    "mlflow": (
        """
import mlflow

@mlflow.trace(span_type="RETRIEVER")
def search(query):
    return [{"page_content": "A passage."}]

@mlflow.trace
def answer(question):
    search(question)
    return ask(question)

answer("Why?")
""",
        ["A passage."],
    ),
}


@pytest.mark.parametrize("app", APPS)
async def test_the_question_the_answer_and_the_passages_are_read(app, serve, http_app):
    async def sink(request):
        return web.Response()

    script, passages = APPS[app]
    python = await asyncio.to_thread(python_with, *PACKAGES)
    server = await serve(quiz_suite("http://127.0.0.1:9", online={"source": "otlp", "settle": 0}))
    environment = isolated_environment(os.environ) | {
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{server.http_url}/v1/traces",
        "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": "http/protobuf",
        "OTEL_EXPORTER_OTLP_TRACES_HEADERS": f"Authorization=Bearer%20{server.token}",
        "OPENAI_BASE_URL": await http_app(ScriptedJudge("Because.").handle),
        "OPENAI_API_KEY": "unused",
        "SINK": (elsewhere := await http_app(sink)),
        "MLFLOW_TRACKING_URI": elsewhere,
        "MLFLOW_MODEL_CATALOG_URI": "",
    }

    code, _, log = await output_of(python, "-c", SET_UP + script, env=environment)
    assert code == 0, log
    await received.score_due(server.services)

    [scored] = (await review(server.services, "ListScoredTraces")).traces
    await dislike(server.services, scored.trace_id)
    [item] = await queue(server.services)
    assert (item.input, item.answer, list(item.contexts)) == ("Why?", "Because.", passages)
