"""Finds out what kind of app is at an address, and which target settings ask it.

It reads what the app says of itself, and otherwise tries the usual shapes of request. Every request goes
to the address's own origin, whatever a document or a redirect names.
"""

import json
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from yarl import URL

from evals_server.core.rows import Answer, Row
from evals_server.core.text import one_line
from evals_server.http.endpoint import Endpoint, Reply, Tally
from evals_server.http.event_stream import parse_json
from evals_server.http.failures import CallFailed, TimedOut
from evals_server.http.pool import Pool
from evals_server.models.completions import as_object, as_objects
from evals_server.targets.base import Session, open_target
from evals_server.targets.guessing import QUESTION_NAMES, documented_requests, reply_settings
from evals_server.targets.http_json import HttpJson
from evals_server.targets.settings import HttpJsonSettings, parse_target

Json = dict[str, Any]

MOST_REQUESTS = 24

_SAMPLE = Row("sample", "What can you help me with?")
_REDIRECTS = range(300, 400)
_PAGE_SECONDS = 10
_CHAT_ROUTES = {
    "/chat/completions": "openai-chat",
    "/responses": "openai-responses",
    "/v1/messages": "anthropic",
}
_USUAL_PATHS: tuple[str, ...] = ("", "/api/chat", "/chat", "/ask", "/query")
_USUAL_NAMES = QUESTION_NAMES[:5]
_EVERY_NAME = dict.fromkeys(_USUAL_NAMES, "{{input}}") | {"messages": "{{messages}}"}
_USUAL_REQUESTS: list[Json] = [
    {"request": {"question": "{{input}}"}},
    {"request": {"messages": "{{messages}}"}},
    {"type": "vercel-ai"},
    *({"request": {name: "{{input}}"}} for name in _USUAL_NAMES[1:]),
]


class NotIdentified(Exception):
    """No target could be found. The message says why."""


@dataclass(frozen=True, slots=True)
class Found:
    settings: Json
    """The target, as a suite file gives it."""
    answer: Answer


class Discovery:
    """`given` holds settings that the user chose, such as the key's. `name` is a model, graph or agent."""

    def __init__(
        self, url: str, given: Json, name: str | None, pool: Pool, report: Callable[[str], None]
    ) -> None:
        self._origin = str(URL(url).origin())
        self._written_path = URL(url).raw_path if URL(url).raw_path != "/" else ""
        self._path = self._written_path.rstrip("/")
        self._given, self._name, self._pool, self._report = given, name, pool, report
        self._requests = 0
        self._refused = False
        self._redirect = ""
        self._missing: set[str] = set()

    async def find(self) -> Found:
        """Return the first target that gets an answer. Raises NotIdentified."""
        async for guess in self._guesses():
            path = guess.pop("path")
            settings = {"type": "http-json", "url": self._origin + path, **guess, **self._given}
            # A suite file would read this, which came from the app, as one of the user's variables.
            if path in self._missing or "${" in json.dumps([path, guess]):
                continue
            with suppress(CallFailed, ValueError):
                if settings["type"] in ("http-json", "vercel-ai"):
                    settings = await self._complete(settings, path)
                return await self._verify(settings)
        if self._refused:
            raise NotIdentified("it wants a key or a token, which --api-key-env or --auth can give")
        if self._redirect:
            raise NotIdentified(self._redirect)
        raise NotIdentified("it answered none of the usual requests")

    async def _guesses(self) -> AsyncIterator[Json]:
        """Yield settings that may fit, each with a `path`, from the surest to the least sure."""
        path, usual_paths = self._path, _USUAL_PATHS
        for route, kind in _CHAT_ROUTES.items():
            if path.endswith(route):
                yield await self._chat_api(kind, path, path.removesuffix(route.removeprefix("/v1")))
        if self._name and path.endswith("/v1"):
            yield await self._chat_api("openai-chat", path, path)
        for base in dict.fromkeys((path, "")):
            document = await self._json(f"{base}/openapi.json")
            if "paths" in document:
                # A root that took questions would have said so, and a POST to it may create something.
                usual_paths = usual_paths[1:]
                async for guess in self._documented(document, base):
                    yield guess
                break
        for page in dict.fromkeys(f"{base}/.well-known/agent-card.json" for base in (path, "")):
            if agent := _a2a_settings(await self._json(page), path):
                yield agent
        base = path if path.endswith("/v1") or (self._name and path) else f"{path}/v1"
        if self._name or base == path or not path:
            guess = await self._chat_api("openai-chat", base, base)
            for kind in _CHAT_ROUTES.values() if guess["model"] else ():
                yield guess | {"type": kind}
        for usual in [self._written_path] if path else usual_paths:
            for request in _USUAL_REQUESTS:
                yield {"path": usual, **request}

    async def _documented(self, document: Json, base: str) -> AsyncIterator[Json]:
        paths, own = as_object(document.get("paths")), self._written_path.removeprefix(base)
        if "/threads/{thread_id}/runs/wait" in paths and own not in paths:
            found = await self._json(f"{base}/assistants/search", {"limit": 100})
            if name := self._choose("graph", sorted({str(each.get("graph_id")) for each in _items(found)})):
                yield {"type": "langgraph", "path": base, "assistant": name}
        if paths.keys() & {"/v1/queries", "/v1/queries/"}:
            found = await self._json(f"{base}/v1/agents")
            if name := self._choose("agent", [str(each.get("name")) for each in _items(found)]):
                yield {"type": "ark", "path": base, "agent": name}
        for route, kind in _CHAT_ROUTES.items() if own not in paths else ():
            for path in [path for path in paths if path.endswith(route) and path.startswith("/")][:1]:
                api = base + path.removesuffix(route.removeprefix("/v1"))
                yield await self._chat_api(kind, api, api)
        for guess in documented_requests(document, own):
            yield guess | {"path": base + guess["path"]}

    async def _chat_api(self, kind: str, path: str, base: str) -> Json:
        listed = [] if self._name else _items(await self._json(f"{base}/models"))
        names = [str(each.get("id")) for each in listed if "embed" not in str(each.get("id"))]
        # An app that only borrows the format often takes any name.
        fallback = "default" if path != base or base == self._path else ""
        return {"type": kind, "path": path, "model": self._choose("model", names) or fallback}

    def _choose(self, noun: str, names: list[str]) -> str:
        if not self._name and len(names) > 1:
            self._report(
                f"Took the first {noun} of {one_line(', '.join(names), 200)}. --model picks another."
            )
        return self._name or next(iter(names), "")

    async def _complete(self, settings: Json, path: str) -> Json:
        """Ask once, and add the settings that read the reply. Raises CallFailed or ValueError."""
        session = Session().id
        try:
            reply = await self._sample(settings, session)
        except CallFailed as failure:
            if "{{session}}" in json.dumps(settings.get("request")) and failure.status in range(400, 501):
                # The app may take only ids that it has issued.
                reply, session = await self._sample(settings, ""), ""
            else:
                if failure.status in (*_REDIRECTS, 404, 405, 501):
                    self._missing.add(path)
                raise
        found = reply_settings(reply)
        if found.get("type"):
            return {key: value for key, value in settings.items() if key != "request"} | found
        request = settings.get("request")
        is_guessed = {"request": request} in _USUAL_REQUESTS
        if is_guessed and await self._may_ignore_the_question(settings | found, reply):
            self._report("It also answers an empty request, so the question goes under each usual name.")
            request = _EVERY_NAME
        events = reply.stream.arrivals if reply.stream else ()
        is_echo = session and any(
            session.encode() in data for data in (reply.body, *(each.data for each in events))
        )
        if is_echo or not isinstance(request, dict) or "{{session}}" in path:
            found.pop("session_path", None)
        elif "session_path" in found and "{{session}}" not in json.dumps(request):
            request = request | {found["session_path"].rpartition(".")[2]: "{{session}}"}
        return settings | ({} if request is None else {"request": request}) | found

    async def _may_ignore_the_question(self, settings: Json, first: Reply) -> bool:
        """Tell whether the app answers whatever it is sent, so that its first answer proves nothing."""
        settings = settings | {"request": _EVERY_NAME, "session_path": None}
        parsed = parse_target(settings)
        assert isinstance(parsed, HttpJsonSettings)
        read = HttpJson(parsed).read
        try:
            # The same answer settles it without an empty request, which many apps log as a crash.
            if read(await self._sample(settings, "")).text == read(first).text:
                return False
            read(await self._send(parsed.call_url, "POST", {}, parsed.timeout))
        except CallFailed:
            return False
        return True

    async def _sample(self, written: Json, session: str) -> Reply:
        settings = parse_target(written)
        assert isinstance(settings, HttpJsonSettings)
        filled = {name: template.fill(_SAMPLE, session) for name, template in settings.templates.items()}
        url = filled.get("url", settings.call_url)
        return await self._send(url, settings.method, filled.get("request"), settings.timeout)

    async def _verify(self, written: Json) -> Found:
        """Ask as a gate would. Raises CallFailed or ValueError."""
        settings = parse_target(written)
        self._count()
        with open_target(settings, self._pool) as target:
            answer = await target.ask(_SAMPLE)
        self._report(f"Asked it as {settings.type}: {one_line(answer.error, 100) or 'it answered'}")
        self._refused |= answer.error.startswith(("HTTP 401", "HTTP 403"))
        if answer.error:
            raise CallFailed(answer.error)
        return Found(written, answer)

    async def _json(self, path: str, body: Json | None = None) -> Json:
        """Fetch a JSON page. A list comes back under `items`, and a failure as an empty object."""
        try:
            reply = await self._send(
                URL(self._origin + path), "GET" if body is None else "POST", body, _PAGE_SECONDS
            )
            document = parse_json(reply.body)
        except CallFailed:
            return {}
        return {"items": document} if isinstance(document, list) else as_object(document)

    async def _send(self, url: URL, method: str, body: object, seconds: float) -> Reply:
        self._count()
        settings = parse_target({"type": "http-json", "url": self._origin, "timeout": seconds, **self._given})
        endpoint = Endpoint(self._pool, settings, url)
        keys = f" {{{', '.join(body)}}}" if isinstance(body, dict) else ""
        try:
            await endpoint.sign_in()
        except CallFailed as failure:
            raise NotIdentified(str(failure).rstrip(".")) from None
        try:
            reply = await endpoint.send(
                None if body is None else json.dumps(body).encode(), Tally(), method=method
            )
        except CallFailed as failure:
            if str(failure).startswith(("cannot connect", "no TLS")):
                raise NotIdentified(str(failure).rstrip(".")) from None
            outcome = f"HTTP {failure.status}" if failure.status else one_line(str(failure), 80)
            self._report(f"{method} {url.path}{keys}: {outcome}")
            if isinstance(failure, TimedOut) and body is not None:
                raise NotIdentified(f"there was {failure}") from None
            self._refused |= failure.status in (401, 403)
            if failure.status in _REDIRECTS and (body is not None or not self._redirect):
                self._redirect = f"{method} {url.path} got {str(failure).rstrip('.')}"
            raise
        self._report(f"{method} {url.path}{keys}: OK")
        return reply

    def _count(self) -> None:
        self._requests += 1
        if self._requests > MOST_REQUESTS:
            wanted = ", and it may want a key or a token (--api-key-env, --auth)" if self._refused else ""
            raise NotIdentified(f"{MOST_REQUESTS} requests found nothing{wanted}")


def _items(page: Json) -> list[Json]:
    return as_objects(page.get("items") or page.get("data"))


def _a2a_settings(card: Json, own_path: str) -> Json | None:
    """Read an agent card. Only the path of its address is used, since cards often name an internal host."""
    interfaces = [
        (each.get("url"), "0.3" if str(each.get("protocolVersion")).startswith("0.") else "1.0")
        for each in as_objects(card.get("supportedInterfaces"))
        if each.get("protocolBinding") == "JSONRPC"
    ]
    if "capabilities" in card and "url" in card:
        interfaces.append((card["url"], "0.3"))
    if not interfaces:
        return None
    url, version = max(interfaces, key=lambda interface: interface[1])
    try:
        path = URL(str(url)).raw_path
    except ValueError:
        return None
    streams = as_object(card.get("capabilities")).get("streaming") is True
    path = path if path.startswith("/") and path != "/" else own_path
    return {"type": "a2a", "path": path, "version": version} | ({"stream": True} if streams else {})
