"""Reads the blocks that say how an app is called and judged: targets, scorers and thresholds.

A suite file and an app's own file share these readers. Problems are added to the `Document`.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from itertools import product
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from pydantic import BaseModel, ValidationError

from evals_server.config.document import (
    VARIABLE,
    Document,
    Fill,
    Place,
    resolve,
    without_variables,
)
from evals_server.config.suites import Role, TargetBlock
from evals_server.core import limits
from evals_server.core.metric import Metric
from evals_server.core.secrets import public_url, redact
from evals_server.datasets.decoding import locate
from evals_server.judges.settings import JudgeSettings
from evals_server.scorers.base import Scorer
from evals_server.scorers.catalog import (
    SCORER_TYPES,
    parse_scorer,
)
from evals_server.targets.settings import OF_ANY_CALL, TARGET_TYPES, TargetSettings, parse_target
from evals_server.verdict.thresholds import Threshold, check_threshold

_Layers = list[tuple[Place, Mapping[str, Any]]]
"""Blocks of settings to lay over a target in turn, each with its place in the file."""

_MERGED_BY_KEY = ("headers", "params", "price")
_KEYS = ("api_key_env", "api_key_file", "auth")
_CREDENTIALS = (*_KEYS, "headers")
_SESSION = re.compile(r"[\w.:-]*\{\{ *session *\}\}")
_ROW_PARAMETER = re.compile(r"(?<=[?&])[\w.-]+=(?:\{\{[\w.-]+\}\}|[\w.:-]+\{\{session\}\})(?=&|$)")
_PROBE_PATHS = ("ready_path", "version_path")
# Listing what stays here, rather than what is sent, keeps a new setting from leaking by default.
_NEVER_SENT = (
    "type",
    "concurrency",
    "timeout",
    "ready_timeout",
    "price",
    "answer_path",
    "contexts_path",
    "tool_calls_path",
    "usage_path",
    "session_path",
    "stream_end",
)


def merge_target(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Apply `changes` to a target's settings.

    A null removes a key. A new `type` drops the old type's own settings and the path of its address.
    """
    merged = dict(base)
    if changes.get("type") not in (None, base.get("type")):
        shared = OF_ANY_CALL if changes["type"] == "python" else TargetSettings.model_fields
        merged = {key: value for key, value in base.items() if key in shared}
        if isinstance(merged.get("url"), str):
            merged["url"] = urlsplit(merged["url"])._replace(path="").geturl()
    if any(changes.get(key) for key in _KEYS):
        merged = {key: value for key, value in merged.items() if key not in _KEYS}
    for key, value in changes.items():
        if value is None:
            merged.pop(key, None)
        elif key in _MERGED_BY_KEY and isinstance(value, Mapping) and isinstance(merged.get(key), Mapping):
            merged[key] = {name: item for name, item in {**merged[key], **value}.items() if item is not None}
        else:
            merged[key] = value
    return merged


def read_target(document: Document, place: Place, data: Mapping[str, Any]) -> TargetSettings | None:
    """Validate a target's settings, or record their problems and return None."""
    model = TARGET_TYPES.get(str(data.get("type")))
    with document.at(place if model else (*place, "type"), model):
        return parse_target(data)
    return None


def locate_key_file(block: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Make `api_key_file`, an `auth` script and the module of a `function` relative to the suite file."""
    match block.get("auth"):
        case {"command": [str(program), *arguments]} if "/" in program:
            block = block | {"auth": block["auth"] | {"command": [locate(program, folder), *arguments]}}
    if block.get("function"):
        block = {"folder": folder} | block
    name = block.get("api_key_file")
    return block | {"api_key_file": locate(name, folder)} if name and isinstance(name, str) else block


def read_calls(
    document: Document, place: Place, suite: Mapping[str, Any], fill: Fill, folder: Path
) -> tuple[TargetSettings, dict[Role, TargetBlock], dict[str, TargetSettings]] | None:
    """Read a suite's `target`, `candidate`, `main` and `variants`, whose variables are not yet filled in."""

    def merged(base: TargetBlock, here: Place, written: Mapping[str, Any]) -> TargetBlock:
        filled = locate_key_file(resolve(written, fill, here), folder)
        return TargetBlock(
            merge_target(base.filled, filled), merge_target(base.public, _public(written, filled))
        )

    if not isinstance(suite.get("target", {} if "variants" in suite else None), Mapping):
        document.add((*place, "target"), "say how to call the app, as in `target: {type: ..., url: ...}`.")
        return None
    written = document.mapping((*place, "target"), suite.get("target"))
    filled = locate_key_file(resolve(written, fill, (*place, "target")), folder)
    base = TargetBlock(filled, _public(written, filled))
    variants: dict[str, TargetSettings] = {}
    blocks = []
    for name, layers in _variants(document, (*place, "variants"), suite.get("variants")):
        blocks.append(reduce(lambda block, layer: merged(block, *layer), layers, base))
        if (settings := _read_variant(document, (*place, "target"), written, layers, blocks[-1])) is None:
            return None
        variants[name] = settings
    if blocks and read_target(Document(""), (), filled) is None:
        # The target only holds what the variants share, so the first of them stands for it.
        base = blocks[0]
    if (target := read_target(document, (*place, "target"), base.filled)) is None:
        return None
    calls: dict[Role, TargetBlock] = {"run": base}
    for role in ("candidate", "main"):
        calls[role] = base
        if not isinstance(changes := suite.get(role), Mapping):
            document.mapping((*place, role), changes)
            continue
        calls[role] = merged(base, (*place, role), changes)
        read_target(document, (*place, role), calls[role].filled)
    return target, calls, variants


def _variants(document: Document, place: Place, written: object) -> list[tuple[str, _Layers]]:
    """Return each variant's name and changes. A list of mappings gives every combination of their entries."""
    if written is None:
        return []
    groups = []
    for index, group in enumerate(written if isinstance(written, list) else [written]):
        here = (*place, index) if isinstance(written, list) else place
        if not isinstance(group, Mapping) or not all(
            isinstance(one, Mapping | None) for one in group.values()
        ):
            document.add(
                here,
                "give each variant a name and its settings, as in {small: {model: a}, large: {model: b}}.",
            )
            return []
        groups.append([(name, ((*here, name), changes or {})) for name, changes in group.items()])
    if not 2 <= math.prod(map(len, groups)) <= limits.VARIANTS:
        document.add(place, f"there must be from 2 to {limits.VARIANTS} variants, counting each combination.")
        return []
    found = {
        " / ".join(name for name, _ in chosen): [layer for _, layer in chosen] for chosen in product(*groups)
    }
    if len(found) < math.prod(map(len, groups)) or not all(
        n.isprintable() and 0 < len(n) <= limits.NAME_CHARS for n in found
    ):
        document.add(
            place, f"give each variant a name of its own, of up to {limits.NAME_CHARS} printable characters."
        )
        return []
    return list(found.items())


def _read_variant(
    document: Document, target: Place, written: Mapping[str, Any], layers: _Layers, block: TargetBlock
) -> TargetSettings | None:
    """Validate a variant. A fault is reported in the last block that sets the key at fault."""
    try:
        return parse_target(block.filled)
    except ValueError as error:
        key = (*error.errors()[0]["loc"], "")[0] if isinstance(error, ValidationError) else "type"
    places = [here for here, changes in [(target, written), *layers] if key in changes]
    return read_target(document, places[-1] if places else layers[-1][0], block.filled)


def _public(written: Mapping[str, Any], filled: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings that any address may be sent: no keys, headers, query or variables' values."""
    public = resolve(
        {key: value for key, value in written.items() if key not in _CREDENTIALS}, without_variables
    )
    public |= {key: filled[key] for key in _NEVER_SENT if key in filled}
    # Without the header that names a session, the app would put all rows into one.
    headers = written.get("headers")
    if isinstance(headers, Mapping) and (
        sessions := {name: value for name, value in headers.items() if _SESSION.fullmatch(str(value))}
    ):
        public["headers"] = sessions
    public |= {key: public[key].partition("?")[0] for key in _PROBE_PATHS if public.get(key)}
    if filled.get("url"):
        public["url"] = _public_address(written["url"], filled["url"])
    return public  # type: ignore[no-any-return]


def _public_address(written: str, filled: str) -> str:
    """Remove what may be secret from an address.

    The path stays, since no other deployment could be asked without it, unless a variable gives a part of it.
    A variable that gives the whole address, or its start, does not count as a secret.
    """
    address = urlsplit(public_url(filled))
    marked = public_url(VARIABLE.sub("\0", written))
    plain = marked.rfind("\0") <= 0 or marked.endswith(address.path)
    kept = plain and redact(address.path) == address.path
    # A parameter that is only a placeholder carries the row, and no secret.
    query = "&".join(_ROW_PARAMETER.findall(written))
    return address._replace(path=address.path if kept else "", query=query).geturl()


def read_scorers(
    document: Document, place: Place, entries: object, *, folder: Path | None, trusted: bool
) -> Iterator[tuple[Place, Scorer | None]]:
    """Yield each entry's place and its scorer, or None if the entry is invalid."""
    if not isinstance(entries, Sequence) or isinstance(entries, str):
        document.add(place, "write a list here, such as [contains, latency_ms].")
        yield place, None
        return
    for index, entry in enumerate(entries):
        kind = next(iter(entry), "") if isinstance(entry, Mapping) else str(entry)
        model = SCORER_TYPES.get(kind)
        here = (*place, index, kind) if model and isinstance(entry, Mapping) else (*place, index)
        scorer = None
        with document.at(here, model if model and issubclass(model, BaseModel) else None):
            scorer = parse_scorer(entry, folder=folder, trusted=trusted)
        yield here, scorer


def judge_gap(scorer: Scorer, judge: JudgeSettings | None) -> str:
    """Say why the judge cannot serve this scorer, or return "" if it can."""
    if scorer.needs_judge and judge is None:
        return f"{scorer.name!r} needs a judge. Add `judge:` to the suite file, or set JUDGE_URL."
    if scorer.needs_embeddings and judge is not None and not judge.embedding_model:
        return f"{scorer.name!r} needs embeddings. Set `judge.embedding_model`, or JUDGE_EMBEDDING_MODEL."
    return ""


def read_thresholds(
    document: Document, place: Place, block: object, metrics: Mapping[str, Metric] | None
) -> dict[str, Threshold]:
    """Read a `thresholds` block. Without `metrics`, only its form is checked."""
    thresholds = {}
    document.mapping(place, block)
    for name, values in block.items() if isinstance(block, Mapping) else ():
        if not isinstance(values, Mapping | Threshold):
            example = "{max: 5000}" if name.startswith("latency_ms") else "{min: 0.8, tolerance: 0.05}"
            document.add((*place, name), f"say which limit this is, as in {example}.")
        elif threshold := document.validate((*place, name), Threshold, values):
            with document.at((*place, name)):
                if metrics is not None:
                    check_threshold(name, threshold, metrics)
                thresholds[name] = threshold
    return thresholds
