"""The work behind `evals check`, `evals noise` and `evals calibrate`, which each examine a suite."""
