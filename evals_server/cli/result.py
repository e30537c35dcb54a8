"""Prints a result: the verdict and why, then the figures and the rows behind them."""

import shlex
import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path

from evals_api.v1.results_pb2 import Comparison, QuestionChange
from evals_api.v1.rows_pb2 import RowResult
from evals_api.v1.variants_pb2 import VariantComparison
from evals_server.cli.terminal import Style, is_live, paint, print_table, safe
from evals_server.core.text import one_line
from evals_server.core.wire import Subject, has_ended, runs_of, verdict_word
from evals_server.reporters import wording
from evals_server.reporters.figures import Table, subject_table
from evals_server.reporters.row_wording import (
    LISTED_MISSES,
    Examples,
    change_details,
    change_score,
    miss_details,
)
from evals_server.reporters.wording import facts

STYLES: dict[str, Style] = {
    "pass": "green",
    "better": "green",
    "best": "green",
    "warn": "yellow",
    "too close": "yellow",
    "incomplete": "magenta",
    "fail": "red",
    "worse": "red",
    "error": "magenta",
    "cancelled": "magenta",
}
_LISTED_LOST = 3
_LABEL = 11
_LOG_COLUMNS = 160


def print_result(subject: Subject, examples: Examples) -> None:
    status = wording.status_word(subject)
    painted = paint(status.upper(), "bold", STYLES.get(status, "bold"))
    print(f"\n{painted}  {wording.headline(subject)}")
    print(paint(f"{' ' * len(status)}  {wording.scope(subject)}", "dim"))
    if subject.reasons:
        print()
    for reason in subject.reasons:
        word = verdict_word(reason.verdict)
        print_labelled(f"{word:<5}", reason.message, STYLES.get(word, "dim"))

    print_figures(subject_table(subject))
    for section in wording.sections(subject):
        print_heading(safe(section.title))
        print_facts(section.lines)
        print_figures(section.table)
    _print_changes(subject.comparison)
    if examples.misses:
        print_heading(
            "Answers that fell short", "the first few" if len(examples.misses) == LISTED_MISSES else ""
        )
    for miss in examples.misses:
        _print_question(miss.input, miss.row_id, miss_details(miss, subject.comparison))
    if lines := facts(subject, examples.failures):
        print()
        print_facts(lines)
    # A list of questions pushes the first line off the screen.
    if examples.misses or subject.comparison.lost:
        print(f"  {paint('Verdict'.ljust(_LABEL), 'dim')}  {painted}")


def print_variants(result: VariantComparison, answers: Sequence[Iterable[RowResult]]) -> None:
    from evals_server.reporters.variants import variants_table

    words = result.wording
    print(
        f"\n{paint(words.status.upper(), 'bold', STYLES.get(words.status, 'bold'))}  {paint(words.headline)}"
    )
    print(paint(f"{' ' * len(words.status)}  {result.suite}, {words.extent}", "dim"))
    print_figures(variants_table(result))
    facts = [(fact.label, fact.text) for fact in words.facts]
    for variant, own in zip(result.variants, answers, strict=True):
        if error := next((one.error for one in own if one.error and not one.personal), ""):
            facts.append(("Failed", f"{variant.name}: {one_line(error, 300)}"))
    if facts:
        print()
        print_facts(facts)


def print_figures(table: Table) -> None:
    if table.rows:
        print()
        styles = STYLES | {f"{word} (close)": style for word, style in STYLES.items()}
        print_table(table.headers, table.rows, indent="  ", styles=styles)


def print_heading(title: str, remark: str = "") -> None:
    print(f"\n{paint(title, 'bold')}  {paint(remark, 'dim')}".rstrip())


def print_change(change: QuestionChange, transcript: Sequence[tuple[str, str]] = ()) -> None:
    remark = f"{change.row_id}, {change_score(change)}"
    _print_question(change.input, remark, [*change_details(change), *transcript])


def print_facts(lines: Sequence[tuple[str, str]]) -> None:
    for label, text in lines:
        print_labelled(f"{label:<{_LABEL}}", text, "yellow" if label == "Undelivered" else "dim")


def print_suggestions(steps: Sequence[tuple[str, str]]) -> None:
    """Print next steps. Each is what to type after `evals`, and what it is for."""
    # After `make demo`, the command is in .venv/bin and not on PATH.
    by_path = Path(sys.argv[0]).name == "evals" and not shutil.which("evals")
    name = shlex.quote(sys.argv[0]) if by_path else "evals"
    print_heading("Next")
    width = max(len(arguments) for arguments, _ in steps)
    for arguments, purpose in steps:
        print(f"  {safe(f'{name} {arguments:<{width}}')}  {paint(f'# {purpose}', 'dim')}")


def print_next_steps(subject: Subject, server: str | None) -> None:
    where = f" --server {shlex.quote(server)}" if server else ""
    if not has_ended(subject):
        step = ("Follow" if server else "Finish", f"evals runs resume {subject.id}{where}")
    elif subject.comparison.lost_count or subject.comparison.gained_count:
        step = ("All changes", f"evals runs compare {subject.id}{where}")
    elif runs_of(subject)[0].metrics:
        step = ("All answers", f"evals runs export {subject.id}{where}")
    else:
        return
    print_facts([step])


def _print_changes(comparison: Comparison) -> None:
    if not (comparison.lost_count or comparison.gained_count):
        return
    shown = comparison.lost[:_LISTED_LOST]
    remark = f"the worst {len(shown)}" if comparison.lost_count > len(shown) else ""
    print_heading(wording.change_counts(comparison), remark)
    for change in shown:
        print_change(change)


def _print_question(question: str, remark: str, details: Sequence[tuple[str, str]]) -> None:
    room = _columns() - 5
    print(f"  - {paint(one_line(safe(question), room), 'bold')}")
    print(f"    {paint(one_line(safe(remark), room), 'dim')}")
    for label, text in details:
        print(f"    {paint(f'{label:<10}', 'dim')} {one_line(safe(text), room - _LABEL)}")


def print_labelled(label: str, text: str, style: Style) -> None:
    indent = " " * (len(label) + 4)
    lines = [safe(line) for line in text.split("\n")]
    # A log is searched, so its sentences stay on one line.
    if is_live(sys.stdout):
        wrapper = textwrap.TextWrapper(
            _columns() - len(indent), break_long_words=False, break_on_hyphens=False
        )
        lines = [part for line in lines for part in wrapper.wrap(line)]
    print(f"  {paint(safe(label), style)}  " + f"\n{indent}".join(map(safe, lines)))


def _columns() -> int:
    return max(40, shutil.get_terminal_size((_LOG_COLUMNS, 24)).columns)
