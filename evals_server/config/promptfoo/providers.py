"""Turns promptfoo's providers into the settings of targets and of the judge. No key is copied."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from evals_server.config.promptfoo.keys import Convert, Keys
from evals_server.config.promptfoo.reading import FILE, CannotImport, Node, Source, as_text

_SERVICES = {
    "openai": ("https://api.openai.com/v1", "OPENAI_API_KEY"),
    "anthropic": ("https://api.anthropic.com", "ANTHROPIC_API_KEY"),
    "azure": ("", "AZURE_API_KEY"),
    "cerebras": ("https://api.cerebras.ai/v1", "CEREBRAS_API_KEY"),
    "cloudflare-ai": (
        "https://api.cloudflare.com/client/v4/accounts/${CLOUDFLARE_ACCOUNT_ID}/ai/v1",
        "CLOUDFLARE_API_KEY",
    ),
    "deepseek": ("https://api.deepseek.com/v1", "DEEPSEEK_API_KEY"),
    "fireworks": ("https://api.fireworks.ai/inference/v1", "FIREWORKS_API_KEY"),
    "google": ("https://generativelanguage.googleapis.com/v1beta/openai", "GOOGLE_API_KEY"),
    "groq": ("https://api.groq.com/openai/v1", "GROQ_API_KEY"),
    "litellm": ("http://localhost:4000", "LITELLM_API_KEY"),
    "mistral": ("https://api.mistral.ai/v1", "MISTRAL_API_KEY"),
    "ollama": ("${OLLAMA_BASE_URL:-http://localhost:11434}/v1", ""),
    "openrouter": ("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
    "perplexity": ("https://api.perplexity.ai", "PERPLEXITY_API_KEY"),
    "togetherai": ("https://api.together.xyz/v1", "TOGETHER_API_KEY"),
    "xai": ("https://api.x.ai/v1", "XAI_API_KEY"),
}
"""For each prefix of a provider's id, the address of its chat API and the variable that holds its key."""

_NOT_CHAT = ("completion", "embedding", "embeddings", "assistant", "image", "realtime", "moderation", "kb")
_PARAMS = (
    *("temperature", "top_p", "top_k", "max_tokens", "max_completion_tokens", "max_output_tokens", "seed"),
    *("stop", "stop_sequences", "presence_penalty", "frequency_penalty", "response_format", "tools"),
    *("tool_choice", "functions", "function_call", "reasoning", "reasoning_effort", "verbosity", "thinking"),
    *("service_tier", "instructions", "metadata", "user", "store", "parallel_tool_calls"),
    *("include_reasoning", "reasoning_format", "logit_bias", "safe_prompt", "random_seed"),
)
_RENAMED = {
    "maxOutputTokens": "max_tokens",
    "num_predict": "max_tokens",
    "topP": "top_p",
    "maxTokens": "max_tokens",
}
_NO_EFFECT = (
    *("apiKeyRequired", "omitDefaults", "showThinking", "maxRetries", "stream", "anthropic_version"),
    "isReasoningModel",
)
_REASONING = re.compile(r"(^|/)(o[134]|gpt-[5-9])")
_RESPONSE_PATH = re.compile(
    r"""(?:\(?json(?:, *\w+)*\)? *=> *)?"""
    r"""json((?:\??\.\w+|(?:\?\.)?\[(?:\d+|'[^'\\]*'|"[^"\\]*")\])*);?"""
)


@dataclass(frozen=True, slots=True)
class Provider:
    node: Node
    id: str
    label: str
    config: dict[str, Node]
    prompts: list[str] | None = None
    """The labels of the prompts that it is limited to."""

    @property
    def is_http(self) -> bool:
        return self.id in ("http", "https") or self.id.startswith(("http://", "https://"))


class Providers:
    def __init__(self, source: Source, keys: Mapping[str, Node]) -> None:
        """`keys` are the tests' variables that hold a key."""
        self._source, self._keys = source, Keys(source, keys)

    def read(self, entry: Node) -> list[Provider]:
        """Read an entry of `providers`: an id, a mapping, or a file of either."""
        found = []
        for node in self._source.follow(entry).each():
            given = {"id": node} if isinstance(node.value, str) else node.items()
            if "id" not in given and len(given) == 1:
                ((name, inner),) = given.items()
                given = inner.items() | {"id": Node(name, node.file, node.line)}
                given.setdefault("label", inner.get("id"))
            name = as_text(given.pop("id", node.get("id")).value)
            label = as_text(given.pop("label", node.get("label")).value)
            config = self._source.follow(given.pop("config", node.get("config"))).items()
            prompts = (
                [as_text(one.value) for one in given.pop("prompts").each()] if "prompts" in given else None
            )
            if "transform" in given:
                raise CannotImport("its `transform` is code, which is not run")
            for key, item in given.items():
                self._source.lose(item, f"the provider's `{key:.60}` has no equivalent")
            short = (
                "app"
                if name.startswith("http")
                else re.sub(r"^[\w-]+:(chat:|messages:|converse:)?", "", name)
            )
            found.append(Provider(node, name, label or short, config, prompts))
        return found

    def target(self, provider: Provider, convert: Convert) -> dict[str, Any]:
        """Return the provider's settings as a suite file holds them, without a chat target's prompt."""
        config = dict(provider.config)
        chat = self._bedrock if provider.id.startswith("bedrock:") else self._chat
        target = (self._http if provider.is_http else chat)(provider, config, convert)
        if "headers" in config:
            target["headers"] = self._keys.data(config.pop("headers"), convert, texts=True)
        if costs := [config.pop(key) for key in ("inputCost", "cost", "outputCost") if key in config]:
            each = [round(float(as_text(cost.value)) * 1e6, 9) for cost in costs]
            target["price"] = {"input": each[0], "output": each[-1]}
        for key, node in config.items():
            if key not in _NO_EFFECT:
                self._source.lose(node, f"the provider's `{key:.60}` has no equivalent")
        return target

    def _chat(self, provider: Provider, config: dict[str, Node], convert: Convert) -> dict[str, Any]:
        service, _, model = provider.id.partition(":")
        service = "azure" if service == "azureopenai" else service
        api, _, rest = model.partition(":")
        if service not in _SERVICES or (api in _NOT_CHAT and service != "ollama"):
            code = provider.id.startswith((FILE, "exec:", "python:"))
            raise CannotImport(
                "it is code, which is not run. Use a `python` target" if code else "it has no equivalent"
            )
        model = rest if api in ("chat", "messages", "responses", "completion") else model
        model = as_text(config.pop("model").value) if "model" in config and not model else model
        kind = (
            "anthropic"
            if service == "anthropic"
            else "openai-responses"
            if api == "responses"
            else "openai-chat"
        )
        usual, variable = _SERVICES[service]
        base = f"{service.upper()}_BASE_URL"
        url = f"${{{base}:-{usual}}}" if service in ("openai", "anthropic") else usual
        if written := config.pop("apiBaseUrl", None) or self._keys.environment.get(base):
            url = self._keys.address(written, as_text(written.value), convert) + (
                "/v1" if service == "ollama" else ""
            )
        elif host := config.pop("apiHost", None):
            url = self._keys.address(
                host, f"https://{host.value}" + ("" if service == "azure" else "/v1"), convert
            )
        if service == "azure":
            version = as_text(config.pop("apiVersion").value) if "apiVersion" in config else "2024-10-21"
            url = f"{url or 'https://${AZURE_API_HOST}'}/openai/deployments/{model}?api-version={version}"
        target: dict[str, Any] = {
            "type": kind,
            "url": url,
            "model": self._keys.text(provider.node, model, convert),
        }
        if node := config.pop("apiKeyEnvar", None):
            variable = as_text(node.value)
        if node := config.pop("apiKey", None):
            # A key for another address must not be confused with the service's own.
            own = variable if variable and usual and usual in url else "TARGET_API_KEY"
            variable = self._keys.variable_for(node, own)
        elif "apiKeyRequired" in config and config["apiKeyRequired"].value is False:
            variable = ""
        if variable:
            target["api_key_env"] = variable
        params = self._params(config, convert)
        if (
            config.keys().isdisjoint(("omitDefaults", "isReasoningModel"))
            and service == "openai"
            and not _REASONING.search(model)
        ):
            params = {"temperature": 0, **({"max_tokens": 1024} if kind == "openai-chat" else {})} | params
        elif service == "anthropic":
            params = {"max_tokens": 1024} | params
        return target | ({"params": params} if params else {})

    def _bedrock(self, provider: Provider, config: dict[str, Node], convert: Convert) -> dict[str, Any]:
        model = provider.id.removeprefix("bedrock:").removeprefix("converse:").removeprefix("completion:")
        if model.partition(":")[0] in (*_NOT_CHAT, "agent", "agents"):
            raise CannotImport("it has no equivalent")
        target: dict[str, Any] = {"type": "bedrock", "model": self._keys.text(provider.node, model, convert)}
        for key in ("region", "endpoint"):
            if node := config.pop(key, None):
                target[key] = self._keys.address(node, as_text(node.value), convert)
        secrets = {"accessKeyId": "AWS_ACCESS_KEY_ID", "secretAccessKey": "AWS_SECRET_ACCESS_KEY"}
        secrets |= {
            "sessionToken": "AWS_SESSION_TOKEN",
            "apiKey": "AWS_BEARER_TOKEN_BEDROCK",
            "profile": "AWS_PROFILE",
        }
        for key in secrets.keys() & config.keys():
            self._source.note(config.pop(key), f"`{key}` was not copied. Set {secrets[key]} to it")
        for key in config.keys() & {"inferenceConfig", "interfaceConfig", "textGenerationConfig"}:
            config |= config.pop(key).items()
        for key in config.keys() & {"max_new_tokens", "max_gen_len", "maxTokenCount"}:
            config["max_tokens"] = config.pop(key)
        return target | ({"params": params} if (params := self._params(config, convert)) else {})

    def _params(self, config: dict[str, Node], convert: Convert) -> dict[str, Any]:
        names = [key for key in config if key in _PARAMS or key in _RENAMED]
        params = {
            _RENAMED.get(key, key): self._keys.data(
                self._source.follow(config.pop(key)), convert, by_name=False
            )
            for key in names
        }
        for key in config.keys() & {"passthrough", "extra_body"}:
            params |= self._keys.data(config.pop(key), convert)
        return params

    def _http(self, provider: Provider, config: dict[str, Node], convert: Convert) -> dict[str, Any]:
        if "request" in config or "transformRequest" in config:
            raise CannotImport(
                "a raw `request` or a `transformRequest` has no equivalent. Use `url` and `body`"
            )
        where = config.pop("url", Node(provider.id, provider.node.file, provider.node.line))
        url = as_text(where.value)
        for name, node in config.pop("queryParams").items().items() if "queryParams" in config else ():
            parts = re.split(r"(\{\{.*?\}\})", as_text(node.value))
            parts[::2] = [quote(part, safe="") for part in parts[::2]]
            url += f"{'&' if '?' in url else '?'}{quote(name)}={''.join(parts)}"
        target: dict[str, Any] = {"type": "http-json", "url": self._keys.address(where, url, convert)}
        method = (
            as_text(config.pop("method").value).upper()
            if "method" in config
            else "POST"
            if "body" in config
            else "GET"
        )
        if method != "POST":
            target["method"] = method
        if "body" in config:
            body = self._source.follow(config.pop("body"))
            if isinstance(body.value, str):
                # `| dump` adds the quotes that our placeholders stand inside.
                quoted = re.sub(r"\{\{\s*(\w+)\s*\|\s*dump\s*\}\}", r'"{{\1}}"', body.value)
                try:
                    body = Node(json.loads(quoted), body.file, body.line)
                except ValueError:
                    raise CannotImport("its `body` is not JSON") from None
            target["request"] = self._keys.data(body, convert)
        parser = config.pop("transformResponse", None) or config.pop("responseParser", None)
        written = as_text(parser.value).strip() if parser else "json"
        if not (path := _RESPONSE_PATH.fullmatch("json" if written == "text" else written)):
            raise CannotImport(
                "its `transformResponse` is code, which is not run. Only a path like json.text is read"
            )
        return target | {"answer_path": "$" + path[1].replace("?.[", "[").replace("?.", ".")}
