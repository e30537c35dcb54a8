"""Writes a result's page as one file that needs no server. Production questions appear only as ids."""

import base64
import hashlib
import json
from collections.abc import Sequence
from html import escape
from pathlib import Path

from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message

from evals_api.v1.runs_pb2 import CompareRunsResponse, RowComparison
from evals_server.core.wire import Subject, snapshot_of
from evals_server.reporters.privacy import public_comparison, public_subject
from evals_server.reporters.wire_wording import word_answer, word_question, word_subject
from evals_server.reporters.wording import headline, status_word

_ASSETS = Path(__file__).parents[1] / "web"
# The page decodes one batch between two frames.
_BATCH = 200


def render_html(subject: Subject, questions: Sequence[RowComparison]) -> str:
    script, style = ((_ASSETS / name).read_text(encoding="utf-8") for name in ("app.js", "app.css"))
    policy = (
        f"default-src 'none'; script-src {_digest(script)}; style-src {_digest(style)}; "
        "font-src data:; img-src data:; base-uri 'none'; form-action 'none'; "
        "require-trusted-types-for 'script'; trusted-types lit-html"
    )
    title = escape(f"{status_word(subject).title()}: {subject.suite}, {headline(subject)}")
    reasons = "".join(f"<li>{escape(reason.message)}</li>" for reason in subject.reasons)
    public = public_subject(subject)
    word_subject(public)
    first, *others = (
        _data('class="questions"', _batch(public, questions[at : at + _BATCH]))
        for at in range(0, len(questions) or 1, _BATCH)
    )
    # Some CI servers show artifacts with scripts turned off, so the verdict is also there without them.
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>{style}</style>
</head>
<body>
<main><h1>{title}</h1><ul>{reasons}</ul>
<p>For the scores and answers, save this file and open it in a browser that runs scripts.</p></main>
{_data('id="snapshot"', snapshot_of(public))}
{first}
<script>{script}</script>
{"".join(others)}
</body>
</html>
"""


def _batch(subject: Subject, questions: Sequence[RowComparison]) -> CompareRunsResponse:
    """Word the questions only after their personal text is gone, so that no words can quote it."""
    batch = public_comparison(CompareRunsResponse(rows=questions))
    for row in batch.rows:
        if row.HasField("baseline"):
            word_question(row)
        else:
            word_answer(row.candidate, subject.comparison)
    return batch


def _data(attribute: str, message: Message) -> str:
    text = json.dumps(MessageToDict(message), ensure_ascii=False, separators=(",", ":"))
    # With no "<" in it, no answer can end the element that holds it.
    text = text.replace("<", "\\u003c")
    return f'<script {attribute} type="application/json">{text}</script>'


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
