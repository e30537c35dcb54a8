"""The help desk's pipeline, traced to MLflow as online scoring and the review queue expect."""

import os
from dataclasses import asdict

import mlflow

from evals_server.core.errors import Unavailable
from evals_server.demo.apps import Index, Reply


def start_tracing() -> str:
    """Set MLflow up for tracing, and return the experiment's name."""
    # With its defaults, the client waits for minutes on a server that is down.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "10")
    # In the background, or gates would time MLflow; and soon, since an answer may be rated at once.
    os.environ.setdefault("MLFLOW_ENABLE_ASYNC_TRACE_LOGGING", "true")
    os.environ.setdefault("MLFLOW_ASYNC_TRACE_LOGGING_MAX_INTERVAL_MILLIS", "500")
    name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or "helpdesk"
    try:
        mlflow.set_experiment(name)
    except mlflow.MlflowException as error:
        raise Unavailable(
            f"MLflow did not open the experiment {name!r} ({error.error_code}). Start the server at "
            "MLFLOW_TRACKING_URI, or unset it to run without tracing."
        ) from None
    return name


def respond_traced(index: Index, question: str) -> Reply:
    with mlflow.start_span("ask", span_type="CHAIN") as root:
        root.set_inputs({"question": question})
        with mlflow.start_span("search", span_type="RETRIEVER") as search:
            search.set_inputs({"query": question})
            passages = index.search(question)
            search.set_outputs(
                [
                    {"page_content": passage.text, "metadata": {"doc_uri": passage.title}}
                    for passage in passages
                ]
            )
        answer = index.answer(question, passages)
        root.set_outputs({"answer": answer})
    return {"answer": answer, "sources": [asdict(passage) for passage in passages], "trace_id": root.trace_id}
