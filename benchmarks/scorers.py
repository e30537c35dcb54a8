"""Measures the scorers that need no judge: their agreement with people, and their speed.

Run it as `python -m benchmarks.scorers`. Agreement needs the public data in EVALS_TEST_DATA.
"""

import asyncio
import random
import time
from collections.abc import Sequence

from evals_api.v1.rows_pb2 import RowResult
from evals_server.core.rows import Answer, Row
from evals_server.diagnostics.calibrate import Agreement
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


if __name__ == "__main__":
    asyncio.run(main())
