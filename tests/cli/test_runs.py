"""`evals runs` and `evals promote`, on the local store and through a server."""

import csv
import json
from pathlib import Path

import pytest

from tests.support.gates import quiz_suite

COMMIT = "c0ffee1"


@pytest.fixture
async def stored(evals, suite_source, quiz_url):
    """A run, and then a gate that lost six questions and gained one."""
    source = await suite_source(
        quiz_suite(await quiz_url(wrong=[9]), rounds=1, top={"gate": {"mode": "block"}})
    )
    run = (await evals("run", *source, "--json")).json
    candidate = await quiz_url(wrong=range(6))
    gate = (await evals("gate", *source, "--candidate", candidate, "--commit", COMMIT, "--json")).json
    return source, run, gate


async def test_list_has_the_newest_first(evals, stored):
    source, run, gate = stored

    lines = (await evals("runs", "list", *source)).out.splitlines()
    newest = (await evals("runs", "list", *source, "--limit", 1, "--json")).json

    assert [line.split()[0] for line in lines] == ["Id", gate["id"], run["id"]]
    assert lines[1].split()[3:7] == ["quiz", COMMIT, "fail", "10"]
    assert ([each["id"] for each in newest["evaluations"]], newest["runs"]) == ([gate["id"]], [])
    assert "Nothing was found" in (await evals("runs", "list", *source, "--instance", "other")).out


async def test_show_repeats_a_result_without_its_exit_code(evals, stored):
    source, run, gate = stored

    latest = await evals("runs", "show", "latest", *source, "--json")
    side = await evals("runs", "show", gate["baseline"]["id"], *source)

    assert (latest.code, latest.json) == (0, gate)
    assert (await evals("runs", "show", run["id"], *source, "--json")).json == run
    assert "one side of a gate" in side.out


async def test_compare_lists_every_change(evals, stored):
    source, run, gate = stored

    whole = await evals("runs", "compare", *source)
    first = await evals("runs", "compare", gate["id"], run["id"], *source, "--limit", 2, "--json")
    everything = await evals("runs", "compare", *source, "--unchanged", "--json")
    alone = await evals("runs", "compare", run["id"], *source)

    assert whole.out.startswith("6 questions lost, 1 gained")
    assert whole.out.count("  - q") == 7
    assert whole.out.index("Lost") < whole.out.index("Gained") < whole.out.index("- q9")
    assert (first.json["comparison"]["lost_count"], len(first.json["rows"])) == (6, 2)
    assert len(everything.json["rows"]) == 10
    assert (alone.code, "Name the older run" in alone.err) == (2, True)


async def test_export_writes_both_sides(evals, stored):
    source, _, gate = stored

    await evals("runs", "export", gate["id"], *source, "--output", "rows.csv")
    await evals("runs", "export", gate["id"], *source, "--output", "rows.jsonl")
    printed = await evals("runs", "export", gate["id"], *source)

    table = list(csv.DictReader(Path("rows.csv").read_text("utf-8-sig").splitlines()))
    lines = [json.loads(line) for line in Path("rows.jsonl").read_text().splitlines()]
    assert Path("rows.csv").read_bytes() == printed.out.encode("utf-8-sig")
    assert (
        [row["role"] for row in table]
        == [row["role"] for row in lines]
        == ["candidate"] * 10 + ["baseline"] * 10
    )
    assert [row["contains"] for row in table[:10]] == ["0.0"] * 6 + ["1.0"] * 4
    assert lines[0] == gate["candidate"]["results"][0] | {"role": "candidate"}


async def test_a_refused_promotion_is_overridden_and_logged(evals, stored):
    source, _, gate = stored
    check = ["promote", "check", *source, "--commit", COMMIT]

    refused = await evals(*check)
    override = await evals(
        "promote", "override", *check[2:], "--actor", "Ada", "--reason", "A hotfix for login"
    )
    allowed = await evals(*check, "--json")
    log = await evals("promote", "log", *source)

    assert (refused.code, refused.out.split()[0]) == (1, "REFUSED")
    assert f"Ada allows {COMMIT} despite fail ({gate['id']})" in override.out
    assert (allowed.code, allowed.json["allowed"]) == (0, True)
    assert "A hotfix for login" in log.out


async def test_a_commit_without_a_result_is_offered_a_gate(evals, suite_source, quiz_url):
    source = await suite_source(quiz_suite(await quiz_url(), top={"gate": {"mode": "block"}}))
    check = ["promote", "check", *source, "--commit", COMMIT]

    before = await evals(*check)
    await evals("gate", *source, "--candidate", await quiz_url(), "--commit", COMMIT)
    after = await evals(*check)

    assert (before.code, "`evals gate`" in before.out) == (1, True)
    assert (after.code, after.out.split()[0]) == (0, "ALLOWED")


@pytest.mark.parametrize("name", ["answers.csv", "answers.jsonl"])
async def test_an_export_loads_as_a_recorded_dataset(evals, name):
    rows = [
        {"input": "=1+1", "expected": ["two\nlines", "2"], "output": "-2 or 2", "contexts": ["a\n\nb", "c"]},
        {"input": "Why?", "expected": "So", "output": "No.", "area": "tax"},
    ]
    suite = {"name": "old", "target": {"type": "recorded"}, "scorers": ["contains"]}
    Path("first.yaml").write_text(json.dumps({"suites": [suite | {"dataset": {"rows": rows}}]}))
    Path("again.yaml").write_text(json.dumps({"suites": [suite | {"dataset": name}]}))
    first = (await evals("run", "first.yaml", "--json")).json
    await evals("runs", "export", "--output", name)

    again = (await evals("run", "again.yaml", "--json")).json

    for before, after in zip(first["results"], again["results"], strict=True):
        assert after["tags"].pop("role") == "adhoc"
        for field in ("row_id", "input", "expected", "answer", "contexts", "tags", "scores"):
            assert after[field] == before[field]
