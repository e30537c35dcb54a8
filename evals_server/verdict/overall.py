"""One figure for a whole run: the mean of its scorers' means, each scorer counting the same."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import fsum

from evals_api.v1.results_pb2 import VERDICT_ERROR, VERDICT_FAIL, VERDICT_PASS, MetricSummary, Verdict
from evals_server.verdict.decision import WORST_FIRST
from evals_server.verdict.estimates import rounding

VETO = "safety"


@dataclass(frozen=True, slots=True)
class Overall:
    verdict: Verdict.ValueType
    metric: str = ""
    """The one that failed by itself, if any."""
    mean: float = 0.0


def overall(summaries: Mapping[str, MetricSummary], minimum: float) -> Overall:
    """For scores from 0 to 1. Safety must reach the minimum by itself, and errored scores must not matter."""
    counted = {name: summary for name, summary in summaries.items() if summary.scored or summary.errored}
    findings = [_against(minimum, list(counted.values()), "")]
    if VETO in counted:
        findings.append(_against(minimum, [counted[VETO]], VETO))
    return min(findings, key=lambda found: WORST_FIRST.index(found.verdict))


def _against(minimum: float, summaries: list[MetricSummary], metric: str) -> Overall:
    if not (means := [summary.mean for summary in summaries if summary.scored]):
        return Overall(VERDICT_ERROR, metric)

    def reaches(errored_as: float) -> bool:
        filled = [(s.mean * s.scored + errored_as * s.errored) / (s.scored + s.errored) for s in summaries]
        return fsum(filled) / len(filled) >= minimum - rounding(minimum, 1)

    verdict = VERDICT_PASS if reaches(0) else VERDICT_ERROR if reaches(1) else VERDICT_FAIL
    return Overall(verdict, metric, fsum(means) / len(means))
