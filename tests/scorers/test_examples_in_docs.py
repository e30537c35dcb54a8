"""The examples on the pages about targets, judges, scorers and agents."""

import re

import pytest
import yaml
from aiohttp import web

from evals_api.v1.results_pb2 import VERDICT_FAIL, VERDICT_PASS
from evals_server.config.loading import load_config
from tests.support.gates import run
from tests.support.programs import REPOSITORY
from tests.support.scores import outcome


def examples(page, language="yaml"):
    text = (REPOSITORY / "docs" / f"{page}.md").read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


WHOLE, *FRAGMENTS = [text for page in ("agents", "targets", "judges", "scorers") for text in examples(page)]


@pytest.mark.parametrize("text", FRAGMENTS, ids=range(len(FRAGMENTS)))
def test_a_fragment_loads_in_a_suite_file(tmp_path, text):
    given = yaml.safe_load(text)
    given = {"scorers": given} if isinstance(given, list) else given
    judge = given.pop("judge", {"url": "http://127.0.0.1:1", "model": "m"})
    given = {"dataset": given} if "rows" in given else given
    target = {"type": "openai-chat", "url": "http://127.0.0.1:1", "model": "m"}
    suite = {"name": "example", "target": target, **given}
    (tmp_path / "suites.yaml").write_text(yaml.safe_dump({"suites": [suite], "judge": judge}))

    config = load_config(tmp_path / "suites.yaml", {"JUDGE_API_KEY": "example-key", "JUDGE_MODEL": "m"})

    assert config.judge.model == judge["model"].replace("${JUDGE_MODEL}", "m")


@pytest.mark.parametrize(("remembers", "verdict"), [(True, VERDICT_PASS), (False, VERDICT_FAIL)])
async def test_the_agents_suite_needs_an_agent_with_memory(
    services, http_app, monkeypatch, remembers, verdict
):
    threads = {}

    async def agent(request):
        asked = await request.json()
        first = threads.setdefault(asked["thread_id"], asked["message"])
        if "cost" in asked["message"]:
            return web.json_response({"answer": "12 euros", "steps": [{"name": "price"}]})
        return web.json_response({"answer": f"You said: {first}" if remembers else "Hello.", "steps": []})

    monkeypatch.setenv("TARGET_URL", await http_app(agent))

    assert (await run(await services(WHOLE))).verdict == verdict


async def test_the_python_scorer(panel_of, tmp_path):
    [source] = examples("scorers", "python")
    (tmp_path / "checks.py").write_text(source)
    panel = await panel_of({"python": {"function": "checks:is_short"}}, folder=tmp_path)

    assert [await outcome(panel, "word " * words) for words in (50, 51)] == [1, 0]
