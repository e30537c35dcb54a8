from random import Random

import pytest

from evals_server.diagnostics.calibrate import Agreement


@pytest.mark.parametrize(
    ("cells", "share", "kappa"),
    [
        pytest.param((20, 15, 5, 10), 0.7, 0.4, id="textbook"),
        pytest.param((5, 5, 0, 0), 1, 1, id="perfect"),
        pytest.param((0, 0, 5, 5), 0, -1, id="opposite"),
        pytest.param((90, 0, 10, 0), 0.9, 0, id="a-scorer-that-passes-everything"),
        pytest.param((10, 0, 0, 0), 1, None, id="only-passes"),
        pytest.param((0, 0, 0, 0), None, None, id="nothing"),
    ],
)
def test_agreement_and_kappa(cells, share, kappa):
    found = Agreement(*cells)

    assert (found.share, found.kappa) == pytest.approx((share, kappa))
    assert (found.kappa_interval() is None) == (kappa is None)


@pytest.mark.slow
def test_the_interval_holds_the_true_kappa_about_19_times_in_20():
    random, weights = Random(1), (60, 25, 5, 10)
    kinds = [(True, True), (False, False), (True, False), (False, True)]

    intervals = [Agreement.of(random.choices(kinds, weights, k=50)).kappa_interval() for _ in range(200)]

    assert 180 <= sum(low <= Agreement(*weights).kappa <= high for low, high in intervals) <= 198
