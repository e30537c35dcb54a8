"""A method for each RPC, declared once for both clients. Each takes its request's fields by name."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable, Coroutine, Generator, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar, overload

from google.protobuf.message import Message

from evals_api.methods import METHODS
from evals_api.v1 import gate_pb2 as gate
from evals_api.v1 import review_pb2 as review
from evals_api.v1 import runs_pb2 as runs
from evals_api.v1.events_pb2 import Event

if TYPE_CHECKING:
    from evals_api._async_client import AsyncClient
    from evals_api._client import Client

Fields = ParamSpec("Fields")
Response = TypeVar("Response", bound=Message)

_NAMES: dict[object, str] = {method.request: name for name, method in METHODS.items()}


def _with_fields(send: Any, request: Callable[..., Message]) -> Any:
    name = _NAMES[request]
    return lambda **fields: send(name, request(**_with_lists(fields, METHODS[name].descriptor.input_type)))


def _with_lists(fields: Any, descriptor: Any) -> Any:
    """Keeps what protobuf would lose: one text that stands for a list of texts, and a row's empty list of
    expected calls.
    """
    if not isinstance(fields, Mapping):
        return fields
    wrapped = dict(fields)
    if descriptor.name == "Row" and fields.get("expected_tool_calls") in ([], ()):
        wrapped.setdefault("expects_no_tool_calls", True)
    for name, value in fields.items():
        if (field := descriptor.fields_by_name.get(name)) is None:
            continue
        if field.is_repeated and isinstance(value, str):
            value = wrapped[name] = [value]
        inner = field.message_type
        if inner is None or inner.GetOptions().map_entry or inner.file.package == "google.protobuf":
            continue
        if not field.is_repeated:
            wrapped[name] = _with_lists(value, inner)
        elif isinstance(value, Iterable):
            wrapped[name] = [_with_lists(item, inner) for item in value]
    return wrapped


class Unary(Generic[Fields, Response]):
    def __init__(self, request: Callable[Fields, Message], response: type[Response]) -> None:
        """`response` is for type checkers."""
        self._request = request

    @overload
    def __get__(self, client: Client, owner: type) -> Callable[Fields, Response]: ...
    @overload
    def __get__(
        self, client: AsyncClient, owner: type
    ) -> Callable[Fields, Coroutine[Any, Any, Response]]: ...
    def __get__(self, client: Any, owner: type) -> Any:
        return self if client is None else _with_fields(client.call, self._request)


class Stream(Generic[Fields]):
    def __init__(self, request: Callable[Fields, Message]) -> None:
        self._request = request

    @overload
    def __get__(self, client: Client, owner: type) -> Callable[Fields, Generator[Event, None, None]]: ...
    @overload
    def __get__(self, client: AsyncClient, owner: type) -> Callable[Fields, AsyncGenerator[Event, None]]: ...
    def __get__(self, client: Any, owner: type) -> Any:
        return self if client is None else _with_fields(client.stream, self._request)


class Rpcs:
    evaluate = Stream(gate.EvaluateRequest)
    start_evaluation = Unary(gate.StartEvaluationRequest, gate.StartEvaluationResponse)
    get_evaluation = Unary(gate.GetEvaluationRequest, gate.GetEvaluationResponse)
    list_evaluations = Unary(gate.ListEvaluationsRequest, gate.ListEvaluationsResponse)
    watch_evaluation = Stream(gate.WatchEvaluationRequest)
    cancel_evaluation = Unary(gate.CancelEvaluationRequest, gate.CancelEvaluationResponse)
    check_promotion = Unary(gate.CheckPromotionRequest, gate.CheckPromotionResponse)
    override_promotion = Unary(gate.OverridePromotionRequest, gate.OverridePromotionResponse)
    rescore = Unary(gate.RescoreRequest, gate.RescoreResponse)
    correct_score = Unary(gate.CorrectScoreRequest, gate.CorrectScoreResponse)
    list_corrections = Unary(gate.ListCorrectionsRequest, gate.ListCorrectionsResponse)
    list_overrides = Unary(gate.ListOverridesRequest, gate.ListOverridesResponse)

    run_suite = Stream(runs.RunSuiteRequest)
    compare_variants = Stream(runs.CompareVariantsRequest)
    start_run = Unary(runs.StartRunRequest, runs.StartRunResponse)
    get_run = Unary(runs.GetRunRequest, runs.GetRunResponse)
    list_runs = Unary(runs.ListRunsRequest, runs.ListRunsResponse)
    list_rows = Unary(runs.ListRowsRequest, runs.ListRowsResponse)
    watch_run = Stream(runs.WatchRunRequest)
    cancel_run = Unary(runs.CancelRunRequest, runs.CancelRunResponse)
    compare_runs = Unary(runs.CompareRunsRequest, runs.CompareRunsResponse)
    score = Unary(runs.ScoreRequest, runs.ScoreResponse)
    list_suites = Unary(runs.ListSuitesRequest, runs.ListSuitesResponse)
    list_names = Unary(runs.ListNamesRequest, runs.ListNamesResponse)
    get_caller = Unary(runs.GetCallerRequest, runs.GetCallerResponse)
    list_datasets = Unary(runs.ListDatasetsRequest, runs.ListDatasetsResponse)
    read_dataset = Unary(runs.ReadDatasetRequest, runs.ReadDatasetResponse)
    append_dataset = Unary(runs.AppendDatasetRequest, runs.AppendDatasetResponse)

    list_items = Unary(review.ListItemsRequest, review.ListItemsResponse)
    accept_item = Unary(review.AcceptItemRequest, review.AcceptItemResponse)
    dismiss_item = Unary(review.DismissItemRequest, review.DismissItemResponse)
    reopen_item = Unary(review.ReopenItemRequest, review.ReopenItemResponse)
    submit_feedback = Unary(review.SubmitFeedbackRequest, review.SubmitFeedbackResponse)
    get_online_scores = Unary(review.GetOnlineScoresRequest, review.GetOnlineScoresResponse)
    list_scored_traces = Unary(review.ListScoredTracesRequest, review.ListScoredTracesResponse)
