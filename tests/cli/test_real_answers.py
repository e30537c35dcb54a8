"""Gates on real answers: EVOUNA's recorded ones (Wang et al., 2023), and a small model's live ones."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from aiohttp import web

from tests.support.programs import REPOSITORY

pytestmark = pytest.mark.slow

SUITE = """
suites:
  - name: evouna
    target:
      type: http-json
      url: {url}/gpt4
      request: {{id: "{{{{id}}}}", question: "{{{{input}}}}"}}
      answer_path: $.answer
    dataset: {{path: questions.jsonl}}
    scorers: [contains]
    thresholds: {{contains: {{tolerance: 0.05}}}}
"""


def plain_match(record, system):
    """A substring, ignoring case and spacing. `contains` also reads numbers, words and typography."""
    answer, *accepted = (
        " ".join(text.casefold().split())
        for text in (record[f"answer_{system}"], *record["golden_answer"].split("/"))
    )
    return any(text and text in answer for text in accepted)


async def test_gpt35_is_blocked_against_gpt4_and_the_reverse_passes(evals, http_app, shared_data):
    records = [
        row for row in json.loads((shared_data / "evouna" / "NQ.json").read_bytes()) if not row["improper"]
    ]

    async def replay(request):
        record = records[int((await request.json())["id"])]
        return web.json_response({"answer": record[f"answer_{request.path[1:]}"]})

    url = await http_app(replay)
    rows = [
        {"id": str(number), "input": record["question"], "expected": record["golden_answer"].split("/")}
        for number, record in enumerate(records)
    ]
    Path("questions.jsonl").write_text("\n".join(map(json.dumps, rows)))
    Path("suites.yaml").write_text(SUITE.format(url=url))

    worse = await evals("gate", "suites.yaml", "--candidate", f"{url}/gpt35", "--json")
    better = await evals("gate", "suites.yaml", "--candidate", f"{url}/gpt4", "--main", f"{url}/gpt35")

    gate = worse.json
    assert (worse.code, gate["verdict"], gate["rounds"], gate["candidate"]["rows"]) == (
        1,
        "VERDICT_FAIL",
        1,
        3020,
    )
    assert (better.code, better.out.split()[0]) == (0, "PASS")
    for side, system, plain_mean in (("candidate", "gpt35", 0.500), ("baseline", "gpt4", 0.610)):
        ours = {int(row["row_id"]): row["scores"]["contains"]["value"] for row in gate[side]["results"]}
        plain = [plain_match(record, system) for record in records]
        differing = [records[number] for number, matched in enumerate(plain) if matched != ours[number]]
        assert round(sum(plain) / len(plain), 3) == plain_mean
        assert gate[side]["metrics"]["contains"]["mean"] == pytest.approx(plain_mean, abs=0.003)
        # tests/scorers/test_matching.py accounts for each of these.
        assert len(differing) == {"gpt35": 24, "gpt4": 16}[system]


@pytest.mark.timeout(900)
def test_a_worse_system_prompt_scores_lower_on_a_real_model(model_server, tmp_path):
    script = REPOSITORY / "examples" / "real-model" / "gate.sh"
    env = os.environ | {"MODEL_URL": model_server}
    env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"

    done = subprocess.run([script, "--json"], cwd=tmp_path, env=env, capture_output=True, text=True)

    gate = json.loads(done.stdout)
    main, candidate = (gate[side]["metrics"]["contains"]["mean"] for side in ("baseline", "candidate"))
    assert (gate["candidate"]["rows"], gate["candidate"]["errors"]) == (20, 0)
    assert main > max(candidate, 0.6)
    # How far it falls depends on the CPU.
    assert done.returncode == (round(main - candidate, 6) > 0.05)
