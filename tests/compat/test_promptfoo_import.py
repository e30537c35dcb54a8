"""Imported configs pass and fail the same tests as promptfoo itself. With -s, it prints both tools' times."""

import json
import sys
from pathlib import Path

import pytest

from evals_server.config.promptfoo.importer import import_promptfoo
from tests.compat import promptfoo
from tests.support import promptfoo_configs
from tests.support.promptfoo_configs import CONFIGS, write_config

pytestmark = pytest.mark.compat

PORT = 8123
# It runs inside the network namespace, where it starts the app and then times each tool.
BOTH = f"""
import asyncio, json, os, socket, subprocess, sys, time
from pathlib import Path
from evals_server.cli.backend import LocalBackend

app, peer, evals, command = sys.argv[1:]
os.environ["TARGET_API_KEY"] = "key"
server = subprocess.Popen([sys.executable, app, "{PORT}"])
try:
    while socket.socket().connect_ex(("127.0.0.1", {PORT})):
        assert server.poll() is None
        time.sleep(0.05)

    def timed(*commands):
        start = time.perf_counter()
        for one in commands:
            subprocess.run(one, stdout=sys.stderr)
        return time.perf_counter() - start

    quiet = ["--no-cache", "--no-table", "--no-progress-bar", "--no-share"]
    theirs = timed([peer, "eval", "--output", "theirs.json", *quiet])
    importing = timed([evals, "import", "promptfooconfig.yaml"])
    ours = timed([evals, command, "suites.yaml"])

    async def passes():
        from evals_api.v1.runs_pb2 import CompareVariantsRequest, RunSuiteRequest
        from evals_server.config.loading import load_config
        from evals_server.jobs.context import open_services

        found = []
        async with open_services(load_config(Path("suites.yaml"))) as services:
            name, request = ("Runs.RunSuite", RunSuiteRequest())
            if command == "compare":
                name, request = ("Runs.CompareVariants", CompareVariantsRequest())
            async for event in LocalBackend(services).stream(name, request):
                result = event.variant_answer.result if command == "compare" else event.row.result
                if result.row_id:
                    assert not result.error and result.scores["assert"].HasField("value"), result
                    found.append([result.answer.strip(), bool(result.scores["assert"].value)])
        return sorted(found)

    print(json.dumps(dict(theirs=theirs, importing=importing, ours=ours, passes=asyncio.run(passes()))))
finally:
    server.terminate()
"""


def _text(output):
    return output.strip() if isinstance(output, str) else json.dumps(output)


@pytest.mark.parametrize("name", CONFIGS)
def test_the_same_tests_pass_and_fail(name, tmp_path):
    imported = import_promptfoo(write_config(name, tmp_path, f"http://127.0.0.1:{PORT}"))
    evals, command = Path(sys.executable).with_name("evals"), "compare" if imported.variants else "run"

    ran = promptfoo.isolated(
        [sys.executable, "-c", BOTH, promptfoo_configs.__file__, promptfoo.installed(), evals, command],
        tmp_path,
    )

    assert ran.returncode == 0, ran.stderr
    found = json.loads(ran.stdout)
    results = json.loads((tmp_path / "theirs.json").read_bytes())["results"]["results"]
    print(name, "promptfoo {theirs:.2f} s, ours {ours:.2f} s, import {importing:.2f} s".format(**found))
    # The app answers with what it was sent, so equal answers also show that the requests were equal.
    assert found["passes"] == sorted([_text(one["response"]["output"]), one["success"]] for one in results)
    assert {passed for _, passed in found["passes"]} == {True, False}
