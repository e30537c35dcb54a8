"""Converts the texts in a provider's settings, and puts an environment variable in the place of each key.

A key is known by the name that it stands under, or by the way that it is written.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from evals_server.config.promptfoo.reading import VARIABLE, Node, Source, as_text, plain

Convert = Callable[[str], str]
"""Turns one of promptfoo's templates into ours."""

_ENVIRONMENT = re.compile(r"""\{\{\s*env\.(\w+)\s*(?:\|\s*default\(\s*["']([^"'{}]*)["']\s*\)\s*)?\}\}""")
_SECRET_NAME = re.compile(
    r"key(?!word)|token(?!s)|secret|passw|auth(?!ors?\b)|cookie|credential|signature|^(sig|code)$|(^|[-_])pat$",
    re.IGNORECASE,
)
_KEY_VARIABLE = re.compile(r"(api|access|secret|private)_?key|^key$|token$|secret|password", re.IGNORECASE)
_KEY_TEXT = re.compile(
    r"(?<=\bBearer )(?=\S*[\d_-])[\w.~+/=-]{6,}"
    r"|\b(?:(?:sk|xai|pplx|xox[abp])-|(?:gsk|gh[opsu]|github_pat|hf|lsv2)_|AKIA|AIza|eyJ)[\w.-]{16,}"
)
_IN_ADDRESS = re.compile(r"(?<=[?&])([\w-]+)=([^&#]+)|(?<=//)(?:[^/:@]*:)?([^/@]+)@")
_SCHEME = re.compile(r"(?i)(bearer|basic|token) ")


def key_variables(source: Source) -> set[str]:
    """Return the names of the tests' variables that hand a provider its key."""

    def inside(node: Node, secret: bool) -> Iterator[str]:
        if isinstance(node.value, dict):
            for name, item in node.items().items():
                yield from inside(item, name.lower() == "authorization" or bool(_KEY_VARIABLE.search(name)))
        elif isinstance(node.value, list):
            for item in node.each():
                yield from inside(item, secret)
        else:
            names = VARIABLE.findall(as_text(node.value))
            yield from (name for name in names if secret or _KEY_VARIABLE.search(name))

    found: set[str] = set()
    for entry in (*source.root.get("providers").each(), *source.root.get("targets").each()):
        # A file that cannot be read is listed when its provider is.
        with suppress(ValueError):
            for node in source.follow(entry).each():
                found.update(inside(node, False), inside(source.follow(node.get("config")), False))
    return found - {"prompt"}


class Keys:
    def __init__(self, source: Source, variables: Mapping[str, Node]) -> None:
        """`variables` are those of the tests that hold a key."""
        self._source, self._variables = source, variables
        self._names: dict[str, str] = {}
        """The environment variable that stands for each key."""
        self.environment = source.root.get("env").items()
        for name, node in self.environment.items():
            if _SECRET_NAME.search(name):
                self._ask_for(node, name)

    def variable_for(self, node: Node, name: str) -> str:
        """Return the variable for a setting that holds nothing but a key. A new one is called `name`."""
        written = as_text(node.value).strip()
        named = _ENVIRONMENT.fullmatch(VARIABLE.sub(self._as_environment, written))
        return named[1] if named else self._variable_for(node, written, name)

    def address(self, node: Node, url: str, convert: Convert) -> str:
        def hide(found: re.Match[str]) -> str:
            name, value = found[1] or "password", found[2] or found[3]
            if "{{" in value or not _SECRET_NAME.search(name):
                return found[0]
            return found[0].replace(value, self._placeholder(node, unquote(value), name))

        return self.text(node, _IN_ADDRESS.sub(hide, url), convert, apart=True)

    def data(self, node: Node, convert: Convert, *, texts: bool = False, by_name: bool = True) -> Any:
        """Convert each text in a block. With `texts`, numbers become text too.

        The names in a schema are not settings. Without `by_name`, only headers are taken for keys.
        """

        def walk(node: Node, secret: str, by_name: bool) -> Any:
            if isinstance(node.value, dict):
                return {
                    name: walk(
                        node.get(name),
                        name if _is_secret(name, node.get(name).value, by_name) else secret,
                        by_name or name == "headers",
                    )
                    for name in node.value
                }
            if isinstance(node.value, list):
                return [walk(self._source.follow(item), secret, by_name) for item in node.each()]
            text = as_text(node.value)
            # A short number under a name such as `max_token` is a setting.
            if not (texts or isinstance(node.value, str) or (secret and len(text) > 5)):
                return plain(node.value)
            if secret or (by_name and text.startswith("Bearer ") and "{{" not in text):
                text = self._hidden(node, text, secret or "authorization")
            return self.text(node, text, convert, secret=bool(secret))

        return walk(node, "", by_name)

    def _hidden(self, node: Node, text: str, name: str) -> str:
        """Replace a key by a placeholder. Beside other placeholders, as in a cookie, each value is one."""
        name = "TARGET_API_KEY" if name.lower() == "authorization" else name
        if "{{" in text:
            pair = r"(?<==)[^\s;&{}]+(?=$|[\s;&])"
            return re.sub(pair, lambda found: self._placeholder(node, found[0], name), text)
        scheme = found[0] if (found := _SCHEME.match(text)) else ""
        return text and scheme + self._placeholder(node, text.removeprefix(scheme), name)

    def text(
        self, node: Node, text: str, convert: Convert, *, apart: bool = False, secret: bool = False
    ) -> str:
        """Write promptfoo's {{env.NAME}} as ${NAME}. With `apart`, convert each placeholder by itself."""
        text = _KEY_TEXT.sub(lambda found: self._placeholder(node, found[0], "TARGET_API_KEY"), text)
        parts = _ENVIRONMENT.split(VARIABLE.sub(self._as_environment, text))
        result = []
        for at in range(0, len(parts), 3):
            pieces = re.split(r"(\{\{.*?\}\})", parts[at]) if apart else [parts[at]]
            result.append("".join(map(convert, pieces)).replace("${", "$${"))
            if at + 1 < len(parts):
                name, default = parts[at + 1 : at + 3]
                default = as_text(self.environment[name].value) if name in self.environment else default
                hidden = secret or _SECRET_NAME.search(name) or _KEY_TEXT.search(default or "")
                if default and (hidden or re.search("[@?{}]", default)):
                    self._ask_for(self.environment.get(name, node), name)
                    default = ""
                result.append(f"${{{name}:-{default}}}" if default else f"${{{name}}}")
        return "".join(result)

    def _as_environment(self, placeholder: re.Match[str]) -> str:
        if (node := self._variables.get(placeholder[1])) is None:
            return placeholder[0]
        key = as_text(node.value)
        return key if _ENVIRONMENT.fullmatch(key) else self._placeholder(node, key, placeholder[1])

    def _placeholder(self, node: Node, key: str, name: str) -> str:
        return f"{{{{env.{self._variable_for(node, key, name)}}}}}"

    def _variable_for(self, node: Node, key: str, name: str) -> str:
        if key not in self._names:
            stem = re.sub(r"\W+", "_", name, flags=re.ASCII).upper().strip("_0123456789") or "TARGET_KEY"
            variable = stem
            while variable in self._names.values():
                variable = f"{stem}_{len(self._names) + 1}" if variable == stem else f"{variable}_"
            self._names[key] = variable
        self._ask_for(node, self._names[key])
        return self._names[key]

    def _ask_for(self, node: Node, variable: str) -> None:
        self._source.note(node, f"the key was not copied. Set the environment variable {variable:.60} to it")


def _is_secret(name: str, value: object, by_name: bool) -> bool:
    return bool(_SECRET_NAME.search(name)) if by_name else name == "authorization" and isinstance(value, str)
