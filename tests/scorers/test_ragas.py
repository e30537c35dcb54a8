import json
import os
import sys

import pytest

from evals_server.core.errors import FailedPrecondition
from evals_server.core.rows import Answer, Message
from tests.support.bedrock import ScriptedBedrock
from tests.support.judges import ScriptedJudge
from tests.support.scores import outcome, score

pytestmark = pytest.mark.slow

QUESTION, EXPECTED = "What is the capital of Norway?", "Oslo is the capital. It lies by a fjord."
ANSWER = Answer(
    "Oslo, which is huge and old.", contexts=("Cats purr.", "Oslo is the capital.", "Oslo is old.")
)
CLAIMS = {"statements": ["Oslo is the capital.", "Oslo is huge.", "Oslo is old."]}
INFERRED = ["What is the capital?", "Which city is huge?", "What is the old capital of Norway?"]


def verdicts(key, *values):
    return [
        {"statement": claim, "reason": "See the passages.", key: value}
        for claim, value in zip(CLAIMS["statements"], values, strict=False)
    ]


def useful(*values):
    return [{"reason": "See the passage.", "verdict": value} for value in values]


def prompts(judge):
    return [call.user for call in judge.calls]


def plain_model(client):
    """A model for Ragas on OpenAI's own client, with none of our code in between."""
    from ragas.llms.base import InstructorBaseRagasLLM

    class PlainModel(InstructorBaseRagasLLM):
        generate = None

        async def agenerate(self, prompt, response_model):
            messages = [{"role": "user", "content": prompt}]
            reply = await client.chat.completions.create(model="m", messages=messages)
            return response_model.model_validate_json(reply.choices[0].message.content)

    return PlainModel()


@pytest.mark.parametrize(
    ("kind", "ragas_class", "inputs", "replies"),
    [
        (
            "faithfulness",
            "Faithfulness",
            ["response", "retrieved_contexts"],
            [CLAIMS, {"statements": verdicts("verdict", 1, 0, 1)}],
        ),
        (
            "answer_relevancy",
            "AnswerRelevancy",
            ["response"],
            [{"question": question, "noncommittal": 0} for question in INFERRED],
        ),
        ("context_precision", "ContextPrecision", ["reference", "retrieved_contexts"], useful(0, 1, 1)),
        (
            "context_recall",
            "ContextRecall",
            ["reference", "retrieved_contexts"],
            [{"classifications": verdicts("attributed", 1, 0)}],
        ),
    ],
)
@pytest.mark.parametrize("scripted", [ScriptedJudge, ScriptedBedrock])
async def test_equals_ragas_called_directly(panel_of, http_app, scripted, kind, ragas_class, inputs, replies):
    from openai import AsyncOpenAI
    from ragas.embeddings import OpenAIEmbeddings
    from ragas.metrics import collections

    ours, theirs = scripted(*replies), ScriptedJudge(*replies)
    given = {"response": ANSWER.text, "reference": EXPECTED, "retrieved_contexts": list(ANSWER.contexts)}
    async with AsyncOpenAI(base_url=await http_app(theirs.handle), api_key="none") as client:
        embeddings = {"embeddings": OpenAIEmbeddings(client, "e")} if kind == "answer_relevancy" else {}
        metric = getattr(collections, ragas_class)(llm=plain_model(client), **embeddings)
        direct = await metric.ascore(user_input=QUESTION, **{name: given[name] for name in inputs})

    panel = await panel_of(f"ragas.{kind}", judge=ours)
    value = await outcome(panel, ANSWER, input=QUESTION, expected=(EXPECTED,))

    assert 0 < direct.value < 1
    assert value == pytest.approx(direct.value, abs=1e-9)
    assert len(ours.calls) == len(theirs.calls) == len(replies)
    assert prompts(ours) == prompts(theirs)
    assert await outcome(panel, ANSWER, input=QUESTION, expected=(EXPECTED,)) == value
    assert len(ours.calls) == len(replies)


@pytest.mark.parametrize(
    ("kind", "answer", "replies", "wanted"),
    [
        pytest.param("context_precision", ANSWER, useful(1, 0, 0), 1, id="perfect-is-exactly-1"),
        pytest.param("context_precision", ANSWER, useful(7), "errored", id="verdict-of-7"),
        pytest.param("context_recall", ANSWER, [{"classifications": []}], "errored", id="no-classifications"),
        pytest.param("faithfulness", ANSWER, [CLAIMS, {"statements": []}], "errored", id="no-verdicts"),
        pytest.param("faithfulness", ANSWER, [{"score": 1}], "errored", id="wrong-shape"),
        pytest.param(
            "faithfulness",
            Answer("No idea, sorry.", contexts=("Oslo",)),
            [{"statements": []}],
            "skipped",
            id="no-claims",
        ),
        pytest.param("faithfulness", Answer("Oslo"), [], "skipped", id="no-passages"),
        pytest.param("context_recall", Answer("Oslo"), [], "skipped", id="nothing-retrieved"),
        pytest.param("answer_relevancy", Answer(""), [], 0, id="empty-answer"),
        pytest.param("answer_relevancy", ANSWER, [{"question": "?", "noncommittal": 1}], 0, id="evasive"),
    ],
)
async def test_edge_cases(panel_of, kind, answer, replies, wanted):
    panel = await panel_of(f"ragas.{kind}", judge=ScriptedJudge(*replies))

    assert await outcome(panel, answer, expected=(EXPECTED,), contexts=("Not retrieved.",)) == wanted


async def test_the_reason_names_the_unsupported_claim_and_the_judge_sees_the_conversation(panel_of):
    judge = ScriptedJudge(CLAIMS, {"statements": verdicts("verdict", 1, 0, 1)})
    turns = (Message("user", "I am in Norway."), Message("user", "Capital?"))

    result = await score(await panel_of("ragas.faithfulness", judge=judge), ANSWER, messages=turns)

    assert result.scores["ragas.faithfulness"].reason == (
        "2 of 3 statements are supported. Not so: Oslo is huge. (See the passages.)"
    )
    assert "I am in Norway." in judge.calls[0].user
    assert json.dumps(judge.calls[1].schema).count('"additionalProperties": false') == 2


async def test_the_best_of_several_expected_answers_counts(panel_of):
    judge = ScriptedJudge(
        lambda call: {"classifications": verdicts("attributed", int("Kristiania" in call.user))}
    )

    assert await outcome(
        await panel_of("ragas.context_recall", judge=judge), ANSWER, expected=("A", "Kristiania")
    )


async def test_telemetry_is_off_and_a_missing_extra_names_the_install_command(panel_of, monkeypatch):
    monkeypatch.delenv("RAGAS_DO_NOT_TRACK")
    monkeypatch.delitem(sys.modules, "evals_server.scorers.ragas_bridge", raising=False)
    monkeypatch.setitem(sys.modules, "ragas", None)

    with pytest.raises(FailedPrecondition, match=r"pip install .*\[ragas\]"):
        await panel_of("ragas.faithfulness", judge=ScriptedJudge())
    assert os.environ["RAGAS_DO_NOT_TRACK"] == "true"
