"""The settings of each type of target, as a suite file gives them."""

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, field_validator
from yarl import URL

from evals_server.core.errors import suggest
from evals_server.core.rows import Row
from evals_server.core.text import fingerprint
from evals_server.http.access import Access, Address, fits_header
from evals_server.http.addresses import origin
from evals_server.http.event_stream import DONE
from evals_server.models.openai_chat import COMPLETIONS, api_url, check_params
from evals_server.targets.json_paths import compile_path
from evals_server.targets.templates import Template, request_template

_NOT_OF_THE_CALL = {"url", "concurrency", "ready_timeout", "ready_path", "version_path"}


def _json_path(path: str) -> str:
    compile_path(path)
    return path


def _page_path(path: str) -> str:
    if not path.startswith("/") or path.startswith("//") or not path.isprintable():
        raise ValueError("write a path on the target's own address, such as /healthz.")
    return path


JsonPath = Annotated[str, AfterValidator(_json_path)]
PagePath = Annotated[str, AfterValidator(_page_path)]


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
        return headers

    @property
    def call_url(self) -> URL:
        return URL(self.url)

    def header_template(self) -> Template:
        """Return the template of those headers that hold a placeholder."""
        return _header_template(tuple(self.headers.items()))

    def call_fingerprint(self) -> str:
        """Hash every setting that affects the request or how its reply is read."""
        url = self.call_url
        address = [origin(self.url), url.raw_user, url.raw_password, url.raw_path_qs] if self.url else []
        return fingerprint([address, self.model_dump(mode="json", exclude=_NOT_OF_THE_CALL)])

    def check_row(self, row: Row) -> None:
        """Raise ValueError if this target cannot be asked the row."""
        if not self.headers:
            return
        template = self.header_template()
        template.check_row(row)
        for name, value in template.fill(row).items():
            if not fits_header(value):
                raise ValueError(
                    f"the row would put a line break or control character in the header {name}. "
                    "Send that value in the request's body instead."
                )


@lru_cache(maxsize=64)
def _header_template(headers: tuple[tuple[str, str], ...]) -> Template:
    return Template({name: value for name, value in headers if "{{" in value})


class OpenAIChatSettings(TargetSettings):
    type: Literal["openai-chat"] = "openai-chat"
    url: Address = Field(description="The API's base, or the full completions address.")
    model: str = Field(min_length=1)
    system: str | None = Field(None, description="A system prompt, sent before the row's messages.")
    params: Annotated[dict[str, Any], AfterValidator(check_params)] = Field(
        default_factory=dict, description="Further fields of the request, such as temperature or tools."
    )

    @property
    def call_url(self) -> URL:
        return api_url(self.url, COMPLETIONS)


class HttpJsonSettings(TargetSettings):
    type: Literal["http-json", "seagit-rag"] = "http-json"
    url: Address
    request: str | dict[str, Any] | list[Any] = Field(
        '{"input": "{{input}}"}', description="The body, as JSON text or a mapping, with placeholders."
    )
    answer_path: JsonPath = "$.answer"
    contexts_path: JsonPath | None = Field(None, description="Picks the retrieved passages.")
    tool_calls_path: JsonPath | None = Field(None, description="Picks the tool calls.")
    usage_path: JsonPath | None = Field("$.usage", description="Picks the object with the token counts.")
    stream_end: str = Field(DONE, description='The data or name of a stream\'s last event; "" for none.')

    @field_validator("request")
    @classmethod
    def _asks_the_row(cls, request: object) -> object:
        if not request_template(request).names:
            raise ValueError(
                'every row would send the same request. Put "{{input}}" where the question goes.'
            )
        return request

    def body_template(self) -> Template:
        # Each row is checked against it. A cached property would outlive a `model_copy` of the request.
        return _text_template(self.request if isinstance(self.request, str) else json.dumps(self.request))

    def check_row(self, row: Row) -> None:
        super().check_row(row)
        template = self.body_template()
        template.check_row(row)
        if len(row.messages) > 1 and not template.takes_conversation:
            raise ValueError(
                "the row is a conversation, but the target's request has no place for its earlier turns. "
                'Add "{{messages}}" or "{{history}}" to `request`.'
            )


_text_template = lru_cache(maxsize=64)(request_template)


class SeagitRagSettings(HttpJsonSettings):
    type: Literal["seagit-rag"] = "seagit-rag"
    request: str | dict[str, Any] | list[Any] = '{"question": "{{input}}"}'
    contexts_path: JsonPath | None = "$.sources[*].text"


class RecordedSettings(TargetSettings):
    type: Literal["recorded"] = "recorded"

    @field_validator("url")
    @classmethod
    def _calls_nothing(cls, url: str) -> str:
        if url:
            raise ValueError("a recorded target makes no call. Remove the address, or use another type.")
        return url

    def check_row(self, row: Row) -> None:
        if row.output is None and not row.tool_calls:
            raise ValueError("the target is `recorded`, but the row has no `output`. Add the answer to it.")


TARGET_TYPES: dict[str, type[TargetSettings]] = {
    "seagit-rag": SeagitRagSettings,
    "openai-chat": OpenAIChatSettings,
    "http-json": HttpJsonSettings,
    "recorded": RecordedSettings,
}


def parse_target(data: Mapping[str, object]) -> TargetSettings:
    """Validate a `target` block by its `type`. Raises pydantic.ValidationError or ValueError."""
    kind = data.get("type")
    if not isinstance(kind, str) or kind not in TARGET_TYPES:
        problem = "the target has no `type`" if kind is None else f"{kind!r} is not a type of target"
        raise ValueError(f"{problem}. {suggest(str(kind or ''), TARGET_TYPES)}")
    return TARGET_TYPES[kind].model_validate(data)
