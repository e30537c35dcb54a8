"""A gate that is interrupted at any call to main goes on to the verdict that it would have reached."""

import asyncio

import pytest

from benchmarks.weather.apps import SORRY, App, Spell
from evals_api.v1.results_pb2 import VERDICT_FAIL, VERDICT_PASS
from evals_server.jobs import submit
from tests.support.gates import every_page, finished, interrupt
from tests.support.weather_fixtures import NEXT_COMMIT, TOLERANCE_ONLY

pytestmark = pytest.mark.slow

ROWS, BROKEN = 20, range(16, 20)


class Stalling(App):
    """Never answers the call that follows `stall_after` others."""

    stall_after = None

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.stalled = asyncio.Event()

    async def handle(self, request):
        if self.calls == self.stall_after:
            self.stall_after = None
            self.stalled.set()
            await asyncio.sleep(60)
        return await super().handle(request)


async def interrupted_gate(p, after):
    p.main.stall_after = after
    started = await p.gate(NEXT_COMMIT, wait=False)
    await asyncio.wait_for(p.main.stalled.wait(), 20)
    # The answers that have come so far are stored within this time.
    await asyncio.sleep(0.15)
    await interrupt(p.svc)
    await submit.resume(p.svc, started.id)
    result = await finished(p.svc, started)
    rows = await every_page(p.svc, "Runs.ListRows", "rows", id=result.baseline.id)
    assert len({(row.position, row.round) for row in rows}) == len(rows) == ROWS * result.baseline.rounds
    assert not any(row.error or row.answer == SORRY for row in rows)
    return result


@pytest.mark.parametrize(("broken", "verdict"), [(BROKEN, VERDICT_FAIL), ((), VERDICT_PASS)])
@pytest.mark.parametrize("after", [20, 21, 23], ids=["probe", "first-retry", "later-retry"])
async def test_while_failed_rows_are_asked_again(pair, after, broken, verdict):
    p = await pair(App(broken), Stalling(spell=Spell("down", 16, calls=4)), ROWS, TOLERANCE_ONLY, rounds=1)

    result = await interrupted_gate(p, after)

    assert (result.verdict, "made again" in " ".join(result.notes)) == (verdict, True)


@pytest.mark.parametrize(
    "after", [0, 2, 4, 14, 23], ids=["check", "mid-check", "fresh-round", "mid-round", "last-row"]
)
async def test_while_stored_answers_are_checked_and_replaced(pair, after):
    p = await pair(App(), Stalling(spell=Spell("sorry", 16, calls=4)), ROWS, TOLERANCE_ONLY)
    await p.gate()
    p.main.reset()
    p.candidate.wrong = set(BROKEN)

    result = await interrupted_gate(p, after)

    assert (result.verdict, result.comparison.metrics[0].change) == (VERDICT_FAIL, pytest.approx(-0.2))
    assert "did not count" in result.notes[-1]
    assert (await p.gate("4444444")).baseline.metrics["contains"].mean == 1


async def test_after_a_round_was_thrown_away(pair):
    """The candidate is at the tolerance, so another round follows the one that replaced the bad one."""
    p = await pair(App(), Stalling(spell=Spell("sorry", 16, calls=4)), ROWS, TOLERANCE_ONLY)
    await p.gate()
    p.main.reset()
    p.candidate.wrong = {18, 19}

    result = await interrupted_gate(p, 26)

    assert (result.verdict, result.comparison.metrics[0].change) == (VERDICT_FAIL, pytest.approx(-0.1))
    assert "24 of main's answers were checks, or were replaced" in result.notes[-1]
