import csv
import json
from pathlib import Path

import pytest

from tests.support.judges import ScriptedJudge
from tests.support.public_data import EVOUNA_SYSTEMS, evouna, evouna_labels, is_for_tuning, nq301_labels

LABELS = """\
question,expected,output,label,stored
Capital of Norway?,Oslo,It is Oslo.,yes,0.9
Capital of Peru?,Lima,Quito,no,0.1
Capital of Chile?,Santiago,Not Santiago,No,0.6
Capital of Italy?,Rome,Roma,TRUE,0.7
Capital of Italy?,Rome,La capitale è Roma,1,0.2
Capital of Austria?,Vienna,Wien,pass,
Say something,,Something,yes,1
Capital of Mali?,Bamako,Bamako,,1
"""


def write_suite(scorers=("contains",), top=None, **settings):
    dataset = {"rows": [{"input": "q", "output": "a"}]}
    suite = {"name": "s", "target": {"type": "recorded"}, "dataset": dataset, "scorers": list(scorers)}
    Path("suites.yaml").write_text(json.dumps({"suites": [suite | settings]} | (top or {})))


def write_rows(rows):
    Path("labels.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def figures(found):
    shares = round(found["agreement"], 3), round(found["kappa"], 2)
    return found["rows"], *shares, found["misses"], found["false_passes"]


@pytest.fixture
def calibrate(evals):
    write_suite()
    Path("labels.csv").write_text(LABELS)

    def run(*arguments):
        labels = () if "--labels" in arguments else ("--labels", "labels.csv")
        return evals("calibrate", *labels, *arguments)

    return run


async def test_it_shows_the_figures_what_was_left_out_and_varied_disagreements(calibrate):
    outcome = await calibrate("suites.yaml", "--worst", 3)

    text = " ".join(outcome.out.split())
    assert outcome.code == 0
    assert "7 labelled answers; 1 without a label left out" in text
    assert "contains 6 33.3% -0.20" in text
    assert "1 of 2 bad 3 of 4 good" in text
    assert "contains: 1 skipped, and left out" in text
    assert [line.partition(" (")[0] for line in outcome.out.splitlines() if line.startswith("  line")] == [
        "  line 4, false pass",
        "  line 5, miss",
        "  line 7, miss",
    ]


@pytest.mark.parametrize(("cutoff", "false_passes"), [(0.5, 1), (0.6, 1), (0.7, 0)])
async def test_stored_verdicts_need_no_suite_and_pass_from_the_cutoff_up(calibrate, cutoff, false_passes):
    [found] = (await calibrate("--verdicts", "stored", "--cutoff", cutoff, "--json")).json["scorers"]

    assert (found["rows"], found["skipped"], found["misses"]) == (6, 1, 1)
    assert found["false_passes"] == false_passes


async def test_where_lower_is_better_a_match_is_a_fail(calibrate):
    write_suite([{"regex": {"pattern": "Quito|Not"}}], thresholds={"regex": {"max": 0}})

    [found] = (await calibrate("suites.yaml", "--json")).json["scorers"]

    assert (found["agreement"], found["kappa"]) == (1, 1)
    assert found["kappa_low"] < 0.6


async def test_a_tsv_file_need_not_quote_its_cells(evals, tmp_path):
    (tmp_path / "labels.tsv").write_text('input\toutput\tlabel\tstored\nq\t"Help!" it is\tyes\tno\n')

    outcome = await evals("calibrate", "--labels", "labels.tsv", "--verdicts", "stored")

    assert 'output   "Help!" it is' in outcome.out


async def test_a_judges_errors_are_left_out_and_counted(calibrate, http_app):
    def reply(call):
        return (
            "Looks fine to me."
            if "Wien" in call.user
            else {"reason": "r", "score": int("Quito" not in call.user)}
        )

    judge = {"type": "openai-chat", "url": await http_app(ScriptedJudge(reply).handle), "model": "m"}
    write_suite(["contains", {"judge": {"rubric": "Is it right?"}}], {"judge": judge})

    [found] = (await calibrate("suites.yaml", "--scorer", "judge", "--json")).json["scorers"]

    assert (found["rows"], found["errored"], found["false_passes"], found["misses"]) == (6, 1, 1, 0)


async def test_labels_of_one_kind_give_no_kappa_and_text_commands_no_terminal(evals):
    write_rows([{"input": "\x1b[2Jq", "output": "a\n::error::x", "label": True, "stored": False}])

    outcome = await evals("calibrate", "--labels", "labels.jsonl", "--verdicts", "stored")

    assert "kappa means nothing here" in outcome.out
    assert "\x1b" not in outcome.out
    assert "\n::error" not in outcome.out


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        pytest.param([], "Name a suite file", id="nothing-to-compare"),
        pytest.param(["suites.yaml", "--scorer", "contain"], "Did you mean 'contains'", id="unknown-scorer"),
        pytest.param(["--verdicts", "storde"], "Did you mean 'stored'", id="unknown-column"),
        pytest.param(["--verdicts", "Label"], "cannot be both", id="labels-against-themselves"),
        pytest.param(["--verdicts", "output"], "labels.csv:2: output is 'It is Oslo.'", id="not-a-verdict"),
        pytest.param(["suites.yaml", "--column", "output"], "FIELD=NAME", id="half-a-mapping"),
        pytest.param(["suites.yaml", "--cutoff", "nan"], "--cutoff", id="no-number"),
        pytest.param(["suites.yaml", "--labels", "gone.csv"], "gone.csv: No such file", id="no-file"),
    ],
)
async def test_refusals(calibrate, arguments, words):
    outcome = await calibrate(*arguments)

    assert (outcome.code, outcome.out) == (2, "")
    assert words in outcome.err


def _nq301(folder, name):
    with (folder / "nq301" / f"NQ301_{name}.tsv").open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file, delimiter="\t"))[1:]


@pytest.mark.parametrize(
    ("judge", "expected"),
    [("gpt-4", (1487, 0.848, 0.70, 137, 89)), ("text-davinci-003", (1490, 0.838, 0.67, 149, 93))],
)
async def test_judges_against_people_on_nq301(evals, shared_data, judge, expected):
    # The files are in the same order. One spells an answer differently, and one lacks a tab.
    write_rows(
        {"input": person[1], "output": person[2], "label": person[3], "stored": model[-2]}
        for person, model in zip(_nq301(shared_data, "human"), _nq301(shared_data, judge), strict=True)
        if len(model) == 4 or model[2] == person[2]
    )

    outcome = await evals("calibrate", "--labels", "labels.jsonl", "--verdicts", "stored", "--json")

    [found] = outcome.json["scorers"]
    assert figures(found) == expected
    assert found["kappa_high"] - found["kappa_low"] == pytest.approx(0.075, abs=0.005)


async def test_two_people_on_nq301_from_the_file_as_published(evals, shared_data):
    path, columns = shared_data / "nq301" / "NQ301_human.tsv", ["--label", "annotator1"]

    outcome = await evals("calibrate", "--labels", path, *columns, "--verdicts", "annotator2", "--json")

    assert figures(outcome.json["scorers"][0])[:3] == (1483, 0.869, 0.73)


@pytest.mark.slow
async def test_contains_and_a_plain_substring_on_evouna(evals, shared_data):
    def plain(text):
        return " ".join(text.casefold().split())

    write_suite()
    write_rows(
        {
            "input": row["question"],
            "expected": row["expected"],
            "output": reply,
            "label": row[f"judge_{system}"],
        }
        | {"substring": any(plain(text) in plain(reply) for text in row["expected"])}
        for row in evouna(shared_data)
        for system in EVOUNA_SYSTEMS
        for reply in [row[f"answer_{system}"] or ""]
    )
    both = ["--verdicts", "substring", "--scorer", "contains"]

    outcome = await evals("calibrate", "suites.yaml", "--labels", "labels.jsonl", *both, "--json")

    assert [figures(found) for found in outcome.json["scorers"]] == [
        (15_099, 0.833, 0.64, 2393, 122),
        (15_099, 0.831, 0.64, 2434, 116),
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("labels", "held_out", "least"), [(evouna_labels, True, 0.89), (nq301_labels, False, 0.79)]
)
async def test_answer_match_agrees_with_people(evals, shared_data, labels, held_out, least):
    write_suite(["answer_match"])
    write_rows(one._asdict() for one in labels(shared_data) if not (held_out and is_for_tuning(one.input)))

    [found] = (await evals("calibrate", "suites.yaml", "--labels", "labels.jsonl", "--json")).json["scorers"]

    assert found["agreement"] >= least
    assert found["false_passes"] / (found["false_passes"] + found["true_fails"]) < 0.09
