"""The results as Markdown."""

import os
import platform
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

from benchmarks.speed.contenders import Contender, Promptfoo
from benchmarks.speed.results import Result, Results
from benchmarks.speed.targets import Target, targets
from benchmarks.speed.workloads import EARLIER, OURS, WORKLOADS


def markdown(results: Results, contenders: Sequence[Contender], repeats: int) -> str:
    times = [
        [WORKLOADS[name].title, *(_cell(row.get(contender.name)) for contender in contenders)]
        for name, row in results.by_workload.items()
    ]
    failures = [
        f"- {contender} failed on {name}: {result.failure}"
        for name, row in results.by_workload.items()
        for contender, result in row.items()
        if result.failure
    ]
    once = ", ".join(contender.title for contender in contenders if contender.slow)
    sections = [
        table(["Work", *(contender.title for contender in contenders)], times),
        f"Wall time and peak memory of the whole process: the median of {repeats}"
        + (f", but one run for {once}." if once else "."),
        table(["Work", "Measure", "Result", "At most", "Met"], [_target_row(t) for t in targets(results)]),
        table(["Against the earlier release", "Time", "Processor time", "Peak memory"], _changes(results)),
        "\n".join(failures),
        f"Hardware: {hardware()}.",
        f"Versions: {_versions(contenders)}.",
    ]
    return "\n\n".join(filter(None, sections))


def _changes(results: Results) -> list[list[str]]:
    lines = []
    for workload in WORKLOADS.values():
        now, then = results.finished(workload, OURS), results.finished(workload, EARLIER)
        if now and then:
            ratios = (
                now.seconds / then.seconds,
                now.cpu_seconds / then.cpu_seconds,
                now.peak_mb / then.peak_mb,
            )
            lines.append([workload.title, *(f"{ratio:.2f}×" for ratio in ratios)])
    return lines


def duration(result: Result) -> str:
    return f"over {result.seconds:.0f} s" if result.capped else f"{result.seconds:.2f} s"


def _cell(result: Result | None) -> str:
    if result is None:
        return ""
    if result.failure:
        return "failed"
    return duration(result) if result.capped else f"{duration(result)}, {result.peak_mb:.0f} MB"


def _target_row(target: Target) -> list[str]:
    if target.value is None:
        value, met = "not measured", ""
    else:
        value, met = target.format.format(target.value), "yes" if target.met else "**no**"
    return [target.workload.title, target.measure, value, target.format.format(target.at_most), met]


def table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows] if rows else []
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def hardware() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    processor = model[1] if model else platform.machine()
    return f"{processor}, {os.cpu_count()} cores, {memory:.0f} GiB, {platform.system()}"


def _versions(contenders: Sequence[Contender]) -> str:
    versions = [f"Python {platform.python_version()}"]
    if any(isinstance(contender, Promptfoo) for contender in contenders):
        versions.append(
            f"Node {subprocess.check_output(['node', '--version'], text=True).strip('v' + os.linesep)}"
        )
    return ", ".join([*versions, *(f"{contender.package} {contender.version}" for contender in contenders)])
