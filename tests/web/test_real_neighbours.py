"""The pages behind a real nginx, and with a queue that a real MLflow feeds."""

import asyncio
import getpass
import grp
import os

import pytest
from playwright.async_api import expect

from evals_server.production.mlflow_scan import scan
from tests.support.network import free_port
from tests.support.processes import running
from tests.support.programs import program
from tests.support.reviews import rows_in
from tests.web.browsing import button, held, link

pytestmark = pytest.mark.slow

# Apart from where it keeps its files, this is nginx as it comes: it buffers whatever it may.
_NGINX = """
user {user};
daemon off; master_process off; pid {folder}/nginx.pid; error_log stderr;
events {{}}
http {{
  access_log {folder}/access.log;
  client_body_temp_path {folder}; proxy_temp_path {folder}; fastcgi_temp_path {folder};
  scgi_temp_path {folder}; uwsgi_temp_path {folder};
  server {{ listen 127.0.0.1:{port}; location / {{ proxy_pass {service}; }} }}
}}
"""


async def test_a_gate_is_followed_row_by_row_through_nginx_and_its_restart(page, open_site, tmp_path):
    site, app, port = await open_site(), held(4, wrong=range(6)), free_port()
    evaluation = await site.gate("v2", app, wait=False)
    settings, proxy = tmp_path / "nginx.conf", f"http://127.0.0.1:{port}"
    user = f"{getpass.getuser()} {grp.getgrgid(os.getgid()).gr_name}"
    settings.write_text(_NGINX.format(user=user, folder=tmp_path, port=port, service=site.server.http_url))

    def nginx():
        (tmp_path / "nginx.pid").unlink(missing_ok=True)
        # The service shares this test's event loop, so it must not be what `ready` waits for.
        command = [program("nginx"), "-e", "stderr", "-c", settings]
        return running(command, log=tmp_path / "nginx.log", ready=(tmp_path / "nginx.pid").exists)

    with nginx():
        await page.goto(
            link(site.server, f"evaluations/{evaluation.id}").replace(site.server.http_url, proxy)
        )
        await expect(page.get_by_role("group", name="Candidate")).to_contain_text("4 of 10")
    await expect(page.get_by_text("The connection dropped.")).to_be_visible()
    with nginx():
        await expect(page.get_by_text("The connection dropped.")).to_have_count(0)
        app.release.set()

        await expect(page.locator(".headline")).to_contain_text("Fail:")
        await expect(button(page, "Lost 6")).to_be_visible()


async def test_a_complaint_in_mlflow_becomes_a_test(page, experiment, open_site):
    trace = await asyncio.to_thread(experiment.add, "q77", "no idea", passages=["The manual says a77."])
    await asyncio.to_thread(experiment.rate, trace, False, "That is no help")
    site = await open_site(online={"experiment": experiment.name, "mode": "review"})
    await scan(site.server.services, "quiz")
    await page.goto(link(site.server, "review"))
    for text in ("q77", "no idea", "That is no help", "The manual says a77."):
        await expect(page.get_by_role("group", name="The picked answer")).to_contain_text(text)

    await page.get_by_label("What should the app have answered?").fill("a77.")
    await button(page, "Accept as a test").click()

    await expect(page.get_by_role("status")).to_contain_text("Accepted.")
    [row] = await rows_in(site.server.services)
    assert (row.input, row.expected, row.tags["trace_id"]) == ("q77", ("a77.",), trace)
    assert (await site.gate("v2", instance="")).candidate.rows == 11
