"""Files at and past the stated limits, each in a process whose memory and processor time are capped."""

import subprocess
import sys
import time

import pytest

from evals_server.config.suite_rows import dataset_sha256
from evals_server.core.limits import DATASET_BYTES, DATASET_ROWS, MB
from evals_server.datasets.files import parse_dataset

pytestmark = pytest.mark.slow

CAPPED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (768 * 2**20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
from evals_server.cli.main import main
sys.exit(main(["check", "--offline", "suites.yaml"]))
"""
SUITE = 'suites:\n  - name: bot\n    target: {type: seagit-rag, url: "http://127.0.0.1:9"}\n'
BOMB = "x-0: &a0 [x]\n" + "".join(f"x-{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 30))
MERGES = "x-0: &a0 {a: b}\n" + "".join(f"x-{n}: &a{n} {{<<: [{f'*a{n - 1},' * 9}]}}\n" for n in range(1, 30))


def check(folder, name):
    if name != "suites.yaml":
        (folder / "suites.yaml").write_text(f"{SUITE}    dataset: {name}\n")
    done = subprocess.run(
        [sys.executable, "-c", CAPPED], cwd=folder, capture_output=True, text=True, timeout=300, check=False
    )
    assert "Traceback" not in done.stderr
    return done.returncode, " ".join((done.stdout + done.stderr).split())


@pytest.mark.parametrize(
    ("name", "start", "piece", "times", "message"),
    [
        pytest.param("d.jsonl", '{"input": "', "x", 50 * MB, "limit of 1 MB", id="line"),
        pytest.param("d.csv", 'input\n"', "x\n", 5 * MB, "limit of 1 MB", id="cell-of-many-lines"),
        pytest.param("d.csv", "input\n", "a\n", 10 * DATASET_ROWS, "limit of 200,000 rows", id="rows"),
        pytest.param("d.csv", "input", ",a", 100_000, "limit of 500 columns", id="columns"),
        pytest.param("d.jsonl", '{"input": ', "[", 10 * MB, "nested more than 64", id="json-nesting"),
        pytest.param("suites.yaml", "suites: ", "[", 5 * MB, "nested more than 64", id="yaml-nesting"),
        pytest.param("suites.yaml", BOMB, SUITE, 1, "aliases expanded", id="aliases"),
        pytest.param("suites.yaml", MERGES, SUITE, 1, "aliases expanded", id="merge-keys"),
        pytest.param(
            "suites.yaml", f"x-a: &a {'x' * MB}\nx-b: [", "*a,", 10_000, "aliases expanded", id="long-aliases"
        ),
    ],
)
def test_a_file_past_a_limit_is_refused(tmp_path, name, start, piece, times, message):
    (tmp_path / name).write_text(start + piece * times)

    code, said = check(tmp_path, name)

    assert code == 2
    assert message in said


@pytest.mark.parametrize(
    ("name", "message"), [("d.jsonl", "limit of 256 MB"), ("suites.yaml", "limit of 10 MB")]
)
def test_a_file_larger_than_memory_is_not_read_whole(tmp_path, name, message):
    with (tmp_path / name).open("wb") as sparse:
        sparse.truncate(8 * DATASET_BYTES)

    code, said = check(tmp_path, name)

    assert code == 2
    assert message in said


def test_the_most_rows_fit(tmp_path):
    (tmp_path / "d.jsonl").write_text("".join(f'{{"input": "q{n}"}}\n' for n in range(DATASET_ROWS)))

    code, said = check(tmp_path, "d.jsonl")

    assert code == 0
    assert "200,000" in said


@pytest.mark.parametrize(
    ("name", "start", "piece", "end"),
    [
        pytest.param("d.jsonl", "", '{"input": "q#", "expected": "a"}\n', "", id="lines"),
        pytest.param("d.json", "[", '{"input": "q#"},', '{"input": "q"}]', id="list-on-one-line"),
        pytest.param("d.csv", "input,expected\n", "q,a\n", "", id="identical-rows"),
        pytest.param(
            "suites.yaml", SUITE + "    dataset:\n      rows:\n", "      - input: q#\n", "", id="yaml"
        ),
    ],
)
def test_ten_times_the_rows_cost_about_ten_times(load_suites, name, start, piece, end):
    def cost(rows):
        text = start + "".join(piece.replace("#", str(n)) for n in range(rows)) + end
        began = time.thread_time()
        if name == "suites.yaml":
            dataset_sha256(load_suites(text).suite().dataset.rows)
        else:
            dataset_sha256(parse_dataset(text.encode(), name))
        return time.thread_time() - began

    small, large = (min(cost(rows), cost(rows)) for rows in (2_000, 20_000))

    assert large < 35 * small, "quadratic growth would give a hundred times"
