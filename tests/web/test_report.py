"""`--html`, the demo's link, and the wheel."""

import asyncio
import json
import re
import subprocess
import sys
import zipfile

import pytest
from playwright.async_api import expect

from tests.support.gates import QuizApp, quiz_suite
from tests.support.processes import running
from tests.support.programs import REPOSITORY
from tests.web.browsing import audit, button

pytestmark = pytest.mark.slow

EVALS = [sys.executable, "-m", "evals_server.cli"]


async def evals(*arguments):
    done = await asyncio.to_thread(subprocess.run, [*EVALS, *arguments], capture_output=True, text=True)
    assert done.returncode == 1, done.stderr


@pytest.mark.parametrize("command", ["gate", "run"])
async def test_the_file_stands_alone_and_holds_no_production_text(page, http_app, tmp_path, command):
    main, candidate = [await http_app(app.handler) for app in (QuizApp(), QuizApp(wrong=[0, 1, 987654]))]
    rows = [{"id": f"r{n}", "input": f"q{n}", "expected": f"a{n}."} for n in range(4)]
    rows.append(
        {"id": "mine", "input": "q987654", "expected": "a987654.", "tags": {"trace_id": "tr-private"}}
    )
    suites, report = tmp_path / "suites.yaml", tmp_path / "out" / "report.html"
    suites.write_text(quiz_suite(main, dataset={"rows": rows}, thresholds={"contains": {"min": 0.9}}))
    await evals(command, suites, "--candidate" if command == "gate" else "--url", candidate, "--html", report)

    assert not re.search("[qa]987654|tr-private", report.read_text("utf-8"))
    await page.context.set_offline(True)
    await page.goto(report.as_uri())
    await expect(page.locator(".headline")).to_contain_text("Fail:")
    await expect(page.get_by_role("option")).to_have_count(5)
    await expect(page.get_by_role("option", name="(production question mine)")).to_be_visible()
    await expect(page.get_by_role("group", name="The picked question")).to_contain_text("no idea")
    await page.get_by_role("option", name="(production question mine)").click()
    labels = page.locator(".detail .quoted .label")
    await expect(labels).to_have_count(2 if command == "gate" else 1)
    await expect(page.locator(".detail .quoted .text").last).to_have_text("Withheld")
    await audit(page, f"report-{command}")

    plain = await page.context.browser.new_page(java_script_enabled=False)
    await plain.goto(report.as_uri())
    await expect(plain.get_by_role("heading")).to_contain_text("Fail: quiz")
    await expect(plain.get_by_role("listitem").first).to_contain_text("contains")


async def test_the_demos_link_opens_a_live_gate_from_the_wheel(page, tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path]
    await asyncio.to_thread(subprocess.run, build, cwd=REPOSITORY, check=True, capture_output=True)
    # The demo runs in this folder, so Python finds the unpacked wheel before the checkout.
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path)
    (tmp_path / "evals_server/web/origin.json").write_text(json.dumps("wheel"))
    log = tmp_path / "demo.log"

    with running([*EVALS, "demo", "--serve"], log=log, ready=lambda: "Ctrl-C" in log.read_text()):
        await page.goto(re.search(r"http\S+/ui/promote\S+", log.read_text())[0])
        await expect(page.locator(".headline")).to_contain_text("Fail:")
        await expect(button(page, "Override…")).to_be_enabled()
        assert await page.evaluate("fetch('/ui/assets/origin.json').then((reply) => reply.json())") == "wheel"
        await audit(page, "demo")
