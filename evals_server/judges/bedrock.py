"""Calls a judge's model on Amazon Bedrock. boto3 blocks, even to import, so all of it runs on threads."""

from __future__ import annotations

import asyncio
import json
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from contextlib import closing
from functools import partial
from io import BytesIO
from itertools import groupby
from time import monotonic
from typing import TYPE_CHECKING, Any, TypeVar

from evals_server.core import limits
from evals_server.core.secrets import register_secret
from evals_server.core.text import well_formed
from evals_server.http.failures import CallFailed, TimedOut, TooLarge, excerpt, is_transient, retry_after
from evals_server.http.network import aws_client
from evals_server.http.pool import Pool
from evals_server.judges.settings import JudgeSettings
from evals_server.models.completions import ChatRequest, Completion, Tokens, read_finish_reason, read_tokens

if TYPE_CHECKING:
    from mypy_boto3_bedrock_runtime import BedrockRuntimeClient

T = TypeVar("T")

# Without a cap, each call reserves the model's maximum from the per-minute quota.
MAX_TOKENS = 2048

_INFERENCE = {
    **{name: name for name in ("maxTokens", "temperature", "topP", "stopSequences")},
    **{"max_tokens": "maxTokens", "top_p": "topP", "stop": "stopSequences"},
}
_TOP_LEVEL = (
    *("guardrailConfig", "performanceConfig", "requestMetadata", "serviceTier", "outputConfig"),
    *("toolConfig", "projectIdentifier", "promptVariables", "additionalModelResponseFieldPaths"),
)


class BedrockBackend:
    embedding_batch = 1
    max_tokens: int | None = MAX_TOKENS

    def __init__(self, settings: JudgeSettings, pool: Pool, threads: Executor) -> None:
        self._settings = settings
        self._clients = pool.shared(_ClientCache)
        self._threads = threads

    async def complete(self, request: ChatRequest) -> Completion:
        arguments = converse_arguments(request)
        return await self._call(lambda client: _read_reply(client.converse(**arguments)))

    async def embed(self, model: str, texts: Sequence[str]) -> tuple[list[Any], Tokens | None]:
        cohere = "cohere." in model
        body = {"texts": texts, "input_type": "search_query"} if cohere else {"inputText": texts[0]}

        def invoke(client: BedrockRuntimeClient) -> tuple[list[Any], Tokens | None]:
            reply = json.load(client.invoke_model(modelId=model, body=json.dumps(body))["body"])
            vectors = reply["embeddings"] if cohere else [reply["embedding"]]
            tokens = read_tokens({"input_tokens": reply.get("inputTextTokenCount")})
            return list(vectors["float"] if isinstance(vectors, dict) else vectors), tokens

        return await self._call(invoke)

    async def _call(self, work: Callable[[BedrockRuntimeClient], T]) -> T:
        loop = asyncio.get_running_loop()
        client = await loop.run_in_executor(
            self._threads, self._map_errors, lambda: self._clients.get(self._settings)
        )
        try:
            # botocore's timeout is for each read, not for the call.
            async with asyncio.timeout(self._settings.timeout):
                return await loop.run_in_executor(self._threads, self._map_errors, lambda: work(client))
        except TimeoutError:
            raise TimedOut(self._settings.timeout) from None

    def _map_errors(self, work: Callable[[], T]) -> T:
        from botocore import exceptions, parsers

        try:
            return work()
        except exceptions.ClientError as error:
            raise _http_failure(error.response) from None
        except exceptions.ReadTimeoutError:
            raise TimedOut(self._settings.timeout) from None
        except exceptions.NoRegionError:
            raise CallFailed("no region is set. Set the judge's region, or AWS_REGION") from None
        except exceptions.NoCredentialsError:
            raise CallFailed("no AWS credentials were found. Set them as for the AWS CLI") from None
        except exceptions.ParamValidationError as error:
            # As if Bedrock had refused it, so that a boto3 too old for structured output does without.
            raise CallFailed(excerpt(str(error)), status=400) from None
        except exceptions.BotoCoreError as error:
            transient = isinstance(error, exceptions.ConnectionError | exceptions.HTTPClientError)
            raise CallFailed(excerpt(str(error)), transient=transient) from None
        except (parsers.ResponseParserError, LookupError, TypeError, ValueError, AttributeError) as error:
            raise CallFailed(f"the reply is not in Bedrock's form: {excerpt(repr(error))}") from None


def converse_arguments(request: ChatRequest) -> dict[str, Any]:
    turns = [message for message in request.messages if message.role != "system"]
    arguments: dict[str, Any] = {
        "modelId": request.model,
        # Roles must alternate.
        "messages": [
            {"role": role, "content": [{"text": message.content} for message in run]}
            for role, run in groupby(turns, lambda turn: "assistant" if turn.role == "assistant" else "user")
        ],
        "inferenceConfig": {"maxTokens": MAX_TOKENS},
    }
    if system := [{"text": message.content} for message in request.messages if message.role == "system"]:
        arguments["system"] = system
    for name, value in request.params.items():
        if name in _INFERENCE:
            arguments["inferenceConfig"][_INFERENCE[name]] = value
        elif name in _TOP_LEVEL:
            arguments[name] = value
        else:
            fields = (
                value if name == "additionalModelRequestFields" and isinstance(value, dict) else {name: value}
            )
            arguments.setdefault("additionalModelRequestFields", {}).update(fields)
    if request.schema is not None:
        structure = {"jsonSchema": {"name": "reply", "schema": json.dumps(request.schema)}}
        text_format = {"type": "json_schema", "structure": structure}
        arguments["outputConfig"] = {"textFormat": text_format, **arguments.get("outputConfig", {})}
    return arguments


def _read_reply(reply: Any) -> Completion:
    blocks = reply["output"]["message"]["content"]
    return Completion(
        well_formed("".join(block.get("text", "") for block in blocks)),
        read_finish_reason(reply.get("stopReason")),
        read_tokens(reply.get("usage")),
    )


def _http_failure(response: Any) -> CallFailed:
    metadata, error = response["ResponseMetadata"], response["Error"]
    status = metadata["HTTPStatusCode"]
    return CallFailed(
        f"HTTP {status} {error.get('Code', '')}: {excerpt(error.get('Message') or '')}",
        status=status,
        transient=is_transient(status),
        after=retry_after(metadata.get("HTTPHeaders", {})),
    )


class _ClientCache:
    """Keeps boto3 clients, which take a tenth of a second to make and can be shared by threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._made: dict[object, BedrockRuntimeClient] = {}

    def get(self, settings: JudgeSettings) -> BedrockRuntimeClient:
        key = (settings.url, settings.region, settings.timeout, settings.concurrency)
        with self._lock:
            if key not in self._made:
                self._made[key] = _new_client(settings)
            return self._made[key]


def _new_client(settings: JudgeSettings) -> BedrockRuntimeClient:
    for name in ("AWS_BEARER_TOKEN_BEDROCK", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
        register_secret(os.getenv(name, ""))
    client: BedrockRuntimeClient = aws_client(
        "bedrock-runtime",
        # boto3 itself reads only AWS_DEFAULT_REGION, though most platforms set the other.
        region=settings.region or os.getenv("AWS_REGION") or None,
        endpoint=settings.url or None,
        connect_timeout=min(settings.timeout, 10),
        read_timeout=settings.timeout,
        max_pool_connections=settings.concurrency,
        retries={"total_max_attempts": 1},
    )
    # The client's own HTTP session, since it holds the proxy and certificates.
    http = client._endpoint.http_session  # type: ignore[attr-defined]
    client.meta.events.register("before-send", partial(_send_bounded, http, settings.timeout))
    return client


def _send_bounded(http: Any, seconds: float, request: Any, **_: object) -> Any:
    """Send a request with limits on the reply's size and time. botocore itself reads without either."""
    from botocore.response import StreamingBody
    from urllib3 import HTTPResponse

    deadline = monotonic() + seconds
    request.stream_output = True
    response, body = http.send(request), bytearray()
    with closing(StreamingBody(response.raw, response.headers.get("content-length"))) as stream:
        for chunk in stream:
            body += chunk
            if len(body) > limits.REPLY_BYTES:
                raise TooLarge
            if monotonic() > deadline:
                raise TimedOut(seconds)
    response.raw = HTTPResponse(BytesIO(body), preload_content=False)
    return response
