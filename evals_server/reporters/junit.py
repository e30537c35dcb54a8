"""A result as JUnit XML: a test for the verdict, for each threshold and for each question.

CI systems turn a build red on any failed test, so a result that passes has none.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from evals_api.v1.results_pb2 import VERDICT_FAIL, VERDICT_PASS, VERDICT_WARN, MetricComparison, Verdict
from evals_api.v1.rows_pb2 import RowResult
from evals_server.core.text import one_line, shorten
from evals_server.core.wire import Subject, runs_of
from evals_server.reporters import wording
from evals_server.reporters.figures import cell, figure, threshold_text
from evals_server.reporters.privacy import public_row
from evals_server.reporters.row_wording import breaks_limit, score_line, score_under, transcript_lines

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ufffe\uffff]")
_TEXT_CHARS = 2_000


def render_junit(
    subject: Subject, rows: Mapping[str, Sequence[RowResult]], *, fail_on_warn: bool = False
) -> str:
    """Write the report from each run's rows, keyed by run id. Production questions appear only as ids."""
    cases = [*_verdict_cases(subject, fail_on_warn), *_question_cases(subject, rows)]
    totals = {"tests": str(len(cases))} | {
        name: str(sum(case.find(tag) is not None for case in cases))
        for name, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped"))
    }
    milliseconds = max(0, subject.finished_at.ToMilliseconds() - subject.created_at.ToMilliseconds())
    totals["time"] = f"{milliseconds / 1000:.3f}"
    root = Element("testsuites", totals, name="evals")
    began = subject.created_at.ToDatetime().isoformat(timespec="seconds")
    suite = SubElement(root, "testsuite", totals, name=subject.suite, timestamp=began)
    properties = SubElement(suite, "properties")
    for name, value in (("id", subject.id), ("verdict", wording.status_word(subject))):
        SubElement(properties, "property", name=name, value=value)
    suite.extend(cases)
    indent(root)
    document = _NOT_XML.sub(lambda found: f"\\u{ord(found[0]):04x}", tostring(root, encoding="unicode"))
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{document}\n'


def _verdict_cases(subject: Subject, fail_on_warn: bool) -> Iterator[Element]:
    def outcome(verdict: Verdict.ValueType) -> str:
        tags = {VERDICT_PASS: "", VERDICT_WARN: "failure" if fail_on_warn else "", VERDICT_FAIL: "failure"}
        return tags.get(verdict, "error")

    group = f"{subject.suite}.thresholds"
    messages = [reason.message for reason in subject.reasons] or [wording.headline(subject)]
    yield _case(group, "verdict", outcome(subject.verdict), messages)
    for row in subject.comparison.metrics:
        if row.verdict:
            lines = [reason.message for reason in subject.reasons if reason.metric == row.metric]
            threshold = threshold_text(row, compared=len(runs_of(subject)) > 1)
            lines.append(f"{cell(row, 'candidate')} ({threshold})")
            yield _case(group, row.metric, outcome(row.verdict), lines)


def _question_cases(subject: Subject, rows: Mapping[str, Sequence[RowResult]]) -> Iterator[Element]:
    sides: list[dict[str, list[RowResult]]] = [defaultdict(list), defaultdict(list)]
    for side, run in zip(sides, runs_of(subject), strict=False):
        for result in rows.get(run.id, ()):
            side[result.row_id].append(result)
    broken = [row for row in subject.comparison.metrics if row.verdict == VERDICT_FAIL]

    for row_id, results in sides[0].items():
        shown = [public_row(result) for result in results]
        faults = [fault for row in broken if (fault := _fault(row, results, sides[1].get(row_id, ())))]
        if subject.verdict == VERDICT_FAIL:
            faults += [result.error for result in shown if result.error][:1]
        case = _case(
            f"{subject.suite}.questions", row_id, "failure" if faults else "", [*faults, *_transcript(shown)]
        )
        case.set("time", f"{results[0].latency_ms / 1000:.3f}")
        yield case


def _fault(broken: MetricComparison, candidate: Sequence[RowResult], main: Sequence[RowResult]) -> str:
    """Say how this question helped to break the threshold, or return an empty string."""
    new, old = _mean(broken, candidate), _mean(broken, [result for result in main if not result.error])
    if new is None:
        return ""
    said = f"{broken.metric} is {figure(new)}"
    if breaks_limit(broken, broken.candidate) and breaks_limit(broken, new):
        return f"{said} ({threshold_text(broken, compared=False)})"
    if old is not None and (new > old if broken.lower_is_better else new < old):
        return f"{said}, and {figure(old)} on main"
    return ""


def _mean(metric: MetricComparison, results: Sequence[RowResult]) -> float | None:
    scores = [found[1] for result in results if (found := score_under(metric, result))]
    values = [score.value for score in scores if score.HasField("value")]
    return fmean(values) if values else None


def _transcript(results: Sequence[RowResult]) -> Iterator[str]:
    yield f"Question: {results[0].input}"
    if results[0].expected:
        yield f"Expected: {' | '.join(results[0].expected)}"
    for result in results:
        number = f" {result.round}" if len(results) > 1 else ""
        yield from (f"  {label}: {text}" for label, text in transcript_lines(result))
        yield f"Failed call{number}: {result.error}" if result.error else f"Answer{number}: {result.answer}"
        for name, score in sorted(result.scores.items()):
            yield f"  {score_line(name, score)}"


def _case(group: str, name: str, outcome: str, lines: Sequence[str]) -> Element:
    case = Element("testcase", classname=group, name=name)
    body = SubElement(case, outcome or "system-out")
    # Jenkins and GitLab attach the file that a test's output names in this way.
    body.text = "\n".join(shorten(line, _TEXT_CHARS) for line in lines).replace(
        "[[ATTACHMENT", "[ [ATTACHMENT"
    )
    if outcome:
        body.set("message", one_line(lines[0], 300))
    return case
