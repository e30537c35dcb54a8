"""A result as Markdown, for a step summary or a pull request's comment."""

import re
from collections.abc import Iterable, Sequence

from evals_api.v1.results_pb2 import QuestionChange
from evals_server.core.text import one_line
from evals_server.core.wire import Subject, verdict_word
from evals_server.reporters import wording
from evals_server.reporters.figures import Fact, Table, subject_table
from evals_server.reporters.privacy import public_row, public_subject
from evals_server.reporters.row_wording import Examples, change_details, change_score, miss_details
from evals_server.reporters.wording import facts

_ICONS = {"pass": "✅", "warn": "⚠️", "fail": "❌", "error": "❗", "cancelled": "❗"}
_CELL_CHARS = 200
_SENTENCE_CHARS = 1_000
_LISTED_REASONS = 30

_INVISIBLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_MARKUP = re.compile(r"[\\`*\[\]<>|~&$]|(?<![^\W_])_|_(?![^\W_])")
# GitHub links mentions, issues, addresses and emoji after it has undone escapes. Only code is left alone.
_LINKABLE = re.compile(r"@|#\d|GH-\d|://|www\.|:[\w+-]+:|(?:mailto|xmpp):", re.IGNORECASE)


def render_markdown(subject: Subject, examples: Examples) -> str:
    """Write the summary. Production questions appear only as ids."""
    subject = public_subject(subject)
    comparison, status = subject.comparison, wording.status_word(subject)
    reasons = [
        f"- **{verdict_word(reason.verdict)}**: {escape(reason.message)}"
        for reason in subject.reasons[:_LISTED_REASONS]
    ]
    if len(subject.reasons) > _LISTED_REASONS:
        reasons.append(f"- and {len(subject.reasons) - _LISTED_REASONS:,} more")
    blocks = [
        f"## {_ICONS.get(status, '⏳')} {status.upper()}: {wording.headline(subject)}",
        f"Suite {escape(wording.scope(subject))}",
        "\n".join(reasons),
        table(subject_table(subject)),
    ]
    for section in wording.sections(subject):
        blocks += [f"### {escape(section.title)}", fact_list(section.lines), table(section.table)]
    if comparison.lost_count or comparison.gained_count:
        blocks += [
            f"### {wording.change_counts(comparison)}",
            _changes("Lost", comparison.lost, comparison.lost_count, unfolded=True),
            _changes("Gained", comparison.gained, comparison.gained_count, unfolded=False),
        ]
    if examples.misses:
        blocks.append("### Answers that fell short")
        blocks += [
            _question(miss.input, miss.row_id, miss_details(miss, comparison))
            for miss in map(public_row, examples.misses)
        ]
    blocks += ["### Details", fact_list([*facts(subject, examples.failures), ("Id", subject.id)])]
    return "\n\n".join(filter(None, blocks)) + "\n"


def escape(text: str, limit: int = _SENTENCE_CHARS) -> str:
    """Put text on one line, so that GitHub shows it as it is. The result must not start a line."""
    words = one_line(_INVISIBLE.sub(" ", text), limit).split(" ")
    return " ".join(
        _code(word) if _LINKABLE.search(word) else _MARKUP.sub(r"\\\g<0>", word) for word in words
    )


def _code(word: str) -> str:
    inner = word.rstrip(".,;:")
    # A backtick would end the span, and a bar would end a table's cell.
    return "`" + inner.replace("`", "ˋ").replace("|", "¦") + "`" + word[len(inner) :]


def fact_list(lines: Iterable[Fact]) -> str:
    flat = [(label, text.replace("\n", "; ")) for label, text in lines]
    return "\n".join(f"- {escape(label)}: {escape(text)}" for label, text in flat)


def table(cells: Table) -> str:
    if not cells.rows:
        return ""
    lines = [[escape(cell, _CELL_CHARS) for cell in row] for row in (cells.headers, *cells.rows)]
    lines.insert(1, ["---"] * len(cells.headers))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _changes(title: str, changes: Sequence[QuestionChange], total: int, *, unfolded: bool) -> str:
    if not changes:
        return ""
    if total > len(changes):
        title += f" (the first {len(changes)})"
    items = "\n".join(
        _question(change.input, f"{change.row_id}, {change_score(change)}", change_details(change))
        for change in changes
    )
    return f"<details{' open' if unfolded else ''}><summary>{title}</summary>\n\n{items}\n\n</details>"


def _question(question: str, remark: str, details: Iterable[tuple[str, str]]) -> str:
    lines = [f"- **Q:** {escape(question, _CELL_CHARS)} ({escape(remark, _CELL_CHARS)})"]
    lines += [f"  - {label}: {escape(text, _CELL_CHARS)}" for label, text in details]
    return "\n".join(lines)
