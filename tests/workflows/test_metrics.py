from evals_server.api.monitoring import Metrics
from tests.support.gates import quiz_suite


async def test_an_alert_can_see_the_first_undelivered_report(services, monkeypatch):
    monkeypatch.setenv("SEAGIT_URL", "http://127.0.0.1:9")
    svc = await services(quiz_suite("http://127.0.0.1:9"))

    assert b'evals_undelivered_reports_total{kind="seagit"} 0' in await Metrics(svc).render(ready=True)
