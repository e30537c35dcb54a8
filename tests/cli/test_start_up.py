"""The shortcut that a run takes when it imports aiohttp changes nothing for other code."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from evals_server.config.loading import load_config

OVER_HTTP = {"type": "openai-chat", "url": "http://app.test", "model": "m"}
OWN_CODE = {"function": "json:dumps"}


@pytest.mark.parametrize(
    ("settings", "only_http"),
    [
        ({}, True),
        ({"scorers": [{"assert": [{"type": "contains", "value": "a"}]}]}, True),
        ({"scorers": [{"python": OWN_CODE}]}, False),
        ({"scorers": [{"assert": [{"type": "python", "config": OWN_CODE}]}]}, False),
        ({"target": {"type": "python", **OWN_CODE}}, False),
        ({"candidate": {"type": "python", **OWN_CODE}}, False),
    ],
)
def test_a_suite_knows_whether_it_runs_the_users_code(settings, only_http, tmp_path):
    rows = [{"input": "Why?", "expected": "a"}]
    suite = {"name": "s", "target": OVER_HTTP, "dataset": {"rows": rows}, "scorers": ["contains"]}
    (path := Path(tmp_path, "suites.yaml")).write_text(json.dumps({"suites": [suite | settings]}))

    assert load_config(path).suite().is_only_http == only_http


@pytest.mark.slow
@pytest.mark.parametrize("own", [{}, {"SSL_CERT_FILE": "company.pem"}])
def test_the_certificate_variable_is_put_back(own):
    code = (
        "import os; from evals_server.http.network import import_aiohttp_quickly; "
        "import_aiohttp_quickly(); os.system('echo ${SSL_CERT_FILE-unset}')"
    )
    env = {name: value for name, value in os.environ.items() if name != "SSL_CERT_FILE"} | own

    printed = subprocess.check_output([sys.executable, "-c", code], env=env, text=True)

    assert printed.strip() == own.get("SSL_CERT_FILE", "unset")
