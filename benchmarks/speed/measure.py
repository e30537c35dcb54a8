"""Runs contenders against the stub, and checks that each did all of the work."""

import json
import os
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.process import Timing, time_process
from benchmarks.speed.contenders import CONTENDERS, Contender
from benchmarks.speed.install import REPOSITORY
from benchmarks.speed.results import Result, Results
from benchmarks.speed.workloads import OURS, SLOW_APP, START_UP, Workload
from benchmarks.stub import Stub, Traffic

_HUNG_SECONDS = 180


class InvalidRunError(Exception):
    """The contender broke, or did other work than it was given, so its time means nothing."""


@dataclass(frozen=True, slots=True)
class Bench:
    stub: Stub
    repeats: int
    cap: float

    def measure(self, workloads: Sequence[Workload], contenders: Sequence[Contender]) -> Results:
        pairs = [(work, who) for work in workloads for who in contenders if work.is_for(who.name)]
        for contender in contenders:
            if any(who is contender for _, who in pairs):
                self._warm_up(contender)
        results = Results()
        # Repeats are the outer loop, so that a slow spell on the machine does not fall on one contender.
        for repeat in range(self.repeats):
            for workload, contender in pairs:
                result = results.entry(workload, contender.name)
                if not (result.failure or result.capped or (contender.slow and repeat)):
                    self._add_timing(workload, contender, result)
        if ours := results.finished(SLOW_APP, OURS):
            try:
                results.reported_latency_ms = self._reported_latency_ms()
            except InvalidRunError as error:
                ours.failure = f"with --json, {error}"
        return results

    def calls_over_commits(self, workload: Workload, contender: Contender, commits: int) -> Counter[str]:
        """Gates each commit in turn, with one store or cache, and adds up the calls to each origin."""
        calls: Counter[str] = Counter()
        with _scratch() as folder:
            for commit in range(commits):
                if self._run(workload.at_commit(commit), contender, folder).capped:
                    raise InvalidRunError("it did not finish")
                calls.update(self.stub.traffic().calls)
        return calls

    def _warm_up(self, contender: Contender) -> None:
        """Fills the disk and bytecode caches. What fails here fails again when timed, and is shown then."""
        with _scratch() as folder, suppress(InvalidRunError):
            self._run(START_UP, contender, folder)

    def _add_timing(self, workload: Workload, contender: Contender, result: Result) -> None:
        try:
            with _scratch() as folder:
                if workload.previous:
                    self._run(workload.previous, contender, folder)
                timing = self._run(workload, contender, folder)
        except InvalidRunError as error:
            result.failure = str(error)
            outcome = f"failed: {error}"
        else:
            result.timings.append(timing)
            for origin, calls in self.stub.traffic().calls.items():
                result.calls[origin] = max(calls, result.calls.get(origin, 0))
            outcome = f"{'over ' if timing.capped else ''}{timing.seconds:.2f} s"
        print(f"{workload.name}, {contender.name}: {outcome}", file=sys.stderr)

    def _reported_latency_ms(self) -> float:
        with _scratch() as folder:
            self._run(SLOW_APP, CONTENDERS[OURS], folder, "--json")
            results = json.loads((folder / "stdout").read_text())["results"]
            return median(float(result["latency_ms"]) for result in results)

    def _run(self, workload: Workload, contender: Contender, folder: Path, *flags: str) -> Timing:
        command = [*contender.prepare(workload, workload.write(folder, self.stub), folder), *flags]
        # Nothing else is inherited: a proxy, a key or a tracking server would change what is timed.
        env = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "EVALS_HOME": str(folder / "evals-home"),
            "PYTHONPATH": str(REPOSITORY),
            "DO_NOT_TRACK": "1",
            **contender.env,
        }
        self.stub.reset(workload.behaviour)
        try:
            timing = time_process(command, folder, env, self.cap if contender.slow else _HUNG_SECONDS)
        except FileNotFoundError as error:
            raise InvalidRunError(f"{command[0]} is not installed") from error
        if timing.capped:
            return timing
        if timing.exit_code:
            output = "".join((folder / name).read_text(errors="replace") for name in ("stdout", "stderr"))
            raise InvalidRunError(f"exit code {timing.exit_code}: {' '.join(output[-400:].split())}")
        check_traffic(workload, self.stub.traffic())
        return timing


def check_traffic(workload: Workload, traffic: Traffic) -> None:
    """Raises unless every row was asked once, and every new answer judged, within the concurrency limit."""
    # After an earlier gate, whether main is asked again is itself a target.
    for side in ("candidate",) if workload.previous else workload.sides:
        if traffic.calls[side] != workload.rows:
            raise InvalidRunError(f"{traffic.calls[side]} calls to {side} for {workload.rows} rows")
    if traffic.calls["judge"] < (answers := workload.answers_to_judge()):
        raise InvalidRunError(f"{traffic.calls['judge']} calls to the judge for {answers} new answers")
    for origin, most in traffic.most_in_flight.items():
        if most > workload.concurrency:
            raise InvalidRunError(f"{most} calls in flight to {origin}, over {workload.concurrency}")


@contextmanager
def _scratch() -> Iterator[Path]:
    with TemporaryDirectory(prefix="evals-speed-") as name:
        yield Path(name)
