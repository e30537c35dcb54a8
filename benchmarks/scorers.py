"""Measures how well `contains` and `answer_match` agree with people and how fast they are, and what asking
a judge in both orders does for `preference`.

Run it as `python -m benchmarks.scorers`, with the public data in EVALS_TEST_DATA.
"""

import asyncio
import json
import random
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, cast

from evals_api.v1.rows_pb2 import ModelUsage, RowResult
from evals_server.core.rows import Answer, Row
from evals_server.diagnostics.calibrate import Agreement
from evals_server.judges.base import Judge, Prompt
from evals_server.scorers.base import TIE
from evals_server.scorers.catalog import parse_scorer
from evals_server.scorers.panel import build_panel
from tests.support.programs import shared_data_folder
from tests.support.public_data import Label, evouna_labels, is_for_tuning, nq301_labels

SCORERS = ("contains", "answer_match")
ANSWERS, ANSWER_BYTES = 5000, 1024


async def passes(scorer: str, labels: Sequence[Label]) -> tuple[list[bool], float]:
    """Return whether the scorer passes each answer, and the seconds that scoring took."""
    panel = await build_panel([parse_scorer(scorer)])
    work = [(Row("q", one.input, tuple(one.expected)), Answer(one.output), RowResult()) for one in labels]
    started = time.process_time()
    for row, answer, result in work:
        await panel.score(row, answer, result)
    seconds = time.process_time() - started
    return [result.scores[scorer].value == 1 for _, _, result in work], seconds


def long_answers(labels: Sequence[Label]) -> list[Label]:
    """Pad real answers to 1 KB with other real answers, so that each has its own numbers and typography."""
    chance, padded = random.Random(0), []
    for label in chance.sample(labels, ANSWERS):
        text = label.output
        while len(text) < ANSWER_BYTES:
            text += " " + chance.choice(labels).output
        padded.append(label._replace(output=text[:ANSWER_BYTES]))
    return padded


class _Replayed:
    """A judge that gives the picks which a real one gave to an LLMBar pair, in the order that it is shown."""

    model = "replayed"

    def __init__(self, pair: dict[str, Any]) -> None:
        self._pair = pair

    async def ask(self, prompt: Prompt, read: Callable[[dict[str, Any]], Any], usage: ModelUsage) -> Any:
        swapped = prompt.user.index("<one>") > prompt.user.index("<two>")
        winner = self._pair["results"][0][f"swap = {swapped}"]["winner"]
        return read({"winner": "A" if (winner == "1") != swapped else "B"})


async def both_orders(path: Path) -> Counter[str]:
    """Count the wrong picks in a file of LLMBar replies, and what `preference` makes of them."""
    tally: Counter[str] = Counter()
    for pair in json.loads(await asyncio.to_thread(path.read_bytes)):
        panel = await build_panel([parse_scorer("preference")], judge=cast(Judge, _Replayed(pair)))
        value = await panel.compare(Row("q", pair["input"]), Answer("<two>"), RowResult(answer="<one>"))
        for turn in pair["results"][0].values():
            outcome = "right" if turn["winner"] == str(pair["label"]) else "wrong"
            tally[outcome] += 1
            tally[f"{outcome} to tie"] += value == TIE
    return tally


async def main() -> None:
    evouna, nq301 = evouna_labels(shared_data_folder()), nq301_labels(shared_data_folder())
    for scorer in SCORERS:
        seconds = (await passes(scorer, long_answers(evouna)))[1]
        print(f"{scorer}: {ANSWERS:,} answers of 1 KB in {seconds:.2f} s")
        for name, labels in (("EVOUNA", evouna), ("NQ301", nq301)):
            held_out = [label for label in labels if not is_for_tuning(label.input)]
            for part, chosen in (("all", labels), ("held out", held_out)):
                passed = (await passes(scorer, chosen))[0]
                found = Agreement.of(zip(passed, (label.label for label in chosen), strict=True))
                wrong = found.false_passes / (found.false_passes + found.true_fails)
                print(
                    f"  {name}, {part}: {found.share:.1%} of {found.rows:,} agree; {wrong:.1%} of wrong pass"
                )
    tallies = {
        path.stem: await both_orders(path) for path in sorted(shared_data_folder().glob("llmbar/*.json"))
    }
    for name, tally in (tallies | {"all": sum(tallies.values(), Counter())}).items():
        picks = (f"{tally[f'{kind} to tie']} of {tally[kind]} {kind} picks" for kind in ("wrong", "right"))
        print(f"LLMBar, {name}: both orders turn {' and '.join(picks)} into ties")


if __name__ == "__main__":
    asyncio.run(main())
