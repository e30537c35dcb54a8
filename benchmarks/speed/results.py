"""What was measured."""

from dataclasses import dataclass, field
from statistics import median

from benchmarks.process import Timing
from benchmarks.speed.workloads import PEERS, Workload


@dataclass(slots=True)
class Result:
    """One contender's repeats of one workload."""

    timings: list[Timing] = field(default_factory=list)
    calls: dict[str, int] = field(default_factory=dict)
    """The most calls that each origin got in any repeat."""
    failure: str = ""

    @property
    def seconds(self) -> float:
        return median(timing.seconds for timing in self.timings)

    @property
    def cpu_seconds(self) -> float:
        return median(timing.cpu_seconds for timing in self.timings)

    @property
    def peak_mb(self) -> float:
        return median(timing.peak_mb for timing in self.timings)

    @property
    def capped(self) -> bool:
        return any(timing.capped for timing in self.timings)


@dataclass(slots=True)
class Results:
    by_workload: dict[str, dict[str, Result]] = field(default_factory=dict)
    """By the workload's name, then the contender's."""
    reported_latency_ms: float | None = None
    """The median `latency_ms` that we report for the 200 ms app."""

    @property
    def failed(self) -> bool:
        return any(result.failure for row in self.by_workload.values() for result in row.values())

    def entry(self, workload: Workload, contender: str) -> Result:
        return self.by_workload.setdefault(workload.name, {}).setdefault(contender, Result())

    def finished(self, workload: Workload, contender: str) -> Result | None:
        """The result, if the contender did all of the work every time."""
        result = self.by_workload.get(workload.name, {}).get(contender)
        return result if result and not result.failure and not result.capped else None

    def seconds(self, workload: Workload, contender: str) -> float | None:
        result = self.finished(workload, contender)
        return result.seconds if result else None

    def fastest_peer_seconds(self, workload: Workload) -> float | None:
        return min(filter(None, (self.seconds(workload, peer) for peer in PEERS)), default=None)
