"""The built npm package, in Node, against the real server."""

import asyncio
import json
import os
import subprocess

import pytest

from tests.support.gates import QuizApp, call
from tests.support.programs import program
from tests.web.browsing import CLIENT, built

pytestmark = pytest.mark.slow

_PRELUDE = """
import { createClient, Code, pages, Verdict } from "evals-api";
const options = { baseUrl: process.argv[1], token: process.env.EVALS_API_TOKEN };
const { gate, runs, review } = createClient(options);
const candidate = { url: process.argv[2] };
const print = (value) => console.log(JSON.stringify(value));
"""


async def node(token, *arguments):
    built("dist/index.js")
    options = {"cwd": CLIENT, "env": os.environ | {"EVALS_API_TOKEN": token}, "timeout": 120}
    command = [program("node"), *arguments]
    return await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True, **options)


async def script(site, text):
    addresses = site.server.http_url, await site.http_app(QuizApp().handler)
    done = await node(site.server.token, "--input-type=module", "--eval", _PRELUDE + text, *addresses)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize(
    ("wrong", "token", "code", "last_line"),
    [
        pytest.param((), None, 0, "PASS", id="a-good-build-passes"),
        pytest.param(range(6), None, 1, "FAIL contains fell", id="a-regression-fails"),
        pytest.param((), "mistyped", 2, "This server does not know the token", id="a-refusal-says-why"),
    ],
)
async def test_the_example_runs_a_gate(open_site, http_app, wrong, token, code, last_line):
    server = (await open_site()).server
    candidate = await http_app(QuizApp(wrong=wrong).handler)

    done = await node(token or server.token, "examples/gate.mjs", server.http_url, candidate)

    assert done.returncode == code, done.stderr
    assert (done.stdout + done.stderr).splitlines()[-1].startswith(last_line)
    assert ("10/10" in done.stdout) == (token is None)


async def test_paths_queries_pages_and_errors(open_site):
    found = await script(
        await open_site(),
        """
        const name = "quiz/more rows.jsonl";
        await runs.appendDataset({ name, rows: ["é", "b", "c"].map((input) => ({ input })) });
        const inputs = [];
        const read = (pageToken) => runs.readDataset({ name, pageSize: 2, pageToken });
        for await (const { rows } of pages(read)) {
          inputs.push(rows.map((row) => row.input));
        }
        const { evaluation } = await gate.startEvaluation({ candidate, wait: true });
        const listed = async (verdict) => (await gate.listEvaluations({ verdict })).evaluations.length;
        const after = [];
        for await (const event of gate.watchEvaluation({ id: evaluation.id, afterSequence: 20 })) {
          after.push(event.sequence);
        }
        const refusals = await Promise.all([
          gate.getEvaluation({ id: "ev_unknown" }),
          gate.getEvaluation({}),
          review.dismissItem({ traceId: "a b?c" }),
          createClient({ ...options, token: "" }).runs.listSuites({}),
        ].map((call) => call.catch((error) => Code[error.code])));
        const counts = [await listed(evaluation.verdict), await listed(Verdict.FAIL)];
        print({ inputs, listed: counts, after, refusals });
        """,
    )

    assert found == {
        "inputs": [["é", "b"], ["c"]],
        "listed": [1, 0],
        "after": [21, 22, 23],
        "refusals": ["NOT_FOUND", "INVALID_ARGUMENT", "NOT_FOUND", "UNAUTHENTICATED"],
    }


async def test_a_stream_that_keeps_dropping_has_no_gap_and_starts_one_gate(open_site):
    site = await open_site()

    found = await script(
        site,
        """
            // Each connection ends in the middle of an event: the first before any is whole.
            let calls = 0;
            const cutShort = async (url, init) => {
              const reply = await fetch(url, init);
              const whole = calls++ ? 8 : 0;
              let text = "";
              for await (const chunk of reply.body.pipeThrough(new TextDecoderStream())) {
                text += chunk;
                if (text.split("\\n\\n").length > whole + 1) break;
              }
              const kept = text.split("\\n\\n").slice(0, whole).map((event) => `${event}\\n\\n`).join("");
              return new Response(`${kept}data: {"eve`, reply);
            };
            const sequences = [];
            const flaky = createClient({ ...options, fetch: cutShort });
            for await (const event of flaky.gate.evaluate({ candidate })) {
              sequences.push(event.sequence);
            }
            print({ sequences, calls });
            """,
    )

    assert found == {"sequences": list(range(1, 24)), "calls": 4}
    assert len((await call(site.server.services, "Gate.ListEvaluations")).evaluations) == 1


async def test_one_text_in_place_of_a_list_is_one_item(open_site):
    stored = await script(
        await open_site(),
        """
        await runs.appendDataset({ name: "more.jsonl", rows: [{ input: "How long?", expected: "30 days" }] });
        print((await runs.readDataset({ name: "more.jsonl" })).rows[0].expected);
        """,
    )

    assert stored == ["30 days"]
