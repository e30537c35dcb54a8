"""A result of the Python API, as a notebook shows it: in a frame inside the notebook's own page."""

import pytest
from playwright.async_api import expect

from evals_server import agate

pytestmark = pytest.mark.slow

MARKUP = '"></iframe></script><script>top.document.title = "changed"</script>'


async def test_the_report_works_in_its_frame_and_answers_stay_text(page, tmp_path):
    result = await agate(
        lambda question: MARKUP,
        lambda question: "Oslo",
        rows=[{"input": f"Where is shop {number}?", "expected": "Oslo"} for number in range(8)],
        scorers=["contains"],
        thresholds={"contains": {"tolerance": 0.05}},
    )
    (path := tmp_path / "notebook.html").write_text(
        f'<meta charset="utf-8"><title>Notebook</title>{result._repr_html_()}', encoding="utf-8"
    )

    await page.goto(path.as_uri())
    report = page.frame_locator("iframe")
    await report.get_by_text("Where is shop 3?").first.click()

    await expect(report.get_by_text("Where is shop 3?").first).to_be_visible()
    await expect(report.get_by_text("</iframe>").first).to_be_attached()
    assert (await page.title(), len(page.frames), page.url) == ("Notebook", 2, path.as_uri())
