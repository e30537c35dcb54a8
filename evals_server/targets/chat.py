"""The targets that are an app or a model behind a chat API: OpenAI's two, Anthropic's and Bedrock's."""

from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import replace
from time import perf_counter

from evals_server.core.rows import Message, Row
from evals_server.core.text import after_thoughts
from evals_server.http.endpoint import Reply
from evals_server.http.failures import CallFailed, excerpt
from evals_server.http.pool import Limiter, Pool
from evals_server.models import CHAT_APIS
from evals_server.models.completions import ChatRequest, Completion
from evals_server.targets.live import Call, Dialect
from evals_server.targets.settings import BedrockSettings, ChatSettings
from evals_server.targets.templates import Template

_WITH_USAGE = {"stream_options": {"include_usage": True}}


class Chat(Dialect):
    def __init__(self, settings: ChatSettings) -> None:
        self._api = api = CHAT_APIS[settings.type]
        self.stream_end, self.headers, self.key_header = api.stream_end, api.headers, api.key_header
        self._model = settings.model
        self._templates = settings.templates
        # A streamed chat completion reports its tokens only on request, and some servers refuse the request.
        params = settings.params
        self._asks_for_usage = (
            settings.type == "openai-chat" and bool(params.get("stream")) and "stream_options" not in params
        )
        self._usage_is_accepted = False

    async def ask(self, row: Row, call: Call) -> Completion:
        body = self._api.body(_request(self._model, self._templates, row, call.session_id))
        if self._asks_for_usage:
            try:
                completion = await call.send(body | _WITH_USAGE, self.read)
            except CallFailed as failure:
                if failure.status not in (400, 422) or self._usage_is_accepted:
                    raise
            else:
                self._usage_is_accepted = True
                return completion
        completion = await call.send(body, self.read)
        self._asks_for_usage &= self._usage_is_accepted
        return completion

    def read(self, reply: Reply) -> Completion:
        completion = self._api.read(reply)
        text = completion.text and after_thoughts(completion.text)
        was_stopped = completion.finish_reason in ("length", "content_filter", "error")
        if text is None and not completion.tool_calls and not was_stopped:
            raise CallFailed(f"the reply holds no answer: {excerpt(completion.text or reply.body)}")
        return completion if text and text == completion.text else replace(completion, text=text or "")


class Bedrock(Dialect):
    """Calls Bedrock's Converse API through boto3, as a judge on Bedrock does."""

    def __init__(self, settings: BedrockSettings, pool: Pool, limiter: Limiter, threads: Executor) -> None:
        from evals_server.judges.bedrock import BedrockBackend
        from evals_server.judges.settings import JudgeSettings

        shared = settings.model_dump(include={"type", "model", "region", "timeout", "concurrency"})
        self._backend = BedrockBackend(JudgeSettings(url=settings.endpoint or "", **shared), pool, threads)
        self._settings, self._limiter = settings, limiter

    async def ask(self, row: Row, call: Call) -> Completion:
        request = _request(self._settings.model, self._settings.templates, row, call.session_id)

        async def send() -> Completion:
            call.tally.requests += 1
            started = perf_counter()
            completion = await self._backend.complete(request)
            call.latency_ms = (perf_counter() - started) * 1000
            return completion

        completion = await self._limiter.run(send)
        return replace(completion, text=after_thoughts(completion.text or "") or "")


def _request(model: str, templates: Mapping[str, Template], row: Row, session: str) -> ChatRequest:
    messages = row.conversation
    if prompt := templates.get("prompt"):
        written = [Message(*message) for message in prompt.fill(row, session)]
        # The earlier turns go before the question, which the start of a reply may follow.
        asks = max((place for place, message in enumerate(written) if message.role == "user"), default=0)
        messages = (*written[:asks], *messages[:-1], *written[asks:])
    if system := templates.get("system"):
        messages = (Message("system", system.fill(row, session)), *messages)
    if prompt or system:
        # Many chat templates allow only one system message, at the start.
        rules = [message.content for message in messages if message.role == "system"]
        others = [message for message in messages if message.role != "system"]
        messages = (Message("system", "\n\n".join(rules)), *others) if rules else messages
    return ChatRequest(model, messages, templates["params"].fill(row, session))
