"""Starter questions, and the smoke suite that the service runs when it has no suite file."""

from collections.abc import Mapping

from evals_server.config.suites import Dataset
from evals_server.core.errors import InvalidInput, suggest
from evals_server.datasets.rows import parse_row

_CHAT: list[tuple[str, str | list[str]]] = [
    ("What is the capital of France?", "Paris"),
    ("What is the capital of Japan?", "Tokyo"),
    ("What is the capital of Italy?", "Rome"),
    ("Which planet is known as the Red Planet?", "Mars"),
    ("Which is the largest planet in the solar system?", "Jupiter"),
    ("Which is the largest ocean on Earth?", "Pacific"),
    ("Who wrote Romeo and Juliet?", "Shakespeare"),
    ("Who painted the Mona Lisa?", ["Leonardo", "da Vinci"]),
    ("How many days are there in a week?", ["7", "seven"]),
    ("How many legs does a spider have?", ["8", "eight"]),
    ("What is 12 plus 30?", ["42", "forty-two"]),
    ("In which year did the Second World War end?", "1945"),
    ("On which continent is Kenya?", "Africa"),
    ("What is the official language of Brazil?", "Portuguese"),
    ("What is the highest mountain above sea level?", "Everest"),
    ("Which month comes after September?", "October"),
    ("In which country are the pyramids of Giza?", "Egypt"),
    ("Which organ pumps blood through the body?", "heart"),
    ("Which gas do plants take in for photosynthesis?", ["carbon dioxide", "CO2"]),
    ("Who was the first person to walk on the Moon?", "Armstrong"),
]

_RAG = [
    "What are these documents about?",
    "Summarise the most important points in the documents.",
    "Who are the documents written for?",
    "Which terms do the documents define, and how?",
    "Describe one process or procedure from the documents.",
    "Which rules or requirements do the documents state?",
    "Which numbers, dates or limits do the documents give?",
    "Which people, teams or organisations do the documents name?",
    "Which risks, warnings or exceptions do the documents mention?",
    "According to the documents, what should a newcomer do first?",
]

CHAT_STARTERS: list[dict[str, object]] = [{"input": asked, "expected": right} for asked, right in _CHAT]
"""Each has one right answer, though it may have two spellings."""

RAG_STARTERS: list[dict[str, object]] = [{"input": asked} for asked in _RAG]
"""They suit any documents, so they have no right answer."""

AGENT_STARTERS: list[dict[str, object]] = [
    {"input": "Which city is the capital of Norway?", "expected_output": "Oslo"},
    {"input": "In one sentence, which force keeps the Moon in its orbit?", "expected_output": "gravity"},
    {"input": "Give the French word for 'cat'.", "expected_output": "chat"},
    {"input": "What is 17 plus 25?", "expected_output": "42"},
    {"input": "Which colour do blue and yellow paint make?", "expected_output": "green"},
]
"""They are for a Recif agent that has no dataset yet, so they use Recif's field names."""


VARIABLES = {
    "type": "TARGET_TYPE",
    "url": "TARGET_URL",
    "model": "TARGET_MODEL",
    "api_key_env": "TARGET_API_KEY",
}

_NAMES = {"openai-chat": "chat-smoke", "seagit-rag": "rag-smoke"}
_RUBRIC = (
    "Is the answer correct, and does it answer the question? Where an expected answer is given, "
    "the answer must agree with it. Wording and length do not matter."
)


def smoke_suite(environ: Mapping[str, str], *, judged: bool) -> dict[str, object]:
    """Build the smoke suite as a suite file would hold it, without its dataset."""
    target = {key: value for key, name in VARIABLES.items() if (value := environ.get(name, "").strip())}
    if "url" not in target:
        raise InvalidInput(
            "There is no suite file, and TARGET_URL is not set. Give a suite file (`evals init` writes one), "
            "or set TARGET_URL to the app's address."
        )
    kind = target.setdefault("type", "openai-chat" if "model" in target else "seagit-rag")
    if kind not in _NAMES:
        raise InvalidInput(f"TARGET_TYPE: {kind!r:.60} has no built-in suite. {suggest(kind, _NAMES)}")
    if "api_key_env" in target:
        target["api_key_env"] = VARIABLES["api_key_env"]
    scorers: list[object] = ["contains", "latency_ms"]
    thresholds = {"contains": {"min": 0.8}, "latency_ms": {"max": 10_000.0}}
    if judged:
        scorers.append({"judge": {"rubric": _RUBRIC}})
        thresholds["judge"] = {"min": 0.5, "tolerance": 0.1}
    if kind == "seagit-rag":
        target.pop("model", None)
        if judged:
            scorers.append("ragas.faithfulness")
            thresholds["ragas.faithfulness"] = {"min": 0.7, "tolerance": 0.05}
            if environ.get("JUDGE_EMBEDDING_MODEL", "").strip():
                scorers.append("ragas.answer_relevancy")
                thresholds["ragas.answer_relevancy"] = {"tolerance": 0.1}
    return {"name": _NAMES[kind], "target": target, "scorers": scorers, "thresholds": thresholds}


def smoke_dataset(name: str) -> Dataset:
    starters = CHAT_STARTERS if name == _NAMES["openai-chat"] else RAG_STARTERS
    return Dataset(rows=tuple(map(parse_row, starters)), starter_file=f"{name}.jsonl")
