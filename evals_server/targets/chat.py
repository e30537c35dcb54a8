"""The `openai-chat`, `openai-responses` and `anthropic` targets: an app or a model behind a chat API."""

from dataclasses import replace

from evals_server.core.rows import Message, Row
from evals_server.http.endpoint import Reply
from evals_server.http.failures import CallFailed, excerpt
from evals_server.models import CHAT_APIS
from evals_server.models.completions import ChatRequest, Completion, without_thinking
from evals_server.targets.live import Call, Dialect
from evals_server.targets.settings import ChatSettings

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
        params = self._templates["params"].fill(row, call.session.id)
        body = self._api.body(ChatRequest(self._model, self._messages(row, call.session.id), params))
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

    def _messages(self, row: Row, session: str) -> tuple[Message, ...]:
        messages = row.conversation
        if prompt := self._templates.get("prompt"):
            *opening, question = (Message(*message) for message in prompt.fill(row, session))
            messages = (*opening, *messages[:-1], question)
        if system := self._templates.get("system"):
            messages = (Message("system", system.fill(row, session)), *messages)
        if prompt or system:
            # Many chat templates allow only one system message, at the start.
            rules = [message.content for message in messages if message.role == "system"]
            others = [message for message in messages if message.role != "system"]
            messages = (Message("system", "\n\n".join(rules)), *others) if rules else messages
        return messages

    def read(self, reply: Reply) -> Completion:
        completion = self._api.read(reply)
        text = completion.text and without_thinking(completion.text)
        was_stopped = completion.finish_reason in ("length", "content_filter", "error")
        if text is None and not completion.tool_calls and not was_stopped:
            raise CallFailed(f"the reply holds no answer: {excerpt(completion.text or reply.body)}")
        return completion if text and text == completion.text else replace(completion, text=text or "")
