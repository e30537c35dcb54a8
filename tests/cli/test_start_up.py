"""What a service that is set up only by its environment needs before it starts."""

import os

import pytest

from evals_server.config.loading import load_config
from evals_server.jobs.context import open_services
from tests.support.gates import call, quiz_suite
from tests.support.judges import ScriptedJudge

URL = "http://127.0.0.1:9"


@pytest.mark.parametrize(
    "settings",
    [
        pytest.param({"target": {"api_key_env": "ABSENT_KEY"}}, id="target"),
        pytest.param({"candidate": {"api_key_env": "ABSENT_KEY"}}, id="one-side"),
        pytest.param({"top": {"judge": {"url": URL, "model": "m", "api_key_env": "ABSENT_KEY"}}}, id="judge"),
    ],
)
async def test_an_unset_key_stops_start_up_by_its_name(evals, tmp_path, settings):
    (tmp_path / "suites.yaml").write_text(quiz_suite(URL, **settings))

    outcome = await evals("serve", "suites.yaml", "--http-port", 0, "--grpc-port", 0)

    assert outcome.code == 2
    assert "ABSENT_KEY (api_key_env), which is not set" in outcome.err


@pytest.mark.slow
async def test_answer_relevancy_is_measured_with_no_suite_file(http_app):
    judge = ScriptedJudge({"question": "When is it open?", "noncommittal": 0, "statements": []})
    os.environ.update(TARGET_URL=URL, JUDGE_URL=await http_app(judge.handle))
    os.environ.update(JUDGE_MODEL="judge", JUDGE_EMBEDDING_MODEL="vectors")

    async with open_services(load_config(None)) as svc:
        rows = [{"input": "When is it open?", "output": "At nine."}]
        scored = await call(svc, "Runs.Score", suite="rag-smoke", rows=rows)

    assert scored.metrics["ragas.answer_relevancy"].mean == pytest.approx(1)
    assert "When is it open?" in judge.embedded
