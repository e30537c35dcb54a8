import time

from evals_api.v1.results_pb2 import STATE_QUEUED, Run
from evals_server.store import answers, jobs
from tests.support.gates import quiz_suite


async def test_a_replaced_worker_neither_shares_nor_drops_its_successors_round(services):
    db = (await services(quiz_suite("http://127.0.0.1:9"))).db
    own, other = [
        await jobs.create(db, Run(id=id, state=STATE_QUEUED), {}, request_key=None, deadline=60, capacity=9)
        for id in ("run_1", "run_2")
    ]
    paused, successor = [await jobs.claim(db, own.id, by_force=True) for _ in range(2)]
    assert await answers.take_turn(db, "main", successor)

    await answers.publish(db, "main", paused, time.time(), [("digest", "r1", 1)])

    assert await answers.reusable(db, "main", other) == []
    assert not await answers.take_turn(db, "main", other)
