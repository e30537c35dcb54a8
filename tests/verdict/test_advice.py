"""The limit that `evals noise` suggests must be one that a suite accepts and the build keeps."""

import pytest

from evals_server.verdict.checks import examine
from evals_server.verdict.noise import outlook
from tests.support.boards import board, limits, right


@pytest.mark.parametrize(
    ("scores", "written", "noise", "words"),
    [
        pytest.param(right(2, 3), {"min": 0.8}, 0, "Lower it to 0.666,", id="rounded-down"),
        pytest.param(right(1, 3), {"max": 0.1}, 0, "Raise it to 0.334,", id="rounded-up"),
        pytest.param(right(4, 5), {"min": 0.9}, 0, "Lower it to 0.8,", id="already-round"),
        pytest.param(right(1, 20), {"min": 0.1}, 0.2, "Lower it to 0,", id="never-below-the-scale"),
        pytest.param(right(19, 20), {"max": 0.9}, 0.2, "Raise it to 1,", id="never-above-it"),
    ],
)
def test_a_suggested_limit(scores, written, noise, words):
    finding = examine("score", limits({"score": written}), board(scores), None)

    assert words in outlook(finding, noise, 1.0, 1).advice
