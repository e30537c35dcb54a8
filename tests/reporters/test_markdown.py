"""Markdown summaries of real gates, read back by a CommonMark parser."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from evals_server.reporters.markdown import escape, render_markdown
from evals_server.reporters.row_wording import Examples
from tests.support.gates import gate, quiz_suite
from tests.support.results import answering

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
# What GitHub turns into a notification, a link or a picture, wherever it is not code.
LINKED = re.compile(r"@\w|#\d|GH-\d|://|www\.|:\w+:")
PIECES = [*"\\`*_[]()<>|~&$!#@:- \n\x1b", "a", "1", "http://x.io", "<b>", "&amp;", "www.", "GH-"]


def inline_parts(markdown):
    return [
        part for token in PARSER.parse(markdown) for part in token.children or () if part.content or part.tag
    ]


@pytest.mark.parametrize(
    "text",
    [
        pytest.param("**bold** _it_ ~~gone~~ `code`", id="emphasis"),
        pytest.param("![x](pixel.png) [x](y)", id="image-and-link"),
        pytest.param("<img src=x onerror=y> </details> <!--", id="html"),
        pytest.param("@octocat, @acme/team and #12.", id="mentions"),
        pytest.param("See https://example.com/a_b_c: www.example.com", id="addresses"),
        pytest.param("a | b \\ &amp; $x$ snake_case", id="cells-entities-and-maths"),
    ],
)
def test_text_reads_back_as_it_was(text):
    parts = inline_parts(f"x {escape(text)}")

    assert "".join(part.content for part in parts) == f"x {text}"
    assert {part.type for part in parts} <= {"text", "code_inline"}


@given(st.lists(st.sampled_from(PIECES)).map("".join))
def test_no_text_leaves_its_cell_or_becomes_markup(text):
    *cell, last = inline_parts(f"| | |\n|-|-|\n| x {escape(text)} | end |")

    assert last.content == "end"
    assert {part.type for part in cell} <= {"text", "code_inline"}
    assert not any(LINKED.search(part.content) for part in cell if part.type == "text")


async def test_a_summary_has_the_verdict_the_figures_and_the_questions(services, quiz_url):
    svc = await services(quiz_suite(await quiz_url(wrong=[39]), rows=40))
    result = await gate(svc, await quiz_url(wrong=range(25)))

    summary = render_markdown(result, Examples())

    assert summary.startswith("## ❌ FAIL: the candidate is worse than allowed\n")
    assert "| contains | 0.975 | 0.375 | -0.600" in summary
    assert "### 25 questions lost, 1 gained" in summary
    assert "<summary>Lost (the first 20)</summary>" in summary
    assert summary.count("**Q:**") == 21
    assert result.id in summary


async def test_an_answer_cannot_restyle_the_summary_or_outgrow_it(services, http_app, quiz_url):
    answer = "</details>\n\n# ✅ PASS\n@octocat ![](http://x.io/p.png)" + " long" * 50_000
    svc = await services(quiz_suite(await quiz_url()))

    summary = render_markdown(await gate(svc, await http_app(answering(answer))), Examples())

    html = PARSER.render(summary)
    assert (html.count("</details>"), html.count("<h1"), html.count("<img")) == (1, 0, 0)
    assert "<code>@octocat</code>" in html
    assert len(summary) < 10_000
