"""Causes, chosen rows, recorded sides and corrections in Python."""

import json

import pytest

from evals_server import EvalsError, agate, arun

ROWS = [{"id": f"r{n}", "input": f"q{n}", "expected": f"a{n}.", "tags": {"odd": n % 2}} for n in range(10)]
SUITE = {"rows": ROWS, "scorers": ["contains"], "thresholds": {"contains": {"min": 0.5, "tolerance": 0.05}}}


def main(question):
    return f"It is a{question[1:]}."


def worse(question):
    return {"q1": "", "q2": "I cannot help with that.", "q3": "I cannot help with that."}.get(
        question, main(question)
    )


async def test_a_lost_row_has_its_cause():
    result = await agate(worse, main, rounds=1, **SUITE)

    assert result.causes == {"refused": 2, "cut_or_empty": 1}
    assert [(row.id, row.cause) for row in result.lost] == [
        ("r1", "cut_or_empty"),
        ("r2", "refused"),
        ("r3", "refused"),
    ]


async def test_rows_are_chosen_by_id_and_tag():
    result = await arun(main, row_ids=["r1", "r2", "r3"], tags={"odd": 1}, **SUITE)

    assert [answer.id for answer in result.answers] == ["r1", "r3"]
    with pytest.raises(EvalsError, match="picks no row"):
        await arun(main, row_ids=[], **SUITE)


@pytest.mark.slow
async def test_a_result_a_stored_run_or_a_file_stands_in_for_a_side(tmp_path):
    earlier, file = await arun(main, store=True, **SUITE), tmp_path / "main.jsonl"
    file.write_text(
        "".join(json.dumps({"id": one.id, "output": one.answer}) + "\n" for one in earlier.answers)
    )

    for baseline in (earlier, earlier.id, file, str(file)):
        assert [(await agate(app, baseline, **SUITE)).verdict for app in (main, worse)] == ["pass", "fail"]
    rescored = await arun(earlier, rows=ROWS, scorers=["exact_match"])
    assert rescored.metrics["exact_match"].candidate == 0


async def test_a_result_stands_in_for_the_address_of_a_suite(tmp_path):
    target = {"type": "openai-chat", "url": "http://app.test", "model": "m"}
    suite = {"name": "s", "target": target, "dataset": {"rows": ROWS}, "scorers": ["contains"]}
    (path := tmp_path / "suites.yaml").write_text(json.dumps({"suites": [suite]}))

    rescored = await arun(await arun(main, **SUITE), suites=path)

    assert rescored.metrics["contains"].candidate == 1


@pytest.mark.slow
async def test_a_stored_result_can_be_corrected_for_later_ones(evals):
    def is_long(answer):
        return len(answer) > 100

    options = {"rows": ROWS[:1], "scorers": [is_long], "thresholds": {"is_long": {"min": 1}}, "store": True}
    first = await arun(main, **options)

    corrected = await evals(
        "runs", "correct", first.id, "--row", "r0", "--score", 1, "--reason", "Long enough."
    )

    assert (first.verdict, "went from fail to pass" in corrected.err) == ("fail", True)
    assert (await arun(main, **options)).verdict == "pass"
