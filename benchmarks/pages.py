"""How soon a large evaluation shows in Chromium, and how it scrolls: served, and as an `--html` file.

    python -m benchmarks.pages [--rows 5000] [--repeats 5]

Each answer has about 400 characters and three passages of about 500. Every visit has an empty browser
cache, and the server has not compared the two runs before. Times run from the start of navigation.
"""

import argparse
import asyncio
import os
import shutil
import statistics
from pathlib import Path
from tempfile import TemporaryDirectory

from aiohttp import web
from playwright.async_api import Browser, async_playwright

from evals_server.api.server import ServerOptions, running_server
from evals_server.cli.backend import LocalBackend
from evals_server.cli.jobs import questions_of
from evals_server.config.loading import load_config
from evals_server.reporters.html import render_html
from tests.support.environment import isolated_environment
from tests.support.gates import gate, quiz_suite
from tests.support.http_apps import serve

_SENTENCE = "A day pass covers every ride of up to forty-five minutes until midnight. "
_FRAMES = 240
_WATCH = """
const seen = (selector) => new Promise((resolve) => {
  const look = () => document.querySelector(selector)
    ? setTimeout(() => resolve(performance.now())) : requestAnimationFrame(look);
  requestAnimationFrame(look);
});
window.shown = Promise.all([".headline", "[role=option]", "section[aria-busy=false]"].map(seen));
"""
_SCROLL = """async (frames) => {
  const list = document.querySelector(".picker"), times = [];
  list.scrollIntoView();
  for (let frame = 0; frame <= frames; frame++) {
    times.push(await new Promise(requestAnimationFrame));
    list.scrollTop += 300;
  }
  return times.slice(1).map((time, at) => time - times[at]);
}"""


async def _answer(request: web.Request) -> web.Response:
    number = int((await request.json())["q"][1:])
    right = "worse" not in request.path or number % 10
    answer = f"{_SENTENCE * 5}It is {f'a{number}' if right else 'unknown'}."
    return web.json_response({"answer": answer, "sources": [f"{n} {_SENTENCE * 7}" for n in range(3)]})


async def _visit(browser: Browser, url: str) -> dict[str, float]:
    page = await browser.new_page(viewport={"width": 1280, "height": 900})
    await page.add_init_script(_WATCH)
    await page.goto(url, timeout=120_000)
    verdict, first, every = await page.evaluate("shown")
    devtools = await page.context.new_cdp_session(page)
    await devtools.send("Performance.enable", {"timeDomain": "threadTicks"})
    gaps = await page.evaluate(_SCROLL, _FRAMES)
    used = {one["name"]: one["value"] for one in (await devtools.send("Performance.getMetrics"))["metrics"]}
    await page.close()
    return {
        "verdict and metrics": verdict,
        "first questions": first,
        "all questions": every,
        "frame while scrolling, p95": statistics.quantiles(gaps, n=20)[-1],
        "main thread CPU per frame": used["TaskDuration"] * 1000 / _FRAMES,
    }


async def _measure(folder: Path, rows: int, repeats: int) -> None:
    suites, report = folder / "suites.yaml", folder / "report.html"
    async with serve(_answer) as url, async_playwright() as playwright:
        target = {"contexts_path": "$.sources[*]", "concurrency": 32}
        suites.write_text(quiz_suite(f"{url}/main", rows, target=target, rounds=1))
        options = ServerOptions(grpc_port=0, http_port=0, grace=0)
        async with running_server(load_config(suites), options, durable=False) as server:
            svc = server.services
            evaluation = await gate(svc, f"{url}/worse")
            report.write_text(render_html(evaluation, await questions_of(LocalBackend(svc), evaluation)))
            served = f"{server.http_url}/ui/evaluations/{evaluation.id}#token={server.token}"
            browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
            size = report.stat().st_size / 1e6
            for name, address in (("Served", served), (f"File of {size:.0f} MB", report.as_uri())):
                visits = []
                for _ in range(repeats):
                    svc.comparisons.clear()
                    visits.append(await _visit(browser, address))
                print(f"{name}, {rows:,} questions, median of {repeats}; load {os.getloadavg()[0]:.1f}")
                for figure in visits[0]:
                    print(f"  {figure:28}{statistics.median(one[figure] for one in visits):8,.1f} ms")
            await browser.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=5000)
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    with TemporaryDirectory() as folder:
        environment = isolated_environment(os.environ) | {"EVALS_HOME": f"{folder}/home"}
        os.environ.clear()
        os.environ.update(environment)
        asyncio.run(_measure(Path(folder), args.rows, args.repeats))


if __name__ == "__main__":
    main()
