"""Evaluates one Python function with evals or with pydantic-evals: `TOOL sync|async ROWS REPEATS`.

It prints the seconds that each repeat took in this process, from a list of rows to the scores.
"""

import re
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from benchmarks.peers.job import PATTERN, require_all_passed

_CONCURRENCY = 8

Rows = list[dict[str, str]]


def answer(question: str) -> str:
    return f"It is at depot {question[15:-1]}."


async def answer_later(question: str) -> str:
    return answer(question)


def with_evals(function: Callable[[str], Any], rows: Rows) -> float:
    from evals_server import run

    limits = {"contains": {"min": 1}, "regex": {"min": 1}}
    scorers = ["contains", {"regex": {"pattern": PATTERN}}]
    result = run(function, rows=rows, scorers=scorers, thresholds=limits, concurrency=_CONCURRENCY)
    result.assert_passed()
    return sum(result.metrics[name].candidate for name in limits) * len(rows)


def with_pydantic_evals(function: Callable[[str], Any], rows: Rows) -> float:
    from pydantic_evals import Case, Dataset
    from pydantic_evals.evaluators import Evaluator, EvaluatorContext

    @dataclass
    class ContainsExpected(Evaluator[str, str]):
        def evaluate(self, ctx: EvaluatorContext[str, str]) -> bool:
            return ctx.expected_output in ctx.output

    @dataclass
    class Matches(Evaluator[str, str]):
        def evaluate(self, ctx: EvaluatorContext[str, str]) -> bool:
            return bool(re.search(PATTERN, ctx.output))

    cases = [Case(name=row["id"], inputs=row["input"], expected_output=row["expected"]) for row in rows]
    dataset = Dataset(name="speed", cases=cases, evaluators=[ContainsExpected(), Matches()])
    report = dataset.evaluate_sync(function, max_concurrency=_CONCURRENCY, progress=False)
    return sum(result.value for case in report.cases for result in case.assertions.values())


def main(tool: str, kind: str, size: str, repeats: str) -> None:
    evaluate = {"evals": with_evals, "pydantic-evals": with_pydantic_evals}[tool]
    rows = [
        {"id": f"q{number}", "input": f"Where is order {number}?", "expected": f"depot {number}"}
        for number in range(int(size))
    ]
    for _ in range(int(repeats)):
        started = time.perf_counter()
        passed = evaluate(answer if kind == "sync" else answer_later, rows)
        print(time.perf_counter() - started)
        require_all_passed(passed, 2 * len(rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
