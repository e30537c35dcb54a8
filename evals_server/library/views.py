"""Shows a result as the command does: as the terminal's summary, and as the HTML report."""

import threading
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from functools import partial
from html import escape
from io import StringIO

from evals_api.v1.rows_pb2 import RowResult
from evals_api.v1.runs_pb2 import RowComparison
from evals_api.v1.variants_pb2 import VariantComparison
from evals_server.cli.result import print_result, print_variants
from evals_server.cli.terminal import in_ci, safe_lines
from evals_server.core.wire import Subject, runs_of
from evals_server.library.results import Answers
from evals_server.reporters.html import render_html
from evals_server.reporters.privacy import public_row, public_subject
from evals_server.reporters.row_wording import LISTED_MISSES, Examples, needs_misses, shortfalls
from evals_server.verdict.changes import Change, describe

_printing = threading.Lock()


def summary(subject: Subject, sides: Sequence[Answers]) -> str:
    failures = {
        run.id: error for run, side in zip(runs_of(subject), sides, strict=True) if (error := _error(side))
    }
    misses: dict[str, RowResult] = {}
    for result in sides[0].results if needs_misses(subject) else ():
        if len(misses) == LISTED_MISSES:
            break
        if shortfalls(result, subject.comparison):
            misses.setdefault(result.row_id, public_row(result) if in_ci() else result)
    shown = public_subject(subject) if in_ci() else subject
    return _printed(partial(print_result, shown, Examples([*misses.values()], failures)), sides)


def table(found: VariantComparison, sides: Sequence[Answers]) -> str:
    return _printed(partial(print_variants, found, [side.results for side in sides]), sides)


def _printed(show: Callable[[], None], sides: Sequence[Answers]) -> str:
    """Return what the command would print, and the traceback of each side's first failed call."""
    with _printing, redirect_stdout(StringIO()) as text:
        show()
    tracebacks = dict.fromkeys(safe_lines(side.tracebacks.get(_error(side), "")) for side in sides)
    return "\n\n".join(part.strip() for part in (text.getvalue(), *tracebacks) if part)


def _error(side: Answers) -> str:
    return next((result.error for result in side.results if result.error and not result.personal), "")


def page(
    subject: Subject, sides: Sequence[Answers], changes: Sequence[tuple[Change, RowResult, RowResult]]
) -> str:
    questions = [
        RowComparison(change=describe(change, new, old), trend=change.trend, candidate=new, baseline=old)
        for change, new, old in changes
    ]
    return render_html(subject, questions or [RowComparison(candidate=one) for one in sides[0].results])


def framed(html: str) -> str:
    """Wrap a page for a notebook. It gets an origin of its own, so it can reach neither page nor kernel."""
    return (
        f'<iframe title="Evaluation report" sandbox="allow-scripts" srcdoc="{escape(html)}" '
        'style="width: 100%; height: 640px; border: 0"></iframe>'
    )
