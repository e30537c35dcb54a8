"""The JSON Schema of a suite file, for editors. Run this module to print it."""

import json
from typing import Any

from pydantic import BaseModel

from evals_server.config.service import GateSettings, GitHubSettings, OnlineSettings, SeagitSettings
from evals_server.config.suites import DatasetOptions, SuiteOptions
from evals_server.judges.settings import JudgeSettings
from evals_server.scorers.catalog import SCORER_TYPES
from evals_server.targets.settings import TARGET_TYPES
from evals_server.verdict.thresholds import Threshold

Schema = dict[str, Any]

_TEXT = {"type": "string"}


def _ref(name: str) -> Schema:
    return {"$ref": f"#/$defs/{name}"}


def _block(properties: Schema, required: list[str]) -> Schema:
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


class _Definitions(dict[str, Schema]):
    def of(self, model: type[BaseModel], *, partial: bool = False) -> Schema:
        """Return a model's schema. With `partial` no key is required, as the environment may give it."""
        schema = model.model_json_schema()
        self.update({name: self._as_written(nested) for name, nested in schema.pop("$defs", {}).items()})
        return self._as_written(schema) | ({"required": []} if partial else {})

    def _as_written(self, schema: Schema) -> Schema:
        properties = {key: _or_variable(value) for key, value in schema["properties"].items()}
        return _block(properties, schema.get("required", []))


def _or_variable(schema: Schema) -> Schema:
    """An editor sees `${NAME}` where the loader sees its value, and a number where the loader sees text."""
    notes = {key: schema[key] for key in ("description", "default") if schema.get(key) is not None}
    rules = {key: value for key, value in schema.items() if key not in ("title", "description", "default")}
    if rules.get("type") == "string" and rules.keys() <= {"type", "minLength"}:
        return notes | {"type": ["string", "number"]}
    return notes | {"anyOf": [*rules.get("anyOf", [rules]), _ref("Variable")]}


def _also_text(block: Schema, *keys: str) -> Schema:
    for key in keys:
        block["properties"][key]["anyOf"].append(_TEXT)
    return block


def suite_schema() -> Schema:
    known = _Definitions(Variable={"type": "string", "pattern": r"\$\{"})
    targets = {kind: known.of(model) for kind, model in TARGET_TYPES.items()}
    any_target = {key: value for target in targets.values() for key, value in target["properties"].items()}
    for kind, target in targets.items():
        target["properties"]["type"] = {"anyOf": [{"const": kind}, _ref("Variable")]}
        target["required"] = ["type", *target["required"]]
    any_target["type"] = _or_variable({"enum": list(TARGET_TYPES)})
    known["Overlay"] = _block(
        {key: {"anyOf": [value, {"type": "null"}]} for key, value in any_target.items()}, []
    )
    known["Online"] = _also_text(known.of(OnlineSettings), "sample")

    scorers = {kind: {"anyOf": [known.of(model), {"type": "null"}]} for kind, model in SCORER_TYPES.items()}
    dataset = known.of(DatasetOptions)
    dataset["properties"]["rows"] = {"type": "array", "minItems": 1, "items": {"type": "object"}}
    whole = {"anyOf": list(targets.values())}
    variants = {"type": "object", "additionalProperties": {"anyOf": [_ref("Overlay"), {"type": "null"}]}}
    suite = _also_text(known.of(SuiteOptions), "instances")
    suite["anyOf"] = [{"required": ["variants"]}, {"required": ["target"], "properties": {"target": whole}}]
    suite["properties"] |= {
        "target": _ref("Overlay"),
        "variants": {"anyOf": [variants, {"type": "array", "items": variants}]},
        "candidate": _ref("Overlay"),
        "main": _ref("Overlay"),
        "dataset": {"anyOf": [dataset, _TEXT]},
        "scorers": {
            "type": "array",
            "items": {"anyOf": [{"enum": list(scorers)}, _block(scorers, []) | {"maxProperties": 1}]},
        },
        "assert": {"type": "array", "minItems": 1, "items": {"type": "object", "required": ["type"]}},
        "thresholds": {"type": "object", "additionalProperties": known.of(Threshold)},
        "online": _ref("Online"),
    }
    blocks = {
        "suites": {"type": "array", "minItems": 1, "items": suite},
        "judge": known.of(JudgeSettings, partial=True),
        "gate": _also_text(known.of(GateSettings), "instances", "allowed_hosts"),
        "github": known.of(GitHubSettings),
        "seagit": known.of(SeagitSettings, partial=True),
        "online": _ref("Online"),
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "Suite file",
        **_block(blocks, ["suites"]),
        "patternProperties": {"^x-": {}},
        "$defs": known,
    }


if __name__ == "__main__":
    print(json.dumps(suite_schema(), indent=1))
