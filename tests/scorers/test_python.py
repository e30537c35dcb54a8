import asyncio
import sys
import textwrap

import pytest

from evals_server.core.errors import InvalidInput
from evals_server.core.rows import Answer
from tests.support.scores import outcome, score


@pytest.fixture
def python_panel(panel_of, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))

    def build(source, function="checks:check", **settings):
        (tmp_path / f"{function.split(':')[0]}.py").write_text(textwrap.dedent(source))
        return panel_of({"python": {"function": function, **settings}}, folder=tmp_path)

    return build


@pytest.mark.parametrize("prefix", ["def", "async def"])
@pytest.mark.parametrize(
    ("body", "wanted"),
    [
        ("return len(answer)", 4),
        ("return answer in expected", 1),
        ("return 0.5, 'half'", 0.5),
        ("return {'score': 0, 'reason': 'no'}", 0),
        ("return None", "skipped"),
        ("return float('nan')", "errored"),
        ("return float('inf')", "errored"),
        ("return 10 ** 400", "errored"),
        ("return '1'", "errored"),
        ("return 1 / 0", "errored"),
        ("return next(iter([]))", "errored"),
        ("raise SystemExit(1)", "errored"),
    ],
)
async def test_what_a_function_may_return(python_panel, prefix, body, wanted):
    panel = await python_panel(f"{prefix} check(answer, expected): {body}")

    assert await outcome(panel, "Oslo", expected=("Oslo",)) == wanted


async def test_keyword_arguments_get_everything(python_panel):
    panel = await python_panel("def check(**given): return given['latency_ms'], given['tags']['area']")

    scored = (await score(panel, Answer("a", latency_ms=7), tags={"area": "tax"})).scores["python"]

    assert (scored.value, scored.reason) == (7, "tax")


async def test_a_failure_names_its_line(python_panel):
    panel = await python_panel("def check(tags):\n    return tags['area']")

    assert "KeyError: 'area' (checks.py:2)" in (await score(panel)).scores["python"].reason


async def test_a_value_outside_the_range_is_errored_and_never_clamped(python_panel):
    assert await outcome(await python_panel("def check(): return 7", range=[0, 1])) == "errored"


async def test_blocking_functions_run_side_by_side(python_panel):
    source = """
        import threading
        all_in = threading.Barrier(3)
        def check(): return all_in.wait(30)
    """
    panel = await python_panel(source)

    assert sorted(await asyncio.gather(*(outcome(panel) for _ in range(3)))) == [0, 1, 2]


async def test_a_function_that_hangs_is_errored(python_panel):
    panel = await python_panel("import time\ndef check(): time.sleep(2)", timeout=0.01)

    assert "took over 0.01 s" in (await score(panel)).scores["python"].reason


async def test_edited_code_is_a_new_scorer(python_panel):
    before = await python_panel("def check(): return 1")
    after = await python_panel("def check(): return 2")

    assert before.fingerprint != after.fingerprint
    assert await outcome(after) == 2


async def test_a_file_may_share_a_librarys_name_and_import_its_neighbours(python_panel, tmp_path):
    (tmp_path / "scorer_neighbour.py").write_text("VALUE = 3")
    panel = await python_panel("from scorer_neighbour import VALUE\ndef check(): return VALUE", "json:check")

    assert await outcome(panel) == 3


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def chek(): pass", "Did you mean 'chek'"),
        ("def check(answr): pass", "Did you mean 'answer'"),
        ("def check(", r"SyntaxError.*checks\.py, line 1"),
        ("raise SystemExit(3)", "SystemExit"),
    ],
)
async def test_code_that_does_not_load_stops_the_run(python_panel, source, message):
    with pytest.raises(InvalidInput, match=message):
        await python_panel(source)


async def test_a_missing_module_says_where_to_put_it(panel_of):
    with pytest.raises(InvalidInput, match="beside the suite file"):
        await panel_of({"python": {"function": "no_such_checks:check"}})
