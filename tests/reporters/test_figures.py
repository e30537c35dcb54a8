import pytest

from evals_api.v1 import results_pb2 as pb
from evals_server.reporters.figures import metrics_table


@pytest.mark.parametrize(
    ("high", "trend", "shown"),
    [
        pytest.param(-1, pb.TREND_BETTER, True, id="clear"),
        pytest.param(1, pb.TREND_UNCLEAR, True, id="holds-zero"),
        pytest.param(-1, pb.TREND_UNCLEAR, False, id="too-small-to-matter"),
    ],
)
def test_an_interval_never_contradicts_its_trend(high, trend, shown):
    figures = {"baseline": 160, "candidate": 158, "change": -2, "change_low": -3, "change_high": high}
    comparison = pb.Comparison(metrics=[{"metric": "latency_ms", "trend": trend, **figures}])

    assert ("(-3 to " in repr(metrics_table(comparison, compared=True))) == shown
