import asyncio

import pytest

from evals_server.http.failures import CallFailed
from evals_server.http.pool import Pool


def test_the_lowest_limit_holds_while_its_holder_lasts():
    pool = Pool()
    with pool.limiter("app", 8) as limiter:
        with pool.limiter("app", 2), pool.limiter("other", 1):
            assert limiter.capacity == 2
        assert limiter.capacity == 8


@pytest.mark.parametrize("after_its_turn_came", [False, True])
async def test_a_cancelled_waiter_loses_no_slot(after_its_turn_came):
    with Pool().limiter("app", 1) as limiter:
        await limiter.acquire()
        waiter = asyncio.create_task(limiter.acquire())
        await asyncio.sleep(0)
        steps = [waiter.cancel, limiter.release]
        for step in reversed(steps) if after_its_turn_came else steps:
            step()
        await asyncio.wait_for(limiter.acquire(), 10)


async def test_concurrency_backs_off_to_what_is_taken_and_recovers(quick_retries):
    active, taken = 0, 2

    async def call():
        nonlocal active
        if active >= taken:
            raise CallFailed("busy", status=429, transient=True)
        active += 1
        await asyncio.sleep(0.001)
        active -= 1

    with Pool().limiter("app", 32) as limiter:
        await asyncio.gather(*(limiter.run(call) for _ in range(100)))
        assert limiter.capacity <= 5
        taken = 32
        await asyncio.gather(*(limiter.run(call) for _ in range(100)))
        assert limiter.capacity == 32
