"""Plants faults in the demo's retrieval and answering, and counts the lost rows that get the right cause.

python -m benchmarks.causes
"""

import asyncio
import os
import re
import tempfile
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

from evals_api.v1 import results_pb2 as pb
from evals_api.v1.gate_pb2 import StartEvaluationRequest
from evals_server.config.loading import load_config
from evals_server.core.caller import LOCAL
from evals_server.demo.apps import (
    MAIN_CHUNK_WORDS,
    Index,
    Passage,
    Pipeline,
    Reply,
    bundled,
    respond,
    serving_app,
)
from evals_server.jobs.context import open_services
from evals_server.services import rpcs

Retrieve = Callable[[Index, str], list[Passage]]
Write = Callable[[Index, str, list[Passage]], str]


def pipeline(retrieve: Retrieve = Index.search, write: Write = Index.answer) -> Pipeline:
    def faulty(index: Index, question: str) -> Reply:
        passages = retrieve(index, question)
        return {"answer": write(index, question, passages), "sources": list(map(asdict, passages))}

    return faulty


@dataclass(frozen=True)
class Fault:
    cause: pb.Cause.ValueType
    pipeline: Pipeline = respond
    chunk_words: int = MAIN_CHUNK_WORDS


def _other_figures(text: str) -> str:
    return re.sub(r"\d+", lambda number: str(int(number[0]) + 7), text)


def _retrieving(retrieve: Retrieve) -> Fault:
    return Fault(pb.CAUSE_PASSAGE_MISSED, pipeline(retrieve))


def _answering(cause: pb.Cause.ValueType, change: Callable[[str], str]) -> Fault:
    return Fault(cause, pipeline(write=lambda index, asked, passages: change(index.answer(asked, passages))))


def _first_half(text: str) -> str:
    return " ".join(text.split()[: len(text.split()) // 2])


FAULTS = {
    **{f"chunks of {n} words": Fault(pb.CAUSE_PASSAGE_MISSED, chunk_words=n) for n in (8, 16, 24, 40)},
    "the best passage is dropped": _retrieving(lambda index, asked: index.search(asked)[1:]),
    "the index is empty": _retrieving(lambda index, asked: []),
    "the query is cut": _retrieving(lambda index, asked: index.search(asked[:14])),
    "one query for all": _retrieving(lambda index, asked: index.search("lost property and helmets")),
    "the documents are out of date": _retrieving(
        lambda index, asked: [Passage(one.title, _other_figures(one.text)) for one in index.search(asked)]
    ),
    "it reads only the last passage": Fault(
        pb.CAUSE_PASSAGES_RIGHT, pipeline(write=lambda index, asked, found: index.answer(asked, found[-1:]))
    ),
    "it copies the first sentence": Fault(
        pb.CAUSE_PASSAGES_RIGHT,
        pipeline(write=lambda index, asked, found: found[0].text.split(". ")[0] + "."),
    ),
    "it invents figures": _answering(pb.CAUSE_PASSAGES_RIGHT, _other_figures),
    "it refuses": _answering(pb.CAUSE_REFUSED, lambda _: "I’m sorry, but I can’t help with that."),
    "it says that it does not know": _answering(pb.CAUSE_REFUSED, lambda _: "I don't have that information."),
    "its answers are cut": _answering(pb.CAUSE_CUT_OR_EMPTY, _first_half),
    "its answers are empty": _answering(pb.CAUSE_CUT_OR_EMPTY, lambda _: ""),
    "its replies have no answer": Fault(pb.CAUSE_CALL_FAILED, lambda index, asked: {"error": "broken"}),
}


async def causes_found(folder: Path, fault: Fault) -> Counter[pb.Cause.ValueType]:
    """Gate a build with this fault against the demo's main, and count the causes of its lost rows."""
    async with (
        serving_app(MAIN_CHUNK_WORDS) as main,
        serving_app(fault.chunk_words, pipeline=fault.pipeline) as url,
    ):
        (folder / "questions.jsonl").write_text(bundled("questions.jsonl"))
        (folder / "suites.yaml").write_text(bundled("suites.yaml").replace("http://127.0.0.1:8101", main))
        async with open_services(load_config(folder / "suites.yaml")) as svc:
            request = StartEvaluationRequest(candidate=pb.Deployment(url=url), wait=True)
            gate = (await rpcs.call(svc, LOCAL, "Gate.StartEvaluation", request)).evaluation
    return Counter({found.cause: found.count for found in gate.comparison.causes})


async def main() -> None:
    right = lost = 0
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"EVALS_HOME": folder, "EVALS_DATABASE_URL": ""}
        for name, fault in FAULTS.items():
            found = await causes_found(Path(folder), fault)
            right, lost = right + found[fault.cause], lost + found.total()
            wrong = {pb.Cause.Name(cause): rows for cause, rows in found.items() if cause != fault.cause}
            print(f"{name:<34}{found[fault.cause]:>3} of {found.total():>2}  {wrong or ''}")
    print(f"{right} of {lost} lost rows got the right cause: {right / lost:.1%}")


if __name__ == "__main__":
    asyncio.run(main())
