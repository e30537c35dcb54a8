"""What only a whole process shows: what it imports, how it exits, and what Ctrl-C does."""

import signal
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

START = """
import asyncio, sys, time
from evals_server import EvalsError, gate, run
QUIZ = {"rows": [{"input": "q", "expected": "a"}], "scorers": ["contains"]}
"""


def python(code, **options):
    return subprocess.Popen(
        [sys.executable, "-c", START + code], stdout=subprocess.PIPE, text=True, **options
    )


def output_of(code, **options):
    with python(code, **options) as process:
        try:
            return process.communicate(timeout=60)[0]
        finally:
            process.kill()


def test_gating_functions_imports_no_server_and_writes_nothing(tmp_path):
    code = """
gate(lambda q: "a", lambda q: "a!", **QUIZ, thresholds={"contains": {"min": 1}}).assert_passed()
print(*sys.modules)
"""
    imported = set(output_of(code, cwd=tmp_path).split())

    heavy = {"sqlite3", "sqlalchemy", "psycopg", "dbos", "grpc", "aiohttp", "httpx", "yaml", "pandas"}
    assert "evals_server.engine.evaluate" in imported
    assert not imported & {*heavy, "evals_server.cli", "evals_server.store", "evals_server.jobs"}
    assert not list(tmp_path.iterdir())


def test_a_function_that_never_returns_does_not_hold_up_the_exit():
    assert output_of("print(run(lambda q: time.sleep(999), **QUIZ, timeout=0.05).verdict)") == "fail\n"


def test_an_async_function_that_blocks_for_good_is_given_up_and_the_next_call_works():
    code = """
async def blocks(question):
    time.sleep(999)
try:
    run(blocks, **QUIZ, timeout=0.05)
except EvalsError as error:
    print(error)
print(run(lambda q: "a", **QUIZ).verdict)
"""
    refusal, verdict = output_of(code).splitlines()

    assert ("write it with a plain `def`" in refusal, verdict) == (True, "pass")


@pytest.mark.parametrize(
    ("kind", "wait", "late_calls"),
    [
        pytest.param("", "time.sleep", 0, id="sync"),
        pytest.param("async ", "await asyncio.sleep", 0, id="async"),
        pytest.param("async ", "time.sleep", 1, id="a-blocked-loop-hears-of-it-late"),
    ],
)
def test_ctrl_c_stops_the_asking(kind, wait, late_calls):
    code = f"""
{kind}def app(question):
    print("asked", flush=True)
    {wait}(1.5)
    return "a"
try:
    run(app, rows=[{{"input": str(n)}} for n in range(99)], concurrency=1)
except KeyboardInterrupt:
    time.sleep(2.5)
    print("stopped")
"""
    with python("import signal; signal.signal(signal.SIGINT, signal.default_int_handler)" + code) as process:
        assert process.stdout.readline() == "asked\n"
        process.send_signal(signal.SIGINT)

        *late, last = process.communicate(timeout=60)[0].split()
    assert (last, len(late) <= late_calls) == ("stopped", True)


def test_a_forked_process_can_call_it_too():
    code = """
import os
run(lambda q: "a", **QUIZ)
if os.fork():
    os.wait()
else:
    print(run(lambda q: "a", **QUIZ, timeout=5).verdict)
"""
    assert output_of(code) == "pass\n"
