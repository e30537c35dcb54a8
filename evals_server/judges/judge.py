"""A judge on any backend: asks the model, checks and caches its reply, and asks again if it is unusable."""

import asyncio
import json
import math
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from evals_api.v1.rows_pb2 import ModelUsage
from evals_server.core.rows import Message
from evals_server.core.secrets import public_url, redact
from evals_server.core.text import after_thoughts, fingerprint, well_formed
from evals_server.core.wire import add_usage
from evals_server.http.addresses import origin
from evals_server.http.failures import CallFailed, excerpt
from evals_server.http.pool import Pool
from evals_server.judges.base import Judge, JudgeCache, JudgeFailed, JudgeNotAsked, Prompt, Renewal, renewal
from evals_server.judges.replies import Reader, find_verdict
from evals_server.judges.requests import Backend, Quirks, with_instruction
from evals_server.judges.retrier import JudgeRetrier
from evals_server.judges.settings import JudgeSettings
from evals_server.models.completions import ChatRequest, Completion

T = TypeVar("T")

# A reply as JSON text, a failure, or None if its caller was cancelled or may not ask.
_Outcome = str | JudgeFailed | None

TRIES = 3
MOST_TOKENS = 32_768

# At temperature 0, the same prompt would only earn the same reply.
_REMINDER = "Your last reply could not be used. Reply briefly, with exactly one JSON object as described."
_CUT_SHORT = {
    "length": "it was cut off at the token limit (raise max_tokens in the judge's params)",
    "content_filter": "it was stopped by a content filter",
    "error": "the model failed while writing it",
}
_HINTS = {
    401: "Check the judge's key.",
    403: "Check that the judge's credentials may use this model.",
    404: "Check the judge's model, and its url, which often ends in /v1.",
    429: "Check the judge's quota, or lower its concurrency.",
}


@contextmanager
def open_judge(
    settings: JudgeSettings, pool: Pool, cache: JudgeCache, *, background: bool = False
) -> Iterator[Judge]:
    """Open a judge. `background` calls wait for all others. Raises InvalidInput for an unreadable key."""
    place = origin(settings.url) if settings.url else f"bedrock:{settings.region}"
    with (
        pool.limiter(f"judge at {place}", settings.concurrency) as calls,
        pool.limiter(place, settings.concurrency) as in_flight,
        _backend(settings, pool) as backend,
    ):
        retrier = JudgeRetrier(calls, in_flight, background=background)
        yield ModelJudge(settings, backend, retrier, pool, cache)


@contextmanager
def _backend(settings: JudgeSettings, pool: Pool) -> Iterator[Backend]:
    if settings.type != "bedrock":
        from evals_server.judges.chat import ChatBackend

        yield ChatBackend(settings, pool)
        return

    from evals_server.judges.bedrock import BedrockBackend

    # A call that has timed out may hold its thread a little longer, so there are spare ones.
    threads = ThreadPoolExecutor(2 * settings.concurrency, thread_name_prefix="bedrock")
    try:
        yield BedrockBackend(settings, pool, threads)
    finally:
        threads.shutdown(wait=False, cancel_futures=True)


class _KnownQuirks(defaultdict[tuple[str, str], Quirks]):
    """The quirks that this process has found, by the judge's fingerprint and the model."""

    def __init__(self) -> None:
        super().__init__(Quirks)


class ModelJudge:
    def __init__(
        self, settings: JudgeSettings, backend: Backend, retrier: JudgeRetrier, pool: Pool, cache: JudgeCache
    ) -> None:
        self._settings = settings
        self._fingerprint = settings.fingerprint()
        self._backend = backend
        self._retrier = retrier
        self._cache = cache
        self._replies = pool.shared(_SharedReplies)
        self._quirks = pool.shared(_KnownQuirks)

    @property
    def model(self) -> str:
        return self._settings.model

    async def ask(self, prompt: Prompt, read: Callable[[dict[str, Any]], T], usage: ModelUsage) -> T:
        model = prompt.model or self.model
        key = fingerprint(
            [self._fingerprint, model, prompt.system, prompt.user, prompt.schema, prompt.sample]
        )
        fetch = partial(self._ask_until_usable, prompt, model, read, usage)
        return await self._replies.get(key, self._cache, fetch, read, usage)

    async def write(self, messages: Sequence[Message], usage: ModelUsage) -> str:
        completion = await self._complete(self.model, tuple(messages), None, usage)
        text = completion.text and after_thoughts(completion.text)
        if not text or completion.finish_reason in _CUT_SHORT:
            raise _unusable(_CUT_SHORT.get(completion.finish_reason, "it holds no answer"), completion)
        return text

    async def embed(self, texts: Sequence[str], usage: ModelUsage) -> list[list[float]]:
        if not (model := self._settings.embedding_model):
            raise JudgeFailed("This scorer needs embeddings. Set the judge's embedding_model.")
        if not texts:
            return []
        key = fingerprint([self._fingerprint, list(texts)])
        fetch = partial(self._vectors, model, texts, usage)
        return await self._replies.get(key, self._cache, fetch, list, usage)

    async def _ask_until_usable(
        self, prompt: Prompt, model: str, read: Reader, usage: ModelUsage
    ) -> dict[str, Any]:
        system = (Message("system", prompt.system),) if prompt.system else ()
        first = (*system, Message("user", prompt.user))
        for messages in (first, *[with_instruction(first, _REMINDER)] * (TRIES - 1)):
            completion = await self._complete(model, messages, prompt, usage)
            if problem := _CUT_SHORT.get(completion.finish_reason, ""):
                if completion.finish_reason == "length":
                    break
                continue
            try:
                return find_verdict(completion.text or "", read, prompt.user)
            except ValueError as error:
                problem = str(error)
        raise _unusable(problem, completion)

    async def _complete(
        self, model: str, messages: tuple[Message, ...], prompt: Prompt | None, usage: ModelUsage
    ) -> Completion:
        """Get one reply. If a limit on tokens that the user did not set cuts it off, ask with more room."""
        params, quirks = self._settings.params, self._quirks[self._fingerprint, model]
        request = ChatRequest(
            model, messages, params, prompt.schema if prompt else None, self._settings.defaults
        )
        if not self._backend.max_tokens or params.keys() & {"max_tokens", "maxTokens"}:
            return await self._send(request, quirks, usage)
        room = max(self._backend.max_tokens, quirks.max_tokens)
        while True:
            completion = await self._send(
                replace(request, params=params | {"max_tokens": room}), quirks, usage
            )
            if completion.finish_reason != "length":
                quirks.max_tokens = max(quirks.max_tokens, room)
                return completion
            if (room := room * 4) > MOST_TOKENS:
                return completion

    async def _send(self, request: ChatRequest, quirks: Quirks, usage: ModelUsage) -> Completion:
        try:
            completion = await quirks.send(
                request, lambda adapted: self._retrier.send(partial(self._backend.complete, adapted), usage)
            )
        except CallFailed as failure:
            raise self._failed(failure) from None
        if tokens := completion.tokens:
            price = self._settings.price
            cost = price.of(tokens.input, tokens.output) if price else 0.0
            add_usage(usage, input_tokens=tokens.input, output_tokens=tokens.output, cost_usd=cost)
        return completion

    async def _vectors(self, model: str, texts: Sequence[str], usage: ModelUsage) -> list[Any]:
        vectors: list[Any] = []
        size = self._backend.embedding_batch
        for start in range(0, len(texts), size):
            # Servers refuse an empty text.
            batch = [text or " " for text in texts[start : start + size]]
            try:
                found, tokens = await self._retrier.send(partial(self._backend.embed, model, batch), usage)
            except CallFailed as failure:
                raise self._failed(failure) from None
            vectors += found
            add_usage(usage, input_tokens=tokens.input if tokens else 0)
        if len(vectors) != len(texts) or not all(_is_vector_like(vector, vectors[0]) for vector in vectors):
            raise JudgeFailed(f"{model} did not give one vector for each text. Check embedding_model.")
        return vectors

    def _failed(self, failure: CallFailed) -> JudgeFailed:
        name = f"at {public_url(self._settings.url)}" if self._settings.url else "on Bedrock"
        message = f"The judge {name} failed: {str(failure).rstrip('.')}. {_HINTS.get(failure.status, '')}"
        return JudgeFailed(redact(message.rstrip()))


def _unusable(problem: str, completion: Completion) -> JudgeFailed:
    reason = excerpt(well_formed(problem)).rstrip(".")
    return JudgeFailed(f"The judge's reply is unusable: {reason}. It was: {excerpt(completion.text or '')}")


def _is_vector_like(vector: object, first: Any) -> bool:
    return (
        isinstance(vector, list)
        and 0 < len(vector) == len(first)
        and all(type(number) in (int, float) and abs(number) < math.inf for number in vector)
    )


class _SharedReplies:
    """Avoids paying twice for a reply, by using the cache or joining an equal call that is under way."""

    def __init__(self) -> None:
        self._under_way: dict[tuple[str, Renewal | None], asyncio.Future[_Outcome]] = {}

    async def get(
        self,
        key: str,
        cache: JudgeCache,
        fetch: Callable[[], Awaitable[Any]],
        read: Callable[[Any], T],
        usage: ModelUsage,
    ) -> T:
        """Return `read` of the reply. `fetch` must give data that `read` accepts, or raise JudgeFailed."""
        renewing = renewal.get()
        call = (key, renewing)
        while call in self._under_way:
            shared = await asyncio.shield(self._under_way[call])
            if isinstance(shared, JudgeFailed):
                raise JudgeFailed(str(shared))
            with suppress(ValueError):
                return _reuse(shared, read, usage)

        waiters = self._under_way[call] = asyncio.get_running_loop().create_future()
        outcome: _Outcome = None
        try:
            cached = None if renewing and key not in renewing.keys else await cache.get(key)
            with suppress(ValueError):
                value, outcome = _reuse(cached, read, usage), cached
                return value
            data = await fetch()
            outcome = json.dumps(data)
            if renewing is None or renewing.keep:
                await cache.put(key, outcome)
                if renewing:
                    renewing.keys.add(key)
            return read(data)
        except JudgeFailed as failure:
            outcome = None if isinstance(failure, JudgeNotAsked) else failure
            raise
        finally:
            del self._under_way[call]
            waiters.set_result(outcome)


def _reuse(reply: str | None, read: Callable[[Any], T], usage: ModelUsage) -> T:
    """Read a stored reply and count a cache hit. Raises ValueError if it is missing or `read` rejects it."""
    if reply is None:
        raise ValueError("no reply")
    value = read(json.loads(reply))
    usage.cache_hits += 1
    return value
