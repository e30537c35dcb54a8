"""Turns a promptfoo config into a suite file and its rows, and lists what could not be carried over."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from unicodedata import normalize

import yaml

from evals_server.config.blocks import read_target
from evals_server.config.document import Document, resolve
from evals_server.config.promptfoo.cases import Cases, chat_messages, filled
from evals_server.config.promptfoo.providers import Provider, Providers
from evals_server.config.promptfoo.reading import (
    FILE,
    CannotImport,
    Node,
    Source,
    as_text,
    is_template,
    plain,
)
from evals_server.core import limits
from evals_server.core.errors import InvalidInput
from evals_server.core.text import one_line
from evals_server.datasets.files import build_rows
from evals_server.datasets.yaml_tree import json_data, parse_yaml

SUITE_FILE = "suites.yaml"
ROWS_FILE = "questions.jsonl"

_READ = ("prompts", "providers", "targets", "tests", "defaultTest", "scenarios", "env", "evaluateOptions")
_ONLY_DESCRIBE = ("description", "$schema", "tags", "metadata", "assertionTemplates", "definitions")
_ABOUT_OUTPUT = ("outputPath", "sharing", "writeLatestResults", "cache", "showProgressBar")
_PROMPT_FILE = re.compile(r"[^\n{]+\.(txt|md|j2|jsonl?|ya?ml|[cm]?[jt]s|py)(:\w+)?")

Item = TypeVar("Item")


@dataclass(frozen=True, slots=True)
class Imported:
    files: dict[str, str]
    """The text of the suite file and of its rows, by their names."""
    rows: int
    variants: int
    lost: list[str]
    """What the suite lacks, each with its file and line."""
    notes: list[str]
    """What was carried over in another form, or needs a step from the user."""


@dataclass(frozen=True, slots=True)
class _Prompt:
    node: Node
    label: str
    text: str
    config: dict[str, Node]
    """Settings that this prompt lays over those of each provider."""


def import_promptfoo(path: Path) -> Imported:
    """Convert a config, writing nothing. Raises InvalidInput if no suite can be made of it."""
    source = Source(path)
    try:
        return _Importer(source).run()
    except CannotImport as error:
        raise InvalidInput(
            "\n".join([*_in_order(source.lost), f"{path}: cannot be imported: {error}."])
        ) from None


class _Importer:
    def __init__(self, source: Source) -> None:
        self._source, self._root = source, source.root
        self._cases = Cases(source)
        self._prompts = list(self._read_prompts())
        self._providers = Providers(source, self._cases.keys)

    def run(self) -> Imported:
        source, cases = self._source, self._cases
        for key, node in self._root.items().items():
            if key in _ABOUT_OUTPUT:
                source.note(
                    node, f"`{key}` is not needed. Reports are options of the command, such as --html"
                )
            elif key not in (*_READ, *_ONLY_DESCRIBE) and not key.startswith("x-"):
                source.lose(node, f"`{key:.60}` has no equivalent")
        if not cases.all:
            raise CannotImport("it has no test that can be carried over")
        title = normalize("NFKD", as_text(self._root.get("description").value)[:200].lower())
        words = re.findall(r"[a-z0-9]+", title.encode("ascii", "ignore").decode())
        name, targets = "-".join(words[:6])[:60], self._targets()
        suite = {"name": name or "imported", **self._as_variants(targets), "dataset": ROWS_FILE}
        if shared := cases.shared_assertions():
            suite["assert"] = json.loads(json.dumps(shared).replace("${", "$${"))
        rows = [cases.row(number, case) for number, case in enumerate(cases.all, 1)]
        build_rows(
            ((case.node.line, row) for case, row in zip(cases.all, rows, strict=True)), str(self._root.file)
        )
        if not shared and not any("assert" in row for row in rows):
            suite["scorers"] = ["latency_ms"]
        if cases.costs and not all("price" in target for target in targets.values()):
            source.note(cases.costs[0], "`cost` cannot be checked until each target is given its `price`")
        settings = self._judge(targets) | {"suites": [suite]}

        lost, notes = _in_order(source.lost), _in_order(source.notes)
        heading = [
            f"Imported from {self._root.file.name}.",
            *(f"Not carried over: {one}" for one in lost),
            *notes,
        ]
        comments = "".join(f"# {one_line(''.join(filter(str.isprintable, line)), 500)}\n" for line in heading)
        files = {
            SUITE_FILE: comments
            + yaml.dump(settings, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=110),
            ROWS_FILE: "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows),
        }
        return Imported(files, len(rows), len(targets) if len(targets) > 1 else 0, lost, notes)

    def _read_prompts(self) -> Iterator[_Prompt]:
        written = self._root.get("prompts")
        entries = written.each() if written.value else [Node("{{prompt}}", written.file, written.line)]
        if isinstance(written.value, dict):
            entries = [
                Node({"id": key, "label": node.value}, node.file, node.line)
                for key, node in written.items().items()
            ]
        for number, entry in enumerate(entries, 1):
            with self._source.trying(entry, "the prompt"):
                given = {"raw": entry} if isinstance(entry.value, str) else entry.items()
                for key in given.keys() - {"id", "raw", "label", "config"}:
                    self._source.lose(given[key], f"the prompt's `{key:.60}` has no equivalent")
                text = as_text(given.get("raw", entry.get("id")).value)
                label = as_text(
                    entry.get("label").value or ("raw" in given and entry.get("id").value) or None
                )
                config = entry.get("config").items()
                if re.match(r"(exec|langfuse|portkey|helicone):", text):
                    raise CannotImport("it is made or fetched while promptfoo runs")
                if not (text.startswith(FILE) or _PROMPT_FILE.fullmatch(text)):
                    yield _Prompt(entry, label or f"prompt {number}", text, config)
                    continue
                for path in self._source.paths(text):
                    for part in _prompts_in(self._source.text(path), path.suffix.lower()):
                        yield _Prompt(entry, label or path.stem, part, config)

    def _targets(self) -> dict[tuple[str, str], dict[str, Any]]:
        """Return the whole settings of each pair of a provider and a prompt, by their labels."""
        source, cases = self._source, self._cases.all
        providers: list[Provider] = []
        for entry in self._root.get("providers").each() or self._root.get("targets").each():
            with source.trying(entry, "the provider"):
                providers += self._providers.read(entry)
        prompts = self._prompts
        echoes = len(providers) == len(prompts) == 1 and providers[0].id == "echo"
        for case in cases if echoes else ():
            case.output = filled(prompts[0].text, case, framed=True) if case.output is None else case.output
        if all(case.output is not None for case in cases):
            return {("", ""): {"type": "recorded"}}
        for case in (case for case in cases if case.output is not None):
            source.lose(
                case.node, "`providerOutput` is used only if every test has one, so this test is asked"
            )

        targets, common = {}, self._options()
        for provider_label, provider in _labelled(providers, [one.label for one in providers]):
            for prompt_label, prompt in _labelled(prompts, [one.label for one in prompts]):
                if provider.prompts is None or any(
                    re.fullmatch(re.escape(one).replace(r"\*", ".*") + "(:.*)?", prompt.label)
                    for one in provider.prompts
                ):
                    with source.trying(provider.node, f"the provider {provider_label:.60}"):
                        if target := self._target(provider, prompt):
                            targets[provider_label, prompt_label] = target | common
        if not targets:
            raise CannotImport("it has no provider and prompt that can be carried over")
        if len(targets) > limits.VARIANTS:
            raise CannotImport(
                f"its providers and prompts make more than {limits.VARIANTS} pairs. Remove some"
            )
        return targets

    def _target(self, provider: Provider, prompt: _Prompt) -> dict[str, Any] | None:
        provider = replace(provider, config=provider.config | prompt.config)
        target = self._providers.target(provider, partial(self._cases.template, prompt=prompt.text))
        if provider.is_http and chat_messages(prompt.text):
            raise CannotImport("an HTTP provider cannot be given a prompt that is a list of messages")
        if not provider.is_http:
            with self._source.trying(prompt.node, "the prompt"):
                target["prompt"] = json.loads(json.dumps(self._chat_prompt(prompt)).replace("${", "$${"))
            if "prompt" not in target:
                return None
            if target["prompt"] == "{{input}}":
                del target["prompt"]
        document = Document("")
        # The variables need not be set yet, so the check is made with stand-ins.
        read_target(document, (), resolve(target, _stand_in))
        try:
            document.finish()
        except InvalidInput as error:
            raise CannotImport(str(error)) from None
        return target

    def _chat_prompt(self, prompt: _Prompt) -> object:
        cases, text = self._cases, prompt.text
        if re.match(r"(\s*(#.*|---)\n)*\s*- role:", text):
            text = json.dumps(plain(json_data(parse_yaml(text, str(prompt.node.file), lambda *_: None))))
        if messages := chat_messages(text):
            fixed = not is_template(messages)
            return [
                one | {"content": cases.template(one["content"], asks=fixed and one is messages[-1])}
                for one in messages
            ]
        # A template may also spell out a list of messages, with a loop or with `| dump`.
        chats = [chat_messages(filled(text, case, framed=True)) for case in cases.all]
        if not any(chats):
            return cases.template(text, framed=True, asks=True)
        if not all(chats) or len(self._prompts) > 1:
            raise CannotImport(
                "it builds its list of messages anew for each test, which only a lone prompt may"
            )
        for case, chat in zip(cases.all, chats, strict=True):
            case.input = chat
        return "{{input}}"

    def _options(self) -> dict[str, Any]:
        common: dict[str, Any] = {}
        for key, node in self._root.get("evaluateOptions").items().items():
            if key == "maxConcurrency":
                common["concurrency"] = plain(node.value)
            elif key == "timeoutMs" and isinstance(node.value, int):
                common |= {"timeout": node.value / 1000} if node.value else {}
            elif key == "repeat":
                self._source.note(node, f"to repeat each test, run with --rounds {as_text(node.value):.10}")
            elif key == "delay":
                self._source.note(
                    node, "`delay` is not needed, since calls slow down when they are rate limited"
                )
            elif key not in _ABOUT_OUTPUT:
                self._source.lose(node, f"`{key:.60}` has no equivalent")
        return common

    def _as_variants(self, targets: dict[tuple[str, str], dict[str, Any]]) -> dict[str, Any]:
        """Write what the targets share once, and the rest as variants: a product, if it is one."""
        first, *others = targets.values()
        if not others:
            return {"target": first}
        alike = all(other["type"] == first["type"] for other in others)
        shared = {
            key: value
            for key, value in first.items()
            if alike and all(one.get(key) == value for one in others)
        }
        own = {
            pair: {key: target[key] for key in target if key not in shared}
            for pair, target in targets.items()
        }
        providers = {
            provider: {key: target[key] for key in target if key != "prompt"}
            for (provider, _), target in own.items()
        }
        prompts = {
            prompt: {key: target[key] for key in target if key == "prompt"}
            for (_, prompt), target in own.items()
        }
        variants: object = [providers, prompts]
        if min(len(providers), len(prompts)) == 1:
            variants = {pair[len(providers) == 1]: target for pair, target in own.items()}
        elif own != {(one, other): providers[one] | prompts[other] for one in providers for other in prompts}:
            variants = {" / ".join(pair): target for pair, target in own.items()}
        return ({"target": shared} if shared else {}) | {"variants": variants}

    def _judge(self, targets: dict[tuple[str, str], dict[str, Any]]) -> dict[str, Any]:
        source, graders = self._source, self._cases.graders
        named = [node for node in graders if node.value is not None]
        for node in named:
            if node.value != named[0].value:
                source.lose(node, f"a suite file has one judge, so the one at {named[0]} grades this too")
        judge = None
        for node in named[:1]:
            with source.trying(node, "the grading provider"):
                (provider,) = self._providers.read(node)
                if provider.is_http:
                    raise CannotImport("a judge must be a chat model")
                judge = self._providers.target(provider, str)
        if graders and judge is None:
            judge = next((target for target in targets.values() if "model" in target), None)
            advice = (
                f"{judge['model']} grades them. Name a stronger one in `judge`"
                if judge
                else "set JUDGE_URL and JUDGE_MODEL"
            )
            source.note(graders[0], f"no model is named to grade the rubrics, so {advice}")
        if judge is None:
            return {}
        # A judge has its own defaults for sampling and for the length of a reply.
        kept = {key: value for key, value in judge.items() if key not in ("prompt", "params")}
        return {"judge": {"url" if key == "endpoint" else key: value for key, value in kept.items()}}


def _prompts_in(text: str, ending: str) -> Iterator[str]:
    """Split a file of prompts: a text file at each line of ---, and JSON Lines at each line."""
    if ending == ".txt":
        return filter(None, map(str.strip, re.split(r"(?m)^[ \t]*---[ \t]*$", text)))
    return filter(str.strip, text.split("\n") if ending == ".jsonl" else [text])


def _stand_in(text: str, place: tuple[str | int, ...]) -> str:
    """Replace each ${NAME} by a value of the right form."""
    value = "https://host" if place in (("url",), ("endpoint",)) and text.startswith("${") else "x"
    return re.sub(r"(?<!\$)\$\{[^{}]*\}", "x", re.sub(r"^\$\{[^{}]*\}", value, text))


def _labelled(items: list[Item], labels: list[str]) -> Iterator[tuple[str, Item]]:
    """Number the labels that several items share."""
    for at, (label, item) in enumerate(zip(labels, items, strict=True)):
        number = f" {labels[: at + 1].count(label)}" if labels.count(label) > 1 else ""
        yield one_line(label, 60) + number, item


def _in_order(findings: Iterable[str]) -> list[str]:
    return sorted(
        findings, key=lambda text: [part.zfill(9) for part in re.split(r":(\d+): ", text, maxsplit=1)]
    )


class _Dumper(yaml.SafeDumper):
    """Writes a prompt of several lines as a block, and quotes text that we would read as a number."""

    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        style = "|" if "\n" in data else "'" if re.fullmatch(r"(?i)[-\d.e+]+|true|false", data) else None
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)


_Dumper.add_representer(str, _Dumper.represent_str)
