"""Checks what `evals noise` forecasts from ten rounds against what gates on the same app then do."""

import argparse
from dataclasses import astuple, dataclass
from random import Random

from benchmarks.verdicts.apps import App, damaged, make_app
from benchmarks.verdicts.grid import ALLOWED, Case
from benchmarks.verdicts.trials import LIMIT, METRIC, OURS, ask_round, empty_board, run_gates
from evals_server.verdict.checks import examine
from evals_server.verdict.noise import outlook, rehearse
from evals_server.verdict.thresholds import Threshold

_ROUNDS = 10
_CASES = [Case(20), Case(50, 0.1), Case(), Case(50, 0.5), Case(50, 0.5, "graded")]


@dataclass(frozen=True, slots=True)
class Forecast:
    """Each is a share of gates."""

    foretold_blocks: float
    blocks: float
    blocks_at_the_safe_tolerance: float
    smallest_drop_caught: float


def check_forecast(case: Case, gates: int, seed: int) -> Forecast:
    app, random = make_app(case.rows, case.unstable, case.scores), Random(f"{seed} {case}")
    thresholds, observed = {METRIC: Threshold(tolerance=ALLOWED)}, empty_board(app)
    for _ in range(_ROUNDS):
        ask_round(observed, app, random)
    played = rehearse(observed, thresholds, [METRIC], limit=LIMIT)
    finding = examine(METRIC, thresholds, observed, None)
    told = outlook(finding, played.noise(METRIC), played.blocked / played.gates, LIMIT)

    def failing(candidate: App, tolerance: float | None) -> float:
        outcomes = run_gates(candidate, app, Threshold(tolerance=tolerance), gates, str(random.random()))
        return outcomes[OURS].wrong(should_fail=False)

    worse = damaged(app, told.smallest_drop or 0, "break", case.scores)
    return Forecast(
        told.block_rate or 0,
        failing(app, ALLOWED),
        failing(app, told.suggested_tolerance),
        failing(worse, ALLOWED),
    )


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.verdicts.forecasts", description=__doc__)
    parser.add_argument("--gates", type=int, default=1000, help="for each figure")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    shares = "Blocks foretold | Blocks seen | Blocks at the safe tolerance | Smallest drop caught"
    print(f"| Rows | Unstable | Scores | {shares} |\n{'|---' * 7}|")
    for case in _CASES:
        cells = " | ".join(f"{share:.1%}" for share in astuple(check_forecast(case, args.gates, args.seed)))
        print(f"| {case.rows} | {case.unstable:.0%} | {case.scores} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
