"""The `openai-chat` target: asks an app or a model through an OpenAI-compatible chat API."""

from evals_server.core.rows import Message, Row
from evals_server.http.endpoint import Reply
from evals_server.http.event_stream import DONE
from evals_server.http.failures import CallFailed, excerpt
from evals_server.models.openai_chat import read_completion, turns, without_thinking
from evals_server.targets.live import Content
from evals_server.targets.settings import OpenAIChatSettings


class OpenAIChat:
    stream_end = DONE

    def __init__(self, settings: OpenAIChatSettings) -> None:
        self._fields = {"model": settings.model, **settings.params}
        self._system = settings.system

    def request(self, row: Row) -> object:
        messages = row.conversation
        if self._system:
            first, *rest = messages
            # Many chat templates allow only one system message.
            if first.role == "system":
                messages = (Message("system", f"{self._system}\n\n{first.content}"), *rest)
            else:
                messages = (Message("system", self._system), *messages)
        return {**self._fields, "messages": turns(messages)}

    def read(self, reply: Reply) -> Content:
        completion = read_completion(reply)
        reason = completion.finish_reason
        if reason in ("content_filter", "error"):
            raise CallFailed(f"the answer was stopped (finish_reason: {reason})")
        text = completion.text and without_thinking(completion.text)
        if not text and not completion.tool_calls:
            if reason == "length":
                raise CallFailed("the model reached its token limit before it answered. Raise it in params.")
            if text is None:
                raise CallFailed(f"the reply holds no answer: {excerpt(completion.text or reply.body)}")
        return Content(text or "", (), completion.tool_calls, completion.tokens)
