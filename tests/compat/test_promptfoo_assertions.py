"""The real promptfoo gives each case the result that tests/scorers/test_assertions.py requires of us."""

import json

import pytest

from tests.compat import promptfoo
from tests.support.assertion_cases import ROWS, TAGS

pytestmark = [pytest.mark.compat, pytest.mark.timeout(900)]

APP = """
module.exports = class {
  id() { return "app"; }
  async callApi(prompt, { vars }) {
    const { text, latency_ms, cost_usd } = require("./answers.json")[vars.number];
    return { output: text, latencyMs: latency_ms, cost: cost_usd };
  }
};
"""
JUDGE = """
module.exports = class {
  id() { return "judge"; }
  async callApi(prompt) {
    const score = Number(prompt.match(/grade ([0-9.]+)/)[1]);
    return { output: JSON.stringify({ reason: "So.", score, pass: score >= 0.5 }) };
  }
};
"""


def test_promptfoo_passes_and_fails_the_same_answers(tmp_path):
    cases = [
        (row, answer, answer in passing) for row, passing, failing in ROWS for answer in passing + failing
    ]
    answers = [{"text": one} if isinstance(one, str) else {"text": "Oslo", **one} for _, one, _ in cases]
    config = {
        "prompts": ["Question {{number}}"],
        "providers": ["file://app.cjs"],
        "defaultTest": {"options": {"provider": "file://judge.cjs"}},
        "tests": [row | {"vars": TAGS | {"number": number}} for number, (row, _, _) in enumerate(cases)],
    }
    files = {"app.cjs": APP, "judge.cjs": JUDGE, "answers.json": json.dumps(answers)}
    for name, text in (files | {"config.json": json.dumps(config)}).items():
        (tmp_path / name).write_text(text)

    results = promptfoo.evaluate(tmp_path / "config.json")

    differing = [case for case, result in zip(cases, results, strict=True) if result["success"] != case[2]]
    assert differing == []
