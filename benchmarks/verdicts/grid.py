"""The cases: kinds of app, of threshold and of drop."""

from dataclasses import dataclass, replace
from itertools import product
from typing import Literal

from benchmarks.verdicts.apps import Damage, Scores, damaged, make_app, true_mean
from benchmarks.verdicts.trials import Outcomes, run_gates
from evals_server.verdict.thresholds import Threshold

ALLOWED = 0.05
DROP = 0.10


@dataclass(frozen=True, slots=True)
class Case:
    rows: int = 50
    unstable: float = 0.3
    scores: Scores = "0/1"
    threshold: Literal["tolerance", "limit"] = "tolerance"
    """Either allows a drop of 0.05: the limit sits that far under main's true mean."""
    drop: float = 0.0
    damage: Damage = "break"

    @property
    def should_fail(self) -> bool:
        return self.drop > ALLOWED

    def run(self, gates: int, seed: int) -> dict[str, Outcomes]:
        main = make_app(self.rows, self.unstable, self.scores)
        limit = Threshold(min=true_mean(main) - ALLOWED)
        threshold = limit if self.threshold == "limit" else Threshold(tolerance=ALLOWED)
        candidate = damaged(main, self.drop, self.damage, self.scores)
        return run_gates(candidate, main, threshold, gates, f"{seed} {self}")

    def builds(self) -> tuple["Case", "Case", "Case"]:
        """Unchanged, with a few rows broken, and with every row weakened."""
        return self, replace(self, drop=DROP), replace(self, drop=DROP, damage="weaken")


HEADLINE = Case()
GRID = [
    Case(*fields)
    for fields in product((20, 50, 200), (0.1, 0.3, 0.5), ("0/1", "graded"), ("tolerance", "limit"))
]
CLEAR = [Case(drop=0.3), Case(drop=0.3, threshold="limit"), Case(rows=200, unstable=0.1, scores="graded")]
DETERMINISTIC = [
    Case(rows, 0.0, "0/1", threshold, broken / rows)
    for rows, threshold in product((20, 50, 200), ("tolerance", "limit"))
    for broken in range(rows // 5 + 1)
]
CURVE = [Case(drop=step / 100) for step in (0, 1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16)]
