"""Files that DeepEval, Ragas, pandas and Hugging Face datasets wrote themselves load with no edit."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.speed import install
from benchmarks.speed.isolation import ENTER
from evals_server.core.rows import ToolCall
from evals_server.datasets.files import parse_dataset

pytestmark = [pytest.mark.compat, pytest.mark.timeout(1200)]

PACKAGES = [
    *("deepeval==4.3.1", "ragas==0.4.3", "langchain-community<0.4.2", "pandas==3.1.2", "datasets==5.0.1"),
    *("openpyxl==3.1.5", "xlsxwriter"),
]
QUESTIONS = ["Café, where?", 'Say "hi"\nnow']
PASSAGES = ("He said 'no' 'never'.", 'It is "30" days; or less. ' * 5 + "End.")
WRITER = f"""
import datasets, numpy, pandas
from deepeval.dataset import EvaluationDataset as Goldens, Golden
from deepeval.test_case import ToolCall
from ragas import EvaluationDataset, SingleTurnSample

questions, passages = {QUESTIONS!r}, {list(PASSAGES)!r}
tools = [ToolCall(name="search", reasoning="r", input_parameters=dict(q="x"))]
goldens = Goldens([
    Golden(input=q, expected_output="a", actual_output="o", context=passages, retrieval_context=["r"],
           expected_tools=tools, additional_metadata=dict(area="tax"))
    for q in questions
])
for kind in ("json", "csv", "jsonl"):
    goldens.save_as(kind, ".", "deepeval")

samples = EvaluationDataset([
    SingleTurnSample(user_input=q, reference="a", response="o", reference_contexts=passages,
                     retrieved_contexts=["r"])
    for q in questions
])
samples.to_csv("ragas.csv")
samples.to_jsonl("ragas.jsonl")
samples.to_pandas().to_csv("ragas-frame.csv")
samples.to_hf_dataset().to_csv("ragas-hub.csv")

frame = pandas.DataFrame(dict(question=questions, expected="a", contexts=[passages] * 2, score=[1.5, None]))
frame.to_csv("pandas.csv")
frame.to_csv("pandas.tsv", sep="\\t", index=False)
frame.assign(contexts=[numpy.array(passages)] * 2).to_csv("pandas-arrays.csv")
frame.assign(contexts=[list(numpy.array(passages))] * 2).to_csv("pandas-scalars.csv")
frame.to_json("pandas.jsonl", orient="records", lines=True)
for orient in ("columns", "records", "index", "split", "table"):
    frame.to_json(f"pandas-{{orient}}.json", orient=orient)
for engine in ("openpyxl", "xlsxwriter"):
    frame.to_excel(f"pandas-{{engine}}.xlsx", engine=engine)
frame.set_axis([7, 3]).to_parquet("pandas.parquet")

answers = dict(text=["a"], answer_start=[4])
squad = datasets.Dataset.from_list([dict(question=q, context=passages, answers=answers) for q in questions])
squad.to_csv("hub.csv")
squad.to_json("hub.json")
squad.to_parquet("hub.parquet")
"""


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    home, folder = install.CACHE / "compat-dataset-writers", tmp_path_factory.mktemp("saved")
    uv = [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "venv", "--allow-existing", "--python", sys.executable, home], check=True)
    subprocess.run([*uv, "pip", "install", "--python", home, *PACKAGES], check=True)
    quiet = {"DEEPEVAL_TELEMETRY_OPT_OUT": "1", "RAGAS_DO_NOT_TRACK": "true", "HF_HUB_OFFLINE": "1"}
    own = {"PATH": os.environ["PATH"], "HOME": str(tmp_path_factory.mktemp("home"))}
    subprocess.run([*ENTER, home / "bin/python", "-c", WRITER], cwd=folder, env=own | quiet, check=True)
    return folder


@pytest.mark.parametrize(("tool", "files"), [("deepeval", 3), ("ragas", 4), ("pandas", 13), ("hub", 3)])
def test_every_file_loads(saved: Path, tool, files):
    paths = sorted(saved.glob(f"{tool}*"))
    assert len(paths) == files
    for path in paths:
        rows = parse_dataset(path.read_bytes(), path.name)

        assert [(row.input, row.expected, row.contexts) for row in rows] == [
            (question, ("a",), PASSAGES) for question in QUESTIONS
        ], path.name
        if tool in ("deepeval", "ragas"):
            assert (rows[0].output, rows[0].output_contexts) == ("o", ("r",)), path.name
        if tool == "deepeval":
            assert rows[0].expected_tool_calls == (ToolCall("search", '{"q": "x"}'),), path.name
            assert rows[0].tags == {"area": "tax"}, path.name
