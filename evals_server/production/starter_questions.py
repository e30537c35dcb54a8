"""Picks distinct real questions from an app's traces, as the start of its own dataset."""

import asyncio
from collections.abc import Iterable
from contextlib import aclosing
from dataclasses import dataclass, field

from evals_server.config.suites import OnlineSettings
from evals_server.core.errors import FailedPrecondition, NotFound, Unavailable
from evals_server.core.text import fingerprint
from evals_server.integrations.mlflow.client import OLDEST_FOR_TRACES, Mlflow
from evals_server.integrations.mlflow.traces import BATCH, BatchReader, Trace, pages

MOST_TRACES = 5000

_AT_ONCE = 8


@dataclass(slots=True)
class Gathered:
    rows: list[dict[str, object]] = field(default_factory=list)
    """Dataset lines, with `expected` blank."""
    traces: int = 0
    unreadable: int = 0


async def gather_questions(source: OnlineSettings, limit: int, known: Iterable[str] = ()) -> Gathered:
    """Collect the newest distinct questions, skipping `known` ones, which gates have put in the traces."""
    gathered, seen = Gathered(), set(map(_key, known))
    async with Mlflow() as mlflow:
        await mlflow.require(OLDEST_FOR_TRACES, "Traces")
        if (experiment := await mlflow.find_experiment(source.experiment)) is None:
            raise NotFound(f"{mlflow.where} has no experiment {source.experiment!r}. Check its name.")

        reader, turns = BatchReader(mlflow), asyncio.Semaphore(_AT_ONCE)

        async def question_of(trace: Trace) -> str:
            gathered.traces += 1
            try:
                async with turns:
                    exchange = await reader.read(trace)
            except (FailedPrecondition, Unavailable):
                gathered.unreadable += 1
                return ""
            # A follow-up such as "And on Sundays?" means nothing on its own.
            return "" if exchange.messages else exchange.question.strip()

        listed: set[str] = set()
        async with aclosing(pages(mlflow, experiment)) as listing:
            async for page in listing:
                chosen = [t for t in page if t.id not in listed and source.selector.matches(t.tags)]
                listed.update(trace.id for trace in page)
                for start in range(0, len(chosen), BATCH):
                    batch = chosen[start : start + BATCH]
                    await reader.fetch(batch)
                    for question in await asyncio.gather(*map(question_of, batch)):
                        if (key := _key(question)) and key not in seen and len(gathered.rows) < limit:
                            seen.add(key)
                            gathered.rows.append(_line(key, question))
                    if len(gathered.rows) == limit:
                        return gathered
                if len(listed) >= MOST_TRACES:
                    break
    return gathered


def _key(question: str) -> str:
    return " ".join(question.casefold().split()).rstrip("?!. ")


def _line(key: str, question: str) -> dict[str, object]:
    return {"id": fingerprint(key)[:12], "input": question, "expected": "", "tags": {"origin": "production"}}
