"""Recognises the rows that other tools save, and rewrites them with our field names.

A tool is recognised by names that only it uses. A column that `dataset.columns` maps is left as it is.
"""

import csv
import json
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from evals_server.datasets.columns import Columns, Record, parsed, take_mapped, unwrap_objects
from evals_server.datasets.fields import TAG, fold, meaning_of

_Rewrite = Callable[[Record, Collection[str]], None]
"""Changes a record in place. It is also given the fields that `dataset.columns` maps."""

_PLAIN = frozenset({str, int, bool, type(None)})
_REFERENCE = ("contexts", "context", "reference_contexts")
_RETRIEVED = ("retrieved_contexts", "retrieval_context")
_DEEPEVAL_SOURCE = re.compile(r"^deepeval_source=.*?,deepeval_context=", re.DOTALL)
_EXPORT = frozenset({"role", "rowid", "round", "input"})
_SIDES = ("candidate", "baseline", "adhoc")
_ESCAPED_FORMULA = re.compile(r"^'(?=\s*[-=+@＝＋－＠]|[\t\r])")

# Any other text before a colon is part of the expected answer, so all of promptfoo's types must be known.
_PROMPTFOO_TYPE = re.compile(
    r"(?P<type>(not-)?(i?contains(-all|-any)?|(is|contains)-(json|html|sql|xml|refusal|valid-[a-z-]+)|equals"
    r"|regex|starts-with|levenshtein|latency|cost|word-count|llm-rubric|similar(:(cosine|dot|euclidean))?"
    r"|answer-relevance|context-(faithfulness|recall|relevance)|conversation-relevance|factuality|g-eval"
    r"|model-graded-(closedqa|factuality)|(agent|search)-rubric|classifier|moderation|guardrails|finish-reason"
    r"|bleu|gleu|meteor|rouge-n|perplexity(-score)?|pi|javascript|python|ruby|webhook|tool-call-f1|skill-used"
    r"|trace-[a-z-]+|trajectory:[a-z-]+))(\((?P<threshold>[\d.]+)\))?(:(?P<value>.*))?",
    re.DOTALL,
)
_PROMPTFOO_ALIASES = {"grade:": "llm-rubric:", "fn:": "javascript:", "eval:": "javascript:"}
_PROMPTFOO_DEFAULT_THRESHOLD = 0.75


def reshape(record: Mapping[str, object], columns: Columns) -> Mapping[str, object]:
    """Return the record with plain values under names that `fields_of` knows. Raises ValueError."""
    if not columns and _PLAIN.issuperset(map(type, record.values())) and not _rewrites(tuple(record)):
        return record
    mapped, rest = take_mapped(record, columns) if columns else ({}, dict(record))
    for rewrite in _rewrites(tuple(rest)):
        rewrite(rest, dict(columns))
    if "question" in rest and type(rest["question"]) is not str:
        _bfcl(rest)
    return unwrap_objects(mapped | rest if mapped else rest, columns)


@lru_cache(maxsize=256)
def _rewrites(names: tuple[str, ...]) -> tuple[_Rewrite, ...]:
    """Choose by a record's names alone, which a file's rows share."""
    given, folded = set(names), set(map(fold, names))
    asked = any(meaning_of(name) == "input" for name in names)
    chosen: list[tuple[_Rewrite, object]] = [
        (_our_export, folded >= _EXPORT),
        (_promptfoo_row, any(name.startswith("__expected") for name in names)),
        (_promptfoo_test, "vars" in given and not asked),
        (_deepeval, given & {"expected_tools", "tools_called"} or given >= {"context", "retrieval_context"}),
        (
            _ragas,
            "user_input" in given or ("contexts" in given and given & {"ground_truth", "ground_truths"}),
        ),
        (_both_kinds_of_passages, given.intersection(_REFERENCE) and given.intersection(_RETRIEVED)),
        (_langsmith, given & {"inputs", "outputs", "reference_outputs"}),
        (_langsmith_table, not asked and any(name.startswith(("input_", "inputs.")) for name in names)),
        (_langfuse_table, folded >= {"sourcetraceid", "input"}),
        (_squad, "answers" in given),
        (_mt_bench, given >= {"prompt_id", "prompt"} or given >= {"turns", "reference"}),
    ]
    return tuple(rewrite for rewrite, applies in chosen if applies)


def _rename(record: Record, old: str, new: str) -> None:
    if old in record and new not in record:
        record[new] = record.pop(old)


def _split(value: object, separator: str) -> object:
    value = parsed(value)
    return value.split(separator) if isinstance(value, str) else value


def _lone_input(record: Record, variables: Collection[str], mapped: Collection[str]) -> None:
    """Take a test's only variable as its question, whatever it is called."""
    if "input" not in mapped and len(variables) == 1:
        _rename(record, next(iter(variables)), "input")


def _our_export(record: Record, mapped: Collection[str]) -> None:
    """Read a line of `evals runs export` as a recorded answer. Its old scores are results, not data."""
    if {fold(name): value for name, value in record.items()}["role"] not in _SIDES:
        return
    if "row_id" in record and "contexts" in record and isinstance(record["contexts"], str):
        for name, cell in record.items():
            record[name] = _ESCAPED_FORMULA.sub("", cell) if type(cell) is str else cell
        record["expected"] = _split(record.get("expected"), "\n")
        record["contexts"] = _split(record["contexts"], "\n\n")
    line = {fold(name): value for name, value in record.items()}
    side = "@main" if line["role"] == "baseline" else ""
    again = "" if str(line["round"]) == "1" else f"#{line['round']}"
    again += f".{line['attempt']}" if line.get("uncounted") is True else ""
    record.clear()
    record |= {
        "id": f"{line['rowid']}{side}{again}",
        "input": line.get("messages") or line["input"],
        "output": str(line.get("answer") or ""),
        "tool_calls": line.get("toolcalls"),
        TAG + "role": line["role"],
        TAG + "error": line.get("error"),
        TAG + "origin": "production" if line.get("personal") or line.get("source") == "reviewed" else None,
        **{name: line.get(name) for name in ("expected", "contexts", "tags")},
    }


def promptfoo_assertion(cell: str) -> dict[str, Any]:
    """Read a cell of promptfoo's `__expected` column, such as `icontains:bonjour` or plain text."""
    for alias, name in _PROMPTFOO_ALIASES.items():
        cell = name + cell.removeprefix(alias) if cell.startswith(alias) else cell
    if not (found := _PROMPTFOO_TYPE.fullmatch(cell)):
        return {"type": "equals", "value": cell}
    assertion: dict[str, Any] = {"type": found["type"]}
    kind, value = found["type"].removeprefix("not-"), (found["value"] or "").strip()
    if kind.endswith(("-all", "-any")):
        items = next(csv.reader([value.replace("\n", " ")], skipinitialspace=True, escapechar="\\"), [])
        assertion["value"] = [item.strip() for item in items if item.strip()] if '"' in value else value
    elif value:
        assertion["value"] = value
    if found["threshold"] or kind in ("latency", "cost", "levenshtein"):
        assertion["threshold"] = float(found["threshold"] or _PROMPTFOO_DEFAULT_THRESHOLD)
    return assertion


def promptfoo_test(row: Mapping[str, object]) -> dict[str, Any]:
    """Turn a row of promptfoo's table of tests into a test as its YAML has them. Raises ValueError."""
    test: dict[str, Any] = {"vars": {}, "assert": [], "metadata": {}, "options": {}}
    for name, cell in row.items():
        special, text = name.lower(), "" if cell is None else str(cell).strip()
        if not special.startswith("__"):
            test["vars"][name] = cell
        elif not text or special == "__metric" or special.startswith("__config:"):
            continue
        elif special.startswith("__expected"):
            test["assert"].append(promptfoo_assertion(text))
        elif special.startswith("__metadata:"):
            test["metadata"][name.partition(":")[2].removesuffix("[]")] = text
        elif special in ("__prefix", "__suffix"):
            test["options"][special[2:]] = str(cell)
        elif special in ("__description", "__threshold", "__provideroutput"):
            test[special[2:].replace("output", "Output")] = text
        else:
            raise ValueError(f"{name!r:.60} is not one of promptfoo's columns. Rename it.")
    for name, cell in row.items():
        if cell and name.lower() == "__metric":
            test["assert"] = [assertion | {"metric": str(cell)} for assertion in test["assert"]]
        elif cell and name.lower().startswith("__config:"):
            found = re.fullmatch(r"__config:__expected([1-9]\d{0,3})?:threshold", name.lower())
            if not found or int(found[1] or 1) > len(test["assert"]):
                raise ValueError(f"{name!r:.60} is not the threshold of one of the row's assertions.")
            test["assert"][int(found[1] or 1) - 1]["threshold"] = cell
    return test


def _promptfoo_row(record: Record, mapped: Collection[str]) -> None:
    test = promptfoo_test(record)
    record.clear()
    record |= {key: value for key, value in test.items() if value or key == "vars"}
    plain = [one["value"] for one in test["assert"] if one["type"] == "equals" and "value" in one]
    _promptfoo_test(record, mapped)
    if plain and "expected" not in mapped and not any(meaning_of(name) == "expected" for name in record):
        record["expected"] = plain


def _promptfoo_test(record: Record, mapped: Collection[str]) -> None:
    if not isinstance(variables := record["vars"], Mapping):
        return
    if record.pop("options", None):
        raise ValueError("a test's options change its prompt. Bring such tests over with `evals import`.")
    del record["vars"]
    record |= variables
    _rename(record, "providerOutput", "output")
    _lone_input(record, variables, mapped)


def _deepeval(record: Record, mapped: Collection[str]) -> None:
    """DeepEval joins passages with | in CSV and JSON Lines, and writes null for each field that is unset."""
    for name in ("context", "retrieval_context"):
        if isinstance(passages := _split(record.get(name) or None, "|"), list):
            record[name] = [
                _DEEPEVAL_SOURCE.sub("", one) if isinstance(one, str) else one for one in passages
            ]
    for name, field in (("tools_called", "tool_calls"), ("expected_tools", "expected_tool_calls")):
        if name in record and field not in record:
            calls = parsed(record.pop(name) or None)
            calls = re.split("[;,]", calls) if isinstance(calls, str) else calls
            record[field] = _calls(calls, "inputParameters", "input_parameters")
    for name in ("additional_metadata", "custom_column_key_values"):
        if isinstance(tags := parsed(record.get(name)), Mapping):
            del record[name]
            record |= {TAG + str(key): value for key, value in tags.items()}
    if isinstance(wanted := parsed(record.get("expectations")), Mapping) and "guidelines" not in record:
        del record["expectations"]
        record["guidelines"] = [
            f"The answer {key.replace('_', ' ')}: {rule}"
            for key in ("must", "must_not")
            if isinstance(rules := wanted.get(key), list)
            for rule in rules
        ]
    if record.get("actual_output") == "":
        record["actual_output"] = None


def _calls(calls: object, *keys: str) -> object:
    """Keep each tool call's name, and its arguments, which stand under one of `keys`."""
    if not isinstance(calls, list):
        return calls
    return [
        {"name": call.get("name"), "arguments": next(filter(None, map(call.get, (*keys, "arguments"))), None)}
        if isinstance(call, Mapping)
        else call
        for call in calls
    ]


def _ragas(record: Record, mapped: Collection[str]) -> None:
    if "output" not in mapped and not any(meaning_of(name) == "output" for name in record):
        _rename(record, "response" if "user_input" in record else "answer", "output")
    if "evolution_type" in record and record.get("ground_truth") == "nan":
        # This is what the generator of Ragas 0.1 writes when it found no answer.
        record["ground_truth"] = None
    if "reference_tool_calls" in record and "expected_tool_calls" not in record:
        record["expected_tool_calls"] = _calls(parsed(record.pop("reference_tool_calls")), "args")


def _both_kinds_of_passages(record: Record, mapped: Collection[str]) -> None:
    if "contexts" in mapped:
        return
    reference, retrieved = (
        next(name for name in names if name in record) for names in (_REFERENCE, _RETRIEVED)
    )
    if record[reference] in (None, ""):
        del record[reference]
    elif record[retrieved] in (None, ""):
        del record[retrieved]
    else:
        _rename(record, retrieved, "output_contexts")


def _langsmith(record: Record, mapped: Collection[str]) -> None:
    """An example's `outputs` are its reference. Those of a run, and of MLflow's rows, were recorded."""
    recorded = record.keys() & {"reference_outputs", "run_type", "expectations"}
    if isinstance(wanted := parsed(record.get("expectations")), Mapping):
        del record["expectations"]
        record |= wanted
    taken = {*mapped, *map(meaning_of, record)}
    renamed = {
        "inputs": "input",
        "outputs": "output" if recorded else "expected",
        "reference_outputs": "expected",
    }
    for name, field in renamed.items():
        _rename(record, name, TAG + name if field in taken else field)


def _langsmith_table(record: Record, mapped: Collection[str]) -> None:
    """LangSmith's CSV has a column for each key, such as `input_question` and `output_answer`."""
    for field, prefixes in (("input", ("input_", "inputs.")), ("expected", ("output_", "outputs."))):
        names = [name for name in record if name.startswith(prefixes) and not meaning_of(name)]
        if "input" not in mapped and field not in mapped and names:
            inner = {re.split("[_.]", name, maxsplit=1)[1]: parsed(record[name]) for name in names}
            if len(inner) == 1:
                del record[names[0]]
            record.setdefault(field, inner)


def _langfuse_table(record: Record, mapped: Collection[str]) -> None:
    """Langfuse's CSV writes each value as JSON, so a plain text has quotes around it."""
    for name, cell in record.items():
        if name.islower() and meaning_of(name) and isinstance(cell, str) and re.match('"|null$', cell):
            with suppress(ValueError):
                record[name] = json.loads(cell)


def squad_questions(article: Record) -> list[Record]:
    """Return the questions of an article in SQuAD's own nested file, or none if it is another record."""
    if "paragraphs" in article and article.keys() <= {"title", "paragraphs"}:
        paragraphs: Any = article["paragraphs"]
        with suppress(KeyError, TypeError):
            return [
                {"title": article.get("title"), "context": paragraph["context"], **question}
                for paragraph in paragraphs
                for question in paragraph["qas"]
            ]
    return []


def _squad(record: Record, mapped: Collection[str]) -> None:
    answers = parsed(record["answers"])
    spans: list[Any] = answers if isinstance(answers, list) else [answers]
    if "expected" in mapped or not all(
        isinstance(span, Mapping) and "answer_start" in span for span in spans
    ):
        return
    texts = spans[0].get("text") if isinstance(answers, Mapping) else [span.get("text") for span in spans]
    del record["answers"]
    record.setdefault("expected", texts)


def _mt_bench(record: Record, mapped: Collection[str]) -> None:
    """MT-Bench has one reference for each turn. Its copy on Hugging Face keeps the turns under `prompt`."""
    name = "turns" if "turns" in record else "prompt"
    turns, references = parsed(record[name]), parsed(record.get("reference"))
    if isinstance(turns, list) and all(isinstance(turn, str) for turn in turns):
        _rename(record, name, "turns")
        if isinstance(references, list) and len(references) == len(turns) and "expected" not in mapped:
            pairs = zip(turns, references, strict=True)
            record["turns"] = [{"input": turn, "expected": reference} for turn, reference in pairs]
            del record["reference"]


def _bfcl(record: Record) -> None:
    """BFCL keeps a list of messages for each turn, and the values that it accepts for each argument."""
    turns = parsed(record["question"])
    if not (isinstance(turns, list) and turns and all(isinstance(turn, list) for turn in turns)):
        return
    if len(turns) == 1:
        record["question"] = turns[0]
    else:
        del record["question"]
        record["turns"] = [turn[0] if len(turn) == 1 else {"input": turn} for turn in turns]
    truth = parsed(record.get("ground_truth"))
    _rename(record, "ground_truth", TAG + "ground_truth")
    if isinstance(truth, list) and all(isinstance(call, Mapping) for call in truth):
        record["expected_tool_calls"] = [
            {"name": name, "arguments": _only_accepted(accepted)}
            for call in truth
            for name, accepted in call.items()
        ]
    elif isinstance(truth, list) and all(isinstance(call, str) for call in truth):
        record["expected_tool_calls"] = [call.partition("(")[0] for call in truth]


def _holds_a_mapping(value: object) -> bool:
    return isinstance(value, Mapping) or (isinstance(value, list) and any(map(_holds_a_mapping, value)))


def _only_accepted(accepted: object) -> object:
    """Return the arguments if each has just one accepted value. Otherwise only the name can be compared."""
    if isinstance(accepted, Mapping) and all(
        # The values inside a nested mapping are lists of accepted ones too.
        isinstance(one, list) and len(one) == 1 and not _holds_a_mapping(one)
        for one in accepted.values()
    ):
        return {name: one[0] for name, one in accepted.items() if one != [""]}
    return None
