"""Copies a result's words into the contract's messages, for the pages, the dialog and the report.

Words are added when a result is read, and never stored. So a result from any release gets today's words.
"""

from collections.abc import Iterable

from google.protobuf.message import Message

from evals_api.v1 import wording_pb2 as pb
from evals_api.v1.events_pb2 import Event, Snapshot
from evals_api.v1.results_pb2 import Comparison, Evaluation, QuestionChange, Run
from evals_api.v1.rows_pb2 import RowResult
from evals_api.v1.runs_pb2 import RowComparison
from evals_server.core.wire import Subject, runs_of
from evals_server.reporters import row_wording, wording
from evals_server.reporters.figures import Fact, cell, change_text, interval_text, trend_word


def word_response(response: Message) -> None:
    """Word the result that a response or an event holds. A list words its own, to count their size."""
    for _, value in response.ListFields():
        if isinstance(value, Evaluation) or (isinstance(value, Run) and not value.evaluation_id):
            word_subject(value)
        elif isinstance(value, Event | Snapshot):
            word_response(value)


def word_subject(subject: Subject, *, brief: bool = False) -> None:
    """Set the result's `wording`. For a list, `brief` leaves out the sections and the facts."""
    comparison = subject.comparison
    compared = len(runs_of(subject)) > 1 and bool(comparison.metrics)
    words = pb.Wording(
        status=wording.status_word(subject),
        headline=wording.headline(subject),
        extent=wording.extent(subject),
        against=wording.against(subject),
        changes=wording.change_counts(comparison) if compared else "",
        metrics=[
            pb.MetricWording(
                baseline=cell(row, "baseline"),
                candidate=cell(row, "candidate"),
                change=change_text(row),
                interval=interval_text(row),
                trend=trend_word(row),
            )
            for row in comparison.metrics
        ],
        lost=map(_lost, comparison.lost),
    )
    if not brief:
        words.sections.extend(map(_section, wording.sections(subject, most_rows=None)))
        words.facts.extend(_facts(wording.facts(subject, {})))
        links = dict(zip(map(wording.report_text, subject.reports), subject.reports, strict=True))
        for fact in words.facts:
            fact.url = links[fact.text].url if fact.text in links else ""
    subject.wording.CopyFrom(words)


def word_question(row: RowComparison) -> None:
    """Word a question that two sides were asked. Ordinary answers get no words, to keep pages small."""
    words = row.wording
    words.standing = row_wording.question_standing(row)
    words.score = row_wording.question_score(row)
    words.details.extend(_facts(row_wording.change_remarks(row.change)))
    _word_text(row.candidate)
    _word_text(row.baseline)


def word_answer(result: RowResult, comparison: Comparison) -> None:
    """Word an answer that is listed on its own. `comparison` has the limits that it is held to."""
    result.wording.score = row_wording.first_score(result, comparison)
    result.wording.fell_short = bool(row_wording.shortfalls(result, comparison))
    _word_text(result)


def _word_text(result: RowResult) -> None:
    if stand_in := row_wording.answer_stand_in(result):
        result.wording.stand_in = stand_in
    if remarks := row_wording.answer_remarks(result):
        result.wording.details.extend(_facts(remarks))


def _lost(change: QuestionChange) -> pb.QuestionWording:
    details = _facts(row_wording.change_details(change, answers=False))
    return pb.QuestionWording(standing="lost", score=row_wording.change_score(change), details=details)


def _section(section: wording.Section) -> pb.Section:
    rows = [pb.TableRow(cells=cells) for cells in section.table.rows]
    return pb.Section(
        title=section.title, lines=_facts(section.lines), headers=section.table.headers, rows=rows
    )


def _facts(lines: Iterable[Fact]) -> list[pb.Fact]:
    return [pb.Fact(label=label, text=text) for label, text in lines]
