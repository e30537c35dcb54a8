import asyncio

import pytest
from aiohttp import web

from evals_server.core.errors import InvalidInput
from evals_server.core.rows import Row
from tests.support.network import free_port

ROW = Row("q1", "Capital?", tags={"user": "ann"})


class App:
    """Gives its replies in turn, and then answers."""

    def __init__(self, *replies, delay=0):
        self.replies, self.delay, self.requests = list(replies), delay, []
        self.active = self.peak = 0

    async def handle(self, request):
        self.requests.append(request)
        self.active += 1
        self.peak = max(self.peak, self.active)
        await asyncio.sleep(self.delay)
        self.active -= 1
        reply = self.replies.pop(0) if self.replies else {"text": '{"answer": "Oslo"}'}
        if reply == "drop":
            request.transport.close()
            return web.Response()
        return web.Response(**reply)


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        pytest.param({"status": 500, "text": "Internal error"}, "HTTP 500: Internal error", id="500"),
        pytest.param({"status": 503, "headers": {"Retry-After": "0"}}, "HTTP 503", id="503"),
        pytest.param({}, "not JSON: (empty)", id="no-body"),
        pytest.param({"body": b'{"answer": "\xff"}'}, "not JSON", id="not-utf-8"),
        pytest.param({"text": "[" * 100_000}, "not JSON", id="deep"),
        pytest.param({"text": '{"answer": null}'}, "nothing at answer_path $.answer", id="null"),
        pytest.param({"text": '{"answer": "", "error": "boom"}'}, "is an error", id="error-as-200"),
        pytest.param(
            {"status": 307, "headers": {"Location": "/b?k=1"}}, "to /b, which is not", id="redirect"
        ),
        pytest.param({"status": 429, "headers": {"Retry-After": "86400"}}, "after 86400 s", id="long-wait"),
        pytest.param({"status": 429, "text": '{"type": "insufficient_quota"}'}, "quota", id="no-credit"),
        pytest.param({"body": b"plain", "headers": {"Content-Encoding": "gzip"}}, "", id="bad-gzip"),
        pytest.param("drop", "closed the connection", id="dropped-new-connection"),
    ],
)
async def test_a_failed_call_is_not_retried_and_has_no_latency(target_on, reply, error):
    app = App(reply)
    answer = await (await target_on(app.handle)).ask(ROW)
    assert answer.error
    assert error in answer.error
    assert (answer.text, answer.latency_ms, answer.calls, len(app.requests)) == ("", None, 1, 1)


async def test_a_timeout_counts_as_the_time_allowed(target_on):
    answer = await (await target_on(App(delay=30).handle, timeout=0.02)).ask(ROW)
    assert (answer.error, answer.latency_ms) == ("no whole reply within the timeout of 0.02 s", 20)


async def test_a_dead_app_is_named_without_its_query(target_on):
    url = f"http://127.0.0.1:{free_port()}"
    answer = await (await target_on(url, path="/?a=private")).ask(ROW)
    assert answer.error == f"cannot connect to {url}: Connection refused"


async def test_a_refused_address_says_why(target_on, monkeypatch):
    app = App()
    monkeypatch.setattr("evals_server.http.endpoint.is_link_local", lambda host: True)
    answer = await (await target_on(app.handle)).ask(ROW)
    assert "link-local" in answer.error
    assert not app.requests


@pytest.mark.parametrize(("refusals", "answered"), [(5, True), (6, False)])
async def test_429_is_retried_five_times(target_on, quick_retries, refusals, answered):
    answer = await (await target_on(App(*[{"status": 429}] * refusals).handle)).ask(ROW)
    assert (answer.text == "Oslo", answer.calls) == (answered, 6)


async def test_latency_leaves_out_queueing_and_backoff(target_on, monkeypatch):
    app = App({"status": 429})
    # On this clock, each request takes exactly a second.
    monkeypatch.setattr("evals_server.http.endpoint.perf_counter", lambda: len(app.requests))
    monkeypatch.setattr("evals_server.http.pool.backoff", lambda _: 0)
    target = await target_on(app.handle, concurrency=1)
    answers = await asyncio.gather(*(target.ask(ROW) for _ in range(4)))
    assert [answer.latency_ms for answer in answers] == [1000] * 4


async def test_retry_after_is_honoured(target_on, quick_retries):
    target = await target_on(App({"status": 429, "headers": {"Retry-After": "30"}}).handle)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(target.ask(ROW), 0.05)


@pytest.mark.parametrize(("drops", "text"), [(1, "Oslo"), (2, "")])
async def test_a_stale_connection_is_retried_once(target_on, drops, text):
    target = await target_on(App({}, *["drop"] * drops).handle)
    await target.ask(ROW)
    answer = await target.ask(ROW)
    assert (answer.text, answer.calls) == (text, 2)


async def test_a_connection_dropped_late_is_the_apps_behaviour(target_on, monkeypatch):
    app = App({}, "drop")
    monkeypatch.setattr("evals_server.http.endpoint.perf_counter", lambda: 5 * len(app.requests))
    target = await target_on(app.handle)
    await target.ask(ROW)
    assert "closed the connection" in (await target.ask(ROW)).error


async def test_one_limit_holds_across_sides_and_nothing_is_cached(target_on, http_app):
    app = App(delay=0.005)
    url = await http_app(app.handle)
    sides = [await target_on(url, path="/a", concurrency=8), await target_on(url, path="/b", concurrency=2)]
    await asyncio.gather(*(side.ask(ROW) for side in sides * 6))
    assert (app.peak, len(app.requests)) == (2, 12)
    assert app.requests[0].headers["Cache-Control"] == "no-cache"


async def test_no_cookie_or_netrc_login_is_sent(target_on, http_app, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login me password private")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    app = App({"headers": {"Set-Cookie": "session=1"}})
    target = await target_on((await http_app(app.handle)).replace("127.0.0.1", "localhost"))
    await target.ask(ROW)
    await target.ask(ROW)
    assert not {"Cookie", "Authorization"} & set(app.requests[1].headers)


async def test_the_environments_proxy_is_used(target_on, http_app, monkeypatch):
    proxy = App()
    monkeypatch.setenv("HTTP_PROXY", await http_app(proxy.handle))
    answer = await (await target_on("http://app.invalid/ask")).ask(ROW)
    assert (answer.text, proxy.requests[0].host) == ("Oslo", "app.invalid")


async def test_a_key_file_is_reread_and_headers_are_filled(target_on, tmp_path):
    app, file = App(), tmp_path / "key"
    file.write_text("\ufefffirst-key-1\r\n")
    target = await target_on(app.handle, api_key_file=str(file), headers={"X-Who": "{{tags.user}}/{{id}}"})
    await target.ask(ROW)
    file.write_text("second-key-2")
    await target.ask(ROW)
    file.unlink()
    assert "api_key_file" in (await target.ask(ROW)).error
    assert [r.headers["Authorization"] for r in app.requests] == ["Bearer first-key-1", "Bearer second-key-2"]
    assert app.requests[0].headers["X-Who"] == "ann/q1"


async def test_an_unset_key_is_named(target_on):
    with pytest.raises(InvalidInput, match="TARGET_KEY"):
        await target_on("http://127.0.0.1:1", api_key_env="TARGET_KEY")


async def test_echoed_secrets_are_masked(target_on, http_app, monkeypatch):
    async def echo(request):
        return web.Response(status=401, text=f"{request.headers} {request.query} hush-header hush-login")

    monkeypatch.setenv("TARGET_KEY", "hush-bearer")
    url = (await http_app(echo)).replace("//", "//me:hush-login@") + "/?api_key=hush-query"
    target = await target_on(url, api_key_env="TARGET_KEY", headers={"X-Token": "Token hush-header"})
    error = (await target.ask(ROW)).error
    assert "[redacted]" in error
    assert "hush" not in error


async def test_a_401_says_that_the_key_was_withheld(target_on):
    target = await target_on(App({"status": 401}, {"status": 500}).handle, withheld=True)
    assert "gate.allowed_hosts" in (await target.ask(ROW)).error
    assert (await target.ask(ROW)).error == "HTTP 500"
