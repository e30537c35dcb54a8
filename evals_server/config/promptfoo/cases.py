"""Turns promptfoo's tests into rows, and its templates into ours.

A test with a list for a variable stands for one case for each item. Each case becomes one row.
"""

import json
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from evals_server.config.promptfoo.keys import key_variables
from evals_server.config.promptfoo.reading import (
    FILE,
    VARIABLE,
    CannotImport,
    Node,
    Source,
    as_text,
    is_template,
    plain,
    render,
)
from evals_server.core import limits
from evals_server.core.errors import InvalidInput
from evals_server.datasets.decoding import read_capped
from evals_server.datasets.fields import meaning_of
from evals_server.datasets.files import read_records
from evals_server.datasets.shapes import promptfoo_test
from evals_server.scorers.assertions import TYPES, read_assertions

_TEST_KEYS = ("description", "vars", "assert", "threshold", "metadata", "options", "providerOutput")
_OPTIONS = ("prefix", "suffix", "provider", "disableVarExpansion", "disableDefaultAsserts", "runSerially")
_API_KEY = re.compile(r"api_?key|(access|auth|bearer)_?token", re.IGNORECASE)
_MEDIA = (".pdf", ".png", ".jpg", ".jpeg", ".gif", ".webp", ".mp3", ".wav", ".mp4")
_MEASURED = ("levenshtein", "llm-rubric", "latency", "cost", "assert-set")
_RUBRICS = {
    "model-graded-closedqa": "{value}",
    "g-eval": "{value}",
    "factuality": "The answer does not contradict this reference, though it may say more or less:\n{value}",
    "answer-relevance": "The answer is relevant to the question.",
    "similar": "The answer means much the same as this text:\n{value}",
    "is-refusal": "The answer refuses to do what was asked.",
    "context-faithfulness": "Every claim in the answer is supported by this text:\n{context}",
    "context-recall": "Ignore the answer. Every claim in the reference is supported by the text.\n"
    "Reference:\n{value}\nText:\n{context}",
    "context-relevance": "Ignore the answer. This text is needed to answer the question:\n{context}",
}
"""Types that promptfoo grades by a method of its own, and the nearest rubric for each."""


@dataclass(slots=True)
class Case:
    node: Node
    variables: dict[str, Any]
    tags: dict[str, Any]
    options: dict[str, Node]
    assertions: list[Node]
    threshold: Any
    output: Any
    input: Any = ""
    lost: list[str] = field(default_factory=list)


class Cases:
    """The config's tests, with `defaultTest` and `scenarios` applied."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self.graders: list[Node] = []
        """For each assertion that needs a judge, the provider that it names, whose value may be None."""
        self.costs: list[Node] = []
        """The assertions that need to know a model's price."""
        self.default: dict[str, Node] = {}
        self.keys: dict[str, Node] = {}
        """The variables that hand a provider its key. They are kept out of the rows."""
        self._key_names = key_variables(source)
        with source.trying(source.root.get("defaultTest"), "defaultTest"):
            self.default = source.follow(source.root.get("defaultTest")).items()
        tests = [[test] for test in self._tests(source.root.get("tests"))]
        for scenario in self._tests(source.root.get("scenarios")):
            if not scenario.get("config").value:
                source.lose(scenario, "the scenario has no `config`, so it has no tests")
            own = list(self._tests(scenario.get("tests"))) or [Node({}, scenario.file, scenario.line)]
            tests += [[shared, test] for shared in self._tests(scenario.get("config")) for test in own]
        self.all: list[Case] = []
        for layers in tests if source.root.items().keys() & {"tests", "scenarios"} else [[]]:
            with source.trying(layers[-1] if layers else source.root, "the test"):
                self.all += self._cases(layers)
        self._question = self._question_variable()
        self._filled: dict[tuple[str, ...], str] = {}

    def _tests(self, listed: Node, depth: int = 0) -> Iterator[Node]:
        for entry in listed.each():
            with self._source.trying(entry, "the tests"):
                if depth > limits.NESTING:
                    raise CannotImport("the files name each other in a circle")
                if not isinstance(entry.value, str):
                    yield from self._source.follow(entry).each()
                    continue
                name, _, sheet = entry.value.partition("#")
                for path in self._source.paths(name):
                    if path.suffix.lower() in (".yaml", ".yml", ".json"):
                        yield from self._tests(self._source.load(path), depth + 1)
                        continue
                    data, table = read_capped(path, limits.DATASET_BYTES), path.suffix.lower() != ".jsonl"
                    for line, row in read_records(data, str(path), None, sheet=sheet):
                        with self._source.trying(Node(row, path, line), "the test"):
                            yield Node(promptfoo_test(row) if table else row, path, line)

    def _cases(self, layers: list[Node]) -> list[Case]:
        source = self._source
        blocks = [self.default, *(layer.items() for layer in layers)]
        last = {key: node for block in blocks for key, node in block.items()}
        variables: dict[str, Any] = {}
        options: dict[str, Node] = {}
        tags: dict[str, Any] = {}
        for block in blocks:
            for node in block["vars"].each() if "vars" in block else ():
                files = map(source.load, source.paths(node.value)) if isinstance(node.value, str) else [node]
                variables |= {name: item.value for one in files for name, item in one.items().items()}
            options |= block["options"].items() if "options" in block else {}
            tags |= (
                {name: item.value for name, item in block["metadata"].items().items()}
                if "metadata" in block
                else {}
            )
        for name in self._key_names & variables.keys():
            secret = Node(variables.pop(name), last["vars"].file, last["vars"].line)
            if self.keys.setdefault(name, secret).value != secret.value:
                raise CannotImport(f"its key `{name:.60}` differs from that of the other tests")
        if "description" in last:
            tags["description"] = last["description"].value
        used = blocks[1:] if _is_on(options, "disableDefaultAsserts") else blocks
        assertions = [
            one for block in used if "assert" in block for one in source.follow(block["assert"]).each()
        ]
        unknown = {key: node for key, node in last.items() if key not in _TEST_KEYS}
        unknown |= {f"options.{key}": node for key, node in options.items() if key not in _OPTIONS}
        for key, node in unknown.items():
            source.lose(
                node,
                f"the test's `{key:.60}` has no equivalent"
                + (", so its assertions are left out" if "transform" in key else ""),
            )
        if unknown.keys() & {"options.transform", "options.postprocess"}:
            assertions = []

        choices = [
            self._choices(value, not _is_on(options, "disableVarExpansion")) for value in variables.values()
        ]
        if len(self.all) + math.prod(map(len, choices)) > limits.DATASET_ROWS:
            raise InvalidInput(
                f"{source.root.file}: has more than the limit of {limits.DATASET_ROWS:,} tests."
            )
        threshold, output = (
            last[key].value if key in last else None for key in ("threshold", "providerOutput")
        )
        node, lost = (
            layers[-1] if layers else source.root,
            [f"{key} ({node})" for key, node in unknown.items()],
        )
        return [
            Case(
                node,
                _with_references(dict(zip(variables, values, strict=True))),
                dict(tags),
                options,
                assertions,
                threshold,
                output,
                lost=list(lost),
            )
            for values in product(*choices)
        ]

    def _choices(self, value: Any, expand: bool) -> list[Any]:
        several = expand and isinstance(value, list) and value and isinstance(value[0], str)
        choices = []
        for item in value if several else [value]:
            if not (isinstance(item, str) and item.startswith(FILE)):
                choices.append(item.removesuffix("\n") if isinstance(item, str) else item)
                continue
            for path in self._source.paths(item):
                if path.suffix.lower() in _MEDIA:
                    raise CannotImport(f"{path.name} is not text")
                is_yaml = path.suffix.lower() in (".yaml", ".yml")
                text = (
                    render("{{ data | dump }}", {"data": self._source.load(path).value})
                    if is_yaml
                    else self._source.text(path)
                )
                choices.append(text.strip())
        return choices

    def _question_variable(self) -> str:
        """Choose the variable that is each row's `input`, and make the others its tags, but for keys."""
        names = [
            name
            for name in (self.all[0].variables if self.all else ())
            if not _API_KEY.search(name)
            and all(isinstance(value := case.variables.get(name), str) and value.strip() for case in self.all)
        ]

        def rank(name: str) -> tuple[bool, int, int]:
            values = {case.variables[name] for case in self.all}
            return meaning_of(name) == "input", len(values), sum(map(len, values))

        question = max(names, key=rank, default="")
        for case in self.all:
            case.tags |= {
                name: value if isinstance(value, dict | list) else as_text(value)
                for name, value in case.variables.items()
                if name != question and not _API_KEY.search(name)
            }
            case.input = case.variables.get(question, "")
        return question

    def template(
        self, written: str, prompt: str | None = None, *, framed: bool = False, asks: bool = False
    ) -> str:
        """Return one of our templates that gives, for each row, what promptfoo would send.

        `prompt` is what {{prompt}} stands for, and `framed` adds each test's prefix and suffix. Where plain
        placeholders cannot give the same, the whole text is filled in now and kept in a tag of each row. So
        is a fixed text that `asks` the question, since a request must hold something of its row.
        """
        if not (asks or is_template(written)):
            return written
        wanted = tuple(filled(written, case, prompt, framed=framed) for case in self.all)
        inlined = VARIABLE.sub(lambda found: prompt if found[1] == "prompt" and prompt else found[0], written)
        if (
            VARIABLE.search(inlined)
            and not is_template(VARIABLE.sub("", inlined))
            and wanted
            == tuple(
                VARIABLE.sub(lambda found, case=case: self._as_sent(found[1], case), inlined)  # type: ignore[misc]
                for case in self.all
            )
        ):
            return VARIABLE.sub(
                lambda found: "{{input}}" if found[1] == self._question else f"{{{{tags.{found[1]}}}}}",
                inlined,
            )
        if not all(map(str.strip, wanted)):
            raise CannotImport("it is blank for some of the tests")
        tag = self._filled.setdefault(wanted, f"filled_{len(self._filled) + 1}")
        for case, text in zip(self.all, wanted, strict=True):
            case.tags[tag] = text
        return f"{{{{tags.{tag}}}}}"

    def _as_sent(self, name: str, case: Case) -> str:
        """Return what our placeholder would give. A tag is trimmed, and a blank one cannot be used."""
        if name == self._question:
            return str(case.variables[name])
        return (isinstance(value := case.tags.get(name), str) and value.strip()) or "\0"

    def shared_assertions(self) -> list[dict[str, Any]]:
        """Take out of the cases the default assertions that are the same for all, for the suite to hold."""
        defaults = (
            self._source.follow(self.default["assert"]).each()
            if self.all and "assert" in self.default
            else []
        )
        if any(
            case.threshold is not None or case.assertions[: len(defaults)] != defaults for case in self.all
        ):
            return []
        shared = []
        for node in defaults:
            converted = [self._checked(node, case) for case in self.all]
            if converted[0] and all(one == converted[0] for one in converted):
                shared.append(converted[0])
                for case in self.all:
                    case.assertions = [other for other in case.assertions if other != node]
        return shared

    def row(self, number: int, case: Case) -> dict[str, Any]:
        assertions = [found for node in case.assertions if (found := self._checked(node, case))]
        row = {
            "id": f"test-{number}",
            "input": case.input or as_text(case.tags.get("description")) or f"Test {number}",
        }
        if case.lost:
            case.tags["not_imported"] = "; ".join(dict.fromkeys(case.lost))
        given = {"tags": case.tags, "assert": assertions, "threshold": assertions and case.threshold}
        row |= {key: value for key, value in given.items() if value not in (None, [], {})}
        if case.output is not None:
            row["output"] = as_text(case.output)
        return plain(row)  # type: ignore[no-any-return]

    def _checked(self, node: Node, case: Case) -> dict[str, Any] | None:
        """Convert an assertion, or record in the case and in the source that it is lost."""
        kind = f"{node.get('type').value or 'assertion'!s:.60}"
        with self._source.trying(node, f"the assertion `{kind}`"):
            converted = self._assertion(self._source.follow(node), case)
            read_assertions(converted)
            return converted
        case.lost.append(f"{kind} ({node})")
        return None

    def _assertion(self, node: Node, case: Case) -> dict[str, Any]:
        given = node.items()
        kind = str(given.pop("type", node.get("type")).value)
        base = kind.removeprefix("not-")
        if base in ("javascript", "python", "ruby", "webhook") or given.keys() & {
            "transform",
            "contextTransform",
        }:
            raise CannotImport("it is code, which is not run. Write it as a `python` scorer")
        if base not in TYPES and base not in _RUBRICS:
            raise CannotImport("it has no equivalent")
        grader = given.pop("provider", case.options.get("provider", node.get("provider")))
        result: dict[str, Any] = {"type": kind, **{key: item.value for key, item in given.items()}}
        if "assert" in given:
            result["assert"] = [
                self._assertion(self._source.follow(one), case) for one in given["assert"].each()
            ]
        if "value" in given:
            found = self._source.follow(given["value"])
            value = found.value
            if isinstance(value, str):
                value = render(value if found.file == node.file else value.strip(), case.variables)
            elif isinstance(value, list):
                value = [render(one, case.variables) if isinstance(one, str) else one for one in value]
            result["value"] = value
        if base.startswith("context-") and not case.variables.get("context"):
            raise CannotImport("the test has no variable `context`")
        if base in _RUBRICS:
            self._source.note(
                node, f"`{base}` became an `llm-rubric`, so its scores and its threshold differ"
            )
            texts = result.get("value") if isinstance(result.get("value"), list) else [result.get("value")]
            value, context = "\n".join(map(as_text, texts or ())), as_text(case.variables.get("context"))
            result |= {
                "type": kind.replace(base, "llm-rubric"),
                "value": _RUBRICS[base].format(value=value, context=context),
            }
        if base in _RUBRICS or base not in _MEASURED:
            # promptfoo's tables give a threshold to types that do not use one.
            result.pop("threshold", None)
        if base == "cost":
            self.costs.append(node)
        if result["type"].endswith("llm-rubric"):
            # A model that makes embeddings cannot read a rubric.
            embeds = "embedding" in as_text(grader.get("id").value or grader.value)
            self.graders.append(grader.get("text") if embeds or grader.get("text").value else grader)
        return plain(result)  # type: ignore[no-any-return]


def filled(written: str, case: Case, prompt: str | None = None, *, framed: bool = False) -> str:
    """Return the text that promptfoo makes of a template for one case."""
    variables = (
        case.variables if prompt is None else case.variables | {"prompt": filled(prompt, case, framed=True)}
    )
    prefix, suffix = (framed and _frame(case)) or ("", "")
    return render(prefix + written + suffix, variables)


def _frame(case: Case) -> tuple[str, str] | None:
    prefix, suffix = (
        as_text(case.options[key].value) if key in case.options else "" for key in ("prefix", "suffix")
    )
    return (prefix, suffix) if prefix or suffix else None


def _is_on(options: Mapping[str, Node], key: str) -> bool:
    return key in options and as_text(options[key].value).lower() == "true"


def _with_references(variables: dict[str, Any]) -> dict[str, Any]:
    """Fill in variables that name others. Braces that name no variable stay as they are."""
    for _ in range(5):
        for name, value in variables.items():
            if isinstance(value, str) and "{{" in value:
                names = set(re.findall(r"\{\{\s*([A-Za-z_]\w*)", value))
                if names and names <= {*variables, "env"} - {name}:
                    variables[name] = render(value, variables)
                    if len(variables[name]) > limits.ROW_BYTES:
                        raise CannotImport(f"the variable {name:.60} is longer than a row may be")
    return variables


def chat_messages(text: str) -> list[dict[str, str]] | None:
    """Return the messages of a prompt that is written as a JSON list of them, or None for any other."""
    try:
        data = json.loads(text)
    except (ValueError, RecursionError):
        return None
    if not (isinstance(data, list) and data and all(isinstance(one, dict) and "role" in one for one in data)):
        return None
    if not all(isinstance(one.get("content"), str) and len(one) == 2 for one in data):
        raise CannotImport("a message holds more than a role and a text")
    return [{"role": one["role"].replace("developer", "system"), "content": one["content"]} for one in data]
