"""The speed that we hold ourselves to."""

from dataclasses import dataclass

from benchmarks.speed import workloads as w
from benchmarks.speed.results import Results
from benchmarks.speed.workloads import FLOOR, OURS, Workload


@dataclass(frozen=True, slots=True)
class Target:
    workload: Workload
    measure: str
    value: float | None
    """None when something that it needs was not run, or did not finish."""
    at_most: float
    format: str = "{:.2f}×"

    @property
    def met(self) -> bool:
        return self.value is not None and self.value <= self.at_most


def targets(results: Results) -> list[Target]:
    """Every target on the workloads that were run."""

    def ratio(workload: Workload, to: str, seconds: float | None, at_most: float) -> Target:
        ours = results.seconds(workload, OURS)
        return Target(workload, f"time against {to}", ours / seconds if ours and seconds else None, at_most)

    def peer(workload: Workload, at_most: float) -> Target:
        return ratio(workload, "the fastest peer", results.fastest_peer_seconds(workload), at_most)

    def floor(workload: Workload, at_most: float) -> Target:
        return ratio(workload, "the floor", results.seconds(workload, FLOOR), at_most)

    def memory(workload: Workload, at_most: float) -> Target:
        ours = results.finished(workload, OURS)
        return Target(workload, "peak memory", ours.peak_mb if ours else None, at_most, "{:.0f} MB")

    def calls(workload: Workload, origin: str, at_most: int) -> Target:
        ours = results.finished(workload, OURS)
        return Target(workload, f"{origin} calls", ours.calls[origin] if ours else None, at_most, "{:.0f}")

    start_up = results.seconds(w.START_UP, OURS)
    judged, gate = w.JUDGED.ideal_seconds(), w.GATE_DIFFERENT.ideal_seconds()
    every = [
        peer(w.SMALL, 0.28),
        floor(w.SMALL, 2.6),
        memory(w.SMALL, 120),
        floor(w.SLOW_APP, 1.12),
        memory(w.SLOW_APP, 120),
        Target(w.SLOW_APP, "median `latency_ms`", results.reported_latency_ms, 215, "{:.0f} ms"),
        peer(w.LARGE, 0.38),
        floor(w.LARGE, 4),
        memory(w.LARGE, 120),
        ratio(w.HUGE, "5,000 rows", results.seconds(w.LARGE, OURS), 11),
        memory(w.HUGE, 250),
        ratio(w.JUDGED, f"the ideal {judged:.1f} s plus start-up", start_up and start_up + judged, 1.15),
        ratio(w.GATE, "a run of one side", results.seconds(w.SLOW_APP, OURS), 1.15),
        ratio(w.GATE_DIFFERENT, f"the ideal {gate:.1f} s", gate, 1.15),
        peer(w.GATE_EQUAL, 0.5),
        calls(w.GATE_NEXT, "main", 0),
        calls(w.GATE_NEXT, "judge", w.GATE_NEXT.answers_to_judge()),
    ]
    return [target for target in every if OURS in results.by_workload.get(target.workload.name, {})]
