"""Reads the public data sets that tests and benchmarks share. Their SOURCE.md files give the credits."""

import csv
import json
import zlib
from pathlib import Path
from typing import Any, NamedTuple

EVOUNA_SYSTEMS = ("fid", "gpt35", "chatgpt", "gpt4", "newbing")


def evouna(folder: Path) -> list[dict[str, Any]]:
    """The questions that the labellers did not set aside, each with its accepted answers as `expected`."""
    rows = json.loads((folder / "evouna" / "NQ.json").read_bytes())
    return [
        row | {"expected": [text for text in row["golden_answer"].split("/") if text.strip()]}
        for row in rows
        if not row["improper"]
    ]


class Label(NamedTuple):
    """An answer, and whether people accepted it."""

    input: str
    expected: list[str]
    output: str
    label: bool


def is_for_tuning(question: str) -> bool:
    """`answer_match` was tuned on this half of the questions only, so report its figures on the other."""
    return zlib.crc32(question.encode()) % 2 == 0


def evouna_labels(folder: Path) -> list[Label]:
    return [
        Label(row["question"], row["expected"], row[f"answer_{system}"] or "", row[f"judge_{system}"])
        for row in evouna(folder)
        for system in EVOUNA_SYSTEMS
        if row[f"judge_{system}"] is not None
    ]


def nq301_labels(folder: Path) -> list[Label]:
    """NQ301 has no references, so they are taken from EVOUNA. Two questions that it lacks are left out."""
    rows = json.loads((folder / "evouna" / "NQ.json").read_bytes())
    references = {row["question"]: row["golden_answer"] for row in rows}
    with (folder / "nq301" / "NQ301_human.tsv").open(newline="", encoding="utf-8") as file:
        return [
            Label(row["Question"], accepted.split("/"), row["Model answer"], row["Acceptable?"] == "Yes")
            for row in csv.DictReader(file, delimiter="\t")
            if (accepted := references.get(row["Question"]))
        ]
