"""Real boto3, with its request validation and signing, against a loopback stand-in for Bedrock."""

import asyncio
import json

import pytest
from aiohttp import web

from evals_api.v1.rows_pb2 import ModelUsage
from evals_server.core.rows import Message
from evals_server.judges.base import JudgeFailed
from tests.support.judges import GOOD, grade

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("quick_retries")]


def reply(*blocks, stop="end_turn"):
    message = {"role": "assistant", "content": list(blocks or [{"text": json.dumps(GOOD)}])}
    usage = {"inputTokens": 100, "outputTokens": 10, "totalTokens": 110}
    return 200, "", {"output": {"message": message}, "stopReason": stop, "usage": usage}


def error(status, code, message="No."):
    return status, code, {"message": message}


class Bedrock:
    def __init__(self, *replies, delay=0):
        self.replies, self.delay, self.requests, self.bodies = replies, delay, [], []

    async def handle(self, request):
        status, code, body = self.replies[min(len(self.requests), len(self.replies) - 1)]
        self.requests.append(request)
        self.bodies.append(await request.json())
        await asyncio.sleep(self.delay)
        return web.json_response(body, status=status, headers={"x-amzn-ErrorType": code})


@pytest.fixture
def judge_for(judge_on):
    return lambda server, **settings: judge_on(server.handle, type="bedrock", **settings)


async def test_a_signed_request_and_a_reply_in_blocks(judge_for):
    thought = {"reasoningContent": {"reasoningText": {"text": '{"score": 1}'}}}
    server, usage = Bedrock(reply(thought, {"text": '{"score":'}, {"text": "0.5}"})), ModelUsage()
    judge = await judge_for(
        server, model="eu.vendor.model", region="eu-west-1", params={"top_p": 0.5, "top_k": 3}
    )
    assert await grade(judge, usage=usage) == 0.5
    [request], [body] = server.requests, server.bodies
    assert request.path == "/model/eu.vendor.model/converse"
    assert "/eu-west-1/bedrock/aws4_request" in request.headers["Authorization"]
    assert body["inferenceConfig"] == {"maxTokens": 2048, "temperature": 0, "topP": 0.5}
    assert (body["system"], body["additionalModelRequestFields"]) == ([{"text": "Grade it."}], {"top_k": 3})
    assert "minimum" not in body["outputConfig"]["textFormat"]["structure"]["jsonSchema"]["schema"]
    assert (usage.input_tokens, usage.output_tokens) == (100, 10)


async def test_throttling_is_retried_and_structured_output_given_up(judge_for):
    passing = [error(429, "ThrottlingException"), error(408, "ModelTimeoutException")]
    server = Bedrock(*passing, error(400, "ValidationException", "No outputConfig."), reply())
    judge = await judge_for(server)
    assert [await grade(judge), await grade(judge, "Bergen")] == [1, 1]
    assert ["outputConfig" in body for body in server.bodies] == [True, True, True, False, False]


@pytest.mark.parametrize(
    ("given", "message", "calls"),
    [
        (error(403, "AccessDeniedException"), "AccessDeniedException", 1),
        (error(503, "ServiceUnavailableException"), "HTTP 503", 4),
        (reply(stop="max_tokens"), "token limit", 3),
        (reply(stop="guardrail_intervened"), "content filter", 3),
        ((200, "", {}), "not in Bedrock's form", 1),
    ],
)
async def test_failures(judge_for, given, message, calls):
    server = Bedrock(given)
    with pytest.raises(JudgeFailed, match=message):
        await grade(await judge_for(server))
    assert len(server.requests) == calls


async def test_a_model_that_thinks_gets_more_room_and_its_effort(judge_for):
    server = Bedrock(reply(stop="max_tokens"), reply())
    judge = await judge_for(server, params={"outputConfig": {"effort": "low"}})
    assert [await grade(judge), await grade(judge, "Bergen")] == [1, 1]
    assert [body["inferenceConfig"]["maxTokens"] for body in server.bodies] == [2048, 8192, 8192]
    assert server.bodies[0]["outputConfig"].keys() == {"effort", "textFormat"}


async def test_a_slow_call_times_out(judge_for):
    with pytest.raises(JudgeFailed, match="timeout"):
        await grade(await judge_for(Bedrock(reply(), delay=30), timeout=0.1))


async def test_botocore_refuses_bad_params_before_sending(judge_for):
    server = Bedrock(reply())
    with pytest.raises(JudgeFailed, match="maxTokens"):
        await grade(await judge_for(server, params={"max_tokens": "many"}))
    assert not server.requests


async def test_a_missing_region_is_named(judge_for, monkeypatch):
    monkeypatch.delenv("AWS_REGION")
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    with pytest.raises(JudgeFailed, match="AWS_REGION"):
        await grade(await judge_for(Bedrock(reply())))


async def test_roles_alternate(judge_for):
    server = Bedrock(reply({"text": "Oslo"}))
    turns = [Message("user", "a"), Message("user", "b"), Message("assistant", "c"), Message("user", "d")]
    assert await (await judge_for(server)).write(turns, ModelUsage()) == "Oslo"
    assert [turn["role"] for turn in server.bodies[0]["messages"]] == ["user", "assistant", "user"]


@pytest.mark.parametrize(
    ("model", "body", "field"),
    [
        ("amazon.titan-embed-text-v2:0", {"embedding": [1, 2], "inputTextTokenCount": 1}, "inputText"),
        ("cohere.embed-english-v3", {"embeddings": [[1, 2]]}, "texts"),
        ("us.cohere.embed-v4:0", {"embeddings": {"float": [[1, 2]]}}, "texts"),
    ],
)
async def test_embeddings(judge_for, model, body, field):
    server = Bedrock((200, "", body))
    judge = await judge_for(server, embedding_model=model)
    assert await judge.embed(["a", "b"], ModelUsage()) == [[1, 2], [1, 2]]
    assert (server.requests[0].path, field in server.bodies[0]) == (f"/model/{model}/invoke", True)


async def test_a_connection_serves_several_calls(judge_for):
    server = Bedrock(reply())
    judge = await judge_for(server)
    assert [await grade(judge), await grade(judge, "Bergen")] == [1, 1]
    assert server.requests[0].protocol is server.requests[1].protocol


async def test_a_boto3_that_predates_structured_output_does_without(judge_for, monkeypatch):
    from botocore.loaders import Loader

    load = Loader.load_service_model

    def older(loader, service, kind, *arguments, **options):
        model = load(loader, service, kind, *arguments, **options)
        if kind == "service-2":
            model["shapes"]["ConverseRequest"]["members"].pop("outputConfig", None)
        return model

    monkeypatch.setattr(Loader, "load_service_model", older)
    server = Bedrock(reply())
    assert await grade(await judge_for(server)) == 1
    assert ["outputConfig" in body for body in server.bodies] == [False]
