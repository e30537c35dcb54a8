"""The settings of each type of target, as a suite file gives them."""

import re
from collections.abc import Mapping
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, InstanceOf, ValidationInfo, field_validator, model_validator
from pydantic.json_schema import SkipJsonSchema
from yarl import URL

from evals_server.core.errors import suggest
from evals_server.core.rows import Row
from evals_server.core.settings import Settings
from evals_server.core.text import fingerprint
from evals_server.core.user_code import FunctionName, identity_of
from evals_server.http.access import Access, Address, fits_header
from evals_server.http.addresses import origin
from evals_server.http.event_stream import DONE
from evals_server.http.failures import CallFailed
from evals_server.models import CHAT_APIS
from evals_server.models.completions import api_url, as_objects, check_params
from evals_server.targets.json_paths import compile_path
from evals_server.targets.templates import (
    Template,
    UrlTemplate,
    refuse_shared_session,
    request_data,
    request_template,
)

OF_ANY_CALL = ("concurrency", "timeout", "price")
"""The settings that mean the same for a function as for an address."""

_NOT_OF_THE_CALL = {"url", "concurrency", "ready_timeout", "ready_path", "version_path"}
_LOOKS_LIKE_AN_ID = re.compile(r"([a-z]+[-_])?\d+|[\da-f-]{16,}|(thread|conv)_\w{16,}")
# Stored jobs are checked against their fingerprints, which these settings change only when they are used.
_ADDED_AFTER_0_1 = {"auth": None, "prompt": None, "session_path": None, "method": "POST"}


def _json_path(path: str) -> str:
    compile_path(path)
    return path


def _page_path(path: str) -> str:
    if not path.startswith("/") or path.startswith("//") or not path.isprintable():
        raise ValueError("write a path on the target's own address, such as /healthz.")
    if "{{" in path:
        raise ValueError(
            "this page is not asked about a row, so it takes no placeholder. Remove the {{...}}."
        )
    return path


def _target_address(url: str) -> str:
    parsed = URL(url)
    if "{{" in url:
        if "{{" in f"{parsed.authority}{parsed.fragment}":
            raise ValueError("a placeholder can stand only in the address's path or query.")
        UrlTemplate(parsed)
    for folder, value in pairwise(parsed.parts):
        # A fixed word after /threads is a route, such as /threads/search, unless it looks like an id.
        if _asks_in(value.replace("{{input}}", "")) or _LOOKS_LIKE_AN_ID.fullmatch(value):
            refuse_shared_session(value, no_login=True, name=f"{folder.removesuffix('s')}_id")
    refuse_shared_session(dict(parsed.query))
    return url


def _fixed(text: str) -> str:
    if "{{" in text:
        raise ValueError("this setting takes no placeholder. Remove the {{...}}.")
    return text


JsonPath = Annotated[str, AfterValidator(_json_path)]
PagePath = Annotated[str, AfterValidator(_page_path)]
TargetAddress = Annotated[Address, AfterValidator(_target_address)]
Name = Annotated[str, Field(min_length=1), AfterValidator(_fixed)]


class TargetSettings(Access):
    type: str
    ready_timeout: float | None = Field(None, ge=0, description="Seconds to wait for the app to start.")
    ready_path: PagePath | None = Field(None, description="A page that answers 2xx once the app is ready.")
    version_path: PagePath | None = Field(None, description="A page that shows the running commit.")

    @field_validator("headers")
    @classmethod
    def _headers_are_text(cls, headers: dict[str, str]) -> dict[str, str]:
        if Template(headers).takes_conversation:
            raise ValueError("a header cannot hold a conversation. Use {{input}}, {{id}} or {{tags.NAME}}.")
        refuse_shared_session(headers)
        return headers

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        copy = super().model_copy(update=update, deep=deep)
        # The copy may have other settings than those that the templates were compiled from.
        copy.__dict__.pop("templates", None)
        return copy

    @property
    def call_url(self) -> URL:
        return URL(self.url)

    @cached_property
    def templates(self) -> dict[str, Template]:
        """The compiled template of each setting that is filled in for a row, by the setting's name."""
        found = self._own_templates()
        if "{{" in self.url:
            found["url"] = UrlTemplate(self.call_url)
        if headers := {name: value for name, value in self.headers.items() if "{{" in value}:
            found["headers"] = Template(headers)
        return found

    @property
    def placeholders(self) -> set[str]:
        return {name for template in self.templates.values() for name in template.names}

    @property
    def finds_passages(self) -> bool:
        """Whether it has a way to return passages, so that an answer without any has lost them."""
        return False

    def _own_templates(self) -> dict[str, Template]:
        return {}

    def call_fingerprint(self) -> str:
        """Hash every setting that affects the request or how its reply is read."""
        url = self.call_url
        address = [origin(self.url), url.raw_user, url.raw_password, url.raw_path_qs] if self.url else []
        unused = {
            name for name, default in _ADDED_AFTER_0_1.items() if getattr(self, name, default) == default
        }
        return fingerprint([address, self.model_dump(mode="json", exclude=_NOT_OF_THE_CALL | unused)])

    def check_row(self, row: Row) -> None:
        """Raise ValueError if this target cannot be asked the row."""
        for setting, template in self.templates.items():
            template.check_row(row)
            if setting == "url":
                try:
                    template.fill(row, "session")
                except CallFailed as failure:
                    raise ValueError(f"{failure}. Send that value in the request's body instead.") from None
            for name, value in template.fill(row).items() if setting == "headers" else ():
                if not fits_header(value):
                    raise ValueError(
                        f"the row would put a line break or control character in the header {name}. "
                        "Send that value in the request's body instead."
                    )


class _WithParams(TargetSettings):
    """A target whose request has a fixed shape, to which `params` adds fields."""

    url: TargetAddress
    params: dict[str, Any] = Field(default_factory=dict, description="Further fields of the request.")

    @classmethod
    def _own_params(cls, kind: str) -> tuple[str, ...]:
        return ()

    @field_validator("params")
    @classmethod
    def _can_be_added(cls, params: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        check_params(params, cls._own_params(info.data.get("type", "")))
        Template(params, prose=True)
        refuse_shared_session(params, no_login=True)
        return params

    def _own_templates(self) -> dict[str, Template]:
        return {"params": Template(self.params, prose=True)}


class PromptMessage(Settings):
    role: Literal["system", "user", "assistant"]
    content: str


class ChatSettings(_WithParams):
    type: Literal["openai-chat", "openai-responses", "anthropic"] = "openai-chat"
    url: TargetAddress = Field(description="The API's base, or the full address to call.")
    model: Name
    system: str | None = Field(None, description="A system prompt, sent before the row's messages.")
    prompt: str | list[PromptMessage] | None = Field(
        None, description="A text or a list of messages, with placeholders, to send in place of the question."
    )

    @classmethod
    def _own_params(cls, kind: str) -> tuple[str, ...]:
        return CHAT_APIS[kind].own_params if kind in CHAT_APIS else ()

    @field_validator("system", "prompt")
    @classmethod
    def _is_a_template(cls, value: str | list[PromptMessage] | None, info: ValidationInfo) -> object:
        is_prompt = info.field_name == "prompt"
        template = Template(_as_messages(value), prose=not is_prompt)
        if template.takes_conversation:
            raise ValueError("a row's earlier messages are sent without a placeholder. Use {{input}}.")
        if is_prompt and value is not None and not template.names - {"session"}:
            raise ValueError("every row would send the same prompt. Put {{input}} where the question goes.")
        return value

    @property
    def call_url(self) -> URL:
        return CHAT_APIS[self.type].address(self.url)

    @property
    def finds_passages(self) -> bool:
        tools = [str(tool.get("type")) for tool in as_objects(self.params.get("tools"))]
        search = {"openai-responses": "file_search", "anthropic": "web_search"}.get(self.type)
        return bool(search and any(tool.startswith(search) for tool in tools))

    def check_row(self, row: Row) -> None:
        super().check_row(row)
        if prompt := self.templates.get("prompt"):
            _check_turns_are_sent(row, prompt.names)

    def _own_templates(self) -> dict[str, Template]:
        found = super()._own_templates()
        if self.system:
            found["system"] = Template(self.system, prose=True)
        if self.prompt:
            found["prompt"] = Template(_as_messages(self.prompt))
        return found


class BedrockSettings(ChatSettings):
    """Its address is never written or replaced, so AWS credentials cannot be sent to a caller's host."""

    type: Literal["bedrock"] = "bedrock"  # type: ignore[assignment]
    url: SkipJsonSchema[str] = ""
    region: str | None = Field(None, pattern=r"^[a-z0-9-]+$", description="Default: the AWS environment's.")
    endpoint: Address | None = Field(None, description="An endpoint of your own, such as one in a VPC.")

    @model_validator(mode="before")
    @classmethod
    def _has_its_own_address(cls, data: dict[str, Any]) -> dict[str, Any]:
        for key in data.keys() & {"url", "api_key_env", "api_key_file", "auth", "headers"}:
            raise ValueError(f"a bedrock target takes no `{key}`. It uses `region` and the AWS credentials.")
        usual = ".".join(
            filter(None, ("https://bedrock-runtime", str(data.get("region") or ""), "amazonaws.com"))
        )
        return data | {"url": data.get("endpoint") or usual}

    @classmethod
    def _own_params(cls, kind: str) -> tuple[str, ...]:
        return ("modelId", "messages", "system", "tools", "toolConfig")

    @property
    def call_url(self) -> URL:
        return URL(self.url)


def _check_turns_are_sent(row: Row, placeholders: set[str]) -> None:
    if (row.turns or row.user) and placeholders.isdisjoint(("input", "messages", "ui_messages")):
        raise ValueError("the row is a conversation, but the target has no {{input}} to send its turns in.")


def _as_messages(prompt: str | list[PromptMessage] | None) -> list[list[str]]:
    """Return each message as a role and a text."""
    if isinstance(prompt, str):
        return [["user", prompt]]
    return [[message.role, message.content] for message in prompt or ()]


class HttpJsonSettings(TargetSettings):
    type: Literal["http-json", "seagit-rag", "vercel-ai"] = "http-json"
    url: TargetAddress
    method: Literal["GET", "POST", "PUT", "PATCH"] = Field("POST", description="GET sends no body.")
    request: str | dict[str, Any] | list[Any] = Field(
        '{"input": "{{input}}"}', description="The body, as JSON text or a mapping, with placeholders."
    )
    answer_path: JsonPath = "$.answer"
    contexts_path: JsonPath | None = Field(None, description="Picks the retrieved passages.")
    tool_calls_path: JsonPath | None = Field(None, description="Picks the tool calls.")
    usage_path: JsonPath | None = Field("$.usage", description="Picks the object with the token counts.")
    session_path: JsonPath | None = Field(None, description="Picks the session id that the app issues.")
    stream_end: str = Field(DONE, description='The data or name of a stream\'s last event; "" for none.')

    @field_validator("method", mode="before")
    @classmethod
    def _in_capitals(cls, method: object) -> object:
        return method.upper() if isinstance(method, str) else method

    @field_validator("request")
    @classmethod
    def _asks_the_row(cls, request: object, info: ValidationInfo) -> object:
        names = request_template(request).names
        refuse_shared_session(request_data(request), no_login=True)
        if info.data.get("method") == "GET" and request != cls.model_fields["request"].default:
            raise ValueError("a GET has no body. Put the placeholders in `url`, as in /ask?q={{input}}.")
        if not names - {"session"} and not _asks_in(info.data.get("url", "")):
            raise ValueError(
                'every row would send the same request. Put "{{input}}" where the question goes.'
            )
        return request

    @model_validator(mode="after")
    def _placeholders_fit(self) -> Self:
        if self.method == "GET" and not _asks_in(self.url):
            raise ValueError(
                "every row would send the same GET. Put {{input}} in `url`, as in /ask?q={{input}}."
            )
        if self.session_path and "session" not in self.placeholders:
            raise ValueError(
                "the id at `session_path` is never sent back. Put {{session}} where the app takes it."
            )
        if self.session_path and "{{session}}" in URL(self.url).path:
            raise ValueError(
                "with `session_path`, the first request has no {{session}} to put in the address's path. "
                "Remove `session_path` if the app accepts an id that it did not issue."
            )
        return self

    def _own_templates(self) -> dict[str, Template]:
        return {} if self.method == "GET" else {"request": request_template(self.request)}

    @property
    def finds_passages(self) -> bool:
        return self.contexts_path is not None

    @property
    def sends_history(self) -> bool:
        return any(template.takes_conversation for template in self.templates.values())

    def check_row(self, row: Row) -> None:
        super().check_row(row)
        _check_turns_are_sent(row, self.placeholders)
        if len(row.messages) > 1 and not self.sends_history:
            raise ValueError(
                "the row is a conversation, but the target's request has no place for its earlier turns. "
                'Add "{{messages}}" or "{{history}}" to `request`, or give the user\'s messages as `turns`.'
            )


def _asks_in(url: str) -> bool:
    return re.search(r"\{\{(?!session\})", url) is not None


class SeagitRagSettings(HttpJsonSettings):
    type: Literal["seagit-rag"] = "seagit-rag"
    request: str | dict[str, Any] | list[Any] = '{"question": "{{input}}"}'
    contexts_path: JsonPath | None = "$.sources[*].text"


class VercelAISettings(HttpJsonSettings):
    type: Literal["vercel-ai"] = "vercel-ai"
    request: str | dict[str, Any] | list[Any] = (
        '{"id": "{{session}}", "messages": "{{ui_messages}}", "trigger": "submit-message"}'
    )
    answer_path: JsonPath = "$[?@.type == 'text-delta'].delta"
    tool_calls_path: JsonPath | None = "$[?@.type == 'tool-input-available']"
    usage_path: JsonPath | None = "$.messageMetadata"


class _AgentSettings(_WithParams):
    stream: bool = Field(False, description="Stream the reply, which gives the metric first_token_ms.")

    @field_validator("params")
    @classmethod
    def _leaves_streaming_alone(cls, params: dict[str, Any]) -> dict[str, Any]:
        if "stream" in params:
            raise ValueError("this type takes `stream` beside `params`, not in it. Move it there.")
        return params


class LangGraphSettings(_AgentSettings):
    type: Literal["langgraph"] = "langgraph"
    assistant: Name = Field("agent", description="The graph's name in langgraph.json, or an assistant's id.")
    contexts_path: JsonPath | None = Field(None, description="Picks the passages out of the graph's state.")

    @classmethod
    def _own_params(cls, kind: str) -> tuple[str, ...]:
        return ("assistant_id", "if_not_exists", "stream_mode", "command")

    @field_validator("params")
    @classmethod
    def _adds_to_the_input(cls, params: dict[str, Any]) -> dict[str, Any]:
        if not isinstance(added := params.get("input", {}), dict) or "messages" in added:
            raise ValueError("`input` can only add fields beside `messages`, which the row gives.")
        return params

    @property
    def finds_passages(self) -> bool:
        return True


class _KeepsItsHistory(_AgentSettings):
    """An agent that keeps its own history and cannot be handed one."""

    def check_row(self, row: Row) -> None:
        super().check_row(row)
        if len(row.messages) > 1:
            raise ValueError(
                f"the row is a conversation, but an {self.type} agent cannot be handed earlier messages. "
                "Give the user's messages as `turns`."
            )


class A2ASettings(_KeepsItsHistory):
    type: Literal["a2a"] = "a2a"
    version: Literal["1.0", "0.3"] = Field("1.0", description="The version of the protocol.")

    @classmethod
    def _own_params(cls, kind: str) -> tuple[str, ...]:
        return ("message",)

    @field_validator("version", mode="before")
    @classmethod
    def _as_text(cls, version: object) -> object:
        return str(version)


class ArkSettings(_KeepsItsHistory):
    type: Literal["ark"] = "ark"
    agent: Name = Field(pattern=r"^((agent|team|model|tool)/)?[^/]+$", description="A name, or team/NAME.")

    @classmethod
    def _own_params(cls, kind: str) -> tuple[str, ...]:
        return ("name", "input", "target", "sessionId", "conversationId")

    @property
    def call_url(self) -> URL:
        is_whole = URL(self.url).path.rstrip("/").endswith("/v1/queries")
        return api_url(self.url, "/v1", "/v1/queries" if is_whole else "")


class PythonSettings(TargetSettings):
    """It runs code, so an app's file cannot name it, and a request cannot give it an address."""

    type: Literal["python"] = "python"
    function: FunctionName = Field(description='"module:name", beside the suite file or installed.')
    folder: SkipJsonSchema[InstanceOf[Path] | None] = None
    """The suite file's folder, which the loader adds."""

    @model_validator(mode="after")
    def _calls_no_address(self) -> Self:
        for key in sorted(self.model_fields_set - {"type", "function", "folder", *OF_ANY_CALL}):
            raise ValueError(f"a python target calls a function, so it takes no `{key}`. Remove it.")
        return self

    @property
    def finds_passages(self) -> bool:
        return True

    def call_fingerprint(self) -> str:
        return fingerprint([identity_of(self.function), self.model_dump(include={"timeout", "price"})])


class RecordedSettings(TargetSettings):
    type: Literal["recorded"] = "recorded"

    @field_validator("url")
    @classmethod
    def _calls_nothing(cls, url: str) -> str:
        if url:
            raise ValueError("a recorded target makes no call. Remove the address, or use another type.")
        return url

    def check_row(self, row: Row) -> None:
        if row.turns or row.user:
            raise ValueError("the target is `recorded`, but the row's conversation needs a live app.")
        if row.output is None and not row.tool_calls:
            raise ValueError("the target is `recorded`, but the row has no `output`. Add the answer to it.")


TARGET_TYPES: dict[str, type[TargetSettings]] = {
    **dict.fromkeys(CHAT_APIS, ChatSettings),
    "bedrock": BedrockSettings,
    "http-json": HttpJsonSettings,
    "seagit-rag": SeagitRagSettings,
    "vercel-ai": VercelAISettings,
    "langgraph": LangGraphSettings,
    "a2a": A2ASettings,
    "ark": ArkSettings,
    "python": PythonSettings,
    "recorded": RecordedSettings,
}


def parse_target(data: Mapping[str, object]) -> TargetSettings:
    """Validate a `target` block by its `type`. Raises pydantic.ValidationError or ValueError."""
    kind = data.get("type")
    if not isinstance(kind, str) or kind not in TARGET_TYPES:
        problem = "the target has no `type`" if kind is None else f"{kind!r} is not a type of target"
        raise ValueError(f"{problem}. {suggest(str(kind or ''), TARGET_TYPES)}")
    return TARGET_TYPES[kind].model_validate(data)
