import pytest
from aiohttp import web

from evals_server.core.errors import FailedPrecondition, Unavailable
from evals_server.core.rows import Row
from evals_server.targets.readiness import shows_commit
from tests.support.network import free_port

ROW = Row("q1", "Capital?")
OLD, NEW = "1a" * 20, "2b" * 20

pytestmark = pytest.mark.usefixtures("quick_retries")


class Rollout:
    """Runs each commit for one request, and then stays with the last. None is a pod that is starting."""

    def __init__(self, *commits):
        self.commits, self.seen = list(commits), []

    async def handle(self, request):
        commit = self.commits[min(len(self.seen), len(self.commits) - 1)]
        self.seen.append(f"{request.method} {request.path}")
        return web.json_response({"answer": "Oslo", "commit": commit}, status=200 if commit else 503)


@pytest.mark.parametrize(
    ("settings", "seen"),
    [
        ({}, []),
        ({"ready_timeout": 30}, ["POST /ask"] * 2),
        ({"ready_timeout": 30, "ready_path": "/up"}, ["GET /up"] * 2),
        ({"ready_timeout": 30, "version_path": "/v"}, ["GET /v"] * 3 + ["POST /ask"]),
    ],
)
async def test_waits_for_a_starting_deployment(target_on, settings, seen):
    app = Rollout(None, OLD, NEW)
    await (await target_on(app.handle, path="/ask", **settings)).wait_ready(NEW[:7], ROW)
    assert app.seen == seen


async def test_an_app_that_never_starts_is_an_error(target_on):
    target = await target_on(f"http://127.0.0.1:{free_port()}", ready_timeout=0.05)
    with pytest.raises(Unavailable, match=r"not ready within 0\.05 s"):
        await target.wait_ready("", ROW)


async def test_an_old_pod_cannot_stand_in(target_on):
    target = await target_on(Rollout(OLD).handle, version_path="/v")
    with pytest.raises(Unavailable, match=f"does not show commit {NEW}"):
        await target.wait_ready(NEW, ROW)


async def test_a_blip_is_forgiven_but_another_commit_is_not(target_on):
    target = await target_on(Rollout(None, NEW, OLD, NEW).handle, version_path="/v")
    await target.check_version(NEW)
    with pytest.raises(FailedPrecondition, match="another build"):
        await target.check_version(NEW)


@pytest.mark.parametrize(
    ("page", "commit", "shown"),
    [
        (f'{{"sha": "{NEW.upper()}"}}', NEW[:7], True),
        (f"v1.2-3-g{NEW[:8]}", NEW, True),
        (f"ff{NEW}", NEW[:7], False),
        (NEW[:6], NEW, False),
        ("Running v1.2.", "1.2", True),
        ("11.2, 1.2.3, 1.2-rc1", "1.2", False),
    ],
)
def test_shows_commit(page, commit, shown):
    assert shows_commit(page, commit) is shown
