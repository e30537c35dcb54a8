"""The one table of RPCs. gRPC, HTTP and the local command line all call through it."""

from collections import Counter
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from typing import Any

from google.protobuf.message import Message

from evals_api.v1 import gate_pb2, runs_pb2
from evals_server.core import limits
from evals_server.core.caller import SCOPES, Caller, Scope
from evals_server.core.errors import Unavailable
from evals_server.jobs.context import Services
from evals_server.reporters.wire_wording import word_response


@dataclass(frozen=True)
class Rpc:
    function: str
    """The handler's module and name. It is imported on use, so that a command loads only its own."""
    scopes: tuple[Scope, ...]
    """The caller needs any one of these."""
    stream_response: Callable[..., Message] | None = None
    """For a stream, the class of its responses. Otherwise None."""

    @cached_property
    def handler(self) -> Callable[[Services, Caller, Any], Awaitable[Any]]:
        module, name = self.function.rsplit(".", 1)
        handler: Callable[..., Awaitable[Any]] = getattr(import_module(f"evals_server.{module}"), name)
        return handler


_LARGE_ROW_BYTES = 32 * limits.KB
_unread_bytes: Counter[str] = Counter()

_GATE: tuple[Scope, ...] = ("gate", "platform")

RPCS = {
    "Gate.Evaluate": Rpc("services.gate.evaluate", _GATE, gate_pb2.EvaluateResponse),
    "Gate.StartEvaluation": Rpc("services.gate.start_evaluation", _GATE),
    "Gate.GetEvaluation": Rpc("services.gate.get_evaluation", ("read", *_GATE)),
    "Gate.ListEvaluations": Rpc("services.gate.list_evaluations", ("read",)),
    "Gate.WatchEvaluation": Rpc(
        "services.gate.watch_evaluation", ("read", *_GATE), gate_pb2.WatchEvaluationResponse
    ),
    "Gate.CancelEvaluation": Rpc("services.gate.cancel_evaluation", _GATE),
    "Gate.CheckPromotion": Rpc("services.promotion.check_promotion", ("read", *_GATE)),
    "Gate.OverridePromotion": Rpc("services.promotion.override_promotion", ("override",)),
    "Gate.ListOverrides": Rpc("services.promotion.list_overrides", ("read", "override")),
    "Gate.Rescore": Rpc("services.rescoring.rescore", ("run", *_GATE)),
    "Gate.CorrectScore": Rpc("services.corrections.correct_score", ("override",)),
    "Gate.ListCorrections": Rpc("services.corrections.list_corrections", ("read", "override")),
    "Runs.RunSuite": Rpc("services.runs.run_suite", ("run",), runs_pb2.RunSuiteResponse),
    "Runs.StartRun": Rpc("services.runs.start_run", ("run",)),
    "Runs.GetRun": Rpc("services.runs.get_run", ("read", "run")),
    "Runs.ListRuns": Rpc("services.runs.list_runs", ("read",)),
    "Runs.ListRows": Rpc("services.runs.list_rows", ("read", "run")),
    "Runs.WatchRun": Rpc("services.runs.watch_run", ("read", "run"), runs_pb2.WatchRunResponse),
    "Runs.CancelRun": Rpc("services.runs.cancel_run", ("run",)),
    "Runs.CompareRuns": Rpc("services.runs.compare_runs", ("read",)),
    "Runs.CompareVariants": Rpc(
        "services.variants.compare_variants", ("run",), runs_pb2.CompareVariantsResponse
    ),
    "Runs.Score": Rpc("services.score.score", ("run",)),
    "Runs.ListSuites": Rpc("services.runs.list_suites", ("read",)),
    "Runs.ListNames": Rpc("services.runs.list_names", ("read", "review", "override")),
    "Runs.GetCaller": Rpc("services.runs.get_caller", SCOPES),
    "Runs.ListDatasets": Rpc("services.datasets.list_datasets", ("review",)),
    "Runs.ReadDataset": Rpc("services.datasets.read_dataset", ("review",)),
    "Runs.AppendDataset": Rpc("services.datasets.append_dataset", ("review",)),
    "Review.ListItems": Rpc("production.review.list_items", ("review",)),
    "Review.AcceptItem": Rpc("production.review.accept_item", ("review",)),
    "Review.DismissItem": Rpc("production.review.dismiss_item", ("review",)),
    "Review.ReopenItem": Rpc("production.review.reopen_item", ("review",)),
    "Review.SubmitFeedback": Rpc("production.feedback.submit_feedback", ("feedback",)),
    "Review.GetOnlineScores": Rpc("production.history.get_online_scores", ("read", "review")),
    "Review.ListScoredTraces": Rpc("production.history.list_scored_traces", ("review",)),
}


async def call(svc: Services, caller: Caller, name: str, request: Message) -> Any:
    rpc = RPCS[name]
    caller.require(*rpc.scopes)
    response = await rpc.handler(svc, caller, request)
    if not rpc.stream_response:
        word_response(response)
    return response


async def stream(svc: Services, caller: Caller, name: str, request: Message) -> AsyncGenerator[Any, None]:
    response = RPCS[name].stream_response
    assert response is not None
    async with aclosing(await call(svc, caller, name, request)) as events:
        async for event in events:
            message = response(event=event)
            if not event.HasField("row"):
                word_response(message)
            if (size := event.row.ByteSize() or event.variant_answer.ByteSize()) < _LARGE_ROW_BYTES:
                yield message
                continue
            # A stream that is not read keeps its current event in memory, in several encodings.
            if _unread_bytes[caller.name] + size > limits.UNREAD_BYTES:
                raise Unavailable(
                    f"Other streams of token {caller.name!r} have left too much unread. Read or close them, "
                    "then resume this one."
                )
            _unread_bytes[caller.name] += size
            try:
                yield message
            finally:
                _unread_bytes[caller.name] -= size
