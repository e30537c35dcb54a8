"""Lets go of stored results: by age, or because they hold production's questions."""

import time
from functools import partial

from evals_server.jobs.context import Services
from evals_server.jobs.reporting import reports_of
from evals_server.jobs.worker import give_up
from evals_server.store import online, retention, review


async def prune(svc: Services, days: int) -> None:
    """Remove results older than `days`, except overrides, open reviews and verdicts that promotion reads."""
    before = time.time() - days * 86400
    for remove in (retention.remove_expired_jobs, retention.remove_expired_rows):
        after: int | None = 0
        # In small transactions, so that running gates get their turns at the database.
        while after is not None:
            after = await svc.db.write(partial(remove, before=before, after=after))
    await svc.db.write(partial(retention.remove_leftovers, before=before))
    await svc.db.write(partial(review.prune, before=before))
    await online.prune(svc.db, before)


async def forget_personal(svc: Services) -> int:
    """Remove every gate and run that asked a production question, and return their number."""
    # Ended first, so that no release or commit status stays pending.
    for job_id in await svc.db.read(retention.unfinished_personal):
        await give_up(svc, job_id, "It was stopped, to remove the production questions that it asked.")
        await reports_of(svc, job_id)
    removed = await svc.db.write(partial(retention.remove_personal, now=time.time()))
    await online.forget_personal(svc.db)
    await svc.db.compact()
    return removed
