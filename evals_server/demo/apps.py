"""Two builds of a bike-hire help desk, which differ only in the size of the chunks that they retrieve.

Each cuts its documents into chunks, ranks them by BM25, and answers with the best sentence.
"""

import asyncio
import json
import math
import re
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import asdict, dataclass
from importlib.resources import files

from aiohttp import web

from evals_server.core.errors import FailedPrecondition

MAIN_PORT = 8101
"""The port at which the bundled suite expects main. The candidate is on the next one."""
MAIN_CHUNK_WORDS = 80
CANDIDATE_CHUNK_WORDS = 24

_PASSAGES = 3
_SATURATION = 1.2
_LENGTH_WEIGHT = 0.75
_STOP_WORDS = re.compile(
    r"a|an|and|are|at|can|do|does|for|get|how|i|if|in|is|it|long|many|much|must|my|of|on|or|that|the|to"
    r"|what|when|where|you|your"
)


def bundled(name: str) -> str:
    """Return the text of one of the demo's files: its documents, questions or suite."""
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


@dataclass(frozen=True, slots=True)
class Passage:
    title: str
    text: str


def _terms(text: str) -> list[str]:
    words = re.findall(r"[a-z0-9]+", text.lower())
    return [
        re.sub(r"(?<=...)(ing|ies|ed|s|y)$", "", word) for word in words if not _STOP_WORDS.fullmatch(word)
    ]


def _chunks(documents: str, chunk_words: int) -> list[Passage]:
    passages, title = [], ""
    for paragraph in documents.split("\n\n"):
        if paragraph.startswith("# "):
            title = paragraph.removeprefix("# ")
            continue
        words = paragraph.split()
        starts = range(0, len(words), chunk_words)
        passages += [Passage(title, " ".join(words[start : start + chunk_words])) for start in starts]
    return passages


class Index:
    def __init__(self, documents: str, chunk_words: int) -> None:
        self._counts = {chunk: Counter(_terms(chunk.text)) for chunk in _chunks(documents, chunk_words)}
        total = len(self._counts)
        self._mean_length = sum(counts.total() for counts in self._counts.values()) / total
        found_in = Counter(term for counts in self._counts.values() for term in counts)
        self._rarity = {term: math.log(1 + (total - n + 0.5) / (n + 0.5)) for term, n in found_in.items()}

    def search(self, question: str) -> list[Passage]:
        terms = sorted(set(_terms(question)))
        scores = {passage: self._bm25(terms, counts) for passage, counts in self._counts.items()}
        best = sorted(scores, key=lambda passage: -scores[passage])[:_PASSAGES]
        return [passage for passage in best if scores[passage]]

    def answer(self, question: str, passages: list[Passage]) -> str:
        terms = set(_terms(question))
        sentences = [part for passage in passages for part in re.split(r"(?<=\.) ", passage.text)]
        return max(
            sentences,
            key=lambda sentence: math.fsum(self._rarity[term] for term in terms & set(_terms(sentence))),
            default="I could not find that in the help centre.",
        )

    def _bm25(self, terms: list[str], counts: Counter[str]) -> float:
        damping = _SATURATION * (1 - _LENGTH_WEIGHT + _LENGTH_WEIGHT * counts.total() / self._mean_length)
        return sum(
            self._rarity[term] * counts[term] / (counts[term] + damping) for term in terms if term in counts
        )


Reply = dict[str, object]
Pipeline = Callable[[Index, str], Reply]


def respond(index: Index, question: str) -> Reply:
    passages = index.search(question)
    return {"answer": index.answer(question, passages), "sources": [asdict(passage) for passage in passages]}


@asynccontextmanager
async def serving_app(
    chunk_words: int, *, port: int = 0, pause: float = 0.0, pipeline: Pipeline = respond
) -> AsyncIterator[str]:
    """Serve one build and yield its origin. `pause` stands for the seconds that a model would take."""
    index = Index(bundled("help-centre.md"), chunk_words)

    async def ask(request: web.Request) -> web.Response:
        try:
            question = json.loads(await request.read())["question"]
        except (ValueError, KeyError, TypeError, RecursionError):
            question = None
        if not isinstance(question, str):
            return web.json_response({"error": 'Send JSON like {"question": "..."}.'}, status=400)
        await asyncio.sleep(pause)
        return web.json_response(await asyncio.to_thread(pipeline, index, question))

    app = web.Application()
    app.router.add_post("/ask", ask)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, "127.0.0.1", port).start()
        except OSError:
            raise FailedPrecondition(
                f"Port {port} cannot be opened. The apps may be running already; if not, give another --port."
            ) from None
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()
